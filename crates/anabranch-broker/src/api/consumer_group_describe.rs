//! ConsumerGroupDescribe, versions 0 and 1. A classic group counts as not found, and clients then use DescribeGroups.
//!
//! 1 says which protocol each member speaks.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::consumer_group_describe_response::DescribedGroup;
use anabranch_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::Group), (Operation::Describe, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let check = |id: &String| {
        cx.authorize(Operation::Describe, Resource::Group(id))?;
        if id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(()) }
    };
    let describe = |ids| cx.node.groups.describe_consumers(ids);
    let described = Context::serve_allowed(request.group_ids.clone(), check, describe).await;
    let groups = request.group_ids.into_iter().zip(described).map(|(group_id, described)| {
        match described.and_then(|group| authorize_topics(&cx, &group).map(|()| group)) {
            Ok(group) => {
                let asked = request.include_authorized_operations;
                DescribedGroup { authorized_operations: cx.operations_on(Resource::Group(&group_id), asked), ..group }
            }
            Err(error_code) => {
                let is_missing = error_code == ErrorCode::GROUP_ID_NOT_FOUND;
                let error_message = is_missing.then(|| format!("Consumer group {group_id:.1000} not found."));
                DescribedGroup { group_id, error_code, error_message, ..Default::default() }
            }
        }
    });
    ConsumerGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
}

/// Assignments show which topics exist.
fn authorize_topics(cx: &Context, group: &DescribedGroup) -> Result<(), ErrorCode> {
    let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    topics.try_for_each(|topic| cx.authorize(Operation::Describe, Resource::Topic(&topic.topic_name)))
}
