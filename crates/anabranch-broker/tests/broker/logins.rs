//! SASL with passwords: the first user, what a stranger can get, and what stays secret.

use std::path::Path;

use anabranch_broker::{Broker, Config};
use anabranch_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use anabranch_protocol::messages::describe_configs_request::DescribeConfigsResource;
use anabranch_protocol::messages::*;
use anabranch_protocol::{ApiKey, ErrorCode, Field, encode_request};
use tokio::io::AsyncWriteExt;

use crate::connections::header_only;
use crate::harness::{Connection, TestBroker, eventually};
use crate::metrics::scrape;
use crate::records::{BY_NAME, batch, produce};

/// No deadline that a loaded machine could miss, and no wait after a failure.
pub(crate) const SASL: [(&str, &str); 4] = [
    ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
    ("bootstrap.user", "admin:hunter2:b"),
    ("connections.max.login.ms", "600000"),
    ("connection.failed.authentication.delay.ms", "0"),
];

impl Connection {
    /// Starts a login, and gives the answer to its first message.
    pub(crate) async fn log_in(&mut self, mechanism: &str, message: &str) -> SaslAuthenticateResponse {
        assert_eq!(self.ask(SaslHandshakeRequest { mechanism: mechanism.into() }).await.error_code, ErrorCode::NONE);
        self.ask(SaslAuthenticateRequest { auth_bytes: message.to_owned().into() }).await
    }
}

impl TestBroker {
    async fn as_admin(&self) -> Connection {
        let mut connection = self.connect().await;
        assert_eq!(connection.log_in("PLAIN", "\0admin\0hunter2:b").await.first_error(), None);
        connection
    }

    async fn refuses(&self, message: &str) -> bool {
        self.connect().await.log_in("PLAIN", message).await.error_code == ErrorCode::SASL_AUTHENTICATION_FAILED
    }

    /// The salt and the iterations that SCRAM gives for this name.
    async fn challenge(&self, mechanism: &str, user: &str) -> String {
        let answer = self.connect().await.log_in(mechanism, &format!("n,,n={user},r=abc")).await;
        str::from_utf8(&answer.auth_bytes).unwrap().split_once(',').unwrap().1.into()
    }
}

#[tokio::test]
async fn the_bootstrap_user_is_made_once_and_never_again() {
    let broker = TestBroker::start_with(&SASL).await;
    let broker = TestBroker { config: broker.config.set("bootstrap.user", "admin:other"), ..broker }.restart().await;
    assert!(broker.refuses("\0admin\0other").await);

    let deletions = vec![ScramCredentialDeletion { name: "admin".into(), mechanism: 1 }];
    let deleted = broker.as_admin().await.ask(AlterUserScramCredentialsRequest { deletions, upsertions: vec![] }).await;
    assert_eq!(deleted.first_error(), None);
    let broker = broker.restart().await;
    assert!(broker.refuses("\0admin\0other").await && broker.refuses("\0admin\0hunter2:b").await);
}

#[tokio::test]
async fn an_unknown_user_looks_like_a_wrong_password() {
    let broker = TestBroker::start_with(&SASL).await;
    let wrong = broker.connect().await.log_in("PLAIN", "\0admin\0guess").await;
    assert_eq!(broker.connect().await.log_in("PLAIN", "\0nobody\0guess").await, wrong);

    let challenges = async |broker: &TestBroker| {
        let mut challenges = Vec::new();
        for (bits, user) in [(256, "admin"), (512, "admin"), (256, "nobody"), (512, "nobody"), (256, "other")] {
            challenges.push(broker.challenge(&format!("SCRAM-SHA-{bits}"), user).await);
        }
        challenges
    };
    let before = challenges(&broker).await;
    assert!(before.iter().all(|it| it.ends_with(",i=4096") && before.iter().filter(|other| *other == it).count() == 1));
    assert_eq!(challenges(&broker.restart().await).await, before);
    let elsewhere = TestBroker::start_with(&SASL).await;
    assert_ne!(elsewhere.challenge("SCRAM-SHA-256", "nobody").await, before[2]);
}

#[tokio::test]
async fn no_other_api_is_served_before_a_login_is_complete() {
    let broker = TestBroker::start_with(&SASL).await;
    let open = [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE];
    let apis = broker.connect().await.ask_at(0, ApiVersionsRequest::default()).await.api_keys;
    for api in apis.iter().filter(|api| !open.contains(&ApiKey(api.api_key))) {
        let mut connection = broker.connect().await;
        // One byte more ends a flexible header. No body follows, so whatever reached its handler would be malformed.
        let mut frame = [header_only(api.api_key, api.max_version), vec![0]].concat();
        frame[3] += 1;
        connection.stream.write_all(&frame).await.unwrap();
        assert_eq!(connection.read_frame().await, None, "{}", api.api_key);
    }
    assert!(scrape(&broker).await.contains("\nanabranch_requests_malformed_total 0\n"));
    for (mechanism, message) in [("SCRAM-SHA-256", "n,,n=admin,r=abc"), ("PLAIN", "\0admin\0guess")] {
        let mut connection = broker.connect().await;
        connection.log_in(mechanism, message).await;
        // After a failure the broker may have closed already.
        let _ = connection.stream.write_all(&header_only(ApiKey::LIST_GROUPS.0, 0)).await;
        assert_eq!(connection.read_frame().await, None);
    }
    let mut admin = broker.as_admin().await;
    admin.stream.write_all(&header_only(ApiKey::LIST_GROUPS.0, 0)).await.unwrap();
    assert!(admin.read_frame().await.is_some());
}

#[tokio::test]
async fn a_large_request_is_taken_only_after_a_login() {
    let broker = TestBroker::start_with(&SASL).await;
    let mut stranger = broker.connect().await;
    stranger.stream.write_all(&65_537_i32.to_be_bytes()).await.unwrap();
    assert_eq!(stranger.read_frame().await, None);

    let mut admin = broker.as_admin().await;
    admin.make_topic("large", &[]).await;
    assert_eq!(admin.ask_at(BY_NAME, produce("large", batch(&[7; 200_000]))).await.first_error(), None);
}

#[tokio::test]
async fn a_second_login_may_be_no_larger_than_a_first() {
    let broker = TestBroker::start_with(&[&SASL[..], &[("connections.max.reauth.ms", "1")]].concat()).await;
    let refusal = broker.as_admin().await.log_in("PLAIN", &format!("\0admin\0{}", "x".repeat(65_536))).await;
    assert!(refusal.error_message.unwrap().ends_with("longer than sasl.server.max.receive.size"));
}

#[tokio::test]
async fn a_listeners_setting_comes_from_the_strongest_source_however_its_name_is_spelt() {
    let config = SASL.iter().fold(Config::temporary().unwrap(), |config, (key, value)| config.set(*key, value));
    let config = (config.set("listener.name.SASL_PLAINTEXT.sasl.enabled.mechanisms", "SCRAM-SHA-512"))
        .variables([("ANABRANCH_LISTENER_NAME_SASL_PLAINTEXT_SASL_ENABLED_MECHANISMS", "PLAIN")]);
    let broker = Broker::start(config).await.unwrap();
    let offered = Connection::to(broker.kafka_addr()).await.ask(SaslHandshakeRequest::default()).await.mechanisms;
    assert_eq!(offered, ["SCRAM-SHA-512"]);
}

#[tokio::test]
async fn a_slip_in_a_listeners_setting_stops_the_start() {
    let start = |key| Broker::start(Config::temporary().unwrap().set(key, "required"));
    for key in ["listener.name.ssl.client.auth", "listener.name.plaintext.client.auth"] {
        assert_eq!(start(key).await.unwrap_err().to_string(), format!("unknown setting {key:?}"));
    }
    start("listener.name.plaintext.num.network.threads").await.unwrap();
}

#[tokio::test]
async fn the_deadline_for_a_login_binds_only_those_who_have_not_logged_in() {
    let broker = TestBroker::start_with(&[&SASL[..], &[("connections.max.login.ms", "1000")]].concat()).await;
    let handshake = encode_request(&SaslHandshakeRequest { mechanism: "PLAIN".into() }, 1, 0, None);
    let password = encode_request(&SaslAuthenticateRequest { auth_bytes: "\0admin\0hunter2:b".into() }, 1, 0, None);
    let frames = [handshake, password].map(|frame| frame.unwrap().into_bytes());
    let mut admin = broker.connect().await;
    let log_in = async || {
        admin = broker.connect().await;
        let _ = admin.stream.write_all(&frames.concat()).await;
        admin.read_frame().await.is_some() && admin.read_frame().await.is_some()
    };
    eventually("a login is in time", log_in).await;

    let mut stranger = broker.connect().await;
    let _ = stranger.stream.write_all(&frames[0]).await;
    while stranger.read_frame().await.is_some() {}
    assert_eq!(admin.ask(ListGroupsRequest::default()).await.first_error(), None);
}

#[tokio::test]
async fn a_password_is_neither_described_nor_stored() {
    let settings = [("listener.name.sasl_plaintext.ssl.key.password", "hunter2")];
    let broker = TestBroker::start_with(&[&SASL[..], &settings].concat()).await;
    let this_broker = DescribeConfigsResource { resource_type: 4, resource_name: "0".into(), configuration_keys: None };
    let request = DescribeConfigsRequest { resources: vec![this_broker], include_synonyms: true, ..Default::default() };
    let described = broker.as_admin().await.ask(request).await.results.remove(0).configs;
    assert!(!format!("{described:?}").contains("hunter2"));
    for name in ["bootstrap.user", settings[0].0] {
        assert!(described.iter().any(|it| it.name == name && it.is_sensitive && it.value.is_none()), "{name}");
    }

    let data_dir = described.iter().find(|it| it.name == "log.dirs").unwrap().value.clone().unwrap();
    broker.broker.shutdown().await.unwrap();
    assert!(is_stored(data_dir.as_ref(), "User:admin") && !is_stored(data_dir.as_ref(), "hunter2"));
}

/// Not by `grep`: until it is running, a child holds the ports and the locks that other tests have just given up.
fn is_stored(path: &Path, pattern: &str) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.any(|entry| is_stored(&entry.unwrap().path(), pattern)),
        Err(_) => regex::bytes::Regex::new(pattern).unwrap().is_match(&std::fs::read(path).unwrap()),
    }
}
