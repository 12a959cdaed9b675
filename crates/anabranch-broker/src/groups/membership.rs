//! A group's members under whichever protocol it has now, and the moves from one protocol to the other.
//!
//! **Invariant:** the new form is written before the old one is removed. If both are found, the consumer group counts.

use std::time::Instant;

use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use anabranch_protocol::{ErrorCode, TopicId};

use super::classic::{Ageing, CONSUMER, Classic, Join, join_refusal, sync_refusal};
use super::consumer::{Consumer, Heartbeat, Matches, Refusal};
use super::record::{GroupKey, Record};
use super::{GroupState, Rules, Step};
use crate::coordinator::Responder;
use crate::decisions::ItemError;

pub(super) enum Membership {
    Classic(Classic),
    Consumer(Consumer),
}

/// Who a commit says that it is from.
pub(super) struct Committer<'a> {
    pub(super) member_id: &'a str,
    pub(super) instance_id: Option<&'a str>,
    /// A generation, or a member epoch.
    pub(super) epoch: i32,
    /// The request is of a version that members of the consumer protocol may use.
    pub(super) knows_member_epochs: bool,
}

impl Membership {
    /// As ListGroups names them.
    pub(super) const TYPES: [&str; 2] = ["classic", "consumer"];

    pub(super) fn new(id: &str) -> Self {
        Self::Classic(Classic::new(id.to_owned()))
    }

    pub(super) fn group_type(&self) -> &'static str {
        match self {
            Self::Classic(_) => Self::TYPES[0],
            Self::Consumer(_) => Self::TYPES[1],
        }
    }

    pub(super) fn protocol_type(&self) -> &str {
        match self {
            Self::Classic(group) => group.protocol_type(),
            Self::Consumer(_) => CONSUMER,
        }
    }

    pub(super) fn state(&self) -> GroupState {
        match self {
            Self::Classic(group) => group.state(),
            Self::Consumer(group) => group.state(),
        }
    }

    pub(super) fn member_count(&self) -> usize {
        match self {
            Self::Classic(group) => group.member_count(),
            Self::Consumer(group) => group.member_count(),
        }
    }

    /// Whether nobody is in the group, or on the way in.
    pub(super) fn is_abandoned(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_abandoned(),
            Self::Consumer(group) => group.member_count() == 0,
        }
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.wake_at(),
            Self::Consumer(group) => group.wake_at(),
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.size_bytes(),
            Self::Consumer(group) => group.size_bytes(),
        }
    }

    pub(super) fn is_subscribed_to(&self, topic: &str) -> bool {
        match self {
            Self::Classic(group) => group.is_subscribed_to(topic),
            Self::Consumer(group) => group.is_subscribed_to(topic),
        }
    }

    /// How the offsets of topics without a subscriber age, or `None` while they must all be kept.
    pub(super) fn ageing(&self) -> Option<Ageing> {
        match self {
            Self::Classic(group) => group.ageing(),
            Self::Consumer(group) => Some(group.ageing()),
        }
    }

    pub(super) fn admit_commit(
        &mut self,
        committer: &Committer,
        partitions: impl Iterator<Item = (TopicId, i32)>,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => {
                group.admit_commit(committer.member_id, committer.instance_id, committer.epoch, now)
            }
            Self::Consumer(group) => group.admit_commit(committer, partitions),
        }
    }

    pub(super) fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(_) => Ok(()),
            Self::Consumer(group) => group.admit_fetch(member_id, epoch),
        }
    }

    pub(super) fn admit_offset_delete(&self) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.admit_offset_delete(),
            Self::Consumer(_) => Ok(()),
        }
    }

    pub(super) fn join(&mut self, join: Join, responder: Responder<JoinGroupResponse>, rules: &Rules, step: &mut Step) {
        if self.is_abandoned() {
            self.become_classic(rules, step);
        }
        match self {
            Self::Classic(group) => group.join(join, responder, rules, step),
            Self::Consumer(group) => {
                let member_id = join.request.member_id.clone();
                let joined = group.classic_join(join, &rules.image(), step);
                step.respond(responder, joined.unwrap_or_else(|error| join_refusal(error, &member_id)));
                self.downgrade_if_due(rules, step);
            }
        }
    }

    pub(super) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
        rules: &Rules,
        step: &mut Step,
    ) {
        match self {
            Self::Classic(group) => group.sync(request, responder, step),
            Self::Consumer(group) => {
                let synced = group.classic_sync(request, &rules.image(), step);
                step.respond(responder, synced.unwrap_or_else(sync_refusal));
            }
        }
    }

    pub(super) fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        rules: &Rules,
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        match self {
            Self::Classic(group) => {
                group.heartbeat(&request.member_id, instance_id, request.generation_id, step.now.instant)
            }
            Self::Consumer(group) => group.classic_heartbeat(request, &rules.image(), step),
        }
    }

    pub(super) fn leave(&mut self, leavers: &[MemberIdentity], rules: &Rules, step: &mut Step) -> Vec<ErrorCode> {
        let results = match self {
            Self::Classic(group) => group.leave(leavers, step),
            Self::Consumer(group) => group.classic_leave(leavers, &rules.image(), step),
        };
        self.downgrade_if_due(rules, step);
        results
    }

    pub(super) fn consumer_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        matches: Option<&Matches>,
        rules: &Rules,
        step: &mut Step,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let (id, image) = (&heartbeat.request.group_id, rules.image());
        match self {
            Self::Consumer(group) if heartbeat.is_leaving() => {
                let response = group.leave(heartbeat, &image, step)?;
                self.downgrade_if_due(rules, step);
                Ok(response)
            }
            Self::Consumer(group) => {
                let admission = group.admit_heartbeat(heartbeat, matches, &image, step.room)?;
                Ok(group.heartbeat(heartbeat, admission, matches, &image, step))
            }
            Self::Classic(classic) if heartbeat.is_joining() => {
                let mut group = Consumer::upgrade(id, classic, &image)?;
                let admission = group.admit_heartbeat(heartbeat, matches, &image, step.room)?;
                if classic.member_count() > 0 {
                    tracing::info!(group = ?id, "the group moves to the consumer protocol");
                }
                classic.dismiss(step);
                group.resume(&image, step.now.instant);
                let response = group.heartbeat(heartbeat, admission, matches, &image, step);
                step.write(Record::Group(GroupKey { group: id.clone() }, None));
                *self = Self::Consumer(group);
                Ok(response)
            }
            Self::Classic(_) => Err(ItemError::new(ErrorCode::GROUP_ID_NOT_FOUND, "it is no consumer group").into()),
        }
    }

    pub(super) fn resume(&mut self, rules: &Rules, step: &mut Step) {
        match self {
            Self::Classic(group) => group.resume(rules, step),
            Self::Consumer(group) => group.resume(&rules.image(), step.now.instant),
        }
        self.downgrade_if_due(rules, step);
    }

    pub(super) fn handle_timeout(&mut self, rules: &Rules, step: &mut Step) {
        match self {
            Self::Classic(group) => group.handle_timeout(rules, step),
            Self::Consumer(group) => group.handle_timeout(&rules.image(), step),
        }
        self.downgrade_if_due(rules, step);
    }

    fn downgrade_if_due(&mut self, rules: &Rules, step: &mut Step) {
        if let Self::Consumer(group) = self
            && group.is_due_for_downgrade(rules)
        {
            tracing::info!(group = ?group.id(), "the group moves to the classic protocol");
            self.become_classic(rules, step);
        }
    }

    fn become_classic(&mut self, rules: &Rules, step: &mut Step) {
        let Self::Consumer(group) = self else { return };
        let (id, checkpoint) = (group.id().to_owned(), group.downgrade(&rules.image()));
        step.write(Record::Group(GroupKey { group: id.clone() }, Some(checkpoint.clone())));
        group.erase(step);
        let mut classic = Classic::restore(id, checkpoint);
        classic.resume(rules, step);
        *self = Self::Classic(classic);
    }
}
