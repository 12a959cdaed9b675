//! A partition that leaves one lane and arrives in another, whatever the mover believes.

use super::*;

const MOVE: u64 = 2;

/// Gives partition 0 its part in the move, as that version of the metadata has it.
async fn align(lane: &Lane, version: u64, arrives: bool, seal: Option<u64>) {
    let role = Role { epoch_base: -1, passage: Some(Passage { move_id: MOVE, arrives, seal }) };
    lane.align(vec![AlignStep { topic: TOPIC.into(), index: 0, role: Some(role) }], version).await.unwrap();
}

fn order(new: &Lane) -> Order {
    new.any_replica(TOPIC, 0).unwrap().order(MOVE).unwrap()
}

/// Ships one batch at most, and gives the new replica's end.
async fn ship(old: &Lane, new: &Lane, order: Order) -> Result<i64, AppendError> {
    let mut batches = BytesMut::new();
    let parcel = old.pack(&order, 1, 1, &mut batches).unwrap().unwrap();
    Ok(new.receive(new.serving_term().unwrap(), vec![parcel], batches.freeze()).await?[0]?.base_offset.0)
}

#[tokio::test]
async fn a_replica_that_has_arrived_whole_remembers_that_and_refuses_what_was_ordered_before() {
    let (old_disk, new_disk) = (SimulatedDisk::new(0), SimulatedDisk::new(1));
    let (old, new) = (open(&old_disk).await, open(&new_disk).await);
    align(&old, MOVE, false, None).await;
    align(&new, MOVE, true, None).await;
    for sequence in 0..2 {
        append(&old, 0, batch(7, sequence)).await.unwrap();
        assert_eq!(ship(&old, &new, order(&new)).await, Ok(i64::from(sequence) + 1));
    }
    // As if the batches had come from another replica, so that this one starts over.
    let mut early = order(&new);
    early.provenance = None;
    align(&old, 3, false, Some(3)).await;
    assert_eq!(ship(&old, &new, order(&new)).await, Ok(2));
    new.close().await.unwrap();

    let new = open(&new_disk).await;
    assert_eq!(ship(&old, &new, early).await, Err(AppendError::OutOfStep));
    assert_eq!((order(&new).from, order(&new).whole_under), (2, Some(3)));

    align(&old, 4, false, None).await;
    append(&old, 0, batch(7, 2)).await.unwrap();
    assert_eq!(ship(&old, &new, order(&new)).await, Ok(3));
    assert_eq!(order(&new).whole_under, None);
}

#[tokio::test]
async fn a_partition_that_leaves_closes_its_segments_but_keeps_its_horizon() {
    let lane = open(&SimulatedDisk::new(0)).await;
    let replica = lane.replica(TOPIC, 0).unwrap();
    let eager = CleaningLimits { open_ms_max: 0, open_bytes_max: 0, delete_retention_ms: 0 };
    let next_step = || replica.lock().next_cleaning_step(replica.key, Offset(1), eager, 5000);
    append(&lane, 0, batch(7, 0)).await.unwrap();
    lane.clean(vec![next_step().unwrap()], 5000).await.unwrap();
    append(&lane, 0, batch(7, 1)).await.unwrap();

    let decided_before = next_step().unwrap();
    align(&lane, MOVE, false, None).await;
    lane.clean(vec![decided_before], 5000).await.unwrap();
    let cleaning = replica.lock().cleaning.clone();
    assert_eq!((cleaning.closed_below(), cleaning.horizon()), (Offset(2), Offset(0)));
    assert_eq!(next_step(), None);
}
