//! What the controller does by itself to keep replicas where they belong.
//!
//! Each chore compares the metadata with what should be, so a new controller needs nothing from the last.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use tokio::time::{Instant, sleep};

use super::{balance, decommission, stillborn};
use crate::config::AUDIT_TOPIC;
use crate::metadata::{Draft, Image, LaneId, Move, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::node::Node;

/// The least time between two rounds.
const PAUSE: Duration = Duration::from_millis(250);
/// A seal that lasts longer is lifted, so that a new lane that has failed does not keep the partition from serving.
const SEAL_MAX: Duration = Duration::from_secs(10);
/// How long an empty lane is kept, in case the topic that was deleted is made again.
const EMPTY_LANE_KEPT: Duration = Duration::from_secs(5);
/// The moves that the balancer begins together.
const BALANCING_MOVES_MAX: usize = 1024;

/// What a round goes by besides the metadata.
struct Circumstances {
    /// A node that comes back with another directory is among them before the metadata knows of that.
    alive: BTreeSet<NodeId>,
    metadata_voters: BTreeSet<NodeId>,
    overdue_seals: BTreeSet<u64>,
    long_empty: BTreeSet<LaneId>,
}

/// Since when each of some things has been seen without a break.
struct Ages<T>(BTreeMap<T, Instant>);

impl<T: Ord + Copy> Ages<T> {
    /// Gives those of `present` that are `age` old.
    fn older_than(&mut self, age: Duration, present: impl IntoIterator<Item = T>) -> BTreeSet<T> {
        let since = |it: T| (it, self.0.get(&it).copied().unwrap_or_else(Instant::now));
        self.0 = present.into_iter().map(since).collect();
        self.0.iter().filter(|(_, since)| since.elapsed() >= age).map(|(&it, _)| it).collect()
    }
}

/// Runs for ever.
pub(super) async fn run(node: &Node) -> Infallible {
    let (mut images, mut groups, mut views) = (node.metadata.watch(), node.mesh.watch(), node.cluster.watch());
    let (mut seals, mut empty_lanes) = (Ages(BTreeMap::new()), Ages(BTreeMap::new()));
    loop {
        let mut has_more = false;
        if node.metadata.is_controller() {
            let draft = node.metadata.draft();
            let circumstances = Circumstances {
                alive: node.cluster.view().alive().clone(),
                metadata_voters: node.metadata.group().members().voters.iter().map(|id| id.node).collect(),
                overdue_seals: seals.older_than(SEAL_MAX, draft.moves().iter().filter_map(|(_, _, it)| it.seal)),
                long_empty: empty_lanes.older_than(EMPTY_LANE_KEPT, needless_lanes(&draft)),
            };
            let changed = node.metadata.change(|draft| round(draft, &circumstances)).await;
            has_more = changed.is_err() || !seals.0.is_empty() || !empty_lanes.0.is_empty();
        }
        sleep(PAUSE).await;
        if !has_more {
            tokio::select! {
                _ = images.changed() => {}
                _ = groups.changed() => {}
                _ = views.changed() => {}
            }
        }
    }
}

fn round(draft: &mut Draft, circumstances: &Circumstances) {
    lift_seals(draft, &circumstances.overdue_seals);
    for &lane in needless_lanes(draft).intersection(&circumstances.long_empty) {
        draft.remove_lane(lane);
    }
    stillborn::replace(draft);
    let alive: BTreeSet<_> = circumstances.alive.iter().copied().filter(|&node| !draft.is_lost(node)).collect();
    decommission::drain(draft, &alive, &circumstances.metadata_voters);
    match_durability(draft);
    let nodes = draft.open_nodes();
    if nodes.len() > 1 && nodes.iter().all(|node| alive.contains(node)) {
        copy_internal_topics(draft);
        rebalance(draft, &nodes);
    }
}

fn lift_seals(draft: &mut Draft, overdue: &BTreeSet<u64>) {
    let is_overdue = |topic: &Topic, index: &i32| topic.moves[index].seal.is_some_and(|seal| overdue.contains(&seal));
    for topic in Vec::from_iter(draft.topics().filter(|topic| !topic.moves.is_empty()).cloned()) {
        let indexes: Vec<_> = topic.moves.keys().copied().filter(|index| is_overdue(&topic, index)).collect();
        if !indexes.is_empty() {
            tracing::warn!(topic = ?topic.name, partitions = ?indexes, "a move is stuck: the old replicas serve again");
            let mut topic = Topic::clone(&topic);
            indexes.into_iter().for_each(|index| topic.lift_seal(index));
            draft.set_topic(&topic);
        }
    }
}

/// The lane of each partition of `topic`, and of each of its moves.
pub(super) fn lanes_of(topic: &Topic) -> impl Iterator<Item = LaneId> {
    topic.lanes.iter().copied().chain(topic.moves.values().map(Move::to))
}

/// How many partitions each lane has or is getting. One with none is left out.
pub(super) fn partitions_by_lane(image: &Image) -> BTreeMap<LaneId, usize> {
    let mut counts = BTreeMap::new();
    for lane in image.topics().flat_map(|topic| lanes_of(topic)) {
        *counts.entry(lane).or_default() += 1;
    }
    counts
}

/// Those without partitions, but for the ones that the next ordinary topic would need.
fn needless_lanes(draft: &Draft) -> BTreeSet<LaneId> {
    let (used, ring) = (partitions_by_lane(draft), draft.ring(draft.default_copies()));
    let empty = draft.lanes().iter().filter(|(id, _)| !used.contains_key(id));
    empty.filter(|(_, lane)| lane.cached || !ring.contains(&lane.replicas)).map(|(&id, _)| id).collect()
}

fn match_durability(draft: &mut Draft) {
    for topic in Vec::from_iter(draft.topics().cloned()) {
        let misplaced = |index| {
            let lane = draft.lanes().get(&topic.destination(index)?)?;
            (lane.cached != topic.settings.write_caching).then(|| (index, lane.replicas.clone()))
        };
        let targets = (0..topic.partition_count()).filter_map(misplaced).collect();
        send(draft, &topic, targets, "its write.caching has changed");
    }
}

/// A cluster that began with too few nodes has too few copies of these.
fn copy_internal_topics(draft: &mut Draft) {
    let settings = draft.settings().clone();
    for (name, copies) in [
        (OFFSETS_TOPIC, settings.offsets_topic_replication_factor),
        (TRANSACTIONS_TOPIC, settings.transaction_state_log_replication_factor),
        (AUDIT_TOPIC, draft.default_copies()),
    ] {
        let Some(topic) = draft.topic(name).cloned() else { continue };
        let ring = draft.ring(copies);
        let short = (0..topic.partition_count()).zip(ring.iter().cycle()).filter(|&(index, list)| {
            !topic.is_pinned(index) && topic.destination(index).is_some_and(|it| draft.replicas(it).len() < list.len())
        });
        let targets = short.map(|(index, list)| (index, list.clone())).collect();
        send(draft, &topic, targets, "it has too few copies");
    }
}

/// A partition that the balancer may move. Taken in this order, every topic gives up about the same share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// How far along its topic it lies.
    share: usize,
    /// Of its topic.
    position: usize,
    index: i32,
}

/// Evens out the partitions that no user has placed, once for each change of the nodes.
fn rebalance(draft: &mut Draft, nodes: &[NodeId]) {
    let is_busy = draft.moves().iter().any(|(_, _, it)| !it.pins) || draft.nodes().len() > nodes.len();
    if !draft.settings().auto_partition_rebalance_enable || draft.is_balanced_over(nodes) || is_busy {
        return;
    }
    let topics = Vec::from_iter(draft.topics().cloned());
    let mut by_copies = BTreeMap::<usize, BTreeMap<Vec<NodeId>, Vec<Candidate>>>::new();
    for (position, topic) in topics.iter().enumerate() {
        for (index, &lane) in (0..).zip(&topic.lanes).filter(|(index, _)| !topic.is_pinned(*index)) {
            let (replicas, share) = (draft.replicas(lane), (index as usize * 2 + 1) * 1000 / topic.lanes.len());
            let placed = by_copies.entry(replicas.len()).or_default();
            placed.entry(replicas.into()).or_default().push(Candidate { share, position, index });
        }
    }
    let (mut targets, mut steps_left) = (BTreeMap::<usize, Vec<_>>::new(), BALANCING_MOVES_MAX);
    for (copies, mut placed) in by_copies.into_iter().filter(|(copies, _)| (1..=nodes.len()).contains(copies)) {
        placed.values_mut().for_each(|partitions| partitions.sort_unstable());
        for (Candidate { position, index, .. }, replicas) in balance::even_out(placed, &draft.ring(copies), steps_left)
        {
            targets.entry(position).or_default().push((index, replicas));
            steps_left -= 1;
        }
    }
    if targets.is_empty() {
        draft.set_balanced(nodes);
    }
    for (position, targets) in targets {
        send(draft, &topics[position], targets, "the nodes have changed");
    }
}

fn send(draft: &mut Draft, topic: &Arc<Topic>, targets: Vec<(i32, Vec<NodeId>)>, because: &str) {
    if targets.is_empty() {
        return;
    }
    let lists: Vec<_> = targets.iter().map(|(_, list)| list.clone()).collect();
    if let Some(node) = draft.crowded_node(&lists, topic.settings.write_caching) {
        return tracing::warn!(topic = ?topic.name, %node, because, "cannot move partitions: a node has too many lanes");
    }
    tracing::info!(topic = ?topic.name, partitions = targets.len(), because, "moving partitions");
    let mut topic = Topic::clone(topic);
    draft.send(&mut topic, targets, false);
    draft.set_topic(&topic);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Configs, NodeInfo};
    use crate::raft_id::RaftId;
    use crate::replication::Term;

    #[test]
    fn a_lost_node_that_answers_again_gets_no_partition_until_it_has_entered_its_new_directory() {
        let (mut draft, nodes) = (Draft::blank(Settings::default()), [NodeId(0), NodeId(1)]);
        let info = |node, directory| NodeInfo { id: RaftId { node, directory }.into(), ..NodeInfo::default() };
        nodes.into_iter().for_each(|node| draft.set_node(info(node, 1)));
        draft.note_recovery(Term(9), [info(nodes[1], 1).raft_id()].into_iter());
        draft.create_topic_on("single", &[vec![nodes[0]], vec![nodes[0]]], Configs::new());
        let (metadata_voters, overdue_seals, long_empty) = Default::default();
        let circumstances = Circumstances { alive: nodes.into(), metadata_voters, overdue_seals, long_empty };
        round(&mut draft, &circumstances);
        assert!(draft.moves().is_empty());
        draft.set_node(info(nodes[1], 2));
        round(&mut draft, &circumstances);
        assert_eq!(draft.moves().len(), 1);
    }
}
