//! Changes who is in a group, and who leads it.
//!
//! **Invariant:** a replica becomes a voter only once it is in sync, and no change leaves the voters without a majority
//! that is.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, RaftMetrics};
use tokio::time::timeout;

use super::group::{Core, Status};
use super::types::Types;
use super::{Control, ProposeError, RaftId};

const CHANGE_WAIT_MAX: Duration = Duration::from_secs(10);
/// How long a leader that hands over waits for the proposals in hand.
const DRAIN_WAIT_MAX: Duration = Duration::from_millis(500);
const SUCCESSION_WAIT_MAX: Duration = Duration::from_secs(2);

/// Who is in a group, or should be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    pub(crate) voters: BTreeSet<RaftId>,
    /// They get the log, and have no say.
    pub(crate) learners: BTreeSet<RaftId>,
}

impl Members {
    fn all(&self) -> BTreeSet<RaftId> {
        &self.voters | &self.learners
    }
}

impl Control {
    /// As this replica's log has them. While the voters change, both the old and the new count.
    pub(crate) fn members(&self) -> Members {
        let config = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        Members { voters: config.voter_ids().collect(), learners: config.membership().learner_ids().collect() }
    }

    /// Whether these are the members, and that is committed.
    pub(crate) fn has_members(&self, wanted: &Members) -> bool {
        self.0.is_settled() && self.members() == *wanted
    }

    /// As the leader, takes one step toward `wanted`. It takes none while it waits for a replica to catch up.
    /// If this replica is not wanted, the last step is to hand over to `successor`, and waits until there is one.
    pub(crate) async fn step_toward(&self, wanted: &Members, successor: Option<RaftId>) -> Result<(), ProposeError> {
        self.serving_term().ok_or(ProposeError::NotLeader)?;
        let (own, present, in_sync) = (self.0.mesh.id(), self.members(), self.keeping_up());
        let is_joint = self.0.raft.server_metrics().borrow_watched().membership_config.get_joint_config().len() > 1;
        let (missing, unwanted) = (&wanted.all() - &present.all(), &present.learners - &wanted.all());
        // The leader stays a voter until it has handed over.
        let is_ready = |id: &&RaftId| present.voters.contains(id) || in_sync.contains(id);
        let ready: BTreeSet<_> = wanted.voters.iter().filter(is_ready).copied().chain([own]).collect();
        let voters = if ready.is_superset(&wanted.voters) { ready } else { &ready | &present.voters };
        let has_majority = voters.iter().filter(|id| in_sync.contains(id)).count() * 2 > voters.len();

        let change = if !missing.is_empty() && !is_joint {
            ChangeMembers::AddNodes(missing.into_iter().map(|id| (id, EmptyNode::default())).collect())
        } else if (is_joint || voters != present.voters) && has_majority {
            ChangeMembers::ReplaceAllVoters(voters)
        } else if !unwanted.is_empty() && !is_joint {
            ChangeMembers::RemoveNodes(unwanted)
        } else {
            let is_replaced = !wanted.voters.contains(&own) && present.voters.is_superset(&wanted.voters);
            return match successor.filter(|id| is_replaced && wanted.voters.contains(id)) {
                Some(successor) => self.hand_over(successor).await,
                None => Ok(()),
            };
        };
        tracing::info!(group = ?self.0.group, %change, "changing the members");
        let changed = timeout(CHANGE_WAIT_MAX, self.0.raft.change_membership(change, true)).await;
        changed.ok().and_then(Result::ok).map(drop).ok_or(ProposeError::NotLeader)
    }

    /// Stops serving, answers the proposals in hand, and has `successor` stand at once. It must be a voter, and in sync.
    /// If it is not elected, an ordinary election follows. It goes on serving if `successor` is far behind.
    pub(crate) async fn hand_over(&self, successor: RaftId) -> Result<(), ProposeError> {
        let core = self.0.clone();
        let is_fit = self.in_sync().contains(&successor);
        let Status::Serving(tenure) = core.status.borrow().clone() else { return Err(ProposeError::NotLeader) };
        if !is_fit || successor == core.mesh.id() || !core.is_reached_soon_by(successor).await || !tenure.end() {
            return Err(ProposeError::NotLeader);
        }
        tracing::info!(group = ?core.group, successor = %successor.node, "handing over");
        core.mesh.announce_change();
        let handing_over = tokio::spawn(async move {
            let is_drained = |it: &RaftMetrics<Types>| {
                it.last_applied.map(|id| id.index).min(matched_by(it, successor)) >= it.last_log_index
            };
            // Once this has been through Raft's queue, so has every proposal before it.
            core.raft.with_raft_state(|_| ()).await.ok()?;
            if core.raft.wait(Some(DRAIN_WAIT_MAX)).metrics(is_drained, "drained").await.is_err() {
                tracing::warn!(group = ?core.group, "a hand-over has stalled, so the writes in hand may fail");
            }
            core.raft.trigger().transfer_leader(successor).await.ok()?;
            let succeeded = core.raft.wait(Some(SUCCESSION_WAIT_MAX)).current_leader(successor, "succeeded").await;
            // A replica that Raft still takes for the leader must resign, since it serves no more.
            tenure.abandon();
            succeeded.ok()
        });
        handing_over.await.ok().flatten().map(drop).ok_or(ProposeError::NotLeader)
    }
}

fn matched_by(metrics: &RaftMetrics<Types>, replica: RaftId) -> Option<u64> {
    metrics.replication.as_ref()?.get(&replica)?.map(|id| id.index)
}

impl Core {
    /// A replica that is in sync may still be seconds behind, and nobody would serve while it caught up.
    async fn is_reached_soon_by(&self, replica: RaftId) -> bool {
        let goal = self.log.last_id().map(|id| id.index);
        self.raft.wait(Some(DRAIN_WAIT_MAX)).metrics(|it| matched_by(it, replica) >= goal, "reached").await.is_ok()
    }

    fn is_settled(&self) -> bool {
        let server = self.raft.server_metrics();
        let server = server.borrow_watched();
        server.membership_config == server.committed_membership_config
            && server.membership_config.get_joint_config().len() == 1
    }
}
