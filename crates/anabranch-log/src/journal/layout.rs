//! Which entries the journal holds, and roughly where: small enough for memory and for the manifest. No I/O.
//!
//! **Invariant:** segments have consecutive numbers, and each one's entries end where the next one's begin.

use super::frame::{FRAME_HEADER_BYTES, SEGMENT_HEADER_BYTES, SegmentHeader};
use crate::{EntryId, FileId, Place};

/// Finding an entry on disk reads at most about this much before it.
const WAYPOINT_SPACING_BYTES: u32 = 256 << 10;

/// An [`EntryId`] as it is stored.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct StoredId {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    index: u64,
}

impl From<EntryId> for StoredId {
    fn from(EntryId { term, index }: EntryId) -> Self {
        Self { term, index }
    }
}

impl From<StoredId> for EntryId {
    fn from(StoredId { term, index }: StoredId) -> Self {
        Self { term, index }
    }
}

/// The id of every entry, at the cost of one for each term.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Ids {
    /// The first entry that is not purged. `None` until the first append, which may have any index.
    #[prost(uint64, optional, tag = "1")]
    first_index: Option<u64>,
    #[prost(message, optional, tag = "2")]
    purged: Option<StoredId>,
    /// The last entry of each term that has entries left.
    #[prost(message, repeated, tag = "3")]
    term_ends: Vec<StoredId>,
}

impl Ids {
    pub(crate) fn start(&self) -> u64 {
        self.first_index.unwrap_or(0)
    }

    /// The index that the next entry must have.
    pub(crate) fn next_index(&self) -> Option<u64> {
        self.term_ends.last().map(|last| last.index + 1).or(self.first_index)
    }

    pub(crate) fn purged(&self) -> Option<EntryId> {
        self.purged.map(EntryId::from)
    }

    pub(crate) fn last(&self) -> Option<EntryId> {
        self.term_ends.last().copied().or(self.purged).map(EntryId::from)
    }

    pub(crate) fn at(&self, index: u64) -> Option<EntryId> {
        let end = self.term_ends.get(self.term_ends.partition_point(|end| end.index < index))?;
        (index >= self.start()).then_some(EntryId { term: end.term, index })
    }

    /// Whether `id` is an entry here, or the last one purged.
    pub(crate) fn knows(&self, id: EntryId) -> bool {
        self.at(id.index).or(self.purged()) == Some(id)
    }

    pub(crate) fn term_ends(&self) -> Vec<EntryId> {
        self.term_ends.iter().copied().map(EntryId::from).collect()
    }

    pub(super) fn push(&mut self, id: EntryId) {
        self.first_index.get_or_insert(id.index);
        self.term_ends.pop_if(|end| end.term == id.term);
        self.term_ends.push(id.into());
    }

    /// Makes `index` the next one, dropping the entries from there on.
    pub(super) fn resume_at(&mut self, index: u64) {
        self.first_index.get_or_insert(index);
        let last = index.checked_sub(1).and_then(|index| self.at(index));
        self.term_ends.retain(|end| end.index < index);
        if let Some(last) = last {
            self.push(last);
        }
    }

    /// Purges through `id`. Unless that is one of the entries, those after it go too.
    pub(crate) fn resume_after(&mut self, id: EntryId) {
        if !self.knows(id) {
            self.term_ends.clear();
        }
        self.purge_through(id);
    }

    pub(super) fn purge_through(&mut self, id: EntryId) {
        (self.first_index, self.purged) = (Some(id.index + 1), Some(id.into()));
        self.term_ends.retain(|end| end.index > id.index);
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Waypoint {
    #[prost(uint64, tag = "1")]
    pub(super) index: u64,
    #[prost(uint32, tag = "2")]
    pub(super) position: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Segment {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(fixed64, tag = "2")]
    pub(super) salt: u64,
    #[prost(uint64, tag = "3")]
    pub(super) first_index: u64,
    /// One past its last entry. After a truncation, void frames follow that one.
    #[prost(uint64, tag = "4")]
    pub(super) end_index: u64,
    /// Where its frames end.
    #[prost(uint32, tag = "5")]
    pub(crate) len: u32,
    #[prost(message, repeated, tag = "6")]
    waypoints: Vec<Waypoint>,
}

impl Segment {
    /// Its length, less its own header and those of its entries.
    pub(crate) fn payload_bytes(&self) -> u64 {
        let headers = self.end_index.saturating_sub(self.first_index) * u64::from(FRAME_HEADER_BYTES);
        u64::from(self.len - SEGMENT_HEADER_BYTES).saturating_sub(headers)
    }

    pub(crate) fn file(&self) -> FileId {
        FileId(self.number)
    }

    /// The nearest known frame at or before that of `index`.
    pub(super) fn waypoint(&self, index: u64) -> Waypoint {
        let before = &self.waypoints[..self.waypoints.partition_point(|waypoint| waypoint.index <= index)];
        before.last().copied().unwrap_or(Waypoint { index: self.first_index, position: SEGMENT_HEADER_BYTES })
    }
}

/// The journal as it is written.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Layout {
    #[prost(message, required, tag = "1")]
    pub(crate) ids: Ids,
    #[prost(message, repeated, tag = "2")]
    pub(crate) segments: Vec<Segment>,
}

impl Layout {
    /// Where the last frame ends. The first segment has the number 1.
    pub(crate) fn end(&self) -> Place {
        let (file, position) = self.segments.last().map_or((FileId(0), 0), |last| (last.file(), last.len));
        Place { file, position }
    }

    pub(crate) fn segment(&self, file: FileId) -> Option<&Segment> {
        self.segments.get(usize::try_from(file.0.checked_sub(self.segments.first()?.number)?).ok()?)
    }

    pub(super) fn segment_holding(&self, index: u64) -> Option<&Segment> {
        let segment = self.segments.get(self.segments.partition_point(|segment| segment.end_index <= index))?;
        (segment.first_index <= index).then_some(segment)
    }

    pub(super) fn begin_segment(&mut self, header: &SegmentHeader) {
        let SegmentHeader { file, salt, first_index, .. } = *header;
        self.ids.resume_at(first_index);
        for earlier in self.segments.iter_mut().rev().take_while(|earlier| earlier.end_index > first_index) {
            (earlier.first_index, earlier.end_index) = (earlier.first_index.min(first_index), first_index);
        }
        let (len, waypoints) = (SEGMENT_HEADER_BYTES, Vec::new());
        self.segments.push(Segment { number: file.0, salt, first_index, end_index: first_index, len, waypoints });
    }

    /// Adds a frame to the last segment.
    pub(super) fn push(&mut self, id: EntryId, frame_len: u32) {
        let Some(segment) = self.segments.last_mut() else { return };
        if segment.len - segment.waypoints.last().map_or(0, |last| last.position) >= WAYPOINT_SPACING_BYTES {
            segment.waypoints.push(Waypoint { index: id.index, position: segment.len });
        }
        (segment.end_index, segment.len) = (id.index + 1, segment.len + frame_len);
        self.ids.push(id);
    }

    /// How many segments at the front hold only purged entries. The last never counts: recovery starts from it.
    pub(crate) fn purged_segments(&self) -> usize {
        let purged = self.segments.partition_point(|segment| segment.end_index <= self.ids.start());
        purged.min(self.segments.len().saturating_sub(1))
    }

    /// The first entry of the newest segments that hold at least `bytes`, or of all if they hold fewer.
    pub(crate) fn start_keeping(&self, bytes: u64) -> u64 {
        let mut kept = 0;
        let mut newest_first = self.segments.iter().rev();
        let oldest = newest_first.find(|segment| {
            kept += u64::from(segment.len);
            kept >= bytes
        });
        oldest.map_or(0, |segment| segment.first_index)
    }

    pub(crate) fn forget_segments_before(&mut self, file: FileId) {
        self.segments.retain(|segment| segment.file() >= file);
    }
}
