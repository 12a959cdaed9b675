//! How records learn their fate: all those of a batch share one completion.
//!
//! **Invariant:** a completion is set once, when every piece into which its batch was split has settled.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use anabranch_protocol::Offset;
use parking_lot::Mutex;

use super::DeliveryError;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    partition: i32,
    offset: Option<Offset>,
    timestamp: i64,
}

impl Receipt {
    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset. There is none with [`Acks::None`](super::Acks::None), or if a broker knew a retry but not its place.
    pub fn offset(&self) -> Option<Offset> {
        self.offset
    }

    /// The time in the log, in milliseconds since 1970: the broker's for a `LogAppendTime` topic, else the record's.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}

/// A broker's acknowledgement of a batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ack {
    pub(super) base_offset: Option<Offset>,
    pub(super) append_time: Option<i64>,
}

/// The index of a piece's first record, and what became of the piece.
type Piece = (i32, Result<Ack, DeliveryError>);

pub(super) struct Completion {
    partition: i32,
    /// Sorted.
    pieces: OnceLock<Vec<Piece>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    splits: usize,
    settled: Vec<Piece>,
    wakers: Vec<Waker>,
}

/// The duty to settle some of a completion's records, from `first` on.
pub(super) struct Share {
    completion: Arc<Completion>,
    first: i32,
}

impl Share {
    pub(super) fn new(partition: i32) -> Self {
        Self {
            completion: Arc::new(Completion { partition, pieces: OnceLock::new(), progress: Mutex::default() }),
            first: 0,
        }
    }

    /// The delivery of this share's record at `index`.
    #[inline]
    pub(super) fn delivery(&self, index: i32, timestamp: i64) -> Delivery {
        Delivery { completion: self.completion.clone(), index: self.first + index, timestamp, waker_slot: None }
    }

    /// Hands over the records from `index` on.
    pub(super) fn split_off(&self, index: i32) -> Self {
        self.completion.progress.lock().splits += 1;
        Self { completion: self.completion.clone(), first: self.first + index }
    }

    pub(super) fn settle(self, outcome: Result<Ack, DeliveryError>) {
        let mut progress = self.completion.progress.lock();
        progress.settled.push((self.first, outcome));
        if progress.settled.len() > progress.splits {
            let Progress { mut settled, wakers, .. } = std::mem::take(&mut *progress);
            settled.sort_by_key(|(first, _)| *first);
            self.completion.pieces.get_or_init(|| settled);
            drop(progress);
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// The fate of a record that the producer has taken. The record is sent whether or not this is awaited.
pub struct Delivery {
    completion: Arc<Completion>,
    index: i32,
    timestamp: i64,
    waker_slot: Option<u32>,
}

impl Delivery {
    /// The outcome, if it is known by now.
    #[inline]
    pub fn outcome(&self) -> Option<Result<Receipt, DeliveryError>> {
        let (first, outcome) = self.completion.pieces.get()?.iter().rfind(|(first, _)| *first <= self.index)?;
        Some(outcome.clone().map(|ack| Receipt {
            partition: self.completion.partition,
            offset: ack.base_offset.map(|base| base + i64::from(self.index - first)),
            timestamp: ack.append_time.unwrap_or(self.timestamp),
        }))
    }
}

impl Future for Delivery {
    type Output = Result<Receipt, DeliveryError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        let mut progress = this.completion.progress.lock();
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        match this.waker_slot.and_then(|slot| progress.wakers.get_mut(slot as usize)) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => {
                this.waker_slot = u32::try_from(progress.wakers.len()).ok();
                progress.wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.outcome()).finish()
    }
}
