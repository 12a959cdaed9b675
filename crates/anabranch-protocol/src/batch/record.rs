//! The records inside a batch, walked without allocating.

use bytes::Bytes;

use super::{Batch, BatchError, TimestampType, varint};
use crate::Offset;

/// A header's key and value. Keys may repeat, and should be UTF-8.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// One record, borrowed from its [`RecordData`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// Its offset.
    pub offset: Offset,
    /// Its distance from the batch's base offset.
    pub offset_delta: i32,
    /// Its time as a consumer sees it, in milliseconds since 1970: the batch's, if a broker stamped that.
    pub timestamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value; `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers, already checked.
    pub headers: Headers<'a>,
}

/// Walks a record's headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Walks what [`bytes`](Self::bytes) gave. It ends early at bytes that are not a header.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The headers not yet walked, as they lie in the record, without their count.
    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> IntoIterator for Headers<'a> {
    type Item = Header<'a>;
    type IntoIter = HeaderIter<'a>;

    fn into_iter(self) -> HeaderIter<'a> {
        HeaderIter(self.0)
    }
}

/// The iterator of [`Headers`].
#[derive(Clone, Debug)]
pub struct HeaderIter<'a>(&'a [u8]);

impl<'a> Iterator for HeaderIter<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        take_header(&mut self.0)
    }
}

/// A batch's records, decompressed, with what they need from its header.
#[derive(Clone, Debug)]
pub struct RecordData {
    bytes: Bytes,
    count: i32,
    base_offset: Offset,
    base_timestamp: i64,
    append_time: Option<i64>,
}

/// A position among a batch's records, for one who owns the [`RecordData`] and so cannot keep an iterator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCursor {
    position: usize,
    index: i32,
    failed: bool,
}

impl RecordData {
    pub(super) fn new(batch: &Batch, bytes: Bytes) -> Self {
        Self {
            bytes,
            count: batch.record_count(),
            base_offset: batch.base_offset(),
            base_timestamp: batch.base_timestamp(),
            append_time: (batch.timestamp_type() == TimestampType::LogAppendTime).then(|| batch.max_timestamp()),
        }
    }

    /// The bytes that the records borrow from; `slice_ref` on them makes a key or a value owned.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The number of records that it claims to hold.
    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The records for which `keep` is true, with their offsets and times. If that is all of them, nothing is copied.
    pub fn retain(&self, mut keep: impl FnMut(&Record) -> bool) -> Result<Self, BatchError> {
        let (mut kept, mut count) = (Vec::new(), self.count);
        let (mut cursor, mut start, mut kept_from) = (RecordCursor::default(), 0, 0);
        while let Some(record) = self.next(&mut cursor) {
            if !keep(&record?) {
                kept.extend_from_slice(&self.bytes[kept_from..start]);
                (kept_from, count) = (cursor.position, count - 1);
            }
            start = cursor.position;
        }
        if count == self.count {
            return Ok(self.clone());
        }
        kept.extend_from_slice(&self.bytes[kept_from..]);
        Ok(Self { bytes: kept.into(), count, ..*self })
    }

    /// Walks the records. It ends after an error.
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter { data: self, cursor: RecordCursor::default() }
    }

    /// The record at `cursor`, which moves past it.
    #[inline]
    pub fn next(&self, cursor: &mut RecordCursor) -> Option<Result<Record<'_>, BatchError>> {
        let mut rest = self.bytes.get(cursor.position..)?;
        if cursor.failed || (cursor.index == self.count && rest.is_empty()) {
            return None;
        }
        let error = if cursor.index >= self.count || rest.is_empty() {
            BatchError::BadCount(self.count)
        } else if let Some(record) = self.take_record(&mut rest) {
            cursor.position = self.bytes.len() - rest.len();
            cursor.index += 1;
            return Some(Ok(record));
        } else {
            BatchError::BadRecord(cursor.index)
        };
        cursor.failed = true;
        Some(Err(error))
    }

    #[inline]
    fn take_record<'a>(&self, rest: &mut &'a [u8]) -> Option<Record<'a>> {
        let (_attributes, mut body) = take_bytes(rest)??.split_first()?;
        let timestamp_delta = varint::take(&mut body)?;
        let offset_delta = i32::try_from(varint::take(&mut body)?).ok()?;
        let (key, value) = (take_bytes(&mut body)?, take_bytes(&mut body)?);
        let header_count = usize::try_from(varint::take(&mut body)?).ok()?;
        let headers = Headers(body);
        for _ in 0..header_count {
            take_header(&mut body)?;
        }
        body.is_empty().then(|| Record {
            offset: self.base_offset + i64::from(offset_delta),
            offset_delta,
            timestamp: self.append_time.unwrap_or(self.base_timestamp.wrapping_add(timestamp_delta)),
            key,
            value,
            headers,
        })
    }
}

impl<'a> IntoIterator for &'a RecordData {
    type Item = Result<Record<'a>, BatchError>;
    type IntoIter = RecordIter<'a>;

    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// The iterator of [`RecordData`].
#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    data: &'a RecordData,
    cursor: RecordCursor,
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.data.next(&mut self.cursor)
    }
}

/// The outer `None` is malformed input, the inner one a null.
#[inline]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take(rest)? {
        len if len < i64::from(i32::MIN) => None,
        ..0 => Some(None),
        len => rest.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline]
fn take_header<'a>(rest: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((take_bytes(rest)??, take_bytes(rest)?))
}
