//! SyncGroup, versions 0 to 5. A follower's response waits for the leader's request.
//!
//! 3 adds static members, and 5 the protocol's type and name.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::groups::sync_refusal;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if let Err(error) = cx.authorize(Operation::Read, Resource::Group(&request.group_id)) {
        return sync_refusal(error);
    }
    cx.node.groups.sync(request).await.unwrap_or_else(sync_refusal)
}
