//! Transactions as users hold them. [`machine`] decides, and [`calls`] asks the coordinators.
//!
//! **Invariant:** all work is done by the producer's driver, so dropping a future here never leaves a step half made.

pub(super) mod calls;
mod error;
pub(super) mod machine;

use std::fmt;

pub use error::{AbortCause, TransactionError};
use machine::Machine;

use super::state::State;
use super::{Delivery, Producer, ProducerCounters, Record, now};
use crate::Encode;
use crate::consumer::CommitHandle;

/// Writes records, and the offsets of the records that they were made from, all or nothing.
///
/// It takes its `transactional.id` over from any producer that had it, and has one [`Transaction`] at a time. Readers
/// need [`Isolation::ReadCommitted`](crate::consumer::Isolation::ReadCommitted).
///
/// ```no_run
/// # async fn pay(client: anabranch_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use anabranch_client::producer::Record;
///
/// let mut producer = client.producer().transactional_id("payments-1").build_transactional()?;
/// let transaction = producer.begin().await?;
/// transaction.send(Record::to("debits").key("a-1").value("5")).await?;
/// transaction.send(Record::to("credits").key("a-2").value("5")).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TransactionalProducer {
    pub(super) producer: Producer,
}

/// Records and offsets that take effect together. Dropping it aborts it, in the background.
///
/// Once anything in it fails it is aborted, and every later call on it returns that failure.
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
}

impl TransactionalProducer {
    /// Opens a transaction, once the producer has its id and the one before has ended. Cancel-safe.
    ///
    /// `transaction.timeout.ms` counts from the transaction's first write, so it can wait for input at no cost.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, TransactionError> {
        // One can be open only if it was leaked.
        self.abort(AbortCause::Requested);
        self.within_timeout(Machine::is_idle).await?;
        self.producer.shared().update(State::begin)?;
        Ok(Transaction { owner: self })
    }

    /// Waits until the latest transaction has ended, and says whether it was committed. Cancel-safe.
    ///
    /// This is for a commit that was cancelled or ended in [`TransactionError::OutcomeUnknown`].
    pub async fn was_committed(&mut self) -> Result<bool, TransactionError> {
        match self.ending().await {
            Ok(()) => Ok(true),
            Err(unknown @ TransactionError::OutcomeUnknown { .. }) => Err(unknown),
            Err(_) => Ok(false),
        }
    }

    /// What this producer has done so far. The records of aborted transactions count too.
    pub fn counters(&self) -> ProducerCounters {
        self.producer.counters()
    }

    fn abort(&self, cause: AbortCause) {
        self.producer.shared().update(|state| state.abort(cause));
    }

    fn look<T>(&self, at: impl FnOnce(&Machine) -> T) -> Result<T, TransactionError> {
        self.producer.shared().state.lock().transaction().map(at).ok_or(TransactionError::Stopped)
    }

    async fn until(&self, condition: impl Fn(&Machine) -> bool) {
        loop {
            let polled = self.producer.shared().polled.notified();
            if self.look(&condition).unwrap_or(true) {
                return;
            }
            polled.await;
        }
    }

    async fn within_timeout(&self, condition: impl Fn(&Machine) -> bool) -> Result<(), TransactionError> {
        let after = self.producer.shared().client.config().api_timeout;
        match tokio::time::timeout(after, self.until(condition)).await {
            Ok(()) => Ok(()),
            Err(_) => Err(TransactionError::TimedOut { after, last_error: self.look(Machine::last_error)? }),
        }
    }

    async fn ending(&self) -> Result<(), TransactionError> {
        // The delivery timeout ends this wait.
        self.until(|machine| !machine.is_flushing()).await;
        // The outcome says what a timeout leaves known.
        _ = self.within_timeout(Machine::has_ended).await;
        self.look(Machine::outcome)?
    }
}

impl Transaction<'_> {
    /// Adds a record, as [`Producer::send`] does. There is no need to await the [`Delivery`]: a record that is not
    /// written aborts the transaction, and so does one that is not taken.
    pub async fn send<K: Encode, V: Encode>(&self, record: Record<'_, K, V>) -> Result<Delivery, TransactionError> {
        let error = match self.owner.producer.send(record).await {
            Ok(delivery) => return Ok(delivery),
            Err(error) => error,
        };
        self.owner.abort(AbortCause::Send(error));
        self.owner.look(Machine::outcome).flatten().and(Err(TransactionError::Stopped))
    }

    /// Adds a consumer's record or chunk, and all before it in its partition. Call it as soon as that is read, in place
    /// of its own `commit`.
    ///
    /// The offsets go to the consumer's group with the commit, under its membership of that moment, and a graceful
    /// revocation waits for that. If the transaction does not commit, the consumer delivers the records again. If their
    /// partition is lost or moved by a seek, the transaction aborts.
    pub fn consume(&self, records: CommitHandle) -> Result<(), TransactionError> {
        self.owner.producer.shared().update(|state| state.consume(records))
    }

    /// Writes what is left, and commits. Once polled it goes on even if it is dropped, and is never turned into an
    /// abort while it may have taken effect: see [`TransactionalProducer::was_committed`].
    pub async fn commit(self) -> Result<(), TransactionError> {
        self.owner.producer.shared().update(|state| state.commit(now()));
        self.owner.ending().await
    }

    /// Aborts, and waits until the coordinator knows. Whatever this returns, nothing of the transaction takes effect.
    pub async fn abort(self) -> Result<(), TransactionError> {
        self.owner.abort(AbortCause::Requested);
        self.owner.within_timeout(Machine::has_ended).await?;
        self.owner.look(Machine::check_alive)?
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.owner.abort(AbortCause::Requested);
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
