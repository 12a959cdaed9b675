//! DescribeQuorum, versions 0 to 2: the voters and learners of the metadata's group, and how far each has got.
//!
//! 1 adds when each was last heard, and 2 their directories and addresses.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use anabranch_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse, describe_quorum_request};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, Uuid};

use super::{Context, Needs};
use crate::access::Resource;
use crate::clock;
use crate::cluster::{self, Quorum, QuorumReplica};
use crate::raft_id::RaftId;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

/// Kafka's name for the metadata's log, which has one partition.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub(super) async fn handle(cx: Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if let Err(error_code) = cx.authorize(Operation::Describe, Resource::Cluster) {
        return DescribeQuorumResponse { error_code, ..DescribeQuorumResponse::default() };
    }
    let names_the_metadata = matches!(&request.topics[..], [topic] if topic.topic_name == METADATA_TOPIC
        && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    if !names_the_metadata {
        return refusal(request, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
    let Some(quorum) = cluster::describe_quorum(&cx.node).await else {
        return refusal(request, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    };
    let (image, partition) = (cx.node.metadata.image(), describe(&quorum, clock::unix_ms()));
    let voter = |voter: &ReplicaState| {
        let (host, port) = image.nodes().get(&voter.replica_id)?.rpc_address.rsplit_once(':')?;
        let listener =
            Listener { name: "RPC".into(), host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? };
        Some(Node { node_id: voter.replica_id, listeners: vec![listener] })
    };
    let mut nodes: Vec<_> = partition.current_voters.iter().filter_map(voter).collect();
    // A wiped node and its former self may both be voters for a moment.
    nodes.dedup_by_key(|node| node.node_id);
    let topics = vec![TopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![partition] }];
    DescribeQuorumResponse { topics, nodes, ..DescribeQuorumResponse::default() }
}

fn describe(quorum: &Quorum, now_ms: i64) -> PartitionData {
    let state = |replica: &QuorumReplica| {
        let RaftId { node, directory } = replica.id.into();
        let heard_ms = replica.silence_ms.map_or(-1, |silence| now_ms - silence as i64);
        ReplicaState {
            replica_id: node,
            replica_directory_id: Uuid::from_u128(directory.into()),
            log_end_offset: Offset(replica.end as i64),
            last_fetch_timestamp: heard_ms,
            last_caught_up_timestamp: if replica.end >= quorum.applied_end { heard_ms } else { -1 },
        }
    };
    let states = |are_voters| quorum.replicas.iter().filter(|it| it.is_voter == are_voters).map(state).collect();
    PartitionData {
        leader_id: NodeId(quorum.leader),
        leader_epoch: LeaderEpoch(quorum.term as i32),
        high_watermark: Offset(quorum.applied_end as i64),
        current_voters: states(true),
        observers: states(false),
        ..PartitionData::default()
    }
}

fn refusal(request: DescribeQuorumRequest, error_code: ErrorCode) -> DescribeQuorumResponse {
    let refuse = |asked: describe_quorum_request::TopicData| {
        let refused = |partition_index| PartitionData { partition_index, error_code, ..PartitionData::default() };
        let partitions = asked.partitions.iter().map(|it| refused(it.partition_index)).collect();
        TopicData { topic_name: asked.topic_name, partitions }
    };
    DescribeQuorumResponse { topics: request.topics.into_iter().map(refuse).collect(), ..Default::default() }
}
