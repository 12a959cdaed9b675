//! Turns what the user gave into [`Settings`]: precedence, other names for a key, validation and warnings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::foreign::{self, Foreign};
use super::layers::Layers;
use super::listeners::{Address, Listener, ListenerError, ListenerSettings};
use super::security;
use super::table::Effect;
use super::value::{Value, list_items};
use super::{Config, ConfigError, Given, Origin, Settings, TopicSettings};

/// What was given but has no effect.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Unused {
    pub(super) ignored_keys: BTreeSet<String>,
    pub(super) unknown_variables: BTreeSet<String>,
    pub(super) further_dirs: Vec<String>,
}

impl Config {
    /// The settings to start with. What has no effect is logged, once.
    pub(crate) fn resolve(&self) -> Result<Settings, ConfigError> {
        let (settings, Unused { ignored_keys, unknown_variables, further_dirs }) = self.resolve_quietly()?;
        if !ignored_keys.is_empty() {
            tracing::warn!(settings = ?Vec::from_iter(ignored_keys), "ignoring Kafka settings that have no effect here");
        }
        if !unknown_variables.is_empty() {
            tracing::warn!(variables = ?Vec::from_iter(unknown_variables), "ignoring variables that name no setting");
        }
        if !further_dirs.is_empty() {
            tracing::warn!(directories = ?further_dirs, "ignoring all but the first of log.dirs");
        }
        for caution in self.cautions(&settings) {
            tracing::warn!("{caution}");
        }
        Ok(settings)
    }

    pub(super) fn resolve_quietly(&self) -> Result<(Settings, Unused), ConfigError> {
        let mut unused = Unused::default();
        let mut winners = self.winners()?;
        for given in std::mem::take(&mut winners).into_values() {
            if admit(&given, &mut unused)? {
                winners.insert(given.key.clone(), given);
            }
        }
        let winners = Winners(winners);
        let mut at_start: BTreeMap<_, _> = winners.0.iter().map(|(key, it)| (key.clone(), it.value.clone())).collect();
        let data_dir = match &self.data_dir {
            Some(path) => {
                at_start.insert("log.dirs".into(), path.display().to_string());
                path.clone()
            }
            None => {
                let list = winners.text("log.dirs");
                let mut dirs = list_items(&list).map(String::from);
                let first = dirs.next().unwrap_or_default();
                unused.further_dirs.extend(dirs);
                PathBuf::from(first)
            }
        };
        if data_dir.as_os_str().is_empty() {
            return Err(winners.invalid("log.dirs", "a directory".into()));
        }
        let (mut listeners, controllers) = (winners.listeners()?, winners.text("controller.listener.names"));
        // A listener's name has several spellings, so one of its settings may have a winner under each.
        let mut weakest_first = Vec::from_iter(winners.0.values());
        weakest_first.sort_by_key(|given| strength(&given.origin));
        unused.ignored_keys.extend(security::apply(&mut listeners, weakest_first.into_iter(), &controllers)?);
        let settings = Settings {
            data_dir,
            listeners,
            temporary_dir: self.temporary_dir.clone(),
            ..Settings::from_layers(Layers { at_start, ..Layers::default() })
        };
        settings.conflict().map_or(Ok((settings, unused)), |conflict| Err(ConfigError::Conflict(conflict)))
    }

    /// The strongest value of each key, under the key's main name.
    fn winners(&self) -> Result<BTreeMap<String, Given>, ConfigError> {
        let mut weakest_first = self.given.clone();
        // With ZooKeeper this asked for any id.
        weakest_first.retain(|given| (given.key.as_str(), given.value.trim()) != ("broker.id", "-1"));
        weakest_first.sort_by_key(|given| (strength(&given.origin), !FALLBACKS.contains(&given.key.as_str())));
        let mut winners = BTreeMap::<String, Given>::new();
        for given in weakest_first {
            let given = under_main_name(given)?;
            // `log.retention.hours` in a flag must beat `log.retention.ms` in the file.
            let family = TopicSettings::KEYS.iter().find(|key| key.broker_names.contains(&given.key.as_str()));
            let synonyms = family.map_or(&[][..], |key| key.broker_names);
            winners
                .retain(|key, it| !synonyms.contains(&key.as_str()) || strength(&it.origin) == strength(&given.origin));
            winners.insert(given.key.clone(), given);
        }
        Ok(winners)
    }
}

fn strength(origin: &Origin) -> u8 {
    match origin {
        Origin::File { .. } => 0,
        Origin::Variable(_) => 1,
        Origin::Direct => 2,
    }
}

/// Kafka's older names, which yield to the newer ones wherever in a file they stand.
const FALLBACKS: [&str; 2] = ["log.dir", "broker.id"];

fn under_main_name(given: Given) -> Result<Given, ConfigError> {
    let (key, value) = match given.key.as_str() {
        "log.dir" | "data.dir" => ("log.dirs", given.value),
        "broker.id" => ("node.id", given.value),
        "kafka.addr" => {
            let address = Address::parse(given.value.trim()).map_err(|expected| invalid(&given, expected))?;
            ("listeners", format!("PLAINTEXT://{address}"))
        }
        name => (Settings::main_name(name), given.value),
    };
    Ok(Given { key: key.into(), value, origin: given.origin })
}

/// Whether `given` is a valid value for a key of the table. Any other key is noted in `unused`, or refused.
fn admit(given: &Given, unused: &mut Unused) -> Result<bool, ConfigError> {
    let Given { key: name, value, origin } = given;
    if let Some(key) = Settings::key(name) {
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(invalid(given, "text in UTF-8".into()));
        }
        (key.check)(value).map_err(|expected| invalid(given, expected))?;
        if key.effect != Effect::Honoured {
            unused.ignored_keys.insert(name.clone());
        }
        return Ok(true);
    }
    match (foreign::judge(name, value), origin) {
        (Foreign::Ignored { .. }, _) => unused.ignored_keys.insert(name.clone()),
        (Foreign::Unknown, Origin::Variable(variable)) => unused.unknown_variables.insert(variable.clone()),
        (Foreign::Unknown, _) => {
            return Err(ConfigError::Unknown {
                origin: origin.clone(),
                key: name.clone(),
                nearest: foreign::suggest(name),
            });
        }
        (Foreign::Protective, _) => {
            return Err(ConfigError::Unprotected { origin: origin.clone(), setting: name.clone() });
        }
    };
    Ok(false)
}

fn invalid(given: &Given, expected: String) -> ConfigError {
    let Given { key, value, origin } = given.clone();
    let is_secret = Settings::key(&key).is_some_and(|key| key.is_secret()) || value.contains("-----");
    let value = if is_secret { "[hidden]".into() } else { value };
    ConfigError::Invalid { origin, key, value, expected }
}

struct Winners(BTreeMap<String, Given>);

impl Winners {
    fn text(&self, name: &str) -> String {
        let given = self.0.get(name).map(|given| given.value.clone());
        given.or_else(|| (Settings::key(name)?.default)()).unwrap_or_default()
    }

    fn origin(&self, name: &str) -> Origin {
        self.0.get(name).map_or(Origin::Direct, |given| given.origin.clone())
    }

    fn invalid(&self, name: &str, expected: String) -> ConfigError {
        ConfigError::Invalid { origin: self.origin(name), key: name.into(), value: self.text(name), expected }
    }

    fn listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let settings = ListenerSettings {
            listeners: &self.text("listeners"),
            advertised: &self.text("advertised.listeners"),
            protocols: &self.text("listener.security.protocol.map"),
            controllers: &self.text("controller.listener.names"),
        };
        let resolved = settings.resolve(&rustix::system::uname().nodename().to_string_lossy());
        resolved.map_err(|ListenerError { key, expected }| self.invalid(key, expected))
    }
}
