//! One reader's side of the queues: take a run, cut it outside the lock, put the rest back.
//!
//! **Invariant:** a poll never returns `Pending` with data in hand, so cancelling a read loses nothing.
//! **Invariant:** what a reader took but did not deliver goes back to the front of its queue.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Instant;

use anabranch_protocol::batch::BatchError;
use parking_lot::Mutex;

use super::ConsumeError;
use super::budget::Share;
use super::config::ConsumerConfig;
use super::lease::Lease;
use super::queue::Work;
use super::queues::{QueueId, Queues, ReaderId};
use super::record::{Chunk, RawBatches, Record};
use super::run::{Rules, Run};
use crate::Offset;

/// A batch may decompress to this much whatever the memory limit; one that claims more is taken for corrupt.
const INFLATED_BYTES_MAX: usize = 256 << 20;

pub(super) type Next<T> = Poll<Option<Result<T, ConsumeError>>>;

/// What the actor and the readers of one consumer share.
#[derive(Debug)]
pub(super) struct Hub {
    pub(super) queues: Mutex<Queues>,
    rules: Rules,
    auto_commit: bool,
}

impl Hub {
    pub(super) fn new(config: &ConsumerConfig) -> Arc<Self> {
        let queues = Queues::new(config);
        let inflated_bytes_max = config.memory_bytes_max.clamp(INFLATED_BYTES_MAX, i32::MAX as usize);
        let rules = Rules { budget: queues.budget.clone(), checks_crcs: config.checks_crcs, inflated_bytes_max };
        Arc::new(Self { queues: Mutex::new(queues), rules, auto_commit: config.auto_commit })
    }
}

/// The partition that a reader holds.
#[derive(Debug)]
struct Held {
    queue: QueueId,
    is_mid_run: bool,
    /// How many records the application was last given.
    records: usize,
}

/// What a reader took and the application has not seen.
enum Undelivered {
    Records(Chunk),
    /// Batches from this offset on, which are no longer at hand.
    Batches(Arc<Lease>, Offset),
}

enum Taken<T> {
    Cut(T, Offset),
    Ready(Chunk),
}

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) hub: Arc<Hub>,
    pub(super) id: ReaderId,
    /// Its own partition, unless it reads them all.
    own: Option<QueueId>,
    held: Option<Held>,
    /// The chunk that it hands out record by record.
    lent: Option<Chunk>,
    /// It has woken the actor, which may need this thread to run.
    pub(super) should_yield: bool,
}

impl Reader {
    pub(super) fn new(hub: Arc<Hub>, own: Option<QueueId>) -> Self {
        let id = hub.queues.lock().new_reader();
        Self { hub, id, own, held: None, lent: None, should_yield: false }
    }

    /// The next record of the chunk in hand: the path that nearly every record takes.
    #[inline]
    pub(super) fn next_lent(&mut self) -> Option<Record> {
        let chunk = self.lent.as_mut()?;
        if self.hub.auto_commit {
            chunk.block.lease.mark_delivered(1);
        }
        if chunk.block.lease.deliver(chunk.first_offset()? + 1) { chunk.pop() } else { None }
    }

    /// Call when [`Self::next_lent`] has nothing.
    pub(super) fn poll_record(&mut self, waker: &Waker, now: Instant) -> Next<Record> {
        loop {
            let undelivered = self.lent.take().map(Undelivered::Records);
            match ready!(self.poll_cut(undelivered, true, waker, now)) {
                Some(Ok(chunk)) => self.lent = Some(chunk),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
            if let Some(record) = self.next_lent() {
                return Poll::Ready(Some(Ok(record)));
            }
        }
    }

    pub(super) fn poll_chunk(&mut self, waker: &Waker, now: Instant) -> Next<Chunk> {
        let mut undelivered = None;
        loop {
            let chunk = match ready!(self.poll_cut(undelivered.take(), false, waker, now)) {
                Some(Ok(chunk)) => chunk,
                other => return Poll::Ready(other),
            };
            let lease = &chunk.block.lease;
            if chunk.last_offset().map_or_else(|| lease.may_deliver(), |last| lease.deliver(last + 1)) {
                self.note_delivered(chunk.len());
                return Poll::Ready(Some(Ok(chunk)));
            }
            undelivered = Some(Undelivered::Records(chunk));
        }
    }

    pub(super) fn poll_batches(&mut self, waker: &Waker, now: Instant) -> Next<RawBatches> {
        let mut undelivered = None;
        loop {
            let taken = self.poll_work(undelivered.take(), waker, now, Run::cut_raw, |_, _, batches| Some(batches));
            undelivered = match ready!(taken) {
                Some(Ok(Taken::Cut(batches, _))) if batches.bytes.is_empty() => None,
                Some(Ok(Taken::Cut(batches, _))) if batches.handle.lease.deliver(batches.next_offset()) => {
                    self.note_delivered(batches.handle.records);
                    return Poll::Ready(Some(Ok(batches)));
                }
                Some(Ok(Taken::Cut(batches, from))) => Some(Undelivered::Batches(batches.handle.lease, from)),
                // Records that another reader gave back are no longer batches.
                Some(Ok(Taken::Ready(chunk))) => {
                    chunk.first_offset().map(|from| Undelivered::Batches(chunk.block.lease.clone(), from))
                }
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            };
        }
    }

    fn note_delivered(&mut self, records: usize) {
        if let Some(held) = &mut self.held {
            held.records = records;
        }
    }

    fn poll_cut(&mut self, undelivered: Option<Undelivered>, lends: bool, waker: &Waker, now: Instant) -> Next<Chunk> {
        let finish = |queues: &mut Queues, id, chunk: Chunk| {
            let queue = queues.get_mut(id).filter(|_| !chunk.is_empty())?;
            let chunk = queue.stamp(chunk);
            queues.counters.records += chunk.len() as u64;
            Some(chunk)
        };
        let taken = ready!(self.poll_work(undelivered, waker, now, Run::cut, finish));
        let next = taken.map(|taken| taken.map(|(Taken::Cut(chunk, _) | Taken::Ready(chunk))| chunk));
        if lends
            && let (Some(Ok(chunk)), Some(held)) = (&next, &self.held)
            && let Some(queue) = self.hub.queues.lock().get_mut(held.queue)
        {
            queue.lent = Arc::downgrade(&chunk.block);
        }
        Poll::Ready(next)
    }

    /// Comes back for more: `cut` runs without the lock, and `finish` under it again.
    fn poll_work<T>(
        &mut self,
        mut undelivered: Option<Undelivered>,
        waker: &Waker,
        now: Instant,
        cut: impl Fn(&mut Run, Arc<Lease>, &Rules) -> Result<T, BatchError>,
        finish: impl Fn(&mut Queues, QueueId, T) -> Option<T>,
    ) -> Next<Taken<T>> {
        let mut queues = self.hub.queues.lock();
        queues.woke_actor = false;
        loop {
            let_go(&mut queues, self.held.take(), undelivered.take(), self.hub.auto_commit);
            let picked = match self.own {
                Some(id) => ready!(queues.poll_one(id, waker)).map(Ok),
                None => ready!(queues.poll_any(self.id, waker, now)),
            };
            let id = match picked {
                Some(Ok(id)) => id,
                Some(Err(notice)) => return Poll::Ready(Some(Err(notice))),
                None => return Poll::Ready(None),
            };
            let held = self.held.insert(Held { queue: id, is_mid_run: false, records: 0 });
            let (mut run, weight, lease) = match queues.take(id, now) {
                Some(Work::Cut { run, weight, lease }) => (run, weight, lease),
                Some(Work::Chunk(chunk)) => {
                    queues.counters.records += chunk.len() as u64;
                    queues.note_cut(id, true);
                    held.is_mid_run = true;
                    return Poll::Ready(Some(Ok(Taken::Ready(chunk))));
                }
                Some(Work::Error(error)) => return Poll::Ready(Some(Err(error))),
                None => continue,
            };
            let from = run.from;
            self.should_yield |= queues.woke_actor;
            drop(queues);
            let outcome = cut(&mut run, lease.clone(), &self.hub.rules);
            queues = self.hub.queues.lock();
            queues.woke_actor = false;

            // A seek or a revocation in the meantime has discarded all that was buffered, and so this too.
            let Some(queue) = queues.get_mut(id).filter(|_| !lease.has_ended()) else {
                drop(run);
                queues.note_cut(id, true);
                continue;
            };
            let offset = run.from;
            held.is_mid_run = !run.is_finished() && outcome.is_ok();
            queue.put_back(run, weight);
            if outcome.is_err() {
                queue.halt_here();
            }
            queues.note_cut(id, !held.is_mid_run);
            self.should_yield |= queues.woke_actor;
            match outcome.map(|cut| finish(&mut queues, id, cut)) {
                Ok(Some(cut)) => return Poll::Ready(Some(Ok(Taken::Cut(cut, from)))),
                Ok(None) => {}
                Err(cause) => {
                    let error =
                        ConsumeError::Corrupt { partition: lease.partition.clone(), offset, cause: cause.to_string() };
                    tracing::warn!(%error, "the partition halts");
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
    }
}

/// Ends a reader's hold on a partition. `is_done` marks all that it delivered.
fn let_go(queues: &mut Queues, held: Option<Held>, undelivered: Option<Undelivered>, is_done: bool) {
    let Some(held) = held else { return };
    let budget = queues.budget.clone();
    let Some(queue) = queues.get_mut(held.queue) else { return };
    if is_done {
        queue.lease.mark_delivered(held.records);
    }
    let mut is_mid_run = held.is_mid_run;
    match undelivered {
        Some(Undelivered::Records(chunk)) if Arc::ptr_eq(&chunk.block.lease, &queue.lease) => {
            let records = chunk.len() as u64;
            if let Some(offset) = chunk.first_offset() {
                let charge = budget.charge(Share::Fetched, chunk.memory_bytes());
                queue.give_back(offset, Some((chunk, charge)));
                is_mid_run = true;
            }
            queues.counters.records -= records;
        }
        Some(Undelivered::Records(chunk)) => queues.counters.records -= chunk.len() as u64,
        Some(Undelivered::Batches(lease, offset)) if Arc::ptr_eq(&lease, &queue.lease) => {
            queue.give_back(offset, None);
            queues.wake_actor();
        }
        Some(Undelivered::Batches(..)) | None => {}
    }
    queues.release(held.queue, is_mid_run);
}

impl Drop for Reader {
    /// The last record is not marked: the reader may be going away because that record failed.
    fn drop(&mut self) {
        let mut queues = self.hub.queues.lock();
        let_go(&mut queues, self.held.take(), self.lent.take().map(Undelivered::Records), false);
        queues.forget_reader(self.id, self.own);
    }
}
