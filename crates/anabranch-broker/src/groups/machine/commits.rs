//! Committing and fetching offsets.
//!
//! **Invariant:** an offset belongs to the topic that had its name when it was committed, never to a later one.

use anabranch_protocol::messages::OffsetCommitRequest;
use anabranch_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use anabranch_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use anabranch_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartitions, OffsetFetchResponseTopics};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset, TopicId};

use super::{Allowance, GroupMachine};
use crate::coordinator::Room;
use crate::groups::Step;
use crate::groups::membership::Committer;
use crate::groups::offsets::{Offsets, offset_bytes};
use crate::groups::record::{CommittedOffset, NO_TIME, OffsetKey, Record};

/// The most that one commit may write. Each record repeats the group's id, so a small request can ask for a lot.
pub(in crate::groups) const COMMIT_BYTES_MAX: usize = 32 << 20;

type Fetched = Result<Vec<OffsetFetchResponseTopics>, ErrorCode>;

impl GroupMachine {
    /// Gives one code for each partition, in the order of the request.
    pub(crate) fn commit(
        &mut self,
        request: OffsetCommitRequest,
        knows_member_epochs: bool,
        step: &mut Step,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.admit_commit(&request, knows_member_epochs, step)?;
        let id = &request.group_id;
        let expires_at_ms = match request.retention_time_ms {
            NO_TIME => NO_TIME,
            retention_ms => step.now.unix_ms.saturating_add(retention_ms),
        };
        let offsets = self.groups.get(id).map(|group| &group.offsets);
        let mut results = Vec::new();
        for topic in request.topics {
            for partition in topic.partitions {
                let metadata = partition.committed_metadata.unwrap_or_default();
                let stored = offsets.and_then(|offsets| offsets.get(&topic.name, partition.partition_index));
                // A transaction's offset is kept beside the stored one until it ends, so it always takes more.
                let is_pending = step.part.is_some();
                let has_room = step.room.allows(stored.map(|stored| stored.metadata.len()), metadata.len())
                    && !(is_pending && step.room == Room::None);
                if exceeds(&metadata, self.rules.offset_metadata_len_max) {
                    results.push(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                } else if !has_room {
                    results.push(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
                } else {
                    let key = OffsetKey {
                        group: id.clone(),
                        topic: topic.name.clone(),
                        partition: partition.partition_index,
                    };
                    let committed = CommittedOffset {
                        offset: partition.committed_offset,
                        leader_epoch: partition.committed_leader_epoch,
                        metadata,
                        committed_at_ms: step.now.unix_ms,
                        expires_at_ms,
                        topic_id: topic.topic_id,
                    };
                    step.write(Record::Offset(key, Some(committed)));
                    results.push(ErrorCode::NONE);
                }
            }
        }
        if results.contains(&ErrorCode::INVALID_COMMIT_OFFSET_SIZE) {
            tracing::warn!(group = ?id, "refused an offset: groups and offsets take too much memory");
        }
        Ok(results)
    }

    fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        knows_member_epochs: bool,
        step: &Step,
    ) -> Result<(), ErrorCode> {
        let (id, generation) = (&request.group_id, request.generation_id_or_member_epoch);
        let is_transactional = step.part.is_some();
        // A producer that names no member is fenced by its own epoch alone.
        let is_anonymous = generation < 0 && request.member_id.is_empty() && request.group_instance_id.is_none();
        let admitted = self.update(id, |group, _| {
            let instance_id = request.group_instance_id.as_deref();
            let committer =
                Committer { member_id: &request.member_id, instance_id, epoch: generation, knows_member_epochs };
            let topics = request.topics.iter();
            let partitions =
                topics.flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it.partition_index)));
            group.membership.admit_commit(&committer, partitions, step.now.instant)
        });
        let is_excused = |error| is_transactional && (is_anonymous || error == ErrorCode::REBALANCE_IN_PROGRESS);
        let admitted = admitted.map(|admitted| if admitted.is_err_and(is_excused) { Ok(()) } else { admitted });
        // A commit from outside any generation makes its group.
        admitted.unwrap_or(if generation < 0 { Ok(()) } else { Err(ErrorCode::GROUP_ID_NOT_FOUND) })?;

        let sizes = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|OffsetCommitRequestPartition { committed_metadata, .. }| {
                let metadata = committed_metadata.as_deref().unwrap_or_default();
                offset_bytes(id, &topic.name, metadata)
            })
        });
        if sizes.sum::<usize>() > COMMIT_BYTES_MAX { Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE) } else { Ok(()) }
    }

    /// Answers each of `requests`. One without topics gets all of its group's offsets.
    pub(crate) fn fetch(
        &self,
        requests: Vec<OffsetFetchRequestGroup>,
        id_of_topic: impl Fn(&str) -> TopicId,
    ) -> Vec<Fetched> {
        let mut allowance = self.allowance();
        let no_offsets = Offsets::default();
        let fetch = |request: OffsetFetchRequestGroup| {
            let group = self.groups.get(&request.group_id);
            if let Some(group) = group {
                group.membership.admit_fetch(request.member_id.as_deref(), request.member_epoch)?;
            }
            let offsets = group.map_or(&no_offsets, |group| &group.offsets);
            match request.topics {
                Some(topics) => topics
                    .into_iter()
                    .map(|topic| fetch_topic(offsets, id_of_topic(&topic.name), topic, &mut allowance))
                    .collect(),
                None => allowance.spend(offsets.size_bytes()).map(|()| fetch_all(offsets, &id_of_topic)),
            }
        };
        requests.into_iter().map(fetch).collect()
    }

    /// The same, but an offset that an open transaction has written is refused until that has ended.
    pub(crate) fn fetch_stable(
        &self,
        requests: Vec<OffsetFetchRequestGroup>,
        id_of_topic: impl Fn(&str) -> TopicId,
    ) -> Vec<Fetched> {
        let ids: Vec<_> = requests.iter().map(|request| request.group_id.clone()).collect();
        let mut fetched = self.fetch(requests, id_of_topic);
        for (id, topics) in ids.iter().zip(&mut fetched) {
            for OffsetFetchResponseTopics { name, partitions, .. } in topics.iter_mut().flatten() {
                for partition in partitions.iter_mut().filter(|it| self.pending.holds(id, name, it.partition_index)) {
                    *partition = no_offset(partition.partition_index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
                }
            }
        }
        fetched
    }
}

/// Kafka measures metadata as Java does, in UTF-16 units, though its setting says bytes.
fn exceeds(metadata: &str, len_max: usize) -> bool {
    metadata.len() > len_max && metadata.encode_utf16().count() > len_max
}

fn fetch_topic(
    offsets: &Offsets,
    topic_id: TopicId,
    topic: OffsetFetchRequestTopics,
    allowance: &mut Allowance,
) -> Result<OffsetFetchResponseTopics, ErrorCode> {
    let fetch = |&index: &i32| {
        let committed = offsets.get(&topic.name, index).filter(|committed| belongs_to(committed, topic_id));
        allowance.spend(committed.map_or(0, |committed| committed.metadata.len()))?;
        Ok(committed.map_or_else(|| no_offset(index, ErrorCode::NONE), |committed| found_offset(index, committed)))
    };
    let partitions = topic.partition_indexes.iter().map(fetch).collect::<Result<_, ErrorCode>>()?;
    Ok(OffsetFetchResponseTopics { name: topic.name, topic_id, partitions })
}

fn fetch_all(offsets: &Offsets, id_of_topic: impl Fn(&str) -> TopicId) -> Vec<OffsetFetchResponseTopics> {
    let topics = offsets.topics().map(|(name, partitions)| {
        let topic_id = id_of_topic(name);
        let current = partitions.iter().filter(|(_, committed)| belongs_to(committed, topic_id));
        let partitions = current.map(|(index, committed)| found_offset(*index, committed)).collect();
        OffsetFetchResponseTopics { name: name.clone(), topic_id, partitions }
    });
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

/// Without both ids it is taken to: a topic may be missing only because this node's metadata is behind.
fn belongs_to(committed: &CommittedOffset, topic_id: TopicId) -> bool {
    committed.topic_id.known().zip(topic_id.known()).is_none_or(|(stored, current)| stored == current)
}

fn found_offset(partition_index: i32, committed: &CommittedOffset) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: committed.offset,
        committed_leader_epoch: committed.leader_epoch,
        metadata: Some(committed.metadata.clone()),
        error_code: ErrorCode::NONE,
    }
}

pub(crate) fn no_offset(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: Offset::NONE,
        committed_leader_epoch: LeaderEpoch::NONE,
        metadata: Some(String::new()),
        error_code,
    }
}
