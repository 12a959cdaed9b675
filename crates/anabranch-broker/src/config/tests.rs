//! What a user's flags, variables and file come to.

use std::collections::BTreeMap;
use std::path::Path;

use super::*;

/// The shape of the file that comes with Kafka.
const KRAFT_FILE: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
num.io.threads=8
log.dirs=/data/one,/data/two
num.partitions=3
log.retention.hours=2
log.index.interval.bytes=4096
";

fn from_file(text: impl AsRef<[u8]>) -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::default().file(&file).unwrap()
}

pub(super) fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// The message and the help, without the name of a temporary file.
fn refusal(config: Config) -> String {
    let error = config.resolve().unwrap_err();
    let text = format!("{error} / {}", error.help().unwrap_or_default());
    if text.starts_with('/') { format!("FILE:{}", text.split_once(':').unwrap().1) } else { text }
}

#[test]
fn no_settings_make_a_local_node() {
    let (settings, unused) = Config::default().resolve_quietly().unwrap();
    assert_eq!(settings.data_dir, Path::new("./anabranch-data"));
    assert_eq!(settings.listeners[0].bind.to_string(), "127.0.0.1:9092");
    assert_eq!(settings.admin_addr.to_string(), "127.0.0.1:9644");
    assert_eq!(unused, resolve::Unused::default());
}

#[test]
fn every_default_passes_its_own_validation() {
    for key in Settings::keys().iter().chain(TopicSettings::KEYS) {
        if let Some(default) = (key.default)() {
            assert_eq!((key.check)(&default), Ok(Some(default)), "{}", key.name);
        }
    }
}

#[test]
fn kafkas_own_file_resolves_and_what_is_ignored_is_named() {
    let (settings, unused) = from_file(KRAFT_FILE).resolve_quietly().unwrap();
    assert_eq!((settings.node_id.0, settings.num_partitions), (1, 3));
    assert_eq!(settings.data_dir, Path::new("/data/one"));
    assert_eq!(settings.topic_defaults.retention_ms, 7_200_000);
    let [listener] = &settings.listeners[..] else { panic!("{:?}", settings.listeners) };
    assert_eq!(listener.advertised(9092).to_string(), "localhost:9092");
    assert_eq!(unused.further_dirs, ["/data/two"]);
    assert_eq!(
        Vec::from_iter(unused.ignored_keys).join(" "),
        "controller.quorum.bootstrap.servers inter.broker.listener.name log.index.interval.bytes num.io.threads \
         process.roles"
    );
}

#[test]
fn flags_beat_variables_which_beat_the_file_in_any_order_of_calls() {
    let variables = [("ANABRANCH_NUM_PARTITIONS", "2"), ("ANABRANCH_GROUP_MAX_SIZE", "2"), ("NUM_PARTITIONS", "9")];
    let config = from_file("num.partitions=1\ngroup.max.size=1\nfetch.max.bytes=1024");
    let settings = config.set("num.partitions", 3).variables(variables).resolve().unwrap();
    assert_eq!((settings.num_partitions, settings.group_max_size, settings.fetch_max_bytes), (3, 2, 1024));
}

#[test]
fn precedence_holds_across_the_names_of_one_setting() {
    let file = || from_file("log.retention.ms=5\nlog.retention.hours=1\nlog.dirs=a\nlog.dir=b\nlisteners=SSL://:1");
    let plain = file().kafka_addr("localhost:2").resolve().unwrap();
    assert_eq!((plain.topic_defaults.retention_ms, plain.data_dir.as_path()), (5, Path::new("a")));
    let variables = [("ANABRANCH_DATA_DIR", "c"), ("ANABRANCH_KAFKA_ADDR", "localhost:3")];
    let overridden = file().set("log.retention.minutes", 1).variables(variables).resolve().unwrap();
    assert_eq!((overridden.topic_defaults.retention_ms, overridden.data_dir.as_path()), (60_000, Path::new("c")));
    assert_eq!(overridden.listeners[0].bind.port, 3);
}

#[test]
fn any_negative_retention_is_for_ever() {
    let settings = Config::default().set("log.retention.hours", -1).resolve().unwrap();
    assert_eq!(settings.topic_defaults.retention_ms, -1);
}

#[test]
fn an_unknown_variable_is_only_named() {
    let config = Config::default().variables([("ANABRANCH_PORT", "tcp://10.0.0.1:9092")]);
    assert_eq!(Vec::from_iter(config.resolve_quietly().unwrap().1.unknown_variables), ["ANABRANCH_PORT"]);
}

#[test]
fn a_refusal_says_where_what_and_what_next() {
    let set = |key, value| Config::default().set(key, value);
    for (config, expected) in [
        (from_file("\nnum.partition=3"), r#"FILE:2: unknown setting "num.partition" / did you mean num.partitions?"#),
        (set("retention.ms", "1"), r#"unknown setting "retention.ms" / did you mean log.retention.ms?"#),
        (set("\x1b[2J", "1"), r#"unknown setting "\u{1b}[2J" / docs/configuration.md lists every setting"#),
        (set("num.partitions", "0"), r#"invalid value "0" for num.partitions: expected at least 1 / "#),
        (set("log.dirs", ""), r#"invalid value "" for log.dirs: expected a directory / "#),
        (set("kafka.addr", "9092"), r#"invalid value "9092" for kafka.addr: expected host:port / "#),
        (
            from_file("delete.topic.enable='true'"),
            r#"FILE:1: invalid value "'true'" for delete.topic.enable: expected true or false / leave the quotes out"#,
        ),
        (
            from_file(b"# caf\xe9\nbroker.rack=caf\xe9"),
            "FILE:2: invalid value \"caf\u{fffd}\" for broker.rack: expected text in UTF-8 / ",
        ),
        (
            Config::default().variables([("ANABRANCH_DELETE_TOPIC_ENABLE", "no")]),
            r#"ANABRANCH_DELETE_TOPIC_ENABLE: invalid value "no" for delete.topic.enable: expected true or false / "#,
        ),
        (
            set("group.max.session.timeout.ms", "10"),
            "group.min.session.timeout.ms (6000) is above group.max.session.timeout.ms (10) / ",
        ),
    ] {
        assert_eq!(refusal(config), expected);
    }
}

#[test]
fn a_protection_that_cannot_be_given_stops_the_start_and_its_value_stays_secret() {
    for line in [
        "principal.builder.class=hunter2",
        "ssl.engine.factory.class=hunter2",
        "listener.name.outside.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
         required user_admin=\"hunter2\";",
        "listener.name.outside.sasl.server.callback.handler.class=hunter2",
        "security.inter.broker.protocol=SSL",
    ] {
        let refusal = refusal(from_file(line));
        assert!(refusal.contains("asks for a protection") && !refusal.contains("hunter2"), "{refusal}");
    }
    from_file("authorizer.class.name=\nsecurity.inter.broker.protocol=PLAINTEXT").resolve().unwrap();
}

const SECURED_FILE: &str = "\
listeners=SSL://:1,SASL_SSL://:2,SASL_PLAINTEXT://:3,CONTROLLER://:4
controller.listener.names=CONTROLLER
listener.name.controller.ssl.client.auth=required
ssl.client.auth=required
ssl.keystore.key=hunter2
ssl.keystore.password=hunter2
sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.oauthbearer.sasl.oauthbearer.expected.issuer=us
sasl.enabled.mechanisms=PLAIN
";

#[test]
fn a_listener_has_the_general_settings_under_its_own() {
    let variables = [
        ("ANABRANCH_LISTENER_NAME_SASL_SSL_SASL_ENABLED_MECHANISMS", "OAUTHBEARER"),
        ("ANABRANCH_BOOTSTRAP_USER", "admin:hunter2"),
    ];
    let (settings, unused) = from_file(SECURED_FILE).variables(variables).resolve_quietly().unwrap();
    let summary = |listener: &Listener| {
        let sasl = listener.sasl.as_ref().map(|sasl| format!("{:?} {}", sasl.mechanisms, sasl.issuer));
        format!("{:?} {}", listener.tls.as_ref().map(|tls| tls.client_auth), sasl.unwrap_or_default())
    };
    let summaries = Vec::from_iter(settings.listeners.iter().map(summary));
    assert_eq!(summaries, ["Some(Required) ", "Some(None) [OAuthBearer] us", "None [Plain] "]);
    assert_eq!(unused.ignored_keys.len(), 4, "{unused:?}");
    assert!(settings.enforces_acls() && !format!("{settings:?}").contains("hunter2"));
    assert!(!Config::default().set("listeners", "SSL://:1").resolve().unwrap().enforces_acls());
}

#[test]
fn a_mistake_in_security_stops_the_start_and_shows_no_secret() {
    for (line, expected) in [
        ("listener.name.sll.ssl.client.auth=required", "no listener named SLL has the protocol SSL or SASL_SSL"),
        ("listener.name.ssl.connections.max.reauth.ms=1", "no listener named SSL has the protocol SASL_PLAINTEXT"),
        ("listeners=SASL_SSL://:1", "ssl.client.auth would protect nothing"),
        ("listeners=SSL://:1", "sasl.enabled.mechanisms would protect nothing"),
        ("listener.name.sasl_ssl.plain.connections.max.reauth.ms=1", "would protect nothing"),
        ("ssl.keystore.type=JKS", "keytool -importkeystore"),
        ("listener.name.ssl.ssl.truststore.type=PKCS12", "keytool -list -rfc"),
        ("ssl.keystore.location=-----BEGIN PRIVATE KEY----- hunter2", "not PEM text"),
        ("ssl.principal.mapping.rules=RULE:(/a/", "unclosed group"),
        ("sasl.enabled.mechanisms=GSSAPI", "some of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER"),
        ("bootstrap.user=hunter2", "expected name:password"),
    ] {
        let refusal = refusal(from_file(format!("{SECURED_FILE}{line}")));
        assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{line}: {refusal}");
    }
}

#[test]
fn dynamic_settings_lie_over_static_ones_and_a_topics_over_all() {
    let started = Config::default().set("message.max.bytes", 1).set("max.connections", 1).resolve().unwrap();
    let cluster = map(&[("message.max.bytes", "2"), ("max.connections", "2"), ("log.retention.ms", "2")]);
    let live = started.with_overrides(&cluster, &map(&[("max.connections", "3")]));
    let topic = TopicSettings::resolve(&live, &map(&[("retention.ms", "4"), ("cleanup.policy", "compact, delete")]));
    assert_eq!((topic.max_message_bytes, live.max_connections, topic.retention_ms), (2, 3, 4));
    assert_eq!(topic.cleanup_policy, topic::CleanupPolicy { delete: true, compact: true });

    let reverted = live.with_overrides(&map(&[]), &map(&[]));
    assert_eq!((reverted.topic_defaults.max_message_bytes, reverted.max_connections), (1, 1));
    assert_eq!(reverted.listeners, started.listeners);
}

#[test]
fn a_temporary_directory_lasts_as_long_as_the_settings() {
    let settings = Config::temporary().unwrap().resolve().unwrap();
    let path = settings.data_dir.clone();
    assert!(path.is_dir());
    drop(settings);
    assert!(!path.exists());
}
