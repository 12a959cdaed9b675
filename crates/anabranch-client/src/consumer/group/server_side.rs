//! Membership of a group whose coordinator assigns the partitions, all through heartbeats (KIP-848).
//!
//! **Invariant:** a partition is reported as owned from when it is assigned until it is released, since leaving it out
//! lets the group hand it to another member. For the same reason the member leaves only once all are released.
//! **Invariant:** a member that may have been expelled, by the coordinator's word or by its own clock, owns nothing.
//! **Invariant:** heartbeats name only topics that metadata has described. The coordinator would keep silent about a
//! missing one, and refuse the whole heartbeat for a forbidden one. So patterns too are matched here, not there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use anabranch_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
};

use super::{Coordinator, Identity, Standing, group_id};
use crate::consumer::outage::{PATIENCE, Subject};
use crate::consumer::turn::{Call, CallId, Outcome, Retry, Turn};
use crate::settings::millis_i32;
use crate::{ErrorCode, NodeId, RequestError, TopicId, TopicPartition};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// With this a static member leaves its partitions to its next run.
const PAUSE_EPOCH: i32 = -2;
/// One change is often followed by another, so heartbeats then start this far apart, and slow down by halves.
const PACE_AFTER_CHANGE: Duration = Duration::from_millis(50);
const PACE_MIN: Duration = Duration::from_millis(1);
/// Whatever the coordinator asks for, a session has room for this many heartbeats.
const HEARTBEATS_IN_SESSION_MIN: u32 = 3;

type Share = BTreeSet<(TopicId, i32)>;

/// What a member tells its coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Report {
    topics: Vec<Arc<str>>,
    owned: Share,
}

#[derive(Debug)]
pub(in crate::consumer) struct ServerSide {
    pub(super) standing: Standing,
    /// The latest assignment.
    share: Share,
    /// The topics by which `share` was last turned into partitions. `None` if it has changed since.
    named_by: Option<Vec<(Arc<str>, TopicId)>>,
    has_unnamed: bool,
    report: Report,
    /// The coordinator is not known to have the report.
    must_report: bool,
    heartbeat: Option<CallId>,
    heartbeat_sent_at: Instant,
    pace: Duration,
    /// The session lasts for its timeout from here, at least.
    confirmed_at: Instant,
    topic_refused_at: Option<Instant>,
    retry: Retry,
    /// The coordinator has said that `share` is all that it means this member to have.
    is_share_whole: bool,
    inquiry: Option<CallId>,
}

impl ServerSide {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            standing: Standing::default(),
            share: Share::new(),
            named_by: None,
            has_unnamed: false,
            report: Report::default(),
            must_report: true,
            heartbeat: None,
            heartbeat_sent_at: now,
            pace: PACE_AFTER_CHANGE,
            confirmed_at: now,
            topic_refused_at: None,
            retry: Retry::default(),
            is_share_whole: false,
            inquiry: None,
        }
    }

    pub(super) fn is_outside(&self) -> bool {
        self.standing.identity == Identity::NOBODY
    }

    /// Only a consumer that has a stop finds this out.
    pub(super) fn is_settled(&self, topics: &[Arc<str>]) -> bool {
        match topics {
            [] => self.is_outside(),
            _ => self.is_share_whole && !self.has_unnamed && topics == self.report.topics,
        }
    }

    fn epoch(&self) -> i32 {
        self.standing.identity.generation
    }

    pub(super) fn review(&mut self, topics: Option<&[Arc<str>]>, turn: &mut Turn) {
        if self.epoch() > JOIN_EPOCH && turn.is_due(self.confirmed_at + turn.config.session_timeout) {
            self.lose("the coordinator was not heard for a whole session");
        }
        if topics.is_some_and(<[_]>::is_empty) {
            self.standing.assigned.clear();
            self.named_by = None;
            return;
        }
        let known = || turn.subscription.identified().map(|(name, id)| (name.clone(), id));
        if self.named_by.as_ref().is_none_or(|before| !known().eq(before.iter().cloned())) {
            let names: BTreeMap<_, _> = known().map(|(name, id)| (id, name)).collect();
            let named = |&(id, index): &(TopicId, i32)| Some(TopicPartition::new(names.get(&id)?.clone(), index));
            self.standing.assigned = self.share.iter().filter_map(named).collect();
            self.has_unnamed = self.standing.assigned.len() < self.share.len();
            self.named_by = Some(known().collect());
        }
        // The coordinator may know of a topic that was made anew.
        turn.agenda.doubts_metadata |= self.has_unnamed;
    }

    pub(super) fn drive(
        &mut self,
        topics: Option<&[Arc<str>]>,
        is_releasing: bool,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        match topics {
            _ if self.standing.is_fenced => return,
            Some([]) if !is_releasing => return self.leave(LEAVE_EPOCH, coordinator, turn),
            Some([]) | None if self.epoch() <= JOIN_EPOCH => return,
            Some(topics @ [_, ..]) if topics != self.report.topics => {
                (self.report.topics, self.must_report) = (topics.to_vec(), true);
                self.note_change();
            }
            _ => {}
        }
        // What is owned includes the share, so they differ only if it is more.
        if !is_releasing && self.report.owned.len() > self.share.len() {
            (self.report.owned, self.must_report) = (self.share.clone(), true);
        }
        let is_due = self.heartbeat.is_none()
            && self.retry.is_due(turn)
            && (self.must_report || turn.is_due(self.heartbeat_sent_at + self.pace));
        if is_due && let Some(node) = coordinator.find(turn) {
            self.beat(node, turn);
        }
    }

    fn note_change(&mut self) {
        (self.is_share_whole, self.inquiry, self.pace) = (false, None, self.pace.min(PACE_AFTER_CHANGE));
    }

    fn beat(&mut self, node: NodeId, turn: &mut Turn) {
        if self.is_outside() {
            // Members name themselves, with ids that look like those of topics.
            self.standing.identity = Identity { member_id: TopicId::random().to_string(), generation: JOIN_EPOCH };
        }
        let mut request = self.request(self.epoch(), turn);
        if std::mem::take(&mut self.must_report) {
            let mut owned = BTreeMap::<_, Vec<_>>::new();
            self.report.owned.iter().for_each(|&(id, index)| owned.entry(id).or_default().push(index));
            let owned = owned.into_iter().map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
            request.topic_partitions = Some(owned.collect());
            request.subscribed_topic_names = Some(self.report.topics.iter().map(ToString::to_string).collect());
            request.rebalance_timeout_ms = millis_i32(turn.config.rebalance_timeout);
            request.server_assignor = turn.config.remote_assignor.clone();
        }
        (self.heartbeat, self.heartbeat_sent_at) = (Some(turn.send(Call::GroupHeartbeat(node, request))), turn.now);
    }

    /// A heartbeat that says that nothing has changed.
    fn request(&self, member_epoch: i32, turn: &Turn) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: group_id(turn),
            member_id: self.standing.identity.member_id.clone(),
            member_epoch,
            instance_id: turn.config.instance_id.clone(),
            ..Default::default()
        }
    }

    pub(super) fn close(&mut self, coordinator: &Coordinator, turn: &mut Turn) {
        self.leave(if turn.config.instance_id.is_some() { PAUSE_EPOCH } else { LEAVE_EPOCH }, coordinator, turn);
    }

    fn leave(&mut self, epoch: i32, coordinator: &Coordinator, turn: &mut Turn) {
        if let Some(node) = coordinator.latest.filter(|_| !self.is_outside()) {
            tracing::info!(member = ?self.standing.identity.member_id, "leaving the group");
            let request = self.request(epoch, turn);
            turn.send(Call::GroupLeave(node, request));
        }
        let standing = Standing { is_fenced: self.standing.is_fenced, ..Standing::default() };
        *self = Self { standing, retry: self.retry, ..Self::new(turn.now) };
    }

    pub(in crate::consumer) fn handle_heartbeat(
        &mut self,
        id: CallId,
        outcome: Outcome<ConsumerGroupHeartbeatResponse>,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        if self.heartbeat.take_if(|awaited| *awaited == id).is_none() {
            return;
        }
        let checked =
            outcome.and_then(|it| RequestError::check_with(it.error_code, it.error_message.clone()).map(|()| it));
        let response = match checked {
            Ok(response) => response,
            Err(cause) => return self.fail(&cause, coordinator, turn),
        };
        coordinator.observe(None, turn);
        self.retry.reset();
        (self.confirmed_at, self.topic_refused_at) = (self.heartbeat_sent_at, None);
        let asked = Duration::from_millis(response.heartbeat_interval_ms.try_into().unwrap_or_default());
        let allowed = turn.config.heartbeat_interval.unwrap_or(turn.config.session_timeout / HEARTBEATS_IN_SESSION_MIN);
        self.pace = (self.pace * 2).min(asked).min(allowed).max(PACE_MIN);

        let has_joined = self.epoch() == JOIN_EPOCH;
        self.standing.identity.generation = response.member_epoch;
        let share =
            response.assignment.map(|it| flat(it.topic_partitions.into_iter().map(|it| (it.topic_id, it.partitions))));
        if let Some(share) = share.filter(|share| has_joined || *share != self.share) {
            tracing::info!(epoch = self.epoch(), partitions = share.len(), "the group has assigned partitions");
            turn.queues.counters.rebalances += 1;
            self.must_report |= !share.is_subset(&self.report.owned);
            self.report.owned.extend(&share);
            (self.share, self.named_by) = (share, None);
            self.note_change();
        }
        // A heartbeat does not tell whether more partitions are to come, and streams that end must know.
        let is_in_doubt = turn.config.stop.is_some() && !self.is_share_whole && !self.must_report;
        if let Some(node) = coordinator.node.filter(|_| is_in_doubt && self.inquiry.is_none()) {
            let request = ConsumerGroupDescribeRequest { group_ids: vec![group_id(turn)], ..Default::default() };
            self.inquiry = Some(turn.send(Call::DescribeGroup(node, request)));
        }
    }

    pub(in crate::consumer) fn handle_described(
        &mut self,
        id: CallId,
        outcome: Outcome<ConsumerGroupDescribeResponse>,
    ) {
        if self.inquiry.take_if(|awaited| *awaited == id).is_none() {
            return;
        }
        let Some(group) = outcome.ok().and_then(|mut response| response.groups.pop()) else { return };
        let member = group.members.into_iter().find(|member| member.member_id == self.standing.identity.member_id);
        let target = member.map(|it| it.target_assignment.topic_partitions.into_iter());
        let target = target.map(|topics| flat(topics.map(|it| (it.topic_id, it.partitions))));
        // A group is not described to one who may not see all the topics of its members.
        self.is_share_whole = group.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED
            || (group.assignment_epoch >= group.group_epoch && target.as_ref() == Some(&self.share));
    }

    pub(super) fn handle_rejection(&mut self, identity: &Identity, code: ErrorCode) {
        // An epoch that is only stale is put right by the heartbeat that moved it on.
        if *identity == self.standing.identity {
            self.expel(code);
        }
    }

    fn fail(&mut self, cause: &RequestError, coordinator: &mut Coordinator, turn: &mut Turn) {
        coordinator.observe(Some(cause), turn);
        self.retry.back_off(turn);
        self.must_report = true;
        match cause.code() {
            // Before Kafka 4.2, a member that the group still has cannot join again under its id.
            Some(ErrorCode::FENCED_MEMBER_EPOCH) if self.epoch() == JOIN_EPOCH => {
                self.leave(LEAVE_EPOCH, coordinator, turn);
            }
            Some(code) if self.expel(code) => {}
            // Fresh metadata will name the topic, to the application too, and take it out of the heartbeat.
            Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
                if turn.now < *self.topic_refused_at.get_or_insert(turn.now) + PATIENCE =>
            {
                turn.agenda.doubts_metadata = true;
            }
            code => {
                turn.agenda.doubts_metadata |= code == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
                turn.fail(Subject::Group, cause);
            }
        }
    }

    /// Returns whether `code` ends this membership.
    fn expel(&mut self, code: ErrorCode) -> bool {
        match code {
            ErrorCode::FENCED_INSTANCE_ID => {
                (self.standing.is_fenced, self.standing.identity) = (true, Identity::NOBODY)
            }
            ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND
                if self.epoch() > JOIN_EPOCH => {}
            _ => return false,
        }
        self.lose(&code.to_string());
        true
    }

    fn lose(&mut self, reason: &str) {
        self.standing.lose(reason, self.epoch().min(JOIN_EPOCH));
        (self.share, self.report.owned) = Default::default();
        (self.named_by, self.heartbeat, self.must_report) = (None, None, true);
        self.note_change();
    }
}

fn flat(topics: impl Iterator<Item = (TopicId, Vec<i32>)>) -> Share {
    topics.flat_map(|(id, indexes)| indexes.into_iter().map(move |index| (id, index))).collect()
}
