//! Which leader wrote which of a partition's offsets, so that a consumer can tell whether the log was cut under it.
//!
//! **Invariant:** epochs and their first offsets both ascend.

use anabranch_protocol::{LeaderEpoch, Offset};

/// The first offset of each epoch in which something was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs(pub(super) Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(super) fn note_append(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|&(last, _)| last < epoch) {
            self.0.push((epoch, offset));
        }
    }

    /// Forgets the epochs that ended at or below `start`.
    pub(super) fn trim(&mut self, start: Offset) {
        let ended = self.0.partition_point(|&(_, first)| first <= start).saturating_sub(1);
        self.0.drain(..ended);
    }

    /// The epoch in which `offset` was written.
    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rfind(|&&(_, first)| first <= offset).map(|&(epoch, _)| epoch)
    }

    /// The last epoch up to `asked`, and the offset at which it ended. The `current` one lasts until `end`.
    pub(crate) fn end_of(
        &self,
        asked: LeaderEpoch,
        current: LeaderEpoch,
        end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        if asked.known()? >= current {
            return (asked == current).then_some((current, end));
        }
        let (through, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        Some((through.last().map_or(asked, |&(epoch, _)| epoch), later.first().map_or(end, |&(_, first)| first)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs() -> Epochs {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(1, 0), (1, 5), (3, 10), (4, 20)] {
            epochs.note_append(LeaderEpoch(epoch), Offset(offset));
        }
        epochs
    }

    #[test]
    fn an_epoch_ends_where_the_next_one_that_wrote_begins() {
        let end_of = |asked| epochs().end_of(LeaderEpoch(asked), LeaderEpoch(6), Offset(30));
        let answers: Vec<_> = (-1..=7).map(|asked| end_of(asked).map(|(epoch, end)| (epoch.0, end.0))).collect();
        let known = [(0, 0), (1, 10), (1, 10), (3, 20), (4, 30), (4, 30), (6, 30)].map(Some);
        assert_eq!(answers, [&[None][..], &known, &[None]].concat());
    }

    #[test]
    fn a_trim_keeps_the_epoch_of_the_new_start() {
        for (start, epoch, left) in [(9, 1, 3), (10, 3, 2), (19, 3, 2), (30, 4, 1)] {
            let mut epochs = epochs();
            epochs.trim(Offset(start));
            assert_eq!((epochs.at(Offset(start)), epochs.0.len()), (Some(LeaderEpoch(epoch)), left));
        }
    }
}
