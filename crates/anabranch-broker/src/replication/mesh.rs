//! What the groups of one node share: the way to the peers, and the table by which the peers' messages find them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::group::Core;
use super::messages::Addressee;
use super::purging::Retention;
use crate::config::Settings;
use crate::raft_id::RaftId;
use crate::recovery_rate::RecoveryRate;
use crate::rpc::Peers;

/// The founders of a new group hear of it at slightly different moments.
const OPENING_WAIT_MAX: Duration = Duration::from_millis(400);

/// Names a group on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GroupId {
    Metadata,
    Lane(u32),
}

pub(crate) struct Mesh {
    pub(super) peers: Arc<Peers>,
    /// What this node promised a leader before it was started, it has forgotten.
    pub(super) started: Instant,
    groups: watch::Sender<BTreeMap<GroupId, Arc<Core>>>,
    changed: watch::Sender<()>,
    pub(crate) recovery: RecoveryRate,
    pub(crate) rebuilds: RebuildCounts,
    pub(super) retention: Mutex<Retention>,
    pub(super) is_short_of_space: AtomicBool,
    /// Whether the data directory has turned out to be a copy.
    pub(super) is_copy: AtomicBool,
}

#[derive(Default)]
pub(crate) struct RebuildCounts {
    pub(crate) finished: Counter,
    pub(crate) pulled_bytes: Counter,
    pub(crate) set_aside: Counter,
}

impl Mesh {
    pub(crate) fn new(peers: Arc<Peers>) -> Arc<Self> {
        let (groups, changed, recovery, rebuilds, is_short_of_space, is_copy) = Default::default();
        // Nothing is purged before the settings are known.
        let (started, retention) = (Instant::now(), Mutex::new(Retention { bytes: u64::MAX, age: Duration::MAX }));
        Arc::new(Self { peers, started, groups, changed, recovery, rebuilds, retention, is_short_of_space, is_copy })
    }

    pub(crate) fn configure(&self, settings: &Settings, is_short_of_space: bool) {
        let (bytes, age) = (settings.journal_retention_bytes, Duration::from_millis(settings.journal_retention_ms));
        *self.retention.lock() = Retention { bytes, age };
        self.is_short_of_space.store(is_short_of_space, Ordering::Relaxed);
        self.recovery.configure(settings);
    }

    /// Whether this node can have peers.
    pub(crate) fn has_port(&self) -> bool {
        self.peers.own().address.is_some()
    }

    pub(crate) fn id(&self) -> RaftId {
        self.peers.own().id
    }

    /// Changes when any group here opens or closes, or has another leader, other members or others in sync.
    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn announce_change(&self) {
        self.changed.send_replace(());
    }

    pub(super) fn insert(&self, core: Arc<Core>) {
        self.groups.send_modify(|groups| drop(groups.insert(core.group, core)));
        self.announce_change();
    }

    pub(super) fn remove(&self, core: &Arc<Core>) {
        self.groups.send_modify(|groups| groups.retain(|_, other| !Arc::ptr_eq(other, core)));
        self.announce_change();
    }

    pub(super) fn get(&self, group: GroupId) -> Option<Arc<Core>> {
        self.groups.borrow().get(&group).cloned()
    }

    /// As [`Mesh::find`], for a leader's message.
    pub(super) async fn find_follower(&self, addressee: &Addressee) -> Option<Arc<Core>> {
        self.find(addressee).await.filter(|core| core.doubts.may_follow())
    }

    /// The replica that a message is for. One for this node's former directory finds none.
    pub(super) async fn find(&self, addressee: &Addressee) -> Option<Arc<Core>> {
        if addressee.directory != self.id().directory {
            return None;
        }
        let (id, mut groups) = (addressee.group(), self.groups.subscribe());
        let groups = timeout(OPENING_WAIT_MAX, groups.wait_for(|groups| groups.contains_key(&id))).await;
        groups.ok()?.ok()?.get(&id).cloned()
    }
}
