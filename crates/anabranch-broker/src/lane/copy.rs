//! A partition as the copy of another cluster's: batches keep their offsets, and nobody else may write.
//!
//! **Invariant:** a copy grows only from its own end, so entries that repeat or skip a fetch change nothing.
//! **Invariant:** once released, it has no open transaction and knows no producer.
//! **Invariant:** a command from an older view of the metadata cannot undo one from a newer.

use anabranch_log::{Extent, Log, PartitionKey, Place};
use anabranch_protocol::batch::Batch;
use anabranch_protocol::{LeaderEpoch, Offset, ProducerId};
use bytes::Bytes;
use prost::Message;

use super::command::{self, Action};
use super::producers::Producers;
use super::state::{PartitionState, Watermarks};
use super::{AppendError, Appended, Cut, Haul, Incarnation, Lane, Marker, Outcomes, Replica};
use crate::replication::{Committed, Durability, ProposeError, Term, Unreadable};

/// Older ones are forgotten.
const SOURCE_EPOCHS_MAX: usize = 1024;
/// A client may make up an id, and none this high was drawn from a counter.
const DRAWN_PRODUCER_IDS_BELOW: i64 = 1 << 62;

/// What shadow links make of a partition. Kept in memory as it is stored; a field number keeps its meaning for ever.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Shadowing {
    /// The version of the metadata in which it last became a copy, or 0.
    #[prost(uint64, tag = 1)]
    pub(crate) generation: u64,
    /// Where it stopped being that copy.
    #[prost(message, optional, tag = 2)]
    pub(crate) fork: Option<Fork>,
    /// The source's end when it was last heard of. `None` until then, and the copy may still begin anywhere.
    #[prost(int64, optional, tag = 3)]
    pub(crate) source_end: Option<i64>,
    /// The first offset that was copied of each of the source's epochs. Batches are served with this cluster's.
    #[prost(message, repeated, tag = 4)]
    pub(crate) source_epochs: Vec<SourceEpoch>,
    /// The highest that the source's clients can have seen.
    #[prost(int32, tag = 5)]
    pub(crate) source_epoch_max: i32,
    #[prost(int64, tag = 6)]
    pub(crate) producer_id_max: i64,
    #[prost(message, optional, tag = 7)]
    pub(crate) last_batch: Option<Fingerprint>,
    /// It takes only markers, so that a copy elsewhere can catch up for good.
    #[prost(bool, tag = 8)]
    pub(crate) fenced: bool,
    /// The version of the metadata that decided `fenced`.
    #[prost(uint64, tag = 9)]
    fenced_in: u64,
    /// A failback has cut it back to its fork.
    #[prost(bool, tag = 20)]
    pub(crate) is_cut: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct SourceEpoch {
    #[prost(int32, tag = 1)]
    pub(crate) epoch: i32,
    #[prost(int64, tag = 2)]
    pub(crate) first: i64,
}

/// Enough of a batch to know it again.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Fingerprint {
    #[prost(int64, tag = 1)]
    pub(crate) base_offset: i64,
    #[prost(int64, tag = 2)]
    pub(crate) last_offset: i64,
    #[prost(int32, tag = 3)]
    pub(crate) record_count: i32,
    #[prost(fixed32, tag = 4)]
    pub(crate) crc: u32,
    #[prost(int64, tag = 5)]
    pub(crate) max_timestamp: i64,
}

impl Fingerprint {
    pub(crate) fn of(batch: &Batch) -> Self {
        let (base_offset, last_offset) = (batch.base_offset().0, batch.last_offset().0);
        let (record_count, max_timestamp) = (batch.record_count(), batch.max_timestamp());
        Self { base_offset, last_offset, record_count, crc: batch.crc(), max_timestamp }
    }
}

/// Where a partition parted from its source.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Fork {
    /// All below it is the source's. The markers of `aborted` lie from here on.
    #[prost(int64, tag = 1)]
    pub(crate) offset: i64,
    /// The source's epoch of the last batch below it, or -1.
    #[prost(sint32, tag = 2)]
    pub(crate) source_epoch: i32,
    /// The source's end when it was last heard of.
    #[prost(int64, optional, tag = 3)]
    pub(crate) source_end: Option<i64>,
    #[prost(message, repeated, tag = 4)]
    pub(crate) aborted: Vec<OpenTransaction>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct OpenTransaction {
    #[prost(int64, tag = 1)]
    pub(crate) producer_id: i64,
    #[prost(int32, tag = 2)]
    pub(crate) producer_epoch: i32,
    #[prost(int64, tag = 3)]
    pub(crate) first_offset: i64,
}

impl Shadowing {
    pub(crate) fn is_copy(&self) -> bool {
        self.generation > 0 && self.fork.is_none()
    }

    pub(crate) fn is_copy_of(&self, generation: u64) -> bool {
        self.is_copy() && self.generation == generation
    }

    pub(crate) fn last_source_epoch(&self) -> LeaderEpoch {
        self.source_epochs.last().map_or(LeaderEpoch::NONE, |last| LeaderEpoch(last.epoch))
    }

    /// Whether this cluster's own producers and coordinators may write `batch`.
    pub(super) fn admit(&self, batch: &Batch) -> Result<(), AppendError> {
        if self.is_copy() {
            return Err(AppendError::Copy);
        }
        if self.fenced && !batch.is_control() { Err(AppendError::Fenced) } else { Ok(()) }
    }

    fn note_batch(&mut self, batch: &Batch) {
        let (epoch, producer) = (batch.leader_epoch(), batch.producer_id().0);
        if epoch > self.last_source_epoch() {
            self.source_epochs.drain(..self.source_epochs.len().saturating_sub(SOURCE_EPOCHS_MAX - 1));
            self.source_epochs.push(SourceEpoch { epoch: epoch.0, first: batch.base_offset().0 });
            self.source_epoch_max = self.source_epoch_max.max(epoch.0);
        }
        if producer < DRAWN_PRODUCER_IDS_BELOW {
            self.producer_id_max = self.producer_id_max.max(producer);
        }
        self.last_batch = Some(Fingerprint::of(batch));
    }
}

/// The command. Each step has an outcome, and its batches follow those of the step before.
#[derive(Message)]
pub(super) struct Shadow {
    /// The leader's clock.
    #[prost(int64, tag = 1)]
    pub(super) now_ms: i64,
    #[prost(message, repeated, tag = 2)]
    pub(super) steps: Vec<ShadowStep>,
}

#[derive(Clone, Message)]
pub(crate) struct ShadowStep {
    #[prost(uint64, tag = 1)]
    pub(super) key: u64,
    /// The copy's generation, or for a fence the version of the metadata.
    #[prost(uint64, tag = 2)]
    version: u64,
    #[prost(uint32, repeated, tag = 3)]
    lens: Vec<u32>,
    #[prost(oneof = "Change", tags = "4, 5, 6, 7, 20, 21, 22")]
    change: Option<Change>,
}

#[derive(Clone, prost::Oneof)]
pub(crate) enum Change {
    /// Makes it a copy, which goes on from its end.
    #[prost(message, tag = 4)]
    Begin(()),
    #[prost(message, tag = 5)]
    Copy(Fetched),
    /// Ends the copy, if it still ends at this offset. The batches are the markers for its open transactions.
    #[prost(int64, tag = 6)]
    Release(i64),
    #[prost(bool, tag = 7)]
    Fence(bool),
    /// Fences it while a transaction is open, and is otherwise a `Begin`.
    #[prost(message, tag = 20)]
    Freeze(()),
    /// The batch has records that a failback has rescued from another partition.
    #[prost(message, tag = 21)]
    Rescue(Haul),
    #[prost(message, tag = 22)]
    Cut(Cut),
}

/// What the source said with the batches. They are sound and ascend, and the first ends at or after `from`.
#[derive(Clone, Copy, Message)]
pub(crate) struct Fetched {
    #[prost(int64, tag = 1)]
    pub(crate) from: i64,
    #[prost(int64, tag = 2)]
    pub(crate) source_start: i64,
    #[prost(int64, tag = 3)]
    pub(crate) source_end: i64,
    #[prost(sint32, tag = 4)]
    pub(crate) source_epoch: i32,
    /// Nothing was fetched before it, so a copy that has no place in its source yet may take `from` for its start.
    #[prost(bool, tag = 5)]
    pub(crate) begins: bool,
}

impl ShadowStep {
    pub(crate) fn new(key: PartitionKey, version: u64, change: Change, batches: &[Bytes]) -> Self {
        Self { key: key.0, version, lens: batches.iter().map(|it| it.len() as u32).collect(), change: Some(change) }
    }

    /// Takes its batches off `entry` whatever becomes of it. The outcome's offset is the partition's end.
    pub(super) fn apply(
        &self,
        replica: Option<&Replica>,
        log: &Log,
        entry: &mut Committed,
        now_ms: i64,
    ) -> Result<Result<Appended, AppendError>, Unreadable> {
        let change = self.change.clone().ok_or_else(|| Unreadable("a step of a copy is of an unknown kind".into()))?;
        let mut batches = Vec::with_capacity(self.lens.len());
        for &len in &self.lens {
            let batch = Batch::parse(entry.payload.take(len as usize)?).map_err(|it| Unreadable(it.to_string()))?;
            batches.push((batch, entry.place));
            entry.place = entry.place.advanced(len as usize);
        }
        let Some(replica) = replica else { return Ok(Err(AppendError::Deleted)) };
        // The lock is held until the log knows the batches, so a reader that sees the new end can find them.
        let mut state = replica.lock();
        let (before, truncations) = (state.watermarks, state.truncations);
        let mut writer = Writer { state: &mut state, key: replica.key, term: entry.term, now_ms, extents: Vec::new() };
        let outcome = writer.apply(change, self.version, &batches);
        log.record(writer.extents);
        let after = state.watermarks;
        if state.truncations > truncations {
            log.truncate(replica.key, after.end.0);
        }
        if after.start > before.start {
            log.trim(replica.key, after.start.0);
        }
        drop(state);
        if after != before {
            replica.wake();
        }
        Ok(outcome.map(|()| Appended {
            base_offset: after.end,
            append_time_ms: None,
            start: after.start,
            is_retry: false,
        }))
    }
}

struct Writer<'a> {
    state: &'a mut PartitionState,
    key: PartitionKey,
    term: Term,
    now_ms: i64,
    extents: Vec<(PartitionKey, Extent)>,
}

impl Writer<'_> {
    fn apply(&mut self, change: Change, version: u64, batches: &[(Batch, Place)]) -> Result<(), AppendError> {
        let has_open_transaction = self.state.has_open_transaction();
        let (shadowing, end) = (&mut self.state.shadowing, self.state.watermarks.end);
        let is_current = shadowing.is_copy_of(version);
        match change {
            Change::Freeze(()) if version > shadowing.generation && has_open_transaction => {
                (shadowing.fenced, shadowing.fenced_in) = (true, version.max(shadowing.fenced_in));
            }
            Change::Begin(()) | Change::Freeze(()) if version > shadowing.generation => {
                *shadowing = Shadowing { generation: version, fenced_in: version, ..Shadowing::default() };
            }
            Change::Fence(fenced) if version >= shadowing.fenced_in => {
                (shadowing.fenced, shadowing.fenced_in) = (fenced, version);
            }
            Change::Copy(fetched) if is_current => self.copy(fetched, batches)?,
            Change::Release(expected) if is_current && expected == end.0 => self.release(batches),
            Change::Rescue(haul) => self.rescue(version, haul, batches)?,
            Change::Cut(cut) if is_current => self.state.cut(&cut),
            _ => return Err(AppendError::OutOfStep),
        }
        Ok(())
    }

    fn copy(&mut self, fetched: Fetched, batches: &[(Batch, Place)]) -> Result<(), AppendError> {
        let (from, state) = (Offset(fetched.from), &mut *self.state);
        // Only the first batch of all may begin before the offset that was asked for.
        let overlaps = batches.first().is_some_and(|(first, _)| first.base_offset() < from);
        let begins = fetched.begins && state.may_begin_anywhere();
        if (from != state.watermarks.end && !begins) || (overlaps && state.has_held_batches()) {
            return Err(AppendError::OutOfStep);
        }
        if begins {
            state.watermarks = Watermarks { start: from, stable: from, end: from };
        }
        for (batch, place) in batches {
            self.state.shadowing.note_batch(batch);
            self.write(batch, batch.base_offset(), *place);
        }
        let shadowing = &mut self.state.shadowing;
        shadowing.source_end = Some(fetched.source_end);
        shadowing.source_epoch_max = shadowing.source_epoch_max.max(fetched.source_epoch);
        self.state.trim(Offset(fetched.source_start));
        Ok(())
    }

    fn release(&mut self, markers: &[(Batch, Place)]) {
        let shadowing = &self.state.shadowing;
        let fork = Fork {
            offset: self.state.watermarks.end.0,
            source_epoch: shadowing.last_source_epoch().0,
            source_end: shadowing.source_end,
            aborted: self.state.producers.open_transactions(),
        };
        for (marker, place) in markers {
            self.write(marker, self.state.watermarks.end, *place);
        }
        // A producer here that had the id of one of the source's would have its batches taken for retries.
        self.state.producers = Producers::default();
        self.state.shadowing.fork = Some(fork);
        self.state.settle();
    }

    fn rescue(&mut self, generation: u64, haul: Haul, batches: &[(Batch, Place)]) -> Result<(), AppendError> {
        let [(batch, place)] = batches else { return Err(AppendError::OutOfStep) };
        self.state.shadowing.admit(batch)?;
        self.state.note_haul(generation, haul, batch.record_count())?;
        self.write(batch, self.state.watermarks.end, *place);
        self.state.settle();
        Ok(())
    }

    fn write(&mut self, batch: &Batch, offset: Offset, place: Place) {
        let (state, now_ms) = (&mut *self.state, self.now_ms);
        let (leader_epoch, len) = (state.leader_epoch(self.term), batch.bytes().len());
        match Marker::decode(batch) {
            Some(marker) => {
                let first = state.producers.note_marker(&marker, offset, now_ms);
                state.note_ending(&marker, first, offset);
            }
            // One that compaction has emptied opens no transaction, and ends none.
            None if batch.is_control() || batch.record_count() == 0 => {}
            None => state.producers.note_batch(batch, offset, now_ms),
        }
        state.epochs.note_append(leader_epoch, state.watermarks.end);
        state.cleaning.note_append(len, now_ms);
        state.watermarks.end = offset + i64::from(batch.last_offset_delta()) + 1;
        let extent = Extent {
            base_offset: offset.0,
            last_offset_delta: batch.last_offset_delta(),
            leader_epoch: leader_epoch.0,
            max_timestamp: if batch.max_timestamp() < 0 { now_ms } else { batch.max_timestamp() },
            place,
            len: len as u32,
        };
        self.extents.push((self.key, extent));
    }
}

impl PartitionState {
    pub(crate) fn has_held_batches(&self) -> bool {
        !self.epochs.0.is_empty()
    }

    /// Whether it is a copy that has neither records nor a place in its source.
    pub(crate) fn may_begin_anywhere(&self) -> bool {
        self.shadowing.source_end.is_none() && self.watermarks.end == Offset(0)
    }

    pub(crate) fn has_open_transaction(&self) -> bool {
        self.producers.first_open().is_some()
    }

    pub(crate) fn open_transactions(&self) -> Vec<OpenTransaction> {
        self.producers.open_transactions()
    }

    /// A marker that aborts each open transaction.
    pub(crate) fn abort_markers(&self) -> Vec<Marker> {
        let abort = |open: OpenTransaction| Marker {
            producer: Incarnation { id: ProducerId(open.producer_id), epoch: open.producer_epoch as i16 },
            commits: false,
            coordinator_epoch: LeaderEpoch(0),
        };
        self.open_transactions().into_iter().map(abort).collect()
    }
}

impl Lane {
    /// Queues one entry with `steps`, whose batches are `batches` in the same order.
    pub(crate) fn shadow(
        &self,
        term: Term,
        steps: Vec<ShadowStep>,
        batches: Vec<Bytes>,
        now_ms: i64,
        durability: Durability,
    ) -> impl Future<Output = Result<Outcomes, ProposeError>> + Send + use<> {
        self.group.propose(term, command::encode(Action::Shadow(Shadow { now_ms, steps }), batches), durability)
    }
}
