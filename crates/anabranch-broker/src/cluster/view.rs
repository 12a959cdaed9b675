//! What nodes report to each other, and what one node makes of the reports.
//!
//! A view tells clients where to go and guides chores. Nothing is safe only because of it.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::NodeId;
use prost::{Enumeration, Message};
use tokio::time::Instant;

use crate::metadata::LaneId;
use crate::replication::Term;

/// What a node says of itself.
#[derive(Clone, Message)]
pub(crate) struct Report {
    #[prost(int32, tag = 1)]
    pub(super) node: i32,
    /// Reports of one process are ordered by their numbers.
    #[prost(fixed64, tag = 2)]
    pub(super) process: u64,
    #[prost(uint64, tag = 3)]
    pub(super) number: u64,
    #[prost(bool, tag = 4)]
    pub(super) takes_clients: bool,
    /// If it leads the metadata.
    #[prost(message, optional, tag = 5)]
    pub(super) metadata: Option<Claim>,
    /// The lanes that it leads.
    #[prost(btree_map = "uint32, message", tag = 6)]
    pub(super) lanes: BTreeMap<u32, Claim>,
    #[prost(enumeration = "Condition", tag = 7)]
    pub(super) condition: i32,
    #[prost(string, tag = 8)]
    pub(super) release: String,
    /// None if it cannot be measured.
    #[prost(message, optional, tag = 9)]
    pub(super) disk: Option<Disk>,
    /// Whether its disk is down to the reserve.
    #[prost(bool, tag = 10)]
    pub(super) is_full: bool,
    #[prost(uint64, tag = 11)]
    pub(super) metadata_version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(super) enum Condition {
    Starting = 0,
    Ready = 1,
    /// It is ready, but its disk has lately kept a group waiting, or the metadata has not reached it.
    Stalled = 2,
    Stopping = 3,
}

/// The disk of a node's data directory.
#[derive(Clone, Message)]
pub(crate) struct Disk {
    #[prost(string, tag = 1)]
    pub(crate) path: String,
    #[prost(uint64, tag = 2)]
    pub(crate) free_bytes: u64,
    #[prost(uint64, tag = 3)]
    pub(crate) total_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Claim {
    #[prost(uint64, tag = 1)]
    pub(super) term: u64,
    #[prost(int32, repeated, tag = 2)]
    pub(super) in_sync: Vec<i32>,
    #[prost(bool, tag = 3)]
    pub(super) has_lagging_voter: bool,
}

pub(super) struct Heard {
    pub(super) report: Report,
    /// None once the node counts as down.
    pub(super) at: Option<Instant>,
}

/// A group's latest term that had a leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub(crate) node: NodeId,
    pub(crate) term: Term,
    pub(crate) in_sync: Vec<NodeId>,
    /// Also true while a wiped node's former self is a voter.
    pub(super) has_lagging_voter: bool,
    /// Whether that node is alive and still leads.
    lasts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct View {
    alive: BTreeSet<NodeId>,
    taking_clients: BTreeSet<NodeId>,
    conditions: BTreeMap<NodeId, Condition>,
    full: BTreeSet<NodeId>,
    metadata: Option<Leadership>,
    lanes: BTreeMap<LaneId, Leadership>,
}

impl View {
    /// This node is among them.
    pub(crate) fn alive(&self) -> &BTreeSet<NodeId> {
        &self.alive
    }

    pub(crate) fn is_alive(&self, node: NodeId) -> bool {
        self.alive.contains(&node)
    }

    /// Whether clients may be sent to `node`.
    pub(crate) fn takes_clients(&self, node: NodeId) -> bool {
        self.taking_clients.contains(&node)
    }

    /// None if it is down.
    pub(super) fn condition(&self, node: NodeId) -> Option<Condition> {
        self.conditions.get(&node).copied()
    }

    /// How many groups `node` has begun to lead since the `former` view.
    pub(super) fn won_since(&self, former: &Self, node: NodeId) -> usize {
        let lanes = self.lanes.iter().map(|(lane, now)| (Some(now), former.lanes.get(lane)));
        let is_won = |(now, before): &(Option<&Leadership>, Option<&Leadership>)| {
            now.is_some_and(|now| now.node == node && before.is_none_or(|before| before.term < now.term))
        };
        lanes.chain([(self.metadata.as_ref(), former.metadata.as_ref())]).filter(is_won).count()
    }

    /// The nodes that are alive and have no room for producers' records.
    pub(crate) fn full(&self) -> impl Iterator<Item = NodeId> {
        self.full.iter().copied()
    }

    /// The leader of the metadata.
    pub(crate) fn controller(&self) -> Option<&Leadership> {
        self.metadata.as_ref().filter(|leadership| leadership.lasts)
    }

    pub(crate) fn leader(&self, lane: LaneId) -> Option<&Leadership> {
        self.last_leader(lane).filter(|leadership| leadership.lasts)
    }

    /// Also if the lane has no leader now.
    pub(crate) fn last_leader(&self, lane: LaneId) -> Option<&Leadership> {
        self.lanes.get(&lane)
    }

    pub(crate) fn terms(&self) -> BTreeMap<LaneId, Term> {
        self.lanes.iter().map(|(&lane, leadership)| (lane, leadership.term)).collect()
    }

    /// The view that follows this one, given the newest reports.
    pub(super) fn next(&self, heard: &BTreeMap<NodeId, Heard>) -> Self {
        let lapsed = |leadership: &Leadership| Leadership { lasts: false, ..leadership.clone() };
        let lanes = self.lanes.iter().map(|(&lane, leadership)| (lane, lapsed(leadership))).collect();
        let mut next = Self { metadata: self.metadata.as_ref().map(lapsed), lanes, ..Self::default() };
        for (&node, Heard { report, .. }) in heard.iter().filter(|(_, heard)| heard.at.is_some()) {
            next.alive.insert(node);
            next.conditions.insert(node, report.condition());
            next.taking_clients.extend(report.takes_clients.then_some(node));
            next.full.extend(report.is_full.then_some(node));
            let unless_deposed = |claim: &Claim, known: Option<&Leadership>| {
                let (term, in_sync) = (Term(claim.term), claim.in_sync.iter().copied().map(NodeId).collect());
                let leadership =
                    Leadership { node, term, in_sync, has_lagging_voter: claim.has_lagging_voter, lasts: true };
                known.is_none_or(|known| known.term <= term).then_some(leadership)
            };
            let metadata = report.metadata.as_ref().and_then(|claim| unless_deposed(claim, next.metadata.as_ref()));
            next.metadata = metadata.or(next.metadata);
            for (&lane, claim) in &report.lanes {
                let leadership = unless_deposed(claim, next.lanes.get(&LaneId(lane)));
                next.lanes.extend(leadership.map(|leadership| (LaneId(lane), leadership)));
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `claims` is a node, whether it is alive, and the term in which it says that it leads lane 0.
    fn after(view: &View, claims: &[(i32, bool, Option<u64>)]) -> (View, Option<i32>) {
        let heard = claims.iter().map(|&(node, is_alive, term)| {
            let lanes = term.map(|term| (0, Claim { term, ..Claim::default() })).into_iter().collect();
            (NodeId(node), Heard { report: Report { lanes, ..Report::default() }, at: is_alive.then(Instant::now) })
        });
        let view = view.next(&heard.collect());
        let leader = view.leader(LaneId(0)).map(|leadership| leadership.node.0);
        (view, leader)
    }

    #[test]
    fn the_latest_term_leads_and_a_deposed_leader_is_not_believed_even_when_its_successor_is_gone() {
        let (view, leader) = after(&View::default(), &[(0, true, Some(3)), (1, true, Some(2))]);
        assert_eq!(leader, Some(0));
        assert_eq!(after(&view, &[(0, false, Some(3)), (1, true, Some(2))]).1, None);
        assert_eq!(after(&view, &[(0, true, None), (1, true, None)]).1, None);
        assert_eq!(after(&view, &[(0, true, Some(3)), (1, true, Some(4))]).1, Some(1));
    }
}
