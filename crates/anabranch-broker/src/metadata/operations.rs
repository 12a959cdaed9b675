//! What operators have decided about the cluster: its version, the nodes in maintenance, and what recoveries have left.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use anabranch_protocol::NodeId;
use prost::Message;

use super::record::Fact;
use super::{Draft, Image};
use crate::raft_id::{RaftId, StoredId};
use crate::replication::Term;

/// It is kept in memory as it is stored.
#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Operations {
    #[prost(uint32, tag = 1)]
    pub(super) cluster_version: u32,
    #[prost(int32, repeated, tag = 2)]
    in_maintenance: Vec<i32>,
    #[prost(message, repeated, tag = 3)]
    fenced: Vec<StoredId>,
    #[prost(uint64, tag = 4)]
    recovery_term: u64,
}

impl Image {
    /// 0 until every founder has registered.
    pub(crate) fn cluster_version(&self) -> u32 {
        self.operations.cluster_version
    }

    pub(crate) fn is_in_maintenance(&self, node: NodeId) -> bool {
        self.operations.in_maintenance.contains(&node.0)
    }

    /// The data directories that a recovery has given up for lost. No node talks to them again.
    pub(crate) fn fenced(&self) -> impl Iterator<Item = RaftId> {
        self.operations.fenced.iter().map(|&id| id.into())
    }

    pub(crate) fn is_fenced(&self, id: RaftId) -> bool {
        self.fenced().any(|fenced| fenced == id)
    }

    /// Whether a recovery has given the node up, and it has not come back with another directory.
    pub(crate) fn is_lost(&self, node: NodeId) -> bool {
        self.raft_id(node).is_some_and(|id| self.is_fenced(id))
    }

    /// The term in which the last recovery restarted groups.
    pub(crate) fn recovery_term(&self) -> Term {
        Term(self.operations.recovery_term)
    }
}

impl Draft {
    pub(crate) fn set_cluster_version(&mut self, version: u32) {
        self.operate(|operations| operations.cluster_version = version);
    }

    pub(crate) fn set_maintenance(&mut self, node: NodeId, is_on: bool) {
        if self.is_in_maintenance(node) != is_on {
            self.operate(|operations| {
                operations.in_maintenance.retain(|&other| other != node.0);
                operations.in_maintenance.extend(is_on.then_some(node.0));
            });
        }
    }

    pub(crate) fn note_recovery(&mut self, term: Term, lost: impl Iterator<Item = RaftId>) {
        let new: Vec<StoredId> = lost.filter(|&id| !self.is_fenced(id)).map(Into::into).collect();
        self.operate(|operations| {
            operations.recovery_term = operations.recovery_term.max(term.0);
            operations.fenced.extend(new);
        });
    }

    fn operate(&mut self, change: impl FnOnce(&mut Operations)) {
        let mut operations = self.operations.clone();
        change(&mut operations);
        self.write(Fact::Operations(operations));
    }
}
