//! A node's limits and client quotas, through sockets.

use std::time::{Duration, Instant};

use anabranch_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::messages::*;
use anabranch_protocol::{ErrorCode, Field};
use tokio::io::AsyncWriteExt;

use crate::connections::header_only;
use crate::harness::{Connection, TestBroker};
use crate::metrics::scrape;
use crate::records::{BY_NAME, batch, fetch, produce};

const NODE_IN: &str = "kafka_throughput_limit_node_in_bps";
const NODE_OUT: &str = "kafka_throughput_limit_node_out_bps";
const CONTROLLED: &str = "kafka_throughput_controlled_api_keys";
/// So that a request which is held by mistake outlasts the test's patience.
const HOLD_FOR_AN_HOUR: (&str, &str) = ("max_kafka_throttle_delay_ms", "3600000");

/// Sets a setting of this type of resource, or with `None` deletes it.
pub(crate) fn alter(kind: i8, name: &str, key: &str, value: Option<&str>) -> IncrementalAlterConfigsRequest {
    let config =
        AlterableConfig { name: key.into(), config_operation: value.is_none().into(), value: value.map(Into::into) };
    let resource = AlterConfigsResource { resource_type: kind, resource_name: name.into(), configs: vec![config] };
    IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false }
}

/// Sets a quota of the default user, or with `None` removes it.
pub(crate) fn quota(key: &str, value: Option<f64>) -> AlterClientQuotasRequest {
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: None }];
    let ops = vec![OpData { key: key.into(), value: value.unwrap_or_default(), remove: value.is_none() }];
    AlterClientQuotasRequest { entries: vec![EntryData { entity, ops }], validate_only: false }
}

impl Connection {
    /// Changes a setting of the cluster.
    pub(crate) async fn set(&mut self, key: &str, value: Option<&str>) -> Option<ErrorCode> {
        self.ask(alter(4, "", key, value)).await.first_error()
    }

    async fn delay_for_producing(&mut self, bytes: usize) -> i32 {
        let response = self.ask_at(BY_NAME, produce("t", batch(&vec![0; bytes]))).await;
        assert_eq!(response.first_error(), None);
        response.throttle_time_ms
    }
}

#[tokio::test]
async fn with_limits_on_a_key_outside_the_set_is_not_throttled_and_a_reserved_one_can_be_in_it() {
    let broker = TestBroker::start_with(&[(NODE_IN, "1"), (NODE_OUT, "1"), HOLD_FOR_AN_HOUR]).await;
    let mut admin = broker.connect().await;
    admin.make_topic("t", &[]).await;
    for key in [-1, 5000, 15_000, 15_001] {
        let mut throttled = broker.connect().await;
        assert!(throttled.delay_for_producing(10_000).await > 3_000_000);
        if key == 15_000 {
            let roles = throttled.ask(DescribeRedpandaRolesRequest::default()).await;
            assert_eq!((roles.error_code, roles.throttle_time_ms), (ErrorCode::NONE, 0));
        } else {
            throttled.stream.write_all(&header_only(key, 0)).await.unwrap();
            assert_eq!(throttled.read_frame().await, None);
        }
    }

    assert_eq!(admin.set(CONTROLLED, Some("15001")).await, Some(ErrorCode::INVALID_REQUEST));
    assert_eq!(admin.set(CONTROLLED, Some("describe_redpanda_roles")).await, None);
    assert!(admin.ask(DescribeRedpandaRolesRequest::default()).await.throttle_time_ms > 3_000_000);
    assert_eq!(admin.delay_for_producing(10_000).await, 0);
    let text = scrape(&broker).await;
    for (api, count) in [("Produce", 4), ("DescribeRedpandaRoles", 1), ("CreateTopics", 0)] {
        assert!(text.contains(&format!("\nanabranch_requests_throttled_total{{api=\"{api}\"}} {count}\n")), "{text}");
    }
}

#[tokio::test]
async fn a_limit_and_its_exemptions_change_on_a_live_connection() {
    let broker = TestBroker::start_with(&[HOLD_FOR_AN_HOUR]).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    assert_eq!(connection.delay_for_producing(10_000).await, 0);
    for (key, value) in [("kafka.throughput.control", r#"[{"client_id": "te.t"}]"#), (NODE_IN, "1")] {
        assert_eq!(connection.set(key, Some(value)).await, None);
    }
    assert_eq!(connection.delay_for_producing(10_000).await, 0);
    assert_eq!(connection.set("kafka_throughput_control", None).await, None);
    assert!(connection.delay_for_producing(10_000).await > 3_000_000);
    assert_eq!(connection.set(NODE_IN, None).await, None);
    assert_eq!(connection.delay_for_producing(10_000).await, 0);
}

#[tokio::test]
async fn a_client_that_ignores_its_delays_gets_no_more_than_its_quota_in_or_out() {
    const RATE: usize = 200_000;
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    for key in ["producer_byte_rate", "consumer_byte_rate"] {
        assert_eq!(connection.ask(quota(key, Some(RATE as f64))).await.first_error(), None);
    }
    // Two seconds' worth, less the burst of half a second and the last request, which is not waited for.
    let least = Duration::from_millis(1400);
    let start = Instant::now();
    for _ in 0..20 {
        connection.send(BY_NAME, produce("t", batch(&[0; RATE / 10]))).await;
    }
    for offset in 0..20 {
        let response = connection.receive::<ProduceRequest>().await;
        assert_eq!(response.responses[0].partition_responses[0].base_offset.0, offset);
    }
    assert!(start.elapsed() >= least);

    let start = Instant::now();
    assert_eq!(connection.read_all("t").await.len(), 20);
    assert!(start.elapsed() >= least);
    let mut first = broker.connect().await.ask_at(BY_NAME, fetch("t", 0)).await;
    let bytes = first.responses[0].partitions[0].records.take().unwrap().len();
    assert!((RATE / 10..=RATE / 4).contains(&bytes), "{bytes}");
}

#[tokio::test]
async fn a_held_request_does_not_hold_up_a_stop_and_quotas_outlast_it_as_does_their_removal() {
    let broker = TestBroker::start_with(&[HOLD_FOR_AN_HOUR]).await;
    let mut connection = broker.connect().await;
    connection.make_topic("t", &[]).await;
    assert_eq!(connection.ask(quota("producer_byte_rate", Some(1.0))).await.first_error(), None);
    assert!(connection.delay_for_producing(10_000).await > 3_000_000);
    connection.send(0, MetadataRequest::default()).await;

    let broker = broker.restart().await;
    assert!(broker.connect().await.delay_for_producing(10_000).await > 3_000_000);
    assert_eq!(broker.connect().await.ask(quota("producer_byte_rate", None)).await.first_error(), None);
    let broker = broker.restart().await;
    assert_eq!(broker.connect().await.ask(DescribeClientQuotasRequest::default()).await.entries, Some(Vec::new()));
}

#[tokio::test]
async fn held_clients_take_none_of_the_memory_for_requests() {
    let memory = [("queued.max.request.bytes", "50000"), ("socket.request.max.bytes", "50000"), HOLD_FOR_AN_HOUR];
    let broker = TestBroker::start_with(&memory).await;
    let mut admin = broker.connect().await;
    admin.make_topic("t", &[]).await;
    // Each is charged once before there is debt, which would hold its first request.
    admin.ask(quota("producer_byte_rate", Some(1e12))).await;
    let mut held = Vec::new();
    for _ in 0..5 {
        let mut connection = broker.connect().await;
        assert_eq!(connection.delay_for_producing(1).await, 0);
        held.push(connection);
    }
    admin.ask(quota("producer_byte_rate", Some(1.0))).await;
    for connection in &mut held {
        assert!(connection.delay_for_producing(10_000).await > 3_000_000);
        connection.send(BY_NAME, produce("t", batch(&[0; 40_000]))).await;
    }
    admin.ask(quota("producer_byte_rate", Some(1e12))).await;
    assert_eq!(admin.delay_for_producing(40_000).await, 0);
    assert_eq!(admin.read_all("t").await.len(), 2 * held.len() + 1);
}
