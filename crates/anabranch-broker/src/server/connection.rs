//! One client's connection.
//!
//! A request starts, which is when it takes effect, and then finishes. One starts at a time, and only a pipelined one
//! while earlier ones are still finishing.
//!
//! **Invariant:** requests take effect, and are answered, in the order sent.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::budget::Charge;
use super::inbox::{Allowance, BadLength, Inbox};
use super::outbox;
use super::socket::Socket;
use crate::api::{self, Call, Finishing, Peer, Refusal};
use crate::reply::Reply;

/// How many requests of one connection may be waiting for the disk.
const IN_FLIGHT_MAX: usize = 128;
/// How long a client may take for each stride of a large request, which holds memory that others need.
const FRAME_STALL_MAX: Duration = Duration::from_secs(60);
/// How long the requests in hand get once the client has left, or the node is stopping.
const LEAVING_WAIT_MAX: Duration = Duration::from_secs(5);
const NEVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    BadLength(#[from] BadLength),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the client did not log in within connections.max.login.ms")]
    LoginOverdue,
}

/// What a connection is held to.
pub(super) struct Terms {
    pub(super) allowance: Allowance,
    /// What holds instead until a SASL login, and when that is due.
    pub(super) until_login: Option<(Allowance, Instant)>,
}

pub(super) async fn serve(stream: Socket, peer: Arc<Peer>, terms: Terms) {
    let (allowance, after_login, login_by) = match terms.until_login {
        Some((allowance, deadline)) => (allowance, Some(terms.allowance), Some(deadline)),
        None => (terms.allowance, None, None),
    };
    let settings = peer.node.settings();
    let mut connection = Connection {
        inbox: Inbox::new(allowance),
        after_login,
        requests: Requests::default(),
        idle_max: u64::try_from(settings.connections_max_idle_ms).map_or(NEVER, Duration::from_millis).min(NEVER),
        at_end: false,
        stream,
        peer: peer.clone(),
    };
    let ending = match login_by {
        None => connection.run().await,
        Some(deadline) => {
            let mut running = std::pin::pin!(connection.run());
            match timeout_at(deadline, &mut running).await {
                Ok(ending) => ending,
                Err(_) if peer.has_logged_in() => running.await,
                Err(_) => Err(Ending::LoginOverdue),
            }
        }
    };
    let (peer, metrics) = (connection.peer.address, &connection.peer.node.metrics);
    match ending {
        Ok(()) => {}
        Err(Ending::Io(cause)) => tracing::debug!(%peer, %cause, "the connection broke"),
        Err(cause) => {
            match cause {
                Ending::Refused(Refusal::Unsupported { .. }) => metrics.unsupported_requests.inc(),
                Ending::Refused(Refusal::Malformed { .. }) | Ending::BadLength(_) => metrics.malformed_requests.inc(),
                _ => 0,
            };
            tracing::warn!(%peer, %cause, "closing a connection");
        }
    }
}

struct Connection {
    stream: Socket,
    peer: Arc<Peer>,
    inbox: Inbox,
    /// What the inbox allows once the client has logged in.
    after_login: Option<Allowance>,
    requests: Requests,
    idle_max: Duration,
    /// Whether the client has closed its side.
    at_end: bool,
}

impl Connection {
    async fn run(&mut self) -> Result<(), Ending> {
        let leaving = self.peer.leaving.clone();
        let mut left = std::pin::pin!(leaving.cancelled());
        let (mut active, mut leave_by) = (Instant::now(), None);
        let mut timer = std::pin::pin!(sleep_until(active + self.idle_max.min(FRAME_STALL_MAX)));
        let mut replies = Vec::new();
        loop {
            // What a client sent before it left still counts, since with acks=0 it does not wait.
            if self.requests.has_room() && (self.at_end || leave_by.is_none()) {
                self.take_request();
            }
            if self.requests.is_empty() && (self.at_end || leave_by.is_some()) {
                return Ok(());
            }
            // The requests of a client that is over its quota wait in its socket, not in memory that others need.
            let held_until = self.inbox.begins_large_frame().then(|| self.peer.held_until()).flatten();
            let may_read = self.inbox.has_room() && !self.at_end && held_until.is_none();
            let released = async {
                match held_until {
                    Some(until) => sleep_until(until.into()).await,
                    None => std::future::pending().await,
                }
            };
            let stride = self.inbox.stride();
            tokio::select! {
                biased;
                progress = poll_fn(|cx| self.requests.poll(cx, &mut replies)) => {
                    let sent = outbox::send(&mut self.stream, &mut replies);
                    let stopped = async { leaving.cancelled().await; tokio::time::sleep(LEAVING_WAIT_MAX).await };
                    tokio::select! { biased; sent = sent => sent?, () = stopped => return Ok(()) }
                    progress?;
                    active = Instant::now();
                }
                read = self.inbox.fill(&mut self.stream), if may_read => {
                    if stride.is_none() || stride != self.inbox.stride() {
                        active = Instant::now();
                    }
                    if read? == 0 {
                        self.at_end = true;
                        leaving.cancel();
                    }
                }
                () = released => active = Instant::now(),
                () = &mut left, if leave_by.is_none() => {
                    timer.as_mut().reset(*leave_by.insert(Instant::now() + LEAVING_WAIT_MAX));
                }
                () = &mut timer => {
                    let (now, deadline) = (Instant::now(), leave_by.unwrap_or(active + self.patience()));
                    if now >= deadline {
                        return Ok(());
                    }
                    timer.as_mut().reset(deadline.min(now + self.idle_max.min(FRAME_STALL_MAX)));
                }
            }
        }
    }

    /// How long the client may be silent.
    fn patience(&self) -> Duration {
        if self.peer.held_until().is_some() && self.inbox.begins_large_frame() {
            return NEVER;
        }
        match (self.inbox.awaits_large_frame(), self.requests.is_empty()) {
            (true, _) => self.idle_max.min(FRAME_STALL_MAX),
            (false, true) => self.idle_max,
            (false, false) => NEVER,
        }
    }

    fn take_request(&mut self) {
        if let Some(allowance) = self.after_login.take_if(|_| self.peer.has_logged_in()) {
            self.inbox.allow(allowance);
        }
        self.requests.next = match self.inbox.take() {
            Ok(None) => None,
            Ok(Some(frame)) => {
                Some(api::dispatch(&self.peer, frame.bytes).map(|it| (it, frame.charge)).map_err(Into::into))
            }
            Err(bad_length) => Some(Err(bad_length.into())),
        };
    }
}

#[derive(Default)]
struct Requests {
    /// The request that starts next, or what is wrong with it. Earlier ones are answered either way.
    next: Option<Result<(Call, Charge), Ending>>,
    finishing: VecDeque<(Finishing, Charge)>,
}

impl Requests {
    fn has_room(&self) -> bool {
        self.next.is_none() && self.finishing.len() < IN_FLIGHT_MAX
    }

    fn is_empty(&self) -> bool {
        self.next.is_none() && self.finishing.is_empty()
    }

    /// Ready once any request has started or finished. Those that finished have added to `replies`.
    fn poll(&mut self, cx: &mut Context<'_>, replies: &mut Vec<Reply>) -> Poll<Result<(), Ending>> {
        let mut progress = self.poll_finishing(cx, replies)?;
        // Replies go out first, so that a request that waits long, or reads much, holds none back.
        if !progress {
            match self.next.take() {
                Some(Ok((mut call, charge))) if call.pipelined || self.finishing.is_empty() => {
                    let started = call.starting.poll_unpin(cx);
                    progress = started.is_ready();
                    match started {
                        Poll::Ready(Ok(finishing)) => self.finishing.push_back((finishing, charge)),
                        Poll::Ready(Err(refusal)) => self.next = Some(Err(refusal.into())),
                        Poll::Pending => self.next = Some(Ok((call, charge))),
                    }
                    progress |= self.poll_finishing(cx, replies)?;
                }
                Some(Err(ending)) if self.finishing.is_empty() => return Poll::Ready(Err(ending)),
                waiting => self.next = waiting,
            }
        }
        if progress { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_finishing(&mut self, cx: &mut Context<'_>, replies: &mut Vec<Reply>) -> Result<bool, Ending> {
        let before = self.finishing.len();
        while let Some(Poll::Ready(reply)) = self.finishing.front_mut().map(|(finishing, _)| finishing.poll_unpin(cx)) {
            self.finishing.pop_front();
            replies.push(reply?);
        }
        Ok(self.finishing.len() < before)
    }
}
