//! The settings of a topic: every one that Kafka knows, and `write.caching`.
//!
//! **Invariant:** a value that Kafka accepts for a topic is accepted here, and one that it refuses is refused.

use std::collections::BTreeMap;

use super::Settings;
use super::table::{Key, table};
use super::value::{Expected, Kind, Or, Rule, Value, list_items, words};

table! {
    /// What a topic's own settings and the broker's defaults come to. A limit of -1 means none.
    #[derive(Clone, Debug, PartialEq)]
    struct TopicSettings {}
    fields {
        /// `delete` applies the retention limits, and `compact` keeps only the last record of each key. With neither,
        /// every record stays.
        cleanup_policy: CleanupPolicy = "cleanup.policy", CleanupPolicy { delete: true, compact: false }, ..,
            inherits(&["log.cleanup.policy"]);
        /// How long a record is kept, by its timestamp; -1 for ever.
        retention_ms: i64 = "retention.ms", 604_800_000, -1..,
            inherits(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"]);
        /// How many bytes a partition keeps before its oldest batches go; -1 for no limit.
        retention_bytes: i64 = "retention.bytes", -1, .., inherits(&["log.retention.bytes"]);
        /// The largest batch that a producer may send, as compressed.
        max_message_bytes: usize = "max.message.bytes", 1_048_588, .., inherits(&["message.max.bytes"]);
        /// The largest record that a compressed batch may hold, as decompressed.
        max_decompressed_message_bytes: usize = "max.decompressed.message.bytes", 2_147_483_639, 1..=2_147_483_639,
            inherits(&["max.decompressed.message.bytes"]);
        /// Whose clock stamps a record: the producer's (`CreateTime`) or the broker's (`LogAppendTime`).
        message_timestamp_type: TimestampType = "message.timestamp.type", TimestampType::CreateTime, ..,
            inherits(&["log.message.timestamp.type"]);
        /// How far behind the broker's clock a producer's timestamp may be.
        message_timestamp_before_max_ms: i64 = "message.timestamp.before.max.ms", i64::MAX, 0..,
            inherits(&["log.message.timestamp.before.max.ms"]);
        /// How far ahead of the broker's clock a producer's timestamp may be.
        message_timestamp_after_max_ms: i64 = "message.timestamp.after.max.ms", 3_600_000, 0..,
            inherits(&["log.message.timestamp.after.max.ms"]);
        /// The codec in which batches are stored; `producer` keeps them as they come.
        compression_type: CompressionType = "compression.type", CompressionType::Producer, ..,
            inherits(&["compression.type"]);
        /// The level at which the broker compresses with gzip; -1 for the codec's own choice.
        compression_gzip_level: i32 = "compression.gzip.level", -1, Or(-1, 1..=9),
            inherits(&["compression.gzip.level"]);
        /// The level at which the broker compresses with zstd.
        compression_zstd_level: i32 = "compression.zstd.level", 3, -131_072..=22, inherits(&["compression.zstd.level"]);
        /// A write with `acks=all` needs this many replicas, and is refused while fewer are in sync. It counts as no less
        /// than a majority, and no more than there are copies.
        min_insync_replicas: usize = "min.insync.replicas", 1, 1.., inherits(&["min.insync.replicas"]);
        /// Acknowledge a write once it is in the page cache, without waiting for the disk. A transaction's writes still
        /// wait.
        write_caching: bool = "write.caching", false, .., inherits(&["write.caching.default"]);
        /// With `write.caching`, sync after this many records. Without it, every write is synced.
        flush_messages: i64 = "flush.messages", i64::MAX, 1.., inherits(&["log.flush.interval.messages"]);
        /// With `write.caching`, sync a record within this time. Without it, every write is synced.
        flush_ms: i64 = "flush.ms", i64::MAX, 0..,
            inherits(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"]);
        /// A partition's new records become eligible for compaction once the first of them is this old. Retention does
        /// not wait for it.
        segment_ms: i64 = "segment.ms", 604_800_000, 1.., inherits(&["log.roll.ms", "log.roll.hours"]);
        /// The same, once they come to this size. A larger batch is refused.
        segment_bytes: usize = "segment.bytes", 1_073_741_824, 1_048_576.., inherits(&["log.segment.bytes"]);
        /// How long a record is safe from compaction.
        min_compaction_lag_ms: i64 = "min.compaction.lag.ms", 0, 0..,
            inherits(&["log.cleaner.min.compaction.lag.ms"]);
        /// How long a record may wait for compaction.
        max_compaction_lag_ms: i64 = "max.compaction.lag.ms", i64::MAX, 1..,
            inherits(&["log.cleaner.max.compaction.lag.ms"]);
        /// How long a tombstone stays after it is first compacted.
        delete_retention_ms: i64 = "delete.retention.ms", 86_400_000, 0..,
            inherits(&["log.cleaner.delete.retention.ms"]);
        /// The share of a partition that must be uncompacted before compaction starts.
        min_cleanable_dirty_ratio: f64 = "min.cleanable.dirty.ratio", 0.5, 0.0..=1.0,
            inherits(&["log.cleaner.min.cleanable.ratio"]);
        /// Refuse producers' records, but let open transactions end. A shadow link that promotes its copy sets it.
        read_only: bool = "anabranch.read.only", false, .., hidden();
    }
    no fields {
        /// The broker's lz4 has one level.
        i32 = "compression.lz4.level", 9, 1..=17, inherits(&["compression.lz4.level"]), meaningless();
        /// Partitions share their files, so none has segments of its own to stagger.
        i64 = "segment.jitter.ms", 0, 0.., inherits(&["log.roll.jitter.ms", "log.roll.jitter.hours"]), meaningless();
        /// Partitions share their files, whose size is `lane.segment.bytes`.
        Option<i32> = "internal.segment.bytes", None, .., meaningless(), hidden();
        /// An index takes the room that it needs.
        i32 = "segment.index.bytes", 10_485_760, 4.., inherits(&["log.index.size.max.bytes"]), meaningless();
        /// Every batch is indexed.
        i32 = "index.interval.bytes", 4096, 0.., inherits(&["log.index.interval.bytes"]), meaningless();
        /// Space is set aside for writes that are synced, and for no others.
        bool = "preallocate", false, .., inherits(&["log.preallocate"]), meaningless();
        /// A file goes as soon as nothing in it is needed.
        i64 = "file.delete.delay.ms", 60_000, 0.., inherits(&["log.segment.delete.delay.ms"]), meaningless();
        /// Raft never elects a replica that lacks acknowledged records.
        bool = "unclean.leader.election.enable", false, ..,
            inherits(&["unclean.leader.election.enable"]), meaningless();
        /// The rates bind every replica that is behind, as if this were `*`.
        Vec<String> = "leader.replication.throttled.replicas", Vec::new(), ReplicaList, meaningless();
        /// The rates bind every replica that is behind, as if this were `*`.
        Vec<String> = "follower.replication.throttled.replicas", Vec::new(), ReplicaList, meaningless();
        /// There is no tiered storage, so `true` is refused, as by a Kafka that has it switched off.
        bool = "remote.storage.enable", false, NoTieredStorage, meaningless();
        /// There is no tiered storage.
        bool = "remote.log.copy.disable", false, .., meaningless();
        /// There is no tiered storage.
        bool = "remote.log.delete.on.disable", false, .., meaningless();
        /// There is no tiered storage.
        i64 = "remote.copy.lag.bytes", -1, -1.., inherits(&["log.remote.copy.lag.bytes"]), meaningless();
        /// There is no tiered storage.
        i64 = "remote.copy.lag.ms", 0, -1.., inherits(&["log.remote.copy.lag.ms"]), meaningless();
        /// There is no tiered storage.
        i64 = "local.retention.bytes", -2, -2.., inherits(&["log.local.retention.bytes"]), meaningless();
        /// There is no tiered storage.
        i64 = "local.retention.ms", -2, -2.., inherits(&["log.local.retention.ms"]), meaningless();
        /// There are no share groups.
        bool = "errors.deadletterqueue.group.enable", false, .., meaningless();
    }
}

impl TopicSettings {
    /// The settings of a topic whose own are `overrides`.
    pub(crate) fn resolve(settings: &Settings, overrides: &BTreeMap<String, String>) -> Self {
        settings.topic_defaults.clone().with(overrides.iter())
    }

    pub(super) fn with(mut self, values: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        values.for_each(|(name, text)| self.apply(name.as_ref(), text.as_ref()));
        self
    }

    pub(super) fn key(name: &str) -> Option<&'static Key> {
        Self::KEYS.iter().find(|key| key.name == name)
    }

    /// Says which settings contradict each other, if any do.
    pub(super) fn conflict(&self) -> Option<String> {
        let (min, max) = (self.min_compaction_lag_ms, self.max_compaction_lag_ms);
        (min > max).then(|| format!("min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max})"))
    }
}

words! {
    /// Whose clock stamps a record.
    TimestampType { CreateTime = "CreateTime", LogAppendTime = "LogAppendTime" }
}

words! {
    /// The codec in which a topic stores its batches.
    CompressionType {
        Producer = "producer", Uncompressed = "uncompressed", Gzip = "gzip", Snappy = "snappy", Lz4 = "lz4",
        Zstd = "zstd"
    }
}

words! {
    /// Which replica a consumer reads from.
    ReplicaSelector { RackAware = "org.apache.kafka.common.replica.RackAwareReplicaSelector", Leader = "leader" }
}

/// How old records leave a topic. With neither flag they stay for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CleanupPolicy {
    pub(crate) delete: bool,
    pub(crate) compact: bool,
}

impl Value for CleanupPolicy {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        list_items(text).try_fold(Self { delete: false, compact: false }, |policy, item| match item {
            "delete" => Ok(Self { delete: true, ..policy }),
            "compact" => Ok(Self { compact: true, ..policy }),
            _ => Err("a list of delete and compact".into()),
        })
    }

    fn show(&self) -> Option<String> {
        let words = [self.compact.then_some("compact"), self.delete.then_some("delete")];
        Some(words.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

struct ReplicaList;

impl Rule<Vec<String>> for ReplicaList {
    fn check(&self, items: &Vec<String>) -> Result<(), Expected> {
        let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let pair = |item: &String| item.is_empty() || item.split_once(':').is_some_and(|(a, b)| digits(a) && digits(b));
        if items == &["*"] || items.iter().all(pair) { Ok(()) } else { Err("* or a list of partition:broker".into()) }
    }
}

struct NoTieredStorage;

impl Rule<bool> for NoTieredStorage {
    fn check(&self, enabled: &bool) -> Result<(), Expected> {
        if *enabled { Err("false, since this broker has no tiered storage".into()) } else { Ok(()) }
    }
}
