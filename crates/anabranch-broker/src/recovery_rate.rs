//! Limits how fast a node sends and takes data that is not new: for replicas that rebuild, catch up or move.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::config::Settings;

/// A rate that was not used is saved up for this long, and one that has changed is noticed within it.
const SLICE: Duration = Duration::from_millis(100);
const CHUNK_BYTES_MIN: u64 = 16 << 10;
const CHUNK_BYTES_MAX: u64 = 2 << 20;

/// Shared by all of a node's transfers, which take turns.
#[derive(Default)]
pub(crate) struct RecoveryRate {
    sent: Bucket,
    received: Bucket,
}

impl RecoveryRate {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.sent.bytes_per_second.store(settings.leader_replication_throttled_rate, Ordering::Relaxed);
        self.received.bytes_per_second.store(settings.follower_replication_throttled_rate, Ordering::Relaxed);
    }

    /// Resolves when `bytes` may be sent.
    pub(crate) async fn sending(&self, bytes: usize) {
        self.sent.take(bytes).await;
    }

    /// Resolves when `bytes` may be taken.
    pub(crate) async fn receiving(&self, bytes: usize) {
        self.received.take(bytes).await;
    }

    /// How much to move at once, so that no transfer holds up the others for long.
    pub(crate) fn chunk_bytes(&self) -> usize {
        let rate = self.sent.rate().min(self.received.rate());
        ((rate * SLICE.as_secs_f64()) as u64).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX) as usize
    }

    /// The bytes that were let through, sent and received.
    pub(crate) fn totals(&self) -> [u64; 2] {
        [&self.sent, &self.received].map(|bucket| bucket.total_bytes.load(Ordering::Relaxed))
    }
}

struct Bucket {
    bytes_per_second: AtomicU64,
    total_bytes: AtomicU64,
    /// The bytes that could pass at that moment. It is negative while an earlier taker's are paid off.
    balance: Mutex<(f64, Instant)>,
}

impl Default for Bucket {
    fn default() -> Self {
        Self { bytes_per_second: u64::MAX.into(), total_bytes: 0.into(), balance: Mutex::new((0.0, Instant::now())) }
    }
}

impl Bucket {
    fn rate(&self) -> f64 {
        self.bytes_per_second.load(Ordering::Relaxed) as f64
    }

    async fn take(&self, bytes: usize) {
        let (balance, counted) = &mut *self.balance.lock().await;
        loop {
            let (rate, now) = (self.rate(), Instant::now());
            let earned = (now - std::mem::replace(counted, now)).as_secs_f64() * rate;
            *balance = (*balance + earned).min(rate * SLICE.as_secs_f64());
            if *balance >= 0.0 {
                break;
            }
            sleep(SLICE.min(Duration::from_secs_f64(-*balance / rate))).await;
        }
        *balance -= bytes as f64;
        self.total_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}
