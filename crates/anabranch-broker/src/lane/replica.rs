//! This node's copy of a partition, shared between the lane that changes it and the requests that read it.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use anabranch_log::PartitionKey;
use anabranch_protocol::Offset;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::state::{PartitionState, Watermarks};

pub(crate) struct Replica {
    pub(crate) key: PartitionKey,
    state: Mutex<PartitionState>,
    deleted: AtomicBool,
    /// The fetches that wait for the watermarks to move. One that has ended leaves a dead entry.
    waiters: Mutex<Vec<Weak<Notify>>>,
    /// Records proposed without a sync since the last with one, for `flush.messages`.
    pub(crate) unsynced_records: AtomicI64,
    pub(crate) backlog: Backlog,
}

impl Replica {
    pub(super) fn new(key: PartitionKey, state: PartitionState) -> Self {
        let (deleted, waiters, unsynced_records, backlog) = Default::default();
        Self { key, state: Mutex::new(state), deleted, waiters, unsynced_records, backlog }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, PartitionState> {
        self.state.lock()
    }

    /// Notifies `waiter` once the watermarks are no longer `seen`, or the partition is gone: at once if that is so.
    pub(crate) fn notify_on_change(&self, seen: Watermarks, waiter: &Arc<Notify>) {
        let mut waiters = self.waiters.lock();
        let has_changed = |state: &PartitionState| state.watermarks != seen || !state.is_open();
        if has_changed(&self.lock()) || self.deleted.load(Ordering::Acquire) {
            return waiter.notify_one();
        }
        if waiters.last().is_some_and(|last| last.as_ptr() == Arc::as_ptr(waiter)) {
            return;
        }
        if waiters.len() == waiters.capacity() {
            waiters.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(waiter));
            let live = waiters.len();
            waiters.reserve(live);
        }
        waiters.push(Arc::downgrade(waiter));
    }

    pub(super) fn wake(&self) {
        self.waiters.lock().drain(..).filter_map(|waiter| waiter.upgrade()).for_each(|waiter| waiter.notify_one());
    }

    /// For a replica that was rebuilt. `other` is left with the old state.
    pub(super) fn take_state_of(&self, other: &Self) {
        let (mut state, mut new) = (self.lock(), other.lock());
        // A fetch that has found batches of the old copy must see that the list is no longer the one for them.
        new.aborted.last_forgotten = Some(state.aborted.last_forgotten.map_or(new.watermarks.end, Offset::next));
        std::mem::swap(&mut *state, &mut *new);
        drop(state);
        self.wake();
    }

    pub(super) fn delete(&self) {
        self.deleted.store(true, Ordering::Release);
        self.wake();
    }
}
