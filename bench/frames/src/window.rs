//! Runs a thread for each connection, and measures the bytes that they move in a window of time.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::json;

/// Unmeasured, for a broker to make what it makes on first use.
pub const LEAD_IN: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Window {
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[arg(long, default_value = "4")]
    connections: NonZero<usize>,
}

/// What the connections share.
#[derive(Default)]
pub struct Meter {
    bytes: AtomicU64,
    closed: AtomicBool,
}

impl Meter {
    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn is_open(&self) -> bool {
        !self.closed.load(Relaxed)
    }
}

impl Window {
    pub fn connections(&self) -> usize {
        self.connections.get()
    }

    /// Gives `drive` the index of its connection. Once the meter closes it must wait for its answers and return, so
    /// that the bytes and the time are those of the same requests. Returns all bytes, the lead-in's too.
    pub fn measure(&self, drive: impl Fn(usize, &Meter) -> Result<()> + Sync) -> Result<u64> {
        let lead_in = self.run(&drive, Some(LEAD_IN))?;
        println!("start");
        let start = Instant::now();
        let bytes = self.run(&drive, Some(Duration::try_from_secs_f64(self.seconds)?))?;
        println!("{}", json!({ "bytes": bytes, "seconds": start.elapsed().as_secs_f64() }));
        Ok(lead_in + bytes)
    }

    /// Runs the connections until they end, and returns their bytes. The meter closes after `length`.
    pub fn run(&self, drive: impl Fn(usize, &Meter) -> Result<()> + Sync, length: Option<Duration>) -> Result<u64> {
        let meter = Meter::default();
        thread::scope(|scope| {
            let (drive, meter) = (&drive, &meter);
            let threads: Vec<_> =
                (0..self.connections()).map(|index| scope.spawn(move || drive(index, meter))).collect();
            if let Some(length) = length {
                thread::sleep(length);
                meter.closed.store(true, Relaxed);
            }
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a connection panicked"))?)
        })?;
        Ok(meter.bytes())
    }
}
