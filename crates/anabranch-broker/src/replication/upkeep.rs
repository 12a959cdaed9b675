//! The task behind a group: it runs the group's timers, frees its log, and closes it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use tokio_util::sync::CancellationToken;

use super::group::{Core, Status};
use super::purging::Purger;
use super::{GroupError, leadership, opening, repair};
use crate::blocking;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(core: Arc<Core>, directory: PathBuf, stop: CancellationToken) {
    let mut damage = None;
    let failure = tokio::select! {
        found = repair::condemn(&core) => Some(damage.insert(found).clone()),
        Err(error) = repair::resolve(&core) => Some(error.to_string()),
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
    core.reception.end().await;
    core.applier.checkpoint();
    let log = core.log.clone();
    let log_failure = blocking::run(move || log.close()).await.err().map(|error| error.to_string());
    // A group that damage has stopped cannot wait until the others are ready.
    let has_stopped = failure.is_some() && core.marks.is_shared();
    let damage = damage.or_else(|| core.log.damage().filter(|_| has_stopped).map(str::to_owned));
    let tidied = match &damage {
        Some(damage) => {
            core.log.disown();
            opening::set_aside(&core.mesh, core.group, &core.marks, damage).await
        }
        None if log_failure.is_none() => core.marks.end_caching().await,
        None => Ok(()),
    };
    let is_set_aside = damage.is_some() && tidied.is_ok();
    // The log's own words name the file, so they come first.
    let failure = log_failure.or(failure).or(raft_failure).or(tidied.err().map(|error| error.to_string()));
    let mut result = failure.map_or(Ok(()), |cause| Err(GroupError::new(&directory, cause)));
    if let Err(error) = &mut result {
        error.is_set_aside = is_set_aside;
    }
    core.set_status(Status::Closed(result));
}

/// Runs until the log fails.
async fn tidy(core: &Core) -> String {
    let (mut checkpointed, mut purger) = (core.applier.checkpointed(), Purger::default());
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
                let voters = core.raft.server_metrics().borrow_watched().membership_config.voter_ids().count();
                if voters > 0
                    && let Err(error) = core.marks.note_shared(voters > 1).await
                {
                    tracing::warn!(group = ?core.group, %error, "cannot note whether the replica has peers");
                }
                core.reception.tidy(core.applier.applied()).await;
                if core.log.wants_roll(Instant::now()) {
                    core.applier.checkpoint();
                }
            }
        }
        purger.purge(core).await;
    }
}
