//! One partition's batches: their order, their sequence numbers and what each answer means for them.
//!
//! **Invariant:** a batch that may be in the log is only ever sent again with the same stamp, so it is never there twice.
//! **Invariant:** batches overlap in flight only just after a success. A broker that knows nothing of a producer takes any
//! sequence as its first, so without that proof a second batch could overtake a first that failed.
//!
//! Giving up on a stamped batch leaves a gap in the sequence. The partition then starts again from 0 in a higher epoch,
//! which also fences what is still on its way. Brokers keep epochs for each partition, so no other is disturbed.
//! In a transaction only the coordinator gives epochs, so there a gap is the end of the transaction.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anabranch_protocol::batch::{BatchBuilder, HEADER_LEN};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, ProducerId};

use super::batch::{Body, Ledger, Pending, Stamp};
use super::config::{BATCHES_REMEMBERED, ProducerConfig};
use super::delivery::{Ack, Share};
use super::record::Encoded;
use super::{Delivery, DeliveryCause};
use crate::backoff::BackoffRange;
use crate::{RequestError, TopicPartition};

/// How long after a success the broker is taken to remember the producer. Brokers do for a day.
const PROOF_LIFETIME: Duration = Duration::from_secs(60);

/// What became of one attempt to send a batch.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    Acknowledged(Ack),
    /// The connection had closed before the request could be made.
    Unsent,
    Error(RequestError),
}

/// A batch on its way to a broker. It comes back with its outcome.
pub(super) struct Attempt {
    pub(super) partition: TopicPartition,
    pub(super) body: Body,
    pub(super) stamp: Option<Stamp>,
    batch_id: u64,
}

pub(super) struct Queue {
    pub(super) name: TopicPartition,
    pub(super) leader: Option<NodeId>,
    pub(super) leader_epoch: Option<LeaderEpoch>,
    pub(super) last_error: Option<RequestError>,
    pub(super) retry_at: Option<Instant>,
    /// Lowered when the broker finds a batch too large.
    batch_bytes_max: usize,
    last_batch_bytes: usize,
    batches: VecDeque<Pending>,
    in_flight: usize,
    next_stamp: Option<Stamp>,
    /// A producer id whose epochs this partition has used up.
    spent_id: Option<ProducerId>,
    has_gap: bool,
    is_transactional: bool,
    proven_until: Option<Instant>,
}

impl Queue {
    pub(super) fn new(name: TopicPartition, config: &ProducerConfig) -> Self {
        Self {
            name,
            leader: None,
            leader_epoch: None,
            last_error: None,
            retry_at: None,
            batch_bytes_max: config.batch_bytes_max.min(config.record_bytes_max()),
            last_batch_bytes: 0,
            batches: VecDeque::new(),
            in_flight: 0,
            next_stamp: None,
            spent_id: None,
            has_gap: false,
            is_transactional: config.transactional_id.is_some(),
            proven_until: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn set_leader(&mut self, leader: Option<NodeId>) {
        if self.leader != leader {
            (self.leader, self.proven_until, self.retry_at) = (leader, None, None);
        }
    }

    /// Adds a record of at most `bytes` to the open batch, if there is one with room.
    #[inline]
    pub(super) fn append(&mut self, record: &Encoded, bytes: usize, ledger: &mut Ledger) -> Option<Delivery> {
        let batch = self.batches.back_mut().filter(|batch| batch.is_open)?;
        let (Some(Body::Plain(builder)), Some(share)) = (&mut batch.body, &batch.share) else { return None };
        let needed = builder.len() + bytes;
        if needed > self.batch_bytes_max {
            return None;
        }
        if needed > batch.charged_bytes {
            batch.charged_bytes = ledger.memory.grow(builder, batch.charged_bytes, needed)?;
        }
        record.push_to(builder);
        let delivery = share.delivery(batch.records, record.timestamp);
        (batch.records, batch.bytes) = (builder.record_count(), builder.len());
        Some(delivery)
    }

    /// When the open batch was started.
    pub(super) fn open_since(&self) -> Option<Instant> {
        self.batches.back().filter(|batch| batch.is_open).map(|batch| batch.created)
    }

    /// Closes the open batch, and says whether there was one.
    pub(super) fn close(&mut self) -> bool {
        let Some(batch) = self.batches.back_mut().filter(|batch| batch.is_open) else { return false };
        (batch.is_open, self.last_batch_bytes) = (false, batch.bytes);
        true
    }

    /// Starts a batch with this record, if there is memory. The one before must be closed.
    pub(super) fn open(
        &mut self,
        record: &Encoded,
        bytes: usize,
        now: Instant,
        ledger: &mut Ledger,
    ) -> Option<Delivery> {
        let buffer = ledger.memory.take(HEADER_LEN + bytes, self.last_batch_bytes.min(self.batch_bytes_max))?;
        let (charged, share) = (buffer.capacity(), Share::new(self.name.partition()));
        let mut builder = BatchBuilder::in_buffer(buffer);
        record.push_to(&mut builder);
        let delivery = share.delivery(0, record.timestamp);
        self.batches.push_back(Pending::new(builder, share, charged, now, ledger));
        Some(delivery)
    }

    /// A delivery for each batch that has not settled.
    pub(super) fn unsettled(&self) -> impl Iterator<Item = Delivery> {
        self.batches.iter().filter_map(|batch| Some(batch.share.as_ref()?.delivery(0, 0)))
    }

    /// When the oldest batch that has not settled was started.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.batches.iter().find(|batch| !batch.is_settled()).map(|batch| batch.created)
    }

    /// Gives up on the batches that were started by `time`, or on all.
    pub(super) fn fail(&mut self, time: Option<Instant>, cause: &DeliveryCause, ledger: &mut Ledger) {
        let count = self.batches.iter().take_while(|batch| time.is_none_or(|time| batch.created <= time)).count();
        (0..count).for_each(|index| self.give_up(index, cause.clone(), ledger));
        self.sweep(ledger);
    }

    /// Whether it cannot go on before it has a producer id other than `current`.
    pub(super) fn needs_id(&self, current: Option<Stamp>) -> bool {
        self.next_stamp.is_none() && current.is_none_or(|current| Some(current.id) == self.spent_id)
    }

    /// The coordinator has given a new epoch, in which sequences start from 0. There must be no batches.
    pub(super) fn forget_epoch(&mut self) {
        (self.next_stamp, self.has_gap, self.proven_until, self.retry_at) = (None, false, None, None);
    }

    /// The batch that may go now, if any.
    pub(super) fn sendable(&mut self, now: Instant, ledger: &mut Ledger) -> Option<&Pending> {
        self.retry_at.take_if(|at| *at <= now);
        let may_start_epoch = self.has_gap && self.in_flight == 0 && !self.is_transactional;
        if may_start_epoch && self.batches.front().is_none_or(|batch| !batch.may_be_written) {
            self.start_epoch(ledger);
        }
        let index = self.next_index().filter(|_| self.retry_at.is_none())?;
        let may_overlap = !self.has_gap && index < BATCHES_REMEMBERED && self.proven_until.is_some_and(|end| now < end);
        (self.in_flight == 0 || may_overlap).then(|| &self.batches[index])
    }

    /// Takes the batch that [`sendable`](Self::sendable) gave. `first_stamp` is `None` without idempotence.
    pub(super) fn take(&mut self, first_stamp: Option<Stamp>) -> Option<Attempt> {
        let index = self.next_index()?;
        if index + 1 == self.batches.len() {
            self.close();
        }
        let batch = &mut self.batches[index];
        if batch.stamp.is_none() {
            batch.stamp = self.next_stamp.or(first_stamp);
            self.next_stamp = batch.stamp.map(|stamp| stamp.after(batch.records));
        }
        batch.went_first = index == 0;
        self.in_flight += 1;
        Some(Attempt { partition: self.name.clone(), body: batch.body.take()?, stamp: batch.stamp, batch_id: batch.id })
    }

    pub(super) fn handle_outcome(
        &mut self,
        attempt: Attempt,
        outcome: Outcome,
        now: Instant,
        retry: (u32, BackoffRange),
        ledger: &mut Ledger,
    ) {
        let Some(index) = self.batches.iter().position(|batch| batch.id == attempt.batch_id) else { return };
        self.in_flight -= 1;
        let batch = &mut self.batches[index];
        batch.body = Some(attempt.body);
        match outcome {
            _ if batch.is_settled() => {}
            Outcome::Acknowledged(ack) => {
                batch.succeed(ack, ledger);
                if index == 0 {
                    self.last_error = None;
                    self.proven_until = batch.stamp.map(|_| now + PROOF_LIFETIME);
                }
            }
            Outcome::Unsent => self.proven_until = None,
            Outcome::Error(error) => {
                self.proven_until = None;
                self.handle_error(index, error, now, retry, ledger);
            }
        }
        self.sweep(ledger);
    }

    fn handle_error(
        &mut self,
        index: usize,
        error: RequestError,
        now: Instant,
        (retries_max, backoff): (u32, BackoffRange),
        ledger: &mut Ledger,
    ) {
        let batch = &mut self.batches[index];
        batch.may_be_written |= !proves_unwritten(&error);
        let may_retry = match error.code() {
            Some(ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE) if !batch.may_be_written => {
                let (bytes, stamp) = (batch.bytes, batch.stamp);
                if let Some(mut second) = batch.split(ledger) {
                    if self.is_transactional {
                        (batch.stamp, second.stamp) = (stamp, stamp.map(|stamp| stamp.after(batch.records)));
                    } else {
                        self.has_gap |= stamp.is_some();
                    }
                    self.batches.insert(index + 1, second);
                    self.batch_bytes_max = self.batch_bytes_max.min(bytes / 2);
                    return;
                }
                false
            }
            Some(code) if is_about_sequence(code) && batch.stamp.is_some() => {
                if !batch.went_first {
                    // The fault lies with an earlier batch; this one has its turn again when that has settled.
                    return;
                }
                self.has_gap = true;
                !batch.may_be_written && !self.is_transactional
            }
            _ => error.is_retriable(),
        };
        batch.failures = batch.failures.saturating_add(1);
        if may_retry && batch.failures <= retries_max {
            tracing::debug!(partition = %self.name, %error, failures = batch.failures, "a batch will be sent again");
            ledger.counters.retries += 1;
            self.retry_at = self.retry_at.max(Some(now + backoff.delay(batch.failures)));
            self.last_error = Some(error);
        } else {
            self.give_up(index, DeliveryCause::Request(error), ledger);
        }
    }

    fn give_up(&mut self, index: usize, cause: DeliveryCause, ledger: &mut Ledger) {
        let batch = &mut self.batches[index];
        self.has_gap |= !batch.is_settled() && batch.stamp.is_some();
        batch.fail(&self.name, cause, ledger);
    }

    fn start_epoch(&mut self, ledger: &mut Ledger) {
        for batch in &mut self.batches {
            if batch.may_be_written {
                let error = RequestError::refused(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
                batch.fail(&self.name, DeliveryCause::Request(error), ledger);
            }
            batch.stamp = None;
        }
        if let Some(old) = self.next_stamp {
            self.next_stamp = old.epoch.checked_add(1).map(|epoch| Stamp { epoch, sequence: 0, ..old });
            self.spent_id = Some(old.id);
        }
        (self.has_gap, self.proven_until) = (false, None);
        // They hold no place in the new sequence, so they need not wait to reach the front.
        let (settled, rest): (VecDeque<_>, _) = self.batches.drain(..).partition(Pending::is_settled);
        self.batches = rest;
        settled.into_iter().for_each(|batch| batch.release(ledger));
    }

    fn next_index(&self) -> Option<usize> {
        self.batches.iter().position(|batch| !batch.is_settled() && !batch.is_in_flight())
    }

    /// Settled batches leave only from the front, so an index tells how many the broker may have seen since the oldest.
    fn sweep(&mut self, ledger: &mut Ledger) {
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.is_settled() && !batch.is_in_flight()) {
            batch.release(ledger);
        }
    }
}

fn is_about_sequence(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID | ErrorCode::INVALID_PRODUCER_EPOCH
    )
}

/// Whether an attempt that ended so left nothing in the log. A leader that loses its partition while it waits for the
/// replicas answers NOT_LEADER_OR_FOLLOWER or UNKNOWN_TOPIC_OR_PARTITION after appending, so those prove nothing.
fn proves_unwritten(error: &RequestError) -> bool {
    match error {
        RequestError::Refused { code, .. } => {
            is_about_sequence(*code)
                || matches!(
                    *code,
                    ErrorCode::CORRUPT_MESSAGE
                        | ErrorCode::INVALID_RECORD
                        | ErrorCode::INVALID_TIMESTAMP
                        | ErrorCode::INVALID_TOPIC_EXCEPTION
                        | ErrorCode::INVALID_REQUIRED_ACKS
                        | ErrorCode::MESSAGE_TOO_LARGE
                        | ErrorCode::RECORD_LIST_TOO_LARGE
                        | ErrorCode::NOT_ENOUGH_REPLICAS
                        | ErrorCode::POLICY_VIOLATION
                        | ErrorCode::TOPIC_AUTHORIZATION_FAILED
                        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
                        | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
                        | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
                )
        }
        other => other.is_unsent(),
    }
}
