//! Decides what to fetch from each broker, and puts what comes into the queues.
//!
//! **Invariant:** one fetch at most is in flight to a broker, and the room for its answer is reserved.
//! **Invariant:** data is accepted only if it was asked for at the queue's present tail. So an answer that crossed a
//! seek, an eviction or a rebalance can neither leave a gap nor repeat a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::{FetchRequest, FetchResponse};
use bytes::Bytes;

use super::budget::{Charge, Share};
use super::cursor::{Cursor, Cursors, Follower, reset_position};
use super::lease::Term;
use super::outage::Subject;
use super::positions::Routed;
use super::queue::STALLED_AFTER;
use super::run::{Aborts, Framed, RUN_OVERHEAD_BYTES, Run};
use super::session::{Session, Wanted};
use super::turn::{Call, Outcome, Retry, Turn};
use super::{ConsumeError, Isolation};
use crate::settings::millis_i32;
use crate::{ErrorCode, NodeId, RequestError, TopicPartition};

/// The least time between two like fetches if the first brought nothing.
const IDLE_INTERVAL: Duration = Duration::from_millis(10);
/// A response this small may lie in its connection's read buffer, so its batches are copied out at once.
const SMALL_RESPONSE_BYTES: usize = 8 << 10;
const THROTTLE_MAX: Duration = Duration::from_secs(60);
/// How long the consumer reads from leaders after it could not reach a follower to which one had sent it.
const RACKLESS_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
struct Source {
    session: Session,
    in_flight: Option<Charge>,
    retry: Retry,
    sent_at: Option<Instant>,
    brought_nothing: bool,
    throttled_until: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Fetcher {
    sources: BTreeMap<NodeId, Source>,
    rackless_until: Option<Instant>,
}

/// A partition that has room in its queue.
struct Candidate {
    partition: TopicPartition,
    wanted: Wanted,
    served_at: Option<Instant>,
    is_starving: bool,
    is_moving: bool,
    lacks_watermarks: bool,
}

impl Fetcher {
    pub(super) fn drive(&mut self, routed: BTreeMap<NodeId, Routed>, cursors: &mut Cursors, turn: &mut Turn) {
        let bytes_max = turn.config.fetch_bytes_max.min(turn.queues.budget.fetch_bytes_max(routed.len()));
        turn.queues.is_short_of_memory = false;
        self.sources.retain(|node, source| {
            let is_used = routed.contains_key(node) || source.in_flight.is_some();
            if !is_used && let Some(request) = source.session.close() {
                turn.send(Call::EndSession(*node, request));
            }
            is_used
        });
        // Where memory is short, the broker that has waited longest gets it.
        let mut routed: Vec<_> = routed.into_iter().collect();
        routed.sort_by_key(|(node, _)| self.sources.get(node).and_then(|source| source.sent_at));
        for (node, routed) in routed {
            let source = self.sources.entry(node).or_default();
            let is_free = source.in_flight.is_none() && source.throttled_until.is_none_or(|until| turn.is_due(until));
            if is_free
                && source.retry.is_due(turn)
                && let Some(mut request) = source.plan(routed, bytes_max, cursors, turn)
            {
                if self.rackless_until.is_none_or(|until| until <= turn.now) {
                    request.rack_id = turn.config.rack.clone().unwrap_or_default();
                }
                turn.queues.counters.fetches += 1;
                let has_topic_ids = source.session.wanted.values().all(|wanted| wanted.topic_id.is_some());
                turn.send(Call::Fetch { node, request, has_topic_ids });
            }
        }
    }

    /// Gives up the fetches in flight, and frees the brokers' sessions.
    pub(super) fn close(&mut self, turn: &mut Turn) {
        for (node, mut source) in std::mem::take(&mut self.sources) {
            if let Some(request) = source.session.close() {
                turn.send(Call::EndSession(node, request));
            }
        }
    }

    pub(super) fn handle(
        &mut self,
        node: NodeId,
        outcome: Outcome<FetchResponse>,
        cursors: &mut Cursors,
        turn: &mut Turn,
    ) {
        let Some(source) = self.sources.get_mut(&node) else { return };
        source.in_flight = None;
        match &outcome {
            Ok(response) => source.session.handle(response),
            Err(_) => source.session.reopen(),
        }
        match outcome.and_then(|response| RequestError::check(response.error_code).map(|()| response)) {
            Ok(response) => {
                turn.recover(&Subject::Broker(node));
                source.retry.reset();
                let throttle = Duration::from_millis(response.throttle_time_ms.try_into().unwrap_or_default());
                source.throttled_until = Some(turn.now + throttle.min(THROTTLE_MAX));
                source.brought_nothing = !distribute(node, response, &source.session.wanted, cursors, turn);
            }
            Err(cause) => {
                source.retry.back_off(turn);
                let dropped = cursors.values_mut().filter_map(|cursor| cursor.follower.take_if(|it| it.node == node));
                if dropped.count() > 0 {
                    self.rackless_until = Some(turn.now + RACKLESS_FOR.min(turn.timing.metadata_age_max));
                }
                turn.agenda.doubts_metadata = true;
                turn.fail(Subject::Broker(node), &cause);
            }
        }
    }
}

impl Source {
    fn plan(
        &mut self,
        routed: Routed,
        bytes_max: usize,
        cursors: &mut Cursors,
        turn: &mut Turn,
    ) -> Option<FetchRequest> {
        let (mut candidates, mut expects_more) = candidates(routed, bytes_max, cursors, turn);
        if candidates.is_empty() {
            return None;
        }
        if !turn.queues.budget.has_room_ahead(bytes_max) {
            let now = turn.now;
            turn.queues.compact(|queue| queue.is_stalled(now));
        }
        if !turn.queues.budget.has_room_ahead(bytes_max) {
            turn.queues.is_short_of_memory = true;
            expects_more |= candidates.iter().any(|candidate| candidate.is_moving && !candidate.is_starving);
            candidates.retain(|candidate| candidate.is_starving);
            if candidates.is_empty() {
                return None;
            }
            if !turn.queues.make_room(bytes_max, turn.now) {
                // Partitions that are being read will make room, or else turn out to be stalled.
                turn.wake_after(STALLED_AFTER / 4);
                return None;
            }
        }
        // A broker leaves out of its answer what has not changed, so a new queue would never learn where the log ends.
        if candidates.iter().any(|it| it.lacks_watermarks && self.session.wanted.contains_key(&it.partition)) {
            self.session.reopen();
        }
        candidates.sort_by_key(|candidate| candidate.served_at);
        let wanted: Vec<_> = candidates.into_iter().map(|candidate| (candidate.partition, candidate.wanted)).collect();
        let is_repeat = self.brought_nothing && self.session.is_unchanged(&wanted);
        if is_repeat && self.sent_at.is_some_and(|at| !turn.is_due(at + IDLE_INTERVAL)) {
            return None;
        }
        self.sent_at = Some(turn.now);
        self.in_flight = Some(turn.queues.budget.charge(Share::Fetched, bytes_max));
        Some(FetchRequest {
            // If the broker held this fetch for quiet partitions, a busy one that is left out would wait as long.
            max_wait_ms: if expects_more { 0 } else { millis_i32(turn.config.fetch_wait_max) },
            min_bytes: turn.config.fetch_bytes_min.min(bytes_max) as i32,
            max_bytes: bytes_max as i32,
            isolation_level: turn.config.isolation as i8,
            ..self.session.request(wanted)
        })
    }
}

/// The partitions that may be fetched now, and whether another is likely to join them in a moment.
fn candidates(routed: Routed, bytes_max: usize, cursors: &mut Cursors, turn: &mut Turn) -> (Vec<Candidate>, bool) {
    let (mut candidates, mut expects_more) = (Vec::new(), routed.expects_more);
    let queue_bytes_max = turn.queues.queue_bytes_max();
    for (partition, route) in routed.fetchable {
        let Some(cursor) = cursors.get_mut(&partition) else { continue };
        let Some(queue) = turn.queues.get(cursor.queue).filter(|queue| queue.wants_more()) else { continue };
        let Some(tail) = queue.tail() else { continue };
        let (is_starving, is_moving) = (turn.queues.is_starving(queue), turn.queues.is_moving(queue, turn.now));
        let is_full = queue.buffered_bytes() > queue_bytes_max;
        let is_wanted = queue.lease.is(Term::Open) && !is_full && (is_starving || !queue.was_evicted);
        cursor.is_rationed = queue.was_evicted || (cursor.is_rationed && !turn.queues.budget.has_room_ahead(bytes_max));
        if is_wanted {
            let ration = if cursor.is_rationed { queue_bytes_max.max(1) } else { bytes_max };
            let wanted = Wanted {
                topic_id: cursor.topic_id,
                leader_epoch: route.epoch,
                offset: tail.offset,
                bytes_max: turn.config.partition_fetch_bytes_max.min(ration),
            };
            let (served_at, lacks_watermarks) = (cursor.served_at, queue.log_end.is_none());
            candidates.push(Candidate { partition, wanted, served_at, is_starving, is_moving, lacks_watermarks });
        } else {
            expects_more |= is_moving;
        }
        if let Some(queue) = turn.queues.get_mut(cursor.queue) {
            queue.is_watched = is_full;
        }
    }
    (candidates, expects_more)
}

/// Hands each partition its part of a response. Returns whether any got further.
fn distribute(
    node: NodeId,
    response: FetchResponse,
    wanted: &BTreeMap<TopicPartition, Wanted>,
    cursors: &mut Cursors,
    turn: &mut Turn,
) -> bool {
    let parts = || response.responses.iter().flat_map(|topic| &topic.partitions);
    let records_bytes: usize = parts().filter_map(|part| part.records.as_ref()).map(|records| records.len()).sum();
    turn.queues.counters.fetched_bytes += records_bytes as u64;
    let response_bytes = records_bytes + parts().count() * RUN_OVERHEAD_BYTES;
    let shared = (records_bytes > SMALL_RESPONSE_BYTES)
        .then(|| Arc::new(turn.queues.budget.charge(Share::Fetched, response_bytes)));

    let names: BTreeMap<_, _> =
        wanted.iter().filter_map(|(key, it)| Some((it.topic_id?, key.shared_topic()))).collect();
    let (mut has_progressed, mut access_changed) = (false, false);
    for topic in response.responses {
        let name = names.get(&topic.topic_id).map_or_else(|| topic.topic.into(), |&name| name.clone());
        for part in topic.partitions {
            let partition = TopicPartition::new(name.clone(), part.partition_index);
            let (Some(wanted), Some(cursor)) = (wanted.get(&partition), cursors.get_mut(&partition)) else { continue };
            if cursor.release.is_some() || cursor.topic_id != wanted.topic_id {
                continue;
            }
            if matches!(part.error_code, ErrorCode::NONE | ErrorCode::TOPIC_AUTHORIZATION_FAILED) {
                access_changed |= turn.subscription.note_read(&name, part.error_code == ErrorCode::NONE);
            }
            if let Some(node) = part.preferred_read_replica.known().filter(|&other| other != node) {
                let until = turn.now + turn.timing.metadata_age_max;
                cursor.follower = Some(Follower { node, leader_epoch: wanted.leader_epoch, until });
            }
            // Only the leader's word on which offsets exist counts.
            if part.error_code == ErrorCode::OFFSET_OUT_OF_RANGE && cursor.follower.is_some_and(|it| it.node == node) {
                cursor.refuse(&partition, ErrorCode::OFFSET_NOT_AVAILABLE, turn);
                continue;
            }
            has_progressed |= accept(&partition, part, wanted, shared.as_ref(), cursor, turn);
        }
    }
    if access_changed {
        turn.subscription.judge(turn.now);
        turn.report_topic_errors();
    }
    has_progressed
}

fn accept(
    partition: &TopicPartition,
    part: PartitionData,
    wanted: &Wanted,
    shared: Option<&Arc<Charge>>,
    cursor: &mut Cursor,
    turn: &mut Turn,
) -> bool {
    let (budget, offset) = (turn.queues.budget.clone(), wanted.offset);
    let Some(queue) = turn.queues.get_mut(cursor.queue) else { return false };
    let is_committed_only = turn.config.isolation == Isolation::ReadCommitted;
    if part.error_code == ErrorCode::NONE {
        let stable = part.last_stable_offset.known().filter(|_| is_committed_only);
        (queue.log_start, queue.log_end) = (part.log_start_offset.known(), stable.or(part.high_watermark.known()));
    }
    let is_current = queue.wants_more() && queue.tail().is_some_and(|tail| tail.offset == offset);
    let corrupt = |offset, cause: String| ConsumeError::Corrupt { partition: partition.clone(), offset, cause };
    let mut has_progressed = false;
    match part.error_code {
        _ if !is_current => {}
        ErrorCode::NONE => {
            let records = part.records.unwrap_or_default().into_bytes();
            let Framed { bytes, until, epochs, error } = Framed::new(records, offset, queue.stop);
            has_progressed = until > offset;
            if has_progressed {
                let (bytes, allocation) = match shared {
                    Some(shared) => (bytes, shared.clone()),
                    None => {
                        let charge = budget.charge(Share::Fetched, bytes.len() + RUN_OVERHEAD_BYTES);
                        (Bytes::copy_from_slice(&bytes), Arc::new(charge))
                    }
                };
                let aborts = Aborts::new(part.aborted_transactions.filter(|_| is_committed_only).unwrap_or_default());
                queue.push(Run::new(bytes, allocation, offset, until, aborts), epochs, turn.now);
                (cursor.checked, cursor.served_at) = (wanted.leader_epoch, Some(turn.now));
            }
            cursor.retry.reset();
            turn.recover(&Subject::Partition(partition.clone()));
            if let Some(error) = error {
                cursor.halt(corrupt(until, error.to_string()), turn);
            }
        }
        // What was fetched before the log moved on is still good, and is read first.
        ErrorCode::OFFSET_OUT_OF_RANGE if !queue.is_empty() || queue.is_held => cursor.retry.back_off(turn),
        ErrorCode::OFFSET_OUT_OF_RANGE => match reset_position(turn) {
            Some(position) => {
                tracing::warn!(%partition, %offset, ?position, "the log does not hold this offset: resetting");
                turn.queues.counters.resets += 1;
                cursor.restart_unasked(turn);
                cursor.go_to(position, turn);
            }
            None => cursor.halt(ConsumeError::OffsetOutOfRange { partition: partition.clone(), offset }, turn),
        },
        ErrorCode::CORRUPT_MESSAGE => cursor.halt(corrupt(offset, "the broker finds its log corrupt".to_owned()), turn),
        code => cursor.refuse(partition, code, turn),
    }
    turn.queues.offer(cursor.queue);
    has_progressed
}
