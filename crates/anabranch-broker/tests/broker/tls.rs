//! TLS: records of every size, certificates that are replaced, clients' certificates, and files that cannot be used.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_broker::{Broker, Config};
use anabranch_protocol::messages::*;
use anabranch_protocol::{ErrorCode, Field};
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion, version};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;

use crate::harness::{Connection, TestBroker, eventually};
use crate::records::{BY_NAME, batch, fetch, produce, sole, values};
use crate::test_cluster::{TestCluster, free_address};

const TLS: [(&str, &str); 2] = [("listeners", "SSL://127.0.0.1:0"), ("connections.max.login.ms", "600000")];

/// A key, and a certificate that it has signed itself.
struct Party(KeyPair, rcgen::Certificate);

impl Party {
    fn new(name: &str) -> Self {
        Self::named(name, "localhost")
    }

    fn named(name: &str, host: &str) -> Self {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([host.into()]).unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        let certificate = params.self_signed(&key).unwrap();
        Self(key, certificate)
    }

    fn pem(&self) -> String {
        self.0.serialize_pem() + &self.1.pem()
    }

    /// With its keys as text, on one line, as a properties file gives them.
    async fn serve(&self, settings: &[(&str, &str)]) -> TestBroker {
        let [key, chain] = [self.0.serialize_pem(), self.1.pem()].map(|pem| pem.replace('\n', " "));
        let keys = [("ssl.keystore.key", &*key), ("ssl.keystore.certificate.chain", &*chain)];
        TestBroker::start_with(&[&TLS[..], &keys, settings].concat()).await
    }
}

/// A connection through a relay that speaks TLS, if the broker has `server`'s certificate and serves `client`.
async fn connect(
    address: SocketAddr,
    server: &Party,
    client: Option<&Party>,
    version: &'static SupportedProtocolVersion,
) -> Option<Connection> {
    let mut roots = RootCertStore::empty();
    roots.add(server.1.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that is built")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let config = match client {
        None => builder.with_no_client_auth(),
        Some(Party(key, certificate)) => {
            let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
            builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
        }
    };
    let (connector, tcp) = (TlsConnector::from(Arc::new(config)), TcpStream::connect(address).await.unwrap());
    let mut far = connector.connect("localhost".try_into().unwrap(), tcp).await.ok()?;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut connection = Connection::to(relay.local_addr().unwrap()).await;
    connection.send(0, ApiVersionsRequest::default()).await;
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut relay.accept().await?.0, &mut far).await });
    connection.stream.peek(&mut [0]).await.ok().filter(|len| *len > 0)?;
    connection.receive::<ApiVersionsRequest>().await;
    Some(connection)
}

#[tokio::test]
async fn records_of_every_size_go_in_and_come_out_whole() {
    let server = Party::new("broker");
    let broker = server.serve(&[]).await;
    let (mut random, sizes) = (fastrand::Rng::with_seed(1), [1, 16_300, 16_384, 70_000, 262_144, 900_000, 5]);
    let sent = Vec::from_iter(sizes.into_iter().cycle().take(28).map(|size| vec![random.u8(..); size]));
    for (topic, version) in [("new", &version::TLS13), ("old", &version::TLS12)] {
        let mut connection = connect(broker.broker.kafka_addr(), &server, None, version).await.unwrap();
        connection.make_topic(topic, &[]).await;
        for value in &sent {
            connection.send(BY_NAME, produce(topic, batch(value))).await;
        }
        for _ in &sent {
            assert_eq!(connection.receive::<ProduceRequest>().await.first_error(), None);
        }
        for first in [0, sent.len() - 1] {
            assert!(values(sole(connection.ask_at(BY_NAME, fetch(topic, first as i64)).await)) == sent[first..]);
        }
    }
}

#[tokio::test]
async fn replaced_files_serve_new_connections_and_broken_ones_change_nothing() {
    let (old, new, file) = (Party::new("old"), Party::new("new"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, old.pem()).unwrap();
    let keystore = [("ssl.keystore.location", file.path().to_str().unwrap())];
    let broker = TestBroker::start_with(&[&TLS[..], &keystore].concat()).await;
    let trusting = async |server| connect(broker.broker.kafka_addr(), server, None, &version::TLS13).await;
    let mut early = trusting(&old).await.unwrap();

    std::fs::write(&file, old.0.serialize_pem() + &new.1.pem()).unwrap();
    // A connection has the files read again, at most once a second.
    let due = Instant::now() + Duration::from_secs(1);
    eventually("the broken file has been read", async || {
        let is_due = Instant::now() > due;
        assert!(trusting(&old).await.is_some());
        is_due
    })
    .await;

    std::fs::write(&file, new.pem()).unwrap();
    eventually("the new certificate is served", async || trusting(&new).await.is_some()).await;
    assert!(trusting(&old).await.is_none());
    assert_eq!(early.ask(ListGroupsRequest::default()).await.first_error(), None);
}

#[tokio::test]
async fn a_client_is_who_its_certificate_says_or_nobody() {
    let [server, root, ann, unmapped, forged] = ["broker", "Root", "ann", "no one", "Root"].map(Party::new);
    let trusted = [&root, &ann, &unmapped].map(|party| party.1.pem()).concat();
    let denied = Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    for (client_auth, without_certificate) in [("required", None), ("requested", Some(denied))] {
        let settings = [
            ("listener.name.ssl.ssl.client.auth", client_auth),
            ("ssl.truststore.certificates", &trusted),
            ("ssl.principal.mapping.rules", r"RULE:CN=(\w+)/$1/L"),
            ("super.users", "User:root"),
        ];
        let broker = server.serve(&settings).await;
        let clients = [Some(&root), Some(&ann), Some(&unmapped), Some(&forged), None];
        for (client, expected) in clients.into_iter().zip([Some(None), Some(denied), None, None, without_certificate]) {
            let outcome =
                match connect(broker.broker.listener_addr("SSL").unwrap(), &server, client, &version::TLS13).await {
                    Some(mut served) => {
                        Some(served.ask(DescribeUserScramCredentialsRequest::default()).await.first_error())
                    }
                    None => None,
                };
            assert_eq!(outcome, expected);
        }
    }
}

#[tokio::test]
async fn only_the_versions_and_suites_that_are_enabled_are_offered() {
    let server = Party::new("broker");
    for setting in [("ssl.enabled.protocols", "TLSv1.3,TLSv1"), ("ssl.cipher.suites", "TLS_AES_128_GCM_SHA256")] {
        let broker = server.serve(&[setting]).await;
        assert!(connect(broker.broker.kafka_addr(), &server, None, &version::TLS13).await.is_some());
        assert!(connect(broker.broker.kafka_addr(), &server, None, &version::TLS12).await.is_none());
    }
}

#[tokio::test]
async fn a_handshake_that_never_comes_is_given_up() {
    let broker = Party::new("broker").serve(&[("connections.max.login.ms", "50")]).await;
    assert_eq!(broker.connect().await.read_frame().await, None);
}

#[tokio::test]
async fn a_keystore_that_cannot_be_used_stops_the_start_before_any_data_is_made() {
    let (party, dir) = (Party::new("broker"), tempfile::tempdir().unwrap());
    let (key, certificate) = (party.0.serialize_pem(), party.1.pem());
    let (file, data_dir) = (dir.path().join("keystore"), dir.path().join("data"));
    let none = ("broker.rack", "a");
    for (content, setting, expected) in [
        (b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec(), none, "keytool -importkeystore"),
        (party.1.der().to_vec(), none, "openssl pkcs12"),
        (key.clone().into(), none, "has no PEM certificate"),
        (certificate.clone().into(), none, "has no private key"),
        (party.pem().replace("PRIVATE", "ENCRYPTED PRIVATE").into(), none, "has an encrypted key"),
        ((key.clone() + &certificate[..200]).into(), none, "is malformed PEM"),
        (format!("{key}-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----").into(), none, "cannot be used"),
        ((key.clone() + &Party::new("other").1.pem()).into(), none, "not that of the first certificate"),
        (party.pem().into(), ("ssl.keystore.location", ""), "set ssl.keystore.location"),
        (party.pem().into(), ("ssl.client.auth", "required"), "set ssl.truststore.location"),
        (party.pem().into(), ("ssl.enabled.protocols", "TLSv1.1"), "nothing to offer"),
        (party.pem().into(), ("ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_MD5"), "nothing to offer"),
    ] {
        std::fs::write(&file, content).unwrap();
        let config = Config::temporary().unwrap().data_dir(&data_dir).set("ssl.keystore.location", file.display());
        let error =
            Broker::start(config.set(TLS[0].0, TLS[0].1).set(setting.0, setting.1)).await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains(key.lines().nth(1).unwrap()), "{expected}: {error}");
    }
    assert!(!data_dir.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_mutual_tls_form_a_cluster_that_a_node_with_another_certificate_cannot_join() {
    let (directory, party) = (tempfile::tempdir().unwrap(), Party::named("node", "127.0.0.1"));
    let file = |name: &str, pem: String| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        directory.path().join(name).display().to_string()
    };
    let (keystore, truststore) = (file("node.pem", party.pem()), file("trusted.pem", party.1.pem()));
    let settings = [("rpc.ssl.keystore.location", &*keystore), ("rpc.ssl.truststore.location", &*truststore)];
    let mut cluster = TestCluster::start_with(2, &settings).await;
    let other = file("other.pem", Party::named("other", "127.0.0.1").pem());
    let stranger = Broker::start(cluster.config(7, &free_address()).set("rpc.ssl.keystore.location", other));
    let in_the_meantime = async {
        cluster.add().await;
        cluster.make_topic("orders", 1, &[]).await;
        cluster.write("orders", &[7; 100_000]).await;
    };
    tokio::select! {
        started = stranger => panic!("{started:?}"),
        () = in_the_meantime => {}
    }
    eventually("the three are the cluster", async || {
        let brokers = cluster.connect_any().await.ask(DescribeClusterRequest::default()).await.brokers;
        brokers.iter().map(|broker| broker.broker_id.0).eq(0..3)
    })
    .await;
}
