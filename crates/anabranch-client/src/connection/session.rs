//! Opens a connection: TCP, TLS, the exchange of versions and the SASL login.
//!
//! **Invariant:** these exchanges happen only while no other request is in flight.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use anabranch_protocol::{ApiKey, ErrorCode, Frame, Request, Versions, decode_response, encode_request};
use bytes::Bytes;
use foldhash::HashMap;
use tokio::io::{AsyncRead, AsyncWrite, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::socket::{ChunkWriter, FrameReader, SocketError};
use super::{Address, Dialer};
use crate::RequestError;
use crate::error::printable;
use crate::security::{Credentials, Sasl, Scram};
use crate::settings::capped;

/// The limit on answers during the handshake, when the peer may be anything.
const HANDSHAKE_BYTES_MAX: usize = 1 << 20;
/// Requests count up from 0, so this is never theirs.
const HANDSHAKE_CORRELATION_ID: i32 = i32::MIN;
/// The share of a session, in percent, after which the client logs in again.
const RELOGIN_PERCENT: RangeInclusive<u32> = 75..=85;
const CERTIFICATE_HINT: &str = "; does it want a client certificate that it trusts?";

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// The broker at the far end: what errors call it, and what it speaks.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) address: String,
    pub(super) dialer: Arc<Dialer>,
    versions: HashMap<ApiKey, Versions>,
    pub(super) features: HashMap<String, i16>,
}

impl Peer {
    pub(super) fn version<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, RequestError> {
        let ours = Versions::new(R::VERSIONS.min.max(*ours.start()), R::VERSIONS.max.min(*ours.end()));
        let shared = self.versions.get(&R::KEY).and_then(|theirs| theirs.newest_shared(ours));
        shared.ok_or_else(|| RequestError::Unsupported { address: self.address.clone(), api: api_name::<R>() })
    }

    pub(super) fn encode<R: Request>(&self, request: &R, version: i16, id: i32) -> Result<Frame, RequestError> {
        encode_request(request, version, id, Some(&self.dialer.config.client_id))
            .map_err(|error| RequestError::Unencodable { api: api_name::<R>(), cause: error.to_string() })
    }

    pub(super) fn decode<R: Request>(&self, frame: Bytes, version: i16) -> Result<R::Response, RequestError> {
        let decoded = decode_response::<R>(frame, version).map(|(_, response)| response);
        decoded.map_err(|error| self.malformed(format!("{} version {version}: {error}", R::KEY)))
    }

    pub(super) fn check_correlation(&self, frame: &[u8], id: i32) -> Result<(), RequestError> {
        if frame.starts_with(&id.to_be_bytes()) { Ok(()) } else { Err(self.malformed("it answers another request")) }
    }

    pub(super) fn malformed(&self, cause: impl Into<String>) -> RequestError {
        RequestError::Malformed { address: self.address.clone(), cause: cause.into() }
    }

    pub(super) fn disconnected(&self, cause: impl Into<String>) -> RequestError {
        RequestError::Disconnected { address: self.address.clone(), cause: cause.into() }
    }

    fn unreachable(&self, cause: impl Into<String>) -> RequestError {
        RequestError::Unreachable { address: self.address.clone(), cause: cause.into() }
    }

    fn login_failed(&self, cause: impl AsRef<str>) -> RequestError {
        RequestError::Authentication { address: self.address.clone(), cause: printable(cause.as_ref()) }
    }

    pub(super) fn explain(&self, error: SocketError) -> RequestError {
        match error {
            SocketError::Io(error) if is_tls_failure(&error) => {
                let hint = if blames_our_certificate(&error) { CERTIFICATE_HINT } else { "" };
                RequestError::Tls { address: self.address.clone(), cause: printable(&format!("{error}{hint}")) }
            }
            SocketError::BadLength([0x15 | 0x16, 3, ..]) => {
                self.malformed("it speaks TLS; set security.protocol to SSL or SASL_SSL")
            }
            SocketError::BadLength([b'H', b'T', b'T', b'P']) => self.malformed("it speaks HTTP, not Kafka's protocol"),
            SocketError::BadLength(length) if self.versions.is_empty() => {
                self.malformed(format!("it does not speak Kafka's protocol (it sent \"{}\")", length.escape_ascii()))
            }
            SocketError::BadLength(length) => {
                self.malformed(format!("its {} bytes are over receive.message.max.bytes", u32::from_be_bytes(length)))
            }
            other => self.disconnected(other.to_string()),
        }
    }
}

fn api_name<R: Request>() -> &'static str {
    R::KEY.api().map_or("an unknown API", |api| api.name)
}

fn is_tls_failure(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

fn blames_our_certificate(error: &io::Error) -> bool {
    use rustls::AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown | UnknownCA
        ))
    )
}

/// An open connection that is ready for requests.
pub(super) struct Session {
    pub(super) peer: Peer,
    pub(super) reader: FrameReader<ReadHalf<Box<dyn Stream>>>,
    pub(super) writer: ChunkWriter<WriteHalf<Box<dyn Stream>>>,
    /// From then on, the next request must wait for a new login.
    pub(super) relogin_at: Option<Instant>,
}

impl Session {
    pub(super) async fn open(dialer: Arc<Dialer>, address: &Address) -> Result<Self, RequestError> {
        const ANSWER_STEP: &str = "answer as a Kafka broker";
        let limit = dialer.config.connect_timeout;
        let peer =
            Peer { address: address.to_string(), dialer, versions: HashMap::default(), features: HashMap::default() };
        let mut step = "connect";
        let opening = async {
            let stream = TcpStream::connect((address.host.as_str(), address.port)).await;
            let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
            let stream = stream.map_err(|error| peer.unreachable(error.to_string()))?;
            step = "finish the TLS handshake";
            let stream: Box<dyn Stream> = match &peer.dialer.tls {
                None => Box::new(stream),
                Some(tls) => match tls.connect(&address.host, stream).await {
                    Ok(stream) => Box::new(stream),
                    Err(error) if is_tls_failure(&error) => return Err(peer.explain(error.into())),
                    Err(error) => return Err(peer.unreachable(format!("{error}; does that port speak TLS?"))),
                },
            };
            let (reader, writer) = tokio::io::split(stream);
            let (reader, writer) = (FrameReader::new(reader), ChunkWriter::new(writer));
            let mut session = Self { peer: peer.clone(), reader, writer, relogin_at: None };
            step = ANSWER_STEP;
            session.learn_versions().await?;
            step = "finish the login";
            session.log_in().await?;
            Ok(session)
        };
        match tokio::time::timeout(limit, opening).await {
            Ok(Err(RequestError::Disconnected { cause, .. })) => {
                // TLS 1.3 judges a client's certificate after the handshake, and the reset may overtake the alert.
                let hint = if peer.dialer.tls.is_some() && step == ANSWER_STEP { CERTIFICATE_HINT } else { "" };
                Err(peer.unreachable(format!("the connection ended during the handshake: {cause}{hint}")))
            }
            Ok(opened) => opened,
            Err(_) => Err(peer.unreachable(format!("it did not {step} within {limit:?}"))),
        }
    }

    async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<Bytes, RequestError> {
        self.writer.push(self.peer.encode(request, version, HANDSHAKE_CORRELATION_ID)?.chunks);
        self.writer.flush().await.map_err(|error| self.peer.explain(error))?;
        let frame = self.reader.next(HANDSHAKE_BYTES_MAX).await.map_err(|error| self.peer.explain(error))?;
        self.peer.check_correlation(&frame, HANDSHAKE_CORRELATION_ID)?;
        Ok(frame)
    }

    async fn call<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, RequestError> {
        let version = self.peer.version::<R>(versions)?;
        let frame = self.exchange(request, version).await?;
        self.peer.decode::<R>(frame, version)
    }

    async fn learn_versions(&mut self) -> Result<(), RequestError> {
        let request = ApiVersionsRequest {
            client_software_name: env!("CARGO_PKG_NAME").to_owned(),
            client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        let mut version = 3;
        let mut frame = self.exchange(&request, version).await?;
        // The code follows the correlation id in every version. Before Kafka 2.4 the refusal names no versions.
        if frame.get(4..6) == Some(&ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes()) {
            version = 0;
            frame = self.exchange(&request, version).await?;
        }
        let response = self.peer.decode::<ApiVersionsRequest>(frame, version)?;
        RequestError::check(response.error_code)?;
        let apis = response.api_keys.iter();
        self.peer.versions =
            apis.map(|api| (ApiKey(api.api_key), Versions::new(api.min_version, api.max_version))).collect();
        self.peer.features =
            response.finalized_features.into_iter().map(|it| (it.name, it.max_version_level)).collect();
        Ok(())
    }

    pub(super) async fn log_in(&mut self) -> Result<(), RequestError> {
        let dialer = self.peer.dialer.clone();
        let Some(sasl) = &dialer.sasl else { return Ok(()) };
        let started = Instant::now();
        self.choose_mechanism(sasl).await?;
        let lifetime_ms = match &sasl.0 {
            Credentials::Plain { username, password } => {
                self.authenticate(format!("\0{username}\0{}", password.expose())).await?.1
            }
            Credentials::Scram { hash, username, password } => {
                let scram = Scram::start(hash, username, password).map_err(|cause| self.peer.login_failed(cause))?;
                let (challenge, _) = self.authenticate(scram.first_message()).await?;
                let proving = tokio::task::spawn_blocking(move || scram.prove(&challenge)).await;
                let proving = proving.map_err(|error| self.peer.unreachable(error.to_string()))?;
                let (proof, proved) = proving.map_err(|cause| self.peer.login_failed(cause))?;
                let (signature, lifetime_ms) = self.authenticate(proof).await?;
                proved.verify(&signature).map_err(|cause| self.peer.login_failed(cause))?;
                lifetime_ms
            }
            Credentials::OAuthBearer(source) => {
                let token = source.token().await;
                let token =
                    token.map_err(|cause| self.peer.unreachable(format!("the token source failed: {cause}")))?;
                let message = token.message().map_err(|cause| self.peer.login_failed(cause))?;
                let (challenge, lifetime_ms) = self.authenticate(message).await?;
                if !challenge.is_empty() {
                    let reason = String::from_utf8_lossy(&challenge);
                    return Err(self.peer.login_failed(format!("the broker refused the token: {reason}")));
                }
                lifetime_ms
            }
        };
        let lifetime = u64::try_from(lifetime_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
        self.relogin_at = lifetime.map(|lifetime| started + capped(lifetime) / 100 * fastrand::u32(RELOGIN_PERCENT));
        Ok(())
    }

    async fn choose_mechanism(&mut self, sasl: &Sasl) -> Result<(), RequestError> {
        let mechanism = sasl.mechanism();
        let cause = match self.call(&SaslHandshakeRequest { mechanism: mechanism.to_owned() }, 1..=1).await {
            Ok(response) if response.error_code == ErrorCode::NONE => return Ok(()),
            Ok(response) if response.error_code == ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                format!("it does not offer {mechanism}, only: {}", response.mechanisms.join(", "))
            }
            Ok(response) => format!("it expects no SASL login on this port ({})", response.error_code),
            Err(RequestError::Unsupported { .. }) => "it has no SASL logins".to_owned(),
            Err(error) => return Err(error),
        };
        Err(self.peer.login_failed(cause))
    }

    /// Sends one SASL message, and returns the broker's and the session's lifetime in milliseconds.
    async fn authenticate(&mut self, message: String) -> Result<(Bytes, i64), RequestError> {
        let response = self.call(&SaslAuthenticateRequest { auth_bytes: message.into() }, 0..=2).await?;
        if response.error_code.is_error() {
            let message = response.error_message.filter(|message| !message.is_empty());
            return Err(self.peer.login_failed(message.unwrap_or_else(|| response.error_code.to_string())));
        }
        Ok((response.auth_bytes, response.session_lifetime_ms))
    }
}
