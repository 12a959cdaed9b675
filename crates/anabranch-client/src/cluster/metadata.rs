//! What a broker says of the cluster and its topics, with the wire's "none" values made into options.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use anabranch_protocol::messages::{MetadataRequest, MetadataResponse};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, TopicId};

/// Version 4 is the first that can ask for a topic without creating it.
pub(super) const VERSIONS: RangeInclusive<i16> = 4..=13;
/// Before Kafka 2.4, a partition that is being reassigned is listed with a stale epoch, which its leader refuses.
pub(super) const SOUND_EPOCHS_VERSION_MIN: i16 = 9;

/// Which topics to ask about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topics<'a> {
    All,
    Named(&'a [Arc<str>]),
    /// Lets a broker with `auto.create.topics.enable` create those that are missing.
    NamedOrCreated(&'a [Arc<str>]),
}

impl Topics<'_> {
    pub(super) fn request(self) -> MetadataRequest {
        let named = |name: &Arc<str>| MetadataRequestTopic { name: Some(name.to_string()), ..Default::default() };
        MetadataRequest {
            topics: match self {
                Self::All => None,
                Self::Named(names) | Self::NamedOrCreated(names) => Some(names.iter().map(named).collect()),
            },
            allow_auto_topic_creation: matches!(self, Self::NamedOrCreated(_)),
            ..Default::default()
        }
    }
}

/// One broker of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its id.
    pub id: NodeId,
    /// The host that it advertises.
    pub host: String,
    /// The port that it advertises.
    pub port: u16,
    /// Its rack, if it has one.
    pub rack: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub(crate) cluster_id: Option<String>,
    pub(crate) controller: Option<NodeId>,
    pub(crate) brokers: Vec<BrokerInfo>,
    pub(crate) topics: Vec<TopicMetadata>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TopicMetadata {
    pub(crate) name: Arc<str>,
    pub(crate) error: Option<ErrorCode>,
    pub(crate) id: Option<TopicId>,
    pub(crate) internal: bool,
    /// Sorted by index.
    pub(crate) partitions: Vec<PartitionInfo>,
}

/// Where one partition is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its index.
    pub index: i32,
    /// Its leader, unless it has none.
    pub leader: Option<NodeId>,
    /// Its leader's epoch.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The brokers that should have it.
    pub replicas: Vec<NodeId>,
    /// Those that are up to date.
    pub in_sync: Vec<NodeId>,
    /// Those that are down, or whose disk is.
    pub offline: Vec<NodeId>,
}

impl From<MetadataResponse> for Metadata {
    fn from(response: MetadataResponse) -> Self {
        let brokers = response.brokers.into_iter().map(|broker| BrokerInfo {
            id: broker.node_id,
            host: broker.host,
            port: u16::try_from(broker.port).unwrap_or_default(),
            rack: broker.rack,
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(|broker| broker.id);
        Self {
            cluster_id: response.cluster_id,
            controller: response.controller_id.known(),
            brokers,
            topics: response.topics.into_iter().map(TopicMetadata::from).collect(),
        }
    }
}

impl From<MetadataResponseTopic> for TopicMetadata {
    fn from(topic: MetadataResponseTopic) -> Self {
        let mut partitions: Vec<_> = topic.partitions.into_iter().map(partition_info).collect();
        partitions.sort_by_key(|partition| partition.index);
        Self {
            name: topic.name.unwrap_or_default().into(),
            error: topic.error_code.into_result().err(),
            id: topic.topic_id.known(),
            internal: topic.is_internal,
            partitions,
        }
    }
}

fn partition_info(partition: MetadataResponsePartition) -> PartitionInfo {
    PartitionInfo {
        index: partition.partition_index,
        leader: partition.leader_id.known(),
        leader_epoch: partition.leader_epoch.known(),
        replicas: partition.replica_nodes,
        in_sync: partition.isr_nodes,
        offline: partition.offline_replicas,
    }
}
