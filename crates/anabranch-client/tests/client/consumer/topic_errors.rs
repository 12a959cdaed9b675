//! Topics that are missing, forbidden or made anew.

use std::sync::Arc;

use anabranch_client::ErrorCode;
use anabranch_client::admin::NewTopic;
use anabranch_client::consumer::{ConsumeError, ConsumerBuilder};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::{FetchResponse, MetadataResponse};
use parking_lot::Mutex;

use super::{Scene, assert_nothing_waits, expect, next, next_error, offset_of, open, write};
use crate::harness::{eventually, unique, within};
use crate::proxy::{Mode, Verdict, edited};

impl Scene {
    /// Creates a topic with one partition, and writes to it. A deleted topic of that name may still be going away.
    async fn create(&self, topic: &str, records: i64) {
        let admin = self.direct.admin();
        let new = || NewTopic::new(topic).partitions(1).replication_factor(1);
        eventually(|| async { admin.create_topic(new()).await.ok() }).await;
        write(self.direct.producer(), topic, 1, 0..records, 0).await;
    }
}

#[track_caller]
fn assert_unknown(error: ConsumeError, expected: &str) {
    assert!(matches!(&error, ConsumeError::UnknownTopic { item, .. } if item == expected), "{error}");
}

#[track_caller]
fn assert_forbidden(error: ConsumeError, expected: &str) {
    assert!(matches!(&error, ConsumeError::TopicAuthorizationFailed { item, .. } if item == expected), "{error}");
}

#[tokio::test]
async fn a_missing_name_or_pattern_is_reported_once_and_flows_when_it_appears() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..5, 0).await;
        for builder in [scene.loner(), scene.member()] {
            let (name, prefix) = (unique("missing"), unique("matched"));
            let pattern = format!("^{prefix}-.*");
            let mut records = builder.subscribe([&scene.topic, &name, &pattern]).build().unwrap().records();
            assert_unknown(next_error(&mut records).await, &name);
            assert_unknown(next_error(&mut records).await, &pattern);
            expect(&mut records, 0..4).await;
            next(&mut records).await.commit();
            scene.await_requests(ApiKey::METADATA, 6).await;
            assert_nothing_waits(&mut records);
            let topics = scene.direct.admin().list_topics().await.unwrap();
            assert!(topics.iter().all(|topic| topic.name != name), "the consumer has created the topic");

            for topic in [name, format!("{prefix}-1")] {
                scene.create(&topic, 1).await;
                let record = next(&mut records).await;
                assert_eq!(record.topic(), topic);
                record.commit();
            }
        }
    }
}

#[tokio::test]
async fn the_stream_of_partitions_has_the_errors_too() {
    for scene in Scene::under_each_protocol(1).await {
        let missing = unique("missing");
        let mut partitions = scene.member().subscribe([&missing]).build().unwrap().partitions();
        assert_unknown(within(partitions.next()).await.unwrap().unwrap_err(), &missing);
        scene.create(&missing, 3).await;
        expect(&mut open(&mut partitions, 1).await[0], 0..3).await;
    }
}

#[tokio::test]
async fn a_topic_is_created_only_on_request() {
    let scene = Scene::new(1).await;
    let name = unique("created");
    let builder = scene.loner().subscribe([&name]).set("allow.auto.create.topics", "true").unwrap();
    let (_consumer, admin) = (builder.build().unwrap(), scene.direct.admin());
    eventually(|| async { admin.list_topics().await.unwrap().into_iter().find(|topic| topic.name == name) }).await;
}

/// `is_seen_missing` lets the consumer look between the deletion and the creation.
async fn recreate(scene: Scene, builder: fn(&Scene) -> ConsumerBuilder, is_seen_missing: bool) {
    scene.fill(0..5, 0).await;
    let consumer = builder(&scene).build().expect("a consumer");
    let mut records = consumer.records();
    expect(&mut records, 0..4).await;
    next(&mut records).await.commit();
    assert_nothing_waits(&mut records);

    scene.proxy.set_mode(if is_seen_missing { Mode::Pass } else { Mode::Refuse });
    scene.direct.admin().delete_topic(&scene.topic).await.expect("a deletion");
    if is_seen_missing {
        assert_unknown(next_error(&mut records).await, &scene.topic);
    }
    // It is longer than the old one, so the old offset is in range.
    scene.create(&scene.topic, 10).await;
    scene.proxy.set_mode(Mode::Pass);

    while let error = next_error(&mut records).await
        && !matches!(&error, ConsumeError::TopicRecreated { topic, .. } if *topic == scene.topic)
    {
        // On a busy machine the outage lasts long enough to be reported.
        assert!(matches!(error, ConsumeError::Unavailable { .. }), "{error}");
    }
    assert_eq!(offset_of(&next(&mut records).await), 0);
}

#[tokio::test]
async fn a_deleted_topic_is_reported_and_its_successor_is_read_from_the_start() {
    recreate(Scene::new(1).await, Scene::loner, true).await;
    for scene in Scene::under_each_protocol(1).await {
        recreate(scene, Scene::member, true).await;
    }
}

#[tokio::test]
async fn a_topic_that_is_replaced_between_two_refreshes_is_noticed() {
    recreate(Scene::new(1).await, Scene::loner, false).await;
    for scene in Scene::under_each_protocol(1).await {
        recreate(scene, Scene::member, false).await;
    }
}

#[tokio::test]
async fn an_offset_of_the_old_topic_is_not_committed_to_its_successor() {
    for mut scene in Scene::under_each_protocol(1).await {
        scene.fill(0..5, 0).await;
        // It neither fetches nor refreshes its metadata, so only the broker can tell that the topic is another.
        scene.proxied = scene.proxy.client().await;
        let consumer = scene.member().stop_at(anabranch_client::consumer::Position::End).build().unwrap();
        let record = next(&mut consumer.records()).await;
        scene.direct.admin().delete_topic(&scene.topic).await.unwrap();
        scene.create(&scene.topic, 10).await;
        record.commit();
        assert!(consumer.commit().await.is_err());
        assert_eq!(scene.committed(0).await, None);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Rights {
    None,
    Describe,
    Read,
}

#[tokio::test]
async fn a_forbidden_topic_is_reported_once_and_flows_when_it_is_allowed() {
    forbid(Scene::new(1).await, Scene::loner).await;
    for scene in Scene::under_each_protocol(1).await {
        forbid(scene, Scene::member).await;
    }
}

async fn forbid(scene: Scene, builder: fn(&Scene) -> ConsumerBuilder) {
    let secret = scene.cluster.topic(1).await;
    let secret_id = scene.direct.admin().describe_topic(&secret).await.expect("a topic").id;
    write(scene.direct.producer(), &secret, 1, 0..1, 0).await;
    let rights = Arc::new(Mutex::new(Rights::None));
    let (name, granted) = (Some(secret.clone()), rights.clone());
    scene.proxy.on_response(move |key, version, body| match (key, *granted.lock()) {
        (ApiKey::METADATA, Rights::None) => Verdict::Replace(edited(body, version, |it: &mut MetadataResponse| {
            for topic in it.topics.iter_mut().filter(|topic| topic.name == name) {
                (topic.error_code, topic.partitions) = (ErrorCode::TOPIC_AUTHORIZATION_FAILED, Vec::new());
            }
        })),
        (ApiKey::FETCH, Rights::Describe) => Verdict::Replace(edited(body, version, |it: &mut FetchResponse| {
            let is_secret = |id, topic: &String| Some(id) == secret_id || Some(topic) == name.as_ref();
            for topic in it.responses.iter_mut().filter(|topic| is_secret(topic.topic_id, &topic.topic)) {
                (topic.partitions[0].error_code, topic.partitions[0].records) =
                    (ErrorCode::TOPIC_AUTHORIZATION_FAILED, None);
            }
        })),
        _ => Verdict::Pass,
    });
    let pattern = format!("^{}$", scene.topic);
    let mut records = builder(&scene).subscribe([&secret, &pattern]).build().expect("a consumer").records();
    assert_forbidden(next_error(&mut records).await, &secret);

    *rights.lock() = Rights::Describe;
    scene.await_requests(ApiKey::METADATA, 10).await;
    scene.fill(0..3, 0).await;
    expect(&mut records, 0..2).await;
    next(&mut records).await.commit();

    *rights.lock() = Rights::Read;
    assert_eq!(next(&mut records).await.topic(), secret);

    *rights.lock() = Rights::Describe;
    write(scene.direct.producer(), &secret, 1, 1..2, 0).await;
    assert_forbidden(next_error(&mut records).await, &secret);
}

#[tokio::test]
async fn no_position_is_committed_in_a_topic_that_may_not_be_read() {
    for scene in Scene::under_each_protocol(1).await {
        scene.on_fetched(|part| (part.error_code, part.records) = (ErrorCode::TOPIC_AUTHORIZATION_FAILED, None));
        let consumer = scene.member().auto_commit(true).build().unwrap();
        assert_forbidden(next_error(&mut consumer.records()).await, &scene.topic);
        within(consumer.commit()).await.unwrap();
        within(consumer.close()).await.unwrap();
        assert_eq!(scene.proxy.requests(ApiKey::OFFSET_COMMIT), 0);
    }
}
