//! A link's file: the ways in which people write it, what is refused, and its secrets.

use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};

use crate::harness::TestBroker;
use crate::shadow_rig::{LINK, await_status, http, link_file, says};

const FILE: &str = r#"name: dr
client_options:
  bootstrap_servers: ["SOURCE"]
  source_cluster_id: ""
  fetch_max_bytes: 0
topic_metadata_sync_options:
  interval: 30s
  auto_create_shadow_topic_filters: [{pattern_type: LITERAL, filter_type: INCLUDE, name: "*"}]
  start_at_timestamp: 2026-01-31T00:00:00Z
consumer_offset_sync_options:
  paused: true
  group_filters: &billing [{pattern_type: PREFIX, filter_type: INCLUDE, name: billing-}]
security_sync_options:
  acl_filters:
    - resource_filter: {resource_type: TOPIC, pattern_type: PREFIXED, name: pay.}
      access_filter: {principal: "", operation: ANY, permission_type: ALLOW, host: ""}
role_sync_options:
  role_name_filters: *billing
"#;

async fn create(shadow: &TestBroker, body: Value) -> (u16, Value) {
    http(shadow.broker.admin_addr(), "POST", "/v1/shadow-links", body).await
}

#[tokio::test]
async fn a_file_means_the_same_however_it_was_saved_and_so_does_its_description() {
    let (source, shadow) = (TestBroker::start().await, TestBroker::start().await);
    let read = async |file: &str| {
        let file = file.replace("SOURCE", &source.broker.kafka_addr().to_string());
        let (code, mut answer) = create(&shadow, json!({"config": file, "dry_run": true})).await;
        assert_eq!(code, 200, "{file}: {answer}");
        answer["link"]["config"].take()
    };
    let config = read(FILE).await;
    assert_eq!(config["client_options"]["fetch_max_bytes"], 8 << 20);
    assert_eq!(config["topic_metadata_sync_options"]["start_at_timestamp"], "2026-01-31T00:00:00Z");
    assert_eq!(config["role_sync_options"]["role_name_filters"][0]["name"], "billing-");
    assert_eq!(config["consumer_offset_sync_options"]["paused"], true);
    for variant in [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        FILE.replace("LITERAL", "literal").replace("PREFIX,", "Prefixed,").replace("TOPIC", "topic"),
        FILE.replace("30s", "30000ms").replace("00:00:00Z", "01:00:00+01:00"),
        FILE.replace("  interval: 30s\n", "").replace(r#"["SOURCE"]"#, "SOURCE").replace(r#"id: """#, "id:"),
        format!("---\n# A comment.\n{FILE}---\n"),
        config.to_string(),
    ] {
        assert_eq!(read(&variant).await, config, "{variant}");
    }
}

#[tokio::test]
async fn what_is_wrong_is_named_with_its_line_and_never_quotes_a_secret() {
    let shadow = TestBroker::start().await;
    let file = FILE.replace("SOURCE", &shadow.broker.kafka_addr().to_string());
    let option = |text: &str| file.replace("fetch_max_bytes: 0", text);
    let login = |text: &str| option(&format!("authentication_configuration: {{plain_configuration: {text}}}"));
    for (file, expected) in [
        (file.clone(), "the source is this cluster itself"),
        (String::new(), "line 1: the file is empty"),
        (
            option("fetch_max_byte: 1"),
            "line 5: unknown field fetch_max_byte in client_options; did you mean fetch_max_b",
        ),
        (option("fetch_max_bytes: -1"), "line 5: fetch_max_bytes must be a whole number"),
        (option("source_cluster_id: x"), "line 5: source_cluster_id is given twice"),
        (option("tls_settings: {tls_pem_settings: {ca: hunter2}}"), "line 5: tls_settings has certificates"),
        (option("tls_settings: {enabled: true, tls_pem_settings: {ca: hunter2}}"), "cannot set up TLS"),
        (
            option("tls_settings: {enabled: true, tls_file_settings: {ca_path: no-such.pem}}"),
            "line 5: ca_path cannot be",
        ),
        (file.replace("30s", "30"), "line 7: interval must be a time with its unit"),
        (file.replace("LITERAL", "REGEX"), "line 8: pattern_type must be one of LITERAL, PREFIX"),
        (file.replace("billing-", "'billing-*'"), "line 12: name may have * only alone"),
        (file.replace("interval: 30s", "start_at_latest:"), "line 9: start_at_timestamp is a second starting point"),
        (file.replace("interval: 30s", "synced_shadow_topic_properties: [x]"), "line 7: synced_shadow_topic_prop"),
        (format!("{file}schema_registry_sync_options: {{}}"), "line 19: schema_registry_sync_options is not supported"),
        (format!("{file}---\n{file}"), "line 20: a file describes one link"),
        (login("link:hunter2"), "line 5: plain_configuration must be a mapping"),
        (login("{username: link, password:hunter2}"), "line 5: plain_configuration has an unknown field"),
        (login("{username: link, password: a,hunter2}"), "line 5: plain_configuration has an unknown field"),
        (login("{username: link, password: !hunter2 }"), "line 5: quote a value"),
        (login("{username: link, password: *hunter2 }"), "line 5: this is not YAML"),
        (login("{username: link, password: [hunter2]}"), "line 5: password must be one value"),
        (login("{username: link, password: (hidden)}"), "line 5: password is the placeholder"),
    ] {
        let (code, answer) = create(&shadow, json!({ "config": file })).await;
        let message = answer["message"].as_str().unwrap_or_default();
        assert!(code == 400 && message.starts_with(expected) && !message.contains("hunter2"), "{expected}: {answer}");
    }
}

#[tokio::test]
async fn a_link_logs_in_under_tls_keeps_its_secrets_across_a_restart_and_never_shows_them() {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().self_signed(&key).unwrap().pem();
    let source = TestBroker::start_with(&[
        ("listeners", "SASL_SSL://127.0.0.1:0"),
        ("bootstrap.user", "link:0123456"),
        ("ssl.keystore.key", &key.serialize_pem()),
        ("ssl.keystore.certificate.chain", &certificate),
    ])
    .await;
    let body = |password: &str| {
        let client = format!(
            "tls_settings: {{enabled: true, tls_file_settings: {{ca_path: ca.pem}}}}, \
             authentication_configuration: {{scram_configuration: {{username: link, password: {password}}}}}"
        );
        json!({"config": link_file(source.broker.kafka_addr(), &client, ""), "files": {"ca.pem": certificate}})
    };
    let shadow = TestBroker::start().await;
    let (code, refusal) = create(&shadow, body("wrong")).await;
    assert!(code == 400 && says(&refusal["message"], "cannot log in"), "{refusal}");
    let (code, created) = create(&shadow, body("0123456")).await;
    assert_eq!(code, 201, "{created}");

    let shadow = shadow.restart().await;
    let admin = shadow.broker.admin_addr();
    let status = await_status(admin, "a round", |status| status["tasks"][1]["last_success_ms"].is_number()).await;
    let described = http(admin, "GET", LINK, Value::Null).await.1;
    let login = &described["config"]["client_options"]["authentication_configuration"]["scram_configuration"];
    assert_eq!(login, &json!({"username": "link", "password": "(hidden)", "scram_mechanism": "SCRAM_SHA_256"}));
    for answer in [created, described, status, http(admin, "GET", "/v1/shadow-links", Value::Null).await.1] {
        assert!(!answer.to_string().contains("\"0123456") && !answer.to_string().contains("BEGIN"), "{answer}");
    }
}
