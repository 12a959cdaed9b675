//! The streams that an application reads. Each keeps its consumer alive, and reading any of them is cancel-safe.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use futures_util::Stream;

use super::queues::QueueId;
use super::reader::{Next, Reader};
use super::{Chunk, ConsumeError, Consumer, RawBatches, Record};
use crate::TopicPartition;

#[derive(Debug)]
struct Source {
    reader: Reader,
    consumer: Consumer,
}

impl Source {
    fn new(consumer: &Consumer, own: Option<QueueId>) -> Self {
        Self { reader: Reader::new(consumer.hub.clone(), own), consumer: consumer.clone() }
    }

    /// A stream that always has data must still let other tasks run, and above all the actor that refills it.
    fn poll<T>(&mut self, cx: &mut Context<'_>, poll: impl FnOnce(&mut Reader, &Waker, Instant) -> Next<T>) -> Next<T> {
        if std::mem::take(&mut self.reader.should_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        let next = ready!(poll(&mut self.reader, cx.waker(), super::actor::now()));
        turn.made_progress();
        Poll::Ready(next)
    }
}

macro_rules! stream {
    ($name:ident, $item:ty, |$this:ident, $cx:ident| $poll:expr) => {
        impl $name {
            /// The next item, or `None` once the stream has ended. Cancel-safe: dropping the future loses nothing.
            #[inline]
            pub async fn next(&mut self) -> Option<Result<$item, ConsumeError>> {
                poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
            }
        }

        impl Stream for $name {
            type Item = Result<$item, ConsumeError>;

            #[inline]
            fn poll_next(self: Pin<&mut Self>, $cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                let $this = self.get_mut();
                $poll
            }
        }
    };
}

/// Records one at a time, in order within each partition.
///
/// A revocation, a seek or a pause takes effect at the very next record. Dropping the stream gives back those that it
/// has not yielded.
#[derive(Debug)]
#[must_use]
pub struct Records(Source);

stream!(Records, Record, |this, cx| match this.0.reader.next_lent() {
    Some(record) => Poll::Ready(Some(Ok(record))),
    None => this.0.poll(cx, Reader::poll_record),
});

/// Chunks of all assigned partitions.
#[derive(Debug)]
#[must_use]
pub struct Chunks(Source);

stream!(Chunks, Chunk, |this, cx| this.0.poll(cx, Reader::poll_chunk));

/// Record batches as the broker stores them.
#[derive(Debug)]
#[must_use]
pub struct Batches(Source);

stream!(Batches, RawBatches, |this, cx| this.0.poll(cx, Reader::poll_batches));

/// A [`PartitionStream`] for each partition as it is assigned, and the errors that belong to no one partition.
#[derive(Debug)]
#[must_use]
pub struct Partitions(Source);

stream!(Partitions, PartitionStream, |this, cx| {
    let Source { reader, consumer } = &this.0;
    let opening = ready!(reader.hub.queues.lock().poll_opening(reader.id, cx.waker()));
    let open = |(id, partition)| PartitionStream { source: Source::new(consumer, Some(id)), partition };
    Poll::Ready(opening.map(|opening| opening.map(open)))
});

/// The chunks of one partition. It ends when the partition is revoked or reaches its stop.
///
/// Not reading it, or dropping it, stalls this partition and no other.
#[derive(Debug)]
#[must_use]
pub struct PartitionStream {
    source: Source,
    partition: TopicPartition,
}

stream!(PartitionStream, Chunk, |this, cx| this.source.poll(cx, Reader::poll_chunk));

impl PartitionStream {
    /// The partition that it reads.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The same partition, a record at a time.
    pub fn into_records(self) -> Records {
        Records(self.source)
    }

    /// The same partition, as raw batches.
    pub fn into_batches(self) -> Batches {
        Batches(self.source)
    }
}

/// Streams of one consumer compete: each chunk goes to exactly one. A partition stays with the stream that took from
/// it until that stream is read again or dropped, which keeps the partition in order and its commits safe.
impl Consumer {
    /// The records of all assigned partitions.
    pub fn records(&self) -> Records {
        Records(Source::new(self, None))
    }

    /// The records of all assigned partitions, a chunk at a time.
    pub fn chunks(&self) -> Chunks {
        Chunks(Source::new(self, None))
    }

    /// The batches of all assigned partitions, never decompressed.
    pub fn batches(&self) -> Batches {
        Batches(Source::new(self, None))
    }

    /// A stream of its own for each partition, to be read at its own pace.
    pub fn partitions(&self) -> Partitions {
        Partitions(Source::new(self, None))
    }
}
