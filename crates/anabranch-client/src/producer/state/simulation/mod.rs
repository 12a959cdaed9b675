//! The producer's logic against a cluster that fails at random. A seed replays its run exactly.
//!
//! As in the real thing, the state is polled only when it asks to be and a send only when it is woken, so a lost
//! wake-up shows as a stall.

mod cluster;
mod coordinator;
mod log;
mod transactions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use cluster::{Cluster, NODES, PARTITIONS, TOPIC};
use log::Log;

use super::State;
use crate::config::ClientConfig;
use crate::producer::config::ProducerConfig;
use crate::producer::line::{Caller, Ticket};
use crate::producer::record::Encoded;
use crate::producer::{Delivery, DeliveryError, ProducerCounters};

const SEEDS: u64 = 120;
const SPELLS: usize = 2;
const STEPS_PER_SPELL: usize = 1000;
const STEPS_TO_SETTLE_MAX: usize = 100_000;
const SENDS_WAITING_MAX: usize = 8;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Submission {
    number: usize,
    caller: usize,
    partition: usize,
    value_bytes: usize,
}

impl Submission {
    fn record(&self) -> Encoded<'static> {
        let mut value = self.number.to_be_bytes().to_vec();
        value.resize(self.value_bytes, 0);
        Encoded {
            topic: TOPIC,
            partition: Some(self.partition as i32),
            value: Some(value.into()),
            ..Default::default()
        }
    }
}

struct Taken {
    submission: Submission,
    delivery: Delivery,
    at: Instant,
}

struct Simulation {
    state: State,
    cluster: Cluster,
    now: Instant,
    poll_at: Option<Instant>,
    callers: [Caller; 2],
    submitted: usize,
    waiting: Vec<(Submission, Ticket, Arc<Woken>)>,
    /// In the order in which they were taken.
    taken: Vec<Taken>,
    /// How many of them, from the first on, have an outcome.
    settled: usize,
}

impl Simulation {
    /// The sizes in `config` are replaced by small random ones.
    fn new(seed: u64, config: ProducerConfig) -> Self {
        // The test's output, which is shown when it fails, ends with the seed at fault.
        println!("seed {seed}");
        fastrand::seed(seed);
        let config = ProducerConfig {
            linger: Duration::from_millis(fastrand::u64(..3) * 5),
            batch_bytes_max: [0, 300, 2000][fastrand::usize(..3)],
            request_bytes_max: [600, 1 << 20][fastrand::usize(..2)],
            memory_bytes_max: [1500, 8000, 1 << 20][fastrand::usize(..3)],
            requests_in_flight_max: [1, 5, 20][fastrand::usize(..3)],
            ..config
        };
        let other_thread = std::thread::spawn(Caller::current).join().unwrap();
        Self {
            state: State::new(config, ClientConfig::default()),
            cluster: Cluster::new(),
            now: Instant::now(),
            poll_at: None,
            callers: [Caller::current(), other_thread],
            submitted: 0,
            waiting: Vec::new(),
            taken: Vec::new(),
            settled: 0,
        }
    }

    /// Spells of random steps, with `passing` and `last` as the cluster's odds of errors, and a quiet day after each.
    fn run(&mut self, passing: u32, last: u32) {
        for _ in 0..SPELLS {
            self.cluster.error_odds = (passing, last);
            (0..STEPS_PER_SPELL).for_each(|_| self.step());
            self.heal();
            self.now += DAY;
            self.cluster.logs[1..].iter_mut().for_each(Log::forget_producer);
        }
        self.state.close();
        self.drive(false);
        assert!(self.state.is_finished() && self.state.counters().memory_bytes == 0);
    }

    fn heal(&mut self) {
        self.cluster.error_odds = (0, 0);
        (0..NODES).for_each(|node| self.cluster.set_down(node, false));
        self.settle();
        // While metadata is still backing off, a few retries could all go to the old leader.
        self.now += self.state.client_config.retry_backoff.max * 3;
        self.drive(false);
        let before = self.taken.len();
        (0..PARTITIONS).for_each(|partition| self.send(partition, 8));
        self.settle();
        for taken in &self.taken[before..] {
            taken.delivery.outcome().unwrap().expect("no partition is left stuck");
        }
        while self.cluster.has_strays() {
            (0..NODES).for_each(|node| self.cluster.serve_stray(node));
        }
    }

    fn step(&mut self) {
        let (node, partition) = (fastrand::usize(..NODES), fastrand::usize(..PARTITIONS));
        let mut is_answered = false;
        match fastrand::u32(..1000) {
            0..250 if self.waiting.len() < SENDS_WAITING_MAX => self.send(partition, fastrand::usize(8..300)),
            0..450 => self.cluster.serve(node),
            450..650 => is_answered = self.cluster.answer(node, &mut self.state, self.now),
            650..720 => is_answered = self.cluster.answer_errand(&mut self.state, self.now),
            720..820 => self.poll_sends(),
            820..930 => self.now += Duration::from_millis(fastrand::u64(..60)),
            930..945 => self.cluster.cut(node, self.state.config.is_idempotent()),
            945..960 => self.cluster.serve_stray(node),
            960..970 => self.cluster.move_leader(partition, node),
            970..985 => self.cluster.set_down(node, fastrand::u8(..4) == 0),
            985..990 => drop(self.state.flush()),
            990.. if !self.waiting.is_empty() => {
                let (_, cancelled, _) = self.waiting.remove(fastrand::usize(..self.waiting.len()));
                self.state.leave_line(cancelled);
            }
            _ => {}
        }
        self.drive(is_answered);
    }

    fn send(&mut self, partition: usize, value_bytes: usize) {
        if self.state.is_refusing() {
            return;
        }
        let submission = Submission { number: self.submitted, caller: fastrand::usize(..2), partition, value_bytes };
        let (caller, now) = (self.callers[submission.caller], self.now);
        self.submitted += 1;
        match self.state.try_send(&submission.record(), || caller, || now).unwrap() {
            Some(delivery) => self.taken.push(Taken { submission, delivery, at: now }),
            None => {
                let (ticket, _) = self.state.join_line(TOPIC, caller, now);
                self.waiting.push((submission, ticket, Arc::new(Woken(true.into()))));
            }
        }
    }

    fn poll_sends(&mut self) {
        fastrand::shuffle(&mut self.waiting);
        for (submission, ticket, woken) in std::mem::take(&mut self.waiting) {
            if woken.0.swap(false, Ordering::Relaxed)
                && let Poll::Ready(delivery) =
                    self.state.poll_send(ticket, &submission.record(), &Waker::from(woken.clone()), self.now)
            {
                self.state.leave_line(ticket);
                assert_eq!(delivery.is_err(), self.state.is_refusing());
                self.taken.extend(delivery.map(|delivery| Taken { submission, delivery, at: self.now }));
            } else {
                self.waiting.push((submission, ticket, woken));
            }
        }
    }

    /// Does what the driver does, and checks what must hold at every moment.
    fn drive(&mut self, is_answered: bool) {
        if self.state.take_must_poll() || is_answered || self.poll_at.is_some_and(|at| at <= self.now) {
            let (actions, poll_at) = self.state.poll(self.now);
            assert!(poll_at.is_none_or(|at| at > self.now), "the driver would spin");
            self.poll_at = poll_at;
            actions.into_iter().for_each(|action| self.cluster.take(action, &self.state.config));
        }
        let config = &self.state.config;
        assert!(self.state.counters().memory_bytes <= config.memory_bytes_max);
        self.settled +=
            self.taken[self.settled..].iter().take_while(|taken| taken.delivery.outcome().is_some()).count();
        let oldest = self.taken.get(self.settled);
        assert!(oldest.is_none_or(|taken| self.now < taken.at + config.delivery_timeout), "a deadline has passed");
    }

    fn is_settled(&self) -> bool {
        self.waiting.is_empty() && self.settled == self.taken.len() && self.state.counters().memory_bytes == 0
    }

    /// Runs without faults until every record has its outcome. Time passes only when nothing else can happen.
    fn settle(&mut self) {
        for _ in 0..STEPS_TO_SETTLE_MAX {
            self.poll_sends();
            self.drive(false);
            let is_answered = self.answer_all();
            if self.is_settled() {
                return self.drive(is_answered);
            }
            if !is_answered && !self.waiting.iter().any(|(.., woken)| woken.0.load(Ordering::Relaxed)) {
                self.await_alarm();
            }
            self.drive(is_answered);
        }
        panic!("the producer does not settle");
    }

    fn answer_all(&mut self) -> bool {
        let mut is_answered = self.cluster.answer_errand(&mut self.state, self.now);
        for node in 0..NODES {
            self.cluster.serve(node);
            is_answered |= self.cluster.answer(node, &mut self.state, self.now);
        }
        is_answered
    }

    fn await_alarm(&mut self) {
        self.now = self.poll_at.filter(|at| *at < self.now + Duration::from_secs(2)).expect("no stall");
    }

    /// Checks the logs against what the producer reported. Returns how many records of unknown outcome are in them.
    fn check(&self) -> u64 {
        for caller in 0..self.callers.len() {
            let own = self.taken.iter().filter(|taken| taken.submission.caller == caller);
            assert!(own.is_sorted_by_key(|taken| taken.submission.number), "one caller's sends keep their order");
        }
        let mut turns = vec![None; self.submitted];
        self.taken.iter().enumerate().for_each(|(turn, taken)| turns[taken.submission.number] = Some(turn));
        let mut is_written = vec![false; self.submitted];
        for log in &self.cluster.logs {
            let mut last_turn = None;
            for &number in &log.numbers {
                if std::mem::replace(&mut is_written[number], true) {
                    assert!(!self.state.config.is_idempotent(), "record {number} is written twice");
                } else {
                    assert!(turns[number] > last_turn, "record {number} is out of order, or was cancelled");
                    last_turn = turns[number];
                }
            }
        }
        let (mut delivered, mut failed, mut unknown, mut unknown_written) = (0, 0, 0, 0);
        for Taken { submission: Submission { number, partition, .. }, delivery, .. } in &self.taken {
            match delivery.outcome().unwrap() {
                Ok(receipt) => {
                    let log = &self.cluster.logs[*partition];
                    assert_eq!(log.numbers.get(receipt.offset().unwrap().0 as usize), Some(number));
                    delivered += 1;
                }
                Err(error @ DeliveryError::Failed { .. }) => {
                    assert!(!is_written[*number], "record {number} is written, but: {error}");
                    failed += 1;
                }
                Err(DeliveryError::OutcomeUnknown { .. }) => {
                    unknown += 1;
                    unknown_written += u64::from(is_written[*number]);
                }
            }
        }
        let ProducerCounters { records_delivered, records_failed, records_unknown, .. } = self.state.counters();
        assert_eq!((records_delivered, records_failed, records_unknown), (delivered, failed, unknown));
        unknown_written
    }
}

#[test]
fn faults_that_pass_lose_repeat_and_reorder_nothing() {
    let mut retries_recognised = 0;
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, ProducerConfig { delivery_timeout: DAY, ..Default::default() });
        simulation.run([0, 10, 60][seed as usize % 3], 0);
        simulation.check();
        let counters = simulation.state.counters();
        assert_eq!(counters.records_delivered, counters.records_taken);
        retries_recognised += simulation.cluster.logs.iter().map(|log| log.retries_recognised).sum::<u64>();
    }
    assert!(retries_recognised > SEEDS);
}

/// Short deadlines, few retries, final errors and batches that must be split.
fn give_up_often(idempotence: bool) {
    let (mut delivered, mut failed, mut unknown, mut unknown_written) = (0, 0, 0, 0);
    for seed in 0..SEEDS {
        let config = ProducerConfig {
            idempotence: Some(idempotence),
            delivery_timeout: Duration::from_secs([2, 4, 120][seed as usize % 3]),
            retries_max: [3, u32::MAX][seed as usize % 2],
            ..Default::default()
        };
        let mut simulation = Simulation::new(seed, config);
        simulation.cluster.batch_bytes_max = [340, 700, usize::MAX][fastrand::usize(..3)];
        simulation.run([10, 60][fastrand::usize(..2)], [0, 20][fastrand::usize(..2)]);
        unknown_written += simulation.check();
        let counters = simulation.state.counters();
        delivered += counters.records_delivered;
        failed += counters.records_failed;
        unknown += counters.records_unknown;
    }
    let kinds = [delivered, failed, unknown_written, unknown - unknown_written];
    assert!(kinds.iter().all(|count| *count > SEEDS), "every kind of outcome is tried: {kinds:?}");
}

#[test]
fn every_outcome_is_true_of_the_log_when_the_producer_gives_up() {
    give_up_often(true);
}

#[test]
fn without_idempotence_records_may_repeat_but_first_come_in_order() {
    give_up_often(false);
}
