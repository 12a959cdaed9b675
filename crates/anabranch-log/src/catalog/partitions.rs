//! Each partition's list of runs, and what has changed since the last checkpoint began. No I/O.
//!
//! **Invariant:** a partition's runs, sealed and then fresh, ascend by offset and do not overlap.
//! **Invariant:** a trim only moves `start`. Runs are cut once a durable checkpoint covers the trim, because a restart
//! goes back to that checkpoint.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::run::{FreshRun, SealedRun, Summary};
use crate::{Compacted, Extent, PartitionKey};

/// The start of a removed partition.
pub(crate) const REMOVED: i64 = i64::MAX;

#[derive(Default)]
pub(crate) struct Partition {
    /// Batches that end below this are gone, as far as readers can tell.
    pub(super) start: i64,
    pub(crate) sealed: VecDeque<SealedRun>,
    pub(super) fresh: Vec<FreshRun>,
    /// Whether the last fresh run is new since the last checkpoint began, and so may grow.
    growing: bool,
    compacted_below: i64,
    revisit_offset: Option<i64>,
    /// Counts the times that compaction has replaced batches, so that a search can tell that it raced with one.
    pub(super) compactions: u64,
}

impl Partition {
    /// The summaries of the runs that end at or after `offset`.
    pub(super) fn summaries_from(&self, offset: i64) -> impl DoubleEndedIterator<Item = &Summary> {
        let fresh = self.fresh.iter().map(|run| &run.summary).filter(move |summary| summary.last_offset >= offset);
        self.sealed_from(offset).map(|run| &run.summary).chain(fresh)
    }

    pub(crate) fn sealed_from(&self, offset: i64) -> impl DoubleEndedIterator<Item = &SealedRun> {
        self.sealed.range(self.sealed.partition_point(|run| run.summary.last_offset < offset)..)
    }

    pub(crate) fn compacted(&self) -> Compacted {
        let end = self.last_offset().map_or(0, |last| last + 1).max(self.start).max(self.compacted_below);
        let sealed_offset = self.fresh.first().map_or(end, |run| run.summary.first_offset);
        Compacted { below_offset: self.compacted_below, revisit_offset: self.revisit_offset, sealed_offset }
    }

    fn last_offset(&self) -> Option<i64> {
        let last = self.fresh.last().map(|run| &run.summary).or(self.sealed.back().map(|run| &run.summary));
        last.map(|summary| summary.last_offset)
    }

    fn insert(&mut self, run: SealedRun) {
        let position = self.sealed.partition_point(|other| other.summary.last_offset < run.summary.first_offset);
        self.sealed.insert(position, run);
    }
}

/// What one checkpoint adds to the one before it.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) runs: Vec<(PartitionKey, FreshRun)>,
    pub(crate) starts: BTreeMap<PartitionKey, i64>,
}

#[derive(Default)]
pub(crate) struct Partitions {
    partitions: HashMap<PartitionKey, Partition>,
    /// For each partition that has grown since the last checkpoint began, the offset that it has grown from.
    grown: Vec<(PartitionKey, i64)>,
    trimmed: BTreeMap<PartitionKey, i64>,
    /// Whether one of those trims deletes anything, and since when that has been asked about.
    frees_bytes: bool,
    frees_bytes_since: Option<Instant>,
    extents_since_roll: usize,
    /// Counts the times that all of it was replaced by another replica's.
    pub(crate) edition: u64,
}

impl Partitions {
    pub(crate) fn get(&self, key: PartitionKey) -> Option<&Partition> {
        self.partitions.get(&key)
    }

    pub(crate) fn restore_start(&mut self, key: PartitionKey, start: i64) {
        self.partitions.entry(key).or_default().start = start;
    }

    /// Adds a sealed run, unless its partition is gone. Says whether it did.
    pub(crate) fn restore_run(&mut self, key: PartitionKey, run: SealedRun) -> bool {
        self.partitions.get_mut(&key).map(|partition| partition.insert(run)).is_some()
    }

    pub(crate) fn record(&mut self, key: PartitionKey, extent: Extent) {
        let partition = self.partitions.entry(key).or_default();
        let ascends = extent.base_offset > partition.last_offset().unwrap_or(-1) && extent.last_offset_delta >= 0;
        assert!(ascends, "{extent:?} does not follow offset {:?} of {key:?}", partition.last_offset());

        let file = extent.place.file;
        let run = match partition.fresh.last_mut() {
            Some(run) if partition.growing && run.file == file => run,
            _ => partition.fresh.push_mut(FreshRun { file, summary: Summary::default(), extents: Arc::default() }),
        };
        run.summary.add(&extent, run.extents.last());
        Arc::make_mut(&mut run.extents).push(extent);
        if !std::mem::replace(&mut partition.growing, true) {
            self.grown.push((key, extent.base_offset));
        }
        self.extents_since_roll += 1;
    }

    /// Says, once, that `extents_max` extents have been recorded with no checkpoint between.
    pub(crate) fn take_overflow(&mut self, extents_max: usize) -> bool {
        let overflows = self.extents_since_roll >= extents_max;
        if overflows {
            self.extents_since_roll = 0;
        }
        overflows
    }

    pub(crate) fn trim(&mut self, key: PartitionKey, start: i64) {
        let partition = self.partitions.entry(key).or_default();
        if start > partition.start {
            let first = partition.summaries_from(partition.start).next();
            self.frees_bytes |= first.is_some_and(|first| first.first_offset < start);
            partition.start = start;
            self.trimmed.insert(key, start);
        }
    }

    pub(crate) fn bytes(&self, key: PartitionKey) -> u64 {
        let summaries = self.get(key).into_iter().flat_map(|partition| partition.summaries_from(partition.start));
        summaries.map(|summary| u64::from(summary.bytes)).sum()
    }

    /// Whether deleted bytes have waited `delay` for a checkpoint, counted from the first time of asking.
    pub(crate) fn awaits_checkpoint(&mut self, now: Instant, delay: Duration) -> bool {
        self.frees_bytes && now.saturating_duration_since(*self.frees_bytes_since.get_or_insert(now)) >= delay
    }

    /// Begins a checkpoint. The runs stay readable from memory until [`Partitions::seal`].
    pub(crate) fn take_changes(&mut self) -> Changes {
        let mut runs = Vec::with_capacity(self.grown.len());
        for (key, from_offset) in self.grown.drain(..) {
            let Some(partition) = self.partitions.get_mut(&key) else { continue };
            partition.growing = false;
            let new = partition.fresh.iter().filter(|run| run.summary.first_offset >= from_offset);
            runs.extend(new.map(|run| (key, run.clone())));
        }
        (self.frees_bytes, self.frees_bytes_since, self.extents_since_roll) = (false, None, 0);
        Changes { runs, starts: std::mem::take(&mut self.trimmed) }
    }

    /// Puts `run` in the place of the fresh run that it was written from.
    pub(crate) fn seal(&mut self, key: PartitionKey, run: SealedRun) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            partition.fresh.retain(|fresh| fresh.summary.first_offset != run.summary.first_offset);
            partition.insert(run);
        }
    }

    /// Takes out the sealed runs that end below `start`, and forgets a removed partition.
    pub(crate) fn drop_runs_below(&mut self, key: PartitionKey, start: i64) -> Vec<SealedRun> {
        let Some(partition) = self.partitions.get_mut(&key) else { return Vec::new() };
        let dead = partition.sealed.partition_point(|run| run.summary.last_offset < start);
        let dead = partition.sealed.drain(..dead).collect();
        if start == REMOVED {
            self.partitions.remove(&key);
        }
        dead
    }

    /// Replaces the first sealed run by what is left of it.
    pub(crate) fn cut_first_run(&mut self, key: PartitionKey, rest: SealedRun) {
        if let Some(first) = self.partitions.get_mut(&key).and_then(|partition| partition.sealed.front_mut()) {
            *first = rest;
        }
    }

    /// Replaces the partition's runs that are `old` by `runs`. Says whether the partition is still there.
    pub(crate) fn replace_runs(
        &mut self,
        key: PartitionKey,
        old: impl Fn(&SealedRun) -> bool,
        runs: impl Iterator<Item = SealedRun>,
    ) -> bool {
        let Some(partition) = self.partitions.get_mut(&key) else { return false };
        partition.sealed.retain(|run| !old(run));
        runs.for_each(|run| partition.insert(run));
        true
    }

    pub(crate) fn note_compacted(&mut self, key: PartitionKey, below_offset: i64, revisit_offset: Option<i64>) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            (partition.compacted_below, partition.revisit_offset) = (below_offset, revisit_offset);
            partition.compactions += 1;
        }
    }
}
