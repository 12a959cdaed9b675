//! Reads a partition with bare Fetch requests, so that the producer's tests see the log itself.

use anabranch_protocol::batch::{Batch, Batches};
use anabranch_protocol::messages::FetchRequest;
use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use anabranch_protocol::{Offset, Request, decode_response, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::TestCluster;

/// The newest version that Kafka 2.1 has, and the oldest that returns zstd.
const FETCH_VERSION: i16 = 10;

impl TestCluster {
    /// One request on a connection of its own.
    pub(crate) async fn ask<R: Request>(&self, version: i16, request: &R) -> R::Response {
        let mut stream = TcpStream::connect(self.address()).await.expect("a connection");
        let frame = encode_request(request, version, 0, Some("test")).expect("a request that encodes");
        stream.write_all(&frame.into_bytes()).await.expect("a write");
        let mut frame = vec![0; stream.read_u32().await.expect("a response") as usize];
        stream.read_exact(&mut frame).await.expect("a whole response");
        decode_response::<R>(frame.into(), version).expect("a response that decodes").1
    }

    pub(crate) async fn stored_batches(&self, topic: &str, partition: i32) -> Vec<Batch> {
        let mut batches: Vec<Batch> = Vec::new();
        loop {
            let fetch_offset = batches.last().map_or(Offset(0), |batch| batch.last_offset().next());
            let asked = FetchPartition { partition, fetch_offset, partition_max_bytes: 8 << 20, ..Default::default() };
            let topics = vec![FetchTopic { topic: topic.to_owned(), partitions: vec![asked], ..Default::default() }];
            let mut response = self.ask(FETCH_VERSION, &FetchRequest { topics, ..Default::default() }).await;
            let answer = response.responses.remove(0).partitions.remove(0);
            answer.error_code.into_result().expect("a fetch that succeeds");
            if fetch_offset >= answer.high_watermark {
                return batches;
            }
            let fetched = Batches::new(answer.records.unwrap_or_default().into_bytes());
            batches.extend(fetched.map(|batch| batch.expect("a sound batch")));
        }
    }

    /// Each record's value as text, in the order of the log.
    pub(crate) async fn stored_values(&self, topic: &str, partition: i32) -> Vec<String> {
        let mut values = Vec::new();
        for batch in self.stored_batches(topic, partition).await {
            for record in &batch.decompress(usize::MAX >> 1).expect("records that decompress") {
                let value = record.expect("a sound record").value.unwrap_or_default();
                values.push(String::from_utf8_lossy(value).into_owned());
            }
        }
        values
    }
}

/// The values "0", "1" and so on.
pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
