//! What compaction costs, and what it leaves when it is cut short. The simulation checks what it keeps.

use std::time::Duration;

use super::model::{Batch, Command};
use super::rig::{Rig, small_options};
use super::sieve::{Fate, UNLIMITED};
use crate::keeper::Progress;
use crate::{Allowance, CompactError, Extent, Options, PartitionKey, Pass};

const SECOND: Duration = Duration::from_secs(1);
const SMALL: PartitionKey = PartitionKey(1);

/// Checkpointed segments in which each batch of partition 1 lies beside one of `big_bytes` of partition 0.
fn shared(seed: u64, batches: usize, big_bytes: usize) -> Rig {
    let mut rig = Rig::new(seed, small_options());
    add(&mut rig, batches, big_bytes);
    rig
}

fn add(rig: &mut Rig, batches: usize, big_bytes: usize) {
    for _ in 0..batches {
        rig.run(Command::Produce(vec![Batch::new(0, &vec![b'B'; big_bytes]), Batch::new(1, b"superseded")]));
    }
    rig.checkpoint();
    rig.settle();
}

fn whole(rig: &Rig, fate: impl FnMut(&Extent) -> Fate + Send + 'static) -> Pass {
    rig.sieves.pass(SMALL.0, rig.log.compacted(SMALL).sealed_offset, fate)
}

fn run(rig: &mut Rig, pass: Pass, allowance: Allowance) {
    let mut passes = vec![pass];
    while !passes.is_empty() {
        rig.sieves.submit(&rig.log, passes, allowance);
        rig.settle();
        passes = std::mem::take(&mut rig.sieves.0.lock().unfinished);
    }
}

#[test]
fn a_small_partition_has_its_big_neighbour_rewritten_only_once_and_only_to_erase() {
    for erases in [false, true] {
        let mut rig = Rig::new(0, Options { scatter_age_min: Duration::MAX, ..small_options() });
        for _ in 0..5 {
            add(&mut rig, 8, 900);
            let pass = whole(&rig, |extent| if extent.base_offset % 8 == 0 { Fate::Halved } else { Fate::Dropped });
            run(&mut rig, if erases { pass } else { pass.without_erasing() }, UNLIMITED);
            rig.wait(1_000 * SECOND);
            assert_eq!(rig.disk_holds(b"superseded"), !erases);
        }
        let (big_bytes, rewritten) = (rig.log.partition_bytes(PartitionKey(0)), rig.log.usage().rewritten_bytes);
        assert_eq!(rewritten / 1_000, if erases { big_bytes + 400 } else { 0 } / 1_000, "{rewritten} of {big_bytes}");
        rig.lose_power_and_reopen();
    }
}

#[test]
fn a_file_that_compaction_leaves_mostly_dead_is_freed_even_without_erasing() {
    let mut rig = shared(0, 20, 0);
    let pass = whole(&rig, |_| Fate::Dropped).without_erasing();
    run(&mut rig, pass, UNLIMITED);
    rig.wait(5 * SECOND);
    assert!(!rig.disk_holds(b"superseded"));
    rig.lose_power_and_reopen();
}

#[test]
fn a_crash_after_any_one_change_leaves_a_prefix_compacted_and_says_which() {
    let mut partial = 0;
    for (seed, changes) in (0..).map(|seed| (seed, seed / 4)) {
        let mut rig = shared(seed, 12, 10);
        rig.disk.halt_after(changes);
        let pass = whole(&rig, |extent| if extent.base_offset % 2 == 0 { Fate::Dropped } else { Fate::Noted });
        run(&mut rig, pass, Allowance { bytes_max: 100, ..UNLIMITED });
        let finished = !rig.disk.is_halted();
        rig.lose_power_and_reopen();

        let compacted = rig.log.compacted(SMALL);
        let offsets: Vec<_> = rig.fetch_all(SMALL).unwrap().iter().map(|batch| batch.extent.base_offset).collect();
        assert_eq!(offsets, Vec::from_iter((0..12).filter(|&it| it % 2 == 1 || it >= compacted.below_offset)));
        assert_eq!(compacted.revisit_offset, (compacted.below_offset > 1).then_some(1));
        partial += usize::from((1..12).contains(&compacted.below_offset));
        if finished {
            return assert!(compacted.below_offset == 12 && partial > 0);
        }
    }
}

#[test]
fn a_pass_resumes_after_the_rewriter_has_merged_its_pack_with_what_follows() {
    let mut rig = shared(0, 12, 10);
    rig.sieves.submit(&rig.log, vec![whole(&rig, |_| Fate::Kept)], UNLIMITED);
    rig.settle();
    add(&mut rig, 1, 10);
    let mut passes = vec![whole(&rig, |_| Fate::Halved)];
    rig.sieves.submit(&rig.log, passes, Allowance { bytes_max: 200, ..UNLIMITED });
    rig.settle();
    passes = std::mem::take(&mut rig.sieves.0.lock().unfinished);
    rig.run(Command::Trim(SMALL, 1));
    rig.checkpoint();
    rig.settle();
    rig.wait(1_000 * SECOND);
    let located = rig.log.locate(SMALL, 0, 12, usize::MAX).unwrap();
    assert!(located.iter().all(|batch| batch.extent.place.file == located[0].extent.place.file));

    run(&mut rig, passes.pop().unwrap(), UNLIMITED);
    rig.verify().unwrap();
    rig.lose_power_and_reopen();
}

#[test]
fn a_checkpoint_is_written_while_a_slow_pass_waits_for_its_allowance() {
    let mut rig = shared(0, 10, 900);
    let pass = whole(&rig, |_| Fate::Dropped);
    let bytes_per_second_max = rig.log.partition_bytes(SMALL) as f64 / 2.0;
    rig.sieves.submit(&rig.log, vec![pass], Allowance { bytes_per_second_max, ..UNLIMITED });
    rig.wait(Duration::ZERO);
    add(&mut rig, 1, 10);
    assert_eq!(rig.log.checkpointed(), rig.log.last_id());
    rig.wait(SECOND);
    assert_eq!((rig.step_keeper(), rig.log.compacted(SMALL).below_offset), (Progress::Paused, 0));
    rig.wait(SECOND);
    assert_eq!(rig.log.compacted(SMALL).below_offset, 10);
    rig.lose_power_and_reopen();
}

#[test]
fn a_pass_that_cannot_be_made_changes_nothing_and_says_why() {
    let mut rig = shared(0, 3, 900);
    rig.produce(SMALL.0, b"unsealed");
    let files = rig.files("");
    let failure = |rig: &mut Rig, passes: Vec<Pass>| {
        rig.sieves.submit(&rig.log, passes, UNLIMITED);
        rig.settle();
        assert_eq!(rig.files(""), files);
        rig.verify().unwrap();
        rig.sieves.0.lock().errors.pop().unwrap()
    };

    let passes = vec![rig.sieves.pass(SMALL.0, 4, |_| Fate::Dropped)];
    assert!(failure(&mut rig, passes).to_string().ends_with("no checkpoint covers its batches"));
    let passes = vec![whole(&rig, |_| Fate::Dropped), whole(&rig, |_| Fate::Dropped)];
    assert!(failure(&mut rig, passes).to_string().ends_with("its partition has another"));
    let passes = vec![whole(&rig, |extent| if extent.base_offset < 2 { Fate::Dropped } else { Fate::Refused })];
    let CompactError::Read(SMALL, error) = failure(&mut rig, passes) else { panic!("the partition is not named") };
    assert!(
        error.to_string().ends_with("segment is damaged: the batch with offset 2 cannot be compacted: it is refused")
    );
    rig.disk.set_capacity(rig.disk.used_bytes() + 60);
    let passes = vec![whole(&rig, |_| Fate::Kept)];
    assert!(matches!(failure(&mut rig, passes), CompactError::Write(error) if error.is_disk_full()));
    assert!(rig.log.failure().is_none());
}
