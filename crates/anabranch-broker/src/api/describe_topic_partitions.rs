//! DescribeTopicPartitions, version 0: where partitions are, in the order of their topics' names, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use anabranch_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::atlas::{Atlas, Placement};
use crate::metadata::Topic;
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let (image, atlas) = (cx.node.metadata.image(), cx.atlas());
    let asked: BTreeSet<&str> = request.topics.iter().map(|topic| &*topic.name).collect();
    let (first_name, first_index) = request.cursor.as_ref().map_or(("", 0), |it| (&it.topic_name, it.partition_index));
    let mut response = DescribeTopicPartitionsResponse { next_cursor: None, ..Default::default() };
    if request.cursor.is_some() && (first_index < 0 || !(asked.is_empty() || asked.contains(first_name))) {
        response.topics = asked.iter().map(|name| refusal(name, ErrorCode::INVALID_REQUEST)).collect();
        return response;
    }

    let all = image.topics_from(first_name).map(|topic| &*topic.name).take_while(|_| asked.is_empty());
    let all = all.filter(|name| cx.may(Operation::Describe, Resource::Topic(name)));
    let limit_max = image.settings().max_request_partition_size_limit as i32;
    let mut room = request.response_partition_limit.clamp(1, limit_max);
    for name in asked.range(first_name..).copied().chain(all) {
        let allowed = cx.authorize(Operation::Describe, Resource::Topic(name));
        let topic = match allowed.and(image.topic(name).ok_or_else(|| topics::missing_code(name))) {
            Ok(topic) => topic,
            Err(error_code) => {
                response.topics.push(refusal(name, error_code));
                continue;
            }
        };
        let start = if name == first_name { first_index.min(topic.partition_count()) } else { 0 };
        let end = start.saturating_add(room).min(topic.partition_count());
        if room > 0 {
            response.topics.push(describe(&cx, &atlas, topic, start..end));
        }
        if end < topic.partition_count() {
            response.next_cursor = Some(Cursor { topic_name: name.into(), partition_index: end });
            break;
        }
        room -= end - start;
    }
    response
}

fn describe(cx: &Context, atlas: &Atlas, topic: &Topic, indexes: Range<i32>) -> DescribeTopicPartitionsResponseTopic {
    let partition = |partition_index| {
        let Placement { error_code, leader_id, leader_epoch, replica_nodes, isr_nodes, offline_replicas } =
            atlas.placement(topic, partition_index);
        DescribeTopicPartitionsResponsePartition {
            error_code,
            partition_index,
            leader_id,
            leader_epoch,
            replica_nodes,
            isr_nodes,
            eligible_leader_replicas: Some(Vec::new()),
            last_known_elr: Some(Vec::new()),
            offline_replicas,
        }
    };
    DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode::NONE,
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: indexes.map(partition).collect(),
        topic_authorized_operations: cx.operations_on(Resource::Topic(&topic.name), true),
    }
}

fn refusal(name: &str, error_code: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic { error_code, name: Some(name.into()), ..Default::default() }
}
