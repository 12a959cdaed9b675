//! Partitions that are on their way to another lane.
//!
//! **Invariant:** a partition changes its lane only under the seal of its move, and a lifted seal never returns.
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;

use anabranch_protocol::NodeId;
use prost::Message;

use super::record::Fact;
use super::{Draft, Image, LaneId, Topic};
use crate::replication::Durability;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Move {
    /// The version of the metadata in which it began.
    #[prost(uint64, tag = 1)]
    pub(crate) id: u64,
    #[prost(uint32, tag = 2)]
    to: u32,
    /// The version in which the old lane was told to take no more writes.
    #[prost(uint64, optional, tag = 3)]
    pub(crate) seal: Option<u64>,
    /// Whether a user chose where it goes.
    #[prost(bool, tag = 4)]
    pub(crate) pins: bool,
}

impl Move {
    pub(crate) fn to(&self) -> LaneId {
        LaneId(self.to)
    }
}

/// A move as Kafka tells of it.
pub(crate) struct Reassignment {
    /// Those that it will have, and then `removing`.
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) adding: Vec<NodeId>,
    pub(crate) removing: Vec<NodeId>,
}

impl Topic {
    /// The lane that partition `index` is on, or will be on after its move.
    pub(crate) fn destination(&self, index: i32) -> Option<LaneId> {
        self.moves.get(&index).map(Move::to).or(self.lane(index))
    }

    /// Whether a user chose the replicas of partition `index`.
    pub(crate) fn is_pinned(&self, index: i32) -> bool {
        self.pinned.contains(&index) || self.moves.get(&index).is_some_and(|it| it.pins)
    }

    /// Has the old lane take no more writes, from this version of the metadata on.
    pub(crate) fn seal(&mut self, index: i32, version: u64) {
        self.moves.entry(index).and_modify(|it| it.seal = Some(version));
    }

    /// Has the old lane take writes again. The epoch rises, since a coordinator must not build on what was refused.
    pub(crate) fn lift_seal(&mut self, index: i32) {
        if self.moves.get_mut(&index).and_then(|it| it.seal.take()).is_some() {
            self.epoch_bases[index as usize] += 1;
        }
    }

    pub(crate) fn cancel_move(&mut self, index: i32) -> Option<Move> {
        self.lift_seal(index);
        self.moves.remove(&index)
    }

    /// Puts partition `index` on the lane that it was moving to.
    pub(crate) fn finish_move(&mut self, index: i32, epoch_base: i64) {
        if let Some(finished) = self.moves.remove(&index) {
            (self.lanes[index as usize], self.epoch_bases[index as usize]) = (finished.to(), epoch_base);
            self.pinned.extend(finished.pins.then_some(index));
        }
    }
}

impl Image {
    /// Each partition that is moving.
    pub(crate) fn moves(&self) -> Vec<(&Arc<Topic>, i32, Move)> {
        self.topics().flat_map(|topic| topic.moves.iter().map(move |(&index, &it)| (topic, index, it))).collect()
    }

    pub(crate) fn reassignment(&self, topic: &Topic, index: i32) -> Option<Reassignment> {
        let (new, old) = (self.replicas(topic.moves.get(&index)?.to()), self.replicas(topic.lane(index)?));
        let [adding, removing] = [(new, old), (old, new)].map(|(nodes, others)| {
            let mut only_here: Vec<_> = nodes.iter().copied().filter(|node| !others.contains(node)).collect();
            only_here.sort_unstable();
            only_here
        });
        Some(Reassignment { replicas: [new, &removing].concat(), adding, removing })
    }

    /// Whether partition `index` is on a lane for cached writes.
    pub(crate) fn is_cached(&self, topic: &Topic, index: i32) -> bool {
        topic.lane(index).and_then(|lane| self.lanes().get(&lane)).is_some_and(|lane| lane.cached)
    }

    /// For a chore's command, which is only done again if it is lost. To sync one in a lane for cached writes would
    /// hold up the producers until all that they have cached is on disk.
    pub(crate) fn chore_durability(&self, lane: LaneId) -> Durability {
        if self.lanes().get(&lane).is_some_and(|lane| lane.cached) { Durability::Cached } else { Durability::Synced }
    }
}

impl Draft {
    /// Replaces a topic with a changed clone of it.
    pub(crate) fn set_topic(&mut self, topic: &Topic) {
        self.write(Fact::Topic(topic.into()));
    }

    /// Sends each of these partitions to those replicas, on a lane of the durability that `topic` asks for now. One
    /// that is there already stays. The caller then [writes](Self::set_topic) the topic.
    pub(crate) fn send(&mut self, topic: &mut Topic, targets: Vec<(i32, Vec<NodeId>)>, pins: bool) {
        let cached = topic.settings.write_caching;
        let (mut indexes, mut lists) = (Vec::new(), Vec::new());
        for (index, replicas) in targets {
            let fits = |lane| self.lanes().get(&lane).is_some_and(|it| it.cached == cached && it.replicas == replicas);
            if topic.lane(index).is_some_and(fits) {
                topic.cancel_move(index);
                topic.pinned.extend(pins.then_some(index));
            } else if let Some(under_way) = topic.moves.get_mut(&index).filter(|it| fits(it.to())) {
                under_way.pins |= pins;
            } else {
                indexes.push(index);
                lists.push(replicas);
            }
        }
        for (index, lane) in indexes.into_iter().zip(self.place(&lists, cached)) {
            let pins = topic.cancel_move(index).is_some_and(|former| former.pins) || pins;
            topic.moves.insert(index, Move { id: self.version() + 1, to: lane.0, seal: None, pins });
        }
    }
}
