//! The transactions that were aborted in one partition, which `read_committed` readers must skip.
//!
//! **Invariant:** they are in the order of their markers.
//! **Invariant:** each is a value of its own in the checkpoints, written once and deleted once.

use std::collections::VecDeque;
use std::ops::Range;

use anabranch_protocol::{Offset, ProducerId};
use prost::Message;

/// The transactional batches of `producer` from `first` up to `marker` were aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer: ProducerId,
    pub(crate) first: Offset,
    pub(crate) marker: Offset,
    /// The last stable offset just after the marker. No transaction that ends later began below it.
    pub(super) stable_after: Offset,
}

/// A field number keeps its meaning for ever.
#[derive(Message)]
pub(super) struct StoredAborted {
    #[prost(uint64, tag = 1)]
    pub(super) key: u64,
    #[prost(int64, tag = 2)]
    producer: i64,
    #[prost(int64, tag = 3)]
    first: i64,
    #[prost(int64, tag = 4)]
    marker: i64,
    #[prost(int64, tag = 5)]
    stable_after: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct AbortedList {
    all: VecDeque<Aborted>,
    /// How many of the first are in a checkpoint.
    stored: usize,
    /// The markers of those that are forgotten, but still in a checkpoint.
    to_delete: Vec<Offset>,
    /// The marker of the last that this process forgot.
    pub(super) last_forgotten: Option<Offset>,
}

impl AbortedList {
    pub(super) fn push(&mut self, aborted: Aborted) {
        self.all.push_back(aborted);
    }

    pub(super) fn overlapping(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in self.all.range(self.all.partition_point(|aborted| aborted.marker < offsets.start)..) {
            found.extend(Some(*aborted).filter(|aborted| aborted.first < offsets.end));
            if aborted.stable_after >= offsets.end {
                break;
            }
        }
        found
    }

    pub(super) fn forget_before(&mut self, offset: Offset) {
        let count = self.all.partition_point(|aborted| aborted.marker < offset);
        for Aborted { marker, .. } in self.all.drain(..count) {
            if self.stored > 0 {
                self.stored -= 1;
                self.to_delete.push(marker);
            }
            self.last_forgotten = Some(marker);
        }
        if self.all.len() < self.all.capacity() / 4 {
            self.all.shrink_to_fit();
        }
    }

    /// For a partition that is truncated at `offset`.
    pub(super) fn forget_from(&mut self, offset: Offset) {
        let kept = self.all.partition_point(|aborted| aborted.marker < offset);
        self.to_delete.extend(self.all.drain(kept..).take(self.stored.saturating_sub(kept)).map(|it| it.marker));
        self.stored = self.stored.min(kept);
        // A fetch that has found the old batches must see that the list is no longer the one for them.
        self.last_forgotten = Some(self.last_forgotten.map_or(offset, Offset::next));
    }

    /// What the next checkpoint must add and delete, by marker, for the partition with this key.
    pub(super) fn changes(&mut self, key: u64) -> Vec<(Offset, Option<StoredAborted>)> {
        let added = self.all.range(std::mem::replace(&mut self.stored, self.all.len())..);
        let added = added.map(|aborted| (aborted.marker, Some(aborted.store(key))));
        std::mem::take(&mut self.to_delete).into_iter().map(|marker| (marker, None)).chain(added).collect()
    }

    pub(super) fn restore(&mut self, stored: StoredAborted) {
        self.push(stored.load());
        self.stored += 1;
    }

    /// For a replica on another lane.
    pub(super) fn store_all(&self) -> Vec<StoredAborted> {
        self.all.iter().map(|aborted| aborted.store(0)).collect()
    }

    /// Takes those of another replica's that are later than its own.
    pub(super) fn catch_up_with(&mut self, others: Vec<StoredAborted>) {
        let last = self.all.back().map(|aborted| aborted.marker);
        self.all.extend(others.iter().map(StoredAborted::load).filter(|aborted| Some(aborted.marker) > last));
    }
}

impl Aborted {
    fn store(&self, key: u64) -> StoredAborted {
        let (producer, first, marker) = (self.producer.0, self.first.0, self.marker.0);
        StoredAborted { key, producer, first, marker, stable_after: self.stable_after.0 }
    }
}

impl StoredAborted {
    fn load(&self) -> Aborted {
        let (first, marker, stable_after) = (Offset(self.first), Offset(self.marker), Offset(self.stable_after));
        Aborted { producer: ProducerId(self.producer), first, marker, stable_after }
    }
}
