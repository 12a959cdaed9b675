//! The file of profiles: the addresses and settings of clusters, by name.
//!
//! **Invariant:** it is replaced whole, and only its owner can read what is written.
//! **Invariant:** no error quotes a line of it, which may hold a password.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::context::BROKERS_KEYS;
use crate::failure::Failure;

const FILE_BYTES_MAX: u64 = 4 << 20;
const SECRET_KEYS: [&str; 4] = ["sasl.password", "sasl.jaas.config", "sasl.oauthbearer.token", "ssl.key.pem"];

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) brokers: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) admin: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profiles {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) current: Option<String>,
    pub(crate) profiles: BTreeMap<String, Profile>,
}

pub(crate) fn is_secret(key: &str) -> bool {
    SECRET_KEYS.contains(&key)
}

impl Profile {
    /// The brokers, however they are given.
    pub(crate) fn bootstrap(&self) -> Option<&str> {
        self.brokers
            .as_ref()
            .or_else(|| BROKERS_KEYS.iter().find_map(|key| self.settings.get(*key)))
            .map(String::as_str)
    }
}

impl Profiles {
    /// With no file, there are no profiles.
    pub(crate) fn read() -> Result<Self, Failure> {
        path().map_or_else(|| Ok(Self::default()), |path| Self::read_at(&path))
    }

    /// Changes the file. Another process that does so waits its turn.
    pub(crate) fn edit(change: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        let path = path().ok_or_else(|| Failure::new("there is no place for profiles; set HOME or XDG_CONFIG_HOME"))?;
        // A link stays a link.
        let path = fs::canonicalize(&path).unwrap_or(path);
        let directory = path.parent().unwrap_or(&path);
        let unwritable = |error| Failure::new(format!("cannot write {}: {error}", path.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unwritable)?;
        let turn = File::open(directory).map_err(unwritable)?;
        turn.lock().map_err(unwritable)?;

        let mut profiles = Self::read_at(&path)?;
        change(&mut profiles)?;
        let replace = || {
            // A temporary file starts with mode 600.
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(serde_saphyr::to_string(&profiles).map_err(io::Error::other)?.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        replace().map_err(unwritable)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Profile, Failure> {
        let missing = || Failure::new(format!("there is no profile {name:?}; `anabranch profile list` shows them"));
        self.profiles.get(name).ok_or_else(missing)
    }

    fn read_at(path: &Path) -> Result<Self, Failure> {
        let unreadable = |cause: String| Failure::new(format!("cannot read {}: {cause}", path.display()));
        let (text, mode) = match text_and_mode(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(|error| unreadable(error.to_string()))?,
        };
        let parsed = serde_saphyr::from_str::<Option<Self>>(&text);
        let profiles = parsed.map_err(|error| unreadable(error.without_snippet().to_string()))?.unwrap_or_default();
        let mut keys = profiles.profiles.values().flat_map(|profile| profile.settings.keys());
        if mode & 0o077 != 0 && keys.any(|key| is_secret(key)) {
            let path = path.display();
            return Err(Failure::new(format!("{path} holds a secret and is open to others; run: chmod 600 {path}")));
        }
        Ok(profiles)
    }
}

fn text_and_mode(path: &Path) -> io::Result<(String, u32)> {
    let (file, mut text) = (File::open(path)?, String::new());
    let mode = file.metadata()?.permissions().mode();
    if file.take(FILE_BYTES_MAX + 1).read_to_string(&mut text)? as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it is longer than {FILE_BYTES_MAX} bytes")));
    }
    Ok((text, mode))
}

fn path() -> Option<PathBuf> {
    let directory = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let base = directory("XDG_CONFIG_HOME").or_else(|| Some(directory("HOME")?.join(".config")))?;
    Some(base.join("anabranch/profiles.yaml"))
}
