//! DescribeProducers, 0: the producers that some partitions remember, and where their open transactions begin.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_producers_request::TopicRequest;
use anabranch_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use anabranch_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::Topic;
use crate::partitions::Partition;
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Topic)]);

/// A response takes no further partition once it names this many. A request can name the same one many times.
const PRODUCERS_MAX: usize = 1 << 20;

pub(super) async fn handle(cx: Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let (image, mut count) = (cx.node.metadata.image(), 0);
    let describe = |TopicRequest { name, partition_indexes }| {
        let topic = (cx.authorize(Operation::Read, Resource::Topic(&name)))
            .and_then(|()| image.topic(&name).ok_or_else(|| topics::missing_code(&name)));
        let describe = |partition_index| {
            let (error_code, active_producers) = match topic.and_then(|topic| replica(&cx, topic, partition_index)) {
                Ok(_) if count >= PRODUCERS_MAX => (ErrorCode::INVALID_REQUEST, Vec::new()),
                Ok(partition) => (ErrorCode::NONE, partition.describe_producers()),
                Err(error) => (error, Vec::new()),
            };
            count += active_producers.len();
            PartitionResponse { partition_index, error_code, error_message: None, active_producers }
        };
        TopicResponse { partitions: partition_indexes.into_iter().map(describe).collect(), name }
    };
    DescribeProducersResponse { throttle_time_ms: 0, topics: request.topics.into_iter().map(describe).collect() }
}

/// As in Kafka, a follower answers too.
fn replica(cx: &Context, topic: &Topic, index: i32) -> Result<Partition, ErrorCode> {
    let (partitions, view) = (&cx.node.partitions, cx.node.cluster.view());
    partitions.leader(topic, index).or_else(|error| partitions.follower(&view, topic, index).ok_or(error))
}
