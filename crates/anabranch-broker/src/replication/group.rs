//! One running Raft group: opening it, proposing to it and closing it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anabranch_log::{Disk, Log};
use futures_util::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::OneshotResponder;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{Config, Raft, SnapshotPolicy, StepDownPolicy};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::task::coop::unconstrained;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::applier::Applier;
use super::followers::KeepingUp;
use super::leadership::LEASE;
use super::network::Network;
use super::opening::{self, Opened};
use super::promises::Promises;
use super::purging::Holds;
use super::repair::{self, Doubts, Marks};
use super::snapshot::Reception;
use super::storage::Storage;
use super::tenure::{Tenure, Ticket};
use super::types::{Proposal, Types};
use super::{Durability, GroupId, Machine, Mesh, Payload, ProposeError, RaftId, Term, upkeep};

const PROPOSALS_WAITING_MAX: u64 = 65_536;
const ENTRIES_PER_APPEND_MAX: u64 = 4096;

/// Where a group's log is, and who holds it.
pub(crate) struct GroupOptions {
    pub(crate) id: GroupId,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) directory: PathBuf,
    pub(crate) log: anabranch_log::Options,
    pub(crate) if_empty: IfEmpty,
    /// The data directory, on a node that can have peers.
    pub(crate) root: Option<PathBuf>,
    /// Whether other nodes are known to have replicas, from which this one can be rebuilt.
    pub(crate) has_peers: bool,
    /// See [`Control::set_rank`].
    pub(crate) rank: usize,
}

/// What it means if a replica's log is empty.
pub(crate) enum IfEmpty {
    /// The group is new, and these are its first voters. Each of them must be given the same.
    Found(Vec<RaftId>),
    /// A leader will fill it.
    Join,
    /// It was the only copy.
    Refuse,
}

/// Why a group did not open, or stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the log in {} cannot be used: {cause}", directory.display())]
pub(crate) struct GroupError {
    directory: PathBuf,
    cause: String,
    /// Whether its files are set aside, so that to open it again has it rebuilt.
    pub(crate) is_set_aside: bool,
}

impl GroupError {
    pub(crate) fn new(directory: &Path, cause: impl ToString) -> Self {
        Self { directory: directory.into(), cause: cause.to_string(), is_set_aside: false }
    }
}

#[derive(Clone)]
pub(super) enum Status {
    Waiting,
    Serving(Arc<Tenure>),
    Closed(Result<(), GroupError>),
}

/// What a group's handle, its task and its peers' messages share.
pub(super) struct Core {
    pub(super) group: GroupId,
    pub(super) mesh: Arc<Mesh>,
    pub(super) raft: Raft<Types, Applier>,
    pub(super) applier: Applier,
    pub(super) log: Log,
    pub(super) status: watch::Sender<Status>,
    pub(super) rank: AtomicU32,
    /// Whether it had a vote when it was opened.
    pub(super) has_voted_before: bool,
    keeping_up: RwLock<KeepingUp>,
    pub(super) promises: Arc<Promises>,
    pub(super) marks: Marks,
    pub(super) doubts: Doubts,
    pub(super) reception: Reception,
    pub(super) holds: Holds,
    /// Raft has been asked to purge the entries before this one.
    pub(super) kept_from: AtomicU64,
    pub(super) unreadable_end: Arc<AtomicU64>,
}

impl Core {
    pub(super) fn is_short_of_space(&self) -> bool {
        self.log.is_full() || self.mesh.is_short_of_space.load(Ordering::Relaxed)
    }

    pub(super) fn set_status(&self, status: Status) {
        if let Status::Serving(tenure) = self.status.send_replace(status) {
            tenure.abandon();
        }
        self.mesh.announce_change();
    }

    pub(super) fn set_keeping_up(&self, keeping_up: KeepingUp) {
        if *self.keeping_up.read() != keeping_up {
            *self.keeping_up.write() = keeping_up;
            self.mesh.announce_change();
        }
    }
}

/// What can be asked of any group, whatever its machine.
#[derive(Clone)]
pub(crate) struct Control(pub(super) Arc<Core>);

impl Control {
    pub(crate) fn log(&self) -> &Log {
        &self.0.log
    }

    /// The term in which this node leads and is up to date, if it does. No later term has begun anywhere.
    pub(crate) fn serving_term(&self) -> Option<Term> {
        match &*self.0.status.borrow() {
            Status::Serving(tenure) if tenure.lasts() => Some(tenure.term),
            _ => None,
        }
    }

    /// The last leader that this replica has heard of, unless an election has begun since.
    pub(crate) fn leader(&self) -> Option<RaftId> {
        self.0.raft.server_metrics().borrow_watched().current_leader
    }

    /// The voters that keep up, this one included. It holds only while this one leads.
    pub(crate) fn in_sync(&self) -> Arc<[RaftId]> {
        self.0.keeping_up.read().voters.clone()
    }

    /// The same with the learners.
    pub(super) fn keeping_up(&self) -> Vec<RaftId> {
        self.0.keeping_up.read().all.clone()
    }

    /// Whether this replica may have forgotten something, and so does not vote freely yet.
    pub(crate) fn abstains(&self) -> bool {
        self.0.doubts.exist()
    }

    pub(crate) fn is_damaged(&self) -> bool {
        repair::damage(&self.0).is_some()
    }

    /// How many partitions this replica has yet to pull, if it is being rebuilt.
    pub(crate) fn partitions_left(&self) -> usize {
        self.0.reception.partitions_left()
    }

    /// How many replicas get to stand for election before this one.
    pub(crate) fn set_rank(&self, rank: usize) {
        self.0.rank.store(rank as u32, Ordering::Relaxed);
    }

    /// Resolves once less than `bytes_max` waits for the log's writer. It looks again after each write.
    pub(crate) async fn until_waiting_below(&self, bytes_max: usize) {
        let _ = self.0.applier.written().wait_for(|_| self.0.log.waiting_bytes() < bytes_max).await;
    }

    /// Starts a checkpoint of all that is applied, and resolves once that is durable or the group has stopped.
    pub(crate) async fn checkpoint(&self) {
        let (mut checkpointed, applied) = (self.0.applier.checkpointed(), self.0.applier.checkpoint());
        tokio::select! {
            _ = checkpointed.wait_for(|checkpoint| checkpoint.last_log_id >= applied) => {}
            _ = self.closed() => {}
        }
    }

    /// Resolves once the group has stopped, with the reason if nobody asked it to.
    pub(crate) fn closed(&self) -> impl Future<Output = Result<(), GroupError>> + Send + use<> {
        let mut status = self.0.status.subscribe();
        async move {
            match status.wait_for(|status| matches!(status, Status::Closed(_))).await.as_deref() {
                Ok(Status::Closed(result)) => result.clone(),
                _ => Ok(()),
            }
        }
    }
}

/// A handle on a group whose machine answers proposals with an `O`. Dropping it closes the group in the background.
pub(crate) struct Group<O> {
    control: Control,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    outcome: PhantomData<fn() -> O>,
}

impl<O> Deref for Group<O> {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl<O: 'static> Group<O> {
    /// Recovers this node's replica. If that is the group's one voter, it returns once it serves.
    pub(crate) async fn open<M>(options: GroupOptions, machine: impl FnOnce(&Log) -> M) -> Result<Self, GroupError>
    where
        M: Machine<Outcome = O>,
    {
        let opened = opening::open(&options).await;
        let GroupOptions { id: group, mesh, directory, rank, .. } = options;
        let failed = |cause: &dyn std::fmt::Display| GroupError::new(&directory, cause);
        let Opened { log, checkpoint, marks, doubt } = opened.map_err(|error| failed(&error))?;
        let storage = Storage::new(log.clone(), marks.clone());
        let unreadable_end = storage.unreadable_end.clone();
        let applier =
            Applier::new(machine(&log), checkpoint, log.clone(), storage.written()).map_err(|error| failed(&error))?;
        let (raft, is_alone) = start_raft(group, &mesh, storage, applier.clone()).await.map_err(|it| failed(&it))?;

        let (status, rank) = (watch::Sender::new(Status::Waiting), AtomicU32::new(rank as u32));
        let (has_voted_before, keeping_up) = (log.vote().is_some(), RwLock::default());
        let (doubts, (reception, holds, kept_from)) = (Doubts::new(doubt), Default::default());
        let core = Arc::new(Core {
            group,
            mesh,
            raft,
            applier,
            log,
            status,
            rank,
            has_voted_before,
            keeping_up,
            promises: Arc::default(),
            marks,
            doubts,
            reception,
            holds,
            kept_from,
            unreadable_end,
        });
        let (stop, mut status) = (CancellationToken::new(), core.status.subscribe());
        let guard = stop.clone().drop_guard();
        core.mesh.insert(core.clone());
        tokio::spawn(upkeep::run(core.clone(), directory, stop.clone()));
        let is_open = |status: &Status| !is_alone || !matches!(status, Status::Waiting);
        if let Ok(Status::Closed(Err(error))) = status.wait_for(is_open).await.as_deref() {
            return Err(error.clone());
        }
        Ok(Self { control: Control(core), stop, _stop_on_drop: guard, outcome: PhantomData })
    }

    /// Queues `payload` at once, so proposals are applied in the order of the calls, and only if `term` still lasts.
    /// It takes effect only if all do that were queued before it in that term. Dropping the future does not take it back.
    pub(crate) fn propose(
        &self,
        term: Term,
        payload: Payload,
        durability: Durability,
    ) -> impl Future<Output = Result<O, ProposeError>> + Send + use<O> {
        let tenure = match &*self.0.status.borrow() {
            Status::Serving(tenure) if tenure.term == term && tenure.lasts() => Ok(tenure.clone()),
            _ => Err(ProposeError::NotLeader),
        };
        let (responder, applied) = Types::oneshot();
        let queued = tenure.and_then(|tenure| {
            let write = self.0.raft.write(Proposal { payload, durability, ticket: Ticket::new(tenure.clone()) });
            let write = write.with_leader(CommittedLeaderIdOf::<Types> { term: term.0 });
            let queued = unconstrained(write.responder(OneshotResponder::new(responder)).into_future()).now_or_never();
            queued.ok_or(ProposeError::Overloaded)?.map(|()| tenure).map_err(|_| ProposeError::NotLeader)
        });
        async move {
            let tenure = queued?;
            let response = tokio::select! {
                biased;
                response = applied => response.ok().and_then(Result::ok),
                () = tenure.abandoned.cancelled() => None,
            };
            // Any other type is the outcome of a proposal that was void, or of another leader's entry.
            let outcome = response.and_then(|response| response.data.downcast().ok());
            outcome.map(|outcome| *outcome).ok_or(ProposeError::NotLeader)
        }
    }

    /// Stops the group and checkpoints it, so that the next start has nothing to replay.
    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        self.stop.cancel();
        self.closed().await
    }
}

/// Also says whether this replica is the one voter.
async fn start_raft(
    group: GroupId,
    mesh: &Arc<Mesh>,
    storage: Storage,
    applier: Applier,
) -> Result<(Raft<Types, Applier>, bool), Box<dyn std::error::Error + Send + Sync>> {
    let lease_ms = LEASE.as_millis() as u64;
    let config = Config {
        // A leader that resumes its term could give a new entry the id of one that it had not synced.
        enable_leader_restore: Some(false),
        // With its timers off, these three are only Raft's lease and how long it waits for a vote and a heartbeat.
        enable_tick: false,
        election_timeout_max: lease_ms,
        election_timeout_min: lease_ms - 1,
        heartbeat_interval: lease_ms - 2,
        removed_leader_step_down: StepDownPolicy::Never,
        allow_log_reversion: Some(true),
        backoff: "20ms 40ms ...250ms".into(),
        max_payload_entries: ENTRIES_PER_APPEND_MAX,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        purge_batch_size: 1,
        api_channel_size: Some(PROPOSALS_WAITING_MAX),
        ..Config::default()
    };
    let (id, network) = (mesh.id(), Network { peers: mesh.peers.clone(), mesh: Arc::downgrade(mesh), group });
    let raft = Raft::new(id, Arc::new(config.validate()?), network, storage, applier).await?;
    let voters = raft.with_raft_state(|state| Vec::from_iter(state.membership_state.effective().voter_ids())).await?;
    if voters != [id] && mesh.peers.own().address.is_none() {
        raft.shutdown().await?;
        return Err(match voters[..] {
            [other] if other.node == id.node => "it belongs to another data directory".into(),
            _ => "it has replicas on other nodes, so this node needs --rpc-addr".into(),
        });
    }
    Ok((raft, voters == [id]))
}

#[cfg(test)]
impl GroupOptions {
    /// For a group of one on a node without peers.
    pub(crate) fn lone(id: RaftId, disk: Arc<dyn Disk>, log: anabranch_log::Options) -> Self {
        let own = crate::rpc::Introduction { id, address: None, seeds: Vec::new() };
        let mesh = Mesh::new(Arc::new(crate::rpc::Peers::new(own, None)));
        let if_empty = IfEmpty::Found(vec![id]);
        Self {
            id: GroupId::Lane(0),
            mesh,
            disk,
            directory: "/lane".into(),
            log,
            if_empty,
            root: None,
            has_peers: false,
            rank: 0,
        }
    }
}
