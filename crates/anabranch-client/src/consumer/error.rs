//! What can go wrong for a consumer, one type for each operation.

use crate::error::because;
use crate::{CodecError, Offset, RequestError, SettingError, TopicPartition};

/// A problem that a stream yields among its items. The stream goes on afterwards, except after [`Self::Fenced`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConsumeError {
    /// A name or pattern of the subscription matches no topic. It starts to flow if one appears.
    #[error("no topic matches {item:?}")]
    #[non_exhaustive]
    UnknownTopic {
        /// The name or pattern, as it was given.
        item: String,
    },
    /// This client may not read the named topic, or any that the pattern matches. It starts to flow once allowed.
    #[error("not allowed to read {item:?}")]
    #[non_exhaustive]
    TopicAuthorizationFailed {
        /// The name or pattern, as it was given.
        item: String,
    },
    /// Requests keep failing. This comes once for each outage, and the consumer keeps trying.
    #[error("{what} is unavailable: {cause}")]
    #[non_exhaustive]
    Unavailable {
        /// What cannot be used, in words: the cluster, a broker, the group, a topic or a partition.
        what: String,
        /// The latest failure. Unless it [is retriable](RequestError::is_retriable), waiting is unlikely to help.
        cause: RequestError,
    },
    /// A batch cannot be read. All records before it were delivered, and the partition halts until a seek.
    #[error("cannot read {partition} at offset {offset}: {cause}")]
    #[non_exhaustive]
    Corrupt {
        /// The partition that halts.
        partition: TopicPartition,
        /// The first offset that was not delivered.
        offset: Offset,
        /// What is wrong with the batch.
        cause: String,
    },
    /// Nothing says where to start, and the policy is [`Reset::Fail`](super::Reset::Fail). The partition halts until
    /// a seek.
    #[error("{partition} has no committed offset; seek, or set auto.offset.reset")]
    #[non_exhaustive]
    NoOffset {
        /// The partition that halts.
        partition: TopicPartition,
    },
    /// The log does not hold the offset, and the policy is [`Reset::Fail`](super::Reset::Fail). The partition halts
    /// until a seek.
    #[error("{partition} does not hold offset {offset}; seek, or set auto.offset.reset")]
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The partition that halts.
        partition: TopicPartition,
        /// The offset that was asked for.
        offset: Offset,
    },
    /// A new leader lacks records that were already read. Reading goes on from `diverged_at`; under
    /// [`Reset::Fail`](super::Reset::Fail) the partition halts with [`Self::OffsetOutOfRange`].
    #[error("{partition} was read up to offset {read_until}, but its new leader has lost all from {diverged_at}")]
    #[non_exhaustive]
    Truncated {
        /// The partition that lost records.
        partition: TopicPartition,
        /// The first offset whose record is gone or replaced.
        diverged_at: Offset,
        /// The offset that would have been read next.
        read_until: Offset,
    },
    /// A topic was deleted and made anew. The new one is read from its start; under
    /// [`Reset::Fail`](super::Reset::Fail) its partitions halt with [`Self::NoOffset`].
    #[error("the topic {topic:?} was deleted and created again")]
    #[non_exhaustive]
    TopicRecreated {
        /// The topic's name.
        topic: String,
    },
    /// Another consumer joined the group with this one's instance id. This consumer has stopped.
    #[error("another consumer has taken over the instance id {instance_id:?}")]
    #[non_exhaustive]
    Fenced {
        /// The value of `group.instance.id`.
        instance_id: String,
    },
}

/// Why offsets are not known to be committed. Their records may be delivered again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// Offsets are kept by a group, and this consumer has none.
    #[error("cannot commit without a group; set group.id")]
    NoGroup,
    /// A record was marked too late: its partition had been given up.
    #[error("{partition} was revoked before its offset was committed")]
    #[non_exhaustive]
    Revoked {
        /// One of the partitions concerned.
        partition: TopicPartition,
    },
    /// Marks were dropped, since their offsets now belong to other records or to none: a new leader lacks what was
    /// read, the topic was made anew, or the position was reset.
    #[error("the log of {partition} is no longer the one that was read, so its marks were dropped uncommitted")]
    #[non_exhaustive]
    Voided {
        /// One of the partitions concerned.
        partition: TopicPartition,
    },
    /// The coordinator refuses the commit.
    #[error("the commit failed: {0}")]
    Refused(RequestError),
    /// No attempt succeeded in time.
    #[error("the commit was not confirmed in time{}", because(.last_error))]
    #[non_exhaustive]
    TimedOut {
        /// The latest failure, if there was one.
        last_error: Option<RequestError>,
    },
    /// The consumer has stopped.
    #[error("the consumer has stopped")]
    Stopped,
}

/// Why a consumer cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Its settings do not fit together.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// An item of its subscription is malformed.
    #[error(transparent)]
    Subscription(#[from] SubscribeError),
    /// It was not built on a Tokio runtime, which it needs for its task.
    #[error("a consumer must be built inside a Tokio runtime")]
    NoRuntime,
}

/// Why a subscription or an assignment was not applied. The one before it stays.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    /// No topic can have this name.
    #[error("{name:?} is not a topic name: it takes 1 to 249 of a-z A-Z 0-9 . _ - (a pattern starts with ^)")]
    #[non_exhaustive]
    InvalidName {
        /// The name as it was given.
        name: String,
    },
    /// The item starts with `^` but is not a regular expression.
    #[error("{pattern:?} is not a regular expression: {cause}")]
    #[non_exhaustive]
    InvalidPattern {
        /// The pattern as it was given.
        pattern: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The consumer has stopped.
    #[error("the consumer has stopped")]
    Stopped,
}

/// The consumer does not own this partition, or is giving it up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{partition} is not assigned to this consumer")]
#[non_exhaustive]
pub struct NotAssigned {
    /// The partition that was named.
    pub partition: TopicPartition,
}

/// One record's key or value is not of the type asked for. Other records are not affected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot decode the {field} at offset {offset} of {partition}: {cause}")]
#[non_exhaustive]
pub struct DecodeError {
    /// The record's partition.
    pub partition: TopicPartition,
    /// The record's offset.
    pub offset: Offset,
    /// What the decoder said.
    pub cause: CodecError,
    pub(super) field: &'static str,
}
