//! Takes a node out of the cluster: out of placement, then its lanes and the metadata's voters, and then the metadata.
//!
//! A lane's replica is replaced as a whole, which copies less than moving its partitions would.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, NodeId};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::chores::{Circumstances, partitions_by_lane};
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image, LaneInfo};
use crate::node::Node;
use crate::raft_id::StoredId;
use crate::rpc::Call;

const INQUIRY_INTERVAL: Duration = Duration::from_secs(1);

/// Begins to drain `node`, unless that has begun.
pub(crate) fn decommission(draft: &mut Draft, node: NodeId) -> Result<(), ItemError> {
    if draft.is_draining(node) {
        return Ok(());
    }
    let left = draft.open_nodes().into_iter().filter(|&other| other != node).count();
    let refusal = |why: String| ItemError::new(ErrorCode::INVALID_REPLICATION_FACTOR, why);
    if left == 0 {
        return Err(refusal(format!("node {node} is the last of the cluster")));
    }
    for topic in draft.topics() {
        let lanes = topic.lanes.iter().copied().chain(topic.moves.values().map(|it| it.to()));
        if let Some(copies) = lanes.map(|lane| draft.replicas(lane).len()).max().filter(|&copies| copies > left) {
            return Err(refusal(format!(
                "{:?} has a replication factor of {copies}, and without node {node} there would be only {left} to hold \
                 it: add a node first, or reassign the topic to fewer replicas",
                topic.name
            )));
        }
    }
    draft.set_draining(node, true);
    Ok(())
}

/// Stops draining `node`. It keeps the replicas that it still has.
pub(crate) fn recommission(draft: &mut Draft, node: NodeId) {
    if !draft.is_draining(node) {
        return;
    }
    draft.set_draining(node, false);
    draft.set_balanced(&[]);
    for (id, mut lane) in draft.lanes().clone() {
        if let Some(&successor) = lane.joining.last().filter(|_| lane.leaving.contains(&node)) {
            replace(&mut lane, successor, node);
            draft.set_lane(id, &lane);
        }
    }
}

/// The partitions of which `node` has a replica.
pub(crate) fn replicas_on(image: &Image, node: NodeId) -> usize {
    let is_held = |lane| image.lanes().get(lane).is_some_and(|it| it.holders().any(|holder| holder == node));
    partitions_by_lane(image).iter().filter(|(lane, _)| is_held(lane)).map(|(_, count)| count).sum()
}

/// Finds other nodes for the lanes of those that drain, and removes a node that has nothing left.
pub(super) fn drain(draft: &mut Draft, circumstances: &Circumstances) {
    let draining: Vec<_> =
        draft.nodes().values().map(|it| it.raft_id()).filter(|id| draft.is_draining(id.node)).collect();
    for id in draining {
        let counts = partitions_by_lane(draft);
        for (lane_id, mut lane) in draft.lanes().clone() {
            if !counts.contains_key(&lane_id) && lane.holders().any(|holder| holder == id.node) {
                draft.remove_lane(lane_id);
            } else if lane.replicas.contains(&id.node) {
                let mut loads = BTreeMap::<NodeId, usize>::new();
                for (&counted, count) in &counts {
                    draft.replicas(counted).iter().for_each(|&node| *loads.entry(node).or_default() += count);
                }
                let rack = |node: &NodeId| draft.nodes().get(node).and_then(|info| info.rack.as_ref());
                let in_rack =
                    |node| lane.replicas.iter().filter(|it| **it != id.node && rack(it) == rack(&node)).count();
                let mut candidates = draft.open_nodes();
                candidates.retain(|node| circumstances.alive.contains(node) && !lane.replicas.contains(node));
                if let Some(successor) = candidates.into_iter().min_by_key(|node| (in_rack(*node), loads.get(node))) {
                    replace(&mut lane, id.node, successor);
                    draft.set_lane(lane_id, &lane);
                }
            }
        }
        let holds_any = draft.lanes().values().flat_map(LaneInfo::holders).any(|holder| holder == id.node);
        if !holds_any && !circumstances.metadata_voters.contains(&id.node) {
            tracing::info!(node = %id.node, "removing a decommissioned node");
            draft.remove_node(id);
        }
    }
}

/// The lane's leader carries it out, and `old` keeps its replica until then.
fn replace(lane: &mut LaneInfo, old: NodeId, new: NodeId) {
    lane.replicas.iter_mut().filter(|replica| **replica == old).for_each(|replica| *replica = new);
    lane.joining.retain(|&node| node != old);
    lane.leaving.retain(|&node| node != new);
    lane.joining.push(new);
    lane.leaving.push(old);
}

/// A removed node gets no more of the metadata, so it has to ask.
#[derive(Message)]
pub(super) struct Inquiry {
    #[prost(message, required, tag = 1)]
    id: StoredId,
}

#[derive(Message)]
pub(super) struct Verdict {
    #[prost(bool, tag = 1)]
    is_removed: bool,
}

impl Call for Inquiry {
    const SERVICE: u16 = 31;
    const WAIT_MAX: Duration = INQUIRY_INTERVAL;
    type Response = Verdict;
}

pub(super) async fn answer_inquiry(node: Arc<Node>, inquiry: Inquiry) -> Verdict {
    Verdict { is_removed: node.metadata.image().is_removed(inquiry.id.into()) }
}

/// Runs for ever.
pub(crate) async fn stop_once_removed(node: &Node, stop: &CancellationToken) -> Infallible {
    await_removal(node).await;
    tracing::warn!("stopping for good: this node was decommissioned, and its data directory can be deleted");
    node.removed.cancel();
    stop.cancel();
    std::future::pending().await
}

async fn await_removal(node: &Node) {
    if node.peers.own().address.is_none() {
        return std::future::pending().await;
    }
    let inquiry = Inquiry { id: node.mesh.id().into() };
    loop {
        tokio::time::sleep(INQUIRY_INTERVAL).await;
        let image = node.metadata.image();
        let others: Vec<_> = image.nodes().keys().copied().filter(|&other| other != node.id).collect();
        if let Some(other) = fastrand::choice(others)
            && node.peers.call(other, &inquiry).await.is_ok_and(|verdict| verdict.is_removed)
        {
            return;
        }
    }
}
