//! The producer with a broker that works.

use std::borrow::Cow;
use std::time::Duration;

use anabranch_client::producer::{Acks, DeliveryError, Partitioner, Record, SendError, SinkError};
use anabranch_client::{CodecError, Compression, Encode, ErrorCode, Header, Json, Offset};
use futures_util::future::join_all;
use futures_util::{FutureExt, SinkExt, StreamExt, stream};

use crate::harness::{TestCluster, eventually, unique, within};
use crate::stored::numbered;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn every_part_of_a_record_is_stored_in_every_codec() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic_with(5, &[("retention.ms", "-1")]).await, cluster.client().await);
    for (partition, &codec) in (0..).zip(Compression::ALL) {
        let producer = client.producer().compression(codec).linger(HOUR).delivery_timeout(2 * HOUR).build().unwrap();
        let record = || Record::to(&topic).partition(partition);
        let headers = [Header::new("a", "1"), Header::from_parts("a".into(), None)];
        let first = record().key("k").value(Json([1, 2])).timestamp(2_000).headers(headers);
        producer.send(first).await.unwrap();
        producer.send(record().value("").timestamp(1_000)).await.unwrap();
        let last = producer.send(record().value(vec![7; 100_000]).timestamp(3_000)).await.unwrap();
        within(producer.flush()).await.unwrap();

        let receipt = last.outcome().unwrap().unwrap();
        assert_eq!((receipt.partition(), receipt.offset(), receipt.timestamp()), (partition, Some(Offset(2)), 3_000));
        let batches = cluster.stored_batches(&topic, partition).await;
        assert_eq!(batches.iter().map(|batch| batch.compression().unwrap()).collect::<Vec<_>>(), [codec]);
        assert!(batches[0].producer_id().known().is_some());
        let data = batches[0].decompress(1 << 20).unwrap();
        let records: Vec<_> = data.iter().map(Result::unwrap).collect();
        let parts: Vec<_> =
            records.iter().map(|record| (record.timestamp, record.key, record.value.unwrap())).collect();
        assert!(parts == [(2_000, Some(&b"k"[..]), &b"[1,2]"[..]), (1_000, None, b""), (3_000, None, &[7; 100_000])]);
        assert_eq!(records[0].headers.into_iter().collect::<Vec<_>>(), [(&b"a"[..], Some(&b"1"[..])), (b"a", None)]);
    }
}

#[tokio::test]
async fn a_receipt_has_the_brokers_time_where_the_broker_stamps_records() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic_with(1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let producer = cluster.client().await.producer().build().unwrap();
    let receipt = within(producer.send(Record::to(&topic).timestamp(1_000)).await.unwrap()).await.unwrap();
    assert!(receipt.timestamp() > 1_000);
    assert_eq!(receipt.timestamp(), cluster.stored_batches(&topic, 0).await[0].max_timestamp());
}

#[tokio::test]
async fn a_tiny_buffer_keeps_the_order_of_submission() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic(2).await;
    let producer = cluster.client().await.producer().memory_bytes_max(4096).batch_bytes_max(1024).build().unwrap();
    let values = numbered(10_000);

    let mut deliveries = Vec::new();
    for value in &values {
        deliveries.push(within(producer.send(Record::to(&topic).partition(0).value(value))).await.unwrap());
        assert!(producer.counters().memory_bytes <= 4096);
    }
    let all_at_once = values.iter().map(|value| producer.send(Record::to(&topic).partition(1).value(value)));
    deliveries.extend(within(join_all(all_at_once)).await.into_iter().map(Result::unwrap));

    for (delivery, offset) in deliveries.into_iter().zip((0..10_000).cycle()) {
        assert_eq!(within(delivery).await.unwrap().offset(), Some(Offset(offset)));
    }
    assert!(cluster.stored_values(&topic, 0).await == values && cluster.stored_values(&topic, 1).await == values);
    let counters = producer.counters();
    assert_eq!((counters.records_taken, counters.records_delivered, counters.memory_bytes), (20_000, 20_000, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn tasks_that_share_little_memory_each_keep_their_order() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic(1).await;
    let producer = cluster.client().await.producer().memory_bytes_max(8192).batch_bytes_max(2048).build().unwrap();
    let tasks = (0..8).map(|task| {
        let (producer, topic) = (producer.clone(), topic.clone());
        tokio::spawn(async move {
            for value in numbered(1000) {
                producer.send(Record::to(&topic).value(format!("{task}{value}"))).await.unwrap();
            }
        })
    });
    within(join_all(tasks)).await.into_iter().for_each(Result::unwrap);
    within(producer.flush()).await.unwrap();
    let stored = cluster.stored_values(&topic, 0).await;
    for task in '0'..'8' {
        assert!(stored.iter().filter_map(|value| value.strip_prefix(task)).eq(&numbered(1000)), "task {task}");
    }
}

#[tokio::test]
async fn keys_choose_partitions_and_records_without_one_spread_in_runs() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic(7).await, cluster.client().await);
    let by_length = Partitioner::custom(|_, key, count| Some(key?.len() as i32 % count));
    // Java hashes "foobar" to -790332482, and its CRC-32 is 0x9ef61f95.
    let expected = [(-790_332_482 & i32::MAX) % 7, (0x9ef6_1f95_u32 % 7) as i32, 6];
    for (partitioner, partition) in [Partitioner::murmur2(), Partitioner::crc32(), by_length].into_iter().zip(expected)
    {
        let producer = client.producer().partitioner(partitioner).build().unwrap();
        let delivery = producer.send(Record::to(&topic).key("foobar")).await.unwrap();
        assert_eq!(within(delivery).await.unwrap().partition(), partition);
    }

    let producer = client.producer().batch_bytes_max(1360).build().unwrap();
    let sends = join_all((0..70).map(|_| producer.send(Record::to(&topic).value([0; 100])))).await;
    let receipts = within(join_all(sends.into_iter().map(Result::unwrap))).await;
    let mut runs: Vec<_> = receipts.into_iter().map(|receipt| receipt.unwrap().partition()).collect();
    runs.dedup();
    runs.sort();
    assert_eq!(runs, [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn weaker_acks_deliver_in_order_without_a_producer_id() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic(2).await, cluster.client().await);
    for (partition, acks, offset) in [(0, Acks::Leader, Some(Offset(499))), (1, Acks::None, None)] {
        let producer = client.producer().acks(acks).batch_bytes_max(500).build().unwrap();
        let sends =
            numbered(500).into_iter().map(|value| producer.send(Record::to(&topic).partition(partition).value(value)));
        let last = join_all(sends).await.pop().unwrap().unwrap();
        assert_eq!(within(last).await.unwrap().offset(), offset);
        eventually(|| async { (cluster.stored_values(&topic, partition).await == numbered(500)).then_some(()) }).await;
        assert_eq!(cluster.stored_batches(&topic, partition).await[0].producer_id().known(), None);
    }
}

#[tokio::test]
async fn a_batch_over_the_topics_limit_is_split_and_only_the_huge_record_fails() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic_with(1, &[("max.message.bytes", "2000")]).await;
    let producer = cluster.client().await.producer().build().unwrap();
    let mut values: Vec<_> = (0..200).map(|number| format!("{number:0100}")).collect();
    values.insert(77, "x".repeat(3000));
    let sends = join_all(values.iter().map(|value| producer.send(Record::to(&topic).value(value)))).await;
    let mut outcomes = within(join_all(sends.into_iter().map(Result::unwrap))).await;

    values.remove(77);
    let error = outcomes.remove(77).unwrap_err();
    assert!(
        matches!(error, DeliveryError::Failed { .. }) && error.to_string().contains("MESSAGE_TOO_LARGE"),
        "{error}"
    );
    assert!(outcomes.into_iter().map(|outcome| outcome.unwrap().offset().unwrap().0).eq(0..200));
    assert_eq!(cluster.stored_values(&topic, 0).await, values);
    assert_eq!(producer.flush().await, Err(error), "a flush reports what failed since the last one");
    assert_eq!(producer.flush().await, Ok(()));
}

struct Unencodable;

impl Encode for Unencodable {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        Err(CodecError::new("it is shy"))
    }
}

#[tokio::test]
async fn a_record_that_cannot_be_taken_says_why_and_harms_no_other() {
    let cluster = TestCluster::start().await;
    let (topic, missing) = (cluster.topic(1).await, unique("missing"));
    let builder = cluster.client().await.producer().create_topics(false).request_bytes_max(1000);
    let producer = builder.set("topic.metadata.propagation.max.ms", "200").unwrap().build().unwrap();

    let error = producer.send(Record::to(&topic).value(Unencodable)).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot encode the record: it is shy");
    let error = producer.send(Record::to(&topic).value([0; 1000])).await.unwrap_err();
    assert!(matches!(error, SendError::TooLarge { bytes_max: 1000, .. }), "{error}");
    for partition in [1, -1] {
        let error = within(producer.send(Record::to(&topic).partition(partition))).await.unwrap_err();
        assert_eq!(error.to_string(), format!("topic {topic:?} has no partition {partition}: it has 1"));
    }
    let too_long = "x".repeat(40_000);
    let invalid = ErrorCode::INVALID_TOPIC_EXCEPTION;
    for (name, code) in
        [(&*missing, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), ("a b", invalid), ("", invalid), (&too_long, invalid)]
    {
        let error = within(producer.send(Record::to(name))).await.unwrap_err();
        assert!(matches!(&error, SendError::TopicUnavailable { cause, .. } if cause.code() == Some(code)), "{error}");
    }

    cluster.client().await.admin().add_partitions(&topic, 2).await.unwrap();
    let delivery = within(producer.send(Record::to(&topic).partition(1))).await.unwrap();
    assert_eq!(within(delivery).await.unwrap().offset(), Some(Offset(0)));
    assert_eq!(producer.counters().records_taken, 1);
}

#[tokio::test]
async fn a_send_that_waits_for_its_topic_holds_up_no_other_topic_and_can_be_cancelled() {
    let cluster = TestCluster::start().await;
    let (topic, late, client) = (cluster.topic(1).await, unique("late"), cluster.client().await);
    let producer = client.producer().create_topics(false).build().unwrap();
    let mut cancelled = producer.send(Record::to(&late).value("cancelled")).boxed();
    let mut waiting = producer.send(Record::to(&late).value("kept")).boxed();
    assert!((&mut cancelled).now_or_never().is_none() && (&mut waiting).now_or_never().is_none());
    within(producer.send(Record::to(&topic)).await.unwrap()).await.unwrap();

    drop(cancelled);
    let new = anabranch_client::admin::NewTopic::new(&late).partitions(1).replication_factor(1);
    client.admin().create_topic(new).await.unwrap();
    within(within(waiting).await.unwrap()).await.unwrap();
    assert_eq!(cluster.stored_values(&late, 0).await, ["kept"]);
}

#[tokio::test]
async fn the_broker_may_create_a_topic_for_the_first_record() {
    let cluster = TestCluster::start().await;
    let (topic, producer) = (unique("new"), cluster.client().await.producer().build().unwrap());
    let delivery = within(producer.send(Record::to(&topic).partition(0).value("0"))).await.unwrap();
    within(delivery).await.unwrap();
    assert_eq!(cluster.stored_values(&topic, 0).await, ["0"]);
}

#[tokio::test]
async fn a_dropped_producer_still_sends_what_it_took() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic(1).await;
    let producer = cluster.client().await.producer().linger(HOUR).delivery_timeout(2 * HOUR).build().unwrap();
    let delivery = producer.send(Record::to(&topic)).await.unwrap();
    drop(producer);
    assert_eq!(within(delivery).await.unwrap().offset(), Some(Offset(0)));
}

#[tokio::test]
async fn a_stream_flows_into_the_sink_and_a_failure_comes_out() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic_with(1, &[("max.message.bytes", "2000")]).await;
    let producer = cluster.client().await.producer().memory_bytes_max(4096).batch_bytes_max(1024).build().unwrap();
    let mut sink = producer.sink();
    let records = stream::iter(numbered(3000)).map(|value| Ok(Record::to(&topic).value(value)));
    within(records.forward(&mut sink)).await.unwrap();
    assert_eq!(cluster.stored_values(&topic, 0).await, numbered(3000));

    let error = within(sink.send(Record::to(&topic).value("x".repeat(3000)))).await.unwrap_err();
    assert!(matches!(error, SinkError::Delivery(DeliveryError::Failed { .. })), "{error}");
    within(sink.send(Record::to(&topic).value("3000".to_owned()))).await.unwrap();
    assert_eq!(cluster.stored_values(&topic, 0).await, numbered(3001));
}
