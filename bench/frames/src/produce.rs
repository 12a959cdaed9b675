//! Produces one batch over and over, with several requests in flight on each connection.
//!
//! **Invariant:** bytes count once the broker has acknowledged them, and the topic must grow by just that much.

use std::collections::VecDeque;
use std::num::NonZero;
use std::time::{SystemTime, UNIX_EPOCH};

use anabranch_protocol::Compression;
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use anabranch_protocol::messages::{ProduceRequest, ProduceResponse};
use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::connection::Ready;
use crate::topic::{TIMEOUT_MS, Topic, only};
use crate::window::{Meter, Window};

const ACKS_ALL: i16 = -1;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    window: Window,
    #[arg(long, default_value_t = 1000)]
    record_bytes: usize,
    #[arg(long)]
    records_per_batch: NonZero<usize>,
    #[arg(long)]
    batches_per_request: NonZero<usize>,
    /// Requests in flight on each connection.
    #[arg(long, default_value = "5")]
    in_flight: NonZero<usize>,
    /// Measure nothing, and stop after this many bytes.
    #[arg(long)]
    fill_bytes: Option<u64>,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let batch = batch(self.records_per_batch.get(), self.record_bytes)?;
        let before = topic.records()?;
        let drive = |connection, meter: &Meter| self.drive(topic, &batch, connection, meter);
        let bytes = match self.fill_bytes {
            Some(_) => self.window.run(drive, None)?,
            None => self.window.measure(drive)?,
        };
        let acknowledged = bytes / batch.len() as u64 * self.records_per_batch.get() as u64;
        let stored = topic.records()? - before;
        ensure!(stored == acknowledged, "{acknowledged} records were acknowledged, but the topic grew by {stored}");
        Ok(())
    }

    fn drive(&self, topic: &Topic, batch: &Bytes, connection: usize, meter: &Meter) -> Result<()> {
        let (mut connection, partitions) = topic.share(connection, self.window.connections())?;
        let batches = self.batches_per_request.get();
        ensure!(batches <= partitions.len(), "a connection has fewer partitions than a request has batches");
        // A round of the requests gives each partition the same share.
        let count =
            if partitions.len().is_multiple_of(batches) { partitions.len() / batches } else { partitions.len() };
        let mut turns = partitions.iter().copied().cycle();
        let requests = (0..count as i32)
            .map(|id| Ready::new(&request(topic, turns.by_ref().take(batches), batch), id))
            .collect::<Result<Vec<_>>>()?;

        let mut unsent = requests.iter().cycle();
        let mut in_flight = VecDeque::new();
        loop {
            if meter.is_open() && self.fill_bytes.is_none_or(|bytes| meter.bytes() < bytes) {
                for request in unsent.by_ref().take(self.in_flight.get() - in_flight.len()) {
                    connection.send(request)?;
                    in_flight.push_back(request);
                }
            }
            let Some(request) = in_flight.pop_front() else { return Ok(()) };
            check(connection.receive(request)?, batches)?;
            meter.add(batches * batch.len());
        }
    }
}

/// A batch of values that do not compress.
pub fn batch(records: usize, record_bytes: usize) -> Result<Bytes> {
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
    let (mut builder, mut value) = (BatchBuilder::new(), vec![0; record_bytes]);
    for _ in 0..records {
        fastrand::fill(&mut value);
        builder.push(now_ms, None, Some(&value), &[]);
    }
    Ok(builder.finish(Compression::None, None)?.freeze().into_bytes())
}

pub fn request(topic: &Topic, partitions: impl IntoIterator<Item = i32>, batch: &Bytes) -> ProduceRequest {
    let data = partitions.into_iter().map(|index| PartitionProduceData { index, records: Some(batch.clone().into()) });
    let topic = TopicProduceData { name: topic.name.clone(), partition_data: data.collect(), ..Default::default() };
    ProduceRequest { transactional_id: None, acks: ACKS_ALL, timeout_ms: TIMEOUT_MS, topic_data: vec![topic] }
}

/// Fails unless the broker took all of the request's `batches`.
pub fn check(response: ProduceResponse, batches: usize) -> Result<()> {
    let partitions = only(response.responses)?.partition_responses;
    ensure!(partitions.len() == batches, "Produce answered for {} of {batches} batches", partitions.len());
    for partition in partitions {
        ensure!(!partition.error_code.is_error(), "Produce: {} {:?}", partition.error_code, partition.error_message);
    }
    Ok(())
}
