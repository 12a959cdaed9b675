//! Random writes, transactions, rounds and power losses, beside a model that forgets nothing.

use std::collections::BTreeMap;

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{Compression, Offset, ProducerId};
use bytes::Bytes;
use fastrand::Rng;

use super::rig::{HOUR_MS, PARTITIONS, Rig, Row, Stored, batch};
use crate::compaction::round::RoundError;
use crate::lane::Watermarks;

const SEEDS: u64 = 6;
const STEPS: usize = 140;
const PRODUCERS: usize = 3;
/// The producers below this write only in transactions.
const TRANSACTORS: usize = 2;
const RETENTION_MS: i64 = 5 * HOUR_MS;

#[derive(Default)]
struct Producer {
    sequence: i32,
    last_batch: Option<i64>,
    /// The records of its open transaction.
    pending: BTreeMap<i64, Row>,
}

#[derive(Default)]
struct Model {
    /// Those that are committed.
    rows: BTreeMap<i64, Row>,
    /// For each offset that was written in a transaction that has ended, that of its marker.
    markers: BTreeMap<i64, i64>,
    codecs: BTreeMap<i64, Compression>,
    producers: [Producer; PRODUCERS],
    /// For each key, the last time at which a reader saw a value of it.
    seen_ms: BTreeMap<Option<Bytes>, i64>,
}

/// The last record of each key, unless that is a tombstone.
fn table<'a>(rows: impl Iterator<Item = (&'a i64, &'a Row)>) -> BTreeMap<i64, Row> {
    let last: BTreeMap<_, _> = rows.map(|(offset, row)| (&row.key, (*offset, row.clone()))).collect();
    last.into_values().filter(|(_, row)| row.value.is_some()).collect()
}

impl Model {
    async fn write(&mut self, rig: &Rig, index: usize, random: &mut Rng) {
        let row = |_| Row {
            key: Some(vec![random.u8(..25)].into()),
            value: (random.u8(..4) > 0).then(|| vec![random.u8(..); random.usize(..60)].into()),
            timestamp: rig.now_ms + random.i64(0..HOUR_MS),
        };
        let rows: Vec<_> = (0..1 + index * 4 + self.rows.len() % 3).map(row).collect();
        let codec = Compression::ALL[random.usize(..Compression::ALL.len())];
        let (mut batch, id) = (batch(&rows, codec), random.usize(..=PRODUCERS));
        if let Some(producer) = self.producers.get(id) {
            batch.set_producer(ProducerId(id as i64), 0, producer.sequence);
        }
        if id < TRANSACTORS {
            batch.set_transactional();
        }
        let Offset(offset) = rig.append(index, batch.freeze()).await.unwrap();
        if let Some(producer) = self.producers.get_mut(id) {
            (producer.sequence, producer.last_batch) = (producer.sequence + rows.len() as i32, Some(offset));
        }
        self.codecs.insert(offset, codec);
        let written = if id < TRANSACTORS { &mut self.producers[id].pending } else { &mut self.rows };
        written.extend((offset..).zip(rows));
    }

    async fn end_transaction(&mut self, rig: &Rig, index: usize, id: usize, commits: bool) {
        let Offset(marker) = rig.end_transaction(index, id as i64, commits).await;
        let pending = std::mem::take(&mut self.producers[id].pending);
        self.markers.extend(pending.keys().map(|&offset| (offset, marker)));
        self.rows.extend(pending.into_iter().filter(|_| commits));
    }

    /// Gives the records that a `read_committed` consumer gets.
    fn check(&mut self, rig: &Rig, index: usize) -> BTreeMap<i64, Row> {
        let (stored, replica) = (rig.read(index), rig.replica(index));
        let Watermarks { stable: Offset(stable), end: Offset(end), .. } = replica.lock().watermarks;
        let aborted = replica.lock().aborted_in(Offset(0)..Offset(end));
        let holds = |offset: i64| stored.iter().any(|it| it.extent.base_offset == offset);
        assert_eq!(stored.last().map_or(0, |last| last.extent.last_offset() + 1), end, "a consumer reaches the end");
        for offset in self.producers.iter().filter_map(|producer| producer.last_batch) {
            assert!(holds(offset), "a producer's last batch is gone");
        }
        let markers = stored.iter().filter_map(|it| self.markers.get(&it.extent.base_offset).copied());
        assert!(markers.chain(aborted.iter().map(|it| it.marker.0)).all(holds), "a transaction has lost its marker");
        for Stored { extent, batch, rows } in stored.iter().filter(|it| !it.rows.is_empty()) {
            let latest = rows.values().map(|row| row.timestamp).max().unwrap();
            assert_eq!((extent.max_timestamp, batch.max_timestamp()), (latest, latest));
            assert_eq!(batch.compression(), Ok(self.codecs[&extent.base_offset]));
        }

        let is_aborted = |batch: &Batch| {
            aborted
                .iter()
                .any(|it| it.producer == batch.producer_id() && (it.first..it.marker).contains(&batch.base_offset()))
        };
        let mut rows: BTreeMap<_, _> =
            stored.into_iter().filter(|it| !is_aborted(&it.batch)).flat_map(|it| it.rows).collect();
        let unstable = rows.split_off(&stable);
        let undecided = self.producers.iter().flat_map(|producer| &producer.pending);
        assert_eq!(unstable, self.rows.range(stable..).chain(undecided).map(|(at, row)| (*at, row.clone())).collect());
        assert!(rows.iter().all(|(offset, row)| self.rows.get(offset) == Some(row)), "a record was never committed");
        assert_eq!(table(rows.iter()), table(self.rows.range(..stable)));
        self.seen_ms.extend(rows.values().filter(|row| row.value.is_some()).map(|row| (row.key.clone(), rig.now_ms)));
        for (&offset, row) in self.rows.range(..stable).filter(|(offset, _)| !rows.contains_key(offset)) {
            assert!(rig.now_ms - row.timestamp >= rig.settings.min_compaction_lag_ms - HOUR_MS, "{offset} was young");
            if self.rows.range(offset + 1..stable).all(|(_, later)| later.key != row.key) {
                let seen_ms = self.seen_ms.get(&row.key).copied().unwrap_or(0);
                assert!(rig.now_ms - seen_ms >= RETENTION_MS, "a reader could miss the tombstone at {offset}");
            }
        }
        rows
    }
}

#[tokio::test]
async fn whatever_is_written_and_wherever_the_power_fails_only_what_may_go_goes_and_in_the_end_all_of_that() {
    let mut cut_short = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let lag_ms = [0, 3 * HOUR_MS][random.usize(..2)];
        let mut rig = Rig::new(seed, &[("delete.retention.ms", RETENTION_MS), ("min.compaction.lag.ms", lag_ms)]).await;
        rig.budget.memory_bytes = [300, 1 << 20][random.usize(..2)];
        let mut models: [Model; PARTITIONS] = Default::default();
        for _ in 0..STEPS {
            let index = random.usize(..PARTITIONS);
            if random.u8(..4) > 0 {
                match random.usize(..3 * TRANSACTORS) {
                    id @ ..TRANSACTORS => models[index].end_transaction(&rig, index, id, random.bool()).await,
                    _ => models[index].write(&rig, index, &mut random).await,
                }
                continue;
            }
            rig.now_ms += random.i64(0..2 * HOUR_MS);
            let crashes = random.u8(..3) == 0;
            if crashes {
                rig.disk.halt_after(random.u64(..80));
            }
            let disk = rig.disk.clone();
            // The log would go on trying to write a checkpoint, and the round would wait for that.
            let halted = async {
                while !disk.is_halted() {
                    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                }
            };
            let round = tokio::select! {
                biased;
                round = rig.round(random.u64(200..3000)) => round,
                () = halted, if crashes => Err(RoundError::Stalled),
            };
            if crashes {
                cut_short += usize::from(round.is_err());
                rig.lose_power().await;
            } else {
                round.unwrap();
            }
            models.iter_mut().enumerate().for_each(|(index, model)| drop(model.check(&rig, index)));
        }
        for (index, id) in (0..PARTITIONS).flat_map(|index| (0..TRANSACTORS).map(move |id| (index, id))) {
            models[index].end_transaction(&rig, index, id, random.bool()).await;
        }
        for _ in 0..3 {
            rig.wait(2 * RETENTION_MS).await;
        }
        for (index, model) in models.iter_mut().enumerate() {
            let rows = model.check(&rig, index);
            assert_eq!(rows, table(model.rows.iter()));
            assert_eq!(
                rig.read(index).iter().map(|it| it.rows.len()).sum::<usize>(),
                rows.len(),
                "no aborted record stays"
            );
            assert_eq!(rig.replica(index).lock().aborted_in(Offset(0)..Offset(i64::MAX)), []);
        }
    }
    assert!(cut_short > 0, "no round was ever cut short");
}
