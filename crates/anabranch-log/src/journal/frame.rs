//! The bytes of a segment: a header, then frames end to end.
//!
//! A frame's header starts with its segment's random salt, and its checksum covers its own position. So neither a
//! producer's payload nor a stale block can pass for a frame, and frames can be found again after a hole.

use anabranch_checksum::crc32c;
use bytes::{Buf, BufMut, Bytes};

use crate::entry::payload_len;
use crate::envelope::{self, Magic};
use crate::{EntryId, FileId, OpenError, OpenFile, Place, ReadError, StoredEntry};

const SEGMENT_MAGIC: Magic = *b"ANABSEGM";
pub(super) const SEGMENT_HEADER_BYTES: u32 = envelope::BYTES as u32 + 40;
pub(super) const FRAME_HEADER_BYTES: u32 = 49;
const CHECKED_BYTES: usize = FRAME_HEADER_BYTES as usize - 4;

const KIND_ENTRY: u8 = 1;
const KIND_MARK: u8 = 2;

const READ_AHEAD_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct SegmentHeader {
    pub(super) file: FileId,
    pub(super) salt: u64,
    /// Entries from this index on in earlier segments are void: that is how the journal is truncated.
    pub(super) first_index: u64,
    /// Where the frames of the segment before this one end.
    pub(super) previous_len: u32,
    /// The journal was durable up to here when this was written.
    pub(super) synced: Place,
}

impl SegmentHeader {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.file.0);
        body.put_u64_le(self.salt);
        body.put_u64_le(self.first_index);
        body.put_u32_le(self.previous_len);
        put_place(&mut body, self.synced);
        envelope::seal(SEGMENT_MAGIC, &body)
    }

    pub(super) fn follows(&self, file: FileId) -> bool {
        self.file.0 == file.0 + 1
    }

    /// Reads the header of what should be segment `id`.
    pub(super) fn read(file: &OpenFile, id: FileId) -> Result<Self, OpenError> {
        let sealed = file.read_bytes(0, SEGMENT_HEADER_BYTES as usize)?;
        let mut body = envelope::unseal(SEGMENT_MAGIC, sealed, file.path())?;
        let header = Self {
            file: FileId(body.get_u64_le()),
            salt: body.get_u64_le(),
            first_index: body.get_u64_le(),
            previous_len: body.get_u32_le(),
            synced: get_place(&mut body),
        };
        if header.file != id {
            return Err(ReadError::damaged(file.path(), format!("it holds segment {}", header.file.0)).into());
        }
        Ok(header)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FrameHeader {
    /// `None` in a mark, which only carries `synced`, and which the next entry overwrites.
    pub(super) entry: Option<EntryId>,
    payload_len: u32,
    payload_crc: u32,
    /// The journal was durable up to here when this was written.
    pub(super) synced: Place,
}

impl FrameHeader {
    pub(super) fn entry(entry: &StoredEntry, payload_crc: u32, synced: Place) -> Self {
        Self { entry: Some(entry.id), payload_len: payload_len(&entry.payload) as u32, payload_crc, synced }
    }

    pub(super) fn mark(synced: Place) -> Self {
        Self { entry: None, payload_len: 0, payload_crc: 0, synced }
    }

    pub(super) fn frame_len(&self) -> u32 {
        FRAME_HEADER_BYTES + self.payload_len
    }

    pub(super) fn encode(&self, salt: u64, position: u32) -> [u8; FRAME_HEADER_BYTES as usize] {
        let mut bytes = [0; FRAME_HEADER_BYTES as usize];
        let (checked, crc) = bytes.split_at_mut(CHECKED_BYTES);
        let mut out = &mut checked[..];
        out.put_u64_le(salt);
        out.put_u8(if self.entry.is_some() { KIND_ENTRY } else { KIND_MARK });
        out.put_u64_le(self.entry.map_or(0, |id| id.term));
        out.put_u64_le(self.entry.map_or(0, |id| id.index));
        out.put_u32_le(self.payload_len);
        out.put_u32_le(self.payload_crc);
        put_place(&mut out, self.synced);
        crc.copy_from_slice(&header_crc(checked, position));
        bytes
    }

    /// Gives its kind too.
    fn decode(bytes: &[u8], salt: u64, position: u32) -> Option<(u8, Self)> {
        let (mut fields, crc) = bytes.split_at(CHECKED_BYTES);
        if crc != header_crc(fields, position) || fields.get_u64_le() != salt {
            return None;
        }
        let kind = fields.get_u8();
        let id = EntryId { term: fields.get_u64_le(), index: fields.get_u64_le() };
        let header = Self {
            entry: (kind == KIND_ENTRY).then_some(id),
            payload_len: fields.get_u32_le(),
            payload_crc: fields.get_u32_le(),
            synced: get_place(&mut fields),
        };
        Some((kind, header))
    }
}

fn header_crc(fields: &[u8], position: u32) -> [u8; 4] {
    (crc32c(fields) ^ position).to_le_bytes()
}

fn put_place(out: &mut impl BufMut, place: Place) {
    out.put_u64_le(place.file.0);
    out.put_u32_le(place.position);
}

fn get_place(bytes: &mut impl Buf) -> Place {
    Place { file: FileId(bytes.get_u64_le()), position: bytes.get_u32_le() }
}

/// Reads the frames of one segment, below `end`. What is not a whole, sound frame is `None`.
pub(super) struct Frames<'a> {
    file: &'a OpenFile,
    salt: u64,
    end: u32,
    buffer: Bytes,
    buffer_position: u32,
}

impl<'a> Frames<'a> {
    pub(super) fn new(file: &'a OpenFile, salt: u64, end: u32) -> Self {
        Self { file, salt, end, buffer: Bytes::new(), buffer_position: 0 }
    }

    pub(super) fn header(&mut self, position: u32) -> Result<Option<FrameHeader>, ReadError> {
        let bytes = self.bytes(position, FRAME_HEADER_BYTES)?;
        let Some((kind, header)) = bytes.and_then(|bytes| FrameHeader::decode(&bytes, self.salt, position)) else {
            return Ok(None);
        };
        // Taken for a mark, it would end the journal, and all that follows would be cut off.
        if ![KIND_ENTRY, KIND_MARK].contains(&kind) {
            let detail = format!("the frame at byte {position} is of the unknown kind {kind}");
            return Err(ReadError::damaged(self.file.path(), detail));
        }
        Ok(Some(header))
    }

    /// The payload of the frame at `position`.
    pub(super) fn payload(&mut self, position: u32, header: &FrameHeader) -> Result<Option<Bytes>, ReadError> {
        let bytes = self.bytes(position + FRAME_HEADER_BYTES, header.payload_len)?;
        Ok(bytes.filter(|bytes| crc32c(bytes) == header.payload_crc))
    }

    /// The first sound header at or after `position`, whatever lies between.
    pub(super) fn search(&mut self, mut position: u32) -> Result<Option<(u32, FrameHeader)>, ReadError> {
        const STRIDE_BYTES: u32 = 4096;
        let salt = self.salt.to_le_bytes();
        while self.end.saturating_sub(position) >= FRAME_HEADER_BYTES {
            let Some(window) = self.bytes(position, STRIDE_BYTES.min(self.end - position))? else { break };
            // Most of what is searched is preallocated space.
            let is_blank = window[..] == [0; STRIDE_BYTES as usize][..window.len()];
            let found = if is_blank { None } else { window.windows(salt.len()).position(|bytes| bytes == salt) };
            match found {
                None => position += (window.len() - salt.len() + 1) as u32,
                Some(skipped) => {
                    position += skipped as u32;
                    if let Some(header) = self.header(position)? {
                        return Ok(Some((position, header)));
                    }
                    position += 1;
                }
            }
        }
        Ok(None)
    }

    fn bytes(&mut self, position: u32, len: u32) -> Result<Option<Bytes>, ReadError> {
        if position.checked_add(len).is_none_or(|end| end > self.end) {
            return Ok(None);
        }
        if position < self.buffer_position || position + len > self.buffer_position + self.buffer.len() as u32 {
            let wanted = READ_AHEAD_BYTES.max((len + FRAME_HEADER_BYTES) as usize);
            self.buffer = self.file.read_bytes(position.into(), wanted.min((self.end - position) as usize))?;
            self.buffer_position = position;
        }
        let start = (position - self.buffer_position) as usize;
        Ok(Some(self.buffer.slice(start..start + len as usize)))
    }
}
