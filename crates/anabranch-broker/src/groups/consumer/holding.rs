//! The partitions that one member holds, and the steps by which it moves towards its target.
//!
//! ```text
//! Settled --the target lacks some--> Revoking --it says that it let go--> Waiting --all are free--> Settled
//! ```
//!
//! **Invariant:** a member holds a partition from the step that tells it so until it says that it has let go, and is
//! given only what nobody else holds.
//! **Invariant:** a member's epoch does not rise while it has something to give up.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::TopicId;

pub(super) type Partition = (TopicId, i32);
pub(super) type Partitions = BTreeSet<Partition>;
/// Each partition with the epoch at which the member was given it.
pub(super) type Grants = BTreeMap<Partition, i32>;

/// Numbered as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Settled = 0,
    Revoking = 1,
    /// Others still hold part of its target.
    Waiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Holding {
    pub(super) epoch: i32,
    /// What the member still goes by if the last change did not reach it.
    pub(super) previous_epoch: i32,
    pub(super) progress: Progress,
    pub(super) assigned: Grants,
    pub(super) revoking: Grants,
}

impl Holding {
    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn held_since(&self, partition: &Partition) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    pub(super) fn is_settled_at(&self, assignment_epoch: i32) -> bool {
        self.progress == Progress::Settled && self.epoch == assignment_epoch
    }

    /// The next step, if one can be taken. `owned` is what the member says that it has, if it said so.
    pub(super) fn advance(
        &self,
        target: &Partitions,
        assignment_epoch: i32,
        owned: Option<&Partitions>,
        is_free: impl Fn(&Partition) -> bool,
    ) -> Option<Self> {
        let may_own = |grants: &Grants| grants.keys().any(|held| owned.is_none_or(|owned| owned.contains(held)));
        if self.is_settled_at(assignment_epoch) || may_own(&self.revoking) {
            return None;
        }
        let (assigned, revoking): (Grants, Grants) = self.assigned.iter().partition(|(held, _)| target.contains(*held));
        let mut next = Self { previous_epoch: self.epoch, assigned, ..Self::default() };
        if may_own(&revoking) {
            return Some(Self { epoch: self.epoch, progress: Progress::Revoking, revoking, ..next });
        }
        next.epoch = assignment_epoch;
        for partition in target.iter().filter(|partition| !self.assigned.contains_key(*partition)) {
            if is_free(partition) {
                next.assigned.insert(*partition, assignment_epoch);
            } else {
                next.progress = Progress::Waiting;
            }
        }
        ((next.epoch, next.progress, &next.assigned) != (self.epoch, self.progress, &self.assigned)).then_some(next)
    }
}

/// Gathers sorted partitions under their topics.
pub(super) fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for &(topic, index) in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == topic => indexes.push(index),
            _ => topics.push((topic, vec![index])),
        }
    }
    topics
}
