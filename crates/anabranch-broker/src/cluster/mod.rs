//! Makes nodes one cluster: founding and joining it, who is in each Raft group, and what nodes know of each other.
//!
//! What lasts is in the metadata. What changes by the second, such as who is alive and who leads, the nodes tell each
//! other, and each makes its own [`View`] of it.

mod founding;
mod gossip;
mod members;
mod port;
mod registration;
mod services;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anabranch_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::founding::find_cluster;
pub(crate) use self::gossip::{gossip, settle};
pub(crate) use self::members::{follow_addresses, tend_members};
pub(crate) use self::port::Port;
pub(crate) use self::registration::{await_readiness, register};
pub(crate) use self::services::offer_services;
use self::view::Heard;
pub(crate) use self::view::View;

/// Why a node cannot take its place in a cluster. Nothing was changed in that cluster.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct JoinError {
    problem: String,
    help: String,
}

impl JoinError {
    fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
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
    /// Orders this node's reports.
    reports: AtomicU64,
    takes_clients: AtomicBool,
    /// Changes when there is something to tell that no group has announced.
    news: watch::Sender<()>,
}

impl Cluster {
    pub(crate) fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Changes when a node comes or goes, or a group has another leader or others in sync.
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }
}
