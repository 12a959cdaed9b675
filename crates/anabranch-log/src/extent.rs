//! What the log knows of a record batch without reading it.

use crate::Place;

/// Names a partition within one log. The caller assigns it, and never uses it again after a removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionKey(pub u64);

/// One record batch: its offsets, and where it lies.
///
/// Offsets are assigned after the batch is written, so the first 16 bytes on disk are stale: see [`Extent::prefix`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The offset of the batch's first record.
    pub base_offset: i64,
    /// The batch's last offset, less its first.
    pub last_offset_delta: i32,
    /// The epoch of the leader that appended the batch.
    pub leader_epoch: i32,
    /// The largest timestamp in the batch.
    pub max_timestamp: i64,
    /// Where the batch's first byte lies.
    pub place: Place,
    /// The length of the whole batch.
    pub len: u32,
}

/// A batch's length field counts neither itself nor the base offset.
const UNCOUNTED_BYTES: u32 = 12;

/// Reading through a gap this small costs less than a second system call, and touches no further page.
const GAP_BYTES_MAX: u32 = 4096;

impl Extent {
    /// The batch's last offset.
    pub fn last_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    /// The batch's true first 16 bytes: base offset, length and leader epoch. They lie outside its checksum.
    pub fn prefix(&self) -> [u8; 16] {
        let mut prefix = [0; 16];
        prefix[..8].copy_from_slice(&self.base_offset.to_be_bytes());
        prefix[8..12].copy_from_slice(&self.len.saturating_sub(UNCOUNTED_BYTES).to_be_bytes());
        prefix[12..].copy_from_slice(&self.leader_epoch.to_be_bytes());
        prefix
    }

    /// Where in its file the batch ends.
    pub(crate) fn end_position(&self) -> u32 {
        self.place.position + self.len
    }

    /// Whether one read should fetch both this batch and `next`.
    pub(crate) fn adjoins(&self, next: &Self) -> bool {
        let gap = next.place.position.checked_sub(self.end_position());
        self.place.file == next.place.file && gap.is_some_and(|gap| gap <= GAP_BYTES_MAX)
    }
}
