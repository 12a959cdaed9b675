//! All ACLs, indexed so that a decision looks only at those that cover its resource and name its principals.
//!
//! **Invariant:** no pattern, and no principal under one, is left without an ACL.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use anabranch_protocol::acl::{PatternType, ResourceType};

use super::Acl;
use super::acl::WILDCARD;

/// The ACLs of one pattern, by principal.
pub(super) type Grants = BTreeMap<Arc<str>, BTreeSet<Acl>>;
/// By name. A copy shares what it does not change.
type Patterns = BTreeMap<Arc<str>, Arc<Grants>>;

static NO_PATTERNS: Patterns = Patterns::new();

#[derive(Clone, Debug, Default)]
pub(crate) struct Acls {
    patterns: BTreeMap<(ResourceType, PatternType), Patterns>,
    len: usize,
}

impl Acls {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// In their order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.patterns.values().flat_map(Patterns::values).flat_map(|grants| grants.values().flatten())
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let grants = self.patterns(acl.resource_type, acl.pattern_type).get(&acl.name);
        grants.and_then(|grants| grants.get(&acl.principal)).is_some_and(|acls| acls.contains(acl))
    }

    pub(crate) fn insert(&mut self, acl: Acl) {
        let patterns = self.patterns.entry((acl.resource_type, acl.pattern_type)).or_default();
        let grants = Arc::make_mut(patterns.entry(acl.name.clone()).or_default());
        self.len += usize::from(grants.entry(acl.principal.clone()).or_default().insert(acl));
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let Some(patterns) = self.patterns.get_mut(&(acl.resource_type, acl.pattern_type)) else { return };
        let Some(grants) = patterns.get_mut(&acl.name).map(Arc::make_mut) else { return };
        let Some(acls) = grants.get_mut(&acl.principal) else { return };
        self.len -= usize::from(acls.remove(acl));
        if acls.is_empty() {
            grants.remove(&acl.principal);
        }
        if grants.is_empty() {
            patterns.remove(&acl.name);
        }
    }

    /// The patterns that cover the resource of this type and name.
    pub(super) fn covering<'a>(&'a self, kind: ResourceType, name: &'a str) -> impl Iterator<Item = &'a Grants> {
        let literals = self.patterns(kind, PatternType::Literal);
        let named = [literals.get(name), literals.get(WILDCARD)].into_iter().flatten();
        named.chain(prefixes_of(name, self.patterns(kind, PatternType::Prefixed))).map(|grants| &**grants)
    }

    pub(super) fn patterns(&self, kind: ResourceType, pattern_type: PatternType) -> &Patterns {
        self.patterns.get(&(kind, pattern_type)).unwrap_or(&NO_PATTERNS)
    }
}

/// The longest first. Each lookup shortens what is left of the name, so the work follows its length and not the number
/// of patterns.
fn prefixes_of<'a>(mut name: &'a str, patterns: &'a Patterns) -> impl Iterator<Item = &'a Arc<Grants>> {
    std::iter::from_fn(move || {
        while !name.is_empty() {
            let (found, grants) = patterns.range::<str, _>((Bound::Unbounded, Bound::Included(name))).next_back()?;
            let shared = found.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == found.len();
            name = &name[..name.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(grants);
            }
        }
        None
    })
}
