//! DescribeGroups, versions 0 to 6.
//!
//! 3 adds the authorized operations, 4 instance ids, and 6 makes an unknown group an error as well as `Dead`.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::describe_groups_response::DescribedGroup;
use anabranch_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Context, operations};

pub(super) async fn handle(cx: Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let described = cx.node.groups.describe(request.groups.clone()).await;
    let groups = request.groups.into_iter().zip(described).map(|(id, described)| {
        let mut group = described.unwrap_or_else(|error| undescribed(id, error, cx.version));
        if request.include_authorized_operations && group.error_code == ErrorCode::NONE {
            group.authorized_operations = operations::ON_GROUP;
        }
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
