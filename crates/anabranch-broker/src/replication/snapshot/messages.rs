//! A snapshot on the wire.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use bytes::Bytes;
use prost::Message;

use crate::replication::format::StoredVote;
use crate::replication::messages::{Addressee, Position};

/// A stream from a leader: an [`Offer`], which gets a [`Reply`]; then [`Page`]s; then a [`Supply`] for each further
/// [`Reply`]. A reply with a vote ends it.
pub(in crate::replication) const SNAPSHOT_SERVICE: u16 = 20;

#[derive(Message)]
pub(super) struct Offer {
    #[prost(message, required, tag = 1)]
    pub(super) to: Addressee,
    #[prost(message, required, tag = 2)]
    pub(super) vote: StoredVote,
}

#[derive(Message)]
pub(super) struct Reply {
    /// The replica's own. Unless it is higher than the leader's, the snapshot is installed.
    #[prost(message, optional, tag = 1)]
    pub(super) vote: Option<StoredVote>,
    #[prost(message, repeated, tag = 2)]
    pub(super) wanted: Vec<Wanted>,
}

/// Some of a checkpoint's keys and values.
#[derive(Message)]
pub(super) struct Page {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub(super) keys: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub(super) values: Vec<Bytes>,
    /// Only the last page has this and the header.
    #[prost(message, optional, tag = 3)]
    pub(super) applied: Option<Position>,
    #[prost(bytes = "bytes", tag = 4)]
    pub(super) header: Bytes,
}

#[derive(Message)]
pub(super) struct Wanted {
    #[prost(uint64, tag = 1)]
    pub(super) key: u64,
    #[prost(int64, tag = 2)]
    pub(super) from: i64,
    #[prost(int64, tag = 3)]
    pub(super) below: i64,
    #[prost(uint64, tag = 4)]
    pub(super) generation: u64,
}

/// A part for each of the first few that were wanted, in that order.
#[derive(Message)]
pub(super) struct Supply {
    #[prost(message, repeated, tag = 1)]
    pub(super) parts: Vec<Part>,
}

#[derive(Message)]
pub(super) struct Part {
    /// How far the source was compacted before it read the batches.
    #[prost(int64, tag = 1)]
    pub(super) compacted_below: i64,
    #[prost(int64, optional, tag = 2)]
    pub(super) revisit_offset: Option<i64>,
    /// How far it may have forgotten by the time that it had read them.
    #[prost(int64, tag = 3)]
    pub(super) forgotten_below: i64,
    /// None if there are no more.
    #[prost(message, repeated, tag = 4)]
    pub(super) slots: Vec<Slot>,
    #[prost(bytes = "bytes", tag = 5)]
    pub(super) batches: Bytes,
}

/// What the source's index says of one batch.
#[derive(Message)]
pub(super) struct Slot {
    #[prost(int64, tag = 1)]
    pub(super) base_offset: i64,
    #[prost(int32, tag = 2)]
    pub(super) last_offset_delta: i32,
    #[prost(int32, tag = 3)]
    pub(super) leader_epoch: i32,
    #[prost(int64, tag = 4)]
    pub(super) max_timestamp: i64,
    #[prost(uint32, tag = 5)]
    pub(super) len: u32,
}

impl Slot {
    /// The offset after the batch's last.
    pub(super) fn end_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta.into()).saturating_add(1)
    }
}
