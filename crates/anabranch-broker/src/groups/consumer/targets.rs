//! When a group needs a new assignment, and what its assignor is given.
//!
//! **Invariant:** after an assignment, each partition of a subscribed topic is in the target of exactly one subscriber.

use std::sync::Arc;

use foldhash::HashMap;

use super::assignors::{self, Problem, Subscriber};
use super::holding::Partitions;
use super::record::{AssignmentEpoch, GroupEpoch};
use super::{Consumer, FIRST_EPOCH};
use crate::config::Assignor;
use crate::coordinator::Now;
use crate::metadata::{Image, Topic};

impl Consumer {
    /// The one that most members ask for. The order of `group.consumer.assignors` breaks a tie.
    pub(super) fn assignor(&self, image: &Image) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members.iter().filter(|(_, it)| it.profile.assignor.as_deref() == Some(assignor.name())).count()
        };
        image.settings().group_consumer_assignors.iter().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    pub(super) fn raise_epoch(&mut self, image: &Image) {
        let epoch = self.epoch.epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
        self.epoch = GroupEpoch { epoch, topics_hash: self.hash_topics(image) };
        self.topics_checked_at = Some(image.version());
    }

    /// Raises the epoch if a subscribed topic has appeared, grown, gone or been replaced.
    pub(super) fn follow_topics(&mut self, image: &Image) {
        let is_checked = self.topics_checked_at.replace(image.version()) == Some(image.version());
        if !is_checked && self.hash_topics(image) != self.epoch.topics_hash {
            self.raise_epoch(image);
        }
    }

    /// It is stored, so it must come out the same in every process and release. Without topics it is 0.
    fn hash_topics(&self, image: &Image) -> i64 {
        let words = self.topics(image).flat_map(|topic| {
            let (high, low) = topic.id.0.as_u64_pair();
            [high, low, topic.lanes.len() as u64]
        });
        words.fold(0_u64, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)) as i64
    }

    fn topics<'a>(&'a self, image: &'a Image) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.members.subscribed_topics().filter_map(|name| image.topic(name))
    }

    /// Members that arrive together share an assignment. A lone member has nobody to wait for.
    pub(super) fn is_assignment_due(&self, image: &Image, now: Now) -> bool {
        let age_ms = now.unix_ms.saturating_sub(self.assignment.assigned_at_ms);
        let is_recent = || (0..image.group_settings(&self.id).assignment_interval_ms.into()).contains(&age_ms);
        self.is_assigning() && (self.members.len() == 1 || !is_recent())
    }

    pub(super) fn assign(&mut self, image: &Image, now: Now) {
        let topics: Vec<_> = self.topics(image).cloned().collect();
        let (ids, problem) = self.pose(&topics);
        let shares = match self.assignor(image) {
            Assignor::Uniform => assignors::uniform(&problem),
            Assignor::Range => assignors::range(&problem),
        };
        for (member_id, share) in ids.iter().zip(shares) {
            let target: Partitions = share.into_iter().map(|(topic, index)| (topics[topic].id, index as i32)).collect();
            if self.members.get(member_id).is_some_and(|member| member.target != target) {
                self.members.set_target(member_id, target);
            }
        }
        tracing::debug!(group = ?self.id, epoch = self.epoch.epoch, members = ids.len(), "assigned");
        self.assignment = AssignmentEpoch { epoch: self.epoch.epoch, assigned_at_ms: now.unix_ms };
    }

    /// Numbers the members and topics. Static members come first, in an order that outlasts their restarts.
    fn pose(&self, topics: &[Arc<Topic>]) -> (Vec<String>, Problem) {
        let by_name: HashMap<_, _> = topics.iter().enumerate().map(|(number, it)| (&*it.name, number)).collect();
        let by_id: HashMap<_, _> = topics.iter().enumerate().map(|(number, it)| (it.id, number)).collect();
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|&(_, it)| (it.profile.instance_id.is_none(), it.profile.instance_id.as_deref()));

        let mut problem = Problem { sizes: topics.iter().map(|it| it.lanes.len()).collect(), ..Problem::default() };
        let mut known = HashMap::default();
        for &(_, member) in &members {
            let profile = &member.profile;
            let subscription = *known.entry((&profile.named_topics, &profile.matched_topics)).or_insert_with(|| {
                let mut topics: Vec<_> = profile.topics().filter_map(|it| by_name.get(it.as_str()).copied()).collect();
                topics.sort_unstable();
                topics.dedup();
                problem.subscriptions.push(topics);
                problem.subscriptions.len() - 1
            });
            let previous = member.target.iter().filter_map(|(id, index)| Some((*by_id.get(id)?, *index as usize)));
            problem.members.push(Subscriber { subscription, previous: previous.collect() });
        }
        (members.into_iter().map(|(id, _)| id.clone()).collect(), problem)
    }
}
