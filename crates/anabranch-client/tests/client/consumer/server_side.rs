//! What only a group of KIP-848 has.

use std::time::Duration;

use anabranch_client::consumer::{Assignor, ConsumeError, GroupProtocol, Position, Revocation};
use anabranch_client::{ErrorCode, RequestError};
use anabranch_protocol::ApiKey;

use super::{Scene, assert_ended, await_shares, expect, expect_each, next, next_error, owned, until};

async fn scene(partitions: i32) -> Scene {
    Scene::under(GroupProtocol::Consumer, partitions).await
}

fn cause(error: ConsumeError) -> RequestError {
    let ConsumeError::Unavailable { cause, .. } = error else { panic!("{error}") };
    cause
}

#[tokio::test]
async fn the_group_is_listed_and_described_with_the_assignor_that_was_asked_for() {
    let scene = scene(2).await;
    let member = scene.member().remote_assignor("range").instance_id("a").build().unwrap();
    await_shares(&[&member], 2).await;
    let admin = scene.direct.admin();
    let info = admin.describe_group(&scene.group).await.unwrap();
    assert_eq!((&*info.group_type, &*info.assignor, info.members.len()), ("consumer", "range", 1));
    assert_eq!(info.members[0].instance_id.as_deref(), Some("a"));
    assert_eq!(info.members[0].assignment, Some(owned(&member)));
    let listed = admin.list_groups().await.unwrap().into_iter().find(|group| group.id == scene.group);
    assert_eq!(listed.unwrap().group_type.as_deref(), Some("consumer"));
}

#[tokio::test]
async fn what_the_protocol_or_the_broker_lacks_is_said() {
    let mut scene = scene(1).await;
    let error = scene.member().assignors([Assignor::Range]).build().unwrap_err();
    assert!(error.to_string().contains("needs group.protocol=classic"), "{error}");
    let mut records = scene.member().remote_assignor("fair").build().unwrap().records();
    assert_eq!(cause(next_error(&mut records).await).code(), Some(ErrorCode::UNSUPPORTED_ASSIGNOR));

    scene.proxy.cap_versions(&[(ApiKey::CONSUMER_GROUP_HEARTBEAT, -1)]);
    scene.proxied = scene.proxy.client().await;
    let cause = cause(next_error(&mut scene.member().build().unwrap().records()).await);
    assert!(matches!(cause, RequestError::Unsupported { api: "ConsumerGroupHeartbeat", .. }), "{cause}");
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_its_double_waits_for_it() {
    let scene = scene(2).await;
    let member = |instance: &str| scene.member().instance_id(instance).build().unwrap();
    let (first, other) = (member("a"), member("b"));
    await_shares(&[&first, &other], 1).await;
    let (share, rebalances) = (owned(&first), other.counters().rebalances);

    let double = member("a");
    let refusal = cause(next_error(&mut double.records()).await);
    assert_eq!((refusal.code(), owned(&first)), (Some(ErrorCode::UNRELEASED_INSTANCE_ID), share.clone()));
    first.close().await.unwrap();
    until(|| owned(&double) == share).await;
    scene.await_requests(ApiKey::CONSUMER_GROUP_HEARTBEAT, 4).await;
    assert_eq!(other.counters().rebalances, rebalances);
}

/// Its first assignment is empty, and looks like any other.
#[tokio::test]
async fn a_member_with_a_stop_waits_for_the_partitions_that_another_has_yet_to_release() {
    let scene = scene(2).await;
    scene.fill(0..5, 0).await;
    let slow = scene.member().revocation(Revocation::Graceful(Duration::from_secs(100))).build().unwrap();
    let mut readers = [slow.records(), slow.records()];
    let in_hand = [next(&mut readers[0]).await, next(&mut readers[1]).await];

    let mut records = scene.member().stop_at(Position::End).build().unwrap().records();
    until(|| owned(&slow).len() == 1).await;
    scene.await_requests(ApiKey::CONSUMER_GROUP_DESCRIBE, 3).await;
    super::assert_nothing_waits(&mut records);
    drop((in_hand, readers));
    expect_each(&mut records, 1, 0..5).await;
    assert_ended(&mut records).await;
}

#[tokio::test]
async fn a_live_group_moves_to_this_protocol_member_by_member() {
    let scene = scene(2).await;
    scene.fill(0..5, 0).await;
    let old = scene.member().protocol(GroupProtocol::Classic).assignors([Assignor::Range]).build().unwrap();
    await_shares(&[&old], 2).await;
    let new = scene.member().build().unwrap();
    await_shares(&[&old, &new], 1).await;
    let mut records = old.records();
    expect(&mut records, 0..4).await;
    let (last, other) = (next(&mut records).await, owned(&new));
    last.commit();
    old.close().await.unwrap();
    await_shares(&[&new], 2).await;
    assert_eq!(next(&mut new.records()).await.topic_partition(), &other[0]);
    assert_eq!(scene.committed(last.partition()).await, Some(5));
}
