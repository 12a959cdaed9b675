//! How a transaction can fail, by what its user must do next.

use std::time::Duration;

use crate::error::because;
use crate::producer::{DeliveryError, SendError};
use crate::{RequestError, TopicPartition};

/// Why a transaction did not begin or did not commit. Only after [`Self::OutcomeUnknown`] may it have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransactionError {
    /// The producer has aborted the transaction, and can begin another.
    #[error("the transaction is aborted: {0}")]
    Aborted(AbortCause),
    /// The commit may or may not have taken effect, so doing the work again could do it twice. The producer goes on
    /// asking for as long as it can: see [`was_committed`](super::TransactionalProducer::was_committed).
    #[error("the transaction may or may not be committed{}", because(.last_error))]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The last thing that went wrong, unless the coordinator was just silent.
        last_error: Option<RequestError>,
    },
    /// The coordinator was not heard within `default.api.timeout.ms`. The producer goes on asking.
    #[error("the transaction coordinator did not answer within {after:?}{}", because(.last_error))]
    #[non_exhaustive]
    TimedOut {
        /// How long it waited.
        after: Duration,
        /// The last thing that went wrong, unless the coordinator was just silent.
        last_error: Option<RequestError>,
    },
    /// Another producer has taken over the transactional id. Without KIP-890, a coordinator says the same of a
    /// transaction that outlived its timeout. Fatal.
    #[error("the producer is fenced: another has its transactional id, or a transaction outlived its timeout")]
    Fenced,
    /// The coordinator refuses this producer, as for a missing right or a timeout that is too long. Fatal.
    #[error("the producer cannot make transactions: {0}")]
    Refused(RequestError),
    /// The runtime on which the producer was built has shut down. Fatal.
    #[error("the producer has stopped")]
    Stopped,
}

impl TransactionError {
    /// Whether the producer is of no more use. If not, [`begin`](super::TransactionalProducer::begin) again.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Fenced | Self::Refused(_) | Self::Stopped)
    }
}

/// Why a transaction was aborted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AbortCause {
    /// The application aborted or dropped it.
    #[error("that was asked for")]
    Requested,
    /// The producer did not take one of its records.
    #[error(transparent)]
    Send(SendError),
    /// One of its records was not acknowledged.
    #[error(transparent)]
    Delivery(DeliveryError),
    /// Records that it consumed are to be delivered again: their partition was revoked, or moved by a seek or by
    /// another transaction.
    #[error("{partition} was revoked or moved after its records were read")]
    #[non_exhaustive]
    Revoked {
        /// One of the partitions concerned.
        partition: TopicPartition,
    },
    /// It consumed from a consumer that has no group, or that commits by itself.
    #[error("its consumer needs a group.id, and must not have enable.auto.commit")]
    UnfitConsumer,
    /// A coordinator refused one of its partitions, its offsets or its commit.
    #[error(transparent)]
    Refused(RequestError),
    /// Its records and offsets were not all written within `delivery.timeout.ms` of the call to commit.
    #[error("it was not written in time{}", because(.last_error))]
    #[non_exhaustive]
    TimedOut {
        /// The last thing that went wrong, unless a coordinator was just silent.
        last_error: Option<RequestError>,
    },
}
