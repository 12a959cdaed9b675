//! Framing, unknown keys and the limits on connections.

use anabranch_protocol::messages::describe_configs_request::DescribeConfigsResource;
use anabranch_protocol::messages::{ApiVersionsRequest, DescribeConfigsRequest, InitProducerIdRequest};
use anabranch_protocol::{ApiKey, ErrorCode, decode_response};
use tokio::io::AsyncWriteExt;

use crate::harness::{Connection, TestBroker, eventually};

pub(crate) fn header_only(key: i16, version: i16) -> Vec<u8> {
    [&10_i32.to_be_bytes()[..], &key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff]].concat()
}

/// Version 0 of `api` must have no body.
pub(crate) async fn is_answered(connection: &mut Connection, api: ApiKey) -> bool {
    let sent = connection.stream.write_all(&header_only(api.0, 0)).await;
    sent.is_ok() && connection.read_frame().await.is_some()
}

async fn is_served(connection: &mut Connection) -> bool {
    is_answered(connection, ApiKey::API_VERSIONS).await
}

#[tokio::test]
async fn a_bad_frame_costs_only_its_own_connection() {
    let broker = TestBroker::start().await;
    let mut bystander = broker.connect().await;
    let unsupported = [(-1, 0), (5000, 0), (15_000, 1), (15_001, 0), (i16::MIN, 0), (i16::MAX, 0), (0, 2), (1, 99)];
    let mut frames = unsupported.map(|(key, version)| header_only(key, version)).to_vec();
    frames.push(header_only(ApiKey::FETCH.0, 4));
    frames.extend([-1, 0, 104_857_601].map(|length: i32| length.to_be_bytes().to_vec()));
    for frame in frames {
        let mut connection = broker.connect().await;
        connection.stream.write_all(&frame).await.unwrap();
        assert_eq!(connection.read_frame().await, None, "{frame:?}");
        assert!(is_served(&mut bystander).await);
    }
}

#[tokio::test]
async fn requests_before_a_bad_frame_are_answered() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.send(4, InitProducerIdRequest::default()).await;
    connection.stream.write_all(&header_only(ApiKey::PRODUCE.0, 3)).await.unwrap();
    assert_eq!(connection.receive::<InitProducerIdRequest>().await.error_code, ErrorCode::NONE);
    assert_eq!(connection.read_frame().await, None);
}

#[tokio::test]
async fn a_too_new_api_versions_is_answered_at_version_0_and_the_connection_stays() {
    let broker = TestBroker::start().await;
    let mut connection = broker.connect().await;
    connection.stream.write_all(&header_only(ApiKey::API_VERSIONS.0, 99)).await.unwrap();
    let (id, response) = decode_response::<ApiVersionsRequest>(connection.read_frame().await.unwrap(), 0).unwrap();
    assert_eq!((id, response.error_code, response.api_keys[0].max_version), (7, ErrorCode::UNSUPPORTED_VERSION, 5));

    let apis = connection.ask_at(0, ApiVersionsRequest::default()).await.api_keys;
    assert_eq!((apis[0].api_key, apis[0].min_version, apis[0].max_version), (ApiKey::PRODUCE.0, 0, 13));
    let reserved = apis.iter().filter(|api| api.api_key >= ApiKey::RESERVED_FIRST.0);
    assert_eq!(reserved.map(|api| (api.api_key, api.max_version)).collect::<Vec<_>>(), [(15_000, 0)]);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_another_leaves() {
    for limit in ["max.connections", "max.connections.per.ip"] {
        let broker = TestBroker::start_with(&[(limit, "1")]).await;
        let mut first = broker.connect().await;
        assert!(is_served(&mut first).await);
        assert!(!is_served(&mut broker.connect().await).await);
        drop(first);
        eventually("the seat is free", async || is_served(&mut broker.connect().await).await).await;
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let broker = TestBroker::start_with(&[("connections.max.idle.ms", "50")]).await;
    assert_eq!(broker.connect().await.read_frame().await, None);
}

#[tokio::test]
async fn a_producer_id_is_never_given_again_after_a_restart() {
    let (mut broker, mut ids) = (TestBroker::start().await, Vec::new());
    for _ in 0..3 {
        ids.push(broker.connect().await.ask(InitProducerIdRequest::default()).await.producer_id.0);
        broker = broker.restart().await;
    }
    assert_eq!(ids, [0, 1000, 2000]);
}

#[tokio::test]
async fn a_request_that_repeats_a_resource_is_not_answered_in_full() {
    let broker = TestBroker::start().await;
    let this_broker = DescribeConfigsResource { resource_type: 4, resource_name: "0".into(), ..Default::default() };
    let request = DescribeConfigsRequest { resources: vec![this_broker; 101], ..Default::default() };
    let results = broker.connect().await.ask(request).await.results;
    assert_eq!((results[99].error_code, results[100].error_code), (ErrorCode::NONE, ErrorCode::POLICY_VIOLATION));
}

#[tokio::test]
async fn a_trickle_does_not_keep_a_large_request_alive() {
    let broker = TestBroker::start_with(&[("connections.max.idle.ms", "300")]).await;
    let mut stream = broker.connect().await.stream;
    stream.write_i32(1 << 20).await.unwrap();
    eventually("the broker closes the connection", async || stream.write_u8(0).await.is_err()).await;
}
