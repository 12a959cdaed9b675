//! A partition as a shadow link's copy, whatever the handlers and the link's workers believe.

use anabranch_protocol::batch::Batch;

use super::*;

const GENERATION: u64 = 5;

async fn step(lane: &Lane, version: u64, change: Change, batches: Vec<Bytes>) -> Result<i64, AppendError> {
    let steps = vec![ShadowStep::new(lane.replica(TOPIC, 0).unwrap().key, version, change, &batches)];
    let outcomes = lane.shadow(lane.serving_term().unwrap_or_default(), steps, batches, 5000, Durability::Synced);
    Ok(outcomes.await?[0]?.base_offset.0)
}

/// Copies one record, which lies at `offset`, in answer to a fetch from `from`. Gives the end.
async fn copy(lane: &Lane, from: i64, offset: i64, begins: bool) -> Result<i64, AppendError> {
    let mut batch = Batch::parse(batch(7, offset as i32)).unwrap().edit();
    batch.set_base_offset(Offset(offset)).set_leader_epoch(LeaderEpoch(9));
    let fetched = Fetched { from, source_start: 0, source_end: offset + 1, source_epoch: 9, begins };
    step(lane, GENERATION, Change::Copy(fetched), vec![batch.freeze().into_bytes()]).await
}

#[tokio::test]
async fn the_lane_itself_refuses_producers_and_steps_that_repeat_skip_or_come_late() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let marker = Marker {
        producer: Incarnation { id: ProducerId(8), epoch: 0 },
        commits: true,
        coordinator_epoch: LeaderEpoch(0),
    };
    let marker = marker.encode(0).unwrap();
    step(&lane, GENERATION, Change::Begin(()), vec![]).await.unwrap();
    assert_eq!(append(&lane, 0, batch(8, 0)).await, Err(AppendError::Copy));
    assert_eq!(append(&lane, 0, marker.clone()).await, Err(AppendError::Copy));

    // The entry before it was lost, so it must not be taken for the start.
    assert_eq!(copy(&lane, 11, 11, false).await, Err(AppendError::OutOfStep));
    assert_eq!(copy(&lane, 10, 10, true).await, Ok(11));
    for (from, offset, begins) in [(10, 10, true), (12, 12, true), (12, 12, false), (11, 10, false)] {
        assert_eq!(copy(&lane, from, offset, begins).await, Err(AppendError::OutOfStep));
    }
    assert_eq!(copy(&lane, 11, 20, false).await, Ok(21));

    assert_eq!(step(&lane, GENERATION, Change::Release(11), vec![]).await, Err(AppendError::OutOfStep));
    assert_eq!(step(&lane, GENERATION, Change::Release(21), vec![]).await, Ok(21));
    assert_eq!(copy(&lane, 21, 21, false).await, Err(AppendError::OutOfStep));
    assert_eq!(step(&lane, GENERATION, Change::Begin(()), vec![]).await, Err(AppendError::OutOfStep));
    assert_eq!(append(&lane, 0, batch(7, 20)).await, Ok(Offset(21)));
    assert_eq!(stored(&lane, 0), [(10, 10, 0), (20, 20, 0), (21, 20, 0)]);

    step(&lane, 9, Change::Fence(true), vec![]).await.unwrap();
    assert_eq!(step(&lane, 8, Change::Fence(false), vec![]).await, Err(AppendError::OutOfStep));
    assert_eq!(append(&lane, 0, batch(7, 21)).await, Err(AppendError::Fenced));
    assert_eq!(append(&lane, 0, marker).await, Ok(Offset(22)));
}

#[tokio::test]
async fn a_replica_that_missed_a_cut_does_not_pass_for_one_that_has_other_records_at_its_offsets() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let replica = lane.replica(TOPIC, 0).unwrap();
    for sequence in 0..2 {
        append(&lane, 0, batch(8, sequence)).await.unwrap();
    }
    step(&lane, GENERATION, Change::Freeze(()), vec![]).await.unwrap();
    let before = replica.lock().holding(replica.key);

    let cut = Cut { parting: Parting { offset: 1, ..Parting::default() }, anew: false, witness: None };
    assert_eq!(step(&lane, GENERATION, Change::Cut(cut), vec![]).await, Ok(1));
    assert_eq!(copy(&lane, 1, 1, false).await, Ok(2));
    let after = replica.lock().holding(replica.key);
    assert_eq!(after.offsets, before.offsets);
    assert_ne!(after.generation, before.generation);
}

#[tokio::test]
async fn after_a_power_loss_at_any_step_a_copy_goes_on_from_its_end_with_every_gap_in_place() {
    const FIRST: i64 = 100;
    for seed in 0..8 {
        let (disk, mut random, mut acknowledged) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed), 0);
        for _ in 0..5 {
            let lane = open(&disk).await;
            // Refused after the first time.
            let _ = step(&lane, GENERATION, Change::Begin(()), vec![]).await;
            let mut end = lane.replica(TOPIC, 0).unwrap().lock().watermarks.end.0;
            let offsets = Vec::from_iter(stored(&lane, 0).into_iter().map(|(offset, ..)| offset));
            assert!(end >= acknowledged, "seed {seed}");
            assert_eq!(offsets, Vec::from_iter((FIRST + 2..end).step_by(3)), "seed {seed}");
            disk.halt_after(random.u64(..120));
            while let Ok(reached) = copy(&lane, end.max(FIRST), end.max(FIRST) + 2, end == 0).await {
                (end, acknowledged) = (reached, reached);
            }
            assert!(lane.close().await.is_err(), "seed {seed}");
            disk.lose_power();
        }
        assert!(acknowledged > FIRST, "seed {seed}");
    }
}
