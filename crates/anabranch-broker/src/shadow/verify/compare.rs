//! Compares a copy's batches with its source's. No I/O.
//!
//! Batches with the same bytes need no more. Others are compared record by record, since each side compacts by itself.

use std::ops::Range;

use anabranch_protocol::batch::{Batch, BatchError, PREFIX_LEN, Record, RecordData};

use super::{Difference, Verified};
use crate::stored::DECOMPRESSED_BYTES_MAX;

impl Verified {
    /// Goes on until either side's batches run out. Each side's begin with the first that reaches the next offset, so
    /// a side that has none has no more.
    pub(super) fn compare(&mut self, copy: &[Batch], source: &[Batch], is_compacted: bool) -> Result<(), Difference> {
        let after = |batch: &Batch| batch.last_offset().0.saturating_add(1);
        let end = [copy.last(), source.last()].into_iter().flatten().map(after).fold(self.end_offset, i64::min);
        while self.next_offset < end {
            let next = self.next_offset;
            let sides = [copy, source].map(|side| side.get(side.partition_point(|batch| after(batch) <= next)));
            let range = next..sides.into_iter().flatten().map(after).fold(end, i64::min);
            match sides.map(|batch| batch.filter(|batch| batch.base_offset().0 < range.end)) {
                [Some(copy), Some(source)] if is_whole(copy, &range) && have_same_bytes(copy, source) => {
                    self.equal_records += copy.record_count().max(0) as u64;
                }
                [copy, source] => self.compare_records(copy, source, &range, is_compacted)?,
            }
            self.next_offset = range.end;
        }
        Ok(())
    }

    fn compare_records(
        &mut self,
        copy: Option<&Batch>,
        source: Option<&Batch>,
        range: &Range<i64>,
        is_compacted: bool,
    ) -> Result<(), Difference> {
        let unreadable = |side: &str, error: BatchError| Difference::at(range.start, format!("in the {side}, {error}"));
        let copy_data = copy.map(open).transpose().map_err(|error| unreadable("copy", error))?;
        let source_data = source.map(open).transpose().map_err(|error| unreadable("source", error))?;
        let mut ours = records(copy_data.as_ref(), range).peekable();
        let mut theirs = records(source_data.as_ref(), range).peekable();
        let has_same_writer = copy.map(writer) == source.map(writer);
        loop {
            let (our, their) = (ours.peek().copied(), theirs.peek().copied());
            let Some(offset) = our.iter().chain(&their).map(|record| record.offset).min() else { return Ok(()) };
            match (ours.next_if(|it| it.offset == offset), theirs.next_if(|it| it.offset == offset)) {
                (Some(our), Some(their)) => match differing_part(&our, &their, has_same_writer) {
                    Some(part) => return Err(Difference::at(offset.0, format!("the records differ in their {part}"))),
                    None => self.equal_records += 1,
                },
                _ if is_compacted => self.compacted_records += 1,
                (Some(_), None) => return Err(Difference::at(offset.0, "only the copy has this record")),
                (None, _) => return Err(Difference::at(offset.0, "only the source has this record")),
            }
        }
    }
}

fn is_whole(batch: &Batch, range: &Range<i64>) -> bool {
    range.contains(&batch.base_offset().0) && range.contains(&batch.last_offset().0)
}

/// But for the leader epoch, which is each cluster's own.
fn have_same_bytes(copy: &Batch, source: &Batch) -> bool {
    copy.base_offset() == source.base_offset() && copy.bytes()[PREFIX_LEN..] == source.bytes()[PREFIX_LEN..]
}

/// Its records, each of which can be read.
fn open(batch: &Batch) -> Result<RecordData, BatchError> {
    batch.verify_crc()?;
    let data = batch.decompress(DECOMPRESSED_BYTES_MAX)?;
    data.iter().try_for_each(|record| record.map(drop))?;
    Ok(data)
}

fn records<'a>(data: Option<&'a RecordData>, range: &'a Range<i64>) -> impl Iterator<Item = Record<'a>> {
    data.into_iter().flat_map(RecordData::iter).flatten().filter(|record| range.contains(&record.offset.0))
}

/// What decides the transaction that its records belong to.
fn writer(batch: &Batch) -> impl PartialEq + use<> {
    (batch.producer_id(), batch.producer_epoch(), batch.is_transactional(), batch.is_control())
}

fn differing_part(copy: &Record, source: &Record, has_same_writer: bool) -> Option<&'static str> {
    let parts = [
        ("keys", copy.key == source.key),
        ("values", copy.value == source.value),
        ("headers", copy.headers == source.headers),
        ("timestamps", copy.timestamp == source.timestamp),
        ("producers", has_same_writer),
    ];
    parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part)
}
