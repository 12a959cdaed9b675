//! Brokers that break connections, go away or fall silent.

use std::time::Duration;

use anabranch_client::consumer::{CommitError, ConsumeError, Position};
use anabranch_client::{ErrorCode, RequestError};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::MetadataResponse;

use super::{Scene, assert_ended, expect, expect_each, next, next_error};
use crate::harness::within;
use crate::proxy::{Mode, Verdict, edited};

#[tokio::test]
async fn lost_answers_cause_no_gap_and_no_duplicate() {
    for scene in Scene::under_each_protocol(3).await {
        scene.fill(0..300, 1000).await;
        let mut random = fastrand::Rng::with_seed(1);
        // A member that never learns its id would hold up the group for a session.
        scene.proxy.on_response(move |key, _, _| match (key, random.u8(..5)) {
            (ApiKey::JOIN_GROUP | ApiKey::API_VERSIONS, _) | (_, 1..) => Verdict::Pass,
            (_, 0) => Verdict::Cut,
        });
        let builder = scene.member().auto_commit(true).commit_after(50).stop_at(Position::End);
        let consumer = builder.set("fetch.max.bytes", "20000").unwrap().build().unwrap();
        let mut records = consumer.records();
        expect_each(&mut records, 3, 0..300).await;
        assert_ended(&mut records).await;
        within(consumer.commit()).await.unwrap();
        assert_eq!(scene.committed(2).await, Some(300));
        assert!(consumer.counters().failures > 0);
    }
}

#[tokio::test]
async fn an_unreachable_cluster_and_a_leaderless_topic_say_so_and_then_recover() {
    let unreachable = async {
        let scene = Scene::new(1).await;
        scene.fill(0..1, 0).await;
        scene.proxy.set_mode(Mode::Refuse);
        let mut records = scene.loner().build().unwrap().records();
        let error = next_error(&mut records).await;
        assert!(error.to_string().starts_with("the cluster is unavailable: "), "{error}");
        assert!(error.to_string().contains(&scene.proxy.address()), "{error}");
        scene.proxy.set_mode(Mode::Pass);
        expect(&mut records, [0]).await;
    };
    let leaderless = async {
        let scene = Scene::new(1).await;
        scene.fill(0..1, 0).await;
        scene.proxy.on_response(|key, version, body| match key {
            ApiKey::METADATA => Verdict::Replace(edited(body, version, |response: &mut MetadataResponse| {
                (response.topics[0].error_code, response.topics[0].partitions) =
                    (ErrorCode::LEADER_NOT_AVAILABLE, Vec::new());
            })),
            _ => Verdict::Pass,
        });
        let mut records = scene.loner().build().unwrap().records();
        let error = next_error(&mut records).await;
        assert!(error.to_string().starts_with(&format!("topic {:?} is unavailable: ", scene.topic)), "{error}");
        scene.proxy.on_response(|_, _, _| Verdict::Pass);
        expect(&mut records, [0]).await;
    };
    tokio::join!(unreachable, leaderless);
}

#[tokio::test]
async fn a_silent_broker_says_so() {
    let mut scene = Scene::new(1).await;
    scene.fill(0..1, 0).await;
    scene.proxied = scene.proxy.builder().request_timeout(Duration::from_secs(1)).build().await.unwrap();
    let mut records = scene.loner().build().unwrap().records();
    // On a busy machine so short a timeout can pass with nothing wrong.
    within(async { while records.next().await.unwrap().is_err() {} }).await;
    scene.proxy.set_mode(Mode::Hang);
    let error = next_error(&mut records).await;
    assert!(matches!(error, ConsumeError::Unavailable { cause: RequestError::TimedOut { .. }, .. }), "{error}");
}

/// On one thread, a `Drop` that waited for the consumer's task would never return.
#[tokio::test(flavor = "current_thread")]
async fn with_the_broker_gone_drop_does_not_wait_and_close_keeps_its_deadline() {
    let scene = Scene::new(2).await;
    scene.fill(0..1, 0).await;
    let consumer = |index| scene.member().assign([scene.partition(index)]).close_timeout(Duration::from_millis(200));
    let [dropped, closed] = [0, 1].map(|index| consumer(index).build().unwrap());
    for consumer in [&dropped, &closed] {
        next(&mut consumer.records()).await.commit();
    }
    scene.proxy.set_mode(Mode::Hang);
    drop(dropped);
    // Had it waited for the request to time out, that would be named as the cause.
    assert!(matches!(within(closed.close()).await, Err(CommitError::TimedOut { last_error: None, .. })));
}
