//! Runs a thread for each connection, and measures the requests and bytes that they move in a window of time.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, anyhow};
use serde_json::json;

/// Unmeasured, for a broker to make what it makes on first use.
pub const LEAD_IN: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Window {
    /// Without it, the window closes when the input ends.
    #[arg(long)]
    seconds: Option<f64>,
    #[arg(long, default_value = "4")]
    connections: NonZero<usize>,
}

/// What the connections share.
#[derive(Default)]
pub struct Meter {
    requests: AtomicU64,
    bytes: AtomicU64,
    closed: AtomicBool,
}

impl Meter {
    /// Counts one request.
    pub fn add(&self, bytes: usize) {
        self.requests.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn is_open(&self) -> bool {
        !self.closed.load(Relaxed)
    }
}

/// What a thread does with its client. Once the meter closes it must wait for its answers and return, so that the bytes
/// and the time are those of the same requests.
pub trait Drive<C>: Fn(&mut C, &Meter) -> Result<()> + Sync {}

impl<C, F: Fn(&mut C, &Meter) -> Result<()> + Sync> Drive<C> for F {}

impl Window {
    pub fn connections(&self) -> usize {
        self.connections.get()
    }

    /// A client for each connection, made from its index before any clock starts.
    pub fn clients<C>(&self, open: impl FnMut(usize) -> Result<C>) -> Result<Vec<C>> {
        (0..self.connections()).map(open).collect()
    }

    /// Returns all bytes, the lead-in's too.
    pub fn measure<C: Send>(&self, clients: &mut [C], drive: impl Drive<C>) -> Result<u64> {
        let length = self.seconds.map(Duration::try_from_secs_f64).transpose()?;
        let lead_in = run(clients, &drive, |meter| {
            thread::sleep(LEAD_IN);
            meter.closed.store(true, Relaxed);
        })?;
        let measured = timed(|| {
            run(clients, &drive, |meter| {
                match length {
                    Some(length) => thread::sleep(length),
                    None => drop(io::copy(&mut io::stdin(), &mut io::sink())),
                }
                meter.closed.store(true, Relaxed);
            })
        })?;
        Ok(lead_in.bytes() + measured.bytes())
    }
}

/// Runs clients that end by themselves.
pub fn finish<C: Send>(clients: &mut [C], drive: impl Drive<C>) -> Result<Meter> {
    run(clients, &drive, |_| ())
}

/// Prints `start`, and the figures of `work` once that is done.
pub fn timed(work: impl FnOnce() -> Result<Meter>) -> Result<Meter> {
    println!("start");
    let start = Instant::now();
    let meter = work()?;
    let (requests, seconds) = (meter.requests.load(Relaxed), start.elapsed().as_secs_f64());
    println!("{}", json!({ "requests": requests, "bytes": meter.bytes(), "seconds": seconds }));
    Ok(meter)
}

fn run<C: Send>(clients: &mut [C], drive: &impl Drive<C>, meanwhile: impl FnOnce(&Meter)) -> Result<Meter> {
    let meter = Meter::default();
    thread::scope(|scope| {
        let threads: Vec<_> = clients.iter_mut().map(|client| scope.spawn(|| drive(client, &meter))).collect();
        meanwhile(&meter);
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a connection panicked"))?)
    })?;
    Ok(meter)
}
