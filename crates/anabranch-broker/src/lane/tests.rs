//! A whole lane, Raft and log included, on a simulated disk.

mod copies;
mod moves;

use std::time::Duration;

use anabranch_log::{Options, SimulatedDisk};
use anabranch_protocol::batch::{BatchBuilder, Batches};
use anabranch_protocol::{Compression, LeaderEpoch, NodeId, ProducerId, Uuid};
use bytes::BytesMut;

use super::producers::SequenceError;
use super::*;
use crate::raft_id::RaftId;
use crate::replication::IfEmpty;

const TOPIC: TopicId = TopicId(Uuid::from_u128(1));
const PARTITIONS: usize = 3;

fn options(disk: &SimulatedDisk, directory: u64, founded: bool) -> GroupOptions {
    let log = Options { segment_bytes: 16 << 10, ballast_bytes: 0, ..Options::default() };
    let id = RaftId { node: NodeId(0), directory };
    let options = GroupOptions::lone(id, Arc::new(disk.clone()), log);
    if founded { GroupOptions { if_empty: IfEmpty::Refuse, ..options } } else { options }
}

async fn open(disk: &SimulatedDisk) -> Lane {
    let lane = Lane::open(options(disk, 1, false)).await.unwrap();
    lane.create(vec![(TOPIC, (0..PARTITIONS as i32).map(|index| (index, -1)).collect())], 1).await.unwrap();
    lane
}

/// One record that holds its own sequence number.
fn batch(producer: i64, sequence: i32) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(1000, None, Some(&sequence.to_be_bytes().repeat(100)), &[]);
    let mut batch = builder.finish(Compression::None, None).unwrap();
    batch.set_producer(ProducerId(producer), 0, sequence);
    batch.freeze().into_bytes()
}

fn append(lane: &Lane, index: usize, batch: Bytes) -> impl Future<Output = Result<Offset, AppendError>> + use<> {
    let (term, key) = (lane.serving_term().unwrap_or_default(), lane.replica(TOPIC, index as i32).unwrap().key);
    let outcomes = lane.append(term, vec![key], vec![batch], vec![], 5000, Durability::Synced);
    async move { Ok(outcomes.await?[0]?.base_offset) }
}

/// The offset, sequence number and leader epoch of each stored batch.
fn stored(lane: &Lane, index: usize) -> Vec<(i64, i32, i32)> {
    let key = lane.replica(TOPIC, index as i32).unwrap().key;
    let mut bytes = BytesMut::new();
    anabranch_log::read(&lane.log().locate(key, 0, i64::MAX, usize::MAX).unwrap(), &mut bytes).unwrap();
    let batches = Batches::new(bytes.freeze()).map(Result::unwrap);
    batches.map(|batch| (batch.base_offset().0, batch.base_sequence(), batch.leader_epoch().0)).collect()
}

#[tokio::test]
async fn chores_that_may_be_cached_take_effect_without_a_sync() {
    let (mut options, never) = (options(&SimulatedDisk::new(0), 1, false), Duration::from_secs(3600));
    (options.log.sync_interval, options.log.reclaim_delay) = (never, never);
    let lane = Lane::open(options).await.unwrap();
    lane.create(vec![(TOPIC, vec![(0, -1)])], 1).await.unwrap();
    append(&lane, 0, batch(7, 0)).await.unwrap();
    append(&lane, 0, batch(7, 1)).await.unwrap();
    let (replica, syncs) = (lane.replica(TOPIC, 0).unwrap(), lane.log().usage().syncs);

    lane.trim(vec![(replica.key, Offset(1))], Durability::Cached).await.unwrap();
    lane.compare_replicas(Durability::Cached).await.unwrap();
    assert_eq!(replica.lock().watermarks.start, Offset(1));
    assert_eq!(lane.log().usage().syncs, syncs);

    lane.trim(vec![(replica.key, Offset(2))], Durability::Synced).await.unwrap();
    assert_eq!(lane.log().usage().syncs, syncs + 1);
    lane.close().await.unwrap();
}

/// Each partition has one idempotent producer, which after a crash sends again all that was not acknowledged.
#[tokio::test]
async fn after_a_power_loss_at_any_step_each_batch_is_there_once_at_its_offset() {
    for seed in 0..12 {
        let (disk, mut random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        let mut acknowledged = [0; PARTITIONS];
        for _ in 0..5 {
            let lane = open(&disk).await;
            for (index, &count) in acknowledged.iter().enumerate() {
                let stored = stored(&lane, index);
                assert!(stored.len() >= count as usize, "seed {seed}: {count} were acknowledged, but {stored:?}");
                assert!(stored.iter().zip(0..).all(|(batch, n)| (batch.0, batch.1) == (n.into(), n)), "seed {seed}");
                assert_eq!(lane.replica(TOPIC, index as i32).unwrap().lock().watermarks.end.0, stored.len() as i64);
            }
            disk.halt_after(random.u64(..120));
            'until_halted: loop {
                let index = random.usize(..PARTITIONS);
                let in_flight: Vec<_> =
                    (0..5).map(|n| append(&lane, index, batch(7, acknowledged[index] + n))).collect();
                for outcome in in_flight {
                    match outcome.await {
                        Ok(offset) => assert_eq!(offset.0, i64::from(acknowledged[index]), "seed {seed}"),
                        Err(AppendError::Propose(_)) => break 'until_halted,
                        Err(error) => panic!("seed {seed}: {error}"),
                    }
                    acknowledged[index] += 1;
                }
            }
            assert!(lane.close().await.is_err());
            disk.lose_power();
        }
        assert!(acknowledged.iter().sum::<i32>() > 0);
    }
}

#[tokio::test]
async fn a_restart_is_a_new_term_and_a_writer_of_the_old_one_is_refused() {
    let disk = SimulatedDisk::new(0);
    let lane = open(&disk).await;
    let old_term = lane.serving_term().unwrap();
    append(&lane, 0, batch(7, 0)).await.unwrap();
    lane.close().await.unwrap();

    let lane = open(&disk).await;
    let replica = lane.replica(TOPIC, 0).unwrap();
    let stale = lane.append(old_term, vec![replica.key], vec![batch(8, 0)], vec![], 0, Durability::Synced).await;
    assert_eq!(stale, Err(ProposeError::NotLeader));
    append(&lane, 0, batch(7, 1)).await.unwrap();
    assert_eq!(stored(&lane, 0), [(0, 0, 0), (1, 1, 1)]);
    assert_eq!(
        replica.lock().epochs.end_of(LeaderEpoch(0), LeaderEpoch(1), Offset(2)),
        Some((LeaderEpoch(0), Offset(1)))
    );
}

#[tokio::test]
async fn a_failed_sync_acknowledges_nothing_and_stops_the_lane_naming_the_file() {
    let disk = SimulatedDisk::new(0);
    let lane = open(&disk).await;
    disk.fail_sync_after(0);
    assert_eq!(append(&lane, 0, batch(7, 0)).await, Err(ProposeError::NotLeader.into()));
    let failure = lane.closed().await.unwrap_err().to_string();
    assert!(failure.contains("sync") && failure.contains("/lane/"), "{failure}");
    assert_eq!(lane.serving_term(), None);
}

#[tokio::test]
async fn a_log_that_is_gone_or_another_nodes_is_refused() {
    let disk = SimulatedDisk::new(0);
    let refusal =
        async |directory, founded| Lane::open(options(&disk, directory, founded)).await.err().unwrap().to_string();
    assert!(refusal(1, true).await.ends_with("its files are gone"));
    open(&disk).await.close().await.unwrap();
    assert!(refusal(2, true).await.ends_with("it belongs to another data directory"));
}

#[tokio::test]
async fn a_topic_that_is_made_again_starts_empty_and_takes_nothing_meant_for_the_old() {
    let disk = SimulatedDisk::new(0);
    let lane = open(&disk).await;
    append(&lane, 0, batch(7, 0)).await.unwrap();
    let old_key = lane.replica(TOPIC, 0).unwrap().key;
    lane.delete(vec![TOPIC]).await.unwrap();
    lane.close().await.unwrap();

    let lane = open(&disk).await;
    let late =
        lane.append(lane.serving_term().unwrap(), vec![old_key], vec![batch(7, 1)], vec![], 0, Durability::Synced);
    assert_eq!(late.await, Ok(vec![Err(AppendError::Deleted)]));
    assert_eq!(stored(&lane, 0), []);
}

#[tokio::test]
async fn a_producer_is_forgotten_only_once_it_has_been_idle_too_long() {
    let lane = open(&SimulatedDisk::new(0)).await;
    append(&lane, 0, batch(7, 0)).await.unwrap();
    lane.expire_producers(5000).await.unwrap();
    assert_eq!(append(&lane, 0, batch(7, 9)).await, Err(SequenceError::OutOfOrder { sent: 9, expected: 1 }.into()));
    lane.expire_producers(5001).await.unwrap();
    assert_eq!(append(&lane, 0, batch(7, 9)).await, Ok(Offset(1)));
}

#[test]
fn too_many_producers_cost_the_half_that_has_been_idle_longest() {
    let mut producers = producers::Producers::default();
    let mut template = anabranch_protocol::batch::Batch::parse(batch(0, 0)).unwrap();
    for id in 0..=100_000 {
        let mut batch = template.edit();
        batch.set_producer(ProducerId(id), 0, 0);
        template = batch.freeze();
        producers.admit(&template, Verified::default(), Offset(id), id).unwrap();
    }
    assert_eq!((producers.by_id.len(), producers.by_id.keys().next()), (50_001, Some(&50_000)));
}

#[test]
fn a_checkpoint_tells_a_rebuild_that_a_partition_was_cut() {
    let (key, mut state) = (PartitionKey(0), PartitionState::new(TOPIC, 0, 0, 0));
    let generation = |state: &PartitionState| PartitionState::load(state.store(key)).1.holding(key).generation;
    assert_eq!(generation(&state), 0);
    state.cut(&Cut::default());
    assert_eq!(generation(&state), 1);
}

fn transactional(producer: i64, epoch: i16, sequence: i32) -> Bytes {
    let mut edited = anabranch_protocol::batch::Batch::parse(batch(producer, sequence)).unwrap().edit();
    edited.set_producer(ProducerId(producer), epoch, sequence).set_transactional();
    edited.freeze().into_bytes()
}

fn marker(producer: i64, epoch: i16, commits: bool, coordinator_epoch: i32) -> Bytes {
    let producer = Incarnation { id: ProducerId(producer), epoch };
    Marker { producer, commits, coordinator_epoch: LeaderEpoch(coordinator_epoch) }.encode(0).unwrap()
}

/// Writes to partition 0 a batch that was verified when the end was `at`.
async fn write_verified(lane: &Lane, batch: Bytes, at: i64) -> Result<i64, AppendError> {
    write_on(lane, batch, Verified { at, starts_at_zero: true, ..Verified::default() }).await
}

async fn write_on(lane: &Lane, batch: Bytes, grounds: Verified) -> Result<i64, AppendError> {
    let (term, key) = (lane.serving_term().unwrap_or_default(), lane.replica(TOPIC, 0).unwrap().key);
    Ok(lane.append(term, vec![key], vec![batch], vec![grounds], 5000, Durability::Synced).await?[0]?.base_offset.0)
}

#[tokio::test]
async fn a_marker_that_comes_late_or_twice_does_not_end_the_next_transaction() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let mark = |coordinator, attempt| write_on(&lane, marker(7, 0, true, coordinator), Verified::of_attempt(attempt));
    assert_eq!(mark(3, 9).await, Ok(0));
    assert_eq!(write_verified(&lane, transactional(7, 0, 0), 1).await, Ok(1));
    assert_eq!([mark(3, 8).await, mark(3, 9).await], [Err(SequenceError::Marked.into()); 2]);
    assert_eq!(lane.replica(TOPIC, 0).unwrap().lock().watermarks.stable, Offset(1));
    assert_eq!([mark(3, 10).await, mark(4, 1).await, mark(4, 2).await, mark(4, 0).await], [2, 3, 4, 5].map(Ok));
}

#[tokio::test]
async fn a_write_is_refused_with_the_record_that_it_was_queued_behind() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let replica = lane.replica(TOPIC, 0).unwrap();
    let (key, epoch_base) = (replica.key.0, replica.lock().epoch_base);
    let mark = |behind| write_on(&lane, marker(7, 0, true, 3), Verified::default().behind(Some(behind)));
    for changed in [Behind { key: u64::MAX, epoch_base }, Behind { key, epoch_base: epoch_base - 1 }] {
        assert_eq!(mark(changed).await, Err(ProposeError::NotLeader.into()));
    }
    assert_eq!(mark(Behind { key, epoch_base }).await, Ok(0));
}

#[tokio::test]
async fn a_write_that_a_marker_overtakes_is_refused_and_opens_nothing() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let refused = |error: SequenceError| Err(error.into());
    assert_eq!(append(&lane, 0, marker(7, 0, false, 3)).await, Ok(Offset(0)));
    assert_eq!(write_verified(&lane, transactional(7, 0, 0), 0).await, refused(SequenceError::Overtaken));
    assert_eq!(write_verified(&lane, transactional(7, 0, 0), 1).await, Ok(1));
    assert_eq!(write_verified(&lane, batch(7, 1), 2).await, refused(SequenceError::OutsideTransaction));
    assert_eq!(write_verified(&lane, marker(7, 0, true, 2), 2).await, refused(SequenceError::StaleCoordinator));
    let gap = SequenceError::OutOfOrder { sent: 1, expected: 0 };
    assert_eq!(write_verified(&lane, transactional(8, 0, 1), 2).await, refused(gap));

    lane.expire_producers(i64::MAX).await.unwrap();
    let replica = lane.replica(TOPIC, 0).unwrap();
    assert_eq!(replica.lock().watermarks.stable, Offset(1));
    assert_eq!(append(&lane, 0, marker(7, 1, true, 3)).await, Ok(Offset(2)));
    let fenced = SequenceError::StaleEpoch { sent: 0, current: 1 };
    assert_eq!(write_verified(&lane, transactional(7, 0, 1), 3).await, refused(fenced));
    assert_eq!(replica.lock().watermarks.stable, Offset(3));
}

/// Four producers write, commit and abort at random, between trims, restarts and losses of power.
#[tokio::test]
async fn the_stable_offset_and_the_aborted_lists_follow_a_model_across_checkpoints() {
    for seed in 0..4 {
        let (disk, mut random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        let (mut open_from, mut sequences, mut aborted) = ([None; 4], [0; 4], Vec::new());
        let (mut start, mut end) = (0, 0);
        for _ in 0..6 {
            let lane = open(&disk).await;
            let replica = lane.replica(TOPIC, 0).unwrap();
            for _ in 0..80 {
                let stable = open_from.iter().flatten().min().map_or(end, |&first: &i64| first.max(start));
                assert_eq!(replica.lock().watermarks.stable.0, stable, "seed {seed}");
                let from = random.i64(start..=end);
                for (from, to) in [(0, end), (from, random.i64(from..=end) + 1)] {
                    let found = replica.lock().aborted_in(Offset(from)..Offset(to));
                    let found = found.iter().map(|it| (it.producer.0, it.first.0, it.marker.0));
                    let wanted =
                        aborted.iter().copied().filter(|&(_, first, last)| last >= from.max(start) && first < to);
                    assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "seed {seed}");
                }
                let (who, choice) = (random.usize(..4), random.u8(..40));
                if choice == 0 {
                    start = random.i64(start..=end);
                    lane.trim(vec![(replica.key, Offset(start))], Durability::Synced).await.unwrap();
                    continue;
                }
                let batch = if choice < 20 {
                    open_from[who].get_or_insert(end);
                    sequences[who] += 1;
                    transactional(who as i64, 0, sequences[who] - 1)
                } else {
                    aborted.extend(open_from[who].take().filter(|_| choice < 33).map(|first| (who as i64, first, end)));
                    marker(who as i64, 0, choice >= 33, 0)
                };
                assert_eq!(write_verified(&lane, batch, end).await, Ok(end), "seed {seed}");
                end += 1;
            }
            disk.halt_after(if random.bool() { 0 } else { u64::MAX / 2 });
            drop(lane.close().await);
            disk.lose_power();
        }
        // A deleted partition leaves nothing behind that would stop the next start.
        let lane = open(&disk).await;
        lane.delete(vec![TOPIC]).await.unwrap();
        lane.close().await.unwrap();
        assert_eq!(open(&disk).await.replica(TOPIC, 0).unwrap().lock().aborted_in(Offset(0)..Offset(end)), []);
    }
}
