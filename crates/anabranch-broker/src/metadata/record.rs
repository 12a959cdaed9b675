//! How metadata is stored. A record states one thing in full, so the log and a checkpoint hold the same records.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use super::moves::Move;
use super::nodes::{LaneRecord, NodeInfo};
use super::operations::Operations;
use super::policy::{AclRecord, RoleRecord};
use super::quota::QuotaRecord;
use super::roster::Roster;
use super::shadows::{LinkRecord, ShadowTopic};
use super::users::UserRecord;
use crate::stored::StoredTopicId;

/// One entry of the metadata log.
#[derive(Message)]
pub(super) struct Command {
    /// The version of the image on which the records were decided. Under any other they are dropped.
    #[prost(uint64, tag = 1)]
    pub(super) based_on: u64,
    #[prost(message, repeated, tag = 2)]
    pub(super) records: Vec<Record>,
    /// Who decided it, and under which number, so that it can tell whether the command was applied.
    #[prost(fixed64, tag = 3)]
    pub(super) process: u64,
    #[prost(fixed64, tag = 4)]
    pub(super) change: u64,
    /// By a recovery, since the nodes that were lost may have used those.
    #[prost(uint64, tag = 5)]
    pub(super) versions_skipped: u64,
}

#[derive(Clone, Message)]
pub(super) struct Record {
    #[prost(
        oneof = "Fact",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 20, 24, 30, 31, 32, 33, 34, 40, 41, 42, 43"
    )]
    pub(super) fact: Option<Fact>,
}

#[derive(Clone, Oneof)]
pub(super) enum Fact {
    #[prost(uint64, tag = 1)]
    Version(u64),
    #[prost(message, tag = 2)]
    Topic(TopicRecord),
    #[prost(message, tag = 3)]
    TopicDeleted(StoredTopicId),
    #[prost(message, tag = 4)]
    Lane(LaneRecord),
    #[prost(message, tag = 5)]
    BrokerConfigs(BrokerConfigsRecord),
    #[prost(int64, tag = 6)]
    NextProducerId(i64),
    #[prost(message, tag = 7)]
    Acl(AclRecord),
    #[prost(message, tag = 8)]
    AclDeleted(AclRecord),
    #[prost(message, tag = 9)]
    Role(RoleRecord),
    #[prost(string, tag = 10)]
    RoleDeleted(String),
    /// A principal, beside those of `super.users`.
    #[prost(string, tag = 11)]
    Superuser(String),
    #[prost(message, tag = 12)]
    User(UserRecord),
    #[prost(string, tag = 13)]
    UserDeleted(String),
    /// What the salts of users who do not exist are made from.
    #[prost(string, tag = 14)]
    DecoyKey(String),
    #[prost(message, tag = 16)]
    Quota(QuotaRecord),
    #[prost(message, tag = 20)]
    GroupConfigs(GroupConfigsRecord),
    #[prost(message, tag = 24)]
    Node(NodeInfo),
    #[prost(message, tag = 34)]
    Operations(Operations),
    #[prost(int32, tag = 30)]
    NodeRemoved(i32),
    #[prost(message, tag = 31)]
    Roster(Roster),
    #[prost(uint32, tag = 32)]
    LaneRemoved(u32),
    /// No lower id is given to a new lane.
    #[prost(uint32, tag = 33)]
    NextLane(u32),
    #[prost(message, tag = 40)]
    Link(LinkRecord),
    #[prost(string, tag = 41)]
    LinkDeleted(String),
    #[prost(message, tag = 42)]
    ShadowTopic(ShadowTopic),
    #[prost(message, tag = 43)]
    ShadowTopicDeleted(StoredTopicId),
}

#[derive(Clone, Message)]
pub(super) struct TopicRecord {
    #[prost(message, required, tag = 1)]
    pub(super) id: StoredTopicId,
    #[prost(string, tag = 2)]
    pub(super) name: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub(super) configs: BTreeMap<String, String>,
    /// The lane of each partition.
    #[prost(uint32, repeated, tag = 4)]
    pub(super) lanes: Vec<u32>,
    #[prost(sint64, repeated, tag = 5)]
    pub(super) epoch_bases: Vec<i64>,
    #[prost(btree_map = "int32, message", tag = 6)]
    pub(super) moves: BTreeMap<i32, Move>,
    #[prost(int32, repeated, tag = 7)]
    pub(super) pinned: Vec<i32>,
}

#[derive(Clone, Message)]
pub(super) struct BrokerConfigsRecord {
    /// None for the defaults of every broker.
    #[prost(int32, optional, tag = 1)]
    pub(super) node: Option<i32>,
    #[prost(btree_map = "string, string", tag = 2)]
    pub(super) configs: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(super) struct GroupConfigsRecord {
    #[prost(string, tag = 1)]
    pub(super) group: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub(super) configs: BTreeMap<String, String>,
}

impl Fact {
    /// What it is about. A fact replaces the last one with the same key.
    pub(super) fn key(&self) -> Bytes {
        let key = match self {
            Self::Version(_) => "version".to_owned(),
            Self::Topic(TopicRecord { id, .. }) | Self::TopicDeleted(id) => format!("topic/{}", id.get()),
            Self::Node(info) => format!("node/{}", info.raft_id().node),
            Self::NodeRemoved(node) => format!("node/{node}"),
            Self::Roster(_) => "roster".to_owned(),
            Self::Lane(LaneRecord { id, .. }) | Self::LaneRemoved(id) => format!("lane/{id}"),
            Self::NextLane(_) => "next-lane".to_owned(),
            Self::BrokerConfigs(BrokerConfigsRecord { node: Some(node), .. }) => format!("configs/{node}"),
            Self::BrokerConfigs(_) => "configs".to_owned(),
            Self::GroupConfigs(record) => format!("group/{}", record.group),
            Self::Operations(_) => "operations".to_owned(),
            Self::NextProducerId(_) => "producer-id".to_owned(),
            Self::Acl(acl) | Self::AclDeleted(acl) => acl.key(),
            Self::Role(RoleRecord { name, .. }) | Self::RoleDeleted(name) => format!("role/{name}"),
            Self::Superuser(principal) => format!("superuser/{principal}"),
            Self::Quota(quota) => quota.key(),
            Self::Link(LinkRecord { name, .. }) | Self::LinkDeleted(name) => format!("link/{name}"),
            Self::ShadowTopic(ShadowTopic { id, .. }) | Self::ShadowTopicDeleted(id) => format!("shadow/{}", id.get()),
            Self::User(UserRecord { name, .. }) | Self::UserDeleted(name) => format!("user/{name}"),
            Self::DecoyKey(_) => "decoy-key".to_owned(),
        };
        key.into()
    }

    /// Whether it leaves nothing to remember under its key.
    pub(super) fn is_removal(&self) -> bool {
        matches!(self, Self::TopicDeleted(_) | Self::AclDeleted(_) | Self::RoleDeleted(_) | Self::UserDeleted(_))
            || matches!(self, Self::LinkDeleted(_) | Self::ShadowTopicDeleted(_))
            || matches!(self, Self::NodeRemoved(_) | Self::LaneRemoved(_))
            || matches!(self, Self::Quota(quota) if quota.rates().is_empty())
            || matches!(self, Self::GroupConfigs(record) if record.configs.is_empty())
    }
}
