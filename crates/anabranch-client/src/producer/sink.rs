//! The producer as a `Sink`.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Sink};

use super::{Delivery, DeliveryError, Producer, Record, SendError};
use crate::Encode;

/// Records whose outcome the sink has yet to look at, because an earlier one is still on its way.
const DELIVERIES_MAX: usize = 1 << 20;

/// A [`Sink`] of records, from [`Producer::sink`]. Flushing or closing it waits until all that it took are acknowledged.
///
/// Each record that fails gives one error; the sink can still be used afterwards.
#[must_use]
pub struct RecordSink<'a, K, V> {
    producer: Producer,
    /// A record that the producer could not take at once.
    waiting: Option<BoxFuture<'a, Result<Delivery, SendError>>>,
    deliveries: VecDeque<Delivery>,
    is_flushing: bool,
    records: PhantomData<fn(K, V)>,
}

/// A record that went into a [`RecordSink`] and was not acknowledged.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// The producer did not take it.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The producer took it and gave up.
    #[error(transparent)]
    Delivery(#[from] DeliveryError),
}

impl<K, V> RecordSink<'_, K, V> {
    pub(super) fn new(producer: Producer) -> Self {
        Self { producer, waiting: None, deliveries: VecDeque::new(), is_flushing: false, records: PhantomData }
    }

    fn poll_waiting(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SinkError>> {
        if let Some(waiting) = &mut self.waiting {
            let taken = ready!(waiting.poll_unpin(cx));
            self.waiting = None;
            self.deliveries.push_back(taken?);
        }
        Poll::Ready(Ok(()))
    }

    /// Looks at the outcomes that are known, and waits for more until at most `unknown_max` are not.
    fn poll_deliveries(&mut self, cx: &mut Context<'_>, unknown_max: usize) -> Poll<Result<(), SinkError>> {
        loop {
            let must_wait = self.deliveries.len() > unknown_max;
            let outcome = match self.deliveries.front_mut() {
                Some(oldest) if must_wait => Some(ready!(oldest.poll_unpin(cx))),
                oldest => oldest.and_then(|oldest| oldest.outcome()),
            };
            let Some(outcome) = outcome else { return Poll::Ready(Ok(())) };
            self.deliveries.pop_front();
            outcome?;
        }
    }
}

impl<'a, K, V> Sink<Record<'a, K, V>> for RecordSink<'a, K, V>
where
    K: Encode + Send + Sync + 'a,
    V: Encode + Send + Sync + 'a,
{
    type Error = SinkError;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SinkError>> {
        ready!(self.poll_waiting(cx))?;
        self.poll_deliveries(cx, DELIVERIES_MAX)
    }

    fn start_send(mut self: Pin<&mut Self>, record: Record<'a, K, V>) -> Result<(), SinkError> {
        self.is_flushing = false;
        let taken = self.producer.shared().try_send(&record.encode().map_err(SendError::Encode)?)?;
        match taken {
            Some(delivery) => self.deliveries.push_back(delivery),
            None => {
                let producer = self.producer.clone();
                self.waiting = Some(async move { producer.send(record).await }.boxed());
            }
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SinkError>> {
        ready!(self.poll_waiting(cx))?;
        if !std::mem::replace(&mut self.is_flushing, true) {
            self.producer.shared().update(|state| drop(state.flush()));
        }
        self.poll_deliveries(cx, 0)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SinkError>> {
        self.poll_flush(cx)
    }
}

impl<K, V> fmt::Debug for RecordSink<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordSink").field("deliveries", &self.deliveries.len()).finish_non_exhaustive()
    }
}
