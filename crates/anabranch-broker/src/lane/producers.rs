//! The idempotent producers of one partition: what each wrote last, so that a retry is recognised and a gap refused.

use std::collections::BTreeMap;

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{Offset, ProducerId};
use prost::Message;

/// A producer may have this many batches in flight, and retry any of them.
const BATCHES_KEPT: usize = 5;
/// Past this, the half that has been idle longest is forgotten, as if it had expired.
const PRODUCERS_MAX: usize = 100_000;

/// Why an idempotent producer's batch cannot be the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SequenceError {
    #[error("the producer's epoch is {sent}, but it has already written with epoch {current}")]
    StaleEpoch { sent: i16, current: i16 },
    #[error("the batch starts at sequence number {sent}, but {expected} comes next")]
    OutOfOrder { sent: i32, expected: i32 },
}

/// Kept in memory as it is stored.
#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Producer {
    #[prost(int32, tag = 1)]
    epoch: i32,
    /// By the leader's clock: a producer's own could keep it here for ever, or expire it at once.
    #[prost(int64, tag = 2)]
    last_write_ms: i64,
    /// Oldest first, and never empty.
    #[prost(message, repeated, tag = 3)]
    batches: Vec<Written>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(super) struct Written {
    #[prost(int32, tag = 1)]
    base_sequence: i32,
    #[prost(int32, tag = 2)]
    last_offset_delta: i32,
    #[prost(int64, tag = 3)]
    pub(super) base_offset: i64,
    #[prost(int64, tag = 4)]
    pub(super) max_timestamp: i64,
}

impl Written {
    /// Sequence numbers wrap from `i32::MAX` to 0.
    fn next_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta).wrapping_add(1) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Producers(pub(super) BTreeMap<i64, Producer>);

impl Producers {
    /// Notes `batch` as written at `offset`, unless it is a retry: then this gives the first write.
    pub(super) fn admit(
        &mut self,
        batch: &Batch,
        offset: Offset,
        now_ms: i64,
    ) -> Result<Option<Written>, SequenceError> {
        let Some(ProducerId(id)) = batch.producer_id().known() else { return Ok(None) };
        let (epoch, sent) = (i32::from(batch.producer_epoch()), batch.base_sequence());
        let written = Written {
            base_sequence: sent,
            last_offset_delta: batch.last_offset_delta(),
            base_offset: offset.0,
            max_timestamp: batch.max_timestamp(),
        };
        let Some(producer) = self.0.get_mut(&id) else {
            // An unknown producer may have expired, so any sequence will do.
            self.make_room();
            self.0.insert(id, Producer { epoch, last_write_ms: now_ms, batches: vec![written] });
            return Ok(None);
        };
        if epoch < producer.epoch {
            return Err(SequenceError::StaleEpoch { sent: batch.producer_epoch(), current: producer.epoch as i16 });
        }
        let earlier = if epoch == producer.epoch { &producer.batches[..] } else { &[] };
        let is_same = |it: &&Written| (it.base_sequence, it.last_offset_delta) == (sent, written.last_offset_delta);
        if let Some(first) = earlier.iter().find(is_same) {
            return Ok(Some(*first));
        }
        let expected = earlier.last().map_or(0, Written::next_sequence);
        if sent != expected {
            return Err(SequenceError::OutOfOrder { sent, expected });
        }
        let kept = earlier.len().min(BATCHES_KEPT - 1);
        producer.batches.drain(..producer.batches.len() - kept);
        producer.batches.push(written);
        (producer.epoch, producer.last_write_ms) = (epoch, now_ms);
        Ok(None)
    }

    pub(super) fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().filter_map(|producer| Some(Offset(producer.batches.last()?.base_offset)))
    }

    pub(super) fn any_idle_since(&self, before_ms: i64) -> bool {
        self.0.values().any(|producer| producer.last_write_ms < before_ms)
    }

    pub(super) fn expire(&mut self, before_ms: i64) {
        self.0.retain(|_, producer| producer.last_write_ms >= before_ms);
    }

    fn make_room(&mut self) {
        if self.0.len() >= PRODUCERS_MAX {
            let mut ages: Vec<_> = self.0.iter().map(|(&id, producer)| (producer.last_write_ms, id)).collect();
            let (_, &mut median, _) = ages.select_nth_unstable(PRODUCERS_MAX / 2);
            self.0.retain(|&id, producer| (producer.last_write_ms, id) >= median);
        }
    }
}
