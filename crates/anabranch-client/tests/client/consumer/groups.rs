//! Members that come and go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::ErrorCode;
use anabranch_client::consumer::{
    Assignor, CommitError, ConsumeError, Consumer, ConsumerBuilder, GroupProtocol, Revocation,
};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::{ConsumerGroupHeartbeatResponse, HeartbeatResponse};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::{
    Scene, assert_ended, await_buffers, await_shares, expect, next, next_error, offset_of, open, owned, until,
};
use crate::harness::within;
use crate::proxy::{Mode, Verdict, edited};

const PATIENT: Revocation = Revocation::Graceful(Duration::from_secs(100));

/// The offsets that all members have processed, by partition, and the partitions that one of them is working on.
#[derive(Default)]
struct Ledger {
    processed: [Vec<i64>; 4],
    in_work: BTreeSet<i32>,
}

/// Takes a moment over each record and then commits it, until the consumer stops.
fn work(consumer: &Consumer, ledger: &Arc<Mutex<Ledger>>) -> JoinHandle<()> {
    let (mut records, consumer, ledger) = (consumer.records(), consumer.clone(), ledger.clone());
    tokio::spawn(async move {
        while let Some(record) = records.next().await.map(Result::unwrap) {
            assert!(ledger.lock().in_work.insert(record.partition()), "two owners overlap");
            tokio::time::sleep(Duration::from_millis(2)).await;
            ledger.lock().in_work.remove(&record.partition());
            ledger.lock().processed[record.partition() as usize].push(offset_of(&record));
            record.commit();
            let outcome = consumer.commit().await;
            assert!(matches!(outcome, Ok(()) | Err(CommitError::Stopped)), "{outcome:?}");
        }
    })
}

/// One member stays while others come and go, and all work on a backlog that lasts. Returns what the first owned
/// throughout.
async fn churn(protocol: GroupProtocol, choose: fn(ConsumerBuilder) -> ConsumerBuilder, visits: i64) -> usize {
    let (scene, ledger) = (Scene::under(protocol, 4).await, Arc::<Mutex<Ledger>>::default());
    let member = || choose(scene.member()).revocation(PATIENT).build().expect("a consumer");
    let resident = member();
    let first_streams = open(&mut resident.partitions(), 4).await;
    let resident_work = work(&resident, &ledger);
    let processed = || ledger.lock().processed.iter().map(Vec::len).sum::<usize>();
    let mut written = 0;
    for _ in 0..visits {
        if written * 4 < processed() as i64 + 60 {
            scene.fill(written..written + 15, 0).await;
            written += 15;
        }
        let visitor = member();
        let visitor_work = work(&visitor, &ledger);
        await_shares(&[&resident, &visitor], 2).await;
        within(visitor.close()).await.expect("a last commit");
        visitor_work.await.expect("work without a fault");
        await_shares(&[&resident], 4).await;
    }
    until(|| processed() as i64 >= written * 4 || resident_work.is_finished()).await;
    let is_open = |mut stream: anabranch_client::consumer::Records| {
        futures_util::FutureExt::now_or_never(stream.next()).is_none()
    };
    let kept = first_streams.into_iter().map(is_open).filter(|&is_open| is_open).count();
    within(resident.close()).await.expect("a last commit");
    resident_work.await.expect("work without a fault");
    for index in 0..4 {
        assert_eq!(ledger.lock().processed[index], Vec::from_iter(0..written), "partition {index}");
        assert_eq!(scene.committed(index as i32).await, Some(written));
    }
    kept
}

#[tokio::test]
async fn range_members_process_each_record_once_and_never_overlap() {
    assert_eq!(churn(GroupProtocol::Classic, |member| member.assignors([Assignor::Range]), 2).await, 0);
}

#[tokio::test]
async fn round_robin_members_process_each_record_once_and_never_overlap() {
    assert_eq!(churn(GroupProtocol::Classic, |member| member.assignors([Assignor::RoundRobin]), 2).await, 0);
}

#[tokio::test]
async fn cooperative_members_that_commit_each_record_keep_their_partitions() {
    assert_eq!(churn(GroupProtocol::Classic, |member| member.assignors([Assignor::CooperativeSticky]), 10).await, 2);
}

#[tokio::test]
async fn members_that_the_coordinator_assigns_process_each_record_once_and_keep_their_partitions() {
    assert_eq!(churn(GroupProtocol::Consumer, |member| member.remote_assignor("range"), 1).await, 2);
    // It may take another two each time.
    churn(GroupProtocol::Consumer, |member| member.remote_assignor("uniform"), 4).await;
}

#[tokio::test]
async fn a_regained_partition_starts_at_its_committed_offset_whatever_was_buffered_or_paused() {
    let scene = Scene::new(2).await;
    scene.fill(0..500, 1000).await;
    let member = || scene.member().revocation(Revocation::Eager).set("partition.queue.bytes", "20000").unwrap();
    let slow = member().build().unwrap();
    let mut partitions = slow.partitions();
    for start in [0, 10] {
        let mut streams = open(&mut partitions, 2).await;
        for stream in &mut streams {
            expect(stream, start..start + 9).await;
            next(stream).await.commit();
            expect(stream, start + 10..start + 15).await;
        }
        slow.pause(&scene.partition(0)).unwrap();
        await_buffers(&slow, 2).await;

        let visitor = member().build().unwrap();
        await_shares(&[&slow, &visitor], 1).await;
        for stream in &mut streams {
            assert_ended(stream).await;
        }
        expect(&mut visitor.records(), start + 10..start + 20).await;
        visitor.close().await.unwrap();
        await_shares(&[&slow], 2).await;
    }
    for stream in &mut open(&mut partitions, 2).await {
        expect(stream, 20..500).await;
    }
}

#[tokio::test]
async fn a_graceful_revocation_waits_for_the_chunk_in_hand_and_its_commit() {
    for scene in Scene::under_each_protocol(2).await {
        scene.fill(0..200, 1000).await;
        let old = scene.member().revocation(PATIENT).build().unwrap();
        let mut readers = [old.chunks(), old.chunks()];
        let mut in_hand = Vec::new();
        for chunks in &mut readers {
            in_hand.push(within(chunks.next()).await.unwrap().unwrap());
        }
        let new = scene.member().build().unwrap();
        until(|| owned(&old).len() < 2).await;
        scene.await_requests(scene.heartbeat_key(), 5).await;
        assert_eq!(owned(&new), []);

        in_hand.iter().for_each(|chunk| chunk.commit());
        await_shares(&[&old, &new], 1).await;
        let moved = in_hand.iter().find(|chunk| owned(&new).contains(chunk.partition())).unwrap();
        assert_eq!(scene.committed(moved.partition().partition()).await, Some(moved.next_offset().0));
    }
}

#[tokio::test]
async fn a_graceful_revocation_gives_up_at_its_deadline() {
    for scene in Scene::under_each_protocol(2).await {
        scene.fill(0..1, 0).await;
        let old = scene.member().revocation(Revocation::Graceful(Duration::from_millis(100))).build().unwrap();
        let mut readers = [old.records(), old.records()];
        let in_hand = [next(&mut readers[0]).await, next(&mut readers[1]).await];
        await_shares(&[&old, &scene.member().build().unwrap()], 1).await;
        for record in in_hand {
            assert_eq!(scene.committed(record.partition()).await, None);
        }
    }
}

#[tokio::test]
async fn new_partitions_are_assigned() {
    for scene in Scene::under_each_protocol(1).await {
        let (member, loner) = (scene.member().build().unwrap(), scene.loner().build().unwrap());
        await_shares(&[&member], 1).await;
        scene.direct.admin().add_partitions(&scene.topic, 3).await.unwrap();
        await_shares(&[&member], 3).await;
        await_shares(&[&loner], 3).await;
    }
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_double() {
    let scene = Scene::new(2).await;
    let member = |instance: &str| scene.member().instance_id(instance).build().unwrap();
    let (leader, other) = (member("a"), member("b"));
    await_shares(&[&leader, &other], 1).await;
    scene.await_requests(ApiKey::HEARTBEAT, 4).await;
    let (share, rebalances) = (owned(&leader), other.counters().rebalances);

    leader.close().await.unwrap();
    let restarted = member("a");
    until(|| owned(&restarted) == share).await;

    let (mut records, double) = (restarted.records(), member("a"));
    let error = next_error(&mut records).await;
    assert!(matches!(&error, ConsumeError::Fenced { instance_id, .. } if instance_id == "a"), "{error:?}");
    assert_ended(&mut records).await;
    until(|| owned(&double) == share).await;
    scene.await_requests(ApiKey::HEARTBEAT, 4).await;
    assert_eq!(other.counters().rebalances, rebalances);
}

#[tokio::test]
async fn an_expelled_member_loses_its_partitions_and_its_marks_and_joins_again() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..10, 0).await;
        let builder = match scene.protocol {
            GroupProtocol::Classic => scene.member().assignors([Assignor::CooperativeSticky]),
            _ => scene.member(),
        };
        let consumer = builder.build().unwrap();
        let mut partitions = consumer.partitions();
        let mut before = open(&mut partitions, 1).await.remove(0);
        next(&mut before).await.commit();
        let (heartbeat, mut is_first) = (scene.heartbeat_key(), true);
        scene.proxy.on_response(move |key, version, body| match key {
            _ if key != heartbeat || !std::mem::take(&mut is_first) => Verdict::Pass,
            ApiKey::CONSUMER_GROUP_HEARTBEAT => {
                Verdict::Replace(edited(body, version, |it: &mut ConsumerGroupHeartbeatResponse| {
                    it.error_code = ErrorCode::FENCED_MEMBER_EPOCH;
                }))
            }
            _ => Verdict::Replace(edited(body, version, |it: &mut HeartbeatResponse| {
                it.error_code = ErrorCode::ILLEGAL_GENERATION;
            })),
        });
        expect(&mut open(&mut partitions, 1).await[0], 0..10).await;
        assert_ended(&mut before).await;
        let error = consumer.commit().await.unwrap_err();
        assert!(
            matches!(&error, CommitError::Revoked { partition, .. } if *partition == scene.partition(0)),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn a_member_that_is_cut_off_for_a_session_stops_delivering() {
    let cut_off = |scene: Scene| async move {
        scene.fill(0..10, 0).await;
        // The shortest session that a broker allows by default.
        let consumer = scene.member().session_timeout(Duration::from_secs(6)).build().unwrap();
        let mut stream = open(&mut consumer.partitions(), 1).await.remove(0);
        expect(&mut stream, 0..1).await;
        scene.proxy.set_mode(Mode::Hang);
        until(|| owned(&consumer).is_empty()).await;
        assert_ended(&mut stream).await;
    };
    futures_util::future::join_all(Scene::under_each_protocol(1).await.map(cut_off)).await;
}

/// Were it to trust its pending join, it would go on reading beside the next owner for `max.poll.interval.ms`.
#[tokio::test]
async fn a_cooperative_member_keeps_its_partitions_through_a_long_join_unless_it_is_cut_off() {
    const SESSION: Duration = Duration::from_secs(6);
    let (scene, elsewhere) = (Scene::new(2).await, Scene::new(1).await);
    scene.fill(0..10, 0).await;
    let member = || scene.member().assignors([Assignor::CooperativeSticky]).session_timeout(SESSION);
    let (resident, slow) = (member().build().unwrap(), member().revocation(PATIENT).build().unwrap());
    await_shares(&[&resident, &slow], 1).await;
    let mut stream = open(&mut resident.partitions(), 1).await.remove(0);

    // It does not join while it gives up a partition, and so the group holds the others' joins.
    let (in_hand, joins) = (next(&mut slow.records()).await, scene.proxy.requests(ApiKey::JOIN_GROUP));
    slow.subscribe([scene.cluster.topic(1).await]).await.unwrap();
    let _newcomer = member().build().unwrap();
    // The newcomer joins twice, first to learn its id.
    until(|| scene.proxy.requests(ApiKey::JOIN_GROUP) >= joins + 3).await;
    // The join has outlasted a session once a member that came later, and was cut off, has lost its own.
    let witness = elsewhere.member().session_timeout(SESSION).build().unwrap();
    await_shares(&[&witness], 1).await;
    elsewhere.proxy.set_mode(Mode::Hang);
    until(|| owned(&witness).is_empty()).await;
    expect(&mut stream, 0..1).await;

    scene.proxy.set_mode(Mode::Hang);
    until(|| owned(&resident).is_empty()).await;
    assert_ended(&mut stream).await;
    drop(in_hand);
}
