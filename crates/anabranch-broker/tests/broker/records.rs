//! Writing and reading records: order, durability across a restart, long polls, retention and a full disk.

use std::path::Path;

use anabranch_protocol::batch::{BatchBuilder, Batches};
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use anabranch_protocol::messages::produce_response::PartitionProduceResponse;
use anabranch_protocol::messages::*;
use anabranch_protocol::{Compression, ErrorCode, NodeId, Offset};
use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use crate::cluster::create;
use crate::harness::{Connection, PATIENCE, TestBroker, eventually};

/// The last versions that name topics.
pub(crate) const BY_NAME: i16 = 12;
const LONG_AGO: i64 = 1_000_000;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

fn batch_of(records: &[(i64, &[u8])], codec: Compression) -> Bytes {
    let mut builder = BatchBuilder::new();
    records.iter().for_each(|(timestamp, value)| builder.push(*timestamp, None, Some(value), &[]));
    builder.finish(codec, None).unwrap().freeze().into_bytes()
}

pub(crate) fn batch(value: &[u8]) -> Bytes {
    batch_of(&[(LONG_AGO, value)], Compression::None)
}

pub(crate) fn produce(topic: &str, batch: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.into()) }];
    let topic_data = vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
    ProduceRequest { acks: -1, topic_data, ..Default::default() }
}

pub(crate) fn fetch(topic: &str, offset: i64) -> FetchRequest {
    let partition =
        FetchPartition { fetch_offset: Offset(offset), partition_max_bytes: i32::MAX, ..Default::default() };
    let topics = vec![FetchTopic { topic: topic.into(), partitions: vec![partition], ..Default::default() }];
    FetchRequest { topics, ..Default::default() }
}

pub(crate) fn sole(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

pub(crate) fn values(partition: PartitionData) -> Vec<Vec<u8>> {
    assert_eq!(partition.error_code, ErrorCode::NONE);
    let mut values = Vec::new();
    for batch in Batches::new(partition.records.unwrap().into_bytes()).map(Result::unwrap) {
        batch.verify_crc().unwrap();
        values
            .extend(batch.decompress(usize::MAX).unwrap().iter().map(|record| record.unwrap().value.unwrap().to_vec()));
    }
    values
}

impl Connection {
    pub(crate) async fn make_topic(&mut self, name: &str, configs: &[(&str, &str)]) {
        let config =
            |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
        let configs = configs.iter().map(config).collect();
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: 1,
            replication_factor: 1,
            configs,
            ..Default::default()
        };
        let (code, message) = create(self, topic).await;
        assert_eq!(code, ErrorCode::NONE, "{message}");
    }

    pub(crate) async fn append(&mut self, topic: &str, batch: Bytes) -> PartitionProduceResponse {
        self.ask_at(BY_NAME, produce(topic, batch)).await.responses.remove(0).partition_responses.remove(0)
    }

    pub(crate) async fn read_all(&mut self, topic: &str) -> Vec<Vec<u8>> {
        let (mut all, mut next) = (Vec::new(), 0);
        loop {
            let answer = sole(self.ask_at(BY_NAME, fetch(topic, next)).await);
            let last = Batches::new(answer.records.clone().unwrap_or_default().into_bytes()).last();
            all.extend(values(answer));
            let Some(last) = last else { return all };
            next = last.unwrap().last_offset().next().0;
        }
    }

    async fn offset_for(&mut self, topic: &str, timestamp: i64) -> i64 {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
        let request = ListOffsetsRequest { replica_id: NodeId::NONE, topics, ..Default::default() };
        self.ask(request).await.topics[0].partitions[0].offset.0
    }
}

fn bytes_under(directory: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_under(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    directory.read_dir().unwrap().flatten().map(size).sum()
}

#[tokio::test]
async fn batches_of_every_size_come_back_across_segments_and_a_restart() {
    let broker = TestBroker::start_with(&[("lane.segment.bytes", "1048576")]).await;
    let mut connection = broker.connect().await;
    let written: Vec<_> = (0..60).map(|n| vec![n; [0, 100, 16_300, 17_000, 900_000][usize::from(n) % 5]]).collect();
    for (topic, caching) in [("synced", "false"), ("cached", "true")] {
        connection.make_topic(topic, &[("write.caching", caching)]).await;
        for (value, offset) in written.iter().zip(0..) {
            assert_eq!(connection.append(topic, batch(value)).await.base_offset, Offset(offset));
        }
        assert!(connection.read_all(topic).await == written);
    }
    let broker = broker.restart().await;
    for topic in ["synced", "cached"] {
        assert!(broker.connect().await.read_all(topic).await == written);
    }
}

#[tokio::test]
async fn backlogs_of_small_batches_share_a_response_and_large_batches_are_held_to_no_share() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    // Each with its records and their size. The first has no backlog, so four share the 8 MiB.
    let topics = [("few", 63, 1), ("a", 150, 15_000), ("b", 150, 15_001), ("tiny", 64, 1), ("large", 64, 40_000)];
    let (mut writes, mut reads) = (ProduceRequest { acks: -1, ..Default::default() }, FetchRequest::default());
    for (topic, ..) in topics {
        connection.make_topic(topic, &[]).await;
        reads.topics.extend(fetch(topic, 0).topics);
    }
    for n in 0..150_u8 {
        for (topic, _, bytes) in topics.into_iter().filter(|(_, records, _)| n < *records) {
            writes.topic_data.extend(produce(topic, batch(&vec![n; bytes])).topic_data);
        }
    }
    connection.ask_at(BY_NAME, writes).await;

    let response = connection.ask_at(BY_NAME, reads).await;
    assert_eq!(response.responses.len(), topics.len());
    let in_share = |bytes: usize| ((2 << 20) / batch(&vec![0; bytes]).len()) as u8;
    let counts = [63, in_share(15_000), in_share(15_001), 64, 64];
    for ((mut answer, (topic, _, bytes)), count) in response.responses.into_iter().zip(topics).zip(counts) {
        let expected: Vec<_> = (0..count).map(|n| vec![n; bytes]).collect();
        assert!(values(answer.partitions.remove(0)) == expected, "{topic}");
    }
}

#[tokio::test]
async fn pipelined_requests_take_effect_and_are_answered_in_the_order_sent() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    // Every tenth batch is checked on another thread, and so is slower to start than those behind it.
    let value = |n: i64| n.to_be_bytes().repeat(if n % 10 == 0 { 300_000 } else { 1 });
    for n in 0..200 {
        connection.send(BY_NAME, produce("t", batch_of(&[(LONG_AGO, &value(n))], Compression::Zstd))).await;
        if n % 50 == 0 {
            connection.send(BY_NAME, fetch("t", n)).await;
        }
    }
    for n in 0..200 {
        let response = connection.receive::<ProduceRequest>().await;
        assert_eq!(response.responses[0].partition_responses[0].base_offset, Offset(n));
        if n % 50 == 0 {
            assert!(values(sole(connection.receive::<FetchRequest>().await)) == [value(n)]);
        }
    }
}

#[tokio::test]
async fn what_was_sent_with_acks_0_before_a_close_is_stored() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    for n in 0..=255 {
        connection.send_unanswered(BY_NAME, ProduceRequest { acks: 0, ..produce("t", batch(&[n; 1000])) }).await;
    }
    connection.stream.shutdown().await.unwrap();
    assert_eq!(connection.read_frame().await, None);
    assert!(broker.connect().await.read_all("t").await.into_iter().eq((0..=255).map(|n| vec![n; 1000])));
}

#[tokio::test]
async fn a_long_poll_ends_with_the_next_record_or_when_the_broker_stops() {
    let broker = TestBroker::start().await;
    let (mut reader, mut writer) = (broker.connect().await, broker.connect().await);
    writer.make_topic("t", &[]).await;
    let poll = |offset| FetchRequest { min_bytes: 1, max_wait_ms: i32::MAX, ..fetch("t", offset) };
    reader.send(BY_NAME, poll(0)).await;
    reader.send(BY_NAME, poll(1)).await;
    writer.append("t", batch(b"wake")).await;
    assert_eq!(values(sole(reader.receive::<FetchRequest>().await)), [b"wake"]);
    broker.broker.shutdown().await.unwrap();
    assert_eq!(sole(reader.receive::<FetchRequest>().await).high_watermark, Offset(1));
}

#[tokio::test]
async fn a_time_is_found_inside_a_batch_of_any_codec() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    let records: Vec<_> = (0..10).map(|n| (LONG_AGO + 10 * n, &b"v"[..])).collect();
    for &codec in Compression::ALL {
        connection.make_topic(codec.name(), &[]).await;
        connection.append(codec.name(), batch_of(&records, codec)).await;
        for (time, offset) in [(LONG_AGO + 35, 4), (LONG_AGO + 40, 4), (LONG_AGO + 91, -1), (MAX_TIMESTAMP, 9)] {
            assert_eq!(connection.offset_for(codec.name(), time).await, offset, "{codec} at {time}");
        }
    }
}

#[tokio::test]
async fn a_batch_that_decompresses_past_the_limit_is_refused() {
    let broker = TestBroker::start_with(&[("max.decompressed.batch.bytes", "3000000")]).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    let zeros = |len| batch_of(&[(LONG_AGO, &vec![0; len])], Compression::Zstd);
    let refused = connection.append("t", zeros(3_000_000)).await;
    assert_eq!(refused.error_code, ErrorCode::MESSAGE_TOO_LARGE);
    assert!(refused.error_message.unwrap().contains("3000000 bytes (max.decompressed.batch.bytes)"));
    assert_eq!(connection.append("t", zeros(2_999_900)).await.base_offset, Offset(0));
}

#[tokio::test]
async fn retention_frees_the_files_that_a_short_lived_topic_shares_with_a_long_lived_one() {
    let directory = tempfile::tempdir().unwrap();
    let config = anabranch_broker::Config::temporary().unwrap().data_dir(directory.path());
    let config = config.set("lane.segment.bytes", 1 << 20).set("log.retention.check.interval.ms", 50);
    let broker = TestBroker { broker: anabranch_broker::Broker::start(config.clone()).await.unwrap(), config };
    let mut connection = broker.connect().await;
    connection.make_topic("short", &[("retention.ms", "1000")]).await;
    connection.make_topic("long", &[("retention.ms", "-1")]).await;
    let empty_bytes = bytes_under(directory.path());
    for n in 0..40 {
        connection.append("short", batch(&vec![n; 500_000])).await;
        connection.append("long", batch(&[n])).await;
    }
    // A record with no time of its own ages from when it was written.
    connection.make_topic("timeless", &[]).await;
    connection.append("timeless", batch_of(&[(-1, b"kept")], Compression::None)).await;

    eventually("the short-lived records expire", async || connection.offset_for("short", EARLIEST).await == 40).await;
    eventually("their files go", async || bytes_under(directory.path()) < empty_bytes + (4 << 20)).await;
    let broker = broker.restart().await;
    let mut connection = broker.connect().await;
    assert!(connection.read_all("long").await.into_iter().eq((0..40).map(|n| vec![n])));
    assert_eq!(connection.read_all("timeless").await, [b"kept"]);
    assert_eq!(connection.append("short", batch(b"next")).await.base_offset, Offset(40));
}

#[tokio::test]
async fn below_the_reserve_writes_are_refused_and_reads_go_on() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    connection.append("t", batch(b"before")).await;

    let config = broker.config.clone().set("storage.min.free.bytes", i64::MAX);
    let broker = TestBroker { config, ..broker }.restart().await;
    let mut connection = broker.connect().await;
    let refused = connection.append("t", batch(b"during")).await;
    assert_eq!((refused.error_code, refused.base_offset), (ErrorCode::KAFKA_STORAGE_ERROR, Offset::NONE));
    assert_eq!(refused.error_message.as_deref(), Some("the broker's disk is full"));
    assert_eq!(connection.read_all("t").await, [b"before"]);
}

#[tokio::test]
async fn a_start_refuses_a_directory_that_has_lost_a_log() {
    for lost in ["metadata", "lanes/0"] {
        let directory = tempfile::tempdir().unwrap();
        let config = anabranch_broker::Config::temporary().unwrap().data_dir(directory.path());
        let broker = TestBroker { broker: anabranch_broker::Broker::start(config.clone()).await.unwrap(), config };
        broker.connect().await.make_topic("t", &[]).await;
        broker.broker.shutdown().await.unwrap();
        std::fs::remove_dir_all(directory.path().join(lost)).unwrap();
        // Twice, since a refusal must not leave behind what would satisfy the next start.
        for _ in 0..2 {
            let error = anabranch_broker::Broker::start(broker.config.clone()).await.unwrap_err().to_string();
            assert!(error.ends_with(&format!("{lost} cannot be used: its files are gone")), "{error}");
        }
    }
}

fn produce_repeated(topic: &str, batch: Bytes, times: usize) -> ProduceRequest {
    let mut request = produce(topic, batch);
    request.topic_data[0].partition_data = vec![request.topic_data[0].partition_data[0].clone(); times];
    request
}

#[tokio::test]
async fn batches_that_grow_when_stored_are_not_gathered_into_one_entry() {
    const SEGMENT_BYTES: u64 = 4 << 20;
    let broker = TestBroker::start_with(&[("lane.segment.bytes", &SEGMENT_BYTES.to_string())]).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[("compression.type", "uncompressed")]).await;
    let value = vec![0; 900_000];
    let request = produce_repeated("t", batch_of(&[(LONG_AGO, &value)], Compression::Zstd), 9);
    let answers = connection.ask_at(BY_NAME, request).await.responses.remove(0).partition_responses;
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.base_offset.0)), Vec::from_iter(0..9));
    assert!(connection.read_all("t").await == vec![value; 9]);

    // Only an entry that is larger than a segment makes a segment larger.
    let logs = connection.ask(DescribeLogDirsRequest::default()).await.results.remove(0).log_dir;
    let files = Path::new(&logs).join("lanes/0").read_dir().unwrap().flatten();
    let segments = files.filter(|file| file.path().extension().is_some_and(|kind| kind == "segment"));
    assert!(segments.flat_map(|file| file.metadata()).map(|file| file.len()).max().unwrap() <= SEGMENT_BYTES);
}

#[tokio::test]
async fn a_response_names_only_so_many_faulty_records() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[("cleanup.policy", "compact")]).await;
    let keyless = batch_of(&[(LONG_AGO, &b""[..]); 600], Compression::Zstd);
    let response = connection.ask_at(BY_NAME, produce_repeated("t", keyless, 3)).await;
    let answers = response.responses[0].partition_responses.iter().map(|it| (it.error_code, it.record_errors.len()));
    assert_eq!(Vec::from_iter(answers), [600, 400, 0].map(|named| (ErrorCode::INVALID_RECORD, named)));
}

#[tokio::test]
async fn a_fetch_session_keeps_no_name_that_a_topic_cannot_have() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    for (len, error) in [(249, ErrorCode::NONE), (250, ErrorCode::INVALID_TOPIC_EXCEPTION)] {
        let response =
            connection.ask_at(BY_NAME, FetchRequest { session_epoch: 0, ..fetch(&"x".repeat(len), 0) }).await;
        assert_eq!((response.error_code, response.session_id != 0), (error, error == ErrorCode::NONE));
    }
}

#[tokio::test]
async fn a_start_refuses_a_log_that_has_lost_its_vote() {
    let directory = tempfile::tempdir().unwrap();
    let config = anabranch_broker::Config::temporary().unwrap().data_dir(directory.path());
    anabranch_broker::Broker::start(config.clone()).await.unwrap().shutdown().await.unwrap();
    std::fs::remove_file(directory.path().join("metadata/vote")).unwrap();
    let start = tokio::time::timeout(PATIENCE, anabranch_broker::Broker::start(config));
    let error = start.await.unwrap().unwrap_err().to_string();
    assert!(error.ends_with("metadata is damaged: its file \"vote\" is missing"), "{error}");
}

#[tokio::test]
async fn retention_spares_an_internal_topic_that_inherits_it() {
    use anabranch_protocol::messages::alter_configs_request::AlterConfigsResource;
    use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};

    const OFFSETS: &str = "__consumer_offsets";
    let settings = [("log.cleanup.policy", "compact"), ("offsets.topic.num.partitions", "1")];
    let mut broker = TestBroker::start_with(&settings).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[("cleanup.policy", "delete")]).await;
    connection.ask(FindCoordinatorRequest { coordinator_keys: vec!["g".into()], ..Default::default() }).await;
    let partitions = vec![OffsetCommitRequestPartition::default()];
    let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
    connection.succeed_at(8, OffsetCommitRequest { topics, ..Default::default() }).await;
    let reset = AlterConfigsResource { resource_type: 2, resource_name: OFFSETS.into(), configs: Vec::new() };
    let altered = connection.ask(AlterConfigsRequest { resources: vec![reset], validate_only: false }).await;
    assert_eq!(altered.responses[0].error_code, ErrorCode::NONE);

    let config = broker.config.clone().set("log.cleanup.policy", "delete").set("log.retention.ms", 1);
    broker.config = config.set("log.retention.check.interval.ms", 20);
    let broker = broker.restart().await;
    let mut connection = broker.connect().await;
    for expired in 1..=2 {
        connection.append("t", batch(b"old")).await;
        eventually("retention has run", async || connection.offset_for("t", EARLIEST).await == expired).await;
    }
    assert_eq!(connection.offset_for(OFFSETS, EARLIEST).await, 0);
}
