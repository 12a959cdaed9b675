//! Which of a partition's batches on disk a truncation has dropped.
//!
//! Indexes never change and offsets are used again, so a truncation takes a file number: it holds for every index with
//! a lower one.
//!
//! **Invariant:** no pack is being written when a truncation becomes durable, or it would bring the batches back.

use std::collections::BTreeMap;

use prost::Message;

use super::manifest::Manifest;
use super::store::Store;
use crate::catalog::SealedRun;
use crate::{PartitionKey, ReadError};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Truncations {
    /// By number. They ascend, since one that goes as far back as an earlier one replaces it.
    #[prost(btree_map = "uint64, int64", tag = "1")]
    offsets: BTreeMap<u64, i64>,
}

impl Manifest {
    pub(super) fn truncate(&mut self, key: PartitionKey, offset: i64) {
        let number = self.next_number();
        let offsets = &mut self.truncations.entry(key.0).or_default().offsets;
        offsets.retain(|_, earlier| *earlier < offset);
        offsets.insert(number, offset);
        self.stretches.entry(key.0).and_modify(|stretches| stretches.truncate(offset));
    }

    /// The batches of `run` that end at or after this offset no longer count.
    pub(super) fn truncated_from(&self, key: PartitionKey, run: &SealedRun) -> i64 {
        let later = self.truncations.get(&key.0).and_then(|it| it.offsets.range(run.index..).next());
        later.map_or(i64::MAX, |(_, &offset)| offset)
    }

    /// Drops the truncations whose partitions are gone, or whose indexes are.
    pub(super) fn forget_truncations(&mut self) {
        let oldest = self.data_files.values().flat_map(|file| &file.indexes).map(|index| index.number).min();
        self.truncations.retain(|key, Truncations { offsets }| {
            offsets.retain(|&number, _| oldest.is_some_and(|oldest| oldest < number));
            !offsets.is_empty() && self.starts.contains_key(key)
        });
    }
}

/// What one truncation does to a partition's sealed runs.
pub(super) struct Severed {
    pub(super) key: PartitionKey,
    pub(super) offset: i64,
    pub(super) dropped: Vec<SealedRun>,
    /// What stays of the first of those.
    pub(super) head: Option<SealedRun>,
}

impl Severed {
    pub(super) fn of(store: &Store, key: PartitionKey, offset: i64) -> Result<Self, ReadError> {
        let partitions = store.catalog.partitions.read();
        let dropped: Vec<_> = partitions.get(key).into_iter().flat_map(|it| it.sealed_from(offset)).copied().collect();
        drop(partitions);
        let head = dropped.first().map_or(Ok(None), |first| store.catalog.indexes.head_of(first, offset))?;
        Ok(Self { key, offset, dropped, head })
    }
}
