//! Takes the offsets that a shadow link copies from its source.
//!
//! They are planned in one step and written in a later one, and in between the caller learns the newest metadata. So a
//! commit that follows a failover is never undone: one before the plan means that the failover is known at the write,
//! and one after it has changed what the plan saw.
//!
//! **Invariant:** nothing is written to a group that has members, or for a topic that no longer follows its source.

use anabranch_protocol::messages::OffsetCommitRequest;
use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use prost::Message;

use super::GroupMachine;
use crate::groups::Step;
use crate::groups::record::CommittedOffset;
use crate::metadata::Image;
use crate::stored::StoredTopicId;

/// What one group has committed at a source. A field number keeps its meaning for ever.
#[derive(Clone, Message)]
pub(crate) struct GroupCopy {
    #[prost(string, tag = 1)]
    pub(crate) group: String,
    #[prost(message, repeated, tag = 2)]
    pub(crate) offsets: Vec<OffsetCopy>,
}

#[derive(Clone, Message)]
pub(crate) struct OffsetCopy {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: StoredTopicId,
    /// That of the shadow topic for which it was read.
    #[prost(uint64, tag = 2)]
    pub(crate) generation: u64,
    #[prost(int32, tag = 3)]
    pub(crate) partition: i32,
    #[prost(int64, tag = 4)]
    pub(crate) offset: i64,
    #[prost(string, tag = 5)]
    pub(crate) metadata: String,
}

impl OffsetCopy {
    /// `None` unless it is still the copy for which the offset was read.
    fn topic_name<'a>(&self, image: &'a Image) -> Option<&'a str> {
        image.shadows().topic(self.topic.get()).filter(|it| it.is_following() && it.generation == self.generation)?;
        image.topic_by_id(self.topic.get()).map(|topic| &*topic.name)
    }
}

/// The offsets that differ, each with what it is to replace.
pub(in crate::groups) struct CopyPlan {
    pub(in crate::groups) group: String,
    pub(in crate::groups) changes: Vec<(OffsetCopy, Option<CommittedOffset>)>,
}

impl GroupMachine {
    pub(in crate::groups) fn plan_copy(&self, GroupCopy { group, offsets }: GroupCopy, step: &Step) -> CopyPlan {
        // An offset that stands still at the source must not expire here.
        let (image, fresh_from_ms) = (self.rules.image(), step.now.unix_ms - self.rules.offset_retention_ms / 2);
        let change = |copy: OffsetCopy| {
            let stored = self.stored(&group, copy.topic_name(&image)?, copy.partition);
            let is_same = stored.is_some_and(|it| {
                (it.offset.0, it.leader_epoch, it.topic_id) == (copy.offset, LeaderEpoch::NONE, copy.topic.get())
                    && it.metadata == copy.metadata
                    && it.committed_at_ms >= fresh_from_ms
            });
            (!is_same).then(|| (copy, stored.cloned()))
        };
        let changes = offsets.into_iter().filter_map(change).collect();
        CopyPlan { group, changes }
    }

    /// A group that is in use gives `NON_EMPTY_GROUP`.
    pub(in crate::groups) fn copy(&mut self, plan: CopyPlan, step: &mut Step) -> Result<(), ErrorCode> {
        let (image, CopyPlan { group, changes }) = (self.rules.image(), plan);
        let has_members = self.groups.get(&group).is_some_and(|group| !group.membership.is_abandoned());
        let mut topics = Vec::new();
        for (copy, seen) in changes {
            let Some(name) = copy.topic_name(&image) else { continue };
            let has_moved = self.stored(&group, name, copy.partition) != seen.as_ref();
            if has_members || has_moved || self.pending.holds(&group, name, copy.partition) {
                return Err(ErrorCode::NON_EMPTY_GROUP);
            }
            // The source's epochs mean nothing here, and one above this cluster's would stall a consumer.
            let partitions = vec![OffsetCommitRequestPartition {
                partition_index: copy.partition,
                committed_offset: Offset(copy.offset),
                committed_leader_epoch: LeaderEpoch::NONE,
                committed_metadata: Some(copy.metadata),
            }];
            topics.push(OffsetCommitRequestTopic { name: name.into(), topic_id: copy.topic.get(), partitions });
        }
        let codes = self.commit(OffsetCommitRequest { group_id: group, topics, ..Default::default() }, true, step)?;
        codes.into_iter().try_for_each(ErrorCode::into_result)
    }

    fn stored(&self, group: &str, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.groups.get(group)?.offsets.get(topic, partition)
    }
}
