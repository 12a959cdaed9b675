//! From a frame to its handler, and from the handler's answer to a reply: decoding, encoding and counting.

use std::sync::Arc;
use std::time::Instant;

use anabranch_protocol::messages::ApiVersionsRequest;
use anabranch_protocol::{
    ApiKey, ApiMap, DecodeError, EncodeError, ErrorCode, Field, Message, Reader, Request, RequestHeader,
    encode_response,
};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use super::pacing::Pacer;
use super::{Context, HANDLERS, Needs, Peer, api_versions, sasl_authenticate};
use crate::audit::Trail;
use crate::reply::{Reply, Transfer};

/// The most memory that one request may take when decoded, beyond the bytes of its records.
const DECODED_BYTES_MAX: usize = 32 << 20;
/// Even before a login, a client can have its id written to the log.
const LOGGED_ID_BYTES_MAX: usize = 256;

/// Why a request costs its connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{key} version {version} is unsupported (client {client_id:?})")]
    Unsupported { key: ApiKey, version: i16, client_id: String },
    #[error("{key} came {when}")]
    NotLoggedIn { key: ApiKey, when: &'static str },
    #[error("{what} is malformed: {cause}")]
    Malformed { what: String, cause: DecodeError },
    #[error("the response to {key} cannot be encoded: {cause}")]
    Unencodable { key: ApiKey, cause: EncodeError },
    #[error("there is no memory for the response to {0}: too many large ones wait for their clients")]
    NoMemory(ApiKey),
    /// Closing is the only way to tell a producer that waits for no answer.
    #[error("a Produce with acks=0 failed with {0}")]
    Unacknowledged(ErrorCode),
}

/// A request that has taken effect, and whose reply is to come.
pub(crate) type Finishing = BoxFuture<'static, Result<Reply, Refusal>>;

/// A request that does nothing until it is polled.
pub(crate) struct Call {
    /// Whether it may start while earlier requests are finishing.
    pub(crate) pipelined: bool,
    pub(crate) starting: BoxFuture<'static, Result<Finishing, Refusal>>,
}

/// What a handler gives. A plain response converts into it.
pub(super) struct Answer<T> {
    pub(super) response: T,
    /// False if the client expects no reply.
    pub(super) wanted: bool,
    /// The batches for the response's deferred records, in order.
    pub(super) transfers: Vec<Transfer>,
    pub(super) memory: Option<OwnedSemaphorePermit>,
}

impl<T> From<T> for Answer<T> {
    fn from(response: T) -> Self {
        Self { response, wanted: true, transfers: Vec::new(), memory: None }
    }
}

pub(super) struct Handler {
    pub(super) needs: Needs,
    call: Box<dyn Fn(Context, Reader, Ticket) -> Call + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Table(ApiMap<Handler>);

impl Table {
    /// Adds an API whose requests run alone: after all that came before on their connection, and before the next.
    pub(super) fn serve<R, F>(&mut self, handle: fn(Context, R) -> F, needs: Needs)
    where
        R: Request + Send + 'static,
        R::Response: Send,
        F: Future<Output: Into<Answer<R::Response>>> + Send + 'static,
    {
        self.add(false, needs, move |cx, request| handle(cx, request).map(|answer| std::future::ready(answer.into())));
    }

    /// Adds an API whose requests overlap. `start` puts one in its place in the order, and gives a future of the answer.
    pub(super) fn pipelined<R, S, F>(&mut self, start: fn(Context, R) -> S, needs: Needs)
    where
        R: Request + Send + 'static,
        S: Future<Output = F> + Send + 'static,
        F: Future<Output: Into<Answer<R::Response>>> + Send + 'static,
    {
        self.add(true, needs, start);
    }

    pub(super) fn into_map(self) -> ApiMap<Handler> {
        self.0
    }

    fn add<R, S, F>(
        &mut self,
        pipelined: bool,
        needs: Needs,
        start: impl Fn(Context, R) -> S + Copy + Send + Sync + 'static,
    ) where
        R: Request + Send + 'static,
        S: Future<Output = F> + Send + 'static,
        F: Future<Output: Into<Answer<R::Response>>> + Send + 'static,
    {
        let call = move |cx: Context, mut body: Reader, ticket: Ticket| {
            let starting = async move {
                let malformed =
                    |cause| Refusal::Malformed { what: format!("{} version {}", R::KEY, cx.version), cause };
                let request = R::read_from(&mut body, cx.version).map_err(malformed)?;
                if let Some(trail) = &cx.trail {
                    trail.read(&request);
                }
                let answer = start(cx, request).await;
                Ok(answer.map(move |answer| ticket.reply::<R>(answer.into())).boxed())
            };
            Call { pipelined, starting: starting.boxed() }
        };
        self.0.insert(R::KEY, Handler { needs, call: Box::new(call) });
    }
}

/// What is needed to answer a request and count it.
struct Ticket {
    peer: Arc<Peer>,
    version: i16,
    correlation_id: i32,
    request_bytes: usize,
    received: Instant,
    pacer: Option<Arc<Pacer>>,
}

impl Ticket {
    fn reply<R: Request>(self, answer: Answer<R::Response>) -> Result<Reply, Refusal> {
        let Answer { mut response, wanted, transfers, memory } = answer;
        let error = response.first_error();
        let encode = |response: &R::Response| {
            let frame = wanted.then(|| encode_response::<R>(response, self.version, self.correlation_id)).transpose();
            frame.map(Option::unwrap_or_default).map_err(|cause| Refusal::Unencodable { key: R::KEY, cause })
        };
        let mut frame = encode(&response)?;
        // The delay depends on the response's size, which the delay leaves as it is.
        let delay = self.pacer.as_ref().map(|pacer| pacer.settle(frame.len)).filter(|delay| !delay.is_zero());
        if let Some(delay) = delay {
            response.set_throttle_time_ms(delay.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX));
            frame = encode(&response)?;
        }
        if let Some(metrics) = self.peer.node.metrics.apis.get(R::KEY) {
            if let Some(delay) = delay {
                metrics.count_throttled(delay);
            }
            metrics.count(self.request_bytes, frame.len, error.is_some(), self.received.elapsed());
        }
        let memory = match memory {
            Some(paid) => Some(paid),
            None => (self.peer.node.replies.take(frame.chunks.iter().map(Bytes::len).sum()))
                .map_err(|_| Refusal::NoMemory(R::KEY))?,
        };
        match error {
            Some(error) if !wanted => Err(Refusal::Unacknowledged(error)),
            _ => Ok(Reply { frame, transfers, _memory: memory }),
        }
    }
}

/// Finds the handler for `frame`, whose length is already taken off.
pub(crate) fn dispatch(peer: &Arc<Peer>, frame: Bytes) -> Result<Call, Refusal> {
    if peer.sasl.as_ref().is_some_and(|session| session.awaits_bare_message()) {
        return Ok(sasl_authenticate::bare(peer.clone(), frame));
    }
    let request_bytes = size_of::<i32>() + frame.len();
    let mut reader = Reader::new(frame).with_budget(DECODED_BYTES_MAX);
    let RequestHeader { key, version, correlation_id, client_id } = RequestHeader::read(&mut reader)
        .map_err(|cause| Refusal::Malformed { what: "a request's header".into(), cause })?;
    if let Some((session, handler)) = peer.sasl.as_ref().zip(HANDLERS.get(key)) {
        session.admit(key, handler.needs == Needs::Nothing).map_err(|when| Refusal::NotLoggedIn { key, when })?;
    }
    let client_id = client_id.unwrap_or_default();
    let received = Instant::now();
    let ticket = Ticket { peer: peer.clone(), version, correlation_id, request_bytes, received, pacer: None };

    let has_version = key.api().is_some_and(|api| api.versions.contains(version));
    match HANDLERS.get(key) {
        Some(Handler { needs, call }) if has_version => {
            let (pacer, trail) = (peer.node.metadata)
                .with_image(|image| (Pacer::new(peer, image, key, *needs, &client_id), Trail::new(image, key)));
            let cx = Context { peer: peer.clone(), needs: *needs, version, client_id, pacer: pacer.clone(), trail };
            let call = call(cx, reader, Ticket { pacer: pacer.clone(), ..ticket });
            Ok(match pacer {
                Some(pacer) => pacer.pace(call, request_bytes),
                None => call,
            })
        }
        // The one request that a client sends before it knows our versions is answered in a form that all can read.
        Some(_) if key == ApiKey::API_VERSIONS => {
            let ticket = Ticket { version: ApiVersionsRequest::VERSIONS.min, ..ticket };
            let reply = async { ticket.reply::<ApiVersionsRequest>(api_versions::unsupported_version().into()) };
            Ok(Call { pipelined: false, starting: std::future::ready(Ok(reply.boxed())).boxed() })
        }
        _ => {
            let client_id = client_id[..client_id.floor_char_boundary(LOGGED_ID_BYTES_MAX)].into();
            Err(Refusal::Unsupported { key, version, client_id })
        }
    }
}
