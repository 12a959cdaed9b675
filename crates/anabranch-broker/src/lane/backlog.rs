//! Counts the bytes that a leader has proposed for one partition and not yet applied.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::replication::Term;

/// It may count too little around the start of a term, but never too much.
#[derive(Default)]
pub(crate) struct Backlog {
    /// What an earlier term proposed may never be applied.
    term: AtomicU64,
    bytes: AtomicUsize,
}

impl Backlog {
    pub(crate) fn bytes(&self, term: Term) -> usize {
        if self.term.load(Ordering::Acquire) == term.0 { self.bytes.load(Ordering::Acquire) } else { 0 }
    }

    pub(crate) fn add(&self, term: Term, bytes: usize) {
        let last = self.term.fetch_max(term.0, Ordering::AcqRel);
        if last < term.0 {
            self.bytes.store(bytes, Ordering::Release);
        } else if last == term.0 {
            self.bytes.fetch_add(bytes, Ordering::AcqRel);
        }
    }

    pub(crate) fn remove(&self, term: Term, bytes: usize) {
        if self.term.load(Ordering::Acquire) == term.0 {
            let _ = self.bytes.fetch_update(Ordering::AcqRel, Ordering::Acquire, |it| Some(it.saturating_sub(bytes)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_earlier_term_left_or_adds_late_does_not_count() {
        let backlog = Backlog::default();
        backlog.add(Term(1), 70);
        assert_eq!((backlog.bytes(Term(1)), backlog.bytes(Term(3))), (70, 0));
        backlog.add(Term(3), 20);
        backlog.add(Term(1), 100);
        backlog.remove(Term(1), 70);
        backlog.add(Term(3), 5);
        backlog.remove(Term(3), 20);
        assert_eq!(backlog.bytes(Term(3)), 5);
    }
}
