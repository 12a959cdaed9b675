//! Reads a link's file, which is Redpanda's. Zero or absent means the default.
//!
//! **Invariant:** a field is honoured or refused by name, never passed over.

mod client;
mod yaml;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_protocol::acl::{Operation, Permission, ResourceType};

use self::yaml::Field;
pub(crate) use self::yaml::FileError;
use crate::config::Scope;
use crate::metadata::link_spec::{
    AccessFilter, AclFilter, AclOptions, FilterType, GroupOptions, Interval, Moment, NameFilter, NameFilters,
    NamePattern, REPLICATION_FACTOR, ResourceFilter, RoleOptions, Schedule, Spec, Start, TopicOptions,
};
use crate::topics::READ_ONLY;

const INTERVAL_DEFAULT: Duration = Duration::from_secs(30);
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);
const NAME_BYTES_MAX: usize = 128;

/// The contents of files that a link's file names, by path. One that is not among them is read from this node's disk.
pub(crate) type Attachments = BTreeMap<String, String>;

/// Blocks, since it may read certificates.
pub(crate) fn parse(text: &str, attachments: &Attachments) -> Result<Spec, FileError> {
    spec(text, attachments).map_err(|error| error.explained_by(text))
}

fn spec(text: &str, attachments: &Attachments) -> Result<Spec, FileError> {
    let [name, client, topics, groups, acls, roles, schemas] = yaml::parse(text)?.fields([
        "name",
        "client_options",
        "topic_metadata_sync_options",
        "consumer_offset_sync_options",
        "security_sync_options",
        "role_sync_options",
        "schema_registry_sync_options",
    ])?;
    if schemas.is_given() {
        return Err(schemas.error("is not supported: there is no schema registry. A filter can include _schemas"));
    }
    let (groups_schedule, groups) = task_options(&groups, "group_filters")?;
    let (acls_schedule, acls) = task_options(&acls, "acl_filters")?;
    let (roles_schedule, roles) = task_options(&roles, "role_name_filters")?;
    Ok(Spec {
        name: link_name(&name)?,
        client: client::options(&client, attachments)?,
        topics: topic_options(&topics)?,
        groups: GroupOptions { schedule: groups_schedule, filters: name_filters(groups)? },
        acls: AclOptions { schedule: acls_schedule, filters: acls.items(acl_filter)? },
        roles: RoleOptions { schedule: roles_schedule, filters: name_filters(roles)? },
    })
}

fn link_name(field: &Field) -> Result<String, FileError> {
    let name = field.required_text()?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_plain || name.len() > NAME_BYTES_MAX || name.starts_with(['.', '-']) {
        let rule = format!("at most {NAME_BYTES_MAX} letters, digits, '.', '_' and '-', and not start with '.' or '-'");
        return Err(field.expected(rule));
    }
    Ok(name.into())
}

fn task_options(field: &Field, filters: &'static str) -> Result<(Schedule, Field), FileError> {
    let [interval, paused, filters] = field.fields(["interval", "paused", filters])?;
    Ok((schedule(&interval, &paused)?, filters))
}

fn schedule(interval: &Field, paused: &Field) -> Result<Schedule, FileError> {
    let duration = match interval.text()? {
        "" | "0" => Duration::ZERO,
        text => Interval::try_from(text.to_owned()).map_err(|what| interval.expected(what))?.0,
    };
    let duration = if duration.is_zero() { INTERVAL_DEFAULT } else { duration };
    if !INTERVALS.contains(&duration) {
        return Err(interval.expected("from 10ms to 24h"));
    }
    let whole_ms = Duration::from_millis(duration.as_millis() as u64);
    Ok(Schedule { interval: Interval(whole_ms), paused: paused.flag()? })
}

fn topic_options(field: &Field) -> Result<TopicOptions, FileError> {
    let [interval, paused, filters, properties, exclude_default, earliest, latest, time] = field.fields([
        "interval",
        "paused",
        "auto_create_shadow_topic_filters",
        "synced_shadow_topic_properties",
        "exclude_default",
        "start_at_earliest",
        "start_at_latest",
        "start_at_timestamp",
    ])?;
    let has_time = !time.text()?.is_empty();
    let starts = [(&earliest, earliest.is_given()), (&latest, latest.is_given()), (&time, has_time)];
    if let Some((second, _)) = starts.into_iter().filter(|(_, is_given)| *is_given).nth(1) {
        return Err(second.error("is a second starting point; keep one"));
    }
    let ([], []) = (earliest.fields([])?, latest.fields([])?);
    let start = match (has_time, latest.is_given()) {
        (true, _) => Start::Time(Moment::try_from(time.text()?.to_owned()).map_err(|what| time.expected(what))?),
        (false, true) => Start::Latest {},
        (false, false) => Start::Earliest {},
    };
    Ok(TopicOptions {
        schedule: schedule(&interval, &paused)?,
        filters: name_filters(filters)?,
        properties: properties.items(property)?,
        exclude_default: exclude_default.flag()?,
        start,
    })
}

fn property(field: Field) -> Result<String, FileError> {
    match field.required_text()? {
        name if name == REPLICATION_FACTOR || (name != READ_ONLY && Scope::Topic.is_changeable(name)) => {
            Ok(name.into())
        }
        name => Err(field.error(format_args!("has {name:?}, which is no topic setting that can be synced"))),
    }
}

fn name_filters(field: Field) -> Result<NameFilters, FileError> {
    let patterns =
        [("LITERAL", NamePattern::Literal), ("PREFIX", NamePattern::Prefix), ("PREFIXED", NamePattern::Prefix)];
    let kinds = [("INCLUDE", FilterType::Include), ("EXCLUDE", FilterType::Exclude)];
    let filters = field.items(|filter| {
        let [pattern, kind, name] = filter.fields(["pattern_type", "filter_type", "name"])?;
        let (pattern_type, text) = (pattern.word(&patterns, NamePattern::Literal)?, name.required_text()?);
        if text.contains('*') && (text, pattern_type) != ("*", NamePattern::Literal) {
            return Err(name.error("may have * only alone and as a LITERAL; a PREFIX needs none"));
        }
        Ok(NameFilter { pattern_type, filter_type: kind.word(&kinds, FilterType::Include)?, name: text.into() })
    });
    filters.map(NameFilters)
}

fn acl_filter(field: Field) -> Result<AclFilter, FileError> {
    let [resource, access] = field.fields(["resource_filter", "access_filter"])?;
    let [resource_type, pattern_type, name] = resource.fields(["resource_type", "pattern_type", "name"])?;
    let [principal, operation, permission, host] =
        access.fields(["principal", "operation", "permission_type", "host"])?;
    let word = |field: &Field, names: Vec<&'static str>, synonym: Option<(&'static str, &'static str)>| {
        let words: Vec<_> = names.into_iter().chain(["ANY"]).map(|name| (name, name)).chain(synonym).collect();
        field.word(&words, "ANY").map(String::from)
    };
    let resource_types = ResourceType::WORDS.iter().map(|word| word.name()).collect();
    Ok(AclFilter {
        resource_filter: ResourceFilter {
            resource_type: word(&resource_type, resource_types, Some(("TXN_ID", "TRANSACTIONAL_ID")))?,
            pattern_type: word(&pattern_type, vec!["LITERAL", "PREFIXED", "MATCH"], Some(("PREFIX", "PREFIXED")))?,
            name: name.text()?.into(),
        },
        access_filter: AccessFilter {
            principal: principal.text()?.into(),
            operation: word(&operation, Operation::WORDS.iter().map(|word| word.name()).collect(), None)?,
            permission_type: word(&permission, Permission::WORDS.iter().map(|word| word.name()).collect(), None)?,
            host: host.text()?.into(),
        },
    })
}
