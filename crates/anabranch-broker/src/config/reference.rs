//! Keeps the tables of `docs/configuration.md` and `docs/security.md` in step with the tables of settings.

use super::table::{Effect, Key};
use super::{SaslSettings, Settings, TlsSettings, TopicSettings};

fn default(key: &Key) -> String {
    match (key.default)().as_deref() {
        None | Some("") => "none".into(),
        Some("9223372036854775807" | "2147483647") => "no limit".into(),
        Some(number) if number.parse() == Ok(f64::MAX) => "no limit".into(),
        Some(_) if key.name == "listener.security.protocol.map" => "each protocol under its own name".into(),
        Some(value) => format!("`{value}`"),
    }
}

fn broker_table() -> String {
    let is_topic_default = |key: &Key| TopicSettings::KEYS.iter().any(|topic| topic.broker_names.contains(&key.name));
    let rows = Settings::KEYS.iter().filter(|key| !is_topic_default(key)).map(|key| {
        format!(
            "| `{}` | {} | {} | {} |\n",
            key.name,
            default(key),
            if key.live { "yes" } else { "" },
            key.about.trim()
        )
    });
    format!("| Setting | Default | Live | Meaning |\n|---|---|---|---|\n{}", rows.collect::<String>())
}

fn listener_table(keys: &[Key]) -> String {
    let rows = keys.iter().map(|key| format!("| `{}` | {} | {} |\n", key.name, default(key), key.documentation()));
    format!("| Setting | Default | Meaning |\n|---|---|---|\n{}", rows.collect::<String>())
}

fn topic_table(effect: Effect, last_column: &str) -> String {
    let rows = TopicSettings::KEYS.iter().filter(|key| key.effect == effect).map(|key| {
        let broker_names: Vec<_> = key.broker_names.iter().map(|name| format!("`{name}`")).collect();
        format!("| `{}` | {} | {} | {} |\n", key.name, default(key), broker_names.join(", "), key.about.trim())
    });
    format!("| Setting | Default | Broker setting | {last_column} |\n|---|---|---|---|\n{}", rows.collect::<String>())
}

#[test]
fn the_docs_list_every_setting_as_its_row_declares_it() {
    let tables = [
        ("<!-- broker -->\n", broker_table()),
        ("<!-- topic -->\n", topic_table(Effect::Honoured, "Meaning")),
        ("<!-- meaningless -->\n", topic_table(Effect::Meaningless, "Why it has no meaning")),
    ];
    crate::docs::check_tables("configuration.md", &tables);
    let tables = [
        ("<!-- tls -->\n", listener_table(TlsSettings::KEYS)),
        ("<!-- sasl -->\n", listener_table(SaslSettings::KEYS)),
    ];
    crate::docs::check_tables("security.md", &tables);
}
