//! OAUTHBEARER: which signatures count, keys that change, groups, and sessions that end with their token.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anabranch_broker::{Broker, Config};
use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::*;
use anabranch_protocol::{ApiKey, ErrorCode, Field};
use axum::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpListener;

use crate::connections::is_answered;
use crate::harness::{Connection, TestBroker, eventually};
use crate::logins::SASL;

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const TOKENS: [(&str, &str); 3] = [
    ("sasl.enabled.mechanisms", "OAUTHBEARER"),
    ("sasl.oauthbearer.expected.issuer", "us"),
    ("sasl.oauthbearer.expected.audience", "kafka"),
];

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

struct Issuer {
    id: &'static str,
    key: EcdsaKeyPair,
}

impl Issuer {
    fn new(id: &'static str) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Self { id, key: EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).unwrap() }
    }

    fn jwks(&self) -> String {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.id, "x": encode(x), "y": encode(y)}]}).to_string()
    }

    fn sign(&self, header: Value, user: &str, groups: &[&str], seconds: u64) -> String {
        let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
        let claims = json!({"sub": user, "iss": "us", "aud": "kafka", "exp": end, "groups": groups});
        let text = [header, claims].map(|part| encode(part.to_string())).join(".");
        format!("{text}.{}", encode(self.key.sign(&SystemRandom::new(), text.as_bytes()).unwrap()))
    }

    fn token(&self, user: &str, groups: &[&str], seconds: u64) -> String {
        self.sign(json!({"alg": "ES256", "kid": self.id}), user, groups, seconds)
    }
}

/// What a JWKS server on loopback answers, and how often it was asked.
type Published = Arc<Mutex<(StatusCode, String, usize)>>;

async fn start(issuer: &Issuer, settings: &[(&str, &str)]) -> (TestBroker, Published) {
    let published = Arc::new(Mutex::new((StatusCode::OK, issuer.jwks(), 0)));
    let (socket, state) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), published.clone());
    let url = format!("http://{}/keys", socket.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let (mut stream, mut head) = (BufStream::new(socket.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            assert!(head.starts_with("GET /keys "), "{head}");
            state.lock().2 += 1;
            let (status, body, _) = state.lock().clone();
            let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.into_inner().write_all(response.as_bytes()).await.unwrap();
        }
    });
    (TestBroker::start_with(&[&SASL[..], &TOKENS, &[(URL, &url)], settings].concat()).await, published)
}

impl Connection {
    async fn show(&mut self, token: &str) -> SaslAuthenticateResponse {
        self.log_in("OAUTHBEARER", &format!("n,,\x01auth=Bearer {token}\x01\x01")).await
    }
}

async fn is_taken(broker: &TestBroker, token: &str) -> bool {
    broker.connect().await.show(token).await.first_error().is_none()
}

#[tokio::test]
async fn only_a_signature_by_a_published_key_counts_and_strangers_cause_no_fetch() {
    let issuer = Issuer::new("a");
    let (broker, published) =
        start(&issuer, &[("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "600000")]).await;
    let (good, admins) = (issuer.token("ann", &[], 600), issuer.token("admin", &[], 600));
    let with_header = |header| issuer.sign(header, "ann", &[], 600);
    assert!(is_taken(&broker, &good).await && is_taken(&broker, &with_header(json!({"alg": "ES256"}))).await);
    for bad in [
        Issuer::new("a").token("ann", &[], 600),
        Issuer::new("b").token("ann", &[], 600),
        format!("{}.{}", admins.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1),
        format!("{}.", with_header(json!({"alg": "none"})).rsplit_once('.').unwrap().0),
        with_header(json!({"alg": "HS256", "kid": "a"})),
        with_header(json!({"alg": "ES256", "crit": ["b64"]})),
        with_header(json!([])),
        "..".into(),
    ] {
        assert!(!is_taken(&broker, &bad).await, "{bad}");
    }
    assert_eq!(published.lock().2, 1);
}

#[tokio::test]
async fn keys_follow_their_server_and_outlast_its_failures() {
    let (old, new) = (Issuer::new("old"), Issuer::new("new"));
    for setting in ["sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", "sasl.oauthbearer.jwks.endpoint.refresh.ms"]
    {
        let (broker, published) = start(&old, &[(setting, "0")]).await;
        for (status, body) in [(StatusCode::INTERNAL_SERVER_ERROR, new.jwks()), (StatusCode::OK, "<html>".into())] {
            *published.lock() = (status, body, 0);
            let was_asked = async || {
                assert!(!is_taken(&broker, &new.token("ann", &[], 600)).await);
                published.lock().2 > 0
            };
            eventually("the server is asked", was_asked).await;
            assert!(is_taken(&broker, &old.token("ann", &[], 600)).await);
        }
        *published.lock() = (StatusCode::OK, new.jwks(), 0);
        eventually("the new key counts", async || is_taken(&broker, &new.token("ann", &[], 600)).await).await;
        assert!(!is_taken(&broker, &old.token("ann", &[], 600)).await);
    }
}

#[tokio::test]
async fn a_later_token_brings_its_own_groups_but_not_another_user() {
    let issuer = Issuer::new("a");
    let (broker, _) = start(&issuer, &[]).await;
    let grant = create_acls_request::AclCreation {
        resource_type: ResourceType::Cluster.code(),
        resource_name: "kafka-cluster".into(),
        resource_pattern_type: PatternType::Literal.code(),
        principal: "Group:ops".into(),
        host: "*".into(),
        operation: Operation::Describe.code(),
        permission_type: Permission::Allow.code(),
    };
    let (mut admin, mut ann) = (broker.connect().await, broker.connect().await);
    admin.show(&issuer.token("admin", &[], 600)).await;
    assert_eq!(admin.ask(CreateAclsRequest { creations: vec![grant] }).await.first_error(), None);

    for (groups, error) in [(["ops"], None), (["dev"], Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED))] {
        let lifetime_ms = ann.show(&issuer.token("ann", &groups, 600)).await.session_lifetime_ms;
        assert!((500_000..=600_000).contains(&lifetime_ms), "{lifetime_ms}");
        assert_eq!(ann.ask(DescribeUserScramCredentialsRequest::default()).await.first_error(), error);
    }
    assert_eq!(ann.show(&issuer.token("admin", &[], 600)).await.error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
    assert_eq!(ann.read_frame().await, None);
}

#[tokio::test]
async fn a_session_ends_with_its_token() {
    let issuer = Issuer::new("a");
    let (broker, _) = start(&issuer, &[("sasl.oauthbearer.clock.skew.seconds", "0")]).await;
    let mut brief = None;
    let log_in = async || {
        let mut connection = broker.connect().await;
        let answer = connection.show(&issuer.token("ann", &[], 2)).await;
        brief = answer.first_error().is_none().then_some((connection, answer.session_lifetime_ms as u64));
        brief.is_some()
    };
    eventually("a token comes in time", log_in).await;
    let (mut connection, lifetime_ms) = brief.unwrap();
    let end = Instant::now() + Duration::from_millis(lifetime_ms + 1);
    eventually("the session ends", async || {
        let is_late = Instant::now() > end;
        let is_served = is_answered(&mut connection, ApiKey::LIST_GROUPS).await;
        assert!(!(is_late && is_served), "the session has outlasted its token");
        !is_served
    })
    .await;
}

#[tokio::test]
async fn settings_under_which_no_token_or_any_would_do_stop_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"keys": [{"kty": "oct", "k": "AA"}]}"#).unwrap();
    let url = format!("file://{}", file.path().display());
    for (setting, expected) in [
        ((URL, ""), "needs sasl.oauthbearer.jwks.endpoint.url"),
        ((URL, &*format!("{url}.missing")), "cannot be used"),
        ((URL, &*url), "has no RSA"),
        ((TOKENS[1].0, ""), "needs sasl.oauthbearer.expected.issuer"),
        ((TOKENS[2].0, ""), "needs sasl.oauthbearer.expected.audience"),
    ] {
        let settings = SASL.into_iter().chain(TOKENS).chain([setting]);
        let config = settings.fold(Config::temporary().unwrap(), |config, (key, value)| config.set(key, value));
        let error = Broker::start(config).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
