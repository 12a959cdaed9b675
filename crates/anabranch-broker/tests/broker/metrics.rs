//! What `/metrics` says after known requests.

use std::collections::BTreeSet;

use anabranch_broker::Broker;
use anabranch_protocol::Offset;
use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::connections::header_only;
use crate::harness::{TestBroker, eventually};
use crate::records::batch;

pub(crate) async fn scrape(broker: &TestBroker) -> String {
    scrape_of(&broker.broker).await
}

pub(crate) async fn scrape_of(broker: &Broker) -> String {
    let (mut stream, mut text) = (TcpStream::connect(broker.admin_addr()).await.unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn requests_bytes_and_lag_are_counted_and_a_groups_name_stays_text() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    for topic in ["t", "t", "t", "missing"] {
        connection.append(topic, batch(b"value")).await;
    }
    connection.read_all("t").await;
    connection.ask(FindCoordinatorRequest { coordinator_keys: vec!["g".into()], ..Default::default() }).await;
    let partitions = vec![OffsetCommitRequestPartition { committed_offset: Offset(1), ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
    connection.succeed_at(8, OffsetCommitRequest { group_id: "a\"b\\c\nd".into(), topics, ..Default::default() }).await;
    for key in [-1, 5000, 15_001] {
        let mut stranger = broker.connect().await;
        stranger.stream.write_all(&header_only(key, 0)).await.unwrap();
        assert_eq!(stranger.read_frame().await, None);
    }
    eventually("the strangers have left", async || scrape(&broker).await.contains("\nanabranch_connections 1\n")).await;

    let (text, bytes) = (scrape(&broker).await, 3 * batch(b"value").len());
    for (series, value) in [
        (r#"requests_total{api="Produce"}"#, 4),
        (r#"request_errors_total{api="Produce"}"#, 1),
        (r#"request_duration_seconds_count{api="Produce"}"#, 4),
        // Without this bucket, Prometheus computes no quantile.
        (r#"request_duration_seconds_bucket{le="+Inf",api="Produce"}"#, 4),
        ("requests_unsupported_total", 3),
        (r#"topic_produced_bytes_total{topic="t"}"#, bytes),
        (r#"topic_fetched_bytes_total{topic="t"}"#, bytes),
        (r#"group_lag_records{group="a\"b\\c\nd",topic="t"}"#, 2),
    ] {
        assert!(text.contains(&format!("\nanabranch_{series} {value}\n")), "{series} is not {value} in {text}");
    }
}

#[tokio::test]
async fn the_manual_lists_the_metrics_that_are_served_and_no_others() {
    let broker = TestBroker::start().await;
    let text = scrape(&broker).await;
    let served: BTreeSet<_> = (text.lines())
        .filter_map(|line| line.strip_prefix("# TYPE anabranch_")?.split_once(' '))
        .map(|(name, kind)| if kind == "counter" { format!("{name}_total") } else { name.to_owned() })
        .collect();
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/monitoring.md")).unwrap();
    let rows = manual.lines().skip_while(|line| !line.starts_with("| `ready`")).take_while(|line| !line.is_empty());
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split(','));
    assert_eq!(served, names.map(|name| name.trim_matches([' ', '`']).to_owned()).collect::<BTreeSet<_>>());
}
