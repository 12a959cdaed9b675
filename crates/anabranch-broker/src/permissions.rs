//! The rules for changing ACLs and roles. Each checks all, and only then changes a draft.

use anabranch_protocol::ErrorCode;

use crate::access::{Acl, AclFilter, Members, check_name, role_principal};
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image};

const ACLS_MAX: usize = 200_000;
const ROLES_MAX: usize = 50_000;
const MEMBERS_MAX: usize = 10_000;

/// An ACL that nothing enforces would only mislead, so as in Kafka there are none without an authorizer.
pub(crate) fn require_authorizer(image: &Image) -> Result<(), ItemError> {
    const WHY: &str = "ACLs are not enforced: no listener authenticates, and authorizer.class.name is not set";
    if image.policy().is_enforced { Ok(()) } else { Err(ItemError::new(ErrorCode::SECURITY_DISABLED, WHY)) }
}

/// One that exists already is no error.
pub(crate) fn create_acl(draft: &mut Draft, acl: &Acl) -> Result<(), ItemError> {
    create_acl_for(draft, acl, "")
}

/// The same for a shadow link. One that exists already does not become the link's.
pub(crate) fn create_acl_for(draft: &mut Draft, acl: &Acl, link: &str) -> Result<(), ItemError> {
    acl.validate().map_err(ItemError::invalid_request)?;
    let acls = &draft.policy().acls;
    if acls.contains(acl) {
        return Ok(());
    }
    if acls.len() >= ACLS_MAX {
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, format!("a cluster keeps at most {ACLS_MAX} ACLs")));
    }
    draft.add_acl(acl, link);
    Ok(())
}

/// Gives the ACLs that it deleted.
pub(crate) fn delete_acls(draft: &mut Draft, filter: &AclFilter) -> Vec<Acl> {
    let matching: Vec<_> = draft.policy().acls.iter().filter(|acl| filter.matches(acl)).cloned().collect();
    matching.iter().for_each(|acl| draft.remove_acl(acl));
    matching
}

/// Makes the role, or replaces its members.
pub(crate) fn set_role(draft: &mut Draft, name: &str, members: &Members) -> Result<(), ItemError> {
    let link = draft.policy().role_maker(name).to_owned();
    set_role_for(draft, name, members, &link)
}

/// The same for a shadow link, whose role it becomes.
pub(crate) fn set_role_for(draft: &mut Draft, name: &str, members: &Members, link: &str) -> Result<(), ItemError> {
    let roles = &draft.policy().roles;
    check_name("role", name).map_err(ItemError::invalid_request)?;
    members.iter().try_for_each(|member| check_name("member", &member.name)).map_err(ItemError::invalid_request)?;
    let too_many = |message| Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    match roles.get(name) {
        Some(present) if present == members && draft.policy().role_maker(name) == link => return Ok(()),
        _ if members.len() > MEMBERS_MAX => return too_many(format!("a role has at most {MEMBERS_MAX} members")),
        None if roles.iter().len() >= ROLES_MAX => return too_many(format!("a cluster has at most {ROLES_MAX} roles")),
        _ => draft.set_role(name, members, link),
    }
    Ok(())
}

/// One that is missing is no error.
pub(crate) fn delete_role(draft: &mut Draft, name: &str, with_its_acls: bool) {
    if draft.policy().roles.get(name).is_some() {
        draft.remove_role(name);
    }
    if with_its_acls {
        delete_acls(draft, &AclFilter::of_principal(&role_principal(name)));
    }
}
