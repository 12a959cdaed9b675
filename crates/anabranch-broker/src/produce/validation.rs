//! Holds a producer's batch to Kafka's rules and the topic's settings, and makes it what the topic stores.
//!
//! **Invariant:** a batch that passes has a right CRC, count, offset deltas and latest time, so nothing later checks.
//!
//! This module knows nothing of the log, sockets or the clock.

use anabranch_protocol::batch::{self, Batch, BatchError, BatchMut, Batches, Record};
use anabranch_protocol::{Compression, DecompressError, ErrorCode, Offset};
use bytes::Bytes;

use super::RECORD_ERRORS_MAX;
use crate::config::{CompressionType, TimestampType, TopicSettings};

const NO_TIMESTAMP: i64 = -1;

/// Why a batch was not stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub(crate) code: ErrorCode,
    pub(crate) message: Option<String>,
    /// The records at fault, by their index in the batch.
    pub(crate) records: Vec<(i32, String)>,
}

impl Rejection {
    pub(crate) fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: Some(message.to_string()), records: Vec::new() }
    }
}

impl From<ErrorCode> for Rejection {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None, records: Vec::new() }
    }
}

#[derive(Debug)]
pub(super) enum Failure {
    Rejected(Rejection),
    DecompressesPast(usize),
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Rejected(rejection) => rejection,
            Failure::DecompressesPast(limit) => Self::new(
                ErrorCode::MESSAGE_TOO_LARGE,
                format!("the batch decompresses to more than {limit} bytes (max.decompressed.batch.bytes)"),
            ),
        }
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Decompress(DecompressError::TooLarge(limit)) => return Self::DecompressesPast(limit),
            BatchError::BadCrc { .. } | BatchError::BadLength(_) => ErrorCode::CORRUPT_MESSAGE,
            BatchError::UnsupportedMagic(magic) if !(0..2).contains(&magic) => ErrorCode::CORRUPT_MESSAGE,
            _ => ErrorCode::INVALID_RECORD,
        };
        Self::Rejected(Rejection::new(code, error))
    }
}

pub(super) struct Checked {
    pub(super) batch: Batch,
    pub(super) walked_bytes: usize,
}

fn reject<T>(code: ErrorCode, message: impl ToString) -> Result<T, Failure> {
    Err(Failure::Rejected(Rejection::new(code, message)))
}

/// The one batch in `records`, with its header checked.
pub(super) fn sole_batch(records: Bytes, topic: &TopicSettings) -> Result<Batch, Failure> {
    let invalid = |message: &str| reject(ErrorCode::INVALID_RECORD, message);
    let mut batches = Batches::new(records);
    let Some(batch) = batches.next().transpose()? else { return invalid("there is no whole batch") };
    if batches.next().is_some() {
        return invalid("a request may hold only one batch for each partition");
    }
    if batch.base_offset() != Offset(0) {
        return invalid("a producer's batch must have the base offset 0");
    }
    check_size(&batch, topic)?;
    batch.verify_crc()?;
    if batch.record_count() < 1 || batch.record_count() - 1 != batch.last_offset_delta() {
        return invalid("the batch must have records, and as many as its offsets cover");
    }
    if batch.is_control() {
        return invalid("a producer may not write markers");
    }
    if batch.producer_id().known().is_some() && (batch.base_sequence() < 0 || batch.producer_epoch() < 0) {
        return invalid("a batch with a producer id needs an epoch and a sequence number");
    }
    if batch.timestamp_type() == batch::TimestampType::LogAppendTime {
        // Only the broker may claim that, though a copier may pass on what it read.
        let mut edited = batch.edit();
        edited.set_create_time();
        return Ok(edited.freeze());
    }
    Ok(batch)
}

fn check_size(batch: &Batch, topic: &TopicSettings) -> Result<(), Failure> {
    let len = batch.bytes().len();
    let (code, setting, limit) = if len > topic.max_message_bytes {
        (ErrorCode::MESSAGE_TOO_LARGE, "max.message.bytes", topic.max_message_bytes)
    } else if len > topic.segment_bytes {
        (ErrorCode::RECORD_LIST_TOO_LARGE, "segment.bytes", topic.segment_bytes)
    } else {
        return Ok(());
    };
    reject(code, format!("the batch has {len} bytes, and {setting} is {limit}"))
}

/// Checks each record. The batch comes back untouched unless the topic, or a careless producer, needs it changed.
pub(super) fn check(batch: &Batch, topic: &TopicSettings, now_ms: i64, bytes_max: usize) -> Result<Checked, Failure> {
    let (sent_codec, data) = (batch.compression()?, batch.decompress(bytes_max)?);
    let mut max_timestamp = NO_TIMESTAMP;
    let mut rejection: Option<Rejection> = None;
    for (index, record) in (0..).zip(&data) {
        let record = record?;
        max_timestamp = max_timestamp.max(record.timestamp);
        if let Some((code, message)) = fault_in(&record, index, sent_codec, topic, now_ms) {
            let rejection = rejection.get_or_insert_with(|| Rejection::new(code, format!("record {index}: {message}")));
            if code == ErrorCode::INVALID_TIMESTAMP {
                rejection.code = code;
            }
            rejection.records.push((index, message));
            if rejection.records.len() == RECORD_ERRORS_MAX {
                break;
            }
        }
    }
    if let Some(rejection) = rejection {
        return Err(Failure::Rejected(rejection));
    }

    let (codec, level) = stored_codec(topic).unwrap_or((sent_codec, None));
    let stamped = topic.message_timestamp_type == TimestampType::LogAppendTime;
    let mut edited = if codec != sent_codec {
        BatchMut::recompress(batch, &data, codec, level)
            .or_else(|error| reject(ErrorCode::UNKNOWN_SERVER_ERROR, format!("cannot compress the batch: {error}")))?
    } else if stamped || batch.max_timestamp() != max_timestamp {
        batch.clone().edit()
    } else {
        return Ok(Checked { batch: batch.clone(), walked_bytes: data.bytes().len() });
    };
    if stamped {
        edited.set_append_time(now_ms)
    } else {
        edited.set_max_timestamp(max_timestamp)
    };
    let batch = edited.freeze();
    check_size(&batch, topic)?;
    Ok(Checked { batch, walked_bytes: data.bytes().len() })
}

#[inline]
fn fault_in(
    record: &Record,
    index: i32,
    codec: Compression,
    topic: &TopicSettings,
    now_ms: i64,
) -> Option<(ErrorCode, String)> {
    if record.offset_delta != index {
        return Some((ErrorCode::INVALID_RECORD, format!("its offset delta is {}", record.offset_delta)));
    }
    if topic.cleanup_policy.compact && record.key.is_none() {
        return Some((ErrorCode::INVALID_RECORD, "a compacted topic takes only records that have a key".into()));
    }
    let len = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len) + record.headers.bytes().len();
    if len > topic.max_decompressed_message_bytes && codec != Compression::None {
        let len_max = topic.max_decompressed_message_bytes;
        return Some((
            ErrorCode::INVALID_RECORD,
            format!("it is larger than max.decompressed.message.bytes, {len_max}"),
        ));
    }
    let earliest = now_ms.saturating_sub(topic.message_timestamp_before_max_ms);
    let latest = now_ms.saturating_add(topic.message_timestamp_after_max_ms);
    let counts = topic.message_timestamp_type == TimestampType::CreateTime && record.timestamp != NO_TIMESTAMP;
    (counts && !(earliest..=latest).contains(&record.timestamp)).then(|| {
        (
            ErrorCode::INVALID_TIMESTAMP,
            format!("its timestamp, {}, is outside {earliest} to {latest}", record.timestamp),
        )
    })
}

/// The codec and level that the topic asks for, unless it leaves them to the producer.
pub(crate) fn stored_codec(topic: &TopicSettings) -> Option<(Compression, Option<i32>)> {
    match topic.compression_type {
        CompressionType::Producer => None,
        CompressionType::Uncompressed => Some((Compression::None, None)),
        CompressionType::Gzip => Some((Compression::Gzip, Some(topic.compression_gzip_level))),
        CompressionType::Snappy => Some((Compression::Snappy, None)),
        CompressionType::Lz4 => Some((Compression::Lz4, None)),
        CompressionType::Zstd => Some((Compression::Zstd, Some(topic.compression_zstd_level))),
    }
}
