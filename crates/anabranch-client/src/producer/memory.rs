//! The producer's memory: what batches hold, and spare buffers that save the kernel from mapping new ones.
//!
//! **Invariant:** `held + spare <= limit`, both counted by capacity.

const BUFFER_BYTES_MIN: usize = 256;
/// The allocator is quick enough with smaller buffers.
const SPARE_BYTES_MIN: usize = 16 << 10;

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

    /// A buffer for at least `needed` bytes, and for `expected` while memory is plentiful.
    pub(super) fn take(&mut self, needed: usize, expected: usize) -> Option<Vec<u8>> {
        let plentiful = self.held + self.capacity_for(expected) <= self.limit / 2;
        let capacity = self.capacity_for(if plentiful { needed.max(expected) } else { needed });
        let Some(index) = self.spare.iter().rposition(|buffer| buffer.capacity() == capacity) else {
            return self.charge(capacity).then(|| Vec::with_capacity(capacity));
        };
        self.spare_bytes -= capacity;
        self.held += capacity;
        Some(self.spare.swap_remove(index))
    }

    /// The capacity to which a buffer of `capacity` may grow, so that it holds `needed` bytes.
    pub(super) fn grow(&mut self, capacity: usize, needed: usize) -> Option<usize> {
        let grown = self.capacity_for(needed);
        (needed <= grown && self.charge(grown - capacity)).then_some(grown)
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
}
