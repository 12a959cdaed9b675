//! What readers get: records, chunks of them, and raw batches.
//!
//! **Invariant:** a chunk owns its bytes. It never keeps a fetch response or a decompressed batch alive.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anabranch_protocol::batch::Headers;
use bytes::Bytes;

use super::DecodeError;
use super::lease::Lease;
use crate::{Decode, Header, Offset, TopicPartition};

/// Where one record lies in its block: its key, its value and its headers, back to back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) offset: Offset,
    pub(super) timestamp: i64,
    /// The start of each of the three, and the end of the last.
    pub(super) bounds: [u32; 4],
    pub(super) has_key: bool,
    pub(super) has_value: bool,
    pub(super) is_append_time: bool,
}

/// The one allocation that the records of a chunk share.
#[derive(Debug)]
pub(super) struct Block {
    pub(super) lease: Arc<Lease>,
    pub(super) bytes: Bytes,
    pub(super) entries: Vec<Entry>,
    pub(super) next_offset: Offset,
}

/// One record. It is owned, can be sent to another task, and costs a reference count to clone.
///
/// It shares its memory with the other records of its [`Chunk`], so copy what is to be kept for long.
#[derive(Clone)]
pub struct Record {
    block: Arc<Block>,
    index: usize,
}

impl Record {
    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        self.topic_partition().topic()
    }

    /// The partition's index.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.topic_partition().partition()
    }

    /// The topic and the partition together.
    #[inline]
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.block.lease.partition
    }

    /// Its place in the partition.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.entry().offset
    }

    /// Its time, in milliseconds since 1970.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.entry().timestamp
    }

    /// Whether the broker set its time, not the producer.
    pub fn is_append_time(&self) -> bool {
        self.entry().is_append_time
    }

    /// Its key, unless that is null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.entry().has_key.then(|| &self.block.bytes[self.part(0)])
    }

    /// Its value, unless it is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.entry().has_value.then(|| &self.block.bytes[self.part(1)])
    }

    /// Its key, owned without a copy.
    #[inline]
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.entry().has_key.then(|| self.block.bytes.slice(self.part(0)))
    }

    /// Its value, owned without a copy.
    #[inline]
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.entry().has_value.then(|| self.block.bytes.slice(self.part(1)))
    }

    /// Its key as a `String`, [`Json`](crate::Json) or any other type that can be decoded.
    pub fn key_as<T: Decode>(&self) -> Result<T, DecodeError> {
        self.decode("key", self.key_bytes())
    }

    /// Its value as a `String`, [`Json`](crate::Json) or any other type that can be decoded.
    pub fn value_as<T: Decode>(&self) -> Result<T, DecodeError> {
        self.decode("value", self.value_bytes())
    }

    /// Its headers, in order. Keys may repeat.
    pub fn headers(&self) -> impl Iterator<Item = Header> {
        let bytes = &self.block.bytes;
        let headers = Headers::new(&bytes[self.part(2)]).into_iter();
        headers.map(|(key, value)| Header::from_parts(bytes.slice_ref(key), value.map(|value| bytes.slice_ref(value))))
    }

    /// Marks this record, and all before it in its partition, as done. It does not wait: the mark goes out with the
    /// next commit, which [`Consumer::commit`](super::Consumer::commit) can hasten and confirm.
    #[inline]
    pub fn commit(&self) {
        self.block.lease.mark(self.offset() + 1, 1);
    }

    /// A way to [`commit`](Self::commit) later without keeping the record's bytes.
    pub fn commit_handle(&self) -> CommitHandle {
        CommitHandle { lease: self.block.lease.clone(), until: self.offset() + 1, records: 1 }
    }

    #[inline]
    fn entry(&self) -> &Entry {
        &self.block.entries[self.index]
    }

    #[inline]
    fn part(&self, part: usize) -> Range<usize> {
        let bounds = &self.entry().bounds;
        bounds[part] as usize..bounds[part + 1] as usize
    }

    fn decode<T: Decode>(&self, field: &'static str, bytes: Option<Bytes>) -> Result<T, DecodeError> {
        let offset = self.offset();
        T::decode(bytes).map_err(|cause| DecodeError {
            partition: self.topic_partition().clone(),
            offset,
            cause,
            field,
        })
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset().0)
            .field("timestamp", &self.timestamp())
            .field("key", &self.key_bytes())
            .field("value", &self.value_bytes())
            .finish_non_exhaustive()
    }
}

/// Commits a record or a chunk that is no longer at hand. A graceful revocation waits for it, as for a record.
#[derive(Clone, Debug)]
#[must_use]
pub struct CommitHandle {
    pub(super) lease: Arc<Lease>,
    pub(super) until: Offset,
    pub(super) records: usize,
}

impl CommitHandle {
    /// Marks the record or chunk as done, as [`Record::commit`] does.
    pub fn commit(&self) {
        self.lease.mark(self.until, self.records);
    }
}

/// Consecutive records of one partition: about 64 KiB of them, or a sixteenth of a larger batch.
#[derive(Clone)]
pub struct Chunk {
    pub(super) block: Arc<Block>,
    /// Entries before this one went to a reader of single records.
    pub(super) first: usize,
    pub(super) is_at_end: bool,
}

impl Chunk {
    pub(super) fn new(block: Block) -> Self {
        Self { block: Arc::new(block), first: 0, is_at_end: false }
    }

    /// Where its records are from.
    pub fn partition(&self) -> &TopicPartition {
        &self.block.lease.partition
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.block.entries.len() - self.first
    }

    /// Whether it has no records. Only [`report_ends`](super::ConsumerBuilder::report_ends) makes such chunks.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its records, in order.
    pub fn iter(&self) -> ChunkRecords {
        self.clone().into_iter()
    }

    /// Where reading goes on. Transaction markers and gaps can put it more than one past the last record.
    pub fn next_offset(&self) -> Offset {
        self.block.next_offset
    }

    /// Whether nothing followed it in the partition when the broker was last heard.
    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Marks all its records, and all before them, as done. See [`Record::commit`].
    pub fn commit(&self) {
        self.block.lease.mark(self.next_offset(), self.len());
    }

    /// A way to [`commit`](Self::commit) later without keeping the records.
    pub fn commit_handle(&self) -> CommitHandle {
        CommitHandle { lease: self.block.lease.clone(), until: self.next_offset(), records: self.len() }
    }

    #[inline]
    pub(super) fn first_offset(&self) -> Option<Offset> {
        self.block.entries.get(self.first).map(|entry| entry.offset)
    }

    pub(super) fn last_offset(&self) -> Option<Offset> {
        self.block.entries[self.first..].last().map(|entry| entry.offset)
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Record> {
        (!self.is_empty()).then(|| {
            self.first += 1;
            Record { block: self.block.clone(), index: self.first - 1 }
        })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.block.bytes.len() + size_of_val(&*self.block.entries)
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("partition", self.partition())
            .field("len", &self.len())
            .field("next_offset", &self.next_offset().0)
            .finish_non_exhaustive()
    }
}

impl IntoIterator for Chunk {
    type Item = Record;
    type IntoIter = ChunkRecords;

    fn into_iter(self) -> ChunkRecords {
        ChunkRecords(self)
    }
}

impl IntoIterator for &Chunk {
    type Item = Record;
    type IntoIter = ChunkRecords;

    fn into_iter(self) -> ChunkRecords {
        self.iter()
    }
}

/// The iterator of a [`Chunk`].
#[derive(Clone, Debug)]
pub struct ChunkRecords(Chunk);

impl Iterator for ChunkRecords {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        self.0.pop()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for ChunkRecords {}

/// Whole record batches of one partition, byte for byte as the broker sent them, for those who copy logs.
///
/// Nothing is decompressed or left out: markers and aborted records are there. The first batch may begin before the
/// position that was asked for, and the last may reach past [`stop_at`](super::ConsumerBuilder::stop_at).
#[derive(Clone, Debug)]
pub struct RawBatches {
    pub(super) bytes: Bytes,
    pub(super) handle: CommitHandle,
}

impl RawBatches {
    /// Where they are from.
    pub fn partition(&self) -> &TopicPartition {
        &self.handle.lease.partition
    }

    /// The batches, back to back in Kafka's format 2, with their CRCs checked.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Where reading goes on.
    pub fn next_offset(&self) -> Offset {
        self.handle.until
    }

    /// Marks them, and all before them, as done. See [`Record::commit`].
    pub fn commit(&self) {
        self.handle.commit();
    }
}
