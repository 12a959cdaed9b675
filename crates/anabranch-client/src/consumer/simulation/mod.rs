//! The consumer's logic and its readers against a model cluster, under seeded random interleavings of fetches, lost
//! answers, changes of leader, stalls, pauses, seeks, aborts and rebalances. Each run checks that:
//!
//! - each partition yields the log's records in order, once, from its committed offset or its seek, and none while
//!   it is paused or after it is revoked;
//! - no commit covers an unmarked record, and a partition changes hands only with its last mark committed;
//! - memory stays within the limit, the count covers the responses that are really held, and below the limit nothing
//!   is downloaded twice;
//! - in the end all is delivered, while some partitions stay stalled and then for those too. The actor and the
//!   readers run only when woken, so a lost wake-up fails this.
//!
//! `ANABRANCH_SIMULATION_SEEDS=0..5000` runs more seeds, or replays one.

mod application;
mod cluster;
mod ledger;
mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use anabranch_protocol::batch::Batches;
use application::Task;
use cluster::{Cluster, Partition, TOPIC};
use fastrand::Rng;
use futures_util::FutureExt;
use ledger::Ledger;
use tokio::sync::oneshot;

use super::config::ConsumerConfig;
use super::queues::ReaderId;
use super::reader::Hub;
use super::state::{Command, Event, Interest, State};
use super::turn::{Answer, Call, CallId, Clock, Timing};
use super::{Assignor, Claim, GroupProtocol, Isolation, Position, Reset, Revocation};
use crate::backoff::BackoffRange;
use crate::{LeaderEpoch, Offset, TopicPartition};

const SEEDS_VARIABLE: &str = "ANABRANCH_SIMULATION_SEEDS";
const STEPS: usize = 700;
const STEPS_TO_FALL_ASLEEP: usize = 20;
/// Longer than any run, so that no timeout passes and no periodic turn hides a lost wake-up.
const NEVER: Duration = Duration::from_secs(1_000_000);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ownership {
    /// Without an assignor, the coordinator assigns.
    Group(Option<Assignor>),
    ByHand {
        commits: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Ample,
    Tight,
    /// Single batches are above the limit.
    Outsized,
}

/// A call, with the era of each partition when it was made.
struct InFlight<T>(CallId, T, Vec<u32>);

struct World {
    random: Rng,
    now: Instant,
    ownership: Ownership,
    memory: Memory,
    batch_bytes_max: usize,
    config: Arc<ConsumerConfig>,

    state: State,
    hub: Arc<Hub>,
    wake_at: Option<Instant>,
    has_stopped: bool,
    calls: Vec<InFlight<Call>>,
    answers: Vec<InFlight<Answer>>,
    cluster: Cluster,

    /// The reader of the stream of partitions, unless the tasks share merged streams.
    opener: Option<ReaderId>,
    tasks: Vec<Task>,
    stalled: BTreeSet<i32>,
    paused: BTreeSet<i32>,
    ledgers: Vec<Ledger>,
}

fn named(index: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, index)
}

impl World {
    fn new(seed: u64, ownership: Ownership, memory: Memory) -> Self {
        // For the jitter of backoffs.
        fastrand::seed(seed);
        let (mut random, now) = (Rng::with_seed(seed), Instant::now());
        let (memory_bytes_max, batch_bytes_max) = match memory {
            Memory::Ample => (64 << 20, 40_000),
            Memory::Tight => (128 << 10, 8_000),
            Memory::Outsized => (64 << 10, 150_000),
        };
        let config = Arc::new(ConsumerConfig {
            group: (ownership != Ownership::ByHand { commits: false }).then(|| "group".into()),
            protocol: if ownership == Ownership::Group(None) {
                GroupProtocol::Consumer
            } else {
                GroupProtocol::Classic
            },
            assignors: if let Ownership::Group(Some(assignor)) = ownership { Some(vec![assignor]) } else { None },
            session_timeout: NEVER,
            heartbeat_interval: Some(Duration::from_millis(300)),
            rebalance_timeout: NEVER,
            revocation: Revocation::Graceful(NEVER),
            commit_interval: NEVER,
            commit_after: Some(random.u64(1..50)),
            reset: Reset::Earliest,
            isolation: Isolation::ReadCommitted,
            partition_fetch_bytes_max: random.usize(10_000..200_000),
            queue_bytes_max: random.usize(1..100_000),
            memory_bytes_max,
            ..ConsumerConfig::default()
        });
        let backoff = BackoffRange { first: Duration::from_millis(5), max: Duration::from_millis(50) };
        let timing = Timing { backoff, api_timeout: NEVER, metadata_age_max: NEVER };
        let (hub, count) = (Hub::new(&config), random.i32(2..if memory == Memory::Tight { 24 } else { 8 }));
        let partitions =
            (0..count).map(|index| Partition { log: Default::default(), epoch: LeaderEpoch(index), committed: None });
        let mut cluster = Cluster::default();
        cluster.partitions.extend(partitions);
        cluster.is_server_side = config.protocol == GroupProtocol::Consumer;
        let opener = (random.u8(..3) > 0).then(|| hub.queues.lock().new_reader());
        let merged = if opener.is_some() { 0 } else { random.usize(1..=3) };
        let mut world = Self {
            state: State::new(config.clone(), timing, Interest::subscription([TOPIC]).unwrap(), now),
            tasks: (0..merged).map(|_| Task::new(&hub, None, random.bool())).collect(),
            ledgers: (0..count).map(|_| Ledger::default()).collect(),
            random,
            now,
            ownership,
            memory,
            batch_bytes_max,
            config,
            hub,
            wake_at: Some(now),
            has_stopped: false,
            calls: Vec::new(),
            answers: Vec::new(),
            cluster,
            opener,
            stalled: BTreeSet::new(),
            paused: BTreeSet::new(),
        };
        (0..count * if memory == Memory::Outsized { 2 } else { 10 }).for_each(|at| world.grow(at % count));
        world.reassign();
        world
    }

    fn indexes(&self) -> std::ops::Range<i32> {
        0..self.ledgers.len() as i32
    }

    /// Does one thing at random.
    fn step(&mut self) {
        let (index, task) = (self.random.i32(self.indexes()), self.random.usize(..self.tasks.len().max(1)));
        match self.random.u16(..1000) {
            0..180 => {
                let is_lost = self.random.u8(..20) == 0;
                self.serve(is_lost);
            }
            180..360 => _ = self.answer(),
            360..480 => _ = self.wake(),
            480..540 => self.now += Duration::from_millis(self.random.u64(..200)),
            540..560 => self.grow(index),
            560..568 => _ = self.stalled.insert(index),
            568..574 => _ = self.stalled.remove(&index),
            574..582 => self.set_paused(index, true),
            582..606 => self.set_paused(index, false),
            606..614 => self.seek(index),
            614..620 => self.reassign(),
            620..624 => self.cluster.partitions[index as usize].epoch.0 += 1,
            624..630 if self.config.group.is_some() => self.obey(Command::Commit(oneshot::channel().0)),
            630..650 => self.work_elsewhere(index),
            650..665 if self.opener.is_none() => {
                self.finish(task);
                self.tasks[task] = Task::new(&self.hub, None, self.random.bool());
            }
            665..720 => _ = self.open_stream(),
            720..740 if task < self.tasks.len() => self.abort(task),
            _ if task < self.tasks.len() => _ = self.run(task),
            _ => {}
        }
    }

    /// Runs without faults until every partition that is not stalled has been read to its end.
    fn drain(&mut self) {
        let deadline = self.now + DRAIN_TIME_MAX;
        let is_drained = |world: &Self, index: i32| {
            let ledger = &world.ledgers[index as usize];
            world.stalled.contains(&index) || ledger.is_drained(&world.cluster.partitions[index as usize].log)
        };
        while !self.indexes().all(|index| is_drained(self, index)) {
            self.advance(deadline);
        }
    }

    fn advance(&mut self, deadline: Instant) {
        let has_run = (0..self.tasks.len()).fold(false, |has_run, task| self.run(task) | has_run);
        if !(has_run | self.open_stream() | self.wake() | self.serve(false) | self.answer()) {
            self.now = self.wake_at.unwrap_or(deadline);
        }
        // Requests take time too, or a consumer that only asks again and again would never reach the deadline.
        self.now += Duration::from_millis(5);
        assert!(self.now < deadline, "it is stuck: {:#?}", self.hub.queues.lock().statuses());
    }

    fn wind_down(&mut self) {
        self.cluster.is_alone = true;
        self.reassign();
        // Until the assignment is final, no reader may hold up a revocation.
        self.stalled.clear();
        let deadline = self.now + DRAIN_TIME_MAX;
        while self.cluster.is_rebalancing || !self.ledgers.iter().all(Ledger::is_assigned) {
            self.advance(deadline);
        }
        // Half are held back and then released one at a time, with the rest paused so that no traffic wakes the actor.
        // In a group, a late rebalance would wait for a stalled reader.
        let may_stall = !matches!(self.ownership, Ownership::Group(_));
        self.stalled = self.indexes().filter(|_| may_stall && self.random.bool()).collect();
        for index in self.indexes() {
            self.set_paused(index, self.opener.is_none() && self.stalled.contains(&index));
        }
        self.drain();
        while let Some(&released) = self.stalled.first() {
            for index in self.indexes() {
                self.set_paused(index, index != released);
            }
            for _ in 0..STEPS_TO_FALL_ASLEEP {
                _ = self.wake() || self.serve(false) || self.answer();
            }
            self.stalled.remove(&released);
            self.drain();
        }

        self.obey(Command::Close);
        let deadline = self.now + self.config.close_timeout / 2;
        while !self.has_stopped || self.tasks.iter().any(|task| !task.has_ended) {
            self.advance(deadline);
        }
        self.indexes().for_each(|index| self.check_handover(index));
        assert_eq!(self.hub.queues.lock().counters().memory_bytes, 0, "memory is still charged");
    }
}

/// The actor and the cluster.
impl World {
    fn wake(&mut self) -> bool {
        let signals = self.hub.queues.lock().signals.clone();
        let is_woken =
            signals.wake.notified().now_or_never().is_some() || self.wake_at.is_some_and(|at| at <= self.now);
        is_woken.then(|| self.turn(None)).is_some()
    }

    fn obey(&mut self, command: Command) {
        self.turn(Some(Event::Command(command)));
    }

    fn turn(&mut self, event: Option<Event>) {
        self.wake_at = None;
        if self.has_stopped {
            return;
        }
        let plan = self.state.turn(event, &mut self.hub.queues.lock(), Clock { now: self.now, wall_ms: 0 });
        (self.wake_at, self.has_stopped) = (plan.wake_at, plan.stopped.map(Result::unwrap).is_some());
        self.follow_assignment();
        for (id, call) in plan.calls {
            if let Call::Fetch { request, .. } = &call {
                for asked in request.topics.iter().flat_map(|topic| &topic.partitions) {
                    let is_again = asked.fetch_offset < self.ledgers[asked.partition as usize].downloaded;
                    assert!(!is_again || self.hub.queues.lock().counters.dropped_bytes > 0, "a second download");
                }
            }
            self.calls.push(InFlight(id, call, self.ledgers.iter().map(|ledger| ledger.era).collect()));
        }
        self.check_memory();
    }

    fn follow_assignment(&mut self) {
        let statuses = self.hub.queues.lock().statuses();
        for index in self.indexes() {
            let is_assigned = statuses.iter().any(|status| status.partition.partition() == index);
            if !is_assigned {
                self.ledgers[index as usize].revoke();
                self.paused.remove(&index);
            } else if !self.ledgers[index as usize].is_assigned() {
                self.check_handover(index);
                let committed = self.cluster.partitions[index as usize].committed;
                self.ledgers[index as usize].start_at(committed.unwrap_or(Offset(0)));
            }
        }
    }

    fn check_handover(&mut self, index: i32) {
        if self.config.group.is_some() {
            let (partition, ledger) = (&self.cluster.partitions[index as usize], &mut self.ledgers[index as usize]);
            let is_in_hand = |task: &Task| task.in_hand.first().is_some_and(|record| record.partition() == index);
            assert!(!self.tasks.iter().any(|task| is_in_hand(task) && task.era == ledger.era), "two owners overlap");
            ledger.check_handover(partition.committed, &partition.log);
        }
    }

    fn check_memory(&self) {
        let counters = self.hub.queues.lock().counters();
        assert!(self.memory == Memory::Outsized || counters.memory_bytes_peak <= self.config.memory_bytes_max);
        assert!(self.memory != Memory::Ample || counters.dropped_bytes == 0, "spillover was dropped below the limit");
        let in_transit: usize = self.answers.iter().flat_map(|it| fetched(&it.1)).map(|(_, bytes)| bytes.len()).sum();
        let held = self.cluster.live_bytes.load(Relaxed) - in_transit;
        assert!(self.has_stopped || held <= counters.memory_bytes, "{held} bytes are held: {counters:?}");
    }

    fn serve(&mut self, is_lost: bool) -> bool {
        let Some(InFlight(id, call, eras)) = take_any(&mut self.calls, &mut self.random) else { return false };
        let before = self.cluster.owned.clone();
        self.answers.push(InFlight(id, self.cluster.serve(call, is_lost, &mut self.random), eras));
        for (index, offset) in std::mem::take(&mut self.cluster.commits) {
            self.ledgers[index as usize].check_commit(offset, &self.cluster.partitions[index as usize].log);
        }
        for index in &before - &self.cluster.owned {
            assert!(!self.ledgers[index as usize].is_assigned(), "it gave up a partition that it still reads");
            self.check_handover(index);
        }
        true
    }

    fn answer(&mut self) -> bool {
        let Some(InFlight(id, answer, eras)) = take_any(&mut self.answers, &mut self.random) else { return false };
        for (index, bytes) in fetched(&answer) {
            let ledger = &mut self.ledgers[index];
            if let Some(last) = Batches::new(bytes).last().filter(|_| ledger.era == eras[index]) {
                ledger.downloaded = ledger.downloaded.max(last.unwrap().last_offset().next());
            }
        }
        self.turn(Some(Event::Answer(id, answer)));
        true
    }

    fn grow(&mut self, index: i32) {
        let partition = &mut self.cluster.partitions[index as usize];
        partition.log.grow(self.batch_bytes_max, partition.epoch, &mut self.random);
    }

    /// Another member gets further with a partition that is free.
    fn work_elsewhere(&mut self, index: i32) {
        if matches!(self.ownership, Ownership::Group(_)) && !self.cluster.owned.contains(&index) {
            let partition = &mut self.cluster.partitions[index as usize];
            partition.committed = Some(Offset(self.random.i64(0..=partition.log.end().0)));
        }
    }
}

/// The application.
impl World {
    fn reassign(&mut self) {
        if matches!(self.ownership, Ownership::Group(_)) {
            self.cluster.is_rebalancing = true;
            return;
        }
        let chosen: BTreeMap<_, _> = (self.indexes())
            .filter(|_| self.cluster.is_alone || self.random.u8(..4) > 0)
            .map(|index| (named(index), None))
            .collect();
        self.obey(Command::Read(Interest::assignment(chosen.clone()).unwrap(), oneshot::channel().0));
        let is_allowed = |index| chosen.contains_key(&named(index)) || !self.ledgers[index as usize].is_assigned();
        assert!(self.indexes().all(is_allowed), "a partition outlives its assignment");
    }

    fn seek(&mut self, index: i32) {
        let offset = Offset(self.random.i64(-5..=self.cluster.partitions[index as usize].log.end().0).max(0));
        let position = if offset == Offset(0) { Position::Start } else { Position::Offset(offset) };
        let (ledger, (reply, mut answer)) = (&mut self.ledgers[index as usize], oneshot::channel());
        let is_assigned = ledger.is_assigned();
        if is_assigned {
            ledger.start_at(offset);
        }
        self.obey(Command::Seek(named(index), position, reply));
        assert_eq!(answer.try_recv().unwrap().is_ok(), is_assigned);
    }

    fn set_paused(&mut self, index: i32, is_paused: bool) {
        if self.hub.queues.lock().set_paused(&named(index), is_paused, self.now).is_ok() {
            _ = if is_paused { self.paused.insert(index) } else { self.paused.remove(&index) };
        }
    }

    fn open_stream(&mut self) -> bool {
        let Some(opener) = self.opener else { return false };
        let Poll::Ready(Some(opening)) = self.hub.queues.lock().poll_opening(opener, Waker::noop()) else {
            return false;
        };
        if let Ok((queue, partition)) = opening {
            self.tasks.retain(|task| !task.has_ended);
            self.tasks.push(Task::new(&self.hub, Some((queue, partition.partition())), self.random.bool()));
        }
        true
    }

    /// Lets a task finish what it has in hand, or else read.
    fn run(&mut self, at: usize) -> bool {
        let task = &mut self.tasks[at];
        if !task.is_runnable() || task.own.is_some_and(|index| self.stalled.contains(&index)) {
            return false;
        }
        if !task.in_hand.is_empty() {
            self.finish(at);
            return true;
        }
        task.read(self.now);
        for record in &task.in_hand {
            let index = record.partition();
            assert!(!self.paused.contains(&index) && task.own.is_none_or(|own| own == index));
            let ledger = &mut self.ledgers[index as usize];
            ledger.deliver(record, &self.cluster.partitions[index as usize].log);
            task.era = ledger.era;
        }
        self.check_memory();
        true
    }

    /// What a task has in hand goes into a transaction that fails, and so must be delivered again.
    fn abort(&mut self, at: usize) {
        let task = &mut self.tasks[at];
        let records = std::mem::take(&mut task.in_hand);
        let (Some(first), Some(last)) = (records.first(), records.last()) else { return };
        Claim::new(last.commit_handle()).unwrap().abort();
        let ledger = &mut self.ledgers[first.partition() as usize];
        if ledger.is_assigned() && ledger.era == task.era {
            ledger.start_at(first.offset());
            // It may go back further, over markers and gaps.
            ledger.downloaded = Offset(0);
        }
    }

    fn finish(&mut self, at: usize) {
        let task = &mut self.tasks[at];
        for record in task.in_hand.drain(..) {
            self.ledgers[record.partition() as usize].mark(&record, task.era);
        }
    }
}

fn take_any<T>(items: &mut Vec<T>, random: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}

/// The batches in an answer, by partition.
fn fetched(answer: &Answer) -> Vec<(usize, bytes::Bytes)> {
    let Answer::Fetch(_, Ok(response)) = answer else { return Vec::new() };
    let parts = response.responses.iter().flat_map(|topic| &topic.partitions);
    parts.map(|part| (part.partition_index as usize, part.records.clone().unwrap_or_default().into_bytes())).collect()
}

fn simulate(memory: Memory, seeds: u64) {
    let range = std::env::var(SEEDS_VARIABLE).unwrap_or(format!("0..{seeds}"));
    let (first, end) = range.split_once("..").unwrap();
    let ownerships = [
        Ownership::Group(Some(Assignor::Range)),
        Ownership::Group(Some(Assignor::CooperativeSticky)),
        Ownership::Group(None),
        Ownership::ByHand { commits: true },
        Ownership::ByHand { commits: false },
    ];
    let mut dropped_bytes = 0;
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let ownership = ownerships[seed as usize % ownerships.len()];
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, ownership, memory);
            (0..STEPS).for_each(|_| world.step());
            world.wind_down();
            world.hub.queues.lock().counters.dropped_bytes
        });
        dropped_bytes +=
            run.unwrap_or_else(|_| panic!("{ownership:?}: replay with {SEEDS_VARIABLE}={seed}..{}", seed + 1));
    }
    assert_eq!(dropped_bytes > 0, memory != Memory::Ample, "these seeds never reach the limit");
}

#[test]
fn with_ample_memory() {
    simulate(Memory::Ample, 60);
}

#[test]
fn at_the_memory_limit() {
    simulate(Memory::Tight, 80);
}

#[test]
fn with_batches_above_the_limit() {
    simulate(Memory::Outsized, 40);
}
