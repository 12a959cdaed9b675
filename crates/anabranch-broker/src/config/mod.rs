//! A broker's configuration: [`Config`] gathers what the user gave, and resolves it to typed [`Settings`].
//!
//! **Invariant:** a setting is honoured, named as ignored, or refused. None is dropped in silence.
//!
//! To add a setting, add its row to the table in `broker.rs`, `security.rs`, `topic.rs` or `group.rs`.
//! Validation, DescribeConfigs and the reference in the docs all follow from the row.

mod audit;
mod broker;
mod cautions;
mod change;
mod describe;
mod error;
mod foreign;
mod group;
mod layers;
mod listeners;
mod properties;
#[cfg(test)]
mod reference;
mod resolve;
mod security;
mod suggestion;
mod table;
#[cfg(test)]
mod tests;
mod throughput;
mod topic;
mod value;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

pub(crate) use self::audit::{AUDIT_TOPIC, EventType, FailurePolicy};
pub(crate) use self::broker::Settings;
pub(crate) use self::change::{ChangeError, Edit, Scope};
pub(crate) use self::describe::Description;
pub use self::error::{ConfigError, Origin};
pub(crate) use self::group::{Assignor, GroupSettings};
pub(crate) use self::listeners::{Address, Listener};
pub(crate) use self::security::{ClientAuth, SaslSettings, Secret, TlsSettings};
pub(crate) use self::throughput::snake_name;
pub(crate) use self::topic::{CompressionType, ReplicaSelector, TimestampType, TopicSettings};

const FILE_BYTES_MAX: u64 = 1 << 20;
const VARIABLE_PREFIX: &str = "ANABRANCH_";

/// What a broker starts with. Settings have Kafka's names, and are checked when the broker starts.
///
/// Whatever the order of the calls, [`set`](Self::set) and its shorthands win over [`variables`](Self::variables),
/// which win over a [`file`](Self::file).
///
/// ```
/// # use anabranch_broker::Config;
/// let config = Config::new("/var/lib/anabranch").kafka_addr("0.0.0.0:9092").set("num.partitions", 6);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    given: Vec<Given>,
    /// Apart from the settings, since a path need not be text and may hold a comma.
    data_dir: Option<PathBuf>,
    temporary_dir: Option<Arc<TempDir>>,
    /// The names of variables that were meant for Kafka, and are not read.
    kafka_variables: Vec<String>,
}

#[derive(Clone)]
struct Given {
    key: String,
    value: String,
    origin: Origin,
}

impl Config {
    /// The defaults, with the data in `data_dir`. [`Config::default`] keeps it in `./anabranch-data`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self::default().data_dir(data_dir)
    }

    /// A broker for a test: free loopback ports, small files, no wait before a group's first assignment, and a new
    /// directory that is removed once the broker and every clone of this are gone. Keep a clone to restart on the
    /// same data.
    pub fn temporary() -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("anabranch-").tempdir()?;
        let config = Self::new(dir.path())
            .kafka_addr("127.0.0.1:0")
            .admin_addr("127.0.0.1:0")
            .set("lane.segment.bytes", 8 << 20)
            .set("storage.min.free.bytes", 32 << 20)
            .set("group.initial.rebalance.delay.ms", 0);
        Ok(Self { temporary_dir: Some(Arc::new(dir)), ..config })
    }

    /// Gives a setting its value. The last call for a key wins.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.given.push(Given { key: key.into(), value: value.to_string(), origin: Origin::Direct });
        self
    }

    /// Where the data is kept, whatever `log.dirs` says.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Short for `listeners` with one `PLAINTEXT` listener at `host:port`.
    pub fn kafka_addr(self, address: impl ToString) -> Self {
        self.set("kafka.addr", address)
    }

    /// The `host:port` of the admin API.
    pub fn admin_addr(self, address: impl ToString) -> Self {
        self.set("admin.addr", address)
    }

    /// Takes the settings among these environment variables, such as those of [`std::env::vars_os`].
    /// `ANABRANCH_NUM_PARTITIONS` is `num.partitions`.
    pub fn variables(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        for (name, value) in variables {
            let name = name.into().to_string_lossy().into_owned();
            if let Some(key) = name.strip_prefix(VARIABLE_PREFIX) {
                let key = key_of_variable(key);
                let value = value.into().to_string_lossy().into_owned();
                self.given.push(Given { key, value, origin: Origin::Variable(name) });
            } else if cautions::is_kafka_variable(&name) {
                self.kafka_variables.push(name);
            }
        }
        self
    }

    /// Reads the settings in a properties file, such as Kafka's `server.properties`.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let unreadable = |cause| ConfigError::Unreadable { path: path.into(), cause };
        let text = read_text(path).map_err(unreadable)?;
        let properties = properties::parse(&text).map_err(|properties::BadEscape { line }| {
            unreadable(io::Error::other(format!("line {line} has a broken \\u escape; a backslash is written \\\\")))
        })?;
        self.given.extend(properties.into_iter().map(|property| Given {
            key: property.key,
            value: property.value,
            origin: Origin::File { path: path.into(), line: property.line },
        }));
        Ok(self)
    }
}

/// Shows no values, since a file may hold passwords.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys: Vec<_> = self.given.iter().map(|given| &given.key).collect();
        f.debug_struct("Config").field("data_dir", &self.data_dir).field("keys", &keys).finish()
    }
}

fn key_of_variable(name_after_prefix: &str) -> String {
    name_after_prefix.to_ascii_lowercase().replace('_', ".")
}

/// Bytes that are not UTF-8 are replaced: that spares a comment, and a setting that holds one is refused later.
fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it is larger than {FILE_BYTES_MAX} bytes")));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not text in UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
