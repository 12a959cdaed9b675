//! SASL: every mechanism, wrong logins, and sessions that end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anabranch_client::consumer::Reset;
use anabranch_client::producer::{Record, SendError};
use anabranch_client::{Client, RequestError, Sasl, Token};

use crate::harness::{eventually, within};
use crate::secured::{Secured, refusal};
use crate::stored::numbered;

fn with_token(token: Token) -> Sasl {
    Sasl::oauth_bearer(move || std::future::ready(Ok::<_, String>(token.clone())))
}

fn with_password(user: &str, password: &str) -> [Sasl; 3] {
    [Sasl::plain(user, password), Sasl::scram_sha_256(user, password), Sasl::scram_sha_512(user, password)]
}

#[tokio::test]
async fn every_mechanism_logs_in() {
    let secured = Secured::find();
    let token = with_token(secured.token(3600).extension("cluster", "one"));
    for sasl in with_password(secured.user(), secured.password()).into_iter().chain([token]) {
        secured.round_trip(secured.builder("SASL").sasl(sasl)).await;
    }
}

#[tokio::test]
async fn the_settings_of_librdkafka_and_of_java_log_in_over_tls() {
    let secured = Secured::find();
    let (user, password, ca) = (secured.user(), secured.password(), secured.file("ca.crt"));
    let jaas = format!("ScramLoginModule required username={user:?} password={password:?};");
    for login in [
        &[("sasl.mechanisms", "PLAIN"), ("sasl.username", user), ("sasl.password", password)][..],
        &[("sasl.mechanism", "SCRAM-SHA-512"), ("sasl.jaas.config", &jaas)],
    ] {
        let transport = [("security.protocol", "SASL_SSL"), ("ssl.ca.location", ca.to_str().unwrap())];
        let mut settings = login.iter().chain(&transport);
        let builder = settings.try_fold(secured.builder("SASLTLS"), |builder, (key, value)| builder.set(key, value));
        secured.round_trip(builder.unwrap()).await;
    }
}

#[tokio::test]
async fn a_wrong_login_is_final_and_does_not_show_its_secret() {
    let secured = Secured::find();
    let passwords = [with_password(secured.user(), "hunter2"), with_password("nobody", "hunter2")].concat();
    for sasl in passwords.into_iter().chain([Token::new("hunter2"), secured.token(-3600)].map(with_token)) {
        let error = refusal(secured.builder("SASL").sasl(sasl.clone())).await;
        assert!(matches!(error, RequestError::Authentication { .. }), "{sasl:?}: {error}");
        assert!(!error.is_retriable() && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_wrong_login_reaches_those_who_send_and_read() {
    let secured = Secured::find();
    let client = secured.builder("SASL").sasl(Sasl::plain(secured.user(), "wrong")).build().await.unwrap();
    let producer = client.producer().send_wait_max(Duration::from_secs(3600)).build().unwrap();
    let error = within(producer.send(Record::to("any"))).await.unwrap_err();
    assert!(matches!(error, SendError::TopicUnavailable { cause: RequestError::Authentication { .. }, .. }), "{error}");
    let mut records = client.consumer().subscribe(["any"]).build().unwrap().records();
    let error = within(records.next()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("cannot log in"), "{error}");
}

#[tokio::test]
async fn a_login_that_does_not_suit_the_listener_is_explained() {
    let secured = Secured::find();
    for (builder, expected) in [
        (secured.builder("SASL"), "does it want a SASL login?"),
        (secured.builder("PLAINTEXT").sasl(secured.scram()), "it expects no SASL login on this port"),
        (
            secured.builder("SASLTLS").tls(secured.tls()).sasl(secured.scram()),
            "it does not offer SCRAM-SHA-256, only: ",
        ),
    ] {
        let error = refusal(builder).await.to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Writes and reads records until the client has logged in again several times, on connections that stayed open.
async fn outlast_sessions(secured: &Secured, client: Client) {
    let (topic, producer) = (secured.own_topic().await, client.producer().build().unwrap());
    let mut records = client.consumer().subscribe([&topic]).reset(Reset::Earliest).build().unwrap().records();
    let mut count = 0;
    within(async {
        while client.counters().reauthentications < 4 {
            producer.send(Record::to(&topic).value(count.to_string())).await.unwrap();
            assert_eq!(records.next().await.unwrap().unwrap().value_as::<String>().unwrap(), count.to_string());
            count += 1;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
    assert_eq!(secured.cluster.stored_values(&topic, 0).await, numbered(count));
}

#[tokio::test]
async fn a_password_is_given_again_before_a_session_ends() {
    let secured = Secured::find();
    let clients = with_password(secured.user(), secured.password()).map(async |sasl| {
        outlast_sessions(&secured, secured.builder("BRIEF").sasl(sasl).connect().await.unwrap()).await;
    });
    futures_util::future::join_all(clients).await;
}

#[tokio::test]
async fn an_idle_connection_logs_in_again_after_its_session_has_ended() {
    let secured = Secured::find();
    // So long a timeout keeps the client on its first connection.
    let builder = secured.builder("BRIEF").request_timeout(Duration::from_secs(3600)).sasl(secured.scram());
    let client = builder.clone().connect().await.unwrap();
    // A busy client logs in again after most of a session, so its second time comes after the idle one's has ended.
    let busy = builder.connect().await.unwrap();
    eventually(|| async {
        busy.admin().describe_cluster().await.unwrap();
        (busy.counters().reauthentications >= 2).then_some(())
    })
    .await;
    within(client.admin().describe_cluster()).await.unwrap();
    let counters = client.counters();
    assert!(counters.reauthentications > 0 && counters.connections_lost == 0, "{counters:?}");
}

#[tokio::test]
async fn the_token_source_is_asked_for_every_login_and_may_fail_for_a_while() {
    let secured = Arc::new(Secured::find());
    let (is_down, tokens) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicU64::new(0)));
    let provider = (secured.clone(), is_down.clone(), tokens.clone());
    let sasl = Sasl::oauth_bearer(move || {
        let (secured, is_down, tokens) = provider.clone();
        async move {
            tokio::task::yield_now().await;
            if is_down.load(Ordering::Relaxed) {
                return Err("the provider is down");
            }
            tokens.fetch_add(1, Ordering::Relaxed);
            Ok(secured.token(3600))
        }
    });
    let builder = secured.builder("BRIEF").sasl(sasl);
    let error = refusal(builder.clone()).await;
    assert!(error.is_retriable() && error.to_string().ends_with("the provider is down"), "{error}");

    is_down.store(false, Ordering::Relaxed);
    let client = builder.connect().await.unwrap();
    outlast_sessions(&secured, client.clone()).await;
    let counters = client.counters();
    assert!(tokens.load(Ordering::Relaxed) >= counters.connections + counters.reauthentications, "{counters:?}");
}
