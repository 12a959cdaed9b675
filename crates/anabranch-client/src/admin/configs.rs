//! Reads and changes the settings of topics and brokers.

use std::fmt;
use std::ops::RangeInclusive;

use anabranch_protocol::messages::describe_configs_request::DescribeConfigsResource;
use anabranch_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use anabranch_protocol::{NodeId, Request};

use super::{Admin, AdminError, only};
use crate::RequestError;

/// Something that has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigResource<'a> {
    /// A topic, by name.
    Topic(&'a str),
    /// One broker.
    Broker(NodeId),
    /// The defaults that all brokers share.
    Cluster,
}

impl ConfigResource<'_> {
    fn type_and_name(self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.to_owned()),
            Self::Broker(node) => (4, node.to_string()),
            Self::Cluster => (4, String::new()),
        }
    }
}

impl fmt::Display for ConfigResource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(node) => write!(f, "broker {node}"),
            Self::Cluster => f.write_str("the cluster"),
        }
    }
}

/// One setting and the value that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Its key.
    pub name: String,
    /// Its value, unless it has none or is sensitive.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether changing it takes a restart.
    pub read_only: bool,
    /// Whether the broker hides its value.
    pub sensitive: bool,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set on the topic.
    Topic,
    /// It was set on the running broker.
    Broker,
    /// It was set for all running brokers.
    Cluster,
    /// The broker was started with it.
    Static,
    /// Nobody has set it.
    Default,
    /// A source that this client does not know.
    Unknown,
}

/// A change to one setting. `Debug` leaves out the value, which may be a secret.
#[derive(Clone)]
pub struct ConfigChange {
    key: String,
    operation: Operation,
    value: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Set = 0,
    Delete = 1,
    Append = 2,
    Subtract = 3,
}

impl ConfigChange {
    /// Gives a setting a value.
    pub fn set(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), operation: Operation::Set, value: Some(value.into()) }
    }

    /// Returns a setting to its default.
    pub fn delete(key: impl Into<String>) -> Self {
        Self { key: key.into(), operation: Operation::Delete, value: None }
    }

    /// Adds to a setting that is a list.
    pub fn append(key: impl Into<String>, items: impl Into<String>) -> Self {
        Self { operation: Operation::Append, ..Self::set(key, items) }
    }

    /// Takes from a setting that is a list.
    pub fn subtract(key: impl Into<String>, items: impl Into<String>) -> Self {
        Self { operation: Operation::Subtract, ..Self::set(key, items) }
    }
}

impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?})", self.operation, self.key)
    }
}

impl Admin {
    /// All the settings of a resource, by name.
    pub async fn describe_configs(&self, resource: ConfigResource<'_>) -> Result<Vec<ConfigEntry>, AdminError> {
        let (resource_type, resource_name) = resource.type_and_name();
        let request = DescribeConfigsRequest {
            resources: vec![DescribeConfigsResource { resource_type, resource_name, configuration_keys: None }],
            ..Default::default()
        };
        self.run(format!("describe the settings of {resource}"), || async {
            let result = only(self.call_about(resource, 1..=4, &request).await?.results)?;
            RequestError::check_with(result.error_code, result.error_message)?;
            let mut entries: Vec<_> = result.configs.into_iter().map(entry).collect();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
        .await
    }

    /// Makes all of the changes or none, and leaves other settings as they are. It needs Kafka 2.3, and Kafka's brokers
    /// show the changes a moment later.
    pub async fn alter_configs(
        &self,
        resource: ConfigResource<'_>,
        changes: &[ConfigChange],
    ) -> Result<(), AdminError> {
        self.alter(resource, changes, false).await
    }

    /// Checks changes as [`alter_configs`](Self::alter_configs) would, and makes none.
    pub async fn validate_configs(
        &self,
        resource: ConfigResource<'_>,
        changes: &[ConfigChange],
    ) -> Result<(), AdminError> {
        self.alter(resource, changes, true).await
    }

    async fn alter(
        &self,
        resource: ConfigResource<'_>,
        changes: &[ConfigChange],
        validate_only: bool,
    ) -> Result<(), AdminError> {
        let (resource_type, resource_name) = resource.type_and_name();
        let configs = changes.iter().cloned().map(|change| AlterableConfig {
            name: change.key,
            config_operation: change.operation as i8,
            value: change.value,
        });
        let resources = vec![AlterConfigsResource { resource_type, resource_name, configs: configs.collect() }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only };
        self.run(format!("change the settings of {resource}"), || async {
            let result = only(self.call_about(resource, 0..=1, &request).await?.responses)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await
    }

    /// Only a broker itself knows the settings that it was started with.
    async fn call_about<R: Request + Clone>(
        &self,
        resource: ConfigResource<'_>,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Result<R::Response, RequestError> {
        match resource {
            ConfigResource::Broker(node) => self.broker(node).await?.call(versions, |_| request.clone()).await,
            _ => self.client.cluster().call_any(versions, |_| request.clone()).await,
        }
    }
}

fn entry(config: DescribeConfigsResourceResult) -> ConfigEntry {
    let source = match config.config_source {
        1 => ConfigSource::Topic,
        2 => ConfigSource::Broker,
        3 => ConfigSource::Cluster,
        4 => ConfigSource::Static,
        5 => ConfigSource::Default,
        _ => ConfigSource::Unknown,
    };
    ConfigEntry {
        name: config.name,
        value: config.value,
        source,
        read_only: config.read_only,
        sensitive: config.is_sensitive,
    }
}
