//! A consumer's dealings with its group: the coordinator, membership and offsets.
//!
//! Membership only says which partitions may be owned, and waits to hear that the others are released. Queues, commits
//! and topic errors know nothing of the protocol behind it.

mod assignor;
mod classic;
mod commits;
mod membership;
mod metadata;
mod server_side;

pub use assignor::Assignor;
pub(super) use commits::{Commits, Reply};
pub(super) use membership::Membership;
use membership::Standing;

use super::GroupMetadata;
use super::outage::Subject;
use super::turn::{Call, Outcome, Retry, Turn};
use crate::{NodeId, RequestError};

/// Who commits: a member of some generation, or nobody for partitions that were assigned by hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    member_id: String,
    generation: i32,
}

impl Identity {
    const NOBODY: Self = Self { member_id: String::new(), generation: -1 };

    /// Nobody has no instance id.
    fn instance_id(&self, turn: &Turn) -> Option<String> {
        turn.config.instance_id.clone().filter(|_| *self != Self::NOBODY)
    }

    /// Lets transactions commit under this identity.
    pub(super) fn publish(&self, turn: &Turn) {
        let mut published = turn.queues.signals.group.lock();
        if published.as_ref().is_none_or(|it| (it.generation, &it.member_id) != (self.generation, &self.member_id)) {
            let Self { member_id, generation } = self.clone();
            let instance_id = self.instance_id(turn);
            *published = Some(GroupMetadata { group: group_id(turn), member_id, generation, instance_id });
        }
    }
}

fn group_id(turn: &Turn) -> String {
    turn.config.group.clone().unwrap_or_default()
}

/// The broker that keeps the group.
#[derive(Debug, Default)]
pub(super) struct Coordinator {
    node: Option<NodeId>,
    /// The last that was found, even if it has failed since. It is worth a farewell.
    latest: Option<NodeId>,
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
        self.latest = self.node;
        Ok(())
    }

    /// Learns from how a request to the coordinator went.
    fn observe(&mut self, failure: Option<&RequestError>, turn: &mut Turn) {
        match failure {
            None => {
                self.retry.reset();
                turn.recover(&Subject::Group);
            }
            Some(cause) if cause.doubts_coordinator() => self.node = None,
            Some(_) => {}
        }
    }
}
