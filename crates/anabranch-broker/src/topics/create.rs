//! Creates topics: as a client specifies them, or with the defaults when one is first needed.

use std::sync::Arc;

use anabranch_protocol::messages::create_topics_request::CreatableTopic;
use anabranch_protocol::{ErrorCode, NodeId};

use super::{assignment, check_copies, check_lanes, check_room, find_by_id, name, pin};
use crate::config::{Edit, Scope, TopicSettings};
use crate::decisions::{ItemError, decide_all};
use crate::metadata::{Configs, Draft, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::node::Node;

/// Tools take a topic of this name for the metadata log of Kafka's controllers.
const RESERVED_NAME: &str = "__cluster_metadata";
/// In place of a count: the broker's default, or what the assignments imply.
const UNSPECIFIED: i16 = -1;

pub(crate) fn create(draft: &mut Draft, wanted: &CreatableTopic) -> Result<Arc<Topic>, ItemError> {
    check_name(draft, &wanted.name)?;
    let configs = configs(draft, wanted)?;
    let replicas = replicas(draft, wanted)?;
    check_lanes(draft, &replicas, TopicSettings::resolve(draft.settings(), &configs).write_caching)?;
    let id = draft.create_topic_on(&wanted.name, &replicas, configs);
    if !wanted.assignments.is_empty() {
        pin(draft, id, 0)?;
    }
    find_by_id(draft, id)
}

/// Creates with the defaults those of `names` that are missing and can be created.
pub(crate) async fn create_on_demand(node: &Node, mut names: Vec<&str>) {
    names.retain(|name| name::validate(name).is_ok());
    // Without a controller the attempt would only keep the client from the leaders of its other topics.
    if names.is_empty() || node.cluster.view().controller().is_none() {
        return;
    }
    let create = |draft: &mut Draft, name: &&str| with_defaults(draft, name);
    let outcomes = decide_all(node, &names, false, create).await;
    let mut refused = outcomes.iter().filter_map(|(name, outcome)| Some((name, outcome.as_ref().err()?)));
    // The client is only told that the topic is unknown, so this is the one place that gives the cause.
    if let Some((topic, refusal)) = refused.next() {
        tracing::warn!(?topic, cause = refusal.message, others = refused.count(), "cannot create a topic on demand");
    }
}

/// The topic of this name, created with the defaults if it is missing, whatever `auto.create.topics.enable` says.
pub(crate) async fn ensure(node: &Node, name: &str) -> Result<Arc<Topic>, ErrorCode> {
    match node.metadata.image().topic(name).cloned() {
        Some(topic) => Ok(topic),
        None if node.cluster.view().controller().is_none() => Err(ErrorCode::NOT_CONTROLLER),
        None => node.change_metadata(|draft| with_defaults(draft, name)).await?.map_err(|refusal| refusal.code),
    }
}

fn with_defaults(draft: &mut Draft, name: &str) -> Result<Arc<Topic>, ItemError> {
    if let Some(topic) = draft.topic(name) {
        return Ok(topic.clone());
    }
    let settings = draft.settings();
    let internal = match name {
        OFFSETS_TOPIC => Some((
            settings.offsets_topic_num_partitions,
            settings.offsets_topic_replication_factor,
            settings.offsets_topic_segment_bytes,
        )),
        TRANSACTIONS_TOPIC => Some((
            settings.transaction_state_log_num_partitions,
            settings.transaction_state_log_replication_factor,
            settings.transaction_state_log_segment_bytes,
        )),
        _ => None,
    };
    if let Some((partitions, copies, segment_bytes)) = internal {
        let mut configs = compacted(segment_bytes);
        if name == TRANSACTIONS_TOPIC {
            configs.insert("min.insync.replicas".into(), settings.transaction_state_log_min_isr.to_string());
        }
        // No limit and no similar name may keep a coordinator from working.
        let id = draft.create_topic_on(name, &draft.spread(partitions as usize, copies), configs);
        return find_by_id(draft, id);
    }
    let (num_partitions, replication_factor) = (UNSPECIFIED.into(), UNSPECIFIED);
    create(draft, &CreatableTopic { name: name.into(), num_partitions, replication_factor, ..Default::default() })
}

/// The settings of a coordinator's topic.
fn compacted(segment_bytes: usize) -> Configs {
    Configs::from([("cleanup.policy".into(), "compact".into()), ("segment.bytes".into(), segment_bytes.to_string())])
}

fn check_name(image: &Image, name: &str) -> Result<(), ItemError> {
    name::validate(name)?;
    if image.topic(name).is_some() {
        return Err(ItemError::new(ErrorCode::TOPIC_ALREADY_EXISTS, format!("Topic '{name}' already exists.")));
    }
    if name == RESERVED_NAME || Topic::is_internal_name(name) {
        return Err(ItemError::invalid_request(format!("{name:?} is internal: only the broker creates it")));
    }
    name::colliding(image, name).map_or(Ok(()), |other| {
        let message = format!("{name:?} collides with the topic {other:?}: they differ only in '.' and '_'");
        Err(ItemError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
    })
}

fn configs(image: &Image, wanted: &CreatableTopic) -> Result<Configs, ItemError> {
    let invalid = |message: String| ItemError::new(ErrorCode::INVALID_CONFIG, message);
    let edits = wanted.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.clone(), Edit::Set(value.clone()))),
        None => Err(invalid(format!("the setting {:?} has no value", config.name))),
    });
    let edits = edits.collect::<Result<Vec<_>, _>>()?;
    image.settings().edited(Scope::Topic, &Configs::new(), &edits).map_err(|error| invalid(error.to_string()))
}

/// The replicas of each partition, once the topic's counts or its assignments are found sound.
fn replicas(draft: &Draft, wanted: &CreatableTopic) -> Result<Vec<Vec<NodeId>>, ItemError> {
    let given = |count: i32| (count != i32::from(UNSPECIFIED)).then_some(count);
    let (partitions, copies) = (given(wanted.num_partitions), given(wanted.replication_factor.into()));
    if let Some(first) = wanted.assignments.first() {
        if partitions.is_some() || copies.is_some() {
            return Err(ItemError::invalid_request(
                "with assignments, the partitions and the replication factor must be -1",
            ));
        }
        let lists = assignment::in_order(&wanted.assignments)?;
        assignment::validate(draft, &lists, lists.len(), first.broker_ids.len())?;
        check_room(draft, lists.len(), first.broker_ids.len())?;
        return Ok(lists.into_iter().map(Vec::from).collect());
    }
    let partitions = partitions.unwrap_or(draft.settings().num_partitions);
    let copies = copies.unwrap_or(draft.default_copies() as i32);
    let (code, message) = if copies < 1 {
        (ErrorCode::INVALID_REPLICATION_FACTOR, format!("the replication factor must be positive or -1, not {copies}"))
    } else if partitions < 1 {
        (ErrorCode::INVALID_PARTITIONS, format!("the number of partitions must be positive or -1, not {partitions}"))
    } else {
        check_copies(draft, copies as usize)?;
        check_room(draft, partitions as usize, copies as usize)?;
        return Ok(draft.spread(partitions as usize, copies as usize));
    };
    Err(ItemError::new(code, message))
}
