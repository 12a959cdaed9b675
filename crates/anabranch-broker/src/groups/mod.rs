//! Consumer groups and their committed offsets.
//!
//! `machine` holds the groups of one partition of `__consumer_offsets`, `classic` the membership of one group, and
//! `record` what is stored. None of them does I/O or reads a clock: they run on the [`coordinator`], which
//! `service` sets up for the handlers and `upkeep` gives its chores.

mod classic;
mod machine;
mod offsets;
mod pending;
mod record;
mod service;
#[cfg(test)]
mod tests;
mod upkeep;

use std::ops::RangeInclusive;
use std::time::Duration;

pub(crate) use self::classic::{Join, join_refusal, sync_refusal};
pub(crate) use self::machine::{GroupSummary, no_offset};
pub(crate) use self::service::Groups;
use crate::coordinator;

type Step = coordinator::Step<record::Record>;

/// The settings that decide what a group does.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    initial_rebalance_delay: Duration,
    session_timeouts_ms: RangeInclusive<i32>,
    members_max: usize,
    offset_metadata_len_max: usize,
    offset_retention_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl GroupState {
    pub(crate) const ALL: [Self; 4] = [Self::Empty, Self::PreparingRebalance, Self::CompletingRebalance, Self::Stable];

    /// Its name on the wire.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}
