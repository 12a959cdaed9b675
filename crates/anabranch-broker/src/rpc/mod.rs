//! How nodes talk to each other: calls on shared connections, and streams on connections of their own.
//!
//! **Invariant:** nothing but a greeting passes between nodes that do not have the same cluster id.
//! **Invariant:** a service's number, and each field number of its messages, keeps its meaning for ever.
//!
//! This module does not know what a message means.

mod greeting;
mod line;
mod peers;
mod server;
mod services;
mod wire;

use std::time::Duration;

use prost::Message;

pub(crate) use self::greeting::{Charter, Greeting, Introduction};
pub(crate) use self::peers::{Peers, Security};
pub(crate) use self::server::serve;
pub(crate) use self::services::Services;
pub(crate) use self::wire::{Frame, Reader, Wire, Writer};

/// A request with one response. It may have taken effect even if the call fails.
pub(crate) trait Call: Message + Default + 'static {
    const SERVICE: u16;
    /// How long the caller waits.
    const WAIT_MAX: Duration = Duration::from_secs(10);
    /// Whether it goes on the connection for heartbeats, where all is small and nothing is slow to handle.
    const IS_URGENT: bool = false;

    type Response: Message + Default + 'static;
}

/// Why a call or a stream has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RpcError {
    #[error("{0}")]
    Unreachable(String),
    #[error("no answer in time")]
    TimedOut,
    #[error("refused: {0}")]
    Refused(String),
    #[error("a message cannot be read: {0}")]
    Malformed(String),
}

impl RpcError {
    pub(crate) fn closed() -> Self {
        Self::Unreachable("the connection is closed".into())
    }
}

impl From<std::io::Error> for RpcError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl From<prost::DecodeError> for RpcError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<tokio::time::error::Elapsed> for RpcError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}
