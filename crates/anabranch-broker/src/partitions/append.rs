//! Gathers batches for many partitions into one entry for each lane, so that cost follows requests, not partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anabranch_log::PartitionKey;
use anabranch_protocol::batch::Batch;
use bytes::Bytes;

use super::Partition;
use crate::config::{Settings, TopicSettings};
use crate::lane::{AppendError, Lane, Outcomes, Verified};
use crate::replication::{Durability, Term};

#[derive(Default)]
pub(crate) struct Appends {
    entries: Vec<LaneEntry>,
    /// For each batch, in the order given, the entry that has it.
    order: Vec<usize>,
}

struct LaneEntry {
    lane: Arc<Lane>,
    term: Term,
    keys: Vec<PartitionKey>,
    batches: Vec<Bytes>,
    verified: Vec<Verified>,
    durability: Durability,
}

impl Appends {
    pub(crate) fn push(&mut self, partition: &Partition, batch: Bytes, durability: Durability) {
        self.push_verified(partition, batch, durability, None);
    }

    /// A transactional batch that is no marker must be `verified`, and no other may be.
    pub(crate) fn push_verified(
        &mut self,
        partition: &Partition,
        batch: Bytes,
        durability: Durability,
        verified: Option<Verified>,
    ) {
        let Partition { lane, replica, term } = partition;
        let found = self.entries.iter().position(|entry| Arc::ptr_eq(&entry.lane, lane) && entry.term == *term);
        let index = found.unwrap_or_else(|| {
            let (keys, batches, verified) = Default::default();
            self.entries.push(LaneEntry { lane: lane.clone(), term: *term, keys, batches, verified, durability });
            self.entries.len() - 1
        });
        let entry = &mut self.entries[index];
        entry.keys.push(replica.key);
        entry.batches.push(batch);
        entry.verified.extend(verified);
        if durability == Durability::Synced {
            entry.durability = durability;
        }
        self.order.push(index);
    }

    /// Queues the entries at once. The future gives each batch's outcome, in the order in which they were pushed.
    pub(crate) fn submit(self, now_ms: i64) -> impl Future<Output = Outcomes> + Send + use<> {
        let propose = |entry: LaneEntry| {
            entry.lane.append(entry.term, entry.keys, entry.batches, entry.verified, now_ms, entry.durability)
        };
        let proposals: Vec<_> = self.entries.into_iter().map(propose).collect();
        async move {
            let mut results = Vec::with_capacity(proposals.len());
            for proposal in proposals {
                results.push(proposal.await.map(Vec::into_iter));
            }
            let outcome = |index: usize| match &mut results[index] {
                Ok(outcomes) => outcomes.next(),
                Err(error) => Some(Err(AppendError::from(*error))),
            };
            self.order.into_iter().filter_map(outcome).collect()
        }
    }
}

impl Partition {
    /// Whether `batch` must be synced before it is acknowledged.
    pub(crate) fn durability(&self, batch: &Batch, topic: &TopicSettings, node: &Settings) -> Durability {
        // An open transaction outlasts a loss of power, and could then be committed without what was only cached.
        if batch.is_transactional() {
            return Durability::Synced;
        }
        // The log's timer is all that syncs a cached write, so a shorter `flush.ms` is met by syncing at once.
        if !topic.write_caching || (topic.flush_ms as u64) < node.write_caching_sync_interval_ms {
            return Durability::Synced;
        }
        let (unsynced, records) = (&self.replica.unsynced_records, batch.record_count());
        if unsynced.fetch_add(records.into(), Ordering::Relaxed) < topic.flush_messages - i64::from(records) {
            return Durability::Cached;
        }
        unsynced.store(0, Ordering::Relaxed);
        Durability::Synced
    }
}
