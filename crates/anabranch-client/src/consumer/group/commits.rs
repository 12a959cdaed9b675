//! The group's offsets: reading where to start, and committing what the application has marked.
//!
//! **Invariant:** one commit at most is in flight, and it is built from the marks as they are then. So a retry never
//! takes an offset back, and only partitions that are still owned are committed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use anabranch_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};
use tokio::sync::oneshot;

use super::{Coordinator, Identity, Membership, group_id};
use crate::consumer::CommitError;
use crate::consumer::cursor::{Cursor, Cursors};
use crate::consumer::outage::Subject;
use crate::consumer::positions::askers;
use crate::consumer::queue::Point;
use crate::consumer::queues::QueueId;
use crate::consumer::turn::{Call, CallId, Outcome, Retry, Turn};
use crate::partition::by_topic;
use crate::{ErrorCode, LeaderEpoch, Offset, RequestError, TopicId, TopicPartition};

/// Marks wake nobody, so they are looked for at least this far apart.
const COMMIT_INTERVAL_MIN: Duration = Duration::from_millis(10);

pub(in crate::consumer) type Reply = oneshot::Sender<Result<(), CommitError>>;

/// A caller of `commit`.
#[derive(Debug)]
struct Waiter {
    reply: Reply,
    deadline: Instant,
    /// The commit in flight covers its marks.
    is_covered: bool,
}

#[derive(Debug)]
struct InFlight {
    identity: Identity,
    offsets: Vec<(TopicPartition, QueueId, Option<TopicId>, Offset)>,
}

#[derive(Debug)]
pub(in crate::consumer) struct Commits {
    in_flight: Option<InFlight>,
    waiters: Vec<Waiter>,
    started_at: Instant,
    /// A commit is wanted before the interval is over.
    is_urgent: bool,
    retry: Retry,
    pub(in crate::consumer) last_failure: Option<RequestError>,
}

impl Commits {
    pub(in crate::consumer) fn new(now: Instant) -> Self {
        let retry = Retry::default();
        Self { in_flight: None, waiters: Vec::new(), started_at: now, is_urgent: false, retry, last_failure: None }
    }

    pub(in crate::consumer) fn wait(&mut self, reply: Reply, turn: &Turn) {
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
        self.waiters.push(Waiter { reply, deadline: turn.now + turn.timing.api_timeout, is_covered: false });
    }

    /// What is marked and not yet committed. An offset of a deleted topic would skip records of its successor.
    pub(in crate::consumer) fn pending(partition: &TopicPartition, cursor: &Cursor, turn: &mut Turn) -> Option<Point> {
        let point = turn.queues.get_mut(cursor.queue)?.commit_point(turn.config.auto_commit)?;
        let current_id = turn.subscription.topic(partition.topic()).and_then(|topic| topic.id);
        let is_replaced = cursor.topic_id.zip(current_id).is_some_and(|(read, current)| read != current);
        (cursor.committed != Some(point.offset) && !is_replaced).then_some(point)
    }

    pub(in crate::consumer) fn drive(
        &mut self,
        cursors: &mut Cursors,
        membership: &Membership,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        ask_committed(cursors, coordinator, turn);
        for waiter in self.waiters.extract_if(.., |waiter| turn.is_due(waiter.deadline)) {
            _ = waiter.reply.send(Err(CommitError::TimedOut { last_error: self.last_failure.clone() }));
        }
        if self.in_flight.is_some() {
            return;
        }
        let interval = turn.config.commit_interval.max(COMMIT_INTERVAL_MIN);
        self.is_urgent |= turn.queues.signals.take_commit_due()
            || !self.waiters.is_empty()
            || turn.is_due(self.started_at + interval)
            || cursors.iter().any(|(partition, cursor)| {
                cursor.release.is_some_and(|release| release.hand_until.is_none())
                    && Self::pending(partition, cursor, turn).is_some()
            });
        if !self.is_urgent || !self.retry.is_due(turn) {
            return;
        }
        let pending: Vec<_> = cursors
            .iter()
            .filter_map(|(partition, cursor)| Some((partition, cursor, Self::pending(partition, cursor, turn)?)))
            .collect();
        let node = if pending.is_empty() { None } else { coordinator.find(turn) };
        if node.is_none() && !pending.is_empty() {
            return;
        }
        (self.is_urgent, self.started_at) = (false, turn.now);
        turn.wake_after(interval);
        self.waiters.iter_mut().for_each(|waiter| waiter.is_covered = true);
        let Some(node) = node else { return self.answer(Ok(()), turn) };

        let topics = by_topic(pending.iter().map(|&(partition, cursor, point)| {
            let committed = OffsetCommitRequestPartition {
                partition_index: partition.partition(),
                committed_offset: point.offset,
                committed_leader_epoch: point.epoch.unwrap_or(LeaderEpoch::NONE),
                committed_metadata: Some(String::new()),
            };
            (partition, (cursor.topic_id, committed))
        }));
        let topics = topics.into_iter().map(|(name, partitions)| OffsetCommitRequestTopic {
            name,
            topic_id: partitions[0].0.unwrap_or_default(),
            partitions: partitions.into_iter().map(|(_, committed)| committed).collect(),
        });
        let identity = membership.standing().identity.clone();
        let request = OffsetCommitRequest {
            group_id: group_id(turn),
            generation_id_or_member_epoch: identity.generation,
            member_id: identity.member_id.clone(),
            group_instance_id: identity.instance_id(turn),
            topics: topics.collect(),
            ..Default::default()
        };
        turn.send(Call::Commit(node, request));
        let offsets =
            pending.into_iter().map(|(key, cursor, point)| (key.clone(), cursor.queue, cursor.topic_id, point.offset));
        let offsets: Vec<_> = offsets.collect();
        // Until it is answered the group may have either offset, so the partition must not be given up.
        for (partition, ..) in &offsets {
            cursors.get_mut(partition).into_iter().for_each(|cursor| cursor.committed = None);
        }
        self.in_flight = Some(InFlight { identity, offsets });
    }

    pub(in crate::consumer) fn handle_commit(
        &mut self,
        outcome: Outcome<OffsetCommitResponse>,
        cursors: &mut Cursors,
        (membership, coordinator): (&mut Membership, &mut Coordinator),
        turn: &mut Turn,
    ) {
        let Some(InFlight { identity, offsets }) = self.in_flight.take() else { return };
        let topics = outcome.iter().flat_map(|response| &response.topics);
        // From version 10 a topic is named by its id alone.
        let names: BTreeMap<_, _> = offsets.iter().filter_map(|(key, _, id, _)| Some(((*id)?, key.topic()))).collect();
        let mut codes = BTreeMap::new();
        for topic in topics {
            let name = names.get(&topic.topic_id).copied().unwrap_or(&topic.name);
            codes.extend(topic.partitions.iter().map(|it| ((name, it.partition_index), it.error_code)));
        }
        let (mut passing, mut lasting) = (None, None);
        for &(ref partition, queue, topic_id, offset) in &offsets {
            let cursor =
                cursors.get_mut(partition).filter(|cursor| (cursor.queue, cursor.topic_id) == (queue, topic_id));
            let code = codes.get(&(partition.topic(), partition.partition())).copied();
            let result = outcome.as_ref().map_err(Clone::clone);
            let Err(cause) = result.and_then(|_| RequestError::check(code.unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR)))
            else {
                cursor.into_iter().for_each(|cursor| cursor.committed = Some(offset));
                continue;
            };
            if may_pass(&cause, &identity) {
                passing = Some(cause);
            } else {
                turn.agenda.doubts_metadata |= cause.code().is_some_and(is_about_topic);
                lasting = Some(cause);
                // Waiting would only hold up the group.
                if let Some(release) = cursor.and_then(|cursor| cursor.release.as_mut()) {
                    release.commit_until = turn.now;
                }
            }
        }

        self.last_failure = passing.clone().or(lasting.clone());
        coordinator.observe(self.last_failure.as_ref(), turn);
        if let Some(cause) = &passing {
            self.is_urgent = true;
            self.retry.back_off(turn);
            match cause.code() {
                Some(code) if is_about_membership(code) => membership.handle_rejection(&identity, code),
                _ => turn.fail(Subject::Commits, cause),
            }
        }
        if let Some(cause) = lasting {
            self.retry.back_off(turn);
            // A caller who waits is told directly.
            if !self.waiters.iter().any(|waiter| waiter.is_covered) {
                turn.fail(Subject::Commits, &cause);
            }
            self.answer(Err(CommitError::Refused(cause)), turn);
        } else if passing.is_none() {
            turn.queues.counters.commits += 1;
            turn.recover(&Subject::Commits);
            self.retry.reset();
            self.answer(Ok(()), turn);
        }
    }

    /// Tells those who wait that the coordinator cannot be used, if waiting will not help.
    pub(in crate::consumer) fn handle_no_coordinator(
        &mut self,
        cause: RequestError,
        cursors: &mut Cursors,
        turn: &Turn,
    ) {
        if !cause.is_retriable() {
            self.waiters.drain(..).for_each(|waiter| _ = waiter.reply.send(Err(CommitError::Refused(cause.clone()))));
            cursors.values_mut().filter_map(|cursor| cursor.release.as_mut()).for_each(|it| it.commit_until = turn.now);
        }
        self.last_failure = Some(cause);
    }

    fn answer(&mut self, result: Result<(), CommitError>, turn: &Turn) {
        let covered: Vec<_> = self.waiters.extract_if(.., |waiter| waiter.is_covered).collect();
        if covered.is_empty() {
            return;
        }
        let result = result.and(turn.queues.signals.take_missed().map_or(Ok(()), Err));
        covered.into_iter().for_each(|waiter| _ = waiter.reply.send(result.clone()));
    }

    pub(in crate::consumer) fn handle_committed(
        id: CallId,
        outcome: Outcome<OffsetFetchResponse>,
        cursors: &mut Cursors,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        let found = outcome.and_then(committed_offsets);
        coordinator.observe(found.as_ref().err(), turn);
        let mut failure = found.as_ref().err().cloned();
        for (partition, cursor) in askers(id, cursors) {
            match found.as_ref().map(|found| found.get(partition)) {
                Ok(Some(&Ok(point))) => {
                    (cursor.needs_committed, cursor.committed) = (false, point.map(|point| point.offset));
                    cursor.retry.reset();
                    match point {
                        Some(point) => cursor.start_at(point, turn),
                        None => cursor.start_uncommitted(partition, turn),
                    }
                }
                Ok(Some(&Err(code))) if is_about_topic(code) => cursor.refuse(partition, code, turn),
                Ok(other) => {
                    let code = other.and_then(|it| it.err()).unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR);
                    failure = Some(RequestError::refused(code));
                    cursor.retry.back_off(turn);
                }
                Err(_) => cursor.retry.back_off(turn),
            }
        }
        match failure {
            Some(cause) => turn.fail(Subject::CommittedOffsets, &cause),
            None => turn.recover(&Subject::CommittedOffsets),
        }
    }
}

fn is_about_membership(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::FENCED_INSTANCE_ID
            | ErrorCode::STALE_MEMBER_EPOCH
            | ErrorCode::FENCED_MEMBER_EPOCH
    )
}

fn is_about_topic(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID | ErrorCode::TOPIC_AUTHORIZATION_FAILED
    )
}

fn may_pass(cause: &RequestError, identity: &Identity) -> bool {
    match cause.code() {
        // Nobody may commit from outside while the group has members.
        Some(code) if is_about_membership(code) => *identity != Identity::NOBODY,
        Some(code) if is_about_topic(code) => false,
        _ => cause.is_retriable(),
    }
}

fn ask_committed(cursors: &mut Cursors, coordinator: &mut Coordinator, turn: &mut Turn) {
    let mut askers: Vec<_> = cursors
        .iter_mut()
        .filter(|(partition, cursor)| {
            let is_ready = cursor.needs_committed && cursor.asking.is_none() && cursor.release.is_none();
            is_ready
                && turn.subscription.topic(partition.topic()).is_some_and(|topic| topic.is_described())
                && cursor.retry.is_due(turn)
        })
        .collect();
    let Some(node) = (!askers.is_empty()).then(|| coordinator.find(turn)).flatten() else { return };
    // Version 8 moved the question into a list of groups. Each version writes the fields that it has.
    let topics = by_topic(askers.iter().map(|(partition, _)| (*partition, partition.partition())));
    let newer = topics.iter().cloned().map(|(name, partition_indexes)| OffsetFetchRequestTopics {
        name,
        partition_indexes,
        ..Default::default()
    });
    let group =
        OffsetFetchRequestGroup { group_id: group_id(turn), topics: Some(newer.collect()), ..Default::default() };
    let older = topics.into_iter().map(|(name, partition_indexes)| OffsetFetchRequestTopic { name, partition_indexes });
    let request = OffsetFetchRequest {
        group_id: group_id(turn),
        topics: Some(older.collect()),
        groups: vec![group],
        require_stable: true,
    };
    let id = turn.send(Call::Committed(node, request));
    askers.iter_mut().for_each(|(_, cursor)| cursor.asking = Some(id));
}

type Committed = BTreeMap<TopicPartition, Result<Option<Point>, ErrorCode>>;

fn committed_offsets(response: OffsetFetchResponse) -> Outcome<Committed> {
    RequestError::check(response.error_code)?;
    let mut found = Committed::new();
    let mut add = |name: &str, index, code, offset: Offset, epoch: LeaderEpoch| {
        let point = offset.known().map(|offset| Point { offset, epoch: epoch.known() });
        found.insert(TopicPartition::new(name, index), if code == ErrorCode::NONE { Ok(point) } else { Err(code) });
    };
    for topic in &response.topics {
        for it in &topic.partitions {
            add(&topic.name, it.partition_index, it.error_code, it.committed_offset, it.committed_leader_epoch);
        }
    }
    for group in &response.groups {
        RequestError::check(group.error_code)?;
        for topic in &group.topics {
            for it in &topic.partitions {
                add(&topic.name, it.partition_index, it.error_code, it.committed_offset, it.committed_leader_epoch);
            }
        }
    }
    Ok(found)
}
