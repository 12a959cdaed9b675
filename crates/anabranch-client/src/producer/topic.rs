//! What the producer knows of one topic, and which partition a record goes to.
//!
//! **Invariant:** a partition's queue is never dropped. A new one would number its batches from 0 again, and the broker
//! would take them for retries and acknowledge them unwritten.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::{ErrorCode, TopicId};

use super::batch::Ledger;
use super::config::ProducerConfig;
use super::queue::Queue;
use super::record::Encoded;
use super::{DeliveryCause, SendError};
use crate::cluster::TopicMetadata;
use crate::partition::{TOPIC_NAME_BYTES_MAX, is_topic_name};
use crate::{RequestError, TopicPartition};

/// How much goes to one partition before records without a key move on, unless batches are smaller.
const STICKY_BYTES_MAX: usize = 64 << 10;
/// A topic that has had no record for this long is left out of metadata requests until it has another.
const IDLE_MAX: Duration = Duration::from_secs(300);

/// Refuses a name that no topic can have. One that is too long to encode would spoil every metadata request.
pub(super) fn check_name(name: &str) -> Result<(), SendError> {
    if is_topic_name(name) {
        return Ok(());
    }
    let rule =
        format!("a name has 1 to {TOPIC_NAME_BYTES_MAX} ASCII letters, digits, '.', '_' and '-', and is not . or ..");
    let cause = RequestError::Refused { code: ErrorCode::INVALID_TOPIC_EXCEPTION, message: Some(rule) };
    Err(SendError::TopicUnavailable { topic: name.to_owned(), cause })
}

pub(super) struct Topic {
    pub(super) name: Arc<str>,
    pub(super) queues: Vec<Queue>,
    pub(super) last_used: Instant,
    /// Why there is no usable answer about it.
    pub(super) error: Option<RequestError>,
    /// How many of the queues take records. With none, sends wait for metadata.
    partitions: i32,
    id: Option<TopicId>,
    /// The last metadata request that settled the matter: with partitions, or with an error that waiting will not cure.
    decided_round: u64,
    missing_since: Option<Instant>,
    sticky: usize,
    sticky_bytes_left: usize,
}

impl Topic {
    pub(super) fn new(name: Arc<str>, now: Instant) -> Self {
        Self {
            name,
            queues: Vec::new(),
            last_used: now,
            error: None,
            partitions: 0,
            id: None,
            decided_round: 0,
            missing_since: None,
            sticky: fastrand::u16(..).into(),
            sticky_bytes_left: 0,
        }
    }

    /// The record's partition, or `None` if only metadata from after `round` can tell.
    #[inline]
    pub(super) fn route(
        &mut self,
        record: &Encoded,
        bytes: usize,
        round: u64,
        config: &ProducerConfig,
    ) -> Result<Option<usize>, SendError> {
        let is_fresh = self.decided_round > round;
        let partitions = self.partitions;
        if partitions == 0 {
            return if is_fresh { self.unavailable().map_or(Ok(None), Err) } else { Ok(None) };
        }
        match record.partition.or_else(|| config.partitioner.choose(&self.name, record.key.as_deref(), partitions)) {
            None => Ok(Some(self.stick(bytes, config))),
            Some(partition) if (0..partitions).contains(&partition) => Ok(Some(partition as usize)),
            Some(0..) if !is_fresh => Ok(None),
            Some(partition) => Err(SendError::NoSuchPartition { topic: self.name.to_string(), partition, partitions }),
        }
    }

    pub(super) fn unavailable(&self) -> Option<SendError> {
        let cause = self.error.clone().filter(|_| self.partitions == 0)?;
        Some(SendError::TopicUnavailable { topic: self.name.to_string(), cause })
    }

    #[inline]
    fn stick(&mut self, bytes: usize, config: &ProducerConfig) -> usize {
        let partitions = self.partitions as usize;
        if self.sticky_bytes_left == 0 || self.sticky >= partitions {
            let next = |step| (self.sticky + step) % partitions;
            let is_healthy = |queue: &Queue| queue.leader.is_some() && (queue.is_empty() || queue.last_error.is_none());
            self.sticky = (1..=partitions).map(next).find(|index| is_healthy(&self.queues[*index])).unwrap_or(next(1));
            self.sticky_bytes_left = config.batch_bytes_max.min(STICKY_BYTES_MAX);
        }
        self.sticky_bytes_left = self.sticky_bytes_left.saturating_sub(bytes);
        self.sticky
    }

    /// Whether metadata requests should name it. One that they do not name has to be looked up before its next record.
    pub(super) fn stays_watched(&mut self, now: Instant) -> bool {
        let is_idle = now >= self.last_used + IDLE_MAX && self.queues.iter().all(Queue::is_empty);
        if is_idle {
            (self.partitions, self.error, self.missing_since) = (0, None, None);
        }
        !is_idle
    }

    /// Takes in a failure to get any metadata.
    pub(super) fn handle_failure(&mut self, error: &RequestError, round: u64) {
        if self.partitions == 0 {
            self.error = Some(error.clone());
            self.decided_round = if error.is_retriable() { 0 } else { round };
        }
    }

    pub(super) fn handle_metadata(
        &mut self,
        metadata: Option<&TopicMetadata>,
        round: u64,
        now: Instant,
        config: &ProducerConfig,
        ledger: &mut Ledger,
    ) {
        let code = match metadata {
            Some(TopicMetadata { error: Some(code), .. }) => *code,
            Some(metadata) if !metadata.partitions.is_empty() => return self.adopt(metadata, round, config, ledger),
            _ => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        // A topic that was just created is missing for a moment on some brokers.
        let is_gone = code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            && now >= *self.missing_since.get_or_insert(now) + config.missing_topic_wait_max;
        let error = RequestError::refused(code);
        self.queues.iter_mut().for_each(|queue| queue.set_leader(None));
        if is_gone || !code.is_retriable() {
            (self.partitions, self.decided_round) = (0, round);
            let cause = DeliveryCause::Request(error.clone());
            self.queues.iter_mut().for_each(|queue| queue.fail(None, &cause, ledger));
        }
        self.error = Some(error);
    }

    fn adopt(&mut self, metadata: &TopicMetadata, round: u64, config: &ProducerConfig, ledger: &mut Ledger) {
        let count = i32::try_from(metadata.partitions.len()).unwrap_or(i32::MAX);
        let is_same = self.missing_since.is_none() && self.id == metadata.id;
        // A topic never loses partitions, so fewer come from a broker that lags, or from a new topic of this name.
        self.partitions = if is_same { self.partitions.max(count) } else { count };
        for index in self.queues.len() as i32..count {
            self.queues.push(Queue::new(TopicPartition::new(self.name.clone(), index), config));
        }
        if !is_same {
            self.queues.iter_mut().for_each(|queue| queue.set_leader(None));
        }
        // Without an id, a lower epoch may be that of a new topic.
        if !is_same || metadata.id.is_none() {
            self.queues.iter_mut().for_each(|queue| queue.leader_epoch = None);
        }
        for partition in &metadata.partitions {
            if let Some(queue) = self.queues.get_mut(partition.index as usize)
                && (partition.leader_epoch.is_none() || partition.leader_epoch >= queue.leader_epoch)
            {
                queue.leader_epoch = partition.leader_epoch;
                queue.set_leader(partition.leader);
            }
        }
        let cause = DeliveryCause::Request(RequestError::refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        self.queues.iter_mut().skip(self.partitions as usize).for_each(|queue| queue.fail(None, &cause, ledger));
        (self.id, self.error, self.missing_since, self.decided_round) = (metadata.id, None, None, round);
    }
}
