//! A made-up partition log with compression, gaps, markers and aborted transactions.

use anabranch_protocol::ProducerId;
use anabranch_protocol::batch::{Batch, BatchBuilder, BatchMut};
use anabranch_protocol::messages::fetch_response::AbortedTransaction;
use fastrand::Rng;

use crate::{Compression, LeaderEpoch, Offset};

#[derive(Default)]
pub(super) struct Log {
    batches: Vec<Batch>,
    /// Each with the offset of its marker.
    aborted: Vec<(AbortedTransaction, Offset)>,
    /// The offsets of the records that `read_committed` delivers.
    visible: Vec<Offset>,
    end: i64,
}

impl Log {
    pub(super) fn end(&self) -> Offset {
        Offset(self.end)
    }

    /// The first record to deliver from here on.
    pub(super) fn first_visible(&self, from: Offset) -> Option<Offset> {
        self.visible.get(self.visible.partition_point(|&offset| offset < from)).copied()
    }

    pub(super) fn batches_from(&self, from: Offset) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.last_offset() < from)..]
    }

    pub(super) fn aborted_from(&self, from: Offset) -> Vec<AbortedTransaction> {
        self.aborted.iter().filter(|(_, marker)| *marker >= from).map(|(transaction, _)| transaction.clone()).collect()
    }

    /// Appends a plain batch, or a whole transaction with a plain batch inside it.
    pub(super) fn grow(&mut self, batch_bytes_max: usize, epoch: LeaderEpoch, random: &mut Rng) {
        let (producer_id, first_offset) = (ProducerId(random.i64(0..2)), self.end());
        let (is_transaction, is_aborted) = (random.u8(..4) == 0, random.bool());
        let owners: &[_] = if is_transaction { &[Some(producer_id), None, Some(producer_id)] } else { &[None] };
        for &owner in owners {
            let count = random.i64(1..=4);
            let value_bytes = random.usize(8..batch_bytes_max / 5);
            let mut batch = self.records(count, value_bytes, owner.is_none() || !is_aborted, random);
            if let Some(id) = owner {
                batch.set_producer(id, 0, 0).set_transactional();
            }
            // Compaction has taken the last records of some.
            self.append(batch, count + random.i64(-6..3).max(0), epoch);
        }
        if is_transaction {
            if is_aborted {
                self.aborted.push((AbortedTransaction { producer_id, first_offset }, Offset(self.end)));
            }
            let mut marker = self.records(1, 8, false, random);
            marker.set_producer(producer_id, 0, 0).set_transactional().set_control();
            self.append(marker, 1, epoch);
        }
    }

    /// Each value starts with its offset.
    fn records(&mut self, count: i64, value_bytes: usize, is_visible: bool, random: &mut Rng) -> BatchMut {
        let (mut builder, mut value) = (BatchBuilder::new(), vec![0; value_bytes]);
        for offset in self.end..self.end + count {
            value[..8].copy_from_slice(&offset.to_be_bytes());
            builder.push(0, None, Some(&value), &[]);
            self.visible.extend(is_visible.then_some(Offset(offset)));
        }
        builder.finish(if random.u8(..5) == 0 { Compression::Zstd } else { Compression::None }, Some(1)).unwrap()
    }

    fn append(&mut self, mut batch: BatchMut, span: i64, epoch: LeaderEpoch) {
        batch.set_base_offset(self.end()).set_last_offset_delta(span as i32 - 1).set_leader_epoch(epoch);
        self.batches.push(batch.freeze());
        self.end += span;
    }
}
