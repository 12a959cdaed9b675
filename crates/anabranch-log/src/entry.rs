//! Journal entries, and places on disk.

use bytes::Bytes;

/// Names one entry of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The term of the leader that made the entry.
    pub term: u64,
    /// One more than that of the entry before it.
    pub index: u64,
}

/// Names a file that holds batches: a segment of the journal, or a pack that the rewriter made.
///
/// Segments are ordered by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(crate) u64);

impl FileId {
    const PACK: u64 = 1 << 63;

    pub(crate) fn pack(number: u64) -> Self {
        Self(number | Self::PACK)
    }

    pub(crate) fn is_pack(self) -> bool {
        self.0 & Self::PACK != 0
    }

    pub(crate) fn number(self) -> u64 {
        self.0 & !Self::PACK
    }
}

/// A byte in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The file.
    pub file: FileId,
    /// Bytes from the start of the file.
    pub position: u32,
}

impl Place {
    /// For a batch that lies in no file yet.
    pub const NOWHERE: Self = Self { file: FileId(0), position: 0 };

    /// The place `bytes` further on, inside the same payload.
    #[must_use]
    pub fn advanced(self, bytes: usize) -> Self {
        Self { file: self.file, position: self.position + bytes as u32 }
    }
}

/// An entry to append.
#[derive(Clone, Debug)]
pub struct NewEntry {
    /// Its index must follow that of the entry before it.
    pub id: EntryId,
    /// The chunks are stored end to end.
    pub payload: Vec<Bytes>,
    /// Whether the append is done only once the entry is synced.
    pub sync: bool,
}

/// An entry of the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    /// As appended.
    pub id: EntryId,
    /// Where the payload starts.
    pub place: Place,
    /// The chunks as appended while the entry is in memory, and one chunk after that.
    pub payload: Vec<Bytes>,
}

pub(crate) fn payload_len(payload: &[Bytes]) -> usize {
    payload.iter().map(Bytes::len).sum()
}
