//! What must be true of one partition, worked out from the log and from what the application did.

use std::collections::BTreeSet;

use super::log::Log;
use crate::Offset;
use crate::consumer::Record;

#[derive(Default)]
pub(super) struct Ledger {
    /// Where delivery goes on. `None` while the partition is not assigned.
    next: Option<Offset>,
    /// Counts assignments and seeks.
    pub(super) era: u32,
    /// How far the consumer has been sent the log in this era.
    pub(super) downloaded: Offset,
    /// The latest mark that counts, until the partition is given up.
    pub(super) marked: Option<Offset>,
    marks: BTreeSet<Offset>,
}

impl Ledger {
    pub(super) fn is_assigned(&self) -> bool {
        self.next.is_some()
    }

    /// Follows an assignment or a seek.
    pub(super) fn start_at(&mut self, offset: Offset) {
        (self.next, self.downloaded) = (Some(offset), offset);
        self.era += 1;
    }

    pub(super) fn revoke(&mut self) {
        self.next = None;
    }

    pub(super) fn is_drained(&self, log: &Log) -> bool {
        self.next.is_some_and(|next| log.first_visible(next).is_none())
    }

    pub(super) fn deliver(&mut self, record: &Record, log: &Log) {
        let next = self.next.unwrap_or_else(|| panic!("{} delivers after its revocation", record.topic_partition()));
        assert_eq!(Some(record.offset()), log.first_visible(next), "a gap or a duplicate");
        assert_eq!(record.value().unwrap()[..8], record.offset().0.to_be_bytes());
        self.next = Some(record.offset().next());
    }

    pub(super) fn mark(&mut self, record: &Record, era: u32) {
        record.commit();
        if era == self.era {
            self.marked = Some(record.offset().next());
            self.marks.extend(self.marked);
        }
    }

    pub(super) fn check_commit(&self, offset: Offset, log: &Log) {
        let mark = self.marks.range(..=offset).next_back().expect("a commit with no mark");
        assert!(log.first_visible(*mark).is_none_or(|first| first >= offset), "{offset} covers an unmarked record");
    }

    /// The partition is free for another member, or is about to be read afresh.
    pub(super) fn check_handover(&mut self, committed: Option<Offset>, log: &Log) {
        if let Some(marked) = self.marked.take() {
            let resumes_at = committed.map(|committed| log.first_visible(committed));
            assert_eq!(resumes_at, Some(log.first_visible(marked)), "the last mark is not what is committed");
        }
    }
}
