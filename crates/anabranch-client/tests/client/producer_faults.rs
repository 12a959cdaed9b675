//! The producer when connections break, answers are lost and brokers say no.

use std::time::Duration;

use anabranch_client::admin::NewTopic;
use anabranch_client::producer::{DeliveryCause, DeliveryError, Record, SendError};
use anabranch_client::{ErrorCode, NodeId, Offset, RequestError};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::{InitProducerIdResponse, MetadataResponse, ProduceResponse};
use futures_util::future::join_all;

use crate::harness::{TestCluster, eventually, within};
use crate::proxy::{Mode, Proxy, Verdict, edited};
use crate::stored::numbered;

#[tokio::test]
async fn lost_answers_and_false_errors_neither_repeat_nor_reorder_records() {
    let cluster = TestCluster::start().await;
    let (topic, proxy) = (cluster.topic(2).await, Proxy::start(cluster.address()).await);
    let mut random = fastrand::Rng::with_seed(1);
    proxy.on_response(move |key, version, body| match (key, random.u8(..12)) {
        (ApiKey::PRODUCE, 0) => Verdict::Cut,
        (ApiKey::PRODUCE, 1) => Verdict::Replace(edited(body, version, |response: &mut ProduceResponse| {
            response.responses[0].partition_responses[0].error_code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
        })),
        _ => Verdict::Pass,
    });
    let client = proxy.builder().set("retry.backoff.ms", "2").unwrap().connect().await.unwrap();
    let producer = client.producer().batch_bytes_max(400).build().unwrap();

    let values = numbered(3000);
    let records = values.iter().flat_map(|value| [0, 1].map(|index| Record::to(&topic).partition(index).value(value)));
    let sends = join_all(records.map(|record| producer.send(record))).await;
    for (index, outcome) in (0..).zip(within(join_all(sends.into_iter().map(Result::unwrap))).await) {
        assert_eq!(outcome.unwrap().offset(), Some(Offset(index / 2)));
    }
    assert!(cluster.stored_values(&topic, 0).await == values && cluster.stored_values(&topic, 1).await == values);
    assert!(producer.counters().retries > 10 && client.counters().connections_lost > 0);
}

#[tokio::test]
async fn the_deadline_tells_a_record_that_never_left_from_one_that_did() {
    let cluster = TestCluster::start().await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster.address()).await);
    let producer = proxy.client().await.producer().delivery_timeout(Duration::from_secs(2)).build().unwrap();
    let deliver = async |value: &str| within(producer.send(Record::to(&topic).value(value)).await.unwrap()).await;
    // On a busy machine so short a deadline can pass with nothing wrong.
    let deliver_at_last = |value| eventually(move || async move { deliver(value).await.ok() });
    deliver_at_last("first").await;

    proxy.set_mode(Mode::Hang);
    // A stall can also use it up before the record leaves, or before a connection is tried.
    let error = eventually(|| async {
        let requests = producer.counters().requests;
        let error = deliver("held").await.unwrap_err();
        (producer.counters().requests > requests).then_some(error)
    })
    .await;
    assert!(matches!(error, DeliveryError::OutcomeUnknown { cause: DeliveryCause::TimedOut { .. }, .. }), "{error}");

    let before = producer.counters().memory_bytes;
    proxy.set_mode(Mode::Refuse);
    eventually(|| async { (producer.counters().memory_bytes < before).then_some(()) }).await;
    let error = eventually(|| async {
        let error = deliver("refused").await.unwrap_err();
        let DeliveryError::Failed { cause: DeliveryCause::TimedOut { last_error, .. }, .. } = &error else {
            panic!("{error}")
        };
        let has_tried = last_error.is_some();
        has_tried.then_some(error)
    })
    .await;
    assert!(error.to_string().contains(&format!("cannot reach {}", proxy.address())), "{error}");

    proxy.set_mode(Mode::Pass);
    deliver_at_last("last").await;
    let mut stored = cluster.stored_values(&topic, 0).await;
    stored.dedup();
    assert_eq!(stored, ["first", "last"]);
}

#[tokio::test]
async fn full_memory_makes_send_wait_and_then_give_up() {
    let cluster = TestCluster::start().await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster.address()).await);
    let builder = proxy.client().await.producer().memory_bytes_max(4096).send_wait_max(Duration::from_millis(300));
    let producer = builder.build().unwrap();
    eventually(|| async { producer.send(Record::to(&topic).value("0")).await.ok() }).await;

    proxy.set_mode(Mode::Hang);
    let mut taken = 1;
    let error = loop {
        match producer.send(Record::to(&topic).value(taken.to_string())).await {
            Ok(_) => taken += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(error, SendError::TimedOut { .. }) && (20..600).contains(&taken), "{error} after {taken}");
    proxy.set_mode(Mode::Pass);
    within(producer.flush()).await.unwrap();
    assert_eq!(cluster.stored_values(&topic, 0).await, numbered(taken));
}

#[tokio::test]
async fn a_cluster_that_is_down_is_named_in_the_error() {
    let cluster = TestCluster::start().await;
    let proxy = Proxy::start(cluster.address()).await;
    proxy.set_mode(Mode::Refuse);
    let client = proxy.builder().build().await.unwrap();
    let producer = client.producer().send_wait_max(Duration::from_millis(200)).build().unwrap();
    let cause = eventually(|| async {
        match producer.send(Record::to("any")).await.unwrap_err() {
            SendError::TopicUnavailable { cause, .. } => Some(cause),
            _ => None,
        }
    });
    assert!(matches!(cause.await, RequestError::Unreachable { address, .. } if address == proxy.address()));
}

#[tokio::test]
async fn a_broker_that_keeps_giving_old_metadata_is_not_asked_for_ever() {
    let cluster = TestCluster::start().await;
    let (topic, cut_off) = (cluster.topic(1).await, Proxy::start(cluster.address()).await);
    let broker = cluster.client().await.admin().describe_cluster().await.unwrap().brokers.remove(0);
    cut_off.on_response(move |key, version, body| match key {
        ApiKey::METADATA => Verdict::Replace(edited(body, version, |response: &mut MetadataResponse| {
            (response.brokers[0].host, response.brokers[0].port) = (broker.host.clone(), broker.port.into());
            response.topics.iter_mut().for_each(|topic| topic.partitions[0].leader_id = NodeId::NONE);
        })),
        _ => Verdict::Pass,
    });
    let client = cut_off.builder().request_timeout(Duration::from_secs(2)).build().await.unwrap();
    let delivery = client.producer().build().unwrap().send(Record::to(&topic)).await.unwrap();
    assert_eq!(within(delivery).await.unwrap().offset(), Some(Offset(0)));
}

#[tokio::test]
async fn a_refused_producer_id_fails_its_records_until_it_is_granted() {
    let cluster = TestCluster::start().await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster.address()).await);
    proxy.on_response(|key, version, body| match key {
        ApiKey::INIT_PRODUCER_ID => Verdict::Replace(edited(body, version, |response: &mut InitProducerIdResponse| {
            response.error_code = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
        })),
        _ => Verdict::Pass,
    });
    let producer = proxy.client().await.producer().build().unwrap();
    let error = within(producer.send(Record::to(&topic)).await.unwrap()).await.unwrap_err();
    assert_eq!(error.to_string(), format!("a record was not written to {topic}-0: CLUSTER_AUTHORIZATION_FAILED"));

    proxy.on_response(|_, _, _| Verdict::Pass);
    assert_eq!(within(producer.send(Record::to(&topic)).await.unwrap()).await.unwrap().offset(), Some(Offset(0)));
}

#[tokio::test]
async fn a_topic_made_anew_takes_the_same_producers_records() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic(1).await, cluster.client().await);
    let producer = client.producer().create_topics(false).build().unwrap();
    within(producer.send(Record::to(&topic).value("old")).await.unwrap()).await.unwrap();

    client.admin().delete_topic(&topic).await.unwrap();
    // Kafka 2 refuses the name until the old topic's files are gone.
    let new = NewTopic::new(&topic).partitions(1).replication_factor(1);
    eventually(|| async { client.admin().create_topic(new.clone()).await.ok() }).await;
    within(producer.send(Record::to(&topic).value("new")).await.unwrap()).await.unwrap();
    assert_eq!(cluster.stored_values(&topic, 0).await, ["new"]);
}

#[tokio::test]
async fn a_runtime_that_ends_fails_what_was_taken() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic(1).await, cluster.client().await);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let builder = client.producer().linger(Duration::from_secs(900)).delivery_timeout(Duration::from_secs(999));
    let producer = runtime.spawn(async { builder.build().unwrap() }).await.unwrap();
    let delivery = producer.send(Record::to(&topic)).await.unwrap();
    runtime.shutdown_background();
    assert!(matches!(within(delivery).await, Err(DeliveryError::Failed { cause: DeliveryCause::Stopped, .. })));
    assert!(matches!(producer.send(Record::to(&topic)).await, Err(SendError::Stopped)));
}
