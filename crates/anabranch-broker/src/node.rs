//! What every request on this node shares.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, NodeId};
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::cluster::{self, Cluster};
use crate::config::Settings;
use crate::coordinator::TopicJournal;
use crate::data_dir::DataDir;
use crate::fetch::Fetches;
use crate::groups::Groups;
use crate::login::Passwords;
use crate::metadata::{Draft, LaneId, Metadata, OFFSETS_TOPIC, Topic};
use crate::metrics::Metrics;
use crate::partitions::Partitions;
use crate::patterns::Patterns;
use crate::produce::{ProducerIds, Refusals};
use crate::replication::{GroupError, Mesh};
use crate::reply::ReplyBudget;
use crate::rpc::Peers;
use crate::shadow::Links;
use crate::storage::Storage;
use crate::throttle::Ledger;
use crate::transactions::Transactions;

/// How long a change to the metadata may take to become durable and reach the lanes.
const CHANGE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) peers: Arc<Peers>,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) cluster: Cluster,
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) fetches: Fetches,
    pub(crate) ledger: Ledger,
    pub(crate) links: Links,
    pub(crate) audit: Audit,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) refusals: Refusals,
    pub(crate) replies: ReplyBudget,
    pub(crate) passwords: Passwords,
    pub(crate) patterns: Patterns,
    pub(crate) metrics: Metrics,
    /// Cancelled once the cluster has removed this node.
    pub(crate) removed: CancellationToken,
    /// Last, so that its lock outlasts the logs.
    pub(crate) data_dir: Arc<DataDir>,
}

impl Node {
    /// Opens the metadata, which may be stale or empty until the node has registered. It opens no lane.
    pub(crate) async fn open(
        settings: Settings,
        data_dir: DataDir,
        peers: Arc<Peers>,
        metrics: Metrics,
    ) -> Result<Arc<Self>, GroupError> {
        let (id, data_dir, mesh) = (settings.node_id, Arc::new(data_dir), Mesh::new(peers.clone()));
        let storage = Storage::new(&data_dir, &settings, mesh.clone());
        let fetches = Fetches::new(settings.max_incremental_fetch_session_cache_slots);
        let founders = data_dir.charter().unwrap_or_default().founders.into_iter().map(Into::into).collect();
        let metadata = Arc::new(Metadata::open(storage.metadata(founders), peers.clone(), settings).await?);
        let partitions = Arc::new(Partitions::new(storage, data_dir.clone()));
        let offsets = TopicJournal { topic: OFFSETS_TOPIC, image: metadata.watch(), partitions: partitions.clone() };
        Ok(Arc::new(Self {
            id,
            peers,
            mesh,
            cluster: Cluster::default(),
            groups: Groups::new(Arc::new(offsets), metadata.watch()),
            transactions: Transactions::new(metadata.watch(), partitions.clone()),
            metadata,
            partitions,
            fetches,
            ledger: Ledger::default(),
            links: Links::default(),
            audit: Audit::default(),
            producer_ids: ProducerIds::default(),
            refusals: Refusals::default(),
            replies: ReplyBudget::default(),
            passwords: Passwords::default(),
            patterns: Patterns::default(),
            metrics,
            removed: CancellationToken::new(),
            data_dir,
        }))
    }

    /// The settings as they are now, with the dynamic ones.
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.metadata.image().settings().clone()
    }

    /// The node to ask about a partition, which may be this one.
    pub(crate) fn leader_of(&self, topic: &Topic, index: i32) -> Option<NodeId> {
        let lane = topic.lane(index)?;
        let leads = self.partitions.lane(lane).is_some_and(|lane| lane.serving_term().is_some());
        if leads { Some(self.id) } else { self.cluster.view().leader(lane).map(|leadership| leadership.node) }
    }

    /// Whether the other nodes that hold `lane` have room on their disks for producers' records.
    pub(crate) fn has_room_for(&self, lane: LaneId) -> bool {
        let view = self.cluster.view();
        let holds = |node| self.metadata.image().lanes().get(&lane).is_some_and(|it| it.holders().any(|it| it == node));
        !view.full().any(|node| node != self.id && holds(node))
    }

    /// As [`Metadata::change`], but also waits until the nodes that are alive, and their partitions, show the result.
    pub(crate) async fn change_metadata<T>(&self, decide: impl FnMut(&mut Draft) -> T) -> Result<T, ErrorCode> {
        let change = async {
            let decision = self.metadata.change(decide).await?;
            cluster::settle(self, self.metadata.image().version()).await;
            Ok(decision)
        };
        tokio::time::timeout(CHANGE_WAIT_MAX, change).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }

    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        let (lanes, metadata) = tokio::join!(self.partitions.close(), self.metadata.close());
        lanes.and(metadata)
    }
}
