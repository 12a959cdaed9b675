//! The cluster's brokers, and what they hold on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_protocol::NodeId;
use anabranch_protocol::messages::DescribeLogDirsRequest;
use anabranch_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;

use super::{Admin, AdminError};
use crate::cluster::{BrokerInfo, Topics};
use crate::{ErrorCode, RequestError, TopicPartition};

/// A cluster and its live brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// The cluster's id.
    pub id: Option<String>,
    /// The broker that takes changes. A Kafka cluster without ZooKeeper names any of its brokers.
    pub controller: Option<NodeId>,
    /// The brokers, by id.
    pub brokers: Vec<BrokerInfo>,
}

/// One of a broker's data directories.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogDir {
    /// Its path on the broker.
    pub path: String,
    /// Why it is offline, if it is.
    pub error: Option<ErrorCode>,
    /// The size of its volume.
    pub total_bytes: Option<u64>,
    /// What is free on its volume.
    pub usable_bytes: Option<u64>,
    /// The bytes of each replica in it.
    pub partitions: BTreeMap<TopicPartition, u64>,
}

impl Admin {
    /// The cluster's id and brokers.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo, AdminError> {
        let attempt = || self.client.cluster().metadata(Topics::Named(&[]));
        let metadata = self.run("describe the cluster".to_owned(), attempt).await?;
        Ok(ClusterInfo { id: metadata.cluster_id, controller: metadata.controller, brokers: metadata.brokers })
    }

    /// A broker's data directories, with the size of each replica.
    pub async fn log_dirs(&self, node: NodeId) -> Result<Vec<LogDir>, AdminError> {
        self.run(format!("describe the directories of broker {node}"), || async {
            let response = self.broker(node).await?.call(1..=4, |_| DescribeLogDirsRequest { topics: None }).await?;
            RequestError::check(response.error_code)?;
            Ok(response.results.into_iter().map(log_dir).collect())
        })
        .await
    }
}

fn log_dir(result: DescribeLogDirsResult) -> LogDir {
    let mut partitions = BTreeMap::new();
    for topic in result.topics {
        let name: Arc<str> = topic.name.into();
        for replica in topic.partitions.iter().filter(|replica| !replica.is_future_key) {
            let bytes = replica.partition_size.try_into().unwrap_or_default();
            partitions.insert(TopicPartition::new(name.clone(), replica.partition_index), bytes);
        }
    }
    LogDir {
        path: result.log_dir,
        error: result.error_code.into_result().err(),
        total_bytes: result.total_bytes.try_into().ok(),
        usable_bytes: result.usable_bytes.try_into().ok(),
        partitions,
    }
}
