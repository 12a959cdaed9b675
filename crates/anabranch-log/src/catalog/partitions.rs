//! Each partition's list of runs, and what has changed since the last checkpoint began. No I/O.
//!
//! **Invariant:** a partition's runs, sealed and then fresh, ascend by offset and do not overlap.
//! **Invariant:** a trim only moves `start`. Runs are cut once a durable checkpoint covers the trim, because a restart
//! goes back to that checkpoint.
//! **Invariant:** likewise a truncation only hides sealed batches until it is durable. Those alone may overlap fresh ones.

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
    /// Whether it has grown since the last checkpoint began.
    growing: bool,
    /// The round and the offset of each truncation that is not yet durable.
    unsettled: Vec<(u64, i64)>,
    /// Counts its truncations, so that a search can tell that it raced with one.
    pub(super) truncations: u64,
    compacted_below: i64,
    revisit_offset: Option<i64>,
    /// Counts the times that compaction has replaced batches, so that a search can tell that it raced with one.
    pub(super) compactions: u64,
}

impl Partition {
    /// Sealed batches that end at or after this are gone, as far as readers can tell.
    pub(super) fn sealed_limit(&self) -> i64 {
        self.unsettled.iter().map(|&(_, offset)| offset).min().unwrap_or(i64::MAX)
    }

    /// The sealed runs in which a reader may find `offset` or more. The last may reach past the [`Self::sealed_limit`].
    pub(super) fn readable_from(&self, offset: i64) -> impl Iterator<Item = &SealedRun> {
        let limit = self.sealed_limit();
        self.sealed_from(offset).take_while(move |run| offset.max(run.summary.first_offset) < limit)
    }

    pub(super) fn fresh_from(&self, offset: i64) -> impl Iterator<Item = &Summary> {
        self.fresh.iter().map(|run| &run.summary).filter(move |summary| summary.last_offset >= offset)
    }

    /// The summaries of the runs that may hold a live batch.
    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.readable_from(self.start).map(|run| &run.summary).chain(self.fresh_from(self.start))
    }

    pub(crate) fn sealed_from(&self, offset: i64) -> impl DoubleEndedIterator<Item = &SealedRun> {
        self.sealed.range(self.sealed.partition_point(|run| run.summary.last_offset < offset)..)
    }

    pub(crate) fn compacted(&self) -> Compacted {
        let limit = self.sealed_limit();
        let end = self.last_offset().map_or(0, |last| last + 1).max(self.start).max(self.compacted_below);
        Compacted {
            below_offset: self.compacted_below.min(limit),
            revisit_offset: self.revisit_offset.filter(|&offset| offset < limit),
            sealed_offset: self.fresh.first().map_or(end, |run| run.summary.first_offset).min(limit),
        }
    }

    fn last_offset(&self) -> Option<i64> {
        let sealed = || self.sealed.back().map(|run| run.summary.last_offset.min(self.sealed_limit() - 1));
        self.fresh.last().map(|run| run.summary.last_offset).or_else(sealed)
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
    /// They come before `runs`, which have had their share of them.
    pub(crate) truncations: BTreeMap<PartitionKey, i64>,
    /// The last round that it covers.
    pub(crate) round: u64,
}

impl Changes {
    pub(crate) fn absorb(&mut self, next: Self) {
        self.runs.retain_mut(|(key, run)| next.truncations.get(key).is_none_or(|&offset| run.keep_below(offset)));
        self.runs.extend(next.runs);
        self.starts.extend(next.starts);
        next.truncations.into_iter().for_each(|(key, offset)| lower(&mut self.truncations, key, offset));
        self.round = next.round;
    }
}

fn lower(offsets: &mut BTreeMap<PartitionKey, i64>, key: PartitionKey, offset: i64) {
    offsets.entry(key).and_modify(|earlier| *earlier = offset.min(*earlier)).or_insert(offset);
}

#[derive(Default)]
pub(crate) struct Partitions {
    partitions: HashMap<PartitionKey, Partition>,
    /// Counts the checkpoints that have begun.
    round: u64,
    /// What has happened in this round.
    grown: Vec<PartitionKey>,
    truncated: BTreeMap<PartitionKey, i64>,
    trimmed: BTreeMap<PartitionKey, i64>,
    /// Whether one of those trims deletes anything, and since when that has been asked about.
    frees_bytes: bool,
    frees_bytes_since: Option<Instant>,
    extents_since_roll: usize,
    /// Counts the times that batches made way for others at their offsets: by a truncation, or by another replica's.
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

        let (file, round) = (extent.place.file, self.round);
        let run = match partition.fresh.last_mut() {
            Some(run) if run.round == round && run.file == file => run,
            _ => {
                partition.fresh.push_mut(FreshRun { file, round, summary: Summary::default(), extents: Arc::default() })
            }
        };
        run.summary.add(&extent, run.extents.last());
        Arc::make_mut(&mut run.extents).push(extent);
        if !std::mem::replace(&mut partition.growing, true) {
            self.grown.push(key);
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
            let first = partition.summaries().next();
            self.frees_bytes |= first.is_some_and(|first| first.first_offset < start);
            partition.start = start;
            self.trimmed.insert(key, start);
        }
    }

    pub(crate) fn truncate(&mut self, key: PartitionKey, mut offset: i64) {
        let Some(partition) = self.partitions.get_mut(&key).filter(|it| it.start != REMOVED) else { return };
        if offset < partition.start {
            (offset, partition.start) = (0, 0);
            self.trimmed.insert(key, 0);
        }
        partition.fresh.retain_mut(|run| run.keep_below(offset));
        partition.unsettled.push((self.round, offset));
        partition.truncations += 1;
        lower(&mut self.truncated, key, offset);
        self.frees_bytes = true;
        self.edition += 1;
    }

    pub(crate) fn bytes(&self, key: PartitionKey) -> u64 {
        let summaries = self.get(key).into_iter().flat_map(Partition::summaries);
        summaries.map(|summary| u64::from(summary.bytes)).sum()
    }

    /// Whether deleted bytes have waited `delay` for a checkpoint, counted from the first time of asking.
    pub(crate) fn awaits_checkpoint(&mut self, now: Instant, delay: Duration) -> bool {
        self.frees_bytes && now.saturating_duration_since(*self.frees_bytes_since.get_or_insert(now)) >= delay
    }

    /// Begins a checkpoint. The runs stay readable from memory until [`Partitions::seal`].
    pub(crate) fn take_changes(&mut self) -> Changes {
        let mut runs = Vec::with_capacity(self.grown.len());
        let round = self.round;
        self.round += 1;
        for key in self.grown.drain(..) {
            let Some(partition) = self.partitions.get_mut(&key) else { continue };
            partition.growing = false;
            let new = partition.fresh.iter().filter(|run| run.round == round);
            runs.extend(new.map(|run| (key, run.clone())));
        }
        (self.frees_bytes, self.frees_bytes_since, self.extents_since_roll) = (false, None, 0);
        Changes {
            runs,
            starts: std::mem::take(&mut self.trimmed),
            truncations: std::mem::take(&mut self.truncated),
            round,
        }
    }

    /// Forgets the truncations through `round`, which the sealed runs now show.
    pub(crate) fn settle(&mut self, key: PartitionKey, round: u64) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            partition.unsettled.retain(|&(later, _)| later > round);
        }
    }

    /// Adds `run`, one of those that take the place of the fresh runs through `round`.
    pub(crate) fn seal(&mut self, key: PartitionKey, run: SealedRun, round: u64) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            partition.fresh.retain(|fresh| fresh.round > round);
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
