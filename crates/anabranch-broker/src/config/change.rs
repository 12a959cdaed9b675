//! Works out and validates a change to the settings of a topic or a group, or to the dynamic settings of brokers.
//!
//! **Invariant:** only settings that have passed through here are stored.

use std::collections::BTreeMap;

use super::foreign::{self, Foreign};
use super::table::{Effect, Key, nearest};
use super::value::{Expected, Kind, list_items};
use super::{Config, GroupSettings, Settings, TopicSettings};

/// The longest string that the older versions of DescribeConfigs can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

/// Whose settings change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Topic,
    Group,
    ThisBroker,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    /// Adds these items to a list, unless it has them.
    Append(String),
    Subtract(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ChangeError {
    #[error("unknown setting {key:?}{}", nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default())]
    Unknown { key: String, nearest: Option<&'static str> },
    #[error("invalid value {value:?} for {key}: expected {expected}")]
    Invalid { key: &'static str, value: String, expected: Expected },
    #[error("the value of {0:?} is longer than {VALUE_BYTES_MAX} bytes")]
    TooLong(String),
    #[error("{0:?} is not a list, so nothing can be appended to it or subtracted from it")]
    NotAList(String),
    #[error("{0:?} cannot change while the broker runs")]
    ReadOnly(String),
    #[error("{0:?} has no effect here")]
    Ineffective(String),
    #[error("{0:?} asks for a protection that this release cannot give")]
    Unprotected(String),
    #[error("{0}")]
    Conflict(String),
}

impl Scope {
    fn key(self, name: &str) -> Option<&'static Key> {
        match self {
            Self::Topic => TopicSettings::key(name),
            Self::Group => GroupSettings::KEYS.iter().find(|key| key.name == name),
            Self::ThisBroker | Self::Cluster => Settings::key(name),
        }
    }

    fn check(self, name: &str, value: &str) -> Result<(), ChangeError> {
        if value.len() > VALUE_BYTES_MAX {
            return Err(ChangeError::TooLong(name.into()));
        }
        let unknown = |nearest| Err(ChangeError::Unknown { key: name.into(), nearest });
        match (self, self.key(name)) {
            (Self::Topic, None) => unknown(nearest(name, TopicSettings::KEYS.iter().map(|key| key.name))),
            (Self::Group, None) => unknown(nearest(name, GroupSettings::KEYS.iter().map(|key| key.name))),
            (Self::ThisBroker | Self::Cluster, Some(Key { live: false, effect, .. })) => Err(match effect {
                Effect::Honoured => ChangeError::ReadOnly(name.into()),
                Effect::Meaningless => ChangeError::Ineffective(name.into()),
            }),
            (_, Some(key)) => match (key.check)(value) {
                Ok(_) => Ok(()),
                Err(expected) => Err(ChangeError::Invalid { key: key.name, value: value.into(), expected }),
            },
            (_, None) => match foreign::judge(name, value) {
                Foreign::Ignored { live: true } => Ok(()),
                Foreign::Ignored { live: false } => Err(ChangeError::Ineffective(name.into())),
                Foreign::Protective => Err(ChangeError::Unprotected(name.into())),
                Foreign::Unknown => unknown(foreign::suggest(name)),
            },
        }
    }

    fn main_name(self, name: &str) -> &str {
        if self == Self::Topic { name } else { Settings::main_name(name) }
    }

    /// Whether it is a setting that a client can change. No such setting holds a secret.
    pub(crate) fn is_changeable(self, name: &str) -> bool {
        self.key(self.main_name(name)).is_some_and(|key| self == Self::Topic || key.live)
    }

    /// Whether the setting changes what the broker does.
    pub(crate) fn honours(self, name: &str) -> bool {
        self.key(name).is_some_and(|key| key.effect == Effect::Honoured)
    }
}

impl Config {
    /// Whether a broker acts on the setting `key`. It accepts many of Kafka's that it does not act on.
    #[doc(hidden)]
    pub fn honours(key: &str) -> bool {
        Scope::Cluster.honours(Settings::main_name(key))
    }
}

impl Settings {
    /// What `current` becomes after the edits, if that is valid.
    pub(crate) fn edited(
        &self,
        scope: Scope,
        current: &BTreeMap<String, String>,
        edits: &[(String, Edit)],
    ) -> Result<BTreeMap<String, String>, ChangeError> {
        let mut values = current.clone();
        for (name, edit) in edits {
            let name = &scope.main_name(name).to_owned();
            let value = match edit {
                Edit::Delete => {
                    values.remove(name);
                    continue;
                }
                Edit::Set(value) => value.clone(),
                Edit::Append(items) | Edit::Subtract(items) => {
                    let key = scope.key(name).filter(|key| key.kind == Kind::List);
                    let key = key.ok_or_else(|| ChangeError::NotAList(name.clone()))?;
                    if items.len() > VALUE_BYTES_MAX {
                        return Err(ChangeError::TooLong(name.clone()));
                    }
                    let list = values.get(name).cloned().or_else(key.default).unwrap_or_default();
                    edited_list(&list, items, matches!(edit, Edit::Append(_)))
                }
            };
            scope.check(name, &value)?;
            values.insert(name.clone(), value);
        }
        let conflict = match scope {
            Scope::Topic => TopicSettings::resolve(self, &values).conflict(),
            Scope::Group => GroupSettings::conflict(self, &values, ""),
            Scope::ThisBroker => self.with_overrides(&self.layers.cluster, &values).conflict(),
            Scope::Cluster => self.with_overrides(&values, &self.layers.this_broker).conflict(),
        };
        conflict.map_or(Ok(values), |conflict| Err(ChangeError::Conflict(conflict)))
    }
}

fn edited_list(list: &str, items: &str, append: bool) -> String {
    let mut list: Vec<_> = list_items(list).collect();
    for item in list_items(items) {
        if !append {
            list.retain(|kept| *kept != item);
        } else if !list.contains(&item) {
            list.push(item);
        }
    }
    list.join(",")
}

#[cfg(test)]
mod tests {
    use super::super::tests::map;
    use super::*;

    /// Edits are `key=value`, `key+=items`, `key-=items` or a bare key to delete, with spaces between.
    fn check(scope: Scope, current: &[(&str, &str)], edits: &str, expected: &str) {
        let edit = |text: &str| match text.split_once('=') {
            None => (text.to_owned(), Edit::Delete),
            Some((key, value)) => match (key.strip_suffix('+'), key.strip_suffix('-')) {
                (Some(key), _) => (key.into(), Edit::Append(value.into())),
                (_, Some(key)) => (key.into(), Edit::Subtract(value.into())),
                _ => (key.into(), Edit::Set(value.into())),
            },
        };
        let edits: Vec<_> = edits.split(' ').map(edit).collect();
        let outcome = match Settings::default().edited(scope, &map(current), &edits) {
            Ok(values) => values.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        };
        assert_eq!(outcome, expected);
    }

    #[test]
    fn edits_leave_the_other_settings_alone() {
        let current = [("flush.ms", "1"), ("retention.ms", "1")];
        check(Scope::Topic, &current, "flush.ms segment.ms=2 no.such", "retention.ms=1 segment.ms=2");
    }

    #[test]
    fn a_list_that_is_not_set_is_edited_from_its_default() {
        check(Scope::Topic, &[], "cleanup.policy+=compact,delete", "cleanup.policy=delete,compact");
        check(Scope::Topic, &[], "cleanup.policy-=delete", "cleanup.policy=");
        check(
            Scope::Cluster,
            &[("log.cleanup.policy", "compact")],
            "log.cleanup.policy-=delete",
            "log.cleanup.policy=compact",
        );
    }

    #[test]
    fn a_topics_refusal_names_the_cause() {
        for (edits, expected) in [
            ("retention_ms=1", r#"unknown setting "retention_ms"; did you mean retention.ms?"#),
            ("retention.ms=-2", r#"invalid value "-2" for retention.ms: expected at least -1"#),
            ("compression.gzip.level=0", r#"invalid value "0" for compression.gzip.level: expected -1 or from 1 to 9"#),
            (
                "cleanup.policy+=Delete",
                r#"invalid value "delete,Delete" for cleanup.policy: expected a list of delete and compact"#,
            ),
            ("flush.ms+=1", r#""flush.ms" is not a list, so nothing can be appended to it or subtracted from it"#),
            (
                "min.compaction.lag.ms=2 max.compaction.lag.ms=1",
                "min.compaction.lag.ms (2) is above max.compaction.lag.ms (1)",
            ),
        ] {
            check(Scope::Topic, &[], edits, expected);
        }
    }

    #[test]
    fn a_setting_that_is_only_kept_does_not_count_as_honoured() {
        let keys = ["log.retention.ms", "audit.enabled", "num.replica.fetchers", "unclean.leader.election.enable"];
        assert_eq!(keys.map(Config::honours), [true, true, false, false]);
    }

    #[test]
    fn a_broker_takes_only_what_can_change_live() {
        for (edits, expected) in [
            ("log.retention.ms=5 num.io.threads=4", "log.retention.ms=5 num.io.threads=4"),
            ("num.partitions=2", r#""num.partitions" cannot change while the broker runs"#),
            ("process.roles=broker", r#""process.roles" has no effect here"#),
            ("ssl.provider=ours", r#""ssl.provider" asks for a protection that this release cannot give"#),
            ("max.conections=1", r#"unknown setting "max.conections"; did you mean max.connections?"#),
        ] {
            check(Scope::ThisBroker, &[], edits, expected);
        }
    }

    #[test]
    fn a_change_is_judged_with_the_listeners_that_the_broker_has() {
        let secured = Config::default().set("listeners", "SASL_PLAINTEXT://127.0.0.1:0").set("super.users", "User:a");
        let (settings, edits) = (secured.resolve().unwrap(), [("max.connections".into(), Edit::Set("7".into()))]);
        for scope in [Scope::Cluster, Scope::ThisBroker] {
            assert_eq!(settings.edited(scope, &BTreeMap::new(), &edits).unwrap()["max.connections"], "7");
        }
    }
}
