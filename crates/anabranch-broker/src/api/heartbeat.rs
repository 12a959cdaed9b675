//! Heartbeat, versions 0 to 4.
//!
//! 3 adds static members.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: HeartbeatRequest) -> HeartbeatResponse {
    if let Err(error_code) = cx.authorize(Operation::Read, Resource::Group(&request.group_id)) {
        return HeartbeatResponse { error_code, ..HeartbeatResponse::default() };
    }
    let error_code = match cx.node.groups.heartbeat(request).await {
        // Sessions start over once the group is loaded, and clients do not expect this error here.
        Ok(()) | Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::NONE,
        Err(error) => error,
    };
    HeartbeatResponse { error_code, ..HeartbeatResponse::default() }
}
