//! Chooses the nodes of new partitions, and the lanes that are on those nodes.
//!
//! For each number of copies there is one list of replicas for each node, which that node leads. Partitions take the
//! lists in turn. So load is even, and the lanes are few however many partitions there are.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::sync::LazyLock;

use anabranch_protocol::NodeId;

use super::record::Fact;
use super::{Draft, LaneId, LaneInfo};
use crate::raft_id::RaftId;
use crate::replication::Term;

/// A lane applies on one thread, which keeps about this many cores busy with requests.
const CORES_PER_LANE: usize = 4;
/// That a node holds for one number of copies and one durability. More lanes mean more, and smaller, syncs.
const PARALLEL_LANES_MAX: usize = 8;
/// Each takes three threads, and some files and memory.
pub(crate) const LANES_PER_NODE_MAX: usize = 128;
const COPIES_DEFAULT: usize = 3;

static PARALLEL_LANES: LazyLock<usize> = LazyLock::new(|| {
    (std::thread::available_parallelism().map_or(1, NonZero::get) / CORES_PER_LANE).clamp(1, PARALLEL_LANES_MAX)
});

/// What this node has heard of the others. It guides a placement, which is sound however stale this is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    pub(crate) terms: BTreeMap<LaneId, Term>,
    pub(crate) down: BTreeSet<NodeId>,
}

/// Whether a new lane on some nodes would get a leader, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    /// A recovery has given up all of them.
    Never,
    Later,
    /// At once, but only because the lost nodes get no vote.
    Depleted,
    Sound,
}

/// A node that can take replicas, and its rack.
type Site<'a> = (NodeId, Option<&'a str>);

/// One list for each site, which is its first. A list has as many racks as it can.
fn ring(sites: &[Site], copies: usize) -> Vec<Vec<NodeId>> {
    let mut seen = BTreeMap::<Option<&str>, usize>::new();
    let mut interleaved = sites.to_vec();
    interleaved.sort_by_cached_key(|&(_, rack)| (*seen.entry(rack).and_modify(|count| *count += 1).or_default(), rack));
    let list = |first: usize| {
        let mut left: Vec<_> = interleaved[first..].iter().chain(&interleaved[..first]).copied().collect();
        let mut chosen: Vec<Site> = Vec::new();
        while chosen.len() < copies {
            let in_rack = |&at: &usize| chosen.iter().filter(|(_, rack)| *rack == left[at].1).count();
            let Some(next) = (0..left.len()).min_by_key(in_rack) else { break };
            chosen.push(left.remove(next));
        }
        chosen.into_iter().map(|(node, _)| node).collect()
    };
    (0..interleaved.len()).map(list).collect()
}

impl Draft {
    /// The nodes that can take new replicas.
    pub(crate) fn open_nodes(&self) -> Vec<NodeId> {
        self.sites().into_iter().map(|(node, _)| node).collect()
    }

    /// The copies of a topic that names no count.
    pub(crate) fn default_copies(&self) -> usize {
        self.settings().default_replication_factor.unwrap_or(COPIES_DEFAULT.min(self.sites().len()))
    }

    /// The lists of replicas that partitions with so many copies share, or with as many as there are nodes.
    pub(crate) fn ring(&self, copies: usize) -> Vec<Vec<NodeId>> {
        ring(&self.sites(), copies)
    }

    /// The replicas of each of `count` new partitions. Only the lists with the best prospect are used.
    pub(crate) fn spread(&self, count: usize, copies: usize) -> Vec<Vec<NodeId>> {
        let mut lists = self.ring(copies);
        let best = lists.iter().map(|list| self.prospect(list)).max();
        lists.retain(|list| Some(self.prospect(list)) == best);
        let first = self.partition_count() % lists.len().max(1);
        lists.iter().cycle().skip(first).take(count).cloned().collect()
    }

    /// A node that would have too many lanes if partitions were placed on `lists`.
    pub(crate) fn crowded_node(&self, lists: &[Vec<NodeId>], cached: bool) -> Option<NodeId> {
        let mut new: BTreeSet<_> = lists.iter().collect();
        new.retain(|list| self.lanes_on(list, cached).is_empty());
        let lanes_with = |node: &NodeId| {
            let present = self.lanes().values().filter(|lane| lane.holders().any(|holder| holder == *node));
            present.count() + new.iter().filter(|list| list.contains(node)).count()
        };
        let nodes: BTreeSet<_> = new.iter().copied().flatten().copied().collect();
        nodes.into_iter().find(|node| lanes_with(node) > LANES_PER_NODE_MAX)
    }

    /// A lane for each of `lists`. Those that are missing are made.
    pub(crate) fn place(&mut self, lists: &[Vec<NodeId>], cached: bool) -> Vec<LaneId> {
        let (mut turns, first) = (BTreeMap::<&[NodeId], (usize, Vec<LaneId>)>::new(), self.partition_count());
        let mut placed = Vec::with_capacity(lists.len());
        for list in lists {
            let (turn, lanes) = turns.entry(list).or_insert_with(|| (first, self.lanes_on(list, cached)));
            let position = *turn % lanes.len().max(*PARALLEL_LANES / list.len().max(1)).max(1);
            if position >= lanes.len() {
                lanes.push(self.make_lane(list, cached));
            }
            placed.push(lanes[position.min(lanes.len() - 1)]);
            *turn += 1;
        }
        placed
    }

    /// The base that gives a partition the leader epoch 0 on `lane`, or more if the lane's term is later than known.
    pub(crate) fn first_epoch_base(&self, lane: LaneId) -> i64 {
        -(self.conditions.terms.get(&lane).map_or(1, |term| term.0) as i64)
    }

    /// It must have no partitions. Its nodes delete its files.
    pub(crate) fn remove_lane(&mut self, id: LaneId) {
        self.write(Fact::LaneRemoved(id.0));
    }

    fn sites(&self) -> Vec<Site<'_>> {
        let staying = self.nodes().iter().filter(|(node, _)| !self.is_draining(**node));
        let sites: Vec<_> = staying.map(|(&node, info)| (node, info.rack.as_deref())).collect();
        if sites.is_empty() { vec![(self.settings().node_id, None)] } else { sites }
    }

    fn prospect(&self, list: &[NodeId]) -> Prospect {
        let voters = list.iter().filter(|&&node| !self.is_lost(node));
        let up = voters.clone().filter(|&node| !self.conditions.down.contains(node)).count();
        match voters.count() {
            0 => Prospect::Never,
            _ if up * 2 > list.len() => Prospect::Sound,
            count if up * 2 > count => Prospect::Depleted,
            _ => Prospect::Later,
        }
    }

    fn lanes_on(&self, replicas: &[NodeId], cached: bool) -> Vec<LaneId> {
        let fits = |lane: &LaneInfo| lane.cached == cached && lane.replicas == replicas;
        self.lanes().iter().filter(|(_, lane)| fits(lane)).map(|(&id, _)| id).collect()
    }

    fn make_lane(&mut self, replicas: &[NodeId], cached: bool) -> LaneId {
        let id = self.next_lane();
        self.write(Fact::NextLane(id.0 + 1));
        let mut founders: Vec<RaftId> = replicas.iter().filter_map(|&node| self.raft_id(node)).collect();
        // A node that a recovery gave up for lost will never vote, until it comes back as another.
        let has_survivor = founders.iter().any(|&id| !self.is_fenced(id));
        let joining = founders.extract_if(.., |id| has_survivor && self.is_fenced(*id)).map(|id| id.node).collect();
        self.set_lane(id, &LaneInfo { replicas: replicas.into(), joining, leaving: Vec::new(), cached, founders });
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `racks` has a letter for each node, or a dash for one without a rack.
    fn lists(racks: &str, copies: usize) -> Vec<String> {
        let site = |at: usize| (NodeId(at as i32), Some(&racks[at..=at]).filter(|rack| *rack != "-"));
        let sites: Vec<_> = (0..racks.len()).map(site).collect();
        ring(&sites, copies).iter().map(|list| list.iter().map(NodeId::to_string).collect()).collect()
    }

    #[test]
    fn each_node_leads_one_list_and_a_list_spans_the_racks() {
        assert_eq!(lists("---", 3), ["012", "120", "201"]);
        assert_eq!(lists("----", 2), ["01", "12", "23", "30"]);
        assert_eq!(lists("aabbcc", 3), ["024", "241", "413", "135", "350", "502"]);
        assert_eq!(lists("aaab", 2), ["03", "31", "13", "23"]);
        assert_eq!(lists("aabb", 3), ["021", "213", "130", "302"]);
        assert_eq!(lists("--", 3), ["01", "10"]);
    }
}
