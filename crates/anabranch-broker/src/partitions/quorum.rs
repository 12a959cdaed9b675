//! Honours `min.insync.replicas`. Whatever it says, a write needs a majority of its lane.

use anabranch_protocol::ErrorCode;

use super::Partition;
use crate::metadata::{Image, Topic};
use crate::replication::Shortfall;

/// A demand for more copies of a write than a majority has.
pub(crate) struct Quorum {
    partition: Partition,
    copies: usize,
}

impl Partition {
    /// What a write to this partition, which is `index` of `topic`, must wait for once it has committed. It fails if too
    /// few replicas are in sync to begin one.
    pub(crate) fn quorum(&self, image: &Image, topic: &Topic, index: i32) -> Result<Option<Quorum>, ErrorCode> {
        let wanted = topic.settings.min_insync_replicas;
        let lane = (wanted > 1).then(|| image.lanes().get(&topic.lane(index)?)).flatten();
        let replicas = lane.map_or(1, |lane| lane.holders().filter(|node| !lane.joining.contains(node)).count());
        let copies = wanted.min(replicas);
        if copies <= 1 || copies <= self.lane.group().majority() {
            return Ok(None);
        }
        if self.lane.group().in_sync().len() < copies {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        Ok(Some(Quorum { partition: self.clone(), copies }))
    }
}

impl Quorum {
    /// Resolves once enough replicas hold all that had committed at the call.
    pub(crate) fn reached(&self) -> impl Future<Output = Result<(), ErrorCode>> + Send + use<> {
        let held = self.partition.lane.group().held_by(self.partition.term, self.copies);
        async move {
            held.await.map_err(|shortfall| match shortfall {
                Shortfall::NotLeader => ErrorCode::NOT_LEADER_OR_FOLLOWER,
                Shortfall::TooFewInSync => ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            })
        }
    }
}
