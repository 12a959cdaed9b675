//! A transactional producer's dealings with its coordinators, without I/O. One request is in flight at a time.
//!
//! **Invariant:** a commit is sent only when every record and offset is acknowledged. Once one may have taken effect,
//! nothing is sent but that commit again, until it is confirmed or the producer is dead.
//! **Invariant:** a transaction starts in a new epoch if a request of the one before may still be on its way, or its
//! sequences may have a gap. KIP-890 gives each one; without it, the producer asks.
//! **Invariant:** the claims are checked after the group holds their offsets. Whoever reads their partitions later is
//! then made to wait for the outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anabranch_protocol::{ErrorCode, Offset};

use super::{AbortCause, TransactionError};
use crate::backoff::BackoffRange;
use crate::consumer::{Claim, ClaimKey, CommitHandle, GroupMetadata};
use crate::producer::batch::Stamp;
use crate::{RequestError, TopicPartition};

/// The first wait for a coordinator that is still writing the markers of the transaction before.
const BUSY_BACKOFF_FIRST: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::producer) enum Protocol {
    /// Partitions and groups are added before they are written to, and an epoch lasts for many transactions.
    #[default]
    Old,
    /// KIP-890: writing adds them, and the end of each transaction gives a new epoch.
    New,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::producer) enum Step {
    Init,
    AddPartitions(Vec<TopicPartition>),
    AddGroup(String),
    CommitOffsets(GroupMetadata, Vec<(TopicPartition, Offset)>),
    End { commits: bool },
}

#[derive(Clone, Debug)]
pub(in crate::producer) struct Call {
    pub(in crate::producer) step: Step,
    pub(in crate::producer) session: Session,
}

/// The producer as its coordinator knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::producer) struct Session {
    pub(in crate::producer) stamp: Stamp,
    pub(in crate::producer) protocol: Protocol,
}

/// A step's success may begin a new epoch.
pub(in crate::producer) type Answer = Result<Option<Session>, RequestError>;

#[derive(Clone, Debug)]
enum Phase {
    /// It needs a new epoch, or its first.
    Starting,
    Ready,
    Open,
    /// The commit waits for the records and the offsets.
    Flushing {
        deadline: Instant,
    },
    /// `is_in_doubt` once an attempt may have taken effect.
    Committing {
        is_in_doubt: bool,
    },
    Aborting,
    Dead(TransactionError),
}

/// What belongs to one transaction.
#[derive(Default)]
struct Contents {
    /// Whether the cluster may have heard of it.
    is_started: bool,
    partitions: BTreeSet<TopicPartition>,
    groups: BTreeSet<String>,
    claims: BTreeMap<ClaimKey, Claim>,
    /// The claims whose offsets the group does not hold yet, and those of them that are in flight.
    unsent: BTreeSet<ClaimKey>,
    sending: Vec<ClaimKey>,
    /// A request that got no clear answer may yet arrive.
    has_strays: bool,
}

pub(in crate::producer) struct Machine {
    phase: Phase,
    session: Session,
    contents: Contents,
    /// Of the latest transaction, as far as it is known.
    outcome: Result<(), TransactionError>,
    in_flight: Option<Step>,
    backoff: BackoffRange,
    failures: u32,
    retry_at: Option<Instant>,
    last_error: Option<RequestError>,
}

/// What the producer's handles see and do.
impl Machine {
    pub(in crate::producer) fn new(backoff: BackoffRange) -> Self {
        Self {
            phase: Phase::Starting,
            session: Session { stamp: Stamp::NONE, protocol: Protocol::Old },
            contents: Contents::default(),
            outcome: Err(TransactionError::Aborted(AbortCause::Requested)),
            in_flight: None,
            backoff,
            failures: 0,
            retry_at: None,
            last_error: None,
        }
    }

    pub(in crate::producer) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Ready | Phase::Dead(_))
    }

    pub(in crate::producer) fn has_ended(&self) -> bool {
        self.is_idle() || matches!(self.phase, Phase::Starting)
    }

    pub(in crate::producer) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(in crate::producer) fn is_flushing(&self) -> bool {
        matches!(self.phase, Phase::Flushing { .. })
    }

    /// Whether its records are still wanted.
    pub(in crate::producer) fn is_writing(&self) -> bool {
        self.is_open() || self.is_flushing()
    }

    pub(in crate::producer) fn last_error(&self) -> Option<RequestError> {
        self.last_error.clone()
    }

    pub(in crate::producer) fn outcome(&self) -> Result<(), TransactionError> {
        match self.phase {
            Phase::Committing { .. } => Err(TransactionError::OutcomeUnknown { last_error: self.last_error() }),
            _ => self.outcome.clone(),
        }
    }

    pub(in crate::producer) fn check_alive(&self) -> Result<(), TransactionError> {
        if let Phase::Dead(error) = &self.phase { Err(error.clone()) } else { Ok(()) }
    }

    /// It must be [idle](Self::is_idle).
    pub(in crate::producer) fn begin(&mut self) -> Result<(), TransactionError> {
        self.check_alive()?;
        (self.phase, self.contents) = (Phase::Open, Contents::default());
        self.outcome = Err(TransactionError::Aborted(AbortCause::Requested));
        Ok(())
    }

    pub(in crate::producer) fn consume(&mut self, records: CommitHandle) -> Result<(), TransactionError> {
        let key = Claim::key(&records);
        if let Some(claim) = self.contents.claims.get_mut(&key) {
            claim.extend(&records);
            return Ok(());
        }
        match Claim::new(records) {
            Ok(claim) if self.is_open() => {
                let fitness = claim.group().and_then(|_| claim.check());
                self.contents.claims.insert(key, claim);
                self.contents.unsent.insert(key);
                fitness.unwrap_or_else(|cause| self.abort(cause));
            }
            Ok(claim) => claim.abort(),
            Err(cause) => self.abort(cause),
        }
        if self.is_open() { Ok(()) } else { self.outcome() }
    }

    pub(in crate::producer) fn commit(&mut self, deadline: Instant) {
        if self.is_open() {
            self.phase = Phase::Flushing { deadline };
        }
    }

    /// Does nothing once the commit is on its way.
    pub(in crate::producer) fn abort(&mut self, cause: AbortCause) {
        if self.is_writing() {
            self.turn_back(cause);
        }
    }

    fn turn_back(&mut self, cause: AbortCause) {
        tracing::debug!(%cause, "aborting the transaction");
        (self.phase, self.outcome) = (Phase::Aborting, Err(TransactionError::Aborted(cause)));
        (self.failures, self.retry_at) = (0, None);
        std::mem::take(&mut self.contents.claims).into_values().for_each(Claim::abort);
    }

    /// Nothing will be sent any more.
    pub(in crate::producer) fn stop(&mut self) {
        if let Phase::Committing { is_in_doubt } = &mut self.phase {
            *is_in_doubt |= self.in_flight.is_some();
        }
        if self.check_alive().is_ok() {
            self.die(TransactionError::Stopped);
        }
    }

    fn die(&mut self, error: TransactionError) {
        if matches!(self.phase, Phase::Committing { is_in_doubt: true }) {
            self.outcome = self.outcome();
            // Only their groups can tell where to go on.
            self.contents.claims.clear();
        } else if !self.has_ended() {
            self.turn_back(AbortCause::Requested);
            self.outcome = Err(error.clone());
        }
        self.phase = Phase::Dead(error);
    }
}

/// What the producer's state sees and does.
impl Machine {
    pub(in crate::producer) fn protocol(&self) -> Protocol {
        self.session.protocol
    }

    pub(in crate::producer) fn may_write(&self, partition: &TopicPartition) -> bool {
        self.is_writing() && (self.protocol() == Protocol::New || self.contents.partitions.contains(partition))
    }

    /// When [`poll`](Self::poll) has something to do though nothing happens.
    pub(in crate::producer) fn alarms(&self) -> impl Iterator<Item = Instant> {
        let deadline = if let Phase::Flushing { deadline } = self.phase { Some(deadline) } else { None };
        deadline.into_iter().chain(self.retry_at)
    }

    pub(in crate::producer) fn expire(&mut self, now: Instant) {
        self.retry_at.take_if(|at| *at <= now);
        if matches!(self.phase, Phase::Flushing { deadline } if deadline <= now) {
            self.abort(AbortCause::TimedOut { last_error: self.last_error() });
        }
    }

    /// The next request. `busy` are the partitions that have batches, unsent or in flight.
    pub(in crate::producer) fn poll(&mut self, busy: &[&TopicPartition]) -> Option<Call> {
        self.contents.is_started |= self.is_writing() && !busy.is_empty();
        if self.in_flight.is_some() || self.retry_at.is_some() {
            return None;
        }
        if self.is_writing() {
            self.in_flight = self.next_write(busy).unwrap_or_else(|cause| {
                self.abort(cause);
                None
            });
        }
        let commits = matches!(self.phase, Phase::Committing { .. });
        match self.phase {
            Phase::Starting => self.in_flight = Some(Step::Init),
            // A batch that arrived after the marker would open a transaction that nobody ends.
            Phase::Committing { .. } | Phase::Aborting if busy.is_empty() => match self.contents.is_started {
                true => self.in_flight = Some(Step::End { commits }),
                false => self.end(Phase::Ready),
            },
            _ => {}
        }
        self.in_flight.clone().map(|step| Call { step, session: self.session })
    }

    fn next_write(&mut self, busy: &[&TopicPartition]) -> Result<Option<Step>, AbortCause> {
        let new: Vec<_> = busy.iter().copied().filter(|partition| !self.may_write(partition)).cloned().collect();
        if !new.is_empty() {
            return Ok(Some(Step::AddPartitions(new)));
        }
        if !self.is_flushing() {
            return Ok(None);
        }
        let Contents { is_started, groups, claims, unsent, sending, .. } = &mut self.contents;
        let Some(first) = unsent.first().and_then(|key| claims.get(key)) else {
            claims.values().try_for_each(Claim::check)?;
            if busy.is_empty() {
                self.phase = Phase::Committing { is_in_doubt: false };
            }
            return Ok(None);
        };
        let member = first.group()?;
        claims.values().try_for_each(Claim::check)?;
        *is_started = true;
        if self.session.protocol == Protocol::Old && !groups.contains(&member.group) {
            return Ok(Some(Step::AddGroup(member.group)));
        }
        let alike = claims.iter().filter(|(_, claim)| claim.has_consumer_of(first));
        let (keys, mut offsets): (_, Vec<_>) = alike.map(|(key, claim)| (*key, claim.offset())).unzip();
        *sending = keys;
        offsets.sort();
        Ok(Some(Step::CommitOffsets(member, offsets)))
    }

    /// Returns the first stamp of a new epoch, if the answer begins one.
    pub(in crate::producer) fn handle_answer(&mut self, answer: Answer, now: Instant) -> Option<Stamp> {
        let step = self.in_flight.take().filter(|_| self.check_alive().is_ok())?;
        let session = answer.map_err(|error| self.handle_error(&step, error, now)).ok()?;
        (self.failures, self.last_error) = (0, None);
        self.session = session.unwrap_or(self.session);
        let contents = &mut self.contents;
        match step {
            Step::Init => self.phase = Phase::Ready,
            Step::AddPartitions(partitions) => contents.partitions.extend(partitions),
            Step::AddGroup(group) => _ = contents.groups.insert(group),
            Step::CommitOffsets(..) => contents.sending.iter().for_each(|key| _ = contents.unsent.remove(key)),
            Step::End { commits } => {
                let is_clean = commits && !contents.has_strays && self.session.protocol == Protocol::Old;
                self.end(if is_clean || session.is_some() { Phase::Ready } else { Phase::Starting });
            }
        }
        session.map(|session| session.stamp)
    }

    fn end(&mut self, next: Phase) {
        if matches!(std::mem::replace(&mut self.phase, next), Phase::Committing { .. }) {
            self.outcome = Ok(());
            std::mem::take(&mut self.contents.claims).into_values().for_each(Claim::commit);
        }
    }

    fn handle_error(&mut self, step: &Step, error: RequestError, now: Instant) {
        tracing::debug!(?step, %error, "a step of the transaction failed");
        let code = error.code();
        self.last_error = Some(error.clone());
        self.contents.has_strays |= !proves_no_effect(&error);
        if let Phase::Committing { is_in_doubt } = &mut self.phase {
            *is_in_doubt |= !proves_no_effect(&error);
        }
        // The consumer will soon have its new generation, or have lost the partitions.
        let is_rebalancing = matches!(
            code,
            Some(ErrorCode::ILLEGAL_GENERATION | ErrorCode::STALE_MEMBER_EPOCH | ErrorCode::REBALANCE_IN_PROGRESS)
        );
        if error.is_retriable() || is_rebalancing {
            let is_busy = code == Some(ErrorCode::CONCURRENT_TRANSACTIONS);
            let first = if is_busy { BUSY_BACKOFF_FIRST } else { self.backoff.first.max(BUSY_BACKOFF_FIRST) };
            self.failures = self.failures.saturating_add(1);
            self.retry_at = Some(now + BackoffRange { first, ..self.backoff }.delay(self.failures));
            return;
        }
        let is_abortable = matches!(code, Some(ErrorCode::INVALID_TXN_STATE | ErrorCode::TRANSACTION_ABORTABLE));
        match (step, &self.phase) {
            // The abort will tell whether the producer itself is at fault.
            (Step::AddPartitions(_) | Step::AddGroup(_) | Step::CommitOffsets(..), _) => {
                self.abort(AbortCause::Refused(error));
            }
            (_, Phase::Committing { is_in_doubt: false }) if is_abortable => self.turn_back(AbortCause::Refused(error)),
            // The coordinator has nothing open, and a new epoch keeps it so.
            (_, Phase::Aborting) if is_abortable => self.phase = Phase::Starting,
            _ => {
                tracing::error!(%error, "the producer can make no more transactions");
                let is_fenced = matches!(code, Some(ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH));
                self.die(if is_fenced { TransactionError::Fenced } else { TransactionError::Refused(error) });
            }
        }
    }
}

/// A coordinator that loses its place after it has written a request answers NOT_COORDINATOR, so that proves nothing.
fn proves_no_effect(error: &RequestError) -> bool {
    match error.code() {
        Some(code) => matches!(
            code,
            ErrorCode::CONCURRENT_TRANSACTIONS
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
                | ErrorCode::INVALID_TXN_STATE
                | ErrorCode::TRANSACTION_ABORTABLE
                | ErrorCode::PRODUCER_FENCED
                | ErrorCode::INVALID_PRODUCER_EPOCH
                | ErrorCode::INVALID_PRODUCER_ID_MAPPING
                | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        ),
        None => error.is_unsent(),
    }
}
