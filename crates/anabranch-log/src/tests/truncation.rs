//! Dropping the end of a partition. The simulation does it too, amid other work.

use std::time::Duration;

use super::model::Command;
use super::rig::{Rig, small_options};
use super::sieve::{Fate, UNLIMITED};
use crate::PartitionKey;

const KEY: PartitionKey = PartitionKey(0);

/// A rig whose partition has these batches, in one sealed run.
fn sealed(bodies: &[&str]) -> Rig {
    let mut rig = Rig::new(0, small_options());
    bodies.iter().for_each(|body| rig.produce(KEY.0, body.as_bytes()));
    rig.checkpoint();
    rig.settle();
    rig
}

fn offsets(rig: &Rig) -> Vec<i64> {
    rig.verify().unwrap();
    rig.fetch_all(KEY).unwrap().iter().map(|batch| batch.extent.base_offset).collect()
}

#[test]
fn offsets_are_used_again_at_once_and_the_old_batches_leave_the_disk() {
    let mut rig = sealed(&["shared", "forked", "forked too"]);
    rig.run(Command::Truncate(KEY, 1));
    rig.produce(KEY.0, b"copied");
    assert_eq!(offsets(&rig), [0, 1]);
    rig.checkpoint();
    rig.settle();
    rig.lose_power_and_reopen();
    assert!(offsets(&rig) == [0, 1] && rig.disk_holds(b"forked"));
    (0..2).for_each(|_| rig.wait(Duration::from_secs(1_000)));
    rig.lose_power_and_reopen();
    assert!(offsets(&rig) == [0, 1] && !rig.disk_holds(b"forked"));
}

#[test]
fn a_partition_that_starts_anew_shows_nothing_that_was_trimmed_and_counts_as_not_compacted() {
    let mut rig = sealed(&["a", "b", "c"]);
    rig.sieves.submit(&rig.log, vec![rig.sieves.pass(KEY.0, 3, |_| Fate::Noted)], UNLIMITED);
    rig.settle();
    rig.run(Command::Trim(KEY, 2));
    assert_eq!(rig.log.compacted(KEY).below_offset, 3);
    rig.run(Command::Truncate(KEY, 0));
    rig.produce(KEY.0, b"new");
    for _ in 0..2 {
        let compacted = rig.log.compacted(KEY);
        assert_eq!((offsets(&rig), compacted.below_offset, compacted.revisit_offset), (vec![0], 0, None));
        rig.checkpoint();
        rig.settle();
        rig.lose_power_and_reopen();
    }
}

#[test]
fn a_pass_that_was_planned_before_a_truncation_is_refused() {
    let mut rig = sealed(&["a", "b"]);
    let pass = rig.sieves.pass(KEY.0, 1, |_| Fate::Dropped).for_edition(rig.log.edition());
    rig.run(Command::Truncate(KEY, 1));
    rig.sieves.submit(&rig.log, vec![pass], UNLIMITED);
    rig.settle();
    assert!(rig.sieves.0.lock().errors[0].to_string().contains("truncated"));
    assert_eq!(offsets(&rig), [0]);
}
