//! How a command ends early: what happened, and what to do next.

use std::io::Write;
use std::process::ExitCode;

use anabranch_client::admin::AdminError;
use anabranch_client::consumer::{self, CommitError};
use anabranch_client::producer::{self, DeliveryError, SendError};
use anabranch_client::{ErrorCode, RequestError, SettingError};
use tracing::Level;

use crate::output::printable;

#[derive(Debug)]
pub(crate) struct Failure {
    message: Option<String>,
    help: Option<String>,
    status: u8,
    is_transient: bool,
}

impl Failure {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { message: Some(message.to_string()), ..Self::already_reported() }
    }

    pub(crate) fn already_reported() -> Self {
        Self { message: None, help: None, status: 1, is_transient: false }
    }

    /// Whoever read the output has had enough, which is no error.
    pub(crate) fn closed_pipe() -> Self {
        Self { status: 0, ..Self::already_reported() }
    }

    pub(crate) fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    /// Marks it as one that a node which is starting or stopping gives.
    pub(crate) fn transient_if(self, is_transient: bool) -> Self {
        Self { is_transient, ..self }
    }

    /// The message of a transient failure. Any other is given back.
    pub(crate) fn into_reason_to_wait(self) -> Result<String, Self> {
        if self.is_transient { Ok(self.message.unwrap_or_default()) } else { Err(self) }
    }

    /// Gives its message to the log in place of standard error, unless the log would drop it.
    pub(crate) fn logged(self) -> Self {
        let Some(message) = self.message.as_ref().filter(|_| tracing::enabled!(Level::ERROR)) else { return self };
        tracing::error!(help = self.help, "{message}");
        Self { message: None, ..self }
    }

    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            let help = self.help.map(|help| format!("  help: {}\n", printable(&help))).unwrap_or_default();
            // With stderr closed, the exit code is all that is left to say it.
            let _ = write!(std::io::stderr(), "error: {}\n{help}", printable(&message));
        }
        self.status.into()
    }
}

/// For a client that has connected: any address that it then cannot reach came from the cluster.
pub(crate) fn address_help(cause: &RequestError) -> Option<&'static str> {
    matches!(cause, RequestError::Unreachable { .. })
        .then_some("if that broker is running, its advertised.listeners must be an address that works from here")
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        let help = match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => Some("`anabranch topic list` shows the topics"),
            Some(ErrorCode::GROUP_ID_NOT_FOUND) => Some("`anabranch group list` shows the groups"),
            Some(ErrorCode::NON_EMPTY_GROUP | ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC) => {
                Some("stop the group's members first")
            }
            _ => address_help(error.cause()),
        };
        Self::new(error).help(help.map(str::to_owned))
    }
}

macro_rules! from_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )*};
}

from_errors!(consumer::BuildError, producer::BuildError, CommitError, DeliveryError, SendError, SettingError);
