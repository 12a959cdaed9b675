//! Where a partition is, as clients are told it.

use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId};

use crate::metadata::{Image, Topic};
use crate::node::Node;

pub(crate) struct Placement {
    pub(crate) error_code: ErrorCode,
    pub(crate) leader_id: NodeId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) replica_nodes: Vec<NodeId>,
    pub(crate) isr_nodes: Vec<NodeId>,
}

impl Placement {
    /// A partition has no leader between its creation in the metadata and in its lane.
    pub(crate) fn of(node: &Node, image: &Image, topic: &Topic, index: i32) -> Self {
        let replicas = topic.lane(index).map_or(&[][..], |lane| image.replicas(lane));
        let (error_code, leader_id, leader_epoch) = match node.partitions.leader(topic, index) {
            Ok(partition) => (ErrorCode::NONE, node.id, partition.leader_epoch()),
            Err(_) => (ErrorCode::LEADER_NOT_AVAILABLE, NodeId::NONE, LeaderEpoch::NONE),
        };
        Self { error_code, leader_id, leader_epoch, replica_nodes: replicas.into(), isr_nodes: replicas.into() }
    }
}
