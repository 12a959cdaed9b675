//! Reads, sets and deletes a group's committed offsets from outside the group.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use anabranch_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use anabranch_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};

use super::{Admin, AdminError};
use crate::partition::by_topic;
use crate::{RequestError, TopicPartition};

/// Where a group goes on in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommittedOffset {
    /// The offset of the next record to read.
    pub offset: Offset,
    /// The leader epoch of the last record read.
    pub leader_epoch: Option<LeaderEpoch>,
    /// Text that the committer keeps with it.
    pub metadata: String,
}

impl From<Offset> for CommittedOffset {
    fn from(offset: Offset) -> Self {
        Self { offset, leader_epoch: None, metadata: String::new() }
    }
}

impl Admin {
    /// Every offset that a group has committed. A missing group has none.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, CommittedOffset>, AdminError> {
        Ok(self.fetch_group_offsets(group, false).await?.0)
    }

    /// The partitions of [`Self::group_offsets`] whose offsets an open transaction may replace. Before Kafka 2.5 it
    /// finds none.
    pub async fn unstable_group_offsets(&self, group: &str) -> Result<BTreeSet<TopicPartition>, AdminError> {
        Ok(self.fetch_group_offsets(group, true).await?.1)
    }

    /// With `require_stable`, the partitions that are not stable are given apart.
    async fn fetch_group_offsets(
        &self,
        group: &str,
        require_stable: bool,
    ) -> Result<(BTreeMap<TopicPartition, CommittedOffset>, BTreeSet<TopicPartition>), AdminError> {
        let request = |version: i16| OffsetFetchRequest {
            require_stable: require_stable && version >= 7,
            group_id: group.to_owned(),
            groups: vec![OffsetFetchRequestGroup { group_id: group.to_owned(), ..Default::default() }],
            ..Default::default()
        };
        self.run(format!("read the offsets of group {group:?}"), || async {
            let response = self.coordinator(group).await?.call(2..=9, request).await?;
            let (mut offsets, mut unstable) = (BTreeMap::new(), BTreeSet::new());
            // Version 8 moved the same fields into other structs.
            macro_rules! collect {
                ($answer:expr) => {
                    RequestError::check($answer.error_code)?;
                    for topic in $answer.topics {
                        for found in topic.partitions {
                            let partition = TopicPartition::new(topic.name.as_str(), found.partition_index);
                            if require_stable && found.error_code == ErrorCode::UNSTABLE_OFFSET_COMMIT {
                                unstable.insert(partition);
                                continue;
                            }
                            check_partition(&topic.name, found.partition_index, found.error_code)?;
                            let leader_epoch = found.committed_leader_epoch.known();
                            let metadata = found.metadata.unwrap_or_default();
                            let offset = found.committed_offset.known();
                            offsets.extend(
                                offset.map(|offset| (partition, CommittedOffset { offset, leader_epoch, metadata })),
                            );
                        }
                    }
                };
            }
            collect!(response);
            for answer in response.groups {
                collect!(answer);
            }
            Ok((offsets, unstable))
        })
        .await
    }

    /// Commits offsets for a group that has no members. If one partition is refused, the others may still be set.
    pub async fn alter_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (TopicPartition, impl Into<CommittedOffset>)>,
    ) -> Result<(), AdminError> {
        let offsets: BTreeMap<_, CommittedOffset> =
            offsets.into_iter().map(|(key, offset)| (key, offset.into())).collect();
        let partitions = offsets.iter().map(|(partition, committed)| {
            let entry = OffsetCommitRequestPartition {
                partition_index: partition.partition(),
                committed_offset: committed.offset,
                committed_leader_epoch: committed.leader_epoch.unwrap_or(LeaderEpoch::NONE),
                committed_metadata: Some(committed.metadata.clone()),
            };
            (partition, entry)
        });
        let topic = |(name, partitions)| OffsetCommitRequestTopic { name, partitions, ..Default::default() };
        let topics = by_topic(partitions).into_iter().map(topic).collect();
        let request = OffsetCommitRequest { group_id: group.to_owned(), topics, ..Default::default() };
        self.run(format!("set the offsets of group {group:?}"), || async {
            for topic in self.coordinator(group).await?.call(2..=9, |_| request.clone()).await?.topics {
                for answer in topic.partitions {
                    if matches!(answer.error_code, ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS) {
                        let message = "the group has members; stop them first".to_owned();
                        return RequestError::check_with(answer.error_code, Some(message));
                    }
                    check_partition(&topic.name, answer.partition_index, answer.error_code)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Deletes a group's offsets in topics to which no member subscribes. If one partition is refused, the others may
    /// still be deleted. It needs Kafka 2.4.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<(), AdminError> {
        let partitions: BTreeSet<_> = partitions.into_iter().collect();
        let entry =
            |partition: &TopicPartition| OffsetDeleteRequestPartition { partition_index: partition.partition() };
        let topics = by_topic(partitions.iter().map(|partition| (partition, entry(partition))));
        let topics =
            topics.into_iter().map(|(name, partitions)| OffsetDeleteRequestTopic { name, partitions }).collect();
        let request = OffsetDeleteRequest { group_id: group.to_owned(), topics };
        self.run(format!("delete offsets of group {group:?}"), || async {
            let response = self.coordinator(group).await?.call(0..=0, |_| request.clone()).await?;
            RequestError::check(response.error_code)?;
            for topic in response.topics {
                for answer in topic.partitions {
                    check_partition(&topic.name, answer.partition_index, answer.error_code)?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn check_partition(topic: &str, partition: i32, code: ErrorCode) -> Result<(), RequestError> {
    RequestError::check_with(code, code.is_error().then(|| format!("in {topic}-{partition}")))
}
