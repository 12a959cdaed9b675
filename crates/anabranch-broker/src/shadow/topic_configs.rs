//! What one cluster must learn of another's topics for a promotion or a failback. It travels as topic settings, so
//! that only Kafka's own API is needed.

use std::fmt::Write;

use anabranch_protocol::Offset;

use crate::config::Description;
use crate::lane::{OpenTransaction, Parting};
use crate::metadata::{Configs, Image, Topic};
use crate::node::Node;
use crate::topics::READ_ONLY;

/// Followed by a partition. Its leader shows it once the partition is read-only and has no open transaction.
const FINAL_OFFSET: &str = "anabranch.final.offset.";
/// Followed by a partition: `OFFSET,EPOCH`, and `,PRODUCER@FIRST_OFFSET` for each transaction that was aborted there.
const FORK: &str = "anabranch.fork.";
const FORK_CLUSTER_ID: &str = "anabranch.fork.cluster.id";
const FORK_TOPIC_ID: &str = "anabranch.fork.topic.id";
/// It is higher each time that the topic takes over.
const FORK_GENERATION: &str = "anabranch.fork.generation";
/// Followed by a partition whose copy did not begin at its source's start.
const FORK_START: &str = "anabranch.fork.start.";
/// Followed by a partition. Its leader shows whether nothing since the fork is trimmed, or forgotten by compaction.
const FORK_INTACT: &str = "anabranch.fork.intact.";

/// What a topic that has taken over says of its source.
pub(super) struct Forked {
    pub(super) cluster_id: String,
    pub(super) topic_id: String,
    pub(super) generation: u64,
    pub(super) partings: Vec<Parting>,
}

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
        facts.push((FORK_GENERATION.into(), shadow.generation.to_string()));
        facts.extend(
            shadow.starts.iter().enumerate().map(|(index, start)| (format!("{FORK_START}{index}"), start.to_string())),
        );
        for (index, fork) in (0..).zip(&shadow.forks) {
            if let Ok(partition) = node.partitions.leader(topic, index) {
                let state = partition.state();
                let is_intact = state.watermarks.start.max(state.cleaning.horizon()).0 <= fork.offset;
                facts.push((format!("{FORK_INTACT}{index}"), is_intact.to_string()));
            }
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

pub(super) fn is_intact(configs: &Configs, index: i32) -> Option<bool> {
    configs.get(&format!("{FORK_INTACT}{index}"))?.parse().ok()
}

/// `None` for a topic that has not taken over.
pub(super) fn forked(configs: &Configs) -> Result<Option<Forked>, String> {
    let Some(cluster_id) = configs.get(FORK_CLUSTER_ID).cloned() else { return Ok(None) };
    let read = || {
        let forks = (0..).map_while(|index| Some((index, configs.get(&format!("{FORK}{index}"))?)));
        let partings = forks.map(|(index, fork)| parting(fork, configs.get(&format!("{FORK_START}{index}"))));
        let (topic_id, generation) = (configs.get(FORK_TOPIC_ID)?.clone(), configs.get(FORK_GENERATION)?.parse().ok()?);
        Some(Forked { cluster_id, topic_id, generation, partings: partings.collect::<Option<_>>()? })
    };
    read().map(Some).ok_or_else(|| "the source describes its fork in a way that this release cannot read".into())
}

fn parting(fork: &str, start: Option<&String>) -> Option<Parting> {
    let count = |text: &str| text.parse::<i64>().ok().filter(|count| *count >= 0);
    let mut fields = fork.split(',');
    let (offset, epoch) = (count(fields.next()?)?, fields.next()?.parse().ok()?);
    let aborted = fields.map(|field| {
        let (producer, first) = field.split_once('@')?;
        Some(OpenTransaction { producer_id: count(producer)?, producer_epoch: 0, first_offset: count(first)? })
    });
    let copied_from = start.map_or(Some(0), |start| count(start))?;
    Some(Parting { offset, epoch, aborted: aborted.collect::<Option<_>>()?, copied_from })
}
