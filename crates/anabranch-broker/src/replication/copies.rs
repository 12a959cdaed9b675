//! Waits for more replicas to hold an entry than the majority that commits it.

use openraft::async_runtime::WatchReceiver;

use super::{Control, Term};

/// Why entries that have committed are not known to have the copies that were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortfall {
    NotLeader,
    TooFewInSync,
}

impl Control {
    /// Resolves once `count` voters hold all that the log has at the call.
    pub(crate) fn held_by(&self, term: Term, count: usize) -> impl Future<Output = Result<(), Shortfall>> + use<> {
        let (control, mut metrics) = (self.clone(), self.0.raft.metrics());
        let goal = self.0.log.last_id().map(|id| id.index);
        async move {
            while control.serving_term() == Some(term) {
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
                metrics.changed().await.map_err(|_| Shortfall::NotLeader)?;
            }
            Err(Shortfall::NotLeader)
        }
    }
}
