//! Waits for what a commit does not promise: that more replicas than a majority hold an entry, or that the leader does.

use openraft::async_runtime::WatchReceiver;

use super::group::Status;
use super::leadership::LEASE;
use super::{Control, ProposeError, Term};

/// Why entries that have committed are not known to have the copies that were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortfall {
    NotLeader,
    TooFewInSync,
}

impl Control {
    /// How many replicas hold any entry that commits.
    pub(crate) fn majority(&self) -> usize {
        let server = self.0.raft.server_metrics();
        let server = server.borrow_watched();
        server.membership_config.get_joint_config().iter().map(|voters| voters.len() / 2 + 1).max().unwrap_or(1)
    }

    /// Resolves once the leader has applied all that its log has at the call, and so all that any follower has.
    /// Followers can commit an entry among themselves, and show it, while the leader's own disk is still writing it.
    pub(crate) async fn overtake_followers(&self, term: Term) -> Result<(), ProposeError> {
        let (goal, mut metrics) = (self.0.log.last_id().map(|id| id.index), self.0.raft.metrics());
        while self.serving_term() == Some(term) {
            if metrics.borrow_watched().last_applied.map(|id| id.index) >= goal {
                return Ok(());
            }
            if let Ok(Err(_)) = tokio::time::timeout(LEASE, metrics.changed()).await {
                break;
            }
        }
        Err(ProposeError::NotLeader)
    }

    /// Resolves once `count` voters hold all that the log has at the call.
    pub(crate) fn held_by(&self, term: Term, count: usize) -> impl Future<Output = Result<(), Shortfall>> + use<> {
        let (control, mut metrics) = (self.clone(), self.0.raft.metrics());
        let goal = self.0.log.last_id().map(|id| id.index);
        // A leader that hands over serves no more, but still finishes the writes in hand.
        let tenure = match &*self.0.status.borrow() {
            Status::Serving(tenure) if tenure.term == term => Some(tenure.clone()),
            _ => None,
        };
        async move {
            let tenure = tenure.ok_or(Shortfall::NotLeader)?;
            while !tenure.abandoned.is_cancelled() {
                let in_sync = control.in_sync();
                let holders = metrics.borrow_watched().replication.as_ref().map_or(0, |matched| {
                    let holds = |id: &&_| matched.get(*id).is_some_and(|matched| matched.map(|it| it.index) >= goal);
                    in_sync.iter().filter(holds).count()
                });
                if holders >= count {
                    return Ok(());
                }
                if in_sync.len() < count {
                    return Err(Shortfall::TooFewInSync);
                }
                // Every answer to a heartbeat changes them.
                let changed = tenure.abandoned.run_until_cancelled(metrics.changed()).await;
                changed.and_then(Result::ok).ok_or(Shortfall::NotLeader)?;
            }
            Err(Shortfall::NotLeader)
        }
    }
}
