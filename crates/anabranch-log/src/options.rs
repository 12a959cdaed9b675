//! The sizes and delays of one log.

use std::time::Duration;

use crate::OpenError;

/// Positions in a file are 32 bits wide, and a pack holds up to two segments.
const SEGMENT_BYTES_MAX: u32 = 1 << 30;

/// How a [`Log`](crate::Log) uses disk and memory. Any of these may change from one start to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// A segment ends before the entry that would take it past this size. At most 1 GiB.
    pub segment_bytes: u32,
    /// A segment also ends after this many batches, because their extents wait in memory for a checkpoint.
    pub segment_extents_max: usize,
    /// How long an entry without `sync` stays unsynced.
    pub sync_interval: Duration,
    /// How much is kept in memory of the entries that are written but not yet applied.
    pub tail_bytes_max: usize,
    /// The size of the cache of index blocks.
    pub index_cache_bytes: usize,
    /// How many files are kept open for reading.
    pub open_files_max: usize,
    /// Space that is set aside, and given up when the disk is full so that the log can still record a deletion.
    pub ballast_bytes: u64,
    /// How long a trim waits for others before it asks for a checkpoint, and a mostly dead file before it is rewritten.
    pub reclaim_delay: Duration,
    /// A file that has held deleted batches for this long is rewritten, however few they are.
    pub deleted_age_max: Duration,
    /// A younger file is not rewritten merely to make it faster to read.
    pub scatter_age_min: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 128 << 20,
            segment_extents_max: 512 << 10,
            sync_interval: Duration::from_secs(1),
            tail_bytes_max: 64 << 20,
            index_cache_bytes: 16 << 20,
            open_files_max: 128,
            ballast_bytes: 8 << 20,
            reclaim_delay: Duration::from_secs(5),
            deleted_age_max: Duration::from_secs(60 * 60),
            scatter_age_min: Duration::from_secs(10 * 60),
        }
    }
}

impl Options {
    pub(crate) fn validate(&self) -> Result<(), OpenError> {
        if !(1..=SEGMENT_BYTES_MAX).contains(&self.segment_bytes) {
            return Err(OpenError::Options("segment_bytes must be between 1 byte and 1 GiB"));
        }
        if self.segment_extents_max == 0 || self.open_files_max == 0 {
            return Err(OpenError::Options("segment_extents_max and open_files_max must be at least 1"));
        }
        Ok(())
    }
}
