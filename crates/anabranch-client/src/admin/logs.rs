//! Calls that go to a partition's leader: finding offsets, and deleting records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{ANSWER_MARGIN, Admin, AdminError, left_out, only};
use crate::cluster::Topics;
use crate::partition::by_topic;
use crate::{RequestError, TopicPartition};

/// Which offset of a partition to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetQuery {
    /// That of the first record kept.
    Earliest,
    /// The high watermark: the one after the last record that can be read.
    Latest,
    /// The last stable offset: where `read_committed` readers stop.
    Stable,
    /// That of the first record at or after this time, in milliseconds since 1970.
    Time(i64),
}

/// An offset that was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundOffset {
    /// The offset.
    pub offset: Offset,
    /// The time of its record, for a query by time.
    pub timestamp: Option<i64>,
    /// The leader epoch at that offset.
    pub leader_epoch: Option<LeaderEpoch>,
}

type Found = Result<Option<FoundOffset>, RequestError>;

impl Admin {
    /// Finds an offset in each partition, with one request for each leader. A partition has `None` if no record is as
    /// late as the time, and its own error if it is missing, forbidden, or still offline at the API timeout.
    pub async fn list_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        query: OffsetQuery,
    ) -> BTreeMap<TopicPartition, Result<Option<FoundOffset>, AdminError>> {
        let open: Mutex<BTreeSet<_>> = Mutex::new(partitions.into_iter().collect());
        let answers = Mutex::new(BTreeMap::new());
        let ended = self.client.retrying(|| async {
            let asked: Vec<_> = open.lock().iter().cloned().collect();
            let mut outcome = Ok(());
            for (partition, found) in self.list_offsets_once(&asked, query).await? {
                match &found {
                    Err(error) if is_passing(error) => outcome = Err(error.clone()),
                    _ => drop(open.lock().remove(&partition)),
                }
                answers.lock().insert(partition, found);
            }
            outcome
        });
        let last_error = ended.await.err().unwrap_or_else(left_out);
        let mut answers = answers.into_inner();
        for partition in open.into_inner() {
            answers.entry(partition).or_insert_with(|| Err(last_error.clone()));
        }
        let explained = answers.into_iter().map(|(partition, found)| {
            let found = found.map_err(|cause| AdminError { action: format!("find an offset in {partition}"), cause });
            (partition, found)
        });
        explained.collect()
    }

    /// Deletes a partition's records before `offset`, and returns the offset at which it now starts.
    pub async fn delete_records(&self, partition: &TopicPartition, offset: Offset) -> Result<Offset, AdminError> {
        let request = |_| DeleteRecordsRequest {
            topics: vec![DeleteRecordsTopic {
                name: partition.topic().to_owned(),
                partitions: vec![DeleteRecordsPartition { partition_index: partition.partition(), offset }],
            }],
            timeout_ms: self.timeout_ms(),
        };
        self.run(format!("delete the records of {partition} before {offset}"), || async {
            // The wire takes -1 for "all records", which a slip in the caller's arithmetic must not ask for.
            offset.known().ok_or(RequestError::refused(ErrorCode::OFFSET_OUT_OF_RANGE))?;
            let leader = only(self.leaders(std::slice::from_ref(partition)).await?)??;
            let response = self.link(leader).call_held(0..=2, ANSWER_MARGIN, request).await?;
            let result = only(only(response.topics)?.partitions)?;
            check_at_leader(result.error_code).map(|()| result.low_watermark)
        })
        .await
    }

    /// The leader of each partition, in their order.
    async fn leaders(&self, partitions: &[TopicPartition]) -> Result<Vec<Result<NodeId, RequestError>>, RequestError> {
        let mut names: Vec<Arc<str>> = partitions.iter().map(|partition| partition.shared_topic().clone()).collect();
        names.dedup();
        let metadata = self.client.cluster().metadata(Topics::Named(&names)).await?;
        let topics: HashMap<_, _> = metadata.topics.iter().map(|topic| (&*topic.name, topic)).collect();
        let leader = |partition: &TopicPartition| {
            let topic = topics.get(partition.topic()).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            topic.error.unwrap_or_default().into_result()?;
            let found = topic.partitions.binary_search_by_key(&partition.partition(), |known| known.index);
            let index = found.map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            topic.partitions[index].leader.ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
        };
        Ok(partitions.iter().map(|partition| leader(partition).map_err(RequestError::refused)).collect())
    }

    async fn list_offsets_once(
        &self,
        partitions: &[TopicPartition],
        query: OffsetQuery,
    ) -> Result<Vec<(TopicPartition, Found)>, RequestError> {
        let mut answers = Vec::new();
        let mut by_leader = BTreeMap::<NodeId, Vec<TopicPartition>>::new();
        for (partition, leader) in partitions.iter().zip(self.leaders(partitions).await?) {
            match leader {
                Ok(leader) => by_leader.entry(leader).or_default().push(partition.clone()),
                Err(error) => answers.push((partition.clone(), Err(error))),
            }
        }
        let calls = by_leader.into_iter().map(|(leader, partitions)| self.list_offsets_at(leader, partitions, query));
        answers.extend(join_all(calls).await.into_iter().flatten());
        Ok(answers)
    }

    async fn list_offsets_at(
        &self,
        leader: NodeId,
        partitions: Vec<TopicPartition>,
        query: OffsetQuery,
    ) -> Vec<(TopicPartition, Found)> {
        let request = |_| list_offsets_request(&partitions, query, self.timeout_ms());
        let response = match self.link(leader).call(2..=10, request).await {
            Ok(response) => response,
            Err(error) => return partitions.into_iter().map(|partition| (partition, Err(error.clone()))).collect(),
        };
        let answers = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|answer| ((topic.name.as_str(), answer.partition_index), answer))
        });
        let answers: HashMap<_, _> = answers.collect();
        let found = |partition: &TopicPartition| {
            let answer = answers.get(&(partition.topic(), partition.partition())).ok_or_else(left_out)?;
            check_at_leader(answer.error_code)?;
            let timestamp = Some(answer.timestamp).filter(|timestamp| *timestamp >= 0);
            Ok(answer.offset.known().map(|offset| FoundOffset {
                offset,
                timestamp,
                leader_epoch: answer.leader_epoch.known(),
            }))
        };
        partitions.iter().map(|partition| (partition.clone(), found(partition))).collect()
    }
}

fn list_offsets_request(partitions: &[TopicPartition], query: OffsetQuery, timeout_ms: i32) -> ListOffsetsRequest {
    let timestamp = match query {
        OffsetQuery::Earliest => -2,
        OffsetQuery::Latest | OffsetQuery::Stable => -1,
        // Negative times are the wire's names for other queries.
        OffsetQuery::Time(time) => time.max(0),
    };
    let asked = partitions.iter().map(|partition| {
        (partition, ListOffsetsPartition { partition_index: partition.partition(), timestamp, ..Default::default() })
    });
    ListOffsetsRequest {
        replica_id: NodeId::NONE,
        isolation_level: (query == OffsetQuery::Stable).into(),
        topics: by_topic(asked).into_iter().map(|(name, partitions)| ListOffsetsTopic { name, partitions }).collect(),
        timeout_ms,
    }
}

/// A broker that the metadata calls the leader, and that does not know the partition, has yet to hear of it.
fn check_at_leader(code: ErrorCode) -> Result<(), RequestError> {
    let is_early = code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    RequestError::check(if is_early { ErrorCode::NOT_LEADER_OR_FOLLOWER } else { code })
}

fn is_passing(error: &RequestError) -> bool {
    error.is_retriable() && error.code() != Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}
