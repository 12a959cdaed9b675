//! One partition's replicated state: which offsets exist, who wrote them, and how that is stored in a checkpoint.
//!
//! **Invariant:** `start <= stable <= end`.
//! **Invariant:** it changes only by applying its lane's log, so every replica gives a batch the same offset.

use std::collections::BTreeMap;
use std::ops::Range;

use anabranch_log::PartitionKey;
use anabranch_protocol::batch::{Batch, TimestampType};
use anabranch_protocol::messages::describe_producers_response::ProducerState;
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId};
use prost::Message;

use super::aborted::AbortedList;
use super::cleaning::{Cleaning, CleaningLimits, CleaningStep};
use super::copy::Shadowing;
use super::epochs::Epochs;
use super::parcel::Provenance;
use super::producers::{Producer, Producers, SequenceError};
use super::rejoin::Rescued;
use super::{Aborted, Incarnation, Marker, Passage, Standing, Verified};
use crate::replication::{Holding, ProposeError, Term};
use crate::stored::StoredTopicId;

/// The offsets that bound what a consumer may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Watermarks {
    pub(crate) start: Offset,
    /// The first offset of the oldest open transaction, or the end.
    pub(crate) stable: Offset,
    /// The offset of the next record. All below it are committed.
    pub(crate) end: Offset,
}

/// Where a batch is. For a retry, that is where it went the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Appended {
    pub(crate) base_offset: Offset,
    /// The broker's time, if that is what the batch carries.
    pub(crate) append_time_ms: Option<i64>,
    pub(crate) start: Offset,
    pub(crate) is_retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AppendError {
    #[error("the partition was deleted, or is moving to other replicas")]
    Deleted,
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the transaction's coordinator did not vouch for the batch: {0}")]
    Unverified(ErrorCode),
    #[error("the partition is a shadow link's copy")]
    Copy,
    #[error("the partition is read-only")]
    Fenced,
    #[error("the copy is not where its link took it to be")]
    OutOfStep,
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Propose(#[from] ProposeError),
}

impl From<AppendError> for ErrorCode {
    fn from(error: AppendError) -> Self {
        match error {
            // The metadata says which it is. A marker that took the partition for deleted would not be written again.
            AppendError::Deleted => Self::NOT_LEADER_OR_FOLLOWER,
            AppendError::DiskFull => Self::KAFKA_STORAGE_ERROR,
            AppendError::Copy => Self::POLICY_VIOLATION,
            // The lane and the metadata differ for a moment. The producer tries again, and the metadata then decides.
            AppendError::Fenced | AppendError::OutOfStep => Self::NOT_ENOUGH_REPLICAS,
            // After this one every producer tries again, without taking the partition's leader for the cause.
            AppendError::Unverified(code) if code.is_retriable() => Self::NOT_ENOUGH_REPLICAS,
            AppendError::Unverified(code) => code,
            AppendError::Sequence(SequenceError::StaleEpoch { .. }) => Self::INVALID_PRODUCER_EPOCH,
            AppendError::Sequence(SequenceError::OutOfOrder { .. }) => Self::OUT_OF_ORDER_SEQUENCE_NUMBER,
            AppendError::Sequence(SequenceError::OutsideTransaction) => Self::INVALID_TXN_STATE,
            // The producer tries again, and then hears from the coordinator where it stands.
            AppendError::Sequence(SequenceError::Overtaken) => Self::NOT_ENOUGH_REPLICAS,
            AppendError::Sequence(SequenceError::StaleCoordinator) => Self::TRANSACTION_COORDINATOR_FENCED,
            AppendError::Sequence(SequenceError::Marked) => Self::DUPLICATE_SEQUENCE_NUMBER,
            AppendError::Propose(error) => error.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionState {
    pub(super) topic: TopicId,
    pub(super) index: i32,
    /// The version of the metadata that asked for it.
    pub(super) created_in: u64,
    /// Its leader epoch is its lane's term plus this.
    pub(crate) epoch_base: i64,
    pub(crate) watermarks: Watermarks,
    pub(crate) epochs: Epochs,
    pub(crate) cleaning: Cleaning,
    pub(super) producers: Producers,
    pub(super) aborted: AbortedList,
    pub(crate) shadowing: Shadowing,
    /// How often its offsets were given up to be used again.
    pub(crate) truncations: u64,
    pub(super) rescued: Rescued,
    pub(super) passage: Option<Passage>,
    /// Of the batches that have arrived so far.
    pub(super) provenance: Option<Provenance>,
    /// The seal under which it has arrived whole, until it is opened or takes another parcel.
    pub(super) whole_under: Option<u64>,
}

pub(crate) fn leader_epoch(term: Term, base: i64) -> LeaderEpoch {
    LeaderEpoch(i32::try_from(term.0 as i64 + base).unwrap_or(i32::MAX))
}

impl PartitionState {
    pub(super) fn new(topic: TopicId, index: i32, created_in: u64, epoch_base: i64) -> Self {
        Self {
            topic,
            index,
            created_in,
            epoch_base,
            watermarks: Watermarks { start: Offset(0), stable: Offset(0), end: Offset(0) },
            epochs: Epochs::default(),
            cleaning: Cleaning::default(),
            producers: Producers::default(),
            shadowing: Shadowing::default(),
            truncations: 0,
            rescued: Rescued::default(),
            passage: None,
            provenance: None,
            whole_under: None,
            aborted: AbortedList::default(),
        }
    }

    pub(crate) fn leader_epoch(&self, term: Term) -> LeaderEpoch {
        leader_epoch(term, self.epoch_base)
    }

    pub(super) fn append(
        &mut self,
        batch: &Batch,
        verified: Verified,
        term: Term,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.shadowing.admit(batch)?;
        let Watermarks { start, end, .. } = self.watermarks;
        let first = match Marker::decode(batch) {
            Some(marker) => self.mark(&marker, verified.attempt, now_ms).map(|()| None)?,
            None => self.producers.admit(batch, verified, end, now_ms)?,
        };
        if first.is_none() {
            self.epochs.note_append(self.leader_epoch(term), end);
            self.cleaning.note_append(batch.bytes().len(), now_ms);
            self.watermarks.end = end + i64::from(batch.last_offset_delta()) + 1;
            self.settle();
        }
        let (base_offset, time) =
            first.map_or((end, batch.max_timestamp()), |it| (Offset(it.base_offset), it.max_timestamp));
        let append_time_ms = (batch.timestamp_type() == TimestampType::LogAppendTime).then_some(time);
        Ok(Appended { base_offset, append_time_ms, start, is_retry: first.is_some() })
    }

    fn mark(&mut self, marker: &Marker, attempt: u64, now_ms: i64) -> Result<(), SequenceError> {
        let offset = self.watermarks.end;
        self.producers.check_marker(marker, attempt)?;
        let first = self.producers.note_marker(marker, offset, now_ms);
        self.producers.note_attempt(marker.producer.id, attempt);
        self.note_ending(marker, first, offset);
        Ok(())
    }

    /// For `marker` at `offset`, which ends the transaction that began at `first`, if any.
    pub(super) fn note_ending(&mut self, marker: &Marker, first: Option<Offset>, offset: Offset) {
        if let Some(first) = first.filter(|_| !marker.commits) {
            let stable_after = self.producers.first_open().unwrap_or(offset.next());
            self.aborted.push(Aborted { producer: marker.producer.id, first, marker: offset, stable_after });
        }
    }

    pub(super) fn settle(&mut self) {
        let Watermarks { start, end, .. } = self.watermarks;
        self.watermarks.stable = self.producers.first_open().map_or(end, |first| first.max(start));
    }

    pub(crate) fn begin_verifying(&self, producer: Incarnation, starts_at_zero: bool) -> (Standing, Verified) {
        (
            self.producers.standing(producer),
            Verified { at: self.watermarks.end.0, starts_at_zero, ..Verified::default() },
        )
    }

    pub(crate) fn check_marker(&self, marker: &Marker, verified: Verified) -> Result<(), SequenceError> {
        self.producers.check_marker(marker, verified.attempt)
    }

    pub(crate) fn knows(&self, producer: ProducerId) -> bool {
        self.producers.by_id.contains_key(&producer.0)
    }

    /// The aborted transactions that reach into `offsets`, in the order of their markers.
    pub(crate) fn aborted_in(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        self.aborted.overlapping(offsets)
    }

    /// Drops the aborted transactions whose markers lie below `before`. Their records must be gone.
    pub(super) fn forget_aborted(&mut self, before: Offset) {
        self.aborted.forget_before(before);
    }

    pub(crate) fn last_forgotten_abort(&self) -> Option<Offset> {
        self.aborted.last_forgotten
    }

    pub(crate) fn describe_producers(&self) -> Vec<ProducerState> {
        self.producers.describe()
    }

    /// Moves the start toward `offset`: never back, and never past the end.
    pub(super) fn trim(&mut self, offset: Offset) {
        self.watermarks.start = offset.clamp(self.watermarks.start, self.watermarks.end);
        self.epochs.trim(self.watermarks.start);
        self.forget_aborted(self.watermarks.start);
        self.settle();
    }

    /// The base offset of each producer's last batch, and of its last marker.
    pub(crate) fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.producers.last_batches()
    }

    /// What is due, if anything is, now that this node has compacted all below `compacted_below`.
    pub(crate) fn next_cleaning_step(
        &self,
        key: PartitionKey,
        compacted_below: Offset,
        mut limits: CleaningLimits,
        now_ms: i64,
    ) -> Option<CleaningStep> {
        if self.passage.is_some() {
            limits.delete_retention_ms = i64::MAX;
        }
        self.cleaning.next_step(key, compacted_below, limits, now_ms)
    }

    pub(super) fn clean(&mut self, step: CleaningStep, now_ms: i64) {
        // The step may have been decided before the move began.
        let step = if self.passage.is_some() { step.leaving_the_horizon() } else { step };
        self.cleaning.apply(&step, self.watermarks.end, now_ms);
    }

    /// Drops the aborted transactions that this replica, compacted this far, may forget. Gives the offset below which
    /// it may forget tombstones and markers too. This alone differs between replicas.
    pub(crate) fn forget_compacted(&mut self, compacted_below: Offset) -> Offset {
        let horizon = self.cleaning.horizon().min(compacted_below);
        self.forget_aborted(horizon);
        horizon
    }

    pub(super) fn holding(&self, key: PartitionKey) -> Holding {
        let Watermarks { start, end, .. } = self.watermarks;
        Holding { key, offsets: start.0..end.0, horizon: self.cleaning.horizon().0, generation: self.truncations }
    }

    pub(super) fn store(&self, key: PartitionKey) -> StoredPartition {
        StoredPartition {
            key: key.0,
            topic: self.topic.into(),
            index: self.index,
            created_in: self.created_in,
            epoch_base: self.epoch_base,
            start: self.watermarks.start.0,
            end: self.watermarks.end.0,
            cleaning: self.cleaning.clone(),
            epochs: self.epochs.0.iter().map(|(epoch, first)| (epoch.0, first.0)).collect(),
            producers: self.producers.by_id.clone(),
            passage: self.passage,
            provenance: self.provenance,
            whole_under: self.whole_under,
            shadowing: Some(self.shadowing.clone()).filter(|shadowing| *shadowing != Shadowing::default()),
            truncations: self.truncations,
            rescued: Some(self.rescued).filter(|rescued| *rescued != Rescued::default()),
        }
    }

    pub(super) fn load(stored: StoredPartition) -> (PartitionKey, Self) {
        let mut state = Self {
            topic: stored.topic.get(),
            index: stored.index,
            created_in: stored.created_in,
            epoch_base: stored.epoch_base,
            cleaning: stored.cleaning,
            watermarks: Watermarks { start: Offset(stored.start), stable: Offset(stored.end), end: Offset(stored.end) },
            epochs: Epochs(
                stored.epochs.into_iter().map(|(epoch, first)| (LeaderEpoch(epoch), Offset(first))).collect(),
            ),
            producers: stored.producers.into(),
            passage: stored.passage,
            provenance: stored.provenance,
            whole_under: stored.whole_under,
            shadowing: stored.shadowing.unwrap_or_default(),
            truncations: stored.truncations,
            rescued: stored.rescued.unwrap_or_default(),
            aborted: AbortedList::default(),
        };
        state.settle();
        (PartitionKey(stored.key), state)
    }
}

/// A field number keeps its meaning for ever.
#[derive(Message)]
pub(super) struct StoredPartition {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(message, required, tag = 2)]
    topic: StoredTopicId,
    #[prost(int32, tag = 3)]
    index: i32,
    #[prost(uint64, tag = 4)]
    created_in: u64,
    #[prost(sint64, tag = 5)]
    epoch_base: i64,
    #[prost(int64, tag = 6)]
    start: i64,
    #[prost(int64, tag = 7)]
    end: i64,
    #[prost(btree_map = "int32, int64", tag = 8)]
    epochs: BTreeMap<i32, i64>,
    #[prost(btree_map = "int64, message", tag = 9)]
    producers: BTreeMap<i64, Producer>,
    #[prost(message, optional, tag = 13)]
    passage: Option<Passage>,
    #[prost(message, optional, tag = 14)]
    provenance: Option<Provenance>,
    #[prost(uint64, optional, tag = 15)]
    whole_under: Option<u64>,
    #[prost(message, required, tag = 20)]
    cleaning: Cleaning,
    #[prost(message, optional, tag = 21)]
    shadowing: Option<Shadowing>,
    #[prost(uint64, tag = 25)]
    truncations: u64,
    #[prost(message, optional, tag = 26)]
    rescued: Option<Rescued>,
}
