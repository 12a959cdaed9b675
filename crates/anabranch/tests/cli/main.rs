//! The `anabranch` program, run as a process.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod bench;
mod cluster;
mod debug;
mod deploy;
mod groups;
mod guides;
mod links;
mod manual;
mod options;
mod pages;
mod records;
mod security;
mod serve;
mod server;
mod shadow;
mod shell;
mod topics;
