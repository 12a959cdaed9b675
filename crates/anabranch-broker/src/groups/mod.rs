//! Consumer groups and their committed offsets.
//!
//! `machine` holds the groups of one partition of `__consumer_offsets`, `membership` the members of one group under
//! the `classic` or the `consumer` protocol, and `record` what is stored. None of them does I/O or reads a clock: they
//! run on the [`coordinator`], which `service` sets up for the handlers and `upkeep` gives its chores.

mod classic;
mod consumer;
mod machine;
mod membership;
mod offsets;
mod pending;
mod record;
mod roll;
mod service;
#[cfg(test)]
mod tests;
mod upkeep;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub(crate) use self::classic::{Join, join_refusal, sync_refusal};
pub(crate) use self::consumer::{Heartbeat, Matches, Refusal};
pub(crate) use self::machine::{GroupCopy, GroupSummary, OffsetCopy, no_offset};
pub(crate) use self::service::Groups;
use crate::coordinator;
use crate::metadata::Image;

type Step = coordinator::Step<record::Record>;

/// The settings that decide what a group does.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    initial_rebalance_delay: Duration,
    session_timeouts_ms: RangeInclusive<i32>,
    members_max: usize,
    offset_metadata_len_max: usize,
    offset_retention_ms: i64,
    /// For the topics that consumer groups assign, and their own settings.
    metadata: watch::Receiver<Arc<Image>>,
}

impl Rules {
    fn image(&self) -> Arc<Image> {
        self.metadata.borrow().clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

impl GroupState {
    pub(crate) const ALL: [Self; 6] = [
        Self::Empty,
        Self::PreparingRebalance,
        Self::CompletingRebalance,
        Self::Assigning,
        Self::Reconciling,
        Self::Stable,
    ];

    /// Its name on the wire.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}
