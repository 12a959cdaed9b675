//! The consumer's memory limit: how it is shared out, and what is charged to it.
//!
//! | Share of the limit | Use |
//! |---|---|
//! | 3/4 | batches as fetched: queues, spillover, and the room reserved for fetches in flight |
//! | 1/4 | decompressed batches that a reader is part of the way through |
//!
//! **Invariant:** the queues together take at most a quarter of the first share, and keep at most twice that alive once
//! they are copied out of sparse responses. Fetches in flight take a quarter. So dropping spillover always makes room.
//! **Invariant:** a charge lives exactly as long as the allocation that it stands for is held by the consumer.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug)]
pub(super) enum Share {
    Fetched,
    Inflated,
}

#[derive(Debug)]
pub(super) struct Budget {
    bytes_max: usize,
    used: [AtomicUsize; 2],
    peak: AtomicUsize,
}

impl Budget {
    pub(super) fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { bytes_max, used: Default::default(), peak: AtomicUsize::new(0) })
    }

    pub(super) fn charge(self: &Arc<Self>, share: Share, bytes: usize) -> Charge {
        self.used[share as usize].fetch_add(bytes, Relaxed);
        self.peak.fetch_max(self.total(), Relaxed);
        Charge { budget: self.clone(), share, bytes }
    }

    fn used(&self, share: Share) -> usize {
        self.used[share as usize].load(Relaxed)
    }

    pub(super) fn total(&self) -> usize {
        self.used(Share::Fetched) + self.used(Share::Inflated)
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    fn fetched_bytes_max(&self) -> usize {
        self.bytes_max / 4 * 3
    }

    pub(super) fn queue_bytes_max(&self, partitions: usize) -> usize {
        self.fetched_bytes_max() / 4 / partitions.max(1)
    }

    pub(super) fn fetch_bytes_max(&self, brokers: usize) -> usize {
        self.fetched_bytes_max() / 4 / brokers.max(1)
    }

    /// Whether to fetch ahead of the readers. This stops short of the limit, so that a reader with nothing to read
    /// seldom costs another partition its spillover.
    pub(super) fn has_room_ahead(&self, bytes: usize) -> bool {
        self.used(Share::Fetched) + bytes <= self.fetched_bytes_max() / 4 * 3
    }

    /// How much must go before a fetch of `bytes` fits. The last eighth is kept for copying out of a response.
    pub(super) fn shortfall(&self, bytes: usize) -> usize {
        (self.used(Share::Fetched) + bytes).saturating_sub(self.fetched_bytes_max() / 8 * 7)
    }

    pub(super) fn has_room_to_copy(&self, bytes: usize) -> bool {
        self.used(Share::Fetched) + bytes <= self.fetched_bytes_max()
    }

    pub(super) fn is_inflated_over(&self) -> bool {
        self.used(Share::Inflated) > self.bytes_max / 4
    }
}

#[derive(Debug)]
pub(super) struct Charge {
    budget: Arc<Budget>,
    share: Share,
    bytes: usize,
}

impl Charge {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used[self.share as usize].fetch_sub(self.bytes, Relaxed);
    }
}
