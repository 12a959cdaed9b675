//! Checks the replicas that a user chose for partitions.

use anabranch_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use anabranch_protocol::{ErrorCode, NodeId};

use crate::decisions::ItemError;
use crate::metadata::Draft;

/// The replicas of each partition, from partition 0 on.
pub(super) fn in_order(assignments: &[CreatableReplicaAssignment]) -> Result<Vec<&[NodeId]>, ItemError> {
    let mut sorted: Vec<_> = assignments.iter().collect();
    sorted.sort_by_key(|assignment| assignment.partition_index);
    if sorted.iter().zip(0..).any(|(assignment, index)| assignment.partition_index != index) {
        return Err(refusal("the assignments must name each partition once, from 0 on and without gaps".into()));
    }
    Ok(sorted.iter().map(|assignment| &assignment.broker_ids[..]).collect())
}

/// Checks that there is a list for each of `partitions`, and that each has `copies` different nodes.
pub(crate) fn validate(draft: &Draft, lists: &[&[NodeId]], partitions: usize, copies: usize) -> Result<(), ItemError> {
    let nodes = draft.open_nodes();
    if lists.len() != partitions {
        return Err(refusal(format!("{partitions} new partitions need as many assignments, not {}", lists.len())));
    }
    for replicas in lists {
        for (position, node) in replicas.iter().enumerate() {
            if draft.is_draining(*node) {
                return Err(refusal(format!("broker {node} is being decommissioned")));
            }
            if !nodes.contains(node) {
                return Err(refusal(format!("the cluster has no broker {node}")));
            }
            if replicas[..position].contains(node) {
                return Err(refusal(format!("an assignment names broker {node} twice")));
            }
        }
        match replicas.len() {
            0 => return Err(refusal("an assignment names no broker".into())),
            _ if replicas.iter().all(|&node| draft.is_lost(node)) => {
                return Err(refusal("an assignment names only brokers that a recovery has given up for lost".into()));
            }
            found if found != copies => {
                return Err(refusal(format!("an assignment has {found} replicas where the others have {copies}")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn refusal(message: String) -> ItemError {
    ItemError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
}
