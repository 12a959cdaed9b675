//! All queues of a consumer, who waits for them, and what gives way at the memory limit.
//!
//! This is all that the actor and the readers share. They lock it once or twice for a chunk, never for a record, and
//! nobody waits or decompresses while holding it.
//!
//! **Invariant:** a queue with work is listed in `ready`, and every reader that could take it has been woken.
//! **Invariant:** data is dropped only for a reader that has nothing to read, and only from stalled partitions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::budget::Budget;
use super::config::ConsumerConfig;
use super::lease::{Lease, Signals, Term};
use super::queue::{Queue, STALLED_AFTER, Work};
use super::{ConsumeError, ConsumerCounters, NotAssigned, PartitionStatus};
use crate::TopicPartition;

/// Errors that nobody reads are dropped beyond this number, the oldest first. All are logged.
const NOTICES_MAX: usize = 10_000;

/// Names one ownership of a partition. A partition that comes back gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReaderId(u64);

/// What a stream of partitions yields.
pub(super) type Opening = Result<(QueueId, TopicPartition), ConsumeError>;

#[derive(Debug)]
pub(super) struct Queues {
    queues: BTreeMap<QueueId, Queue>,
    /// Leaves out those that are being revoked.
    by_partition: BTreeMap<TopicPartition, QueueId>,
    ready: VecDeque<QueueId>,
    unopened: VecDeque<QueueId>,
    /// Errors that belong to no one partition.
    notices: VecDeque<ConsumeError>,
    merged_waiters: BTreeMap<ReaderId, Waker>,
    opening_waiters: BTreeMap<ReaderId, Waker>,
    merged_read_at: Option<Instant>,
    ids: u64,

    pub(super) budget: Arc<Budget>,
    pub(super) signals: Arc<Signals>,
    pub(super) counters: ConsumerCounters,
    /// A fetch waits for memory, so the actor must hear of each run that is finished and each reader that runs dry.
    pub(super) is_short_of_memory: bool,
    /// Set with each wake-up of the actor, for the reader that caused it.
    pub(super) woke_actor: bool,
    /// Spillover was dropped since a merged stream last looked.
    has_evicted: bool,
    queue_bytes_max: usize,
    reports_ends: bool,
    /// Every partition has a stop, and no more partitions are expected.
    is_bounded: bool,
    is_closed: bool,
}

impl Queues {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        Self {
            queues: BTreeMap::new(),
            by_partition: BTreeMap::new(),
            ready: VecDeque::new(),
            unopened: VecDeque::new(),
            notices: VecDeque::new(),
            merged_waiters: BTreeMap::new(),
            opening_waiters: BTreeMap::new(),
            merged_read_at: None,
            ids: 0,
            budget: Budget::new(config.memory_bytes_max),
            signals: Arc::new(Signals::new(config.commit_after)),
            counters: ConsumerCounters::default(),
            is_short_of_memory: false,
            woke_actor: false,
            has_evicted: false,
            queue_bytes_max: config.queue_bytes_max,
            reports_ends: config.reports_ends,
            is_bounded: false,
            is_closed: false,
        }
    }

    pub(super) fn get(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id)
    }

    /// Follow a change that may give readers work with [`Self::offer`].
    pub(super) fn get_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.queues.get_mut(&id)
    }

    pub(super) fn open(&mut self, partition: &TopicPartition, now: Instant) -> QueueId {
        self.ids += 1;
        let id = QueueId(self.ids);
        self.queues.insert(id, Queue::new(Lease::new(partition.clone(), Term::Open, self.signals.clone()), now));
        self.by_partition.insert(partition.clone(), id);
        self.unopened.push_back(id);
        wake_all(&mut self.opening_waiters);
        id
    }

    /// Ends the partition's stream and drops its buffers. Its marks count until it is [removed](Self::remove).
    pub(super) fn revoke(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.revoke();
        self.by_partition.remove(&queue.lease.partition);
        self.offer(id);
    }

    pub(super) fn remove(&mut self, id: QueueId) -> Option<Queue> {
        let queue = self.queues.remove(&id)?;
        queue.lease.set(Term::Released);
        // Only readers take ids off these lists, and there may be none.
        for list in [&mut self.ready, &mut self.unopened] {
            if list.len() > 2 * self.queues.len() {
                list.retain(|id| self.queues.contains_key(id));
            }
        }
        Some(queue)
    }

    /// Tells readers that the queue has changed.
    pub(super) fn offer(&mut self, id: QueueId) {
        self.list(id, false);
    }

    fn list(&mut self, id: QueueId, first: bool) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let has_work = queue.has_work(self.reports_ends);
        if let Some(waker) = queue.waker.take_if(|_| has_work || queue.lease.has_ended()) {
            waker.wake();
        } else if queue.is_finished() {
            queue.waker.take().into_iter().for_each(Waker::wake);
        }
        if has_work {
            if !std::mem::replace(&mut queue.is_listed, true) {
                if first { self.ready.push_front(id) } else { self.ready.push_back(id) }
            }
            wake_all(&mut self.merged_waiters);
        }
    }

    pub(super) fn notify(&mut self, error: ConsumeError) {
        tracing::warn!(%error, "reporting to the application");
        if self.notices.len() == NOTICES_MAX {
            self.notices.pop_front();
        }
        self.notices.push_back(error);
        self.wake_everyone();
    }

    pub(super) fn set_bounded(&mut self, is_bounded: bool) {
        self.is_bounded = is_bounded;
        self.wake_if_over();
    }

    /// Ends the merged streams, once they have yielded the errors that wait.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.revoke(id));
        self.wake_everyone();
    }

    fn is_over(&self) -> bool {
        self.is_closed || (self.is_bounded && self.queues.values().all(Queue::is_exhausted))
    }

    fn wake_if_over(&mut self) {
        if !(self.merged_waiters.is_empty() && self.opening_waiters.is_empty()) && self.is_over() {
            self.wake_everyone();
        }
    }

    fn wake_everyone(&mut self) {
        wake_all(&mut self.merged_waiters);
        wake_all(&mut self.opening_waiters);
    }

    pub(super) fn wake_actor(&mut self) {
        self.woke_actor = true;
        self.signals.wake.notify_one();
    }

    pub(super) fn set_paused(
        &mut self,
        partition: &TopicPartition,
        paused: bool,
        now: Instant,
    ) -> Result<(), NotAssigned> {
        let found = self.by_partition.get(partition).and_then(|&id| Some((id, self.queues.get_mut(&id)?)));
        let (id, queue) = found.ok_or_else(|| NotAssigned { partition: partition.clone() })?;
        if queue.lease.is(Term::Paused) != paused {
            queue.lease.set(if paused { Term::Paused } else { Term::Open });
            queue.active_at = now;
            self.offer(id);
            self.wake_actor();
        }
        Ok(())
    }

    pub(super) fn statuses(&self) -> Vec<PartitionStatus> {
        let queues = self.by_partition.iter().filter_map(|(partition, id)| Some((partition, self.queues.get(id)?)));
        queues
            .map(|(partition, queue)| PartitionStatus {
                partition: partition.clone(),
                position: queue.visible_position(),
                start: queue.log_start,
                end: queue.log_end,
                buffered_bytes: queue.buffered_bytes(),
                paused: queue.lease.is(Term::Paused),
            })
            .collect()
    }

    pub(super) fn counters(&self) -> ConsumerCounters {
        ConsumerCounters { memory_bytes: self.budget.total(), memory_bytes_peak: self.budget.peak(), ..self.counters }
    }
}

/// The readers' side.
impl Queues {
    pub(super) fn new_reader(&mut self) -> ReaderId {
        self.ids += 1;
        ReaderId(self.ids)
    }

    pub(super) fn forget_reader(&mut self, reader: ReaderId, own: Option<QueueId>) {
        self.merged_waiters.remove(&reader);
        self.opening_waiters.remove(&reader);
        if let Some(queue) = own.and_then(|id| self.queues.get_mut(&id)) {
            queue.waker = None;
            if !queue.lease.has_ended() && !queue.is_finished() {
                tracing::warn!(partition = %queue.lease.partition, "its stream was dropped, so it stalls");
            }
        }
    }

    pub(super) fn poll_opening(&mut self, reader: ReaderId, waker: &Waker) -> Poll<Option<Opening>> {
        if let Some(notice) = self.notices.pop_front() {
            return Poll::Ready(Some(Err(notice)));
        }
        while let Some(id) = self.unopened.pop_front() {
            if let Some(queue) = self.queues.get(&id).filter(|queue| !queue.lease.has_ended()) {
                return Poll::Ready(Some(Ok((id, queue.lease.partition.clone()))));
            }
        }
        if self.is_over() {
            return Poll::Ready(None);
        }
        self.opening_waiters.insert(reader, waker.clone());
        Poll::Pending
    }

    /// Picks the queue for a merged stream to take from.
    pub(super) fn poll_any(
        &mut self,
        reader: ReaderId,
        waker: &Waker,
        now: Instant,
    ) -> Poll<Option<Result<QueueId, ConsumeError>>> {
        if let Some(notice) = self.notices.pop_front() {
            return Poll::Ready(Some(Err(notice)));
        }
        self.merged_read_at = Some(now);
        if std::mem::take(&mut self.has_evicted) {
            // This is a reader for every partition but those that others hold.
            self.queues.values_mut().for_each(|queue| queue.was_evicted &= queue.is_held);
            self.wake_actor();
        }
        while let Some(id) = self.ready.pop_front() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            queue.is_listed = false;
            if queue.has_work(self.reports_ends) {
                return Poll::Ready(Some(Ok(id)));
            }
        }
        if self.is_over() {
            return Poll::Ready(None);
        }
        if self.merged_waiters.insert(reader, waker.clone()).is_none() && self.is_short_of_memory {
            self.wake_actor();
        }
        Poll::Pending
    }

    /// Waits for work in one queue; `None` when its stream is over.
    pub(super) fn poll_one(&mut self, id: QueueId, waker: &Waker) -> Poll<Option<QueueId>> {
        let Some(queue) = self.queues.get_mut(&id) else { return Poll::Ready(None) };
        if queue.has_work(self.reports_ends) {
            return Poll::Ready(Some(id));
        }
        if queue.lease.has_ended() || queue.is_finished() {
            return Poll::Ready(None);
        }
        let is_new = queue.waker.replace(waker.clone()).is_none();
        if is_new && (self.is_short_of_memory || queue.was_evicted) {
            self.wake_actor();
        }
        Poll::Pending
    }

    /// Takes the next work, and holds the partition until [`Self::release`].
    pub(super) fn take(&mut self, id: QueueId, now: Instant) -> Option<Work> {
        let queue = self.queues.get_mut(&id)?;
        (queue.is_held, queue.active_at) = (true, now);
        let work = queue.take();
        if std::mem::take(&mut queue.was_evicted) {
            self.wake_actor();
        }
        work
    }

    /// Frees the partition for other readers. One that is part of the way through a run is served first, so that
    /// responses and decompressed batches are let go in the order in which they came.
    pub(super) fn release(&mut self, id: QueueId, is_mid_run: bool) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        (queue.is_held, queue.lent) = (false, Default::default());
        let is_exhausted = queue.is_exhausted();
        let has_run_dry = queue.is_empty() && (queue.waker.is_some() || !self.merged_waiters.is_empty());
        if std::mem::take(&mut queue.was_evicted) || (has_run_dry && self.is_short_of_memory) {
            self.wake_actor();
        }
        self.list(id, is_mid_run);
        if is_exhausted {
            self.wake_if_over();
        }
    }

    /// Follows a cut: lets the actor fetch more, and keeps decompressed batches within their share.
    pub(super) fn note_cut(&mut self, id: QueueId, freed_run: bool) {
        let bytes_max = self.queue_bytes_max();
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let has_drained = queue.is_watched && queue.buffered_bytes() <= bytes_max;
        queue.is_watched &= !has_drained;
        if has_drained || (freed_run && self.is_short_of_memory) {
            self.wake_actor();
        }
        while self.budget.is_inflated_over() {
            let others = self.queues.iter_mut().filter(|(other, _)| **other != id);
            let inflated = others.filter_map(|(_, queue)| {
                Some((queue.active_at, queue.runs_mut().front_mut().filter(|run| run.is_inflated())?))
            });
            let Some((_, oldest)) = inflated.min_by_key(|(active_at, _)| *active_at) else { break };
            oldest.deflate();
        }
    }
}

/// The memory limit.
impl Queues {
    pub(super) fn queue_bytes_max(&self) -> usize {
        self.queue_bytes_max.min(self.budget.queue_bytes_max(self.queues.len()))
    }

    /// Whether a reader waits for this queue, which has nothing for it.
    pub(super) fn is_starving(&self, queue: &Queue) -> bool {
        queue.is_empty() && !queue.is_held && (queue.waker.is_some() || !self.merged_waiters.is_empty())
    }

    /// Whether a reader is likely to come for this queue in a moment.
    pub(super) fn is_moving(&self, queue: &Queue, now: Instant) -> bool {
        let merged_moves = self.merged_read_at.is_some_and(|at| now < at + STALLED_AFTER);
        !queue.is_stalled(now) || (merged_moves && queue.lease.is(Term::Open))
    }

    /// Copies runs out of responses of which at most half is still wanted, which frees those responses.
    pub(super) fn compact(&mut self, may_copy: impl Fn(&Queue) -> bool) {
        let mut responses = BTreeMap::<_, (usize, bool, Vec<_>)>::new();
        for queue in self.queues.values_mut() {
            let allowed = may_copy(queue);
            for run in queue.runs_mut() {
                let (wanted, refused, runs) = responses.entry(Arc::as_ptr(run.allocation())).or_default();
                (*wanted, *refused) = (*wanted + run.weight(), *refused || !allowed);
                runs.push(run);
            }
        }
        for (wanted, refused, runs) in responses.into_values() {
            let is_sparse = runs.first().is_some_and(|run| wanted <= run.allocation().bytes() / 2);
            if is_sparse && !refused && self.budget.has_room_to_copy(wanted) {
                runs.into_iter().for_each(|run| run.copy_out(&self.budget));
            }
        }
    }

    /// Makes room for a fetch of `bytes` that a reader waits for, if need be by dropping the spillover of stalled
    /// partitions, those unread for longest first.
    pub(super) fn make_room(&mut self, bytes: usize, now: Instant) -> bool {
        let bytes_max = self.queue_bytes_max();
        while self.budget.shortfall(bytes) > 0 {
            self.compact(|_| true);
            let shortfall = self.budget.shortfall(bytes);
            let spilled = self.queues.values_mut().filter(|it| it.is_stalled(now) && it.buffered_bytes() > bytes_max);
            let mut victims: Vec<_> = spilled.collect();
            victims.sort_by_key(|queue| queue.active_at);
            let mut dropped = 0;
            for queue in victims {
                if dropped >= shortfall {
                    break;
                }
                tracing::debug!(partition = %queue.lease.partition, "at the memory limit: dropping its spillover");
                dropped += queue.shrink(bytes_max);
                queue.was_evicted = true;
            }
            self.counters.dropped_bytes += dropped as u64;
            self.has_evicted |= dropped > 0;
            if dropped == 0 {
                return shortfall == 0;
            }
        }
        true
    }
}

fn wake_all(waiters: &mut BTreeMap<ReaderId, Waker>) {
    std::mem::take(waiters).into_values().for_each(Waker::wake);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Offset;
    use crate::consumer::budget::Share;
    use crate::consumer::run::{Aborts, Run};

    /// Only a reader that waits would else bring the partition back, and this one never has to.
    #[test]
    fn a_busy_merged_reader_brings_back_a_partition_that_lost_all_its_data() {
        let mut queues = Queues::new(&ConsumerConfig { memory_bytes_max: 64 << 10, ..ConsumerConfig::default() });
        let start = Instant::now();
        let [stalled, busy] = [(0, 40_000), (1, 100)].map(|(index, bytes)| {
            let id = queues.open(&TopicPartition::new("a", index), start);
            let allocation = Arc::new(queues.budget.charge(Share::Fetched, bytes));
            let run = Run::new(vec![0; bytes].into(), allocation, Offset(0), Offset(1), Aborts::default());
            queues.get_mut(id).unwrap().push(run, Vec::new(), start);
            queues.offer(id);
            id
        });
        let later = start + STALLED_AFTER;
        assert!(queues.make_room(10_000, later));
        assert!(queues.get(stalled).is_some_and(|queue| queue.is_empty() && queue.was_evicted));

        let reader = queues.new_reader();
        assert_eq!(queues.poll_any(reader, Waker::noop(), later), Poll::Ready(Some(Ok(busy))));
        assert!(queues.woke_actor && !queues.get(stalled).unwrap().was_evicted);
    }
}
