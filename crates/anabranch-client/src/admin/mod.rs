//! Manages topics, their settings, consumer groups and offsets; ACLs, users and quotas; and reads roles.
//!
//! Every call finds the right broker and retries passing errors until `default.api.timeout.ms`. If the answer to a change
//! is lost, its retry may find that change already made: a create then fails with `TOPIC_ALREADY_EXISTS`.
//!
//! ```
//! # use anabranch_broker::{Broker, Config};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let broker = Broker::start(Config::temporary()?).await?;
//! # let client = anabranch_client::Client::connect(&broker.kafka_addr().to_string()).await?;
//! use anabranch_client::ErrorCode;
//! use anabranch_client::admin::{ConfigChange, ConfigResource, NewTopic};
//!
//! let admin = client.admin();
//! admin.create_topic(NewTopic::new("orders").partitions(6)).await?;
//! admin.alter_configs(ConfigResource::Topic("orders"), &[ConfigChange::set("retention.ms", "3600000")]).await?;
//! assert_eq!(admin.describe_topic("orders").await?.partitions.len(), 6);
//!
//! let again = admin.create_topic(NewTopic::new("orders")).await;
//! assert_eq!(again.unwrap_err().code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
//! # Ok(broker.shutdown().await?) }
//! ```

mod acls;
mod cluster;
mod configs;
mod group_offsets;
mod groups;
mod logs;
mod quotas;
mod reassignments;
mod roles;
mod topics;
mod users;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use acls::{Acl, AclFilter, PatternFilter};
pub use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType, UnknownAclWord};
use anabranch_protocol::{ErrorCode, NodeId};
pub use cluster::{ClusterInfo, LogDir};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
use foldhash::HashMap;
pub use group_offsets::CommittedOffset;
pub use groups::{GroupInfo, GroupListing, GroupMember};
pub use logs::{FoundOffset, OffsetQuery};
use parking_lot::Mutex;
pub use quotas::{Quota, QuotaChange, QuotaEntity, QuotaFilter};
pub use reassignments::Reassignment;
pub use roles::{Role, RoleMember};
pub use topics::{NewTopic, TopicInfo};
pub use users::{ScramMechanism, UserInfo};

pub use crate::cluster::{BrokerInfo, PartitionInfo};
use crate::cluster::{CoordinatorKey, Link, Topics};
use crate::settings::millis_i32;
use crate::{Client, RequestError};

/// How much longer than the broker's own timeout the client waits, so that it hears of that one.
const ANSWER_MARGIN: Duration = Duration::from_secs(1);

/// The admin calls of one cluster. Clones are cheap and share their connections.
#[derive(Clone)]
pub struct Admin {
    client: Client,
    /// Its own, because a broker may take seconds over a change.
    links: Arc<Mutex<HashMap<NodeId, Link>>>,
}

/// An admin call that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct AdminError {
    action: String,
    cause: RequestError,
}

impl AdminError {
    /// The error of the last attempt.
    pub fn cause(&self) -> &RequestError {
        &self.cause
    }

    /// The broker's error code, if a broker refused.
    pub fn code(&self) -> Option<ErrorCode> {
        self.cause.code()
    }

    /// Whether the broker does not advertise the call, which was therefore not sent.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.cause, RequestError::Unsupported { .. })
    }
}

impl Client {
    /// The calls that manage topics, settings, groups and access.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone(), links: Arc::default() }
    }
}

impl Admin {
    /// Repeats `attempt` through passing errors. A missing topic is an answer here, though Kafka calls it retriable.
    async fn run<T, F>(&self, action: String, attempt: impl Fn() -> F) -> Result<T, AdminError>
    where
        F: Future<Output = Result<T, RequestError>>,
    {
        let outcome = self.client.retrying(|| async {
            match attempt().await {
                Err(error) if error.code() == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => Ok(Err(error)),
                other => other.map(Ok),
            }
        });
        outcome.await.flatten().map_err(|cause| AdminError { action, cause })
    }

    fn link(&self, node: NodeId) -> Link {
        self.links.lock().entry(node).or_insert_with(|| self.client.cluster().link(node)).clone()
    }

    async fn controller(&self) -> Result<Link, RequestError> {
        let controller = self.client.cluster().metadata(Topics::Named(&[])).await?.controller;
        controller.map(|node| self.link(node)).ok_or(RequestError::refused(ErrorCode::NOT_CONTROLLER))
    }

    async fn coordinator(&self, group: &str) -> Result<Link, RequestError> {
        Ok(self.link(self.client.cluster().coordinator(CoordinatorKey::Group(group)).await?))
    }

    /// The link to a broker that the user named. One that the cluster does not list is not worth waiting for.
    async fn broker(&self, node: NodeId) -> Result<Link, RequestError> {
        let brokers = self.client.cluster().metadata(Topics::Named(&[])).await?.brokers;
        if brokers.iter().any(|broker| broker.id == node) {
            return Ok(self.link(node));
        }
        let message = Some(RequestError::UnknownBroker { node }.to_string());
        Err(RequestError::Refused { code: ErrorCode::BROKER_NOT_AVAILABLE, message })
    }

    fn timeout_ms(&self) -> i32 {
        millis_i32(self.client.config().request_timeout)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("client", &self.client).finish_non_exhaustive()
    }
}

/// The result in an answer to a request about one thing.
fn only<T>(results: impl IntoIterator<Item = T>) -> Result<T, RequestError> {
    results.into_iter().next().ok_or_else(left_out)
}

/// The word that a code in an answer stands for.
fn known<T>(what: &str, code: i8, from_code: impl FnOnce(i8) -> Option<T>) -> Result<T, RequestError> {
    from_code(code).ok_or_else(|| RequestError::Refused {
        code: ErrorCode::UNKNOWN_SERVER_ERROR,
        message: Some(format!("the broker's answer has a {what} that this client does not know: {code}")),
    })
}

fn left_out() -> RequestError {
    let message = Some("the broker's answer leaves out what was asked".to_owned());
    RequestError::Refused { code: ErrorCode::UNKNOWN_SERVER_ERROR, message }
}
