//! A Kafka-compatible broker that runs in its own process or inside yours.
//!
//! Give [`Broker::start`] a [`Config`]. For a test, [`Config::temporary`] needs no port, directory or container.
//!
//! All that these pages show is stable. Items that they hide are for the `anabranch` program, and may change.

mod access;
mod admin;
mod api;
mod atlas;
mod audit;
mod blocking;
mod broker;
mod clock;
mod cluster;
mod compaction;
mod config;
mod coordinator;
mod data_dir;
mod decisions;
#[cfg(test)]
mod docs;
mod fetch;
mod groups;
mod lane;
mod login;
mod metadata;
mod metrics;
mod moves;
mod node;
#[doc(hidden)]
pub mod offline;
mod partitions;
mod patterns;
mod permissions;
mod produce;
mod raft_id;
mod rebuilding;
mod reconfigure;
mod recovery;
mod recovery_rate;
mod replication;
mod reply;
mod rpc;
mod server;
mod services;
mod shadow;
mod storage;
mod stored;
mod throttle;
mod tls;
mod topics;
mod transactions;

pub use broker::{Broker, StartError, StorageError};
pub use cluster::JoinError;
pub use config::{Config, ConfigError, Origin};
pub use data_dir::DataDirError;

/// The manual's example must compile.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/configuration.md")]
struct Manual;
