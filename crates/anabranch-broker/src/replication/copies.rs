//! Waits for what a commit does not promise: that more replicas than a majority hold an entry, or that the leader does.

use std::sync::Arc;

use openraft::RaftMetrics;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;

use super::group::Status;
use super::tenure::Tenure;
use super::types::Types;
use super::{Control, ProposeError, Term};

type Metrics = WatchReceiverOf<Types, RaftMetrics<Types>>;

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
        let goal = self.0.log.last_id().map(|id| id.index);
        let verdict = await_verdict(self.tenure_in(term), self.0.raft.metrics(), move |metrics| {
            if self.serving_term() != Some(term) {
                return Some(Err(ProposeError::NotLeader));
            }
            let applied = metrics.borrow_watched().last_applied.map(|id| id.index);
            (applied >= goal).then_some(Ok(()))
        });
        verdict.await.unwrap_or(Err(ProposeError::NotLeader))
    }

    /// Resolves once `count` voters hold all that the log has at the call.
    pub(crate) fn held_by(&self, term: Term, count: usize) -> impl Future<Output = Result<(), Shortfall>> + use<> {
        let (control, goal) = (self.clone(), self.0.log.last_id().map(|id| id.index));
        let verdict = await_verdict(self.tenure_in(term), self.0.raft.metrics(), move |metrics| {
            let in_sync = control.in_sync();
            let holders = metrics.borrow_watched().replication.as_ref().map_or(0, |matched| {
                let holds = |id: &&_| matched.get(*id).is_some_and(|matched| matched.map(|it| it.index) >= goal);
                in_sync.iter().filter(holds).count()
            });
            if holders >= count {
                return Some(Ok(()));
            }
            (in_sync.len() < count).then_some(Err(Shortfall::TooFewInSync))
        });
        async move { verdict.await.unwrap_or(Err(Shortfall::NotLeader)) }
    }

    /// Also while it hands over: it then serves no more, but still finishes the writes in hand.
    fn tenure_in(&self, term: Term) -> Option<Arc<Tenure>> {
        match &*self.0.status.borrow() {
            Status::Serving(tenure) if tenure.term == term => Some(tenure.clone()),
            _ => None,
        }
    }
}

/// Asks `judge` at each change of Raft's metrics, and so at each answer to a heartbeat. `None` if the tenure is
/// abandoned first.
async fn await_verdict<T>(
    tenure: Option<Arc<Tenure>>,
    mut metrics: Metrics,
    judge: impl Fn(&Metrics) -> Option<T>,
) -> Option<T> {
    let tenure = tenure?;
    while !tenure.abandoned.is_cancelled() {
        if let Some(verdict) = judge(&metrics) {
            return Some(verdict);
        }
        tenure.abandoned.run_until_cancelled(metrics.changed()).await?.ok()?;
    }
    None
}
