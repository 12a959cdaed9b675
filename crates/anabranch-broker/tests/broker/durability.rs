//! When writes are synced, and how long a producer's order and identity are remembered.

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ErrorCode, ProducerId};
use bytes::Bytes;

use crate::harness::{Connection, TestBroker, eventually};
use crate::metrics::scrape;
use crate::records::batch;

const AN_HOUR_MS: &str = "3600000";

fn numbered(sequence: i32) -> Bytes {
    let mut batch = Batch::parse(batch(sequence.to_string().as_bytes())).unwrap().edit();
    batch.set_producer(ProducerId(7), 0, sequence);
    batch.freeze().into_bytes()
}

async fn syncs(broker: &TestBroker) -> u64 {
    let text = scrape(broker).await;
    let lanes = text.lines().filter(|line| line.starts_with("anabranch_lane_syncs_total"));
    lanes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

async fn set_reserve(connection: &mut Connection, bytes: i64) {
    assert_eq!(connection.set("storage.min.free.bytes", Some(&bytes.to_string())).await, None);
}

#[tokio::test]
async fn six_writes_take_as_many_syncs_as_the_topic_asks_for() {
    let broker = TestBroker::start_with(&[("write.caching.sync.interval.ms", AN_HOUR_MS)]).await;
    let mut connection = broker.connect().await;
    let cached = ("write.caching", "true");
    for (topic, configs, expected) in [
        ("default", &[][..], 6),
        ("by-count", &[cached, ("flush.messages", "3")], 2),
        ("by-time", &[cached, ("flush.ms", "10")], 6),
        ("cached", &[cached], 0),
    ] {
        connection.make_topic(topic, configs).await;
        let before = syncs(&broker).await;
        for _ in 0..6 {
            assert_eq!(connection.append(topic, batch(b"x")).await.error_code, ErrorCode::NONE);
        }
        assert_eq!(syncs(&broker).await - before, expected, "{topic}");
    }
}

#[tokio::test]
async fn a_new_producer_keeps_its_order_when_room_returns_between_two_batches() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    set_reserve(&mut connection, i64::MAX).await;
    assert_eq!(connection.append("t", numbered(0)).await.error_code, ErrorCode::KAFKA_STORAGE_ERROR);
    set_reserve(&mut connection, 0).await;
    assert_eq!(connection.append("t", numbered(1)).await.error_code, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    for sequence in [0, 1] {
        connection.append("t", numbered(sequence)).await;
    }
    assert_eq!(connection.read_all("t").await, [b"0", b"1"]);
}

#[tokio::test]
async fn an_idle_producer_is_forgotten_only_once_it_has_expired() {
    let checks = ("log.retention.check.interval.ms", "10");
    let broker = TestBroker::start_with(&[checks]).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[("retention.ms", "-1")]).await;
    connection.append("t", numbered(0)).await;
    assert_eq!(connection.append("t", numbered(9)).await.error_code, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);

    let broker = TestBroker { config: broker.config.set("producer.id.expiration.ms", 1), ..broker }.restart().await;
    let mut connection = broker.connect().await;
    let may_start_anywhere = async || connection.append("t", numbered(9)).await.error_code == ErrorCode::NONE;
    eventually("the producer is forgotten", may_start_anywhere).await;
}
