//! The rules for creating, growing and deleting topics. Each checks all, and only then changes a draft.
//!
//! **Invariant:** a coordinator's topic keeps its partitions and its records, whatever a client asks.

mod assignment;
mod create;
mod name;
mod placement;

use std::sync::Arc;

use anabranch_protocol::{ErrorCode, NodeId, TopicId};

pub(crate) use self::create::{create, create_on_demand, ensure};
pub(crate) use self::name::{NAME_BYTES_MAX, validate as validate_name};
pub(crate) use self::placement::Placement;
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image, Topic};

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
    topic.lane(0).map_or(0, |lane| image.replicas(lane).len())
}

pub(crate) fn delete(draft: &mut Draft, topic: &Topic) -> Result<(), ItemError> {
    refuse_internal(topic, "deleting it would lose its coordinator's state")?;
    crate::shadow::refuse_copy(draft, topic)?;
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
    if let Some(assignments) = assignments {
        assignment::validate(assignments, added, replication_factor(draft, &topic), &nodes(draft))?;
    }
    check_room(draft, added)?;
    draft.add_partitions(&topic, total);
    Ok(())
}

/// The nodes that can hold a replica.
fn nodes(image: &Image) -> [NodeId; 1] {
    [image.settings().node_id]
}

pub(crate) fn node_count(image: &Image) -> usize {
    nodes(image).len()
}

fn check_room(image: &Image, added: usize) -> Result<(), ItemError> {
    let (present, limit) = (image.partition_count(), image.settings().max_partitions_per_node);
    if present + added > limit {
        let message =
            format!("{added} partitions more than the present {present} exceed max.partitions.per.node ({limit})");
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

fn refuse_internal(topic: &Topic, why: &str) -> Result<(), ItemError> {
    if topic.is_internal() {
        let why = if topic.is_audit_log() { "only the broker changes the audit log" } else { why };
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, format!("{:?} is internal: {why}", topic.name)));
    }
    Ok(())
}
