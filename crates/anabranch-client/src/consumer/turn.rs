//! What the consumer's logic may do in one turn of the actor: read the time, ask for a request, and ask to be woken.
//!
//! **Invariant:** every call is answered exactly once, unless the actor stops first.

use std::time::{Duration, Instant};

use anabranch_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, FetchRequest, FetchResponse, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, ListOffsetsRequest, ListOffsetsResponse, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::config::ConsumerConfig;
use super::outage::{Outages, Subject};
use super::queues::Queues;
use super::subscription::{Query, Subscription};
use crate::backoff::BackoffRange;
use crate::cluster::TopicMetadata;
use crate::{NodeId, RequestError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallId(u64);

#[derive(Debug)]
pub(super) enum Call {
    Metadata(Query),
    FindCoordinator,
    Join(NodeId, JoinGroupRequest),
    Sync(NodeId, SyncGroupRequest),
    Heartbeat(NodeId, HeartbeatRequest),
    Leave(NodeId, LeaveGroupRequest),
    GroupHeartbeat(NodeId, ConsumerGroupHeartbeatRequest),
    GroupLeave(NodeId, ConsumerGroupHeartbeatRequest),
    DescribeGroup(NodeId, ConsumerGroupDescribeRequest),
    Commit(NodeId, OffsetCommitRequest),
    Committed(NodeId, OffsetFetchRequest),
    Offsets(NodeId, ListOffsetsRequest),
    EpochEnds(NodeId, OffsetForLeaderEpochRequest),
    Fetch { node: NodeId, request: FetchRequest, has_topic_ids: bool },
    EndSession(NodeId, FetchRequest),
}

pub(super) type Outcome<T> = Result<T, RequestError>;

#[derive(Debug)]
pub(super) enum Answer {
    Metadata(Query, Outcome<Vec<TopicMetadata>>),
    FindCoordinator(Outcome<NodeId>),
    Join(Outcome<JoinGroupResponse>),
    Sync(Outcome<SyncGroupResponse>),
    Heartbeat(Outcome<HeartbeatResponse>),
    GroupHeartbeat(Outcome<ConsumerGroupHeartbeatResponse>),
    DescribeGroup(Outcome<ConsumerGroupDescribeResponse>),
    Commit(Outcome<OffsetCommitResponse>),
    Committed(Outcome<OffsetFetchResponse>),
    Offsets(NodeId, Outcome<ListOffsetsResponse>),
    EpochEnds(NodeId, Outcome<OffsetForLeaderEpochResponse>),
    Fetch(NodeId, Outcome<FetchResponse>),
    /// To leaving and to `EndSession`, which are courtesies: a broker forgets a member or a session by itself in time.
    Farewell,
}

/// The client's settings that a consumer follows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) backoff: BackoffRange,
    pub(super) api_timeout: Duration,
    pub(super) metadata_age_max: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub(super) now: Instant,
    /// Milliseconds since 1970.
    pub(super) wall_ms: i64,
}

/// What the parts of the logic keep together from turn to turn.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    pub(super) calls: Vec<(CallId, Call)>,
    pub(super) wake_at: Option<Instant>,
    pub(super) outages: Outages,
    /// Something suggests that the metadata is out of date.
    pub(super) doubts_metadata: bool,
    pub(super) farewells_in_flight: usize,
    ids: u64,
}

pub(super) struct Turn<'a> {
    pub(super) now: Instant,
    pub(super) wall_ms: i64,
    pub(super) config: &'a ConsumerConfig,
    pub(super) timing: Timing,
    pub(super) queues: &'a mut Queues,
    pub(super) subscription: &'a mut Subscription,
    pub(super) agenda: &'a mut Agenda,
}

impl Turn<'_> {
    pub(super) fn send(&mut self, call: Call) -> CallId {
        self.agenda.ids += 1;
        self.agenda.farewells_in_flight +=
            usize::from(matches!(call, Call::Leave(..) | Call::GroupLeave(..) | Call::EndSession(..)));
        self.agenda.calls.push((CallId(self.agenda.ids), call));
        CallId(self.agenda.ids)
    }

    /// Whether `at` has come. If not, there is another turn then.
    pub(super) fn is_due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.agenda.wake_at = Some(self.agenda.wake_at.map_or(at, |earlier| earlier.min(at)));
        }
        at <= self.now
    }

    pub(super) fn wake_after(&mut self, delay: Duration) {
        self.is_due(self.now + delay);
    }

    pub(super) fn fail(&mut self, subject: Subject, cause: &RequestError) {
        self.queues.counters.failures += 1;
        if let Some(error) = self.agenda.outages.fail(subject, cause, self.now) {
            self.queues.notify(error);
        }
    }

    pub(super) fn recover(&mut self, subject: &Subject) {
        self.agenda.outages.recover(subject);
    }

    pub(super) fn report_topic_errors(&mut self) {
        self.subscription.take_errors().into_iter().for_each(|error| self.queues.notify(error));
    }
}

/// When something that failed may be tried again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retry {
    failures: u32,
    at: Option<Instant>,
}

impl Retry {
    pub(super) fn is_due(&self, turn: &mut Turn) -> bool {
        self.at.is_none_or(|at| turn.is_due(at))
    }

    pub(super) fn back_off(&mut self, turn: &Turn) {
        self.failures = self.failures.saturating_add(1);
        // Even with no backoff configured, failures must not spin the actor.
        self.at = Some(turn.now + turn.timing.backoff.delay(self.failures).max(Duration::from_millis(1)));
    }

    /// The same after an answer that may not help.
    pub(super) fn bide(&mut self, turn: &Turn) {
        self.failures = self.failures.saturating_add(1);
        self.at = Some(turn.now + turn.timing.backoff.patient_delay(self.failures).max(Duration::from_millis(1)));
    }

    pub(super) fn reset(&mut self) {
        *self = Self::default();
    }
}
