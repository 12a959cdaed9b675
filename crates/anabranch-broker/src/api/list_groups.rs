//! ListGroups, versions 0 to 5: the groups that this node coordinates.
//!
//! 4 adds each group's state and a filter on it, and 5 the same for its type.

use anabranch_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::Context;

pub(super) async fn handle(cx: Context, request: ListGroupsRequest) -> ListGroupsResponse {
    match cx.node.groups.list(request).await {
        Ok(groups) => ListGroupsResponse { groups, ..ListGroupsResponse::default() },
        Err(error_code) => ListGroupsResponse { error_code, ..ListGroupsResponse::default() },
    }
}
