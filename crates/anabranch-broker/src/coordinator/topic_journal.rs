//! The [`Journal`] of a running broker: an internal topic.

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset, TopicId};
use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::watch;

use super::journal::Commit;
use super::{Journal, Tenure};
use crate::lane::Verified;
use crate::metadata::Image;
use crate::partitions::{Partition, Partitions};

pub(crate) struct TopicJournal {
    pub(crate) topic: &'static str,
    pub(crate) image: watch::Receiver<Arc<Image>>,
    pub(crate) partitions: Arc<Partitions>,
}

impl TopicJournal {
    fn leader(&self, index: i32) -> Result<(TopicId, Partition), ErrorCode> {
        let topic = self.image.borrow().topic(self.topic).cloned().ok_or(ErrorCode::NOT_COORDINATOR)?;
        Ok((topic.id, self.partitions.leader(&topic, index).map_err(for_client)?))
    }
}

impl Journal for TopicJournal {
    fn partition_count(&self) -> Option<i32> {
        self.image.borrow().topic(self.topic).map(|topic| topic.partition_count())
    }

    fn tenure(&self, partition: i32) -> Result<Tenure, ErrorCode> {
        let (topic, partition) = self.leader(partition)?;
        let watermarks = partition.watermarks();
        Ok(Tenure { topic, epoch: partition.leader_epoch(), offsets: watermarks.start..watermarks.end })
    }

    fn read(&self, partition: i32, offset: Offset, bytes_max: usize) -> BoxFuture<'static, Result<Bytes, ErrorCode>> {
        let leader = self.leader(partition);
        async move { leader?.1.read(offset, bytes_max).await.map_err(for_client) }.boxed()
    }

    fn append(&self, partition: i32, epoch: LeaderEpoch, batch: Bytes, verified: Option<Verified>) -> Commit {
        match self.leader(partition) {
            Ok((_, leader)) if leader.leader_epoch() == epoch => {
                leader.append(batch, verified).map_ok(drop).map_err(for_client).boxed()
            }
            _ => ready(Err(ErrorCode::NOT_COORDINATOR)).boxed(),
        }
    }
}

/// Either code has a client look for its coordinator again and retry.
fn for_client(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}
