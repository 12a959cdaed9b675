//! Where the brokers and the partitions are, as clients are told it.

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId};

use crate::cluster::View;
use crate::lane::leader_epoch;
use crate::metadata::{Endpoint, Image, NodeInfo, Topic};
use crate::node::Node;

pub(crate) struct Placement {
    pub(crate) error_code: ErrorCode,
    pub(crate) leader_id: NodeId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) replica_nodes: Vec<NodeId>,
    pub(crate) isr_nodes: Vec<NodeId>,
    pub(crate) offline_replicas: Vec<NodeId>,
}

/// A partition's leader, and where clients reach it.
pub(crate) struct Leader {
    pub(crate) node_id: NodeId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) host: String,
    pub(crate) port: i32,
    pub(crate) rack: Option<String>,
}

/// The cluster at one moment, for the clients of one listener. Every leader that it names is among its brokers.
pub(crate) struct Atlas<'a> {
    node: &'a Node,
    pub(crate) listener: &'a str,
    image: Arc<Image>,
    view: Arc<View>,
}

impl<'a> Atlas<'a> {
    pub(crate) fn new(node: &'a Node, listener: &'a str) -> Self {
        Self { node, listener, image: node.metadata.image(), view: node.cluster.view() }
    }

    /// Where clients reach `id`, if they can now.
    pub(crate) fn broker(&self, id: NodeId) -> Option<(&Endpoint, &NodeInfo)> {
        let info = self.image.nodes().get(&id).filter(|_| id == self.node.id || self.view.takes_clients(id))?;
        Some((info.endpoints.get(self.listener)?, info))
    }

    pub(crate) fn brokers(&self) -> impl Iterator<Item = (NodeId, &Endpoint, &NodeInfo)> {
        // A client forgets the brokers that are not listed, so a node that is cut off would keep it from the majority.
        let is_cut_off = self.view.alive().len() * 2 < self.image.nodes().len();
        let listed = self.image.nodes().iter().filter(move |(id, _)| is_cut_off || self.broker(**id).is_some());
        listed.filter_map(|(&id, info)| Some((id, info.endpoints.get(self.listener)?, info)))
    }

    /// Where admin clients are sent. Any node would do, so this one stands in while there is no controller.
    pub(crate) fn controller(&self) -> NodeId {
        let controller = self.view.controller().map(|leadership| leadership.node);
        controller.filter(|&id| self.broker(id).is_some()).unwrap_or(self.node.id)
    }

    /// For a client that has asked the wrong node, or with an old epoch. It spares that client a Metadata request.
    pub(crate) fn leader(&self, topic: &Topic, index: i32) -> Option<Leader> {
        let Placement { leader_id: node_id, leader_epoch, .. } = self.placement(topic, index);
        let (endpoint, info) = self.broker(node_id)?;
        Some(Leader {
            node_id,
            leader_epoch,
            host: endpoint.host.clone(),
            port: endpoint.port,
            rack: info.rack.clone(),
        })
    }

    /// A partition has no leader between its creation in the metadata and in its lane.
    pub(crate) fn placement(&self, topic: &Topic, index: i32) -> Placement {
        let (lane, base) = topic.lane(index).zip(topic.epoch_base(index)).unzip();
        let holders = || lane.and_then(|id| self.image.lanes().get(&id)).into_iter().flat_map(|it| it.holders());
        let mut replica_nodes = self.image.reassignment(topic, index).map(|it| it.replicas).unwrap_or_default();
        for holder in holders() {
            if !replica_nodes.contains(&holder) {
                replica_nodes.push(holder);
            }
        }
        let last = lane.and_then(|lane| self.view.last_leader(lane));
        let (leader, leader_epoch, in_sync) = match self.node.partitions.leader(topic, index) {
            Ok(partition) => (Some(self.node.id), partition.leader_epoch(), partition.in_sync()),
            Err(_) => {
                let leader =
                    lane.and_then(|lane| self.view.leader(lane)).map(|it| it.node).filter(|&it| it != self.node.id);
                let epoch = last.zip(base).map_or(LeaderEpoch::NONE, |(last, base)| leader_epoch(last.term, base));
                (leader, epoch, last.map(|last| last.in_sync.clone()).unwrap_or_default())
            }
        };
        let (error_code, leader_id) = match leader {
            Some(leader) if self.broker(leader).is_some() => (ErrorCode::NONE, leader),
            Some(leader) if self.view.takes_clients(leader) => (ErrorCode::LISTENER_NOT_FOUND, NodeId::NONE),
            _ => (ErrorCode::LEADER_NOT_AVAILABLE, NodeId::NONE),
        };
        let isr_nodes = replica_nodes.iter().copied().filter(|node| in_sync.contains(node)).collect();
        let offline_replicas = replica_nodes.iter().copied().filter(|&node| !self.view.is_alive(node)).collect();
        Placement { error_code, leader_id, leader_epoch, replica_nodes, isr_nodes, offline_replicas }
    }
}
