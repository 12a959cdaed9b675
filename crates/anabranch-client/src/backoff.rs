//! How long to wait before another attempt.

use std::time::Duration;

const ANSWERS_PER_DOUBLING: u32 = 5;

/// Waits that double from `first` up to `max`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BackoffRange {
    pub(crate) first: Duration,
    pub(crate) max: Duration,
}

impl BackoffRange {
    /// The wait after `failures` failures in a row, give or take a fifth so that clients do not return in step.
    pub(crate) fn delay(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let plain = self.first.saturating_mul(1 << doublings.min(20)).min(self.max.max(self.first));
        (plain / 100).saturating_mul(fastrand::u32(80..=120))
    }

    /// The wait after `answers` that did not help. It grows slowly: the cluster works, and an election is soon over.
    pub(crate) fn patient_delay(self, answers: u32) -> Duration {
        self.delay(answers.div_ceil(ANSWERS_PER_DOUBLING))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_with_jitter() {
        let range = BackoffRange { first: Duration::from_millis(100), max: Duration::from_secs(1) };
        for (failures, plain_ms) in [(0, 0), (1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let delay_ms = range.delay(failures).as_millis();
            assert!((plain_ms * 8 / 10..=plain_ms * 12 / 10).contains(&delay_ms), "{failures}: {delay_ms}");
        }
        assert!((0..100).any(|_| range.delay(1) != range.delay(1)));
    }
}
