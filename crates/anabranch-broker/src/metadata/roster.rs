//! Which nodes are on their way out of the cluster, which have left it, and which have their share of the partitions.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::collections::BTreeSet;

use anabranch_protocol::NodeId;
use prost::Message;

use super::record::Fact;
use super::{Configs, Draft, Image};
use crate::raft_id::{RaftId, StoredId};

/// Kept in memory as it is stored.
#[derive(Clone, Message)]
pub(super) struct Roster {
    #[prost(int32, repeated, tag = 1)]
    draining: Vec<i32>,
    #[prost(message, repeated, tag = 2)]
    removed: Vec<StoredId>,
    /// The nodes over which the partitions were last evened out.
    #[prost(int32, repeated, tag = 3)]
    balanced: Vec<i32>,
}

impl Image {
    /// Whether `node` is being decommissioned. It is still among the [nodes](Self::nodes).
    pub(crate) fn is_draining(&self, node: NodeId) -> bool {
        self.roster.draining.contains(&node.0)
    }

    /// Whether this data directory was decommissioned.
    pub(crate) fn is_removed(&self, id: RaftId) -> bool {
        self.roster.removed.iter().any(|&removed| RaftId::from(removed) == id)
    }

    /// The ids of decommissioned nodes that no new node has taken.
    pub(crate) fn removed_nodes(&self) -> BTreeSet<NodeId> {
        let removed = self.roster.removed.iter().map(|&id| RaftId::from(id).node);
        removed.filter(|node| !self.nodes().contains_key(node)).collect()
    }

    pub(crate) fn is_balanced_over(&self, nodes: &[NodeId]) -> bool {
        self.roster.balanced.iter().eq(nodes.iter().map(|node| &node.0))
    }
}

impl Draft {
    pub(crate) fn set_draining(&mut self, node: NodeId, is_draining: bool) {
        self.change_roster(|roster| {
            roster.draining.retain(|&other| other != node.0);
            roster.draining.extend(is_draining.then_some(node.0));
        });
    }

    /// A new node may take its id, and must inherit nothing.
    pub(crate) fn remove_node(&mut self, id: RaftId) {
        self.write(Fact::NodeRemoved(id.node.0));
        self.set_maintenance(id.node, false);
        if !self.broker_configs(Some(id.node)).is_empty() {
            self.set_broker_configs(Some(id.node), Configs::new());
        }
        self.change_roster(|roster| {
            roster.draining.retain(|&other| other != id.node.0);
            roster.balanced.clear();
            roster.removed.push(id.into());
        });
    }

    pub(crate) fn set_balanced(&mut self, nodes: &[NodeId]) {
        self.change_roster(|roster| roster.balanced = nodes.iter().map(|node| node.0).collect());
    }

    fn change_roster(&mut self, change: impl FnOnce(&mut Roster)) {
        let mut roster = Roster::clone(&self.roster);
        change(&mut roster);
        self.write(Fact::Roster(roster));
    }
}
