//! How ACLs, roles and superusers are stored, and how each record changes the [`Policy`].
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;

use prost::Message;

use crate::access::{Acl, Member, MemberKind, Members, Policy};
use crate::config::Settings;

/// The words are as their codes on the wire.
#[derive(Clone, Message)]
pub(super) struct AclRecord {
    #[prost(int32, tag = 1)]
    resource_type: i32,
    #[prost(int32, tag = 2)]
    pattern_type: i32,
    #[prost(string, tag = 3)]
    name: String,
    #[prost(string, tag = 4)]
    principal: String,
    #[prost(string, tag = 5)]
    host: String,
    #[prost(int32, tag = 6)]
    operation: i32,
    #[prost(int32, tag = 7)]
    permission: i32,
    /// The shadow link that made it, or empty.
    #[prost(string, tag = 8)]
    link: String,
}

#[derive(Clone, Message)]
pub(super) struct RoleRecord {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(string, repeated, tag = 2)]
    users: Vec<String>,
    #[prost(string, repeated, tag = 3)]
    groups: Vec<String>,
    /// The shadow link that copied it, or empty.
    #[prost(string, tag = 4)]
    link: String,
}

impl AclRecord {
    pub(super) fn new(acl: &Acl, link: &str) -> Self {
        Self { link: link.into(), ..acl.into() }
    }

    pub(super) fn add_to(self, policy: &mut Policy) {
        let Ok(acl) = self.acl() else { return };
        match self.link.is_empty() {
            true => forget_maker(policy, &acl),
            false => drop(Arc::make_mut(&mut policy.makers).insert(acl.clone(), self.link)),
        }
        Arc::make_mut(&mut policy.acls).insert(acl);
    }

    pub(super) fn remove_from(&self, policy: &mut Policy) {
        let Ok(acl) = self.acl() else { return };
        forget_maker(policy, &acl);
        Arc::make_mut(&mut policy.acls).remove(&acl);
    }

    pub(super) fn acl(&self) -> Result<Acl, String> {
        let codes = [self.resource_type, self.pattern_type, self.operation, self.permission];
        Acl::from_parts(codes.map(|code| code as i8), [&self.name, &self.principal, &self.host])
    }

    /// Lengths come first, so that no two ACLs have the same key whatever their texts hold.
    pub(super) fn key(&self) -> String {
        let Self { resource_type, pattern_type, name, principal, host, operation, permission, .. } = self;
        let lens = format!("{}/{}", name.len(), principal.len());
        format!("acl/{resource_type}/{pattern_type}/{operation}/{permission}/{lens}/{name}{principal}{host}")
    }
}

fn forget_maker(policy: &mut Policy, acl: &Acl) {
    if policy.makers.contains_key(acl) {
        Arc::make_mut(&mut policy.makers).remove(acl);
    }
}

impl From<&Acl> for AclRecord {
    fn from(acl: &Acl) -> Self {
        Self {
            resource_type: acl.resource_type.code().into(),
            pattern_type: acl.pattern_type.code().into(),
            name: acl.name.to_string(),
            principal: acl.principal.to_string(),
            host: acl.host.to_string(),
            operation: acl.operation.code().into(),
            permission: acl.permission.code().into(),
            link: String::new(),
        }
    }
}

impl RoleRecord {
    pub(super) fn new(name: &str, members: &Members, link: &str) -> Self {
        let names = |kind| members.iter().filter(|it| it.kind == kind).map(|it| it.name.to_string()).collect();
        Self { name: name.into(), users: names(MemberKind::User), groups: names(MemberKind::Group), link: link.into() }
    }

    pub(super) fn set_in(self, policy: &mut Policy) {
        Arc::make_mut(&mut policy.roles).set(&self.name, self.members());
        match self.link.is_empty() {
            true => forget_role_maker(policy, &self.name),
            false => drop(Arc::make_mut(&mut policy.role_makers).insert(self.name, self.link)),
        }
    }

    fn members(&self) -> Members {
        let users = self.users.iter().map(|name| (MemberKind::User, name));
        let all = users.chain(self.groups.iter().map(|name| (MemberKind::Group, name)));
        all.map(|(kind, name)| Member { kind, name: name.as_str().into() }).collect()
    }
}

pub(super) fn remove_role(policy: &mut Policy, name: &str) {
    forget_role_maker(policy, name);
    Arc::make_mut(&mut policy.roles).remove(name);
}

fn forget_role_maker(policy: &mut Policy, name: &str) {
    if policy.role_makers.contains_key(name) {
        Arc::make_mut(&mut policy.role_makers).remove(name);
    }
}

/// The policy of a node that has these settings, before any record.
pub(super) fn initial(settings: &Settings) -> Arc<Policy> {
    let superusers = settings.super_users.iter().flat_map(|list| list.split(';')).map(str::trim);
    Arc::new(Policy {
        is_enforced: settings.enforces_acls(),
        allows_uncovered: settings.allow_everyone_if_no_acl_found,
        superusers: superusers.filter(|principal| !principal.is_empty()).map(String::from).collect(),
        ..Policy::default()
    })
}
