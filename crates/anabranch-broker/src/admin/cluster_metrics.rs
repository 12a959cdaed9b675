//! The metrics of the whole cluster as this node sees it, and of this node's part in leading it.

use std::fmt;

use super::scrape::{Page, gauge};
use crate::cluster::{GroupHealth, Health};
use crate::node::Node;

impl Page<'_> {
    pub(super) fn cluster(&mut self, node: &Node) -> fmt::Result {
        let health = Health::as_known(node);
        let (nodes, count) = (health.image.nodes(), |state| health.partitions(state).count());
        let up = nodes.keys().filter(|&&id| health.is_alive(id)).count();
        let led = node.partitions.lanes().iter().filter(|(_, lane)| lane.serving_term().is_some()).count();
        for (name, help, value) in [
            ("cluster_version", "The version that the cluster runs.", health.image.cluster_version() as usize),
            ("cluster_nodes", "Nodes in the cluster.", nodes.len()),
            ("cluster_nodes_up", "Those that this node hears from, itself included.", up),
            ("cluster_leaderless_partitions", "Partitions without a leader.", count(GroupHealth::Leaderless)),
            (
                "cluster_under_replicated_partitions",
                "Partitions with a replica that is not in sync.",
                count(GroupHealth::UnderReplicated),
            ),
            ("controller", "1 while this node leads the metadata.", node.metadata.is_controller().into()),
            ("maintenance", "1 while this node is in maintenance.", health.image.is_in_maintenance(node.id).into()),
            ("lanes_led", "Lanes that this node leads.", led),
            ("partitions_led", "Partitions on those lanes.", health.duties(node.id).partitions),
        ] {
            self.single(name, help, &gauge(value))?;
        }
        self.single("elections_won", "Times that this node began to lead a group.", &node.cluster.elections_won)?;
        self.single("leader_handovers", "Times that it handed a group to another node.", &node.cluster.handovers)
    }
}
