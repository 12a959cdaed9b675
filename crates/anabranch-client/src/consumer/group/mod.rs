//! A consumer's dealings with its group: the coordinator, membership and offsets.
//!
//! Membership only says which partitions may be owned, and waits to hear that the others are released. Queues, commits
//! and topic errors know nothing of the protocol behind it.

mod assignor;
mod classic;
mod commits;
mod metadata;

pub use assignor::Assignor;
pub(super) use classic::Classic;
pub(super) use commits::{Commits, Reply};

use super::outage::Subject;
use super::turn::{Call, Outcome, Retry, Turn};
use crate::{ErrorCode, NodeId, RequestError};

/// Who commits: a member of some generation, or nobody for partitions that were assigned by hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    member_id: String,
    generation: i32,
}

impl Identity {
    const NOBODY: Self = Self { member_id: String::new(), generation: -1 };
}

/// The broker that keeps the group.
#[derive(Debug, Default)]
pub(super) struct Coordinator {
    node: Option<NodeId>,
    is_being_found: bool,
    retry: Retry,
}

impl Coordinator {
    /// The coordinator, if it is known. If not, it is looked for.
    fn find(&mut self, turn: &mut Turn) -> Option<NodeId> {
        if self.node.is_none() && !self.is_being_found && self.retry.is_due(turn) {
            self.is_being_found = true;
            turn.send(Call::FindCoordinator);
        }
        self.node
    }

    pub(super) fn handle_found(&mut self, outcome: Outcome<NodeId>, turn: &mut Turn) -> Outcome<()> {
        self.is_being_found = false;
        // A broker may keep naming a coordinator that is gone, so only an answer from that one ends the backoff.
        self.retry.back_off(turn);
        self.node = Some(outcome.inspect_err(|cause| turn.fail(Subject::Group, cause))?);
        Ok(())
    }

    /// Learns from how a request to the coordinator went.
    fn observe(&mut self, failure: Option<&RequestError>, turn: &mut Turn) {
        match failure.map(RequestError::code) {
            None => {
                self.retry.reset();
                turn.recover(&Subject::Group);
            }
            Some(None | Some(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE)) => self.node = None,
            Some(Some(_)) => {}
        }
    }
}
