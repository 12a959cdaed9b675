//! Fetch, 4 to 18: batches from some partitions, waiting for them if there are too few.
//!
//! 7 adds sessions, 9 leader epochs, 10 zstd, 11 reading from followers, 12 divergence, 13 names topics by id, and 16
//! tells a client where the leader is. The other versions add what only Kafka's own replicas use.

use std::time::{Duration, Instant};

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use anabranch_protocol::messages::{FetchRequest, FetchResponse};
use anabranch_protocol::{ErrorCode, NodeId, Offset, Records, TopicId};

use super::{Answer, Context, Needs};
use crate::access::Resource;
use crate::atlas::Leader;
use crate::config::ReplicaSelector;
use crate::fetch::{self, Content, Limits, Planned, SessionRequest, Slice, TopicRef, Wanted};
use crate::lane::Aborted;
use crate::topics::NAME_BYTES_MAX;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Read, ResourceType::Topic)]);

pub(super) const READ_COMMITTED: i8 = 1;

pub(super) async fn handle(cx: Context, request: FetchRequest) -> Answer<FetchResponse> {
    let fetches = &cx.node.fetches;
    let allowance = cx.pacer.as_ref().map_or(usize::MAX, |pacer| pacer.fetch_bytes_max());
    let limits = Limits {
        bytes_min: allowance.min(request.min_bytes.max(0) as usize),
        bytes_max: allowance.min(request.max_bytes.max(0) as usize),
        wait: Duration::from_millis(request.max_wait_ms.max(0) as u64),
        reads_zstd: cx.version >= 10,
        read_committed: request.isolation_level == READ_COMMITTED,
        may_read_follower: cx.version >= 11,
        nearer: nearer_nodes(&cx, &request.rack_id),
    };
    let from_replica = request.replica_id.known().or(request.replica_state.replica_id.known()).is_some();
    // A session would keep such a name, and repeat it in every response.
    let asked = request.topics.iter().map(|it| &it.topic);
    if asked.chain(request.forgotten_topics_data.iter().map(|it| &it.topic)).any(|name| name.len() > NAME_BYTES_MAX) {
        return FetchResponse { error_code: ErrorCode::INVALID_TOPIC_EXCEPTION, ..Default::default() }.into();
    }
    let turn = match fetches.sessions.begin(session_request(request, cx.version), Instant::now()) {
        Ok(turn) => turn,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };
    let policy_version = cx.node.metadata.with_image(|image| image.policy().version);
    let mut allowed = authorize(&cx, &turn.wanted);
    if from_replica {
        // Replicas follow through Raft, so whoever claims to be one is none of ours.
        allowed.iter_mut().for_each(|verdict| *verdict = verdict.and(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
    }
    let mut plans = fetch::plan(&cx.node, &turn.wanted, &allowed, &limits, &cx.leaving).await;
    // A fetch may wait for minutes, and must not bring what was written after its right was taken away.
    if cx.node.metadata.with_image(|image| image.policy().version) != policy_version {
        for (plan, verdict) in plans.iter_mut().zip(authorize(&cx, &turn.wanted)) {
            if let Err(refusal) = verdict {
                *plan = Err(refusal);
            }
        }
    }
    let (contents, memory) = fetch::load(fetches, &mut plans).await;

    let mut transfers = Vec::new();
    let to_records = |content| match content {
        Content::Copied(bytes) => Records::from(bytes),
        Content::Transfer(transfer, len) => {
            transfers.push(transfer);
            Records::deferred(len)
        }
    };
    let records: Vec<_> = contents.into_iter().map(to_records).collect();
    let result = |(plan, records): (&Planned, &Records)| match plan {
        Ok(slice) => (Some(slice.watermarks), !records.is_empty() || slice.has_directions()),
        Err(_) => (None, false),
    };
    let results: Vec<_> = plans.iter().zip(&records).map(result).collect();
    let mentioned = turn.finish(&results);

    let mut response = FetchResponse { session_id: turn.id, ..Default::default() };
    let mut last_topic = None;
    for (((wanted, plan), records), _) in turn.wanted.iter().zip(plans).zip(records).zip(mentioned).filter(|it| it.1) {
        if last_topic.replace(&wanted.topic) != Some(&wanted.topic) {
            response.responses.push(topic_response(&wanted.topic));
        }
        if let Some(topic) = response.responses.last_mut() {
            let mut partition = partition_response(wanted.index, plan, records, limits.read_committed);
            let is_misdirected =
                matches!(partition.error_code, ErrorCode::FENCED_LEADER_EPOCH | ErrorCode::NOT_LEADER_OR_FOLLOWER);
            if cx.version >= 16 && is_misdirected {
                point_at_leader(&cx, wanted, &mut partition, &mut response.node_endpoints);
            }
            topic.partitions.push(partition);
        }
    }
    Answer { transfers, memory, ..response.into() }
}

/// Whether each of `wanted` may be read. A session remembers no right, so each of its fetches is checked anew.
fn authorize(cx: &Context, wanted: &[Wanted]) -> Vec<Result<(), ErrorCode>> {
    cx.node.metadata.with_image(|image| {
        let may_read = |topic: &TopicRef| match topic {
            TopicRef::Name(name) => cx.authorize(Operation::Read, Resource::Topic(name)),
            TopicRef::Id(_) => cx.authorize(Operation::Read, Resource::Topic(&topic.find(image)?.name)),
        };
        let mut verdicts = Vec::with_capacity(wanted.len());
        for run in wanted.chunk_by(|a, b| a.topic == b.topic) {
            verdicts.extend(std::iter::repeat_n(may_read(&run[0].topic), run.len()));
        }
        verdicts
    })
}

/// The nodes in a consumer's rack, unless this node is one of them.
fn nearer_nodes(cx: &Context, rack: &str) -> Vec<NodeId> {
    if rack.is_empty() || cx.node.settings().replica_selector == ReplicaSelector::Leader {
        return Vec::new();
    }
    let atlas = cx.atlas();
    let near: Vec<_> = atlas.brokers().filter(|(.., info)| info.rack.as_deref() == Some(rack)).map(|it| it.0).collect();
    if near.contains(&cx.node.id) { Vec::new() } else { near }
}

fn point_at_leader(cx: &Context, wanted: &Wanted, response: &mut PartitionData, endpoints: &mut Vec<NodeEndpoint>) {
    let image = cx.node.metadata.image();
    let leader = wanted.topic.find(&image).ok().and_then(|topic| cx.atlas().leader(topic, wanted.index));
    let Some(Leader { node_id, leader_epoch, host, port, rack }) = leader else { return };
    response.current_leader = LeaderIdAndEpoch { leader_id: node_id, leader_epoch };
    if endpoints.iter().all(|endpoint| endpoint.node_id != node_id) {
        endpoints.push(NodeEndpoint { node_id, host, port, rack });
    }
}

fn session_request(request: FetchRequest, version: i16) -> SessionRequest {
    let names_by_id = version >= 13;
    let refer = |name: String, id: TopicId| if names_by_id { TopicRef::Id(id) } else { TopicRef::Name(name.into()) };
    let wanted = request.topics.into_iter().flat_map(|asked| {
        let topic = refer(asked.topic, asked.topic_id);
        asked.partitions.into_iter().map(move |partition| Wanted {
            topic: topic.clone(),
            index: partition.partition,
            offset: partition.fetch_offset,
            bytes_max: partition.partition_max_bytes.max(0) as usize,
            leader_epoch: partition.current_leader_epoch,
            last_fetched_epoch: partition.last_fetched_epoch,
        })
    });
    let forgotten = request.forgotten_topics_data.into_iter().flat_map(|forgotten| {
        let topic = refer(forgotten.topic, forgotten.topic_id);
        forgotten.partitions.into_iter().map(move |index| (topic.clone(), index))
    });
    let (id, epoch) = (request.session_id, request.session_epoch);
    SessionRequest { id, epoch, names_by_id, wanted: wanted.collect(), forgotten: forgotten.collect() }
}

fn topic_response(topic: &TopicRef) -> FetchableTopicResponse {
    match topic {
        TopicRef::Name(name) => FetchableTopicResponse { topic: name.to_string(), ..Default::default() },
        TopicRef::Id(id) => FetchableTopicResponse { topic_id: *id, ..Default::default() },
    }
}

fn partition_response(partition_index: i32, plan: Planned, records: Records, read_committed: bool) -> PartitionData {
    let len = records.len();
    // librdkafka refuses null records, even beside an error.
    let empty =
        PartitionData { partition_index, high_watermark: Offset::NONE, records: Some(records), ..Default::default() };
    match plan {
        Err(error_code) => PartitionData { error_code, ..empty },
        Ok(Slice { topic, watermarks, aborted, divergence, redirect, .. }) => {
            let to_wire = |it: &Aborted| AbortedTransaction { producer_id: it.producer, first_offset: it.first };
            topic.traffic.fetched_bytes.inc_by(len as u64);
            PartitionData {
                high_watermark: watermarks.end,
                last_stable_offset: watermarks.stable,
                log_start_offset: watermarks.start,
                diverging_epoch: divergence
                    .map(|(epoch, end_offset)| EpochEndOffset { epoch: epoch.0, end_offset })
                    .unwrap_or_default(),
                preferred_read_replica: redirect.unwrap_or(NodeId::NONE),
                aborted_transactions: read_committed.then(|| aborted.iter().map(to_wire).collect()),
                ..empty
            }
        }
    }
}
