//! Applies a lane's log to its partitions, and tells the log where each batch lies.
//!
//! **Invariant:** a partition's key is never given to another.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_log::{Extent, Log, PartitionKey};
use anabranch_protocol::batch::Batch;
use anabranch_protocol::{Offset, TopicId};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use prost::{Message, Oneof};

use super::aborted::StoredAborted;
use super::cleaning::Clean;
use super::command::{self, Action, Append, Create, Trim};
use super::copy::Shadow;
use super::digest::Digests;
use super::state::{PartitionState, StoredPartition};
use super::{AppendError, Behind, Outcomes, Replica};
use crate::replication::{Change, Committed, Comparison, Holding, Machine, ProposeError, Unreadable};

/// A lane's partitions, by topic and index.
pub(super) type Directory = RwLock<HashMap<TopicId, BTreeMap<i32, Arc<Replica>>>>;

const NEXT_KEY: Bytes = Bytes::from_static(b"next");
const METADATA_VERSION_KEY: Bytes = Bytes::from_static(b"version");

/// One value of a checkpoint. A field number keeps its meaning for ever.
#[derive(Message)]
struct StoredValue {
    #[prost(oneof = "Stored", tags = "1, 2, 7, 10")]
    value: Option<Stored>,
}

#[derive(Oneof)]
enum Stored {
    #[prost(uint64, tag = 1)]
    NextKey(u64),
    #[prost(message, boxed, tag = 2)]
    Partition(Box<StoredPartition>),
    /// Its key is its partition's and then its marker's offset, so it is restored in order, after its partition.
    #[prost(message, tag = 7)]
    Aborted(StoredAborted),
    #[prost(uint64, tag = 10)]
    MetadataVersion(u64),
}

fn encode(value: Stored) -> Bytes {
    StoredValue { value: Some(value) }.encode_to_vec().into()
}

fn aborted_changes(replica: &Replica) -> impl Iterator<Item = Change> + use<> {
    let key = replica.key.0;
    let changes = replica.lock().aborted.changes(key);
    changes.into_iter().map(move |(marker, stored)| {
        ([key.to_be_bytes(), marker.0.to_be_bytes()].concat().into(), stored.map(Stored::Aborted).map(encode))
    })
}

pub(super) struct LaneMachine {
    pub(super) log: Log,
    pub(super) directory: Arc<Directory>,
    pub(super) replicas: HashMap<PartitionKey, Arc<Replica>>,
    next_key: u64,
    /// The latest on which a command was decided.
    pub(super) metadata_version: u64,
    pub(super) changed: HashSet<PartitionKey>,
    /// The aborted transactions of deleted partitions, which the next checkpoint must delete too.
    orphans: Vec<Change>,
    digests: Arc<Digests>,
}

impl LaneMachine {
    pub(super) fn new(log: Log, directory: Arc<Directory>) -> Self {
        let (replicas, changed, orphans) = Default::default();
        Self { log, directory, replicas, next_key: 0, metadata_version: 0, changed, orphans, digests: Arc::default() }
    }

    pub(super) fn sharing(self, digests: Arc<Digests>) -> Self {
        Self { digests, ..self }
    }

    fn append(&mut self, append: Append, mut entry: Committed) -> Result<Outcomes, Unreadable> {
        let mut outcomes = Vec::with_capacity(append.keys.len());
        let mut verifications = append.verified.into_iter();
        for (key, len) in append.keys.into_iter().map(PartitionKey).zip(append.lens) {
            let batch = Batch::parse(entry.payload.take(len as usize)?).map_err(|it| Unreadable(it.to_string()))?;
            let verified = batch.is_transactional().then(|| verifications.next()).flatten().unwrap_or_default();
            let place = entry.place;
            entry.place = place.advanced(len as usize);
            self.replicas.get(&key).inspect(|replica| replica.backlog.remove(entry.term, len as usize));
            if verified.behind.is_some_and(|behind| !self.takes_records(behind)) {
                outcomes.push(Err(ProposeError::NotLeader.into()));
                continue;
            }
            let Some(replica) = self.open(key).cloned() else {
                outcomes.push(Err(AppendError::Deleted));
                continue;
            };
            // The lock is held until the log knows the batch, so a reader that sees the new end can find it.
            let mut state = replica.lock();
            let outcome = state.append(&batch, verified, entry.term, append.now_ms);
            if let Some(appended) = outcome.ok().filter(|appended| !appended.is_retry) {
                let extent = Extent {
                    base_offset: appended.base_offset.0,
                    last_offset_delta: batch.last_offset_delta(),
                    leader_epoch: state.leader_epoch(entry.term).0,
                    // Retention would take a batch that has no time for an ancient one.
                    max_timestamp: if batch.max_timestamp() < 0 { append.now_ms } else { batch.max_timestamp() },
                    place,
                    len,
                };
                self.log.record([(key, extent)]);
                drop(state);
                self.changed.insert(key);
                replica.wake();
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    fn takes_records(&self, Behind { key, epoch_base }: Behind) -> bool {
        self.open(PartitionKey(key)).is_some_and(|replica| replica.lock().epoch_base == epoch_base)
    }

    fn shadow(&mut self, shadow: Shadow, mut entry: Committed) -> Result<Outcomes, Unreadable> {
        let mut outcomes = Vec::with_capacity(shadow.steps.len());
        for step in shadow.steps {
            let replica = self.open(PartitionKey(step.key)).cloned();
            outcomes.push(step.apply(replica.as_deref(), &self.log, &mut entry, shadow.now_ms)?);
            self.changed.extend(replica.map(|replica| replica.key));
        }
        Ok(outcomes)
    }

    fn create(&mut self, create: Create) {
        if !self.heeds(create.created_in) {
            return;
        }
        for new in create.topics {
            let topic = new.topic.get();
            for (index, epoch_base) in new.indexes.into_iter().zip(new.epoch_bases) {
                if self.directory.read().get(&topic).is_none_or(|replicas| !replicas.contains_key(&index)) {
                    self.add(PartitionState::new(topic, index, create.created_in, epoch_base));
                }
            }
        }
    }

    /// Under a new key.
    pub(super) fn add(&mut self, state: PartitionState) -> Arc<Replica> {
        let key = PartitionKey(self.next_key);
        self.next_key += 1;
        self.changed.insert(key);
        self.insert(key, state)
    }

    fn insert(&mut self, key: PartitionKey, state: PartitionState) -> Arc<Replica> {
        let (topic, index) = (state.topic, state.index);
        let replica = Arc::new(Replica::new(key, state));
        self.directory.write().entry(topic).or_default().insert(index, replica.clone());
        self.replicas.insert(key, replica.clone());
        replica
    }

    fn delete(&mut self, topic: TopicId) {
        let replicas = self.directory.write().remove(&topic);
        replicas.unwrap_or_default().values().for_each(|replica| self.discard(replica));
    }

    /// For a replica that has been taken out of the directory.
    pub(super) fn discard(&mut self, replica: &Replica) {
        self.replicas.remove(&replica.key);
        self.log.remove(replica.key);
        self.changed.insert(replica.key);
        replica.delete();
        replica.lock().forget_aborted(Offset(i64::MAX));
        self.orphans.extend(aborted_changes(replica));
    }

    fn trim(&mut self, trim: Trim) {
        for (key, offset) in trim.keys.into_iter().map(PartitionKey).zip(trim.offsets) {
            let Some(replica) = self.open(key).cloned() else { continue };
            let mut state = replica.lock();
            state.trim(Offset(offset));
            self.log.trim(key, state.watermarks.start.0);
            drop(state);
            self.changed.insert(key);
            replica.wake();
        }
    }

    fn clean(&mut self, clean: Clean) {
        for step in clean.steps {
            let Some(replica) = self.open(PartitionKey(step.key)).cloned() else { continue };
            replica.lock().clean(step, clean.now_ms);
            self.forget_compacted(&replica);
            self.changed.insert(replica.key);
        }
    }

    fn forget_compacted(&self, replica: &Replica) {
        let compacted_below = Offset(self.log.compacted(replica.key).below_offset);
        replica.lock().forget_compacted(compacted_below);
    }

    fn expire_producers(&mut self, before_ms: i64) {
        for (&key, replica) in &self.replicas {
            let producers = &mut replica.lock().producers;
            if producers.any_idle_since(before_ms) {
                producers.expire(before_ms);
                self.changed.insert(key);
            }
        }
    }
}

impl Machine for LaneMachine {
    type Outcome = Outcomes;

    fn restore(&mut self, value: Bytes) -> Result<(), Unreadable> {
        match StoredValue::decode(value)?.value {
            Some(Stored::NextKey(key)) => self.next_key = key,
            Some(Stored::MetadataVersion(version)) => self.metadata_version = version,
            Some(Stored::Partition(stored)) => {
                let (key, state) = PartitionState::load(*stored);
                self.insert(key, state);
            }
            Some(Stored::Aborted(stored)) => {
                let orphan = || Unreadable("a lane's checkpoint holds a transaction without its partition".into());
                let replica = self.replicas.get(&PartitionKey(stored.key)).ok_or_else(orphan)?;
                replica.lock().aborted.restore(stored);
                self.forget_compacted(replica);
            }
            None => return Err(Unreadable("a lane's checkpoint holds a value of an unknown kind".into())),
        }
        Ok(())
    }

    fn replace(&mut self, values: Vec<Bytes>) -> Result<(), Unreadable> {
        let mut new = Self::new(self.log.clone(), Arc::default());
        values.into_iter().try_for_each(|value| new.restore(value))?;
        // Requests hold on to replicas, so one that stays takes its new state in place.
        let mut directory = std::mem::take(&mut *new.directory.write());
        for replica in directory.values_mut().flat_map(BTreeMap::values_mut) {
            if let Some(kept) = self.replicas.remove(&replica.key) {
                kept.take_state_of(replica);
                new.replicas.insert(kept.key, kept.clone());
                *replica = kept;
            }
        }
        *self.directory.write() = directory;
        self.replicas.values().for_each(|gone| gone.delete());
        (new.directory, new.digests) = (self.directory.clone(), self.digests.clone());
        *self = new;
        Ok(())
    }

    fn holdings(&self, values: Vec<Bytes>) -> Result<Vec<Holding>, Unreadable> {
        let mut holdings = Vec::new();
        for value in values {
            if let Some(Stored::Partition(stored)) = StoredValue::decode(value)?.value {
                let (key, state) = PartitionState::load(*stored);
                holdings.push(state.holding(key));
            }
        }
        Ok(holdings)
    }

    fn holding(&self, key: PartitionKey) -> Option<Holding> {
        self.replicas.get(&key).map(|replica| replica.lock().holding(key))
    }

    fn comparison(&self) -> Option<Comparison> {
        self.digests.comparison()
    }

    fn apply(&mut self, mut entry: Committed) -> Result<Outcomes, Unreadable> {
        let (action, len) = command::decode(&mut entry.payload)?;
        entry.place = entry.place.advanced(len);
        match action {
            Action::Append(append) => return self.append(append, entry),
            Action::Shadow(shadow) => return self.shadow(shadow, entry),
            Action::Receive(receive) => return self.receive(receive, entry),
            Action::Align(align) => self.align(align),
            Action::Create(create) => self.create(create),
            Action::Delete(delete) => delete.topics.into_iter().for_each(|topic| self.delete(topic.get())),
            Action::Trim(trim) => self.trim(trim),
            Action::Clean(clean) => self.clean(clean),
            Action::Digest(digest) => self.digests.apply(digest, self.replicas.values()),
            Action::ExpireProducers(before_ms) => self.expire_producers(before_ms),
        }
        Ok(Vec::new())
    }

    fn changes(&mut self) -> Vec<Change> {
        let mut aborted = std::mem::take(&mut self.orphans);
        aborted.extend(self.changed.iter().filter_map(|key| self.replicas.get(key)).flat_map(|it| aborted_changes(it)));
        let partitions = self.changed.drain().map(|key| {
            let stored = self.replicas.get(&key).map(|replica| Stored::Partition(replica.lock().store(key).into()));
            (Bytes::copy_from_slice(&key.0.to_be_bytes()), stored.map(encode))
        });
        let next_key = (NEXT_KEY, Some(encode(Stored::NextKey(self.next_key))));
        let version = (METADATA_VERSION_KEY, Some(encode(Stored::MetadataVersion(self.metadata_version))));
        partitions.chain(aborted).chain([next_key, version]).collect()
    }
}
