//! AlterPartitionReassignments, versions 0 and 1. The response waits until the moves are recorded, not until they end.
//!
//! 1 can forbid a change of the replication factor.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use anabranch_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use anabranch_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ITEMS_MAX, ItemError, error_fields};
use crate::metadata::Draft;
use crate::moves;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Cluster)]);

pub(super) async fn handle(
    cx: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let outcome = reassign(&cx, &request).await;
    let (error_code, error_message) = error_fields(&outcome);
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: request.allow_replication_factor_change,
        error_code,
        error_message,
        responses: outcome.unwrap_or_default(),
        ..AlterPartitionReassignmentsResponse::default()
    }
}

async fn reassign(
    cx: &Context,
    request: &AlterPartitionReassignmentsRequest,
) -> Result<Vec<ReassignableTopicResponse>, ItemError> {
    cx.authorize(Operation::Alter, Resource::Cluster)?;
    if request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum::<usize>() > ITEMS_MAX {
        let message = format!("a request may name {ITEMS_MAX} partitions at most");
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    let decide = |draft: &mut Draft, wanted: &ReassignableTopic| {
        let outcomes = moves::reassign(draft, wanted, request.allow_replication_factor_change);
        let partitions = wanted.partitions.iter().zip(outcomes).map(|(partition, outcome)| {
            let (error_code, error_message) = error_fields(&outcome);
            ReassignablePartitionResponse { partition_index: partition.partition_index, error_code, error_message }
        });
        ReassignableTopicResponse { name: wanted.name.clone(), partitions: partitions.collect() }
    };
    Ok(cx.node.change_metadata(|draft| request.topics.iter().map(|wanted| decide(draft, wanted)).collect()).await?)
}
