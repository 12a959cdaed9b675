//! Writes records: in order, once each, and in bounded memory.
//!
//! Sending has two steps. [`Producer::send`] waits only until the record is in a batch, and gives a [`Delivery`], which
//! can be awaited for the broker's acknowledgement. For throughput, send many and then [flush](Producer::flush).
//!
//! ```
//! # use anabranch_broker::{Broker, Config};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let broker = Broker::start(Config::temporary()?).await?;
//! # let client = anabranch_client::Client::connect(&broker.kafka_addr().to_string()).await?;
//! use anabranch_client::producer::Record;
//! use anabranch_client::{Compression, Header, Json, Offset};
//!
//! let producer = client.producer().compression(Compression::Lz4).build()?;
//!
//! let record = Record::to("readings").key("sensor-1").value(Json([20.5, 21.0])).header(Header::new("unit", "C"));
//! let receipt = producer.send(record).await?.await?;
//! assert_eq!(receipt.offset(), Some(Offset(0)));
//!
//! for number in 0..1000 {
//!     producer.send(Record::to("readings").value(Json(number))).await?;
//! }
//! producer.flush().await?; // Fails if any of them did.
//! assert_eq!(producer.counters().records_delivered, 1001);
//! # Ok(broker.shutdown().await?) }
//! ```

mod batch;
mod builder;
mod config;
mod delivery;
mod driver;
mod error;
mod line;
mod memory;
mod partitioner;
mod queue;
mod record;
mod sink;
mod state;
mod topic;
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use builder::ProducerBuilder;
pub use config::Acks;
pub(crate) use config::ProducerConfig;
pub use delivery::{Delivery, Receipt};
pub use error::{BuildError, DeliveryCause, DeliveryError, SendError};
use line::{Caller, Ticket};
use parking_lot::Mutex;
pub use partitioner::Partitioner;
use record::Encoded;
pub use record::Record;
pub use sink::{RecordSink, SinkError};
use state::State;
use tokio::sync::Notify;
use transaction::calls::Coordinators;
pub use transaction::{AbortCause, Transaction, TransactionError, TransactionalProducer};

use crate::{Client, Encode};

/// Sends records to any topics of one cluster. Clones are cheap, and share their batches and memory.
///
/// Dropping the last clone never blocks: what it has taken is still sent, for as long as the runtime lives. Call
/// [`flush`](Self::flush) before the program ends.
#[derive(Clone)]
pub struct Producer(Arc<CloseOnDrop>);

/// Totals of what a producer has done. Each record that it takes ends as delivered, failed or unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerCounters {
    /// Records that `send` took.
    pub records_taken: u64,
    /// Records that were acknowledged.
    pub records_delivered: u64,
    /// Records that are known not to be written.
    pub records_failed: u64,
    /// Records that may or may not be written.
    pub records_unknown: u64,
    /// Batches that were acknowledged.
    pub batches_delivered: u64,
    /// Their bytes, before compression.
    pub bytes_delivered: u64,
    /// Produce requests made.
    pub requests: u64,
    /// Failures of a batch after which it was to be sent again.
    pub retries: u64,
    /// The time for which brokers asked the producer to hold back.
    pub throttled_ms: u64,
    /// The memory that batches hold now.
    pub memory_bytes: usize,
}

impl Producer {
    fn start(client: Client, config: ProducerConfig) -> Self {
        let state = Mutex::new(State::new(config.clone(), client.config().clone()));
        let (poll_now, polled, coordinators) = Default::default();
        let shared = Arc::new(Shared { client, config, state, poll_now, polled, coordinators });
        tokio::spawn(driver::drive(shared.clone()));
        Self(Arc::new(CloseOnDrop(shared)))
    }

    /// Puts a record into its partition's batch. It waits only if the topic must be looked up or memory is full.
    ///
    /// A partition gets one task's records in the order in which their futures were first polled, even if the task has
    /// many waiting at once. It is cancel-safe: if the future is dropped before it is ready, the record is not sent.
    pub async fn send<K: Encode, V: Encode>(&self, record: Record<'_, K, V>) -> Result<Delivery, SendError> {
        let record = record.encode().map_err(SendError::Encode)?;
        match self.shared().try_send(&record)? {
            Some(delivery) => Ok(delivery),
            None => Box::pin(self.shared().send_in_turn(&record)).await,
        }
    }

    /// Sends without lingering all that has been taken, and waits until each record is acknowledged or given up.
    ///
    /// It fails if any of them fails, or if a record has failed since the last flush of this producer or a clone. So a
    /// program that drops its deliveries still learns of every loss.
    pub async fn flush(&self) -> Result<(), DeliveryError> {
        let mut failure = None;
        for delivery in self.shared().update(State::flush) {
            failure = failure.or(delivery.await.err());
        }
        self.shared().update(State::take_unreported).or(failure).map_or(Ok(()), Err)
    }

    /// This producer as a `Sink` of records.
    ///
    /// ```
    /// # use anabranch_broker::{Broker, Config};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let broker = Broker::start(Config::temporary()?).await?;
    /// # let client = anabranch_client::Client::connect(&broker.kafka_addr().to_string()).await?;
    /// use anabranch_client::producer::Record;
    /// use futures_util::{StreamExt, stream};
    ///
    /// let producer = client.producer().build()?;
    /// let records = stream::iter(["a", "b", "c"]).map(|letter| Ok(Record::to("letters").value(letter)));
    /// records.forward(producer.sink()).await?;
    /// assert_eq!(producer.counters().records_delivered, 3);
    /// # Ok(broker.shutdown().await?) }
    /// ```
    pub fn sink<'a, K, V>(&self) -> RecordSink<'a, K, V> {
        RecordSink::new(self.clone())
    }

    /// What this producer and its clones have done so far.
    pub fn counters(&self) -> ProducerCounters {
        self.shared().state.lock().counters()
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("config", &self.shared().config).finish_non_exhaustive()
    }
}

struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.update(State::close);
    }
}

/// What a producer's handles share with its tasks.
struct Shared {
    client: Client,
    config: ProducerConfig,
    state: Mutex<State>,
    poll_now: Notify,
    /// Tells those who wait for a transaction to look again.
    polled: Notify,
    coordinators: Coordinators,
}

impl Shared {
    /// Changes the state, and wakes the driver if the state asks for that.
    #[inline]
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.take_must_poll() {
            drop(state);
            self.poll_now.notify_one();
        }
        result
    }

    /// Gives the state an answer, and wakes the driver.
    fn report(&self, answer: impl FnOnce(&mut State)) {
        answer(&mut self.state.lock());
        self.poll_now.notify_one();
    }

    fn try_send(&self, record: &Encoded) -> Result<Option<Delivery>, SendError> {
        self.update(|state| state.try_send(record, Caller::current, now))
    }

    async fn send_in_turn(&self, record: &Encoded<'_>) -> Result<Delivery, SendError> {
        topic::check_name(record.topic)?;
        let (ticket, must_yield) = self.update(|state| state.join_line(record.topic, Caller::current(), now()));
        let _place = LeaveOnDrop(self, ticket);
        if must_yield {
            tokio::task::yield_now().await;
        }
        let turn = std::future::poll_fn(|cx| self.update(|state| state.poll_send(ticket, record, cx.waker(), now())));
        let taken = tokio::time::timeout(self.config.send_wait_max, turn).await;
        taken.unwrap_or_else(|_| Err(self.state.lock().overdue(ticket)))
    }
}

struct LeaveOnDrop<'a>(&'a Shared, Ticket);

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.leave_line(self.1));
    }
}

/// The runtime's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
