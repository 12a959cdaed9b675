//! The consumer's logic as one machine: commands and answers go in, calls and a time to wake come out.
//!
//! **Invariant:** each turn reconciles the queues with the assignment, whatever changed it.
//! **Invariant:** a partition is given up in three steps: delivery stops, the application finishes what it has in hand,
//! and its marks are committed. It is opened again only after the last, and so from its committed offset.
//!
//! This module knows nothing of sockets, tasks or the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::config::ConsumerConfig;
use super::cursor::{Cursor, Cursors, Release};
use super::fetcher::Fetcher;
use super::group::Membership::{Classic, ServerSide};
use super::group::{Commits, Coordinator, Membership, Reply};
use super::outage::Subject;
use super::positions::Positions;
use super::queues::Queues;
use super::refresh::Refresh;
use super::subscription::{Item, Subscription};
use super::turn::{Agenda, Answer, Call, CallId, Clock, Timing, Turn};
use super::{CommitError, ConsumeError, NotAssigned, Position, SubscribeError};
use crate::TopicPartition;

/// How often a revocation looks whether the application is done. Dropping or marking a record wakes nobody.
const SETTLE_INTERVAL: Duration = Duration::from_millis(5);
/// How long the last commit of a partition may take, with its retries.
const LAST_COMMIT_WAIT_MAX: Duration = Duration::from_secs(20);

/// What the application wants to read.
#[derive(Clone, Debug, Default)]
pub(super) struct Interest {
    items: Vec<Item>,
    /// Partitions that are assigned by hand, and where they start if that was said.
    by_hand: Option<BTreeMap<TopicPartition, Option<Position>>>,
}

impl Interest {
    pub(super) fn subscription(items: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, SubscribeError> {
        let items = items.into_iter().map(|item| Item::parse(item.as_ref()));
        Ok(Self { items: items.collect::<Result<_, _>>()?, by_hand: None })
    }

    pub(super) fn assignment(
        partitions: impl IntoIterator<Item = (TopicPartition, Option<Position>)>,
    ) -> Result<Self, SubscribeError> {
        let partitions: BTreeMap<_, _> = partitions.into_iter().collect();
        let topics: BTreeSet<_> = partitions.keys().map(TopicPartition::topic).collect();
        let items = topics.into_iter().map(Item::name).collect::<Result<_, _>>()?;
        Ok(Self { items, by_hand: Some(partitions) })
    }
}

#[derive(Debug)]
pub(super) enum Command {
    Read(Interest, oneshot::Sender<()>),
    Seek(TopicPartition, Position, oneshot::Sender<Result<(), NotAssigned>>),
    Commit(Reply),
    Close,
}

#[derive(Debug)]
pub(super) enum Event {
    Command(Command),
    Answer(CallId, Answer),
}

#[derive(Debug)]
struct Stopping {
    deadline: Instant,
    result: Result<(), CommitError>,
    has_left: bool,
}

/// What a turn asks of the actor.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) calls: Vec<(CallId, Call)>,
    pub(super) wake_at: Option<Instant>,
    /// The consumer has stopped, and this is how its last commits went.
    pub(super) stopped: Option<Result<(), CommitError>>,
}

#[derive(Debug)]
pub(super) struct State {
    config: Arc<ConsumerConfig>,
    timing: Timing,
    subscription: Subscription,
    agenda: Agenda,
    parts: Parts,
}

#[derive(Debug)]
struct Parts {
    by_hand: Option<BTreeMap<TopicPartition, Option<Position>>>,
    cursors: Cursors,
    refresh: Refresh,
    positions: Positions,
    fetcher: Fetcher,
    coordinator: Coordinator,
    membership: Membership,
    commits: Commits,
    stopping: Option<Stopping>,
}

impl State {
    pub(super) fn new(config: Arc<ConsumerConfig>, timing: Timing, interest: Interest, now: Instant) -> Self {
        let mut subscription = Subscription::new(config.creates_topics);
        subscription.replace(interest.items);
        let parts = Parts {
            by_hand: interest.by_hand,
            cursors: Cursors::new(),
            refresh: Refresh::default(),
            positions: Positions::default(),
            fetcher: Fetcher::default(),
            coordinator: Coordinator::default(),
            membership: Membership::new(config.protocol, now),
            commits: Commits::new(now),
            stopping: None,
        };
        Self { config, timing, subscription, agenda: Agenda::default(), parts }
    }

    pub(super) fn turn(&mut self, events: impl IntoIterator<Item = Event>, queues: &mut Queues, clock: Clock) -> Plan {
        let (parts, mut turn) = self.begin(queues, clock);
        for event in events {
            match event {
                Event::Command(command) => parts.obey(command, &mut turn),
                Event::Answer(id, answer) => parts.hear(id, answer, &mut turn),
            }
        }
        let stopped = parts.drive(&mut turn);
        Plan { calls: std::mem::take(&mut turn.agenda.calls), wake_at: turn.agenda.wake_at.take(), stopped }
    }

    /// Opens the partitions that are assigned by hand, so that they can be paused before the first turn.
    pub(super) fn open(&mut self, queues: &mut Queues, clock: Clock) {
        let (parts, mut turn) = self.begin(queues, clock);
        parts.reconcile(&mut turn);
    }

    fn begin<'a>(&'a mut self, queues: &'a mut Queues, clock: Clock) -> (&'a mut Parts, Turn<'a>) {
        let Self { config, timing, subscription, agenda, parts } = self;
        (parts, Turn { now: clock.now, wall_ms: clock.wall_ms, config, timing: *timing, queues, subscription, agenda })
    }
}

impl Parts {
    fn obey(&mut self, command: Command, turn: &mut Turn) {
        match command {
            Command::Read(..) if self.stopping.is_some() => {}
            Command::Read(interest, reply) => {
                turn.subscription.replace(interest.items);
                self.by_hand = interest.by_hand;
                self.reconcile(turn);
                for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.release.is_none()) {
                    if let Some(position) = self.by_hand.as_mut().and_then(|it| it.get_mut(partition)?.take()) {
                        cursor.restart(turn);
                        cursor.go_to(position, turn);
                    }
                }
                turn.queues.set_bounded(false);
                _ = reply.send(());
            }
            Command::Seek(partition, position, reply) => {
                let cursor = self.cursors.get_mut(&partition).filter(|cursor| cursor.release.is_none());
                _ = reply.send(cursor.ok_or(NotAssigned { partition }).map(|cursor| {
                    cursor.restart(turn);
                    cursor.go_to(position, turn);
                }));
            }
            Command::Commit(reply) => self.commits.wait(reply, turn),
            Command::Close => self.stop(turn),
        }
    }

    fn hear(&mut self, id: CallId, answer: Answer, turn: &mut Turn) {
        let Self { cursors, coordinator, membership, .. } = self;
        match (answer, membership) {
            (Answer::Metadata(query, outcome), _) => self.refresh.handle(&query, outcome, turn),
            (Answer::FindCoordinator(outcome), _) => {
                if let Err(cause) = coordinator.handle_found(outcome, turn) {
                    self.commits.handle_no_coordinator(cause, cursors, turn);
                }
            }
            (Answer::Join(outcome), Classic(member)) => member.handle_join(id, outcome, coordinator, turn),
            (Answer::Sync(outcome), Classic(member)) => member.handle_sync(id, outcome, coordinator, turn),
            (Answer::Heartbeat(outcome), Classic(member)) => member.handle_heartbeat(id, outcome, coordinator, turn),
            (Answer::GroupHeartbeat(outcome), ServerSide(member)) => {
                member.handle_heartbeat(id, outcome, coordinator, turn)
            }
            (Answer::DescribeGroup(outcome), ServerSide(member)) => member.handle_described(id, outcome),
            // A member asks only in its own protocol.
            (Answer::Join(_) | Answer::Sync(_) | Answer::Heartbeat(_), ServerSide(_))
            | (Answer::GroupHeartbeat(_) | Answer::DescribeGroup(_), Classic(_)) => {}
            (Answer::Commit(outcome), member) => {
                self.commits.handle_commit(outcome, cursors, (member, coordinator), turn)
            }
            (Answer::Committed(outcome), _) => Commits::handle_committed(id, outcome, cursors, coordinator, turn),
            (Answer::Offsets(node, outcome), _) => self.positions.handle_offsets((id, node), outcome, cursors, turn),
            (Answer::EpochEnds(node, outcome), _) => {
                self.positions.handle_epoch_ends((id, node), outcome, cursors, turn)
            }
            (Answer::Fetch(node, outcome), _) => self.fetcher.handle(node, outcome, cursors, turn),
            (Answer::Farewell, _) => turn.agenda.farewells_in_flight -= 1,
        }
    }

    fn drive(&mut self, turn: &mut Turn) -> Option<Result<(), CommitError>> {
        let is_grouped = turn.config.group.is_some();
        let is_subscribed = is_grouped && self.by_hand.is_none() && !turn.subscription.is_empty();
        let topics: Option<Vec<_>> = match is_subscribed {
            _ if self.stopping.is_some() => None,
            true => turn.subscription.is_answered().then(|| turn.subscription.usable().cloned().collect()),
            false => Some(Vec::new()),
        };
        self.membership.review(topics.as_deref(), turn);
        if self.membership.standing().is_fenced && self.stopping.is_none() {
            turn.queues
                .notify(ConsumeError::Fenced { instance_id: turn.config.instance_id.clone().unwrap_or_default() });
            self.stop(turn);
        }
        self.reconcile(turn);
        if is_grouped {
            let was_member = !self.membership.is_outside();
            let is_releasing = self.cursors.values().any(|cursor| cursor.release.is_some());
            self.membership.drive(topics.as_deref(), is_releasing, &mut self.coordinator, turn);
            if was_member && self.membership.is_outside() {
                self.reconcile(turn);
            }
            if !turn.config.auto_commit {
                self.membership.standing().identity.publish(turn);
            }
        }
        if turn.queues.signals.take_rewind_due() {
            self.cursors.values_mut().filter(|cursor| cursor.release.is_none()).for_each(|cursor| cursor.rewind(turn));
        }

        let routed = self.positions.drive(&mut self.cursors, turn);
        if is_grouped {
            self.commits.drive(&mut self.cursors, &self.membership, &mut self.coordinator, turn);
        }
        self.fetcher.drive(routed, &mut self.cursors, turn);
        self.refresh.drive(turn);

        let is_complete = (turn.subscription.is_judged() && !turn.subscription.is_empty())
            && topics.is_some_and(|topics| self.membership.is_settled(&topics))
            && self.cursors.values().all(|cursor| cursor.release.is_none());
        turn.queues.set_bounded(turn.config.stop.is_some() && is_complete);
        self.finish_stopping(turn)
    }

    /// The partitions that should be owned, in order.
    fn target(&self, turn: &Turn) -> Vec<TopicPartition> {
        match &self.by_hand {
            _ if self.stopping.is_some() => Vec::new(),
            // Commits by hand are refused until the group is left.
            Some(partitions) => partitions.keys().filter(|_| self.membership.is_outside()).cloned().collect(),
            None if turn.config.group.is_some() => self
                .membership
                .standing()
                .assigned
                .iter()
                .filter(|it| turn.subscription.wants(it.topic()))
                .cloned()
                .collect(),
            None => turn.subscription.partitions().collect(),
        }
    }

    fn reconcile(&mut self, turn: &mut Turn) {
        let (target, is_lost) = (self.target(turn), self.membership.take_lost());
        if self.cursors.keys().eq(&target) && self.cursors.values().all(|cursor| cursor.release.is_none()) {
            return;
        }
        let mut cursors = std::mem::take(&mut self.cursors);
        cursors.retain(|partition, cursor| {
            let is_kept = cursor.release.is_none() && !is_lost && target.binary_search(partition).is_ok();
            is_kept || !self.release(partition, cursor, is_lost, turn)
        });
        for partition in target {
            cursors.entry(partition).or_insert_with_key(|partition| {
                tracing::debug!(%partition, "assigned");
                let position = self.by_hand.as_mut().and_then(|it| it.get_mut(partition)?.take());
                Cursor::open(partition, position, turn)
            });
        }
        self.cursors = cursors;
    }

    /// Takes a partition one step towards being given up. Returns whether it is gone.
    fn release(&mut self, partition: &TopicPartition, cursor: &mut Cursor, is_lost: bool, turn: &mut Turn) -> bool {
        let is_grouped = turn.config.group.is_some();
        let release = cursor.release.get_or_insert_with(|| {
            tracing::debug!(%partition, is_lost, "revoking");
            turn.queues.revoke(cursor.queue);
            // The group waits no longer than the rebalance timeout, and the commit needs its share of that.
            let hand_until = turn.now + turn.config.grace().min(turn.config.rebalance_timeout / 2);
            Release { hand_until: Some(hand_until), commit_until: hand_until + LAST_COMMIT_WAIT_MAX }
        });
        if let Some(stopping) = &self.stopping {
            release.hand_until =
                release.hand_until.map(|until| until.min(stopping.deadline - turn.config.close_timeout / 2));
            release.commit_until = release.commit_until.min(stopping.deadline);
        }
        if is_grouped && !is_lost {
            if let Some(until) = release.hand_until {
                let is_settled = turn.queues.get(cursor.queue).is_some_and(|it| it.is_settled(self.stopping.is_some()));
                if !is_settled && !turn.is_due(until) {
                    turn.wake_after(SETTLE_INTERVAL);
                    return false;
                }
                release.hand_until = None;
            }
            let commit_until = release.commit_until;
            if Commits::pending(partition, cursor, turn).is_some() && !turn.is_due(commit_until) {
                return false;
            }
        }

        let marked = turn.queues.remove(cursor.queue).and_then(|mut queue| queue.commit_point(false));
        turn.recover(&Subject::Partition(partition.clone()));
        if is_grouped && marked.is_some_and(|point| cursor.committed != Some(point.offset)) {
            tracing::warn!(%partition, "given up before its offset was committed");
            turn.queues.signals.miss(CommitError::Revoked { partition: partition.clone() });
            if let Some(stopping) = &mut self.stopping {
                stopping.result = Err(match self.commits.last_failure.clone() {
                    _ if is_lost => CommitError::Revoked { partition: partition.clone() },
                    Some(cause) if !cause.is_retriable() => CommitError::Refused(cause),
                    last_error => CommitError::TimedOut { last_error },
                });
            }
        }
        true
    }

    fn stop(&mut self, turn: &mut Turn) {
        if self.stopping.is_none() {
            let deadline = turn.now + turn.config.close_timeout;
            self.stopping = Some(Stopping { deadline, result: Ok(()), has_left: false });
            turn.queues.close();
            self.fetcher.close(turn);
        }
    }

    fn finish_stopping(&mut self, turn: &mut Turn) -> Option<Result<(), CommitError>> {
        let stopping = self.stopping.as_mut().filter(|_| self.cursors.is_empty())?;
        if !std::mem::replace(&mut stopping.has_left, true) {
            self.membership.close(&self.coordinator, turn);
        }
        (turn.agenda.farewells_in_flight == 0 || turn.is_due(stopping.deadline)).then(|| stopping.result.clone())
    }
}
