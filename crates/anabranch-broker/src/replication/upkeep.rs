//! The task behind a group: it runs the group's timers, frees its log, and closes it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use tokio_util::sync::CancellationToken;

use super::group::{Core, Status};
use super::{GroupError, leadership};
use crate::blocking;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(core: Arc<Core>, directory: PathBuf, stop: CancellationToken) {
    let failure = tokio::select! {
        () = stop.cancelled() => None,
        failure = tidy(&core) => Some(failure),
        Err(stopped) = leadership::run(&core) => {
            let cause = core.raft.metrics().borrow_watched().running_state.clone().err();
            Some(cause.unwrap_or(stopped).to_string())
        }
    };
    core.mesh.remove(&core);
    core.set_status(Status::Waiting);
    let raft_failure = core.raft.shutdown().await.err().map(|error| error.to_string());
    core.applier.checkpoint();
    let log = core.log.clone();
    let log_failure = blocking::run(move || log.close()).await.err().map(|error| error.to_string());
    // The log's own words name the file, so they come first.
    let failure = log_failure.or(failure).or(raft_failure);
    core.set_status(Status::Closed(failure.map_or(Ok(()), |cause| Err(GroupError::new(&directory, cause)))));
}

/// Runs until the log fails.
async fn tidy(core: &Core) -> String {
    let mut checkpointed = core.applier.checkpointed();
    checkpointed.mark_changed();
    let mut ticks = tokio::time::interval(UPKEEP_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = checkpointed.changed() => {}
            _ = ticks.tick() => {
                if let Some(failure) = core.log.failure() {
                    return failure.to_string();
                }
                if core.log.wants_roll(Instant::now()) {
                    core.applier.checkpoint();
                }
            }
        }
        purge(core).await;
    }
}

/// Shows openraft the newest checkpoint, after which it purges the log that far. It drops such a request while it
/// handles another, so each tick asks again until the log has followed.
async fn purge(core: &Core) {
    let Some(checkpointed) = core.log.checkpointed().filter(|id| Some(*id) > core.log.purged_id()) else { return };
    // These fail only if Raft has stopped, which the timers see next.
    let _ = core.raft.trigger().snapshot().await;
    if core.mesh.peers.own().address.is_none() {
        let _ = core.raft.trigger().purge_log(checkpointed.index).await;
    }
}
