//! One connection to one broker, as its users hold it.
//!
//! **Invariant:** requests reach the wire in the order of the calls to [`Connection::send`].
//!
//! Nothing here retries or reconnects.

mod address;
mod pipeline;
mod session;
mod socket;

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub(crate) use address::Address;
use anabranch_protocol::{Frame, Request};
use bytes::Bytes;
use pipeline::{Call, Pipeline};
use session::{Peer, Session};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::RequestError;
use crate::config::ClientConfig;
use crate::counters::LiveCounters;
use crate::security::{Connector, Sasl};
use crate::settings::capped;

/// Requests that wait behind those in flight.
const REQUESTS_QUEUED_MAX: usize = 16_384;

/// All that it takes to open a connection.
pub(crate) struct Dialer {
    pub(crate) config: ClientConfig,
    pub(crate) tls: Option<Connector>,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) counters: LiveCounters,
}

/// A connection that is logged in and knows the broker's versions. It closes with its last clone and [`Response`].
#[derive(Clone)]
pub(crate) struct Connection(Arc<Handle>);

struct Handle {
    peer: Peer,
    queue: mpsc::Sender<(Call, Frame)>,
    next_correlation_id: AtomicI32,
    abandoned: Arc<Notify>,
}

impl Connection {
    pub(crate) async fn open(dialer: &Arc<Dialer>, address: &Address) -> Result<Self, RequestError> {
        let session = Box::pin(Session::open(dialer.clone(), address)).await;
        let session = session.inspect_err(|_| dialer.counters.connections_failed.add(1))?;
        dialer.counters.connections.add(1);
        tracing::debug!(%address, "connected");
        let (queue, queued) = mpsc::channel(REQUESTS_QUEUED_MAX);
        let (peer, abandoned) = (session.peer.clone(), Arc::new(Notify::new()));
        tokio::spawn(Pipeline::new(session, queued).run(abandoned.clone()));
        Ok(Self(Arc::new(Handle { peer, queue, next_correlation_id: AtomicI32::new(0), abandoned })))
    }

    /// The newest of `versions` that the broker has.
    pub(crate) fn version<R: Request>(&self, versions: RangeInclusive<i16>) -> Result<i16, RequestError> {
        self.0.peer.version::<R>(versions)
    }

    /// The level of a feature of the cluster when the connection was opened; 0 without it.
    pub(crate) fn feature_level(&self, feature: &str) -> i16 {
        self.0.peer.features.get(feature).copied().unwrap_or_default()
    }

    /// Queues a request now. The broker may keep it for `hold` before the request timeout starts to count.
    pub(crate) fn send<R: Request>(&self, version: i16, request: &R, hold: Duration) -> Response<R> {
        self.enqueue(version, request, hold, true)
    }

    /// Queues a request that the broker does not answer. Its response is the default one, once it is written.
    pub(crate) fn send_unanswered<R: Request>(&self, version: i16, request: &R) -> Response<R> {
        self.enqueue(version, request, Duration::ZERO, false)
    }

    /// Fails every request on it, since its broker has left the cluster.
    pub(crate) fn abandon(&self) {
        self.0.abandoned.notify_one();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.queue.is_closed()
    }

    /// The error for an answer that decodes but makes no sense.
    pub(crate) fn malformed(&self, cause: &str) -> RequestError {
        self.0.peer.malformed(cause)
    }

    fn enqueue<R: Request>(&self, version: i16, request: &R, hold: Duration, expects_answer: bool) -> Response<R> {
        let Handle { peer, queue, next_correlation_id, .. } = &*self.0;
        let correlation_id = next_correlation_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        tracing::trace!(address = peer.address, api = %R::KEY, version, correlation_id, "sending");
        let (reply, frame) = oneshot::channel();
        let timeout = peer.dialer.config.request_timeout + capped(hold);
        let call = Call { correlation_id, timeout, expects_answer, reply };
        let refusal = match peer.encode(request, version, correlation_id) {
            Err(error) => Some((call, error)),
            Ok(encoded) => match queue.try_send((call, encoded)) {
                Err(TrySendError::Full((call, _))) => {
                    Some((call, RequestError::Overloaded { address: peer.address.clone() }))
                }
                Ok(()) | Err(TrySendError::Closed(_)) => None,
            },
        };
        if let Some((call, error)) = refusal {
            let _ = call.reply.send(Err(error));
        }
        Response { connection: self.clone(), frame, version, expects_answer, request: PhantomData }
    }
}

/// The answer to a request that is already on its way. It is decoded by whoever awaits it.
pub(crate) struct Response<R> {
    connection: Connection,
    frame: oneshot::Receiver<Result<Bytes, RequestError>>,
    version: i16,
    expects_answer: bool,
    request: PhantomData<fn() -> R>,
}

impl<R: Request> Future for Response<R> {
    type Output = Result<R::Response, RequestError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let frame = ready!(Pin::new(&mut self.frame).poll(cx));
        let peer = &self.connection.0.peer;
        let frame = frame.map_err(|_| peer.disconnected("it was already closed"))??;
        Poll::Ready(if self.expects_answer { peer.decode::<R>(frame, self.version) } else { Ok(Default::default()) })
    }
}
