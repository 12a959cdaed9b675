//! One running Raft group: opening it, proposing to it, keeping it tidy and closing it.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_log::{Disk, Log};
use futures_util::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::OneshotResponder;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::watch;
use tokio::task::coop::unconstrained;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::applier::Applier;
use super::network::NoPeers;
use super::storage::Storage;
use super::types::{Proposal, Types};
use super::{Durability, Machine, Payload, ProposeError, RaftId, Term};
use crate::blocking;

const PROPOSALS_WAITING_MAX: u64 = 65_536;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Where a group's log is, and who holds it.
pub(crate) struct GroupOptions {
    pub(crate) id: RaftId,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) directory: PathBuf,
    pub(crate) log: anabranch_log::Options,
    /// Whether the group is known to have existed, so that an empty log means that it is lost.
    pub(crate) founded: bool,
}

/// Why a group did not open, or stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the log in {} cannot be used: {cause}", directory.display())]
pub(crate) struct GroupError {
    directory: PathBuf,
    cause: String,
}

impl GroupError {
    pub(crate) fn new(directory: &Path, cause: impl ToString) -> Self {
        Self { directory: directory.into(), cause: cause.to_string() }
    }
}

#[derive(Clone, Debug)]
enum Status {
    Waiting,
    Serving(Term),
    Closed(Result<(), GroupError>),
}

/// A handle on a group whose machine answers proposals with an `O`. Dropping it closes the group in the background.
pub(crate) struct Group<O> {
    raft: Raft<Types, Applier>,
    applier: Applier,
    log: Log,
    status: watch::Receiver<Status>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    outcome: PhantomData<fn() -> O>,
}

impl<O: 'static> Group<O> {
    /// Recovers the group, or founds it with this node as its one voter, and returns once it serves.
    pub(crate) async fn open<M>(options: GroupOptions, machine: impl FnOnce(&Log) -> M) -> Result<Self, GroupError>
    where
        M: Machine<Outcome = O>,
    {
        let GroupOptions { id, disk, directory, log: log_options, founded } = options;
        let failed = |cause: &dyn std::fmt::Display| GroupError::new(&directory, cause);
        let path = directory.clone();
        let (log, checkpoint) =
            blocking::run(move || Log::open(disk, &path, log_options)).await.map_err(|error| failed(&error))?;
        if founded && log.last_id().is_none() {
            return Err(failed(&"its files are gone"));
        }
        // Only the entry that founds a group is written before any vote.
        if log.vote().is_none() && log.last_id().is_some_and(|last| last.term > 0) {
            return Err(failed(&"its file \"vote\" is missing"));
        }
        let storage = Storage::new(log.clone());
        let applier =
            Applier::new(machine(&log), checkpoint, log.clone(), storage.written()).map_err(|error| failed(&error))?;
        let raft = start_raft(id, storage, applier.clone()).await.map_err(|error| failed(&error))?;

        let (status_sender, mut status) = watch::channel(Status::Waiting);
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let upkeep =
            Upkeep { raft: raft.clone(), applier: applier.clone(), log: log.clone(), directory, status: status_sender };
        tokio::spawn(upkeep.run(stop.clone()));
        if let Ok(Status::Closed(Err(error))) = status.wait_for(|it| !matches!(it, Status::Waiting)).await.as_deref() {
            return Err(error.clone());
        }
        Ok(Self { raft, applier, log, status, stop, _stop_on_drop: guard, outcome: PhantomData })
    }

    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    /// The term in which this node leads and is up to date, if it does.
    pub(crate) fn serving_term(&self) -> Option<Term> {
        match *self.status.borrow() {
            Status::Serving(term) => Some(term),
            _ => None,
        }
    }

    /// Queues `payload` at once, so proposals are applied in the order of the calls, and only if `term` still lasts.
    /// Dropping the future does not take it back.
    pub(crate) fn propose(
        &self,
        term: Term,
        payload: Payload,
        durability: Durability,
    ) -> impl Future<Output = Result<O, ProposeError>> + Send + use<O> {
        let (responder, applied) = Types::oneshot();
        let write = self.raft.write(Proposal { payload, durability });
        let write = write.with_leader(CommittedLeaderIdOf::<Types> { term: term.0 });
        let queued = unconstrained(write.responder(OneshotResponder::new(responder)).into_future()).now_or_never();
        async move {
            queued.ok_or(ProposeError::Overloaded)?.map_err(|_| ProposeError::NotLeader)?;
            let response = applied.await.ok().and_then(Result::ok).ok_or(ProposeError::NotLeader)?;
            // Any other type is the outcome of another leader's entry.
            response.data.downcast().map(|outcome| *outcome).map_err(|_| ProposeError::NotLeader)
        }
    }

    /// Starts a checkpoint of all that is applied, and resolves once that is durable or the group has stopped.
    pub(crate) async fn checkpoint(&self) {
        let (mut checkpointed, applied) = (self.applier.checkpointed(), self.applier.checkpoint());
        tokio::select! {
            _ = checkpointed.wait_for(|checkpoint| checkpoint.last_log_id >= applied) => {}
            _ = self.closed() => {}
        }
    }

    /// Resolves once the group has stopped, with the reason if nobody asked it to.
    pub(crate) fn closed(&self) -> impl Future<Output = Result<(), GroupError>> + Send + use<O> {
        let mut status = self.status.clone();
        async move {
            match status.wait_for(|status| matches!(status, Status::Closed(_))).await.as_deref() {
                Ok(Status::Closed(result)) => result.clone(),
                _ => Ok(()),
            }
        }
    }

    /// Stops the group and checkpoints it, so that the next start has nothing to replay.
    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        self.stop.cancel();
        self.closed().await
    }
}

async fn start_raft(
    id: RaftId,
    storage: Storage,
    applier: Applier,
) -> Result<Raft<Types, Applier>, Box<dyn std::error::Error + Send + Sync>> {
    let config = Config {
        // A leader that resumes its term could give a new entry the id of one that it had not synced.
        enable_leader_restore: Some(false),
        // A lone voter has nobody to hear from, and should cost nothing while idle.
        enable_tick: false,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        api_channel_size: Some(PROPOSALS_WAITING_MAX),
        ..Config::default()
    };
    let raft = Raft::new(id, Arc::new(config.validate()?), NoPeers, storage, applier).await?;
    let is_voter = move |state: &openraft::RaftState<Types>| state.membership_state.effective().voter_ids().eq([id]);
    if !raft.is_initialized().await? {
        raft.initialize(BTreeSet::from([id])).await?;
    } else if raft.with_raft_state(is_voter).await? {
        raft.trigger().elect(false).await?;
    } else {
        raft.shutdown().await?;
        return Err("it belongs to another data directory".into());
    }
    Ok(raft)
}

/// The task that follows a group's state, frees its log and closes it.
struct Upkeep {
    raft: Raft<Types, Applier>,
    applier: Applier,
    log: Log,
    directory: PathBuf,
    status: watch::Sender<Status>,
}

impl Upkeep {
    async fn run(self, stop: CancellationToken) {
        let failure = stop.run_until_cancelled(self.until_failure()).await;
        self.status.send_replace(Status::Waiting);
        let raft_failure = self.raft.shutdown().await.err().map(|error| error.to_string());
        self.applier.checkpoint();
        let log = self.log.clone();
        let log_failure = blocking::run(move || log.close()).await.err().map(|error| error.to_string());
        // The log's own words name the file, so they come first.
        let failure = log_failure.or(failure).or(raft_failure);
        let result = failure.map_or(Ok(()), |cause| Err(GroupError::new(&self.directory, cause)));
        self.status.send_replace(Status::Closed(result));
    }

    async fn until_failure(&self) -> String {
        let mut server = self.raft.server_metrics();
        let mut applied_term = self.applier.applied_term();
        let mut checkpointed = self.applier.checkpointed();
        checkpointed.mark_changed();
        let mut ticks = tokio::time::interval(UPKEEP_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let status = {
                let (server, applied) = (server.borrow_watched(), *applied_term.borrow_and_update());
                let serves = server.state == ServerState::Leader && server.vote.leader_id().term == applied.0;
                if serves { Status::Serving(applied) } else { Status::Waiting }
            };
            self.status.send_replace(status);
            tokio::select! {
                changed = server.changed() => if changed.is_err() {
                    let state = self.raft.metrics().borrow_watched().running_state.clone();
                    return state.err().map_or_else(|| "Raft stopped".into(), |error| error.to_string());
                },
                _ = applied_term.changed() => {}
                _ = checkpointed.changed() => self.purge().await,
                _ = ticks.tick() => {
                    if let Some(failure) = self.log.failure() {
                        return failure.to_string();
                    }
                    if self.log.wants_roll(Instant::now()) {
                        self.applier.checkpoint();
                    }
                    self.purge().await;
                }
            }
        }
    }

    /// Shows openraft the newest checkpoint, after which it purges the log that far. It drops such a request while it
    /// handles another, so each tick asks again until the log has followed.
    async fn purge(&self) {
        let Some(checkpointed) = self.log.checkpointed().filter(|id| Some(*id) > self.log.purged_id()) else { return };
        // These fail only if Raft has stopped, which the caller sees next.
        let _ = self.raft.trigger().snapshot().await;
        let _ = self.raft.trigger().purge_log(checkpointed.index).await;
    }
}
