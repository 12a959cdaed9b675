//! Says what each setting's value is and where it comes from, as DescribeConfigs reports it.

use std::collections::BTreeMap;

use super::layers::Source;
use super::table::Key;
use super::value::{Kind, list_items};
use super::{GroupSettings, Settings, TopicSettings};

#[derive(Debug)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
    /// `None` for one of Kafka's dynamic settings that is kept but has no effect.
    pub(crate) key: Option<&'static Key>,
    /// Every value that applies or would apply, the strongest first.
    pub(crate) synonyms: Vec<Synonym>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Synonym {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) source: Source,
}

impl Description {
    pub(crate) fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

impl Settings {
    /// Every setting of a topic whose own are `overrides`, by name.
    pub(crate) fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Description> {
        self.describe_own(TopicSettings::KEYS, overrides, Source::Topic)
    }

    /// The same for a group.
    pub(crate) fn describe_group(&self, overrides: &BTreeMap<String, String>) -> Vec<Description> {
        self.describe_own(GroupSettings::KEYS, overrides, Source::Group)
    }

    fn describe_own(
        &self,
        keys: &'static [Key],
        overrides: &BTreeMap<String, String>,
        source: Source,
    ) -> Vec<Description> {
        let describe = |key: &'static Key| {
            let own = overrides.get(key.name);
            let value = spelled(key, own.cloned().or_else(|| self.layers.topic_default(key)).as_deref());
            let own = own.and(value.clone()).map(|value| Synonym { name: key.name.into(), value, source });
            let inherited = key.broker_names.first().map(|name| self.synonyms(name)).unwrap_or_default();
            Description {
                name: key.name.into(),
                value,
                key: Some(key),
                synonyms: own.into_iter().chain(inherited).collect(),
            }
        };
        let shown = keys.iter().filter(|key| !key.hidden || overrides.contains_key(key.name));
        by_name(shown.map(describe))
    }

    /// Every setting of this broker, by name.
    pub(crate) fn describe_broker(&self) -> Vec<Description> {
        let given = self.layers.strongest_first().into_iter().flat_map(|(_, layer)| layer.keys()).map(String::as_str);
        let names = Self::keys().iter().map(|key| key.name).chain(given);
        by_name(names.map(|name| described(name, self.layers.get(name), self.synonyms(name))))
    }

    /// The dynamic settings that all brokers share, by name.
    pub(crate) fn describe_cluster_defaults(&self) -> Vec<Description> {
        by_name(self.layers.cluster.iter().map(|(name, value)| {
            let mut synonyms = self.synonyms(name);
            synonyms.retain(|synonym| synonym.source == Source::Cluster);
            described(name, Some(value), synonyms)
        }))
    }

    fn synonyms(&self, name: &str) -> Vec<Synonym> {
        let family = TopicSettings::KEYS.iter().find(|key| key.broker_names.contains(&name));
        let names = family.map_or(std::slice::from_ref(&name), |key| key.broker_names);
        let given = self.layers.strongest_first().into_iter().flat_map(|(source, layer)| {
            names.iter().filter_map(move |name| Some((name, layer.get(*name)?.clone(), source)))
        });
        let defaults = names.iter().filter_map(|name| Some((name, (Self::key(name)?.default)()?, Source::Default)));
        // Kafka starts the list at the name that was asked for, even if a weaker name supplies the value.
        let listed = given.chain(defaults).skip_while(|(found, ..)| **found != name);
        listed.map(|(name, value, source)| Synonym { name: (*name).into(), value, source }).collect()
    }
}

fn described(name: &str, text: Option<&str>, synonyms: Vec<Synonym>) -> Description {
    let key = Settings::key(name);
    let value = key.map_or_else(|| text.map(String::from), |key| spelled(key, text));
    Description { name: name.into(), value, key, synonyms }
}

/// The usual spelling of `text`, or the default. A list keeps the order in which it was given.
fn spelled(key: &Key, text: Option<&str>) -> Option<String> {
    match text {
        _ if key.is_secret() => None,
        None => (key.default)(),
        Some(text) if key.kind == Kind::List => Some(list_items(text).collect::<Vec<_>>().join(",")),
        Some(text) => (key.check)(text).unwrap_or_else(|_| Some(text.into())),
    }
}

fn by_name(descriptions: impl Iterator<Item = Description>) -> Vec<Description> {
    let mut descriptions: Vec<_> = descriptions.collect();
    descriptions.sort_by(|a, b| a.name.cmp(&b.name));
    descriptions.dedup_by(|a, b| a.name == b.name);
    descriptions
}

#[cfg(test)]
mod tests {
    use super::super::Config;
    use super::super::tests::map;
    use super::*;

    /// `value <- source name=value, ...`
    fn line(descriptions: &[Description], name: &str) -> String {
        let found = descriptions.iter().find(|it| it.name == name).unwrap();
        let synonyms = found.synonyms.iter().map(|it| format!("{:?} {}={}", it.source, it.name, it.value));
        format!("{} <- {}", found.value.as_deref().unwrap_or("null"), synonyms.collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn a_value_comes_with_all_that_it_overrides() {
        let started = Config::default().set("message.max.bytes", 4).set("log.roll.hours", 1).resolve().unwrap();
        let settings = started.with_overrides(
            &map(&[("message.max.bytes", "3"), ("log.cleaner.threads", "5")]),
            &map(&[("message.max.bytes", "2")]),
        );
        let topic =
            settings.describe_topic(&map(&[("max.message.bytes", " +1"), ("cleanup.policy", "delete, compact")]));
        assert_eq!(
            line(&topic, "max.message.bytes"),
            "1 <- Topic max.message.bytes=1, ThisBroker message.max.bytes=2, Cluster message.max.bytes=3, \
             Static message.max.bytes=4, Default message.max.bytes=1048588"
        );
        assert_eq!(
            line(&topic, "cleanup.policy"),
            "delete,compact <- Topic cleanup.policy=delete,compact, Default log.cleanup.policy=delete"
        );
        assert_eq!(line(&topic, "segment.ms"), "3600000 <- ");

        let broker = settings.describe_broker();
        assert_eq!(line(&broker, "log.roll.hours"), "1 <- Static log.roll.hours=1, Default log.roll.hours=168");
        assert_eq!(line(&broker, "log.roll.ms"), "null <- ");
        assert_eq!(line(&broker, "log.cleaner.threads"), "5 <- Cluster log.cleaner.threads=5");

        let cluster = settings.describe_cluster_defaults();
        assert_eq!(
            (cluster.len(), line(&cluster, "message.max.bytes").as_str()),
            (2, "3 <- Cluster message.max.bytes=3")
        );
    }
}
