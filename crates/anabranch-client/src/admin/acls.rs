//! Creates, lists and deletes ACLs.

use std::collections::BTreeSet;
use std::fmt;

use anabranch_protocol::acl::{ANY, CLUSTER_NAME, MATCH, Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::create_acls_request::AclCreation;
use anabranch_protocol::messages::delete_acls_request::DeleteAclsFilter;
use anabranch_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::{Admin, AdminError, known, left_out};
use crate::RequestError;

/// Brokers bound how much one request may change.
const ITEMS_PER_REQUEST_MAX: usize = 1000;

/// A rule that allows or denies a principal one operation on some resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Acl {
    /// Whom it is about: `User:<name>`, `User:*`, `Group:<name>` or `RedpandaRole:<name>`.
    pub principal: String,
    /// The address from which the client connects, or `*`.
    pub host: String,
    /// The type of the resources.
    pub resource_type: ResourceType,
    /// Their name, their prefix, or `*`.
    pub name: String,
    /// How the name selects them.
    pub pattern_type: PatternType,
    /// What the principal does.
    pub operation: Operation,
    /// Whether it may.
    pub permission: Permission,
}

impl Acl {
    /// The name of the one resource of the type [`ResourceType::Cluster`].
    pub const CLUSTER_NAME: &str = CLUSTER_NAME;

    /// Allows an operation on the resource of this name, from every host.
    pub fn allow(
        principal: impl Into<String>,
        operation: Operation,
        resource_type: ResourceType,
        name: impl Into<String>,
    ) -> Self {
        let (principal, host, name) = (principal.into(), "*".to_owned(), name.into());
        let (pattern_type, permission) = (PatternType::Literal, Permission::Allow);
        Self { principal, host, resource_type, name, pattern_type, operation, permission }
    }

    /// Denies it, whatever other ACLs allow.
    pub fn deny(
        principal: impl Into<String>,
        operation: Operation,
        resource_type: ResourceType,
        name: impl Into<String>,
    ) -> Self {
        Self { permission: Permission::Deny, ..Self::allow(principal, operation, resource_type, name) }
    }

    /// Covers every resource whose name starts with this one's.
    #[must_use]
    pub fn prefixed(self) -> Self {
        Self { pattern_type: PatternType::Prefixed, ..self }
    }

    /// Holds only for clients at this address.
    #[must_use]
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: host.into(), ..self }
    }

    /// From the codes of its resource type, pattern type, operation and permission, and its name, principal and host.
    fn from_wire(codes: [i8; 4], [name, principal, host]: [String; 3]) -> Result<Self, RequestError> {
        Ok(Self {
            resource_type: known("type of resource", codes[0], ResourceType::from_code)?,
            pattern_type: known("type of pattern", codes[1], PatternType::from_code)?,
            operation: known("kind of operation", codes[2], Operation::from_code)?,
            permission: known("permission", codes[3], Permission::from_code)?,
            name,
            principal,
            host,
        })
    }

    fn to_wire(&self) -> AclCreation {
        AclCreation {
            resource_type: self.resource_type.code(),
            resource_name: self.name.clone(),
            resource_pattern_type: self.pattern_type.code(),
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: self.operation.code(),
            permission_type: self.permission.code(),
        }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { principal, host, resource_type, name, pattern_type, operation, permission } = self;
        write!(f, "{permission} {principal:?} from {host:?} {operation} on {pattern_type} {resource_type} {name:?}")
    }
}

/// Selects ACLs. Each part that is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AclFilter {
    /// The principal, exactly as the ACL has it.
    pub principal: Option<String>,
    /// The host, exactly as the ACL has it.
    pub host: Option<String>,
    /// The type of the resources.
    pub resource_type: Option<ResourceType>,
    /// The name, which `pattern` says how to compare.
    pub name: Option<String>,
    /// Which patterns the name selects.
    pub pattern: PatternFilter,
    /// The operation. [`Operation::All`] selects only the ACLs that have that word.
    pub operation: Option<Operation>,
    /// The permission.
    pub permission: Option<Permission>,
}

/// Which patterns an [`AclFilter`]'s name selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PatternFilter {
    /// Those with that name, of any type.
    #[default]
    Any,
    /// Those with that name and this type.
    Only(PatternType),
    /// All that cover a resource of that name: itself, its prefixes and `*`.
    Match,
}

impl AclFilter {
    /// Every ACL.
    pub fn all() -> Self {
        Self::default()
    }

    /// The ACLs that name this principal.
    pub fn of_principal(principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..Self::all() }
    }

    /// The ACLs that bear on this resource, by its name, a prefix or `*`.
    pub fn covering(resource_type: ResourceType, name: impl Into<String>) -> Self {
        let (resource_type, name) = (Some(resource_type), Some(name.into()));
        Self { resource_type, name, pattern: PatternFilter::Match, ..Self::all() }
    }

    fn to_wire(&self) -> DeleteAclsFilter {
        DeleteAclsFilter {
            resource_type_filter: self.resource_type.map_or(ANY, ResourceType::code),
            resource_name_filter: self.name.clone(),
            pattern_type_filter: match self.pattern {
                PatternFilter::Any => ANY,
                PatternFilter::Only(pattern_type) => pattern_type.code(),
                PatternFilter::Match => MATCH,
            },
            principal_filter: self.principal.clone(),
            host_filter: self.host.clone(),
            operation: self.operation.map_or(ANY, Operation::code),
            permission_type: self.permission.map_or(ANY, Permission::code),
        }
    }
}

/// Selects that ACL alone.
impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        Self {
            principal: Some(acl.principal),
            host: Some(acl.host),
            resource_type: Some(acl.resource_type),
            name: Some(acl.name),
            pattern: PatternFilter::Only(acl.pattern_type),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}

impl Admin {
    /// Creates ACLs; one that exists is no error. The broker decides each alone, so after an error, which names the
    /// first that it refused, others may exist. Kafka's brokers enforce them a moment later.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<(), AdminError> {
        for acls in acls.chunks(ITEMS_PER_REQUEST_MAX) {
            let request = CreateAclsRequest { creations: acls.iter().map(Acl::to_wire).collect() };
            let attempt = || async {
                let mut results = self.controller().await?.call(1..=3, |_| request.clone()).await?.results.into_iter();
                for acl in acls {
                    let result = results.next().ok_or_else(left_out)?;
                    match RequestError::check_with(result.error_code, result.error_message) {
                        Ok(()) => {}
                        Err(cause) if cause.is_retriable() => return Err(cause),
                        Err(cause) => return Ok(Err(AdminError { action: format!("create the ACL {acl}"), cause })),
                    }
                }
                Ok(Ok(()))
            };
            self.run("create ACLs".to_owned(), attempt).await??;
        }
        Ok(())
    }

    /// The ACLs that a filter selects, in order. One with a word that this client lacks is an error, not left out.
    pub async fn describe_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>, AdminError> {
        let filter = filter.to_wire();
        let request = DescribeAclsRequest {
            resource_type_filter: filter.resource_type_filter,
            resource_name_filter: filter.resource_name_filter,
            pattern_type_filter: filter.pattern_type_filter,
            principal_filter: filter.principal_filter,
            host_filter: filter.host_filter,
            operation: filter.operation,
            permission_type: filter.permission_type,
        };
        self.run("list ACLs".to_owned(), || async {
            let response = self.client.cluster().call_any(1..=3, |_| request.clone()).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            let mut acls = Vec::new();
            for resource in response.resources {
                for acl in resource.acls {
                    let codes = [resource.resource_type, resource.pattern_type, acl.operation, acl.permission_type];
                    acls.push(Acl::from_wire(codes, [resource.resource_name.clone(), acl.principal, acl.host])?);
                }
            }
            acls.sort();
            Ok(acls)
        })
        .await
    }

    /// Deletes the ACLs that any of the filters selects, and gives them in order. After an error, some may be gone.
    pub async fn delete_acls(&self, filters: &[AclFilter]) -> Result<Vec<Acl>, AdminError> {
        let mut deleted = BTreeSet::new();
        for filters in filters.chunks(ITEMS_PER_REQUEST_MAX) {
            let request = DeleteAclsRequest { filters: filters.iter().map(AclFilter::to_wire).collect() };
            deleted.extend(self.run("delete ACLs".to_owned(), || self.delete_acls_once(&request)).await?);
        }
        Ok(deleted.into_iter().collect())
    }

    async fn delete_acls_once(&self, request: &DeleteAclsRequest) -> Result<Vec<Acl>, RequestError> {
        let results = self.controller().await?.call(1..=3, |_| request.clone()).await?.filter_results;
        if results.len() < request.filters.len() {
            return Err(left_out());
        }
        let mut acls = Vec::new();
        for result in results {
            RequestError::check_with(result.error_code, result.error_message)?;
            for acl in result.matching_acls {
                RequestError::check_with(acl.error_code, acl.error_message)?;
                let codes = [acl.resource_type, acl.pattern_type, acl.operation, acl.permission_type];
                acls.push(Acl::from_wire(codes, [acl.resource_name, acl.principal, acl.host])?);
            }
        }
        Ok(acls)
    }
}
