//! SyncGroup: the leader hands in the assignment, and each member gets its share.
//!
//! **Invariant:** a member gets exactly the bytes that the leader gave it, in a step that has written them.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use bytes::Bytes;
use foldhash::HashMap;

use super::{Classic, GROUP_BYTES_MAX, Phase, Step};
use crate::coordinator::Responder;

pub(crate) fn sync_refusal(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..SyncGroupResponse::default() }
}

impl Classic {
    pub(in crate::groups) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
        step: &mut Step,
    ) {
        if let Err(error) = self.check_sync(request) {
            return step.respond(responder, sync_refusal(error));
        }
        let Some(member) = self.members.get_mut(&request.member_id) else { return };
        member.owes_sync = false;
        if self.phase == Phase::Stable {
            return step.respond(responder, self.assignment_for(&request.member_id));
        }
        if let Some(superseded) = member.sync.replace(responder) {
            step.respond(superseded, sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
        }
        if self.is_leader(&request.member_id) {
            self.assign(request, step);
        }
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        self.check_generation(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        let other_type = request.protocol_type.as_ref().is_some_and(|stated| *stated != self.protocol_type);
        let other_name = request.protocol_name.as_ref().zip(self.protocol.as_ref()).is_some_and(|(a, b)| a != b);
        match self.phase {
            _ if other_type || other_name => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
            Phase::Preparing { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    fn assign(&mut self, request: &SyncGroupRequest, step: &mut Step) {
        let old_bytes = self.size_bytes();
        let shares: HashMap<&str, &[u8]> =
            request.assignments.iter().map(|share| (share.member_id.as_str(), &share.assignment[..])).collect();
        for member_id in self.members.ids_where(|_| true) {
            // A copy, since a slice would keep the whole request alive.
            let share = Bytes::copy_from_slice(shares.get(member_id.as_str()).copied().unwrap_or_default());
            self.members.set_assignment(&member_id, share);
        }
        if self.size_bytes() > GROUP_BYTES_MAX || !step.room.allows(Some(old_bytes), self.size_bytes()) {
            tracing::warn!(group = ?self.id, "refused an assignment: the group, or all groups, take too much memory");
            self.withdraw_assignments(ErrorCode::UNKNOWN_SERVER_ERROR, step);
            return self.rebalance("the assignment was too large", step);
        }
        tracing::info!(group = ?self.id, generation = self.generation, members = self.members.len(), "the group is stable");
        self.enter(Phase::Stable, step);
        self.write_checkpoint(step);
        self.answer_syncs(Self::assignment_for, step);
    }

    /// Gives up on this generation's assignment.
    pub(super) fn withdraw_assignments(&mut self, error: ErrorCode, step: &mut Step) {
        for member_id in self.members.ids_where(|member| !member.assignment().is_empty()) {
            self.members.set_assignment(&member_id, Bytes::new());
        }
        self.answer_syncs(|_, _| sync_refusal(error), step);
    }

    fn answer_syncs(&mut self, answer: impl Fn(&Self, &str) -> SyncGroupResponse, step: &mut Step) {
        for member_id in self.members.ids_where(|member| member.sync.is_some()) {
            if let Some(responder) = self.members.get_mut(&member_id).and_then(|member| member.sync.take()) {
                step.respond(responder, answer(self, &member_id));
            }
            self.renew_session(&member_id, step.now.instant);
        }
    }

    fn assignment_for(&self, member_id: &str) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: self.members.get(member_id).map(|member| member.assignment().clone()).unwrap_or_default(),
            ..SyncGroupResponse::default()
        }
    }
}
