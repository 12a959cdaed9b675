//! How a command ends badly: what happened, and what to do next.

use std::io::Write;
use std::process::ExitCode;

pub(crate) struct Failure {
    message: String,
    help: Option<String>,
}

impl Failure {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), help: None }
    }

    pub(crate) fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    pub(crate) fn report(self) -> ExitCode {
        let help = self.help.map(|help| format!("  help: {}\n", printable(&help))).unwrap_or_default();
        // With stderr closed, the exit code is all that is left to say it.
        let _ = write!(std::io::stderr(), "error: {}\n{help}", printable(&self.message));
        ExitCode::FAILURE
    }
}

/// Spells out control characters, so that a name or a path cannot command the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
