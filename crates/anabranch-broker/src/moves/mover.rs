//! Pulls moving partitions into the lanes that this node leads, and switches the metadata when they are whole.
//!
//! All that go from one lane to another share a task, its calls and its entries. Only what a partition held when the
//! task first saw it is throttled, so a move ends however slow the throttle is beside the producers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use foldhash::HashMap;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::source::{Pull, RECONCILE_WAIT_MAX, Shipment};
use crate::lane::{Lane, Order};
use crate::metadata::{Draft, Image, LaneId, Move, Topic};
use crate::node::Node;
use crate::replication::Term;

/// That a node pulls on at once. Each holds one shipment.
const ROUTES_MAX: usize = 16;
/// The partitions that a route copies at once, and so the most that it seals together.
const WAVE_MAX: usize = 512;
const RETRY_DELAY_MIN: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(500);
/// By how much a move raises the leader epoch. Clients ignore a lower epoch than they have seen, and a node that has
/// not heard of the switch shows them every further election of the old lane.
const EPOCH_LEAP: i64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    from: LaneId,
    to: LaneId,
    /// In which this node leads `to`.
    term: Term,
}

#[derive(Clone, Copy)]
struct Traveller {
    topic: TopicId,
    index: i32,
    under_way: Move,
}

impl Traveller {
    /// Names this move of this partition.
    fn key(&self) -> (TopicId, i32, u64) {
        (self.topic, self.index, self.under_way.id)
    }
}

/// Runs for ever.
pub(super) async fn run(node: &Arc<Node>) -> Infallible {
    let (mut images, mut groups, mut views) = (node.metadata.watch(), node.mesh.watch(), node.cluster.watch());
    let mut tasks = BTreeMap::new();
    loop {
        let routes = routes(node);
        tasks.retain(|route, _| routes.contains(route));
        for route in routes {
            if tasks.len() < ROUTES_MAX && !tasks.contains_key(&route) {
                let mover = Mover { node: node.clone(), route, backlogs: HashMap::default() };
                tasks.insert(route, AbortOnDropHandle::new(tokio::spawn(mover.run())));
            }
        }
        tokio::select! {
            _ = images.changed() => {}
            _ = groups.changed() => {}
            _ = views.changed() => {}
        }
    }
}

/// Those on which something can be done now. The ones with a sealed partition come first.
fn routes(node: &Node) -> Vec<Route> {
    let (image, view) = (node.metadata.image(), node.cluster.view());
    let mut is_sealed = BTreeMap::<(LaneId, LaneId), bool>::new();
    for (topic, index, under_way) in image.moves() {
        *is_sealed.entry((topic.lanes[index as usize], under_way.to())).or_default() |= under_way.seal.is_some();
    }
    let passable = is_sealed.into_iter().filter_map(|((from, to), is_sealed)| {
        let lane = node.partitions.lane(to)?;
        // As with Kafka, a move waits for every replica that it adds.
        let in_sync = lane.group().in_sync();
        let is_there = |replica| image.replicas(from).contains(replica) || in_sync.iter().any(|it| it.node == *replica);
        let is_ready = is_sealed || (view.leader(from).is_some() && image.replicas(to).iter().all(is_there));
        is_ready.then_some((!is_sealed, Route { from, to, term: lane.serving_term()? }))
    });
    passable.collect::<BTreeSet<_>>().into_iter().map(|(_, route)| route).collect()
}

struct Mover {
    node: Arc<Node>,
    route: Route,
    /// Where each partition ended when it was first seen.
    backlogs: HashMap<(TopicId, i32, u64), i64>,
}

impl Mover {
    async fn run(mut self) {
        let mut delay = RETRY_DELAY_MIN;
        loop {
            if self.round().await.unwrap_or(false) {
                delay = RETRY_DELAY_MIN;
            } else {
                sleep(delay).await;
                delay = RETRY_DELAY_MAX.min(delay * 2);
            }
        }
    }

    /// Pulls one shipment, and seals or switches what that allows. Says whether it got anywhere.
    async fn round(&mut self) -> Option<bool> {
        let (node, route, image) = (self.node.clone(), self.route, self.node.metadata.image());
        let _ = timeout(RECONCILE_WAIT_MAX, node.partitions.reconciled(image.version())).await;
        let lane = node.partitions.lane(route.to)?;
        let (wave, is_throttled) = self.wave(&image, &lane);
        let orders: Vec<_> = wave.iter().map(|(_, order)| order.clone()).collect();
        let bytes_max = node.mesh.recovery.chunk_bytes() as u64;
        let source = node.cluster.view().last_leader(route.from).filter(|_| !orders.is_empty())?.node;
        let pull = Pull { lane: route.from.0, version: image.version(), orders, bytes_max, is_throttled };
        let Shipment { term, parcels, batches } = node.peers.call(source, &pull).await.ok()?;
        if parcels.is_empty() || !node.partitions.admits(batches.len(), &image) {
            return None;
        }
        if is_throttled && !batches.is_empty() {
            node.mesh.recovery.receiving(batches.len()).await;
        }

        let by_key: HashMap<_, _> = wave.iter().map(|(traveller, order)| (order.key, (traveller, order))).collect();
        let labels: Vec<_> = parcels.iter().map(|it| (it.key, it.through, it.end, it.seal())).collect();
        let outcomes = lane.receive(route.term, parcels, batches).await.ok()?;
        let (mut has_advanced, mut due) = (false, Vec::new());
        for ((key, through, end, seal), _) in labels.into_iter().zip(outcomes).filter(|(_, it)| it.is_ok()) {
            let &(traveller, order) = by_key.get(&key)?;
            has_advanced |= through != order.from;
            self.backlogs.entry(traveller.key()).or_insert(end);
            due.extend((through == end && seal == traveller.under_way.seal).then_some(*traveller));
        }
        if !due.is_empty() {
            let source_term = node.cluster.view().last_leader(route.from).map_or(term, |it| it.term.0.max(term));
            node.metadata.change(|draft| advance(draft, &due, Term(source_term), route.term)).await.ok()?;
        }
        Some(has_advanced || !due.is_empty())
    }

    /// What to pull next, and whether under the throttle: sealed partitions, else those past their backlog, else all.
    fn wave(&mut self, image: &Image, lane: &Lane) -> (Vec<(Traveller, Order)>, bool) {
        let mut moves = image.moves();
        moves.retain(|(topic, index, it)| it.to() == self.route.to && topic.lane(*index) == Some(self.route.from));
        moves.sort_by_key(|(_, _, under_way)| (under_way.seal.is_none(), under_way.id));
        let order = |(topic, index, under_way): (&Arc<Topic>, i32, Move)| {
            let order = lane.any_replica(topic.id, index)?.order(under_way.id)?;
            Some((Traveller { topic: topic.id, index, under_way }, order))
        };
        let mut wave: Vec<_> = moves.into_iter().filter_map(order).take(WAVE_MAX).collect();
        let known = wave.iter().filter_map(|(it, _)| Some((it.key(), *self.backlogs.get(&it.key())?)));
        self.backlogs = known.collect();

        let urgency = |(traveller, order): &(Traveller, Order)| {
            let is_past_backlog = self.backlogs.get(&traveller.key()).is_some_and(|&end| order.from >= end);
            (traveller.under_way.seal.is_some(), traveller.under_way.seal.is_some() || is_past_backlog)
        };
        let highest = wave.iter().map(urgency).max().unwrap_or_default();
        wave.retain(|it| urgency(it) == highest);
        (wave, !highest.1)
    }
}

/// Seals each of `due`, or switches it if it is sealed, unless its move has changed meanwhile.
fn advance(draft: &mut Draft, due: &[Traveller], source_term: Term, target_term: Term) {
    let mut changed = HashMap::<TopicId, Topic>::default();
    for &Traveller { topic, index, under_way } in due {
        let is_current = |it: &Move| (it.id, it.seal) == (under_way.id, under_way.seal);
        let Some(present) = draft.topic_by_id(topic).filter(|it| it.moves.get(&index).is_some_and(is_current)) else {
            continue;
        };
        let topic = changed.entry(topic).or_insert_with(|| Topic::clone(present));
        if under_way.seal.is_some() {
            let epoch = source_term.0 as i64 + topic.epoch_bases[index as usize] + EPOCH_LEAP;
            topic.finish_move(index, epoch - target_term.0 as i64);
        } else {
            topic.moves.entry(index).and_modify(|it| it.seal = Some(draft.version() + 1));
        }
    }
    changed.values().for_each(|topic| draft.set_topic(topic));
}
