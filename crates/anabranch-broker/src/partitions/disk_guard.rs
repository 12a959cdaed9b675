//! Refuses producers' records before the disk is full, because freeing space takes writes too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::data_dir::{DataDir, Space};

/// Others write to the disk too, so a measurement is trusted only for this long, and for this many bytes.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
const TRUSTED_BYTES_MAX: u64 = 32 << 20;
const RESERVE_BYTES_DEFAULT: u64 = 512 << 20;
/// On a small disk the default reserve is this fraction of it.
const RESERVE_DIVISOR: u64 = 8;

pub(super) struct DiskGuard {
    data_dir: Arc<DataDir>,
    began: Instant,
    /// What the last measurement still allows, and for how long after `began`. Most requests need only these.
    room_bytes: AtomicU64,
    trusted_until_micros: AtomicU64,
    /// Held while it measures.
    is_refusing: Mutex<bool>,
}

impl DiskGuard {
    pub(super) fn new(data_dir: Arc<DataDir>) -> Self {
        let (room_bytes, trusted_until_micros, is_refusing) = Default::default();
        Self { data_dir, began: Instant::now(), room_bytes, trusted_until_micros, is_refusing }
    }

    /// `queued_bytes` gives what is admitted but not yet on disk, or `None` if a log has already run out of space.
    pub(super) fn admits(
        &self,
        bytes: usize,
        reserve: Option<u64>,
        queued_bytes: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let bytes = bytes as u64;
        if self.takes_from_room(bytes) {
            return true;
        }
        let mut is_refusing = self.is_refusing.lock();
        if self.takes_from_room(bytes) {
            return true;
        }
        let (space, reserve) = self.measure(reserve);
        let left =
            queued_bytes().and_then(|queued| space.free_bytes.checked_sub(reserve.saturating_add(queued + bytes)));
        match (std::mem::replace(&mut *is_refusing, left.is_none()), left) {
            (false, None) => {
                let help = "free some space, delete topics or records, or shorten retention";
                tracing::error!(space.free_bytes, reserve, help, "the disk is full: refusing producers' records")
            }
            (true, Some(_)) => tracing::info!(space.free_bytes, "the disk has room again: taking producers' records"),
            _ => {}
        }
        self.room_bytes.store(left.unwrap_or(0).min(TRUSTED_BYTES_MAX), Relaxed);
        self.trusted_until_micros.store((self.began.elapsed() + TRUSTED_FOR).as_micros() as u64, Relaxed);
        left.is_some()
    }

    fn takes_from_room(&self, bytes: u64) -> bool {
        (self.began.elapsed().as_micros() as u64) < self.trusted_until_micros.load(Relaxed)
            && self.room_bytes.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_ok()
    }

    /// What compaction and the audit log may fill: half of the reserve, which leaves the rest for freeing space.
    pub(super) fn spare_bytes(&self, reserve: Option<u64>) -> u64 {
        let (space, reserve) = self.measure(reserve);
        space.free_bytes.saturating_sub(reserve / 2)
    }

    fn measure(&self, reserve: Option<u64>) -> (Space, u64) {
        // A disk that cannot be measured gets its writes, and the log then says what is wrong with it.
        let space = self.data_dir.space().unwrap_or(Space { free_bytes: u64::MAX, total_bytes: u64::MAX });
        let reserve = reserve.unwrap_or(RESERVE_BYTES_DEFAULT.min(space.total_bytes / RESERVE_DIVISOR));
        (space, reserve)
    }
}
