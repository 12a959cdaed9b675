//! Decides how much of its journal a replica keeps, beyond its checkpoint, for others that are behind.
//!
//! Any replica may come to lead, so each keeps the same bounded amount for the same bounded time. A leader keeps more
//! for a replica that is catching up, until to rebuild that would be cheaper.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::RaftId;
use super::group::Core;

/// A replica loses its hold once it has made no progress for this long,
const STALL_MAX: Duration = Duration::from_secs(30);
/// or has not answered for this long.
const SILENCE_MAX: Duration = Duration::from_secs(2);
/// What a hold may keep beyond the size of the group's data.
const HOLD_SLACK_BYTES: u64 = 256 << 20;
const SNAPSHOT_WAIT_MAX: Duration = Duration::from_secs(1);

/// How much every replica keeps.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retention {
    pub(super) bytes: u64,
    pub(super) age: Duration,
}

/// For each follower of a leader, the first entry that it needs, and when it last came closer to the end.
#[derive(Default)]
pub(super) struct Holds(Mutex<BTreeMap<RaftId, (u64, Instant)>>);

impl Holds {
    pub(super) fn set(&self, replica: RaftId, index: u64) {
        self.0.lock().insert(replica, (index, Instant::now()));
    }

    /// A replica that waits for its turn has not stalled.
    pub(super) async fn keep_during(&self, replica: RaftId, wait: impl Future<Output = ()>) {
        let mut wait = pin!(wait);
        while timeout(STALL_MAX / 2, &mut wait).await.is_err() {
            self.0.lock().entry(replica).and_modify(|(_, moved)| *moved = Instant::now());
        }
    }
}

#[derive(Default)]
pub(super) struct Purger {
    /// When each checkpoint was first seen whose entries are still kept, and the index after it.
    checkpoints: VecDeque<(Instant, u64)>,
}

impl Purger {
    /// Has Raft purge what need not be kept. Raft drops a request while it handles another, so call this again and again.
    pub(super) async fn purge(&mut self, core: &Core) {
        let checkpoint_end = core.log.checkpointed().map_or(0, |id| id.index + 1);
        let unreadable_end = core.unreadable_end.load(Ordering::Relaxed);
        if unreadable_end > checkpoint_end && core.applier.applied().is_some_and(|id| id.index + 1 >= unreadable_end) {
            core.applier.checkpoint();
        }
        let keep_from = self.keep_from(core, checkpoint_end);
        if keep_from <= core.log.purged_id().map_or(0, |id| id.index + 1) {
            return;
        }
        // These fail only if Raft has stopped, which the timers see next.
        let _ = core.raft.trigger().snapshot().await;
        let knows = |it: &openraft::RaftMetrics<_>| {
            it.snapshot.is_some_and(|id: super::types::LogId| id.index + 1 >= keep_from)
        };
        let _ = core.raft.wait(Some(SNAPSHOT_WAIT_MAX)).metrics(knows, "checkpointed").await;
        // A rebuild may have begun meanwhile.
        let keep_from = keep_from.min(self.keep_from(core, keep_from));
        if let Some(through) = keep_from.checked_sub(1) {
            core.kept_from.fetch_max(keep_from, Ordering::Relaxed);
            let _ = core.raft.trigger().purge_log(through).await;
        }
    }

    fn keep_from(&mut self, core: &Core, checkpoint_end: u64) -> u64 {
        if core.raft.server_metrics().borrow_watched().membership_config.nodes().count() == 1 {
            return checkpoint_end;
        }
        let is_short = core.is_short_of_space();
        let retention = if is_short { Retention::default() } else { *core.mesh.retention.lock() };
        if self.checkpoints.back().is_none_or(|&(_, end)| end < checkpoint_end) {
            self.checkpoints.push_back((Instant::now(), checkpoint_end));
        }
        let aged = self.checkpoints.partition_point(|(seen, _)| seen.elapsed() >= retention.age);
        self.checkpoints.drain(..aged.saturating_sub(1));
        let by_age = self.checkpoints.front().filter(|_| aged > 0).map_or(0, |&(_, end)| end);
        let by_size = if retention.bytes == 0 { checkpoint_end } else { core.log.index_keeping(retention.bytes) };

        let data_bytes = if is_short { 0 } else { retention.bytes.saturating_add(core.log.usage().live_bytes) };
        let held = first_held(core).max(core.log.index_keeping(data_bytes.saturating_add(HOLD_SLACK_BYTES)));
        by_age.max(by_size).min(held).max(core.unreadable_end.load(Ordering::Relaxed)).min(checkpoint_end)
    }
}

/// The first entry that a follower needs which is making progress.
fn first_held(core: &Core) -> u64 {
    let (metrics, mut holds) = (core.raft.metrics(), core.holds.0.lock());
    let metrics = metrics.borrow_watched();
    let (Some(matched), Some(heard)) = (&metrics.replication, &metrics.heartbeat) else {
        holds.clear();
        return u64::MAX;
    };
    holds.retain(|id, _| matched.contains_key(id));
    for (id, needed) in matched.iter().filter_map(|(id, matched)| Some((*id, matched.as_ref()?.index + 1))) {
        let is_complete = Some(needed - 1) == metrics.last_log_index;
        if is_complete || holds.get(&id).is_none_or(|&(held, _)| held < needed) {
            holds.insert(id, (needed, Instant::now()));
        }
    }
    let answers = |id| heard.get(id).copied().flatten().is_some_and(|at| at.elapsed() < SILENCE_MAX);
    let active = holds.iter().filter(|&(id, (_, moved))| answers(id) && moved.elapsed() < STALL_MAX);
    active.map(|(_, &(index, _))| index).min().unwrap_or(u64::MAX)
}
