//! Membership under either protocol, as the rest of the consumer sees it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::classic::Classic;
use super::server_side::ServerSide;
use super::{Coordinator, Identity};
use crate::consumer::GroupProtocol;
use crate::consumer::turn::Turn;
use crate::{ErrorCode, TopicPartition};

/// What a member is and has.
#[derive(Debug)]
pub(in crate::consumer) struct Standing {
    pub(in crate::consumer) identity: Identity,
    /// The partitions that may be owned.
    pub(in crate::consumer) assigned: BTreeSet<TopicPartition>,
    /// What was owned has been taken away, so nothing of it may be committed.
    pub(super) is_lost: bool,
    pub(in crate::consumer) is_fenced: bool,
}

impl Default for Standing {
    fn default() -> Self {
        Self { identity: Identity::NOBODY, assigned: BTreeSet::new(), is_lost: false, is_fenced: false }
    }
}

impl Standing {
    pub(super) fn lose(&mut self, reason: &str, generation: i32) {
        tracing::warn!(reason, partitions = self.assigned.len(), "no longer a member of the group");
        self.assigned.clear();
        (self.identity.generation, self.is_lost) = (generation, true);
    }
}

#[derive(Debug)]
pub(in crate::consumer) enum Membership {
    Classic(Classic),
    ServerSide(ServerSide),
}

macro_rules! either {
    ($membership:expr, $it:ident => $body:expr) => {
        match $membership {
            Membership::Classic($it) => $body,
            Membership::ServerSide($it) => $body,
        }
    };
}

impl Membership {
    pub(in crate::consumer) fn new(protocol: GroupProtocol, now: Instant) -> Self {
        match protocol {
            GroupProtocol::Classic => Self::Classic(Classic::new(now)),
            GroupProtocol::Consumer => Self::ServerSide(ServerSide::new(now)),
        }
    }

    pub(in crate::consumer) fn standing(&self) -> &Standing {
        either!(self, it => &it.standing)
    }

    pub(in crate::consumer) fn take_lost(&mut self) -> bool {
        either!(self, it => std::mem::take(&mut it.standing.is_lost))
    }

    pub(in crate::consumer) fn is_outside(&self) -> bool {
        either!(self, it => it.is_outside())
    }

    /// Whether the assignment is the one for these topics, with no rebalance in sight.
    pub(in crate::consumer) fn is_settled(&self, topics: &[Arc<str>]) -> bool {
        either!(self, it => it.is_settled(topics))
    }

    /// Gives up what must go before the next step. `topics` is `None` while they are not known.
    pub(in crate::consumer) fn review(&mut self, topics: Option<&[Arc<str>]>, turn: &mut Turn) {
        either!(self, it => it.review(topics, turn));
    }

    pub(in crate::consumer) fn drive(
        &mut self,
        topics: Option<&[Arc<str>]>,
        is_releasing: bool,
        coordinator: &mut Coordinator,
        turn: &mut Turn,
    ) {
        either!(self, it => it.drive(topics, is_releasing, coordinator, turn));
    }

    /// Leaves for good. A static member keeps its place, so that its next run causes no rebalance.
    pub(in crate::consumer) fn close(&mut self, coordinator: &Coordinator, turn: &mut Turn) {
        either!(self, it => it.close(coordinator, turn));
    }

    /// Follows a commit that the coordinator refused because of who made it.
    pub(super) fn handle_rejection(&mut self, identity: &Identity, code: ErrorCode) {
        either!(self, it => it.handle_rejection(identity, code));
    }
}
