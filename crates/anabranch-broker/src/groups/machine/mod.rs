//! The groups of one partition of `__consumer_offsets`, as a state machine without I/O or a clock.
//!
//! **Invariant:** offsets change, and groups go, only by `replay`. A group's membership changes in the step that
//! writes it, or runs ahead of that, so its records are replayed into it only while loading.
//! **Invariant:** a group changes only inside `update`, which keeps the timers and the size in step with it.

mod clamp;
mod commits;
mod consumers;
mod copies;
mod removal;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anabranch_protocol::messages::describe_groups_response::DescribedGroup;
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::list_groups_response::ListedGroup;
use anabranch_protocol::messages::{HeartbeatRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use anabranch_protocol::{ErrorCode, Offset, ProducerId};

pub(crate) use self::commits::no_offset;
pub(crate) use self::copies::{GroupCopy, OffsetCopy};
use super::classic::{Classic, Join, join_refusal, sync_refusal};
use super::consumer::Loading;
use super::membership::Membership;
use super::offsets::Offsets;
use super::pending::Pending;
use super::record::{CommittedOffset, OffsetKey, Record};
use super::{GroupState, Rules, Step};
use crate::coordinator::{Responder, Room, StateMachine};

/// What a group costs beyond its members and offsets.
const GROUP_BYTES: usize = 1024;
/// What an answer may repeat of the state beyond all of it once. A request can name the same group many times.
const ANSWER_EXTRA_BYTES_MAX: usize = 4 << 20;

pub(crate) struct GroupMachine {
    rules: Rules,
    groups: BTreeMap<String, Box<Group>>,
    pending: Pending,
    timers: BTreeSet<(Instant, String)>,
    size_bytes: usize,
    is_loading: bool,
    loading_consumers: BTreeMap<String, Loading>,
}

struct Group {
    membership: Membership,
    offsets: Offsets,
}

impl Group {
    fn size_bytes(&self) -> usize {
        GROUP_BYTES + self.membership.size_bytes() + self.offsets.size_bytes()
    }
}

/// What `/metrics` shows of a group.
#[derive(Debug, PartialEq)]
pub(crate) struct GroupSummary {
    pub(crate) id: String,
    pub(crate) state: GroupState,
    pub(crate) member_count: usize,
    /// Each topic, with its partitions' committed offsets.
    pub(crate) offsets: Vec<(String, Vec<(i32, Offset)>)>,
}

impl GroupMachine {
    pub(crate) fn new(rules: Rules) -> Self {
        Self {
            rules,
            groups: BTreeMap::new(),
            pending: Pending::default(),
            timers: BTreeSet::new(),
            size_bytes: 0,
            is_loading: true,
            loading_consumers: BTreeMap::new(),
        }
    }

    pub(crate) fn join(&mut self, join: Join, responder: Responder<JoinGroupResponse>, step: &mut Step) {
        let (id, member_id) = (join.request.group_id.clone(), &join.request.member_id);
        if !self.rules.session_timeouts_ms.contains(&join.request.session_timeout_ms) {
            return step.respond(responder, join_refusal(ErrorCode::INVALID_SESSION_TIMEOUT, member_id));
        }
        if !self.groups.contains_key(&id) {
            if !member_id.is_empty() {
                return step.respond(responder, join_refusal(ErrorCode::UNKNOWN_MEMBER_ID, member_id));
            }
            if step.room != Room::ForNewEntries {
                tracing::warn!(group = ?id, "refused a new group: groups and offsets take too much memory");
                return step.respond(responder, join_refusal(ErrorCode::GROUP_MAX_SIZE_REACHED, ""));
            }
            self.create(&id);
            Classic::new(id.clone()).write_checkpoint(step);
        }
        self.update(&id, |group, rules| group.membership.join(join, responder, rules, step));
    }

    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
        step: &mut Step,
    ) {
        if !self.groups.contains_key(&request.group_id) {
            return step.respond(responder, sync_refusal(ErrorCode::UNKNOWN_MEMBER_ID));
        }
        self.update(&request.group_id, |group, rules| group.membership.sync(request, responder, rules, step));
    }

    pub(crate) fn heartbeat(&mut self, request: &HeartbeatRequest, step: &mut Step) -> Result<(), ErrorCode> {
        let result = self.update(&request.group_id, |group, rules| group.membership.heartbeat(request, rules, step));
        result.unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID))
    }

    /// Gives one code for each of `leavers`.
    pub(crate) fn leave(&mut self, id: &str, leavers: &[MemberIdentity], step: &mut Step) -> Vec<ErrorCode> {
        let results = self.update(id, |group, rules| group.membership.leave(leavers, rules, step));
        results.unwrap_or_else(|| vec![ErrorCode::UNKNOWN_MEMBER_ID; leavers.len()])
    }

    pub(crate) fn describe(&self, ids: &[String]) -> Vec<Result<DescribedGroup, ErrorCode>> {
        let mut allowance = self.allowance();
        let describe = |id: &String| {
            let Some(Membership::Classic(group)) = self.groups.get(id).map(|group| &group.membership) else {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            };
            allowance.spend(group.size_bytes())?;
            Ok(group.describe())
        };
        ids.iter().map(describe).collect()
    }

    /// An empty filter lets everything through. Names that are not known match nothing.
    pub(crate) fn list(&self, states: &[String], types: &[String]) -> Vec<ListedGroup> {
        let is_wanted = |kind: &&str| types.is_empty() || types.iter().any(|name| name.eq_ignore_ascii_case(kind));
        let kinds: Vec<_> = Membership::TYPES.into_iter().filter(is_wanted).collect();
        let is_named = |state: &GroupState| states.iter().any(|name| name.trim().eq_ignore_ascii_case(state.name()));
        let wanted: Vec<_> = GroupState::ALL.into_iter().filter(|state| states.is_empty() || is_named(state)).collect();
        let groups = self.groups.iter().filter(|(_, group)| kinds.contains(&group.membership.group_type()));
        groups
            .filter(|(_, group)| wanted.contains(&group.membership.state()))
            .map(|(id, group)| ListedGroup {
                group_id: id.clone(),
                protocol_type: group.membership.protocol_type().to_owned(),
                group_state: group.membership.state().name().to_owned(),
                group_type: group.membership.group_type().to_owned(),
            })
            .collect()
    }

    pub(crate) fn summarize(&self) -> Vec<GroupSummary> {
        let summarize = |id: &String, group: &Group| {
            let offsets = group.offsets.topics().map(|(topic, partitions)| {
                (topic.clone(), partitions.iter().map(|(index, committed)| (*index, committed.offset)).collect())
            });
            GroupSummary {
                id: id.clone(),
                state: group.membership.state(),
                member_count: group.membership.member_count(),
                offsets: offsets.collect(),
            }
        };
        self.groups.iter().map(|(id, group)| summarize(id, group)).collect()
    }

    fn allowance(&self) -> Allowance {
        Allowance { bytes_left: self.size_bytes + ANSWER_EXTRA_BYTES_MAX }
    }

    fn create(&mut self, id: &str) {
        if !self.groups.contains_key(id) {
            let group = Group { membership: Membership::new(id), offsets: Offsets::default() };
            self.size_bytes += group.size_bytes();
            self.groups.insert(id.to_owned(), Box::new(group));
        }
    }

    fn set_offset(&mut self, key: &OffsetKey, value: Option<CommittedOffset>) {
        if value.is_some() {
            self.create(&key.group);
        }
        self.update(&key.group, |group, _| group.offsets.replay(key, value));
    }

    /// Changes a group, if it exists.
    fn update<T>(&mut self, id: &str, change: impl FnOnce(&mut Group, &Rules) -> T) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let (old_size_bytes, old_wake_at) = (group.size_bytes(), group.membership.wake_at());
        let result = change(group, &self.rules);
        self.size_bytes = self.size_bytes - old_size_bytes + group.size_bytes();
        let wake_at = group.membership.wake_at();
        if wake_at != old_wake_at {
            if let Some(old_wake_at) = old_wake_at {
                self.timers.remove(&(old_wake_at, id.to_owned()));
            }
            self.timers.extend(wake_at.map(|wake_at| (wake_at, id.to_owned())));
        }
        Some(result)
    }

    fn is_consumer_group(&self, id: &str) -> bool {
        self.groups.get(id).is_some_and(|group| matches!(group.membership, Membership::Consumer(_)))
    }

    /// Offsets have tombstones of their own. Any that remain keep the group alive, without its members.
    fn remove(&mut self, id: &str) {
        self.update(id, |group, _| group.membership = Membership::new(id));
        if self.groups.get(id).is_some_and(|group| group.offsets.is_empty()) {
            self.size_bytes -= self.groups.remove(id).map_or(0, |group| group.size_bytes());
        }
    }
}

impl StateMachine for GroupMachine {
    type Record = Record;

    fn replay(&mut self, record: Record) {
        match record {
            Record::Offset(key, value) => {
                self.pending.overwrite(&key);
                self.set_offset(&key, value);
            }
            Record::Group(key, Some(checkpoint)) if self.is_loading => {
                self.create(&key.group);
                let restored = Membership::Classic(Classic::restore(key.group.clone(), checkpoint));
                self.update(&key.group, |group, _| group.membership = restored);
            }
            Record::Group(key, None) if !self.is_consumer_group(&key.group) => self.remove(&key.group),
            Record::Group(..) => {}
            Record::Consumer(record) => self.replay_consumer(record),
        }
    }

    fn replay_pending(&mut self, producer: ProducerId, record: Record) {
        if let Record::Offset(key, Some(value)) = record {
            self.pending.insert(producer, key, value);
        }
    }

    fn replay_marker(&mut self, producer: ProducerId, commits: bool) {
        for (key, value) in self.pending.end(producer, commits) {
            self.set_offset(&key, Some(value));
        }
    }

    fn resume(&mut self, step: &mut Step) {
        self.is_loading = false;
        self.finish_loading_consumers(step);
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.update(&id, |group, rules| group.membership.resume(rules, step));
        }
    }

    fn wake_at(&self) -> Option<Instant> {
        self.timers.first().map(|(wake_at, _)| *wake_at)
    }

    fn handle_timeout(&mut self, step: &mut Step) {
        let due = self.timers.iter().take_while(|(wake_at, _)| *wake_at <= step.now.instant);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.update(&id, |group, rules| group.membership.handle_timeout(rules, step));
        }
    }

    fn size_bytes(&self) -> usize {
        self.size_bytes + self.pending.size_bytes()
    }
}

/// How much of the state an answer may still copy.
struct Allowance {
    bytes_left: usize,
}

impl Allowance {
    fn spend(&mut self, bytes: usize) -> Result<(), ErrorCode> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(ErrorCode::INVALID_REQUEST)?;
        Ok(())
    }
}
