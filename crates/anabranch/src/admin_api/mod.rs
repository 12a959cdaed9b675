//! Calls the admin API, with the login and the TLS settings of the Kafka client.
//!
//! **Invariant:** one address is called. No redirect is followed, no proxy is used, and TLS never falls back on clear text.

mod address;

use std::error::Error;
use std::io;
use std::time::Duration;

use anabranch_client::Tls;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub(crate) use self::address::AdminAddress;
use crate::context::Context;
use crate::failure::Failure;

const CONNECT_WAIT_MAX: Duration = Duration::from_secs(10);
/// Longer than a broker keeps a connection.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(40);
const ANSWER_BYTES_MAX: usize = 128 << 20;

type Cause = Box<dyn Error + Send + Sync>;

pub(crate) struct AdminApi {
    address: AdminAddress,
    tls: Option<Tls>,
    authorization: Option<String>,
}

/// A name as one part of a path, or as a value in a query.
pub(crate) fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl AdminApi {
    /// It touches no network.
    pub(crate) fn new(cx: &Context) -> Result<Self, Failure> {
        let (builder, layers) = cx.settings(&[])?;
        let authorization = match builder.user_and_password() {
            (None, None) => None,
            (Some(user), _) if user.contains(':') => return Err(Failure::new("HTTP Basic takes no user with a colon")),
            (Some(user), Some(password)) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            _ => return Err(Failure::new("a login needs sasl.username and sasl.password")),
        };
        let layers: Vec<_> = layers.iter().map(|(_, layer)| layer).collect();
        let address = AdminAddress::choose(&layers, authorization.is_some()).map_err(Failure::new)?;
        let tls = builder.wanted_tls();
        let tls = address.uses_tls.unwrap_or(tls.is_some()).then(|| tls.unwrap_or_default());
        Ok(Self { address, tls, authorization })
    }

    /// For a command that Kafka's protocol serves too: the admin API, if the user named the cluster by that alone.
    pub(crate) fn if_only_way(cx: &Context) -> Result<Option<Self>, Failure> {
        let layers = cx.layers()?;
        let layers: Vec<_> = layers.iter().map(|(_, layer)| layer).collect();
        address::is_only_way(&layers).then(|| Self::new(cx)).transpose()
    }

    /// `action` completes "cannot ...". An empty answer reads as null.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Failure> {
        let failed = |cause: String| Failure::new(format!("cannot {action}: {cause}"));
        let address = &self.address;
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, address.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let (status, answer) = self.send(request.map_err(|error| failed(error.to_string()))?, &failed).await?;

        if status.is_success() {
            let answer = serde_json::from_slice(if answer.is_empty() { b"null" } else { &answer });
            return answer.map_err(|error| failed(format!("{address} is not an admin API, by its answer: {error}")));
        }
        let refusal: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let message = refusal["message"].as_str().map_or_else(|| format!("{address} answered {status}"), str::to_owned);
        let needs_login = status == StatusCode::UNAUTHORIZED && self.authorization.is_none();
        let failure = failed(message).transient_if(status == StatusCode::SERVICE_UNAVAILABLE);
        Err(failure.help(needs_login.then(|| "add -X sasl.username=NAME -X sasl.password=PASSWORD".into())))
    }

    async fn send(
        &self,
        request: Request<String>,
        failed: &impl Fn(String) -> Failure,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let address = &self.address;
        let stream = within(CONNECT_WAIT_MAX, TcpStream::connect((address.host(), address.port()))).await;
        let stream = stream.map_err(|cause| {
            let is_refused =
                cause.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
            let help = "--admin must name the address that a running node has as its --admin-addr".to_owned();
            failed(format!("cannot reach the admin API at {address}: {cause}")).transient_if(is_refused).help(help)
        })?;
        let unanswered = |cause| failed(format!("no answer from {address}, so the outcome is unknown: {cause}"));
        let Some(tls) = &self.tls else {
            let help = format!("if that is the admin API and it has TLS, write --admin https://{address}");
            return within(ANSWER_WAIT_MAX, exchange(stream, request)).await.map_err(|it| unanswered(it).help(help));
        };
        let stream = within(CONNECT_WAIT_MAX, tls.encrypt(address.host(), stream)).await.map_err(|cause| {
            let help = format!("-X ssl.ca.location names whom to trust; for no TLS, write --admin http://{address}");
            failed(format!("TLS with {address} failed: {cause}")).help(help)
        })?;
        within(ANSWER_WAIT_MAX, exchange(stream, request)).await.map_err(unanswered)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, impl Into<Cause>>>) -> Result<T, Cause> {
    timeout(limit, work).await.map_err(|_| format!("it took more than {limit:?}"))?.map_err(Into::into)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<String>,
) -> Result<(StatusCode, Bytes), Cause> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // It ends with the sender, and its errors come out there.
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok((head.status, Limited::new(body, ANSWER_BYTES_MAX).collect().await?.to_bytes()))
}
