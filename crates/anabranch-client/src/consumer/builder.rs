//! Sets up a consumer and starts its actor.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tracing::Instrument;

use super::actor::{Actor, now};
use super::config::ConsumerConfig;
use super::reader::Hub;
use super::state::{Interest, State};
use super::turn::Timing;
use super::{Assignor, BuildError, Consumer, GroupProtocol, Isolation, Position, Reset, Revocation, SubscribeError};
use crate::settings::{Configurable, capped};
use crate::{Client, SettingError, TopicPartition};

/// Callers beyond this many wait for the actor to catch up.
const COMMANDS_QUEUED_MAX: usize = 64;

impl Client {
    /// Starts on a consumer of this cluster.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            config: self.defaults().consumer.clone(),
            interest: Ok(Interest::default()),
        }
    }
}

/// The settings of a [`Consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    config: ConsumerConfig,
    interest: Result<Interest, SubscribeError>,
}

impl ConsumerBuilder {
    /// What to read, as in [`Consumer::subscribe`].
    pub fn subscribe(mut self, items: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.interest = Interest::subscription(items);
        self
    }

    /// What to read, as in [`Consumer::assign`].
    pub fn assign(mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Self {
        self.interest = Interest::assignment(partitions.into_iter().map(|partition| (partition, None)));
        self
    }

    /// The group that shares out the partitions and keeps their offsets (`group.id`). Without one, a consumer reads
    /// all partitions of its topics and commits nothing.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.config.group = Some(group.into());
        self
    }

    /// Makes this a static member, which can restart within its session without a rebalance (`group.instance.id`).
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.config.instance_id = Some(id.into());
        self
    }

    /// How the group shares out its partitions (`group.protocol`, classic).
    pub fn protocol(mut self, protocol: GroupProtocol) -> Self {
        self.config.protocol = protocol;
        self
    }

    /// The coordinator's assignor to ask for under [`GroupProtocol::Consumer`], such as `uniform` or `range`
    /// (`group.remote.assignor`; the coordinator chooses).
    pub fn remote_assignor(mut self, name: impl Into<String>) -> Self {
        self.config.remote_assignor = Some(name.into());
        self
    }

    /// The assignors to offer a classic group, the favourite first (`partition.assignment.strategy`; range, then
    /// cooperative-sticky).
    pub fn assignors(mut self, assignors: impl IntoIterator<Item = Assignor>) -> Self {
        self.config.assignors = Some(assignors.into_iter().collect());
        self
    }

    /// How long the group waits for a silent member (`session.timeout.ms`, 45 s).
    ///
    /// Under [`GroupProtocol::Consumer`] the broker decides that, and this is how long a member that is cut off keeps
    /// its partitions. It should be no longer than the broker's.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.config.session_timeout = capped(timeout);
        self
    }

    /// How often to tell the group that this member lives, and so how soon a rebalance is noticed
    /// (`heartbeat.interval.ms`, 3 s). Under [`GroupProtocol::Consumer`] the broker decides, unless this is shorter.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.config.heartbeat_interval = Some(capped(interval));
        self
    }

    /// How partitions are given up (`revocation.grace.ms`; gracefully, within 10 s).
    pub fn revocation(mut self, revocation: Revocation) -> Self {
        self.config.revocation = match revocation {
            Revocation::Graceful(grace) => Revocation::Graceful(capped(grace)),
            eager => eager,
        };
        self
    }

    /// The longest that stopping may take (`close.timeout.ms`, 30 s).
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.config.close_timeout = capped(timeout);
        self
    }

    /// Marks what a stream has yielded when that stream is read again (`enable.auto.commit`, off). Use it only if each
    /// item is finished with before the next is asked for.
    pub fn auto_commit(mut self, enabled: bool) -> Self {
        self.config.auto_commit = enabled;
        self
    }

    /// How often marked offsets are committed (`auto.commit.interval.ms`, 5 s).
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.config.commit_interval = capped(interval);
        self
    }

    /// Also commits each time that this many records are marked (`auto.commit.records`).
    pub fn commit_after(mut self, records: u64) -> Self {
        self.config.commit_after = Some(records);
        self
    }

    /// Where a partition with no committed offset starts. Without this, the [reset policy](Self::reset) decides.
    pub fn start_at(mut self, position: Position) -> Self {
        self.config.start = Some(position);
        self
    }

    /// Where these partitions start if they have no committed offset, in place of [`start_at`](Self::start_at).
    pub fn start_each_at(mut self, positions: impl IntoIterator<Item = (TopicPartition, Position)>) -> Self {
        self.config.starts = positions.into_iter().collect();
        self
    }

    /// Reads each partition only up to here, not including. Its stream then ends, and the merged streams end when all
    /// partitions have. [`Position::End`] is looked up when the partition is assigned.
    pub fn stop_at(mut self, position: Position) -> Self {
        self.config.stop = Some(position);
        self
    }

    /// Where to go without a usable offset (`auto.offset.reset`; to the start).
    pub fn reset(mut self, reset: Reset) -> Self {
        self.config.reset = reset;
        self
    }

    /// The consumer's rack, so that it can read from a replica there in place of the leader (`client.rack`; none).
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.config.rack = Some(rack.into());
        self
    }

    /// Which records of transactions to read (`isolation.level`; all).
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.config.isolation = isolation;
        self
    }

    /// Makes sure that streams of chunks see each time a partition's end is reached, by an empty chunk if it is empty
    /// or ends in markers or a gap (`enable.partition.eof`, off). See [`Chunk::is_at_end`](super::Chunk::is_at_end).
    pub fn report_ends(mut self, enabled: bool) -> Self {
        self.config.reports_ends = enabled;
        self
    }

    /// The most memory for fetched and decompressed data, over all partitions (`consumer.memory.bytes`, 64 MiB).
    pub fn memory_bytes_max(mut self, bytes: usize) -> Self {
        self.config.memory_bytes_max = bytes;
        self
    }

    /// Applies a consumer's setting under its usual Kafka name.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, SettingError> {
        self.config.set(key, value).map(|()| self)
    }

    /// Starts the consumer on the current Tokio runtime. It does not wait for the cluster: trouble with that comes
    /// through the streams.
    pub fn build(self) -> Result<Consumer, BuildError> {
        let Self { client, config, interest } = self;
        config.check()?;
        let interest = interest?;
        let runtime = tokio::runtime::Handle::try_current().map_err(|_| BuildError::NoRuntime)?;
        let shared = client.config();
        let timing = Timing {
            backoff: shared.retry_backoff,
            api_timeout: shared.api_timeout,
            metadata_age_max: shared.metadata_age_max,
        };
        let span = tracing::info_span!("consumer", group = config.group);
        let (hub, config) = (Hub::new(&config), Arc::new(config));
        let has_group = config.group.is_some();

        let mut state = State::new(config.clone(), timing, interest, now());
        state.open(&mut hub.queues.lock(), super::actor::clock());
        let (commands, receiver) = mpsc::channel(COMMANDS_QUEUED_MAX);
        let (reporter, stopped) = watch::channel(None);
        let actor = Actor::new(config, client.cluster().clone(), hub.clone());
        runtime.spawn(actor.run(state, receiver, reporter).instrument(span));
        Ok(Consumer { hub, commands, stopped, has_group })
    }
}
