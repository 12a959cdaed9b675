//! Reads a topic with a task for each partition: by turns all partitions, and all but one that nobody reads.

use std::time::Instant;

use anabranch_client::Client;
use anabranch_client::consumer::{PartitionStream, Position};
use anyhow::{Context, Result, ensure};
use bench_clients::report;
use clap::Parser;
use serde_json::json;
use tokio::task::JoinSet;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    address: String,
    #[arg(long)]
    topic: String,
    #[arg(long)]
    partitions: usize,
    /// How many records the topic holds.
    #[arg(long)]
    records: u64,
    #[arg(long)]
    memory_bytes: usize,
    /// The least time for each of the two ways.
    #[arg(long)]
    seconds: f64,
}

#[derive(Default)]
struct Totals {
    records: u64,
    seconds: f64,
    memory_bytes_peak: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let client = Client::connect(&options.address).await?;
    pass(&client, &options, false, &mut Totals::default()).await?;

    println!("start");
    let (mut flowing, mut stalled) = (Totals::default(), Totals::default());
    while flowing.seconds < options.seconds {
        pass(&client, &options, false, &mut flowing).await?;
        pass(&client, &options, true, &mut stalled).await?;
    }
    report(&json!({
        "flowing_records_per_s": flowing.records as f64 / flowing.seconds,
        "stalled_records_per_s": stalled.records as f64 / stalled.seconds,
        "buffered_bytes_peak": flowing.memory_bytes_peak.max(stalled.memory_bytes_peak),
    }))
}

/// Reads the topic once, with a new consumer.
async fn pass(client: &Client, options: &Options, stalls: bool, totals: &mut Totals) -> Result<()> {
    let start = Instant::now();
    let consumer = client
        .consumer()
        .subscribe([&options.topic])
        .start_at(Position::Start)
        .stop_at(Position::End)
        .memory_bytes_max(options.memory_bytes)
        .build()?;
    let (mut partitions, mut readers, mut stalled) = (consumer.partitions(), JoinSet::new(), None);
    for _ in 0..options.partitions {
        let mut stream = partitions.next().await.context("a partition is missing")??;
        if stalls && stalled.is_none() {
            // It stalls as an application does: in the middle of its work.
            stalled = Some((stream.next().await.context("a partition is empty")??, stream));
        } else {
            readers.spawn(read(stream));
        }
    }
    let records = readers.join_all().await.into_iter().sum::<Result<u64>>()?;
    totals.seconds += start.elapsed().as_secs_f64();
    totals.records += records;
    totals.memory_bytes_peak = totals.memory_bytes_peak.max(consumer.counters().memory_bytes_peak);

    let mut unread = 0;
    if let Some((_, stream)) = &stalled {
        let status = consumer.assignment().into_iter().find(|status| status.partition == *stream.partition());
        unread = status.and_then(|status| status.end).context("the stalled partition has no end")?.0 as u64;
    }
    ensure!(records + unread == options.records, "{records} records read and {unread} left, of {}", options.records);
    drop(stalled);
    Ok(consumer.close().await?)
}

async fn read(stream: PartitionStream) -> Result<u64> {
    let (mut records, mut position) = (stream.into_records(), 0);
    while let Some(record) = records.next().await {
        let offset = record?.offset().0 as u64;
        ensure!(offset == position, "a partition gave offset {offset} for {position}");
        position += 1;
    }
    Ok(position)
}
