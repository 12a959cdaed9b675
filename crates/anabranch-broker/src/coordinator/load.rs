//! Rebuilds a state machine from its partition.
//!
//! **Invariant:** a machine is served whole or not at all: a record that cannot be read fails the load.

use std::ops::Range;

use anabranch_protocol::batch::{Batch, BatchError, Batches};
use anabranch_protocol::{DecodeError, ErrorCode, Offset};

use super::{Journal, Record, StateMachine};
use crate::lane::Marker;

const READ_BYTES_MAX: usize = 1 << 20;
/// Batches are written plain, but a topic's `compression.type` may have changed that.
const DECOMPRESSED_BYTES_MAX: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error("cannot read from offset {0}: {1}")]
    Read(Offset, ErrorCode),
    #[error("the batch at offset {0} is damaged: {1}")]
    Batch(Offset, BatchError),
    #[error("the record at offset {0} is damaged: {1}")]
    Record(Offset, DecodeError),
    #[error("the record at offset {0} is of an unknown kind or version; a later release may have written it")]
    Unknown(Offset),
}

pub(super) async fn replay_all<M: StateMachine>(
    journal: &dyn Journal,
    partition: i32,
    offsets: Range<Offset>,
    machine: &mut M,
) -> Result<(), LoadError> {
    let mut next = offsets.start;
    while next < offsets.end {
        let from = next;
        let bytes =
            journal.read(partition, from, READ_BYTES_MAX).await.map_err(|error| LoadError::Read(from, error))?;
        for batch in Batches::new(bytes) {
            let batch = batch.map_err(|error| LoadError::Batch(next, error))?;
            replay_batch(&batch, next, machine)?;
            next = batch.last_offset().next();
        }
        if next == from {
            // Compaction has removed everything from here to the end.
            break;
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn replay_batch<M: StateMachine>(batch: &Batch, from: Offset, machine: &mut M) -> Result<(), LoadError> {
    let damaged = |error| LoadError::Batch(batch.base_offset(), error);
    batch.verify_crc().map_err(damaged)?;
    if batch.is_control() {
        if let Some(marker) = Marker::decode(batch) {
            machine.replay_marker(marker.producer.id, marker.commits);
        }
        return Ok(());
    }
    let records = batch.decompress(DECOMPRESSED_BYTES_MAX).map_err(damaged)?;
    for record in records.iter() {
        let record = record.map_err(damaged)?;
        if record.offset < from {
            continue;
        }
        let key = records.bytes().slice_ref(record.key.unwrap_or_default());
        let value = record.value.map(|value| records.bytes().slice_ref(value));
        match M::Record::decode(key, value) {
            Ok(Some(record)) if batch.is_transactional() => machine.replay_pending(batch.producer_id(), record),
            Ok(Some(record)) => machine.replay(record),
            Ok(None) | Err(DecodeError::UnsupportedVersion(_)) => return Err(LoadError::Unknown(record.offset)),
            Err(error) => return Err(LoadError::Record(record.offset, error)),
        }
    }
    Ok(())
}
