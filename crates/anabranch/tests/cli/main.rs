//! The `anabranch` program, run as a process.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod serve;
mod server;
