//! The side of a snapshot that is rebuilt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch_log::Checkpoint;
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::intake::Intake;
use super::messages::{Offer, Page, Reply, Supply};
use super::{Staged, TransferError, answer};
use crate::blocking;
use crate::replication::group::Core;
use crate::replication::types::{LogId, Types, entry_id, log_id};
use crate::replication::{Control, Mesh, format};
use crate::rpc::{RpcError, Wire};

/// What was pulled is kept this long for a leader to go on from. The log's rewriter rests meanwhile.
const IDLE_MAX: Duration = Duration::from_secs(120);
/// A leader that is throttled to almost nothing is silent for long. One that is gone is followed by another's offer.
const SUPPLY_WAIT_MAX: Duration = Duration::from_secs(3600);

/// A replica's rebuild, if one is under way.
#[derive(Default)]
pub(in crate::replication) struct Reception {
    slot: Arc<Mutex<Option<Pulled>>>,
    /// Ends the stream that has the slot.
    eviction: parking_lot::Mutex<CancellationToken>,
    partitions_left: AtomicUsize,
}

struct Pulled {
    intake: Intake,
    /// What the replica had applied when it began.
    applied: Option<LogId>,
    touched: Instant,
}

type Slot = OwnedMutexGuard<Option<Pulled>>;

impl Reception {
    pub(in crate::replication) fn partitions_left(&self) -> usize {
        self.partitions_left.load(Ordering::Relaxed)
    }

    /// Gives up what was pulled if no leader goes on with it, or if the replica has been sent entries instead.
    pub(in crate::replication) async fn tidy(&self, applied: Option<LogId>) {
        let Ok(slot) = self.slot.clone().try_lock_owned() else { return };
        if slot.as_ref().is_none_or(|pulled| pulled.applied != applied || pulled.touched.elapsed() > IDLE_MAX) {
            self.clear(slot).await;
        }
    }

    /// Ends the rebuild, and deletes its files.
    pub(in crate::replication) async fn end(&self) {
        self.clear(self.evict().await.0).await;
    }

    async fn clear(&self, mut slot: Slot) {
        self.partitions_left.store(0, Ordering::Relaxed);
        if slot.is_some() {
            blocking::run(move || drop(slot.take())).await;
        }
    }

    async fn evict(&self) -> (Slot, CancellationToken) {
        let eviction = CancellationToken::new();
        std::mem::replace(&mut *self.eviction.lock(), eviction.clone()).cancel();
        (self.slot.clone().lock_owned().await, eviction)
    }
}

pub(in crate::replication) async fn receive(mesh: Arc<Mesh>, mut wire: Wire) -> Result<(), RpcError> {
    let Offer { to, vote } = wire.reader.message().await?;
    let core = mesh.find_follower(&to).await.ok_or_else(|| RpcError::Refused("there is no such replica".into()))?;
    let vote = VoteOf::<Types>::from(vote);
    let mut own = core.raft.with_raft_state(|state| *state.vote_ref()).await.map_err(|_| RpcError::closed())?;
    if own.leader_id().term <= vote.leader_id().term {
        check_room(&core).map_err(|error| RpcError::Refused(error.to_string()))?;
        let (slot, eviction) = core.reception.evict().await;
        let taken = eviction.run_until_cancelled(take(&core, vote, slot, &mut wire)).await;
        own = taken.ok_or_else(RpcError::closed)?.map_err(|error| {
            tracing::warn!(group = ?core.group, %error, "the rebuild of this replica has stopped");
            RpcError::Refused(error.to_string())
        })?;
    }
    wire.writer.send_message(&Reply { vote: Some((&own).into()), wanted: Vec::new() }).await
}

fn check_room(core: &Core) -> Result<(), TransferError> {
    if core.is_short_of_space() { Err(TransferError::Other("the disk is too full")) } else { Ok(()) }
}

/// Gives this replica's vote, once Raft has installed the snapshot or has declined it.
async fn take(
    core: &Arc<Core>,
    vote: VoteOf<Types>,
    mut slot: Slot,
    wire: &mut Wire,
) -> Result<VoteOf<Types>, TransferError> {
    let (began, stats) = (Instant::now(), &core.mesh.rebuilds);
    wire.writer.send_message(&Reply::default()).await?;
    let checkpoint = read_pages(wire).await?;
    let holdings = core.applier.inspect(|machine| machine.holdings(checkpoint.state.values().cloned().collect()))?;
    let starts = holdings.iter().map(|holding| (holding.key, holding.offsets.start)).collect();
    tracing::info!(group = ?core.group, partitions = holdings.len(), "rebuilding this replica from its leader");

    let mut pulled = match slot.take() {
        Some(pulled) => pulled,
        None => begin(core).await?,
    };
    pulled.intake.aim_at(holdings);
    *slot = Some(pulled);
    while let Some(Pulled { intake, .. }) = slot.as_ref().filter(|pulled| pulled.intake.partitions_left() > 0) {
        core.reception.partitions_left.store(intake.partitions_left(), Ordering::Relaxed);
        check_room(core)?;
        wire.writer.send_message(&Reply { vote: None, wanted: intake.wanted() }).await?;
        let Supply { parts } = timeout(SUPPLY_WAIT_MAX, wire.reader.message()).await.map_err(RpcError::from)??;
        stats.pulled_bytes.inc_by(parts.iter().map(|part| part.batches.len() as u64).sum());
        // The slot goes along, so that no other stream finds it half changed.
        let step = move || -> Result<Slot, TransferError> {
            if let Some(mut pulled) = slot.take() {
                pulled.intake.take(parts)?;
                *slot = Some(Pulled { touched: Instant::now(), ..pulled });
            }
            Ok(slot)
        };
        slot = blocking::run(step).await?;
    }

    let intake = slot.take().ok_or(TransferError::Other("the rebuild was given up"))?.intake;
    let import = blocking::run(move || intake.finish()).await?;
    let meta = SnapshotMetaOf::<Types> {
        last_log_id: Some(log_id(checkpoint.applied)),
        last_membership: format::decode_header(checkpoint.header.clone())?,
    };
    let snapshot = openraft::Snapshot { meta, snapshot: Some(Box::new(Staged { import, checkpoint, starts })) };
    let edition = core.log.edition();
    let installed = core.raft.install_full_snapshot(vote, snapshot).await;
    let response = installed.map_err(|_| TransferError::Other("the replica has stopped"))?;
    core.reception.partitions_left.store(0, Ordering::Relaxed);
    if core.log.edition() != edition {
        stats.finished.inc();
        tracing::info!(group = ?core.group, took = ?began.elapsed(), "this replica is rebuilt");
    }
    Ok(response.vote)
}

async fn begin(core: &Arc<Core>) -> Result<Pulled, TransferError> {
    // What is checkpointed need not be pulled.
    Control(core.clone()).checkpoint().await;
    let (import, own) = answer(|done| core.log.import(done)).await?;
    let values = own.map(|own| own.state.into_values().collect()).unwrap_or_default();
    let own = core.applier.inspect(|machine| machine.holdings(values))?;
    Ok(Pulled { intake: Intake::new(&core.log, import, own), applied: core.applier.applied(), touched: Instant::now() })
}

async fn read_pages(wire: &mut Wire) -> Result<Checkpoint, RpcError> {
    let mut state = BTreeMap::new();
    loop {
        let Page { keys, values, applied, header } = timeout(IDLE_MAX, wire.reader.message()).await??;
        state.extend(keys.into_iter().zip(values));
        if let Some(applied) = applied {
            return Ok(Checkpoint { applied: entry_id(&applied.into()), header, state });
        }
    }
}
