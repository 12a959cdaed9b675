//! What the log should hold, kept in the plainest way.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};

use crate::{Extent, FileId, PartitionKey, Place};

/// A record batch before it has offsets.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub(super) key: PartitionKey,
    /// Offsets to leave out before it.
    pub(super) gap: i64,
    pub(super) records: i32,
    pub(super) max_timestamp: i64,
    pub(super) bytes: Bytes,
}

impl Batch {
    /// One record, as far as the log can tell: a stale prefix, the magic, a checksum and then `body`.
    pub(super) fn new(key: u64, body: &[u8]) -> Self {
        let mut bytes = vec![0xEE; 16];
        bytes.put_u8(2);
        bytes.put_u32(anabranch_checksum::crc32c(body));
        bytes.put_slice(body);
        Self { key: PartitionKey(key), gap: 0, records: 1, max_timestamp: 0, bytes: bytes.into() }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Command {
    Produce(Vec<Batch>),
    Trim(PartitionKey, i64),
    Truncate(PartitionKey, i64),
    Remove(PartitionKey),
    Set(Bytes, Option<Bytes>),
}

impl Command {
    pub(super) fn payload(&self) -> Vec<Bytes> {
        match self {
            Self::Produce(batches) => batches.iter().map(|batch| batch.bytes.clone()).collect(),
            other => vec![format!("{other:?}").into()],
        }
    }
}

/// A batch as a consumer must get it. Its place is the log's business.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fetched {
    pub(super) extent: Extent,
    pub(super) bytes: Bytes,
}

impl Fetched {
    pub(super) fn new(extent: Extent, bytes: Bytes) -> Self {
        Self { extent: Extent { place: Place { file: FileId(0), position: 0 }, ..extent }, bytes }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Partition {
    pub(super) live: Vec<Fetched>,
    pub(super) end: i64,
    pub(super) start: i64,
    pub(super) removed: bool,
    /// Each raises the epoch, which tells a batch from an earlier one at its offset.
    pub(super) truncations: i32,
}

impl Partition {
    pub(super) fn since(&self, offset: i64) -> impl DoubleEndedIterator<Item = &Fetched> {
        self.live.iter().filter(move |batch| batch.extent.last_offset() >= offset)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.live.iter().map(|batch| u64::from(batch.extent.len)).sum()
    }

    pub(super) fn offset_keeping(&self, bytes: u64) -> Option<i64> {
        let mut kept = 0;
        let starts = self.live.iter().rev().map(|batch| (batch.extent.base_offset, batch.extent.len));
        let end = self.live.last().map(|last| (last.extent.last_offset() + 1, 0));
        end.into_iter().chain(starts).find_map(|(start, len)| {
            kept += u64::from(len);
            (kept >= bytes).then_some(start)
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Model {
    pub(super) partitions: BTreeMap<PartitionKey, Partition>,
    pub(super) state: BTreeMap<Bytes, Bytes>,
}

impl Model {
    /// Applies the command whose payload lies at `place`, and returns the extents that it gives.
    pub(super) fn apply(&mut self, command: &Command, term: u64, mut place: Place) -> Vec<(PartitionKey, Extent)> {
        let mut extents = Vec::new();
        match command {
            Command::Produce(batches) => {
                for batch in batches {
                    let partition = self.partitions.entry(batch.key).or_default();
                    let extent = Extent {
                        base_offset: partition.end + batch.gap,
                        last_offset_delta: batch.records - 1,
                        leader_epoch: term as i32 + partition.truncations,
                        max_timestamp: batch.max_timestamp,
                        place,
                        len: batch.bytes.len() as u32,
                    };
                    place = place.advanced(batch.bytes.len());
                    if !partition.removed {
                        let mut bytes = Vec::new();
                        bytes.put_i64(extent.base_offset);
                        bytes.put_u32(extent.len - 12);
                        bytes.put_i32(extent.leader_epoch);
                        bytes.put_slice(&batch.bytes[16..]);
                        partition.live.push(Fetched::new(extent, bytes.into()));
                        partition.end = extent.last_offset() + 1;
                        extents.push((batch.key, extent));
                    }
                }
            }
            Command::Trim(key, start) => {
                let partition = self.partitions.entry(*key).or_default();
                partition.live.retain(|batch| batch.extent.last_offset() >= *start);
                (partition.start, partition.end) = (partition.start.max(*start), partition.end.max(*start));
            }
            Command::Truncate(key, offset) => {
                let partition = self.partitions.entry(*key).or_default();
                let offset = if *offset < partition.start { 0 } else { *offset };
                partition.live.retain(|batch| batch.extent.last_offset() < offset);
                (partition.start, partition.end) = (partition.start.min(offset), partition.end.min(offset));
                partition.truncations += 1;
            }
            Command::Remove(key) => {
                drop(self.partitions.insert(*key, Partition { removed: true, ..Default::default() }))
            }
            Command::Set(key, Some(value)) => drop(self.state.insert(key.clone(), value.clone())),
            Command::Set(key, None) => drop(self.state.remove(key)),
        }
        extents
    }
}
