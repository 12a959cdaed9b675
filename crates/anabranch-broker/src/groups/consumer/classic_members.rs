//! Members of a consumer group that speak the classic protocol.
//!
//! Their generation is their member epoch, and none of them leads. A JoinGroup says what the member owns and takes its
//! next step, a SyncGroup fetches the result, and a Heartbeat says when there is another step to take.
//!
//! **Invariant:** they have a protocol in common, so that the group can become a classic one again.

use anabranch_protocol::messages::consumer_protocol_assignment::TopicPartition;
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use anabranch_protocol::{ErrorCode, Message};
use bytes::Bytes;
use foldhash::HashSet;

use super::Consumer;
use super::holding::{Partition, Partitions, Progress, by_topic};
use super::members::Member;
use super::record::{ClassicProtocol, ClassicTerms, Profile};
use crate::groups::Step;
use crate::groups::classic::{CONSUMER, Join, join_refusal};
use crate::metadata::Image;

impl ClassicTerms {
    /// What the member's favourite protocol says, and in which version.
    fn subscription(&self) -> Option<(ConsumerProtocolSubscription, i16)> {
        let metadata = &self.protocols.first()?.metadata;
        ConsumerProtocolSubscription::decode_versioned(metadata.clone()).ok().or_else(|| {
            // Some clients mislabel their version, and every version begins like the first.
            let after_version = metadata.slice_ref(metadata.get(size_of::<i16>()..)?);
            Some((ConsumerProtocolSubscription::decode(after_version, 0).ok()?, 0))
        })
    }
}

impl Profile {
    /// Takes the topics and the rack from a classic member's metadata. Gives what the member says that it owns.
    pub(super) fn read_classic_subscription(&mut self, image: &Image) -> Option<Partitions> {
        let (subscription, _) = self.classic.as_ref()?.subscription()?;
        self.set_named_topics(subscription.topics);
        self.rack_id = subscription.rack_id;
        Some(look_up(subscription.owned_partitions.into_iter().map(|it| (it.topic, it.partitions)), image))
    }

    /// `partitions`, which are sorted, as this classic member reads an assignment.
    pub(super) fn classic_assignment<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        image: &Image,
    ) -> Option<Bytes> {
        let (_, version) = self.classic.as_ref()?.subscription()?;
        let topics = by_topic(partitions).into_iter().filter_map(|(id, partitions)| {
            Some(TopicPartition { topic: image.topic_by_id(id)?.name.to_string(), partitions })
        });
        let assignment = ConsumerProtocolAssignment { assigned_partitions: topics.collect(), user_data: None };
        assignment.encode_versioned(version).ok()
    }
}

/// Those of the named partitions that exist.
pub(super) fn look_up(topics: impl Iterator<Item = (String, Vec<i32>)>, image: &Image) -> Partitions {
    let known = topics.filter_map(|(name, indexes)| Some((image.topic(&name)?, indexes)));
    let partitions = known.flat_map(|(topic, indexes)| {
        indexes.into_iter().filter(|index| topic.lane(*index).is_some()).map(|index| (topic.id, index))
    });
    partitions.collect()
}

impl Consumer {
    pub(in crate::groups) fn classic_join(
        &mut self,
        join: Join,
        image: &Image,
        step: &mut Step,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let Join { request, client_id, client_host, fresh_member_id, can_retry_with_id, .. } = join;
        let is_new = request.member_id.is_empty();
        let member_id = if is_new { fresh_member_id } else { request.member_id };
        let instance_id = request.group_instance_id.as_deref();
        let predecessor = instance_id.filter(|_| is_new).and_then(|it| self.members.id_of_instance(it));

        // A copy, since a slice would keep the whole request alive.
        let protocols = request.protocols.into_iter();
        let protocols = protocols.map(|it| ClassicProtocol { name: it.name, metadata: it.metadata.to_vec().into() });
        let terms = ClassicTerms { session_timeout_ms: request.session_timeout_ms, protocols: protocols.collect() };
        let protocol_name = terms.protocols.first().map(|protocol| protocol.name.clone());
        let policy = image.settings().group_consumer_migration_policy;
        let may_enter = policy.upgrades || policy.downgrades || self.members.get(&member_id).is_some();
        let is_compatible = self.shared_protocol(&terms, predecessor.unwrap_or(&member_id)).is_some();
        if !(may_enter && is_compatible && request.protocol_type == CONSUMER) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let mut profile = Profile {
            instance_id: request.group_instance_id.clone(),
            client_id,
            client_host,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            classic: Some(terms),
            ..Profile::default()
        };
        let mut owned = profile.read_classic_subscription(image).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        if is_new {
            owned.clear();
        } else if instance_id.is_some() {
            self.member(&member_id, instance_id)?;
        }
        let admission = self.admit(&member_id, predecessor, profile, image, step.room).map_err(|error| error.code)?;
        if is_new && instance_id.is_none() && can_retry_with_id {
            return Ok(join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &member_id));
        }

        self.enter(&member_id, admission, Some(&owned), image, step.now);
        self.note_action(&member_id);
        self.expect_action(&member_id, step.now.instant);
        self.save(step);
        Ok(JoinGroupResponse {
            generation_id: self.member(&member_id, None)?.holding.epoch,
            protocol_type: Some(CONSUMER.to_owned()),
            protocol_name,
            member_id,
            ..JoinGroupResponse::default()
        })
    }

    /// The first of the protocols in `terms` that every classic member other than `except` supports too.
    pub(super) fn shared_protocol<'a>(&self, terms: &'a ClassicTerms, except: &str) -> Option<&'a str> {
        let mut shared: HashSet<&str> = terms.protocols.iter().map(|protocol| protocol.name.as_str()).collect();
        for (_, member) in self.members.iter().filter(|(id, _)| *id != except) {
            if let Some(other) = &member.profile.classic {
                shared = other.protocols.iter().filter_map(|it| shared.get(it.name.as_str()).copied()).collect();
            }
        }
        terms.protocols.iter().map(|protocol| protocol.name.as_str()).find(|name| shared.contains(name))
    }

    pub(in crate::groups) fn classic_sync(
        &mut self,
        request: &SyncGroupRequest,
        image: &Image,
        step: &Step,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let member_id = &request.member_id;
        let member = self.classic_member(member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        // A member that came with its classic group may still go by that group's choice.
        let mut protocols = member.profile.classic.iter().flat_map(|terms| &terms.protocols);
        if request.protocol_type.as_ref().is_some_and(|stated| stated != CONSUMER)
            || request.protocol_name.as_ref().is_some_and(|stated| !protocols.any(|it| it.name == *stated))
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if member.holding.epoch != self.assignment.epoch && member.holding.progress != Progress::Revoking {
            self.expect_action(member_id, step.now.instant);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = member.profile.classic_assignment(member.holding.assigned.keys(), image);
        self.note_action(member_id);
        self.renew_session(member_id, image, step.now.instant);
        Ok(SyncGroupResponse {
            protocol_type: request.protocol_type.clone(),
            protocol_name: request.protocol_name.clone(),
            assignment: assignment.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?,
            ..SyncGroupResponse::default()
        })
    }

    pub(in crate::groups) fn classic_heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        image: &Image,
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        let member_id = &request.member_id;
        self.classic_member(member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        self.renew_session(member_id, image, step.now.instant);
        self.follow_topics(image);
        if self.is_assignment_due(image, step.now) {
            self.assign(image, step.now);
        }
        self.save(step);

        let member = self.member(member_id, None)?;
        let is_within_reach = |partition| self.members.is_free_for(member, partition);
        let has_step_to_take = match member.holding.progress {
            _ if member.holding.epoch != self.assignment.epoch => true,
            Progress::Settled => false,
            Progress::Revoking => true,
            // Each join stops an eager member's work, so it joins only once it can have all that it lacks.
            Progress::Waiting => {
                member.target.iter().filter(|it| !member.holding.assigned.contains_key(*it)).all(is_within_reach)
            }
        };
        if has_step_to_take {
            self.expect_action(member_id, step.now.instant);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        Ok(())
    }

    /// An operator removes members of either protocol with this too. Gives one code for each of `leavers`.
    pub(in crate::groups) fn classic_leave(
        &mut self,
        leavers: &[MemberIdentity],
        image: &Image,
        step: &mut Step,
    ) -> Vec<ErrorCode> {
        let results: Vec<_> =
            leavers.iter().map(|leaver| self.remove_leaver(leaver).err().unwrap_or(ErrorCode::NONE)).collect();
        if results.contains(&ErrorCode::NONE) {
            self.note_departures(image, step);
        }
        results
    }

    fn remove_leaver(&mut self, leaver: &MemberIdentity) -> Result<(), ErrorCode> {
        let instance_id = leaver.group_instance_id.as_deref();
        let by_instance = instance_id.filter(|_| leaver.member_id.is_empty());
        let member_id = by_instance.and_then(|it| self.members.id_of_instance(it)).unwrap_or(&leaver.member_id);
        let member_id = member_id.to_owned();
        self.member(&member_id, instance_id)?;
        self.members.remove(&member_id);
        Ok(())
    }

    fn classic_member(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&Member, ErrorCode> {
        match self.member(member_id, instance_id)? {
            member if !member.is_classic() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            member if member.holding.epoch != generation => Err(ErrorCode::ILLEGAL_GENERATION),
            member => Ok(member),
        }
    }
}
