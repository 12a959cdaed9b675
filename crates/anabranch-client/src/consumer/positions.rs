//! Finds where each partition starts and stops, and checks that a new leader still holds what was read (KIP-320).
//!
//! **Invariant:** a partition is fetched only at an offset that was checked under its leader's current epoch, or that
//! needs no check.

use std::collections::BTreeMap;

use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use anabranch_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use super::cursor::{Cursor, Cursors, Lookup};
use super::outage::Subject;
use super::queue::Point;
use super::turn::{Call, CallId, Outcome, Turn};
use super::{ConsumeError, Reset};
use crate::partition::by_topic;
use crate::{ErrorCode, LeaderEpoch, NodeId, RequestError, TopicPartition};

const EARLIEST_TIMESTAMP: i64 = -2;
const LATEST_TIMESTAMP: i64 = -1;

/// A partition's leader, if it has one that can be asked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) node: NodeId,
    pub(super) epoch: Option<LeaderEpoch>,
}

/// What a broker can be asked for.
#[derive(Debug, Default)]
pub(super) struct Routed {
    pub(super) fetchable: Vec<(TopicPartition, Route)>,
    /// One of its partitions will be fetchable as soon as a question is answered.
    pub(super) expects_more: bool,
}

/// The check in flight for a partition: the point asked about, and the leader epoch that was asked.
type Check = (Point, Option<LeaderEpoch>);

#[derive(Debug, Default)]
pub(super) struct Positions {
    checks: BTreeMap<TopicPartition, Check>,
}

impl Positions {
    /// Asks what must be asked, and sorts the partitions that need nothing by the brokers that they are read from.
    pub(super) fn drive(&mut self, cursors: &mut Cursors, turn: &mut Turn) -> BTreeMap<NodeId, Routed> {
        let mut routed = BTreeMap::<NodeId, Routed>::new();
        let mut lookups = BTreeMap::<NodeId, Vec<_>>::new();
        let mut checks = BTreeMap::<NodeId, Vec<_>>::new();
        for (partition, cursor) in cursors.iter_mut().filter(|(_, cursor)| cursor.release.is_none()) {
            let Some(route) = route(partition, cursor, turn) else { continue };
            let leader = routed.entry(route.node).or_default();
            if !cursor.retry.is_due(turn) {
                continue;
            }
            let tail = turn.queues.get(cursor.queue).and_then(|queue| queue.tail());
            let current_leader_epoch = route.epoch.unwrap_or(LeaderEpoch::NONE);
            let unchecked = tail
                .and_then(|tail| tail.epoch)
                .filter(|&epoch| route.epoch.is_some_and(|current| current != epoch) && cursor.checked != route.epoch);
            if cursor.asking.is_some() {
                leader.expects_more = true;
            } else if let Some(lookup) = cursor.stop.or(cursor.start) {
                let timestamp = match lookup {
                    Lookup::Start => EARLIEST_TIMESTAMP,
                    Lookup::End | Lookup::Time { end: None, .. } => LATEST_TIMESTAMP,
                    Lookup::Time { at_ms, .. } => at_ms,
                };
                let asked =
                    ListOffsetsPartition { partition_index: partition.partition(), current_leader_epoch, timestamp };
                lookups.entry(route.node).or_default().push((partition, asked, cursor));
                leader.expects_more = true;
            } else if let (Some(tail), Some(leader_epoch)) = (tail, unchecked) {
                self.checks.insert(partition.clone(), (tail, route.epoch));
                let asked =
                    OffsetForLeaderPartition { partition: partition.partition(), current_leader_epoch, leader_epoch };
                checks.entry(route.node).or_default().push((partition, asked, cursor));
                leader.expects_more = true;
            } else if tail.is_some() {
                cursor.follower.take_if(|follower| follower.leader_epoch != route.epoch || follower.until <= turn.now);
                let source = cursor.follower.map_or(route.node, |follower| follower.node);
                routed.entry(source).or_default().fetchable.push((partition.clone(), route));
            }
        }
        for (node, asked) in lookups {
            ask(asked, turn, |topics, turn| {
                let topics =
                    topics.into_iter().map(|(name, partitions)| ListOffsetsTopic { name, partitions }).collect();
                let isolation_level = turn.config.isolation as i8;
                Call::Offsets(
                    node,
                    ListOffsetsRequest { replica_id: NodeId::NONE, isolation_level, topics, timeout_ms: 0 },
                )
            });
        }
        for (node, asked) in checks {
            ask(asked, turn, |topics, _| {
                let topics = topics.into_iter().map(|(topic, partitions)| OffsetForLeaderTopic { topic, partitions });
                Call::EpochEnds(
                    node,
                    OffsetForLeaderEpochRequest { replica_id: NodeId::NONE, topics: topics.collect() },
                )
            });
        }
        routed
    }

    pub(super) fn handle_offsets(
        &mut self,
        (id, node): (CallId, NodeId),
        outcome: Outcome<ListOffsetsResponse>,
        cursors: &mut Cursors,
        turn: &mut Turn,
    ) {
        let Some(response) = answered(id, node, outcome, cursors, turn) else { return };
        let topics = response.topics.iter();
        let found: BTreeMap<_, _> = topics
            .flat_map(|topic| topic.partitions.iter().map(|it| ((&*topic.name, it.partition_index), it)))
            .collect();
        for (partition, cursor) in askers(id, cursors) {
            let found = found.get(&(partition.topic(), partition.partition()));
            let (code, offset) =
                found.map_or((ErrorCode::UNKNOWN_SERVER_ERROR, None), |it| (it.error_code, it.offset.known()));
            let is_stop = cursor.stop.is_some();
            let slot = if is_stop { &mut cursor.stop } else { &mut cursor.start };
            let offset = match (*slot, offset) {
                _ if code != ErrorCode::NONE => {
                    cursor.refuse(partition, code, turn);
                    continue;
                }
                (Some(Lookup::Time { at_ms, end: None }), Some(end)) => {
                    *slot = Some(Lookup::Time { at_ms, end: Some(end) });
                    continue;
                }
                (_, Some(offset)) | (Some(Lookup::Time { end: Some(offset), .. }), None) => offset,
                (_, None) => {
                    cursor.refuse(partition, ErrorCode::OFFSET_NOT_AVAILABLE, turn);
                    continue;
                }
            };
            *slot = None;
            cursor.retry.reset();
            if !is_stop {
                tracing::debug!(%partition, %offset, "starting");
                cursor.start_at(offset.into(), turn);
            } else if let Some(queue) = turn.queues.get_mut(cursor.queue) {
                queue.stop = Some(offset);
                turn.queues.offer(cursor.queue);
            }
        }
    }

    pub(super) fn handle_epoch_ends(
        &mut self,
        (id, node): (CallId, NodeId),
        outcome: Outcome<OffsetForLeaderEpochResponse>,
        cursors: &mut Cursors,
        turn: &mut Turn,
    ) {
        let outcome = match outcome {
            // A broker that consumers cannot ask leaves it to the next fetch.
            Err(RequestError::Unsupported { .. }) => Ok(None),
            outcome => outcome.map(Some),
        };
        let Some(response) = answered(id, node, outcome, cursors, turn) else { return };
        let topics = response.iter().flat_map(|response| &response.topics);
        let found: BTreeMap<_, _> =
            topics.flat_map(|topic| topic.partitions.iter().map(|it| ((&*topic.topic, it.partition), it))).collect();
        for (partition, cursor) in askers(id, cursors) {
            let Some((asked, leader_epoch)) = self.checks.remove(partition) else { continue };
            match found.get(&(partition.topic(), partition.partition())) {
                _ if turn.queues.get(cursor.queue).and_then(|queue| queue.tail()) != Some(asked) => {}
                Some(end) if end.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED => cursor.checked = leader_epoch,
                Some(end) if end.error_code != ErrorCode::NONE => cursor.refuse(partition, end.error_code, turn),
                Some(end) if end.end_offset.known().is_some_and(|end| end < asked.offset) => {
                    let diverged = Point { offset: end.end_offset, epoch: end.leader_epoch.known() };
                    truncate(partition, cursor, diverged, turn);
                }
                // Either all is there, or the leader cannot tell and a fetch will show whether the offset exists.
                _ => cursor.checked = leader_epoch,
            }
        }
        self.checks.retain(|partition, _| cursors.get(partition).is_some_and(|cursor| cursor.asking.is_some()));
    }
}

/// Follows the metadata of a partition's topic, and finds its leader.
fn route(partition: &TopicPartition, cursor: &mut Cursor, turn: &mut Turn) -> Option<Route> {
    let topic = turn.subscription.topic(partition.topic());
    if let Some(queue) = turn.queues.get_mut(cursor.queue) {
        queue.is_unusable = topic.is_none_or(|topic| !topic.is_usable());
    }
    let topic = topic.filter(|topic| topic.is_described())?;
    let (id, leader) = (topic.id, topic.leader(partition.partition()));
    if std::mem::replace(&mut cursor.topic_id, id).is_some_and(|old| Some(old) != id) {
        cursor.restart_on_other_log(partition, turn);
        cursor.committed = None;
        // Another member may have begun on the new topic already.
        cursor.needs_committed = turn.config.group.is_some();
        if !cursor.needs_committed {
            cursor.start_uncommitted(partition, turn);
        }
    }
    let route = leader.and_then(|leader| Some(Route { node: leader.node?, epoch: leader.epoch }));
    if route.is_none() && cursor.retry.is_due(turn) {
        let code = leader.map_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, |_| ErrorCode::LEADER_NOT_AVAILABLE);
        cursor.refuse(partition, code, turn);
    }
    route
}

fn ask<T>(
    asked: Vec<(&TopicPartition, T, &mut Cursor)>,
    turn: &mut Turn,
    call: impl FnOnce(Vec<(String, Vec<T>)>, &Turn) -> Call,
) {
    let (items, cursors): (Vec<_>, Vec<_>) = asked.into_iter().map(|(key, item, cursor)| ((key, item), cursor)).unzip();
    let call = call(by_topic(items), turn);
    let id = turn.send(call);
    cursors.into_iter().for_each(|cursor| cursor.asking = Some(id));
}

/// The partitions that still wait for the answer to this call. They wait no longer.
pub(super) fn askers(id: CallId, cursors: &mut Cursors) -> impl Iterator<Item = (&TopicPartition, &mut Cursor)> {
    cursors.iter_mut().filter_map(move |(partition, cursor)| {
        cursor.asking.take_if(|asking| *asking == id)?;
        cursor.release.is_none().then_some((partition, cursor))
    })
}

fn answered<T>(id: CallId, node: NodeId, outcome: Outcome<T>, cursors: &mut Cursors, turn: &mut Turn) -> Option<T> {
    match &outcome {
        Ok(_) => turn.recover(&Subject::Broker(node)),
        Err(cause) => {
            askers(id, cursors).for_each(|(_, cursor)| cursor.retry.back_off(turn));
            turn.agenda.doubts_metadata = true;
            turn.fail(Subject::Broker(node), cause);
        }
    }
    outcome.ok()
}

/// The new leader's log differs from what was fetched, from `diverged` on.
fn truncate(partition: &TopicPartition, cursor: &mut Cursor, diverged: Point, turn: &mut Turn) {
    let Some(queue) = turn.queues.get_mut(cursor.queue) else { return };
    if !queue.is_empty() || queue.is_held {
        // What no reader has seen just goes. The check is then made again, for what is left.
        queue.shrink(0);
        return cursor.retry.back_off(turn);
    }
    let read_until = queue.position().unwrap_or(diverged.offset);
    cursor.restart_on_other_log(partition, turn);
    let error = ConsumeError::Truncated { partition: partition.clone(), diverged_at: diverged.offset, read_until };
    turn.queues.notify(error);
    if turn.config.reset == Reset::Fail {
        cursor.halt(ConsumeError::OffsetOutOfRange { partition: partition.clone(), offset: read_until }, turn);
    } else {
        cursor.start_at(diverged, turn);
    }
}
