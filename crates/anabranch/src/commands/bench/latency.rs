//! `anabranch bench latency`: how long a record takes from when it is due until a consumer has it.
//!
//! Producer and consumer share this process, and so one clock. A value starts with the run's id and its due time.

use std::time::{Duration, Instant};

use anabranch_client::Client;
use anabranch_client::consumer::{Chunks, Position};
use tokio::sync::watch;

use super::load::Load;
use super::results::{Latencies, latency_table};
use crate::context::Context;
use crate::failure::Failure;
use crate::offsets::Bounds;
use crate::selection::all_partitions;
use crate::signals::Interrupt;

const STAMP_BYTES: usize = 16;
/// The due time of a record in the warm-up.
const NOT_TIMED: u64 = u64::MAX;
const STRAGGLER_WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(mut_arg("rate", |rate| rate.default_value("1000")), after_help = "It sets linger.ms=0, unless -X says otherwise.

Examples:
  anabranch bench latency
  anabranch bench latency --rate 20000 --duration 1m --warmup 5s --partitions 12")]
pub(crate) struct Args {
    #[command(flatten)]
    load: Load,
}

/// What tells this run's records from others, and when they were due.
#[derive(Clone, Copy)]
struct Run {
    id: [u8; 8],
    start: Instant,
}

impl Run {
    fn stamp(self, value: &mut [u8], due: Option<Instant>) {
        let nanos = due.map_or(NOT_TIMED, |due| (due - self.start).as_nanos() as u64);
        value[..STAMP_BYTES].copy_from_slice([self.id, nanos.to_le_bytes()].as_flattened());
    }

    /// Reads until it has as many of this run's records as `sent` comes to say.
    async fn receive(self, mut chunks: Chunks, mut sent: watch::Receiver<u64>) -> Result<Latencies, Failure> {
        let (mut latencies, mut received) = (Latencies::new(), 0);
        loop {
            let chunk = tokio::select! {
                _ = sent.wait_for(|sent| *sent <= received) => return Ok(latencies),
                chunk = chunks.next() => chunk.ok_or_else(|| Failure::new("the consumer has stopped"))?,
            };
            let now = self.start.elapsed();
            for record in chunk.map_err(Failure::new)? {
                let stamp = record.value().and_then(|value| value.strip_prefix(&self.id)?.first_chunk());
                let Some(nanos) = stamp.copied().map(u64::from_le_bytes) else { continue };
                received += 1;
                if nanos != NOT_TIMED {
                    latencies.add(now.saturating_sub(Duration::from_nanos(nanos)));
                }
            }
        }
    }
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        if (self.load.record_size as usize) < STAMP_BYTES {
            return Err(Failure::new(format!("--record-size must be at least {STAMP_BYTES}, to hold a record's time")));
        }
        let client = cx.connect(&[("linger.ms", "0")]).await?;
        self.load.on_topic(&client, async |topic, interrupt| self.measure(cx, &client, topic, interrupt).await).await
    }

    async fn measure(&self, cx: &Context, client: &Client, topic: &str, stop: &mut Interrupt) -> Result<(), Failure> {
        let admin = client.admin();
        let bounds = Bounds::of(&admin, &all_partitions(&admin.describe_topic(topic).await?)).await?;
        let consumer = client.consumer().build()?;
        let ends = bounds.into_iter().map(|(partition, bounds)| (partition, Position::Offset(bounds.end)));
        consumer.assign_at(ends).await.map_err(Failure::new)?;

        let run = Run { id: fastrand::u64(..).to_le_bytes(), start: Instant::now() };
        let (sent, expected) = watch::channel(u64::MAX);
        let receiving = tokio::spawn(run.receive(consumer.chunks(), expected));
        let offered = self.load.offer(client, topic, stop, |value, due| run.stamp(value, due)).await?;
        sent.send_replace(offered.records);
        let late =
            |_| Failure::new(format!("some acknowledged records were not consumed within {STRAGGLER_WAIT_MAX:?}"));
        let consumed =
            tokio::time::timeout(STRAGGLER_WAIT_MAX, receiving).await.map_err(late)?.map_err(Failure::new)??;
        consumer.close().await?;
        let table = latency_table(&[("acknowledged", &offered.acknowledged), ("consumed", &consumed)]);
        cx.print(&offered.sheet.table("latency", table))
    }
}
