//! Pulls moving partitions into the lanes that this node leads, and switches the metadata when they are whole.
//!
//! All that go from one lane to another share a task, its calls and its entries. Only what a partition held when the
//! task first saw it is throttled, so a move ends however slow the throttle is beside the producers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use bytes::Bytes;
use foldhash::HashMap;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::chase::{Chase, Step};
use super::source::{Pull, RECONCILE_WAIT_MAX, Shipment, shipment_bytes_max};
use crate::lane::{Lane, Order, Parcel};
use crate::metadata::{Draft, Image, LaneId, Move, Topic};
use crate::node::Node;
use crate::replication::{Shortfall, Term};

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

/// A partition and its move, as one image has them.
#[derive(Clone, Copy)]
struct Traveller {
    topic: TopicId,
    index: i32,
    under_way: Move,
}

/// Names one move of one partition.
type Journey = (TopicId, i32, u64);

impl Traveller {
    fn journey(&self) -> Journey {
        (self.topic, self.index, self.under_way.id)
    }

    /// Whether the new replica is whole under the present seal, and so needs only the switch.
    fn has_arrived(&self, order: &Order) -> bool {
        order.whole_under.is_some() && order.whole_under == self.under_way.seal
    }
}

/// The partitions of one round, and what each new replica lacks.
type Wave = Vec<(Traveller, Order)>;

/// A wave has only the most urgent of a route's partitions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Throttled,
    PastBacklog,
    Sealed,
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
                let mover = Mover { node: node.clone(), route, chases: HashMap::default() };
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
        let route = Route { from, to, term: lane.serving_term()? };
        let has_room = !view.full().any(|full| image.replicas(to).contains(&full));
        let is_ready = view.leader(from).is_some() && has_room && has_its_replicas(node, route, &lane);
        (is_sealed || is_ready).then_some((!is_sealed, route))
    });
    passable.collect::<BTreeSet<_>>().into_iter().map(|(_, route)| route).collect()
}

/// Whether the new lane's replicas are in sync. As with Kafka, a move waits for each that it adds. It also waits for
/// each that it keeps, which is about to delete its old copy, unless that is down.
fn has_its_replicas(node: &Node, route: Route, lane: &Lane) -> bool {
    let (image, view, in_sync) = (node.metadata.image(), node.cluster.view(), lane.group().in_sync());
    image.replicas(route.to).iter().all(|&replica| {
        let is_excused = image.replicas(route.from).contains(&replica) && !view.is_alive(replica);
        replica == node.id || is_excused || in_sync.iter().any(|it| it.node == replica)
    })
}

struct Mover {
    node: Arc<Node>,
    route: Route,
    chases: HashMap<Journey, Chase>,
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
        let image = self.node.metadata.image();
        let _ = timeout(RECONCILE_WAIT_MAX, self.node.partitions.reconciled(image.version())).await;
        let lane = self.node.partitions.lane(self.route.to)?;
        let (wave, urgency) = self.wave(&image, &lane)?;
        let is_throttled = urgency == Urgency::Throttled;
        let (arrived, wave): (Wave, Wave) = wave.into_iter().partition(|(it, order)| it.has_arrived(order));
        let mut due: Vec<_> = arrived.into_iter().map(|(traveller, _)| (traveller, Step::Switch)).collect();

        // Even without orders it is asked, for its term.
        let Shipment { term, parcels, batches } = self.pull(&image, &wave, is_throttled).await?;
        let source_term = Term(term?);
        let mut has_advanced = false;
        if !parcels.is_empty() && self.admit(&image, &lane, batches.len(), is_throttled).await {
            has_advanced = self.receive(&lane, &wave, parcels, batches, &mut due).await?;
        }
        Some(self.carry_out(&lane, due, source_term).await? || has_advanced)
    }

    /// What to pull next, if anything.
    fn wave(&mut self, image: &Image, lane: &Lane) -> Option<(Wave, Urgency)> {
        let mut moves = image.moves();
        moves.retain(|(topic, index, it)| it.to() == self.route.to && topic.lane(*index) == Some(self.route.from));
        moves.sort_by_key(|(_, _, under_way)| (under_way.seal.is_none(), under_way.id));
        let order = |(topic, index, under_way): (&Arc<Topic>, i32, Move)| {
            let order = lane.any_replica(topic.id, index)?.order(under_way.id)?;
            // An image that is older than a seal cannot tell whether that was lifted.
            let is_informed = order.whole_under.is_none_or(|seal| seal <= image.version());
            is_informed.then_some((Traveller { topic: topic.id, index, under_way }, order))
        };
        let mut wave: Wave = moves.into_iter().filter_map(order).take(WAVE_MAX).collect();
        let known = wave.iter().filter_map(|(it, _)| Some((it.journey(), *self.chases.get(&it.journey())?)));
        self.chases = known.collect();

        let highest = wave.iter().map(|(traveller, order)| self.urgency(traveller, order)).max()?;
        wave.retain(|(traveller, order)| self.urgency(traveller, order) == highest);
        Some((wave, highest))
    }

    fn urgency(&self, traveller: &Traveller, order: &Order) -> Urgency {
        match self.chases.get(&traveller.journey()) {
            _ if traveller.under_way.seal.is_some() => Urgency::Sealed,
            Some(chase) if chase.is_past_backlog(order.from) => Urgency::PastBacklog,
            _ => Urgency::Throttled,
        }
    }

    async fn pull(&self, image: &Image, wave: &[(Traveller, Order)], is_throttled: bool) -> Option<Shipment> {
        let source = self.node.cluster.view().last_leader(self.route.from)?.node;
        let orders = wave.iter().map(|(_, order)| order.clone()).collect();
        let bytes_max = shipment_bytes_max(&self.node, is_throttled) as u64;
        let pull = Pull { lane: self.route.from.0, version: image.version(), orders, bytes_max, is_throttled };
        self.node.peers.call(source, &pull).await.ok()
    }

    /// Waits until the rates of the new lane's nodes allow `bytes`, and says whether their disks do.
    async fn admit(&self, image: &Image, lane: &Lane, bytes: usize, is_throttled: bool) -> bool {
        if is_throttled && bytes > 0 {
            tokio::join!(self.node.mesh.recovery.receiving(bytes), lane.group().await_turns(bytes));
        }
        self.node.has_room_for(self.route.to) && self.node.partitions.admits(bytes, image)
    }

    /// Gives a shipment to the new lane, and adds the steps that follow to `due`. Says whether any replica got further.
    async fn receive(
        &mut self,
        lane: &Lane,
        wave: &[(Traveller, Order)],
        parcels: Vec<Parcel>,
        batches: Bytes,
        due: &mut Vec<(Traveller, Step)>,
    ) -> Option<bool> {
        let labels: Vec<_> = parcels.iter().map(Parcel::label).collect();
        let outcomes = lane.receive(self.route.term, parcels, batches).await.ok()?;
        let by_key: HashMap<_, _> =
            wave.iter().map(|(traveller, order)| (order.key, (*traveller, order.from))).collect();
        let mut has_advanced = false;
        for (label, _) in labels.into_iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            let &(traveller, from) = by_key.get(&label.key)?;
            has_advanced |= label.through != from;
            let chase = self.chases.entry(traveller.journey()).or_insert(Chase::new(label.end));
            due.extend(chase.after(label, traveller.under_way.seal).map(|step| (traveller, step)));
        }
        Some(has_advanced)
    }

    /// Takes the steps once the new lane's replicas hold all that it has received. If they cannot, it lifts the seals
    /// instead. Says whether there was anything to do.
    async fn carry_out(&self, lane: &Lane, mut due: Vec<(Traveller, Step)>, source_term: Term) -> Option<bool> {
        let (node, route) = (&self.node, self.route);
        if !due.is_empty() && !self.is_held_by_all(lane).await? {
            due.retain(|(_, step)| *step != Step::Seal);
            due.iter_mut().for_each(|(_, step)| *step = Step::Unseal);
        }
        if due.is_empty() {
            return Some(false);
        }
        let source_term =
            node.cluster.view().last_leader(route.from).map_or(source_term, |it| it.term.max(source_term));
        node.metadata.change(|draft| advance(draft, &due, source_term, route.term)).await.ok()?;
        Some(true)
    }

    /// `None` if this node no longer leads the lane.
    async fn is_held_by_all(&self, lane: &Lane) -> Option<bool> {
        let in_sync = lane.group().in_sync().len();
        match lane.group().held_by(self.route.term, in_sync).await {
            Ok(()) => Some(has_its_replicas(&self.node, self.route, lane)),
            Err(Shortfall::TooFewInSync) => Some(false),
            Err(Shortfall::NotLeader) => None,
        }
    }
}

/// Takes each step, unless its move has changed meanwhile.
fn advance(draft: &mut Draft, due: &[(Traveller, Step)], source_term: Term, target_term: Term) {
    let mut changed = HashMap::<TopicId, Topic>::default();
    for &(Traveller { topic, index, under_way }, step) in due {
        let is_current = |it: &Move| (it.id, it.seal) == (under_way.id, under_way.seal);
        let Some(present) = draft.topic_by_id(topic).filter(|it| it.moves.get(&index).is_some_and(is_current)) else {
            continue;
        };
        let topic = changed.entry(topic).or_insert_with(|| Topic::clone(present));
        match step {
            Step::Seal => topic.seal(index, draft.version() + 1),
            Step::Unseal => topic.lift_seal(index),
            Step::Switch => {
                let epoch = source_term.0 as i64 + topic.epoch_bases[index as usize] + EPOCH_LEAP;
                topic.finish_move(index, epoch - target_term.0 as i64);
            }
        }
    }
    changed.values().for_each(|topic| draft.set_topic(topic));
}
