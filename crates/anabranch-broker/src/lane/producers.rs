//! The producers of one partition: what each wrote last, so that a retry is recognised and a gap refused, and whose
//! transaction is open.
//!
//! **Invariant:** a producer with an open transaction is never forgotten.
//! **Invariant:** no transactional batch lands behind a marker that was written after the batch was verified.
//! **Invariant:** a marker that was held up on its way cannot end the producer's next transaction.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::describe_producers_response::ProducerState;
use anabranch_protocol::{Offset, ProducerId};
use prost::Message;

use super::{Incarnation, Marker, OpenTransaction};

/// A producer may have this many batches in flight, and retry any of them.
const BATCHES_KEPT: usize = 5;
/// Past this, the half that has been idle longest is forgotten, as if it had expired.
const PRODUCERS_MAX: usize = 100_000;

/// Why a producer's batch cannot be the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SequenceError {
    #[error("the producer's epoch is {sent}, but it has already written with epoch {current}")]
    StaleEpoch { sent: i16, current: i16 },
    #[error("the batch starts at sequence number {sent}, but {expected} comes next")]
    OutOfOrder { sent: i32, expected: i32 },
    #[error("the producer has an open transaction, and the batch is not transactional")]
    OutsideTransaction,
    #[error("the producer's transaction ended while the batch was being verified")]
    Overtaken,
    #[error("a later coordinator has written a marker for the producer")]
    StaleCoordinator,
    #[error("the marker is already written")]
    Marked,
}

/// On what grounds the leader takes a transaction's batch or marker. A field number keeps its meaning for ever.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Verified {
    /// The partition's end just before. A marker from there on may have ended that transaction.
    #[prost(int64, tag = 1)]
    pub(super) at: i64,
    /// The producer has a new epoch for each transaction, so it cannot be an expired one that goes on.
    #[prost(bool, tag = 2)]
    pub(super) starts_at_zero: bool,
    /// For a marker, its coordinator's number for this attempt to write it. An operator's marker has 0.
    #[prost(uint64, tag = 3)]
    pub(super) attempt: u64,
    #[prost(message, optional, tag = 4)]
    pub(super) behind: Option<Behind>,
}

/// The partition of the same lane whose record a write rests on, and was queued behind. If that partition has stopped
/// taking records meanwhile, the write is refused too.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Behind {
    #[prost(uint64, tag = 1)]
    pub(crate) key: u64,
    #[prost(sint64, tag = 2)]
    pub(crate) epoch_base: i64,
}

impl Verified {
    pub(crate) fn of_attempt(attempt: u64) -> Self {
        Self { attempt, ..Self::default() }
    }

    pub(crate) fn behind(self, behind: Option<Behind>) -> Self {
        Self { behind, ..self }
    }
}

/// Where a producer stands with a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    InTransaction,
    Outside,
    Fenced,
}

/// Kept in memory as it is stored.
#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Producer {
    #[prost(int32, tag = 1)]
    epoch: i32,
    /// By the leader's clock: a producer's own could keep it here for ever, or expire it at once.
    #[prost(int64, tag = 2)]
    last_write_ms: i64,
    /// Those of its epoch, oldest first.
    #[prost(message, repeated, tag = 3)]
    batches: Vec<Written>,
    /// The first offset of its open transaction.
    #[prost(int64, optional, tag = 4)]
    open_from: Option<i64>,
    #[prost(int64, optional, tag = 5)]
    last_marker: Option<i64>,
    /// That of its last marker.
    #[prost(int32, optional, tag = 6)]
    coordinator_epoch: Option<i32>,
    /// The latest attempt of that coordinator that wrote a marker.
    #[prost(uint64, tag = 7)]
    attempt: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(super) struct Written {
    #[prost(int32, tag = 1)]
    base_sequence: i32,
    #[prost(int32, tag = 2)]
    last_offset_delta: i32,
    #[prost(int64, tag = 3)]
    pub(super) base_offset: i64,
    #[prost(int64, tag = 4)]
    pub(super) max_timestamp: i64,
}

impl Written {
    /// Sequence numbers wrap from `i32::MAX` to 0.
    fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }
}

impl Producer {
    fn check_epoch(&self, sent: i16) -> Result<(), SequenceError> {
        let current = self.epoch as i16;
        if sent < current { Err(SequenceError::StaleEpoch { sent, current }) } else { Ok(()) }
    }

    /// Whether `batch` may come next. For a retry this gives the first write.
    fn check(&self, batch: &Batch, verified: Verified) -> Result<Option<Written>, SequenceError> {
        self.check_epoch(batch.producer_epoch())?;
        let sent = batch.base_sequence();
        let earlier = if i32::from(batch.producer_epoch()) == self.epoch { &self.batches[..] } else { &[] };
        let is_same = |it: &&Written| (it.base_sequence, it.last_offset_delta) == (sent, batch.last_offset_delta());
        if let Some(first) = earlier.iter().find(is_same) {
            return Ok(Some(*first));
        }
        let expected = earlier.last().map_or(0, |last| last.last_sequence().wrapping_add(1) & i32::MAX);
        match batch.is_transactional() {
            true if self.last_marker >= Some(verified.at) => Err(SequenceError::Overtaken),
            // Only a coordinator writes without sequence numbers.
            _ if sent >= 0 && sent != expected => Err(SequenceError::OutOfOrder { sent, expected }),
            false if self.open_from.is_some() => Err(SequenceError::OutsideTransaction),
            _ => Ok(None),
        }
    }

    fn note_write(&mut self, epoch: i16, now_ms: i64) {
        if std::mem::replace(&mut self.epoch, epoch.into()) != self.epoch {
            self.batches.clear();
        }
        self.last_write_ms = now_ms;
    }

    fn is_idle_since(&self, before_ms: i64) -> bool {
        self.open_from.is_none() && self.last_write_ms < before_ms
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Producers {
    pub(super) by_id: BTreeMap<i64, Producer>,
    /// Every `open_from`.
    open: BTreeSet<i64>,
}

impl From<BTreeMap<i64, Producer>> for Producers {
    fn from(by_id: BTreeMap<i64, Producer>) -> Self {
        Self { open: by_id.values().filter_map(|producer| producer.open_from).collect(), by_id }
    }
}

impl Producers {
    /// Knows nothing but that these are open.
    pub(super) fn with_open(transactions: &[OpenTransaction]) -> Self {
        let producer = |it: &OpenTransaction| Producer {
            epoch: it.producer_epoch,
            open_from: Some(it.first_offset),
            ..Producer::default()
        };
        BTreeMap::from_iter(transactions.iter().map(|it| (it.producer_id, producer(it)))).into()
    }

    /// Notes `batch` as written at `offset`, unless it is a retry: then this gives the first write.
    pub(super) fn admit(
        &mut self,
        batch: &Batch,
        verified: Verified,
        offset: Offset,
        now_ms: i64,
    ) -> Result<Option<Written>, SequenceError> {
        let Some(ProducerId(id)) = batch.producer_id().known() else { return Ok(None) };
        let sent = batch.base_sequence();
        match self.by_id.get(&id).map(|producer| producer.check(batch, verified)).transpose()? {
            Some(Some(first)) => return Ok(Some(first)),
            Some(None) => {}
            None if verified.starts_at_zero && sent > 0 => return Err(SequenceError::OutOfOrder { sent, expected: 0 }),
            // An unknown producer may have expired, so any sequence will do.
            None => {}
        }
        self.note_batch(batch, offset, now_ms);
        Ok(None)
    }

    /// Notes `batch` as written at `offset`, whatever came before it.
    pub(super) fn note_batch(&mut self, batch: &Batch, offset: Offset, now_ms: i64) {
        let Some(ProducerId(id)) = batch.producer_id().known() else { return };
        if !self.by_id.contains_key(&id) {
            self.make_room();
        }
        let sent = batch.base_sequence();
        let producer = self.by_id.entry(id).or_default();
        producer.note_write(batch.producer_epoch(), now_ms);
        if sent >= 0 {
            producer.batches.drain(..producer.batches.len().saturating_sub(BATCHES_KEPT - 1));
            producer.batches.push(Written {
                base_sequence: sent,
                last_offset_delta: batch.last_offset_delta(),
                base_offset: offset.0,
                max_timestamp: batch.max_timestamp(),
            });
        }
        if batch.is_transactional() && producer.open_from.is_none() {
            producer.open_from = Some(offset.0);
            self.open.insert(offset.0);
        }
    }

    pub(super) fn check_marker(&self, marker: &Marker, attempt: u64) -> Result<(), SequenceError> {
        let Some(producer) = self.by_id.get(&marker.producer.id.0) else { return Ok(()) };
        producer.check_epoch(marker.producer.epoch)?;
        match producer.coordinator_epoch.unwrap_or(-1).cmp(&marker.coordinator_epoch.0) {
            Ordering::Greater => Err(SequenceError::StaleCoordinator),
            Ordering::Equal if (1..=producer.attempt).contains(&attempt) => Err(SequenceError::Marked),
            _ => Ok(()),
        }
    }

    /// For the marker that was noted last.
    pub(super) fn note_attempt(&mut self, id: ProducerId, attempt: u64) {
        self.by_id.entry(id.0).and_modify(|producer| producer.attempt = producer.attempt.max(attempt));
    }

    /// Notes `marker` as written at `offset`, and gives the first offset of the transaction that it ends here, if any.
    pub(super) fn note_marker(&mut self, marker: &Marker, offset: Offset, now_ms: i64) -> Option<Offset> {
        if !self.by_id.contains_key(&marker.producer.id.0) {
            self.make_room();
        }
        let producer = self.by_id.entry(marker.producer.id.0).or_default();
        producer.note_write(marker.producer.epoch, now_ms);
        if producer.coordinator_epoch != Some(marker.coordinator_epoch.0) {
            producer.attempt = 0;
        }
        (producer.last_marker, producer.coordinator_epoch) = (Some(offset.0), Some(marker.coordinator_epoch.0));
        producer.open_from.take().and_then(|first| self.open.take(&first)).map(Offset)
    }

    pub(super) fn open_transactions(&self) -> Vec<OpenTransaction> {
        let open = self.by_id.iter().filter_map(|(&producer_id, producer)| {
            Some(OpenTransaction { producer_id, producer_epoch: producer.epoch, first_offset: producer.open_from? })
        });
        open.take(self.open.len()).collect()
    }

    pub(super) fn first_open(&self) -> Option<Offset> {
        self.open.first().copied().map(Offset)
    }

    pub(super) fn standing(&self, asking: Incarnation) -> Standing {
        match self.by_id.get(&asking.id.0) {
            Some(known) if known.epoch > i32::from(asking.epoch) => Standing::Fenced,
            Some(known) if known.epoch == i32::from(asking.epoch) && known.open_from.is_some() => {
                Standing::InTransaction
            }
            _ => Standing::Outside,
        }
    }

    pub(super) fn last_batches(&self) -> impl Iterator<Item = Offset> {
        let last = |producer: &Producer| [producer.batches.last().map(|last| last.base_offset), producer.last_marker];
        self.by_id.values().flat_map(last).flatten().map(Offset)
    }

    pub(super) fn describe(&self) -> Vec<ProducerState> {
        let describe = |(&id, producer): (&i64, &Producer)| {
            let last = producer.batches.last();
            let last_if_latest = last.filter(|last| Some(last.base_offset) > producer.last_marker);
            ProducerState {
                producer_id: ProducerId(id),
                producer_epoch: producer.epoch,
                last_sequence: last.map_or(-1, Written::last_sequence),
                last_timestamp: last_if_latest.map_or(producer.last_write_ms, |last| last.max_timestamp),
                coordinator_epoch: producer.coordinator_epoch.unwrap_or(-1),
                current_txn_start_offset: producer.open_from.map_or(Offset::NONE, Offset),
            }
        };
        self.by_id.iter().map(describe).collect()
    }

    pub(super) fn any_idle_since(&self, before_ms: i64) -> bool {
        self.by_id.values().any(|producer| producer.is_idle_since(before_ms))
    }

    pub(super) fn expire(&mut self, before_ms: i64) {
        self.by_id.retain(|_, producer| !producer.is_idle_since(before_ms));
    }

    fn make_room(&mut self) {
        if self.by_id.len() - self.open.len() >= PRODUCERS_MAX {
            let idle = self.by_id.iter().filter(|(_, producer)| producer.open_from.is_none());
            let mut ages: Vec<_> = idle.map(|(&id, producer)| (producer.last_write_ms, id)).collect();
            let (_, &mut median, _) = ages.select_nth_unstable(PRODUCERS_MAX / 2);
            self.by_id.retain(|&id, producer| producer.open_from.is_some() || (producer.last_write_ms, id) >= median);
        }
    }
}
