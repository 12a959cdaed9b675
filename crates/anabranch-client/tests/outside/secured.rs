//! The broker of `compat/run --serve --secured`: its listeners, its keys, and its one user's rights.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anabranch_client::admin::Acl;
pub(crate) use anabranch_client::admin::{Operation, ResourceType as Resource};
use anabranch_client::consumer::Reset;
use anabranch_client::producer::Record;
use anabranch_client::{Client, ClientBuilder, ConnectError, RequestError, Sasl, Tls, Token};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::{Value, json};

use crate::harness::{TestCluster, eventually, within};

const DIRECTORY_VARIABLE: &str = "ANABRANCH_TEST_SECURED";

pub(crate) struct Secured {
    /// The same broker, as a superuser.
    pub(crate) cluster: TestCluster,
    directory: PathBuf,
    facts: Value,
}

impl Secured {
    pub(crate) fn find() -> Self {
        let directory = std::env::var_os(DIRECTORY_VARIABLE).expect("ANABRANCH_TEST_SECURED, as compat/run sets it");
        let directory = PathBuf::from(directory);
        let facts = std::fs::read(directory.join("secured.json")).expect("the broker's description");
        let facts: Value = serde_json::from_slice(&facts).expect("JSON");
        let cluster = TestCluster::at(facts["listeners"]["PLAINTEXT"].as_str().expect("an address"));
        Self { cluster, directory, facts }
    }

    pub(crate) fn user(&self) -> &str {
        self.facts["user"].as_str().expect("a name")
    }

    pub(crate) fn password(&self) -> &str {
        self.facts["password"].as_str().expect("a password")
    }

    pub(crate) fn address(&self, listener: &str) -> &str {
        self.facts["listeners"][listener].as_str().expect("a listener of that name")
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub(crate) fn builder(&self, listener: &str) -> ClientBuilder {
        Client::builder().bootstrap(self.address(listener))
    }

    pub(crate) fn tls(&self) -> Tls {
        Tls::new().ca_file(self.file("ca.crt"))
    }

    pub(crate) fn scram(&self) -> Sasl {
        Sasl::scram_sha_256(self.user(), self.password())
    }

    /// The settings of a client that logs in as the user.
    pub(crate) fn as_user(&self) -> ClientBuilder {
        self.builder("SASL").sasl(self.scram())
    }

    /// A signed token for the user, which expires `seconds` from now.
    pub(crate) fn token(&self, seconds: i64) -> Token {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock").as_secs() as i64;
        let (issuer, audience) = (&self.facts["issuer"], &self.facts["audience"]);
        let claims =
            json!({"sub": self.user(), "iss": issuer, "aud": audience, "iat": now - 7200, "exp": now + seconds});
        let parts = [json!({"alg": "RS256", "kid": "only"}), claims];
        let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let key = RsaKeyPair::from_pkcs8(&std::fs::read(self.file("tokens.der")).expect("a file")).expect("a key");
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature).expect("a signature");
        Token::new(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// Gives the user a right. Kafka enforces the change a moment later.
    pub(crate) async fn allow(&self, operation: Operation, resource: Resource, name: &str) {
        let admin = self.cluster.client().await.admin();
        admin.create_acls(&[self.acl(operation, resource, name)]).await.expect("a new ACL");
    }

    /// Takes back what [`Self::allow`] gave.
    pub(crate) async fn revoke(&self, operation: Operation, resource: Resource, name: &str) {
        let (admin, acl) = (self.cluster.client().await.admin(), self.acl(operation, resource, name));
        assert_eq!(admin.delete_acls(&[acl.clone().into()]).await.expect("a deletion"), [acl]);
    }

    fn acl(&self, operation: Operation, resource: Resource, name: &str) -> Acl {
        Acl::allow(format!("User:{}", self.user()), operation, resource, name)
    }

    /// A new topic of one partition that the user may read and write by now.
    pub(crate) async fn own_topic(&self) -> String {
        let topic = self.cluster.topic(1).await;
        self.allow(Operation::Read, Resource::Topic, &topic).await;
        self.allow(Operation::Write, Resource::Topic, &topic).await;
        // A broker applies changes in order, so one that shows last vouches for both.
        let later = self.cluster.topic(1).await;
        self.allow(Operation::Describe, Resource::Topic, &later).await;
        let admin = self.as_user().connect().await.expect("a login").admin();
        eventually(|| async { admin.describe_topic(&later).await.ok() }).await;
        topic
    }

    /// Writes a record of many TLS frames through `builder`'s client, and reads it back.
    pub(crate) async fn round_trip(&self, builder: ClientBuilder) {
        let (topic, client) = (self.own_topic().await, builder.connect().await.expect("a connection"));
        let value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(500_000).collect();
        let producer = client.producer().build().expect("a producer");
        let delivery = producer.send(Record::to(&topic).value(&value)).await.expect("a record that is taken");
        within(delivery).await.expect("a receipt");
        let consumer = client.consumer().subscribe([&topic]).reset(Reset::Earliest);
        let mut records = consumer.build().expect("a consumer").records();
        let record = within(records.next()).await.expect("an open stream").expect("a record");
        assert!(record.value() == Some(&value));
    }
}

/// Why `builder` cannot connect.
pub(crate) async fn refusal(builder: ClientBuilder) -> RequestError {
    match within(builder.connect()).await {
        Err(ConnectError::Request(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}
