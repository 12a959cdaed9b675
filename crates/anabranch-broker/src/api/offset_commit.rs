//! OffsetCommit, versions 2 to 10. The response waits until the offsets are durable.
//!
//! 5 drops the client's own retention, 6 adds leader epochs, 7 static members, 9 member epochs and
//! `GROUP_ID_NOT_FOUND`, and 10 names topics by id.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use anabranch_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use anabranch_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use futures_util::TryFutureExt;

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::Image;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Read, ResourceType::Group), (Operation::Read, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let allowed = cx.authorize(Operation::Read, Resource::Group(&request.group_id));
    let commit = |request| {
        cx.node.groups.commit(request, cx.version >= 9).map_err(|error| match error {
            ErrorCode::GROUP_ID_NOT_FOUND if cx.version < 9 => ErrorCode::ILLEGAL_GENERATION,
            error => error,
        })
    };
    let topics = commit_allowed(&cx, request, allowed, cx.version >= 10, commit).await;
    OffsetCommitResponse { topics, ..OffsetCommitResponse::default() }
}

/// Gives `commit` the partitions that exist and are allowed, if any are, and puts its codes among the refusals.
pub(super) async fn commit_allowed<F: Future<Output = Result<Vec<ErrorCode>, ErrorCode>>>(
    cx: &Context,
    mut request: OffsetCommitRequest,
    allowed: Result<(), ErrorCode>,
    by_id: bool,
    commit: impl FnOnce(OffsetCommitRequest) -> F,
) -> Vec<OffsetCommitResponseTopic> {
    let image = cx.node.metadata.image();
    let mut topics: Vec<_> = request.topics.iter_mut().map(|it| look_up(cx, it, &image, allowed, by_id)).collect();
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let undecided: Vec<_> = partitions.filter(|partition| partition.error_code == ErrorCode::NONE).collect();
    if !undecided.is_empty() {
        let codes = commit(request).await.unwrap_or_else(|error| vec![error; undecided.len()]);
        undecided.into_iter().zip(codes).for_each(|(partition, code)| partition.error_code = code);
    }
    topics
}

/// Gives `request` both a name and an id, and moves the partitions that are forbidden or do not exist from it into the
/// response.
fn look_up(
    cx: &Context,
    request: &mut OffsetCommitRequestTopic,
    image: &Image,
    group_allowed: Result<(), ErrorCode>,
    by_id: bool,
) -> OffsetCommitResponseTopic {
    let topic = group_allowed.and_then(|()| {
        let by_id = by_id.then(|| image.topic_by_id(request.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID));
        let name = by_id.transpose()?.map_or(&*request.name, |topic| &topic.name);
        cx.authorize(Operation::Read, Resource::Topic(name))?;
        image.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    });
    let mut partitions = Vec::with_capacity(request.partitions.len());
    request.partitions.retain(|partition| {
        let error_code = match topic {
            Ok(topic) if topic.lane(partition.partition_index).is_some() => ErrorCode::NONE,
            Ok(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Err(error) => error,
        };
        partitions.push(OffsetCommitResponsePartition { partition_index: partition.partition_index, error_code });
        error_code == ErrorCode::NONE
    });
    if let Ok(topic) = topic {
        (request.name, request.topic_id) = (topic.name.to_string(), topic.id);
    }
    OffsetCommitResponseTopic { name: request.name.clone(), topic_id: request.topic_id, partitions }
}
