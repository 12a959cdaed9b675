//! What a state machine is told about one step, and what it asks for in return.
//!
//! **Invariant:** a step only collects. Nothing is written, and nobody is answered, until its owner acts on it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use anabranch_protocol::{ErrorCode, LeaderEpoch};
use tokio::sync::oneshot;

use crate::lane::{Incarnation, Marker, Verified};

/// A moment on both clocks: deadlines use the monotonic one, and whatever is stored uses the wall clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) unix_ms: i64,
}

/// How much more a coordinator's state may take. What is already there keeps working longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    ForNewEntries,
    /// Nothing may be added, but what exists may change and grow.
    ForGrowth,
    None,
}

impl Room {
    /// The last quarter is kept for what exists.
    pub(super) fn left(used_bytes: usize, bytes_max: usize) -> Self {
        if used_bytes >= bytes_max {
            Self::None
        } else if used_bytes >= bytes_max / 4 * 3 {
            Self::ForGrowth
        } else {
            Self::ForNewEntries
        }
    }

    /// Whether an entry may take `new_bytes`, if it took `old_bytes` or is new.
    pub(crate) fn allows(self, old_bytes: Option<usize>, new_bytes: usize) -> bool {
        match old_bytes {
            Some(old_bytes) => new_bytes <= old_bytes || self != Self::None,
            None => self == Self::ForNewEntries,
        }
    }
}

/// A step's part in a producer's transaction. Such a step has a batch of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    /// Its records count only if the transaction commits.
    Writes(Incarnation, Verified),
    /// It has no records, and ends the transaction in this partition.
    Ends(Marker, Verified),
}

/// What an effect waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    /// Every record so far is in its lane's queue. This is enough for a write to the same lane in the same term, which
    /// cannot commit without them and then shares their sync.
    Queued,
    /// Every record so far has committed.
    Committed,
}

/// One turn of a state machine: the time goes in, and records and answers come out.
pub(crate) struct Step<R> {
    pub(crate) now: Now,
    pub(crate) room: Room,
    /// The partition's leader epoch, in which the machine was loaded.
    pub(crate) epoch: LeaderEpoch,
    pub(crate) part: Option<Part>,
    records: Vec<R>,
    answers: Vec<Answer>,
}

impl<R> Step<R> {
    pub(crate) fn new(now: Now, room: Room) -> Self {
        Self { now, room, epoch: LeaderEpoch(0), part: None, records: Vec::new(), answers: Vec::new() }
    }

    /// Asks for `record` to be written. It is replayed into the machine before the next step.
    pub(crate) fn write(&mut self, record: R) {
        self.records.push(record);
    }

    /// Answers a request, of this step or an earlier one, once every record so far has committed.
    pub(crate) fn respond<T: Send + 'static>(&mut self, responder: Responder<T>, response: T) {
        self.then(Gate::Committed, move |committed| responder.send(committed.map(|()| response)));
    }

    /// Calls `effect` at its gate, in the order of the calls for that gate, or with the error that kept it from there.
    pub(crate) fn then(&mut self, gate: Gate, effect: impl FnOnce(Result<(), ErrorCode>) + Send + 'static) {
        self.answers.push(Answer { gate, effect: Box::new(effect) });
    }

    pub(crate) fn finish(self) -> (Vec<R>, Vec<Answer>) {
        (self.records, self.answers)
    }
}

/// The right to answer one request. A machine may keep it, and answer in a later step.
pub(crate) struct Responder<T>(oneshot::Sender<Result<T, ErrorCode>>);

impl<T> Responder<T> {
    pub(crate) fn new() -> (Self, Reply<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), Reply(receiver))
    }

    /// Answers at once. A machine must use [`Step::respond`].
    pub(crate) fn send(self, response: Result<T, ErrorCode>) {
        // The client may have hung up, which undoes nothing.
        let _ = self.0.send(response);
    }
}

/// The future of a response. It fails with `NOT_COORDINATOR` if the machine that owed it is dropped.
pub(crate) struct Reply<T>(oneshot::Receiver<Result<T, ErrorCode>>);

impl<T> Future for Reply<T> {
    type Output = Result<T, ErrorCode>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or(Err(ErrorCode::NOT_COORDINATOR)))
    }
}

/// A response, or another effect, that waits for records.
pub(crate) struct Answer {
    pub(super) gate: Gate,
    effect: Box<dyn FnOnce(Result<(), ErrorCode>) + Send>,
}

impl Answer {
    /// Sends the response if the records committed, and the error in its place if they may not have.
    pub(crate) fn release(self, committed: Result<(), ErrorCode>) {
        (self.effect)(committed);
    }
}
