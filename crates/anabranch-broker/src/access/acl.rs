//! One ACL, and a filter that selects ACLs: what makes each valid, and what it matches.

use std::net::IpAddr;
use std::sync::Arc;

use anabranch_protocol::acl::{ANY, CLUSTER_NAME, MATCH, Operation, PatternType, Permission, ResourceType};
use ipnet::IpNet;

/// As a literal name or a host, it matches every one.
pub(super) const WILDCARD: &str = "*";
/// Of a name, a principal or a host.
const TEXT_BYTES_MAX: usize = 4096;

/// Sorted as its fields are listed, which keeps the ACLs of one pattern together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub(crate) resource_type: ResourceType,
    pub(crate) pattern_type: PatternType,
    pub(crate) name: Arc<str>,
    pub(crate) principal: Arc<str>,
    pub(crate) host: Arc<str>,
    pub(crate) operation: Operation,
    pub(crate) permission: Permission,
}

fn word<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, String> {
    from_code(code).ok_or_else(|| format!("{code} is not a {what} that an ACL can have"))
}

impl Acl {
    /// From the codes of its resource type, pattern type, operation and permission, and its name, principal and host.
    pub(crate) fn from_parts(codes: [i8; 4], [name, principal, host]: [&str; 3]) -> Result<Self, String> {
        Ok(Self {
            resource_type: word("type of resource", codes[0], ResourceType::from_code)?,
            pattern_type: word("type of pattern", codes[1], PatternType::from_code)?,
            operation: word("kind of operation", codes[2], Operation::from_code)?,
            permission: word("permission", codes[3], Permission::from_code)?,
            name: name.into(),
            principal: principal.into(),
            host: host.into(),
        })
    }

    /// Says why it may not be created, if it may not.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let Self { name, principal, host, .. } = self;
        Err(if [name, principal, host].iter().any(|text| text.len() > TEXT_BYTES_MAX) {
            format!("a name, a principal and a host have at most {TEXT_BYTES_MAX} bytes")
        } else if name.is_empty() {
            "the name of the resource is empty".into()
        } else if self.resource_type == ResourceType::Cluster && **name != *CLUSTER_NAME {
            format!("the cluster is named {CLUSTER_NAME:?}, not {name:?}")
        } else if !principal.contains(':') {
            format!("the principal {principal:?} needs a type, as in User:alice or RedpandaRole:readers")
        } else if host.is_empty() {
            "the host is empty; * matches every host".into()
        } else if host.contains('/') && host.parse::<IpNet>().is_err() {
            format!("the host {host:?} is not a network such as 10.0.0.0/8")
        } else {
            return Ok(());
        })
    }

    /// A host's name matches nothing, as in Kafka.
    pub(super) fn covers_host(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        *self.host == *WILDCARD
            || self.host.parse::<IpAddr>().is_ok_and(|host| host.to_canonical() == address)
            || self.host.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
    }

    pub(super) fn covers_name(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Prefixed => name.starts_with(&*self.name),
            _ => *self.name == *name || *self.name == *WILDCARD,
        }
    }
}

/// Each part that is `None` matches all.
#[derive(Debug, Default)]
pub(crate) struct AclFilter<'a> {
    resource_type: Option<ResourceType>,
    pattern_type: Option<PatternType>,
    /// Whether the name is that of a resource, which wildcards and prefixes cover too.
    by_effect: bool,
    name: Option<&'a str>,
    principal: Option<&'a str>,
    host: Option<&'a str>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

impl<'a> AclFilter<'a> {
    /// The parts are those of [`Acl::from_parts`].
    pub(crate) fn from_parts(codes: [i8; 4], [name, principal, host]: [Option<&'a str>; 3]) -> Result<Self, String> {
        fn any_or<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<Option<T>, String> {
            (code != ANY).then(|| word(what, code, from_code)).transpose()
        }
        let by_effect = codes[1] == MATCH;
        Ok(Self {
            resource_type: any_or("type of resource", codes[0], ResourceType::from_code)?,
            pattern_type: any_or("type of pattern", if by_effect { ANY } else { codes[1] }, PatternType::from_code)?,
            operation: any_or("kind of operation", codes[2], Operation::from_code)?,
            permission: any_or("permission", codes[3], Permission::from_code)?,
            by_effect,
            name,
            principal,
            host,
        })
    }

    pub(crate) fn of_principal(principal: &'a str) -> Self {
        Self { principal: Some(principal), ..Self::default() }
    }

    pub(crate) fn matches(&self, acl: &Acl) -> bool {
        self.resource_type.is_none_or(|wanted| wanted == acl.resource_type)
            && self.pattern_type.is_none_or(|wanted| wanted == acl.pattern_type)
            && self.operation.is_none_or(|wanted| wanted == acl.operation)
            && self.permission.is_none_or(|wanted| wanted == acl.permission)
            && self.name.is_none_or(|name| if self.by_effect { acl.covers_name(name) } else { *acl.name == *name })
            && self.principal.is_none_or(|wanted| *acl.principal == *wanted)
            && self.host.is_none_or(|wanted| *acl.host == *wanted)
    }
}
