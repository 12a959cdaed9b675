//! The transactional ids of one partition of `__transaction_state`, as a state machine without I/O or a clock.
//!
//! **Invariant:** what is stored changes only by `replay`, and is read only through `current`.
//! **Invariant:** a decision is never taken back, and no transaction begins before the last has all its markers.

mod endings;
mod listing;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use anabranch_protocol::{ErrorCode, ProducerId};
use foldhash::HashMap;

use self::endings::Endings;
pub(super) use self::endings::{Courier, Ending};
pub(crate) use self::listing::Filter;
use super::record::Record;
use super::transaction::{Phase, Protocol, Transaction};
use super::{Place, Rules, Step};
use crate::coordinator::{Responder, Room, StateMachine};
use crate::lane::Incarnation;

/// Why a producer is not told who it is from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Code(ErrorCode),
    /// Nothing was done. Ask again, with an unused producer id.
    NeedsId,
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

pub(super) type Renewed = Result<Incarnation, Refusal>;

#[derive(Clone, Copy)]
pub(super) struct Init {
    pub(super) timeout_ms: i32,
    /// Who the producer believes it is, if it is recovering and not starting.
    pub(super) believed: Option<Incarnation>,
}

#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) producer: Incarnation,
    pub(super) commits: bool,
    pub(super) protocol: Protocol,
}

pub(super) struct TransactionMachine {
    rules: Rules,
    stored: HashMap<String, Transaction>,
    endings: Endings,
    size_bytes: usize,
}

impl TransactionMachine {
    pub(super) fn new(rules: Rules, courier: Courier) -> Self {
        Self { rules, stored: HashMap::default(), endings: Endings::new(courier), size_bytes: 0 }
    }

    /// Gives `id` to a producer, and fences whoever had it. An open transaction is aborted first.
    pub(super) fn init(&mut self, id: &str, init: Init, unused_id: Option<ProducerId>, step: &mut Step) -> Renewed {
        let Init { timeout_ms, believed } = init;
        if !(1..=self.rules.timeout_ms_max).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT.into());
        }
        let (producer, former) = match self.current(id) {
            None if step.room != Room::ForNewEntries => return Err(out_of_room(id).into()),
            None => (first_epoch(unused_id)?, None),
            Some(known) => {
                let is_retry = believed.is_some() && believed == known.former && known.phase != Phase::Ongoing;
                if !is_retry && believed.is_some_and(|believed| known.check_holder(believed).is_err()) {
                    return Err(ErrorCode::PRODUCER_FENCED.into());
                }
                if known.phase == Phase::Ongoing {
                    let fenced = known.fenced(believed, step.now.unix_ms);
                    self.decide(id, fenced, None, step);
                    return Err(ErrorCode::CONCURRENT_TRANSACTIONS.into());
                }
                if matches!(known.phase, Phase::Ending { .. }) {
                    return Err(ErrorCode::CONCURRENT_TRANSACTIONS.into());
                }
                let epoch = known.producer.epoch.saturating_add((!is_retry).into());
                (usable(Incarnation { epoch, ..known.producer }, unused_id)?, believed)
            }
        };
        step.write(Record(id.to_owned(), Some(Transaction::empty(producer, former, timeout_ms, step.now.unix_ms))));
        Ok(producer)
    }

    /// Makes `places` part of the producer's transaction, which begins if it has not.
    pub(super) fn add(
        &self,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        places: &[Place],
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        let known = self.held_by(id, producer)?;
        if known.phase == Phase::Ongoing && places.iter().all(|place| known.includes(place)) {
            return Ok(());
        }
        if step.room == Room::None {
            return Err(out_of_room(id));
        }
        let updated_ms = step.now.unix_ms;
        let started_ms = if known.phase == Phase::Ongoing { known.started_ms } else { updated_ms };
        let mut grown = Transaction { phase: Phase::Ongoing, protocol, started_ms, updated_ms, ..known.into_owned() };
        // The producer has its epoch, so a request that still names the one before is a stray, and no retry.
        grown.former = None;
        for (topic, index) in places {
            grown.partitions.entry(topic.clone()).or_default().insert(*index);
        }
        step.write(Record(id.to_owned(), Some(grown)));
        Ok(())
    }

    /// Says for each of `places` whether the producer may write there. In the new protocol, asking adds them.
    pub(super) fn admit(
        &self,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        places: &[Place],
        step: &mut Step,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        if protocol == Protocol::New {
            return self.add(id, producer, protocol, places, step).map(|()| vec![Ok(()); places.len()]);
        }
        let known = self.held_by(id, producer)?;
        Ok(places
            .iter()
            .map(|place| known.includes(place).then_some(()).ok_or(ErrorCode::TRANSACTION_ABORTABLE))
            .collect())
    }

    /// Commits or aborts. The answer waits for the markers, so that the producer's next transaction need not.
    pub(super) fn end(
        &mut self,
        id: &str,
        end: End,
        unused_id: Option<ProducerId>,
        responder: Responder<Renewed>,
        step: &mut Step,
    ) {
        match self.ended(id, end, unused_id, step.now.unix_ms) {
            Err(refusal) => step.respond(responder, Err(refusal)),
            Ok(next) if next.partitions.is_empty() => {
                let ended = if matches!(next.phase, Phase::Ending { .. }) { next.marked() } else { next };
                step.respond(responder, Ok(ended.producer));
                if self.stored.get(id) != Some(&ended) {
                    step.write(Record(id.to_owned(), Some(ended)));
                }
            }
            Ok(next) => self.decide(id, next, Some(responder), step),
        }
    }

    /// What `end` makes of the transaction.
    fn ended(&self, id: &str, end: End, unused_id: Option<ProducerId>, now_ms: i64) -> Result<Transaction, Refusal> {
        let End { producer, commits, protocol } = end;
        let known = self.current(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?.into_owned();
        let is_decided = matches!(known.phase, Phase::Ending { .. } | Phase::Ended { .. });
        // The old protocol cannot tell a retry from the end of a transaction that has no partitions.
        let is_retry = is_decided && (protocol == Protocol::Old || known.former == Some(producer));
        if !is_retry || protocol == Protocol::Old {
            known.check_holder(producer)?;
        }
        let started_ms = match known.phase {
            Phase::Ending { commits: decided } | Phase::Ended { commits: decided }
                if is_retry && decided != commits =>
            {
                return Err(ErrorCode::INVALID_TXN_STATE.into());
            }
            Phase::Ending { .. } => return Err(ErrorCode::CONCURRENT_TRANSACTIONS.into()),
            Phase::Ended { .. } if is_retry => {
                return Ok(Transaction { producer: usable(known.producer, unused_id)?, ..known });
            }
            Phase::Ongoing => known.started_ms,
            // The producer cannot know whether a write that failed began a transaction, so it may always abort.
            _ if protocol == Protocol::New && !commits => now_ms,
            _ => return Err(ErrorCode::INVALID_TXN_STATE.into()),
        };
        let decided =
            Transaction { phase: Phase::Ending { commits }, protocol, started_ms, updated_ms: now_ms, ..known };
        if protocol == Protocol::Old {
            return Ok(decided);
        }
        let bumped = Incarnation { epoch: producer.epoch + 1, ..producer };
        let next_id = Some(usable(bumped, unused_id)?.id).filter(|&next_id| next_id != producer.id);
        Ok(Transaction { producer: bumped, former: Some(producer), next_id, ..decided })
    }

    /// Takes the news of an attempt to write an ending's markers.
    pub(super) fn report(&mut self, ending: &Arc<Ending>, is_done: bool, step: &mut Step) {
        self.endings.report(ending, is_done, step);
    }

    pub(super) fn abort_overdue(&mut self, step: &mut Step) {
        let now_ms = step.now.unix_ms;
        let overdue = self.stored.iter().filter(|(_, known)| {
            known.phase == Phase::Ongoing && known.started_ms.saturating_add(known.timeout_ms.into()) < now_ms
        });
        let fenced: Vec<_> =
            overdue.map(|(id, known)| (id.clone(), known.fenced(Some(known.producer), now_ms))).collect();
        for (id, fenced) in fenced {
            tracing::info!(transactional_id = ?id, fenced.timeout_ms, "aborting a transaction that has timed out");
            self.decide(&id, fenced, None, step);
        }
    }

    /// Forgets the ids that have had no transaction for too long.
    pub(super) fn expire(&self, step: &mut Step) {
        for (id, known) in &self.stored {
            let is_idle = matches!(known.phase, Phase::Empty | Phase::Ended { .. });
            if is_idle && known.updated_ms.saturating_add(self.rules.id_expiration_ms) <= step.now.unix_ms {
                step.write(Record(id.clone(), None));
            }
        }
    }

    fn decide(&mut self, id: &str, decided: Transaction, waiter: Option<Responder<Renewed>>, step: &mut Step) {
        self.endings.begin(id, &decided, waiter, step);
        step.write(Record(id.to_owned(), Some(decided)));
    }

    /// A transaction whose markers are written has ended, though the record that says so is still to come.
    fn current(&self, id: &str) -> Option<Cow<'_, Transaction>> {
        let stored = self.stored.get(id)?;
        Some(if self.endings.is_marked(id) { Cow::Owned(stored.marked()) } else { Cow::Borrowed(stored) })
    }

    /// The transaction that `producer` may add to.
    fn held_by(&self, id: &str, producer: Incarnation) -> Result<Cow<'_, Transaction>, ErrorCode> {
        let known = self.current(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        known.check_holder(producer)?;
        if matches!(known.phase, Phase::Ending { .. }) { Err(ErrorCode::CONCURRENT_TRANSACTIONS) } else { Ok(known) }
    }
}

fn first_epoch(unused_id: Option<ProducerId>) -> Renewed {
    unused_id.map(|id| Incarnation { id, epoch: 0 }).ok_or(Refusal::NeedsId)
}

/// `producer`, or a new one if its epochs are used up.
fn usable(producer: Incarnation, unused_id: Option<ProducerId>) -> Renewed {
    if producer.epoch < i16::MAX { Ok(producer) } else { first_epoch(unused_id) }
}

fn out_of_room(id: &str) -> ErrorCode {
    tracing::warn!(transactional_id = ?id, "refused a transaction: transactional ids take too much memory");
    ErrorCode::COORDINATOR_NOT_AVAILABLE
}

impl StateMachine for TransactionMachine {
    type Record = Record;

    fn replay(&mut self, Record(id, next): Record) {
        if !next.as_ref().is_some_and(|next| matches!(next.phase, Phase::Ending { .. })) {
            self.endings.remove(&id);
        }
        self.size_bytes -= self.stored.remove(&id).map_or(0, |old| old.size_bytes(&id));
        if let Some(next) = next {
            self.size_bytes += next.size_bytes(&id);
            self.stored.insert(id, next);
        }
    }

    fn resume(&mut self, step: &mut Step) {
        for (id, known) in self.stored.iter().filter(|(_, known)| matches!(known.phase, Phase::Ending { .. })) {
            self.endings.repeat(id, known, step);
        }
    }

    fn wake_at(&self) -> Option<Instant> {
        self.endings.wake_at()
    }

    fn handle_timeout(&mut self, step: &mut Step) {
        for id in self.endings.due(step.now.instant) {
            match self.stored.get(&id) {
                Some(known) if !self.endings.is_marked(&id) => self.endings.repeat(&id, known, step),
                known => step.write(Record(id, known.map(Transaction::marked))),
            }
        }
    }

    fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}
