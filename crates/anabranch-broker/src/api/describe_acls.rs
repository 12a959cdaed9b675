//! DescribeAcls, versions 1 to 3: the ACLs that match a filter, by pattern.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use anabranch_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::{Context, Needs};
use crate::access::{Acl, AclFilter, Resource};
use crate::decisions::{ItemError, error_fields};
use crate::permissions;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let outcome = describe(&cx, &request);
    let (error_code, error_message) = error_fields(&outcome);
    DescribeAclsResponse { error_code, error_message, resources: outcome.unwrap_or_default(), throttle_time_ms: 0 }
}

fn describe(cx: &Context, asked: &DescribeAclsRequest) -> Result<Vec<DescribeAclsResource>, ItemError> {
    cx.authorize(Operation::Describe, Resource::Cluster)?;
    let image = cx.node.metadata.image();
    permissions::require_authorizer(&image)?;
    let codes = [asked.resource_type_filter, asked.pattern_type_filter, asked.operation, asked.permission_type];
    let texts = [&asked.resource_name_filter, &asked.principal_filter, &asked.host_filter].map(Option::as_deref);
    let filter = AclFilter::from_parts(codes, texts).map_err(ItemError::invalid_request)?;

    let matching: Vec<_> = image.policy().acls.iter().filter(|acl| filter.matches(acl)).collect();
    let patterns = matching
        .chunk_by(|a, b| (a.resource_type, a.pattern_type, &a.name) == (b.resource_type, b.pattern_type, &b.name));
    Ok(patterns.map(resource).collect())
}

fn resource(acls: &[&Acl]) -> DescribeAclsResource {
    let describe = |acl: &&Acl| AclDescription {
        principal: acl.principal.to_string(),
        host: acl.host.to_string(),
        operation: acl.operation.code(),
        permission_type: acl.permission.code(),
    };
    DescribeAclsResource {
        resource_type: acls[0].resource_type.code(),
        resource_name: acls[0].name.to_string(),
        pattern_type: acls[0].pattern_type.code(),
        acls: acls.iter().map(describe).collect(),
    }
}
