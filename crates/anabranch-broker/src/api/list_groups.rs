//! ListGroups, versions 0 to 5: the groups that this node coordinates.
//!
//! 4 adds each group's state and a filter on it, and 5 the same for its type.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::Group), (Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: ListGroupsRequest) -> ListGroupsResponse {
    match cx.node.groups.list(request).await {
        Ok(mut groups) => {
            if !cx.may(Operation::Describe, Resource::Cluster) {
                groups.retain(|group| cx.may(Operation::Describe, Resource::Group(&group.group_id)));
            }
            ListGroupsResponse { groups, ..ListGroupsResponse::default() }
        }
        Err(error_code) => ListGroupsResponse { error_code, ..ListGroupsResponse::default() },
    }
}
