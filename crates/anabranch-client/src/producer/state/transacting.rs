//! Keeps a transactional producer's batches in step with its transaction.
//!
//! **Invariant:** a batch that fails aborts the transaction before another is sent, and an abort fails all the others.

use std::time::Instant;

use super::schedule::Alarm;
use super::{Action, State};
use crate::consumer::CommitHandle;
use crate::producer::transaction::machine::{Answer, Machine};
use crate::producer::{AbortCause, DeliveryCause, TransactionError};

impl State {
    pub(in crate::producer) fn transaction(&self) -> Option<&Machine> {
        self.transaction.as_deref()
    }

    fn machine(&mut self) -> Result<&mut Machine, TransactionError> {
        self.transaction.as_deref_mut().ok_or(TransactionError::Stopped)
    }

    pub(in crate::producer) fn begin(&mut self) -> Result<(), TransactionError> {
        self.ledger.unreported = None;
        self.machine()?.begin()
    }

    pub(in crate::producer) fn consume(&mut self, records: CommitHandle) -> Result<(), TransactionError> {
        self.machine()?.consume(records).inspect_err(|_| self.must_poll = true)
    }

    pub(in crate::producer) fn commit(&mut self, now: Instant) {
        let Some(machine) = &mut self.transaction else { return };
        machine.commit(now + self.config.delivery_timeout);
        self.flush();
        self.must_poll = true;
    }

    /// Aborts the transaction if it is open. One that is to be committed is left alone.
    pub(in crate::producer) fn abort(&mut self, cause: AbortCause) {
        if let Some(machine) = self.transaction.as_mut().filter(|machine| machine.is_open()) {
            machine.abort(self.ledger.unreported.take().map_or(cause, AbortCause::Delivery));
            self.must_poll = true;
        }
    }

    /// Comes before batches are sent.
    pub(super) fn transact(&mut self, now: Instant, actions: &mut Vec<Action>, alarm: &mut Alarm) {
        let Some(machine) = &mut self.transaction else { return };
        if let Some(error) = self.ledger.unreported.take() {
            machine.abort(AbortCause::Delivery(error));
        }
        machine.expire(now);
        // The machine may abort as it goes, and must then be asked again without the batches.
        loop {
            let was_writing = machine.is_writing();
            if !was_writing {
                for key in &self.active {
                    self.topics[key.0].queues[key.1].fail(None, &DeliveryCause::Aborted, &mut self.ledger);
                }
                self.line.wake_all();
            }
            let queues = self.active.iter().map(|key| &self.topics[key.0].queues[key.1]);
            let busy: Vec<_> = queues.filter(|queue| !queue.is_empty()).map(|queue| &queue.name).collect();
            actions.extend(machine.poll(&busy).map(Action::Transact));
            if was_writing == machine.is_writing() {
                break;
            }
        }
        machine.alarms().for_each(|at| alarm.by(at));
        if self.is_closing {
            let until = *self.closing_until.get_or_insert(now + self.config.delivery_timeout);
            if now < until { alarm.by(until) } else { machine.stop() }
        }
    }

    pub(in crate::producer) fn handle_transacted(&mut self, answer: Answer, now: Instant) {
        if let Some(stamp) = self.transaction.as_mut().and_then(|machine| machine.handle_answer(answer, now)) {
            self.first_stamp = Some(stamp);
            self.topics.iter_mut().flat_map(|topic| &mut topic.queues).for_each(|queue| queue.forget_epoch());
        }
    }
}
