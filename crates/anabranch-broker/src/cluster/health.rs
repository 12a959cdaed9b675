//! What an operator is told of the whole cluster, from this node's view of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_protocol::NodeId;

use super::view::{Condition, Leadership};
use super::{View, gossip};
use crate::metadata::{Image, LaneId};
use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupHealth {
    Whole,
    /// A replica is down, behind or not a voter yet.
    UnderReplicated,
    Leaderless,
}

/// What a node still leads.
pub(crate) struct Duties {
    pub(crate) partitions: usize,
    /// Those of them that have no other replica.
    pub(crate) sole_copies: usize,
    /// Whether it leads, or has only just led, a group that has other replicas.
    pub(crate) has_any_to_hand_over: bool,
}

pub(crate) struct Health {
    pub(crate) image: Arc<Image>,
    view: Arc<View>,
    /// The nodes that the view has alive, but that have just failed to answer.
    silent: BTreeSet<NodeId>,
    full: BTreeSet<NodeId>,
}

impl Health {
    /// By the reports at hand.
    pub(crate) fn as_known(node: &Node) -> Self {
        let view = node.cluster.view();
        let full = view.full().collect();
        Self { image: node.metadata.image(), view, silent: BTreeSet::new(), full }
    }

    /// By reports that are asked for now, since whoever asks may stop a node on the strength of the answer.
    pub(crate) async fn afresh(node: &Node) -> Self {
        let silent = gossip::poll(node).await;
        let mut health = Self { silent, ..Self::as_known(node) };
        // A lone node does not report it, having nobody to tell.
        health.full.extend(gossip::is_disk_full(node).then_some(node.id));
        health
    }

    pub(crate) fn is_alive(&self, node: NodeId) -> bool {
        self.view.is_alive(node) && !self.silent.contains(&node)
    }

    /// Whether it is alive, but starting, rebuilding or stopping.
    pub(crate) fn is_unready(&self, node: NodeId) -> bool {
        self.is_alive(node) && matches!(self.view.condition(node), Some(Condition::Starting | Condition::Stopping))
    }

    /// Whether it is alive, and has no room for producers' records.
    pub(crate) fn is_disk_full(&self, node: NodeId) -> bool {
        self.is_alive(node) && self.full.contains(&node)
    }

    pub(crate) fn controller(&self) -> Option<NodeId> {
        self.view.controller().map(|leadership| leadership.node).filter(|&node| self.is_alive(node))
    }

    pub(crate) fn of_metadata(&self) -> GroupHealth {
        let controller = self.view.controller();
        self.judge(controller, controller.map_or(&[], |leadership| &leadership.in_sync))
    }

    pub(crate) fn of_lane(&self, lane: LaneId) -> GroupHealth {
        self.judge(self.view.leader(lane), self.image.replicas(lane))
    }

    /// The partitions whose lanes are in that state, as topic and index.
    pub(crate) fn partitions(&self, state: GroupHealth) -> impl Iterator<Item = (&str, i32)> {
        let lanes = self.image.lanes().keys().copied().filter(|&lane| self.of_lane(lane) == state);
        self.partitions_on(lanes.collect())
    }

    pub(crate) fn duties(&self, node: NodeId) -> Duties {
        let was_led =
            |lane: &LaneId| self.is_alive(node) && self.view.last_leader(*lane).is_some_and(|it| it.node == node);
        let led: BTreeSet<_> = self.image.lanes().keys().copied().filter(was_led).collect();
        let sole: BTreeSet<_> = led.iter().copied().filter(|&lane| self.image.replicas(lane) == [node]).collect();
        let is_controller = self.image.nodes().len() > 1 && self.controller().is_none_or(|it| it == node);
        Duties {
            has_any_to_hand_over: is_controller || sole.len() < led.len(),
            partitions: self.partitions_on(led).count(),
            sole_copies: self.partitions_on(sole).count(),
        }
    }

    fn partitions_on(&self, lanes: BTreeSet<LaneId>) -> impl Iterator<Item = (&str, i32)> {
        let topics = self.image.topics().take(if lanes.is_empty() { 0 } else { usize::MAX });
        let all = topics.flat_map(|topic| (0..).zip(&topic.lanes).map(|(index, lane)| (&*topic.name, index, lane)));
        all.filter(move |(_, _, lane)| lanes.contains(*lane)).map(|(topic, index, _)| (topic, index))
    }

    fn judge(&self, leadership: Option<&Leadership>, replicas: &[NodeId]) -> GroupHealth {
        let Some(leadership) = leadership.filter(|it| self.is_alive(it.node)) else { return GroupHealth::Leaderless };
        let keeps_up = |node: &NodeId| leadership.in_sync.contains(node) && self.is_alive(*node);
        match replicas.iter().all(keeps_up) && !leadership.has_lagging_voter {
            true => GroupHealth::Whole,
            false => GroupHealth::UnderReplicated,
        }
    }
}
