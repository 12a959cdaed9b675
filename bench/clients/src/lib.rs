//! What the program of each client shares: its options, the settings that are equal for all, and its clock.
//!
//! A program prints `start` as its clock starts and its figures as one line of JSON as it stops. It then waits for the
//! end of its input, so that the caller can read its counters. `franz/main.go` does the same.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub const LINGER: Duration = Duration::from_millis(5);
pub const BATCH_BYTES_MAX: usize = 1_000_000;
pub const PRODUCER_MEMORY_BYTES_MAX: usize = 32 << 20;
pub const WAIT_MAX: Duration = Duration::from_secs(60);

/// The clock costs as much as a record, so it is read once for this many.
const RECORDS_PER_GLANCE: u64 = 1024;

#[derive(Clone, clap::Parser)]
pub struct Options {
    pub work: Work,
    #[arg(long)]
    pub address: String,
    #[arg(long)]
    pub topic: String,
    #[arg(long)]
    pub partitions: i32,
    #[arg(long)]
    pub record_bytes: usize,
    #[arg(long)]
    pub seconds: f64,
    /// How many records the topic holds.
    #[arg(long, default_value_t = 0)]
    pub records: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    /// Sends one record to warm up, then records without keys until the time is up, and flushes.
    Produce,
    /// Reads all partitions from their start, a record at a time, until the time is up or all are read.
    Consume,
}

impl Options {
    pub fn value(&self) -> Vec<u8> {
        std::iter::repeat_with(|| fastrand::u8(..)).take(self.record_bytes).collect()
    }
}

/// Counts records for as long as the options say.
pub struct Clock {
    start: Instant,
    seconds: f64,
    records: u64,
}

impl Clock {
    pub fn start(options: &Options) -> Self {
        println!("start");
        Self { start: Instant::now(), seconds: options.seconds, records: 0 }
    }

    /// Counts a record, and tells whether there is time for more.
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.records += 1;
        !self.records.is_multiple_of(RECORDS_PER_GLANCE) || self.start.elapsed().as_secs_f64() < self.seconds
    }

    pub fn stop(self) -> Result<()> {
        report(&json!({ "records": self.records, "seconds": self.start.elapsed().as_secs_f64() }))
    }
}

pub fn report(figures: &Value) -> Result<()> {
    println!("{figures}");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// Checks that a consumer gives each record once, in order and whole. Its clock starts at the first.
pub struct Reading {
    options: Options,
    positions: Vec<i64>,
    clock: Option<Clock>,
}

impl Reading {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), positions: vec![0; options.partitions as usize], clock: None }
    }

    /// Takes a record, and tells whether to read on.
    #[inline]
    pub fn take(&mut self, partition: i32, offset: i64, value: Option<&[u8]>) -> Result<bool> {
        let position = self.positions.get_mut(partition as usize).context("a record of a strange partition")?;
        ensure!(offset == *position, "partition {partition} gave offset {offset} for {position}");
        ensure!(value.map(<[u8]>::len) == Some(self.options.record_bytes), "a value of the wrong length");
        *position += 1;
        let clock = self.clock.get_or_insert_with(|| Clock::start(&self.options));
        Ok(clock.tick() && clock.records < self.options.records)
    }

    pub fn stop(self) -> Result<()> {
        self.clock.context("no record was read")?.stop()
    }
}
