//! One batch, from its first record until its fate is known.

use std::io;
use std::time::Instant;

use anabranch_protocol::ProducerId;
use anabranch_protocol::batch::{Batch, BatchBuilder};

use super::config::ProducerConfig;
use super::delivery::{Ack, Share};
use super::memory::Memory;
use super::{DeliveryCause, DeliveryError, ProducerCounters};
use crate::TopicPartition;

/// What lets a broker recognise a batch that it has seen, and refuse one that comes too early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) id: ProducerId,
    pub(super) epoch: i16,
    pub(super) sequence: i32,
}

impl Stamp {
    pub(super) const NONE: Self = Self { id: ProducerId::NONE, epoch: -1, sequence: -1 };

    /// Sequences wrap from `i32::MAX` to 0.
    pub(super) fn after(self, records: i32) -> Self {
        Self { sequence: self.sequence.wrapping_add(records) & i32::MAX, ..self }
    }
}

pub(super) enum Body {
    Plain(BatchBuilder),
    /// Compressed and checksummed, and kept so for retries.
    Sealed(Batch),
}

impl Body {
    /// Makes it fit to send. Compression happens here, so the producer's lock must not be held.
    pub(super) fn seal(&mut self, stamp: Option<Stamp>, config: &ProducerConfig) -> io::Result<Batch> {
        let mut batch = match std::mem::replace(self, Self::Plain(BatchBuilder::new())) {
            Self::Plain(builder) => builder.finish(config.compression, config.compression_level)?,
            Self::Sealed(batch) => batch.edit(),
        };
        let Stamp { id, epoch, sequence } = stamp.unwrap_or(Stamp::NONE);
        batch.set_producer(id, epoch, sequence);
        if config.transactional_id.is_some() {
            batch.set_transactional();
        }
        let batch = batch.freeze();
        *self = Self::Sealed(batch.clone());
        Ok(batch)
    }

    fn halves(&self, first_count: i32) -> Option<[BatchBuilder; 2]> {
        let Self::Sealed(batch) = self else { return None };
        let mut halves = [BatchBuilder::new(), BatchBuilder::new()];
        for record in &batch.decompress(isize::MAX as usize).ok()? {
            let record = record.ok()?;
            let headers: Vec<_> = record.headers.into_iter().collect();
            let half = &mut halves[usize::from(record.offset_delta >= first_count)];
            half.push(record.timestamp, record.key, record.value, &headers);
        }
        Some(halves)
    }
}

/// What all of a producer's batches are counted in.
pub(super) struct Ledger {
    pub(super) memory: Memory,
    pub(super) counters: ProducerCounters,
    /// The first failure that no flush has reported.
    pub(super) unreported: Option<DeliveryError>,
    /// Whether a send that waits for memory should try again.
    pub(super) has_freed_memory: bool,
    batch_ids: u64,
}

impl Ledger {
    pub(super) fn new(memory_bytes_max: usize) -> Self {
        let memory = Memory::new(memory_bytes_max);
        Self { memory, counters: Default::default(), unreported: None, has_freed_memory: false, batch_ids: 0 }
    }
}

pub(super) struct Pending {
    pub(super) id: u64,
    /// Away while the batch is in flight.
    pub(super) body: Option<Body>,
    /// Gone once its records know their fate, which a deadline can decide while it is in flight.
    pub(super) share: Option<Share>,
    pub(super) records: i32,
    /// Its length before compression.
    pub(super) bytes: usize,
    pub(super) charged_bytes: usize,
    pub(super) created: Instant,
    /// Whether it takes more records.
    pub(super) is_open: bool,
    pub(super) stamp: Option<Stamp>,
    pub(super) failures: u32,
    /// Whether an earlier attempt may have reached the log, or may yet.
    pub(super) may_be_written: bool,
    /// Whether the last attempt was made with no batch before it.
    pub(super) went_first: bool,
}

impl Pending {
    pub(super) fn new(builder: BatchBuilder, share: Share, charged: usize, now: Instant, ledger: &mut Ledger) -> Self {
        ledger.batch_ids += 1;
        Self {
            id: ledger.batch_ids,
            records: builder.record_count(),
            bytes: builder.len(),
            body: Some(Body::Plain(builder)),
            share: Some(share),
            charged_bytes: charged,
            created: now,
            is_open: true,
            stamp: None,
            failures: 0,
            may_be_written: false,
            went_first: false,
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.body.is_none()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.share.is_none()
    }

    pub(super) fn succeed(&mut self, ack: Ack, ledger: &mut Ledger) {
        let Some(share) = self.share.take() else { return };
        ledger.counters.records_delivered += self.records as u64;
        ledger.counters.bytes_delivered += self.bytes as u64;
        ledger.counters.batches_delivered += 1;
        share.settle(Ok(ack));
    }

    pub(super) fn fail(&mut self, partition: &TopicPartition, cause: DeliveryCause, ledger: &mut Ledger) {
        let Some(share) = self.share.take() else { return };
        self.is_open = false;
        let partition = partition.clone();
        let error = if self.may_be_written || self.is_in_flight() {
            ledger.counters.records_unknown += self.records as u64;
            DeliveryError::OutcomeUnknown { partition, cause }
        } else {
            ledger.counters.records_failed += self.records as u64;
            DeliveryError::Failed { partition, cause }
        };
        if *error.cause() != DeliveryCause::Aborted {
            tracing::warn!(%error, records = self.records, "giving up on a batch");
        }
        ledger.unreported.get_or_insert_with(|| error.clone());
        share.settle(Err(error));
    }

    /// Keeps the first half of its records and returns the second. Neither is stamped.
    pub(super) fn split(&mut self, ledger: &mut Ledger) -> Option<Self> {
        let kept = Some(self.records / 2).filter(|kept| *kept > 0)?;
        let [first, second] = self.body.as_ref()?.halves(kept)?;
        let share = self.share.as_ref()?.split_off(kept);
        let second = Self { is_open: false, ..Self::new(second, share, self.charged_bytes / 2, self.created, ledger) };
        self.charged_bytes -= second.charged_bytes;
        (self.records, self.bytes, self.stamp, self.body) = (kept, first.len(), None, Some(Body::Plain(first)));
        Some(second)
    }

    pub(super) fn release(self, ledger: &mut Ledger) {
        let buffer = match self.body {
            Some(Body::Sealed(batch)) => batch.into_bytes().try_into_mut().ok().map(Vec::from),
            _ => None,
        };
        ledger.memory.release(self.charged_bytes, buffer);
        ledger.has_freed_memory = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_wrap_to_zero() {
        let stamp = Stamp { sequence: i32::MAX - 1, ..Stamp::NONE };
        assert_eq!([1, 2, 5].map(|records| stamp.after(records).sequence), [i32::MAX, 0, 3]);
    }
}
