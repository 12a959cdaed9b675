//! Follows a new replica as it gains on the old one, and says when the metadata must change. It does no I/O.

use crate::lane::Label;

/// Producers that keep ahead for this many shipments are stopped by the seal, or the move would never end.
const ROUNDS_WITHOUT_GAIN_MAX: u32 = 32;

/// What happens to a move in the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Seal,
    Unseal,
    Switch,
}

#[derive(Clone, Copy)]
pub(super) struct Chase {
    /// Where the partition ended when it was first seen. Only what lies below is throttled.
    backlog_end: i64,
    /// The fewest offsets that the new replica has lacked since it got past that.
    gap_min: i64,
    rounds_without_gain: u32,
}

impl Chase {
    pub(super) fn new(backlog_end: i64) -> Self {
        Self { backlog_end, gap_min: i64::MAX, rounds_without_gain: 0 }
    }

    pub(super) fn is_past_backlog(&self, offset: i64) -> bool {
        offset >= self.backlog_end
    }

    /// What is due now that the new replica has taken a parcel, while the metadata has `seal`.
    pub(super) fn after(&mut self, parcel: Label, seal: Option<u64>) -> Option<Step> {
        let gap = parcel.end - parcel.through;
        if seal.is_some() {
            *self = Self::new(self.backlog_end);
            // Clients should not wait while it is copied again from its start.
            let has_started_over = parcel.is_anew && gap > 0;
            return if parcel.seal == seal { Some(Step::Switch) } else { has_started_over.then_some(Step::Unseal) };
        }
        if gap < self.gap_min || parcel.is_anew || !self.is_past_backlog(parcel.through) {
            (self.gap_min, self.rounds_without_gain) = (gap, 0);
        } else {
            self.rounds_without_gain = self.rounds_without_gain.saturating_add(1);
        }
        let is_as_near_as_it_gets = gap == 0 || self.rounds_without_gain >= ROUNDS_WITHOUT_GAIN_MAX;
        (is_as_near_as_it_gets && parcel.seal.is_none()).then_some(Step::Seal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parcel(through: i64, end: i64) -> Label {
        Label { key: 0, is_anew: false, through, end, seal: None }
    }

    /// In each round 10 offsets are copied and `written` are added, to a backlog of 1,000.
    fn round_of_seal(written: i64) -> Option<i64> {
        let mut chase = Chase::new(1000);
        (1..10_000_i64).find(|&round| {
            let end = written * round + 1000;
            chase.after(parcel(end.min(10 * round), end), None) == Some(Step::Seal)
        })
    }

    #[test]
    fn a_partition_is_sealed_once_its_copy_has_caught_up_or_cannot_even_without_the_throttle() {
        assert_eq!([round_of_seal(0), round_of_seal(9)], [Some(100), Some(1000)]);
        assert_eq!([round_of_seal(10), round_of_seal(50)], [Some(99 + i64::from(ROUNDS_WITHOUT_GAIN_MAX)); 2]);
    }

    #[test]
    fn a_sealed_partition_is_switched_only_if_whole_under_that_seal_and_serves_again_if_it_starts_over() {
        let step = |parcel| Chase::new(0).after(parcel, Some(7));
        assert_eq!(step(Label { seal: Some(7), ..parcel(9, 9) }), Some(Step::Switch));
        assert_eq!(step(Label { is_anew: true, ..parcel(5, 9) }), Some(Step::Unseal));
        let (empty, stale) = (Label { is_anew: true, ..parcel(9, 9) }, Label { seal: Some(6), ..parcel(9, 9) });
        assert_eq!([parcel(5, 9), parcel(9, 9), empty, stale].map(step), [None; 4]);
    }
}
