//! Record batches (magic 2), read where they lie.
//!
//! ```
//! use anabranch_protocol::Compression;
//! use anabranch_protocol::batch::{BatchBuilder, Batches};
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(1_000, Some(b"key"), Some(b"value"), &[]);
//! let bytes = builder.finish(Compression::Lz4, None)?.freeze().into_bytes();
//!
//! for batch in Batches::new(bytes) {
//!     let batch = batch?;
//!     batch.verify_crc()?;
//!     for record in &batch.decompress(1 << 20)? {
//!         assert_eq!(record?.value, Some(&b"value"[..]));
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod edit;
mod layout;
mod record;
#[cfg(test)]
mod tests;
mod varint;

pub use builder::BatchBuilder;
use bytes::{Buf, Bytes};
pub use edit::BatchMut;
pub use layout::{HEADER_LEN, PREFIX_LEN, prefix};
pub use record::{Header, HeaderIter, Headers, Record, RecordCursor, RecordData, RecordIter};

use crate::{Compression, DecompressError, LeaderEpoch, Offset, ProducerId};

/// Why bytes are not a sound batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The length is too small for a header.
    #[error("the batch's length, {0}, is too small for its header")]
    BadLength(i32),
    /// The bytes are not exactly one batch.
    #[error("{0} bytes are not exactly one batch")]
    NotOneBatch(usize),
    /// A format other than Kafka 0.11's and later.
    #[error("the batch has magic {0}, and only magic 2 is supported")]
    UnsupportedMagic(i8),
    /// The bytes changed after the batch was made.
    #[error("the batch is corrupt: its CRC is {stored:#010x} but its bytes give {computed:#010x}")]
    BadCrc {
        /// What the header says.
        stored: u32,
        /// What the bytes give.
        computed: u32,
    },
    /// The attributes name no codec.
    #[error("the batch has the unknown compression type {0}")]
    UnknownCompression(u8),
    /// The records do not decompress.
    #[error("the batch cannot be decompressed: {0}")]
    Decompress(#[from] DecompressError),
    /// The record at this index is cut short or malformed.
    #[error("record {0} of the batch is malformed")]
    BadRecord(i32),
    /// The count is negative, or bytes follow the last record.
    #[error("the batch does not hold the {0} records that it claims")]
    BadCount(i32),
}

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's, for each record.
    #[default]
    CreateTime,
    /// The broker's, for the whole batch.
    LogAppendTime,
}

/// One batch whose length and magic are checked. Its CRC and its records are checked on request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Bytes);

impl Batch {
    /// Takes `bytes` as exactly one batch.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        match whole_len(&bytes)? {
            Some(len) if len == bytes.len() => Ok(Self(bytes)),
            _ => Err(BatchError::NotOneBatch(bytes.len())),
        }
    }

    /// The whole batch.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The whole batch.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// The offset from which its records count.
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(layout::BASE_OFFSET)))
    }

    /// The epoch of the leader that appended it.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(layout::LEADER_EPOCH)))
    }

    /// The distance from the base offset to the last. It stays when compaction removes the last record.
    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(layout::LAST_OFFSET_DELTA))
    }

    /// The last offset that it covers.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The time from which its records count, in milliseconds since 1970.
    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(layout::BASE_TIMESTAMP))
    }

    /// The latest time of its records, in milliseconds since 1970.
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(layout::MAX_TIMESTAMP))
    }

    /// Its producer, or [`ProducerId::NONE`] if that is not idempotent.
    pub fn producer_id(&self) -> ProducerId {
        ProducerId(i64::from_be_bytes(self.field(layout::PRODUCER_ID)))
    }

    /// Its producer's epoch.
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(layout::PRODUCER_EPOCH))
    }

    /// The producer's sequence number for its first record.
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(layout::BASE_SEQUENCE))
    }

    /// The number of records that it claims to hold.
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(layout::RECORD_COUNT))
    }

    /// Its codec.
    pub fn compression(&self) -> Result<Compression, BatchError> {
        let id = self.flags() & layout::CODEC_MASK;
        Compression::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCompression(id))
    }

    /// Whose clock its timestamps come from.
    pub fn timestamp_type(&self) -> TimestampType {
        if self.flags() & layout::APPEND_TIME == 0 { TimestampType::CreateTime } else { TimestampType::LogAppendTime }
    }

    /// Whether it is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.flags() & layout::TRANSACTIONAL != 0
    }

    /// Whether it holds a marker, which applications never see.
    pub fn is_control(&self) -> bool {
        self.flags() & layout::CONTROL != 0
    }

    /// From when compaction may remove its marker or its tombstones, if a broker has noted that.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.flags() & layout::DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    /// The CRC that its header states.
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(layout::CRC))
    }

    /// Checks the CRC, which covers all but the base offset, the length, the leader epoch and the magic.
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.crc(), layout::crc(&self.0));
        if stored == computed { Ok(()) } else { Err(BatchError::BadCrc { stored, computed }) }
    }

    /// Its records, decompressed to at most `bytes_max`. Those of a plain batch are shared, whatever their length.
    pub fn decompress(&self, bytes_max: usize) -> Result<RecordData, BatchError> {
        let bytes = match self.compression()? {
            Compression::None => self.0.slice(HEADER_LEN..),
            // Compaction leaves empty batches that still name their codec.
            _ if self.0.len() == HEADER_LEN => Bytes::new(),
            codec => {
                let mut bytes = codec.decompress(&self.0[HEADER_LEN..], bytes_max)?;
                // Callers count memory by length.
                bytes.shrink_to_fit();
                bytes.into()
            }
        };
        Ok(RecordData::new(self, bytes))
    }

    /// The batch, to change its header. This copies unless the bytes have no other owner.
    pub fn edit(self) -> BatchMut {
        BatchMut::new(self.0.into())
    }

    fn flags(&self) -> u8 {
        self.0[layout::FLAGS]
    }

    #[inline]
    fn field<const LEN: usize>(&self, start: usize) -> [u8; LEN] {
        layout::field(&self.0, start)
    }
}

/// The length of the batch that starts `bytes`, or `None` if it is not all there.
fn whole_len(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    if bytes.len() <= layout::MAGIC {
        return Ok(None);
    }
    let claimed = i32::from_be_bytes(layout::field(bytes, layout::LENGTH));
    let len = usize::try_from(claimed).map_err(|_| BatchError::BadLength(claimed))? + layout::UNCOUNTED_LEN;
    match bytes[layout::MAGIC] as i8 {
        _ if len <= layout::MAGIC => Err(BatchError::BadLength(claimed)),
        layout::MAGIC_CURRENT if len < HEADER_LEN => Err(BatchError::BadLength(claimed)),
        layout::MAGIC_CURRENT => Ok((len <= bytes.len()).then_some(len)),
        magic => Err(BatchError::UnsupportedMagic(magic)),
    }
}

/// Walks batches that lie back to back. It ends after an error, and before a last batch that is cut short, as the last
/// of a Fetch response may be.
#[derive(Clone, Debug)]
pub struct Batches(Bytes);

impl Batches {
    /// Walks `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl Iterator for Batches {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        match whole_len(&self.0) {
            Ok(len) => Some(Ok(Batch(self.0.split_to(len?)))),
            Err(error) => {
                self.0.advance(self.0.len());
                Some(Err(error))
            }
        }
    }
}
