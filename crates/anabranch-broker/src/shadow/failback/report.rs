//! What a failback has moved, or would.

use std::sync::Arc;

use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::errand::{self, Gather, Job};
use super::{each, stranded};
use crate::metadata::{Failback, ShadowTopic, Topic, TopicState};
use crate::node::Node;

/// How far a failback has come.
#[derive(Serialize, ToSchema)]
pub(crate) struct FailbackReport {
    /// Whether all the topics are shadows. If not, the work goes on, and the same call waits for it again.
    pub(super) finished: bool,
    pub(super) topics: Vec<FailbackTopic>,
    /// The topics that do not fail back, each with the reason, and those that are made again.
    pub(super) notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct FailbackTopic {
    pub(super) name: String,
    /// Null for what a dry run would begin.
    pub(super) state: Option<TopicState>,
    /// What it waits for.
    reason: Option<String>,
    /// It is made only once there is a record for it.
    stranded_topic: String,
    partitions: Vec<FailbackPartition>,
}

/// What is not known yet is null.
#[derive(Default, Serialize, ToSchema)]
struct FailbackPartition {
    partition: i32,
    fork_offset: i64,
    /// Where it ended before the failback.
    prior_end_offset: Option<i64>,
    stranded_records: Option<u64>,
    copied_anew: Option<bool>,
    /// Only in a dry run, which counts their records as if they would commit.
    open_transaction_count: Option<u64>,
}

impl FailbackTopic {
    pub(super) fn of(topic: &Topic, shadow: &ShadowTopic, failback: &Failback) -> Self {
        let partition = |index| {
            let rescue = failback.rescues.get(index as usize);
            FailbackPartition {
                partition: index,
                fork_offset: failback.parting(index).offset,
                prior_end_offset: rescue.map(|it| it.end),
                stranded_records: rescue.map(|it| it.records),
                copied_anew: rescue.map(|it| it.is_anew),
                open_transaction_count: None,
            }
        };
        let count = if failback.rescues.is_empty() { topic.lanes.len() } else { failback.rescues.len() };
        Self {
            name: topic.name.to_string(),
            state: Some(shadow.state()),
            reason: Some(shadow.reason.clone()).filter(|reason| !reason.is_empty()),
            stranded_topic: format!("{}{}", topic.name, stranded::SUFFIX),
            partitions: (0..count as i32).map(partition).collect(),
        }
    }

    /// Counts what would be stranded, until `deadline`. `intact` is what the source says of each partition.
    pub(super) async fn foreseen(
        node: &Node,
        topic: Arc<Topic>,
        failback: Failback,
        intact: Vec<Option<bool>>,
        deadline: Instant,
    ) -> Result<Self, String> {
        let counts = (0..).zip(intact).map(|(index, intact)| count(node, &topic, &failback, index, intact, deadline));
        let counts = counts.collect();
        let partitions = each(counts).await.into_iter().collect::<Result<_, _>>()?;
        Ok(Self { state: None, partitions, ..Self::of(&topic, &ShadowTopic::default(), &failback) })
    }
}

async fn count(
    node: &Node,
    topic: &Topic,
    failback: &Failback,
    index: i32,
    is_intact: Option<bool>,
    deadline: Instant,
) -> Result<FailbackPartition, String> {
    let (parting, mut from, mut records) = (failback.parting(index), 0, 0);
    loop {
        let found = errand::send(node, topic, index, 0, Job::Gather(Gather { parting: parting.clone(), from })).await?;
        (from, records) = (found.next, records + found.records);
        if from >= found.end || Instant::now() >= deadline {
            let keeps = if found.can_keep { is_intact } else { Some(false) };
            return Ok(FailbackPartition {
                partition: index,
                fork_offset: parting.offset,
                prior_end_offset: Some(found.end),
                stranded_records: (from >= found.end).then_some(records),
                copied_anew: if parting.offset == 0 { Some(false) } else { keeps.map(|keeps| !keeps) },
                open_transaction_count: Some(found.open_transactions),
            });
        }
    }
}
