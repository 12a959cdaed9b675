//! SyncGroup, versions 0 to 5. A follower's response waits for the leader's request.
//!
//! 3 adds static members, and 5 the protocol's type and name.

use anabranch_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Context;
use crate::groups::sync_refusal;

pub(super) async fn handle(cx: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    cx.node.groups.sync(request).await.unwrap_or_else(sync_refusal)
}
