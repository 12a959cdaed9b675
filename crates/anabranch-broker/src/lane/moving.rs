//! A partition on its way from one lane to another: the commands by which it leaves one and arrives in the other.
//!
//! **Invariant:** a replica that arrives, or is sealed, takes no writes and is not served.
//! **Invariant:** a replica that has arrived whole takes only a parcel that was ordered since.
//! **Invariant:** a command that was decided on an older version of the metadata than the lane has seen does nothing.
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;

use anabranch_log::{Extent, PartitionKey};
use anabranch_protocol::batch::Batch;
use anabranch_protocol::{Offset, TopicId};
use bytes::Bytes;
use prost::Message;

use super::command::{self, Action};
use super::machine::LaneMachine;
use super::parcel::{Parcel, Whole};
use super::{AppendError, Appended, Lane, Outcomes, PartitionState, Replica};
use crate::replication::{Committed, Durability, ProposeError, Term, Unreadable};
use crate::stored::StoredTopicId;

/// A replica's part in a move. While it has one, its horizon of compaction stands still.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Passage {
    #[prost(uint64, tag = 1)]
    pub(crate) move_id: u64,
    /// Whether this is the new replica.
    #[prost(bool, tag = 2)]
    pub(crate) arrives: bool,
    /// Set once the old replica has taken its last write.
    #[prost(uint64, optional, tag = 3)]
    pub(crate) seal: Option<u64>,
}

/// The command that brings replicas to what one version of the metadata says of them.
#[derive(Message)]
pub(super) struct Align {
    #[prost(uint64, tag = 1)]
    version: u64,
    #[prost(message, repeated, tag = 2)]
    steps: Vec<AlignStep>,
}

#[derive(Message)]
pub(crate) struct AlignStep {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: StoredTopicId,
    #[prost(int32, tag = 2)]
    pub(crate) index: i32,
    /// None if the lane should not have the partition.
    #[prost(message, optional, tag = 3)]
    pub(crate) role: Option<Role>,
}

/// What a replica is to its partition.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Role {
    #[prost(sint64, tag = 1)]
    pub(crate) epoch_base: i64,
    #[prost(message, optional, tag = 2)]
    pub(crate) passage: Option<Passage>,
}

/// The command that adds to replicas that arrive. Each parcel has an outcome, and its batches follow those before.
#[derive(Message)]
pub(super) struct Receive {
    #[prost(message, repeated, tag = 1)]
    parcels: Vec<Parcel>,
}

impl PartitionState {
    pub(super) fn is_open(&self) -> bool {
        self.passage.is_none_or(|passage| !passage.arrives && passage.seal.is_none())
    }

    fn arrives(&self) -> bool {
        self.passage.is_some_and(|passage| passage.arrives)
    }

    /// Whether there is nothing to do to give it `role`.
    pub(crate) fn has_role(&self, role: Role) -> bool {
        self.passage == role.passage && (self.arrives() || self.epoch_base >= role.epoch_base)
    }

    /// For any role but that of a replica that arrives.
    fn take_role(&mut self, role: Role) {
        self.epoch_base = if self.arrives() { role.epoch_base } else { role.epoch_base.max(self.epoch_base) };
        (self.passage, self.provenance, self.whole_under) = (role.passage, None, None);
    }

    /// Whether it is as it was when `parcel` was ordered.
    fn expects(&self, parcel: &Parcel) -> bool {
        self.arrives() && self.watermarks.end.0 == parcel.from && self.whole_under == parcel.whole_under
    }

    fn adopt(&mut self, whole: Whole) {
        let (_, mut state) = Self::load(whole.partition);
        (state.created_in, state.passage) = (self.created_in, self.passage);
        (state.provenance, state.whole_under) = (self.provenance, Some(whole.seal));
        // What the old replica has compacted since it was read, this one has not.
        state.cleaning.forget_marks();
        state.aborted = std::mem::take(&mut self.aborted);
        state.aborted.catch_up_with(whole.aborted);
        *self = state;
    }
}

impl LaneMachine {
    /// The replica with this key, if it takes writes.
    pub(super) fn open(&self, key: PartitionKey) -> Option<&Arc<Replica>> {
        self.replicas.get(&key).filter(|replica| replica.lock().is_open())
    }

    /// Whether a command that was decided on this version of the metadata counts.
    pub(super) fn heeds(&mut self, version: u64) -> bool {
        self.metadata_version = self.metadata_version.max(version);
        self.metadata_version == version
    }

    pub(super) fn align(&mut self, Align { version, steps }: Align) {
        if !self.heeds(version) {
            return;
        }
        for AlignStep { topic, index, role } in steps {
            let topic = topic.get();
            let present = self.directory.read().get(&topic).and_then(|replicas| replicas.get(&index)).cloned();
            match (role, present) {
                (Some(role), Some(replica)) if replica.lock().has_role(role) => {}
                (Some(Role { passage: Some(passage), .. }), _) if passage.arrives => {
                    self.begin_arrival(topic, index, passage);
                }
                (Some(role), Some(replica)) => {
                    replica.lock().take_role(role);
                    self.changed.insert(replica.key);
                    replica.wake();
                }
                (Some(_), None) => {}
                (None, _) => self.remove(topic, index),
            }
        }
    }

    pub(super) fn receive(&mut self, receive: Receive, mut entry: Committed) -> Result<Outcomes, Unreadable> {
        let mut outcomes = Vec::with_capacity(receive.parcels.len());
        for parcel in receive.parcels {
            let mut extents = Vec::with_capacity(parcel.lens.len());
            for (&len, &max_timestamp) in parcel.lens.iter().zip(&parcel.max_timestamps) {
                let batch = Batch::parse(entry.payload.take(len as usize)?).map_err(|it| Unreadable(it.to_string()))?;
                let (base_offset, leader_epoch) = (batch.base_offset().0, batch.leader_epoch().0);
                let (last_offset_delta, place) = (batch.last_offset_delta(), entry.place);
                extents.push(Extent { base_offset, last_offset_delta, leader_epoch, max_timestamp, place, len });
                entry.place = place.advanced(len as usize);
            }
            outcomes.push(self.unpack(parcel, extents).ok_or(AppendError::OutOfStep));
        }
        Ok(outcomes)
    }

    /// `None` if the parcel does not continue a replica that arrives.
    fn unpack(&mut self, parcel: Parcel, extents: Vec<Extent>) -> Option<Appended> {
        let mut replica = self.replicas.get(&PartitionKey(parcel.key))?.clone();
        let state = replica.lock();
        let passage = state.passage.filter(|_| state.expects(&parcel))?;
        let (topic, index) = (state.topic, state.index);
        drop(state);
        if parcel.is_anew {
            replica = self.begin_arrival(topic, index, passage);
        } else if extents.first().is_some_and(|first| first.base_offset < parcel.from) {
            return None;
        }
        let mut state = replica.lock();
        self.log.record(extents.into_iter().map(|extent| (replica.key, extent)));
        state.watermarks.end = Offset(parcel.through);
        (state.provenance, state.whole_under) = (Some(parcel.provenance), None);
        if let Some(whole) = parcel.whole {
            state.adopt(whole);
        }
        state.trim(Offset(parcel.start));
        let start = state.watermarks.start;
        self.log.trim(replica.key, start.0);
        self.changed.insert(replica.key);
        Some(Appended { base_offset: Offset(parcel.through), append_time_ms: None, start, is_retry: false })
    }

    /// Makes an empty replica, in place of any that the lane has.
    fn begin_arrival(&mut self, topic: TopicId, index: i32, passage: Passage) -> Arc<Replica> {
        self.remove(topic, index);
        let mut state = PartitionState::new(topic, index, self.metadata_version, 0);
        state.passage = Some(passage);
        self.add(state)
    }

    fn remove(&mut self, topic: TopicId, index: i32) {
        let mut directory = self.directory.write();
        let replica = directory.get_mut(&topic).and_then(|replicas| replicas.remove(&index));
        if directory.get(&topic).is_some_and(|replicas| replicas.is_empty()) {
            directory.remove(&topic);
        }
        drop(directory);
        if let Some(replica) = replica {
            self.discard(&replica);
        }
    }
}

impl Lane {
    /// The replica of a partition even if it must not be served.
    pub(crate) fn any_replica(&self, topic: TopicId, index: i32) -> Option<Arc<Replica>> {
        self.directory.read().get(&topic)?.get(&index).cloned()
    }

    /// The partitions of `topic` that have a replica here, of whatever role.
    pub(crate) fn indexes(&self, topic: TopicId) -> Vec<i32> {
        self.directory.read().get(&topic).map(|replicas| replicas.keys().copied().collect()).unwrap_or_default()
    }

    pub(crate) async fn align(&self, steps: Vec<AlignStep>, version: u64) -> Result<(), ProposeError> {
        self.command(Action::Align(Align { version, steps })).await
    }

    /// Adds `parcels` to the replicas that they were ordered for, and syncs.
    pub(crate) async fn receive(
        &self,
        term: Term,
        parcels: Vec<Parcel>,
        batches: Bytes,
    ) -> Result<Outcomes, ProposeError> {
        let batches = if batches.is_empty() { Vec::new() } else { vec![batches] };
        let payload = command::encode(Action::Receive(Receive { parcels }), batches);
        self.group.propose(term, payload, Durability::Synced).await
    }
}
