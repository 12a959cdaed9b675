//! TLS handshakes, with keys and certificates that may be replaced while it runs.
//!
//! **Invariant:** files that cannot be used never take the place of those that could.

mod connector;
mod names;
mod pem;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub(crate) use self::connector::Connector;
pub(crate) use self::names::{NameRules, subject_of};
use self::pem::Stores;
pub(crate) use self::pem::{CONVERT_KEYSTORE, CONVERT_TRUSTSTORE};
use crate::blocking;
use crate::config::{ClientAuth, TlsSettings};

/// A new connection has the files read again, unless that was done within this time.
const REREAD_PAUSE: Duration = Duration::from_secs(1);

/// Why keys, certificates or the settings about them cannot be used. It never quotes a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TlsError(String);

pub(crate) struct Acceptor(Reloading<ServerConfig>);

impl Acceptor {
    pub(crate) async fn open(settings: TlsSettings) -> Result<Self, TlsError> {
        Reloading::open(settings, configure).await.map(Self)
    }

    /// It waits for as long as the client takes, so the caller sets a deadline.
    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        TlsAcceptor::from(self.0.config().await).accept(stream).await
    }
}

type Configure<C> = fn(&TlsSettings, &Stores) -> Result<Arc<C>, TlsError>;

/// A configuration that follows its files.
struct Reloading<C> {
    settings: Arc<TlsSettings>,
    configure: Configure<C>,
    config: RwLock<Arc<C>>,
    /// When the files were last read, and what they held.
    last_read: Mutex<(Instant, Result<Stores, TlsError>)>,
}

impl<C> Reloading<C> {
    async fn open(settings: TlsSettings, configure: Configure<C>) -> Result<Self, TlsError> {
        let settings = Arc::new(settings);
        let stores = read(settings.clone()).await?;
        let config = RwLock::new(configure(&settings, &stores)?);
        Ok(Self { settings, configure, config, last_read: Mutex::new((Instant::now(), Ok(stores))) })
    }

    async fn config(&self) -> Arc<C> {
        self.reload().await;
        self.config.read().clone()
    }

    async fn reload(&self) {
        // While one connection waits for the disk, the others go on with what there is.
        let Ok(mut last_read) = self.last_read.try_lock() else { return };
        if last_read.0.elapsed() < REREAD_PAUSE {
            return;
        }
        last_read.0 = Instant::now();
        let found = read(self.settings.clone()).await;
        if found == last_read.1 {
            return;
        }
        last_read.1 = found.clone();
        match found.and_then(|stores| (self.configure)(&self.settings, &stores)) {
            Ok(config) => {
                *self.config.write() = config;
                tracing::info!(keystore = ?self.settings.keystore_files, "reloaded the TLS certificates");
            }
            Err(cause) => tracing::warn!(%cause, "keeping the TLS certificates that were in use"),
        }
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

async fn read(settings: Arc<TlsSettings>) -> Result<Stores, TlsError> {
    blocking::run(move || Stores::read(&settings)).await
}

fn configure(settings: &TlsSettings, stores: &Stores) -> Result<Arc<ServerConfig>, TlsError> {
    let mut provider = provider();
    if !settings.cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| settings.cipher_suites.contains(&iana_name(suite)));
    }
    let provider = Arc::new(provider);
    let versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
    let enabled = versions.filter(|(name, _)| settings.versions.iter().any(|it| it == name)).map(|(_, it)| it);
    let builder = ServerConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&Vec::from_iter(enabled)).map_err(|_| nothing_to_offer())?;

    let verifier = match settings.client_auth {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
        asked => {
            let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(stores.authorities()?), provider);
            let verifier = if asked == ClientAuth::Requested { verifier.allow_unauthenticated() } else { verifier };
            verifier.build().map_err(|cause| TlsError(format!("the truststore cannot be used: {cause}")))?
        }
    };
    let (chain, key) = stores.identity()?;
    let mut config =
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).map_err(unusable_keystore)?;
    // A resumed session would skip the check of the client's certificate, which may have expired since.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

fn unusable_keystore(cause: rustls::Error) -> TlsError {
    TlsError(match cause {
        rustls::Error::InconsistentKeys(_) => "the private key is not that of the first certificate".into(),
        cause => format!("the keystore cannot be used: {cause}"),
    })
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn nothing_to_offer() -> TlsError {
    let suites = Vec::from_iter(provider().cipher_suites.iter().map(iana_name)).join(", ");
    TlsError(format!(
        "ssl.enabled.protocols and ssl.cipher.suites leave nothing to offer: there are TLSv1.2, TLSv1.3 and {suites}"
    ))
}
