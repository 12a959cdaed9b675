//! The rules for creating, growing and deleting topics. Each checks all, and only then changes a draft.
//!
//! **Invariant:** a coordinator's topic keeps its partitions and its records, whatever a client asks.

mod assignment;
mod create;
mod name;
mod refusals;

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, NodeId, TopicId};

pub(crate) use self::assignment::validate as validate_assignment;
pub(crate) use self::create::{create, create_on_demand, ensure};
pub(crate) use self::name::{NAME_BYTES_MAX, validate as validate_name};
pub(crate) use self::refusals::{READ_ONLY, refuse_copy, refuse_records, refuse_settings};
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image, LANES_PER_NODE_MAX, Topic};

pub(crate) fn find(image: &Image, name: &str) -> Result<Arc<Topic>, ItemError> {
    let missing = || ItemError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("there is no topic {name:?}"));
    image.topic(name).cloned().ok_or_else(missing)
}

pub(crate) fn find_by_id(image: &Image, id: TopicId) -> Result<Arc<Topic>, ItemError> {
    let missing = || ItemError::new(ErrorCode::UNKNOWN_TOPIC_ID, format!("there is no topic with the id {id}"));
    image.topic_by_id(id).cloned().ok_or_else(missing)
}

/// The code with which a description says that no topic has this name.
pub(crate) fn missing_code(name: &str) -> ErrorCode {
    validate_name(name).map_or_else(|refusal| refusal.code, |()| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

pub(crate) fn replication_factor(image: &Image, topic: &Topic) -> usize {
    topic.destination(0).map_or(0, |lane| image.replicas(lane).len())
}

pub(crate) fn delete(draft: &mut Draft, topic: &Topic) -> Result<(), ItemError> {
    refuse_internal(topic, "deleting it would lose its coordinator's state")?;
    refuse_copy(draft, topic)?;
    draft.delete_topic(topic);
    Ok(())
}

/// Raises the partitions of a topic to `total`. `assignments` has the replicas of each new one, if the user chose them.
pub(crate) fn grow(
    draft: &mut Draft,
    name: &str,
    total: i32,
    assignments: Option<&[&[NodeId]]>,
) -> Result<(), ItemError> {
    let topic = find(draft, name)?;
    refuse_internal(&topic, "more partitions would part its coordinator from its state")?;
    let present = topic.partition_count();
    if total <= present {
        let message = format!("{name:?} has {present} partitions, so {total} is no increase");
        return Err(ItemError::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    let added = (total - present) as usize;
    let copies = replication_factor(draft, &topic);
    if let Some(assignments) = assignments {
        assignment::validate(draft, assignments, added, copies)?;
    }
    check_copies(draft, copies)?;
    check_room(draft, added, copies)?;
    match assignments {
        Some(lists) => {
            let lists: Vec<_> = lists.iter().map(|list| list.to_vec()).collect();
            check_lanes(draft, &lists, topic.settings.write_caching)?;
            draft.add_partitions_on(&topic, &lists);
            pin(draft, topic.id, present)?;
        }
        None => draft.add_partitions(&topic, total),
    }
    Ok(())
}

/// Notes that a user chose the replicas of the partitions from `first` on.
fn pin(draft: &mut Draft, id: TopicId, first: i32) -> Result<(), ItemError> {
    let mut topic = Arc::unwrap_or_clone(find_by_id(draft, id)?);
    topic.pinned.extend(first..topic.partition_count());
    draft.set_topic(&topic);
    Ok(())
}

fn check_copies(draft: &Draft, copies: usize) -> Result<(), ItemError> {
    let nodes = draft.open_nodes().len();
    if copies > nodes {
        let there_are = if nodes == 1 { "there is" } else { "there are" };
        let message = format!("a replication factor of {copies} needs as many brokers, and {there_are} {nodes}");
        return Err(ItemError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
    }
    Ok(())
}

/// The nodes are taken to share the replicas evenly.
fn check_room(draft: &Draft, added: usize, copies: usize) -> Result<(), ItemError> {
    let (present, limit) = (draft.partition_count(), draft.settings().max_partitions_per_node);
    if (present + added).saturating_mul(copies) > limit.saturating_mul(draft.open_nodes().len()) {
        let message =
            format!("{added} partitions more than the present {present} exceed max.partitions.per.node ({limit})");
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

pub(crate) fn check_lanes(draft: &Draft, lists: &[Vec<NodeId>], cached: bool) -> Result<(), ItemError> {
    draft.crowded_node(lists, cached).map_or(Ok(()), |node| {
        let message = format!("broker {node} would be in more than {LANES_PER_NODE_MAX} different lists of replicas");
        Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message))
    })
}

fn refuse_internal(topic: &Topic, why: &str) -> Result<(), ItemError> {
    if topic.is_internal() {
        let why = if topic.is_audit_log() { "only the broker changes the audit log" } else { why };
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, format!("{:?} is internal: {why}", topic.name)));
    }
    Ok(())
}
