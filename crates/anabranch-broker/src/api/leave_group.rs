//! LeaveGroup, versions 0 to 5.
//!
//! 3 takes many members, by id or by instance id, and 5 adds a reason.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::leave_group_response::MemberResponse;
use anabranch_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    if let Err(error_code) = cx.authorize(Operation::Read, Resource::Group(&request.group_id)) {
        return LeaveGroupResponse { error_code, ..LeaveGroupResponse::default() };
    }
    let is_batch = cx.version >= 3;
    let leavers = if is_batch {
        request.members
    } else {
        vec![MemberIdentity { member_id: request.member_id, ..MemberIdentity::default() }]
    };
    let mut response = LeaveGroupResponse::default();
    match cx.node.groups.leave(&request.group_id, leavers.clone()).await {
        Ok(codes) if is_batch => {
            let answer = |(MemberIdentity { member_id, group_instance_id, .. }, error_code)| MemberResponse {
                member_id,
                group_instance_id,
                error_code,
            };
            response.members = leavers.into_iter().zip(codes).map(answer).collect();
        }
        Ok(codes) => response.error_code = codes[0],
        Err(error) => response.error_code = error,
    }
    response
}
