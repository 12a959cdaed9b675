//! Why a request to a broker failed, and whether another attempt could help.

use std::time::Duration;

use anabranch_protocol::{ErrorCode, NodeId};

/// A request that got no answer, or an answer that refuses it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// No connection could be made, so nothing was sent.
    #[error("cannot reach {address}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The broker's host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The TLS handshake failed.
    #[error("TLS with {address} failed: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The broker's host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The SASL login failed.
    #[error("cannot log in to {address}: {cause}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The connection broke before the answer came. The request may have taken effect.
    #[error("lost the connection to {address}: {cause}")]
    #[non_exhaustive]
    Disconnected {
        /// The broker's host and port.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The answer did not come in time. The request may have taken effect.
    #[error("{address} did not answer within {after:?}")]
    #[non_exhaustive]
    TimedOut {
        /// The broker's host and port.
        address: String,
        /// How long the client waited.
        after: Duration,
    },
    /// Too many requests already wait for this broker, so this one was not sent.
    #[error("too many requests are waiting for {address}")]
    #[non_exhaustive]
    Overloaded {
        /// The broker's host and port.
        address: String,
    },
    /// The broker has no version of this API that the client speaks.
    #[error("{address} does not support {api} in a version that this client speaks")]
    #[non_exhaustive]
    Unsupported {
        /// The broker's host and port.
        address: String,
        /// The name of the API.
        api: &'static str,
    },
    /// The request does not fit the protocol (a name is too long, say), so it was not sent.
    #[error("cannot encode a {api} request: {cause}")]
    #[non_exhaustive]
    Unencodable {
        /// The name of the API.
        api: &'static str,
        /// What does not fit.
        cause: String,
    },
    /// The answer is not Kafka's protocol, or is over `receive.message.max.bytes`.
    #[error("cannot read the answer from {address}: {cause}")]
    #[non_exhaustive]
    Malformed {
        /// The broker's host and port.
        address: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The cluster does not list this broker.
    #[error("the cluster lists no broker {node}")]
    #[non_exhaustive]
    UnknownBroker {
        /// The broker's id.
        node: NodeId,
    },
    /// The broker answered with an error.
    #[error("{code}{}", message.as_deref().map(|text| format!(": {}", printable(text))).unwrap_or_default())]
    #[non_exhaustive]
    Refused {
        /// Kafka's error code.
        code: ErrorCode,
        /// The broker's explanation, if it gave one.
        message: Option<String>,
    },
}

impl RequestError {
    /// Whether the same request may succeed later with no change to settings or permissions.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Disconnected { .. }
            | Self::TimedOut { .. }
            | Self::Overloaded { .. }
            | Self::UnknownBroker { .. } => true,
            Self::Tls { .. }
            | Self::Authentication { .. }
            | Self::Unsupported { .. }
            | Self::Unencodable { .. }
            | Self::Malformed { .. } => false,
            Self::Refused { code, .. } => code.is_retriable(),
        }
    }

    /// The broker's error code, if the broker answered.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the request is known never to have left the client.
    pub(crate) fn is_unsent(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Authentication { .. }
            | Self::Overloaded { .. }
            | Self::Unsupported { .. }
            | Self::Unencodable { .. }
            | Self::UnknownBroker { .. } => true,
            Self::Tls { .. }
            | Self::Disconnected { .. }
            | Self::TimedOut { .. }
            | Self::Malformed { .. }
            | Self::Refused { .. } => false,
        }
    }

    /// Whether the coordinator that was asked should be looked up again.
    pub(crate) fn doubts_coordinator(&self) -> bool {
        matches!(self.code(), None | Some(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    pub(crate) fn refused(code: ErrorCode) -> Self {
        Self::Refused { code, message: None }
    }

    pub(crate) fn check(code: ErrorCode) -> Result<(), Self> {
        Self::check_with(code, None)
    }

    pub(crate) fn check_with(code: ErrorCode, message: Option<String>) -> Result<(), Self> {
        if code == ErrorCode::NONE {
            return Ok(());
        }
        Err(Self::Refused { code, message: message.filter(|message| !message.is_empty()) })
    }
}

/// The end of a timeout's message.
pub(crate) fn because(error: &Option<RequestError>) -> String {
    error.as_ref().map(|error| format!(": {error}")).unwrap_or_default()
}

/// A broker's text with its control characters escaped, so that it stays one harmless line.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}
