//! What is committed, and when.

use std::time::Duration;

use anabranch_client::consumer::{CommitError, Position, Revocation};
use anabranch_client::{ErrorCode, Offset};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::OffsetCommitResponse;

use super::{Scene, assert_ended, expect, next};
use crate::harness::within;
use crate::proxy::{Verdict, edited};

impl Scene {
    /// Answers the next commits with these codes.
    fn refuse_commits(&self, codes: impl IntoIterator<Item = ErrorCode, IntoIter: Send + 'static>) {
        let mut codes = codes.into_iter();
        self.proxy.on_response(move |key, version, body| match (key == ApiKey::OFFSET_COMMIT).then(|| codes.next()) {
            Some(Some(code)) => Verdict::Replace(edited(body, version, |response: &mut OffsetCommitResponse| {
                response.topics[0].partitions[0].error_code = code;
            })),
            _ => Verdict::Pass,
        });
    }
}

#[tokio::test]
async fn stopping_ends_the_streams_commits_and_leaves() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..30, 0).await;
        let admin = scene.direct.admin();
        let consumer = scene.member().build().unwrap();
        let mut records = consumer.records();
        expect(&mut records, 0..9).await;
        next(&mut records).await.commit();
        expect(&mut records, 10..15).await;
        within(consumer.close()).await.unwrap();
        assert_ended(&mut records).await;
        assert_eq!(scene.committed(0).await, Some(10));
        assert_eq!(admin.describe_group(&scene.group).await.unwrap().members, []);
        assert_eq!(consumer.commit().await, Err(CommitError::Stopped));

        // Dropping does the same in the background.
        let mut records = scene.member().build().unwrap().records();
        expect(&mut records, 10..19).await;
        next(&mut records).await.commit_handle().commit();
        drop(records);
        scene.await_committed(0, 20).await;
        scene.await_empty_group().await;
    }
}

#[tokio::test]
async fn marks_are_committed_by_count_or_by_time() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..30, 0).await;
        let consumer = scene.member().commit_after(10).build().unwrap();
        let mut records = consumer.records();
        for _ in 0..9 {
            next(&mut records).await.commit();
        }
        scene.await_requests(scene.heartbeat_key(), 2).await;
        assert_eq!(scene.proxy.requests(ApiKey::OFFSET_COMMIT), 0);
        next(&mut records).await.commit();
        scene.await_committed(0, 10).await;
        consumer.close().await.unwrap();

        let mut records = scene.member().commit_interval(Duration::from_millis(50)).build().unwrap().records();
        next(&mut records).await.commit();
        scene.await_committed(0, 11).await;
    }
}

#[tokio::test]
async fn auto_commit_never_covers_the_record_that_is_being_worked_on() {
    let scene = Scene::new(1).await;
    scene.fill(0..30, 0).await;
    let consumer = scene.member().auto_commit(true).build().unwrap();
    let mut records = consumer.records();
    expect(&mut records, 0..10).await;
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(9));
    // As when the work on that record fails, and the application returns early.
    drop(records);
    consumer.close().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(9));
}

#[tokio::test]
async fn a_mark_from_before_a_seek_does_not_undo_it() {
    let scene = Scene::new(1).await;
    scene.fill(0..30, 0).await;
    let consumer = scene.member().build().unwrap();
    let mut records = consumer.records();
    expect(&mut records, 0..20).await;
    let stale = next(&mut records).await;
    consumer.seek(&scene.partition(0), Position::Offset(Offset(5))).await.unwrap();
    next(&mut records).await.commit();
    stale.commit();
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(6));
}

#[tokio::test]
async fn a_commit_is_retried_unless_waiting_cannot_help() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..2, 0).await;
        let consumer = scene.member().build().unwrap();
        let mut records = consumer.records();
        next(&mut records).await.commit();
        let rebalances = consumer.counters().rebalances;
        scene.refuse_commits([
            ErrorCode::REBALANCE_IN_PROGRESS,
            ErrorCode::STALE_MEMBER_EPOCH,
            ErrorCode::NOT_COORDINATOR,
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ]);
        within(consumer.commit()).await.unwrap();
        assert_eq!((scene.proxy.requests(ApiKey::OFFSET_COMMIT), consumer.counters().rebalances), (5, rebalances));

        next(&mut records).await.commit();
        scene.refuse_commits(std::iter::repeat(ErrorCode::GROUP_AUTHORIZATION_FAILED));
        for outcome in [within(consumer.commit()).await, within(consumer.close()).await] {
            let Err(CommitError::Refused(cause)) = outcome else { panic!("{outcome:?}") };
            assert_eq!(cause.code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
        }
        assert_eq!(scene.loner().build().unwrap().commit().await, Err(CommitError::NoGroup));
    }
}

#[tokio::test]
async fn a_mark_after_an_eager_revocation_is_reported_and_not_committed() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..1, 0).await;
        let consumer = scene.member().revocation(Revocation::Eager).build().unwrap();
        let record = next(&mut consumer.records()).await;
        consumer.subscribe([""; 0]).await.unwrap();
        scene.await_empty_group().await;
        record.commit();
        let error = consumer.commit().await.unwrap_err();
        assert!(
            matches!(&error, CommitError::Revoked { partition, .. } if *partition == scene.partition(0)),
            "{error:?}"
        );
        assert_eq!(scene.committed(0).await, None);
    }
}
