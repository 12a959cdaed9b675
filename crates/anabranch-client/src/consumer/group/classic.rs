//! Membership of a classic group: join, sync, heartbeat and leave.
//!
//! **Invariant:** no JoinGroup or LeaveGroup is sent while a partition is being given up, since either lets the group
//! hand that partition to another member. Heartbeats go on meanwhile.
//! **Invariant:** a member that may have been expelled, by the coordinator's word or by its own clock, owns nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anabranch_protocol::EncodeError;
use anabranch_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use anabranch_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
    SyncGroupResponse,
};

use super::assignor::{Assignor, Member};
use super::{Coordinator, Identity, Standing, group_id, metadata};
use crate::consumer::outage::Subject;
use crate::consumer::turn::{Call, CallId, Outcome, Retry, Turn};
use crate::settings::millis_i32;
use crate::{ErrorCode, NodeId, RequestError, TopicId};

const PROTOCOL_TYPE: &str = "consumer";

/// A topic's name, id and number of partitions.
type Counted = (Arc<str>, Option<TopicId>, i32);

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Outside,
    Joining(CallId),
    /// Between the join and the sync. A leader has the members, and waits here for the metadata of their topics.
    Joined {
        protocol: String,
        members: Option<Vec<Member>>,
        skips_assignment: bool,
    },
    Syncing(CallId),
    Stable,
}

#[derive(Debug)]
pub(in crate::consumer) struct Classic {
    phase: Phase,
    pub(super) standing: Standing,
    must_rejoin: bool,
    joined_topics: Vec<Arc<str>>,
    /// As the leader: what it based the assignment on.
    assigned_from: Option<Vec<Counted>>,
    heartbeat: Option<CallId>,
    heartbeat_sent_at: Instant,
    heartbeat_failed: bool,
    /// The session lasts for its timeout from here, at least.
    confirmed_at: Instant,
    retry: Retry,
}

impl Classic {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Outside,
            standing: Standing::default(),
            must_rejoin: false,
            joined_topics: Vec::new(),
            assigned_from: None,
            heartbeat: None,
            heartbeat_sent_at: now,
            heartbeat_failed: false,
            confirmed_at: now,
            retry: Retry::default(),
        }
    }

    pub(super) fn is_outside(&self) -> bool {
        matches!(self.phase, Phase::Outside) && self.standing.identity == Identity::NOBODY
    }

    pub(super) fn is_settled(&self, topics: &[Arc<str>]) -> bool {
        if topics.is_empty() { self.is_outside() } else { matches!(self.phase, Phase::Stable) && !self.must_rejoin }
    }

    pub(super) fn review(&mut self, topics: Option<&[Arc<str>]>, turn: &mut Turn) {
        // While the coordinator holds a request, it keeps the session alive. But a request that is lost looks the same,
        // so a member that owns partitions meanwhile trusts only its heartbeats.
        let is_held = matches!(self.phase, Phase::Joining(_) | Phase::Syncing(_)) && self.standing.assigned.is_empty();
        if self.standing.identity.generation >= 0
            && !is_held
            && turn.is_due(self.confirmed_at + turn.config.session_timeout)
        {
            self.lose("the coordinator was not heard for a whole session");
        }
        if matches!(self.phase, Phase::Stable) {
            let watched = || turn.subscription.watched().map(|(name, id, count)| (name.clone(), id, count));
            self.must_rejoin |= topics.is_some_and(|topics| topics != self.joined_topics)
                || self.assigned_from.as_ref().is_some_and(|basis| !watched().eq(basis.iter().cloned()));
        }
        // One eager assignor on offer is enough to give up everything: the group may choose it in any round.
        let is_cooperative = turn.config.assignors().iter().all(|&assignor| assignor == Assignor::CooperativeSticky);
        if (self.must_rejoin && !is_cooperative) || topics.is_some_and(<[_]>::is_empty) {
            self.standing.assigned.clear();
        }
    }

    pub(super) fn drive(
        &mut self,
        topics: Option<&[Arc<str>]>,
        is_releasing: bool,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        let may_step = !is_releasing && !self.standing.is_fenced;
        match (&self.phase, topics) {
            (Phase::Outside | Phase::Stable, Some([])) if may_step => self.leave(coordinator, turn),
            (Phase::Outside | Phase::Stable, Some(topics)) if may_step && !self.is_settled(topics) => {
                if self.retry.is_due(turn)
                    && let Some(node) = coordinator.find(turn)
                    && let Err(error) = self.join(topics, node, turn)
                {
                    self.fail(&unencodable("JoinGroup", &error), coordinator, turn);
                }
            }
            (Phase::Joined { members, .. }, _) if members.is_none() || turn.subscription.is_answered() => {
                if let Some(node) = coordinator.find(turn)
                    && let Err(error) = self.sync(node, turn)
                {
                    self.fail(&unencodable("SyncGroup", &error), coordinator, turn);
                }
            }
            _ => {}
        }
        if matches!(self.phase, Phase::Stable) || !self.standing.assigned.is_empty() {
            self.keep_alive(coordinator, turn);
        }
    }

    pub(super) fn close(&mut self, coordinator: &Coordinator, turn: &mut Turn) {
        if turn.config.instance_id.is_some() {
            self.standing.identity = Identity::NOBODY;
        }
        self.leave(coordinator, turn);
    }

    fn leave(&mut self, coordinator: &Coordinator, turn: &mut Turn) {
        let member_id = std::mem::take(&mut self.standing.identity.member_id);
        if let Some(node) = coordinator.node.filter(|_| !member_id.is_empty()) {
            tracing::info!(member = ?member_id, "leaving the group");
            let group_instance_id = turn.config.instance_id.clone();
            let members = vec![MemberIdentity { member_id: member_id.clone(), group_instance_id, reason: None }];
            turn.send(Call::Leave(node, LeaveGroupRequest { group_id: group_id(turn), member_id, members }));
        }
        turn.subscription.watch(BTreeSet::new());
        let standing = Standing { is_fenced: self.standing.is_fenced, ..Standing::default() };
        *self = Self { standing, ..Self::new(turn.now) };
    }

    fn join(&mut self, topics: &[Arc<str>], node: NodeId, turn: &mut Turn) -> Result<(), EncodeError> {
        // What is no longer subscribed to was released without the group's asking.
        self.standing.assigned.retain(|partition| turn.subscription.wants(partition.topic()));
        let protocols = turn.config.assignors().iter().map(|&assignor| {
            let metadata = metadata::write_subscription(
                assignor,
                topics,
                &self.standing.assigned,
                self.standing.identity.generation,
            )?;
            Ok(JoinGroupRequestProtocol { name: assignor.name().to_owned(), metadata })
        });
        let request = JoinGroupRequest {
            group_id: group_id(turn),
            session_timeout_ms: millis_i32(turn.config.session_timeout),
            rebalance_timeout_ms: millis_i32(turn.config.rebalance_timeout),
            member_id: self.standing.identity.member_id.clone(),
            group_instance_id: turn.config.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols: protocols.collect::<Result<_, EncodeError>>()?,
            reason: None,
        };
        (self.joined_topics, self.must_rejoin, self.heartbeat) = (topics.to_vec(), false, None);
        self.phase = Phase::Joining(turn.send(Call::Join(node, request)));
        Ok(())
    }

    pub(in crate::consumer) fn handle_join(
        &mut self,
        id: CallId,
        outcome: Outcome<JoinGroupResponse>,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        if !matches!(self.phase, Phase::Joining(awaited) if awaited == id) {
            return;
        }
        (self.phase, self.heartbeat) = (Phase::Outside, None);
        let response = match outcome {
            Ok(response) if response.error_code == ErrorCode::NONE => response,
            Ok(response) if response.error_code == ErrorCode::MEMBER_ID_REQUIRED => {
                self.standing.identity.member_id = response.member_id;
                return;
            }
            Ok(response) => return self.fail(&RequestError::refused(response.error_code), coordinator, turn),
            Err(cause) => return self.fail(&cause, coordinator, turn),
        };
        let is_leader = response.leader == response.member_id;
        self.standing.identity = Identity { member_id: response.member_id, generation: response.generation_id };
        (self.confirmed_at, self.assigned_from) = (turn.now, None);
        let members: Option<Vec<_>> =
            is_leader.then(|| response.members.into_iter().map(metadata::read_member).collect());
        turn.subscription.watch(members.iter().flatten().flat_map(|member| member.topics.iter().cloned()).collect());
        let protocol = response.protocol_name.unwrap_or_default();
        self.phase = Phase::Joined { protocol, members, skips_assignment: response.skip_assignment };
    }

    fn sync(&mut self, node: NodeId, turn: &mut Turn) -> Result<(), EncodeError> {
        let Phase::Joined { protocol, members, skips_assignment } = std::mem::take(&mut self.phase) else {
            return Ok(());
        };
        let mut assignments = Vec::new();
        if let Some(members) = members {
            let basis: Vec<_> =
                turn.subscription.watched().map(|(name, id, count)| (name.clone(), id, count)).collect();
            let counts = basis.iter().map(|(name, _, count)| (name.clone(), *count)).collect();
            let assignor = turn.config.assignors().iter().find(|assignor| assignor.name() == protocol);
            let shares = assignor.filter(|_| !skips_assignment).map(|assignor| assignor.assign(&members, &counts));
            for (member, share) in members.into_iter().zip(shares.unwrap_or_default()) {
                let assignment = metadata::write_assignment(&share)?;
                assignments.push(SyncGroupRequestAssignment { member_id: member.id, assignment });
            }
            self.assigned_from = Some(basis);
        }
        let request = SyncGroupRequest {
            group_id: group_id(turn),
            generation_id: self.standing.identity.generation,
            member_id: self.standing.identity.member_id.clone(),
            group_instance_id: turn.config.instance_id.clone(),
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name: Some(protocol),
            assignments,
        };
        self.phase = Phase::Syncing(turn.send(Call::Sync(node, request)));
        Ok(())
    }

    pub(in crate::consumer) fn handle_sync(
        &mut self,
        id: CallId,
        outcome: Outcome<SyncGroupResponse>,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        if !matches!(self.phase, Phase::Syncing(awaited) if awaited == id) {
            return;
        }
        (self.phase, self.heartbeat) = (Phase::Outside, None);
        let assigned = outcome.and_then(|response| {
            RequestError::check(response.error_code)?;
            metadata::read_assignment(response.assignment).map_err(|error| RequestError::Malformed {
                address: "the group's leader".to_owned(),
                cause: error.to_string(),
            })
        });
        let assigned = match assigned {
            Ok(assigned) => assigned,
            Err(cause) => return self.fail(&cause, coordinator, turn),
        };
        tracing::info!(generation = self.standing.identity.generation, partitions = assigned.len(), "joined the group");
        turn.queues.counters.rebalances += 1;
        coordinator.observe(None, turn);
        // What was taken away is free for another member only after one more round.
        self.must_rejoin = !self.standing.assigned.is_subset(&assigned);
        (self.phase, self.standing.assigned) = (Phase::Stable, assigned);
        (self.confirmed_at, self.heartbeat_sent_at, self.heartbeat_failed) = (turn.now, turn.now, false);
        self.retry.reset();
    }

    fn keep_alive(&mut self, coordinator: &mut Coordinator, turn: &mut Turn) {
        let is_due = self.heartbeat.is_none()
            && match self.heartbeat_failed {
                true => self.retry.is_due(turn),
                false => turn.is_due(self.heartbeat_sent_at + turn.config.classic_heartbeat_interval()),
            };
        if is_due && let Some(node) = coordinator.find(turn) {
            let request = HeartbeatRequest {
                group_id: group_id(turn),
                generation_id: self.standing.identity.generation,
                member_id: self.standing.identity.member_id.clone(),
                group_instance_id: turn.config.instance_id.clone(),
            };
            (self.heartbeat, self.heartbeat_sent_at) = (Some(turn.send(Call::Heartbeat(node, request))), turn.now);
        }
    }

    pub(in crate::consumer) fn handle_heartbeat(
        &mut self,
        id: CallId,
        outcome: Outcome<HeartbeatResponse>,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        if self.heartbeat.take_if(|awaited| *awaited == id).is_none() {
            return;
        }
        let outcome = outcome.and_then(|response| match response.error_code {
            ErrorCode::REBALANCE_IN_PROGRESS => Ok(true),
            code => RequestError::check(code).map(|()| false),
        });
        self.heartbeat_failed = outcome.is_err();
        match outcome {
            Ok(is_rebalancing) => {
                self.must_rejoin |= is_rebalancing;
                self.confirmed_at = self.heartbeat_sent_at;
                self.retry.reset();
                coordinator.observe(None, turn);
            }
            // The answer to the join, with the new generation, may be on its way. If it is not, the session runs out.
            Err(cause)
                if cause.code() == Some(ErrorCode::ILLEGAL_GENERATION) && !matches!(self.phase, Phase::Stable) =>
            {
                self.heartbeat_failed = false;
            }
            Err(cause) => self.fail(&cause, coordinator, turn),
        }
    }

    pub(super) fn handle_rejection(&mut self, identity: &Identity, code: ErrorCode) {
        // In a rebalance the generation moves on while commits are in flight, and the join will tell the truth.
        if code == ErrorCode::FENCED_INSTANCE_ID
            || (matches!(self.phase, Phase::Stable) && *identity == self.standing.identity)
        {
            self.expel(code);
        }
    }

    fn fail(&mut self, cause: &RequestError, coordinator: &mut Coordinator, turn: &mut Turn) {
        coordinator.observe(Some(cause), turn);
        // Even where rejoining is routine, a coordinator that keeps asking for it must not be hammered.
        self.retry.back_off(turn);
        match cause.code() {
            Some(ErrorCode::REBALANCE_IN_PROGRESS) => self.confirmed_at = turn.now,
            Some(code) if self.expel(code) => {}
            _ => turn.fail(Subject::Group, cause),
        }
    }

    /// Returns whether `code` ends this membership.
    fn expel(&mut self, code: ErrorCode) -> bool {
        match code {
            ErrorCode::ILLEGAL_GENERATION => {}
            ErrorCode::UNKNOWN_MEMBER_ID => self.standing.identity.member_id.clear(),
            ErrorCode::FENCED_INSTANCE_ID => {
                (self.standing.is_fenced, self.standing.identity.member_id) = (true, String::new())
            }
            _ => return false,
        }
        self.lose(&code.to_string());
        true
    }

    fn lose(&mut self, reason: &str) {
        self.standing.lose(reason, -1);
        (self.phase, self.heartbeat) = (Phase::Outside, None);
    }
}

fn unencodable(api: &'static str, error: &EncodeError) -> RequestError {
    RequestError::Unencodable { api, cause: error.to_string() }
}
