//! A consumer's settings, their defaults and their usual names.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Assignor;
use crate::settings::{Configurable, Expected, Setting, assign, boolean, choice, millis, number};
use crate::{Offset, SettingError, TopicPartition};

/// The least memory limit. Below it, a fetch would be smaller than its own headers.
pub(super) const MEMORY_BYTES_MIN: usize = 64 << 10;
const WIRE_BYTES_MAX: usize = i32::MAX as usize;
const CLASSIC_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Start,
    /// Just past the newest record that may be read, at the moment when this is looked up.
    End,
    /// This offset.
    Offset(Offset),
    /// The first record stamped at or after this time, in milliseconds since 1970; the end if there is none.
    Time(i64),
}

/// Where to go when a partition has no committed offset, or no longer holds the offset to read (`auto.offset.reset`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// To the start. Unlike in Kafka's clients this is the default, since it never skips a record.
    #[default]
    Earliest,
    /// To the end. A rebalance before a partition's first commit then skips what came meanwhile.
    Latest,
    /// To the records of this long ago.
    Ago(Duration),
    /// Nowhere: the partition yields an error and halts until a seek.
    Fail,
}

/// Which records of transactions are read (`isolation.level`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// All, as soon as they are written.
    #[default]
    ReadUncommitted = 0,
    /// Those of committed transactions only. An open transaction holds back all that follows it.
    ReadCommitted = 1,
}

/// How a partition is given up. Either way delivery stops at once, and what is marked by then is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revocation {
    /// Without waiting. The next owner may start while this one still works on the records in its hands.
    Eager,
    /// Once the records in the application's hands are marked or dropped, or this long has passed.
    Graceful(Duration),
}

/// How a group shares out its partitions (`group.protocol`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One of the members assigns them, in rounds that all members join.
    #[default]
    Classic,
    /// The coordinator assigns them, and only those that move are disturbed (KIP-848). It needs Kafka 4.0.
    Consumer,
}

#[derive(Clone, Debug)]
pub(crate) struct ConsumerConfig {
    pub(super) group: Option<String>,
    pub(super) instance_id: Option<String>,
    pub(super) protocol: GroupProtocol,
    pub(super) assignors: Option<Vec<Assignor>>,
    pub(super) remote_assignor: Option<String>,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Option<Duration>,
    pub(super) rebalance_timeout: Duration,
    pub(super) revocation: Revocation,
    pub(super) close_timeout: Duration,

    pub(super) auto_commit: bool,
    pub(super) commit_interval: Duration,
    pub(super) commit_after: Option<u64>,

    pub(super) reset: Reset,
    pub(super) start: Option<Position>,
    pub(super) starts: BTreeMap<TopicPartition, Position>,
    pub(super) stop: Option<Position>,
    pub(super) isolation: Isolation,
    pub(super) creates_topics: bool,
    pub(super) reports_ends: bool,
    pub(super) checks_crcs: bool,

    pub(super) rack: Option<String>,
    pub(super) fetch_wait_max: Duration,
    pub(super) fetch_bytes_min: usize,
    pub(super) fetch_bytes_max: usize,
    pub(super) partition_fetch_bytes_max: usize,
    pub(super) queue_bytes_max: usize,
    pub(super) memory_bytes_max: usize,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            group: None,
            instance_id: None,
            protocol: GroupProtocol::default(),
            assignors: None,
            remote_assignor: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: None,
            rebalance_timeout: Duration::from_secs(300),
            revocation: Revocation::Graceful(Duration::from_secs(10)),
            close_timeout: Duration::from_secs(30),
            auto_commit: false,
            commit_interval: Duration::from_secs(5),
            commit_after: None,
            reset: Reset::default(),
            start: None,
            starts: BTreeMap::new(),
            stop: None,
            isolation: Isolation::default(),
            creates_topics: false,
            reports_ends: false,
            checks_crcs: true,
            rack: None,
            fetch_wait_max: Duration::from_millis(500),
            fetch_bytes_min: 1,
            fetch_bytes_max: 8 << 20,
            partition_fetch_bytes_max: 1 << 20,
            queue_bytes_max: 2 << 20,
            memory_bytes_max: 64 << 20,
        }
    }
}

impl Configurable for ConsumerConfig {
    const OWNER: &'static str = "consumer";
    const SETTINGS: &'static [Setting<Self>] = &[
        Setting("group.id", |c, v| assign(&mut c.group, Ok(text(v)))),
        Setting("group.instance.id", |c, v| assign(&mut c.instance_id, Ok(text(v)))),
        Setting("group.protocol", |c, v| assign(&mut c.protocol, choice(v, PROTOCOLS))),
        Setting("group.remote.assignor", |c, v| assign(&mut c.remote_assignor, Ok(text(v.trim())))),
        Setting("partition.assignment.strategy", |c, v| assign(&mut c.assignors, assignors(v).map(Some))),
        Setting("session.timeout.ms", |c, v| assign(&mut c.session_timeout, millis(v))),
        Setting("heartbeat.interval.ms", |c, v| assign(&mut c.heartbeat_interval, millis(v).map(Some))),
        Setting("max.poll.interval.ms", |c, v| assign(&mut c.rebalance_timeout, millis(v))),
        Setting("revocation.grace.ms", |c, v| assign(&mut c.revocation, millis(v).map(revocation))),
        Setting("close.timeout.ms", |c, v| assign(&mut c.close_timeout, millis(v))),
        Setting("enable.auto.commit", |c, v| assign(&mut c.auto_commit, boolean(v))),
        Setting("auto.commit.interval.ms", |c, v| assign(&mut c.commit_interval, millis(v))),
        Setting("auto.commit.records", |c, v| assign(&mut c.commit_after, number(v, 1..=u32::MAX.into()).map(Some))),
        Setting("auto.offset.reset", |c, v| assign(&mut c.reset, reset(v))),
        Setting("isolation.level", |c, v| assign(&mut c.isolation, choice(v, ISOLATIONS))),
        Setting("allow.auto.create.topics", |c, v| assign(&mut c.creates_topics, boolean(v))),
        Setting("enable.partition.eof", |c, v| assign(&mut c.reports_ends, boolean(v))),
        Setting("check.crcs", |c, v| assign(&mut c.checks_crcs, boolean(v))),
        Setting("client.rack", |c, v| assign(&mut c.rack, Ok(text(v)))),
        Setting("fetch.max.wait.ms", |c, v| assign(&mut c.fetch_wait_max, millis(v))),
        Setting("fetch.wait.max.ms", |c, v| assign(&mut c.fetch_wait_max, millis(v))),
        Setting("fetch.min.bytes", |c, v| assign(&mut c.fetch_bytes_min, bytes(v))),
        Setting("fetch.max.bytes", |c, v| assign(&mut c.fetch_bytes_max, bytes(v))),
        Setting("max.partition.fetch.bytes", |c, v| assign(&mut c.partition_fetch_bytes_max, bytes(v))),
        Setting("partition.queue.bytes", |c, v| assign(&mut c.queue_bytes_max, bytes(v))),
        Setting("consumer.memory.bytes", |c, v| {
            assign(&mut c.memory_bytes_max, number(v, MEMORY_BYTES_MIN..=usize::MAX))
        }),
        Setting("queued.max.messages.kbytes", |c, v| {
            assign(
                &mut c.memory_bytes_max,
                number(v, MEMORY_BYTES_MIN >> 10..=WIRE_BYTES_MAX >> 10).map(|kib| kib << 10),
            )
        }),
    ];
}

const PROTOCOLS: &[(&str, GroupProtocol)] =
    &[("classic", GroupProtocol::Classic), ("consumer", GroupProtocol::Consumer)];
const ISOLATIONS: &[(&str, Isolation)] =
    &[("read_uncommitted", Isolation::ReadUncommitted), ("read_committed", Isolation::ReadCommitted)];

fn text(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}

fn bytes(value: &str) -> Result<usize, Expected> {
    number(value, 1..=WIRE_BYTES_MAX)
}

fn revocation(grace: Duration) -> Revocation {
    if grace.is_zero() { Revocation::Eager } else { Revocation::Graceful(grace) }
}

/// Takes librdkafka's names and Java's class names.
fn assignors(value: &str) -> Result<Vec<Assignor>, Expected> {
    let assignor = |name: &str| match name.trim().trim_start_matches("org.apache.kafka.clients.consumer.") {
        "RangeAssignor" => Ok(Assignor::Range),
        "RoundRobinAssignor" => Ok(Assignor::RoundRobin),
        "CooperativeStickyAssignor" => Ok(Assignor::CooperativeSticky),
        name => choice(
            name,
            &[Assignor::Range, Assignor::RoundRobin, Assignor::CooperativeSticky].map(|it| (it.name(), it)),
        ),
    };
    value.split(',').map(assignor).collect()
}

fn reset(value: &str) -> Result<Reset, Expected> {
    let value = value.trim().to_ascii_lowercase();
    let reset = match value.as_str() {
        "earliest" | "smallest" | "beginning" => Some(Reset::Earliest),
        "latest" | "largest" | "end" => Some(Reset::Latest),
        "none" | "error" => Some(Reset::Fail),
        other => other.strip_prefix("by_duration:").and_then(iso_duration).map(Reset::Ago),
    };
    reset.ok_or(Expected("earliest, latest, none, or by_duration: and an ISO 8601 duration such as PT1H30M".into()))
}

/// Reads `pNdtNhNmNs` in lower case. Any part may be left out, but not all.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('p').filter(|text| text.ends_with(['d', 'h', 'm', 's']))?;
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let mut seconds = 0.0;
    for (mut rest, units) in [(date, &[('d', 86_400.0)][..]), (time, &[('h', 3_600.0), ('m', 60.0), ('s', 1.0)])] {
        for &(unit, factor) in units {
            if let Some((amount, after)) = rest.split_once(unit) {
                seconds += amount.parse::<f64>().ok().filter(|amount| *amount >= 0.0)? * factor;
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

impl ConsumerConfig {
    pub(super) fn assignors(&self) -> &[Assignor] {
        self.assignors.as_deref().unwrap_or(&[Assignor::Range, Assignor::CooperativeSticky])
    }

    pub(super) fn classic_heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(CLASSIC_HEARTBEAT_INTERVAL)
    }

    pub(super) fn grace(&self) -> Duration {
        match self.revocation {
            Revocation::Eager => Duration::ZERO,
            Revocation::Graceful(grace) => grace,
        }
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        let (grouped, is_classic) = (self.group.is_some(), self.protocol == GroupProtocol::Classic);
        let interval = self.classic_heartbeat_interval();
        let conflicts = [
            (self.group.as_deref() == Some(""), "group.id must not be empty"),
            (self.instance_id.as_deref() == Some(""), "group.instance.id must not be empty"),
            (!grouped && self.instance_id.is_some(), "group.instance.id needs a group.id"),
            (!grouped && self.auto_commit, "enable.auto.commit needs a group.id"),
            (is_classic && self.remote_assignor.is_some(), "group.remote.assignor needs group.protocol=consumer"),
            (!is_classic && self.assignors.is_some(), "partition.assignment.strategy needs group.protocol=classic"),
            (self.remote_assignor.as_deref() == Some(""), "group.remote.assignor must not be empty"),
            (self.assignors().is_empty(), "partition.assignment.strategy must name at least one assignor"),
            (interval.is_zero(), "heartbeat.interval.ms must be above 0"),
            (interval >= self.session_timeout, "heartbeat.interval.ms must be below session.timeout.ms"),
            (self.commit_after == Some(0), "auto.commit.records must be above 0"),
            (self.memory_bytes_max < MEMORY_BYTES_MIN, "consumer.memory.bytes must be at least 65536"),
        ];
        conflicts.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, reason)| Err(SettingError::conflict(*reason)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(key: &str, value: &str) -> Result<ConsumerConfig, SettingError> {
        let mut config = ConsumerConfig::default();
        config.set(key, value).and_then(|()| config.check()).map(|()| config)
    }

    #[test]
    fn reset_policies_take_the_spellings_of_java_and_librdkafka() {
        let ago = |millis| Some(Reset::Ago(Duration::from_millis(millis)));
        let cases = [
            (" Earliest", Some(Reset::Earliest)),
            ("largest", Some(Reset::Latest)),
            ("error", Some(Reset::Fail)),
            ("by_duration:P1DT1H30M", ago(91_800_000)),
            ("by_duration:PT0.5S", ago(500)),
            ("by_duration:PT", None),
            ("by_duration:P1M", None),
            ("by_duration:PT-1H", None),
            ("by_duration:PT1S1H", None),
            ("soon", None),
        ];
        for (value, expected) in cases {
            assert_eq!(with("auto.offset.reset", value).ok().map(|config| config.reset), expected, "{value}");
        }
    }

    #[test]
    fn assignors_take_names_and_class_names() {
        let value = "roundrobin, org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
        let config = with("partition.assignment.strategy", value).unwrap();
        assert_eq!(config.assignors(), [Assignor::RoundRobin, Assignor::CooperativeSticky]);
    }

    #[test]
    fn the_manual_names_every_setting() {
        let manual = include_str!("../../../../docs/consumer.md");
        for Setting(key, _) in ConsumerConfig::SETTINGS {
            assert!(manual.contains(&format!("`{key}`")), "{key}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        let cases = [
            ("partition.assignment.strategy", "sticky", "must be one of range, roundrobin, cooperative-sticky"),
            ("group.protocol", "streams", "must be one of classic, consumer"),
            ("group.remote.assignor", "range", "needs group.protocol=consumer"),
            ("session.timeout.ms", "3000", "must be below session.timeout.ms"),
            ("enable.auto.commit", "true", "needs a group.id"),
            ("group.instance.id", "a", "needs a group.id"),
            ("consumer.memory.bytes", "100", "from 65536"),
        ];
        for (key, value, reason) in cases {
            let error = with(key, value).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
