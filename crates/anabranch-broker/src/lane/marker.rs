//! The control batch that ends a producer's transaction in one partition, in Kafka's layout.

use anabranch_protocol::batch::{Batch, BatchBuilder};
use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, ProducerId};
use bytes::Bytes;

/// The key and the value both begin with it.
const VERSION: [u8; 2] = [0, 0];
const ABORT: [u8; 2] = [0, 0];
const COMMIT: [u8; 2] = [0, 1];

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
        let key = [VERSION, if self.commits { COMMIT } else { ABORT }].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.0.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new();
        builder.push(now_ms, Some(&key[..]), Some(&value), &[]);
        let mut batch = builder.finish(Compression::None, None).map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
        batch.set_producer(self.producer.id, self.producer.epoch, -1).set_transactional().set_control();
        Ok(batch.freeze().into_bytes())
    }

    /// `None` for any other batch, and for a marker that compaction has emptied.
    ///
    /// Like a consumer, it goes by the key's type alone: a shadow link copies markers that other brokers wrote.
    pub(crate) fn decode(batch: &Batch) -> Option<Self> {
        let records = batch.is_control().then(|| batch.decompress(0).ok())??;
        let record = records.iter().next()?.ok()?;
        let commits = match *record.key?.get(VERSION.len()..)?.first_chunk::<2>()? {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        let epoch = record.value.and_then(|value| value.get(VERSION.len()..)?.first_chunk::<4>());
        let epoch = epoch.map_or(0, |bytes| i32::from_be_bytes(*bytes));
        Some(Self { producer: Incarnation::of(batch), commits, coordinator_epoch: LeaderEpoch(epoch) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(key: &[u8], value: Option<&[u8]>) -> Option<(bool, i32)> {
        let mut builder = BatchBuilder::new();
        builder.push(0, Some(key), value, &[]);
        let mut batch = builder.finish(Compression::None, None).unwrap();
        batch.set_producer(ProducerId(7), 0, -1).set_transactional().set_control();
        Marker::decode(&batch.freeze()).map(|marker| (marker.commits, marker.coordinator_epoch.0))
    }

    #[test]
    fn a_marker_of_any_version_ends_its_transaction_and_no_other_control_batch_does() {
        assert_eq!(decode(&[0, 0, 0, 1], Some(&[0, 0, 0, 0, 0, 5])), Some((true, 5)));
        assert_eq!(decode(&[0, 1, 0, 0, 9], Some(&[0, 1, 0, 0, 0, 5, 9])), Some((false, 5)));
        assert_eq!(decode(&[0, 0, 0, 1], None), Some((true, 0)));
        assert_eq!((decode(&[0, 0, 0, 2], None), decode(&[0, 0, 0], None)), (None, None));
    }
}
