//! The topic under load: making it, deleting it, and asking where its partitions end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest, MetadataRequest,
};
use anabranch_protocol::{NodeId, Offset};
use anyhow::{Context, Result, ensure};

use crate::connection::{Connection, RETRY_WAIT, WAIT_MAX};

pub const TIMEOUT_MS: i32 = WAIT_MAX.as_millis() as i32;
/// Kafka takes minutes to open thousands of logs.
pub const OPENING_WAIT_MAX: Duration = Duration::from_secs(900);
/// Asking is work for the broker, so the pauses grow: each is this part of the time so far.
const POLL_SHARE: u32 = 32;
/// Kafka refuses a change of more than 10,000 records, and a topic takes some besides its partitions.
const PARTITIONS_PER_CHANGE_MAX: i32 = 9_900;
const LATEST: i64 = -1;

#[derive(clap::Args)]
pub struct Topic {
    /// A broker. With one copy, it must lead every partition.
    #[arg(long)]
    address: String,
    /// Speak TLS, and trust the authority in this PEM file.
    #[arg(long)]
    ca: Option<PathBuf>,
    #[arg(long = "topic")]
    pub name: String,
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: i32,
    #[arg(long, default_value_t = 1)]
    copies: i16,
}

impl Topic {
    pub fn connect(&self) -> Result<Connection> {
        self.connect_to(&self.address)
    }

    pub fn connect_to(&self, address: &str) -> Result<Connection> {
        Connection::open(address, self.ca.as_deref())
    }

    pub fn create(&self, settings: &[String]) -> Result<()> {
        let configs = settings.iter().map(|setting| {
            let (name, value) = setting.split_once('=').with_context(|| format!("{setting:?} is not KEY=VALUE"))?;
            Ok(CreatableTopicConfig { name: name.into(), value: Some(value.into()) })
        });
        let topic = CreatableTopic {
            name: self.name.clone(),
            num_partitions: self.partitions.min(PARTITIONS_PER_CHANGE_MAX),
            replication_factor: self.copies,
            configs: configs.collect::<Result<_>>()?,
            ..Default::default()
        };
        let response = self.connect()?.call(&CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: TIMEOUT_MS,
            ..Default::default()
        })?;
        let topic = only(response.topics)?;
        ensure!(!topic.error_code.is_error(), "CreateTopics: {} {:?}", topic.error_code, topic.error_message);
        let mut count = PARTITIONS_PER_CHANGE_MAX;
        while count < self.partitions {
            count = self.partitions.min(count + PARTITIONS_PER_CHANGE_MAX);
            let topics = vec![CreatePartitionsTopic { name: self.name.clone(), count, assignments: None }];
            let request = CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
            let grown = only(self.connect()?.call(&request)?.results)?;
            ensure!(!grown.error_code.is_error(), "CreatePartitions: {} {:?}", grown.error_code, grown.error_message);
        }

        // Kafka answers before it has opened the logs.
        self.await_served().map(drop)
    }

    /// Waits until every partition is served, and gives the topic's records.
    pub fn await_served(&self) -> Result<u64> {
        let start = Instant::now();
        loop {
            match self.records() {
                Err(_) if start.elapsed() < OPENING_WAIT_MAX => sleep(RETRY_WAIT + start.elapsed() / POLL_SHARE),
                served => return served.context("the topic is not served"),
            }
        }
    }

    pub fn delete(&self) -> Result<()> {
        let request =
            DeleteTopicsRequest { topic_names: vec![self.name.clone()], timeout_ms: TIMEOUT_MS, ..Default::default() };
        let topic = only(self.connect()?.call(&request)?.responses)?;
        ensure!(!topic.error_code.is_error(), "DeleteTopics: {} {:?}", topic.error_code, topic.error_message);
        Ok(())
    }

    /// The partitions that each broker leads, by its address.
    fn leaders(&self) -> Result<BTreeMap<String, Vec<i32>>> {
        let leaders = self.present_leaders()?;
        ensure!(leaders.values().map(Vec::len).sum::<usize>() == self.partitions as usize, "a partition has no leader");
        Ok(leaders)
    }

    /// The same, without the partitions that have no leader.
    pub fn present_leaders(&self) -> Result<BTreeMap<String, Vec<i32>>> {
        if self.copies == 1 {
            return Ok([(self.address.clone(), (0..self.partitions).collect())].into());
        }
        let topics = Some(vec![MetadataRequestTopic { name: Some(self.name.clone()), ..Default::default() }]);
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        let (response, mut leaders) = (self.connect()?.call(&request)?, BTreeMap::<_, Vec<_>>::new());
        for partition in only(response.topics)?.partitions {
            let leader = response.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            let Some(leader) = leader else { continue };
            leaders.entry(format!("{}:{}", leader.host, leader.port)).or_default().push(partition.partition_index);
        }
        Ok(leaders)
    }

    /// The end of each partition, by index.
    pub fn ends(&self) -> Result<Vec<Offset>> {
        let mut ends = BTreeMap::new();
        for (address, indexes) in self.leaders()? {
            let latest =
                |partition_index| ListOffsetsPartition { partition_index, timestamp: LATEST, ..Default::default() };
            let topics = vec![ListOffsetsTopic {
                name: self.name.clone(),
                partitions: indexes.into_iter().map(latest).collect(),
            }];
            let request = ListOffsetsRequest { replica_id: NodeId::NONE, topics, ..Default::default() };
            for partition in only(self.connect_to(&address)?.call(&request)?.topics)?.partitions {
                ensure!(!partition.error_code.is_error(), "ListOffsets: {}", partition.error_code);
                ends.insert(partition.partition_index, partition.offset);
            }
        }
        ensure!(ends.len() == self.partitions as usize, "ListOffsets left partitions out");
        Ok(ends.into_values().collect())
    }

    pub fn records(&self) -> Result<u64> {
        Ok(self.ends()?.iter().map(|end| end.0 as u64).sum())
    }

    /// One of several connections, and the partitions that fall to it. The leaders take the connections in turn.
    pub fn share(&self, connection: usize, connections: usize) -> Result<(Connection, Vec<i32>)> {
        let leaders = Vec::from_iter(self.leaders()?);
        ensure!(connections.is_multiple_of(leaders.len()), "{} leaders cannot share the connections", leaders.len());
        let ((address, led), sharers) = (&leaders[connection % leaders.len()], connections / leaders.len());
        ensure!(sharers <= led.len(), "there are more connections than partitions");
        let share = led.iter().copied().skip(connection / leaders.len()).step_by(sharers).collect();
        Ok((self.connect_to(address)?, share))
    }
}

/// The one element that an answer must hold.
pub fn only<T>(items: Vec<T>) -> Result<T> {
    let [item] = <[T; 1]>::try_from(items).ok().context("an answer does not hold exactly the one item asked for")?;
    Ok(item)
}
