//! Offers records to a topic, and times their acknowledgements.
//!
//! **Invariant:** at a fixed rate, a record's latency counts from when it was due, not from when it could be sent. A
//! stall thus shows in every record that it held up.

use std::time::{Duration, Instant};

use anabranch_client::Client;
use anabranch_client::admin::NewTopic;
use anabranch_client::producer::{Delivery, Record};
use clap::value_parser;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::results::{Latencies, throughput};
use crate::failure::Failure;
use crate::output::{Progress, Sheet, warn};
use crate::signals::Interrupt;
use crate::time;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// Values are cut from this much noise: more than a batch holds, so that no codec finds repeats.
const NOISE_BYTES: usize = 8 << 20;
const RECORD_BYTES_MAX: i64 = 64 << 20;
/// Timing costs more than sending, so above this rate only some records are timed.
const SAMPLES_PER_SECOND_MAX: u64 = 50_000;
const FLAT_OUT_SAMPLE_STRIDE: u64 = 64;
const SAMPLES_QUEUED_MAX: usize = 1 << 16;
const SLEEP_MAX: Duration = Duration::from_millis(50);
/// Below this share of the offered rate, the latencies are mostly those of a growing queue.
const KEPT_UP_SHARE_MIN: f64 = 0.9;

#[derive(clap::Args)]
pub(super) struct Load {
    /// A topic to write to [default: a new one, deleted afterwards]
    topic: Option<String>,
    /// The partitions of the new topic
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with = "topic")]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    partitions: i32,
    /// The bytes of each value, which are random
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(..=RECORD_BYTES_MAX))]
    pub(super) record_size: u32,
    /// Records to offer each second
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// Stop after this many records
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    num: Option<u64>,
    /// Stop after this long [default: 10s, unless --num is given]
    #[arg(short, long, value_parser = time::duration)]
    duration: Option<Duration>,
    /// Leave the records of this first stretch out of the percentiles
    #[arg(long, value_name = "DURATION", value_parser = time::duration, default_value = "0")]
    warmup: Duration,
}

pub(super) struct Offered {
    pub(super) records: u64,
    pub(super) acknowledged: Latencies,
    pub(super) sheet: Sheet,
}

impl Load {
    /// Runs `measure` on the named topic, or on one that lasts only as long.
    pub(super) async fn on_topic(
        &self,
        client: &Client,
        measure: impl AsyncFnOnce(&str, &mut Interrupt) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (admin, mut interrupt) = (client.admin(), Interrupt::listen()?);
        if let Some(topic) = &self.topic {
            admin.describe_topic(topic).await?;
            return measure(topic, &mut interrupt).await;
        }
        let topic = format!("anabranch-bench-{:016x}", fastrand::u64(..));
        admin.create_topic(NewTopic::new(&topic).partitions(self.partitions)).await?;
        let measured = measure(&topic, &mut interrupt).await;
        if let Err(error) = admin.delete_topic(&topic).await {
            warn(error);
        }
        measured
    }

    /// Sends until the limit or a signal. `stamp` may write into a value when it was due, unless it is not timed.
    pub(super) async fn offer(
        &self,
        client: &Client,
        topic: &str,
        interrupt: &mut Interrupt,
        stamp: impl Fn(&mut [u8], Option<Instant>),
    ) -> Result<Offered, Failure> {
        let producer = client.producer().build()?;
        let mut value = vec![0; self.record_size as usize];
        let mut noise = vec![0; NOISE_BYTES + value.len()];
        fastrand::fill(&mut noise);
        let duration = self.duration.unwrap_or(if self.num.is_some() { Duration::MAX } else { DEFAULT_DURATION });
        let stride = self.rate.map_or(FLAT_OUT_SAMPLE_STRIDE, |rate| rate.div_ceil(SAMPLES_PER_SECOND_MAX));
        let (samples, receiver) = mpsc::channel(SAMPLES_QUEUED_MAX);
        let timing = tokio::spawn(time_deliveries(receiver));
        let progress = Progress::start("record", self.num);

        let (start, mut records) = (Instant::now(), 0);
        while self.num.is_none_or(|num| records < num) && !timing.is_finished() {
            let elapsed = start.elapsed();
            let due = self.rate.map_or(elapsed, |rate| Duration::from_secs_f64(records as f64 / rate as f64));
            if due.max(elapsed) >= duration || interrupt.has_come() {
                break;
            } else if due > elapsed {
                // The runtime's timers round up to a millisecond, which would count as latency. This is not one of
                // its threads, so it may sleep.
                std::thread::sleep((due - elapsed).min(SLEEP_MAX));
                continue;
            }
            let (at, length) = (records as usize * value.len() % NOISE_BYTES, value.len());
            value.copy_from_slice(&noise[at..at + length]);
            let timed_from = (due >= self.warmup).then(|| start + due);
            stamp(&mut value, timed_from);
            let Some(sent) = interrupt.unless(producer.send(Record::to(topic).value(&value))).await else { break };
            let delivery = sent?;
            if records % stride == 0 {
                progress.add(stride);
                if let Some(due) = timed_from {
                    _ = samples.send((due, delivery)).await;
                }
            }
            records += 1;
        }
        drop(samples);
        producer.flush().await?;
        let elapsed = start.elapsed();
        drop(progress);

        let reached = records as f64 / elapsed.as_secs_f64();
        if let Some(rate) = self.rate.filter(|rate| reached < *rate as f64 * KEPT_UP_SHARE_MIN) {
            warn(format_args!("only {reached:.0} of {rate} records a second were acknowledged"));
        }
        let sheet =
            throughput(records, records * value.len() as u64, elapsed).field("offered_records_per_second", self.rate);
        Ok(Offered { records, acknowledged: timing.await.map_err(Failure::new)?, sheet })
    }
}

/// Ends early at a failed record, which the producer's flush then reports.
async fn time_deliveries(mut samples: mpsc::Receiver<(Instant, Delivery)>) -> Latencies {
    let (mut latencies, mut waiting) = (Latencies::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some((due, delivery)) = samples.recv() => waiting.push(async move { delivery.await.map(|_| due.elapsed()) }),
            Some(outcome) = waiting.next() => match outcome {
                Ok(latency) => latencies.add(latency),
                Err(_) => return latencies,
            },
            else => return latencies,
        }
    }
}
