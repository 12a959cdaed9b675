//! Reads the batches of many partitions in the order in which they lie, so that neighbours share a read.
//!
//! **Invariant:** each partition gets what it would from one [`read`](crate::read()) for each batch, up to the first that
//! fails.

use std::iter::successors;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::{Located, OpenFile, ReadError};

/// Neighbours are read this much at a time, so that they are checked and sorted out while still in the core's cache.
const SCRATCH_BYTES_MAX: u32 = 256 << 10;
/// A read up to this size takes a disk little more than its latency, so such reads are asked for all at once.
const PREFETCH_BYTES_MAX: usize = 16 << 10;
/// More than a disk queues, and few enough that their pages stay cached until they are read.
const PREFETCHES_MAX: usize = 2048;

/// A read of several partitions, which may be of different logs. It holds their bytes and 256 KiB more.
pub struct Gather {
    partitions: Vec<Partition>,
    /// One for each batch. Those of one partition are in its own order.
    steps: Vec<Step>,
    done: usize,
    scratch: Vec<u8>,
}

struct Partition {
    batches: Vec<Located>,
    out: BytesMut,
    /// Why `out` grows no further.
    error: Option<ReadError>,
}

struct Step {
    rank: Rank,
    partition: usize,
    batch: usize,
}

impl Step {
    fn located<'a>(&self, partitions: &'a [Partition]) -> &'a Located {
        &partitions[self.partition].batches[self.batch]
    }
}

/// The age of a file, its handle, which tells it from those of other logs, and a position in it.
type Rank = (u64, usize, u32);

/// Steps that one read serves, and where in their file it is.
struct Stride {
    steps: Range<usize>,
    bytes: Range<u32>,
}

impl Gather {
    /// Takes the batches of each partition, and reads nothing yet.
    pub fn new(partitions: Vec<Vec<Located>>) -> Self {
        let mut steps = Vec::with_capacity(partitions.iter().map(Vec::len).sum());
        for (partition, batches) in partitions.iter().enumerate() {
            // A batch that lies before an earlier one of its partition still comes after it.
            let mut rank = Rank::default();
            for (batch, located) in batches.iter().enumerate() {
                rank = rank.max(rank_of(located));
                steps.push(Step { rank, partition, batch });
            }
        }
        steps.sort_by_key(|step| step.rank);

        let mut room = BytesMut::with_capacity(partitions.iter().map(|batches| bytes_of(batches)).sum());
        let with_room = |batches: Vec<Located>| {
            let rest = room.split_off(bytes_of(&batches));
            Partition { batches, out: std::mem::replace(&mut room, rest), error: None }
        };
        Self { partitions: partitions.into_iter().map(with_room).collect(), steps, done: 0, scratch: Vec::new() }
    }

    /// Reads on until it would have to wait for the disk. Says whether that leaves nothing to read.
    pub fn read_cached(&mut self) -> bool {
        while let Some(stride) = self.stride_from(self.done) {
            let was_read = match &self.steps[stride.steps.clone()] {
                [step] => self.partitions[step.partition].try_read(step.batch),
                _ => self.read_together(&stride, OpenFile::try_read_at),
            };
            if !was_read {
                return false;
            }
            self.done = stride.steps.end;
        }
        true
    }

    /// Reads what is left, which blocks if there is any. Gives each partition's batches up to the first that cannot be
    /// read, or the error if that is its first.
    pub fn finish(mut self) -> Vec<Result<Bytes, ReadError>> {
        let strides = successors(self.stride_from(self.done), |stride| self.stride_from(stride.steps.end));
        for stride in strides.filter(|stride| stride.bytes.len() <= PREFETCH_BYTES_MAX).take(PREFETCHES_MAX) {
            let file = &self.steps[stride.steps.start].located(&self.partitions).file;
            file.prefetch(stride.bytes.start.into(), stride.bytes.len() as u64);
        }
        let read_at = |file: &OpenFile, buffer: &mut [u8], position: u64| file.read_at(buffer, position).is_ok();
        while let Some(stride) = self.stride_from(self.done) {
            // After a failure, reading them one by one finds out which are at fault.
            if stride.steps.len() == 1 || !self.read_together(&stride, read_at) {
                for step in &self.steps[stride.steps.clone()] {
                    self.partitions[step.partition].read(step.batch);
                }
            }
            self.done = stride.steps.end;
        }
        let result = |partition: Partition| match partition.error {
            Some(error) if partition.out.is_empty() => Err(error),
            _ => Ok(partition.out.freeze()),
        };
        self.partitions.into_iter().map(result).collect()
    }

    fn stride_from(&self, first: usize) -> Option<Stride> {
        let mut batches = self.steps[first..].iter().map(|step| step.located(&self.partitions));
        let mut last = batches.next()?;
        let (start, mut count) = (last.extent.place.position, 1);
        for next in batches {
            let adjoins = Arc::ptr_eq(&last.file, &next.file) && last.extent.adjoins(&next.extent);
            if !adjoins || next.extent.end_position() - start > SCRATCH_BYTES_MAX {
                break;
            }
            (last, count) = (next, count + 1);
        }
        Some(Stride { steps: first..first + count, bytes: start..last.extent.end_position() })
    }

    /// Says whether the read succeeded. If not, nothing has changed.
    fn read_together(&mut self, stride: &Stride, read_at: impl Fn(&OpenFile, &mut [u8], u64) -> bool) -> bool {
        let (steps, start, len) = (&self.steps[stride.steps.clone()], stride.bytes.start, stride.bytes.len());
        if self.scratch.len() < len {
            self.scratch = vec![0; len.next_power_of_two()];
        }
        if !read_at(&steps[0].located(&self.partitions).file, &mut self.scratch[..len], u64::from(start)) {
            return false;
        }
        for step in steps {
            let Partition { batches, out, error } = &mut self.partitions[step.partition];
            if error.is_none() {
                let located = &batches[step.batch];
                let from = (located.extent.place.position - start) as usize;
                let batch = &mut self.scratch[from..from + located.extent.len as usize];
                *error = located.verify_and_stamp(batch).inspect_err(|damage| located.file.note(damage)).err();
                if error.is_none() {
                    out.extend_from_slice(batch);
                }
            }
        }
        true
    }
}

/// A batch that is read alone goes straight to its place.
impl Partition {
    fn try_read(&mut self, batch: usize) -> bool {
        self.error.is_some() || crate::try_read(slice::from_ref(&self.batches[batch]), &mut self.out)
    }

    fn read(&mut self, batch: usize) {
        if self.error.is_none() {
            self.error = crate::read(slice::from_ref(&self.batches[batch]), &mut self.out).err();
        }
    }
}

fn rank_of(batch: &Located) -> Rank {
    let place = batch.extent.place;
    // What a pack holds is older than most segments, whatever its number.
    let age = if place.file.is_pack() { 0 } else { place.file.number() };
    (age, Arc::as_ptr(&batch.file).addr(), place.position)
}

fn bytes_of(batches: &[Located]) -> usize {
    batches.iter().map(|batch| batch.extent.len as usize).sum()
}
