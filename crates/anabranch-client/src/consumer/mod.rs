//! Reading from topics: one merged stream of records, or a stream for each partition.
//!
//! ```
//! use anabranch_client::Client;
//! use anabranch_client::consumer::Reset;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let broker = anabranch_broker::Broker::start(anabranch_broker::Config::temporary()?).await?;
//! # let address = broker.kafka_addr().to_string();
//! let client = Client::connect(&address).await?;
//! # client.admin().create_topic(anabranch_client::admin::NewTopic::new("orders")).await?;
//! # client.producer().build()?.send(anabranch_client::producer::Record::to("orders").value("tea")).await?.await?;
//! let consumer = client.consumer().group("billing").subscribe(["orders"]).reset(Reset::Earliest).build()?;
//! let mut records = consumer.records();
//! while let Some(record) = records.next().await {
//!     match record {
//!         Ok(record) => {
//!             println!("{}", record.value_as::<String>()?);
//!             record.commit();
//! #           consumer.close().await?;
//!         }
//!         // A missing or forbidden topic, say. The other topics go on.
//!         Err(error) => eprintln!("{error}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! One task fetches, commits and keeps the membership alive, and never waits for a reader. A partition that is not read
//! is not fetched, and holds up nothing else.

mod actor;
mod budget;
mod builder;
mod claim;
mod config;
mod cursor;
mod error;
mod fetcher;
mod group;
mod lease;
mod outage;
mod positions;
mod queue;
mod queues;
mod reader;
mod record;
mod refresh;
mod run;
mod session;
#[cfg(test)]
mod simulation;
mod state;
mod status;
mod streams;
mod subscription;
mod turn;

use std::fmt;
use std::sync::Arc;

pub use builder::ConsumerBuilder;
pub(crate) use claim::{Claim, ClaimKey, GroupMetadata};
pub(crate) use config::ConsumerConfig;
pub use config::{GroupProtocol, Isolation, Position, Reset, Revocation};
pub use error::{BuildError, CommitError, ConsumeError, DecodeError, NotAssigned, SubscribeError};
pub use group::Assignor;
use reader::Hub;
pub use record::{Chunk, ChunkRecords, CommitHandle, RawBatches, Record};
use state::{Command, Interest};
pub use status::{ConsumerCounters, PartitionStatus};
pub use streams::{Batches, Chunks, PartitionStream, Partitions, Records};
use tokio::sync::{mpsc, oneshot, watch};

use crate::TopicPartition;

/// The manual's examples must run.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/consumer.md")]
struct Manual;

/// A handle to one consumer. Clones are cheap and share it.
///
/// Once every handle and stream is dropped, it commits and leaves its group in the background. Use
/// [`close`](Self::close) to wait for that, as a program must before it exits.
#[derive(Clone)]
pub struct Consumer {
    hub: Arc<Hub>,
    commands: mpsc::Sender<Command>,
    stopped: watch::Receiver<Option<Result<(), CommitError>>>,
    has_group: bool,
}

impl Consumer {
    /// Replaces what is read by these topics. An item that starts with `^` is a regular expression, which matches from
    /// the start of a name and never an internal topic.
    ///
    /// An item that matches no usable topic yields one [`ConsumeError`] in the streams, and flows once it does.
    pub async fn subscribe(&self, items: impl IntoIterator<Item: AsRef<str>>) -> Result<(), SubscribeError> {
        self.read(Interest::subscription(items)?).await
    }

    /// Replaces what is read by these partitions, whatever other consumers do. Those that were assigned before go on
    /// undisturbed. A group, if there is one, only keeps the offsets.
    pub async fn assign(&self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<(), SubscribeError> {
        self.read(Interest::assignment(partitions.into_iter().map(|partition| (partition, None)))?).await
    }

    /// Like [`assign`](Self::assign), with a position for each partition.
    pub async fn assign_at(
        &self,
        partitions: impl IntoIterator<Item = (TopicPartition, Position)>,
    ) -> Result<(), SubscribeError> {
        self.read(Interest::assignment(partitions.into_iter().map(|(partition, at)| (partition, Some(at))))?).await
    }

    /// Moves a partition and discards what is buffered for it. Once this returns, streams yield nothing from before
    /// the seek, and marking such a record has no effect.
    pub async fn seek(&self, partition: &TopicPartition, position: Position) -> Result<(), NotAssigned> {
        let answer = self.ask(|reply| Command::Seek(partition.clone(), position, reply)).await;
        answer.unwrap_or_else(|| Err(NotAssigned { partition: partition.clone() }))
    }

    /// Stops delivering and fetching a partition until it is resumed or revoked. What is buffered is kept.
    pub fn pause(&self, partition: &TopicPartition) -> Result<(), NotAssigned> {
        self.hub.queues.lock().set_paused(partition, true, actor::now())
    }

    /// Goes on where [`pause`](Self::pause) stopped. It does nothing to a partition that is not paused.
    pub fn resume(&self, partition: &TopicPartition) -> Result<(), NotAssigned> {
        self.hub.queues.lock().set_paused(partition, false, actor::now())
    }

    /// Commits all that is [marked](Record::commit), and waits until the group has it. It retries through rebalances
    /// and changes of coordinator, for `default.api.timeout.ms` at most.
    ///
    /// [`CommitError::Revoked`] and [`CommitError::Voided`] tell that a mark since the last call was dropped; the
    /// others are committed.
    pub async fn commit(&self) -> Result<(), CommitError> {
        if !self.has_group {
            return Err(CommitError::NoGroup);
        }
        self.ask(Command::Commit).await.unwrap_or(Err(CommitError::Stopped))
    }

    /// The partitions that are assigned now, in order, and how far each has got.
    pub fn assignment(&self) -> Vec<PartitionStatus> {
        self.hub.queues.lock().statuses()
    }

    /// What this consumer has done so far.
    pub fn counters(&self) -> ConsumerCounters {
        self.hub.queues.lock().counters()
    }

    /// Ends the streams, revokes all partitions, commits what is marked and leaves the group, within
    /// [`close_timeout`](ConsumerBuilder::close_timeout). It goes on even if this future is dropped.
    ///
    /// A [graceful](Revocation::Graceful) revocation waits for records that are neither marked nor dropped, the
    /// caller's own included.
    pub async fn close(&self) -> Result<(), CommitError> {
        // It may have stopped already.
        _ = self.commands.send(Command::Close).await;
        let mut stopped = self.stopped.clone();
        let result = stopped.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or(Err(CommitError::Stopped))
    }

    async fn read(&self, interest: Interest) -> Result<(), SubscribeError> {
        self.ask(|reply| Command::Read(interest, reply)).await.ok_or(SubscribeError::Stopped)
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.ok()?;
        answer.await.ok()
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
