//! Keeps the keys that sign tokens fresh, from a file or over HTTP.
//!
//! **Invariant:** only the configured URL is ever read, and strangers cannot have it read more often than the settings
//! allow.
//! **Invariant:** a failure to read it keeps the keys that there were.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::jwks::KeySet;
use crate::config::SaslSettings;
use crate::{blocking, tls};

const SETTING: &str = "sasl.oauthbearer.jwks.endpoint.url";
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
const READ_WAIT_MAX: Duration = Duration::from_secs(5);

type Cause = Box<dyn Error + Send + Sync>;

pub(super) struct KeySource {
    place: Place,
    age_max: Duration,
    pause_min: Duration,
    pause_max: Duration,
    keys: RwLock<Arc<KeySet>>,
    /// Held while the keys are being read.
    history: Arc<Mutex<History>>,
}

enum Place {
    File(String),
    Web(Uri),
}

struct History {
    tried: Instant,
    succeeded: Instant,
    /// Since the last success.
    failures: u32,
}

impl KeySource {
    /// A file must have keys at once. A server may be down for now, which is no reason to keep other clients out.
    pub(super) async fn open(settings: &SaslSettings) -> Result<Arc<Self>, String> {
        let place = Place::parse(&settings.jwks_url);
        let now = Instant::now();
        let source = Arc::new(Self {
            place: place.ok_or(format!("OAUTHBEARER needs {SETTING} to be a file:, https: or http: URL"))?,
            age_max: Duration::from_millis(settings.jwks_refresh_ms),
            pause_min: Duration::from_millis(settings.jwks_pause_ms),
            pause_max: Duration::from_millis(settings.jwks_pause_ms_max),
            keys: RwLock::default(),
            history: Arc::new(Mutex::new(History { tried: now, succeeded: now, failures: 0 })),
        });
        let outcome = source.refresh(&mut *source.history.lock().await).await;
        match (&source.place, outcome) {
            (Place::File(path), Err(cause)) => Err(format!("the keys in {path:?} cannot be used: {cause}")),
            (Place::File(path), Ok(())) if source.keys.read().is_empty() => {
                Err(format!("{path:?} has no RSA, P-256, P-384 or Ed25519 key for signatures"))
            }
            _ => Ok(source),
        }
    }

    /// The keys with which to check a token that names the key `id`.
    pub(super) async fn keys_for(self: &Arc<Self>, id: Option<&str>) -> Arc<KeySet> {
        let is_known = || self.keys.read().has(id);
        let history = self.history.clone();
        // A slow server holds up one login, and those that could not succeed without it.
        let history = if is_known() { history.try_lock_owned().ok() } else { Some(history.lock_owned().await) };
        if let Some(mut history) = history.filter(|history| self.is_due(history, is_known())) {
            let source = self.clone();
            // On a task of its own, or a client could stop it by leaving. It logs its own failure.
            let _ = tokio::spawn(async move { source.refresh(&mut history).await }).await;
        }
        self.keys.read().clone()
    }

    fn is_due(&self, history: &History, is_key_known: bool) -> bool {
        let is_stale = history.succeeded.elapsed() >= self.age_max;
        let pause = match history.failures.checked_sub(1) {
            None if is_stale => Duration::ZERO,
            None => self.pause_max,
            Some(doublings) => self.pause_min.saturating_mul(2_u32.saturating_pow(doublings)).min(self.pause_max),
        };
        (is_stale || !is_key_known) && history.tried.elapsed() >= pause
    }

    async fn refresh(&self, history: &mut History) -> Result<(), String> {
        let outcome = match tokio::time::timeout(READ_WAIT_MAX, self.place.read()).await {
            Ok(read) => read.map_err(|cause| cause.to_string()).and_then(|json| KeySet::parse(&json)),
            Err(_) => Err(format!("there was no answer within {READ_WAIT_MAX:?}")),
        };
        history.tried = Instant::now();
        match outcome {
            Ok(keys) => {
                (history.succeeded, history.failures) = (history.tried, 0);
                *self.keys.write() = Arc::new(keys);
                Ok(())
            }
            Err(cause) => {
                history.failures = history.failures.saturating_add(1);
                tracing::warn!(?cause, "cannot read the keys at {SETTING}");
                Err(cause)
            }
        }
    }
}

impl Place {
    fn parse(url: &str) -> Option<Self> {
        if let Some(path) = url.strip_prefix("file://").or(url.strip_prefix("file:")) {
            return Some(Self::File(percent_decode_str(path).decode_utf8().ok()?.into()));
        }
        let uri: Uri = url.parse().ok()?;
        let has_login = uri.authority()?.as_str().contains('@');
        (matches!(uri.scheme_str(), Some("http" | "https")) && !has_login).then_some(Self::Web(uri))
    }

    async fn read(&self) -> Result<Bytes, Cause> {
        let uri = match self {
            Self::Web(uri) => uri,
            Self::File(path) => {
                let (path, mut json) = (path.clone(), Vec::new());
                return blocking::run(move || {
                    File::open(path)?.take(DOCUMENT_BYTES_MAX as u64).read_to_end(&mut json)?;
                    Ok(json.into())
                })
                .await;
            }
        };
        let (host, is_plain) =
            (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.scheme_str() == Some("http"));
        let stream = TcpStream::connect((host, uri.port_u16().unwrap_or(if is_plain { 80 } else { 443 }))).await?;
        if is_plain {
            return get(stream, uri).await;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(blocking::run(rustls_native_certs::load_native_certs).await.certs);
        let config =
            ClientConfig::builder_with_provider(tls::provider().into()).with_safe_default_protocol_versions()?;
        let connector = TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        let name = host.to_owned().try_into()?;
        get(connector.connect(name, stream).await?, uri).await
    }
}

/// Follows no redirect.
async fn get(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, uri: &Uri) -> Result<Bytes, Cause> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::get(uri.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, uri.authority().map_or("", |host| host.as_str()))
        .header(header::ACCEPT, "application/json")
        .header(header::USER_AGENT, "anabranch")
        .body(Body::empty())?;
    let response = sender.send_request(request).await?;
    if response.status() != StatusCode::OK {
        return Err(format!("the server answered {}", response.status()).into());
    }
    Ok(axum::body::to_bytes(Body::new(response.into_body()), DOCUMENT_BYTES_MAX).await?)
}
