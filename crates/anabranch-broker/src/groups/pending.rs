//! The offsets that open transactions have written, which count only once those commit.
//!
//! **Invariant:** of two offsets that count, the later in the log wins, whichever came to count first. So replaying a
//! compacted log gives the same result.

use std::collections::BTreeMap;

use anabranch_protocol::ProducerId;
use foldhash::HashMap;

use super::offsets::offset_bytes;
use super::record::{CommittedOffset, OffsetKey};

/// The transactions that have written one offset, oldest first. One that was overwritten has no value left.
type Writers = Vec<(ProducerId, Option<CommittedOffset>)>;

#[derive(Default)]
pub(super) struct Pending {
    by_group: HashMap<String, BTreeMap<(String, i32), Writers>>,
    by_producer: HashMap<ProducerId, Vec<OffsetKey>>,
    size_bytes: usize,
}

impl Pending {
    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn holds(&self, group: &str, topic: &str, partition: i32) -> bool {
        self.by_group.get(group).is_some_and(|offsets| offsets.contains_key(&(topic.to_owned(), partition)))
    }

    /// The topics and partitions of `group` that have any.
    pub(super) fn of_group(&self, group: &str) -> impl Iterator<Item = &(String, i32)> {
        self.by_group.get(group).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn insert(&mut self, producer: ProducerId, key: OffsetKey, value: CommittedOffset) {
        let offsets = self.by_group.entry(key.group.clone()).or_default();
        let writers = offsets.entry((key.topic.clone(), key.partition)).or_default();
        let earlier = writers.iter().position(|(writer, _)| *writer == producer).map(|at| writers.remove(at).1);
        self.size_bytes += value.metadata.len();
        writers.push((producer, Some(value)));
        match earlier {
            Some(earlier) => self.size_bytes -= metadata_bytes(earlier.as_ref()),
            None => {
                self.size_bytes += key_bytes(&key);
                self.by_producer.entry(producer).or_default().push(key);
            }
        }
    }

    /// Notes that `key` has been written, or deleted, outside any transaction.
    pub(super) fn overwrite(&mut self, key: &OffsetKey) {
        let offsets = self.by_group.get_mut(&key.group);
        if let Some(writers) = offsets.and_then(|offsets| offsets.get_mut(&(key.topic.clone(), key.partition))) {
            self.size_bytes -= void(writers);
        }
    }

    /// Ends `producer`'s transaction, and gives the offsets that count from now on.
    pub(super) fn end(&mut self, producer: ProducerId, commits: bool) -> Vec<(OffsetKey, CommittedOffset)> {
        let keys = self.by_producer.remove(&producer).unwrap_or_default();
        let end = |key: OffsetKey| {
            let (offsets, place) = (self.by_group.get_mut(&key.group)?, (key.topic.clone(), key.partition));
            let writers = offsets.get_mut(&place)?;
            let at = writers.iter().position(|(writer, _)| *writer == producer)?;
            let (_, value) = writers.remove(at);
            self.size_bytes -= key_bytes(&key) + metadata_bytes(value.as_ref());
            self.size_bytes -= if commits { void(&mut writers[..at]) } else { 0 };
            if writers.is_empty() && offsets.remove(&place).is_some() && offsets.is_empty() {
                self.by_group.remove(&key.group);
            }
            Some((key, value.filter(|_| commits)?))
        };
        keys.into_iter().filter_map(end).collect()
    }
}

/// Takes the values of `writers`, and gives the bytes that this frees.
fn void(writers: &mut [(ProducerId, Option<CommittedOffset>)]) -> usize {
    writers.iter_mut().map(|(_, value)| metadata_bytes(value.take().as_ref())).sum()
}

/// Its names are held in both maps.
fn key_bytes(key: &OffsetKey) -> usize {
    2 * offset_bytes(&key.group, &key.topic, "")
}

fn metadata_bytes(value: Option<&CommittedOffset>) -> usize {
    value.map_or(0, |value| value.metadata.len())
}
