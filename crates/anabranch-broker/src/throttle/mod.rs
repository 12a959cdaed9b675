//! Throughput control: the limits of a whole node, and Kafka's quotas for users and client ids.
//!
//! A request is never refused for a limit. It is served and charged to some accounts, and if that leaves one in debt,
//! its response names a delay and its connection's next requests are held for as long.
//!
//! This module knows nothing of sockets or the clock.

mod ledger;
mod meter;
mod quotas;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use self::ledger::Ledger;
pub(crate) use self::meter::{Holds, Meter, Usage};
pub(crate) use self::quotas::{Entity, Name, QuotaKey, Quotas, Rates};
pub(crate) use self::rules::{Filter, alter};
