//! What must hold before a partition is fetched on a connection, and again after any error: that the broker is of the
//! pinned cluster, that its topic is the pinned one, and that its log still holds what was copied.
//!
//! Every fetch then names the leader epoch that was checked, so a change of leader leads back here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::RawConnection;
use anabranch_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use anabranch_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use anabranch_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;
use anabranch_protocol::messages::{MetadataRequest, OffsetForLeaderEpochRequest};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId};

use super::flow::{Flow, Halt};
use super::{Target, names};
use crate::metadata::{Draft, Link, ShadowTopic, TopicState};
use crate::node::Node;
use crate::shadow::source::{METADATA_VERSIONS, check_cluster, metadata_request};
use crate::shadow::tasks::Setback;
use crate::shadow::topic_sync::check_identity;

/// Before Kafka 2.4, a partition that is being reassigned is listed with a stale epoch.
const SOUND_EPOCHS_VERSION_MIN: i16 = 9;
/// The trouble of a partition whose topic was deleted at the source.
pub(in crate::shadow) const GONE: &str = "the source has no such topic";
/// The trouble of a partition whose records this cluster has no room for.
pub(in crate::shadow) const DISK_FULL: &str = "a disk of this cluster is full";

/// For each of `targets`, where its copy goes on, or why it cannot.
pub(super) async fn check(
    connection: &RawConnection,
    broker: NodeId,
    link: &Link,
    targets: &[Target],
) -> Result<Vec<Result<Flow, Halt>>, Setback> {
    let has_sound_epochs = connection.version::<MetadataRequest>(METADATA_VERSIONS)? >= SOUND_EPOCHS_VERSION_MIN;
    let request = metadata_request(Some(names(targets.iter())));
    let response = connection.ask(METADATA_VERSIONS, &request, Duration::ZERO).await?;
    check_cluster(link, response.cluster_id.as_deref().unwrap_or_default())?;
    let listed: BTreeMap<_, _> = response.topics.iter().filter_map(|it| Some((it.name.as_deref()?, it))).collect();
    let resume = |target: &Target| {
        let topic = listed.get(&*target.key.0).copied();
        topic.map_or(Ok(()), |topic| check_identity(&target.shadow, topic)).map_err(Halt::Fault)?;
        let partition = find(topic, target.key.1).map_err(Halt::Retry)?;
        if partition.leader_id != broker {
            return Err(Halt::Retry("the source's partition is changing its leader".into()));
        }
        Ok(Flow::resume(target, if has_sound_epochs { partition.leader_epoch } else { LeaderEpoch::NONE }))
    };
    let flows: Vec<_> = targets.iter().map(resume).collect();
    let ends = epoch_ends(connection, targets, &flows).await?;
    let compare = |(target, flow): (&Target, Result<Flow, Halt>)| {
        let flow = flow?;
        check_epoch(&flow, ends.get(&(target.key.0.to_string(), target.key.1))).map(|()| flow)
    };
    Ok(targets.iter().zip(flows).map(compare).collect())
}

pub(in crate::shadow) fn is_gone(topic: Option<&MetadataResponseTopic>) -> bool {
    topic.is_none_or(|topic| topic.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

pub(in crate::shadow) fn find(
    topic: Option<&MetadataResponseTopic>,
    index: i32,
) -> Result<&MetadataResponsePartition, String> {
    let topic = topic.filter(|_| !is_gone(topic)).ok_or(GONE)?;
    topic.error_code.into_result().map_err(|code| format!("the source does not show the topic: {code}"))?;
    let in_place = topic.partitions.get(index as usize).into_iter();
    let found = in_place.chain(&topic.partitions).find(|partition| partition.partition_index == index);
    found.ok_or_else(|| "the source's topic has no such partition".into())
}

/// Where, by the source's log as it is now, the epoch of each copy's last batch ended.
async fn epoch_ends(
    connection: &RawConnection,
    targets: &[Target],
    flows: &[Result<Flow, Halt>],
) -> Result<BTreeMap<(String, i32), EpochEndOffset>, Setback> {
    let mut asked = BTreeMap::<&str, Vec<_>>::new();
    for (Target { key: (name, index), .. }, flow) in targets.iter().zip(flows) {
        if let Some(flow) = flow.as_ref().ok().filter(|flow| flow.copied_epoch.known().is_some()) {
            asked.entry(name).or_default().push(OffsetForLeaderPartition {
                partition: *index,
                current_leader_epoch: flow.leader_epoch,
                leader_epoch: flow.copied_epoch,
            });
        }
    }
    if asked.is_empty() {
        return Ok(BTreeMap::new());
    }
    let topics = asked.into_iter().map(|(name, partitions)| OffsetForLeaderTopic { topic: name.into(), partitions });
    let request = OffsetForLeaderEpochRequest { replica_id: NodeId::NONE, topics: topics.collect() };
    let answers = connection.ask(2..=4, &request, Duration::ZERO).await?.topics.into_iter();
    let ends =
        answers.flat_map(|it| it.partitions.into_iter().map(move |end| ((it.topic.clone(), end.partition), end)));
    Ok(ends.collect())
}

fn check_epoch(flow: &Flow, answer: Option<&EpochEndOffset>) -> Result<(), Halt> {
    let Some(copied) = flow.copied_epoch.known() else { return Ok(()) };
    let answer = answer.ok_or_else(|| Halt::Retry("the source does not say where its epochs ended".into()))?;
    answer.error_code.into_result().map_err(Halt::refused)?;
    match answer.end_offset.known() {
        // A leader that has been replaced, and does not know it yet, answers the same.
        None => {
            Err(Halt::Suspect(format!("the source's log was truncated: it lacks epoch {copied}, which was copied")))
        }
        Some(end) if end < flow.next || answer.leader_epoch < copied => Err(Halt::Fault(format!(
            "the source's log was truncated: epoch {copied} was copied up to offset {}, and now epoch {} ends at {end}",
            flow.next, answer.leader_epoch
        ))),
        Some(_) => Ok(()),
    }
}

/// Stops these topics until somebody resumes them.
pub(super) async fn fault(node: &Node, faults: &[(Arc<ShadowTopic>, String)]) -> Result<(), Setback> {
    if faults.is_empty() {
        return Ok(());
    }
    let decide = |draft: &mut Draft| {
        for (seen, reason) in faults {
            let current = draft.shadows().topic(seen.id.get());
            let Some(current) = current.filter(|it| it.is_following() && it.generation == seen.generation) else {
                continue;
            };
            let topic = draft.topic_by_id(seen.id.get()).map(|topic| &topic.name);
            tracing::error!(link = seen.link, ?topic, reason, "a shadow topic is faulted");
            draft.set_shadow_topic(current.in_state(TopicState::Faulted, reason));
        }
    };
    Ok(node.metadata.change(decide).await?)
}
