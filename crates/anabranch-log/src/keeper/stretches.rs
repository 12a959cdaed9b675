//! Which of a partition's batches on disk have been superseded by compaction. No I/O.
//!
//! Compaction leaves shared files and their indexes as they are, so the manifest must say what in them no longer
//! counts. It does so by stretches of offsets: a pack supersedes its stretch in every index with a lower number.
//!
//! **Invariant:** what is superseded of a run is a prefix of it, since a pass goes in order and the rewriter joins no
//! runs across the end of a stretch.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;

use crate::catalog::SealedRun;

/// The stretches lie end to end from offset 0. A batch belongs to the one that holds its last offset.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Stretches {
    /// By the offset below which each ends.
    #[prost(btree_map = "int64, message", tag = "1")]
    ends: BTreeMap<i64, Stretch>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Stretch {
    /// The number of the pack that compaction last wrote for it.
    #[prost(uint64, tag = "1")]
    pub(super) number: u64,
    #[prost(int64, optional, tag = "2")]
    pub(super) revisit_offset: Option<i64>,
}

impl Stretches {
    pub(super) fn end(&self) -> i64 {
        self.ends.last_key_value().map_or(0, |(&end, _)| end)
    }

    pub(super) fn revisit_offset(&self) -> Option<i64> {
        self.ends.values().filter_map(|stretch| stretch.revisit_offset).min()
    }

    pub(super) fn has_end_at(&self, offset: i64) -> bool {
        self.ends.contains_key(&offset)
    }

    /// Whether a stretch ends between two neighbouring runs.
    pub(super) fn part(&self, run: &SealedRun, next: &SealedRun) -> bool {
        self.ends.range(run.summary.last_offset + 1..=next.summary.last_offset).next().is_some()
    }

    /// `offsets` must start at 0 or at the end of a stretch.
    pub(super) fn cover(&mut self, offsets: Range<i64>, stretch: Stretch) {
        self.ends.retain(|&end, _| end <= offsets.start || end > offsets.end);
        self.ends.insert(offsets.end, stretch);
    }

    /// Lets them end at `offset`, if they reach past it.
    pub(super) fn truncate(&mut self, offset: i64) {
        if let Some((_, mut last)) = self.ends.split_off(&offset).pop_first().filter(|_| offset > 0) {
            last.revisit_offset.take_if(|revisit_offset| *revisit_offset >= offset);
            self.ends.insert(offset, last);
        }
    }

    /// The offset below which the batches of `run`, as its index lists them, no longer count.
    pub(super) fn superseded_below(&self, run: &SealedRun) -> i64 {
        let mut below = 0;
        for (&end, stretch) in self.ends.range(run.summary.first_offset + 1..) {
            if stretch.number > run.index {
                below = end;
            }
            if end > run.summary.last_offset {
                break;
            }
        }
        below
    }
}
