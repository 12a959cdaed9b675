//! CreateAcls, versions 1 to 3. The response waits until the ACLs are durable and in force.
//!
//! 3 adds users as resources.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::create_acls_request::AclCreation;
use anabranch_protocol::messages::create_acls_response::AclCreationResult;
use anabranch_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::{Context, Needs};
use crate::access::{Acl, Resource};
use crate::decisions::{ItemError, decide_all, error_fields};
use crate::metadata::Draft;
use crate::permissions;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster);
    let create = |draft: &mut Draft, wanted: &AclCreation| {
        allowed?;
        permissions::require_authorizer(draft)?;
        let codes = [wanted.resource_type, wanted.resource_pattern_type, wanted.operation, wanted.permission_type];
        let acl = Acl::from_parts(codes, [&wanted.resource_name, &wanted.principal, &wanted.host]);
        permissions::create_acl(draft, &acl.map_err(ItemError::invalid_request)?)
    };
    let results = decide_all(&cx.node, &request.creations, false, create).await.into_iter().map(|(_, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        AclCreationResult { error_code, error_message }
    });
    CreateAclsResponse { results: results.collect(), ..CreateAclsResponse::default() }
}
