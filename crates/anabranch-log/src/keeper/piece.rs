//! One piece of compaction: copies what filters keep of some partitions into a pack, a little at a time.
//!
//! It reads only those partitions' batches, as of the last durable checkpoint, and replaces no file: the old copies
//! merely become dead space.
//!
//! **Invariant:** a pass goes up in offset, and each piece counts whole or not at all. So a crash never leaves a later
//! batch sifted by a pass and an earlier one not.

use std::collections::VecDeque;

use super::pack::{self, Pack};
use super::store::{Covered, Store};
use crate::directory::Name;
use crate::{Allowance, CompactError, Extent, Pass, ReadError, Usage, WriteError};

/// Even a partition with nothing in it takes a little of a step.
const PASS_COST_BYTES: usize = 1 << 10;

pub(crate) type PassesDone = Box<dyn FnOnce(Result<Vec<Pass>, CompactError>) + Send>;

/// A call of `Log::compact`.
pub(crate) struct Order {
    pub(crate) passes: Vec<Pass>,
    pub(crate) allowance: Allowance,
    pub(crate) done: PassesDone,
}

pub(super) struct Piece {
    /// In order of partition. Only the first can be under way.
    passes: VecDeque<Pass>,
    covered: Vec<Covered>,
    allowance: Allowance,
    done: PassesDone,
    pack: Pack,
    began_ms: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl Piece {
    /// Answers `order` at once if it cannot be begun.
    pub(super) fn begin(store: &mut Store, order: Order, segment_bytes: u32, now_ms: u64) -> Option<Self> {
        let Order { mut passes, mut allowance, done } = order;
        passes.sort_unstable_by_key(|pass| pass.key);
        allowance.bytes_max = allowance.bytes_max.clamp(1, segment_bytes.into());
        match check(store, &mut passes).and_then(|()| Pack::create(store, 0)) {
            Ok(pack) => {
                let (passes, covered) = (passes.into(), Vec::new());
                Some(Self { passes, covered, allowance, done, pack, began_ms: now_ms, read_bytes: 0, written_bytes: 0 })
            }
            Err(error) => {
                done(Err(error.into()));
                None
            }
        }
    }

    /// Whether it has used the disk more than its time so far allows.
    pub(super) fn is_ahead(&self, now_ms: u64) -> bool {
        let due_ms = (self.read_bytes + self.written_bytes) as f64 * 1e3 / self.allowance.bytes_per_second_max;
        due_ms as u64 > now_ms.abs_diff(self.began_ms)
    }

    pub(super) fn is_copied(&self) -> bool {
        self.passes.is_empty() || self.read_bytes.max(self.written_bytes) >= self.allowance.bytes_max
    }

    /// Sifts the next few batches.
    pub(super) fn copy_some(
        &mut self,
        store: &Store,
        segment_bytes: u32,
        usage: &mut Usage,
    ) -> Result<(), CompactError> {
        let read_before = self.read_bytes;
        let mut bytes_left = pack::step_bytes(segment_bytes).min(self.allowance.bytes_max as usize);
        while bytes_left > 0
            && let Some(mut pass) = self.passes.pop_front()
        {
            bytes_left = bytes_left.saturating_sub(self.advance(store, &mut pass, bytes_left)?);
            if pass.next_offset < pass.below_offset {
                self.passes.push_front(pass);
            } else {
                self.pack.end_run();
            }
        }
        let written_bytes = self.pack.flush(&store.directory)?;
        self.written_bytes += written_bytes;
        usage.rewritten_bytes += written_bytes;
        usage.compacted_bytes += self.read_bytes - read_before;
        Ok(())
    }

    /// Takes `pass` through some of its next run, or to its end. Gives what that cost.
    fn advance(&mut self, store: &Store, pass: &mut Pass, bytes_max: usize) -> Result<usize, CompactError> {
        let (key, from_offset) = (pass.key, pass.next_offset);
        let offsets = from_offset.max(store.start(key))..pass.below_offset;
        let run = store.catalog.partitions.read().get(key).and_then(|it| it.sealed_from(offsets.start).next().copied());
        let batches = run.map_or(Ok(Vec::new()), |run| pack::read_run(store, &run, offsets, bytes_max));
        let batches = batches.map_err(|error| CompactError::Read(key, error))?;

        let (mut cost, mut revisit_offset) = (0, None);
        if batches.is_empty() {
            (pass.next_offset, cost) = (pass.below_offset, PASS_COST_BYTES);
        }
        for (extent, batch) in batches {
            let sifted = pass.filter.sift(&extent, batch).map_err(|cause| {
                let detail = format!("the batch with offset {} cannot be compacted: {cause}", extent.base_offset);
                CompactError::Read(
                    key,
                    ReadError::damaged(&store.directory.path_of(Name::Data(extent.place.file)), detail),
                )
            })?;
            if let Some(batch) = &sifted.batch {
                self.pack.push(key, &Extent { max_timestamp: sifted.max_timestamp, ..extent }, batch)?;
            }
            revisit_offset = lower(revisit_offset, sifted.revisit_offset);
            pass.next_offset = extent.last_offset() + 1;
            self.read_bytes += u64::from(extent.len);
            cost += sifted.walked_bytes.max(extent.len as usize);
            if cost >= bytes_max {
                break;
            }
        }

        let offsets = from_offset..pass.next_offset;
        match self.covered.last_mut().filter(|covered| covered.key == key) {
            Some(covered) => {
                (covered.offsets.end, covered.revisit_offset) =
                    (offsets.end, lower(covered.revisit_offset, revisit_offset));
            }
            None => self.covered.push(Covered { key, offsets, revisit_offset, erases: pass.erases }),
        }
        Ok(cost)
    }

    /// Puts the pack in the place of what it covers, and hands back the passes that have further to go.
    pub(super) fn finish(self, store: &mut Store, now_ms: u64) {
        let result = self.pack.finish(store, now_ms, |store, packed| store.supersede(&self.covered, packed));
        (self.done)(result.map(|()| self.passes.into()));
    }

    pub(super) fn abandon(self, store: &Store, error: CompactError) {
        self.pack.abandon(store);
        (self.done)(Err(error));
    }
}

fn lower(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    a.into_iter().chain(b).min()
}

/// `passes` are in order of partition.
fn check(store: &Store, passes: &mut [Pass]) -> Result<(), WriteError> {
    let (mut previous_key, edition) = (None, store.catalog.partitions.read().edition);
    for pass in passes {
        let stretches = store.manifest.stretches.get(&pass.key.0);
        let sealed_offset = store.catalog.partitions.read().get(pass.key).map(|it| it.compacted().sealed_offset);
        let overtaken = pass.next_offset > 0 && stretches.is_some_and(|it| !it.has_end_at(pass.next_offset));
        let reason = if *pass.edition.get_or_insert(edition) != edition {
            "the log was rebuilt or truncated meanwhile"
        } else if previous_key.replace(pass.key) == Some(pass.key) || overtaken {
            "its partition has another"
        } else if sealed_offset.is_some_and(|sealed_offset| pass.below_offset > sealed_offset) {
            "no checkpoint covers its batches"
        } else {
            continue;
        };
        return Err(WriteError::Refused(format!("cannot compact by {pass:?}: {reason}")));
    }
    Ok(())
}
