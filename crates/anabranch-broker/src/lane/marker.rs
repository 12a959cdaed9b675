//! The control batch that ends a producer's transaction in one partition, in Kafka's layout.

use anabranch_protocol::batch::{Batch, BatchBuilder};
use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, ProducerId};
use bytes::Bytes;

const ABORT_KEY: [u8; 4] = [0, 0, 0, 0];
const COMMIT_KEY: [u8; 4] = [0, 0, 0, 1];
const VALUE_VERSION: [u8; 2] = [0, 0];

/// One life of a producer. A later epoch of the same id fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Incarnation {
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
}

impl Incarnation {
    pub(crate) const NONE: Self = Self { id: ProducerId::NONE, epoch: -1 };

    pub(crate) fn of(batch: &Batch) -> Self {
        Self { id: batch.producer_id(), epoch: batch.producer_epoch() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    pub(crate) producer: Incarnation,
    pub(crate) commits: bool,
    /// Fences a coordinator that has been replaced.
    pub(crate) coordinator_epoch: LeaderEpoch,
}

impl Marker {
    pub(crate) fn encode(&self, now_ms: i64) -> Result<Bytes, ErrorCode> {
        let key = if self.commits { COMMIT_KEY } else { ABORT_KEY };
        let value = [&VALUE_VERSION[..], &self.coordinator_epoch.0.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        let mut batch = builder.finish(Compression::None, None).map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
        batch.set_producer(self.producer.id, self.producer.epoch, -1).set_transactional().set_control();
        Ok(batch.freeze().into_bytes())
    }

    /// `None` for any other batch, and for a marker that compaction has emptied.
    pub(crate) fn decode(batch: &Batch) -> Option<Self> {
        let records = batch.is_control().then(|| batch.decompress(0).ok())??;
        let record = records.iter().next()?.ok()?;
        let commits = match record.key?.try_into().ok()? {
            ABORT_KEY => false,
            COMMIT_KEY => true,
            _ => return None,
        };
        let epoch = i32::from_be_bytes(*record.value?.strip_prefix(&VALUE_VERSION)?.first_chunk()?);
        Some(Self { producer: Incarnation::of(batch), commits, coordinator_epoch: LeaderEpoch(epoch) })
    }
}
