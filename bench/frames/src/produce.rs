//! Produces one batch over and over, with several requests in flight on each connection.
//!
//! **Invariant:** bytes count once the broker has acknowledged them, and the topic must grow by just that much.

use std::array::from_fn;
use std::collections::VecDeque;
use std::num::NonZero;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anabranch_protocol::Compression;
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use anabranch_protocol::messages::{ProduceRequest, ProduceResponse};
use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::connection::{Connection, Ready};
use crate::topic::{TIMEOUT_MS, Topic, only};
use crate::window::{self, Meter, Window};

const ACKS_ALL: i16 = -1;
/// Text is made of this many words, so that it compresses.
const WORDS: usize = 256;
const WORD_BYTES: usize = 12;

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
    /// Each connection's thread takes turns on this many sockets, each with its own requests in flight.
    #[arg(long, default_value = "1")]
    sockets: NonZero<usize>,
    /// Send text in this codec, and count its bytes before compression.
    #[arg(long, value_parser = |name: &str| Compression::from_name(name).ok_or("no such codec"))]
    compression: Option<Compression>,
    /// Go no faster than this.
    #[arg(long)]
    bytes_per_second: Option<NonZero<u64>>,
    /// Measure nothing, and stop after this many bytes.
    #[arg(long)]
    fill_bytes: Option<u64>,
}

struct Producer {
    sockets: Vec<Connection>,
    requests: Vec<Ready<ProduceRequest>>,
    sent: usize,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let records = self.records_per_batch.get();
        let plain = batch(records, self.record_bytes)?;
        let batch = self.compression.map_or(Ok(plain.clone()), |codec| text(records, self.record_bytes, codec))?;
        let (mut producers, before) = (self.window.clients(|index| self.open(topic, &batch, index))?, topic.records()?);
        let drive = |producer: &mut Producer, meter: &Meter| self.drive(producer, plain.len(), meter);
        let bytes = match self.fill_bytes {
            Some(_) => window::finish(&mut producers, drive)?.bytes(),
            None => self.window.measure(&mut producers, drive)?,
        };
        let acknowledged = bytes / plain.len() as u64 * records as u64;
        let stored = topic.records()? - before;
        ensure!(stored == acknowledged, "{acknowledged} records were acknowledged, but the topic grew by {stored}");
        Ok(())
    }

    fn open(&self, topic: &Topic, batch: &Bytes, index: usize) -> Result<Producer> {
        let (connection, partitions) = topic.share(index, self.window.connections())?;
        let batches = self.batches_per_request.get();
        ensure!(batches <= partitions.len(), "a connection has fewer partitions than a request has batches");
        // A round of the requests gives each partition the same share.
        let count =
            if partitions.len().is_multiple_of(batches) { partitions.len() / batches } else { partitions.len() };
        let mut turns = partitions.iter().copied().cycle();
        let requests = (0..count as i32).map(|id| Ready::new(&request(topic, turns.by_ref().take(batches), batch), id));
        let others = (1..self.sockets.get()).map(|_| topic.connect()?.greeted());
        let sockets = [connection.greeted()].into_iter().chain(others).collect::<Result<_>>()?;
        Ok(Producer { sockets, requests: requests.collect::<Result<_>>()?, sent: 0 })
    }

    fn drive(&self, producer: &mut Producer, batch_bytes: usize, meter: &Meter) -> Result<()> {
        let Producer { sockets, requests, sent } = producer;
        let (batches, start, mut in_flight) = (self.batches_per_request.get(), Instant::now(), VecDeque::new());
        loop {
            if meter.is_open() && self.fill_bytes.is_none_or(|bytes| meter.bytes() < bytes) {
                if let Some(rate) = self.bytes_per_second {
                    let due = Duration::from_secs_f64(meter.bytes() as f64 / rate.get() as f64);
                    sleep(due.saturating_sub(start.elapsed()));
                }
                while in_flight.len() < self.in_flight.get() * sockets.len() {
                    let (socket, request) = (*sent % sockets.len(), &requests[*sent % requests.len()]);
                    sockets[socket].send(request)?;
                    in_flight.push_back((socket, request));
                    *sent += 1;
                }
            }
            let Some((socket, request)) = in_flight.pop_front() else { return Ok(()) };
            check(sockets[socket].receive(request)?, batches)?;
            meter.add(batches * batch_bytes);
        }
    }
}

pub fn now_ms() -> Result<i64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64)
}

/// A batch of values that do not compress.
pub fn batch(records: usize, record_bytes: usize) -> Result<Bytes> {
    batch_of(records, record_bytes, Compression::None, fastrand::fill)
}

fn text(records: usize, record_bytes: usize, codec: Compression) -> Result<Bytes> {
    let words: [[u8; WORD_BYTES]; WORDS] = from_fn(|_| from_fn(|_| fastrand::lowercase() as u8));
    batch_of(records, record_bytes, codec, |value| {
        for place in value.chunks_mut(WORD_BYTES) {
            place.copy_from_slice(&words[fastrand::usize(..WORDS)][..place.len()]);
        }
    })
}

fn batch_of(records: usize, record_bytes: usize, codec: Compression, fill: impl Fn(&mut [u8])) -> Result<Bytes> {
    let (mut builder, mut value, now_ms) = (BatchBuilder::new(), vec![0; record_bytes], now_ms()?);
    for _ in 0..records {
        fill(&mut value);
        builder.push(now_ms, None, Some(&value), &[]);
    }
    Ok(builder.finish(codec, None)?.freeze().into_bytes())
}

/// Gives `batch` to each of `partitions`.
pub fn request(topic: &Topic, partitions: impl IntoIterator<Item = i32>, batch: &Bytes) -> ProduceRequest {
    let data = partitions.into_iter().map(|index| PartitionProduceData { index, records: Some(batch.clone().into()) });
    request_of(topic, data.collect())
}

pub fn request_of(topic: &Topic, partition_data: Vec<PartitionProduceData>) -> ProduceRequest {
    let topic = TopicProduceData { name: topic.name.clone(), partition_data, ..Default::default() };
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
