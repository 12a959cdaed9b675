//! What one cluster must learn of another's topics for a promotion or a failback. It travels as topic settings, so
//! that only Kafka's own API is needed.

use std::fmt::Write;

use anabranch_protocol::Offset;

use crate::config::Description;
use crate::metadata::{Configs, Image, Topic};
use crate::node::Node;

/// The one that a client may set. It is described once it is set, or if it is asked for by name.
pub(crate) const READ_ONLY: &str = "anabranch.read.only";
/// Followed by a partition. Its leader shows it once the partition is read-only and has no open transaction.
const FINAL_OFFSET: &str = "anabranch.final.offset.";
/// Followed by a partition: `OFFSET,EPOCH`, and `,PRODUCER@FIRST_OFFSET` for each transaction that was aborted there.
pub(super) const FORK: &str = "anabranch.fork.";
pub(super) const FORK_CLUSTER_ID: &str = "anabranch.fork.cluster.id";
pub(super) const FORK_TOPIC_ID: &str = "anabranch.fork.topic.id";

/// What is described of `topic` beside its settings, to a client that asks for these keys, or with none for all.
pub(crate) fn describe(node: &Node, image: &Image, topic: &Topic, asked: &[String]) -> Vec<Description> {
    let mut facts: Vec<(String, String)> = Vec::new();
    if !topic.configs.contains_key(READ_ONLY) && asked.iter().any(|key| key == READ_ONLY) {
        facts.push((READ_ONLY.into(), false.to_string()));
    }
    for index in (0..topic.partition_count()).filter(|_| topic.settings.read_only) {
        let Ok(partition) = node.partitions.leader(topic, index) else { continue };
        let state = partition.state();
        if state.shadowing.fenced && !state.shadowing.is_copy() && !state.has_open_transaction() {
            facts.push((format!("{FINAL_OFFSET}{index}"), state.watermarks.end.to_string()));
        }
    }
    if let Some(shadow) = image.shadows().topic(topic.id).filter(|shadow| shadow.takes_writes()) {
        facts.push((FORK_CLUSTER_ID.into(), shadow.source_cluster_id.clone()));
        facts.push((FORK_TOPIC_ID.into(), shadow.source_topic_id.get().to_string()));
        for (index, fork) in shadow.forks.iter().enumerate() {
            let mut value = format!("{},{}", fork.offset, fork.source_epoch);
            for aborted in &fork.aborted {
                // Writing to a string does not fail.
                let _ = write!(value, ",{}@{}", aborted.producer_id, aborted.first_offset);
            }
            facts.push((format!("{FORK}{index}"), value));
        }
    }
    let described = |(name, value)| Description { name, value: Some(value), key: None, synonyms: Vec::new() };
    facts.into_iter().map(described).collect()
}

pub(super) fn final_offset(configs: &Configs, index: i32) -> Option<Offset> {
    configs.get(&format!("{FINAL_OFFSET}{index}"))?.parse().ok().map(Offset)
}
