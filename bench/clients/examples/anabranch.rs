//! The work, done with Anabranch's client.

use anabranch_client::Client;
use anabranch_client::consumer::Position;
use anabranch_client::producer::{Acks, Record};
use anyhow::{Context, Result};
use bench_clients::{BATCH_BYTES_MAX, Clock, LINGER, Options, PRODUCER_MEMORY_BYTES_MAX, Reading, Work};
use clap::Parser;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let client = Client::connect(&options.address).await?;
    match options.work {
        Work::Produce => tokio::spawn(produce(client, options)).await?,
        Work::Consume => tokio::spawn(consume(client, options)).await?,
    }
}

async fn produce(client: Client, options: Options) -> Result<()> {
    let producer = client
        .producer()
        .acks(Acks::All)
        .idempotence(true)
        .linger(LINGER)
        .batch_bytes_max(BATCH_BYTES_MAX)
        .memory_bytes_max(PRODUCER_MEMORY_BYTES_MAX)
        .build()?;
    let value = options.value();
    let record = || Record::to(&options.topic).value(&value[..]);
    producer.send(record()).await?.await?;

    let mut clock = Clock::start(&options);
    loop {
        producer.send(record()).await?;
        if !clock.tick() {
            break;
        }
    }
    producer.flush().await?;
    clock.stop()
}

async fn consume(client: Client, options: Options) -> Result<()> {
    let mut records = client.consumer().subscribe([&options.topic]).start_at(Position::Start).build()?.records();
    let mut reading = Reading::new(&options);
    loop {
        let record = records.next().await.context("the stream ended")??;
        if !reading.take(record.partition(), record.offset().0, record.value())? {
            return reading.stop();
        }
    }
}
