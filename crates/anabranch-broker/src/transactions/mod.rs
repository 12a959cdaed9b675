//! The transaction coordinator.
//!
//! `machine` holds the transactional ids of one partition of `__transaction_state`, `transaction` one of them, and
//! `record` how it is stored. None of them does I/O or reads a clock. `service` runs them for the handlers, `markers`
//! carries their decisions to the partitions, and `writes` lets a producer's batches in. `remote` has the calls that
//! those two make to other nodes.

mod machine;
mod markers;
mod record;
mod remote;
mod service;
#[cfg(test)]
mod tests;
mod transaction;
mod writes;

use anabranch_protocol::ErrorCode;

pub(crate) use self::machine::Filter;
pub(crate) use self::markers::write_markers;
pub(crate) use self::remote::add_services;
pub(crate) use self::service::Transactions;
pub(crate) use self::transaction::{Phase, Protocol};
pub(crate) use self::writes::Entering;
use crate::coordinator;

type Step = coordinator::Step<record::Record>;

/// A topic's name and a partition's index.
pub(crate) type Place = (String, i32);

/// One for each of some places, in their order.
type Verdicts = Vec<Result<(), ErrorCode>>;

/// The settings that decide what a coordinator does.
#[derive(Clone, Copy, Debug)]
struct Rules {
    timeout_ms_max: i32,
    id_expiration_ms: i64,
}
