//! Keeps the tombstones of a replica that compacted later than its leader did. No I/O, and no clock of its own.
//!
//! The lane's horizon counts from the leader's pass. A consumer of this replica can see a deleted value until this
//! replica's own pass, and must have `delete.retention.ms` from then on to find the tombstone.

use anabranch_protocol::Offset;

/// What was compacted from `from` on is kept whole until `until_ms`.
#[derive(Clone, Copy, Debug)]
struct Respite {
    from: Offset,
    until_ms: i64,
}

/// The respite that ends next, and one for all passes since. So a tombstone may stay up to twice as long.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Grace {
    first: Option<Respite>,
    rest: Option<Respite>,
}

impl Grace {
    pub(super) fn note_late_pass(&mut self, from: Offset, until_ms: i64) {
        let respite = Respite { from, until_ms };
        match self.first {
            None => self.first = Some(respite),
            Some(_) => self.rest.get_or_insert(respite).until_ms = until_ms,
        }
    }

    /// The highest horizon that this replica may act on, if it has one of its own.
    pub(super) fn horizon_max(&mut self, now_ms: i64) -> Option<Offset> {
        while self.first.is_some_and(|first| first.until_ms <= now_ms) {
            self.first = self.rest.take();
        }
        self.first.map(|first| first.from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_often_passes_are_late_none_is_forgotten_early_or_more_than_twice_as_late() {
        let mut grace = Grace::default();
        for now_ms in 0..1000 {
            grace.note_late_pass(Offset(now_ms), now_ms + 100);
            let Offset(horizon) = grace.horizon_max(now_ms).unwrap();
            assert!((now_ms - 200..=(now_ms - 99).max(0)).contains(&horizon), "{horizon} at {now_ms}");
        }
        assert_eq!(grace.horizon_max(1099), None);
    }
}
