//! Logs with transactions, gaps, damage and lost records, which the proxy makes up from plain ones.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_client::consumer::{CommitError, ConsumeError, Isolation, Position, Reset};
use anabranch_client::{Compression, LeaderEpoch, Offset};
use anabranch_protocol::batch::{Batch, BatchBuilder, BatchMut, Batches};
use anabranch_protocol::messages::fetch_response::AbortedTransaction;
use anabranch_protocol::messages::{MetadataResponse, OffsetForLeaderEpochResponse};
use anabranch_protocol::{ApiKey, ProducerId};
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Scene, assert_ended, expect, next, next_error, open, until};
use crate::proxy::{Verdict, edited};

/// A batch that covers `offsets`, of which only the first `kept` have records.
fn batch(offsets: RangeInclusive<i64>, kept: usize) -> BatchMut {
    let mut builder = BatchBuilder::new();
    offsets.clone().take(kept).for_each(|offset| builder.push(0, None, Some(offset.to_string().as_bytes()), &[]));
    let mut batch = builder.finish(Compression::None, None).expect("a batch");
    batch.set_base_offset(Offset(*offsets.start())).set_last_offset_delta((offsets.end() - offsets.start()) as i32);
    batch
}

fn plain(offsets: RangeInclusive<i64>, kept: usize) -> Batch {
    batch(offsets, kept).freeze()
}

fn transactional(producer: i64, offsets: RangeInclusive<i64>) -> Batch {
    let mut batch = batch(offsets, usize::MAX);
    batch.set_producer(ProducerId(producer), 0, 0).set_transactional();
    batch.freeze()
}

fn marker(producer: i64, offset: i64) -> Batch {
    let mut batch = transactional(producer, offset..=offset).edit();
    batch.set_control();
    batch.freeze()
}

impl Scene {
    /// Serves `log` in place of the real one, `batches` at a time. `aborted` has a producer and offsets for each.
    async fn serve(&self, log: &[Batch], aborted: &[(i64, RangeInclusive<i64>)], batches: usize) {
        let (log, aborted) = (log.to_vec(), aborted.to_vec());
        self.on_fetched(move |part| {
            // Each real batch has one record, so the first tells which offset was asked for.
            let Some(first) = Batches::new(part.records.take().unwrap_or_default().into_bytes()).next() else { return };
            let from = first.expect("a sound batch").base_offset();
            let served = log.iter().filter(|batch| batch.last_offset() >= from).take(batches);
            part.records = Some(served.flat_map(|batch| batch.bytes().clone()).collect::<Bytes>().into());
            let listed = aborted.iter().filter(|(_, offsets)| *offsets.end() >= from.0).map(|(producer, offsets)| {
                AbortedTransaction { producer_id: ProducerId(*producer), first_offset: Offset(*offsets.start()) }
            });
            part.aborted_transactions = Some(listed.collect());
        });
    }

    /// Makes up a new leader for whom the old epoch ends at `end_offset`. Returns whether the consumer has asked that.
    ///
    /// The leader epoch is one higher until then. The broker would refuse fetches in that epoch, so it then goes
    /// unknown.
    fn change_leader(&self, end_offset: i64) -> Arc<Mutex<bool>> {
        let has_asked = Arc::new(Mutex::new(false));
        let asked = has_asked.clone();
        self.proxy.on_response(move |key, version, body| match key {
            ApiKey::METADATA => Verdict::Replace(edited(body, version, |response: &mut MetadataResponse| {
                let epoch = &mut response.topics[0].partitions[0].leader_epoch;
                *epoch = if *asked.lock() { LeaderEpoch::NONE } else { LeaderEpoch(epoch.0 + 1) };
            })),
            ApiKey::OFFSET_FOR_LEADER_EPOCH => {
                *asked.lock() = true;
                Verdict::Replace(edited(body, version, |response: &mut OffsetForLeaderEpochResponse| {
                    let end = &mut response.topics[0].partitions[0];
                    (end.error_code, end.end_offset) = (Default::default(), Offset(end_offset));
                }))
            }
            _ => Verdict::Pass,
        });
        has_asked
    }

    async fn fill_singly(&self, count: i64) {
        self.fill_with(self.direct.producer().batch_bytes_max(200), 0..count, 150).await;
        assert_eq!(self.cluster.stored_batches(&self.topic, 0).await.len() as i64, count);
    }
}

#[tokio::test]
async fn read_committed_hides_aborted_transactions_and_nobody_sees_markers() {
    let scene = Scene::new(1).await;
    scene.fill_singly(12).await;
    let log = [
        transactional(7, 0..=1),
        transactional(8, 2..=2),
        plain(3..=3, 1),
        transactional(7, 4..=4),
        marker(7, 5),
        marker(8, 6),
        transactional(7, 7..=7),
        marker(7, 8),
        transactional(8, 9..=10),
        marker(8, 11),
    ];
    for batches in [1, 3, 100] {
        scene.serve(&log, &[(7, 0..=5), (8, 9..=11)], batches).await;
        let cases = [
            (Isolation::ReadCommitted, 0, vec![2, 3, 7]),
            (Isolation::ReadCommitted, 4, vec![7]),
            (Isolation::ReadUncommitted, 1, vec![1, 2, 3, 4, 7, 9, 10]),
        ];
        for (isolation, start, offsets) in cases {
            let builder = scene.loner().isolation(isolation).start_at(Position::Offset(Offset(start)));
            let mut records = builder.stop_at(Position::End).build().unwrap().records();
            expect(&mut records, offsets).await;
            assert_ended(&mut records).await;
        }
    }
}

#[tokio::test]
async fn the_position_and_the_commit_move_past_gaps_and_lone_markers() {
    let scene = Scene::new(1).await;
    scene.fill_singly(14).await;
    let log = [plain(0..=4, 2), plain(5..=6, 0), marker(7, 7), plain(9..=11, 1), marker(7, 12), marker(8, 13)];
    scene.serve(&log, &[], 1).await;
    let consumer = scene.member().stop_at(Position::End).build().unwrap();
    let mut records = consumer.records();
    expect(&mut records, [0, 1]).await;
    next(&mut records).await.commit();
    assert_ended(&mut records).await;
    assert_eq!((consumer.assignment()[0].lag(), consumer.counters().fetches), (Some(0), 6));
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(14));
}

#[tokio::test]
async fn a_corrupt_batch_halts_its_own_partition_until_a_seek() {
    let scene = Scene::new(2).await;
    scene.fill_singly(10).await;
    // The checksum catches the first, and the second is no batch at all.
    for place in [100, 16] {
        scene.on_fetched(move |part| {
            let mut bytes = Vec::new();
            for batch in Batches::new(part.records.take().unwrap_or_default().into_bytes()).map(Result::unwrap) {
                let start = bytes.len();
                bytes.extend_from_slice(batch.bytes());
                bytes[start + place] ^= 4 * u8::from((part.partition_index, batch.base_offset().0) == (0, 3));
            }
            part.records = Some(Bytes::from(bytes).into());
        });
        let consumer = scene.loner().build().unwrap();
        let mut streams = open(&mut consumer.partitions(), 2).await;
        expect(&mut streams[0], 0..3).await;
        let error = next_error(&mut streams[0]).await;
        assert!(matches!(error, ConsumeError::Corrupt { offset: Offset(3), .. }), "{error}");
        expect(&mut streams[1], 0..10).await;
        consumer.seek(&scene.partition(0), Position::Offset(Offset(4))).await.unwrap();
        expect(&mut streams[0], 4..10).await;
    }
}

#[tokio::test]
async fn a_new_leader_that_lacks_what_was_read_is_found_out() {
    let scene = Scene::new(1).await;
    scene.fill(0..10, 0).await;
    for (reset, end_offset) in [(Reset::Earliest, 6), (Reset::Fail, 6), (Reset::Earliest, 10)] {
        let consumer = scene.loner().reset(reset).start_at(Position::Start).build().unwrap();
        let mut records = consumer.records();
        expect(&mut records, 0..10).await;
        let has_asked = scene.change_leader(end_offset);
        if end_offset == 10 {
            until(|| *has_asked.lock()).await;
            scene.fill(10..11, 0).await;
            expect(&mut records, [10]).await;
            continue;
        }
        let error = next_error(&mut records).await;
        assert!(
            matches!(&error, ConsumeError::Truncated { diverged_at: Offset(6), read_until: Offset(10), .. }),
            "{error:?}"
        );
        if reset == Reset::Fail {
            let error = next_error(&mut records).await;
            assert!(matches!(&error, ConsumeError::OffsetOutOfRange { offset: Offset(10), .. }), "{error:?}");
            assert_eq!(consumer.assignment()[0].position, None);
        } else {
            expect(&mut records, 6..10).await;
        }
        scene.proxy.on_response(|_, _, _| Verdict::Pass);
    }
}

#[tokio::test]
async fn a_commit_fails_if_a_truncation_has_voided_a_mark_made_before_or_after_it() {
    for is_marked_before in [true, false] {
        let scene = Scene::new(1).await;
        scene.fill(0..10, 0).await;
        let consumer = scene.member().build().unwrap();
        let mut records = consumer.records();
        expect(&mut records, 0..9).await;
        let last = next(&mut records).await;
        if is_marked_before {
            last.commit();
        }
        scene.change_leader(6);
        let error = next_error(&mut records).await;
        assert!(matches!(error, ConsumeError::Truncated { .. }), "{error}");
        if !is_marked_before {
            last.commit();
        }

        let error = consumer.commit().await.unwrap_err();
        assert!(matches!(&error, CommitError::Voided { partition, .. } if *partition == scene.partition(0)), "{error}");
        assert_eq!(scene.committed(0).await, None);
        next(&mut records).await.commit();
        consumer.commit().await.unwrap();
        assert_eq!(scene.committed(0).await, Some(7));
    }
}

#[tokio::test]
async fn the_leader_epochs_of_a_broker_before_2_4_are_not_believed() {
    let mut scene = Scene::new(1).await;
    scene.fill(0..3, 0).await;
    scene.proxy.cap_versions(&[(ApiKey::METADATA, 8)]);
    scene.proxied = scene.proxy.client().await;
    scene.proxy.on_response(|key, version, body| match key {
        ApiKey::METADATA => Verdict::Replace(edited(body, version, |response: &mut MetadataResponse| {
            response.topics[0].partitions[0].leader_epoch.0 += 1;
        })),
        _ => Verdict::Pass,
    });
    expect(&mut scene.loner().build().unwrap().records(), 0..3).await;
}
