//! The topic under load: making it, deleting it, and asking where its partitions end.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest};
use anabranch_protocol::{NodeId, Offset};
use anyhow::{Context, Result, ensure};

use crate::connection::{Connection, WAIT_MAX};

pub const TIMEOUT_MS: i32 = WAIT_MAX.as_millis() as i32;
const LATEST: i64 = -1;

#[derive(clap::Args)]
pub struct Topic {
    /// The broker that leads every partition.
    #[arg(long)]
    address: String,
    /// Speak TLS, and trust the authority in this PEM file.
    #[arg(long)]
    ca: Option<PathBuf>,
    #[arg(long = "topic")]
    pub name: String,
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: i32,
}

impl Topic {
    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.address, self.ca.as_deref())
    }

    pub fn create(&self, settings: &[String]) -> Result<()> {
        let configs = settings.iter().map(|setting| {
            let (name, value) = setting.split_once('=').with_context(|| format!("{setting:?} is not KEY=VALUE"))?;
            Ok(CreatableTopicConfig { name: name.into(), value: Some(value.into()) })
        });
        let topic = CreatableTopic {
            name: self.name.clone(),
            num_partitions: self.partitions,
            replication_factor: 1,
            configs: configs.collect::<Result<_>>()?,
            ..Default::default()
        };
        let response = self.connect()?.call(&CreateTopicsRequest { topics: vec![topic], ..Default::default() })?;
        let topic = only(response.topics)?;
        ensure!(!topic.error_code.is_error(), "CreateTopics: {} {:?}", topic.error_code, topic.error_message);

        // Kafka answers before it has opened the logs.
        let deadline = Instant::now() + WAIT_MAX;
        while let Err(error) = self.ends() {
            ensure!(Instant::now() < deadline, error.context("the new topic is not served"));
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        let request =
            DeleteTopicsRequest { topic_names: vec![self.name.clone()], timeout_ms: TIMEOUT_MS, ..Default::default() };
        let topic = only(self.connect()?.call(&request)?.responses)?;
        ensure!(!topic.error_code.is_error(), "DeleteTopics: {} {:?}", topic.error_code, topic.error_message);
        Ok(())
    }

    /// The end of each partition, by index.
    pub fn ends(&self) -> Result<Vec<Offset>> {
        let partitions = (0..self.partitions).map(|partition_index| ListOffsetsPartition {
            partition_index,
            timestamp: LATEST,
            ..Default::default()
        });
        let topics = vec![ListOffsetsTopic { name: self.name.clone(), partitions: partitions.collect() }];
        let request = ListOffsetsRequest { replica_id: NodeId::NONE, topics, ..Default::default() };
        let mut partitions = only(self.connect()?.call(&request)?.topics)?.partitions;
        ensure!(partitions.len() == self.partitions as usize, "ListOffsets left partitions out");
        partitions.sort_by_key(|partition| partition.partition_index);
        let ends = partitions.into_iter().map(|partition| {
            ensure!(!partition.error_code.is_error(), "ListOffsets: {}", partition.error_code);
            Ok(partition.offset)
        });
        ends.collect()
    }

    pub fn records(&self) -> Result<u64> {
        Ok(self.ends()?.iter().map(|end| end.0 as u64).sum())
    }

    /// The partitions that fall to one of several connections.
    pub fn share(&self, connection: usize, connections: usize) -> Result<Vec<i32>> {
        ensure!(connections <= self.partitions as usize, "there are more connections than partitions");
        Ok((0..self.partitions).skip(connection).step_by(connections).collect())
    }
}

/// The one element that an answer must hold.
pub fn only<T>(items: Vec<T>) -> Result<T> {
    let [item] = <[T; 1]>::try_from(items).ok().context("an answer does not hold exactly the one item asked for")?;
    Ok(item)
}
