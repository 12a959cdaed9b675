//! Takes a node out of the cluster: out of placement, then its lanes and the metadata's voters, and then the metadata.
//!
//! A lane's replica is replaced as a whole, which copies less than moving its partitions would.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, NodeId};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::chores::{lanes_of, partitions_by_lane};
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image, LaneId, LaneInfo, Topic};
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
        let copies = lanes_of(topic).map(|lane| draft.replicas(lane).len()).max().unwrap_or(0);
        if copies > left {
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
pub(super) fn drain(draft: &mut Draft, alive: &BTreeSet<NodeId>, metadata_voters: &BTreeSet<NodeId>) {
    let draining: Vec<_> =
        draft.nodes().values().map(|it| it.raft_id()).filter(|id| draft.is_draining(id.node)).collect();
    for id in draining {
        if !alive.contains(&id.node) {
            cancel_moves_that_need(draft, id.node, alive);
        }
        let counts = partitions_by_lane(draft);
        for (lane_id, mut lane) in draft.lanes().clone() {
            if !counts.contains_key(&lane_id) && lane.holders().any(|holder| holder == id.node) {
                draft.remove_lane(lane_id);
            } else if lane.replicas.contains(&id.node)
                && let Some(successor) = successor(draft, &lane, id.node, alive, &counts)
            {
                replace(&mut lane, id.node, successor);
                draft.set_lane(lane_id, &lane);
            }
        }
        let holds_any = draft.lanes().values().flat_map(LaneInfo::holders).any(|holder| holder == id.node);
        if !holds_any && !metadata_voters.contains(&id.node) {
            tracing::info!(node = %id.node, "removing a decommissioned node");
            draft.remove_node(id);
        }
    }
}

/// A lane that has no majority without `dead` cannot replace it. A partition that is only on its way there can stay.
fn cancel_moves_that_need(draft: &mut Draft, dead: NodeId, alive: &BTreeSet<NodeId>) {
    let is_stuck = |lane: &LaneInfo| {
        let voters: Vec<_> = lane.holders().filter(|node| !lane.joining.contains(node)).collect();
        voters.contains(&dead) && voters.iter().filter(|&voter| alive.contains(voter)).count() * 2 <= voters.len()
    };
    let stuck: BTreeSet<_> = draft.lanes().iter().filter(|(_, lane)| is_stuck(lane)).map(|(&id, _)| id).collect();
    for topic in Vec::from_iter(draft.topics().filter(|topic| !topic.moves.is_empty()).cloned()) {
        let is_doomed =
            |index: &i32| stuck.contains(&topic.moves[index].to()) && !stuck.contains(&topic.lanes[*index as usize]);
        let indexes: Vec<_> = topic.moves.keys().copied().filter(is_doomed).collect();
        if !indexes.is_empty() {
            tracing::warn!(topic = ?topic.name, partitions = ?indexes, node = %dead, "cancelling moves to a dead node");
            let mut topic = Topic::clone(&topic);
            for index in indexes {
                topic.cancel_move(index);
            }
            draft.set_topic(&topic);
        }
    }
}

/// Who takes the place of `old` in `lane`: a node in a rack that the lane lacks, and of those the one with least to hold.
fn successor(
    draft: &Draft,
    lane: &LaneInfo,
    old: NodeId,
    alive: &BTreeSet<NodeId>,
    counts: &BTreeMap<LaneId, usize>,
) -> Option<NodeId> {
    let rack = |node: NodeId| draft.nodes().get(&node).and_then(|info| info.rack.as_ref());
    let in_rack = |node: NodeId| lane.replicas.iter().filter(|&&it| it != old && rack(it) == rack(node)).count();
    let load = |node: NodeId| -> usize {
        counts.iter().filter(|(id, _)| draft.replicas(**id).contains(&node)).map(|(_, count)| count).sum()
    };
    let mut candidates = draft.open_nodes();
    candidates.retain(|node| alive.contains(node) && !lane.replicas.contains(node));
    candidates.into_iter().min_by_key(|&node| (in_rack(node), load(node)))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Configs, NodeInfo};
    use crate::raft_id::RaftId;

    const LEAVER: NodeId = NodeId(3);

    fn nodes(digits: &str) -> Vec<NodeId> {
        digits.bytes().map(|digit| NodeId((digit - b'0').into())).collect()
    }

    /// Four nodes, of which the last drains, and a partition on its way between these replicas.
    fn draining(from: &str, to: &str) -> Draft {
        let mut draft = Draft::blank(Settings::default());
        for node in nodes("0123") {
            draft.set_node(NodeInfo { id: RaftId { node, directory: 1 }.into(), ..NodeInfo::default() });
        }
        let id = draft.create_topic_on("orders", &[nodes(from)], Configs::new());
        let mut topic = Topic::clone(draft.topic_by_id(id).unwrap());
        draft.send(&mut topic, vec![(0, nodes(to))], false);
        draft.set_topic(&topic);
        draft.set_draining(LEAVER, true);
        draft
    }

    /// Whether the partition still moves, and the node is still there.
    fn round(draft: &mut Draft, alive: &str) -> (bool, bool) {
        drain(draft, &nodes(alive).into_iter().collect(), &BTreeSet::new());
        (!draft.moves().is_empty(), draft.nodes().contains_key(&LEAVER))
    }

    #[test]
    fn a_move_is_cancelled_only_if_that_lets_a_dead_node_go() {
        assert_eq!(round(&mut draining("0", "3"), "012"), (false, false));
        assert_eq!(round(&mut draining("01", "23"), "012"), (false, false));
        assert_eq!(round(&mut draining("012", "123"), "012"), (true, true));
        assert_eq!(round(&mut draining("01", "23"), "013"), (true, true));
        assert_eq!(round(&mut draining("3", "23"), "012"), (true, true));

        let mut dies_later = draining("0", "3");
        assert_eq!([round(&mut dies_later, "0123"), round(&mut dies_later, "012")], [(true, true), (false, false)]);
    }

    #[test]
    fn a_node_that_is_removed_leaves_nothing_to_the_next_with_its_id() {
        let mut draft = draining("0", "1");
        draft.set_maintenance(LEAVER, true);
        draft.set_broker_configs(Some(LEAVER), Configs::from([("message.max.bytes".into(), "1000".into())]));
        assert_eq!(round(&mut draft, "0123"), (true, false));
        assert!(!draft.is_in_maintenance(LEAVER) && !draft.is_draining(LEAVER));
        assert_eq!(draft.broker_configs(Some(LEAVER)), &Configs::new());
    }
}
