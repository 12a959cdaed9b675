//! What a consumer tells about itself.

use crate::{Offset, TopicPartition};

/// How far one assigned partition has got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Which one.
    pub partition: TopicPartition,
    /// The next offset to be delivered, once that is known. It moves past markers and gaps.
    pub position: Option<Offset>,
    /// The oldest offset in the log, at the latest fetch.
    pub start: Option<Offset>,
    /// One past the newest offset that may be read, at the latest fetch.
    pub end: Option<Offset>,
    /// What is fetched and waits for a reader.
    pub buffered_bytes: usize,
    /// Whether it is [paused](super::Consumer::pause).
    pub paused: bool,
}

impl PartitionStatus {
    /// The offsets between the position and the end.
    pub fn lag(&self) -> Option<u64> {
        Some(u64::try_from(self.end? - self.position?).unwrap_or(0))
    }
}

/// Totals since a consumer started, and its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerCounters {
    /// Records that streams have taken, counted a chunk at a time. Raw batches are not counted.
    pub records: u64,
    /// Fetch requests sent.
    pub fetches: u64,
    /// Bytes of batches received.
    pub fetched_bytes: u64,
    /// Bytes of spillover dropped at the memory limit, to be fetched again.
    pub dropped_bytes: u64,
    /// What counts against the memory limit now.
    pub memory_bytes: usize,
    /// The most that ever did.
    pub memory_bytes_peak: usize,
    /// Rebalances completed.
    pub rebalances: u64,
    /// Commits confirmed.
    pub commits: u64,
    /// Times that a partition was moved because its offset was no longer in the log.
    pub resets: u64,
    /// Requests, or partitions in them, that failed and were tried again.
    pub failures: u64,
}
