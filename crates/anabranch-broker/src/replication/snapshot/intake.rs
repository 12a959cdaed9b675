//! What a replica has of each partition while it is rebuilt. It outlasts a connection and a leader, but not the process.

use std::collections::VecDeque;

use anabranch_log::{Extent, Import, Log, PartitionKey, Place, WriteError};
use foldhash::HashMap;

use super::messages::{Part, Slot, Wanted};
use super::{Holding, TransferError};

const WANTED_MAX: usize = 512;

pub(super) struct Intake {
    import: Import,
    copies: HashMap<PartitionKey, Copy>,
    /// The partitions of the snapshot in hand that are not complete.
    pending: VecDeque<Holding>,
}

/// A prefix of a partition, in the log and the import together.
struct Copy {
    generation: u64,
    end: i64,
    compacted_below: i64,
}

impl Intake {
    /// `own` is what the log holds as of the checkpoint that `import` adds to.
    pub(super) fn new(log: &Log, import: Import, own: Vec<Holding>) -> Self {
        let copy = |Holding { key, offsets, generation, .. }| {
            (key, Copy { generation, end: offsets.end, compacted_below: log.compacted(key).below_offset })
        };
        Self { import, copies: own.into_iter().map(copy).collect(), pending: VecDeque::new() }
    }

    /// Turns to a snapshot, and forgets each copy that is not a prefix of its partition there.
    pub(super) fn aim_at(&mut self, holdings: Vec<Holding>) {
        for Holding { key, offsets, generation, .. } in &holdings {
            let is_prefix = |it: &Copy| it.generation == *generation && offsets.start < it.end && it.end <= offsets.end;
            if !self.copies.get(key).is_some_and(is_prefix) {
                self.copies.remove(key);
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
                Copy { generation, end: offsets.start, compacted_below }
            }
        };
        if part.forgotten_below.min(offsets.end) > copy.compacted_below {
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
