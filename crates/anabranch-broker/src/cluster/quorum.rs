//! Describes the metadata's group on any node, by asking its leader.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::raft_id::StoredId;
use crate::replication::Reach;
use crate::rpc::Call;

/// Outlasts an election.
const CONTROLLER_WAIT_MAX: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Message)]
pub(super) struct DescribeQuorum {}

#[derive(Message)]
pub(crate) struct Quorum {
    #[prost(int32, tag = 1)]
    pub(crate) leader: i32,
    #[prost(uint64, tag = 2)]
    pub(crate) term: u64,
    #[prost(uint64, tag = 3)]
    pub(crate) applied_end: u64,
    /// Empty if the node that was asked does not lead.
    #[prost(message, repeated, tag = 4)]
    pub(crate) replicas: Vec<QuorumReplica>,
}

#[derive(Message)]
pub(crate) struct QuorumReplica {
    #[prost(message, required, tag = 1)]
    pub(crate) id: StoredId,
    #[prost(bool, tag = 2)]
    pub(crate) is_voter: bool,
    #[prost(uint64, tag = 3)]
    pub(crate) end: u64,
    #[prost(uint64, optional, tag = 4)]
    pub(crate) silence_ms: Option<u64>,
}

impl Call for DescribeQuorum {
    const SERVICE: u16 = 41;
    const WAIT_MAX: Duration = Duration::from_secs(1);
    type Response = Quorum;
}

/// `None` if there is no controller.
pub(crate) async fn describe_quorum(node: &Node) -> Option<Quorum> {
    let asking = async {
        loop {
            if let Some(leader) = node.metadata.group().leader()
                && let Ok(quorum) = node.peers.call(leader.node, &DescribeQuorum {}).await
                && !quorum.replicas.is_empty()
            {
                return quorum;
            }
            sleep(RETRY_DELAY).await;
        }
    };
    timeout(CONTROLLER_WAIT_MAX, asking).await.ok()
}

pub(super) async fn answer_describe(node: Arc<Node>, _: DescribeQuorum) -> Quorum {
    let Some(progress) = node.metadata.group().progress() else { return Quorum::default() };
    let replica = |&Reach { id, is_voter, end, silence }: &Reach| {
        let silence_ms = silence.map(|silence| silence.as_millis() as u64);
        QuorumReplica { id: id.into(), is_voter, end, silence_ms }
    };
    let replicas = progress.replicas.iter().map(replica).collect();
    Quorum { leader: node.id.0, term: progress.term.0, applied_end: progress.applied_end, replicas }
}
