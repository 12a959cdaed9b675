//! The work, done with krafka: `enqueue` of shared bytes, and `poll` with a deep read-ahead, as its guide advises.

use anyhow::{Result, ensure};
use bench_clients::{BATCH_BYTES_MAX, Clock, LINGER, Options, PRODUCER_MEMORY_BYTES_MAX, Reading, WAIT_MAX, Work};
use clap::Parser;
use krafka::consumer::AutoOffsetReset;
use krafka::producer::Acks;
use krafka::{Kafka, Record};

/// With the default of 500 it decodes only the start of each answer, and fetches the rest again.
const RECORDS_BUFFERED_MAX: i32 = 200_000;
const RECORDS_PER_POLL_MAX: i32 = 10_000;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let kafka = Kafka::builder(&options.address).connect().await?;
    match options.work {
        Work::Produce => tokio::spawn(produce(kafka, options)).await?,
        Work::Consume => tokio::spawn(consume(kafka, options)).await?,
    }
}

async fn produce(kafka: Kafka, options: Options) -> Result<()> {
    let producer = kafka
        .producer()
        .acks(Acks::All)
        .idempotent(true)
        .linger(LINGER)
        .batch_size(BATCH_BYTES_MAX)
        .buffer_memory(PRODUCER_MEMORY_BYTES_MAX)
        .build()
        .await?;
    // Static bytes are the cheapest to share.
    let value: &'static [u8] = options.value().leak();
    let record = || Record::new(&options.topic, value);
    _ = producer.send(record()).await?;

    let mut clock = Clock::start(&options);
    loop {
        drop(producer.enqueue(record()).await?);
        if !clock.tick() {
            break;
        }
    }
    producer.flush().await?;
    clock.stop()
}

async fn consume(kafka: Kafka, options: Options) -> Result<()> {
    let consumer = kafka
        .consumer_without_group()
        .auto_offset_reset(AutoOffsetReset::Earliest)
        .max_poll_records(RECORDS_PER_POLL_MAX)
        .max_buffered_records(RECORDS_BUFFERED_MAX)
        .build()
        .await?;
    consumer.assign(&options.topic, (0..options.partitions).collect()).await?;
    let mut reading = Reading::new(&options);
    loop {
        let records = consumer.poll(WAIT_MAX).await?;
        ensure!(!records.is_empty(), "no record came");
        for record in records {
            if !reading.take(record.partition, record.offset, record.value.as_deref())? {
                return reading.stop();
            }
        }
    }
}
