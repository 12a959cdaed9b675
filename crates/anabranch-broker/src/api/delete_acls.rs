//! DeleteAcls, versions 1 to 3: deletes the ACLs that match each filter, and lists them.
//!
//! An ACL that several filters match is listed under the first.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::delete_acls_request::DeleteAclsFilter;
use anabranch_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use anabranch_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::{Context, Needs};
use crate::access::{Acl, AclFilter, Resource};
use crate::decisions::{ItemError, decide_all, error_fields};
use crate::metadata::Draft;
use crate::permissions;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster);
    let delete = |draft: &mut Draft, asked: &DeleteAclsFilter| {
        allowed?;
        permissions::require_authorizer(draft)?;
        let codes = [asked.resource_type_filter, asked.pattern_type_filter, asked.operation, asked.permission_type];
        let texts = [&asked.resource_name_filter, &asked.principal_filter, &asked.host_filter].map(Option::as_deref);
        let filter = AclFilter::from_parts(codes, texts).map_err(ItemError::invalid_request)?;
        Ok(permissions::delete_acls(draft, &filter))
    };
    let results = decide_all(&cx.node, &request.filters, false, delete).await.into_iter().map(|(_, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        let matching_acls = outcome.iter().flatten().map(deleted).collect();
        DeleteAclsFilterResult { error_code, error_message, matching_acls }
    });
    DeleteAclsResponse { filter_results: results.collect(), ..DeleteAclsResponse::default() }
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl {
        error_code: ErrorCode::NONE,
        error_message: None,
        resource_type: acl.resource_type.code(),
        resource_name: acl.name.to_string(),
        pattern_type: acl.pattern_type.code(),
        principal: acl.principal.to_string(),
        host: acl.host.to_string(),
        operation: acl.operation.code(),
        permission_type: acl.permission.code(),
    }
}
