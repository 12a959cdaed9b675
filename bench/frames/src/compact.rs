//! Writes every key twice into one partition, turns compaction on, and times it.
//!
//! **Invariant:** the time counts only if just the last record of each key is left.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch_protocol::batch::{Batch, BatchBuilder, Batches};
use anabranch_protocol::messages::IncrementalAlterConfigsRequest;
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::{Compression, Offset};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::connection::Connection;
use crate::topic::{Topic, only};
use crate::{fetch, produce};

const BATCH_RECORDS: u64 = 10_000;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const COMPACTION_TIME_MAX: Duration = Duration::from_secs(600);
const TOPIC_RESOURCE: i8 = 2;
/// Kafka closes a segment when a record comes that is more than `segment.ms` younger than its first.
const AGE_MS: i64 = 2 * 3_600_000;
const SETTINGS: [&str; 3] = ["segment.ms=3600000", "segment.bytes=104857600", "min.cleanable.dirty.ratio=0"];

#[derive(clap::Args)]
pub struct Load {
    /// How many batches of 10,000 keys.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    batches: u64,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        topic.create(&SETTINGS.map(String::from))?;
        let mut connection = topic.connect()?;
        let now_ms = produce::now_ms()?;
        // Both brokers work up from the start, so the last batch to go is one that is written a third time.
        for batch in (0..self.batches).chain(0..self.batches).chain([self.batches - 1]) {
            write(&mut connection, topic, batch, now_ms - AGE_MS)?;
        }
        write(&mut connection, topic, self.batches, now_ms)?;
        let last_to_go = Offset(((2 * self.batches - 1) * BATCH_RECORDS) as i64);

        println!("start");
        let start = Instant::now();
        turn_compaction_on(&mut connection, topic)?;
        while read(&mut connection, topic, last_to_go, 1)?.iter().any(|batch| holds(batch, last_to_go)) {
            ensure!(start.elapsed() < COMPACTION_TIME_MAX, "the topic is not compacted");
            sleep(POLL_INTERVAL);
        }
        println!("{}", json!({ "seconds": start.elapsed().as_secs_f64() }));

        let (end, mut next, mut left) = (only(topic.ends()?)?, Offset(0), 0);
        while next < end {
            for batch in read(&mut connection, topic, next, 8 << 20)? {
                (next, left) = (batch.last_offset().next(), left + batch.record_count() as u64);
            }
        }
        let keys = (self.batches + 1) * BATCH_RECORDS;
        ensure!(left == keys, "{left} records are left of {keys} keys");
        Ok(())
    }
}

fn holds(batch: &Batch, offset: Offset) -> bool {
    batch.base_offset() == offset && batch.record_count() > 0
}

fn write(connection: &mut Connection, topic: &Topic, batch: u64, time_ms: i64) -> Result<()> {
    let mut builder = BatchBuilder::new();
    for key in batch * BATCH_RECORDS..(batch + 1) * BATCH_RECORDS {
        builder.push(time_ms, Some(&u128::from(key).to_be_bytes()), Some(&fastrand::u128(..).to_be_bytes()), &[]);
    }
    let batch = builder.finish(Compression::None, None)?.freeze().into_bytes();
    produce::check(connection.call(&produce::request(topic, [0], &batch))?, 1)
}

fn read(connection: &mut Connection, topic: &Topic, from: Offset, bytes_max: i32) -> Result<Vec<Batch>> {
    let mut request = fetch::request(topic, &[0], &[from]);
    request.topics[0].partitions[0].partition_max_bytes = bytes_max;
    let partition = only(only(connection.call(&request)?.responses)?.partitions)?;
    ensure!(!partition.error_code.is_error(), "Fetch: {}", partition.error_code);
    let batches: Vec<_> = Batches::new(partition.records.unwrap_or_default().into_bytes()).collect::<Result<_, _>>()?;
    ensure!(!batches.is_empty(), "Fetch gave no records");
    Ok(batches)
}

fn turn_compaction_on(connection: &mut Connection, topic: &Topic) -> Result<()> {
    let set = |(name, value): (&str, &str)| AlterableConfig {
        name: name.into(),
        config_operation: 0,
        value: Some(value.into()),
    };
    let configs = [("cleanup.policy", "compact"), ("segment.ms", "1")].map(set).into();
    let resources =
        vec![AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: topic.name.clone(), configs }];
    let answer = only(connection.call(&IncrementalAlterConfigsRequest { resources, validate_only: false })?.responses)?;
    ensure!(!answer.error_code.is_error(), "IncrementalAlterConfigs: {} {:?}", answer.error_code, answer.error_message);
    Ok(())
}
