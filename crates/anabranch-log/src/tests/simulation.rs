//! Random work and random faults, checked against the model.
//!
//! `ANABRANCH_LOG_SEEDS=100..5000` runs other seeds than the usual few.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::import;
use super::model::{Batch, Command, Fetched};
use super::rig::{Rig, fetch, small_options};
use super::sieve::{Fate, UNLIMITED};
use crate::{Allowance, Located, Options, PartitionKey};

const STEPS: usize = 400;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("ANABRANCH_LOG_SEEDS") else { return usual };
    let (from, to) = text.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

struct Simulation {
    rig: Rig,
    random: Rng,
    /// The partitions in use. A removed one makes way for a new key.
    keys: Vec<u64>,
    votes: Vec<Option<Bytes>>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let options = Options {
            segment_bytes: [300, 2_000, 8_000, 40_000][random.usize(..4)],
            segment_extents_max: [20, 10_000][random.usize(..2)],
            tail_bytes_max: [0, 1_000, 1 << 20][random.usize(..3)],
            ballast_bytes: [0, 8_000][random.usize(..2)],
            ..small_options()
        };
        let keys = (0..random.u64(1..6)).collect();
        Self { rig: Rig::new(seed, options), random, keys, votes: vec![None] }
    }

    fn key(&mut self) -> PartitionKey {
        PartitionKey(self.keys[self.random.usize(..self.keys.len())])
    }

    fn offset(&mut self, key: PartitionKey) -> i64 {
        self.random.i64(0..=self.rig.model.partitions.get(&key).map_or(0, |partition| partition.end) + 1)
    }

    fn batch(&mut self) -> Batch {
        let mut body =
            vec![0; [self.random.usize(..30), self.random.usize(..5_000)][usize::from(self.random.u8(..) < 4)]];
        self.random.fill(&mut body);
        let (gap, records) = (self.random.i64(-5..3).max(0), self.random.i32(1..4));
        let max_timestamp = self.rig.journal.len() as i64 + self.random.i64(-40..40);
        Batch { gap, records, max_timestamp, ..Batch::new(self.key().0, &body) }
    }

    fn command(&mut self) -> Command {
        let key = self.key();
        match self.random.u8(..100) {
            0..2 => {
                let unused = self.keys.iter().max().unwrap() + 1;
                self.keys.iter_mut().filter(|used| **used == key.0).for_each(|used| *used = unused);
                Command::Remove(key)
            }
            2..12 => Command::Trim(key, self.offset(key)),
            12..25 => {
                let value = (self.random.u8(..4) > 0).then(|| vec![self.random.u8(..); self.random.usize(..40)].into());
                Command::Set(vec![self.random.u8(..12)].into(), value)
            }
            27..29 => Command::Truncate(key, self.offset(key)),
            29..31 => {
                let end = self.rig.model.partitions.get(&key).map_or(0, |partition| partition.end);
                Command::Truncate(key, (end - self.random.i64(0..20)).max(0))
            }
            25..27 => Command::Produce((0..150).map(|_| Batch::new(key.0, b"")).collect()),
            _ => Command::Produce((0..self.random.usize(..5)).map(|_| self.batch()).collect()),
        }
    }

    /// One thing that a broker or a background thread might do next.
    fn work(&mut self) {
        match self.random.u8(..100) {
            0..25 => {
                let commands = (0..self.random.usize(1..4)).map(|_| self.command()).collect();
                let _ = self.rig.append(commands, self.random.bool());
            }
            25..42 => drop(self.rig.writer.step()),
            42..55 => self.rig.apply(self.random.usize(1..12)),
            55..72 => (0..self.random.usize(1..4)).for_each(|_| _ = self.rig.step_keeper()),
            72..75 => self.compact(),
            75..80 => self.rig.purge(),
            80..84 => self.rig.now_ms += self.random.u64(..60_000),
            84..86 => self.rig.checkpoint(),
            86..88 => self.rig.tick_timer(),
            88..90 => self.rig.writer.mark(),
            90 => self.rig.log.roll(),
            91 => drop(self.rig.truncate_from(self.random.usize(self.rig.applied..=self.rig.journal.len()))),
            92 => {
                let vote = Bytes::from(self.random.u64(..).to_string());
                if self.rig.log.try_save_vote(&vote).is_ok() {
                    self.votes.clear();
                }
                self.votes.push(Some(vote));
            }
            _ => self.query(),
        }
    }

    /// Takes the passes that are under way further, or begins new ones that stop anywhere.
    fn compact(&mut self) {
        let sieves = self.rig.sieves.clone();
        if sieves.0.lock().is_busy {
            return;
        }
        let mut passes = std::mem::take(&mut sieves.0.lock().unfinished);
        if passes.is_empty() || self.random.u8(..5) == 0 {
            let pass = |&key: &u64| {
                let sealed = self.rig.log.compacted(PartitionKey(key)).sealed_offset;
                let (below, mut random) =
                    (self.random.i64(0..=sealed.saturating_mul(2)).min(sealed), self.random.fork());
                let fates = [Fate::Kept, Fate::Kept, Fate::Noted, Fate::Halved, Fate::Dropped];
                let pass = sieves.pass(key, below, move |_| fates[random.usize(..fates.len())]);
                let pass = pass.for_edition(self.rig.log.edition());
                if key.is_multiple_of(2) { pass } else { pass.without_erasing() }
            };
            passes = self.keys.iter().map(pass).collect();
        }
        sieves.submit(&self.rig.log, passes, Allowance { bytes_max: self.random.u64(..10_000), ..UNLIMITED });
    }

    /// Takes a checkpoint from a replica that is further on, while this one goes on working. Says whether it did.
    fn rebuild(&mut self) -> bool {
        let Some((import, base)) = import::begin(&mut self.rig) else { return false };
        (0..self.random.usize(..30)).for_each(|_| self.work());
        let (applied, len) = (self.rig.applied, self.rig.journal.len());
        let entries = if applied < len && self.random.bool() {
            self.random.usize(applied + 1..=len)
        } else {
            let commands = (0..self.random.usize(1..20)).map(|_| self.command()).collect();
            self.rig.diverge(self.random.usize(applied..=len), commands);
            self.rig.journal.len()
        };
        let is_done = import::finish(&mut self.rig, import, base, entries, &mut self.random);
        if is_done {
            self.rig.verify().unwrap()
        } else {
            self.restart()
        }
        is_done
    }

    fn query(&mut self) {
        let entries = self.rig.journal.len() + 2;
        let bytes_max = self.random.usize(..3_000);
        self.rig.verify_entries(self.random.usize(..entries), self.random.usize(..entries), bytes_max).unwrap();

        let key = self.key();
        let (from, below) = (self.offset(key), self.offset(key));
        let (log, partition) = (&self.rig.log, self.rig.model.partitions.get(&key).cloned().unwrap_or_default());
        let mut bytes = 0;
        let expected = partition.since(from).enumerate().take_while(|(n, batch)| {
            bytes += batch.bytes.len();
            batch.extent.base_offset < below && (*n == 0 || bytes <= bytes_max)
        });
        let expected: Vec<_> = expected.map(|(_, batch)| batch.clone()).collect();
        let located =
            [log.try_locate(key, from, below, bytes_max), Some(log.locate(key, from, below, bytes_max).unwrap())];
        for located in located.iter().flatten() {
            let files = located.chunk_by(|a, b| a.extent.place.file == b.extent.place.file).count();
            assert_eq!(fetch(located).unwrap(), expected[..if files == 16 { located.len() } else { expected.len() }]);
        }

        let one = |located: Option<Located>| -> Option<Fetched> { fetch(located.as_slice()).unwrap().pop() };
        let timestamp = self.random.i64(-50..entries as i64 + 50);
        let first = partition.since(from).find(|batch| batch.extent.max_timestamp >= timestamp);
        assert_eq!(one(log.first_at_or_after(key, timestamp, from).unwrap()).as_ref(), first);
        let latest = partition.since(from).rev().max_by_key(|batch| batch.extent.max_timestamp);
        assert_eq!(one(log.with_max_timestamp(key, from).unwrap()).as_ref(), latest);
        for bytes in [0, self.random.u64(..=partition.bytes()), partition.bytes(), partition.bytes() + 1] {
            assert_eq!(log.offset_keeping(key, bytes).unwrap(), partition.offset_keeping(bytes), "keeping {bytes}");
        }
        assert!(log.partition_bytes(key) >= partition.bytes());
        let lower = || partition.live.iter().map(|batch| batch.extent).filter(|extent| extent.last_offset() < below);
        let span = log.span_below(key, below).unwrap();
        assert_eq!(span.end_offset, lower().next_back().map(|last| last.last_offset() + 1));
        let trimmed_bytes = log.partition_bytes(key) - partition.bytes();
        assert!((0..=trimmed_bytes).contains(&(span.bytes - lower().map(|it| u64::from(it.len)).sum::<u64>())));
    }

    /// Stops in one way or another, and starts again. The start itself may be cut short, more than once.
    fn restart(&mut self) {
        if self.random.u8(..4) == 0 {
            self.rig.close();
        }
        loop {
            if self.random.bool() {
                self.rig.disk.lose_power()
            } else {
                self.rig.disk.kill()
            }
            match self.random.u8(..6) {
                0 => self.rig.disk.halt_after(self.random.u64(..8)),
                1 => self.rig.disk.fail_sync_after(self.random.u64(..3)),
                _ => break self.rig.reopen().unwrap(),
            }
            match self.rig.reopen() {
                Ok(()) => break,
                Err(error) => assert!(error.to_string().contains("simulated"), "{error}"),
            }
        }
        self.rig.verify().unwrap();
        assert!(self.votes.contains(&self.rig.log.vote()));
        self.votes = vec![self.rig.log.vote()];
    }

    /// With the faults over, all that is deleted must leave the disk and the figures must be exact.
    fn come_to_rest(&mut self) {
        let rig = &mut self.rig;
        rig.disk.set_capacity(u64::MAX);
        rig.settle();
        rig.apply(usize::MAX);
        rig.checkpoint();
        for _ in 0..2 {
            rig.wait(Duration::from_secs(1_000));
        }
        rig.verify().unwrap();
        assert!(rig.log.failure().is_none() && !rig.log.is_full());
        for (&key, partition) in &rig.model.partitions {
            assert_eq!(rig.log.partition_bytes(key), partition.bytes());
        }
        let usage = rig.log.usage();
        assert_eq!(usage.live_bytes, rig.model.partitions.values().map(|partition| partition.bytes()).sum());
        assert_eq!((usage.queued_bytes, usage.tail_bytes), (0, 0));
        assert_eq!(
            usage.files as usize,
            rig.disk.files().keys().filter(|path| path.extension().is_some_and(|kind| kind != "draft")).count()
        );

        for key in rig.model.partitions.keys().copied().collect::<Vec<_>>() {
            rig.run(Command::Remove(key));
        }
        rig.checkpoint();
        rig.settle();
        assert_eq!((rig.files(".segment").len(), rig.files(".pack"), rig.files(".index")), (1, vec![], vec![]));
        rig.lose_power_and_reopen();
    }
}

#[test]
fn without_faults_the_log_answers_as_the_model_does() {
    let (mut rewritten_bytes, mut compacted_bytes) = (0, 0);
    for seed in seeds(0..12) {
        let mut simulation = Simulation::new(seed);
        (0..2 * STEPS).for_each(|_| simulation.work());
        assert!(simulation.rig.reports.lock().errors.is_empty());
        assert!(simulation.rig.sieves.0.lock().errors.iter().all(|it| it.to_string().contains("truncated meanwhile")));
        rewritten_bytes += simulation.rig.log.usage().rewritten_bytes;
        compacted_bytes += simulation.rig.log.usage().compacted_bytes;
        simulation.come_to_rest();
    }
    assert!(compacted_bytes > 0 && rewritten_bytes > compacted_bytes, "compaction or the rewriter was never tried");
}

#[test]
fn no_crash_failed_sync_or_full_disk_loses_what_was_promised() {
    let mut rebuilds = 0;
    for seed in seeds(0..60) {
        let mut simulation = Simulation::new(seed);
        for _ in 0..STEPS {
            simulation.work();
            let Simulation { rig, random, .. } = &mut simulation;
            match random.u8(..150) {
                0..3 => rig.disk.halt_after(random.u64(..30)),
                3 => rig.disk.fail_sync_after(random.u64(..8)),
                4 => rig.disk.set_capacity(rig.disk.used_bytes() + random.u64(..3_000)),
                5..9 => rig.disk.set_capacity(u64::MAX),
                9 => simulation.restart(),
                10..60 if rig.disk.is_halted() || rig.log.failure().is_some() => simulation.restart(),
                60..62 => rebuilds += usize::from(simulation.rebuild()),
                _ => {}
            }
        }
        simulation.rig.disk.kill();
        simulation.rig.reopen().unwrap();
        simulation.come_to_rest();
    }
    assert!(rebuilds > 0, "no checkpoint was ever installed");
}

/// Goes through appends, checkpoints, truncations of the journal and of a partition, a rewrite and deletions.
fn busy_life(rig: &mut Rig) {
    let produce = |n: u8| Command::Produce((0..3).map(|key| Batch::new(key, &[n; 40])).collect());
    for n in 0..9 {
        let _ = rig.append(vec![produce(n), Command::Set(vec![n % 4].into(), Some(vec![n].into()))], n % 3 == 0);
        let _ = rig.writer.step();
        if n == 4 {
            let _ = rig.truncate_from(rig.applied + 1);
        }
        rig.apply(usize::MAX);
        rig.keeper.step(rig.now_ms);
    }
    let _ = rig.append(vec![Command::Truncate(PartitionKey(2), 3), produce(9)], false);
    let _ = rig.append(vec![Command::Remove(PartitionKey(0)), Command::Trim(PartitionKey(1), 7)], true);
    rig.settle();
    rig.apply(usize::MAX);
    rig.checkpoint();
    rig.settle();
    rig.wait(Duration::from_secs(10));
}

#[test]
fn a_crash_after_any_one_change_to_the_disk_loses_nothing() {
    const LOSSES_PER_CHANGE: u64 = 12;
    for (seed, changes) in (0..).map(|seed| (seed, seed / LOSSES_PER_CHANGE)) {
        let mut rig = Rig::new(seed, Options { segment_bytes: 1_000, ..small_options() });
        rig.disk.halt_after(changes);
        busy_life(&mut rig);
        let (finished, rewrote) = (!rig.disk.is_halted(), !rig.files(".pack").is_empty());
        rig.lose_power_and_reopen();
        if finished {
            return assert!(rewrote && changes > 100, "the life is too dull: {changes} changes");
        }
    }
}

#[test]
fn a_crash_while_a_torn_tail_is_cut_off_leaves_a_log_that_opens() {
    for seed in 0..200 {
        let mut rig = Rig::new(seed, Options { segment_bytes: 200, ..small_options() });
        rig.produce(0, b"synced");
        rig.append(vec![Command::Produce(vec![Batch::new(0, &[1; 100])]); 5], false).unwrap();
        rig.writer.step().unwrap();
        rig.disk.lose_power();
        rig.disk.halt_after(seed % 10);
        let _ = rig.reopen();
        rig.lose_power_and_reopen();
    }
}

#[test]
fn any_one_failed_sync_is_final_and_loses_nothing() {
    for syncs in 0.. {
        let mut rig = Rig::new(syncs, Options { segment_bytes: 1_000, ..small_options() });
        rig.disk.fail_sync_after(syncs);
        busy_life(&mut rig);
        let Some(failure) = rig.log.failure() else { return assert!(syncs > 30, "sync {syncs} failed unnoticed") };
        assert!(failure.to_string().starts_with("cannot sync /log"), "{failure}");
        assert!(rig.append(vec![Command::Produce(vec![])], false).is_err() && rig.log.save_vote(b"").is_err());
        rig.verify().unwrap();

        // The process starts again on what the page cache shows, and only then is the power lost.
        rig.disk.kill();
        rig.reopen().unwrap();
        rig.lose_power_and_reopen();
    }
}
