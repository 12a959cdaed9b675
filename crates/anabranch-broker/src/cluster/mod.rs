//! Makes nodes one cluster: founding and joining it, who is in each Raft group, and what nodes know of each other.
//!
//! What lasts is in the metadata. What changes by the second, such as who is alive and who leads, the nodes tell each
//! other, and each makes its own [`View`] of it.

mod bounds;
mod defaults;
mod founding;
mod gossip;
mod health;
mod leaving;
mod members;
mod port;
mod quorum;
mod registration;
mod steering;
mod version;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anabranch_protocol::NodeId;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

pub(crate) use self::bounds::Bounds;
pub(crate) use self::defaults::differing_defaults;
pub(crate) use self::founding::find_cluster;
pub(crate) use self::gossip::{gossip, settle};
pub(crate) use self::health::{GroupHealth, Health};
pub(crate) use self::leaving::take_leave;
pub(crate) use self::members::{follow_addresses, tend_members};
pub(crate) use self::port::Port;
pub(crate) use self::quorum::{Quorum, QuorumReplica, describe_quorum};
pub(crate) use self::registration::{await_readiness, register};
pub(crate) use self::steering::{elect_preferred, steer_leadership};
pub(crate) use self::version::{VERSIONS, raise_version};
use self::view::{Condition, Heard};
pub(crate) use self::view::{Disk, View};
use crate::node::Node;
use crate::rpc::Services;

/// For whatever waits in vain for a controller.
pub(crate) const NO_MAJORITY_HELP: &str =
    "if no majority of the nodes is running, start the others, or see `anabranch cluster recover`";

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, gossip::answer_report);
    services.answer(node, gossip::answer_settle);
    services.answer(node, registration::answer_register);
    services.answer(node, steering::answer_give_back);
    services.answer(node, defaults::answer_defaults);
    services.answer(node, bounds::answer_bounds);
    services.answer(node, quorum::answer_describe);
}

/// Why a node cannot take its place in a cluster. Nothing was changed in that cluster.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct JoinError {
    problem: String,
    help: String,
}

impl JoinError {
    pub(crate) fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: help.into() }
    }

    /// What to do about it.
    pub fn help(&self) -> String {
        self.help.clone()
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    /// The newest word of each node, this one included.
    heard: Mutex<BTreeMap<NodeId, Heard>>,
    view: watch::Sender<Arc<View>>,
    /// The same without a lock.
    settled: ArcSwap<View>,
    /// Orders this node's reports.
    reports: AtomicU64,
    takes_clients: AtomicBool,
    condition: Mutex<Condition>,
    /// Changes when there is something to tell that no group has announced.
    news: watch::Sender<()>,
    pub(crate) recovery_turn: tokio::sync::Mutex<()>,
    pub(crate) elections_won: Counter,
    pub(crate) handovers: Counter,
}

impl Cluster {
    pub(crate) fn view(&self) -> Arc<View> {
        self.settled.load_full()
    }

    fn set_view(&self, view: View) {
        self.view.send_if_modified(|present| {
            let differs = **present != view;
            if differs {
                *present = Arc::new(view);
                self.settled.store(present.clone());
            }
            differs
        });
    }

    pub(crate) fn is_any_disk_full(&self) -> bool {
        self.settled.load().full().next().is_some()
    }

    /// Changes when a node comes or goes, or a group has another leader or others in sync.
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    /// The highest that a node which is alive has reported.
    fn newest_metadata_version(&self) -> u64 {
        let heard = self.heard.lock();
        heard.values().filter(|it| it.at.is_some()).map(|it| it.report.metadata_version).max().unwrap_or(0)
    }

    /// As `node` last reported them.
    pub(crate) fn release_and_disk(&self, node: NodeId) -> Option<(String, Option<Disk>)> {
        self.heard.lock().get(&node).map(|heard| (heard.report.release.clone(), heard.report.disk.clone()))
    }
}
