//! Decides which files to rewrite next. No I/O, and no clock of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use super::store::Live;
use crate::{FileId, Options};

/// A disk reads pieces smaller than this far below its full rate.
const PIECE_BYTES_MIN: u64 = 16 << 10;

/// Undoing scatter is worth a rewrite only if it saves this many reads for each one that is left.
const SCATTER_GAIN_MIN: u64 = 4;

/// A file is small if this many of it would fit in a segment, and this many small files are worth merging.
const SMALL_FILES_MIN: u64 = 16;

const INPUTS_MAX: usize = 32;

/// A file that Raft no longer needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) file: FileId,
    pub(super) len: u64,
    pub(super) live: Live,
    pub(super) age: Duration,
    /// For how long it has held a deleted batch.
    pub(super) deleted_age: Option<Duration>,
    pub(super) is_compacted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conditions {
    pub(super) writer_is_busy: bool,
    /// The last rewrite ran out of space.
    pub(super) space_is_short: bool,
}

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// To free space, or to erase deleted data.
    Reclaim,
    /// To keep down the number of files and runs. It is cheap.
    Merge,
    /// To read faster. It gives way to a busy writer.
    Scatter,
}

impl Candidate {
    fn is_reclaimable(&self, options: &Options) -> bool {
        let is_mostly_dead = self.live.is_minor_part_of(self.len);
        self.deleted_age
            .is_some_and(|age| age >= options.deleted_age_max || (is_mostly_dead && age >= options.reclaim_delay))
    }

    fn is_scattered(&self, options: &Options) -> bool {
        let Live { bytes, runs, pieces } = self.live;
        self.age >= options.scatter_age_min && bytes < pieces * PIECE_BYTES_MIN && pieces >= runs * SCATTER_GAIN_MIN
    }

    fn is_small(&self, options: &Options) -> bool {
        self.len * SMALL_FILES_MIN <= options.segment_bytes.into()
    }
}

/// Picks the inputs of one pack from `candidates`, which are in order of age.
pub(super) fn choose(
    candidates: &[Candidate],
    conditions: Conditions,
    options: &Options,
) -> Option<(Reason, BTreeSet<FileId>)> {
    let candidates = candidates.iter().filter(|candidate| candidate.live.runs > 0);
    if conditions.space_is_short {
        let cheapest = candidates.filter(|it| it.is_reclaimable(options)).min_by_key(|it| it.live.bytes)?;
        return Some((Reason::Reclaim, BTreeSet::from([cheapest.file])));
    }
    // Compacted batches are kept apart, or each pass over them would have their neighbours rewritten once more.
    let kinds: (Vec<&Candidate>, _) = candidates.partition(|candidate| !candidate.is_compacted);
    [kinds.0, kinds.1].iter().filter_map(|kind| choose_among(kind, conditions, options)).min_by_key(|choice| choice.0)
}

fn choose_among(
    candidates: &[&Candidate],
    conditions: Conditions,
    options: &Options,
) -> Option<(Reason, BTreeSet<FileId>)> {
    let matching = |test: fn(&Candidate, &Options) -> bool| -> Vec<&Candidate> {
        candidates.iter().copied().filter(|candidate| test(candidate, options)).collect()
    };
    let reclaimable = matching(Candidate::is_reclaimable);
    let (scattered, small) = (matching(Candidate::is_scattered), matching(Candidate::is_small));
    let (reason, chosen) = if !reclaimable.is_empty() {
        (Reason::Reclaim, reclaimable)
    } else if small.len() as u64 >= SMALL_FILES_MIN {
        (Reason::Merge, small)
    } else if !scattered.is_empty() && !conditions.writer_is_busy {
        (Reason::Scatter, scattered)
    } else {
        return None;
    };
    let mut bytes = 0;
    let fitting = chosen.into_iter().take(INPUTS_MAX).take_while(|candidate| {
        let is_first = bytes == 0;
        bytes += candidate.live.bytes;
        is_first || bytes <= 2 * u64::from(options.segment_bytes)
    });
    Some((reason, fitting.map(|candidate| candidate.file).collect()))
}
