//! OffsetDelete, version 0: removes a group's offsets for topics that it does not subscribe to.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use anabranch_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use anabranch_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::Image;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Delete, ResourceType::Group), (Operation::Read, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    match delete(&cx, request).await {
        Ok(topics) => OffsetDeleteResponse { topics, ..OffsetDeleteResponse::default() },
        Err(error_code) => OffsetDeleteResponse { error_code, ..OffsetDeleteResponse::default() },
    }
}

async fn delete(cx: &Context, mut request: OffsetDeleteRequest) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
    cx.authorize(Operation::Delete, Resource::Group(&request.group_id))?;
    let image = cx.node.metadata.image();
    let mut topics: Vec<_> = request.topics.iter_mut().map(|topic| look_up(cx, topic, &image)).collect();
    let codes = cx.node.groups.delete_offsets(&request.group_id, request.topics).await?;
    for (topic, code) in topics.iter_mut().zip(codes) {
        let undecided = topic.partitions.iter_mut().filter(|partition| partition.error_code == ErrorCode::NONE);
        undecided.for_each(|partition| partition.error_code = code);
    }
    Ok(topics)
}

/// Moves the partitions that are forbidden or do not exist from `request` into the response.
fn look_up(cx: &Context, request: &mut OffsetDeleteRequestTopic, image: &Image) -> OffsetDeleteResponseTopic {
    let topic = cx.authorize(Operation::Read, Resource::Topic(&request.name)).map(|()| image.topic(&request.name));
    let mut partitions = Vec::with_capacity(request.partitions.len());
    request.partitions.retain(|&OffsetDeleteRequestPartition { partition_index }| {
        let error_code = match topic {
            Ok(Some(topic)) if topic.lane(partition_index).is_some() => ErrorCode::NONE,
            Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Err(refusal) => refusal,
        };
        partitions.push(OffsetDeleteResponsePartition { partition_index, error_code });
        error_code == ErrorCode::NONE
    });
    OffsetDeleteResponseTopic { name: request.name.clone(), partitions }
}
