//! Reads located batches as a consumer must see them: with their true offsets, and checked.

use std::sync::Arc;

use bytes::BytesMut;

use crate::{Extent, OpenFile, ReadError};

/// Where a batch keeps its format version, and its CRC-32C of all that follows.
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;

/// One read takes in no further batch past this size, which bounds the room that the gaps between batches take.
const SPAN_BYTES_MAX: u32 = 1 << 20;

/// A batch, with a handle on its file.
#[derive(Clone, Debug)]
pub struct Located {
    /// The batch.
    pub extent: Extent,
    /// The file that `extent.place` names.
    pub file: Arc<OpenFile>,
}

impl Located {
    /// Checks the stored bytes of this batch, and gives them their true prefix.
    pub(crate) fn verify_and_stamp(&self, batch: &mut [u8]) -> Result<(), ReadError> {
        if !is_sound(batch) {
            let (offset, position) = (self.extent.base_offset, self.extent.place.position);
            let detail = format!("the batch with offset {offset}, at byte {position}, fails its checksum");
            return Err(ReadError::damaged(self.file.path(), detail));
        }
        batch[..MAGIC_AT].copy_from_slice(&self.extent.prefix());
        Ok(())
    }
}

/// Appends `batches` to `out`, each with its true [prefix](Extent::prefix) and with its checksum verified. Blocks.
///
/// An error leaves `out` as it was.
pub fn read(batches: &[Located], out: &mut BytesMut) -> Result<(), ReadError> {
    read_with(batches, out, OpenFile::read_at)
}

/// As [`read`], if all the bytes are in the page cache and sound. Otherwise it leaves `out` as it was and says `false`.
pub fn try_read(batches: &[Located], out: &mut BytesMut) -> bool {
    let read_at = |file: &OpenFile, buffer: &mut [u8], position| match file.try_read_at(buffer, position) {
        true => Ok(()),
        false => Err(ReadError::io(file.path(), std::io::ErrorKind::WouldBlock.into())),
    };
    read_with(batches, out, read_at).is_ok()
}

fn read_with(
    batches: &[Located],
    out: &mut BytesMut,
    read_at: impl Fn(&OpenFile, &mut [u8], u64) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let len_before = out.len();
    out.reserve(batches.iter().map(|batch| batch.extent.len as usize).sum());
    let same_span = |a: &Extent, b: &Extent| a.place.position / SPAN_BYTES_MAX == b.place.position / SPAN_BYTES_MAX;
    let mut spans = batches.chunk_by(|a, b| a.extent.adjoins(&b.extent) && same_span(&a.extent, &b.extent));
    let read = |span: &[Located]| read_span(span, out, &read_at).inspect_err(|error| span[0].file.note(error));
    spans.try_for_each(read).inspect_err(|_| out.truncate(len_before))
}

/// Reads neighbours at one go, then closes the gaps between them.
fn read_span(
    span: &[Located],
    out: &mut BytesMut,
    read_at: impl Fn(&OpenFile, &mut [u8], u64) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let (Some(first), Some(last)) = (span.first(), span.last()) else { return Ok(()) };
    let (base, start) = (out.len(), first.extent.place.position);
    out.resize(base + (last.extent.end_position() - start) as usize, 0);
    read_at(&first.file, &mut out[base..], start.into())?;

    let mut end = base;
    for batch in span {
        let (from, len) = (base + (batch.extent.place.position - start) as usize, batch.extent.len as usize);
        if from != end {
            out.copy_within(from..from + len, end);
        }
        batch.verify_and_stamp(&mut out[end..end + len])?;
        end += len;
    }
    out.truncate(end);
    Ok(())
}

pub(crate) fn is_sound(batch: &[u8]) -> bool {
    batch.len() >= CHECKED_FROM
        && batch[MAGIC_AT] == MAGIC
        && batch[CRC_AT..CHECKED_FROM] == anabranch_checksum::crc32c(&batch[CHECKED_FROM..]).to_be_bytes()
}
