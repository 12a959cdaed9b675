//! The work, done with rdkafka's low-level producer and consumer, which spare a future for each record.

use std::time::Duration;

use anyhow::{Context, Result};
use bench_clients::{BATCH_BYTES_MAX, Clock, LINGER, Options, PRODUCER_MEMORY_BYTES_MAX, Reading, WAIT_MAX, Work};
use clap::Parser;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(1);

fn main() -> Result<()> {
    let options = Options::parse();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &options.address);
    match options.work {
        Work::Produce => produce(config, &options),
        Work::Consume => consume(config, &options),
    }
}

fn produce(mut config: ClientConfig, options: &Options) -> Result<()> {
    let producer: BaseProducer = config
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("linger.ms", LINGER.as_millis().to_string())
        .set("batch.size", BATCH_BYTES_MAX.to_string())
        .set("queue.buffering.max.kbytes", (PRODUCER_MEMORY_BYTES_MAX / 1024).to_string())
        // Bytes alone set the limits, as in the other clients.
        .set("batch.num.messages", "1000000")
        .set("queue.buffering.max.messages", "0")
        .set("delivery.report.only.error", "true")
        .create()?;
    let value = options.value();
    let send = || loop {
        match producer.send(BaseRecord::<(), _>::to(&options.topic).payload(&value)) {
            Err((error, _)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull) => {
                producer.poll(QUEUE_FULL_PAUSE);
            }
            sent => return sent.map_err(|(error, _)| error),
        }
    };
    // Its own `flush` looks only every 100 ms.
    let drain = || {
        while producer.in_flight_count() > 0 {
            producer.poll(QUEUE_FULL_PAUSE);
        }
    };
    send()?;
    producer.flush(WAIT_MAX)?;

    let mut clock = Clock::start(options);
    loop {
        send()?;
        if !clock.tick() {
            break;
        }
    }
    drain();
    clock.stop()
}

fn consume(mut config: ClientConfig, options: &Options) -> Result<()> {
    let consumer: BaseConsumer = config
        // It cannot assign without a group's name, though it never joins.
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // The other clients check by default.
        .set("check.crcs", "true")
        // By default it rests for a second whenever its queue is full.
        .set("fetch.queue.backoff.ms", "1")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..options.partitions {
        partitions.add_partition_offset(&options.topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&partitions)?;
    let mut reading = Reading::new(options);
    loop {
        let record = consumer.poll(WAIT_MAX).context("no record came")??;
        if !reading.take(record.partition(), record.offset(), record.payload())? {
            return reading.stop();
        }
    }
}
