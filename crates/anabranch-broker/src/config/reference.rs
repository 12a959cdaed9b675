//! Keeps the tables of `docs/configuration.md` and `docs/security.md` in step with the tables of settings, and
//! tries the manual's examples of settings.

use std::fs;

use super::resolve::Unused;
use super::table::{Effect, Key};
use super::{Config, SaslSettings, Settings, TlsSettings, TopicSettings};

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

#[test]
fn every_example_of_settings_in_the_docs_is_valid_and_has_effect() {
    /// For an example that shows only a part of a secured node's file.
    const REST_OF_FILE: &str = "listeners=SSL://:1,SASL_SSL://:2\nrpc.addr=127.0.0.1:3\n";
    const OF_A_CLIENT: &str = "security.protocol=";
    let (file, mut tried) = (tempfile::NamedTempFile::new().unwrap(), 0);
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap().map(|it| it.unwrap().path());
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let examples = text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("properties\n"));
        for example in examples.filter(|example| !example.starts_with(OF_A_CLIENT)) {
            let rest = if example.contains("listeners=") { "" } else { REST_OF_FILE };
            fs::write(&file, format!("{rest}{example}")).unwrap();
            let resolved = Config::default().file(&file).unwrap().resolve_quietly();
            let unused = resolved.map(|(_, unused)| unused).map_err(|error| error.to_string());
            assert_eq!(unused, Ok(Unused::default()), "{}", page.display());
            tried += 1;
        }
    }
    assert!(tried > 0);
}
