//! Moves partitions to other brokers, and lists those that are moving.

use std::collections::BTreeMap;

use anabranch_protocol::NodeId;
use anabranch_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use anabranch_protocol::messages::{AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest};

use super::{ANSWER_MARGIN, Admin, AdminError};
use crate::{RequestError, TopicPartition};

/// A partition's move to other brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The old replicas and the new together.
    pub replicas: Vec<NodeId>,
    /// Those that it gains.
    pub adding: Vec<NodeId>,
    /// Those that it loses.
    pub removing: Vec<NodeId>,
}

impl Admin {
    /// Begins to move each partition to those replicas, the first of which should lead, or with `None` cancels its move.
    ///
    /// It does not wait for the moves. If some are refused, the error is the first of those, and the others go ahead.
    pub async fn reassign_partitions(
        &self,
        targets: &[(TopicPartition, Option<Vec<NodeId>>)],
    ) -> Result<(), AdminError> {
        let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
        for (partition, replicas) in targets {
            let target = ReassignablePartition { partition_index: partition.partition(), replicas: replicas.clone() };
            by_topic.entry(partition.topic()).or_default().push(target);
        }
        let topics: Vec<_> = by_topic
            .into_iter()
            .map(|(name, partitions)| ReassignableTopic { name: name.into(), partitions })
            .collect();
        let request = |_| AlterPartitionReassignmentsRequest {
            timeout_ms: self.timeout_ms(),
            topics: topics.clone(),
            ..Default::default()
        };
        self.run("reassign partitions".into(), || async {
            let response = self.controller().await?.call_held(0..=1, ANSWER_MARGIN, request).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            for topic in response.responses {
                for it in topic.partitions {
                    let place = TopicPartition::new(topic.name.as_str(), it.partition_index);
                    RequestError::check_with(it.error_code, it.error_message.map(|cause| format!("{place}: {cause}")))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Every partition that is moving.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>, AdminError> {
        let request = |_| ListPartitionReassignmentsRequest { timeout_ms: self.timeout_ms(), topics: None };
        self.run("list the partitions that are moving".into(), || async {
            let response = self.controller().await?.call_held(0..=0, ANSWER_MARGIN, request).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            let mut moving = BTreeMap::new();
            for topic in response.topics {
                for it in topic.partitions {
                    let (replicas, adding, removing) = (it.replicas, it.adding_replicas, it.removing_replicas);
                    let partition = TopicPartition::new(topic.name.as_str(), it.partition_index);
                    moving.insert(partition, Reassignment { replicas, adding, removing });
                }
            }
            Ok(moving)
        })
        .await
    }
}
