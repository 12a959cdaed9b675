//! Taking another replica's checkpoint. The simulation does it too, amid other work.

use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;

use super::model::{Batch, Command};
use super::rig::{Rig, small_options};
use super::sieve::{Fate, UNLIMITED};
use crate::{Import, Options, PartitionKey, WriteError};

/// Gives an import, and the number of entries that it adds to.
pub(super) fn begin(rig: &mut Rig) -> Option<(Import, usize)> {
    let (done, result) = mpsc::channel();
    rig.log.import(move |result| drop(done.send(result)));
    rig.step_keeper();
    let (import, base) = result.try_recv().unwrap().ok()?;
    Some((import, base.map_or(0, |base| base.applied.index as usize + 1)))
}

/// Brings the rig from `base` entries to `entries`: some partitions from their own end, others anew, or anew twice.
pub(super) fn finish(rig: &mut Rig, mut import: Import, base: usize, entries: usize, random: &mut Rng) -> bool {
    let (own, wanted) = (rig.model_after(base), rig.model_after(entries));
    let mut pull = || -> Result<(), WriteError> {
        for (&key, partition) in &wanted.partitions {
            let mut from = own.partitions.get(&key).map_or(0, |own| own.end);
            if own.partitions.get(&key).map_or(0, |own| own.truncations) != partition.truncations {
                import.replace(key, 0, None)?;
                from = 0;
            }
            let batches = |from| partition.since(from);
            for _ in 0..random.usize(..3) {
                let some = random.usize(..5);
                batches(from).take(some).try_for_each(|batch| import.push(key, &batch.extent, &batch.bytes))?;
                import.replace(key, random.i64(0..=partition.end), None)?;
                from = 0;
            }
            batches(from).try_for_each(|batch| import.push(key, &batch.extent, &batch.bytes))?;
        }
        import.sync()
    };
    pull().is_ok() && rig.install(import, entries)
}

fn produce(n: u8) -> Command {
    Command::Produce((0..3).map(|key| Batch::new(key, &[n; 60])).collect())
}

/// A rig that has six entries, of which five are applied and three checkpointed.
fn behind(seed: u64) -> Rig {
    let mut rig = Rig::new(seed, Options { segment_bytes: 1_000, ..small_options() });
    (0..3).for_each(|n| rig.run(produce(n)));
    rig.checkpoint();
    rig.settle();
    (3..5).for_each(|n| rig.run(produce(n)));
    rig.append(vec![produce(5)], true).unwrap();
    rig.writer.step().unwrap();
    rig
}

#[test]
fn a_crash_after_any_one_change_leaves_the_old_log_or_the_new() {
    let mut outcomes = [0, 0];
    for (seed, changes) in (0..).map(|seed| (seed, seed / 8)) {
        let mut rig = behind(seed);
        let (import, base) = begin(&mut rig).unwrap();
        let gone = [Command::Remove(PartitionKey(0)), Command::Trim(PartitionKey(1), 7)];
        rig.diverge(5, (6..12).map(produce).chain(gone).collect());
        rig.disk.halt_after(changes);
        if finish(&mut rig, import, base, 13, &mut Rng::with_seed(seed % 4)) {
            let _ = rig.append(vec![produce(13)], true);
            rig.settle();
        }
        let finished = !rig.disk.is_halted();
        rig.lose_power_and_reopen();
        outcomes[usize::from(rig.applied == 13)] += 1;
        if finished {
            return assert!(rig.applied == 13 && outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
        }
    }
}

#[test]
fn an_import_that_is_dropped_leaves_no_file_and_lets_compaction_go_on() {
    let mut rig = behind(0);
    rig.settle();
    let (files, compact) = (rig.files(""), |rig: &mut Rig| {
        rig.sieves.submit(&rig.log, vec![rig.sieves.pass(1, 3, |_| Fate::Dropped)], UNLIMITED);
        rig.wait(Duration::ZERO);
        rig.log.compacted(PartitionKey(1)).below_offset
    });
    let (mut import, _) = begin(&mut rig).unwrap();
    for (&key, partition) in &rig.model.partitions {
        partition.live.iter().for_each(|batch| import.push(key, &batch.extent, &batch.bytes).unwrap());
    }
    assert!(begin(&mut rig).is_none() && compact(&mut rig) == 0 && rig.files("") != files);

    let first = &rig.model.partitions[&PartitionKey(0)].live[0];
    let refusal = import.push(PartitionKey(9), &first.extent, &first.bytes[..30]).unwrap_err();
    assert!(refusal.to_string().contains("damaged") && import.sync().is_err());
    drop(import);
    assert_eq!(rig.files(""), files);
    assert_eq!(compact(&mut rig), 3);
    rig.lose_power_and_reopen();
}
