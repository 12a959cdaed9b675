//! Which replicas a leader counts as in sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::{Instant as _, RaftMetrics};
use tokio::time::Instant;

use super::RaftId;
use super::types::{LogId, Types};

/// A follower is out of sync once it has not answered for this long,
const SILENCE_MAX: Duration = Duration::from_millis(1500);
/// or lacks an entry that the leader had this long ago.
const LAG_MAX: Duration = Duration::from_secs(5);

/// The leader is among them.
#[derive(Default, PartialEq, Eq)]
pub(super) struct KeepingUp {
    pub(super) all: Vec<RaftId>,
    pub(super) voters: Arc<[RaftId]>,
}

#[derive(Default)]
pub(super) struct Followers(BTreeMap<RaftId, Chase>);

/// Under load a follower is never at the end of the log, so it is timed on its way to where the end once was.
struct Chase {
    goal: Option<u64>,
    set_at: Instant,
    /// When the log ended at a place that the follower has reached.
    reached: Option<Instant>,
}

impl Followers {
    pub(super) fn keeping_up(&mut self, metrics: &RaftMetrics<Types>, now: Instant) -> KeepingUp {
        let (Some(matched), Some(heard)) = (&metrics.replication, &metrics.heartbeat) else {
            return KeepingUp::default();
        };
        self.0.retain(|id, _| matched.contains_key(id));
        let is_in_sync = |(id, matched): &(&RaftId, &Option<LogId>)| {
            let (end, matched) = (metrics.last_log_index, matched.map(|id| id.index));
            let chase = self.0.entry(**id).or_insert(Chase { goal: end, set_at: now, reached: None });
            if matched >= chase.goal {
                let reached = Some(if matched >= end { now } else { chase.set_at });
                *chase = Chase { goal: end, set_at: now, reached };
            }
            let answers = heard.get(id).copied().flatten().is_some_and(|at| at.elapsed() < SILENCE_MAX);
            **id == metrics.id || (answers && matched.is_some() && chase.reached.is_some_and(|at| now - at < LAG_MAX))
        };
        let all: Vec<_> = matched.iter().filter(is_in_sync).map(|(id, _)| *id).collect();
        // While the voters change, a majority is needed of both the old and the new.
        let votes = |id: &RaftId| metrics.membership_config.get_joint_config().iter().all(|voters| voters.contains(id));
        KeepingUp { voters: all.iter().copied().filter(votes).collect(), all }
    }
}
