//! DeleteRecords, 0 to 2: moves partitions' starts forward.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::delete_records_request::DeleteRecordsPartition;
use anabranch_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use anabranch_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use anabranch_protocol::{ErrorCode, Offset};
use futures_util::{StreamExt, stream};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Delete, ResourceType::Topic)]);

/// How many trims of one request share a sync.
const TRIMS_AT_ONCE_MAX: usize = 1024;
const TO_THE_END: Offset = Offset(-1);

pub(super) async fn handle(cx: Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let allowed = cx.authorize(Operation::Delete, Resource::Topic(&topic.name)).map(|()| &*topic.name);
        let trims = stream::iter(topic.partitions).map(|partition| answer(&cx, allowed, partition));
        let partitions = trims.buffered(TRIMS_AT_ONCE_MAX).collect().await;
        topics.push(DeleteRecordsTopicResult { name: topic.name, partitions });
    }
    DeleteRecordsResponse { throttle_time_ms: 0, topics }
}

async fn answer(
    cx: &Context,
    topic: Result<&str, ErrorCode>,
    asked: DeleteRecordsPartition,
) -> DeleteRecordsPartitionResult {
    let result = async { trim(cx, topic?, &asked).await }.await;
    DeleteRecordsPartitionResult {
        partition_index: asked.partition_index,
        low_watermark: result.unwrap_or(Offset::NONE),
        error_code: result.err().unwrap_or_default(),
    }
}

async fn trim(cx: &Context, topic: &str, asked: &DeleteRecordsPartition) -> Result<Offset, ErrorCode> {
    let topic = cx.node.metadata.image().topic(topic).cloned().ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    if topic.is_internal() {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let partition = cx.node.partitions.leader(&topic, asked.partition_index)?;
    let policy = topic.settings.cleanup_policy;
    if (policy.compact && !policy.delete) || cx.node.metadata.image().shadows().is_copy(topic.id) {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    let end = partition.watermarks().end;
    match asked.offset {
        TO_THE_END => partition.trim_before(end).await,
        offset if (Offset(0)..=end).contains(&offset) => partition.trim_before(offset).await,
        _ => Err(ErrorCode::OFFSET_OUT_OF_RANGE),
    }
}
