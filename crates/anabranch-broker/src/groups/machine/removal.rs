//! The ways in which offsets and groups go: on request, by age, and with their topic.
//!
//! **Invariant:** a group's tombstone follows those of all its offsets, so a log cut anywhere leaves no orphans.

use anabranch_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use anabranch_protocol::{ErrorCode, TopicId};
use foldhash::HashSet;

use super::{Group, GroupMachine};
use crate::groups::classic::Ageing;
use crate::groups::membership::Membership;
use crate::groups::record::{CommittedOffset, GroupKey, NO_TIME, OffsetKey, Record};
use crate::groups::{GroupState, Step};

impl GroupMachine {
    /// Gives one code for each topic, which holds for all its partitions.
    pub(crate) fn delete_offsets(
        &self,
        id: &str,
        topics: &[OffsetDeleteRequestTopic],
        step: &mut Step,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let group = self.groups.get(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        group.membership.admit_offset_delete()?;
        let mut doomed = HashSet::default();
        let mut results = Vec::new();
        for topic in topics {
            if group.membership.is_subscribed_to(&topic.name) {
                results.push(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
            } else {
                doomed
                    .extend(topic.partitions.iter().map(|partition| (topic.name.as_str(), partition.partition_index)));
                results.push(ErrorCode::NONE);
            }
        }
        remove_offsets(id, group, step, |topic, partition, _| doomed.contains(&(topic, partition)));
        self.remove_pending(id, step, |topic, partition| doomed.contains(&(topic, partition)));
        Ok(results)
    }

    pub(crate) fn delete_group(&self, id: &str, step: &mut Step) -> ErrorCode {
        match self.groups.get(id) {
            None => ErrorCode::GROUP_ID_NOT_FOUND,
            Some(group) if group.membership.state() != GroupState::Empty => ErrorCode::NON_EMPTY_GROUP,
            Some(group) => {
                remove_offsets(id, group, step, |_, _, _| true);
                self.remove_pending(id, step, |_, _| true);
                remove_group(id, group, step);
                ErrorCode::NONE
            }
        }
    }

    /// Removes the offsets that are past their retention, and the groups that are left with nothing.
    pub(crate) fn expire(&self, step: &mut Step) {
        let now_ms = step.now.unix_ms;
        for (id, group) in &self.groups {
            let Some(ageing) = group.membership.ageing() else { continue };
            let expires_at_ms = |committed: &CommittedOffset| match ageing {
                _ if committed.expires_at_ms != NO_TIME => committed.expires_at_ms,
                Ageing::SinceCommit => committed.committed_at_ms.saturating_add(self.rules.offset_retention_ms),
                Ageing::SinceCommitOr(since_ms) => {
                    since_ms.max(committed.committed_at_ms).saturating_add(self.rules.offset_retention_ms)
                }
                Ageing::Since(since_ms) => since_ms.saturating_add(self.rules.offset_retention_ms),
            };
            let kept = remove_offsets(id, group, step, |topic, partition, committed| {
                // A tombstone would also undo what an open transaction has written since.
                expires_at_ms(committed) <= now_ms
                    && !group.membership.is_subscribed_to(topic)
                    && !self.pending.holds(id, topic, partition)
            });
            if kept == 0 && group.membership.is_abandoned() {
                remove_group(id, group, step);
            }
        }
    }

    /// Removes the offsets of deleted topics. `is_deleted` gets the id under which an offset was committed, if known.
    pub(crate) fn forget_topics(&self, is_deleted: impl Fn(&str, Option<TopicId>) -> bool, step: &mut Step) {
        for (id, group) in &self.groups {
            remove_offsets(id, group, step, |topic, _, committed| is_deleted(topic, committed.topic_id.known()));
        }
    }

    /// Keeps offsets that open transactions have written from coming to count.
    pub(super) fn remove_pending(&self, id: &str, step: &mut Step, is_doomed: impl Fn(&str, i32) -> bool) {
        for (topic, partition) in self.pending.of_group(id).filter(|(topic, partition)| is_doomed(topic, *partition)) {
            let key = OffsetKey { group: id.to_owned(), topic: topic.clone(), partition: *partition };
            step.write(Record::Offset(key, None));
        }
    }
}

/// Returns how many offsets are kept.
fn remove_offsets(
    id: &str,
    group: &Group,
    step: &mut Step,
    is_doomed: impl Fn(&str, i32, &CommittedOffset) -> bool,
) -> usize {
    let mut kept = 0;
    for (topic, partition, committed) in group.offsets.iter() {
        if is_doomed(topic, partition, committed) {
            step.write(Record::Offset(OffsetKey { group: id.to_owned(), topic: topic.to_owned(), partition }, None));
        } else {
            kept += 1;
        }
    }
    kept
}

/// The last record removes what the group's offsets made of it while loading, whichever its protocol.
fn remove_group(id: &str, group: &Group, step: &mut Step) {
    tracing::info!(group = ?id, "removing a group");
    if let Membership::Consumer(consumer) = &group.membership {
        consumer.erase_epochs(step);
    }
    step.write(Record::Group(GroupKey { group: id.to_owned() }, None));
}
