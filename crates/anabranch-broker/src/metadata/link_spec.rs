//! What a link is asked to do: its file, validated and with the defaults filled in. It serializes in the file's shape.
//!
//! **Invariant:** neither serializing nor `Debug` shows a secret.

use std::fmt;
use std::time::Duration;

use anabranch_protocol::acl::{ANY, MATCH, Operation, PatternType, Permission, ResourceType};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

use crate::access::{self, Acl};

/// What is shown in place of a secret.
pub(crate) const HIDDEN: &str = "(hidden)";

/// The topic settings without which the copy would differ from its source.
const ALWAYS_SYNCED: [&str; 3] = ["cleanup.policy", "max.message.bytes", "message.timestamp.type"];
const SYNCED_BY_DEFAULT: [&str; 7] = [
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "min.compaction.lag.ms",
    REPLICATION_FACTOR,
    "retention.bytes",
    "retention.ms",
];
/// No setting of a topic, but a link's file names it as one.
pub(crate) const REPLICATION_FACTOR: &str = "replication.factor";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) name: String,
    #[serde(rename = "client_options")]
    pub(crate) client: ClientOptions,
    #[serde(rename = "topic_metadata_sync_options")]
    pub(crate) topics: TopicOptions,
    #[serde(rename = "consumer_offset_sync_options")]
    pub(crate) groups: GroupOptions,
    #[serde(rename = "security_sync_options")]
    pub(crate) acls: AclOptions,
    #[serde(rename = "role_sync_options")]
    pub(crate) roles: RoleOptions,
}

impl Spec {
    /// Each secret, under the name by which it is stored.
    pub(crate) fn secrets_mut(&mut self) -> Vec<(&'static str, &mut String)> {
        let mut secrets = Vec::new();
        if let Some(Login::Scram { password, .. } | Login::Plain { password, .. }) = &mut self.client.login {
            secrets.push(("password", &mut password.0));
        }
        if let Some(TlsOptions { pem: Pem { ca, key, cert }, .. }) = &mut self.client.tls {
            secrets.extend([("ca", &mut ca.0), ("key", &mut key.0), ("cert", &mut cert.0)]);
        }
        secrets
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientOptions {
    pub(crate) bootstrap_servers: Vec<String>,
    /// Empty if any will do.
    pub(crate) source_cluster_id: String,
    #[serde(rename = "tls_settings", skip_serializing_if = "Option::is_none")]
    pub(crate) tls: Option<TlsOptions>,
    #[serde(rename = "authentication_configuration", skip_serializing_if = "Option::is_none")]
    pub(crate) login: Option<Login>,
    pub(crate) metadata_max_age_ms: u32,
    pub(crate) connection_timeout_ms: u32,
    pub(crate) retry_backoff_ms: u32,
    pub(crate) fetch_wait_max_ms: u32,
    pub(crate) fetch_min_bytes: u32,
    pub(crate) fetch_max_bytes: u32,
    pub(crate) fetch_partition_max_bytes: u32,
    /// For the whole cluster. 0 for no limit.
    pub(crate) max_bytes_per_second: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TlsOptions {
    pub(crate) enabled: bool,
    #[serde(rename = "tls_pem_settings")]
    pub(crate) pem: Pem,
}

/// Each may be empty. All count as secrets, since one file often holds both a certificate and its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pem {
    pub(crate) ca: Secret,
    pub(crate) key: Secret,
    pub(crate) cert: Secret,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Login {
    #[serde(rename = "scram_configuration")]
    Scram { username: String, password: Secret, scram_mechanism: ScramMechanism },
    #[serde(rename = "plain_configuration")]
    Plain { username: String, password: Secret },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ScramMechanism {
    #[serde(rename = "SCRAM_SHA_256")]
    Sha256,
    #[serde(rename = "SCRAM_SHA_512")]
    Sha512,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Secret(pub(crate) String);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(if self.0.is_empty() { "" } else { HIDDEN })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HIDDEN)
    }
}

/// When a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub(crate) interval: Interval,
    pub(crate) paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Interval(pub(crate) Duration);

impl From<Interval> for String {
    fn from(Interval(duration): Interval) -> Self {
        match duration.subsec_millis() {
            0 => format!("{}s", duration.as_secs()),
            _ => format!("{}ms", duration.as_millis()),
        }
    }
}

impl TryFrom<String> for Interval {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
        duration.map(Self).ok_or("a time with its unit, such as 30s or 500ms")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicOptions {
    #[serde(flatten)]
    pub(crate) schedule: Schedule,
    #[serde(rename = "auto_create_shadow_topic_filters")]
    pub(crate) filters: NameFilters,
    #[serde(rename = "synced_shadow_topic_properties")]
    pub(crate) properties: Vec<String>,
    pub(crate) exclude_default: bool,
    #[serde(flatten)]
    pub(crate) start: Start,
}

impl TopicOptions {
    /// The topic settings that follow the source's.
    pub(crate) fn synced(&self) -> impl Iterator<Item = &str> {
        let defaults = SYNCED_BY_DEFAULT.into_iter().filter(|_| !self.exclude_default);
        ALWAYS_SYNCED.into_iter().chain(defaults).chain(self.properties.iter().map(String::as_str))
    }
}

/// Where the copy of a new topic begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Start {
    #[serde(rename = "start_at_earliest")]
    Earliest {},
    #[serde(rename = "start_at_latest")]
    Latest {},
    #[serde(rename = "start_at_timestamp")]
    Time(Moment),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Moment(pub(crate) Timestamp);

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        moment.0.to_string()
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self).map_err(|_| "a time with its zone, such as 2026-01-31T00:00:00Z")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupOptions {
    #[serde(flatten)]
    pub(crate) schedule: Schedule,
    #[serde(rename = "group_filters")]
    pub(crate) filters: NameFilters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RoleOptions {
    #[serde(flatten)]
    pub(crate) schedule: Schedule,
    #[serde(rename = "role_name_filters")]
    pub(crate) filters: NameFilters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AclOptions {
    #[serde(flatten)]
    pub(crate) schedule: Schedule,
    #[serde(rename = "acl_filters")]
    pub(crate) filters: Vec<AclFilter>,
}

/// A name is selected if a filter includes it and none excludes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NameFilters(pub(crate) Vec<NameFilter>);

impl NameFilters {
    pub(crate) fn selects(&self, name: &str) -> bool {
        self.selects_if(name, true)
    }

    /// As [`Self::selects`], where `*` includes the name only if `wildcard_includes`.
    pub(crate) fn selects_if(&self, name: &str, wildcard_includes: bool) -> bool {
        let any = |kind, wildcard_counts| {
            self.0.iter().filter(|filter| filter.filter_type == kind).any(|filter| match filter.pattern_type {
                NamePattern::Literal if filter.name == "*" => wildcard_counts,
                NamePattern::Literal => filter.name == name,
                NamePattern::Prefix => name.starts_with(&filter.name),
            })
        };
        any(FilterType::Include, wildcard_includes) && !any(FilterType::Exclude, true)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NameFilter {
    pub(crate) pattern_type: NamePattern,
    pub(crate) filter_type: FilterType,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum NamePattern {
    Literal,
    Prefix,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum FilterType {
    Include,
    Exclude,
}

/// It selects what the same filter would in DescribeAcls. Words have Kafka's spelling, and empty text matches all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AclFilter {
    pub(crate) resource_filter: ResourceFilter,
    pub(crate) access_filter: AccessFilter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ResourceFilter {
    pub(crate) resource_type: String,
    pub(crate) pattern_type: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AccessFilter {
    pub(crate) principal: String,
    pub(crate) operation: String,
    pub(crate) permission_type: String,
    pub(crate) host: String,
}

impl AclFilter {
    pub(crate) fn matches(&self, acl: &Acl) -> bool {
        let (resource, access) = (&self.resource_filter, &self.access_filter);
        let other_pattern = if resource.pattern_type == "MATCH" { MATCH } else { ANY };
        let codes = [
            resource.resource_type.parse().map_or(ANY, ResourceType::code),
            resource.pattern_type.parse().map_or(other_pattern, PatternType::code),
            access.operation.parse().map_or(ANY, Operation::code),
            access.permission_type.parse().map_or(ANY, Permission::code),
        ];
        let texts = [&resource.name, &access.principal, &access.host];
        let texts = texts.map(|text| Some(text.as_str()).filter(|text| !text.is_empty()));
        access::AclFilter::from_parts(codes, texts).is_ok_and(|filter| filter.matches(acl))
    }
}
