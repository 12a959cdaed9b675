//! Why a producer was not built, why a record was not taken, and why one that was taken has no receipt.

use std::time::Duration;

use crate::error::because;
use crate::{CodecError, RequestError, SettingError, TopicPartition};

/// Why a producer cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Its settings do not fit together.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// It was not built on a Tokio runtime, which it needs for its tasks.
    #[error("a producer must be built inside a Tokio runtime")]
    NoRuntime,
}

/// A record that the producer did not take. It was not sent, and never will be.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Its key or value did not encode.
    #[error("cannot encode the record: {0}")]
    Encode(CodecError),
    /// It is over `max.request.size` or `buffer.memory`.
    #[error("the record takes {bytes} bytes, and max.request.size and buffer.memory allow {bytes_max}")]
    #[non_exhaustive]
    TooLarge {
        /// Its size, with a batch's overhead.
        bytes: usize,
        /// The lower of the two limits.
        bytes_max: usize,
    },
    /// Its topic has no such partition.
    #[error("topic {topic:?} has no partition {partition}: it has {partitions}")]
    #[non_exhaustive]
    NoSuchPartition {
        /// The topic.
        topic: String,
        /// The partition that the record or the partitioner named.
        partition: i32,
        /// How many the topic has.
        partitions: i32,
    },
    /// Its topic is missing or forbidden, or the cluster could not be asked about it within `max.block.ms`.
    #[error("cannot send to topic {topic:?}: {cause}")]
    #[non_exhaustive]
    TopicUnavailable {
        /// The topic.
        topic: String,
        /// The last answer, or why there was none.
        cause: RequestError,
    },
    /// No room came free in the producer's memory, or the cluster was silent, for all of `max.block.ms`.
    #[error("the producer could not take the record within {after:?}{}", because(.last_error))]
    #[non_exhaustive]
    TimedOut {
        /// How long it waited.
        after: Duration,
        /// What has been holding up the records before it, if that is known.
        last_error: Option<RequestError>,
    },
    /// The runtime on which the producer was built has shut down.
    #[error("the producer has stopped")]
    Stopped,
}

/// A record that the producer took, and that the broker did not acknowledge.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeliveryError {
    /// It is not in the log and never will be, so sending it again makes no duplicate.
    #[error("a record was not written to {partition}: {cause}")]
    #[non_exhaustive]
    Failed {
        /// Where it was going.
        partition: TopicPartition,
        /// Why the producer gave up.
        cause: DeliveryCause,
    },
    /// An attempt may have reached the log, or may yet.
    #[error("a record may or may not have been written to {partition}: {cause}")]
    #[non_exhaustive]
    OutcomeUnknown {
        /// Where it was going.
        partition: TopicPartition,
        /// Why the producer gave up.
        cause: DeliveryCause,
    },
}

impl DeliveryError {
    /// Why the producer gave up.
    pub fn cause(&self) -> &DeliveryCause {
        let (Self::Failed { cause, .. } | Self::OutcomeUnknown { cause, .. }) = self;
        cause
    }
}

/// Why the producer gave up on a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeliveryCause {
    /// An error that retrying cannot cure, or the last one that `retries` allowed.
    #[error(transparent)]
    Request(RequestError),
    /// `delivery.timeout.ms` passed.
    #[error("it was not acknowledged within {after:?}{}", because(.last_error))]
    #[non_exhaustive]
    TimedOut {
        /// The delivery timeout.
        after: Duration,
        /// The last thing that went wrong, unless the broker was just silent.
        last_error: Option<RequestError>,
    },
    /// The runtime on which the producer was built has shut down.
    #[error("the producer has stopped")]
    Stopped,
    /// Its transaction was aborted first.
    #[error("its transaction was aborted")]
    Aborted,
}
