//! The membership of one group under the consumer protocol (KIP-848), in which the broker assigns the partitions.
//!
//! A change of members, subscriptions or topics raises the group's epoch. A later heartbeat works out each member's
//! target for that epoch, and each member then moves towards its own, one heartbeat at a time. Nobody waits for a
//! round of the whole group.
//!
//! **Invariant:** no partition is given to a member while another holds it.
//! **Invariant:** a step that changes the group also writes the change, so a restart costs no rebalance.
//! **Invariant:** `wake_at` is no later than any deadline. It may be earlier, so a heartbeat need not move it.

mod admission;
mod assignors;
mod classic_members;
mod heartbeat;
mod holding;
mod members;
mod migration;
mod record;
mod store;
mod targets;

use std::time::Instant;

use anabranch_protocol::messages::consumer_group_describe_response as described;
use anabranch_protocol::{ErrorCode, TopicId};

pub(crate) use self::heartbeat::{Heartbeat, Matches, Refusal};
use self::holding::{Partition, Progress, by_topic};
use self::members::{Member, Members};
use self::record::{AssignmentEpoch, GroupEpoch};
pub(super) use self::record::{ClassicProtocol, ClassicTerms, ConsumerRecord, Profile};
pub(super) use self::store::Loading;
use super::classic::{Ageing, millis};
use super::membership::Committer;
use super::{GroupState, Step};
use crate::metadata::Image;

/// On the wire, 0 is the epoch of a member that is not in the group yet.
const FIRST_EPOCH: i32 = 1;

pub(super) struct Consumer {
    id: String,
    epoch: GroupEpoch,
    assignment: AssignmentEpoch,
    /// The two epochs as they were last written, if they ever were.
    saved: Option<(GroupEpoch, AssignmentEpoch)>,
    members: Members,
    /// The version of the metadata in which the subscribed topics were last looked up.
    topics_checked_at: Option<u64>,
    wake_at: Option<Instant>,
}

impl Consumer {
    pub(super) fn new(id: String) -> Self {
        Self {
            id,
            epoch: GroupEpoch { epoch: FIRST_EPOCH, topics_hash: 0 },
            assignment: AssignmentEpoch { epoch: FIRST_EPOCH, assigned_at_ms: 0 },
            saved: None,
            members: Members::default(),
            topics_checked_at: None,
            wake_at: None,
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn state(&self) -> GroupState {
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.is_assigning() {
            GroupState::Assigning
        } else if self.members.iter().all(|(_, member)| member.holding.is_settled_at(self.assignment.epoch)) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    fn is_assigning(&self) -> bool {
        self.assignment.epoch != self.epoch.epoch
    }

    pub(super) fn member_count(&self) -> usize {
        self.members.len()
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.key_bytes() + self.members.size_bytes()
    }

    /// The key of each of a member's records repeats the id.
    fn key_bytes(&self) -> usize {
        self.id.len() * (1 + self.members.len())
    }

    pub(super) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.members.subscribe_to(topic)
    }

    pub(super) fn ageing(&self) -> Ageing {
        if self.members.is_empty() {
            Ageing::SinceCommitOr(self.assignment.assigned_at_ms)
        } else {
            Ageing::SinceCommit
        }
    }

    /// A member may commit under an older epoch for the partitions that it has held ever since.
    pub(super) fn admit_commit(
        &self,
        committer: &Committer,
        mut partitions: impl Iterator<Item = (TopicId, i32)>,
    ) -> Result<(), ErrorCode> {
        if committer.epoch < 0 && self.members.is_empty() {
            // An admin tool, or a consumer that assigns its own partitions.
            return Ok(());
        }
        let member = self.member(committer.member_id, None)?;
        if !member.is_classic() && !committer.knows_member_epochs {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let holding = &member.holding;
        let has_held = |partition| holding.held_since(&partition).is_some_and(|since| since <= committer.epoch);
        let is_current = committer.epoch == holding.epoch;
        if is_current || (committer.epoch < holding.epoch && partitions.all(has_held)) {
            Ok(())
        } else {
            Err(stale(member))
        }
    }

    pub(super) fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = self.member(member_id.unwrap_or_default(), None)?;
        if member.holding.epoch == epoch { Ok(()) } else { Err(stale(member)) }
    }

    pub(super) fn describe(&self, image: &Image) -> described::DescribedGroup {
        let members = self.members.iter().map(|(id, member)| described::Member {
            member_id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack_id.clone(),
            member_epoch: member.holding.epoch,
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            subscribed_topic_names: member.profile.named_topics.clone(),
            subscribed_topic_regex: Some(member.profile.regex.clone()),
            assignment: describe_partitions(member.holding.assigned.keys(), image),
            target_assignment: describe_partitions(&member.target, image),
            member_type: (!member.is_classic()).into(),
        });
        described::DescribedGroup {
            group_id: self.id.clone(),
            group_state: self.state().name().to_owned(),
            group_epoch: self.epoch.epoch,
            assignment_epoch: self.assignment.epoch,
            assignor_name: self.assignor(image).name().to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Gives each member a full session in which to find this coordinator, and its full time to revoke.
    pub(super) fn resume(&mut self, image: &Image, now: Instant) {
        for member_id in self.members.ids_where(|_| true) {
            self.renew_session(&member_id, image, now);
        }
        let is_revoking = |member: &Member| !member.is_classic() && member.holding.progress == Progress::Revoking;
        for member_id in self.members.ids_where(is_revoking) {
            self.expect_action(&member_id, now);
        }
    }

    pub(super) fn handle_timeout(&mut self, image: &Image, step: &mut Step) {
        let late = self.members.ids_where(|member| member.deadline().is_some_and(|at| at <= step.now.instant));
        for member_id in &late {
            tracing::info!(group = ?self.id, member = ?member_id, "removing a member that is silent, or slow to rebalance");
            self.members.remove(member_id);
        }
        if !late.is_empty() {
            self.note_departures(image, step);
        }
        self.wake_at = self.members.iter().filter_map(|(_, member)| member.deadline()).min();
    }

    /// Ends a step in which members were removed, with one new epoch for them all.
    fn note_departures(&mut self, image: &Image, step: &mut Step) {
        self.raise_epoch(image);
        if self.members.is_empty() {
            tracing::info!(group = ?self.id, epoch = self.epoch.epoch, "the group is empty");
            self.assignment = AssignmentEpoch { epoch: self.epoch.epoch, assigned_at_ms: step.now.unix_ms };
            self.wake_at = None;
        }
        self.save(step);
    }

    fn member(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        self.members.identify(member_id, instance_id)
    }

    fn renew_session(&mut self, member_id: &str, image: &Image, now: Instant) {
        let own_ms = self.members.get(member_id).and_then(|it| Some(it.profile.classic.as_ref()?.session_timeout_ms));
        let ends_at = now + millis(own_ms.unwrap_or_else(|| image.group_settings(&self.id).session_timeout_ms));
        if let Some(presence) = self.members.presence_mut(member_id) {
            presence.session_ends_at = Some(ends_at);
            self.wake_by(ends_at);
        }
    }

    /// Starts the member's rebalance timeout, unless it is running.
    fn expect_action(&mut self, member_id: &str, now: Instant) {
        let timeout_ms = self.members.get(member_id).map_or(0, |member| member.profile.rebalance_timeout_ms);
        if let Some(presence) = self.members.presence_mut(member_id) {
            let deadline = *presence.must_act_by.get_or_insert(now + millis(timeout_ms));
            self.wake_by(deadline);
        }
    }

    fn note_action(&mut self, member_id: &str) {
        if let Some(presence) = self.members.presence_mut(member_id) {
            presence.must_act_by = None;
        }
    }

    fn wake_by(&mut self, deadline: Instant) {
        self.wake_at = Some(self.wake_at.map_or(deadline, |wake_at| wake_at.min(deadline)));
    }
}

fn stale(member: &Member) -> ErrorCode {
    if member.is_classic() { ErrorCode::ILLEGAL_GENERATION } else { ErrorCode::STALE_MEMBER_EPOCH }
}

/// Deleted topics are left out, since they have no name.
fn describe_partitions<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    image: &Image,
) -> described::Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(topic_id, partitions)| {
        let topic_name = image.topic_by_id(topic_id)?.name.to_string();
        Some(described::TopicPartitions { topic_id, topic_name, partitions })
    });
    described::Assignment { topic_partitions: topics.collect() }
}
