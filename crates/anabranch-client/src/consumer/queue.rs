//! One partition's data between the actor and its readers.
//!
//! The runs that fit the queue's bound are the queue; those behind them are its spillover. They lie in one list, so
//! spillover drains in order without the actor's help.
//!
//! **Invariant:** what is buffered covers `position..tail` exactly, with no gap and no overlap.
//! **Invariant:** one reader at a time holds the partition, from taking a chunk until it comes back or goes away.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::ConsumeError;
use super::budget::Charge;
use super::lease::{Lease, Term};
use super::record::{Block, Chunk};
use super::run::Run;
use crate::{LeaderEpoch, Offset};

/// A partition whose data has waited this long for a reader is stalled.
pub(super) const STALLED_AFTER: Duration = Duration::from_millis(200);
const EPOCHS_MAX: usize = 64;

/// An offset, with the leader epoch of the record before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) offset: Offset,
    pub(super) epoch: Option<LeaderEpoch>,
}

impl From<Offset> for Point {
    fn from(offset: Offset) -> Self {
        Self { offset, epoch: None }
    }
}

#[derive(Debug)]
pub(super) struct Queue {
    pub(super) lease: Arc<Lease>,
    /// Leases from before a seek whose records the application may still be working on.
    superseded: Vec<Arc<Lease>>,

    /// The rest of a chunk that a reader did not finish. It comes before the runs.
    returned: Option<(Chunk, Charge)>,
    runs: VecDeque<Run>,
    runs_bytes: usize,
    /// A reader has taken the first run out, to cut it without the lock.
    is_cutting: bool,
    /// It comes after the runs.
    error: Option<ConsumeError>,
    is_halted: bool,

    /// The next offset for a reader, and the next to fetch. Both are `None` while they are looked up.
    position: Option<Offset>,
    tail: Option<Offset>,
    /// Where reading began under this lease.
    origin: Option<Offset>,
    epochs: VecDeque<(Offset, LeaderEpoch)>,
    pub(super) stop: Option<Offset>,
    pub(super) log_start: Option<Offset>,
    pub(super) log_end: Option<Offset>,
    end_reported: Option<Offset>,

    /// The furthest that may be committed under this lease, and what was due under the one before.
    committable: Option<Point>,
    carried: Option<Point>,

    pub(super) is_held: bool,
    /// The chunk that a reader of single records is handing out.
    pub(super) lent: Weak<Block>,
    /// Its own stream, while that waits.
    pub(super) waker: Option<Waker>,
    pub(super) is_listed: bool,
    pub(super) active_at: Instant,
    /// The actor has stopped fetching it, and must hear when its spillover is gone.
    pub(super) is_watched: bool,
    /// It lost its spillover, so it is not fetched again before a reader shows up.
    pub(super) was_evicted: bool,
    /// Its topic is missing or forbidden.
    pub(super) is_unusable: bool,
}

impl Queue {
    pub(super) fn new(lease: Arc<Lease>, now: Instant) -> Self {
        Self {
            lease,
            superseded: Vec::new(),
            returned: None,
            runs: VecDeque::new(),
            runs_bytes: 0,
            is_cutting: false,
            error: None,
            is_halted: false,
            position: None,
            tail: None,
            origin: None,
            epochs: VecDeque::new(),
            stop: None,
            log_start: None,
            log_end: None,
            end_reported: None,
            committable: None,
            carried: None,
            is_held: false,
            lent: Weak::new(),
            waker: None,
            is_listed: false,
            active_at: now,
            is_watched: false,
            was_evicted: false,
            is_unusable: false,
        }
    }

    pub(super) fn tail(&self) -> Option<Point> {
        self.tail.map(|tail| self.point(tail))
    }

    pub(super) fn position(&self) -> Option<Offset> {
        self.position
    }

    /// The next offset that the application will see.
    pub(super) fn visible_position(&self) -> Option<Offset> {
        let lent = self.lent.upgrade().filter(|block| Arc::ptr_eq(&block.lease, &self.lease));
        let delivered = self.lease.delivered();
        let unread =
            |block: Arc<Block>| block.entries.iter().map(|entry| entry.offset).find(|&it| Some(it) >= delivered);
        lent.and_then(unread).or(self.position)
    }

    fn point(&self, offset: Offset) -> Point {
        let epoch = self.epochs.iter().rev().find(|(first, _)| *first < offset).and_then(|(_, epoch)| epoch.known());
        Point { offset, epoch }
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.runs_bytes + self.returned.as_ref().map_or(0, |(_, charge)| charge.bytes())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.returned.is_none() && self.runs.is_empty() && !self.is_cutting
    }

    /// Whether more is to be fetched, now or later.
    pub(super) fn wants_more(&self) -> bool {
        !self.is_halted && self.stop.is_none_or(|stop| self.tail.is_none_or(|tail| tail < stop))
    }

    /// Whether all before its stop was delivered.
    pub(super) fn is_finished(&self) -> bool {
        !self.is_halted && !self.wants_more() && self.is_empty() && self.lease.rewind().is_none()
    }

    /// Whether readers have nothing more to expect of it, unless something changes.
    pub(super) fn is_exhausted(&self) -> bool {
        let is_drained = self.is_empty() && self.error.is_none() && !self.is_held && self.lease.rewind().is_none();
        is_drained && (!self.wants_more() || self.is_unusable)
    }

    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        now >= self.active_at + STALLED_AFTER
    }

    pub(super) fn has_work(&self, reports_ends: bool) -> bool {
        let has_news = !self.is_empty() || self.error.is_some() || (reports_ends && self.has_unreported_end());
        has_news && !self.is_held && self.lease.may_deliver()
    }

    fn is_at_end(&self) -> bool {
        self.log_end.is_some() && self.position >= self.log_end
    }

    fn has_unreported_end(&self) -> bool {
        self.is_at_end() && self.end_reported != self.position
    }

    /// Discards what is buffered, and leaves the position unknown. Marks made so far are still committed.
    pub(super) fn restart(&mut self, auto_commit: bool) {
        self.carried = self.commit_point(auto_commit);
        let lease = self.lease.supersede();
        self.superseded.push(std::mem::replace(&mut self.lease, lease));
        self.superseded.retain(|lease| Arc::strong_count(lease) > 1);
        self.clear();
        self.epochs.clear();
        (self.position, self.tail, self.committable, self.end_reported) = (None, None, None, None);
        self.was_evicted = false;
    }

    /// For a log that is no longer the one that was read: its old offsets must not be committed. Returns the one that
    /// was due.
    pub(super) fn forget_log(&mut self) -> Option<Offset> {
        (self.log_start, self.log_end) = (None, None);
        self.carried.take().map(|point| point.offset)
    }

    pub(super) fn start_at(&mut self, point: Point) {
        (self.position, self.tail, self.origin) = (Some(point.offset), Some(point.offset), Some(point.offset));
        self.epochs.extend(point.epoch.map(|epoch| (point.offset + -1, epoch)));
    }

    /// The first offset under this lease that is not done.
    pub(super) fn undone(&self) -> Option<Point> {
        self.lease.done().max(self.origin).map(|offset| self.point(offset))
    }

    pub(super) fn revoke(&mut self) {
        self.lease.set(Term::Revoking);
        self.clear();
    }

    fn clear(&mut self) {
        (self.returned, self.runs, self.runs_bytes, self.is_cutting) = (None, VecDeque::new(), 0, false);
        (self.error, self.is_halted) = (None, false);
    }

    pub(super) fn push(&mut self, run: Run, epochs: Vec<(Offset, LeaderEpoch)>, now: Instant) {
        if self.is_empty() && !self.is_held {
            self.active_at = now;
        }
        for (first, epoch) in epochs {
            if self.epochs.back().is_none_or(|&(_, last)| last != epoch) {
                self.epochs.push_back((first, epoch));
            }
        }
        self.epochs.drain(..self.epochs.len().saturating_sub(EPOCHS_MAX));
        self.tail = Some(run.until());
        self.runs_bytes += run.weight();
        self.runs.push_back(run);
    }

    /// Stops the partition with an error, which readers get after what is buffered.
    pub(super) fn halt(&mut self, error: Option<ConsumeError>) {
        (self.error, self.is_halted) = (error, true);
    }

    pub(super) fn runs_mut(&mut self) -> &mut VecDeque<Run> {
        &mut self.runs
    }

    /// Drops from the back until at most `bytes_max` is buffered, to be fetched again. Returns the bytes dropped.
    pub(super) fn shrink(&mut self, bytes_max: usize) -> usize {
        let before = self.buffered_bytes();
        while self.buffered_bytes() > bytes_max {
            self.tail = match (self.runs.pop_back(), self.is_cutting) {
                (Some(run), _) => {
                    self.runs_bytes -= run.weight();
                    Some(run.from)
                }
                (None, true) => break,
                (None, false) => self.returned.take().and(self.position),
            };
            (self.error, self.is_halted) = (None, false);
        }
        self.epochs.retain(|&(first, _)| Some(first) < self.tail);
        before - self.buffered_bytes()
    }

    /// The next thing for a reader. There must be [work](Self::has_work).
    pub(super) fn take(&mut self) -> Option<Work> {
        if let Some((chunk, _)) = self.returned.take() {
            self.position = Some(chunk.next_offset());
            return Some(Work::Chunk(self.stamp(chunk)));
        }
        if let Some(run) = self.runs.pop_front() {
            self.is_cutting = true;
            let weight = run.weight();
            return Some(Work::Cut { run, weight, lease: self.lease.clone() });
        }
        if let Some(error) = self.error.take() {
            return Some(Work::Error(error));
        }
        let (lease, next_offset) = (self.lease.clone(), self.position?);
        let empty = Chunk::new(Block { lease, bytes: Default::default(), entries: Vec::new(), next_offset });
        Some(Work::Chunk(self.stamp(empty)))
    }

    /// Says on the chunk whether it reaches the end.
    pub(super) fn stamp(&mut self, mut chunk: Chunk) -> Chunk {
        chunk.is_at_end = self.is_at_end();
        if chunk.is_at_end && self.lease.is(Term::Open) {
            self.end_reported = self.position;
        }
        chunk
    }

    /// Takes back what is left of a run that weighed `weight` before its cut.
    pub(super) fn put_back(&mut self, run: Run, weight: usize) {
        (self.is_cutting, self.position) = (false, Some(run.from));
        self.runs_bytes -= weight;
        if !run.is_finished() {
            self.runs_bytes += run.weight();
            self.runs.push_front(run);
        }
    }

    /// Halts at the position, where a reader found a batch that cannot be read.
    pub(super) fn halt_here(&mut self) {
        self.clear();
        (self.tail, self.is_halted) = (self.position, true);
    }

    /// Takes back records that were not delivered, from `offset` on. Without them at hand, they are fetched again.
    pub(super) fn give_back(&mut self, offset: Offset, chunk: Option<(Chunk, Charge)>) {
        (self.position, self.end_reported) = (Some(offset), None);
        if chunk.is_none() {
            self.shrink(0);
            self.tail = self.position;
        } else if !self.lease.has_ended() {
            self.returned = chunk;
        }
    }

    /// What the group should have as its offset.
    pub(super) fn commit_point(&mut self, auto_commit: bool) -> Option<Point> {
        let marked = self.lease.marked();
        if self.is_unusable && marked.is_none() {
            // Nothing was read, and the group would refuse a mere position in a missing or forbidden topic.
            self.committable = None;
            return self.carried;
        }
        // With all that was delivered done, markers and gaps behind it are done too, and the group shows no lag.
        let is_idle = (auto_commit || marked.is_some()) && !self.is_held && self.lease.is_all_marked();
        let offset = marked.max(self.position.filter(|_| is_idle)).and_then(Offset::known);
        if offset > self.committable.map(|point| point.offset) {
            self.committable = offset.map(|offset| self.point(offset));
        }
        self.committable.or(self.carried)
    }

    /// Whether the application is done with all that it was given: each record is marked or dropped.
    ///
    /// A reader that has not come back may still be at work on a record that it has dropped. That counts in a
    /// rebalance, but not when stopping, where the reader may be the very task that waits.
    pub(super) fn is_settled(&self, is_stopping: bool) -> bool {
        let lent = self.lent.upgrade();
        let idle_lent = lent.as_ref().filter(|block| Arc::strong_count(block) == 2);
        [&self.lease].into_iter().chain(&self.superseded).all(|lease| {
            let own = 1 + usize::from(idle_lent.is_some_and(|block| Arc::ptr_eq(&block.lease, lease)));
            lease.done() >= lease.delivered() || (Arc::strong_count(lease) <= own && (is_stopping || !self.is_held))
        })
    }
}

/// What a reader takes from a queue.
pub(super) enum Work {
    /// A run to cut a chunk from, and then to put back.
    Cut {
        run: Run,
        weight: usize,
        lease: Arc<Lease>,
    },
    Chunk(Chunk),
    Error(ConsumeError),
}
