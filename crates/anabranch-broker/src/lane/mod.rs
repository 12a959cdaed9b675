//! A lane: one Raft group whose log holds the batches of every partition that is placed on it.
//!
//! Offsets are given, and producers' sequences checked, when an entry is applied. Whatever depends on a clock or on
//! the metadata is decided by the leader and travels in a command.
//!
//! This module knows nothing of topics' names or settings, of sockets or of the clock.

mod aborted;
mod backlog;
mod cleaning;
mod command;
mod copy;
mod digest;
mod epochs;
mod machine;
mod marker;
mod moving;
mod offline;
mod parcel;
mod producers;
mod rejoin;
mod replica;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anabranch_log::{Log, PartitionKey};
use anabranch_protocol::{Offset, TopicId};
use bytes::Bytes;

pub(crate) use self::aborted::Aborted;
use self::cleaning::Clean;
pub(crate) use self::cleaning::{CleaningLimits, CleaningStep};
use self::command::{Action, Append, Create, Delete, NewPartitions, Trim};
pub(crate) use self::copy::{Change, Fetched, Fingerprint, Fork, OpenTransaction, ShadowStep};
use self::digest::{Digest, Digests};
use self::machine::{Directory, LaneMachine};
pub(crate) use self::marker::{Incarnation, Marker};
pub(crate) use self::moving::{AlignStep, Passage, Role};
pub(crate) use self::offline::{HeldPartition, replay_lane};
pub(crate) use self::parcel::{Label, Order, Parcel};
pub(crate) use self::producers::{Behind, SequenceError, Standing, Verified};
pub(crate) use self::rejoin::{Cut, Haul, Parting};
pub(crate) use self::replica::Replica;
pub(crate) use self::state::{AppendError, Appended, PartitionState, Watermarks, leader_epoch};
use crate::replication::{Control, Durability, Group, GroupError, GroupOptions, ProposeError, Term};

/// What became of each batch of an entry.
pub(crate) type Outcomes = Vec<Result<Appended, AppendError>>;

pub(crate) struct Lane {
    group: Group<Outcomes>,
    directory: Arc<Directory>,
    digests: Arc<Digests>,
}

impl Lane {
    pub(crate) async fn open(options: GroupOptions) -> Result<Self, GroupError> {
        let (directory, digests) = (Arc::new(Directory::default()), Arc::new(Digests::default()));
        let machine = |log: &Log| LaneMachine::new(log.clone(), directory.clone()).sharing(digests.clone());
        let group = Group::open(options, machine).await?;
        Ok(Self { group, directory, digests })
    }

    pub(crate) fn group(&self) -> &Control {
        &self.group
    }

    pub(crate) fn log(&self) -> &Log {
        self.group.log()
    }

    pub(crate) fn serving_term(&self) -> Option<Term> {
        self.group.serving_term()
    }

    /// The replica of a partition, unless it is arriving or sealed and so must not be served.
    pub(crate) fn replica(&self, topic: TopicId, index: i32) -> Option<Arc<Replica>> {
        self.any_replica(topic, index).filter(|replica| replica.lock().is_open())
    }

    /// Each topic that has partitions here, with a version of the metadata in which it existed.
    pub(crate) fn topics(&self) -> Vec<(TopicId, u64)> {
        let directory = self.directory.read();
        directory.iter().filter_map(|(&id, replicas)| Some((id, replicas.values().next()?.lock().created_in))).collect()
    }

    /// Queues one entry that appends each of `batches`, already validated, to the partition with the matching key.
    /// `verified` has an item for each that is transactional.
    pub(crate) fn append(
        &self,
        term: Term,
        keys: Vec<PartitionKey>,
        batches: Vec<Bytes>,
        verified: Vec<Verified>,
        now_ms: i64,
        durability: Durability,
    ) -> impl Future<Output = Result<Outcomes, ProposeError>> + Send + use<> {
        let keys = keys.into_iter().map(|key| key.0).collect();
        let lens = batches.iter().map(|batch| batch.len() as u32).collect();
        let append = Append { now_ms, keys, lens, verified };
        self.group.propose(term, command::encode(Action::Append(append), batches), durability)
    }

    /// Makes those of these partitions that do not exist, as version `created_in` of the metadata asks. Each is an index
    /// and the base of its leader epoch. It does nothing if the lane has seen a later version.
    pub(crate) async fn create(
        &self,
        topics: Vec<(TopicId, Vec<(i32, i64)>)>,
        created_in: u64,
    ) -> Result<(), ProposeError> {
        let new = |(id, partitions): (TopicId, Vec<_>)| {
            let (indexes, epoch_bases) = partitions.into_iter().unzip();
            NewPartitions { topic: id.into(), indexes, epoch_bases }
        };
        let topics = topics.into_iter().map(new).collect();
        self.command(Action::Create(Create { created_in, topics })).await
    }

    pub(crate) async fn delete(&self, topics: Vec<TopicId>) -> Result<(), ProposeError> {
        self.command(Action::Delete(Delete { topics: topics.into_iter().map(Into::into).collect() })).await
    }

    /// Moves the start of each of these partitions up to its offset.
    pub(crate) async fn trim(
        &self,
        starts: Vec<(PartitionKey, Offset)>,
        durability: Durability,
    ) -> Result<(), ProposeError> {
        let (keys, offsets) = starts.into_iter().map(|(key, offset)| (key.0, offset.0)).unzip();
        self.command_with(Action::Trim(Trim { keys, offsets }), durability).await
    }

    /// Forgets the producers that have not written since `before_ms`. It costs no entry if there are none.
    pub(crate) async fn expire_producers(&self, before_ms: i64) -> Result<(), ProposeError> {
        let is_due = |replica: &Arc<Replica>| replica.lock().producers.any_idle_since(before_ms);
        let any_due = self.directory.read().values().any(|replicas| replicas.values().any(is_due));
        if any_due { self.command(Action::ExpireProducers(before_ms)).await } else { Ok(()) }
    }

    /// Has every other replica compare its offsets with this one's.
    pub(crate) async fn compare_replicas(&self, durability: Durability) -> Result<(), ProposeError> {
        let round = fastrand::u64(..);
        self.command_with(Action::Digest(Digest { round, value: None }), durability).await?;
        self.command_with(Action::Digest(self.digests.own(round).ok_or(ProposeError::NotLeader)?), durability).await
    }

    /// Closes segments and moves horizons, for compaction.
    pub(crate) async fn clean(&self, steps: Vec<CleaningStep>, now_ms: i64) -> Result<(), ProposeError> {
        self.command(Action::Clean(Clean { now_ms, steps })).await
    }

    /// Starts a checkpoint of all that is applied, and resolves once that is durable or the lane has stopped.
    pub(crate) async fn checkpoint(&self) {
        self.group.checkpoint().await;
    }

    /// Resolves once the lane has stopped, with the reason if it failed.
    pub(crate) fn closed(&self) -> impl Future<Output = Result<(), GroupError>> + Send + use<> {
        self.group.closed()
    }

    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        self.group.close().await
    }

    async fn command(&self, action: Action) -> Result<(), ProposeError> {
        self.command_with(action, Durability::Synced).await
    }

    async fn command_with(&self, action: Action, durability: Durability) -> Result<(), ProposeError> {
        let term = self.serving_term().ok_or(ProposeError::NotLeader)?;
        self.group.propose(term, command::encode(action, Vec::new()), durability).await.map(drop)
    }
}
