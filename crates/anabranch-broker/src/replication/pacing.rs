//! Holds what a leader sends to a replica that is behind to the recovery rates of both their nodes.
//!
//! **Invariant:** it never holds up a write. What the group appends meanwhile does not count, so a replica always gains
//! on its leader, and nothing counts while the group lacks a majority that is in sync.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use futures_util::future::join_all;
use openraft::raft::AppendEntriesRequest;
use prost::Message;
use tokio::time::sleep;

use super::group::Core;
use super::types::Types;
use super::{Control, GroupId, Mesh};
use crate::rpc::{Call, RpcError};

const MAJORITY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A follower may be this far behind, as it is after any hiccup, before it has to wait for its turn.
const FREE_BYTES: u64 = 1 << 20;

/// Is answered when the node may take this much.
#[derive(Message)]
pub(super) struct Permit {
    #[prost(uint64, tag = 1)]
    bytes: u64,
}

impl Call for Permit {
    const SERVICE: u16 = 21;
    const WAIT_MAX: Duration = Duration::from_secs(3600);
    type Response = ();
}

pub(super) async fn permit(mesh: Arc<Mesh>, permit: Permit) {
    mesh.recovery.receiving(permit.bytes as usize).await;
}

impl Control {
    /// As the leader, resolves when `bytes` that are not new may go to every follower that keeps up.
    pub(crate) async fn await_turns(&self, bytes: usize) {
        let (own, mut followers) = (self.0.mesh.id(), self.keeping_up());
        followers.retain(|&id| id != own);
        let turns: Vec<_> = followers.into_iter().map(|id| wait(&self.0, id.node, bytes)).collect();
        join_all(turns).await;
    }
}

/// Resolves when `bytes` may go to `node`. The metadata is small, and all else waits for it.
pub(super) async fn wait(core: &Arc<Core>, node: NodeId, bytes: usize) {
    let turn = async {
        core.mesh.recovery.sending(bytes).await;
        // If the node cannot be reached, what is sent next finds that out.
        let _: Result<(), RpcError> = core.mesh.peers.call(node, &Permit { bytes: bytes as u64 }).await;
    };
    let need = async {
        while has_majority(&Control(core.clone())) {
            sleep(MAJORITY_CHECK_INTERVAL).await;
        }
    };
    if bytes > 0 && core.group != GroupId::Metadata {
        tokio::select! {
            () = turn => {}
            () = need => {}
        }
    }
}

fn has_majority(group: &Control) -> bool {
    let voters = group.members().voters;
    group.in_sync().iter().filter(|id| voters.contains(id)).count() * 2 > voters.len()
}

/// Tells how much of one stream of appends makes up for the past.
pub(super) struct Backlog {
    /// The log's count of written bytes, up to which the stream has paid its way.
    paid: u64,
}

impl Backlog {
    pub(super) fn new(core: &Core) -> Self {
        Self { paid: core.log.usage().written_bytes }
    }

    /// How many bytes of `append` must wait for their turn. Entries that are not committed never do.
    pub(super) fn charge(&mut self, core: &Core, append: &AppendEntriesRequest<Types>) -> usize {
        self.paid += append.entries.iter().map(|entry| entry.payload_len() as u64).sum::<u64>();
        if append.entries.last().is_none_or(|last| Some(last.id) > append.leader_commit) {
            return 0;
        }
        let excess = self.paid.saturating_sub(core.log.usage().written_bytes + FREE_BYTES);
        self.paid -= excess;
        excess as usize
    }
}
