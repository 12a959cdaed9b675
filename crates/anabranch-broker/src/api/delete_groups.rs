//! DeleteGroups, versions 0 to 3: removes empty groups with their offsets. A group named twice is answered once.
//!
//! 3 adds an error message.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::delete_groups_response::DeletableGroupResult;
use anabranch_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use foldhash::HashSet;

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Delete, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut seen = HashSet::default();
    let ids: Vec<_> = request.groups_names.iter().filter(|id| seen.insert(*id)).cloned().collect();
    let check = |id: &String| cx.authorize(Operation::Delete, Resource::Group(id));
    let deleted = Context::serve_allowed(ids.clone(), check, |ids| cx.node.groups.delete(ids)).await;
    let codes = deleted.into_iter().map(|result| result.unwrap_or_else(|error| error));
    let result = |(group_id, error_code)| DeletableGroupResult { group_id, error_code, error_message: None };
    DeleteGroupsResponse {
        results: ids.into_iter().zip(codes).map(result).collect(),
        ..DeleteGroupsResponse::default()
    }
}
