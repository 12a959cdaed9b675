//! A run: consecutive batches of one partition in one file. Memory holds a summary of each, not its extents. No I/O.

use std::sync::Arc;

use crate::{Extent, FileId};

/// What a search needs in order to skip a run. It is never empty once it describes a run.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Summary {
    #[prost(int64, tag = "1")]
    pub(crate) first_offset: i64,
    #[prost(int64, tag = "2")]
    pub(crate) last_offset: i64,
    #[prost(int64, tag = "3")]
    pub(crate) max_timestamp: i64,
    #[prost(uint32, tag = "4")]
    pub(crate) bytes: u32,
    #[prost(uint32, tag = "5")]
    pub(crate) batches: u32,
    /// How many reads it takes to fetch them all.
    #[prost(uint32, tag = "6")]
    pub(crate) pieces: u32,
}

impl Summary {
    /// Adds `extent`, which follows `previous` in the run.
    pub(crate) fn add(&mut self, extent: &Extent, previous: Option<&Extent>) {
        if self.batches == 0 {
            (self.first_offset, self.max_timestamp) = (extent.base_offset, extent.max_timestamp);
        }
        self.last_offset = extent.last_offset();
        self.max_timestamp = self.max_timestamp.max(extent.max_timestamp);
        self.bytes += extent.len;
        self.batches += 1;
        self.pieces += u32::from(!previous.is_some_and(|previous| previous.adjoins(extent)));
    }
}

/// A run whose extents are in an index file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SealedRun {
    pub(crate) file: FileId,
    pub(crate) summary: Summary,
    pub(crate) index: u64,
    /// The position of its first extent among all those of the index.
    pub(crate) first_slot: u32,
}

/// A run whose extents are in memory, until a checkpoint has written them.
#[derive(Clone)]
pub(crate) struct FreshRun {
    pub(crate) file: FileId,
    /// How many checkpoints had begun before it.
    pub(super) round: u64,
    pub(crate) summary: Summary,
    /// Shared with a checkpoint once that has begun. From then on the run does not grow.
    pub(crate) extents: Arc<Vec<Extent>>,
}

impl FreshRun {
    /// Drops the batches that end at or after `offset`, and says whether any are left.
    pub(super) fn keep_below(&mut self, offset: i64) -> bool {
        if self.summary.last_offset >= offset {
            self.extents = Arc::new(self.extents.iter().copied().take_while(|it| it.last_offset() < offset).collect());
            let (mut summary, mut previous) = (Summary::default(), None);
            self.extents.iter().for_each(|extent| summary.add(extent, previous.replace(extent)));
            self.summary = summary;
        }
        !self.extents.is_empty()
    }
}
