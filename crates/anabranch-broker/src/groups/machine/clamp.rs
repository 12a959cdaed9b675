//! Takes committed offsets back when their partitions are cut, so that no group passes over the records that come next.

use std::collections::BTreeMap;

use anabranch_protocol::{LeaderEpoch, Offset};

use super::GroupMachine;
use crate::groups::Step;
use crate::groups::record::{CommittedOffset, OffsetKey, Record};

impl GroupMachine {
    /// `limits` has the highest offset for each partition of some topics. What open transactions have written for those
    /// will not count, and epochs are dropped, since a partition that is copied anew has others.
    pub(crate) fn clamp(&self, limits: &BTreeMap<String, Vec<i64>>, step: &mut Step) {
        let limit = |topic: &str, partition: i32| limits.get(topic)?.get(partition as usize).copied().map(Offset);
        for (id, group) in &self.groups {
            self.remove_pending(id, step, |topic, at| {
                limit(topic, at).is_some() && group.offsets.get(topic, at).is_none()
            });
            for (topic, partition, committed) in group.offsets.iter() {
                let Some(limit) = limit(topic, partition) else { continue };
                let is_sound = committed.offset <= limit && committed.leader_epoch == LeaderEpoch::NONE;
                if !is_sound || self.pending.holds(id, topic, partition) {
                    let key = OffsetKey { group: id.to_string(), topic: topic.to_owned(), partition };
                    let (offset, leader_epoch) = (committed.offset.min(limit), LeaderEpoch::NONE);
                    step.write(Record::Offset(
                        key,
                        Some(CommittedOffset { offset, leader_epoch, ..committed.clone() }),
                    ));
                }
            }
        }
    }
}
