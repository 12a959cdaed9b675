//! Decides for one client what it may do, under whichever policy is current.
//!
//! **Invariant:** what is remembered from one policy is never used under another, so a change holds from the next
//! request on every connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::acls::Grants;
use super::{Acl, Acls, Identity, Member, MemberKind, Resource, Rights, Roles, role_principal};

const EVERYONE: &str = "User:*";
/// A decision that took fewer steps than this is as quick to make again as to look up.
const STEPS_WORTH_REMEMBERING: usize = 16;
const TOPICS_REMEMBERED_MAX: usize = 1024;
const TOPIC_NAME_BYTES_MAX: usize = 249;

/// All that decisions depend on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// Differs between any two policies that a node has had.
    pub(crate) version: u64,
    /// If not, everyone may do everything.
    pub(crate) is_enforced: bool,
    /// Whether a resource that no ACL covers is open to everyone.
    pub(crate) allows_uncovered: bool,
    /// The principals that ACLs do not bind.
    pub(crate) superusers: BTreeSet<String>,
    pub(crate) acls: Arc<Acls>,
    /// The ACLs that shadow links have made, each with its link's name.
    pub(crate) makers: Arc<BTreeMap<Acl, String>>,
    pub(crate) roles: Arc<Roles>,
    /// The roles that shadow links have copied, each with its link's name.
    pub(crate) role_makers: Arc<BTreeMap<String, String>>,
}

impl Policy {
    pub(crate) fn acls_made_by<'a>(&'a self, link: &'a str) -> impl Iterator<Item = &'a Acl> {
        self.makers.iter().filter(move |(_, maker)| *maker == link).map(|(acl, _)| acl)
    }

    /// Empty if no link has copied it.
    pub(crate) fn role_maker(&self, role: &str) -> &str {
        self.role_makers.get(role).map_or("", String::as_str)
    }

    pub(crate) fn is_superuser(&self, identity: &Identity) -> bool {
        self.superusers.contains(&identity.principal())
    }
}

/// One connection's view of the policy.
pub(crate) struct Authorizer {
    identity: Identity,
    host: IpAddr,
    subject: Mutex<Option<Subject>>,
}

/// A client under one policy.
struct Subject {
    policy_version: u64,
    is_superuser: bool,
    /// Every name by which an ACL reaches it.
    principals: BTreeSet<String>,
    costly_topics: HashMap<String, Rights>,
}

impl Authorizer {
    pub(crate) fn new(identity: Identity, host: IpAddr) -> Self {
        Self { identity, host, subject: Mutex::new(None) }
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn rights(&self, policy: &Policy, resource: Resource) -> Rights {
        if !policy.is_enforced {
            return Rights::ALL;
        }
        let mut subject = self.subject.lock();
        subject.take_if(|subject| subject.policy_version != policy.version);
        let subject = subject.get_or_insert_with(|| Subject::new(&self.identity, policy));
        if subject.is_superuser {
            return Rights::ALL;
        }
        let Resource::Topic(name) = resource else { return subject.decide(policy, resource, self.host).0 };
        if let Some(&rights) = subject.costly_topics.get(name) {
            return rights;
        }
        let (rights, steps) = subject.decide(policy, resource, self.host);
        if steps >= STEPS_WORTH_REMEMBERING && name.len() <= TOPIC_NAME_BYTES_MAX {
            if subject.costly_topics.len() >= TOPICS_REMEMBERED_MAX {
                subject.costly_topics.clear();
            }
            subject.costly_topics.insert(name.into(), rights);
        }
        rights
    }

    /// Whether there could be a topic that the client may write to.
    pub(crate) fn may_write_some_topic(&self, policy: &Policy) -> bool {
        let may_write = |name: &str| self.rights(policy, Resource::Topic(name)).contains(Operation::Write);
        let names = |pattern_type| policy.acls.patterns(ResourceType::Topic, pattern_type).keys();
        // No topic's name has a NUL, so one that ends in it stands for all that only a prefix or a wildcard covers.
        may_write("\0")
            || names(PatternType::Literal).any(|name| may_write(name))
            || names(PatternType::Prefixed).any(|prefix| may_write(&format!("{prefix}\0")))
    }
}

impl Subject {
    fn new(identity: &Identity, policy: &Policy) -> Self {
        let member = |kind, name: &str| Member { kind, name: name.into() };
        let groups = identity.groups.iter().map(|group| member(MemberKind::Group, group));
        let members = groups.chain([member(MemberKind::User, &identity.user)]);
        let mut principals: BTreeSet<_> = members.flat_map(|it| policy.roles.of(&it)).map(role_principal).collect();
        principals.extend(identity.groups.iter().map(|group| format!("Group:{group}")));
        principals.extend([identity.principal(), EVERYONE.into()]);
        Self {
            policy_version: policy.version,
            is_superuser: policy.is_superuser(identity),
            principals,
            costly_topics: HashMap::default(),
        }
    }

    /// The rights, and the steps that it took to find them.
    fn decide(&self, policy: &Policy, resource: Resource, host: IpAddr) -> (Rights, usize) {
        let (mut allowed, mut denied, mut steps) = (Rights::NONE, Rights::NONE, 0);
        for grants in policy.acls.covering(resource.kind(), resource.name()) {
            steps += grants.len().min(self.principals.len());
            for acl in self.own(grants).inspect(|_| steps += 1).filter(|acl| acl.covers_host(host)) {
                match acl.permission {
                    Permission::Allow => allowed = allowed | Rights::allowed_by(acl.operation),
                    _ => denied = denied | Rights::denied_by(acl.operation),
                }
            }
        }
        let is_uncovered = steps == 0;
        (if is_uncovered && policy.allows_uncovered { Rights::ALL } else { allowed & !denied }, steps)
    }

    /// The ACLs of a pattern that name this subject, found from whichever side is smaller.
    fn own<'a>(&'a self, grants: &'a Grants) -> impl Iterator<Item = &'a Acl> {
        let by_grant = (grants.len() <= self.principals.len()).then_some(grants);
        let by_principal = by_grant.is_none().then_some(&self.principals);
        let named = by_grant.into_iter().flatten().filter(|(principal, _)| self.principals.contains(&***principal));
        let looked_up = by_principal.into_iter().flatten().filter_map(|principal| grants.get(principal.as_str()));
        named.map(|(_, acls)| acls).chain(looked_up).flatten()
    }
}
