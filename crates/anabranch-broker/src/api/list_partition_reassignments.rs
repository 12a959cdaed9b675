//! ListPartitionReassignments, version 0: the partitions that are moving, whether a user or the cluster began that.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use anabranch_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::{Image, Reassignment, Topic};

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(
    cx: Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(error_code) = cx.authorize(Operation::Describe, Resource::Cluster) {
        return ListPartitionReassignmentsResponse { error_code, ..ListPartitionReassignmentsResponse::default() };
    }
    let image = cx.node.metadata.image();
    let topics = match request.topics {
        None => image.topics().filter_map(|topic| list(&image, topic, topic.moves.keys().copied())).collect(),
        Some(topics) => {
            let mut asked = BTreeMap::<String, BTreeSet<i32>>::new();
            topics.into_iter().for_each(|topic| asked.entry(topic.name).or_default().extend(topic.partition_indexes));
            asked.into_iter().filter_map(|(name, indexes)| list(&image, image.topic(&name)?, indexes)).collect()
        }
    };
    ListPartitionReassignmentsResponse { topics, error_message: None, ..ListPartitionReassignmentsResponse::default() }
}

fn list(image: &Image, topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let partition = |partition_index| {
        let Reassignment { replicas, adding: adding_replicas, removing: removing_replicas } =
            image.reassignment(topic, partition_index)?;
        Some(OngoingPartitionReassignment { partition_index, replicas, adding_replicas, removing_replicas })
    };
    let partitions: Vec<_> = indexes.into_iter().filter_map(partition).collect();
    (!partitions.is_empty()).then(|| OngoingTopicReassignment { name: topic.name.to_string(), partitions })
}
