//! Why a broker's configuration is refused, in words for the person who wrote it.

use std::path::PathBuf;
use std::{fmt, io};

/// Where a setting was given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// By a flag, by [`Config::set`](super::Config::set), or not at all.
    Direct,
    /// In the environment variable of this name.
    Variable(String),
    /// In a properties file.
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The line on which the setting starts, counted from 1.
        line: usize,
    },
}

/// Writes the prefix of a message.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => Ok(()),
            Self::Variable(name) => write!(f, "{}: ", name.escape_debug()),
            Self::File { path, line } => write!(f, "{}:{line}: ", path.display()),
        }
    }
}

/// A configuration that no broker can start with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The properties file cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What stood in the way.
        cause: io::Error,
    },
    /// Neither Anabranch nor Kafka has a setting of this name.
    #[error("{origin}unknown setting {key:?}")]
    #[non_exhaustive]
    Unknown {
        /// Where it was given.
        origin: Origin,
        /// The name as given.
        key: String,
        /// The closest name that exists.
        nearest: Option<&'static str>,
    },
    /// A setting cannot take this value.
    #[error("{origin}invalid value {value:?} for {key}: expected {expected}")]
    #[non_exhaustive]
    Invalid {
        /// Where it was given.
        origin: Origin,
        /// The setting.
        key: String,
        /// The value as given, unless it is a secret.
        value: String,
        /// What it should have been.
        expected: String,
    },
    /// A setting asks for a protection that this release cannot give.
    #[error("{origin}{} asks for a protection that this release cannot give", setting.escape_debug())]
    #[non_exhaustive]
    Unprotected {
        /// Where it was given.
        origin: Origin,
        /// The setting, without its value, which may be a secret.
        setting: String,
    },
    /// Two settings contradict each other.
    #[error("{0}")]
    Conflict(String),
}

impl ConfigError {
    /// What to do about it, where the message does not already say.
    pub fn help(&self) -> Option<String> {
        match self {
            Self::Unknown { nearest: Some(nearest), .. } => Some(format!("did you mean {nearest}?")),
            Self::Unknown { .. } => Some("docs/configuration.md lists every setting".into()),
            Self::Unprotected { setting, .. } if setting.ends_with("sasl.jaas.config") => {
                Some("users are kept in the cluster, not in JAAS: docs/security.md shows how to make them".into())
            }
            Self::Unprotected { .. } => {
                Some("docs/security.md lists what there is; remove the setting only if you can do without it".into())
            }
            Self::Invalid { value, .. } if value.starts_with(['"', '\'']) => Some("leave the quotes out".into()),
            Self::Invalid { value, .. } if value.contains(" #") => Some("a comment needs a line of its own".into()),
            Self::Unreadable { .. } | Self::Invalid { .. } | Self::Conflict(_) => None,
        }
    }
}
