//! Freeing space, rewriting files, and living through a full disk.

use std::time::Duration;

use super::model::{Batch, Command};
use super::rig::{Rig, fetch, small_options};
use crate::{Options, PartitionKey};

const SECOND: Duration = Duration::from_secs(1);

/// One sealed and purged segment, in which partition 1 had `deleted_bytes` beside 1,000 of partition 0.
fn shared_segment(deleted_bytes: usize, options: Options) -> Rig {
    let mut rig = Rig::new(0, options);
    rig.produce(0, &[b'L'; 1_000]);
    rig.produce(1, &vec![b'D'; deleted_bytes]);
    rig.run(Command::Remove(PartitionKey(1)));
    rig.checkpoint();
    rig.settle();
    rig
}

#[test]
fn a_trim_frees_nothing_until_it_is_checkpointed_and_purged() {
    let mut rig = Rig::new(0, small_options());
    rig.produce(0, b"deleted");
    rig.checkpoint();
    rig.settle();
    rig.run(Command::Trim(PartitionKey(0), 1));
    rig.wait(1_000 * SECOND);
    assert!(rig.disk_holds(b"deleted") && rig.fetch_all(PartitionKey(0)).unwrap().is_empty());

    rig.produce(1, b"unpurged");
    rig.run(Command::Remove(PartitionKey(1)));
    rig.checkpoint();
    rig.writer.step().unwrap();
    rig.keeper.step(rig.now_ms);
    assert!(!rig.disk_holds(b"deleted") && rig.disk_holds(b"unpurged"));
    rig.settle();
    assert!(!rig.disk_holds(b"unpurged"));
}

#[test]
fn a_mostly_dead_file_is_rewritten_soon_and_its_readers_go_on() {
    let mut rig = shared_segment(2_000, small_options());
    let located = rig.log.locate(PartitionKey(0), 0, 1, 0).unwrap();
    rig.wait(4 * SECOND);
    assert!(rig.disk_holds(b"DDDD"));
    rig.wait(SECOND);
    assert!(!rig.disk_holds(b"DDDD") && !rig.files("").iter().any(|path| path == located[0].file.path()));
    assert_eq!(fetch(&located).unwrap(), rig.fetch_all(PartitionKey(0)).unwrap());
    rig.lose_power_and_reopen();
}

#[test]
fn a_segment_is_rewritten_if_most_of_its_payload_never_became_a_batch() {
    for (refused_bytes, stays) in [(900, true), (1_100, false)] {
        let mut rig = Rig::new(0, small_options());
        rig.run(Command::Remove(PartitionKey(1)));
        rig.produce(0, &[b'L'; 1_000]);
        rig.produce(1, &vec![b'D'; refused_bytes]);
        rig.checkpoint();
        rig.settle();
        rig.wait(1_000 * SECOND);
        assert_eq!(rig.disk_holds(b"DDDD"), stays);
        rig.lose_power_and_reopen();
    }
}

#[test]
fn a_little_deleted_data_is_erased_at_its_deadline_across_a_restart() {
    let mut rig = shared_segment(10, small_options());
    rig.wait(60 * SECOND);
    rig.lose_power_and_reopen();
    rig.wait(39 * SECOND);
    assert!(rig.disk_holds(b"DDDD"));
    rig.wait(SECOND);
    assert!(!rig.disk_holds(b"DDDD"));
    rig.verify().unwrap();
}

#[test]
fn a_file_that_dies_while_it_is_rewritten_does_not_spoil_the_rewrite() {
    let mut rig = shared_segment(2_000, small_options());
    rig.produce(2, &[b'X'; 500]);
    rig.produce(3, &[b'D'; 2_000]);
    rig.run(Command::Remove(PartitionKey(3)));
    rig.checkpoint();
    rig.settle();
    rig.now_ms += 5_000;
    rig.keeper.step(rig.now_ms);
    assert_eq!(rig.files(".pack").len(), 1, "the rewrite has begun");

    rig.run(Command::Remove(PartitionKey(2)));
    rig.checkpoint();
    rig.settle();
    assert!(!rig.disk_holds(b"DDDD"));
    assert_eq!(rig.log.usage().live_bytes, 1_021);
    rig.wait(100 * SECOND);
    assert!(!rig.disk_holds(b"XXXX"));
    rig.lose_power_and_reopen();
}

#[test]
fn scatter_is_undone_only_while_the_writer_is_quiet() {
    let mut rig = Rig::new(0, Options { segment_bytes: 256 << 10, scatter_age_min: SECOND, ..small_options() });
    for _ in 0..8 {
        rig.run(Command::Produce((0..10).map(|key| Batch::new(key, &[0; 500])).collect()));
    }
    rig.checkpoint();
    rig.settle();

    // Unsynced and never applied, so that it only makes the writer busy.
    rig.append(vec![Command::Set("".into(), Some(vec![b'x'; 4_300_000].into()))], false).unwrap();
    rig.wait(SECOND);
    assert_eq!(rig.log.usage().rewritten_bytes, 0);

    rig.wait(SECOND);
    let located = rig.log.locate(PartitionKey(3), 0, i64::MAX, usize::MAX).unwrap();
    assert!(
        located.len() == 8 && located.windows(2).all(|two| two[0].extent.place.advanced(521) == two[1].extent.place)
    );
    rig.wait(1_000 * SECOND);
    assert_eq!(rig.log.usage().rewritten_bytes, 80 * 521, "a pack is not rewritten again");
}

#[test]
fn small_files_are_merged_and_so_are_their_runs() {
    let mut rig = Rig::new(0, small_options());
    for n in 1..=16 {
        rig.produce(0, b"little");
        rig.checkpoint();
        rig.settle();
        assert_eq!(rig.log.usage().runs, if n < 16 { n } else { 1 });
    }
    rig.lose_power_and_reopen();
}

#[test]
fn a_full_disk_spends_the_ballast_then_waits_and_recovers() {
    let mut rig = Rig::new(0, Options { ballast_bytes: 10_000, ..small_options() });
    rig.produce(0, &[1; 3_000]);
    rig.settle();
    rig.disk.set_capacity(rig.disk.used_bytes());
    assert!(!rig.log.is_full());

    rig.produce(0, &[2; 3_000]);
    assert!(rig.log.is_full() && rig.files("ballast").is_empty());
    rig.append(vec![Command::Produce(vec![Batch::new(0, &[3; 20_000])])], true).unwrap();
    rig.settle();
    assert!(rig.log.is_full() && rig.log.failure().is_none());
    assert_eq!(rig.reports.lock().outstanding, 1, "the checkpoint had room, and the append waits");
    rig.verify().unwrap();

    rig.disk.set_capacity(u64::MAX);
    rig.settle();
    assert!(!rig.log.is_full() && rig.files("ballast").len() == 1 && rig.reports.lock().errors.is_empty());
    rig.lose_power_and_reopen();
    assert_eq!(rig.journal.len(), 3);
}

#[test]
fn the_ballast_is_enough_to_delete_ones_way_out_of_a_full_disk() {
    let mut rig = Rig::new(0, Options { ballast_bytes: 20_000, ..small_options() });
    rig.disk.set_capacity(100_000);
    while !rig.log.is_full() {
        rig.produce(0, &[1; 3_000]);
        rig.settle();
    }
    rig.run(Command::Remove(PartitionKey(0)));
    rig.checkpoint();
    rig.settle();
    assert!(!rig.log.is_full() && rig.disk.used_bytes() < 25_000);
}

#[test]
fn a_checkpoint_or_rewrite_without_room_cleans_up_and_tries_again() {
    let mut rig = shared_segment(2_000, small_options());
    rig.produce(0, b"more");
    rig.log.roll();
    rig.writer.step().unwrap();
    let files = rig.disk.files();
    rig.disk.set_capacity(rig.disk.used_bytes() + 2_000);
    rig.wait(5 * SECOND);
    assert_eq!(rig.disk.files(), files);
    rig.checkpoint();
    rig.settle();
    assert_eq!((rig.disk.files(), rig.reports.lock().outstanding), (files, 1));

    rig.disk.set_capacity(u64::MAX);
    rig.wait(5 * SECOND);
    assert!(!rig.disk_holds(b"DDDD"));
    rig.lose_power_and_reopen();
    assert_eq!(rig.replayable, 0);
}
