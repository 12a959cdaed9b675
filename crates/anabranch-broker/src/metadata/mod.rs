//! The cluster's metadata: nodes, topics, lanes and dynamic settings, kept by a Raft group of their own.
//!
//! Readers take an immutable [`Image`]. A writer on any node decides on a [`Draft`] of one, and its records take effect
//! only if no other change came between, so checks are plain code with no races to think about.

mod draft;
mod forcing;
mod forwarding;
mod image;
pub(crate) mod link_spec;
mod machine;
mod moves;
mod nodes;
mod offline;
mod operations;
mod placing;
mod policy;
mod quota;
mod record;
mod roster;
mod shadows;
mod users;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch_protocol::ErrorCode;
use arc_swap::ArcSwapOption;
use prost::Message;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

pub(crate) use self::draft::Draft;
use self::forwarding::Reservation;
pub(crate) use self::image::{Configs, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use self::machine::{Decided, MetadataMachine, UNKNOWN_CHANGE};
pub(crate) use self::moves::{Move, Reassignment};
pub(crate) use self::nodes::{Endpoint, LaneId, LaneInfo, NodeInfo};
pub(crate) use self::offline::replay_metadata;
pub(crate) use self::placing::{Conditions, LANES_PER_NODE_MAX};
pub(crate) use self::shadows::{Failback, Link, PRODUCER_ID_RANGE, Rescue, ShadowTopic, TopicState};
use crate::config::Settings;
use crate::replication::{Control, Group, GroupError, GroupOptions};
use crate::rpc::Peers;

/// How long a change may take to find a controller and become durable.
const CHANGE_WAIT_MAX: Duration = Duration::from_secs(20);

pub(crate) struct Metadata {
    group: Group<Decided>,
    peers: Arc<Peers>,
    image: watch::Receiver<Arc<Image>>,
    /// The same without a lock, unless it is changing or has never changed.
    settled: Arc<ArcSwapOption<Image>>,
    conditions: parking_lot::Mutex<Arc<Conditions>>,
    /// This node's changes take turns.
    turn: Mutex<()>,
    /// The last of them that was applied.
    applied_change: Arc<AtomicU64>,
    /// On the controller, the changes of all nodes take turns.
    floor: Arc<Mutex<()>>,
    reservation: parking_lot::Mutex<Option<Reservation>>,
}

impl Metadata {
    /// Its image may be stale until it has [caught up](Self::catch_up).
    pub(crate) async fn open(options: GroupOptions, peers: Arc<Peers>, settings: Settings) -> Result<Self, GroupError> {
        let (publisher, image) = watch::channel(Arc::new(Image::new(settings)));
        let applied_change = Arc::new(AtomicU64::new(0));
        let machine = MetadataMachine::new(publisher, peers.process(), applied_change.clone());
        let settled = machine.settled.clone();
        let group = Group::open(options, |_| machine).await?;
        let (conditions, turn, floor, reservation) = Default::default();
        Ok(Self { group, peers, image, settled, conditions, turn, applied_change, floor, reservation })
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.settled.load_full().unwrap_or_else(|| self.image.borrow().clone())
    }

    /// For a short look on the path of every request. It does not even count a reference, which all cores would share.
    pub(crate) fn with_image<T>(&self, look: impl FnOnce(&Arc<Image>) -> T) -> T {
        let settled = self.settled.load();
        match &*settled {
            Some(image) => look(image),
            None => look(&self.image()),
        }
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.image.clone()
    }

    /// A draft of this node's image, for what is only to be tried.
    pub(crate) fn draft(&self) -> Draft {
        Draft::under(self.image(), self.conditions.lock().clone())
    }

    pub(crate) fn set_conditions(&self, conditions: Conditions) {
        *self.conditions.lock() = Arc::new(conditions);
    }

    /// Whether this is the one node that does the chores of the whole cluster.
    pub(crate) fn is_controller(&self) -> bool {
        self.group.serving_term().is_some()
    }

    pub(crate) fn group(&self) -> &Control {
        &self.group
    }

    /// Lets `decide` change a draft of the newest image, and returns what it returned once those changes are durable
    /// and in this node's image. It may run more than once. A draft that it leaves alone costs no write.
    pub(crate) async fn change<T>(&self, mut decide: impl FnMut(&mut Draft) -> T) -> Result<T, ErrorCode> {
        let change = async {
            let (_turn, change) = (self.turn.lock().await, fastrand::u64(1..UNKNOWN_CHANGE));
            self.catch_up().await;
            loop {
                let mut draft = self.draft();
                let decision = decide(&mut draft);
                let Some(command) = draft.into_command(self.peers.process(), change) else { return decision };
                self.applied_change.store(0, Ordering::Release);
                self.submit(command.encode_to_vec().into(), change).await;
                match self.applied_change.load(Ordering::Acquire) {
                    applied if applied == change => return decision,
                    // To decide again could make the change twice. A timeout says that the outcome is not known.
                    UNKNOWN_CHANGE => return std::future::pending().await,
                    _ => {}
                }
                self.catch_up_and_reserve(change).await;
            }
        };
        tokio::select! {
            decision = timeout(CHANGE_WAIT_MAX, change) => decision.map_err(|_| ErrorCode::REQUEST_TIMED_OUT),
            _ = self.closed() => Err(ErrorCode::NOT_CONTROLLER),
        }
    }

    /// Resolves once the group has stopped, with the reason if it failed.
    pub(crate) async fn closed(&self) -> Result<(), GroupError> {
        self.group.closed().await
    }

    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        self.group.close().await
    }
}
