//! DescribeRedpandaRoles, key 15000, version 0: roles and their members, by name, from one moment of the metadata.
//!
//! A name that no role has is left out.

use std::collections::BTreeSet;

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_redpanda_roles_response::{Role, RoleMember};
use anabranch_protocol::messages::{DescribeRedpandaRolesRequest, DescribeRedpandaRolesResponse};

use super::{Context, Needs};
use crate::access::{Member, Members, Resource};
use crate::decisions::{ItemError, error_fields};

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: DescribeRedpandaRolesRequest) -> DescribeRedpandaRolesResponse {
    let outcome = describe(&cx, &request);
    let (error_code, error_message) = error_fields(&outcome);
    DescribeRedpandaRolesResponse { error_code, error_message, roles: outcome.unwrap_or_default(), throttle_time_ms: 0 }
}

fn describe(cx: &Context, request: &DescribeRedpandaRolesRequest) -> Result<Vec<Role>, ItemError> {
    cx.authorize(Operation::Describe, Resource::Cluster)?;
    let image = cx.node.metadata.image();
    let roles = &image.policy().roles;
    let names: BTreeSet<_> = request.role_name_filters.iter().flatten().map(|filter| &*filter.name).collect();
    if names.is_empty() {
        return Ok(roles.iter().map(|(name, members)| role(name, members)).collect());
    }
    Ok(names.into_iter().filter_map(|name| Some(role(name, roles.get(name)?))).collect())
}

fn role(name: &str, members: &Members) -> Role {
    let member = |member: &Member| RoleMember { member_type: member.kind as i8, name: member.name.to_string() };
    Role { name: name.into(), members: members.iter().map(member).collect() }
}
