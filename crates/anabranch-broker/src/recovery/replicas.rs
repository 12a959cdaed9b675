//! A survivor's part in a recovery: it says what it holds, and restarts the lanes that it is told to.
//!
//! It answers before it is ready, since a node that was restarted without a majority never becomes so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{NodeId, TopicId};
use futures_util::future::join_all;
use prost::Message;
use tokio::time::timeout;

use super::unfinished;
use crate::blocking;
use crate::lane::Lane;
use crate::metadata::LaneId;
use crate::node::Node;
use crate::raft_id::StoredId;
use crate::replication::{Credentials, GroupId, Term, lanes_once_held};
use crate::rpc::Call;
use crate::storage::stored_lanes;
use crate::stored::StoredTopicId;

/// For a lane to open, be elected and apply its log.
const RESTART_WAIT_MAX: Duration = Duration::from_secs(15);

#[derive(Message)]
pub(super) struct Inspect {
    /// The RPC addresses of the nodes that are said to be lost.
    #[prost(string, repeated, tag = 1)]
    suspects: Vec<String>,
}

#[derive(Message)]
pub(super) struct Holdings {
    #[prost(message, required, tag = 1)]
    pub(super) id: StoredId,
    #[prost(message, required, tag = 2)]
    pub(super) metadata: Credentials,
    /// One whose files are gone is here as it would open: empty, and in doubt.
    #[prost(btree_map = "uint32, message", tag = 3)]
    pub(super) lanes: BTreeMap<u32, Credentials>,
    /// Of any group that it holds or has heard of.
    #[prost(uint64, tag = 4)]
    pub(super) highest_term: u64,
    /// Who answered it at the suspects' addresses.
    #[prost(message, repeated, tag = 5)]
    pub(super) reached: Vec<StoredId>,
    /// Why it cannot say what it holds.
    #[prost(string, optional, tag = 6)]
    pub(super) problem: Option<String>,
    /// Whether its data directory is a copy, which may have forgotten whole lanes.
    #[prost(bool, tag = 7)]
    pub(super) is_copy: bool,
}

impl Call for Inspect {
    const SERVICE: u16 = 43;
    type Response = Holdings;
}

impl Inspect {
    pub(super) fn new(suspects: Vec<String>) -> Self {
        Self { suspects }
    }
}

impl Holdings {
    pub(super) fn of(&self, group: GroupId) -> Option<&Credentials> {
        match group {
            GroupId::Metadata => Some(&self.metadata),
            GroupId::Lane(lane) => self.lanes.get(&lane),
        }
    }
}

pub(super) async fn answer_inspect(node: Arc<Node>, Inspect { suspects }: Inspect) -> Holdings {
    let greetings = join_all(suspects.iter().map(|address| node.peers.probe(address))).await;
    // In a task of its own, since a lane that is half opened must not be dropped.
    let opening = tokio::spawn({
        let node = node.clone();
        async move { node.partitions.open_early(&node.metadata.foresee().await?.image).await.map_err(|it| it.to_string()) }
    });
    let problem = opening.await.unwrap_or_else(|error| Err(error.to_string())).err();
    let root = node.data_dir.path().to_owned();
    let (vanished, problem) = match blocking::run(move || vanished_lanes(&root)).await {
        Ok(vanished) => (vanished, problem),
        Err(error) => (BTreeSet::new(), Some(format!("cannot list the replicas that it has had: {error}"))),
    };
    let metadata = node.metadata.group().credentials();
    let in_doubt = |id: &LaneId| (id.0, Credentials { abstains: true, ..Credentials::default() });
    let mut lanes: BTreeMap<_, _> = vanished.iter().map(in_doubt).collect();
    lanes.extend(node.partitions.lanes().iter().map(|(id, lane)| (id.0, lane.group().credentials())));
    let heard_of = node.cluster.view().terms().into_values().map(|term| term.0);
    let highest_term = lanes.values().map(|lane| lane.term).chain(heard_of).fold(metadata.term, u64::max);
    let reached = greetings.into_iter().flatten().map(|greeting| greeting.id().into()).collect();
    Holdings {
        id: node.mesh.id().into(),
        metadata,
        lanes,
        highest_term,
        reached,
        problem,
        is_copy: node.mesh.is_copy(),
    }
}

/// The lanes of which the data directory `root` has had a replica, and has no files now. Blocks.
fn vanished_lanes(root: &Path) -> io::Result<BTreeSet<LaneId>> {
    let held = lanes_once_held(root)?;
    // Listed second, since a new replica has its files before its mark.
    let stored = stored_lanes(root);
    Ok(held.into_iter().map(LaneId).filter(|id| !stored.contains(id)).collect())
}

#[derive(Message)]
pub(super) struct Restart {
    #[prost(uint32, tag = 1)]
    lane: u32,
    /// Without one, nothing is changed.
    #[prost(uint64, optional, tag = 2)]
    term: Option<u64>,
    #[prost(message, repeated, tag = 3)]
    partitions: Vec<PartitionName>,
}

#[derive(Message)]
pub(super) struct PartitionName {
    #[prost(message, required, tag = 1)]
    topic: StoredTopicId,
    #[prost(int32, tag = 2)]
    index: i32,
}

#[derive(Message)]
pub(super) struct Restarted {
    /// Where each of the partitions ended.
    #[prost(int64, repeated, tag = 1)]
    ends: Vec<i64>,
    #[prost(string, optional, tag = 2)]
    problem: Option<String>,
}

impl Call for Restart {
    const SERVICE: u16 = 44;
    const WAIT_MAX: Duration = Duration::from_secs(20);
    type Response = Restarted;
}

impl PartitionName {
    pub(super) fn new(topic: TopicId, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }

    /// Where it ended before anything was written after `term`.
    fn end_in(&self, lane: &Lane, term: Option<Term>) -> Option<i64> {
        let replica = lane.replica(self.topic.get(), self.index)?;
        let state = replica.lock();
        let Some(term) = term else { return Some(state.watermarks.end.0) };
        let (last, later) = (state.leader_epoch(term), state.leader_epoch(Term(term.0 + 1)));
        state.epochs.end_of(last, later, state.watermarks.end).map(|(_, end)| end.0)
    }
}

impl Restart {
    pub(super) fn new(lane: LaneId, term: Option<Term>, partitions: Vec<PartitionName>) -> Self {
        Self { lane: lane.0, term: term.map(|term| term.0), partitions }
    }

    pub(super) async fn on(self, node: &Node, survivor: NodeId) -> Result<Vec<i64>, String> {
        let Restarted { ends, problem } =
            node.peers.call(survivor, &self).await.map_err(|it| unfinished(survivor, it))?;
        problem.map_or(Ok(ends), |problem| Err(unfinished(survivor, format!("lane {}: {problem}", self.lane))))
    }
}

pub(super) async fn answer_restart(node: Arc<Node>, request: Restart) -> Restarted {
    let (id, term) = (LaneId(request.lane), request.term.map(Term));
    let mut problem = None;
    if let Some(term) = term {
        let forced = timeout(RESTART_WAIT_MAX, force(&node, id, term)).await;
        problem = forced.unwrap_or_else(|_| Err("it has not restarted yet".into())).err();
    }
    let lane = node.partitions.lane(id);
    let end = |partition: &PartitionName| partition.end_in(lane.as_ref()?, term);
    Restarted { ends: request.partitions.iter().map(|partition| end(partition).unwrap_or(0)).collect(), problem }
}

/// Resolves once the lane has applied all that it had.
async fn force(node: &Node, id: LaneId, term: Term) -> Result<(), String> {
    // Its sender lives as long as the node.
    let mut groups = node.mesh.watch();
    let lane = loop {
        match node.partitions.lane(id) {
            Some(lane) => break lane,
            None => _ = groups.changed().await,
        }
    };
    lane.group().force(term, None).await?;
    while lane.serving_term().is_none_or(|serving| serving < term) {
        let _ = groups.changed().await;
    }
    Ok(())
}
