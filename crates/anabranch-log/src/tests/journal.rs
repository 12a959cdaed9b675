//! What Raft and the apply loop rely on, case by case.

use std::time::{Duration, Instant};

use super::model::{Batch, Command};
use super::rig::{Rig, small_options};
use crate::{EntryId, NewEntry, Options, PartitionKey, WriteError};

fn produce(len: usize) -> Command {
    Command::Produce(vec![Batch::new(0, &vec![7; len])])
}

fn id(term: u64, index: u64) -> EntryId {
    EntryId { term, index }
}

#[test]
fn all_that_is_queued_shares_one_sync() {
    let mut rig = Rig::new(0, small_options());
    (0..10).for_each(|_| rig.append(vec![produce(10)], true).unwrap());
    rig.writer.step().unwrap();
    assert_eq!((rig.log.usage().syncs, rig.reports.lock().outstanding), (1, 0));

    rig.append(vec![produce(10)], false).unwrap();
    rig.writer.step().unwrap();
    assert_eq!((rig.log.usage().syncs, rig.reports.lock().outstanding), (1, 0));
}

#[test]
fn the_tail_shares_the_callers_bytes_until_they_are_applied() {
    let (mut rig, command) = (Rig::new(0, small_options()), produce(10));
    rig.append(vec![command.clone()], true).unwrap();
    rig.writer.step().unwrap();
    assert_eq!(rig.log.recent_entries(0..1, 0).unwrap()[0].payload[0].as_ptr(), command.payload()[0].as_ptr());
    rig.apply(1);
    assert_eq!(rig.log.recent_entries(0..1, 0), None);
}

#[test]
fn the_tail_is_bounded_but_keeps_what_is_unwritten() {
    let mut rig = Rig::new(0, Options { tail_bytes_max: 500, ..small_options() });
    rig.append(vec![produce(130); 10], true).unwrap();
    assert_eq!(rig.log.recent_entries(0..10, usize::MAX).unwrap().len(), 10);
    rig.writer.step().unwrap();
    assert_eq!(rig.log.usage().tail_bytes, 400);
    rig.verify().unwrap();
}

#[test]
fn entries_deep_in_a_large_segment_are_found_after_a_restart() {
    let mut rig = Rig::new(0, Options { segment_bytes: 4 << 20, ..small_options() });
    rig.append([produce(100_000), produce(0), produce(300_000)].into_iter().cycle().take(9).collect(), false).unwrap();
    rig.writer.step().unwrap();
    rig.apply(usize::MAX);
    rig.checkpoint();
    rig.close();
    rig.lose_power_and_reopen();
    (0..9).for_each(|index| rig.verify_entries(index, index + 2, 100_100).unwrap());
}

#[test]
fn a_new_log_starts_at_any_index_and_then_takes_no_gap() {
    let mut rig = Rig::new(0, small_options());
    let entry = |index| NewEntry { id: id(3, index), payload: Vec::new(), sync: true };
    let refusal = |entries| rig.log.append(entries, |_| panic!("refused")).unwrap_err().to_string();
    assert_eq!(refusal(vec![entry(7), entry(9)]), "cannot append entry 9: the next entry is 8");
    assert_eq!(rig.log.last_id(), None);

    rig.log.append(vec![entry(7)], drop).unwrap();
    assert_eq!(refusal(vec![entry(7)]), "cannot append entry 7: the next entry is 8");
    rig.writer.step().unwrap();
    rig.log.applied(7);
    assert_eq!((rig.log.id_at(6), rig.log.id_at(7), rig.log.id_at(8)), (None, Some(id(3, 7)), None));
    assert_eq!(rig.log.entries(0..99, 0).unwrap()[0].payload, [""]);
}

#[test]
fn what_is_applied_cannot_be_truncated_nor_what_is_not_checkpointed_purged() {
    let mut rig = Rig::new(0, small_options());
    (0..2).for_each(|_| rig.produce(0, b"applied"));
    assert!(matches!(rig.log.truncate_from(1), Err(WriteError::Refused(_))));
    rig.checkpoint();
    assert!(matches!(rig.log.purge_through(id(1, 1)), Err(WriteError::Refused(_))));
    rig.keeper.step(0);
    assert!(matches!(rig.log.purge_through(id(9, 1)), Err(WriteError::Refused(_))));
    rig.log.purge_through(id(1, 1)).unwrap();
    assert_eq!((rig.log.last_id(), rig.log.purged_id()), (Some(id(1, 1)), Some(id(1, 1))));

    for stray in [id(1, 0), id(1, 2), id(2, 1)] {
        let (done, result) = std::sync::mpsc::channel();
        rig.log.checkpoint(stray, "".into(), Vec::new(), move |result| done.send(result).unwrap());
        assert!(matches!(result.try_recv(), Ok(Err(WriteError::Refused(_)))), "{stray:?}");
    }
}

#[test]
fn a_truncation_across_segments_outlives_a_power_loss() {
    let mut rig = Rig::new(0, Options { segment_bytes: 300, ..small_options() });
    rig.append(vec![produce(40); 8], true).unwrap();
    rig.writer.step().unwrap();
    rig.truncate_from(3).unwrap();
    assert_eq!(rig.log.last_id(), Some(id(1, 2)));
    rig.append(vec![produce(5); 2], true).unwrap();
    rig.writer.step().unwrap();
    rig.lose_power_and_reopen();
    assert_eq!(rig.log.term_ends(), [id(1, 2), id(2, 4)]);
}

#[test]
fn a_checkpoint_is_due_once_for_each_segment() {
    let mut rig = Rig::new(0, Options { segment_bytes: 300, ..small_options() });
    for index in 0..6 {
        rig.produce(0, &[0; 40]); // Two fit in a segment.
        rig.settle();
        assert_eq!(rig.log.checkpointed(), [None, Some(id(1, 1)), Some(id(1, 3))][index / 2]);
    }
    assert_eq!(rig.log.usage().checkpoints, 2);
}

#[test]
fn many_small_batches_end_a_segment_early() {
    let mut rig = Rig::new(0, Options { segment_extents_max: 3, ..small_options() });
    (0..4).for_each(|_| rig.produce(0, b""));
    rig.settle();
    assert_eq!(rig.log.checkpointed(), Some(id(1, 2)));
}

#[test]
fn a_clean_stop_leaves_nothing_to_replay_and_no_spare_space() {
    let mut rig = Rig::new(0, Options { segment_bytes: 128 << 20, ..small_options() });
    rig.produce(0, b"kept");
    assert!((64 << 10..128 << 10).contains(&rig.disk.used_bytes()));
    rig.checkpoint();
    rig.close();
    assert!(rig.disk.used_bytes() < 8 << 10);
    rig.lose_power_and_reopen();
    assert_eq!(rig.replayable, 0);
}

#[test]
fn only_a_trim_that_deletes_something_asks_for_a_checkpoint() {
    let (mut rig, now) = (Rig::new(0, small_options()), Instant::now());
    let at = |seconds| now + Duration::from_secs(seconds);
    rig.run(Command::Trim(PartitionKey(0), 5));
    rig.produce(0, b"deleted");
    assert!(!rig.log.wants_roll(at(0)) && !rig.log.wants_roll(at(100)));

    rig.run(Command::Trim(PartitionKey(0), 6));
    assert_eq!([100, 104, 105].map(|seconds| rig.log.wants_roll(at(seconds))), [false, false, true]);
    rig.log.roll();
    rig.run(Command::Produce(Vec::new()));
    assert!(!rig.log.wants_roll(at(200)));
    rig.settle();
    assert!(!rig.disk_holds(b"deleted"));
}

#[test]
fn a_checkpoint_with_entries_in_flight_asks_for_another_to_free_their_segment() {
    let mut rig = Rig::new(0, small_options());
    rig.produce(0, b"deleted");
    rig.run(Command::Remove(PartitionKey(0)));
    rig.append(vec![Command::Produce(Vec::new())], true).unwrap();
    rig.checkpoint();
    rig.settle();
    assert!(rig.disk_holds(b"deleted") && !rig.log.wants_roll(Instant::now()));
    rig.apply(1);
    assert!(rig.log.wants_roll(Instant::now()));
    rig.checkpoint();
    rig.settle();
    assert!(!rig.disk_holds(b"deleted") && !rig.log.wants_roll(Instant::now()));
}

#[test]
fn only_sealed_batches_whose_index_is_not_cached_would_block() {
    let mut rig = Rig::new(0, small_options());
    let key = PartitionKey(0);
    rig.produce(0, b"sealed");
    assert!(rig.log.try_locate(key, 0, 1, 0).is_some());
    rig.checkpoint();
    rig.settle();
    rig.produce(0, b"fresh");
    assert!(rig.log.try_locate(key, 1, 2, 0).is_some() && rig.log.try_locate(key, 0, 1, 0).is_none());
    rig.log.locate(key, 0, 1, 0).unwrap();
    assert!(rig.log.try_locate(key, 0, 1, 0).is_some());
}

#[test]
fn an_open_index_is_read_without_waiting_while_the_page_cache_has_it() {
    let mut rig = Rig::new(0, Options { segment_bytes: 1 << 20, ..small_options() });
    // Each partition fills one block.
    for key in 0..3 {
        rig.run(Command::Produce(vec![Batch::new(key, b"sealed"); 128]));
    }
    rig.checkpoint();
    rig.settle();
    rig.log.locate(PartitionKey(0), 0, 1, 0).unwrap();
    rig.disk.evict_after(1);
    assert_eq!([1, 2].map(|key| rig.log.try_locate(PartitionKey(key), 0, 1, 0).is_some()), [true, false]);
}

#[test]
fn the_state_is_written_as_changes_and_merged_now_and_then() {
    let mut rig = Rig::new(0, small_options());
    rig.run(Command::Set("large".into(), Some(vec![b'x'; 2_000].into())));
    let mut counts = Vec::new();
    for n in 0..40 {
        rig.run(Command::Set("small".into(), Some(vec![n].into())));
        rig.checkpoint();
        rig.settle();
        counts.push(rig.files(".state").len());
    }
    assert_eq!((counts.iter().max(), counts.last()), (Some(&32), Some(&8)));
    rig.lose_power_and_reopen();
}

#[test]
#[should_panic(expected = "does not follow offset Some(0)")]
fn offsets_that_go_back_are_a_bug_in_the_caller() {
    let mut rig = Rig::new(0, small_options());
    rig.produce(0, b"");
    rig.log.record([(PartitionKey(0), rig.model.partitions[&PartitionKey(0)].live[0].extent)]);
}

#[test]
fn entries_wait_until_the_writer_takes_them_and_only_synced_ones_have_space_set_aside() {
    for sync in [false, true] {
        let mut rig = Rig::new(0, small_options());
        rig.append(vec![Command::Produce(vec![Batch::new(0, &[7; 1000])])], sync).unwrap();
        let waiting = rig.log.waiting_bytes() as u64;
        rig.writer.step().unwrap();
        assert_eq!((waiting, rig.log.waiting_bytes()), (rig.log.usage().written_bytes, 0));
        let segment = rig.files(if sync { ".segment" } else { ".segment.draft" }).remove(0);
        assert_eq!(rig.disk.files()[&segment], if sync { 4096 } else { 56 + waiting });
    }
}
