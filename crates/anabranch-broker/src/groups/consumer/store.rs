//! Writes what has changed in a consumer group, and builds the group again from its records.
//!
//! **Invariant:** loading depends on nothing but the last record of each key, so compaction cannot change its result.
//! **Invariant:** a very large step is written in several batches, and may be cut between them. So an epoch is written
//! before the changes that raised it, an assignment epoch after its targets, and a new group's epoch last of all.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Consumer;
use super::holding::{Grants, Holding, Progress, by_topic};
use super::members::{Member, Part};
use super::record::{
    AssignmentEpoch, ConsumerRecord, GroupEpoch, MemberKey, Profile, StoredHolding, StoredPartitions, StoredTarget,
};
use crate::groups::Step;
use crate::groups::record::{GroupKey, Record};

/// The records of one group, while its partition loads.
#[derive(Default)]
pub(in crate::groups) struct Loading {
    epoch: Option<GroupEpoch>,
    assignment: Option<AssignmentEpoch>,
    profiles: BTreeMap<String, Box<Profile>>,
    targets: BTreeMap<String, StoredTarget>,
    holdings: BTreeMap<String, StoredHolding>,
}

impl Loading {
    pub(in crate::groups) fn replay(&mut self, record: ConsumerRecord) {
        fn set<V>(values: &mut BTreeMap<String, V>, key: MemberKey, value: Option<V>) {
            match value {
                Some(value) => values.insert(key.member, value),
                None => values.remove(&key.member),
            };
        }
        match record {
            ConsumerRecord::Epoch(_, epoch) => self.epoch = epoch,
            ConsumerRecord::AssignmentEpoch(_, assignment) => self.assignment = assignment,
            ConsumerRecord::Profile(key, profile) => set(&mut self.profiles, key, profile),
            ConsumerRecord::Target(key, target) => set(&mut self.targets, key, target),
            ConsumerRecord::Holding(key, holding) => set(&mut self.holdings, key, holding),
        }
    }

    pub(in crate::groups) fn is_empty(&self) -> bool {
        let has_no_members = self.profiles.is_empty() && self.targets.is_empty() && self.holdings.is_empty();
        self.epoch.is_none() && self.assignment.is_none() && has_no_members
    }

    /// The group, if it exists. Records that a cut step left without their group or member are removed.
    pub(in crate::groups) fn finish(mut self, id: &str, step: &mut Step) -> Option<Consumer> {
        let mut group = Consumer::new(id.to_owned());
        for (member_id, mut profile) in self.profiles {
            for protocol in profile.classic.iter_mut().flat_map(|terms| &mut terms.protocols) {
                // A slice would keep the whole batch alive.
                protocol.metadata = Bytes::copy_from_slice(&protocol.metadata);
            }
            let target = self.targets.remove(&member_id).map(|target| read_grants(target.topics, 0).into_keys());
            let member = Member {
                profile: *profile,
                target: target.into_iter().flatten().collect(),
                holding: self.holdings.remove(&member_id).map(read_holding).unwrap_or_default(),
                ..Member::default()
            };
            group.members.insert(&member_id, member);
        }
        group.members.take_unsaved();
        self.targets.keys().for_each(|member_id| group.members.mark_unsaved(Part::Target, member_id));
        self.holdings.keys().for_each(|member_id| group.members.mark_unsaved(Part::Holding, member_id));
        let Some(epoch) = self.epoch else {
            group.erase(step);
            return None;
        };
        group.saved = Some((epoch.clone(), self.assignment.clone().unwrap_or_default()));
        group.epoch = epoch;
        group.assignment = self.assignment.unwrap_or(group.assignment);
        group.save(step);
        Some(group)
    }
}

impl Consumer {
    /// Every step that changes the group ends with this.
    pub(super) fn save(&mut self, step: &mut Step) {
        let saved = self.saved.replace((self.epoch.clone(), self.assignment.clone()));
        let epoch = || Record::Consumer(ConsumerRecord::Epoch(self.key(), Some(self.epoch.clone())));
        if saved.as_ref().is_some_and(|(saved, _)| *saved != self.epoch) {
            step.write(epoch());
        }
        let founding = saved.is_none().then(epoch);
        self.save_members(step);
        if saved.is_none_or(|(_, saved)| saved != self.assignment) {
            step.write(Record::Consumer(ConsumerRecord::AssignmentEpoch(self.key(), Some(self.assignment.clone()))));
        }
        if let Some(founding) = founding {
            step.write(founding);
        }
    }

    /// Removes all of its records, starting with the one by which it exists.
    pub(in crate::groups) fn erase(&mut self, step: &mut Step) {
        self.erase_epochs(step);
        for member_id in self.members.ids_where(|_| true) {
            self.members.remove(&member_id);
        }
        self.save_members(step);
    }

    /// That is all that is stored of a group without members.
    pub(in crate::groups) fn erase_epochs(&self, step: &mut Step) {
        step.write(Record::Consumer(ConsumerRecord::Epoch(self.key(), None)));
        step.write(Record::Consumer(ConsumerRecord::AssignmentEpoch(self.key(), None)));
    }

    fn save_members(&mut self, step: &mut Step) {
        for (part, member_id) in self.members.take_unsaved() {
            let member = self.members.get(&member_id);
            let key = MemberKey { group: self.id.clone(), member: member_id };
            step.write(Record::Consumer(match part {
                Part::Profile => ConsumerRecord::Profile(key, member.map(|member| Box::new(member.profile.clone()))),
                Part::Target => ConsumerRecord::Target(key, member.map(stored_target)),
                Part::Holding => ConsumerRecord::Holding(key, member.map(|member| stored_holding(&member.holding))),
            }));
        }
    }

    fn key(&self) -> GroupKey {
        GroupKey { group: self.id.clone() }
    }
}

fn stored_target(member: &Member) -> StoredTarget {
    let store = |(topic_id, partitions)| StoredPartitions { topic_id, partitions, epochs: None };
    StoredTarget { topics: by_topic(&member.target).into_iter().map(store).collect() }
}

fn stored_holding(holding: &Holding) -> StoredHolding {
    let store = |grants: &Grants| {
        let mut epochs = grants.values().copied();
        let topics = by_topic(grants.keys()).into_iter().map(|(topic_id, partitions)| {
            let epochs = Some(epochs.by_ref().take(partitions.len()).collect());
            StoredPartitions { topic_id, partitions, epochs }
        });
        topics.collect::<Vec<_>>()
    };
    StoredHolding {
        epoch: holding.epoch,
        previous_epoch: holding.previous_epoch,
        state: holding.progress as i8,
        assigned: store(&holding.assigned),
        revoking: store(&holding.revoking),
    }
}

fn read_holding(stored: StoredHolding) -> Holding {
    let known = [Progress::Settled, Progress::Revoking].into_iter().find(|progress| *progress as i8 == stored.state);
    Holding {
        epoch: stored.epoch,
        previous_epoch: stored.previous_epoch,
        progress: known.unwrap_or(Progress::Waiting),
        assigned: read_grants(stored.assigned, stored.epoch),
        revoking: read_grants(stored.revoking, stored.epoch),
    }
}

fn read_grants(topics: Vec<StoredPartitions>, default_epoch: i32) -> Grants {
    let grants = topics.into_iter().flat_map(|StoredPartitions { topic_id, partitions, epochs }| {
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(default_epoch));
        partitions.into_iter().map(move |index| (topic_id, index)).zip(epochs)
    });
    grants.collect()
}
