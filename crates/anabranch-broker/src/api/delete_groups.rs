//! DeleteGroups, versions 0 to 3: removes empty groups with their offsets. A group named twice is answered once.
//!
//! 3 adds an error message.

use anabranch_protocol::messages::delete_groups_response::DeletableGroupResult;
use anabranch_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use foldhash::HashSet;

use super::Context;

pub(super) async fn handle(cx: Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut seen = HashSet::default();
    let ids: Vec<_> = request.groups_names.iter().filter(|id| seen.insert(*id)).cloned().collect();
    let codes = cx.node.groups.delete(ids.clone()).await;
    let result = |(group_id, error_code)| DeletableGroupResult { group_id, error_code, error_message: None };
    DeleteGroupsResponse {
        results: ids.into_iter().zip(codes).map(result).collect(),
        ..DeleteGroupsResponse::default()
    }
}
