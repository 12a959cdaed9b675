//! The [`Journal`] of a running broker: an internal topic.

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::watch;

use super::journal::Commit;
use super::{Journal, Tenure};
use crate::lane::Verified;
use crate::metadata::{Image, Topic};
use crate::partitions::{Partition, Partitions};

pub(crate) struct TopicJournal {
    pub(crate) topic: &'static str,
    pub(crate) image: watch::Receiver<Arc<Image>>,
    pub(crate) partitions: Arc<Partitions>,
}

impl TopicJournal {
    fn leader(&self, index: i32) -> Result<(Arc<Topic>, Partition), ErrorCode> {
        let topic = self.image.borrow().topic(self.topic).cloned().ok_or(ErrorCode::NOT_COORDINATOR)?;
        let partition = self.partitions.leader(&topic, index).map_err(for_client)?;
        Ok((topic, partition))
    }
}

impl Journal for TopicJournal {
    fn partition_count(&self) -> Option<i32> {
        self.image.borrow().topic(self.topic).map(|topic| topic.partition_count())
    }

    fn tenure(&self, partition: i32) -> Result<Tenure, ErrorCode> {
        let (topic, partition) = self.leader(partition)?;
        let watermarks = partition.watermarks();
        Ok(Tenure { topic: topic.id, epoch: partition.leader_epoch(), offsets: watermarks.start..watermarks.end })
    }

    fn read(&self, partition: i32, offset: Offset, bytes_max: usize) -> BoxFuture<'static, Result<Bytes, ErrorCode>> {
        let leader = self.leader(partition);
        async move { leader?.1.read(offset, bytes_max).await.map_err(for_client) }.boxed()
    }

    fn append(&self, partition: i32, epoch: LeaderEpoch, batch: Bytes, verified: Option<Verified>) -> Commit {
        let queue = || {
            let (topic, leader) = self.leader(partition)?;
            if leader.leader_epoch() != epoch {
                return Err(ErrorCode::NOT_COORDINATOR);
            }
            let image = self.image.borrow().clone();
            let quorum = leader.quorum(&image, &topic, partition).map_err(for_client)?;
            Ok((leader.append(batch, verified), quorum))
        };
        let (committed, quorum) = match queue() {
            Ok(queued) => queued,
            Err(error) => return ready(Err(error)).boxed(),
        };
        let stored = async move {
            committed.await?;
            if let Some(quorum) = quorum { quorum.reached().await } else { Ok(()) }
        };
        stored.map_err(for_client).boxed()
    }
}

/// Either code has a client look for its coordinator again and retry.
fn for_client(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}
