//! Makes a batch by encoding each record straight into its buffer.

use std::io;

use super::{BatchMut, HEADER_LEN, Header, layout, varint};
use crate::{Compression, LeaderEpoch, Offset, ProducerId};

const NO_TIMESTAMP: i64 = -1;

/// A batch that takes records. Their offsets count from 0.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// An empty batch.
    pub fn new() -> Self {
        Self::in_buffer(Vec::new())
    }

    /// An empty batch that uses the capacity of `buffer`.
    pub fn in_buffer(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(HEADER_LEN, 0);
        Self { bytes: buffer, count: 0, base_timestamp: NO_TIMESTAMP, max_timestamp: NO_TIMESTAMP }
    }

    /// The batch's length so far, before compression.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Makes room for exactly `bytes` more.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    /// Goes on in the capacity of `buffer`, and gives back the one that it had.
    pub fn move_to(&mut self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clone_from(&self.bytes);
        std::mem::replace(&mut self.bytes, buffer)
    }

    /// Whether it has no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The number of records so far.
    #[inline]
    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// Adds a record whose time is `timestamp`, in milliseconds since 1970.
    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let body_len = self.body_len(timestamp, key, value, headers);
        let timestamp_delta = self.timestamp_delta(timestamp);
        let bytes = &mut self.bytes;
        bytes.reserve(varint::len(body_len as i64) + body_len);
        varint::put(bytes, body_len as i64);
        bytes.push(0);
        varint::put(bytes, timestamp_delta);
        varint::put(bytes, self.count.into());
        put_bytes(bytes, key);
        put_bytes(bytes, value);
        varint::put(bytes, headers.len() as i64);
        for &(key, value) in headers {
            put_bytes(bytes, Some(key));
            put_bytes(bytes, value);
        }
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    /// The batch, with no producer yet. Only gzip and zstd have a `level`.
    pub fn finish(mut self, compression: Compression, level: Option<i32>) -> io::Result<BatchMut> {
        let header = &mut self.bytes;
        layout::set(header, layout::LEADER_EPOCH, LeaderEpoch::NONE.0.to_be_bytes());
        layout::set(header, layout::MAGIC, layout::MAGIC_CURRENT.to_be_bytes());
        layout::set(header, layout::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        layout::set(header, layout::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        layout::set(header, layout::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        layout::set(header, layout::RECORD_COUNT, self.count.to_be_bytes());
        let mut batch = match compression {
            Compression::None => BatchMut::new(self.bytes),
            _ => BatchMut::assemble(&self.bytes[..HEADER_LEN], &self.bytes[HEADER_LEN..], compression, level)?,
        };
        batch.set_base_offset(Offset(0)).set_producer(ProducerId::NONE, -1, -1);
        Ok(batch)
    }

    #[inline]
    fn timestamp_delta(&self, timestamp: i64) -> i64 {
        if self.count == 0 { 0 } else { timestamp.wrapping_sub(self.base_timestamp) }
    }

    #[inline]
    fn body_len(&self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
        let deltas = varint::len(self.timestamp_delta(timestamp)) + varint::len(self.count.into());
        let headers_len: usize = headers.iter().map(|&(key, value)| bytes_len(Some(key)) + bytes_len(value)).sum();
        1 + deltas + bytes_len(key) + bytes_len(value) + varint::len(headers.len() as i64) + headers_len
    }
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

#[inline]
fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::len(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_bytes(output: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(output, bytes.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(bytes.unwrap_or_default());
}
