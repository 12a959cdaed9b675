//! Serves consumers: which batches a fetch gets, how long it waits for them, and what its session remembers.

mod load;
mod plan;
mod session;

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset, TopicId};
use tokio::sync::Semaphore;

pub(crate) use self::load::{Content, load};
pub(crate) use self::plan::{Limits, Planned, Slice, plan};
pub(crate) use self::session::{SessionRequest, Sessions};
use crate::metadata::{Image, Topic};

/// The memory of all batches that are gathered for responses. Past it they get small, but none waits.
const RESPONSES_BYTES_MAX: usize = 256 << 20;

/// What the fetches of one node share.
pub(crate) struct Fetches {
    pub(crate) sessions: Sessions,
    memory: Arc<Semaphore>,
}

impl Fetches {
    pub(crate) fn new(sessions_max: usize) -> Self {
        Self { sessions: Sessions::new(sessions_max), memory: Arc::new(Semaphore::new(RESPONSES_BYTES_MAX)) }
    }
}

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

impl TopicRef {
    pub(crate) fn find<'a>(&self, image: &'a Image) -> Result<&'a Arc<Topic>, ErrorCode> {
        match self {
            Self::Name(name) => image.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Self::Id(id) => image.topic_by_id(*id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
        }
    }
}

/// What a consumer wants of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    pub(crate) topic: TopicRef,
    pub(crate) index: i32,
    pub(crate) offset: Offset,
    pub(crate) bytes_max: usize,
    /// The leader's epoch, as the consumer believes it to be.
    pub(crate) leader_epoch: LeaderEpoch,
    /// The epoch of the last record that the consumer has, if it wants to be told of a divergence.
    pub(crate) last_fetched_epoch: LeaderEpoch,
}
