//! The name by which replicas and peers know a node.

use std::fmt;

use anabranch_protocol::NodeId;

/// A node and its data directory. A node that was wiped has another, so it cannot vote for what it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RaftId {
    pub(crate) node: NodeId,
    pub(crate) directory: u64,
}

impl fmt::Display for RaftId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{:016x}", self.node, self.directory)
    }
}

/// A [`RaftId`] on disk and on the wire.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message, serde::Serialize, serde::Deserialize)]
pub(crate) struct StoredId {
    #[prost(int32, tag = 1)]
    node: i32,
    #[prost(fixed64, tag = 2)]
    directory: u64,
}

impl From<RaftId> for StoredId {
    fn from(id: RaftId) -> Self {
        Self { node: id.node.0, directory: id.directory }
    }
}

impl From<StoredId> for RaftId {
    fn from(id: StoredId) -> Self {
        Self { node: NodeId(id.node), directory: id.directory }
    }
}
