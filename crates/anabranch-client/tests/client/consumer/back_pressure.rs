//! Readers that stall, pause or crawl, and the memory limit.

use std::time::Duration;

use anabranch_client::Compression;
use anabranch_client::consumer::{Assignor, Position};
use anabranch_protocol::ApiKey;
use futures_util::future::join_all;

use super::{Scene, assert_ended, await_buffers, expect, expect_each, next, offset_of, open, until, write};

impl Scene {
    async fn log_bytes(&self) -> u64 {
        let logs = join_all((0..self.partitions).map(|index| self.cluster.stored_batches(&self.topic, index))).await;
        logs.iter().flatten().map(|batch| batch.bytes().len() as u64).sum()
    }

    /// A broker may end each partition of a response with part of a batch, which comes again.
    async fn assert_downloaded_once(&self) {
        let (downloaded, log_bytes) = (self.proxy.bytes_from_broker(), self.log_bytes().await);
        assert!(downloaded < log_bytes * 5 / 4, "{downloaded} bytes for a log of {log_bytes}");
    }
}

#[tokio::test]
async fn a_stalled_partition_holds_up_nothing_and_is_downloaded_once() {
    let scene = Scene::new(3).await;
    scene.fill(0..1000, 1000).await;
    let builder = scene.member().set("max.partition.fetch.bytes", "200000").unwrap();
    let consumer = builder.set("partition.queue.bytes", "50000").unwrap().build().unwrap();
    let mut streams = open(&mut consumer.partitions(), 3).await;
    expect(&mut streams[0], 0..1).await;

    for stream in &mut streams[1..] {
        expect(stream, 0..999).await;
        next(stream).await.commit();
    }
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed(2).await, Some(1000));
    scene.await_requests(ApiKey::HEARTBEAT, 3).await;
    let stalled = consumer.assignment()[0].buffered_bytes;
    assert!((50_000..260_000).contains(&stalled), "{stalled} bytes are not a full queue and one fetch");

    expect(&mut streams[0], 1..1000).await;
    assert_eq!((consumer.counters().dropped_bytes, consumer.counters().rebalances), (0, 1));
    scene.assert_downloaded_once().await;
}

#[tokio::test]
async fn at_the_limit_stalled_partitions_give_way_and_lose_nothing() {
    const LIMIT: usize = 1 << 20;
    let scene = Scene::new(8).await;
    scene.fill(0..400, 1000).await;
    let consumer = scene.loner().memory_bytes_max(LIMIT).stop_at(Position::End).build().unwrap();
    let mut streams = open(&mut consumer.partitions(), 8).await;
    // Each in turn is read until it has been fetched with the limit in sight, and is then left with its spillover.
    for stream in &mut streams {
        expect(stream, 0..200).await;
    }
    assert!(consumer.counters().dropped_bytes > 0);
    for stream in &mut streams {
        expect(stream, 200..400).await;
        assert_ended(stream).await;
    }
    assert!(consumer.counters().memory_bytes_peak <= LIMIT, "{:?}", consumer.counters());
    until(|| consumer.counters().memory_bytes == 0).await;
}

#[tokio::test]
async fn a_batch_above_the_limit_gets_through() {
    let scene = Scene::new(2).await;
    scene.fill(0..2, 300_000).await;
    scene.fill_with(scene.direct.producer().compression(Compression::Zstd), 2..4, 300_000).await;
    expect_each(&mut scene.loner().memory_bytes_max(64 << 10).build().unwrap().records(), 2, 0..4).await;
}

#[tokio::test]
async fn slow_readers_of_compressible_data_stay_within_the_limit() {
    const LIMIT: usize = 4 << 20;
    let scene = Scene::new(40).await;
    let producer = scene.direct.producer().compression(Compression::Zstd).batch_bytes_max(900_000);
    scene.fill_with(producer.linger(Duration::from_secs(60)), 0..16, 50_000).await;
    let consumer = scene.loner().memory_bytes_max(LIMIT).build().unwrap();
    let mut streams = open(&mut consumer.partitions(), 40).await;
    for offsets in [0..1, 1..2, 2..16] {
        for stream in &mut streams {
            expect(stream, offsets.clone()).await;
        }
    }
    let counters = consumer.counters();
    assert!(counters.fetched_bytes < 1 << 20, "32 MB are meant to come in a few bytes: {counters:?}");
    assert!((800_000..=LIMIT).contains(&counters.memory_bytes_peak), "{counters:?}");
}

#[tokio::test]
async fn pausing_keeps_what_was_fetched_and_delivers_none_of_it() {
    let scene = Scene::new(10).await;
    scene.fill(0..200, 1000).await;
    let consumer = scene.loner().build().unwrap();
    await_buffers(&consumer, 10).await;
    let (mut records, mut random, mut due) = (consumer.records(), fastrand::Rng::with_seed(1), [0; 10]);
    while let Some(open) = random.choice((0..10).filter(|&index| due[index] < 200).collect::<Vec<_>>()) {
        (0..10).for_each(|index| consumer.pause(&scene.partition(index)).unwrap());
        consumer.resume(&scene.partition(open as i32)).unwrap();
        let record = next(&mut records).await;
        assert_eq!((record.partition() as usize, offset_of(&record)), (open, due[open]));
        due[open] += 1;
    }
    scene.assert_downloaded_once().await;
}

#[tokio::test]
async fn resuming_what_is_not_paused_rewinds_nothing_even_when_a_topic_is_added() {
    let scene = Scene::new(1).await;
    scene.fill(0..1000, 0).await;
    let (other, partition) = (scene.cluster.topic(1).await, scene.partition(0));
    let consumer = scene.member().assignors([Assignor::CooperativeSticky]).build().unwrap();
    let mut records = consumer.records();
    for start in (0..1000).step_by(10) {
        expect(&mut records, start..start + 10).await;
        match start {
            20 => consumer.pause(&partition).unwrap(),
            500 => {
                consumer.subscribe([&scene.topic, &other]).await.unwrap();
                until(|| consumer.assignment().len() == 2).await;
            }
            _ => {}
        }
        consumer.resume(&partition).unwrap();
    }
    write(scene.direct.producer(), &other, 1, 0..1, 0).await;
    assert_eq!(next(&mut records).await.topic(), other);
}
