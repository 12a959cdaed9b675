//! Brings the members of each group that this node leads to what the metadata says.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{View, steering};
use crate::metadata::{Draft, Image, LaneId, LaneInfo};
use crate::node::Node;
use crate::raft_id::RaftId;
use crate::replication::{Control, Members};

/// The other nodes only learn the metadata.
const METADATA_VOTERS_MAX: usize = 5;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const CATCH_UP_WAIT_MAX: Duration = Duration::from_secs(5);

/// Tells the RPC where the metadata says that nodes are. Runs for ever.
pub(crate) async fn follow_addresses(node: &Node) -> Infallible {
    let (mut images, mut seen) = (node.metadata.watch(), None::<Arc<Image>>);
    loop {
        let image = images.borrow_and_update().clone();
        let is_news = |(id, info): &(_, _)| seen.as_ref().is_none_or(|seen| seen.nodes().get(*id) != Some(*info));
        let news: Vec<_> = image.nodes().iter().filter(is_news).map(|(_, info)| info).collect();
        news.iter().for_each(|info| node.peers.locate(info.raft_id(), &info.rpc_address));
        node.metadata.group().set_rank(image.nodes().range(..node.id).count().min(METADATA_VOTERS_MAX));
        // After a restart, only what is in a checkpoint is known before the peers are found.
        if !news.is_empty() && seen.is_some() && image.nodes().len() > 1 {
            node.metadata.group().checkpoint().await;
        }
        seen = Some(image);
        if images.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Runs for ever.
pub(crate) async fn tend_members(node: &Node) -> Infallible {
    let (mut images, mut groups) = (node.metadata.watch(), node.mesh.watch());
    loop {
        images.mark_unchanged();
        groups.mark_unchanged();
        let lanes = node.partitions.lanes();
        let lanes = join_all(lanes.iter().map(|(id, lane)| tend_lane(node, *id, lane.group())));
        let (metadata, lanes) = tokio::join!(tend_metadata(node), lanes);
        tokio::select! {
            Ok(()) = images.changed() => {}
            Ok(()) = groups.changed() => {}
            () = sleep(RETRY_DELAY), if !metadata || lanes.contains(&false) => {}
        }
    }
}

/// Says whether there is nothing left to do.
async fn tend_metadata(node: &Node) -> bool {
    let (group, image) = (node.metadata.group(), node.metadata.image());
    if group.serving_term().is_none() || image.nodes().is_empty() {
        return true;
    }
    let wanted = metadata_members(&image, &node.cluster.view(), &group.members().voters);
    let is_done = group.has_members(&wanted);
    // With no voter to hand over to, the present ones stay.
    if !is_done && !wanted.voters.is_empty() {
        step(node, group, &wanted, &[]).await;
    }
    is_done
}

/// `replicas` is the order in which the members should lead.
async fn step(node: &Node, group: &Control, wanted: &Members, replicas: &[NodeId]) {
    // What fails is tried again.
    let _ = group.step_toward(wanted, steering::heir(node, group, replicas)).await;
}

/// Voters stay voters until they are decommissioned. Free seats go to nodes that are alive, in other racks first.
fn metadata_members(image: &Image, view: &View, present: &BTreeSet<RaftId>) -> Members {
    let rack_of = |id: &RaftId| image.nodes().get(&id.node).and_then(|info| info.rack.as_ref());
    let all = image.nodes().values().map(|info| info.raft_id());
    let (mut voters, mut learners): (BTreeSet<_>, BTreeSet<_>) =
        all.partition(|id| present.iter().any(|it| it.node == id.node) && !image.is_draining(id.node));
    let is_fit = |id: &&RaftId| view.is_alive(id.node) && !image.is_draining(id.node);
    // An even number survives no more failures than one less, and two need both.
    let candidates = METADATA_VOTERS_MAX.min(voters.len() + learners.iter().filter(is_fit).count());
    let seats = if candidates % 2 == 0 { candidates.saturating_sub(1) } else { candidates };
    while voters.len() < seats {
        let in_rack = |id: &&RaftId| voters.iter().filter(|voter| rack_of(voter) == rack_of(id)).count();
        let Some(&next) = learners.iter().filter(is_fit).min_by_key(in_rack) else { break };
        voters.extend(learners.take(&next));
    }
    Members { voters, learners }
}

/// Says whether there is nothing left to do.
async fn tend_lane(node: &Node, id: LaneId, group: &Control) -> bool {
    let plan = |image: &Image| {
        let lane = image.lanes().get(&id)?.clone();
        let voters = lane.replicas.iter().map(|&replica| image.raft_id(replica)).collect::<Option<BTreeSet<_>>>()?;
        (!voters.is_empty()).then_some((lane, Members { voters, ..Members::default() }))
    };
    let is_settled = |(lane, wanted): &(LaneInfo, Members)| {
        group.has_members(wanted) && lane.joining.is_empty() && lane.leaving.is_empty()
    };
    if group.serving_term().is_none() || plan(&node.metadata.image()).is_none_or(|plan| is_settled(&plan)) {
        return true;
    }
    // An old image could undo what an earlier leader did.
    let is_current = timeout(CATCH_UP_WAIT_MAX, node.metadata.catch_up()).await.is_ok();
    let Some((lane, wanted)) = plan(&node.metadata.image()).filter(|_| is_current) else { return false };
    if !group.has_members(&wanted) {
        step(node, group, &wanted, &lane.replicas).await;
    } else if group.serving_term().is_some() {
        let settled = LaneInfo { joining: Vec::new(), leaving: Vec::new(), ..lane.clone() };
        let settle = |draft: &mut Draft| {
            if draft.lanes().get(&id) == Some(&lane) && lane != settled {
                draft.set_lane(id, &settled);
            }
        };
        // What fails is tried again.
        let _ = node.metadata.change(settle).await;
    }
    false
}
