//! The producer's memory: what batches hold, and spare buffers that save the kernel from mapping new ones.
//!
//! **Invariant:** `held + spare <= limit`, both counted by capacity.

use anabranch_protocol::batch::BatchBuilder;

const BUFFER_BYTES_MIN: usize = 256;
/// The allocator is quick enough with smaller buffers.
const SPARE_BYTES_MIN: usize = 16 << 10;
/// A spare buffer may be this many times larger than what is asked for. A new one would often push it out.
const SPARE_OVERSIZE_MAX: usize = 4;

pub(super) struct Memory {
    limit: usize,
    held: usize,
    spare_bytes: usize,
    spare: Vec<Vec<u8>>,
}

impl Memory {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, held: 0, spare_bytes: 0, spare: Vec::new() }
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    pub(super) fn drop_spare(&mut self) {
        (self.spare, self.spare_bytes) = (Vec::new(), 0);
    }

    /// A buffer for at least `needed` bytes, and for `expected` if one is spare or memory is plentiful.
    pub(super) fn take(&mut self, needed: usize, expected: usize) -> Option<Vec<u8>> {
        let ample = self.capacity_for(needed.max(expected));
        let capacity = if self.held + ample <= self.limit / 2 { ample } else { self.capacity_for(needed) };
        let spare = self.take_spare(ample).or_else(|| self.take_spare(capacity));
        spare.or_else(|| self.charge(capacity).then(|| Vec::with_capacity(capacity)))
    }

    /// Makes a batch, for which `charged` bytes are held, hold `needed`. Returns what is held for it now.
    pub(super) fn grow(&mut self, batch: &mut BatchBuilder, charged: usize, needed: usize) -> Option<usize> {
        let grown = Some(self.capacity_for(needed)).filter(|grown| needed <= *grown)?;
        if let Some(buffer) = self.take_spare(grown) {
            let capacity = buffer.capacity();
            self.release(charged, Some(batch.move_to(buffer)));
            return Some(capacity);
        }
        self.charge(grown - charged).then(|| {
            batch.reserve(grown - batch.len());
            grown
        })
    }

    /// The smallest that fits, and of those the one most likely to be in the processor's cache.
    fn take_spare(&mut self, capacity: usize) -> Option<Vec<u8>> {
        let fits = capacity..=capacity.saturating_mul(SPARE_OVERSIZE_MAX);
        if *fits.end() < SPARE_BYTES_MIN {
            return None;
        }
        let capacities = self.spare.iter().map(Vec::capacity).enumerate().rev();
        let (index, capacity) = capacities.filter(|(_, each)| fits.contains(each)).min_by_key(|(_, each)| *each)?;
        self.spare_bytes -= capacity;
        self.held += capacity;
        Some(self.spare.swap_remove(index))
    }

    /// Takes back `charged` bytes, and the buffer for which they were charged if that still exists.
    pub(super) fn release(&mut self, charged: usize, buffer: Option<Vec<u8>>) {
        self.held -= charged;
        if let Some(buffer) = buffer.filter(|buffer| buffer.capacity() == charged && charged >= SPARE_BYTES_MIN) {
            self.spare_bytes += charged;
            self.spare.push(buffer);
        }
    }

    /// Few sizes, so that a spare buffer usually fits.
    fn capacity_for(&self, bytes: usize) -> usize {
        bytes.max(BUFFER_BYTES_MIN).next_power_of_two().min(self.limit)
    }

    fn charge(&mut self, bytes: usize) -> bool {
        if self.held + bytes > self.limit {
            return false;
        }
        self.held += bytes;
        while self.held + self.spare_bytes > self.limit
            && let Some(buffer) = self.spare.pop()
        {
            self.spare_bytes -= buffer.capacity();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_buffer_is_used_again_or_gives_way() {
        let mut memory = Memory::new(64 << 10);
        let buffer = memory.take(100, 20_000).unwrap();
        let address = buffer.as_ptr();
        memory.release(32 << 10, Some(buffer));
        let buffer = memory.take(30_000, 0).unwrap();
        assert_eq!((buffer.as_ptr(), memory.held()), (address, 32 << 10));
        assert!(memory.take(40_000, 0).is_none());
        memory.release(32 << 10, Some(buffer));
        assert!(memory.take(40_000, 0).is_some() && !memory.has_spare());
    }

    #[test]
    fn a_producer_at_its_limit_lives_on_its_spare_buffers() {
        const LARGE: usize = 64 << 10;
        let mut memory = Memory::new(4 * LARGE);
        let mut buffers: Vec<_> = std::iter::from_fn(|| memory.take(LARGE, 0)).collect();
        let address = buffers[3].as_ptr();
        memory.release(LARGE, buffers.pop());
        let buffer = memory.take(100, LARGE).unwrap();
        assert_eq!((buffer.as_ptr(), memory.held()), (address, 4 * LARGE));

        // A batch that was expected to stay small moves into one as it grows.
        memory.release(LARGE, buffers.pop());
        let mut batch = BatchBuilder::in_buffer(memory.take(100, 0).unwrap());
        batch.push(7, None, Some(b"value"), &[]);
        let finished =
            |batch: BatchBuilder| batch.finish(anabranch_protocol::Compression::None, None).unwrap().freeze();
        let before = finished(batch.clone());
        memory.release(LARGE, Some(buffer));
        assert_eq!(memory.grow(&mut batch, BUFFER_BYTES_MIN, LARGE / 4), Some(LARGE));
        assert_eq!(memory.held(), 3 * LARGE);
        let after = finished(batch);
        assert_eq!((after.bytes().as_ptr(), &after), (address, &before));
    }
}
