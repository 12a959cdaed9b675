//! What a partition's replicas must agree on about compaction: what may be compacted, and what may be forgotten.
//!
//! Partitions share their files, so a partition's *segment* is only a count of bytes and a time. It is closed as Kafka
//! closes one, and compaction stays out of the open one.
//!
//! **Invariant:** the horizon passes an offset only `delete.retention.ms` after a leader has compacted all below it.
//! **Invariant:** a replica forgets nothing that it has not compacted itself, wherever the horizon is.

use anabranch_log::PartitionKey;
use anabranch_protocol::Offset;
use prost::Message;

/// More are merged, which can keep a tombstone for about an eighth longer than it need be.
const MARKS_MAX: usize = 16;

/// Kept in memory as it is stored. A field number keeps its meaning for ever.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Cleaning {
    #[prost(int64, tag = 1)]
    closed_below: i64,
    /// When the open segment took its first batch, by the leader's clock.
    #[prost(int64, optional, tag = 2)]
    opened_ms: Option<i64>,
    #[prost(uint64, tag = 3)]
    open_bytes: u64,
    /// Above the horizon, and in order.
    #[prost(message, repeated, tag = 4)]
    marks: Vec<Mark>,
    #[prost(int64, tag = 5)]
    horizon: i64,
}

/// By this time the leader had compacted all below this offset, so the tombstones there have been waiting since.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
struct Mark {
    #[prost(int64, tag = 1)]
    below: i64,
    #[prost(int64, tag = 2)]
    time_ms: i64,
}

/// The command that moves partitions on.
#[derive(Message)]
pub(super) struct Clean {
    /// The leader's clock.
    #[prost(int64, tag = 1)]
    pub(super) now_ms: i64,
    #[prost(message, repeated, tag = 2)]
    pub(super) steps: Vec<CleaningStep>,
}

/// What a leader has decided for one partition.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct CleaningStep {
    #[prost(uint64, tag = 1)]
    pub(super) key: u64,
    #[prost(bool, tag = 2)]
    closes: bool,
    #[prost(int64, tag = 3)]
    compacted_below: i64,
    #[prost(int64, tag = 4)]
    horizon: i64,
}

impl CleaningStep {
    pub(super) fn leaving_the_horizon(self) -> Self {
        Self { horizon: 0, ..self }
    }
}

/// A topic's limits on a partition's [`Cleaning`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CleaningLimits {
    pub(crate) open_ms_max: i64,
    pub(crate) open_bytes_max: u64,
    pub(crate) delete_retention_ms: i64,
}

impl Cleaning {
    /// Where the open segment starts.
    pub(crate) fn closed_below(&self) -> Offset {
        Offset(self.closed_below)
    }

    /// Below this, tombstones, markers and aborted transactions need not be kept.
    pub(crate) fn horizon(&self) -> Offset {
        Offset(self.horizon)
    }

    /// What is due, if anything is, now that this node has compacted all below `compacted_below`.
    pub(super) fn next_step(
        &self,
        key: PartitionKey,
        compacted_below: Offset,
        limits: CleaningLimits,
        now_ms: i64,
    ) -> Option<CleaningStep> {
        let is_full = |opened_ms| now_ms - opened_ms >= limits.open_ms_max || self.open_bytes >= limits.open_bytes_max;
        let closes = self.opened_ms.is_some_and(is_full);
        let expired = self.marks.iter().take_while(|mark| now_ms - mark.time_ms >= limits.delete_retention_ms);
        let horizon = expired.last().map_or(self.horizon, |mark| mark.below);
        let is_due = closes || horizon > self.horizon || compacted_below.0 > self.compacted_below();
        is_due.then_some(CleaningStep { key: key.0, closes, compacted_below: compacted_below.0, horizon })
    }

    pub(super) fn note_append(&mut self, bytes: usize, now_ms: i64) {
        self.opened_ms.get_or_insert(now_ms);
        self.open_bytes += bytes as u64;
    }

    pub(super) fn apply(&mut self, step: &CleaningStep, end: Offset, now_ms: i64) {
        // It was decided before the partition was emptied.
        if step.compacted_below.max(step.horizon) > end.0 {
            return;
        }
        if step.closes {
            (self.closed_below, self.opened_ms, self.open_bytes) = (end.0, None, 0);
        }
        self.horizon = self.horizon.max(step.horizon);
        self.marks.retain(|mark| mark.below > self.horizon);
        if step.compacted_below > self.compacted_below() {
            self.marks.push(Mark { below: step.compacted_below, time_ms: now_ms });
        }
        if self.marks.len() > MARKS_MAX {
            // What a mark covered then waits for the next one: pick the mark for which that is the shortest wait.
            let wait_ms = |&index: &usize| self.marks[index + 1].time_ms - self.marks[index - 1].time_ms;
            let cheapest = (1..MARKS_MAX).min_by_key(wait_ms).unwrap_or(1);
            self.marks.remove(cheapest);
        }
    }

    /// For a replica that has compacted nothing yet, and must before the horizon moves on.
    pub(super) fn forget_marks(&mut self) {
        self.marks.clear();
    }

    /// How far any leader has compacted.
    pub(crate) fn compacted_below(&self) -> i64 {
        self.marks.last().map_or(self.horizon, |mark| mark.below)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: CleaningLimits = CleaningLimits { open_ms_max: 100, open_bytes_max: 50, delete_retention_ms: 1000 };

    fn tend(cleaning: &mut Cleaning, compacted_below: i64, end: i64, now_ms: i64) {
        if let Some(step) = cleaning.next_step(PartitionKey(0), Offset(compacted_below), LIMITS, now_ms) {
            cleaning.apply(&step, Offset(end), now_ms);
        }
        assert_eq!(cleaning.next_step(PartitionKey(0), Offset(compacted_below), LIMITS, now_ms), None);
    }

    #[test]
    fn a_segment_closes_at_its_age_or_its_size_and_not_before() {
        let mut cleaning = Cleaning::default();
        cleaning.note_append(10, 1000);
        cleaning.note_append(39, 1050);
        tend(&mut cleaning, 0, 2, 1099);
        assert_eq!(cleaning.closed_below(), Offset(0));
        tend(&mut cleaning, 0, 2, 1100);
        assert_eq!(cleaning.closed_below(), Offset(2));
        cleaning.note_append(50, 1100);
        tend(&mut cleaning, 0, 3, 1100);
        assert_eq!(cleaning.closed_below(), Offset(3));
    }

    #[test]
    fn however_often_a_partition_is_compacted_its_horizon_is_never_early_and_little_late() {
        let mut cleaning = Cleaning::default();
        for now_ms in 1..5000 {
            tend(&mut cleaning, now_ms, now_ms, now_ms);
            assert!(cleaning.marks.len() <= MARKS_MAX);
            assert!((now_ms - 1130..=(now_ms - 1000).max(0)).contains(&cleaning.horizon), "{now_ms}: {cleaning:?}");
        }
    }
}
