//! `cluster recover`: restarts, from the survivors, each group that has lost its majority for good.
//!
//! One node surveys all, has each fence the lost ones, and then forces the metadata and the lanes in turn. Every step
//! may be made again, so a recovery that was cut short is finished by another.
//!
//! **Invariant:** nothing is changed unless every node has answered or was named as lost, and no survivor reaches a
//! named one.
//! **Invariant:** a group that can still elect a leader is left alone. Any other keeps all that any survivor knows to be
//! committed.
//! **Invariant:** nothing is changed while a node answers that the metadata has removed.
//! **Invariant:** every survivor has the fence on disk before any group is forced.
//! **Invariant:** a field number keeps its meaning for ever.

mod fence;
mod plan;
mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use futures_util::future::{join_all, try_join_all};
use prost::Message;
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use self::fence::Fence;
pub(crate) use self::fence::{FILE as FENCES_FILE, keep_fences, raise_stored_fences, read_fences};
use self::plan::{LanePlan, Plan, Survey};
use self::replicas::{Inspect, PartitionName, Restart};
use crate::metadata::{Draft, Image, LaneId, LaneInfo};
use crate::moves::is_stillborn;
use crate::node::Node;
use crate::replication::{GroupId, Term};
use crate::rpc::{Call, Services};

/// For metadata that still has its majority.
const CONTROLLER_WAIT_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Message)]
pub(crate) struct Recover {
    #[prost(int32, repeated, tag = 1)]
    lost: Vec<i32>,
    #[prost(bool, tag = 2)]
    dry_run: bool,
    /// To the survivor with the best log of the metadata.
    #[prost(bool, tag = 3)]
    is_forwarded: bool,
}

/// What a recovery did, or would do.
#[derive(Message, Serialize, ToSchema)]
pub(crate) struct Recovery {
    /// False if every group can elect a leader as it is. Then nothing is changed.
    #[prost(bool, tag = 1)]
    is_needed: bool,
    #[prost(int32, repeated, tag = 2)]
    survivors: Vec<i32>,
    /// The nodes whose present or former data directories are shut out for good.
    #[prost(int32, repeated, tag = 3)]
    fenced: Vec<i32>,
    /// The node from which the metadata restarts, unless that has its majority.
    #[prost(int32, optional, tag = 4)]
    metadata_node_id: Option<i32>,
    #[prost(message, repeated, tag = 5)]
    partitions: Vec<Loss>,
    /// What else may be lost, in words.
    #[prost(string, repeated, tag = 6)]
    notes: Vec<String>,
}

/// A partition that restarts.
#[derive(Message, Serialize, ToSchema)]
pub(crate) struct Loss {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(int32, tag = 2)]
    partition: i32,
    /// Where it restarts.
    #[prost(int32, tag = 3)]
    node_id: i32,
    /// Every record below this offset is kept. A dry run may give a lower one than the recovery does.
    #[prost(int64, tag = 4)]
    may_lose_from_offset: i64,
    /// Whether no survivor has any of it, so that it starts empty.
    #[prost(bool, tag = 5)]
    #[serde(rename = "lost_whole")]
    is_lost_whole: bool,
}

#[derive(Message)]
pub(crate) struct Verdict {
    #[prost(message, required, tag = 1)]
    recovery: Recovery,
    #[prost(string, optional, tag = 2)]
    problem: Option<String>,
}

impl Call for Recover {
    const SERVICE: u16 = 42;
    const WAIT_MAX: Duration = Duration::from_secs(25);
    type Response = Verdict;
}

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, answer_recover);
    services.answer(node, replicas::answer_inspect);
    services.answer(node, replicas::answer_restart);
    services.answer(node, fence::answer_fence);
}

/// The error says what stands in the way.
pub(crate) async fn recover(node: &Node, lost: Vec<i32>, dry_run: bool) -> Result<Recovery, String> {
    ask(node, node.id, &Recover { lost, dry_run, is_forwarded: false }).await
}

async fn ask(node: &Node, conductor: NodeId, request: &Recover) -> Result<Recovery, String> {
    let verdict = node.peers.call(conductor, request).await.map_err(|error| unfinished(conductor, error))?;
    verdict.problem.map_or(Ok(verdict.recovery), Err)
}

async fn answer_recover(node: Arc<Node>, request: Recover) -> Verdict {
    // In a task of its own, so that it does not end halfway because its caller has left.
    let outcome = tokio::spawn(async move { conduct(&node, request).await }).await;
    match outcome.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(recovery) => Verdict { recovery, problem: None },
        Err(problem) => Verdict { recovery: Recovery::default(), problem: Some(problem) },
    }
}

fn unfinished(node: NodeId, cause: impl std::fmt::Display) -> String {
    format!("node {node} did not finish its part ({cause}); run the same command again, which is safe")
}

async fn conduct(node: &Node, request: Recover) -> Result<Recovery, String> {
    let _turn = node.cluster.recovery_turn.try_lock().map_err(|_| "another recovery is under way".to_owned())?;
    let named: BTreeSet<_> = request.lost.iter().copied().map(NodeId).collect();
    if named.contains(&node.id) {
        return Err(format!(
            "node {} is alive: name only the nodes that will never come back with their data",
            node.id
        ));
    }
    let foresight = node.metadata.foresee().await?;
    let survey = survey(node, &foresight.image, &named).await;
    let must_force_metadata = !survey.can_elect(GroupId::Metadata, None);
    let image = if must_force_metadata {
        match survey.best(GroupId::Metadata, &[node.id], |_| true) {
            None => return Err("no survivor has the cluster's metadata, so there is nothing to restart from".into()),
            Some(best) if best.node == node.id => foresight.image.clone(),
            Some(best) if request.is_forwarded => return Err(unfinished(best.node, "its log has changed meanwhile")),
            Some(best) => return ask(node, best.node, &Recover { is_forwarded: true, ..request }).await,
        }
    } else {
        let caught_up = timeout(CONTROLLER_WAIT_MAX, node.metadata.catch_up()).await;
        caught_up.map_err(|_| "the metadata has a majority but no leader yet: try again".to_owned())?;
        node.metadata.image()
    };
    // The survey may have no replica of it, so it would be taken for lost.
    let is_new = |(id, lane): (&LaneId, &LaneInfo)| {
        foresight.image.lanes().get(id).is_none_or(|before| lane.is_founded() && !before.is_founded())
    };
    if image.lanes().iter().any(is_new) {
        return Err("a lane was made while the nodes were asked what they hold: try again".into());
    }
    let plan = Plan::make(&survey, &image, &named)?;
    let is_needed = must_force_metadata || !plan.lanes.is_empty();
    if is_needed && !request.dry_run {
        tracing::warn!(lost = ?plan.lost, lanes = plan.lanes.len(), must_force_metadata, "recovering the cluster");
        let fence = &Fence::new(&plan.lost);
        try_join_all(survey.nodes().map(|survivor| fence.raise_on(node, survivor))).await?;
        if must_force_metadata {
            let forced = node.metadata.force(&foresight, plan.term, |draft| record(draft, &image, &plan)).await;
            forced.map_err(|cause| unfinished(node.id, cause))?;
        } else {
            node.metadata
                .change(|draft| record(draft, &image, &plan))
                .await
                .map_err(|cause| unfinished(node.id, cause))?;
        }
    }
    let term = (!request.dry_run).then_some(plan.term);
    let restarts = plan.lanes.iter().map(|(&id, lane)| restart(node, &image, id, lane, term));
    let losses: Result<Vec<_>, _> = join_all(restarts).await.into_iter().collect();
    let mut partitions: Vec<_> = losses?.into_iter().flatten().collect();
    partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    let fenced: BTreeSet<_> = plan.lost.iter().filter(|_| is_needed).map(|id| id.node.0).collect();
    let mut notes = notes(must_force_metadata, &partitions);
    // Metadata that restarts may have forgotten that a move has ended, which undoes it whatever its lanes have.
    notes.extend(notes_on_moves(&image, |lane| must_force_metadata || plan.lanes.contains_key(&lane)));
    Ok(Recovery {
        is_needed,
        survivors: survey.nodes().map(|survivor| survivor.0).collect(),
        fenced: fenced.into_iter().collect(),
        metadata_node_id: must_force_metadata.then_some(node.id.0),
        partitions,
        notes,
    })
}

async fn survey(node: &Node, image: &Image, named: &BTreeSet<NodeId>) -> Survey {
    for info in image.nodes().values().filter(|info| node.peers.address_of(info.raft_id().node).is_none()) {
        node.peers.locate(info.raft_id(), &info.rpc_address);
    }
    let inspect = &Inspect::new(named.iter().filter_map(|&lost| node.peers.address_of(lost)).collect());
    let others = node.peers.nodes().into_iter().filter(|other| !named.contains(other));
    let answers = others.chain([node.id]).map(|other| async move { (other, node.peers.call(other, inspect).await) });
    Survey::new(BTreeMap::from_iter(join_all(answers).await))
}

/// `surveyed` is the image for which the plan was made.
fn record(draft: &mut Draft, surveyed: &Image, plan: &Plan) {
    draft.note_recovery(plan.term, plan.lost.iter().copied());
    for (&id, lane) in &plan.lanes {
        if let Some((replicas, present)) = lane.new_replicas.clone().zip(draft.lanes().get(&id).cloned()) {
            let (joining, leaving, founders) = (replicas[1..].to_vec(), Vec::new(), Vec::new());
            draft.set_lane(id, &LaneInfo { replicas, joining, leaving, founders, ..present });
        }
    }
    // The metadata may have forgotten that such a lane was founded, and it would be replaced with all that it holds.
    for &id in surveyed.lanes().keys() {
        if draft.lanes().get(&id).is_some_and(|lane| is_stillborn(draft, lane)) {
            draft.mark_founded(id);
        }
    }
}

/// Without a term, it only looks.
async fn restart(
    node: &Node,
    image: &Image,
    id: LaneId,
    lane: &LanePlan,
    term: Option<Term>,
) -> Result<Vec<Loss>, String> {
    let mut partitions = Vec::new();
    for topic in image.topics() {
        partitions.extend((0..topic.partition_count()).filter(|&it| topic.lane(it) == Some(id)).map(|it| (topic, it)));
    }
    let names = partitions.iter().map(|(topic, index)| PartitionName::new(topic.id, *index)).collect();
    let from = lane.from;
    let ends = Restart::new(id, term, names).on(node, from).await?;
    let mut losses = Vec::new();
    for ((topic, partition), may_lose_from_offset) in partitions.into_iter().zip(ends) {
        let (topic, is_lost_whole) = (topic.name.to_string(), lane.is_lost_whole);
        losses.push(Loss { topic, partition, node_id: from.0, may_lose_from_offset, is_lost_whole });
    }
    Ok(losses)
}

fn notes(is_metadata_forced: bool, partitions: &[Loss]) -> Vec<String> {
    let touches = |topic: &str| partitions.iter().any(|loss| loss.topic == topic);
    let notes = [
        (is_metadata_forced, "the last changes to topics, settings, users, ACLs, quotas and links may be undone"),
        (!partitions.is_empty(), "offsets of lost records are used again, so check where consumers resume"),
        (touches(crate::metadata::OFFSETS_TOPIC), "groups may go back to offsets that they committed earlier"),
        (
            touches(crate::metadata::TRANSACTIONS_TOPIC),
            "the last transactions may be kept in part, or stay open: `kafka-transactions find-hanging` finds those",
        ),
    ];
    notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()).collect()
}

/// A partition that is moving restarts from the lane that it is leaving, whatever the other has of it.
fn notes_on_moves(image: &Image, is_affected: impl Fn(LaneId) -> bool) -> Vec<String> {
    let affected = image.moves().into_iter().filter(|(topic, index, _)| topic.lane(*index).is_some_and(&is_affected));
    let notes = affected.map(|(topic, index, moving)| {
        let nodes = Vec::from_iter(image.replicas(moving.to()).iter().map(|node| node.0));
        format!("{}-{index} was moving to nodes {nodes:?}: what only they have of it may be discarded too", topic.name)
    });
    notes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Configs, NodeInfo, Topic};
    use crate::raft_id::RaftId;

    #[test]
    fn a_lane_that_restarts_is_not_taken_for_one_that_never_began() {
        let (mut draft, ids) =
            (Draft::blank(Settings::default()), [0, 1].map(|it| RaftId { node: NodeId(it), directory: 1 }));
        ids.into_iter().for_each(|id| draft.set_node(NodeInfo { id: id.into(), ..NodeInfo::default() }));
        draft.create_topic_on("t", &[vec![NodeId(0), NodeId(1)], vec![NodeId(0)]], Configs::new());
        let (surveyed, lane) =
            (Image::clone(&draft), LanePlan { from: NodeId(0), is_lost_whole: false, new_replicas: None });
        let plan = Plan { lost: [ids[1]].into(), term: Term(9), lanes: [(LaneId(0), lane)].into() };
        record(&mut draft, &surveyed, &plan);
        assert_eq!(Vec::from_iter(draft.lanes().values().map(LaneInfo::is_founded)), [true, false]);
    }

    #[test]
    fn a_move_is_noted_if_the_lane_that_it_leaves_is_affected() {
        let mut draft = Draft::blank(Settings::default());
        draft.create_topic_on("t", &[vec![NodeId(2)], vec![NodeId(2)]], Configs::new());
        let mut topic = Topic::clone(draft.topic("t").unwrap());
        draft.send(&mut topic, vec![(1, vec![NodeId(0)])], false);
        draft.set_topic(&topic);
        let notes = |lost| notes_on_moves(&draft, |lane| draft.replicas(lane) == [NodeId(lost)]);
        assert_eq!(notes(2), ["t-1 was moving to nodes [0]: what only they have of it may be discarded too"]);
        assert!(notes(0).is_empty());
    }
}
