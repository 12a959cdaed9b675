//! One group's committed offsets.
//!
//! **Invariant:** they change only through [`Offsets::replay`], and no topic is kept without an offset.

use std::collections::BTreeMap;

use super::record::{CommittedOffset, OffsetKey};

/// What an offset costs beyond its strings.
const ENTRY_BYTES: usize = 128;

/// An offset is charged for its names too, since its record, and later its tombstone, repeat them.
pub(super) fn offset_bytes(group: &str, topic: &str, metadata: &str) -> usize {
    ENTRY_BYTES + group.len() + topic.len() + metadata.len()
}

#[derive(Default)]
pub(super) struct Offsets {
    by_topic: BTreeMap<String, BTreeMap<i32, CommittedOffset>>,
    size_bytes: usize,
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.by_topic.get(topic)?.get(&partition)
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = (&String, &BTreeMap<i32, CommittedOffset>)> {
        self.by_topic.iter()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, i32, &CommittedOffset)> {
        self.topics().flat_map(|(topic, partitions)| {
            partitions.iter().map(|(partition, committed)| (topic.as_str(), *partition, committed))
        })
    }

    pub(super) fn replay(&mut self, key: &OffsetKey, value: Option<CommittedOffset>) {
        let bytes = |committed: &CommittedOffset| offset_bytes(&key.group, &key.topic, &committed.metadata);
        self.size_bytes += value.as_ref().map_or(0, bytes);
        let replaced = match (value, self.by_topic.get_mut(&key.topic)) {
            (Some(committed), Some(partitions)) => partitions.insert(key.partition, committed),
            (Some(committed), None) => {
                self.by_topic.entry(key.topic.clone()).or_default().insert(key.partition, committed)
            }
            (None, Some(partitions)) if partitions.len() > 1 || !partitions.contains_key(&key.partition) => {
                partitions.remove(&key.partition)
            }
            (None, _) => self.by_topic.remove(&key.topic).and_then(|mut partitions| partitions.remove(&key.partition)),
        };
        self.size_bytes -= replaced.as_ref().map_or(0, bytes);
    }
}
