//! What a failback does to partitions: one keeps the records that never left another, which is cut back to its fork.
//!
//! **Invariant:** a record is rescued once, however often it is offered.
//! **Invariant:** a cut keeps nothing that any replica may have compacted in favour of what it drops.
//! **Invariant:** a cut raises the leader epoch, so a consumer finds out before it meets another record at an offset.

use anabranch_protocol::Offset;
use prost::Message;

use super::cleaning::Cleaning;
use super::producers::Producers;
use super::state::{PartitionState, Watermarks};
use super::{AppendError, Fingerprint, OpenTransaction};

/// Where another cluster's copy parted from this partition. A field number keeps its meaning for ever.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Parting {
    #[prost(int64, tag = 1)]
    pub(crate) offset: i64,
    /// This partition's epoch of the last batch that was copied, or -1.
    #[prost(sint32, tag = 2)]
    pub(crate) epoch: i32,
    /// Those that were open there, and which the copy aborted.
    #[prost(message, repeated, tag = 3)]
    pub(crate) aborted: Vec<OpenTransaction>,
    /// The copy was told to pass over all below this.
    #[prost(int64, tag = 4)]
    pub(crate) copied_from: i64,
}

impl Parting {
    /// From here on, the copy has other records or ends their transactions in another way.
    pub(crate) fn differs_from(&self) -> Offset {
        Offset(self.aborted.iter().map(|it| it.first_offset).fold(self.offset, i64::min))
    }
}

#[derive(Clone, Message)]
pub(crate) struct Cut {
    #[prost(message, required, tag = 1)]
    pub(crate) parting: Parting,
    /// The other cluster can no longer tell all that followed the fork.
    #[prost(bool, tag = 2)]
    pub(crate) anew: bool,
    /// The last batch below the fork, which the other cluster must show before anything is copied.
    #[prost(message, optional, tag = 3)]
    pub(crate) witness: Option<Fingerprint>,
}

/// How far a partition has taken in another's stranded records. Kept in memory as it is stored.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Rescued {
    /// That of the failback.
    #[prost(uint64, tag = 1)]
    generation: u64,
    /// The offset in the other partition at which to go on.
    #[prost(int64, tag = 2)]
    pub(crate) next: i64,
    #[prost(uint64, tag = 3)]
    pub(crate) records: u64,
}

/// A batch has the stranded records of these offsets, and all below them are rescued.
#[derive(Clone, Copy, Message)]
pub(crate) struct Haul {
    #[prost(int64, tag = 1)]
    pub(crate) from: i64,
    #[prost(int64, tag = 2)]
    pub(crate) next: i64,
}

impl PartitionState {
    /// Below this it has what it had when it was copied. That is the fork, unless it has lost records since.
    pub(crate) fn shared_below(&self, parting: &Parting) -> Offset {
        let reached = Offset(parting.offset).min(self.watermarks.end);
        let mut epochs = self.epochs.0.iter().filter(|&&(_, first)| first < reached && parting.epoch >= 0);
        match epochs.clone().find(|(epoch, _)| epoch.0 > parting.epoch) {
            Some(&(_, rewritten_from)) => rewritten_from,
            None => match epochs.next_back() {
                Some(&(last, first)) if last.0 < parting.epoch && reached.0 == parting.offset => first,
                _ => reached,
            },
        }
    }

    /// Whether a copy could go on from the fork, as far as this side can tell.
    pub(crate) fn can_keep(&self, parting: &Parting) -> bool {
        self.shared_below(parting).0 == parting.offset
            && self.watermarks.start.0 <= parting.offset
            && self.cleaning.closed_below() <= parting.differs_from()
    }

    pub(crate) fn rescued_in(&self, generation: u64) -> Rescued {
        if self.rescued.generation == generation { self.rescued } else { Rescued { generation, ..Rescued::default() } }
    }

    pub(super) fn note_haul(&mut self, generation: u64, haul: Haul, records: i32) -> Result<(), AppendError> {
        let before = self.rescued_in(generation);
        if generation < self.rescued.generation || haul.from < before.next {
            return Err(AppendError::OutOfStep);
        }
        self.rescued = Rescued { generation, next: haul.next, records: before.records + records as u64 };
        Ok(())
    }

    /// Until something is copied, one that was cut back can still be emptied. Any other repeat changes nothing.
    pub(super) fn cut(&mut self, cut: &Cut) {
        let is_first = !std::mem::replace(&mut self.shadowing.is_cut, true);
        if is_first && !cut.anew && self.can_keep(&cut.parting) {
            self.truncate(Offset(cut.parting.offset));
            // Their markers are the first thing that will be copied.
            self.producers = Producers::with_open(&cut.parting.aborted);
            self.shadowing.last_batch = cut.witness;
            self.trim(Offset(cut.parting.copied_from));
        } else if is_first || (cut.anew && self.shadowing.source_end.is_none()) {
            self.truncate(Offset(0));
            (self.cleaning, self.shadowing.last_batch) = (Cleaning::default(), None);
        }
        self.epoch_base += i64::from(is_first);
    }

    fn truncate(&mut self, end: Offset) {
        self.watermarks = Watermarks { start: self.watermarks.start.min(end), stable: end, end };
        self.epochs.0.retain(|&(_, first)| first < end);
        self.aborted.forget_from(end);
        self.producers = Producers::default();
        self.truncations += 1;
    }
}

#[cfg(test)]
mod tests {
    use anabranch_protocol::{LeaderEpoch, TopicId};

    use super::*;

    #[test]
    fn a_partition_that_has_lost_records_shares_only_what_its_epochs_vouch_for() {
        let mut state = PartitionState::new(TopicId::NONE, 0, 0, 0);
        state.epochs.0 = [(1, 0), (3, 10), (6, 20)].map(|(epoch, first)| (LeaderEpoch(epoch), Offset(first))).into();
        state.watermarks.end = Offset(30);
        let cases = [(15, 3, 15), (20, 3, 20), (25, 3, 20), (25, 4, 20), (25, -1, 25), (40, 6, 30), (15, 5, 10)];
        for (offset, epoch, shared) in cases {
            let parting = Parting { offset, epoch, ..Parting::default() };
            assert_eq!((state.shared_below(&parting).0, state.can_keep(&parting)), (shared, shared == offset));
        }
    }
}
