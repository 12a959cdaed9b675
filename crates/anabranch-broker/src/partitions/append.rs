//! Gathers batches for many partitions into one entry for each lane, so that cost follows requests, not partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::batch::Batch;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::Partition;
use crate::lane::{AppendError, Lane, Outcomes, Replica, Verified};
use crate::metadata::{Image, Topic};
use crate::replication::{Durability, ProposeError, Term};

/// Producers wait while a partition has this much queued, which bounds how long it holds up the others of its lane.
const BACKLOG_BYTES_MAX: usize = 32 << 20;
/// A batch that is refused shortens the backlog without a notice.
const BACKLOG_LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// An entry of this size gives way while the lane's next write is long already, for a limited time.
const BULK_BYTES_MIN: usize = 64 << 10;
const NEXT_WRITE_BYTES_MAX: usize = 512 << 10;
/// For all lanes of a request together.
const GIVING_WAY_MAX: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Appends {
    entries: Vec<LaneEntry>,
    /// For each batch, in the order given, the entry that has it.
    order: Vec<usize>,
}

struct LaneEntry {
    lane: Arc<Lane>,
    term: Term,
    /// For each batch, its partition and its size.
    replicas: Vec<(Arc<Replica>, usize)>,
    batches: Vec<Bytes>,
    verified: Vec<Verified>,
    durability: Durability,
}

impl Appends {
    pub(crate) fn push(&mut self, partition: &Partition, batch: Bytes, durability: Durability) {
        self.push_verified(partition, batch, durability, None);
    }

    /// A transactional batch must be `verified`, and no other may be.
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
            let (replicas, batches, verified) = Default::default();
            self.entries.push(LaneEntry { lane: lane.clone(), term: *term, replicas, batches, verified, durability });
            self.entries.len() - 1
        });
        let entry = &mut self.entries[index];
        entry.replicas.push((replica.clone(), batch.len()));
        entry.batches.push(batch);
        entry.verified.extend(verified);
        if durability == Durability::Synced {
            entry.durability = durability;
        }
        self.order.push(index);
    }

    /// Keeps a flood in its clients' sockets, where a small write to its lane need not wait behind it. Entries that are
    /// synced do not give way, since it takes many to share the cost of a sync.
    pub(crate) async fn give_way(&self) {
        let is_bulk = |entry: &&LaneEntry| entry.batches.iter().map(Bytes::len).sum::<usize>() >= BULK_BYTES_MIN;
        let mut deadline = None;
        for entry in self.entries.iter().filter(|entry| entry.durability == Durability::Cached).filter(is_bulk) {
            if entry.lane.log().waiting_bytes() >= NEXT_WRITE_BYTES_MAX {
                let short = entry.lane.group().until_waiting_below(NEXT_WRITE_BYTES_MAX);
                let until = *deadline.get_or_insert_with(|| Instant::now() + GIVING_WAY_MAX);
                let _ = Box::pin(timeout_at(until, short)).await;
            }
        }
    }

    /// Queues the entries at once. The future gives each batch's outcome, in the order in which they were pushed.
    pub(crate) fn submit(self, now_ms: i64) -> impl Future<Output = Outcomes> + Send + use<> {
        let proposals: Vec<_> = self.entries.into_iter().map(|entry| entry.propose(now_ms)).collect();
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

impl LaneEntry {
    fn propose(self, now_ms: i64) -> impl Future<Output = Result<Outcomes, ProposeError>> + Send + use<> {
        let Self { lane, term, replicas, batches, verified, durability } = self;
        replicas.iter().for_each(|(replica, bytes)| replica.backlog.add(term, *bytes));
        let keys = replicas.iter().map(|(replica, _)| replica.key).collect();
        let mut proposal = Box::pin(lane.append(term, keys, batches, verified, now_ms, durability));
        let Some(outcome) = (&mut proposal).now_or_never() else { return Either::Left(proposal) };
        if outcome.is_err() {
            replicas.iter().for_each(|(replica, bytes)| replica.backlog.remove(term, *bytes));
        }
        Either::Right(ready(outcome))
    }
}

impl Partition {
    /// Resolves once the partition has room in its lane's queue.
    pub(crate) async fn await_room(&self, deadline: Instant) -> Result<(), ErrorCode> {
        while self.replica.backlog.bytes(self.term) >= BACKLOG_BYTES_MAX {
            if self.lane.serving_term() != Some(self.term) {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            if Instant::now() >= deadline {
                return Err(ErrorCode::REQUEST_TIMED_OUT);
            }
            let waiter = Arc::new(Notify::new());
            self.notify_on_change(self.watermarks(), &waiter);
            let _ = timeout(BACKLOG_LOOK_INTERVAL, waiter.notified()).await;
        }
        Ok(())
    }

    /// Whether `batch` must be synced before it is acknowledged.
    pub(crate) fn durability(&self, batch: &Batch, image: &Image, topic: &Topic, index: i32) -> Durability {
        // A topic that has just asked for caching is still on lanes whose replicas are trusted to forget nothing.
        if !image.is_cached(topic, index) {
            return Durability::Synced;
        }
        let (topic, node) = (&topic.settings, image.settings());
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

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::mpsc;

    use anabranch_log::{Options, SimulatedDisk};
    use anabranch_protocol::batch::BatchBuilder;
    use anabranch_protocol::{Compression, NodeId, TopicId, Uuid};

    use super::*;
    use crate::raft_id::RaftId;
    use crate::replication::GroupOptions;

    /// Only a hang takes this long.
    const PATIENCE: Duration = Duration::from_secs(60);

    async fn partition() -> Partition {
        let (id, topic) = (RaftId { node: NodeId(0), directory: 1 }, TopicId(Uuid::from_u128(1)));
        let log = Options { ballast_bytes: 0, ..Options::default() };
        let lane = Lane::open(GroupOptions::lone(id, Arc::new(SimulatedDisk::new(0)), log)).await.unwrap();
        lane.create(vec![(topic, vec![(0, -1)])], 1).await.unwrap();
        Partition::led(Arc::new(lane), topic, 0).unwrap()
    }

    fn write(partition: &Partition, bytes: usize, durability: Durability) -> Appends {
        let (mut builder, mut appends, value) = (BatchBuilder::new(), Appends::default(), vec![0; bytes]);
        builder.push(1000, None, Some(&value), &[]);
        appends.push(partition, builder.finish(Compression::None, None).unwrap().freeze().into_bytes(), durability);
        appends
    }

    /// Returns once the log's writer has done all that was queued. It then stands still until the sender is dropped.
    fn hold_writer(lane: &Lane) -> mpsc::Sender<()> {
        let ((arrive, arrived), (hold, held)) = (mpsc::channel(), mpsc::channel::<()>());
        let stand_still = move |_| {
            arrive.send(()).unwrap();
            held.recv().unwrap_err();
        };
        lane.log().append(Vec::new(), stand_still).unwrap();
        arrived.recv_timeout(PATIENCE).unwrap();
        hold
    }

    /// The runtime has one thread, so no timer fires except at an `await`.
    #[tokio::test]
    async fn only_a_cached_bulk_write_gives_way_to_a_long_queue_until_that_is_written_or_its_time_is_up() {
        let partition = partition().await;
        let gives_way = |bytes, durability| write(&partition, bytes, durability).give_way().now_or_never().is_none();
        let hold = hold_writer(&partition.lane);
        assert!(!gives_way(BULK_BYTES_MIN, Durability::Cached));

        let _flood = write(&partition, NEXT_WRITE_BYTES_MAX, Durability::Cached).submit(0);
        let queued = async {
            while partition.lane.log().waiting_bytes() < NEXT_WRITE_BYTES_MAX {
                tokio::task::yield_now().await;
            }
        };
        timeout(PATIENCE, queued).await.unwrap();
        assert!(gives_way(BULK_BYTES_MIN, Durability::Cached));
        assert!(!gives_way(BULK_BYTES_MIN / 2, Durability::Cached));
        assert!(!gives_way(BULK_BYTES_MIN, Durability::Synced));

        let bulk = write(&partition, BULK_BYTES_MIN, Durability::Cached);
        timeout(PATIENCE, bulk.give_way()).await.expect("it waits for as long as the writer stands still");

        let mut waiting = pin!(bulk.give_way());
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(hold);
        let _hold = hold_writer(&partition.lane);
        assert!(waiting.now_or_never().is_some());
    }
}
