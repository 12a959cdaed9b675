//! What transactions need of a partition: who has one open there, which were aborted, and the markers that end them.

use std::ops::Range;
use std::sync::Arc;

use anabranch_protocol::messages::describe_producers_response::ProducerState;
use anabranch_protocol::{ErrorCode, Offset};

use super::{Appends, Partition};
use crate::clock;
use crate::lane::{Aborted, AppendError, Behind, Incarnation, Marker, Standing, Verified};
use crate::replication::Durability;

impl Partition {
    /// Where `producer` stands now, and what its batch must carry if that, or the coordinator's word, lets it in.
    pub(crate) fn begin_verifying(&self, producer: Incarnation, starts_at_zero: bool) -> (Standing, Verified) {
        self.replica.lock().begin_verifying(producer, starts_at_zero)
    }

    /// Whether `marker` would be taken now.
    pub(crate) fn check_marker(&self, marker: &Marker, verified: Verified) -> Result<(), ErrorCode> {
        Ok(self.replica.lock().check_marker(marker, verified).map_err(AppendError::from)?)
    }

    /// The marker of the last aborted transaction that was forgotten.
    pub(crate) fn last_forgotten_abort(&self) -> Option<Offset> {
        self.replica.lock().last_forgotten_abort()
    }

    pub(crate) fn aborted_in(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        self.replica.lock().aborted_in(offsets)
    }

    pub(crate) fn describe_producers(&self) -> Vec<ProducerState> {
        self.replica.lock().describe_producers()
    }

    /// Whether a write through this handle commits only if all do that were queued before it through `earlier`.
    pub(crate) fn is_ordered_behind(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.lane, &earlier.lane) && self.term == earlier.term
    }

    /// What such a write carries, if it rests on a record of this partition.
    pub(crate) fn behind(&self) -> Behind {
        Behind { key: self.replica.key.0, epoch_base: self.replica.lock().epoch_base }
    }
}

/// Queues `marker` at once for each of `partitions`. A marker is synced even where writes are cached, and with it all
/// that came before.
pub(crate) fn write_markers(
    marker: &Marker,
    verified: Verified,
    partitions: &[Partition],
) -> impl Future<Output = Vec<Result<(), ErrorCode>>> + Send + use<> {
    let (now_ms, count) = (clock::unix_ms(), partitions.len());
    let queued = marker.encode(now_ms).and_then(|batch| {
        let mut appends = Appends::default();
        for partition in partitions {
            if partition.lane.log().is_full() {
                return Err(AppendError::DiskFull.into());
            }
            appends.push_verified(partition, batch.clone(), Durability::Synced, Some(verified));
        }
        Ok(appends.submit(now_ms))
    });
    async move {
        match queued {
            Ok(outcomes) => outcomes.await.into_iter().map(|outcome| outcome.map(drop).map_err(Into::into)).collect(),
            Err(error) => vec![Err(error); count],
        }
    }
}
