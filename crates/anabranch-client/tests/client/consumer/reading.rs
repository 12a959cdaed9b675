//! Streams, positions and records, with no group and no fault.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::consumer::{BuildError, ConsumeError, Position, Reset, SubscribeError};
use anabranch_client::{Compression, ErrorCode, Header, Json, Offset, producer};
use anabranch_protocol::batch::Batches;
use anabranch_protocol::messages::FetchResponse;
use anabranch_protocol::{ApiKey, Message};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Scene, assert_ended, await_buffers, expect, expect_each, hasty, next, next_error, offset_of, open, until};
use crate::harness::within;
use crate::proxy::Verdict;

#[tokio::test]
async fn every_field_comes_back_under_every_codec() {
    let scene = Scene::new(1).await;
    let mut records = scene.loner().build().unwrap().records();
    let headers = [Header::new("a", "1"), Header::from_parts("a".into(), None)];
    let codecs = [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for (round, codec) in (0..).zip(codecs) {
        let producer = scene.direct.producer().compression(codec).build().unwrap();
        let to = || producer::Record::to(&scene.topic);
        let long = "v".repeat(1000);
        drop(producer.send(to().key("k").value(&long).timestamp(now).headers(headers.clone())).await.unwrap());
        drop(producer.send(to().key("")).await.unwrap());
        drop(producer.send(to().value("")).await.unwrap());

        let full = next(&mut records).await;
        assert_eq!((full.topic(), full.partition(), full.offset()), (&*scene.topic, 0, Offset(round * 3)));
        assert_eq!((full.key(), full.value()), (Some(&b"k"[..]), Some(long.as_bytes())));
        assert_eq!((full.timestamp(), full.is_append_time()), (now, false));
        assert_eq!(full.headers().collect::<Vec<_>>(), headers);
        let (tombstone, keyless) = (next(&mut records).await, next(&mut records).await);
        assert_eq!((tombstone.key(), tombstone.value()), (Some(&[][..]), None));
        assert_eq!((keyless.key(), keyless.value()), (None, Some(&[][..])));
    }
}

#[tokio::test]
async fn a_record_that_does_not_decode_fails_alone() {
    let scene = Scene::new(1).await;
    let producer = scene.direct.producer().build().unwrap();
    for value in ["[1]", "[oops", "[3]"] {
        drop(producer.send(producer::Record::to(&scene.topic).key("k").value(value)).await.unwrap());
    }
    let mut records = scene.loner().build().unwrap().records();
    assert_eq!(next(&mut records).await.value_as::<Json<Vec<u8>>>().unwrap(), Json(vec![1]));
    let bad = next(&mut records).await;
    let error = bad.value_as::<Json<Vec<u8>>>().unwrap_err();
    assert!(error.to_string().starts_with(&format!("cannot decode the value at offset 1 of {}-0", scene.topic)));
    assert_eq!(bad.key_as::<String>().unwrap(), "k");
    assert_eq!(next(&mut records).await.value_as::<Json<Vec<u8>>>().unwrap(), Json(vec![3]));
}

#[tokio::test]
async fn a_seek_discards_what_was_buffered() {
    let scene = Scene::new(1).await;
    scene.fill(0..100, 0).await;
    let (consumer, partition) = (scene.loner().build().unwrap(), scene.partition(0));
    let mut records = consumer.records();
    expect(&mut records, 0..10).await;
    assert_eq!(consumer.assignment()[0].lag(), Some(90));
    for (position, offset) in [(Position::Offset(Offset(50)), 50), (Position::Start, 0)] {
        consumer.seek(&partition, position).await.unwrap();
        expect(&mut records, offset..offset + 10).await;
    }
    consumer.seek(&partition, Position::End).await.unwrap();
    until(|| consumer.assignment()[0].position == Some(Offset(100))).await;
    scene.fill(100..101, 0).await;
    expect(&mut records, [100]).await;
    assert_eq!(consumer.seek(&scene.partition(1), Position::Start).await.unwrap_err().partition, scene.partition(1));
}

#[tokio::test]
async fn a_range_of_times_or_offsets_is_read_and_then_the_stream_ends() {
    let scene = Scene::new(2).await;
    let producer = scene.direct.producer().build().unwrap();
    let hours_ago = {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        move |hours: i64| now - hours * 3_600_000
    };
    for offset in 0..10 {
        let record = producer::Record::to(&scene.topic).partition(0).value(offset.to_string());
        drop(producer.send(record.timestamp(hours_ago(10 - offset))).await.unwrap());
    }
    producer.flush().await.unwrap();

    let (at, time) = (|offset| Position::Offset(Offset(offset)), |hours| Position::Time(hours_ago(hours)));
    for (start, stop, offsets) in [(time(7), time(3), 3..7), (time(0), Position::End, 0..0)] {
        let mut records = scene.loner().start_at(start).stop_at(stop).build().unwrap().records();
        expect(&mut records, offsets).await;
        assert_ended(&mut records).await;
    }
    let consumer = scene.loner().assign([scene.partition(0)]).start_at(at(2)).stop_at(at(4)).build().unwrap();
    let mut records = open(&mut consumer.partitions(), 1).await.remove(0);
    expect(&mut records, 2..4).await;
    assert_ended(&mut records).await;

    let recent = scene.loner().reset(Reset::Ago(Duration::from_secs(9000))).build().unwrap();
    expect(&mut recent.records(), 8..10).await;
}

#[tokio::test]
async fn the_reset_policy_decides_where_an_offset_is_missing() {
    let scene = Scene::new(1).await;
    scene.fill(0..10, 0).await;
    let partition = scene.partition(0);
    scene.direct.admin().delete_records(&partition, Offset(4)).await.unwrap();
    let trimmed = || scene.loner().start_at(Position::Offset(Offset(1)));

    let earliest = trimmed().build().unwrap();
    expect(&mut earliest.records(), 4..10).await;
    assert_eq!(earliest.counters().resets, 1);

    let latest = trimmed().reset(Reset::Latest).build().unwrap();
    until(|| latest.assignment().first().is_some_and(|status| status.position == Some(Offset(10)))).await;

    let failing = trimmed().reset(Reset::Fail).build().unwrap();
    let mut records = failing.records();
    let error = next_error(&mut records).await;
    assert!(matches!(error, ConsumeError::OffsetOutOfRange { offset: Offset(1), .. }), "{error}");
    failing.seek(&partition, Position::Offset(Offset(8))).await.unwrap();
    expect(&mut records, 8..10).await;

    let mut records = scene.member().reset(Reset::Fail).build().unwrap().records();
    let error = next_error(&mut records).await;
    assert!(matches!(&error, ConsumeError::NoOffset { partition: halted, .. } if *halted == partition), "{error}");
}

#[tokio::test]
async fn each_arrival_at_the_end_is_reported() {
    let scene = Scene::new(1).await;
    let mut chunks = scene.loner().report_ends(true).build().unwrap().chunks();
    for (len, next_offset) in [(0, 0), (1, 1), (1, 2)] {
        scene.fill(next_offset - len..next_offset, 0).await;
        let chunk = within(chunks.next()).await.unwrap().unwrap();
        assert_eq!((chunk.len() as i64, chunk.next_offset(), chunk.is_at_end()), (len, Offset(next_offset), true));
    }
}

#[tokio::test]
async fn raw_batches_are_those_of_the_log() {
    let scene = Scene::new(1).await;
    scene.fill_with(scene.direct.producer().compression(Compression::Lz4).batch_bytes_max(2000), 0..200, 100).await;
    let (mut batches, mut copied) = (scene.loner().stop_at(Position::End).build().unwrap().batches(), Vec::new());
    while let Some(raw) = within(batches.next()).await {
        copied.extend(Batches::new(raw.unwrap().bytes().clone()).map(|batch| batch.unwrap().into_bytes()));
    }
    let stored = scene.cluster.stored_batches(&scene.topic, 0).await;
    assert!(stored.len() > 1 && stored.iter().map(|batch| batch.bytes()).eq(&copied));
}

#[tokio::test]
async fn assigning_by_hand_ends_the_streams_of_what_is_left_out() {
    let scene = Scene::new(2).await;
    scene.fill(0..100, 0).await;
    let consumer = scene.member().assign([scene.partition(0), scene.partition(1)]).build().unwrap();
    let mut partitions = consumer.partitions();
    let mut streams = open(&mut partitions, 2).await;
    expect(&mut streams[0], 0..10).await;
    expect(&mut streams[1], 0..19).await;
    next(&mut streams[1]).await.commit();

    consumer.assign([scene.partition(0)]).await.unwrap();
    assert_ended(&mut streams[1]).await;
    expect(&mut streams[0], 10..100).await;
    consumer.assign([scene.partition(0), scene.partition(1)]).await.unwrap();
    expect(&mut open(&mut partitions, 1).await[0], 20..100).await;
    assert_ended(&mut streams[1]).await;

    // A partition that comes and goes before its stream is opened yields none.
    consumer.assign([]).await.unwrap();
    consumer.assign([scene.partition(0)]).await.unwrap();
    consumer.assign_at([(scene.partition(1), Position::Offset(Offset(90)))]).await.unwrap();
    let last = next(&mut open(&mut partitions, 1).await[0]).await;
    assert_eq!((last.partition(), offset_of(&last)), (1, 90));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn readers_compete_and_each_record_goes_to_one() {
    let scene = Scene::new(4).await;
    scene.fill(0..1000, 200).await;
    let consumer = scene.loner().stop_at(Position::End).build().unwrap();
    await_buffers(&consumer, 4).await;
    let (seen, start) = (Arc::new(Mutex::new(BTreeSet::new())), Arc::new(tokio::sync::Barrier::new(3)));
    let readers = (0..3).map(|_| {
        let (mut records, seen, start) = (consumer.records(), seen.clone(), start.clone());
        tokio::spawn(async move {
            let mut item = records.next().await;
            start.wait().await;
            while let Some(record) = item.map(Result::unwrap) {
                assert!(seen.lock().insert((record.partition(), offset_of(&record))));
                item = records.next().await;
            }
        })
    });
    within(join_all(readers)).await.into_iter().for_each(Result::unwrap);
    assert_eq!((seen.lock().len(), consumer.counters().records), (4000, 4000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cancelled_reads_and_dropped_streams_lose_nothing() {
    let scene = Scene::new(2).await;
    let consumer = scene.loner().build().unwrap();
    let trickle = async {
        for start in (0..1000).step_by(50) {
            scene.fill(start..start + 50, 0).await;
        }
    };
    let read = async {
        let (mut records, mut random, mut due) = (consumer.records(), fastrand::Rng::with_seed(1), [0, 0]);
        let mut cancelled = 0;
        while due != [1000, 1000] || cancelled < 2000 {
            tokio::select! {
                item = records.next() => {
                    let record = item.unwrap().unwrap();
                    assert_eq!(offset_of(&record), due[record.partition() as usize]);
                    due[record.partition() as usize] += 1;
                }
                () = async { for _ in 0..random.u8(..3) { tokio::task::yield_now().await } } => cancelled += 1,
            }
            match random.u8(..100) {
                0 => tokio::time::sleep(Duration::from_millis(2)).await,
                1..10 => records = consumer.records(),
                _ => {}
            }
        }
        records
    };
    let ((), mut records) = within(async { tokio::join!(trickle, read) }).await;
    // Nothing but a wake-up can now end the wait.
    tokio::join!(expect_each(&mut records, 2, 1000..1001), scene.fill(1000..1001, 0));
}

#[tokio::test]
async fn an_idle_session_names_no_partition_and_a_lost_one_is_replaced() {
    let scene = Scene::new(5).await;
    scene.fill(0..1, 0).await;
    let is_lost = Arc::new(Mutex::new(false));
    let noted = is_lost.clone();
    scene.proxy.on_response(move |key, version, body| {
        let is_idle = || FetchResponse::decode(body, version).unwrap().responses.is_empty();
        if key != ApiKey::FETCH || !is_idle() || std::mem::replace(&mut noted.lock(), true) {
            return Verdict::Pass;
        }
        let lost = FetchResponse { error_code: ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() };
        Verdict::Replace(lost.encode(version).unwrap())
    });
    let mut records = scene.loner().build().unwrap().records();
    expect_each(&mut records, 5, 0..1).await;
    until(|| *is_lost.lock()).await;
    scene.fill(1..2, 0).await;
    expect_each(&mut records, 5, 1..2).await;
}

#[tokio::test]
async fn the_versions_of_kafka_2_1_are_enough() {
    let mut scene = Scene::new(2).await;
    scene.proxy.cap_versions(&[
        (ApiKey::FETCH, 10),
        (ApiKey::LIST_OFFSETS, 4),
        (ApiKey::METADATA, 7),
        (ApiKey::OFFSET_COMMIT, 6),
        (ApiKey::OFFSET_FETCH, 5),
        (ApiKey::FIND_COORDINATOR, 2),
        (ApiKey::JOIN_GROUP, 3),
        (ApiKey::HEARTBEAT, 2),
        (ApiKey::LEAVE_GROUP, 2),
        (ApiKey::SYNC_GROUP, 2),
        (ApiKey::OFFSET_FOR_LEADER_EPOCH, 2),
    ]);
    scene.proxied = hasty(&scene.proxy).await;
    for offsets in [0..5, 5..10] {
        scene.fill(offsets.clone(), 0).await;
        let consumer = scene.member().auto_commit(true).stop_at(Position::End).build().unwrap();
        let mut records = consumer.records();
        expect_each(&mut records, 2, offsets).await;
        assert_ended(&mut records).await;
        scene.await_requests(ApiKey::HEARTBEAT, 2).await;
        consumer.close().await.unwrap();
    }
    let mut records = scene.member().instance_id("a").build().unwrap().records();
    assert!(next_error(&mut records).await.to_string().contains("does not support JoinGroup"));
}

#[tokio::test]
async fn a_bad_subscription_is_refused_and_the_old_one_stays() {
    let scene = Scene::new(1).await;
    let consumer = scene.loner().build().unwrap();
    let invalid = consumer.subscribe(["a b"]).await.unwrap_err();
    assert!(matches!(&invalid, SubscribeError::InvalidName { name, .. } if name == "a b"), "{invalid}");
    assert_eq!(scene.loner().subscribe(["a b"]).build().unwrap_err(), BuildError::Subscription(invalid));
    scene.fill(0..1, 0).await;
    expect(&mut consumer.records(), [0]).await;
    consumer.close().await.unwrap();
    assert_eq!(consumer.subscribe(["a"]).await, Err(SubscribeError::Stopped));
}
