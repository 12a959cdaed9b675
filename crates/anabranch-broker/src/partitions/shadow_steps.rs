//! Gathers what shadow links do to many partitions into one entry for each lane.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::MutexGuard;

use super::Partition;
use crate::clock;
use crate::lane::{AppendError, Change, Lane, PartitionState, ShadowStep};
use crate::replication::{Durability, Term};

#[derive(Default)]
pub(crate) struct ShadowSteps {
    entries: Vec<LaneEntry>,
    /// For each step, in the order given, the entry that has it.
    order: Vec<usize>,
}

struct LaneEntry {
    lane: Arc<Lane>,
    term: Term,
    steps: Vec<ShadowStep>,
    batches: Vec<Bytes>,
}

impl ShadowSteps {
    pub(crate) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// `version` is the copy's generation, or for a fence the version of the metadata.
    pub(crate) fn push(&mut self, partition: &Partition, version: u64, change: Change, batches: Vec<Bytes>) {
        let Partition { lane, replica, term, .. } = partition;
        let found = self.entries.iter().position(|entry| Arc::ptr_eq(&entry.lane, lane) && entry.term == *term);
        let index = found.unwrap_or_else(|| {
            self.entries.push(LaneEntry { lane: lane.clone(), term: *term, steps: Vec::new(), batches: Vec::new() });
            self.entries.len() - 1
        });
        self.entries[index].steps.push(ShadowStep::new(replica.key, version, change, &batches));
        self.entries[index].batches.extend(batches);
        self.order.push(index);
    }

    /// Queues the entries at once, to be synced. The future gives each step's outcome, in the order given.
    pub(crate) fn submit(self) -> impl Future<Output = Vec<Result<(), AppendError>>> + Send + use<> {
        let now_ms = clock::unix_ms();
        let propose = |it: LaneEntry| it.lane.shadow(it.term, it.steps, it.batches, now_ms, Durability::Synced);
        let proposals: Vec<_> = self.entries.into_iter().map(propose).collect();
        async move {
            let mut results = Vec::with_capacity(proposals.len());
            for proposal in proposals {
                results.push(proposal.await.map(Vec::into_iter));
            }
            let outcome = |index: usize| match &mut results[index] {
                Ok(outcomes) => outcomes.next().map_or(Err(AppendError::OutOfStep), |outcome| outcome.map(drop)),
                Err(error) => Err(AppendError::from(*error)),
            };
            self.order.into_iter().map(outcome).collect()
        }
    }
}

impl Partition {
    /// Its replicated state, which stands still meanwhile.
    pub(crate) fn state(&self) -> MutexGuard<'_, PartitionState> {
        self.replica.lock()
    }

    /// Whether both write to the same replica in the same term.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.replica, &other.replica) && self.term == other.term
    }
}
