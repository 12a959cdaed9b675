//! Judges a broker key that the table lacks: one of Kafka's that is safe to ignore, one that is not, or a mistake.

use super::Settings;
use super::table::nearest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Foreign {
    /// `live` if Kafka lets it change while a broker runs.
    Ignored {
        live: bool,
    },
    /// Ignoring it would leave open something that the operator meant to close.
    Protective,
    Unknown,
}

const PROTECTIVE_FAMILIES: [&str; 2] = ["ssl.", "sasl."];

/// Each with the one value, besides none at all, that protects nothing.
const PROTECTIVE_KEYS: [(&str, &str); 10] = [
    ("alter.config.policy.class.name", ""),
    ("bootstrap.user", ""),
    ("client.quota.callback.class", ""),
    ("connections.max.reauth.ms", "0"),
    ("create.topic.policy.class.name", ""),
    ("delegation.token.master.key", ""),
    ("delegation.token.secret.key", ""),
    ("max.connections.per.ip.overrides", ""),
    ("principal.builder.class", ""),
    ("security.inter.broker.protocol", "PLAINTEXT"),
];

fn kafka_keys() -> impl Iterator<Item = (&'static str, bool)> {
    let lines = include_str!("kafka-keys.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.strip_suffix(" live").map_or((line, false), |name| (name, true)))
}

pub(super) fn judge(name: &str, value: &str) -> Foreign {
    let for_one_listener = name.strip_prefix("listener.name.").and_then(|rest| Some(rest.split_once('.')?.1));
    let base = for_one_listener.unwrap_or(name);
    let value = value.trim();
    // A listener's SASL keys may follow the name of a mechanism.
    let protects = PROTECTIVE_FAMILIES.iter().any(|family| base.starts_with(family))
        || for_one_listener.is_some_and(|base| base.contains(".sasl."))
        || PROTECTIVE_KEYS.iter().any(|(key, harmless)| *key == base && !value.eq_ignore_ascii_case(harmless));
    if protects && !value.is_empty() {
        return Foreign::Protective;
    }
    let known = kafka_keys().find(|(key, _)| *key == name || (key.ends_with('.') && name.starts_with(key)));
    known.map_or(Foreign::Unknown, |(_, live)| Foreign::Ignored { live })
}

/// The broker key, ours or Kafka's, that `name` is most likely a slip for.
pub(super) fn suggest(name: &str) -> Option<&'static str> {
    let ours = Settings::keys().iter().map(|key| key.name);
    let topic_default = super::TopicSettings::key(name).and_then(|key| key.broker_names.first().copied());
    topic_default.or_else(|| nearest(name, kafka_keys().map(|(key, _)| key).chain(ours)))
}
