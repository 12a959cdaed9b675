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
const PROTECTIVE_KEYS: [(&str, &str); 8] = [
    ("alter.config.policy.class.name", ""),
    ("client.quota.callback.class", ""),
    ("create.topic.policy.class.name", ""),
    ("delegation.token.master.key", ""),
    ("delegation.token.secret.key", ""),
    ("max.connections.per.ip.overrides", ""),
    ("principal.builder.class", ""),
    ("security.inter.broker.protocol", "PLAINTEXT"),
];

const OUTGOING_KEYS: [&str; 3] = [
    "sasl.mechanism.controller.protocol",
    "sasl.mechanism.inter.broker.protocol",
    "ssl.endpoint.identification.algorithm",
];

fn kafka_keys() -> impl Iterator<Item = (&'static str, bool)> {
    let lines = include_str!("kafka-keys.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.strip_suffix(" live").map_or((line, false), |name| (name, true)))
}

pub(super) fn judge(name: &str, value: &str) -> Foreign {
    let for_one_listener = name.strip_prefix("listener.name.").and_then(|rest| Some(rest.split_once('.')?.1));
    let base = for_one_listener.unwrap_or(name);
    let value = value.trim();
    if is_done_anyway(base, value) {
        return Foreign::Ignored { live: false };
    }
    // A listener's SASL keys may follow the name of a mechanism.
    let protects = PROTECTIVE_FAMILIES.iter().any(|family| base.starts_with(family))
        || for_one_listener
            .is_some_and(|base| base.contains(".sasl.") || base.contains(".ssl.") || base.ends_with(".reauth.ms"))
        || PROTECTIVE_KEYS.iter().any(|(key, harmless)| *key == base && !value.eq_ignore_ascii_case(harmless));
    if protects && !value.is_empty() {
        return Foreign::Protective;
    }
    // What follows a listener's name must be a key too, or `listener.name.ssl.client.auth` would pass for harmless.
    let ends_in = |key: &str| name.strip_suffix(key).is_some_and(|prefix| prefix.ends_with('.'));
    if for_one_listener.is_some() && !kafka_keys().any(|(key, _)| ends_in(key) && base.ends_with(key)) {
        return Foreign::Unknown;
    }
    let known = kafka_keys().find(|(key, _)| *key == name || (key.ends_with('.') && name.starts_with(key)));
    known.map_or(Foreign::Unknown, |(_, live)| Foreign::Ignored { live })
}

/// What a secured Kafka has to be told, and that is either so here too or about connections that it opens itself.
fn is_done_anyway(name: &str, value: &str) -> bool {
    let class = value.split_whitespace().next().and_then(|it| it.strip_prefix("org.apache.kafka.common.security."));
    match class {
        Some("scram.ScramLoginModule" | "oauthbearer.OAuthBearerLoginModule") => name.ends_with("sasl.jaas.config"),
        Some("plain.PlainLoginModule") => name.ends_with("sasl.jaas.config") && !value.contains("user_"),
        Some("oauthbearer.OAuthBearerValidatorCallbackHandler") => name.ends_with("sasl.server.callback.handler.class"),
        _ if name == "ssl.protocol" => ["TLS", "TLSv1.2", "TLSv1.3"].contains(&value),
        _ => OUTGOING_KEYS.contains(&name),
    }
}

/// The broker key, ours or Kafka's, that `name` is most likely a slip for.
pub(super) fn suggest(name: &str) -> Option<&'static str> {
    let ours = Settings::keys().iter().map(|key| key.name);
    let topic_default = super::TopicSettings::key(name).and_then(|key| key.broker_names.first().copied());
    topic_default.or_else(|| nearest(name, kafka_keys().map(|(key, _)| key).chain(ours)))
}
