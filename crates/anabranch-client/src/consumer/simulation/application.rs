//! Readers that behave as tasks do: one that was told to wait is not polled again until it is woken.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use crate::consumer::queues::QueueId;
use crate::consumer::reader::{Hub, Next, Reader};
use crate::consumer::{ConsumeError, Record};

struct Runnable(AtomicBool);

impl Wake for Runnable {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct Task {
    reader: Reader,
    runnable: Arc<Runnable>,
    takes_chunks: bool,
    /// Its partition, unless it reads them all.
    pub(super) own: Option<i32>,
    /// What it was given and has not yet marked.
    pub(super) in_hand: Vec<Record>,
    /// The era of their partition when it was given them.
    pub(super) era: u32,
    pub(super) has_ended: bool,
}

impl Task {
    pub(super) fn new(hub: &Arc<Hub>, own: Option<(QueueId, i32)>, takes_chunks: bool) -> Self {
        Self {
            reader: Reader::new(hub.clone(), own.map(|(queue, _)| queue)),
            runnable: Arc::new(Runnable(true.into())),
            takes_chunks,
            own: own.map(|(_, index)| index),
            in_hand: Vec::new(),
            era: 0,
            has_ended: false,
        }
    }

    pub(super) fn is_runnable(&self) -> bool {
        !self.has_ended && self.runnable.0.load(Relaxed)
    }

    /// Reads once, into its hand.
    pub(super) fn read(&mut self, now: Instant) {
        self.runnable.0.store(false, Relaxed);
        let Poll::Ready(item) = self.poll(now) else { return };
        self.runnable.0.store(true, Relaxed);
        match item {
            Some(Ok(records)) => self.in_hand = records,
            Some(Err(ConsumeError::Unavailable { .. })) => {}
            Some(Err(error)) => panic!("{error}"),
            None => self.has_ended = true,
        }
    }

    fn poll(&mut self, now: Instant) -> Next<Vec<Record>> {
        let waker = Waker::from(self.runnable.clone());
        if self.takes_chunks {
            return self.reader.poll_chunk(&waker, now).map_ok(Vec::from_iter);
        }
        let lent = self.reader.next_lent().map(|record| Poll::Ready(Some(Ok(record))));
        lent.unwrap_or_else(|| self.reader.poll_record(&waker, now)).map_ok(|record| vec![record])
    }
}
