//! Raft groups. A [`Group`] orders proposals, keeps them in its log, and applies them to a [`Machine`].
//!
//! **Invariant:** openraft's types leave neither this module nor memory: `format.rs` says what is on disk.
//! **Invariant:** a group serves only in a term of which it has applied an entry, and only while a majority has
//! promised to elect nobody else. So it never shows a stale state.
//!
//! This module does not know what a proposal means.

mod applier;
mod copies;
mod followers;
mod forcing;
mod format;
mod group;
mod inbound;
mod leadership;
mod membership;
mod mesh;
mod messages;
mod network;
mod offline;
mod opening;
mod pacing;
mod payload;
mod progress;
mod promises;
mod purging;
mod repair;
mod snapshot;
mod storage;
mod tenure;
mod types;
mod upkeep;

use anabranch_log::{PartitionKey, Place};
use anabranch_protocol::ErrorCode;
use bytes::Bytes;

pub(crate) use self::copies::Shortfall;
pub(crate) use self::forcing::Credentials;
#[cfg(test)]
pub(crate) use self::forcing::Electorate;
pub(crate) use self::group::{Control, Group, GroupError, GroupOptions, IfEmpty};
pub(crate) use self::membership::Members;
pub(crate) use self::mesh::{GroupId, Mesh};
pub(crate) use self::offline::{Replayed, replay};
pub(crate) use self::payload::Payload;
pub(crate) use self::progress::Reach;
pub(crate) use self::repair::{Comparison, lanes_once_held};
pub(crate) use self::snapshot::Holding;
use crate::raft_id::RaftId;

/// A period in which a group has at most one leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term(pub(crate) u64);

/// When an entry counts as held by a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    Synced,
    Cached,
}

/// An entry that is committed and readable in the local log.
pub(crate) struct Committed {
    pub(crate) term: Term,
    pub(crate) payload: Payload,
    /// Where the payload's first byte lies.
    pub(crate) place: Place,
}

/// A key of a machine's state, and its value unless it is gone.
pub(crate) type Change = (Bytes, Option<Bytes>);

/// State that changes only by applying a group's log, and so is the same on every replica.
pub(crate) trait Machine: Send + 'static {
    /// What the proposer of an entry learns.
    type Outcome: Send + Sync + 'static;

    /// Takes the value of one key of a checkpoint.
    fn restore(&mut self, value: Bytes) -> Result<(), Unreadable>;

    /// Takes all the values of another replica's checkpoint in the place of its state. Readers see one or the other.
    fn replace(&mut self, values: Vec<Bytes>) -> Result<(), Unreadable>;

    /// What the values of a checkpoint say of the partitions in the log.
    fn holdings(&self, _values: Vec<Bytes>) -> Result<Vec<Holding>, Unreadable> {
        Ok(Vec::new())
    }

    /// The same for one partition, as it is now.
    fn holding(&self, _key: PartitionKey) -> Option<Holding> {
        None
    }

    /// The last time that an entry had it compare its state with a leader's.
    fn comparison(&self) -> Option<Comparison> {
        None
    }

    /// Must not read a clock, a setting or another group.
    fn apply(&mut self, entry: Committed) -> Result<Self::Outcome, Unreadable>;

    /// What has changed since the last call, for a checkpoint.
    fn changes(&mut self) -> Vec<Change>;
}

/// Stored bytes that this release cannot interpret. To skip them would make replicas differ, so the group stops.
#[derive(Debug, thiserror::Error)]
#[error("{0}; a later release may have written it")]
pub(crate) struct Unreadable(pub(crate) String);

impl From<prost::DecodeError> for Unreadable {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// Why a proposal has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProposeError {
    /// It may or may not take effect under a later leader.
    #[error("this node does not lead the group")]
    NotLeader,
    /// It did not take effect.
    #[error("too many proposals are waiting")]
    Overloaded,
}

impl From<ProposeError> for ErrorCode {
    fn from(error: ProposeError) -> Self {
        match error {
            ProposeError::NotLeader => Self::NOT_LEADER_OR_FOLLOWER,
            ProposeError::Overloaded => Self::REQUEST_TIMED_OUT,
        }
    }
}
