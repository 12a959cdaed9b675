//! A producer's settings, and the checks that they fit together.

use std::time::Duration;

use anabranch_protocol::Compression;

use super::Partitioner;
use crate::config::timeout;
use crate::settings::{Configurable, Expected, Setting, SettingError, assign, boolean, choice, millis, number};

/// A broker recognises a retry only among a producer's last five batches in a partition.
pub(super) const BATCHES_REMEMBERED: usize = 5;
pub(super) const REQUESTS_IN_FLIGHT_MAX: usize = 64;
const BYTES_MAX: usize = i32::MAX as usize;
const ID_BYTES_MAX: usize = i16::MAX as usize;

/// Who must have a record before it counts as delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// All replicas that are in sync.
    #[default]
    All = -1,
    /// The leader alone. A change of leader can lose the record.
    Leader = 1,
    /// Nobody: writing to the socket is enough, and the broker's errors are never seen.
    None = 0,
}

#[derive(Clone, Debug)]
pub(crate) struct ProducerConfig {
    pub(super) acks: Acks,
    /// Unless it is set, it follows from the other settings.
    pub(super) idempotence: Option<bool>,
    pub(super) compression: Compression,
    pub(super) compression_level: Option<i32>,
    pub(super) partitioner: Partitioner,
    pub(super) linger: Duration,
    pub(super) batch_bytes_max: usize,
    pub(super) request_bytes_max: usize,
    pub(super) memory_bytes_max: usize,
    pub(super) requests_in_flight_max: usize,
    pub(super) retries_max: u32,
    pub(super) send_wait_max: Duration,
    pub(super) delivery_timeout: Duration,
    pub(super) missing_topic_wait_max: Duration,
    pub(super) create_topics: bool,
    pub(super) transactional_id: Option<String>,
    pub(super) transaction_timeout: Duration,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            compression: Compression::None,
            compression_level: None,
            partitioner: Partitioner::murmur2(),
            linger: Duration::from_millis(5),
            batch_bytes_max: 1_000_000,
            request_bytes_max: 1 << 20,
            memory_bytes_max: 32 << 20,
            requests_in_flight_max: BATCHES_REMEMBERED,
            retries_max: u32::MAX,
            send_wait_max: Duration::from_secs(60),
            delivery_timeout: Duration::from_secs(120),
            missing_topic_wait_max: Duration::from_secs(30),
            create_topics: true,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

impl ProducerConfig {
    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    /// The largest batch of one record.
    pub(super) fn record_bytes_max(&self) -> usize {
        self.request_bytes_max.min(self.memory_bytes_max)
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        let level_fits = |level: i32| match self.compression {
            Compression::Gzip => (0..=9).contains(&level),
            Compression::Zstd => (-131_072..=22).contains(&level),
            _ => false,
        };
        Err(SettingError::conflict(if self.is_idempotent() && self.acks != Acks::All {
            "enable.idempotence needs acks=all"
        } else if self.transactional_id.is_some() && !self.is_idempotent() {
            "transactional.id needs enable.idempotence and acks=all"
        } else if self.transactional_id.as_ref().is_some_and(|id| !(1..=ID_BYTES_MAX).contains(&id.len())) {
            "transactional.id must have 1 to 32767 bytes"
        } else if self.delivery_timeout <= self.linger {
            "delivery.timeout.ms must be longer than linger.ms"
        } else if !self.compression_level.is_none_or(level_fits) {
            "compression.level is for gzip (0 to 9) and zstd (up to 22) alone"
        } else {
            return Ok(());
        }))
    }

    fn set_acks(&mut self, value: &str) -> Result<(), Expected> {
        let choices = [("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];
        assign(&mut self.acks, choice(value, &choices))
    }

    fn set_compression(&mut self, value: &str) -> Result<(), Expected> {
        let choices: Vec<_> = Compression::ALL.iter().map(|codec| (codec.name(), *codec)).collect();
        assign(&mut self.compression, choice(value, &choices))
    }

    fn set_in_flight(&mut self, value: &str) -> Result<(), Expected> {
        assign(&mut self.requests_in_flight_max, number(value, 1..=REQUESTS_IN_FLIGHT_MAX))
    }
}

impl Configurable for ProducerConfig {
    const OWNER: &'static str = "producer";
    const SETTINGS: &'static [Setting<Self>] = &[
        Setting("acks", Self::set_acks),
        Setting("request.required.acks", Self::set_acks),
        Setting("enable.idempotence", |c, v| assign(&mut c.idempotence, boolean(v).map(Some))),
        Setting("compression.type", Self::set_compression),
        Setting("compression.codec", Self::set_compression),
        Setting("compression.level", |c, v| assign(&mut c.compression_level, number(v, -131_072..=22).map(Some))),
        Setting("partitioner", |c, v| {
            let choices = [("murmur2_random", Partitioner::murmur2()), ("consistent_random", Partitioner::crc32())];
            assign(&mut c.partitioner, choice(v, &choices))
        }),
        Setting("linger.ms", |c, v| assign(&mut c.linger, millis(v))),
        Setting("queue.buffering.max.ms", |c, v| assign(&mut c.linger, millis(v))),
        Setting("batch.size", |c, v| assign(&mut c.batch_bytes_max, number(v, 0..=BYTES_MAX))),
        Setting("max.request.size", |c, v| assign(&mut c.request_bytes_max, number(v, 1..=BYTES_MAX))),
        Setting("message.max.bytes", |c, v| assign(&mut c.request_bytes_max, number(v, 1..=BYTES_MAX))),
        Setting("buffer.memory", |c, v| assign(&mut c.memory_bytes_max, number(v, 1..=isize::MAX as usize))),
        Setting("queue.buffering.max.kbytes", |c, v| {
            assign(&mut c.memory_bytes_max, number(v, 1..=BYTES_MAX).map(|kib| kib.saturating_mul(1024)))
        }),
        Setting("max.in.flight.requests.per.connection", Self::set_in_flight),
        Setting("max.in.flight", Self::set_in_flight),
        Setting("retries", |c, v| assign(&mut c.retries_max, number(v, 0..=u32::MAX))),
        Setting("max.block.ms", |c, v| assign(&mut c.send_wait_max, millis(v))),
        Setting("delivery.timeout.ms", |c, v| assign(&mut c.delivery_timeout, timeout(v))),
        Setting("message.timeout.ms", |c, v| assign(&mut c.delivery_timeout, timeout(v))),
        Setting("topic.metadata.propagation.max.ms", |c, v| assign(&mut c.missing_topic_wait_max, millis(v))),
        Setting("allow.auto.create.topics", |c, v| assign(&mut c.create_topics, boolean(v))),
        Setting("transactional.id", |c, v| assign(&mut c.transactional_id, Ok((!v.is_empty()).then(|| v.to_owned())))),
        Setting("transaction.timeout.ms", |c, v| assign(&mut c.transaction_timeout, timeout(v))),
    ];
}
