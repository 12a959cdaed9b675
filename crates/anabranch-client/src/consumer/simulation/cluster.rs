//! A model of two brokers with one topic, and of a coordinator whose other members take partitions at random.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use anabranch_protocol::messages::fetch_request::FetchPartition;
use anabranch_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use anabranch_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use anabranch_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use anabranch_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
use anabranch_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use anabranch_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ConsumerProtocolAssignment,
    ConsumerProtocolSubscription, FetchRequest, FetchResponse, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    ListOffsetsRequest, ListOffsetsResponse, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
    OffsetFetchResponse, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, SyncGroupResponse,
    consumer_protocol_assignment,
};
use anabranch_protocol::{Message, Uuid};
use bytes::Bytes;
use fastrand::Rng;

use super::log::Log;
use crate::cluster::{PartitionInfo, TopicMetadata};
use crate::consumer::turn::{Answer, Call, Outcome};
use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, RequestError, TopicId};

pub(super) const TOPIC: &str = "topic";
const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(1));

pub(super) struct Partition {
    pub(super) log: Log,
    pub(super) epoch: LeaderEpoch,
    pub(super) committed: Option<Offset>,
}

impl Partition {
    fn leader(&self) -> NodeId {
        NodeId(self.epoch.0 % 2)
    }

    fn refusal(&self, epoch: LeaderEpoch) -> ErrorCode {
        if epoch == self.epoch { ErrorCode::NONE } else { ErrorCode::FENCED_LEADER_EPOCH }
    }
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) partitions: Vec<Partition>,
    /// What each broker's fetch session holds, in the order in which it is served.
    sessions: BTreeMap<NodeId, Vec<FetchPartition>>,
    /// The bytes of all fetch responses that someone still holds, which the consumer's own count must cover.
    pub(super) live_bytes: Arc<AtomicUsize>,
    generation: i32,
    pub(super) is_server_side: bool,
    pub(super) is_rebalancing: bool,
    is_syncing: bool,
    /// What no other member may touch.
    pub(super) owned: BTreeSet<i32>,
    /// Under KIP-848: what the member is told to have, and what it is meant to have in the end.
    share: BTreeSet<i32>,
    target: Option<BTreeSet<i32>>,
    /// The next assignment is the whole topic.
    pub(super) is_alone: bool,
    /// Offsets that were committed and that the checks have yet to see.
    pub(super) commits: Vec<(i32, Offset)>,
}

/// The one allocation of a fetch response.
struct Frame(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Cluster {
    /// Carries out a call. Its answer may be lost afterwards.
    pub(super) fn serve(&mut self, call: Call, is_lost: bool, random: &mut Rng) -> Answer {
        fn sent<T>(response: T, is_lost: bool) -> Outcome<T> {
            let lost = RequestError::Disconnected { address: String::new(), cause: String::new() };
            if is_lost { Err(lost) } else { Ok(response) }
        }
        match call {
            Call::Metadata(query) => Answer::Metadata(query, sent(vec![self.metadata()], is_lost)),
            Call::FindCoordinator => Answer::FindCoordinator(sent(NodeId(0), is_lost)),
            Call::Join(_, request) => Answer::Join(sent(self.join(&request), is_lost)),
            Call::Sync(..) => Answer::Sync(sent(self.sync(random), is_lost)),
            Call::Heartbeat(..) => {
                let error_code = if self.is_rebalancing { ErrorCode::REBALANCE_IN_PROGRESS } else { ErrorCode::NONE };
                Answer::Heartbeat(sent(HeartbeatResponse { error_code, ..Default::default() }, is_lost))
            }
            Call::Commit(_, request) => Answer::Commit(sent(self.commit(&request), is_lost)),
            Call::Committed(_, request) => Answer::Committed(sent(self.committed(&request), is_lost)),
            Call::Offsets(node, request) => Answer::Offsets(node, sent(self.offsets(&request), is_lost)),
            Call::EpochEnds(node, request) => Answer::EpochEnds(node, sent(self.epoch_ends(&request), is_lost)),
            Call::Fetch { node, request, .. } => Answer::Fetch(node, sent(self.fetch(node, request), is_lost)),
            Call::GroupHeartbeat(_, request) => Answer::GroupHeartbeat(sent(self.heartbeat(request, random), is_lost)),
            Call::DescribeGroup(..) => panic!("only a consumer with a stop has reason to ask"),
            Call::Leave(..) | Call::GroupLeave(..) | Call::EndSession(..) => Answer::Farewell,
        }
    }

    fn partition(&self, index: i32) -> &Partition {
        &self.partitions[index as usize]
    }

    fn metadata(&self) -> TopicMetadata {
        let partitions = (0..).zip(&self.partitions).map(|(index, partition)| PartitionInfo {
            index,
            leader: Some(partition.leader()),
            leader_epoch: Some(partition.epoch),
            replicas: Vec::new(),
            in_sync: Vec::new(),
            offline: Vec::new(),
        });
        let partitions = partitions.collect();
        TopicMetadata { name: TOPIC.into(), error: None, id: Some(TOPIC_ID), internal: false, partitions }
    }

    fn join(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let (claim, _) = ConsumerProtocolSubscription::decode_versioned(request.protocols[0].metadata.clone()).unwrap();
        let claimed: BTreeSet<_> = claim.owned_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
        assert!(claimed.is_subset(&self.owned), "it claims {claimed:?} and owns {:?}", self.owned);
        (self.owned, self.is_rebalancing, self.is_syncing) = (claimed, false, true);
        self.generation += 1;
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_name: Some(request.protocols[0].name.clone()),
            leader: "another".into(),
            member_id: "member".into(),
            ..Default::default()
        }
    }

    fn deal(&self, random: &mut Rng) -> BTreeSet<i32> {
        (0..self.partitions.len() as i32).filter(|_| self.is_alone || random.u8(..4) > 0).collect()
    }

    /// Takes partitions away first, and moves the epoch on and gives others only once those are reported as gone.
    fn heartbeat(
        &mut self,
        request: ConsumerGroupHeartbeatRequest,
        random: &mut Rng,
    ) -> ConsumerGroupHeartbeatResponse {
        let is_current = request.member_epoch == self.generation;
        let reported: Option<BTreeSet<_>> =
            request.topic_partitions.map(|topics| topics.into_iter().flat_map(|topic| topic.partitions).collect());
        let may_have_missed_epoch = reported.as_ref().is_some_and(|reported| reported.is_subset(&self.share));
        assert!(is_current || (may_have_missed_epoch && request.member_epoch + 1 == self.generation), "it is fenced");
        if let Some(reported) = &reported {
            assert!(reported.is_subset(&self.owned), "it claims {reported:?} and owns {:?}", self.owned);
            self.owned = &self.share | reported;
        }
        let before = self.share.clone();
        if is_current && self.owned == self.share {
            if std::mem::take(&mut self.is_rebalancing) {
                self.target = Some(self.deal(random));
            }
            match self.target.take() {
                Some(target) if target.is_superset(&self.owned) => {
                    (self.owned, self.share, self.generation) = (target.clone(), target, self.generation + 1);
                }
                Some(target) => (self.share, self.target) = (&self.share & &target, Some(target)),
                None => {}
            }
        }
        let topic = TopicPartitions { topic_id: TOPIC_ID, partitions: self.share.iter().copied().collect() };
        ConsumerGroupHeartbeatResponse {
            member_epoch: self.generation,
            heartbeat_interval_ms: 5000,
            assignment: (reported.is_some() || self.share != before)
                .then(|| Assignment { topic_partitions: vec![topic] }),
            ..Default::default()
        }
    }

    fn sync(&mut self, random: &mut Rng) -> SyncGroupResponse {
        let partitions = Vec::from_iter(self.deal(random));
        self.owned.extend(&partitions);
        self.is_syncing = false;
        let assigned_partitions =
            vec![consumer_protocol_assignment::TopicPartition { topic: TOPIC.into(), partitions }];
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None };
        SyncGroupResponse { assignment: assignment.encode_versioned(0).unwrap(), ..Default::default() }
    }

    fn commit(&mut self, request: &OffsetCommitRequest) -> OffsetCommitResponse {
        let is_member = !request.member_id.is_empty();
        let error_code = match request.generation_id_or_member_epoch {
            generation if is_member && generation != self.generation => match self.is_server_side {
                true => ErrorCode::STALE_MEMBER_EPOCH,
                false => ErrorCode::ILLEGAL_GENERATION,
            },
            _ if self.is_syncing => ErrorCode::REBALANCE_IN_PROGRESS,
            _ => ErrorCode::NONE,
        };
        let mut partitions = Vec::new();
        for asked in &request.topics[0].partitions {
            if error_code == ErrorCode::NONE {
                assert!(!is_member || self.owned.contains(&asked.partition_index), "a commit for another's partition");
                self.partitions[asked.partition_index as usize].committed = Some(asked.committed_offset);
                self.commits.push((asked.partition_index, asked.committed_offset));
            }
            partitions.push(OffsetCommitResponsePartition { partition_index: asked.partition_index, error_code });
        }
        let topic = OffsetCommitResponseTopic { name: TOPIC.into(), partitions, ..Default::default() };
        OffsetCommitResponse { topics: vec![topic], ..Default::default() }
    }

    fn committed(&self, request: &OffsetFetchRequest) -> OffsetFetchResponse {
        let asked = request.topics.iter().flatten().flat_map(|topic| &topic.partition_indexes);
        let partitions = asked.map(|&partition_index| OffsetFetchResponsePartition {
            partition_index,
            committed_offset: self.partition(partition_index).committed.unwrap_or(Offset::NONE),
            ..Default::default()
        });
        let topic = OffsetFetchResponseTopic { name: TOPIC.into(), partitions: partitions.collect() };
        OffsetFetchResponse { topics: vec![topic], ..Default::default() }
    }

    /// Only the start of a log is ever looked up.
    fn offsets(&self, request: &ListOffsetsRequest) -> ListOffsetsResponse {
        let partitions = request.topics[0].partitions.iter().map(|asked| ListOffsetsPartitionResponse {
            partition_index: asked.partition_index,
            error_code: self.partition(asked.partition_index).refusal(asked.current_leader_epoch),
            offset: Offset(0),
            ..Default::default()
        });
        let topic = ListOffsetsTopicResponse { name: TOPIC.into(), partitions: partitions.collect() };
        ListOffsetsResponse { topics: vec![topic], ..Default::default() }
    }

    /// A new leader has all that the old one had.
    fn epoch_ends(&self, request: &OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
        let partitions = request.topics[0].partitions.iter().map(|asked| EpochEndOffset {
            error_code: self.partition(asked.partition).refusal(asked.current_leader_epoch),
            partition: asked.partition,
            leader_epoch: asked.leader_epoch,
            end_offset: self.partition(asked.partition).log.end(),
        });
        let topic = OffsetForLeaderTopicResult { topic: TOPIC.into(), partitions: partitions.collect() };
        OffsetForLeaderEpochResponse { topics: vec![topic], ..Default::default() }
    }

    fn fetch(&mut self, node: NodeId, request: FetchRequest) -> FetchResponse {
        let mut session = self.sessions.remove(&node).filter(|_| request.session_epoch > 0).unwrap_or_default();
        let forgotten = |index| request.forgotten_topics_data.iter().any(|topic| topic.partitions.contains(&index));
        session.retain(|asked| !forgotten(asked.partition));
        for asked in request.topics.into_iter().flat_map(|topic| topic.partitions) {
            match session.iter_mut().find(|old| old.partition == asked.partition) {
                Some(old) => *old = asked,
                None => session.push(asked),
            }
        }

        let (mut frame, mut parts) = (Vec::new(), Vec::new());
        for asked in &session {
            let (partition, start) = (self.partition(asked.partition), frame.len());
            let error_code = partition.refusal(asked.current_leader_epoch);
            let bytes_max = request.max_bytes.min(start as i32 + asked.partition_max_bytes) as usize;
            for batch in partition.log.batches_from(asked.fetch_offset) {
                if error_code != ErrorCode::NONE || (!frame.is_empty() && frame.len() + batch.bytes().len() > bytes_max)
                {
                    break;
                }
                frame.extend_from_slice(batch.bytes());
            }
            let part = PartitionData {
                partition_index: asked.partition,
                error_code,
                high_watermark: partition.log.end(),
                aborted_transactions: Some(partition.log.aborted_from(asked.fetch_offset)),
                ..Default::default()
            };
            parts.push((part, start..frame.len()));
        }
        // Those that got data go to the back.
        session
            .sort_by_key(|asked| parts.iter().any(|(it, at)| it.partition_index == asked.partition && !at.is_empty()));
        self.sessions.insert(node, session);

        self.live_bytes.fetch_add(frame.len(), Relaxed);
        let frame = Bytes::from_owner(Frame(frame, self.live_bytes.clone()));
        let parts = parts.into_iter().map(|(part, at)| PartitionData { records: Some(frame.slice(at).into()), ..part });
        let topic = FetchableTopicResponse { topic: String::new(), topic_id: TOPIC_ID, partitions: parts.collect() };
        FetchResponse { session_id: 1, responses: vec![topic], ..Default::default() }
    }
}
