//! The flags that describe ACLs. They stand for every combination of their values: as ACLs to create, or as filters.

use anabranch_client::admin::{Acl, AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType};

use super::{ROLE_PREFIX, names};
use crate::failure::Failure;

const COMBINATIONS_MAX: usize = 100_000;

#[derive(clap::Args)]
pub(crate) struct AclFlags {
    /// A topic, or * for all
    #[arg(long)]
    topic: Vec<String>,
    /// A consumer group, or * for all
    #[arg(long)]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// literal (the default for create) or prefixed; in a filter also any (its default), or match for all that cover the name
    #[arg(long, value_name = "TYPE", value_parser = pattern)]
    resource_pattern_type: Option<PatternFilter>,
    /// all, read, write, create, delete, alter, describe, describe-configs, alter-configs, idempotent-write, ...
    #[arg(long, value_delimiter = ',', value_parser = operation)]
    operation: Vec<Wanted>,
    /// A user who is allowed, * for everyone, or Group:NAME
    #[arg(long, value_name = "PRINCIPAL")]
    allow_principal: Vec<String>,
    /// A role that is allowed
    #[arg(long, value_name = "ROLE")]
    allow_role: Vec<String>,
    /// The address from which they are allowed [default: all]
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// A user who is denied, * for everyone, or Group:NAME
    #[arg(long, value_name = "PRINCIPAL")]
    deny_principal: Vec<String>,
    /// A role that is denied
    #[arg(long, value_name = "ROLE")]
    deny_role: Vec<String>,
    /// The address from which they are denied [default: all]
    #[arg(long, value_name = "HOST")]
    deny_host: Vec<String>,
}

/// An operation, or `any`.
#[derive(Clone)]
struct Wanted(Option<Operation>);

fn operation(text: &str) -> Result<Wanted, String> {
    let operation = (!text.eq_ignore_ascii_case("any")).then(|| text.parse::<Operation>());
    operation.transpose().map(Wanted).map_err(|error| error.to_string())
}

fn pattern(text: &str) -> Result<PatternFilter, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "any" => Ok(PatternFilter::Any),
        "match" => Ok(PatternFilter::Match),
        text => text.parse().map(PatternFilter::Only).map_err(|_| "expected literal, prefixed, any or match"),
    }
}

impl AclFlags {
    /// A part that no flag gives matches all. Denials come first.
    pub(super) fn filters(&self) -> Result<Vec<AclFilter>, Failure> {
        let resources = each_or_any(self.resources());
        let operations = each_or_any(self.operation.iter().map(|wanted| wanted.0));
        let sides = [
            side(Permission::Deny, &self.deny_principal, &self.deny_role, &self.deny_host),
            side(Permission::Allow, &self.allow_principal, &self.allow_role, &self.allow_host),
        ];
        let mut subjects = sides.concat();
        if subjects.is_empty() {
            subjects.push(AclFilter::all());
        }
        if subjects.len() * resources.len() * operations.len() > COMBINATIONS_MAX {
            return Err(Failure::new(format!("the flags make more than {COMBINATIONS_MAX} combinations")));
        }
        let mut filters = Vec::new();
        for mut filter in subjects {
            filter.pattern = self.resource_pattern_type.unwrap_or_default();
            for resource in &resources {
                (filter.resource_type, filter.name) = resource.map(|(kind, name)| (kind, name.to_owned())).unzip();
                for operation in &operations {
                    filter.operation = operation.flatten();
                    filters.push(filter.clone());
                }
            }
        }
        Ok(filters)
    }

    /// Denials come first, so that no right is briefly wider than was asked.
    pub(super) fn acls(&self) -> Result<Vec<Acl>, Failure> {
        let pattern_type = match self.resource_pattern_type {
            None => PatternType::Literal,
            Some(PatternFilter::Only(pattern_type)) => pattern_type,
            Some(_) => return Err(Failure::new("a new ACL's --resource-pattern-type is literal or prefixed")),
        };
        let acl = |filter: AclFilter| -> Result<Acl, &str> {
            let (principal, permission) = filter.principal.zip(filter.permission).ok_or(
                "say whom it is for: --allow-principal or --allow-role, and --deny-principal or --deny-role for a denial",
            )?;
            let (kind, name) = (filter.resource_type.zip(filter.name))
                .ok_or("say what it is about: --topic, --group, --transactional-id or --cluster")?;
            let operation = filter.operation.ok_or("say what it allows or denies: --operation read, or all")?;
            let host = filter.host.unwrap_or_else(|| "*".to_owned());
            if [&name, &host].iter().any(|text| text.is_empty()) || principal.ends_with(':') {
                return Err("a name, a principal or a host is empty");
            }
            let mut acl = Acl::allow(principal, operation, kind, name).host(host);
            (acl.permission, acl.pattern_type) = (permission, pattern_type);
            Ok(acl)
        };
        self.filters()?.into_iter().map(acl).collect::<Result<_, _>>().map_err(Failure::new)
    }

    fn resources(&self) -> impl Iterator<Item = (ResourceType, &str)> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = named.into_iter().flat_map(|(kind, values)| names(values).map(move |name| (kind, name)));
        named.chain(self.cluster.then_some((ResourceType::Cluster, Acl::CLUSTER_NAME)))
    }
}

/// A filter for each principal and host that the flags of one permission give; none if they give neither.
fn side(permission: Permission, principals: &[String], roles: &[String], hosts: &[String]) -> Vec<AclFilter> {
    if principals.is_empty() && roles.is_empty() && hosts.is_empty() {
        return Vec::new();
    }
    let typed = |name: &str| {
        let has_type = ["User:", "Group:", ROLE_PREFIX].iter().any(|prefix| name.starts_with(prefix));
        if has_type { name.to_owned() } else { format!("User:{name}") }
    };
    let roles = names(roles).map(|role| format!("{ROLE_PREFIX}{}", role.strip_prefix(ROLE_PREFIX).unwrap_or(role)));
    let mut filters = Vec::new();
    for principal in each_or_any(names(principals).map(typed).chain(roles)) {
        for host in each_or_any(names(hosts).map(str::to_owned)) {
            let mut filter = AclFilter::all();
            (filter.permission, filter.principal, filter.host) = (Some(permission), principal.clone(), host);
            filters.push(filter);
        }
    }
    filters
}

fn each_or_any<T>(values: impl Iterator<Item = T>) -> Vec<Option<T>> {
    let values: Vec<_> = values.map(Some).collect();
    if values.is_empty() { vec![None] } else { values }
}
