//! The batches that one fetch brought for one partition, and how a reader cuts chunks from them.
//!
//! Batches wait as they came off the wire. Checking, decompressing and walking them is left to the reader, so that work
//! spreads over the readers' tasks, and nothing is decompressed before it is wanted.
//!
//! **Invariant:** every record in `from..until` that may be delivered lies in `bytes`, and `from` only grows.

use std::sync::Arc;

use anabranch_protocol::ProducerId;
use anabranch_protocol::batch::{Batch, BatchError, Batches, RecordCursor, RecordData, TimestampType};
use anabranch_protocol::messages::fetch_response::AbortedTransaction;
use bytes::{Buf, Bytes};
use foldhash::HashSet;

use super::budget::{Budget, Charge, Share};
use super::lease::Lease;
use super::record::{Block, Chunk, CommitHandle, Entry, RawBatches};
use crate::{Compression, LeaderEpoch, Offset};

/// Small enough to stay in the processor's cache, and to cost little while an application holds on to it.
const CHUNK_BYTES: usize = 64 << 10;
/// A large batch is cut into about this many chunks, which bounds how often it can be decompressed anew.
const CHUNKS_PER_BATCH_MAX: usize = 16;
/// What a run costs beside its batches, and what a partition adds to a response.
pub(super) const RUN_OVERHEAD_BYTES: usize = 256;

/// How readers treat batches.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) budget: Arc<Budget>,
    pub(super) checks_crcs: bool,
    pub(super) inflated_bytes_max: usize,
}

/// What the headers of fetched batches tell.
#[derive(Debug)]
pub(super) struct Framed {
    /// The whole batches.
    pub(super) bytes: Bytes,
    pub(super) until: Offset,
    /// The first offset of each leader epoch met.
    pub(super) epochs: Vec<(Offset, LeaderEpoch)>,
    /// What is wrong with the batch that follows them.
    pub(super) error: Option<BatchError>,
}

impl Framed {
    pub(super) fn new(mut bytes: Bytes, from: Offset, stop: Option<Offset>) -> Self {
        let (mut len, mut until, mut epochs, mut error) = (0, from, Vec::new(), None);
        for batch in Batches::new(bytes.clone()) {
            // A batch that seems to bring nothing reaches no reader, so its CRC must be checked here.
            let batch = batch.and_then(|batch| {
                if batch.last_offset() < until { batch.verify_crc().map(|()| batch) } else { Ok(batch) }
            });
            let batch = match batch {
                Ok(batch) => batch,
                Err(cause) => {
                    error = Some(cause);
                    break;
                }
            };
            if stop.is_none_or(|stop| batch.base_offset() < stop) {
                len += batch.bytes().len();
                if epochs.last().is_none_or(|&(_, epoch)| epoch != batch.leader_epoch()) {
                    epochs.push((batch.base_offset(), batch.leader_epoch()));
                }
            }
            until = until.max(batch.last_offset().next());
            if let Some(stop) = stop.filter(|&stop| until >= stop) {
                until = stop;
                break;
            }
        }
        bytes.truncate(len);
        Self { bytes, until, epochs, error }
    }
}

/// Tells the batches of aborted transactions, as they go by in order. Asking twice about a batch does no harm.
#[derive(Debug, Default)]
pub(super) struct Aborts {
    /// The latest first.
    ahead: Vec<AbortedTransaction>,
    open: HashSet<ProducerId>,
}

impl Aborts {
    pub(super) fn new(mut ahead: Vec<AbortedTransaction>) -> Self {
        ahead.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { ahead, open: HashSet::default() }
    }

    fn hides(&mut self, batch: &Batch) -> bool {
        while let Some(begun) = self.ahead.pop_if(|transaction| transaction.first_offset <= batch.last_offset()) {
            self.open.insert(begun.producer_id);
        }
        if batch.is_control() {
            self.open.remove(&batch.producer_id());
            return true;
        }
        batch.is_transactional() && self.open.contains(&batch.producer_id())
    }
}

/// The first batch of a run, while a reader is part of the way through it.
#[derive(Debug)]
struct Opened {
    data: RecordData,
    cursor: RecordCursor,
    wire_len: usize,
    record_count: usize,
    last_offset: Offset,
    is_append_time: bool,
    inflated: Option<Charge>,
}

#[derive(Debug)]
pub(super) struct Run {
    bytes: Bytes,
    /// Stands for the allocation that `bytes` keeps alive, which other runs may share.
    allocation: Arc<Charge>,
    pub(super) from: Offset,
    until: Offset,
    aborts: Aborts,
    opened: Option<Opened>,
}

/// The records of a chunk as they are gathered.
#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Run {
    pub(super) fn new(bytes: Bytes, allocation: Arc<Charge>, from: Offset, until: Offset, aborts: Aborts) -> Self {
        Self { bytes, allocation, from, until, aborts, opened: None }
    }

    pub(super) fn weight(&self) -> usize {
        self.bytes.len() + RUN_OVERHEAD_BYTES
    }

    pub(super) fn until(&self) -> Offset {
        self.until
    }

    pub(super) fn is_finished(&self) -> bool {
        self.from >= self.until
    }

    pub(super) fn allocation(&self) -> &Arc<Charge> {
        &self.allocation
    }

    /// Moves the batches to an allocation of their own, and so lets go of their response.
    pub(super) fn copy_out(&mut self, budget: &Arc<Budget>) {
        self.allocation = Arc::new(budget.charge(Share::Fetched, self.weight()));
        self.bytes = Bytes::copy_from_slice(&self.bytes);
        self.opened.take_if(|opened| opened.inflated.is_none());
    }

    pub(super) fn is_inflated(&self) -> bool {
        self.opened.as_ref().is_some_and(|opened| opened.inflated.is_some())
    }

    /// Frees the decompressed batch. The next cut decompresses it again and skips what was delivered.
    pub(super) fn deflate(&mut self) {
        self.opened = None;
    }

    /// The next records, which may be none. Sound records come first: a fault is an error only at the next cut.
    pub(super) fn cut(&mut self, lease: Arc<Lease>, rules: &Rules) -> Result<Chunk, BatchError> {
        let mut gathered = Gathered::default();
        if let Err(error) = self.gather(&mut gathered, rules) {
            self.opened = None;
            if gathered.entries.is_empty() {
                return Err(error);
            }
        }
        let Gathered { bytes, entries } = gathered;
        Ok(Chunk::new(Block { lease, bytes: bytes.into(), entries, next_offset: self.from }))
    }

    fn gather(&mut self, gathered: &mut Gathered, rules: &Rules) -> Result<(), BatchError> {
        while !self.is_finished() {
            let Some(opened) = &mut self.opened else {
                self.open(rules)?;
                continue;
            };
            let batch_bytes = opened.data.bytes().len();
            let bytes_max = CHUNK_BYTES.max(batch_bytes / CHUNKS_PER_BATCH_MAX);
            let Gathered { bytes, entries } = gathered;
            if entries.is_empty() {
                let expected = bytes_max.min(batch_bytes.max(self.bytes.len()));
                let record_bytes = (batch_bytes / opened.record_count.max(1)).max(1);
                bytes.reserve_exact(expected);
                entries
                    .reserve_exact((expected / record_bytes).min(bytes_max / (record_bytes + size_of::<Entry>())) + 1);
            }
            let mut ahead = opened.cursor;
            while let Some(record) = opened.data.next(&mut ahead) {
                let record = record?;
                if record.offset > opened.last_offset {
                    return Err(BatchError::BadRecord(record.offset_delta));
                }
                if (self.from..self.until).contains(&record.offset) {
                    let parts =
                        [record.key.unwrap_or_default(), record.value.unwrap_or_default(), record.headers.bytes()];
                    let len = parts[0].len() + parts[1].len() + parts[2].len();
                    if bytes.len() + len + size_of_val(&**entries) > bytes_max && !entries.is_empty() {
                        return Ok(());
                    }
                    let mut bounds = [bytes.len() as u32; 4];
                    for (part, end) in parts.into_iter().zip(&mut bounds[1..]) {
                        if !part.is_empty() {
                            bytes.extend_from_slice(part);
                        }
                        *end = bytes.len() as u32;
                    }
                    entries.push(Entry {
                        offset: record.offset,
                        timestamp: record.timestamp,
                        bounds,
                        has_key: record.key.is_some(),
                        has_value: record.value.is_some(),
                        is_append_time: opened.is_append_time,
                    });
                    self.from = record.offset + 1;
                }
                opened.cursor = ahead;
            }
            let (wire_len, last_offset) = (opened.wire_len, opened.last_offset);
            self.pass(wire_len, last_offset);
        }
        Ok(())
    }

    /// Opens the first batch, or passes it if it has nothing to deliver.
    fn open(&mut self, rules: &Rules) -> Result<(), BatchError> {
        let Some(batch) = self.first_batch(rules)? else { return Ok(()) };
        let (wire_len, last_offset) = (batch.bytes().len(), batch.last_offset());
        if self.aborts.hides(&batch) || last_offset < self.from {
            self.pass(wire_len, last_offset);
            return Ok(());
        }
        let data = batch.decompress(rules.inflated_bytes_max)?;
        let compressed = batch.compression()? != Compression::None;
        self.opened = Some(Opened {
            inflated: compressed.then(|| rules.budget.charge(Share::Inflated, data.bytes().len())),
            data,
            cursor: RecordCursor::default(),
            wire_len,
            record_count: usize::try_from(batch.record_count()).unwrap_or_default(),
            last_offset,
            is_append_time: batch.timestamp_type() == TimestampType::LogAppendTime,
        });
        Ok(())
    }

    /// The first batch, checked. With none left, what remains of the run is a gap.
    fn first_batch(&mut self, rules: &Rules) -> Result<Option<Batch>, BatchError> {
        let batch = Batches::new(self.bytes.clone()).next().transpose()?;
        match &batch {
            Some(batch) if rules.checks_crcs => batch.verify_crc()?,
            Some(_) => {}
            None => self.from = self.until,
        }
        Ok(batch)
    }

    fn pass(&mut self, wire_len: usize, last_offset: Offset) {
        self.bytes.advance(wire_len);
        self.from = self.from.max(last_offset.next()).min(self.until);
        self.opened = None;
    }

    /// All sound batches up to the first that is not, as they are.
    pub(super) fn cut_raw(&mut self, lease: Arc<Lease>, rules: &Rules) -> Result<RawBatches, BatchError> {
        let (mut bytes, mut records) = (self.bytes.clone(), 0);
        while !self.is_finished() {
            match self.first_batch(rules) {
                Ok(Some(batch)) => {
                    // A reader of records may take over the rest of the run.
                    self.aborts.hides(&batch);
                    records += usize::try_from(batch.record_count()).unwrap_or_default();
                    self.pass(batch.bytes().len(), batch.last_offset());
                }
                Ok(None) => {}
                Err(error) if self.bytes.len() == bytes.len() => return Err(error),
                Err(_) => break,
            }
        }
        bytes.truncate(bytes.len() - self.bytes.len());
        if bytes.len() < self.allocation.bytes() / 2 {
            bytes = Bytes::copy_from_slice(&bytes);
        }
        Ok(RawBatches { bytes, handle: CommitHandle { lease, until: self.from, records } })
    }
}
