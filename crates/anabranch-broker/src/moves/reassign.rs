//! The rules for a user's choice of replicas for partitions that exist.

use std::collections::BTreeMap;

use anabranch_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use anabranch_protocol::{ErrorCode, NodeId};

use crate::decisions::ItemError;
use crate::metadata::{Draft, Topic};
use crate::topics;

/// Begins, redirects or cancels the move of each partition, and gives an outcome for each.
pub(crate) fn reassign(
    draft: &mut Draft,
    wanted: &ReassignableTopic,
    may_change_copies: bool,
) -> Vec<Result<(), ItemError>> {
    let mut topic = match topics::find(draft, &wanted.name) {
        Ok(topic) => Topic::clone(&topic),
        Err(refusal) => return vec![Err(refusal); wanted.partitions.len()],
    };
    let (mut targets, mut lists) = (BTreeMap::new(), Vec::<Vec<NodeId>>::new());
    let decide = |ReassignablePartition { partition_index: index, replicas }: &ReassignablePartition| {
        let Some(destination) = topic.destination(*index) else {
            let message = format!("{:?} has no partition {index}", wanted.name);
            return Err(ItemError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message));
        };
        let Some(replicas) = replicas else {
            let was_asked_for = targets.remove(index).is_some();
            let cancelled = topic.cancel_move(*index);
            // Or the balancer would begin it again.
            topic.pinned.extend(cancelled.filter(|it| !it.pins).map(|_| *index));
            let idle = || ItemError::new(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS, "the partition is not moving");
            return (was_asked_for || cancelled.is_some()).then_some(()).ok_or_else(idle);
        };
        topics::validate_assignment(draft, &[replicas], 1, replicas.len())?;
        let (copies, asked) = (draft.replicas(destination).len(), replicas.len());
        if !may_change_copies && asked != copies {
            let message = format!("the replication factor would change from {copies} to {asked}");
            return Err(ItemError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        if !lists.contains(replicas) {
            let with_it = [&lists[..], std::slice::from_ref(replicas)].concat();
            topics::check_lanes(draft, &with_it, topic.settings.write_caching)?;
            lists = with_it;
        }
        targets.insert(*index, replicas.clone());
        Ok(())
    };
    let outcomes: Vec<_> = wanted.partitions.iter().map(decide).collect();
    if outcomes.iter().any(Result::is_ok) {
        draft.send(&mut topic, targets.into_iter().collect(), true);
        draft.set_topic(&topic);
    }
    outcomes
}
