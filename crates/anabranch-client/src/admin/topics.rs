//! Creates, lists, grows and deletes topics.

use std::time::Duration;

use anabranch_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::delete_topics_request::DeleteTopicState;
use anabranch_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use anabranch_protocol::{ErrorCode, TopicId};

use super::{ANSWER_MARGIN, Admin, AdminError, only};
use crate::RequestError;
use crate::cluster::{PartitionInfo, TopicMetadata, Topics};

/// Kafka answers a change before its brokers know of it. This is how long a call waits for the change to show.
const SHOW_WAIT_MAX: Duration = Duration::from_secs(10);
const SHOW_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A topic to create. What is not set comes from the broker's defaults, which needs Kafka 2.4.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: Vec<(String, String)>,
    validate_only: bool,
}

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            configs: Vec::new(),
            validate_only: false,
        }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Sets the number of copies of each partition.
    pub fn replication_factor(self, copies: i16) -> Self {
        Self { replication_factor: Some(copies), ..self }
    }

    /// Adds a topic setting, such as `retention.ms`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((key.into(), value.into()));
        self
    }

    /// Only checks that it could be created.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self { validate_only, ..self }
    }

    fn request(&self, timeout_ms: i32) -> CreateTopicsRequest {
        let config =
            |(name, value): &(String, String)| CreatableTopicConfig { name: name.clone(), value: Some(value.clone()) };
        let topic = CreatableTopic {
            name: self.name.clone(),
            num_partitions: self.partitions.unwrap_or(-1),
            replication_factor: self.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: self.configs.iter().map(config).collect(),
        };
        CreateTopicsRequest { topics: vec![topic], timeout_ms, validate_only: self.validate_only }
    }
}

/// A topic and where its partitions are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its id, from Kafka 2.8 on.
    pub id: Option<TopicId>,
    /// Whether the cluster keeps it for itself.
    pub internal: bool,
    /// Its partitions, by index.
    pub partitions: Vec<PartitionInfo>,
}

fn topic_info(topic: TopicMetadata) -> TopicInfo {
    TopicInfo { name: topic.name.to_string(), id: topic.id, internal: topic.internal, partitions: topic.partitions }
}

impl Admin {
    /// Every topic that this client may describe, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>, AdminError> {
        let metadata = self.run("list the topics".to_owned(), || self.client.cluster().metadata(Topics::All)).await?;
        let mut topics: Vec<_> = metadata.topics.into_iter().map(topic_info).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// One topic. A missing one is `UNKNOWN_TOPIC_OR_PARTITION`, and is never created by asking.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicInfo, AdminError> {
        self.run(format!("describe topic {topic:?}"), || self.look_up(topic)).await.map(topic_info)
    }

    /// Creates a topic, and waits briefly until its partitions show with leaders.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<(), AdminError> {
        self.run(format!("create topic {:?}", topic.name), || async {
            let controller = self.controller().await?;
            let response = controller.call_held(2..=7, ANSWER_MARGIN, |_| topic.request(self.timeout_ms())).await?;
            let result = only(response.topics)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await?;
        if !topic.validate_only {
            self.wait_until_it_shows(&topic.name, Some(1)).await;
        }
        Ok(())
    }

    /// Grows a topic to `total` partitions, and waits briefly until they show. Keys then map to other partitions.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<(), AdminError> {
        let request = |_| CreatePartitionsRequest {
            topics: vec![CreatePartitionsTopic { name: topic.to_owned(), count: total, assignments: None }],
            timeout_ms: self.timeout_ms(),
            validate_only: false,
        };
        self.run(format!("grow topic {topic:?} to {total} partitions"), || async {
            let result = only(self.controller().await?.call_held(0..=3, ANSWER_MARGIN, request).await?.results)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await?;
        self.wait_until_it_shows(topic, total.try_into().ok()).await;
        Ok(())
    }

    /// Deletes a topic with all its records, and waits briefly until it no longer shows.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), AdminError> {
        let request = |_| DeleteTopicsRequest {
            topics: vec![DeleteTopicState { name: Some(topic.to_owned()), ..Default::default() }],
            topic_names: vec![topic.to_owned()],
            timeout_ms: self.timeout_ms(),
        };
        self.run(format!("delete topic {topic:?}"), || async {
            let result = only(self.controller().await?.call_held(1..=6, ANSWER_MARGIN, request).await?.responses)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await?;
        self.wait_until_it_shows(topic, None).await;
        Ok(())
    }

    async fn look_up(&self, topic: &str) -> Result<TopicMetadata, RequestError> {
        let topic = only(self.client.cluster().metadata(Topics::Named(&[topic.into()])).await?.topics)?;
        RequestError::check(topic.error.unwrap_or_default()).map(|()| topic)
    }

    /// Waits until the topic has at least `partitions` with leaders, or is gone if that is `None`. The change is made
    /// by now, so nothing that goes wrong here is the caller's error.
    async fn wait_until_it_shows(&self, topic: &str, partitions: Option<usize>) {
        let polling = async {
            loop {
                let shows = match self.look_up(topic).await {
                    Ok(topic) => {
                        let led = topic.partitions.iter().all(|partition| partition.leader.is_some());
                        partitions.is_some_and(|count| led && topic.partitions.len() >= count)
                    }
                    Err(error) if error.code() == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => partitions.is_none(),
                    Err(error) => !error.is_retriable(),
                };
                if shows {
                    return;
                }
                tokio::time::sleep(SHOW_POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(SHOW_WAIT_MAX, polling).await.is_err() {
            tracing::debug!(topic, "a change to a topic does not show yet");
        }
    }
}
