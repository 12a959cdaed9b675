//! What a coordinator needs of its internal topic.
//!
//! **Invariant:** every error is already the one that a coordinator's client should get.

use std::ops::Range;

use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset, TopicId};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::lane::Verified;

/// The outcome of an append. After an error, the batch may or may not be in the log.
pub(super) type Commit = BoxFuture<'static, Result<(), ErrorCode>>;

/// This node's leadership of a partition.
#[derive(Clone, Debug)]
pub(crate) struct Tenure {
    /// Epochs start over if the topic is deleted and made again.
    pub(crate) topic: TopicId,
    pub(crate) epoch: LeaderEpoch,
    /// What has committed, which includes all that an earlier epoch will ever commit.
    pub(crate) offsets: Range<Offset>,
}

impl Tenure {
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        (self.topic, self.epoch) == (earlier.topic, earlier.epoch)
    }
}

pub(crate) trait Journal: Send + Sync + 'static {
    /// `None` until the topic exists.
    fn partition_count(&self) -> Option<i32>;

    /// Fails with `NOT_COORDINATOR` if this node does not lead the partition.
    fn tenure(&self, partition: i32) -> Result<Tenure, ErrorCode>;

    /// Whole batches, from the one that holds `offset`. The first comes whatever its size.
    fn read(&self, partition: i32, offset: Offset, bytes_max: usize) -> BoxFuture<'static, Result<Bytes, ErrorCode>>;

    /// Queues a batch behind those of earlier calls, to be written only within `epoch`.
    ///
    /// A batch that is refused has failed by the time this returns. Any other commits only if all that were accepted
    /// before it do. The exception is a batch of a transaction, which may yet be fenced: no record may build on one.
    fn append(&self, partition: i32, epoch: LeaderEpoch, batch: Bytes, verified: Option<Verified>) -> Commit;
}
