//! The nodes of the cluster, and the lanes that they hold.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::collections::BTreeMap;
use std::fmt;

use anabranch_protocol::NodeId;
use prost::Message;

use crate::raft_id::{RaftId, StoredId};

/// What a node has said of itself. It is kept in memory as it is stored.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct NodeInfo {
    #[prost(message, required, tag = 1)]
    pub(crate) id: StoredId,
    /// Empty if it has no RPC port.
    #[prost(string, tag = 2)]
    pub(crate) rpc_address: String,
    #[prost(string, optional, tag = 3)]
    pub(crate) rack: Option<String>,
    /// By the name of the listener. Empty for a founder that has yet to say.
    #[prost(btree_map = "string, message", tag = 4)]
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    /// The cluster versions that its release can run. Both are 0 for a founder that has yet to say.
    #[prost(uint32, tag = 10)]
    pub(crate) version_min: u32,
    #[prost(uint32, tag = 11)]
    pub(crate) version_max: u32,
}

/// Where clients are told to connect.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Endpoint {
    #[prost(string, tag = 1)]
    pub(crate) host: String,
    #[prost(int32, tag = 2)]
    pub(crate) port: i32,
}

impl NodeInfo {
    pub(crate) fn raft_id(&self) -> RaftId {
        self.id.into()
    }
}

/// Names a lane for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneId(pub(crate) u32);

impl fmt::Display for LaneId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LaneInfo {
    /// The nodes that should hold it. The first should lead.
    pub(crate) replicas: Vec<NodeId>,
    /// Those of `replicas` that are not voters yet.
    pub(crate) joining: Vec<NodeId>,
    /// The nodes that hold it only until the others can do without them. Its leader clears this and `joining`.
    pub(crate) leaving: Vec<NodeId>,
    /// Whether it is for topics with `write.caching`.
    pub(crate) cached: bool,
    /// Its first voters, until it has had a leader. From then on, a missing log is lost data.
    pub(crate) founders: Vec<RaftId>,
}

impl LaneInfo {
    pub(crate) fn is_founded(&self) -> bool {
        self.founders.is_empty()
    }

    /// The nodes that have a replica now.
    pub(crate) fn holders(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.replicas.iter().chain(&self.leaving).copied()
    }
}

#[derive(Clone, Message)]
pub(super) struct LaneRecord {
    #[prost(uint32, tag = 1)]
    pub(super) id: u32,
    #[prost(int32, repeated, tag = 2)]
    replicas: Vec<i32>,
    #[prost(bool, tag = 3)]
    cached: bool,
    #[prost(message, repeated, tag = 4)]
    founders: Vec<StoredId>,
    #[prost(int32, repeated, tag = 5)]
    joining: Vec<i32>,
    #[prost(int32, repeated, tag = 6)]
    leaving: Vec<i32>,
}

impl LaneRecord {
    pub(super) fn new(id: LaneId, lane: &LaneInfo) -> Self {
        let [replicas, joining, leaving] =
            [&lane.replicas, &lane.joining, &lane.leaving].map(|nodes| nodes.iter().map(|node| node.0).collect());
        let founders = lane.founders.iter().map(|&id| id.into()).collect();
        Self { id: id.0, replicas, cached: lane.cached, founders, joining, leaving }
    }

    pub(super) fn into_lane(self) -> LaneInfo {
        let [replicas, joining, leaving] =
            [self.replicas, self.joining, self.leaving].map(|nodes| nodes.into_iter().map(NodeId).collect());
        let founders = self.founders.into_iter().map(Into::into).collect();
        LaneInfo { replicas, joining, leaving, cached: self.cached, founders }
    }
}
