//! The link from delivered records back to their partition: may they still be delivered, and how far are they done?
//!
//! A lease lasts from an assignment or a seek until the next revocation or seek. It is all that is touched for each
//! record, so it holds atomics and no lock.
//!
//! **Invariant:** each side writes its own word and then reads the other's, in sequentially consistent order. So either
//! a reader sees that the lease has ended, or the actor sees the record that the reader took or marked.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::CommitError;
use super::claim::GroupMetadata;
use crate::{Offset, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Term {
    Open,
    Paused,
    /// Nothing more is delivered, but marks still count.
    Revoking,
    /// The partition is given up, so a mark comes too late.
    Released,
    /// A seek replaced this lease. Its marks would undo the seek, so they are ignored.
    Superseded,
}

/// Where a partition goes when a transaction that consumed from it has not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Rewind {
    /// To the first record that is not done.
    Done = 1,
    /// To the group's offset, since the transaction may have committed after all.
    Committed,
}

/// What all leases and readers of one consumer tell its actor.
#[derive(Debug, Default)]
pub(super) struct Signals {
    pub(super) wake: Notify,
    /// A commit is due each time that this many records are marked.
    commit_after: Option<u64>,
    marked_count: AtomicU64,
    commit_due: AtomicBool,
    /// Why a mark will never be committed.
    missed: Mutex<Option<CommitError>>,
    rewind_due: AtomicBool,
    /// From the actor, for transactions. `None` if they cannot commit this consumer's offsets.
    pub(super) group: Mutex<Option<GroupMetadata>>,
}

impl Signals {
    pub(super) fn new(commit_after: Option<u64>) -> Self {
        Self { commit_after, ..Self::default() }
    }

    pub(super) fn take_commit_due(&self) -> bool {
        self.commit_due.swap(false, SeqCst)
    }

    pub(super) fn take_rewind_due(&self) -> bool {
        self.rewind_due.swap(false, SeqCst)
    }

    pub(super) fn miss(&self, error: CommitError) {
        *self.missed.lock() = Some(error);
    }

    pub(super) fn take_missed(&self) -> Option<CommitError> {
        self.missed.lock().take()
    }

    #[inline]
    fn count(&self, records: usize) {
        let Some(every) = self.commit_after else { return };
        let before = self.marked_count.fetch_add(records as u64, Relaxed);
        if before % every + records as u64 >= every {
            self.commit_due.store(true, SeqCst);
            self.wake.notify_one();
        }
    }
}

const NOTHING: i64 = -1;

#[derive(Debug)]
pub(super) struct Lease {
    pub(super) partition: TopicPartition,
    term: AtomicU8,
    /// One past the last record that the application was given.
    delivered: AtomicI64,
    /// One past the last record that it has finished with.
    marked: AtomicI64,
    /// One past the last record whose offset a transaction has committed.
    transacted: AtomicI64,
    is_claimed: AtomicBool,
    /// Its records are not those of the log any more, so a mark is an error.
    is_void: AtomicBool,
    /// A [`Rewind`] that the actor has yet to make, or 0.
    rewind: AtomicU8,
    pub(super) signals: Arc<Signals>,
}

impl Lease {
    pub(super) fn new(partition: TopicPartition, term: Term, signals: Arc<Signals>) -> Arc<Self> {
        let [delivered, marked, transacted] = [NOTHING; 3].map(AtomicI64::new);
        let (term, (is_claimed, is_void, rewind)) = (AtomicU8::new(term as u8), Default::default());
        Arc::new(Self { partition, term, delivered, marked, transacted, is_claimed, is_void, rewind, signals })
    }

    /// The lease that follows this one after a seek. A pause carries over.
    pub(super) fn supersede(&self) -> Arc<Self> {
        let term = if self.is(Term::Paused) { Term::Paused } else { Term::Open };
        self.set(Term::Superseded);
        Self::new(self.partition.clone(), term, self.signals.clone())
    }

    #[inline]
    pub(super) fn is(&self, term: Term) -> bool {
        self.term.load(SeqCst) == term as u8
    }

    #[inline]
    pub(super) fn may_deliver(&self) -> bool {
        self.is(Term::Open) && self.rewind.load(SeqCst) == 0
    }

    pub(super) fn has_ended(&self) -> bool {
        self.term.load(SeqCst) > Term::Paused as u8
    }

    pub(super) fn set(&self, term: Term) {
        self.term.store(term as u8, SeqCst);
    }

    /// Comes before a restart that the application did not ask for, and so before the last look at the marks.
    pub(super) fn void(&self) {
        self.is_void.store(true, SeqCst);
    }

    /// Notes that the records before `until` go to the application, unless the lease forbids it. Only the one reader
    /// that holds the partition calls this.
    #[inline]
    pub(super) fn deliver(&self, until: Offset) -> bool {
        let before = self.delivered.swap(until.0, SeqCst);
        let open = self.may_deliver();
        if !open {
            self.delivered.store(before, SeqCst);
        }
        open
    }

    /// Marks all before `until`, which adds `records` to the count that triggers a commit.
    #[inline]
    pub(super) fn mark(&self, until: Offset, records: usize) {
        if self.marked.fetch_max(until.0, SeqCst) < until.0 {
            self.signals.count(records);
            if self.is_void.load(SeqCst) {
                self.signals.miss(CommitError::Voided { partition: self.partition.clone() });
            } else if self.is(Term::Released) {
                self.signals.miss(CommitError::Revoked { partition: self.partition.clone() });
            }
        }
    }

    /// Marks all that was delivered, on the application's behalf.
    #[inline]
    pub(super) fn mark_delivered(&self, records: usize) {
        let delivered = self.delivered.load(SeqCst);
        if self.marked.fetch_max(delivered, SeqCst) < delivered {
            self.signals.count(records);
        }
    }

    pub(super) fn marked(&self) -> Option<Offset> {
        Some(self.marked.load(SeqCst)).filter(|&marked| marked != NOTHING).map(Offset)
    }

    pub(super) fn delivered(&self) -> Option<Offset> {
        Some(self.delivered.load(SeqCst)).filter(|&delivered| delivered != NOTHING).map(Offset)
    }

    pub(super) fn is_all_marked(&self) -> bool {
        self.marked() >= self.delivered()
    }

    /// One past the last record that is marked, or committed by a transaction.
    pub(super) fn done(&self) -> Option<Offset> {
        self.marked().max(Offset(self.transacted.load(SeqCst)).known())
    }
}

/// What a transaction does with a lease.
impl Lease {
    /// Whether no other transaction has it.
    pub(super) fn claim(&self) -> bool {
        !self.is_claimed.swap(true, SeqCst)
    }

    pub(super) fn unclaim(&self) {
        self.is_claimed.store(false, SeqCst);
    }

    /// Whether what it delivered will not be delivered again, under another lease or to another member.
    pub(super) fn is_sole_reading(&self) -> bool {
        self.term.load(SeqCst) <= Term::Revoking as u8 && self.rewind().is_none()
    }

    pub(super) fn note_transacted(&self, until: Offset) {
        self.transacted.fetch_max(until.0, SeqCst);
    }

    /// Stops delivery at once. The actor then replaces the lease.
    pub(super) fn ask_rewind(&self, rewind: Rewind) {
        self.rewind.fetch_max(rewind as u8, SeqCst);
        self.signals.rewind_due.store(true, SeqCst);
        self.signals.wake.notify_one();
    }

    pub(super) fn rewind(&self) -> Option<Rewind> {
        let asked = self.rewind.load(SeqCst);
        [Rewind::Done, Rewind::Committed].into_iter().find(|&rewind| rewind as u8 == asked)
    }
}
