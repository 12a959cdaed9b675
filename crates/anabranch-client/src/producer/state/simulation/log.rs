//! A partition as a broker keeps it, with Kafka's rules for a producer's epochs and sequences.

use std::collections::VecDeque;

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ErrorCode, Offset};

use crate::producer::config::BATCHES_REMEMBERED;

#[derive(Default)]
pub(super) struct Log {
    /// The number with which each record's value starts.
    pub(super) numbers: Vec<usize>,
    pub(super) retries_recognised: u64,
    epoch: i16,
    /// The first sequence, the count and the offset of the producer's last batches.
    remembered: VecDeque<(i32, i32, Offset)>,
}

impl Log {
    pub(super) fn append(&mut self, batch: &Batch) -> Result<Offset, ErrorCode> {
        let offset = Offset(self.numbers.len() as i64);
        if batch.producer_id().known().is_some() {
            let (epoch, sequence, count) = (batch.producer_epoch(), batch.base_sequence(), batch.record_count());
            let same =
                self.remembered.iter().find(|known| epoch == self.epoch && (known.0, known.1) == (sequence, count));
            if let Some(&(.., offset)) = same {
                self.retries_recognised += 1;
                return Ok(offset);
            }
            let expected = match self.remembered.back() {
                None => sequence,
                Some(_) if epoch < self.epoch => return Err(ErrorCode::INVALID_PRODUCER_EPOCH),
                Some(_) if epoch > self.epoch => 0,
                Some((last, count, _)) => last + count,
            };
            if sequence != expected {
                return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
            }
            if std::mem::replace(&mut self.epoch, epoch) != epoch {
                self.remembered.clear();
            }
            self.remembered.push_back((sequence, count, offset));
            if self.remembered.len() > BATCHES_REMEMBERED {
                self.remembered.pop_front();
            }
        }
        batch.verify_crc().unwrap();
        for record in &batch.decompress(1 << 20).unwrap() {
            self.numbers.push(usize::from_be_bytes(*record.unwrap().value.unwrap().first_chunk().unwrap()));
        }
        Ok(offset)
    }

    pub(super) fn forget_producer(&mut self) {
        self.remembered.clear();
    }
}
