//! JoinGroup, versions 0 to 9. The response waits for the group's next generation.
//!
//! 1 adds the rebalance timeout, 4 `MEMBER_ID_REQUIRED`, 5 static members, 7 the protocol type in the response,
//! 8 a reason, and 9 lets a static leader skip the assignment.

use anabranch_protocol::Uuid;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::groups::{Join, join_refusal};

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Group)]);

/// What leaves room for a dash and a UUID in the longest string of the protocol.
const MEMBER_ID_PREFIX_BYTES_MAX: usize = i16::MAX as usize - 37;

pub(super) async fn handle(cx: Context, mut request: JoinGroupRequest) -> JoinGroupResponse {
    if let Err(error) = cx.authorize(Operation::Read, Resource::Group(&request.group_id)) {
        return join_refusal(error, "");
    }
    if cx.version == 0 {
        request.rebalance_timeout_ms = request.session_timeout_ms;
    }
    let prefix = request.group_instance_id.as_deref().unwrap_or(&cx.client_id);
    let member_id = request.member_id.clone();
    let join = Join {
        fresh_member_id: format!(
            "{}-{}",
            &prefix[..prefix.floor_char_boundary(MEMBER_ID_PREFIX_BYTES_MAX)],
            Uuid::new_v4()
        ),
        request,
        client_id: cx.client_id.clone(),
        client_host: format!("/{}", cx.address.ip()),
        can_retry_with_id: cx.version >= 4,
        can_skip_assignment: cx.version >= 9,
    };
    cx.node.groups.join(join).await.unwrap_or_else(|error| join_refusal(error, &member_id))
}
