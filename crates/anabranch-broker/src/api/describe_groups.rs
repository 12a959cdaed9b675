//! DescribeGroups, versions 0 to 6. A consumer group counts as unknown: it has ConsumerGroupDescribe.
//!
//! 3 adds the authorized operations, 4 instance ids, and 6 makes an unknown group an error as well as `Dead`.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_groups_response::DescribedGroup;
use anabranch_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let check = |id: &String| cx.authorize(Operation::Describe, Resource::Group(id));
    let described = Context::serve_allowed(request.groups.clone(), check, |ids| cx.node.groups.describe(ids)).await;
    let groups = request.groups.into_iter().zip(described).map(|(id, described)| {
        let mut group = described.unwrap_or_else(|error| undescribed(id, error, cx.version));
        let asked = request.include_authorized_operations && group.error_code == ErrorCode::NONE;
        group.authorized_operations = cx.operations_on(Resource::Group(&group.group_id), asked);
        group
    });
    DescribeGroupsResponse { groups: groups.collect(), ..DescribeGroupsResponse::default() }
}

fn undescribed(group_id: String, error_code: ErrorCode, version: i16) -> DescribedGroup {
    let mut group = DescribedGroup { group_id, error_code, ..DescribedGroup::default() };
    if error_code == ErrorCode::GROUP_ID_NOT_FOUND {
        group.group_state = "Dead".to_owned();
        if version >= 6 {
            // The id is cut so that the message still fits into a string of the protocol.
            group.error_message = Some(format!("Group {:.1000} not found.", group.group_id));
        } else {
            group.error_code = ErrorCode::NONE;
        }
    }
    group
}
