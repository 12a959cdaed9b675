//! What a replica has of each partition while it is rebuilt. It outlasts a connection and a leader, not the process.

use std::collections::VecDeque;

use anabranch_log::{Extent, Import, Log, PartitionKey, Place, WriteError};
use foldhash::HashMap;

use super::messages::{Part, Slot, Wanted};
use super::{Holding, TransferError};

const WANTED_MAX: usize = 512;

pub(super) struct Intake {
    import: Import,
    copies: HashMap<PartitionKey, Prefix>,
    /// The partitions of the snapshot in hand that are not complete.
    pending: VecDeque<Holding>,
}

/// What the log and the import together have of a partition.
struct Prefix {
    generation: u64,
    end: i64,
    /// What the log will say of it. That can lie beyond `end`, and no pass will look there again.
    compacted_below: i64,
}

impl Prefix {
    fn is_of(&self, Holding { offsets, generation, .. }: &Holding) -> bool {
        self.generation == *generation && offsets.start < self.end && self.end <= offsets.end
    }

    /// Whether the source of `part` can supply the rest, up to `goal`.
    fn goes_on_with(&self, part: &Part, goal: i64) -> bool {
        let has_forgotten_too_much = part.forgotten_below.min(goal) > self.compacted_below;
        let has_compacted_too_little = self.end.max(part.compacted_below) < self.compacted_below;
        !has_forgotten_too_much && !has_compacted_too_little
    }
}

impl Intake {
    /// `own` is what the log holds as of the checkpoint that `import` adds to.
    pub(super) fn new(log: &Log, import: Import, own: Vec<Holding>) -> Self {
        let copy = |Holding { key, offsets, generation, .. }| {
            (key, Prefix { generation, end: offsets.end, compacted_below: log.compacted(key).below_offset })
        };
        Self { import, copies: own.into_iter().map(copy).collect(), pending: VecDeque::new() }
    }

    /// Turns to a snapshot, and forgets each copy that is not a prefix of its partition there.
    pub(super) fn aim_at(&mut self, holdings: Vec<Holding>) {
        for holding in &holdings {
            if self.copies.get(&holding.key).is_some_and(|copy| !copy.is_of(holding)) {
                self.copies.remove(&holding.key);
            }
        }
        self.pending = holdings.into();
    }

    pub(super) fn partitions_left(&self) -> usize {
        self.pending.len()
    }

    /// Even a copy that looks complete is asked for, to learn what the source has forgotten.
    pub(super) fn wanted(&self) -> Vec<Wanted> {
        let wanted = |Holding { key, offsets, generation, .. }: &Holding| Wanted {
            key: key.0,
            from: self.copies.get(key).map_or(offsets.start, |copy| copy.end),
            below: offsets.end,
            generation: *generation,
        };
        self.pending.iter().take(WANTED_MAX).map(wanted).collect()
    }

    /// Takes the answers to the first few that are wanted. After an error it is of no more use. Blocks.
    pub(super) fn take(&mut self, parts: Vec<Part>) -> Result<(), TransferError> {
        let mut incomplete = Vec::new();
        for part in parts {
            let holding = self.pending.pop_front().ok_or(TransferError::Other("more was sent than was wanted"))?;
            if !self.take_part(&holding, part)? {
                incomplete.push(holding);
            }
        }
        incomplete.into_iter().rev().for_each(|holding| self.pending.push_front(holding));
        Ok(())
    }

    /// Says whether the partition is complete.
    fn take_part(&mut self, holding: &Holding, mut part: Part) -> Result<bool, TransferError> {
        let Holding { key, ref offsets, generation, .. } = *holding;
        let mut copy = match self.copies.remove(&key) {
            Some(copy) => copy,
            None => {
                let compacted_below = part.compacted_below.min(offsets.end);
                let revisit_offset = part.revisit_offset.map(|offset| offset.min(compacted_below - 1));
                self.import.replace(key, compacted_below, revisit_offset)?;
                Prefix { generation, end: offsets.start, compacted_below }
            }
        };
        if !copy.goes_on_with(&part, offsets.end) {
            // Without a copy, it is next asked for from its start.
            return Ok(false);
        }
        for slot in &part.slots {
            let fits = copy.end < slot.end_offset() && slot.end_offset() <= offsets.end;
            if !fits || part.batches.len() < slot.len as usize {
                return Err(TransferError::Other("a batch was sent that was not wanted"));
            }
            let Slot { base_offset, last_offset_delta, leader_epoch, max_timestamp, len } = *slot;
            let place = Place::NOWHERE;
            let extent = Extent { base_offset, last_offset_delta, leader_epoch, max_timestamp, place, len };
            self.import.push(key, &extent, &part.batches.split_to(len as usize))?;
            copy.end = slot.end_offset();
        }
        let is_complete = part.slots.is_empty() || copy.end == offsets.end;
        self.copies.insert(key, copy);
        Ok(is_complete)
    }

    /// Blocks.
    pub(super) fn finish(mut self) -> Result<Import, WriteError> {
        self.import.sync().map(|()| self.import)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_kept_only_if_it_reaches_into_the_partition_and_that_was_not_cut_since() {
        let copy = Prefix { generation: 0, end: 100, compacted_below: 0 };
        let is_kept =
            |offsets, generation| copy.is_of(&Holding { key: PartitionKey(0), offsets, horizon: 0, generation });
        assert_eq!([is_kept(0..150, 0), is_kept(99..100, 0)], [true; 2]);
        assert_eq!([is_kept(0..150, 1), is_kept(100..150, 0), is_kept(0..99, 0)], [false; 3]);
    }

    #[test]
    fn a_copy_goes_on_only_from_a_source_that_has_compacted_enough_and_not_forgotten_too_much() {
        let goes_on = |end, compacted_below, forgotten_below| {
            let part = Part { compacted_below, forgotten_below, ..Part::default() };
            Prefix { generation: 0, end, compacted_below: 1000 }.goes_on_with(&part, 2000)
        };
        assert_eq!([goes_on(300, 1000, 0), goes_on(300, 1500, 1000), goes_on(1000, 200, 0)], [true; 3]);
        assert_eq!([goes_on(300, 999, 0), goes_on(999, 200, 0), goes_on(1200, 1500, 1001)], [false; 3]);
    }
}
