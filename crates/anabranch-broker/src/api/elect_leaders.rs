//! ElectLeaders, versions 0 to 2: gives partitions to their preferred leaders, and with each all others on its lane.
//!
//! 1 adds unclean elections, which are refused: `anabranch cluster recover` does that job.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::elect_leaders_request::TopicPartitions;
use anabranch_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use anabranch_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use futures_util::future::join_all;

use super::{Context, Needs};
use crate::access::Resource;
use crate::cluster::{self, Health};
use crate::decisions::{ItemError, error_fields};
use crate::metadata::{Image, LaneId};
use crate::node::Node;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Cluster)]);

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
/// A message is far longer than the index that it answers, so a long list gets only codes after this many.
const MESSAGES_MAX: usize = 10_000;

pub(super) async fn handle(cx: Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster).and(match request.election_type {
        PREFERRED | UNCLEAN => Ok(()),
        _ => Err(ErrorCode::INVALID_REQUEST),
    });
    if let Err(error_code) = allowed {
        let asked = request.topic_partitions.unwrap_or_default();
        let replica_election_results = results(asked, |_, _| Some(Err(error_code.into())));
        return ElectLeadersResponse { throttle_time_ms: 0, error_code, replica_election_results };
    }
    let (image, is_for_all) = (Health::afresh(&cx.node).await.image, request.topic_partitions.is_none());
    let asked = request.topic_partitions.unwrap_or_else(|| all_partitions(&image));
    let lane_of = |topic: &str, index: i32| image.topic(topic).and_then(|topic| topic.lane(index));
    let mut lanes = BTreeSet::new();
    for TopicPartitions { topic, partitions } in &asked {
        lanes.extend(partitions.iter().filter_map(|&index| lane_of(topic, index)));
    }
    let (node, image, kind) = (&*cx.node, &*image, request.election_type);
    let elections = lanes.into_iter().map(|lane| async move { (lane, elect(node, image, lane, kind).await) });
    let outcomes = BTreeMap::from_iter(join_all(elections).await);
    let replica_election_results = results(asked, |topic, index| {
        let outcome = lane_of(topic, index).and_then(|lane| outcomes.get(&lane).cloned());
        let outcome = outcome.unwrap_or_else(|| Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into()));
        let is_needless = outcome.as_ref().is_err_and(|refusal| refusal.code == ErrorCode::ELECTION_NOT_NEEDED);
        (!(is_for_all && is_needless)).then_some(outcome)
    });
    ElectLeadersResponse { replica_election_results, ..ElectLeadersResponse::default() }
}

fn all_partitions(image: &Image) -> Vec<TopicPartitions> {
    let topics = image.topics();
    topics
        .map(|it| TopicPartitions { topic: it.name.to_string(), partitions: (0..it.partition_count()).collect() })
        .collect()
}

async fn elect(node: &Node, image: &Image, lane: LaneId, kind: i8) -> Result<(), ItemError> {
    const NO_UNCLEAN: &str = "there are no unclean elections: if a majority of the replicas is lost for good, \
                              `anabranch cluster recover` restarts from the rest and says what may be lost";
    let leader = node.cluster.view().leader(lane).map(|leadership| leadership.node);
    match (kind, leader, image.replicas(lane).first()) {
        (UNCLEAN, Some(_), _) => Err(ItemError::new(ErrorCode::ELECTION_NOT_NEEDED, "the partition has a leader")),
        (UNCLEAN, None, _) | (_, _, None) => Err(ItemError::new(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, NO_UNCLEAN)),
        (_, _, Some(&preferred)) if leader == Some(preferred) => {
            Err(ItemError::new(ErrorCode::ELECTION_NOT_NEEDED, "the preferred replica leads already"))
        }
        (_, _, Some(&preferred)) => match cluster::elect_preferred(node, lane, preferred).await {
            true => Ok(()),
            false => Err(ItemError::new(
                ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
                format!("node {preferred} did not take over: it must be ready, in sync and not in maintenance"),
            )),
        },
    }
}

/// A partition for which `outcome` gives nothing is left out.
fn results(
    asked: Vec<TopicPartitions>,
    outcome: impl Fn(&str, i32) -> Option<Result<(), ItemError>>,
) -> Vec<ReplicaElectionResult> {
    let mut answered = 0;
    let answer = |TopicPartitions { topic, partitions }| {
        let result = |partition_id| {
            let (error_code, message) = error_fields(&outcome(&topic, partition_id)?);
            answered += 1;
            Some(PartitionResult {
                partition_id,
                error_code,
                error_message: message.filter(|_| answered <= MESSAGES_MAX),
            })
        };
        let partition_result = partitions.into_iter().filter_map(result).collect();
        ReplicaElectionResult { topic, partition_result }
    };
    asked.into_iter().map(answer).collect()
}
