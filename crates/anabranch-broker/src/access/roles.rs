//! Roles: named sets of users and groups, to which ACLs give rights as `RedpandaRole:<name>`.
//!
//! **Invariant:** `by_member` is `by_name` turned round.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MemberKind {
    User = 0,
    Group = 1,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    pub(crate) kind: MemberKind,
    pub(crate) name: Arc<str>,
}

pub(crate) type Members = BTreeSet<Member>;

/// How an ACL names a role.
pub(crate) fn role_principal(role: &str) -> String {
    format!("RedpandaRole:{role}")
}

/// A copy shares the sets that it does not change.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roles {
    by_name: BTreeMap<Arc<str>, Arc<Members>>,
    by_member: BTreeMap<Member, Arc<BTreeSet<Arc<str>>>>,
}

impl Roles {
    pub(crate) fn get(&self, name: &str) -> Option<&Members> {
        self.by_name.get(name).map(|members| &**members)
    }

    /// By name.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Members)> {
        self.by_name.iter().map(|(name, members)| (&**name, &**members))
    }

    /// The names of the roles that have this member.
    pub(crate) fn of(&self, member: &Member) -> impl Iterator<Item = &str> + use<'_> {
        self.by_member.get(member).into_iter().flat_map(|names| names.iter().map(|name| &**name))
    }

    /// Makes the role, or replaces its members.
    pub(crate) fn set(&mut self, name: &str, members: Members) {
        self.remove(name);
        let name = Arc::<str>::from(name);
        for member in &members {
            Arc::make_mut(self.by_member.entry(member.clone()).or_default()).insert(name.clone());
        }
        self.by_name.insert(name, Arc::new(members));
    }

    pub(crate) fn remove(&mut self, name: &str) {
        for member in self.by_name.remove(name).iter().flat_map(|members| members.iter()) {
            let Some(names) = self.by_member.get_mut(member).map(Arc::make_mut) else { continue };
            names.remove(name);
            if names.is_empty() {
                self.by_member.remove(member);
            }
        }
    }
}
