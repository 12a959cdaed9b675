//! The membership of one group under the classic protocol, in which a leader among the clients assigns the work.
//!
//! ```text
//! Empty --join--> Preparing --all joined--> Completing --leader's sync--> Stable
//!   ^               | ^                         |                           |
//!   +--none joined--+ +-----a member joins, changes, leaves or expires------+
//! ```
//!
//! A rebalance under way lives in memory alone. Its outcome, a stable or an empty group, is written as a checkpoint,
//! and a coordinator that loads the group starts from the last one.
//!
//! **Invariant:** a group is `Empty` only without members, and `Completing` or `Stable` only with a leader among them
//! and a protocol that they all support.
//! **Invariant:** every request that is kept waiting is answered in the end, also when its member is removed.
//! **Invariant:** `wake_at` is no later than any deadline. It may be earlier, so a heartbeat need not move it.

mod checkpoint;
mod handover;
mod join;
mod members;
mod rebalance;
mod sync;

use std::time::{Duration, Instant};

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use foldhash::{HashMap, HashSet};

pub(crate) use self::join::{Join, join_refusal};
use self::members::Members;
pub(super) use self::members::millis;
pub(crate) use self::sync::sync_refusal;
use super::{GroupState, Rules, Step};

/// The most that a group's members, their metadata and their assignments may take. It bounds a checkpoint.
pub(super) const GROUP_BYTES_MAX: usize = 16 << 20;

/// The one protocol type whose metadata the broker reads, to learn which topics are in use.
pub(super) const CONSUMER: &str = "consumer";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Empty,
    /// Members are joining. A first rebalance has `gathering`, and waits until its deadline for more of them.
    Preparing {
        deadline: Instant,
        gathering: Option<Gathering>,
    },
    /// Members know the new generation, and wait for the leader's assignment.
    Completing,
    Stable,
}

/// The delay of an empty group's first rebalance, which starts over as long as members keep arriving.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Gathering {
    someone_arrived: bool,
    time_left: Duration,
}

pub(super) struct Classic {
    id: String,
    phase: Phase,
    /// When the phase began, if that is known. An empty group's offsets expire from then.
    phase_since_ms: Option<i64>,
    generation: i32,
    /// Empty until the first member joins: a group may exist only to hold offsets.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: Members,
    /// Ids handed out with `MEMBER_ID_REQUIRED` and not yet used, each with the time at which it lapses.
    pending: HashMap<String, Instant>,
    pending_bytes: usize,
    /// When members that have not asked for their assignment are removed.
    sync_deadline: Option<Instant>,
    /// The topics that this generation's consumers subscribe to, if their metadata could be read.
    subscribed_topics: Option<HashSet<String>>,
    wake_at: Option<Instant>,
}

/// From when a group's offsets age.
#[derive(Clone, Copy)]
pub(super) enum Ageing {
    SinceCommit,
    Since(i64),
    /// Whichever is later.
    SinceCommitOr(i64),
}

impl Classic {
    pub(super) fn new(id: String) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            phase_since_ms: None,
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            members: Members::default(),
            pending: HashMap::default(),
            pending_bytes: 0,
            sync_deadline: None,
            subscribed_topics: None,
            wake_at: None,
        }
    }

    pub(super) fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Preparing { .. } => GroupState::PreparingRebalance,
            Phase::Completing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub(super) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub(super) fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Whether nobody is in the group, or on the way in.
    pub(super) fn is_abandoned(&self) -> bool {
        self.phase == Phase::Empty && self.pending.is_empty()
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.id.len() + self.protocol_type.len() + self.members.size_bytes() + self.pending_bytes
    }

    pub(super) fn heartbeat(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        self.check_generation(member_id, instance_id, generation)?;
        self.renew_session(member_id, now);
        match self.phase {
            Phase::Preparing { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Removes members, with one rebalance for them all, and says for each whether it was there.
    pub(super) fn leave(&mut self, leavers: &[MemberIdentity], step: &mut Step) -> Vec<ErrorCode> {
        let results: Vec<_> =
            leavers.iter().map(|leaver| self.remove_leaver(leaver, step).err().unwrap_or(ErrorCode::NONE)).collect();
        if results.contains(&ErrorCode::NONE) && self.phase != Phase::Empty {
            self.rebalance("a member left", step);
        }
        results
    }

    fn remove_leaver(&mut self, leaver: &MemberIdentity, step: &mut Step) -> Result<(), ErrorCode> {
        let instance_id = leaver.group_instance_id.as_deref();
        if leaver.member_id.is_empty() {
            // An operator removes a static member by its instance id alone.
            let member_id = instance_id.and_then(|instance_id| self.members.id_of_instance(instance_id));
            let member_id = member_id.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.to_owned();
            self.remove_member(&member_id, step);
        } else if !self.remove_pending(&leaver.member_id) {
            self.check_member(&leaver.member_id, instance_id)?;
            self.remove_member(&leaver.member_id, step);
        }
        Ok(())
    }

    /// Decides whether a commit may go ahead. A member's commit also counts as its heartbeat.
    pub(super) fn admit_commit(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        if generation < 0 && self.phase == Phase::Empty {
            // An admin tool, or a consumer that assigns its own partitions.
            return Ok(());
        }
        self.check_generation(member_id, instance_id, generation)?;
        if self.phase == Phase::Completing {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.renew_session(member_id, now);
        Ok(())
    }

    /// Only consumers say which topics they use, so other members protect all of the group's offsets.
    pub(super) fn admit_offset_delete(&self) -> Result<(), ErrorCode> {
        if self.phase == Phase::Empty || self.protocol_type == CONSUMER {
            Ok(())
        } else {
            Err(ErrorCode::NON_EMPTY_GROUP)
        }
    }

    /// Consumers whose subscriptions are not known are taken to use every topic.
    pub(super) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.subscribed_topics.as_ref().map_or(self.protocol_type == CONSUMER, |topics| topics.contains(topic))
    }

    /// How the offsets of topics without a subscriber age, or `None` while they must all be kept.
    pub(super) fn ageing(&self) -> Option<Ageing> {
        match self.phase {
            _ if self.protocol_type.is_empty() => Some(Ageing::SinceCommit),
            Phase::Empty => Some(self.phase_since_ms.map_or(Ageing::SinceCommit, Ageing::Since)),
            Phase::Stable if self.subscribed_topics.is_some() => Some(Ageing::SinceCommit),
            _ => None,
        }
    }

    pub(super) fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.clone(),
            group_instance_id: member.identity().instance_id.clone(),
            client_id: member.identity().client_id.clone(),
            client_host: member.identity().client_host.clone(),
            member_metadata: member.metadata(protocol),
            member_assignment: member.assignment().clone(),
        });
        DescribedGroup {
            group_id: self.id.clone(),
            group_state: self.state().name().to_owned(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.unwrap_or_default().to_owned(),
            members: members.collect(),
            ..DescribedGroup::default()
        }
    }

    fn check_member(&self, member_id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        self.members.identify(member_id, instance_id).map(|_| ())
    }

    fn check_generation(&self, member_id: &str, instance_id: Option<&str>, generation: i32) -> Result<(), ErrorCode> {
        self.check_member(member_id, instance_id)?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn renew_session(&mut self, member_id: &str, now: Instant) {
        if let Some(member) = self.members.get_mut(member_id) {
            let expires_at = now + millis(member.terms().session_timeout_ms);
            member.expires_at = Some(expires_at);
            self.wake_by(expires_at);
        }
    }

    fn wake_by(&mut self, deadline: Instant) {
        self.wake_at = Some(self.wake_at.map_or(deadline, |wake_at| wake_at.min(deadline)));
    }

    fn add_pending(&mut self, member_id: String, expires_at: Instant) {
        self.pending_bytes += members::ENTRY_BYTES + member_id.len();
        self.pending.insert(member_id, expires_at);
        self.wake_by(expires_at);
    }

    fn remove_pending(&mut self, member_id: &str) -> bool {
        let was_pending = self.pending.remove(member_id).is_some();
        if was_pending {
            self.pending_bytes -= members::ENTRY_BYTES + member_id.len();
        }
        was_pending
    }

    /// Takes a member out and refuses what it was waiting for. The caller sees to the rebalance.
    fn remove_member(&mut self, member_id: &str, step: &mut Step) {
        let Some(mut member) = self.members.remove(member_id) else { return };
        let (join, sync) = member.take_requests();
        if let Some(join) = join {
            step.respond(join, join_refusal(ErrorCode::UNKNOWN_MEMBER_ID, ""));
        }
        if let Some(sync) = sync {
            step.respond(sync, sync_refusal(ErrorCode::UNKNOWN_MEMBER_ID));
        }
        if self.is_leader(member_id) {
            self.leader = self.members.iter().next().map(|(id, _)| id.clone());
        }
    }
}
