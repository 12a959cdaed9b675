//! Settings, and connections to things that are slow, old, gone or not Kafka.

use std::time::Duration;

use anabranch_client::admin::{ConfigChange, ConfigResource, OffsetQuery};
use anabranch_client::producer::Record;
use anabranch_client::{
    Client, ConnectError, ErrorCode, Offset, RequestError, Sasl, SettingError, Tls, Token, TopicPartition,
};
use anabranch_protocol::messages::{ApiVersionsResponse, MetadataResponse};
use anabranch_protocol::{ApiKey, Message};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};

use crate::harness::{TestCluster, eventually, unique, within};
use crate::proxy::{Mode, Proxy, Verdict, edited};

/// A port that refuses connections for as long as the socket is kept.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().expect("a socket");
    socket.bind(([127, 0, 0, 1], 0).into()).expect("a free port");
    let address = socket.local_addr().expect("its address").to_string();
    (socket, address)
}

#[tokio::test]
async fn settings_reach_their_owner_and_a_wrong_one_is_named() {
    let error = |key, value| Client::builder().set(key, value).unwrap_err().to_string();
    assert_eq!(error("linger.sm", "1"), r#"unknown setting "linger.sm"; did you mean "linger.ms"?"#);
    assert_eq!(error("sasl.user", "x"), r#"unknown setting "sasl.user"; did you mean "sasl.username"?"#);
    assert_eq!(error("zzz\n", "1"), r#"unknown setting "zzz\n""#);
    assert_eq!(error("acks", "2"), "acks must be one of all, -1, 1, 0");
    assert_eq!(error("linger.ms", "5ms"), "linger.ms must be a whole number from 0 to 2147483647");
    assert_eq!(Client::builder().build().await.unwrap_err().to_string(), "bootstrap.servers is not set");
    assert!(matches!(Client::connect("a:b").await, Err(ConnectError::Setting(SettingError::Invalid { .. }))));

    let (_socket, address) = closed_port();
    let client = Client::builder().bootstrap(&address).set("acks", "1").unwrap().build().await.unwrap();
    assert_eq!(
        client.producer().idempotence(true).build().unwrap_err().to_string(),
        "enable.idempotence needs acks=all"
    );
}

#[tokio::test]
async fn no_secret_shows_in_debug_or_in_an_error() {
    const SECRET: &str = "hunter2";
    let builder = || Client::builder().bootstrap("127.0.0.1:1");
    let mut texts = vec![
        format!("{:?}", builder().sasl(Sasl::plain("u", SECRET)).build().await),
        format!("{:?}", builder().sasl(Sasl::scram_sha_512("u", SECRET)).tls(Tls::new().identity_pem("c", SECRET))),
        format!("{:?} {:?}", Token::new(SECRET).extension("k", SECRET), ConfigChange::set("k", SECRET)),
        format!("{:?}", builder().tls(Tls::new().ca_file(format!("-----BEGIN {SECRET}"))).build().await),
    ];
    for key in ["sasl.password", "sasl.oauthbearer.token", "ssl.key.pem", "sasl.jaas.config", "sasl.pasword"] {
        texts.push(format!("{:?}", builder().set(key, SECRET)));
    }
    assert_eq!(texts.iter().find(|text| text.contains(SECRET)), None);
}

#[tokio::test]
async fn a_certificate_that_cannot_be_used_is_named() {
    let error = async |tls| Client::builder().bootstrap("127.0.0.1:1").tls(tls).build().await.unwrap_err().to_string();
    assert!(error(Tls::new().ca_file("no/such.pem")).await.contains(r#"cannot read the CA file "no/such.pem""#));
    assert!(error(Tls::new().ca_pem("\u{0}\u{1}")).await.contains("the CA is not a PEM certificate"));
}

#[tokio::test]
async fn an_address_that_is_not_a_broker_gets_one_clear_error() {
    let (_socket, address) = closed_port();
    let error = Client::connect(&address).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot reach {address}: ")), "{error}");

    for (greeting, timeout_ms, expected) in [
        (&b"HTTP/1.1 400 Bad Request\r\n"[..], 60_000, "it speaks HTTP"),
        (b"\x15\x03\x03\x00\x02\x02\x50", 60_000, "it speaks TLS; set security.protocol"),
        (b"SSH-2.0-x\r\n", 60_000, "it does not speak Kafka's protocol (it sent \"SSH-\")"),
        (b"\0\0\0\x04abcd", 60_000, "it answers another request"),
        (b"", 200, "within 200ms"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(greeting).await.map(|()| stream)
        };
        let builder = Client::builder().bootstrap(&address).connect_timeout(Duration::from_millis(timeout_ms));
        let error = tokio::join!(builder.connect(), server).0.unwrap_err().to_string();
        assert!(error.contains(&address) && error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn one_live_bootstrap_address_is_enough_and_is_used_again_when_the_brokers_are_gone() {
    let cluster = TestCluster::start().await;
    let (first, second) = (Proxy::start(cluster.address()).await, Proxy::start(cluster.address()).await);
    second.set_mode(Mode::Refuse);
    let admin = Client::connect(&format!("{},{}", first.address(), second.address())).await.unwrap().admin();
    for (up, down) in [(&first, &second), (&second, &first), (&first, &second)] {
        up.set_mode(Mode::Pass);
        down.set_mode(Mode::Refuse);
        let broker = within(admin.describe_cluster()).await.unwrap().brokers.remove(0);
        assert_eq!(format!("{}:{}", broker.host, broker.port), up.address());
        within(admin.list_groups()).await.unwrap();
    }
}

#[tokio::test]
async fn a_silent_broker_times_out_and_the_next_call_reconnects() {
    let cluster = TestCluster::start().await;
    let proxy = Proxy::start(cluster.address()).await;
    let builder = proxy.builder().request_timeout(Duration::from_millis(300)).api_timeout(Duration::ZERO);
    let client = builder.connect_timeout(Duration::from_secs(1)).build().await.unwrap();
    let admin = client.admin();
    // The client moves on to another connection now and then, and one that hangs while it opens is unreachable instead.
    let error = eventually(|| async {
        admin.describe_cluster().await.ok()?;
        proxy.set_mode(Mode::Hang);
        let error = admin.describe_cluster().await.unwrap_err();
        proxy.set_mode(Mode::Pass);
        (!matches!(error.cause(), RequestError::Unreachable { .. })).then_some(error)
    })
    .await;
    assert_eq!(error.cause().to_string(), format!("{} did not answer within 300ms", proxy.address()));
    eventually(|| async { admin.describe_cluster().await.ok() }).await;
    let counters = client.counters();
    assert!(counters.connections >= 2 && counters.connections_lost >= 1 && counters.requests >= 3, "{counters:?}");
    assert!(counters.bytes_received > 0 && counters.bytes_received < proxy.bytes_from_broker());
}

#[tokio::test]
async fn an_answer_that_is_cut_short_or_too_large_is_an_error() {
    let cluster = TestCluster::start().await;
    let proxy = Proxy::start(cluster.address()).await;
    let admin = proxy.builder().set("receive.message.max.bytes", "2000").unwrap().connect().await.unwrap().admin();
    for (len, expected) in [(9, "Metadata version"), (3000, "over receive.message.max.bytes")] {
        proxy.on_response(move |key, _, body| match key {
            ApiKey::METADATA => Verdict::Replace(body.iter().copied().cycle().take(len).collect()),
            _ => Verdict::Pass,
        });
        let error = within(admin.describe_cluster()).await.unwrap_err();
        assert!(matches!(error.cause(), RequestError::Malformed { cause, .. } if cause.contains(expected)), "{error}");
    }
}

#[tokio::test]
async fn an_advertised_address_that_does_not_work_is_named() {
    let cluster = TestCluster::start().await;
    let (proxy, (socket, address)) = (Proxy::start(cluster.address()).await, closed_port());
    let port = socket.local_addr().unwrap().port().into();
    proxy.on_response(move |key, version, body| match key {
        ApiKey::METADATA => {
            Verdict::Replace(edited(body, version, |response: &mut MetadataResponse| response.brokers[0].port = port))
        }
        _ => Verdict::Pass,
    });
    let admin = proxy.builder().api_timeout(Duration::ZERO).connect().await.unwrap().admin();
    let error = within(admin.list_groups()).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot list the groups: cannot reach {address}: ")), "{error}");
}

#[tokio::test]
async fn the_versions_of_kafka_2_1_are_enough() {
    let cluster = TestCluster::start().await;
    let proxy = Proxy::start(cluster.address()).await;
    proxy.cap_versions(&[
        (ApiKey::PRODUCE, 7),
        (ApiKey::LIST_OFFSETS, 4),
        (ApiKey::METADATA, 7),
        (ApiKey::OFFSET_COMMIT, 6),
        (ApiKey::OFFSET_FETCH, 5),
        (ApiKey::FIND_COORDINATOR, 2),
        (ApiKey::DESCRIBE_GROUPS, 2),
        (ApiKey::DELETE_TOPICS, 3),
        (ApiKey::INIT_PRODUCER_ID, 1),
        (ApiKey::INCREMENTAL_ALTER_CONFIGS, -1),
    ]);
    proxy.on_response(|key, version, _| match (key, version) {
        (ApiKey::API_VERSIONS, 3..) => {
            let refusal = ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, ..Default::default() };
            Verdict::Replace(refusal.encode(0).unwrap())
        }
        _ => Verdict::Pass,
    });
    let (topic, group, client) = (cluster.topic(1).await, unique("group"), proxy.client().await);
    let (admin, partition) = (client.admin(), TopicPartition::new(topic.as_str(), 0));
    assert_eq!(proxy.requests(ApiKey::API_VERSIONS), 2);

    within(client.producer().build().unwrap().send(Record::to(&topic)).await.unwrap()).await.unwrap();
    let ends = admin.list_offsets([partition.clone()], OffsetQuery::Latest).await;
    assert_eq!(ends[&partition].clone().unwrap().unwrap().offset, Offset(1));
    assert_eq!(admin.describe_topic(&topic).await.unwrap().id, None);
    assert_eq!(admin.describe_group(&group).await.unwrap_err().code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
    admin.alter_group_offsets(&group, [(partition.clone(), Offset(1))]).await.unwrap();
    assert_eq!(admin.group_offsets(&group).await.unwrap()[&partition].offset, Offset(1));
    let error = admin.alter_configs(ConfigResource::Topic(&topic), &[]).await.unwrap_err();
    assert!(matches!(error.cause(), RequestError::Unsupported { api: "IncrementalAlterConfigs", .. }), "{error}");
    admin.delete_topic(&topic).await.unwrap();
}

#[test]
fn outside_a_runtime_building_is_an_error() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = runtime.block_on(Client::builder().bootstrap("127.0.0.1:1").build()).unwrap();
    assert_eq!(client.producer().build().unwrap_err(), anabranch_client::producer::BuildError::NoRuntime);
    assert_eq!(client.consumer().build().unwrap_err(), anabranch_client::consumer::BuildError::NoRuntime);
}
