//! What the old replica of a moving partition sends to the new one: batches as they are, and at last its state.
//!
//! **Invariant:** a parcel either continues what the new replica holds, or replaces all of it.
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;

use anabranch_log::{Located, PartitionKey, ReadError};
use anabranch_protocol::Offset;
use bytes::BytesMut;
use prost::Message;

use super::aborted::StoredAborted;
use super::epochs::Epochs;
use super::state::StoredPartition;
use super::{Lane, Replica};
use crate::stored::StoredTopicId;

/// What a new replica lacks.
#[derive(Clone, Message)]
pub(crate) struct Order {
    #[prost(message, required, tag = 1)]
    topic: StoredTopicId,
    #[prost(int32, tag = 2)]
    index: i32,
    #[prost(uint64, tag = 3)]
    move_id: u64,
    /// The new replica's key.
    #[prost(uint64, tag = 4)]
    pub(crate) key: u64,
    #[prost(int64, tag = 5)]
    pub(crate) from: i64,
    #[prost(message, optional, tag = 6)]
    pub(super) provenance: Option<Provenance>,
    /// The seal under which the new replica is whole already, if it is.
    #[prost(uint64, optional, tag = 7)]
    pub(crate) whole_under: Option<u64>,
}

/// Tells whether the batches up to some offset can be continued from a given replica.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(super) struct Provenance {
    /// Of the last offset. It differs if the old replica was cut back since.
    #[prost(int32, optional, tag = 1)]
    epoch: Option<i32>,
    /// The directory that they were read from and how far that was compacted, unless it was up to the horizon. Such a
    /// replica may yet drop a tombstone or an aborted transaction, and the batches that were copied would need it.
    #[prost(fixed64, tag = 2)]
    directory: u64,
    #[prost(int64, tag = 3)]
    compacted_below: i64,
}

/// The answer to an [`Order`], without its batches.
#[derive(Message)]
pub(crate) struct Parcel {
    /// This and the next two are the order's.
    #[prost(uint64, tag = 1)]
    pub(super) key: u64,
    #[prost(int64, tag = 2)]
    pub(super) from: i64,
    #[prost(uint64, optional, tag = 11)]
    pub(super) whole_under: Option<u64>,
    /// Whether it replaces what the new replica holds.
    #[prost(bool, tag = 3)]
    pub(super) is_anew: bool,
    /// The new replica's end once it has the parcel.
    #[prost(int64, tag = 4)]
    pub(super) through: i64,
    /// The old replica's.
    #[prost(int64, tag = 5)]
    pub(super) start: i64,
    #[prost(int64, tag = 6)]
    end: i64,
    #[prost(message, required, tag = 7)]
    pub(super) provenance: Provenance,
    #[prost(uint32, repeated, tag = 8)]
    pub(super) lens: Vec<u32>,
    #[prost(sint64, repeated, tag = 9)]
    pub(super) max_timestamps: Vec<i64>,
    #[prost(message, optional, tag = 10)]
    pub(super) whole: Option<Whole>,
}

/// All the replicated state of a sealed replica.
#[derive(Message)]
pub(super) struct Whole {
    #[prost(uint64, tag = 1)]
    pub(super) seal: u64,
    #[prost(message, required, tag = 2)]
    pub(super) partition: StoredPartition,
    #[prost(message, repeated, tag = 3)]
    pub(super) aborted: Vec<StoredAborted>,
}

/// What a [`Parcel`] does for the new replica.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) key: u64,
    pub(crate) is_anew: bool,
    /// Where the new replica then ends, and where the old one does.
    pub(crate) through: i64,
    pub(crate) end: i64,
    /// The seal under which it is then whole, if it is.
    pub(crate) seal: Option<u64>,
}

impl Parcel {
    pub(crate) fn label(&self) -> Label {
        let seal = self.whole.as_ref().map(|whole| whole.seal);
        Label { key: self.key, is_anew: self.is_anew, through: self.through, end: self.end, seal }
    }
}

impl Replica {
    /// What to ask the old replica for, if this one arrives by that move.
    pub(crate) fn order(&self, move_id: u64) -> Option<Order> {
        let state = self.lock();
        state.passage.filter(|passage| passage.arrives && passage.move_id == move_id)?;
        let (topic, index, from) = (state.topic.into(), state.index, state.watermarks.end.0);
        let (provenance, whole_under) = (state.provenance, state.whole_under);
        Some(Order { topic, index, move_id, key: self.key.0, from, provenance, whole_under })
    }
}

impl Lane {
    /// Adds about `bytes_max` of batches to `out`, or leaves it as it was if there is no parcel for now. `directory` is
    /// this node's. Blocks.
    pub(crate) fn pack(
        &self,
        order: &Order,
        directory: u64,
        bytes_max: usize,
        out: &mut BytesMut,
    ) -> Result<Option<Parcel>, ReadError> {
        let held = || self.any_replica(order.topic.get(), order.index);
        let Some(replica) = held() else { return Ok(None) };
        let compacted_below = || self.log().compacted(replica.key).below_offset;
        let provenance = |epochs: &Epochs, horizon: Offset, compacted_below: i64, end: i64| {
            let (directory, compacted_below) =
                if compacted_below < horizon.0 { (directory, compacted_below) } else { (0, 0) };
            Provenance { epoch: epochs.at(Offset(end - 1)).map(|epoch| epoch.0), directory, compacted_below }
        };

        let (compacted, state) = (compacted_below(), replica.lock());
        let Some(passage) = state.passage.filter(|it| !it.arrives && it.move_id == order.move_id) else {
            return Ok(None);
        };
        let (start, end) = (state.watermarks.start.0, state.watermarks.end.0);
        let (epochs, horizon) = (state.epochs.clone(), state.cleaning.horizon());
        drop(state);
        let continues = (start + 1..=end).contains(&order.from)
            && order.provenance == Some(provenance(&epochs, horizon, compacted, order.from));
        let from = if continues { order.from } else { start };
        let (located, through) = self.locate(replica.key, from, end, bytes_max)?;
        let mut parcel = Parcel {
            key: order.key,
            from: order.from,
            whole_under: order.whole_under,
            is_anew: !continues && order.from > 0,
            through,
            start,
            end,
            provenance: provenance(&epochs, horizon, compacted, through),
            lens: located.iter().map(|batch| batch.extent.len).collect(),
            max_timestamps: located.iter().map(|batch| batch.extent.max_timestamp).collect(),
            whole: None,
        };
        let len_before = out.len();
        anabranch_log::read(&located, out)?;

        // The replica was not locked while it was read, so it may have been cut, compacted, sealed or replaced.
        let state = replica.lock();
        parcel.whole = passage.seal.filter(|_| through == end).map(|seal| Whole {
            seal,
            partition: state.store(replica.key),
            aborted: state.aborted.store_all(),
        });
        let is_unchanged = state.passage == Some(passage) && state.watermarks.end.0 >= through;
        let epochs = state.epochs.clone();
        drop(state);
        let is_sound = is_unchanged
            && parcel.provenance == provenance(&epochs, horizon, compacted_below(), through)
            && held().is_some_and(|held| Arc::ptr_eq(&held, &replica));
        if !is_sound {
            out.truncate(len_before);
        }
        Ok(is_sound.then_some(parcel))
    }

    /// The batches from `from` on, and the offset up to which there are no others.
    fn locate(
        &self,
        key: PartitionKey,
        mut from: i64,
        end: i64,
        mut bytes_left: usize,
    ) -> Result<(Vec<Located>, i64), ReadError> {
        let mut located = Vec::new();
        while from < end && bytes_left > 0 {
            let more = self.log().locate(key, from, end, bytes_left)?;
            from = more.last().map_or(end, |last| last.extent.last_offset() + 1);
            bytes_left = bytes_left.saturating_sub(more.iter().map(|batch| batch.extent.len as usize).sum());
            located.extend(more);
        }
        Ok((located, from))
    }
}
