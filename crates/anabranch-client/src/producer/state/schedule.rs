//! Decides what to send and when, and takes in the answers.
//!
//! **Invariant:** a batch leaves its queue only for an open connection. One that times out while its broker is down is
//! so known to have failed, and goes on taking records meanwhile.
//! **Invariant:** a node gets a new connection only when nothing is in flight on its old one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::{ErrorCode, NodeId};
use foldhash::HashMap;

use super::{QueueKey, State};
use crate::RequestError;
use crate::backoff::BackoffRange;
use crate::cluster::Metadata;
use crate::producer::DeliveryCause;
use crate::producer::batch::Stamp;
use crate::producer::queue::{Attempt, Outcome, Queue};
use crate::producer::transaction::machine::{Call, Machine, Protocol};

/// How long a producer with nothing to send keeps its spare buffers.
const SPARE_LIFETIME: Duration = Duration::from_secs(5);
/// A batch takes no more records once it has used this share of its delivery timeout, since they would share its deadline.
const OPEN_SHARE_OF_TIMEOUT: u32 = 8;

pub(in crate::producer) enum Action {
    /// Answered by [`State::handle_metadata`].
    FetchMetadata(Vec<Arc<str>>),
    /// Answered by [`State::handle_producer_id`].
    FetchProducerId,
    /// Answered by [`State::handle_connected`].
    Connect(NodeId),
    /// Answered by [`State::handle_response`].
    Send(Request),
    /// Answered by [`State::handle_transacted`].
    Transact(Call),
}

/// At most one batch for each partition, sorted by topic.
pub(in crate::producer) struct Request {
    pub(in crate::producer) node: NodeId,
    pub(in crate::producer) attempts: Vec<Attempt>,
    /// Their length before compression.
    pub(in crate::producer) bytes: usize,
    /// That of their transaction, if they are in one.
    pub(in crate::producer) protocol: Option<Protocol>,
    keys: Vec<QueueKey>,
}

#[derive(Default)]
pub(super) struct Node {
    status: Status,
    in_flight: usize,
    throttled_until: Option<Instant>,
    last_error: Option<RequestError>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Down,
    Connecting,
    Up,
}

/// A request of which one is in flight at a time, and which is repeated with backoff.
#[derive(Default)]
pub(super) struct Errand {
    is_running: bool,
    not_before: Option<Instant>,
    /// How many ran in quick succession.
    streak: u32,
    error: Option<RequestError>,
}

impl Errand {
    pub(super) fn hurry(&mut self) {
        (self.not_before, self.streak) = (None, 0);
    }

    pub(super) fn error(&self) -> Option<RequestError> {
        self.error.clone()
    }

    fn start(&mut self, now: Instant, backoff: BackoffRange, alarm: &mut Alarm) -> bool {
        match self.not_before {
            _ if self.is_running => return false,
            Some(at) if now < at => {
                alarm.by(at);
                return false;
            }
            Some(at) if now > at + backoff.max => self.streak = 0,
            _ => {}
        }
        (self.is_running, self.not_before) = (true, Some(now));
        true
    }

    fn finish(&mut self, error: Option<RequestError>, now: Instant, backoff: BackoffRange) {
        self.streak = self.streak.saturating_add(1);
        let delay = if error.is_some() { backoff.delay(self.streak) } else { backoff.patient_delay(self.streak) };
        // If it was hurried while it ran, the next one does not wait.
        self.not_before = self.not_before.map(|_| now + delay);
        (self.is_running, self.error) = (false, error);
    }
}

/// The earliest time at which there is something to do.
#[derive(Default)]
pub(super) struct Alarm(Option<Instant>);

impl Alarm {
    pub(super) fn by(&mut self, time: Instant) {
        self.0 = Some(self.0.map_or(time, |earliest| earliest.min(time)));
    }
}

/// The batches that could go to one node.
#[derive(Default)]
struct Load {
    /// Whether one of them has waited enough. The others then go with it.
    is_due: bool,
    batches: Vec<(Instant, usize, QueueKey)>,
}

impl State {
    /// What to do now, and when to ask again if nothing else happens.
    pub(in crate::producer) fn poll(&mut self, now: Instant) -> (Vec<Action>, Option<Instant>) {
        let (mut actions, mut alarm) = (Vec::new(), Alarm::default());
        self.expire(now, &mut alarm);
        self.transact(now, &mut actions, &mut alarm);
        while self.dispatch(now, &mut actions, &mut alarm) {}
        self.run_errands(now, &mut actions, &mut alarm);
        self.tidy(now, &mut alarm);
        (self.poll_at, self.must_poll) = (alarm.0, false);
        (actions, alarm.0)
    }

    fn expire(&mut self, now: Instant, alarm: &mut Alarm) {
        let after = self.config.delivery_timeout;
        let open_max = (after / OPEN_SHARE_OF_TIMEOUT).max(self.config.linger);
        for &key in &self.active {
            if self.topics[key.0].queues[key.1].oldest().is_some_and(|created| created + after <= now) {
                let cause = DeliveryCause::TimedOut { after, last_error: self.hindrance(key) };
                self.topics[key.0].queues[key.1].fail(now.checked_sub(after), &cause, &mut self.ledger);
            }
            let queue = &mut self.topics[key.0].queues[key.1];
            match queue.open_since() {
                Some(created) if created + open_max <= now => drop(queue.close()),
                Some(created) => alarm.by(created + open_max),
                None => {}
            }
            queue.oldest().into_iter().for_each(|created| alarm.by(created + after));
        }
    }

    /// What is keeping a partition's batches from being delivered.
    pub(super) fn hindrance(&self, (topic, partition): QueueKey) -> Option<RequestError> {
        let topic = &self.topics[topic];
        let queue = &topic.queues[partition];
        let Some(leader) = queue.leader else {
            let leaderless = RequestError::refused(ErrorCode::LEADER_NOT_AVAILABLE);
            return self.metadata_errand.error().or(topic.error.clone()).or(Some(leaderless));
        };
        let node_error = self.nodes.get(&leader).and_then(|node| node.last_error.clone());
        let coordinator_error = self.transaction().and_then(Machine::last_error);
        node_error.or(queue.last_error.clone()).or(self.id_errand.error()).or(coordinator_error)
    }

    /// Makes at most one request for each node, and says whether it made any.
    fn dispatch(&mut self, now: Instant, actions: &mut Vec<Action>, alarm: &mut Alarm) -> bool {
        let mut has_sent = false;
        for (id, load) in self.loads(now, alarm) {
            let node = self.nodes.entry(id).or_default();
            node.throttled_until.take_if(|until| *until <= now);
            if node.status == Status::Down && node.in_flight == 0 {
                node.status = Status::Connecting;
                actions.push(Action::Connect(id));
            } else if let Some(until) = node.throttled_until {
                alarm.by(until);
            } else if load.is_due && node.status == Status::Up && node.in_flight < self.config.requests_in_flight_max {
                node.in_flight += 1;
                actions.push(Action::Send(self.assemble(id, load)));
                has_sent = true;
            }
        }
        has_sent
    }

    fn loads(&mut self, now: Instant, alarm: &mut Alarm) -> BTreeMap<NodeId, Load> {
        let mut loads = BTreeMap::<NodeId, Load>::new();
        for &key in &self.active {
            let queue = &mut self.topics[key.0].queues[key.1];
            let batch = queue.sendable(now, &mut self.ledger).map(|batch| (batch.created, batch.bytes, batch.is_open));
            queue.retry_at.into_iter().for_each(|at| alarm.by(at));
            let (Some(leader), Some((created, bytes, is_open))) = (queue.leader, batch) else { continue };
            let load = loads.entry(leader).or_default();
            let is_unannounced = self.transaction.as_ref().is_some_and(|machine| !machine.may_write(&queue.name));
            if is_unannounced || (self.config.is_idempotent() && queue.needs_id(self.first_stamp)) {
                continue;
            }
            load.batches.push((created, bytes, key));
            let due = created + self.config.linger;
            if !is_open || due <= now || self.line.is_starved() {
                load.is_due = true;
            } else {
                alarm.by(due);
            }
        }
        loads
    }

    fn assemble(&mut self, node: NodeId, mut load: Load) -> Request {
        // Oldest first, so that a busy partition cannot keep the others out of every request.
        load.batches.sort_unstable();
        let (mut keys, mut bytes) = (Vec::new(), 0);
        for (_, batch_bytes, key) in load.batches {
            if keys.is_empty() || bytes + batch_bytes <= self.config.request_bytes_max {
                bytes += batch_bytes;
                keys.push(key);
            }
        }
        keys.sort_unstable();
        let take = |key: QueueKey| Some((key, self.topics[key.0].queues[key.1].take(self.first_stamp)?));
        let (keys, attempts) = keys.into_iter().filter_map(take).unzip();
        self.ledger.counters.requests += 1;
        Request { node, attempts, bytes, protocol: self.transaction().map(Machine::protocol), keys }
    }

    fn run_errands(&mut self, now: Instant, actions: &mut Vec<Action>, alarm: &mut Alarm) {
        let backoff = self.client_config.retry_backoff;
        let queues =
            || self.active.iter().map(|key| &self.topics[key.0].queues[key.1]).filter(|queue| !queue.is_empty());
        let needs_id = self.config.is_idempotent() && queues().any(|queue| queue.needs_id(self.first_stamp));
        if needs_id && self.id_errand.start(now, backoff, alarm) {
            actions.push(Action::FetchProducerId);
        }
        let is_old = self.metadata_due.is_some_and(|due| due <= now);
        if !is_old && !self.line.needs_metadata() && queues().all(|queue| queue.leader.is_some()) {
            self.metadata_due.into_iter().for_each(|due| alarm.by(due));
        } else if self.metadata_errand.start(now, backoff, alarm) {
            self.metadata_round += 1;
            self.metadata_due = Some(now + self.client_config.metadata_age_max);
            let watched =
                self.topics.iter_mut().filter_map(|topic| topic.stays_watched(now).then(|| topic.name.clone()));
            actions.push(Action::FetchMetadata(watched.collect()));
        }
    }

    fn tidy(&mut self, now: Instant, alarm: &mut Alarm) {
        if !self.active.is_empty() {
            self.last_active = Some(now);
        }
        self.active.retain(|key| !self.topics[key.0].queues[key.1].is_empty());
        match self.last_active.filter(|_| self.ledger.memory.has_spare()) {
            Some(last) if last + SPARE_LIFETIME <= now => self.ledger.memory.drop_spare(),
            Some(last) => alarm.by(last + SPARE_LIFETIME),
            None => {}
        }
        if std::mem::take(&mut self.ledger.has_freed_memory) {
            self.line.memory_freed();
        }
    }

    pub(in crate::producer) fn handle_metadata(
        &mut self,
        asked: &[Arc<str>],
        answer: Result<Metadata, RequestError>,
        now: Instant,
    ) {
        let answered = answer.iter().flat_map(|metadata| &metadata.topics);
        let answered: HashMap<_, _> = answered.map(|topic| (&topic.name, topic)).collect();
        for index in asked.iter().filter_map(|name| self.topic_indexes.get(name)) {
            let (topic, round) = (&mut self.topics[*index], self.metadata_round);
            match &answer {
                Ok(_) => {
                    let metadata = answered.get(&topic.name).copied();
                    topic.handle_metadata(metadata, round, now, &self.config, &mut self.ledger);
                }
                Err(error) => topic.handle_failure(error, round),
            }
        }
        if answer.is_err() {
            self.metadata_due = Some(now);
        }
        self.metadata_errand.finish(answer.err(), now, self.client_config.retry_backoff);
        self.line.metadata_came();
    }

    pub(in crate::producer) fn handle_producer_id(&mut self, answer: Result<Stamp, RequestError>, now: Instant) {
        match &answer {
            Ok(stamp) => self.first_stamp = Some(*stamp),
            Err(error) if error.is_retriable() => {}
            Err(error) => {
                let current = self.first_stamp;
                self.fail_where(error, |queue| queue.needs_id(current));
            }
        }
        self.id_errand.finish(answer.err(), now, self.client_config.retry_backoff);
    }

    pub(in crate::producer) fn handle_connected(
        &mut self,
        id: NodeId,
        outcome: Result<(), RequestError>,
        now: Instant,
    ) {
        if let Err(error) = &outcome {
            self.metadata_due = Some(now);
            if !error.is_retriable() {
                self.fail_where(error, |queue| queue.leader == Some(id));
            }
            for key in &self.active {
                let queue = &mut self.topics[key.0].queues[key.1];
                if queue.leader == Some(id) {
                    queue.last_error = Some(error.clone());
                }
            }
        }
        let node = self.nodes.entry(id).or_default();
        node.status = if outcome.is_ok() { Status::Up } else { Status::Down };
        node.last_error = outcome.err();
    }

    /// `outcomes` are those of the request's attempts, in their order.
    pub(in crate::producer) fn handle_response(
        &mut self,
        request: Request,
        outcomes: Vec<Outcome>,
        throttle: Duration,
        now: Instant,
    ) {
        let node = self.nodes.entry(request.node).or_default();
        node.in_flight -= 1;
        if !throttle.is_zero() {
            node.throttled_until = Some(now + throttle);
            self.ledger.counters.throttled_ms += throttle.as_millis() as u64;
        }
        let retry = (self.config.retries_max, self.client_config.retry_backoff);
        for ((key, attempt), outcome) in request.keys.into_iter().zip(request.attempts).zip(outcomes) {
            let (is_lost, is_stale) = match &outcome {
                Outcome::Acknowledged(_) => (false, false),
                Outcome::Unsent => (true, true),
                Outcome::Error(error) => (error.code().is_none(), error.is_retriable()),
            };
            if is_lost {
                node.status = Status::Down;
            }
            if is_stale {
                self.metadata_due = Some(now);
            }
            self.topics[key.0].queues[key.1].handle_outcome(attempt, outcome, now, retry, &mut self.ledger);
        }
    }

    fn fail_where(&mut self, error: &RequestError, is_hit: impl Fn(&Queue) -> bool) {
        for key in &self.active {
            let queue = &mut self.topics[key.0].queues[key.1];
            if is_hit(queue) {
                queue.fail(None, &DeliveryCause::Request(error.clone()), &mut self.ledger);
            }
        }
    }
}
