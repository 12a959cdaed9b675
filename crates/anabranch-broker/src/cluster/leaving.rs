//! What a node does before a clean stop closes its connections, so that its clients only have to ask another.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::gossip;
use super::steering::{Fitness, groups};
use super::view::Condition;
use crate::node::Node;
use crate::replication::Control;

/// After this long the node stops with whatever it still leads, and the others hold an election.
const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// How long clients that still come here are told where to go.
const REDIRECTING: Duration = Duration::from_millis(300);

/// Resolves once this node leads nothing that another could, and the others no longer send clients to it.
pub(crate) async fn take_leave(node: &Node) {
    let running = [Condition::Starting, Condition::Ready, Condition::Stalled];
    if !node.settings().controlled_shutdown_enable || node.cluster.view().alive().len() < 2 {
        return;
    }
    // That has leadership steered away.
    gossip::change_condition(node, &running, Condition::Stopping);
    let handing_over = async {
        while groups(node).iter().any(|(_, group)| has_heir(node, group)) {
            sleep(LOOK_INTERVAL).await;
        }
    };
    if timeout(HAND_OVER_WAIT_MAX, handing_over).await.is_err() {
        tracing::warn!("stopping as a leader, since no other replica took over in time");
    }
    gossip::set_takes_clients(node, false);
    gossip::poll(node).await;
    if node.metrics.connections.get() > 0 {
        sleep(REDIRECTING).await;
    }
}

/// Whether this node leads `group`, and another could.
fn has_heir(node: &Node, group: &Control) -> bool {
    let (image, view) = (node.metadata.image(), node.cluster.view());
    group.leader() == Some(node.mesh.id())
        && group.members().voters.iter().any(|voter| Fitness::of(voter.node, &image, &view) < Fitness::Unfit)
}
