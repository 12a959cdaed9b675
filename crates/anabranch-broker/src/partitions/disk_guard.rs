//! Refuses producers' records before the disk is full, because freeing space takes writes too.

use std::sync::Arc;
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
    room: Mutex<Room>,
}

struct Room {
    bytes: u64,
    measured: Instant,
    refusing: bool,
}

impl DiskGuard {
    pub(super) fn new(data_dir: Arc<DataDir>) -> Self {
        Self { data_dir, room: Mutex::new(Room { bytes: 0, measured: Instant::now(), refusing: false }) }
    }

    /// `queued_bytes` gives what is admitted but not yet on disk, or `None` if a log has already run out of space.
    pub(super) fn admits(
        &self,
        bytes: usize,
        reserve: Option<u64>,
        queued_bytes: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let (bytes, mut room) = (bytes as u64, self.room.lock());
        if room.bytes >= bytes && room.measured.elapsed() < TRUSTED_FOR {
            room.bytes -= bytes;
            return true;
        }
        let (space, reserve) = self.measure(reserve);
        let left =
            queued_bytes().and_then(|queued| space.free_bytes.checked_sub(reserve.saturating_add(queued + bytes)));
        match (room.refusing, left) {
            (false, None) => {
                tracing::error!(space.free_bytes, reserve, "the disk is full: refusing producers' records")
            }
            (true, Some(_)) => tracing::info!(space.free_bytes, "the disk has room again: taking producers' records"),
            _ => {}
        }
        let bytes = left.unwrap_or(0).min(TRUSTED_BYTES_MAX);
        *room = Room { bytes, measured: Instant::now(), refusing: left.is_none() };
        left.is_some()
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
