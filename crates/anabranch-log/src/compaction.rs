//! What a caller says in order to have a partition compacted, and what it is told. The log knows nothing of keys.

use std::fmt;

use bytes::Bytes;

use crate::{Extent, PartitionKey, ReadError, WriteError};

/// Decides what stays of one partition. It sees each batch once, in order, on the log's background thread.
pub trait Filter: Send {
    /// Judges one checked batch, which has its true prefix. An error says what is wrong with the batch.
    fn sift(&mut self, extent: &Extent, batch: Bytes) -> Result<Sifted, String>;
}

/// What a [`Filter`] makes of one batch.
#[derive(Clone, Debug)]
pub struct Sifted {
    /// What takes the batch's place, under the same first and last offset, if anything does.
    pub batch: Option<Bytes>,
    /// The time by which that is found.
    pub max_timestamp: i64,
    /// A note to the caller that some of it stays only for now: see [`Compacted::revisit_offset`].
    pub revisit_offset: Option<i64>,
    /// How much the filter decompressed. A checkpoint waits for only so much of that.
    pub walked_bytes: usize,
}

/// One partition's way through a [`Filter`], from its start. Only one may be under way for each partition.
pub struct Pass {
    pub(crate) key: PartitionKey,
    pub(crate) next_offset: i64,
    pub(crate) below_offset: i64,
    pub(crate) erases: bool,
    pub(crate) edition: Option<u64>,
    pub(crate) filter: Box<dyn Filter>,
}

impl Pass {
    /// A pass over the batches that end below `below_offset`, which is at most [`Compacted::sealed_offset`].
    pub fn new(key: PartitionKey, below_offset: i64, filter: impl Filter + 'static) -> Self {
        Self { key, next_offset: 0, below_offset, erases: true, edition: None, filter: Box::new(filter) }
    }

    /// Lets the old copies stay on disk past [`deleted_age_max`](crate::Options::deleted_age_max), so that they alone
    /// never cause the rewrite of a file that is mostly live.
    #[must_use]
    pub fn without_erasing(self) -> Self {
        Self { erases: false, ..self }
    }

    /// Has the pass refused unless the log is still of the [edition](crate::Log::edition) that its filter was made for.
    #[must_use]
    pub fn for_edition(self, edition: u64) -> Self {
        Self { edition: Some(edition), ..self }
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(&self.key).field(&(self.next_offset..self.below_offset)).finish()
    }
}

/// How much one call of [`Log::compact`](crate::Log::compact) may take of the disk.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// It stops once it has read or written this much, or a segment's worth.
    pub bytes_max: u64,
    /// Of reads and writes together.
    pub bytes_per_second_max: f64,
}

/// How far a partition is compacted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The furthest that any pass has come, durably.
    pub below_offset: i64,
    /// The lowest that a filter gave for a batch in the last pass over it.
    pub revisit_offset: Option<i64>,
    /// A pass can go this far. The batches from here on wait for a checkpoint.
    pub sealed_offset: i64,
}

/// The batches of a partition that end below some offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Their size, counted as by [`Log::partition_bytes`](crate::Log::partition_bytes).
    pub bytes: u64,
    /// The offset after the last of them.
    pub end_offset: Option<i64>,
}

/// Why passes were given up. What earlier calls did for them stays done.
#[derive(Debug, thiserror::Error)]
pub enum CompactError {
    /// This partition cannot be read.
    #[error("{1}")]
    Read(PartitionKey, ReadError),
    /// The copy cannot be written.
    #[error(transparent)]
    Write(#[from] WriteError),
}
