//! What the groups of one node share: the way to the peers, and the table by which the peers' messages find them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::group::Core;
use super::messages::Addressee;
use crate::raft_id::RaftId;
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
}

impl Mesh {
    pub(crate) fn new(peers: Arc<Peers>) -> Arc<Self> {
        Arc::new(Self { peers, started: Instant::now(), groups: Default::default(), changed: Default::default() })
    }

    pub(crate) fn id(&self) -> RaftId {
        self.peers.own().id
    }

    /// Changes when any group here opens or closes, or has another leader, other members or others in sync.
    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn announce_change(&self) {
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
