//! How far each replica of a group has got, as its leader knows.

use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;

use super::types::LogId;
use super::{Control, RaftId, Term};

pub(crate) struct Progress {
    pub(crate) term: Term,
    /// The index after the last entry that is applied.
    pub(crate) applied_end: u64,
    /// The leader is among them.
    pub(crate) replicas: Vec<Reach>,
}

pub(crate) struct Reach {
    pub(crate) id: RaftId,
    pub(crate) is_voter: bool,
    /// The index after the last entry that it holds.
    pub(crate) end: u64,
    /// Since its last answer, if it has given one in this term.
    pub(crate) silence: Option<Duration>,
}

impl Progress {
    pub(crate) fn end_of(&self, id: RaftId) -> u64 {
        self.replicas.iter().find(|replica| replica.id == id).map_or(0, |replica| replica.end)
    }
}

impl Control {
    /// `None` unless this replica serves.
    pub(crate) fn progress(&self) -> Option<Progress> {
        let (term, metrics) = (self.serving_term()?, self.0.raft.metrics());
        let metrics = metrics.borrow_watched();
        let end = |last: Option<LogId>| last.map_or(0, |id| id.index + 1);
        let reach = |(&id, &matched): (&RaftId, &Option<LogId>)| {
            let heard = metrics.heartbeat.as_ref().and_then(|heard| heard.get(&id).copied().flatten());
            let silence = if id == metrics.id { Some(Duration::ZERO) } else { heard.map(|at| at.elapsed()) };
            let is_voter = metrics.membership_config.voter_ids().any(|voter| voter == id);
            Reach { id, is_voter, end: end(matched), silence }
        };
        let replicas = metrics.replication.as_ref()?.iter().map(reach).collect();
        Some(Progress { term, applied_end: end(metrics.last_applied), replicas })
    }
}
