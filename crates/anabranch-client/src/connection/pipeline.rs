//! The task of one connection: writes requests in the order queued, and hands each its answer.
//!
//! **Invariant:** the first failure ends the connection and every request on it, so none overtakes an earlier one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::Frame;
use bytes::Bytes;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

use super::session::Session;
use crate::RequestError;

const REQUESTS_IN_FLIGHT_MAX: usize = 64;

/// One request on its way.
pub(super) struct Call {
    pub(super) correlation_id: i32,
    pub(super) timeout: Duration,
    /// False for a Produce with `acks=0`, which is done once it is written.
    pub(super) expects_answer: bool,
    pub(super) reply: oneshot::Sender<Result<Bytes, RequestError>>,
}

pub(super) struct Pipeline {
    session: Session,
    queue: mpsc::Receiver<(Call, Frame)>,
    /// A request that waits for those in flight to finish, and then for a new login.
    held: Option<(Call, Frame)>,
    /// Each with the position in the stream at which it ends.
    in_flight: VecDeque<(Call, u64)>,
    /// A broker serves a connection's requests one by one, so a request's time runs only once it is the oldest.
    oldest_since: Instant,
    has_answered: bool,
}

impl Pipeline {
    pub(super) fn new(session: Session, queue: mpsc::Receiver<(Call, Frame)>) -> Self {
        let in_flight = VecDeque::new();
        Self { session, queue, held: None, in_flight, oldest_since: Instant::now(), has_answered: false }
    }

    pub(super) async fn run(mut self, abandoned: Arc<Notify>) {
        let served = tokio::select! {
            biased;
            served = self.serve() => served,
            () = abandoned.notified() => Err(self.session.peer.disconnected("the cluster no longer lists it")),
        };
        let Err(mut error) = served else { return };
        self.queue.close();
        let peer = &self.session.peer;
        peer.dialer.counters.connections_lost.add(1);
        if let RequestError::Disconnected { cause, .. } = &mut error
            && !self.has_answered
            && peer.dialer.sasl.is_none()
        {
            cause.push_str(" (before any answer; does it want a SASL login?)");
        }
        if self.in_flight.is_empty() && self.held.is_none() {
            tracing::debug!(%error, "an idle connection ended");
        } else {
            tracing::warn!(%error, "a connection failed");
        }
        // Only the oldest request can be at fault; the others may well succeed on a new connection.
        let bystanders = match &error {
            RequestError::Malformed { .. } => peer.disconnected("an earlier answer was malformed"),
            other => other.clone(),
        };
        let queued = std::iter::from_fn(|| self.queue.try_recv().ok());
        let unsent = self.held.take().into_iter().chain(queued).map(|(call, _)| call);
        for call in self.in_flight.drain(..).map(|(call, _)| call).chain(unsent) {
            let _ = call.reply.send(Err(std::mem::replace(&mut error, bystanders.clone())));
        }
    }

    /// Returns `Ok` once nobody holds the connection.
    async fn serve(&mut self) -> Result<(), RequestError> {
        let bytes_max = self.session.peer.dialer.config.response_bytes_max;
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            self.finish_unanswered();
            if self.held.is_some() && self.in_flight.is_empty() {
                self.log_in_again().await?;
            }
            let timeout = self.in_flight.front().map(|(call, _)| call.timeout);
            // Moving a timer is dearer than letting it ring early now and then.
            if let Some(deadline) = timeout.map(|timeout| self.oldest_since + timeout)
                && (timer.is_elapsed() || deadline < timer.deadline())
            {
                timer.as_mut().reset(deadline);
            }
            let has_room = self.held.is_none() && self.in_flight.len() < REQUESTS_IN_FLIGHT_MAX;
            let Session { peer, reader, writer, .. } = &mut self.session;
            tokio::select! {
                biased;
                queued = self.queue.recv(), if has_room => match queued {
                    Some(queued) => self.accept(queued),
                    None => return Ok(()),
                },
                frame = reader.next(bytes_max) => {
                    let frame = frame.map_err(|error| peer.explain(error))?;
                    self.answer(frame)?;
                }
                flushed = writer.flush(), if !writer.is_idle() => flushed.map_err(|error| peer.explain(error))?,
                () = &mut timer, if timeout.is_some() => {
                    if let Some(after) = timeout.filter(|timeout| self.oldest_since.elapsed() >= *timeout) {
                        return Err(RequestError::TimedOut { address: peer.address.clone(), after });
                    }
                }
            }
        }
    }

    fn accept(&mut self, queued: (Call, Frame)) {
        if self.session.relogin_at.is_some_and(|due| due <= Instant::now()) {
            self.held = Some(queued);
        } else {
            self.write(queued);
        }
    }

    fn write(&mut self, (call, frame): (Call, Frame)) {
        let counters = &self.session.peer.dialer.counters;
        counters.requests.add(1);
        counters.bytes_sent.add(frame.len);
        if self.in_flight.is_empty() {
            self.oldest_since = Instant::now();
        }
        self.in_flight.push_back((call, self.session.writer.push(frame.chunks)));
    }

    fn finish_unanswered(&mut self) {
        let writer = &self.session.writer;
        while let Some((call, _)) =
            self.in_flight.pop_front_if(|(call, end)| !call.expects_answer && writer.has_flushed(*end))
        {
            self.oldest_since = Instant::now();
            let _ = call.reply.send(Ok(Bytes::new()));
        }
    }

    fn answer(&mut self, frame: Bytes) -> Result<(), RequestError> {
        let peer = &self.session.peer;
        peer.dialer.counters.bytes_received.add(frame.len() + size_of::<i32>());
        let index = self.in_flight.iter().position(|(call, _)| call.expects_answer);
        let index = index.ok_or_else(|| peer.malformed("nothing was asked"))?;
        peer.check_correlation(&frame, self.in_flight[index].0.correlation_id)?;
        if let Some((call, _)) = self.in_flight.remove(index) {
            let _ = call.reply.send(Ok(frame));
        }
        (self.oldest_since, self.has_answered) = (Instant::now(), true);
        Ok(())
    }

    async fn log_in_again(&mut self) -> Result<(), RequestError> {
        let after = self.session.peer.dialer.config.connect_timeout;
        let login = tokio::time::timeout(after, self.session.log_in()).await;
        login.map_err(|_| RequestError::TimedOut { address: self.session.peer.address.clone(), after })??;
        self.session.peer.dialer.counters.reauthentications.add(1);
        if let Some(held) = self.held.take() {
            self.write(held);
        }
        Ok(())
    }
}
