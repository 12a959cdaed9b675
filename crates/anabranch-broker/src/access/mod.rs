//! Who may do what: ACLs, roles, and the decisions that follow from them, as Kafka's StandardAuthorizer makes them.
//!
//! This module knows nothing of how a client proves who it is, or of what a request means.

mod acl;
mod acls;
mod authorizer;
mod identity;
mod rights;
mod roles;
#[cfg(test)]
mod tests;

pub(crate) use self::acl::{Acl, AclFilter};
pub(crate) use self::acls::Acls;
pub(crate) use self::authorizer::{Authorizer, Policy};
pub(crate) use self::identity::{Identity, check_name};
pub(crate) use self::rights::{Resource, Rights};
pub(crate) use self::roles::{Member, MemberKind, Members, Roles, role_principal};
