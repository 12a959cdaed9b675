//! The first half of a pass: reads a partition's dirty records, to learn the last offset of each key.
//!
//! **Invariant:** the map holds every committed record from the start of the dirty ones to `next`, and no other.

use anabranch_log::{Log, Pass, ReadError};
use anabranch_protocol::Offset;
use anabranch_protocol::batch::{Batch, BatchError, Batches};
use bytes::BytesMut;

use super::keys::{Fingerprint, KeyMap};
use super::plan::{Due, Facts, Subject};
use super::sieve::Sieve;
use crate::stored::DECOMPRESSED_BYTES_MAX;

const READ_BYTES_MAX: usize = 1 << 20;
/// A step decompresses about this much, which bounds how long a broker that stops waits for it.
const STEP_BYTES_MAX: usize = 8 << 20;
/// Keys are hashed in groups of this many and then stored, so that their misses in the processor's cache overlap.
const GROUP_KEYS: usize = 256;
/// A byte for each of a record's fields.
const RECORD_BYTES_MIN: usize = 7;

#[derive(Debug, thiserror::Error)]
pub(super) enum ScanError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the batch at offset {0} is damaged: {1}")]
    Batch(Offset, BatchError),
}

pub(super) struct Scan {
    pub(super) subject: Subject,
    facts: Facts,
    keys: KeyMap,
    next: Offset,
    below: Offset,
    is_full: bool,
    edition: u64,
}

impl Scan {
    /// Takes memory for at most `keys_max` keys, unless the first batch alone has more.
    pub(super) fn new(due: Due, keys_max: u64) -> Self {
        let keys = KeyMap::new(due.dirty.start, due.records().min(keys_max));
        let (facts, next, below) = (due.subject.facts(due.dirty.clone(), due.horizon), due.dirty.start, due.dirty.end);
        Self { subject: due.subject, facts, keys, next, below, is_full: false, edition: due.edition }
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.keys.bytes()
    }

    /// Whether it had to leave dirty records for another pass.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_full || self.next >= self.below
    }

    /// Takes in some more batches, and gives the bytes that it read. Blocks.
    pub(super) fn step(&mut self, log: &Log) -> Result<usize, ScanError> {
        let (mut read_bytes, mut walked_bytes) = (0, 0);
        while !self.is_done() && walked_bytes < STEP_BYTES_MAX {
            let located = log.locate(self.subject.replica.key, self.next.0, self.below.0, READ_BYTES_MAX)?;
            if located.is_empty() {
                self.next = self.below;
            }
            let mut bytes = BytesMut::new();
            anabranch_log::read(&located, &mut bytes)?;
            read_bytes += bytes.len();
            for batch in Batches::new(bytes.freeze()) {
                let at = self.next;
                walked_bytes +=
                    batch.and_then(|batch| self.take(&batch)).map_err(|error| ScanError::Batch(at, error))?;
                if self.is_full || walked_bytes >= STEP_BYTES_MAX {
                    break;
                }
            }
        }
        Ok(read_bytes)
    }

    /// Takes in the whole batch, or none of it. Gives its size as decompressed.
    fn take(&mut self, batch: &Batch) -> Result<usize, BatchError> {
        let mut walked_bytes = batch.bytes().len();
        if !batch.is_control() && !self.facts.is_aborted(batch) {
            let count = batch.record_count().max(0) as u64;
            let has_room = self.keys.has_room(count, batch.last_offset());
            self.is_full = !has_room && !self.keys.is_empty();
            if self.is_full {
                return Ok(0);
            }
            // A shadow link stores batches unopened, so their counts and offsets are only claims.
            let records = batch.decompress(DECOMPRESSED_BYTES_MAX)?;
            if count > (records.bytes().len() / RECORD_BYTES_MIN) as u64 {
                return Err(BatchError::BadCount(batch.record_count()));
            }
            if !has_room {
                self.keys = KeyMap::new(batch.base_offset(), count);
            }
            let mut group = Vec::with_capacity(GROUP_KEYS.min(count as usize));
            for (index, record) in (0..).zip(&records) {
                let record = record?;
                if !(0..=batch.last_offset_delta()).contains(&record.offset_delta) {
                    return Err(BatchError::BadRecord(index));
                }
                let key = record.key.filter(|_| record.offset >= self.next);
                group.extend(key.map(|key| (self.keys.fingerprint(key), record.offset)));
                if group.len() == GROUP_KEYS {
                    self.store(&mut group);
                }
            }
            self.store(&mut group);
            walked_bytes = walked_bytes.max(records.bytes().len());
        }
        self.next = batch.last_offset().next();
        Ok(walked_bytes)
    }

    fn store(&mut self, group: &mut Vec<(Fingerprint, Offset)>) {
        group.drain(..).for_each(|(key, offset)| self.keys.insert(key, offset));
    }

    /// The second half, over all that lies below what the scan has reached.
    pub(super) fn into_pass(self, now_ms: i64) -> Pass {
        let Self { subject, facts, keys, next, edition, .. } = self;
        let pass = Pass::new(subject.replica.key, next.0, Sieve::new(keys, facts, next, subject.settings, now_ms));
        let pass = pass.for_edition(edition);
        // A coordinator's records are in every file, so to erase them would be to write all data twice.
        if subject.is_internal { pass.without_erasing() } else { pass }
    }
}
