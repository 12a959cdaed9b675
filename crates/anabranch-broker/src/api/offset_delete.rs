//! OffsetDelete, version 0: removes a group's offsets for topics that it does not subscribe to.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use anabranch_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use anabranch_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Context;

pub(super) async fn handle(cx: Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let image = cx.node.metadata.image();
    let exists = |name: &str, index| image.topic(name).is_some_and(|topic| topic.lane(index).is_some());
    let mut existing = request.topics.clone();
    for OffsetDeleteRequestTopic { name, partitions } in &mut existing {
        partitions.retain(|partition| exists(name, partition.partition_index));
    }
    let codes = match cx.node.groups.delete_offsets(&request.group_id, existing).await {
        Ok(codes) => codes,
        Err(error_code) => return OffsetDeleteResponse { error_code, ..OffsetDeleteResponse::default() },
    };
    let topics = request.topics.into_iter().zip(codes).map(|(OffsetDeleteRequestTopic { name, partitions }, code)| {
        let answer = |OffsetDeleteRequestPartition { partition_index }| OffsetDeleteResponsePartition {
            partition_index,
            error_code: if exists(&name, partition_index) { code } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION },
        };
        OffsetDeleteResponseTopic { partitions: partitions.into_iter().map(answer).collect(), name }
    });
    OffsetDeleteResponse { topics: topics.collect(), ..OffsetDeleteResponse::default() }
}
