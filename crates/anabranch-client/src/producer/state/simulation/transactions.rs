//! Transactions under the same faults, with requests to the coordinator that are lost or arrive late. It checks that:
//!
//! - the coordinator commits exactly the transactions that the producer calls committed, each whole and by itself;
//! - no abort follows a commit that may have taken effect;
//! - no fault but a transaction's timeout is the end of the producer, and it never stalls.

use std::collections::BTreeSet;
use std::time::Duration;

use anabranch_protocol::ErrorCode;

use super::cluster::{NODES, one_in};
use super::coordinator::Coordinator;
use super::{SEEDS, STEPS_TO_SETTLE_MAX, Simulation};
use crate::RequestError;
use crate::producer::config::ProducerConfig;
use crate::producer::transaction::machine::{Call, Machine, Protocol, Step};
use crate::producer::{AbortCause, TransactionError};

const STEPS: usize = 3000;

struct Transacting {
    simulation: Simulation,
    /// Requests that the producer has given up on, and that the coordinator may still get.
    strays: Vec<Call>,
    is_commit_in_doubt: bool,
    /// The first of the taken records that belongs to the latest transaction, until its outcome is noted.
    first: Option<usize>,
    outcomes: Vec<(BTreeSet<usize>, Result<(), TransactionError>)>,
}

impl Transacting {
    fn machine(&self) -> &Machine {
        self.simulation.state.transaction().unwrap()
    }

    fn coordinator(&mut self) -> &mut Coordinator {
        self.simulation.cluster.coordinator.as_mut().unwrap()
    }

    fn step(&mut self, times_out: bool) {
        match fastrand::u32(..1000) {
            0..100 => self.begin(),
            100..120 if self.simulation.waiting.is_empty() => self.simulation.state.commit(self.simulation.now),
            120..123 => self.simulation.state.abort(AbortCause::Requested),
            123..240 => _ = self.answer(true),
            240..250 if !self.strays.is_empty() => {
                let stray = self.strays.swap_remove(fastrand::usize(..self.strays.len()));
                _ = self.coordinator().serve(&stray);
            }
            250..300 if times_out && (self.is_commit_in_doubt || one_in(100)) => self.coordinator().time_out(),
            _ => self.simulation.step(),
        }
        self.simulation.drive(false);
    }

    fn note_outcome(&mut self) {
        if let Some(first) = self.first.take() {
            let numbers = self.simulation.taken[first..].iter().map(|taken| taken.submission.number);
            self.outcomes.push((numbers.collect(), self.machine().outcome()));
        }
    }

    fn begin(&mut self) {
        if self.machine().is_idle() && self.simulation.waiting.is_empty() {
            self.note_outcome();
            self.first = self.simulation.state.begin().ok().map(|()| self.simulation.taken.len());
            self.is_commit_in_doubt = false;
        }
    }

    fn answer(&mut self, may_fail: bool) -> bool {
        let Some(call) = self.simulation.cluster.asked_coordinator.take() else { return false };
        assert!(!self.is_commit_in_doubt || call.step != Step::End { commits: false }, "it aborts a commit in doubt");
        let is_commit = call.step == Step::End { commits: true };
        let lost = RequestError::Disconnected { address: String::new(), cause: String::new() };
        let answer = if may_fail && one_in(8) {
            Err(RequestError::refused(ErrorCode::CONCURRENT_TRANSACTIONS))
        } else if may_fail && one_in(4) {
            self.is_commit_in_doubt |= is_commit;
            if fastrand::bool() {
                _ = self.coordinator().serve(&call)
            } else {
                self.strays.push(call)
            }
            Err(if fastrand::bool() { lost } else { RequestError::refused(ErrorCode::NOT_COORDINATOR) })
        } else {
            self.coordinator().serve(&call).map_err(RequestError::refused)
        };
        self.simulation.state.handle_transacted(answer, self.simulation.now);
        self.simulation.drive(true);
        true
    }

    /// Commits what is open, without faults. Time passes only when nothing else can happen.
    fn finish(&mut self) {
        let simulation = &mut self.simulation;
        simulation.cluster.error_odds = (0, 0);
        (0..NODES).for_each(|node| simulation.cluster.set_down(node, false));
        simulation.waiting.drain(..).for_each(|(_, ticket, _)| simulation.state.leave_line(ticket));
        simulation.state.commit(simulation.now);
        simulation.drive(false);
        for _ in 0..STEPS_TO_SETTLE_MAX {
            if self.machine().is_idle() {
                return self.note_outcome();
            }
            let is_answered = self.answer(false) | self.simulation.answer_all();
            if !is_answered {
                self.simulation.await_alarm();
            }
            self.simulation.drive(is_answered);
        }
        panic!("the transaction does not end");
    }
}

/// Returns how many transactions with records were committed, aborted and left unknown.
fn simulate(protocol: Protocol, times_out: bool) -> [u64; 3] {
    let mut counts = [0; 3];
    for seed in 0..SEEDS {
        let config = ProducerConfig {
            transactional_id: Some("id".into()),
            delivery_timeout: Duration::from_secs([2, 120][seed as usize % 2]),
            ..Default::default()
        };
        let mut simulation = Simulation::new(seed, config);
        simulation.cluster.coordinator.get_or_insert_default().protocol = protocol;
        simulation.cluster.batch_bytes_max = [400, usize::MAX][fastrand::usize(..2)];
        simulation.cluster.error_odds = ([20, 60][fastrand::usize(..2)], [0, 40][fastrand::usize(..2)]);
        simulation.drive(true);
        let (strays, outcomes) = Default::default();
        let mut world = Transacting { simulation, strays, is_commit_in_doubt: false, first: None, outcomes };
        (0..STEPS).for_each(|_| world.step(times_out));
        world.finish();
        assert!(times_out || world.machine().check_alive().is_ok(), "{:?}", world.machine().check_alive());
        world.simulation.check();

        let mut committed = std::mem::take(&mut world.coordinator().committed).into_iter().peekable();
        for (numbers, outcome) in world.outcomes.iter().filter(|(numbers, _)| !numbers.is_empty()) {
            let is_committed = committed.next_if_eq(numbers).is_some();
            let is_unknown = matches!(outcome, Err(TransactionError::OutcomeUnknown { .. }));
            assert!(is_unknown || is_committed == outcome.is_ok(), "{numbers:?}: {outcome:?}");
            counts[if is_unknown { 2 } else { usize::from(!is_committed) }] += 1;
        }
        assert_eq!(committed.next(), None, "this is no transaction of the producer's");
    }
    counts
}

#[test]
fn every_outcome_is_known_and_true_while_no_transaction_times_out() {
    for protocol in [Protocol::Old, Protocol::New] {
        let [committed, aborted, unknown] = simulate(protocol, false);
        assert!(committed > SEEDS && aborted > SEEDS && unknown == 0, "{committed}, {aborted}, {unknown}");
    }
}

#[test]
fn a_commit_that_races_a_timeout_is_true_or_unknown() {
    for protocol in [Protocol::Old, Protocol::New] {
        let counts = simulate(protocol, true);
        assert!(counts.iter().all(|count| *count > 0), "every kind of outcome is tried: {counts:?}");
    }
}
