//! JoinGroup: who may enter a group, and whether their entry costs a rebalance.
//!
//! **Invariant:** a refused join adds nothing to the group.

use std::time::Duration;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::join_group_response::JoinGroupResponseMember;
use anabranch_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use bytes::Bytes;

use super::members::{ENTRY_BYTES, Identity, Member, Terms, millis};
use super::{Classic, GROUP_BYTES_MAX, Phase, Rules, Step, sync_refusal};
use crate::coordinator::{Responder, Room};

/// How long a new member may wait for its first generation. Its client has long given up by then, and has no id with
/// which to leave.
const NEW_MEMBER_WAIT_MAX: Duration = Duration::from_secs(300);

/// A JoinGroup request, with what only the connection knows.
pub(crate) struct Join {
    pub(crate) request: JoinGroupRequest,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    /// The id that the member gets if it has none yet.
    pub(crate) fresh_member_id: String,
    /// The client understands `MEMBER_ID_REQUIRED`.
    pub(crate) can_retry_with_id: bool,
    /// The client can lead a generation that already has its assignment.
    pub(crate) can_skip_assignment: bool,
}

pub(crate) fn join_refusal(error_code: ErrorCode, member_id: &str) -> JoinGroupResponse {
    JoinGroupResponse { error_code, member_id: member_id.to_owned(), ..JoinGroupResponse::default() }
}

impl Classic {
    pub(in crate::groups) fn join(
        &mut self,
        join: Join,
        responder: Responder<JoinGroupResponse>,
        rules: &Rules,
        step: &mut Step,
    ) {
        let request = &join.request;
        let member_id = request.member_id.as_str();
        let instance_id = request.group_instance_id.as_deref();
        if !self.has_seat_for(member_id, rules) {
            return self.turn_away(member_id, responder, step);
        }
        let protocols = request.protocols.iter().map(|protocol| (protocol.name.as_str(), &protocol.metadata[..]));
        let terms = Terms::new(protocols, request.session_timeout_ms, request.rebalance_timeout_ms);
        if !self.accepts_protocols(&request.protocol_type, &terms) {
            return step.respond(responder, join_refusal(ErrorCode::INCONSISTENT_GROUP_PROTOCOL, member_id));
        }
        let predecessor = instance_id.and_then(|instance_id| self.members.id_of_instance(instance_id));
        if !self.has_memory_for(&join, &terms, predecessor.unwrap_or(member_id), step.room) {
            tracing::warn!(group = ?self.id, "refused a member: the group, or all groups, take too much memory");
            return step.respond(responder, join_refusal(ErrorCode::GROUP_MAX_SIZE_REACHED, ""));
        }

        if !member_id.is_empty() {
            if instance_id.is_none() && self.remove_pending(member_id) {
                return self.add_member(member_id.to_owned(), join, terms, responder, rules, step);
            }
            return match self.check_member(member_id, instance_id) {
                Ok(()) => self.rejoin(member_id, terms, responder, step),
                Err(error) => step.respond(responder, join_refusal(error, member_id)),
            };
        }
        if let Some(predecessor) = predecessor.map(str::to_owned) {
            self.replace_static_member(&predecessor, &join, terms, responder, step);
        } else if instance_id.is_none() && join.can_retry_with_id {
            // A client that retries a lost join would otherwise leave one ghost member behind each time.
            step.respond(responder, join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &join.fresh_member_id));
            self.add_pending(join.fresh_member_id, step.now.instant + millis(terms.session_timeout_ms));
        } else {
            self.add_member(join.fresh_member_id.clone(), join, terms, responder, rules, step);
        }
    }

    /// Applies `group.max.size`. In a rebalance the seats go to those who join first, so an oversized group shrinks.
    fn has_seat_for(&self, member_id: &str, rules: &Rules) -> bool {
        let member = self.members.get(member_id);
        match self.phase {
            Phase::Empty => true,
            Phase::Preparing { .. } => {
                member.is_some_and(Member::is_joining) || self.members.joining() < rules.members_max
            }
            Phase::Completing | Phase::Stable => member.is_some() || self.members.len() < rules.members_max,
        }
    }

    fn turn_away(&mut self, member_id: &str, responder: Responder<JoinGroupResponse>, step: &mut Step) {
        step.respond(responder, join_refusal(ErrorCode::GROUP_MAX_SIZE_REACHED, ""));
        self.remove_pending(member_id);
        self.remove_member(member_id, step);
        self.complete_join_if_all_joined(step);
    }

    fn accepts_protocols(&self, protocol_type: &str, terms: &Terms) -> bool {
        let type_fits =
            if self.phase == Phase::Empty { !protocol_type.is_empty() } else { protocol_type == self.protocol_type };
        type_fits && terms.protocols().iter().any(|protocol| self.members.all_support(&protocol.name))
    }

    fn has_memory_for(&self, join: &Join, terms: &Terms, replaces: &str, room: Room) -> bool {
        let old_bytes = self.members.get(replaces).map(|member| member.terms().size_bytes());
        let growth = match old_bytes {
            Some(old_bytes) => terms.size_bytes().saturating_sub(old_bytes),
            None => ENTRY_BYTES + 2 * join.fresh_member_id.len() + join.client_id.len() + terms.size_bytes(),
        };
        room.allows(old_bytes, terms.size_bytes()) && (growth == 0 || self.size_bytes() + growth <= GROUP_BYTES_MAX)
    }

    fn add_member(
        &mut self,
        member_id: String,
        join: Join,
        terms: Terms,
        responder: Responder<JoinGroupResponse>,
        rules: &Rules,
        step: &mut Step,
    ) {
        let Join { request, client_id, client_host, .. } = join;
        let identity = Identity { instance_id: request.group_instance_id, client_id, client_host };
        let expires_at = step.now.instant + NEW_MEMBER_WAIT_MAX;
        let mut member = Member::new(identity, terms, Bytes::new());
        member.is_new = true;
        member.expires_at = Some(expires_at);
        self.wake_by(expires_at);
        self.protocol_type = request.protocol_type;
        self.leader.get_or_insert_with(|| member_id.clone());
        self.members.insert(member_id.clone(), member);
        self.await_generation(&member_id, responder, step);

        match &mut self.phase {
            Phase::Empty => self.start_gathering(rules, step),
            Phase::Preparing { gathering: Some(gathering), .. } => gathering.someone_arrived = true,
            _ => self.rebalance("a member joined", step),
        }
    }

    fn rejoin(&mut self, member_id: &str, terms: Terms, responder: Responder<JoinGroupResponse>, step: &mut Step) {
        let unchanged =
            self.members.get(member_id).is_some_and(|member| member.terms().protocols() == terms.protocols());
        let only_lost_its_answer = match self.phase {
            Phase::Completing => unchanged,
            // A leader rejoins to assign anew, for instance when a topic has gained partitions.
            Phase::Stable => unchanged && !self.is_leader(member_id),
            Phase::Empty | Phase::Preparing { .. } => false,
        };
        if only_lost_its_answer {
            return step.respond(responder, self.generation_for(member_id));
        }
        self.members.set_terms(member_id, terms);
        self.await_generation(member_id, responder, step);
        self.rebalance("a member rejoined", step);
    }

    /// A static member has restarted: it takes over its old place under a new id, which fences the old one.
    fn replace_static_member(
        &mut self,
        old_id: &str,
        join: &Join,
        terms: Terms,
        responder: Responder<JoinGroupResponse>,
        step: &mut Step,
    ) {
        let new_id = &join.fresh_member_id;
        let Some(mut member) = self.members.remove(old_id) else { return };
        let (old_join, old_sync) = member.take_requests();
        if let Some(old_join) = old_join {
            step.respond(old_join, join_refusal(ErrorCode::FENCED_INSTANCE_ID, old_id));
        }
        if let Some(old_sync) = old_sync {
            step.respond(old_sync, sync_refusal(ErrorCode::FENCED_INSTANCE_ID));
        }
        member.is_new = false;
        self.members.insert(new_id.clone(), member);
        self.members.set_terms(new_id, terms);
        self.renew_session(new_id, step.now.instant);
        let leads = self.is_leader(old_id);
        if leads {
            self.leader = Some(new_id.clone());
        }

        if self.phase != Phase::Stable || self.members.elect_protocol() != self.protocol.as_deref() {
            // While completing, the leader may be assigning to the old id.
            self.await_generation(new_id, responder, step);
            return self.rebalance("a static member restarted", step);
        }
        self.write_checkpoint(step);
        let mut response = self.generation_for(new_id);
        if leads && join.can_skip_assignment {
            response.skip_assignment = true;
        } else if leads {
            // An older client would assign anew, and a stable group would ignore it. So it is not told that it leads.
            response.leader = old_id.to_owned();
            response.members.clear();
        }
        step.respond(responder, response);
    }

    fn await_generation(&mut self, member_id: &str, responder: Responder<JoinGroupResponse>, step: &mut Step) {
        if let Some(superseded) = self.members.replace_join(member_id, Some(responder)) {
            step.respond(superseded, join_refusal(ErrorCode::REBALANCE_IN_PROGRESS, member_id));
        }
    }

    /// The current generation as one member sees it. Only the leader learns who else is there.
    pub(super) fn generation_for(&self, member_id: &str) -> JoinGroupResponse {
        let describe = |(id, member): (&String, &Member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.identity().instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: member_id.to_owned(),
            members: if self.is_leader(member_id) { self.members.iter().map(describe).collect() } else { Vec::new() },
            ..JoinGroupResponse::default()
        }
    }
}
