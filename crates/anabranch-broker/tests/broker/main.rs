//! The broker from outside: raw requests to one that runs in this process.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admin;
mod audit;
mod authorization;
mod cluster;
mod cluster_coordinators;
mod cluster_records;
mod connections;
mod durability;
mod failback;
mod failback_rig;
mod failback_traps;
mod growing;
mod harness;
mod logins;
mod metrics;
mod moves;
mod operations;
mod rebuild;
mod records;
mod recovery;
mod released;
mod released_cluster;
mod shadow_cluster;
mod shadow_file;
mod shadow_links;
mod shadow_rig;
mod shadow_tasks;
mod shadow_traps;
mod shadow_verify;
mod test_cluster;
mod throttling;
mod tls;
mod tokens;
