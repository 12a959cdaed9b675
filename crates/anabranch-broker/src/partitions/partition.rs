//! A partition that this node leads, as a request or a coordinator uses it, or that it follows, for reading.
//!
//! **Invariant:** a handle writes only in the term in which it was made.

use std::cmp::Ordering;
use std::sync::Arc;

use anabranch_log::{Located, ReadError};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, TopicId};
use bytes::{Bytes, BytesMut};
use tokio::sync::Notify;

use super::Appends;
use crate::lane::{AppendError, Lane, Replica, Verified, Watermarks};
use crate::replication::{Durability, Term};
use crate::{blocking, clock};

#[derive(Clone)]
pub(crate) struct Partition {
    pub(super) lane: Arc<Lane>,
    pub(super) replica: Arc<Replica>,
    pub(super) term: Term,
}

/// Logs which file could not be read, and gives the code for it.
pub(crate) fn storage_error(error: ReadError) -> ErrorCode {
    tracing::error!(%error, "cannot read from the log");
    ErrorCode::KAFKA_STORAGE_ERROR
}

impl Partition {
    pub(super) fn led(lane: Arc<Lane>, topic: TopicId, index: i32) -> Option<Self> {
        Some(Self { term: lane.serving_term()?, replica: lane.replica(topic, index)?, lane })
    }

    pub(crate) fn leader_epoch(&self) -> LeaderEpoch {
        self.replica.lock().leader_epoch(self.term)
    }

    /// Refuses a client that believes the leader's epoch to be another. A negative one is no belief.
    pub(crate) fn at_epoch(self, believed: LeaderEpoch) -> Result<Self, ErrorCode> {
        match believed.known().map(|believed| believed.cmp(&self.leader_epoch())) {
            Some(Ordering::Less) => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Some(Ordering::Greater) => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(self),
        }
    }

    /// For a leader that is about to tell a client that an offset does not exist, which a follower may have served.
    pub(crate) async fn overtake_followers(&self) -> Result<(), ErrorCode> {
        Ok(self.lane.group().overtake_followers(self.term).await?)
    }

    pub(crate) fn knows(&self, producer: ProducerId) -> bool {
        self.replica.lock().knows(producer)
    }

    /// The nodes whose replicas keep up.
    pub(crate) fn in_sync(&self) -> Vec<NodeId> {
        self.lane.group().in_sync().iter().map(|id| id.node).collect()
    }

    pub(crate) fn watermarks(&self) -> Watermarks {
        self.replica.lock().watermarks
    }

    /// The bytes of its batches.
    pub(crate) fn size_bytes(&self) -> u64 {
        self.lane.log().partition_bytes(self.replica.key)
    }

    /// The epoch in which `offset` was written, or will be.
    pub(crate) fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let state = self.replica.lock();
        state.epochs.at(offset).filter(|_| offset < state.watermarks.end).unwrap_or(state.leader_epoch(self.term))
    }

    /// The last epoch up to `epoch`, and the offset at which it ended.
    pub(crate) fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.replica.lock();
        let (epoch, end) = state.epochs.end_of(epoch, state.leader_epoch(self.term), state.watermarks.end)?;
        Some((epoch, end.max(state.watermarks.start)))
    }

    /// Notifies `waiter` once the watermarks are no longer `seen`, or the partition is gone.
    pub(crate) fn notify_on_change(&self, seen: Watermarks, waiter: &Arc<Notify>) {
        self.replica.notify_on_change(seen, waiter);
    }

    /// Queues one sound batch at once, so batches land in the order of the calls. The future gives its base offset.
    pub(crate) fn append(
        &self,
        batch: Bytes,
        verified: Option<Verified>,
    ) -> impl Future<Output = Result<Offset, ErrorCode>> + Send + use<> {
        let mut appends = Appends::default();
        let outcomes = (!self.lane.log().is_full()).then(|| {
            appends.push_verified(self, batch, Durability::Synced, verified);
            appends.submit(clock::unix_ms())
        });
        async move {
            let outcome = outcomes.ok_or(AppendError::DiskFull)?.await.pop().ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            Ok(outcome?.base_offset)
        }
    }

    /// Deletes the records below `offset`, and gives the start that results.
    pub(crate) async fn trim_before(&self, offset: Offset) -> Result<Offset, ErrorCode> {
        if offset > self.watermarks().start {
            self.lane.trim(vec![(self.replica.key, offset)], Durability::Synced).await?;
        }
        // A replica that was sealed meanwhile stays as it was.
        let Watermarks { start, end, .. } = self.watermarks();
        if start < offset.min(end) { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) } else { Ok(start) }
    }

    /// Where the batches from the one that holds `from` lie, up to `below` or `bytes_max`. The first may be larger.
    pub(crate) async fn locate(
        &self,
        from: Offset,
        below: Offset,
        bytes_max: usize,
    ) -> Result<Vec<Located>, ErrorCode> {
        let key = self.replica.key;
        if let Some(located) = self.lane.log().try_locate(key, from.0, below.0, bytes_max) {
            return Ok(located);
        }
        let log = self.lane.log().clone();
        blocking::run(move || log.locate(key, from.0, below.0, bytes_max)).await.map_err(storage_error)
    }

    /// Whole batches from the one that holds `from`, up to `bytes_max` but at least one. Empty at the end.
    pub(crate) async fn read(&self, from: Offset, bytes_max: usize) -> Result<Bytes, ErrorCode> {
        let located = self.locate(from, self.watermarks().end, bytes_max).await?;
        let mut bytes = BytesMut::new();
        if anabranch_log::try_read(&located, &mut bytes) {
            return Ok(bytes.freeze());
        }
        blocking::run(move || anabranch_log::read(&located, &mut bytes).map(|()| bytes.freeze()).map_err(storage_error))
            .await
    }
}
