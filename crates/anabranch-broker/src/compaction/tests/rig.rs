//! A lane with one compacted topic, and what a consumer reads from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_log::{Extent, Options, SimulatedDisk};
use anabranch_protocol::batch::{Batch, BatchBuilder, BatchMut, Batches};
use anabranch_protocol::{Compression, LeaderEpoch, NodeId, Offset, ProducerId, TopicId, Uuid};
use bytes::{Bytes, BytesMut};

use crate::compaction::plan::Subject;
use crate::compaction::round::{Budget, Cleaner, RoundError};
use crate::config::{Settings, TopicSettings};
use crate::lane::{AppendError, Incarnation, Lane, Marker, Replica};
use crate::raft_id::RaftId;
use crate::replication::{Durability, GroupOptions};

const TOPIC: TopicId = TopicId(Uuid::from_u128(1));
pub(super) const PARTITIONS: usize = 2;
/// Long beside the time that a round really takes, which it adds to the clock.
pub(super) const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    pub(super) timestamp: i64,
}

/// A batch as it is stored.
pub(super) struct Stored {
    pub(super) extent: Extent,
    pub(super) batch: Batch,
    pub(super) rows: BTreeMap<i64, Row>,
}

pub(super) struct Rig {
    pub(super) disk: SimulatedDisk,
    pub(super) lane: Lane,
    pub(super) now_ms: i64,
    pub(super) budget: Budget,
    pub(super) settings: Arc<TopicSettings>,
    cleaner: Cleaner,
}

async fn open(disk: &SimulatedDisk) -> Lane {
    let log = Options { segment_bytes: 4 << 10, ballast_bytes: 0, ..Options::default() };
    let (id, disk) = (RaftId { node: NodeId(0), directory: 1 }, Arc::new(disk.clone()));
    let lane = Lane::open(GroupOptions::lone(id, disk, log)).await.unwrap();
    lane.create(vec![(TOPIC, (0..PARTITIONS as i32).map(|index| (index, -1)).collect())], 1).await.unwrap();
    lane
}

pub(super) fn batch(rows: &[Row], codec: Compression) -> BatchMut {
    let mut builder = BatchBuilder::new();
    rows.iter().for_each(|row| builder.push(row.timestamp, row.key.as_deref(), row.value.as_deref(), &[]));
    builder.finish(codec, None).unwrap()
}

impl Rig {
    /// Unless `configs` say otherwise, all that is an hour old is compacted, and tombstones stay for a day.
    pub(super) async fn new(seed: u64, configs: &[(&str, i64)]) -> Self {
        let all = [("segment.ms", HOUR_MS), ("min.cleanable.dirty.ratio", 0)];
        let configs = all.iter().chain(configs).map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let disk = SimulatedDisk::new(seed);
        Self {
            lane: open(&disk).await,
            disk,
            now_ms: 1000 * HOUR_MS,
            budget: Budget { memory_bytes: 1 << 20, bytes_per_second: f64::MAX },
            settings: Arc::new(TopicSettings::resolve(&Settings::default(), &configs)),
            cleaner: Cleaner::default(),
        }
    }

    pub(super) fn replica(&self, index: usize) -> Arc<Replica> {
        self.lane.replica(TOPIC, index as i32).unwrap()
    }

    pub(super) async fn append(&self, index: usize, batch: Batch) -> Result<Offset, AppendError> {
        let (term, replica) = (self.lane.serving_term().unwrap_or_default(), self.replica(index));
        let (_, verified) = replica.lock().begin_verifying(Incarnation::of(&batch), false);
        let (keys, batches) = (vec![replica.key], vec![batch.into_bytes()]);
        Ok(self.lane.append(term, keys, batches, vec![verified], self.now_ms, Durability::Synced).await?[0]?
            .base_offset)
    }

    pub(super) async fn end_transaction(&self, index: usize, id: i64, commits: bool) -> Offset {
        let producer = Incarnation { id: ProducerId(id), epoch: 0 };
        let marker = Marker { producer, commits, coordinator_epoch: LeaderEpoch(0) }.encode(self.now_ms).unwrap();
        self.append(index, Batch::parse(marker).unwrap()).await.unwrap()
    }

    pub(super) fn subject(&self, index: usize) -> Subject {
        Subject {
            topic: "topic".into(),
            index: index as i32,
            settings: self.settings.clone(),
            is_internal: false,
            replica: self.replica(index),
        }
    }

    pub(super) async fn round(&mut self, spare_bytes: u64) -> Result<bool, RoundError> {
        let subjects = (0..PARTITIONS).map(|index| self.subject(index)).collect();
        self.cleaner.round(&self.lane, subjects, self.budget, || spare_bytes, self.now_ms).await
    }

    /// Lets time pass, and then does all that is due.
    pub(super) async fn wait(&mut self, ms: i64) {
        self.now_ms += ms;
        for _ in 0..2 {
            while self.round(u64::MAX).await.unwrap() {}
        }
    }

    pub(super) async fn lose_power(&mut self) {
        self.disk.halt_after(0);
        let _ = self.lane.close().await;
        self.disk.lose_power();
        (self.lane, self.cleaner) = (open(&self.disk).await, Cleaner::default());
    }

    pub(super) fn read(&self, index: usize) -> Vec<Stored> {
        let (key, mut all) = (self.replica(index).key, Vec::<Stored>::new());
        loop {
            let next = all.last().map_or(0, |last| last.extent.last_offset() + 1);
            let (located, mut bytes) =
                (self.lane.log().locate(key, next, i64::MAX, usize::MAX).unwrap(), BytesMut::new());
            if located.is_empty() {
                return all;
            }
            anabranch_log::read(&located, &mut bytes).unwrap();
            for (located, batch) in located.iter().zip(Batches::new(bytes.freeze())) {
                let batch = batch.unwrap();
                let records = batch.decompress(1 << 20).unwrap();
                let rows = records.iter().map(Result::unwrap).filter(|_| !batch.is_control()).map(|record| {
                    let (key, value) =
                        (record.key.map(Bytes::copy_from_slice), record.value.map(Bytes::copy_from_slice));
                    (record.offset.0, Row { key, value, timestamp: record.timestamp })
                });
                all.push(Stored { extent: located.extent, rows: rows.collect(), batch });
            }
        }
    }
}
