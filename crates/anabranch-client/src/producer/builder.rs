//! The typed way to a producer's settings.

use std::time::Duration;

use anabranch_protocol::Compression;

use super::config::ProducerConfig;
use super::{Acks, BuildError, Partitioner, Producer, TransactionalProducer};
use crate::settings::{Configurable, capped};
use crate::{Client, SettingError};

impl Client {
    /// Starts on a producer, from the producer settings that this client was given.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder { client: self.clone(), config: self.defaults().producer.clone() }
    }
}

/// The settings of a [`Producer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    config: ProducerConfig,
}

impl ProducerBuilder {
    /// Who must have a record before it counts as delivered (`acks`, all).
    pub fn acks(mut self, acks: Acks) -> Self {
        self.config.acks = acks;
        self
    }

    /// Whether a retry can never write a record twice (`enable.idempotence`; on, unless fewer than all must acknowledge).
    pub fn idempotence(mut self, enabled: bool) -> Self {
        self.config.idempotence = Some(enabled);
        self
    }

    /// How batches are compressed (`compression.type`, not at all).
    pub fn compression(mut self, compression: Compression) -> Self {
        self.config.compression = compression;
        self
    }

    /// The level of gzip or zstd (`compression.level`, the codec's own default).
    pub fn compression_level(mut self, level: i32) -> Self {
        self.config.compression_level = Some(level);
        self
    }

    /// How keys map to partitions (`partitioner`, as in Java).
    pub fn partitioner(mut self, partitioner: Partitioner) -> Self {
        self.config.partitioner = partitioner;
        self
    }

    /// How long a batch that is not full waits for more records (`linger.ms`, 5 ms).
    pub fn linger(mut self, linger: Duration) -> Self {
        self.config.linger = capped(linger);
        self
    }

    /// The size, before compression, at which a batch is full (`batch.size`, 1,000,000).
    pub fn batch_bytes_max(mut self, bytes: usize) -> Self {
        self.config.batch_bytes_max = bytes;
        self
    }

    /// The limit on the batches of one request, and so on one record (`max.request.size`, 1 MiB).
    pub fn request_bytes_max(mut self, bytes: usize) -> Self {
        self.config.request_bytes_max = bytes.min(i32::MAX as usize);
        self
    }

    /// The memory for batches, at which [`Producer::send`] waits (`buffer.memory`, 32 MiB).
    pub fn memory_bytes_max(mut self, bytes: usize) -> Self {
        self.config.memory_bytes_max = bytes;
        self
    }

    /// How long [`Producer::send`] may wait for memory or for its topic (`max.block.ms`, 60 s).
    pub fn send_wait_max(mut self, wait: Duration) -> Self {
        self.config.send_wait_max = capped(wait);
        self
    }

    /// How long after it is taken a record may go unacknowledged, retries included (`delivery.timeout.ms`, 120 s).
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.config.delivery_timeout = capped(timeout);
        self
    }

    /// Whether a broker that creates topics on demand may do so for this producer (`allow.auto.create.topics`, yes).
    pub fn create_topics(mut self, allowed: bool) -> Self {
        self.config.create_topics = allowed;
        self
    }

    /// The name under which a [transactional](Self::build_transactional) producer fences its earlier runs
    /// (`transactional.id`). Producers that run side by side need one each.
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.config.transactional_id = Some(id.into());
        self
    }

    /// How long after its first write the coordinator aborts a transaction (`transaction.timeout.ms`, 60 s).
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.config.transaction_timeout = capped(timeout);
        self
    }

    /// Applies a producer setting under its usual Kafka name.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, SettingError> {
        self.config.set(key, value).map(|()| self)
    }

    /// Makes the producer on the current Tokio runtime. It does not touch the network before its first record.
    pub fn build(self) -> Result<Producer, BuildError> {
        if self.config.transactional_id.is_some() {
            return Err(
                SettingError::conflict("transactional.id is set, but this producer makes no transactions").into()
            );
        }
        self.start()
    }

    /// Makes a producer of transactions. It sets about taking over its id at once, in the background.
    pub fn build_transactional(self) -> Result<TransactionalProducer, BuildError> {
        if self.config.transactional_id.is_none() {
            return Err(SettingError::conflict("a transactional producer needs a transactional.id").into());
        }
        Ok(TransactionalProducer { producer: self.start()? })
    }

    fn start(self) -> Result<Producer, BuildError> {
        self.config.check()?;
        tokio::runtime::Handle::try_current().map_err(|_| BuildError::NoRuntime)?;
        Ok(Producer::start(self.client, self.config))
    }
}
