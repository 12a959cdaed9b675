//! Feeds committed entries to a [`Machine`], and checkpoints it.
//!
//! To openraft, the newest durable checkpoint is the snapshot: that is what lets it purge the log.
//!
//! **Invariant:** an entry is applied only once it is in the local log's files, since readers will look for it there.

use std::io;
use std::sync::Arc;

use anabranch_log::{Checkpoint, EntryId, Log, PartitionKey, WriteError};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::snapshot::{self, SnapshotData, Staged};
use super::types::{AnyOutcome, Entry, LogId, Types, entry_id, log_id};
use super::{Change, Committed, Comparison, Holding, Machine, Term, Unreadable, format};

/// Hides a machine's type from openraft.
struct Erased<M>(M);

impl<M: Machine> Machine for Erased<M> {
    type Outcome = AnyOutcome;

    fn restore(&mut self, value: Bytes) -> Result<(), Unreadable> {
        self.0.restore(value)
    }

    fn replace(&mut self, values: Vec<Bytes>) -> Result<(), Unreadable> {
        self.0.replace(values)
    }

    fn holdings(&self, values: Vec<Bytes>) -> Result<Vec<Holding>, Unreadable> {
        self.0.holdings(values)
    }

    fn holding(&self, key: PartitionKey) -> Option<Holding> {
        self.0.holding(key)
    }

    fn comparison(&self) -> Option<Comparison> {
        self.0.comparison()
    }

    fn apply(&mut self, entry: Committed) -> Result<AnyOutcome, Unreadable> {
        Ok(Box::new(self.0.apply(entry)?))
    }

    fn changes(&mut self) -> Vec<Change> {
        self.0.changes()
    }
}

#[derive(Clone)]
pub(super) struct Applier {
    log: Log,
    state: Arc<Mutex<State>>,
    written: watch::Receiver<Option<EntryId>>,
    applied_term: watch::Sender<Term>,
    checkpointed: watch::Sender<SnapshotMetaOf<Types>>,
}

struct State {
    machine: Box<dyn Machine<Outcome = AnyOutcome>>,
    applied: SnapshotMetaOf<Types>,
    /// Set while the machine may hold half of an entry, or be behind a snapshot that the log has.
    spoiled: bool,
}

impl Applier {
    pub(super) fn new(
        machine: impl Machine,
        checkpoint: Option<Checkpoint>,
        log: Log,
        written: watch::Receiver<Option<EntryId>>,
    ) -> Result<Self, Unreadable> {
        let mut state = State { machine: Box::new(Erased(machine)), applied: Default::default(), spoiled: false };
        if let Some(checkpoint) = checkpoint {
            state.applied.last_log_id = Some(log_id(checkpoint.applied));
            state.applied.last_membership = format::decode_header(checkpoint.header)?;
            checkpoint.state.into_values().try_for_each(|value| state.machine.restore(value))?;
        }
        let checkpointed = watch::Sender::new(state.applied.clone());
        Ok(Self { log, state: Arc::new(Mutex::new(state)), written, applied_term: Default::default(), checkpointed })
    }

    /// The term of the last entry that this process applied.
    pub(super) fn applied_term(&self) -> watch::Receiver<Term> {
        self.applied_term.subscribe()
    }

    /// Changes with each write to the log's files.
    pub(super) fn written(&self) -> watch::Receiver<Option<EntryId>> {
        self.written.clone()
    }

    pub(super) fn applied(&self) -> Option<LogId> {
        self.state.lock().applied.last_log_id
    }

    /// Nothing is applied meanwhile.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&dyn Machine<Outcome = AnyOutcome>) -> T) -> T {
        look(&*self.state.lock().machine)
    }

    /// Changes when a checkpoint has become durable.
    pub(super) fn checkpointed(&self) -> watch::Receiver<SnapshotMetaOf<Types>> {
        self.checkpointed.subscribe()
    }

    /// Starts a checkpoint of all that is applied, and says how far that is.
    pub(super) fn checkpoint(&self) -> Option<LogId> {
        let mut state = self.state.lock();
        self.checkpoint_locked(&mut state);
        state.applied.last_log_id
    }

    fn checkpoint_locked(&self, state: &mut State) {
        let Some(id) = state.applied.last_log_id.filter(|_| !state.spoiled) else { return };
        let (applied, checkpointed) = (state.applied.clone(), self.checkpointed.clone());
        let header = format::encode_header(&applied.last_membership);
        // An error here is the log's own failure, which the group reports.
        self.log.checkpoint(entry_id(&id), header, state.machine.changes(), move |result| {
            if result.is_ok() {
                checkpointed.send_replace(applied);
            }
        });
    }

    fn apply_one(&self, Entry { id, content, place }: Entry) -> io::Result<AnyOutcome> {
        let place = place.ok_or_else(|| io::Error::other(format!("entry {id} was not read from the log")))?;
        let term = Term(id.leader_id.term);
        let mut state = self.state.lock();
        if self.log.checkpoint_due(place) {
            self.checkpoint_locked(&mut state);
        }
        let outcome = match content {
            EntryPayload::Blank => Box::new(()),
            EntryPayload::Normal(proposal) => {
                state.spoiled = true;
                let outcome = state.machine.apply(Committed { term, payload: proposal.payload, place });
                outcome.map_err(|error| io::Error::other(format!("cannot apply entry {}: {error}", id.index)))?
            }
            EntryPayload::Membership(membership) => {
                state.applied.last_membership = StoredMembershipOf::<Types>::new(Some(id), membership);
                Box::new(())
            }
        };
        (state.applied.last_log_id, state.spoiled) = (Some(id), false);
        self.log.applied(id.index);
        self.applied_term.send_if_modified(|applied| std::mem::replace(applied, term) != term);
        Ok(outcome)
    }

    fn snapshot(&self) -> SnapshotOf<Types, SnapshotData> {
        openraft::Snapshot { meta: self.checkpointed.borrow().clone(), snapshot: None }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.state.lock().applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = Some(entry_id(&entry.id));
            self.written.wait_for(|written| *written >= id).await.map_err(io::Error::other)?;
            let outcome = self.apply_one(entry)?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, staged: SnapshotData) -> io::Result<()> {
        let Staged { import, checkpoint, starts } =
            *staged.ok_or_else(|| io::Error::other("a snapshot has no data"))?;
        let values = checkpoint.state.values().cloned().collect();
        // The log first, so that a reader who sees a new end can find the batches.
        self.state.lock().spoiled = true;
        let installed = snapshot::answer::<(), WriteError>(|done| self.log.install(import, checkpoint, starts, done));
        installed.await.map_err(io::Error::other)?;
        let mut state = self.state.lock();
        state.machine.replace(values).map_err(io::Error::other)?;
        (state.applied, state.spoiled) = (meta.clone(), false);
        self.checkpointed.send_replace(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Applier {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(self.snapshot())
    }
}
