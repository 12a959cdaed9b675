//! The actor's own record of each partition that it owns: where to start, and what is being asked about it.

use std::collections::BTreeMap;
use std::time::Instant;

use super::lease::Rewind;
use super::outage::Subject;
use super::queue::Point;
use super::queues::QueueId;
use super::turn::{CallId, Retry, Turn};
use super::{CommitError, ConsumeError, Position, Reset};
use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, RequestError, TopicId, TopicPartition};

pub(super) type Cursors = BTreeMap<TopicPartition, Cursor>;

/// A position that only the leader can turn into an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    Start,
    End,
    /// The end is asked for first, in case no record is that late. The other order could skip one that arrives between.
    Time {
        at_ms: i64,
        end: Option<Offset>,
    },
}

impl Lookup {
    fn of(position: Position) -> Result<Self, Offset> {
        match position {
            Position::Start => Ok(Self::Start),
            Position::End => Ok(Self::End),
            Position::Time(at_ms) => Ok(Self::Time { at_ms: at_ms.max(0), end: None }),
            Position::Offset(offset) => Err(offset),
        }
    }
}

/// The deadlines of a partition that is being given up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Release {
    /// Until then the application may finish what it has in hand. `None` once that wait is over.
    pub(super) hand_until: Option<Instant>,
    pub(super) commit_until: Instant,
}

/// The replica to which a partition's leader has sent the consumer (KIP-392).
#[derive(Clone, Copy, Debug)]
pub(super) struct Follower {
    pub(super) node: NodeId,
    /// The leader is asked again once it has another epoch, or at this time.
    pub(super) leader_epoch: Option<LeaderEpoch>,
    pub(super) until: Instant,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) queue: QueueId,
    pub(super) topic_id: Option<TopicId>,
    pub(super) needs_committed: bool,
    /// Where to start after a rewind, should the group have no offset.
    fallback: Option<Point>,
    pub(super) start: Option<Lookup>,
    pub(super) stop: Option<Lookup>,
    /// The leader epoch under which the log was last seen to hold all that was fetched.
    pub(super) checked: Option<LeaderEpoch>,
    /// The question in flight. A seek forgets it, so that its answer is ignored.
    pub(super) asking: Option<CallId>,
    pub(super) retry: Retry,
    pub(super) follower: Option<Follower>,
    /// When it last got data. Those that have waited longest come first in a fetch.
    pub(super) served_at: Option<Instant>,
    /// Its spillover was dropped, so its reader is slow and it is fetched in small pieces until it keeps up.
    pub(super) is_rationed: bool,
    /// What the group is known to have.
    pub(super) committed: Option<Offset>,
    pub(super) release: Option<Release>,
}

impl Cursor {
    /// Opens the partition at `position`, or else at its committed offset.
    pub(super) fn open(partition: &TopicPartition, position: Option<Position>, turn: &mut Turn) -> Self {
        let mut cursor = Self {
            queue: turn.queues.open(partition, turn.now),
            topic_id: None,
            needs_committed: false,
            fallback: None,
            start: None,
            stop: None,
            checked: None,
            asking: None,
            retry: Retry::default(),
            follower: None,
            served_at: None,
            is_rationed: false,
            committed: None,
            release: None,
        };
        cursor.plan_stop(turn);
        match position {
            Some(position) => cursor.go_to(position, turn),
            None if turn.config.group.is_some() => cursor.needs_committed = true,
            None => cursor.start_uncommitted(partition, turn),
        }
        cursor
    }

    fn plan_stop(&mut self, turn: &mut Turn) {
        let stop = turn.config.stop.map(Lookup::of);
        self.stop = stop.and_then(Result::ok);
        if let Some(queue) = turn.queues.get_mut(self.queue) {
            queue.stop = stop.and_then(Result::err);
        }
    }

    /// Discards what is buffered and every question in flight. A way to start must follow.
    pub(super) fn restart(&mut self, turn: &mut Turn) {
        (self.needs_committed, self.start, self.checked, self.asking) = (false, None, None, None);
        (self.fallback, self.follower) = (None, None);
        self.retry.reset();
        if let Some(queue) = turn.queues.get_mut(self.queue) {
            queue.restart(turn.config.auto_commit);
        }
    }

    /// Goes back, if a transaction has asked for that.
    pub(super) fn rewind(&mut self, turn: &mut Turn) {
        let Some(queue) = turn.queues.get(self.queue) else { return };
        let (Some(rewind), Some(undone)) = (queue.lease.rewind(), queue.undone()) else { return };
        self.restart(turn);
        if rewind == Rewind::Committed && turn.config.group.is_some() {
            (self.needs_committed, self.fallback) = (true, Some(undone));
        } else {
            self.start_at(undone, turn);
        }
    }

    /// Restarts because the log cannot be read on. Unlike after a seek, the application must hear of a later mark.
    pub(super) fn restart_unasked(&mut self, turn: &mut Turn) {
        if let Some(queue) = turn.queues.get(self.queue) {
            queue.lease.void();
        }
        self.restart(turn);
    }

    /// Restarts on a log that is not the one that was read.
    pub(super) fn restart_on_other_log(&mut self, partition: &TopicPartition, turn: &mut Turn) {
        self.restart_unasked(turn);
        self.plan_stop(turn);
        let dropped = turn.queues.get_mut(self.queue).and_then(|queue| queue.forget_log());
        if dropped.is_some() && dropped != self.committed {
            turn.queues.signals.miss(CommitError::Voided { partition: partition.clone() });
        }
    }

    pub(super) fn go_to(&mut self, position: Position, turn: &mut Turn) {
        match Lookup::of(position) {
            Ok(lookup) => self.start = Some(lookup),
            Err(offset) => self.start_at(offset.into(), turn),
        }
    }

    pub(super) fn start_at(&mut self, point: Point, turn: &mut Turn) {
        self.start = None;
        if let Some(queue) = turn.queues.get_mut(self.queue) {
            queue.start_at(point);
        }
        turn.queues.offer(self.queue);
    }

    pub(super) fn start_uncommitted(&mut self, partition: &TopicPartition, turn: &mut Turn) {
        if let Some(point) = self.fallback.take() {
            return self.start_at(point, turn);
        }
        let is_recreated = turn.subscription.topic(partition.topic()).is_some_and(|topic| topic.recreated);
        let position = match turn.config.starts.get(partition).copied().or(turn.config.start) {
            _ if is_recreated => reset_position(turn).map(|_| Position::Start),
            Some(position) => Some(position),
            None => reset_position(turn),
        };
        match position {
            Some(position) => self.go_to(position, turn),
            None => self.halt(ConsumeError::NoOffset { partition: partition.clone() }, turn),
        }
    }

    pub(super) fn halt(&mut self, error: ConsumeError, turn: &mut Turn) {
        tracing::warn!(%error, "the partition halts");
        if let Some(queue) = turn.queues.get_mut(self.queue) {
            queue.halt(Some(error));
        }
        turn.queues.offer(self.queue);
    }

    /// Backs off after a broker refused to serve the partition.
    pub(super) fn refuse(&mut self, partition: &TopicPartition, code: ErrorCode, turn: &mut Turn) {
        self.retry.bide(turn);
        self.follower = None;
        turn.agenda.doubts_metadata = true;
        // The subscription reports these, once for the whole topic.
        let is_described = turn.subscription.topic(partition.topic()).is_some_and(|topic| topic.is_described());
        if code != ErrorCode::TOPIC_AUTHORIZATION_FAILED && is_described {
            turn.fail(Subject::Partition(partition.clone()), &RequestError::refused(code));
        }
    }
}

/// Where the reset policy leads, unless it is to fail.
pub(super) fn reset_position(turn: &Turn) -> Option<Position> {
    match turn.config.reset {
        Reset::Earliest => Some(Position::Start),
        Reset::Latest => Some(Position::End),
        Reset::Ago(age) => {
            Some(Position::Time(turn.wall_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))))
        }
        Reset::Fail => None,
    }
}
