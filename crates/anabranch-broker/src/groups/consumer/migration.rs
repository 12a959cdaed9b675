//! Turns a live classic group into a consumer group, and back.
//!
//! **Invariant:** whatever a member may still be working on counts as held on the other side too.

use anabranch_protocol::messages::ConsumerProtocolAssignment;
use anabranch_protocol::{ErrorCode, Message};
use bytes::Bytes;

use super::classic_members::look_up;
use super::holding::{Grants, Holding, Partitions, Progress};
use super::members::Member;
use super::{Consumer, FIRST_EPOCH};
use crate::decisions::ItemError;
use crate::groups::classic::{CONSUMER, Classic, GROUP_BYTES_MAX};
use crate::groups::record::{Checkpoint, CheckpointMember};
use crate::groups::{GroupState, Rules};
use crate::metadata::Image;

impl Consumer {
    /// What `classic` would become. Nothing is written until the result takes a heartbeat.
    pub(in crate::groups) fn upgrade(id: &str, classic: &Classic, image: &Image) -> Result<Self, ItemError> {
        let mut group = Self::new(id.to_owned());
        if classic.state() == GroupState::Empty {
            return Ok(group);
        }
        let refusal = |reason: &str| {
            let message = format!("the group is a classic one, and cannot take this member: {reason}");
            ItemError::new(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        if !image.settings().group_consumer_migration_policy.upgrades {
            return Err(refusal("group.consumer.migration.policy forbids an upgrade"));
        }
        if classic.protocol_type() != CONSUMER {
            return Err(refusal("its members are not consumers"));
        }
        if classic.member_count() > image.settings().group_consumer_max_size {
            return Err(refusal("it is larger than group.consumer.max.size"));
        }

        let epoch = classic.generation();
        // The hash of the topics is left at 0, so the first heartbeat raises the epoch and assigns anew.
        (group.epoch.epoch, group.assignment.epoch) = (epoch.max(FIRST_EPOCH), epoch.max(FIRST_EPOCH));
        for (member_id, mut profile, assignment) in classic.hand_over() {
            let owned =
                profile.read_classic_subscription(image).ok_or_else(|| refusal("a subscription is malformed"))?;
            let target = read_assignment(assignment, image).map_err(refusal)?;
            // A cooperative member may still be giving up what it owned when it last joined.
            let revoking: Grants = owned.difference(&target).map(|partition| (*partition, epoch)).collect();
            let holding = Holding {
                epoch,
                previous_epoch: epoch,
                progress: if revoking.is_empty() { Progress::Settled } else { Progress::Revoking },
                assigned: target.iter().map(|partition| (*partition, epoch)).collect(),
                revoking,
            };
            group.members.insert(member_id, Member { profile, target, holding, ..Member::default() });
        }
        Ok(group)
    }

    /// Whether only classic members are left, and they may have a classic group again. That has one generation, so it
    /// waits until they are at one epoch: a member at another would be told that it had lost its partitions.
    pub(in crate::groups) fn is_due_for_downgrade(&self, rules: &Rules) -> bool {
        !self.members.is_empty()
            && self.members.are_all_classic()
            && self.members.iter().all(|(_, member)| member.holding.epoch == self.first_member_epoch())
            && self.members.len() <= rules.members_max
            && self.members.size_bytes() <= GROUP_BYTES_MAX
            && rules.image().settings().group_consumer_migration_policy.downgrades
    }

    fn first_member_epoch(&self) -> i32 {
        self.members.iter().next().map_or(0, |(_, member)| member.holding.epoch)
    }

    /// The classic group that this would become. It has no leader, so it starts with a rebalance.
    pub(in crate::groups) fn downgrade(&self, image: &Image) -> Checkpoint {
        let first = self.members.iter().find_map(|(id, member)| Some((id, member.profile.classic.as_ref()?)));
        let protocol = first.and_then(|(id, terms)| self.shared_protocol(terms, id));
        let members = self.members.iter().filter_map(|(id, Member { profile, holding, .. })| {
            let terms = profile.classic.as_ref()?;
            let held: Partitions = holding.partitions().copied().collect();
            let chosen = terms.protocols.iter().find(|it| Some(it.name.as_str()) == protocol);
            Some(CheckpointMember {
                member_id: id.clone(),
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                session_timeout_ms: terms.session_timeout_ms,
                metadata: chosen.map(|protocol| protocol.metadata.clone()).unwrap_or_default(),
                assignment: profile.classic_assignment(&held, image).unwrap_or_default(),
            })
        });
        Checkpoint {
            protocol_type: CONSUMER.to_owned(),
            generation: self.first_member_epoch(),
            protocol: protocol.map(str::to_owned),
            leader: None,
            state_since_ms: self.assignment.assigned_at_ms,
            members: members.collect(),
        }
    }
}

fn read_assignment(bytes: Bytes, image: &Image) -> Result<Partitions, &'static str> {
    if bytes.is_empty() {
        return Ok(Partitions::new());
    }
    let (assignment, _) = ConsumerProtocolAssignment::decode_versioned(bytes).or(Err("an assignment is malformed"))?;
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor passes data of its own, which would be lost");
    }
    Ok(look_up(assignment.assigned_partitions.into_iter().map(|it| (it.topic, it.partitions)), image))
}
