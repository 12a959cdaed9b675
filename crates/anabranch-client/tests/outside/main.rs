//! The client against brokers that a test cannot start itself: one with TLS, SASL and ACLs, and a cluster that loses nodes.
//!
//! `compat/run cases/native_client` starts them and runs these tests, which fail without them.

mod access;
mod acls;
mod failover;
#[allow(dead_code, reason = "the other test program uses the rest")]
#[path = "../client/harness.rs"]
mod harness;
mod logins;
mod secured;
#[allow(dead_code, reason = "the other test program uses the rest")]
#[path = "../client/stored.rs"]
mod stored;
mod tls;
mod topic_errors;
