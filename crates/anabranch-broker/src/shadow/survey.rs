//! Gathers how far a link has come from the nodes that know: each partition's leader, and the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use futures_util::future::join_all;
use prost::Message;

use super::pull::checks::GONE;
use super::tasks::TaskReport;
use super::{Running, topics_of};
use crate::clock;
use crate::lane::{Fork, OpenTransaction};
use crate::metadata::{ShadowTopic, Topic};
use crate::node::Node;
use crate::rpc::Call;
use crate::stored::StoredTopicId;

/// A copy that has all is not behind while its next fetch is only this late.
const ANSWER_MARGIN_MS: i64 = 1000;

#[derive(Clone, Message)]
pub(crate) struct SurveyRequest {
    /// Empty for the topics whose links are deleted.
    #[prost(string, tag = 1)]
    link: String,
}

impl Call for SurveyRequest {
    const SERVICE: u16 = 60;
    const WAIT_MAX: Duration = Duration::from_secs(2);
    type Response = NodeReport;
}

#[derive(Clone, Message)]
pub(crate) struct NodeReport {
    #[prost(message, repeated, tag = 1)]
    partitions: Vec<PartitionReport>,
    #[prost(message, repeated, tag = 2)]
    tasks: Vec<TaskReport>,
}

/// What its leader says of a partition.
#[derive(Clone, Message)]
pub(crate) struct PartitionReport {
    #[prost(message, required, tag = 1)]
    topic: StoredTopicId,
    #[prost(int32, tag = 2)]
    index: i32,
    #[prost(uint64, tag = 3)]
    generation: u64,
    #[prost(int64, tag = 4)]
    pub(crate) start: i64,
    #[prost(int64, tag = 5)]
    pub(crate) end: i64,
    /// As last heard of.
    #[prost(int64, optional, tag = 6)]
    pub(crate) source_end: Option<i64>,
    /// For how long the source may have had records that the copy lacks.
    #[prost(int64, tag = 7)]
    pub(crate) lag_ms: i64,
    /// Why it is not being copied now.
    #[prost(string, optional, tag = 8)]
    pub(crate) trouble: Option<String>,
    #[prost(message, repeated, tag = 9)]
    pub(crate) open: Vec<OpenTransaction>,
    #[prost(message, optional, tag = 10)]
    pub(crate) fork: Option<Fork>,
    #[prost(int32, tag = 11)]
    pub(crate) source_epoch_max: i32,
    #[prost(int64, tag = 12)]
    pub(crate) producer_id_max: i64,
    #[prost(int32, tag = 13)]
    pub(crate) leader_epoch: i32,
    /// Its leader has learnt that the topic has taken over.
    #[prost(bool, tag = 14)]
    pub(crate) takes_writes: bool,
    /// The source has just shown that it has no more.
    #[prost(bool, tag = 15)]
    pub(crate) is_caught_up: bool,
}

#[derive(Default)]
pub(crate) struct Survey {
    partitions: BTreeMap<(TopicId, i32), PartitionReport>,
    pub(super) tasks: Vec<TaskReport>,
}

impl Survey {
    /// From every node that answers.
    pub(crate) async fn of_cluster(node: &Arc<Node>, link: &str) -> Self {
        let (request, view) = (SurveyRequest { link: link.into() }, node.cluster.view());
        let answers = join_all(view.alive().iter().map(|&other| node.peers.call(other, &request))).await;
        Self::from_reports(answers.into_iter().flatten())
    }

    pub(crate) fn of_node(node: &Node, link: &str) -> Self {
        Self::from_reports([report(node, link)])
    }

    fn from_reports(reports: impl IntoIterator<Item = NodeReport>) -> Self {
        let mut survey = Self::default();
        for NodeReport { partitions, tasks } in reports {
            survey.tasks.extend(tasks);
            for report in partitions {
                // A leader that has been replaced may not know it yet.
                let key = (report.topic.get(), report.index);
                if survey.partitions.get(&key).is_none_or(|other| other.leader_epoch < report.leader_epoch) {
                    survey.partitions.insert(key, report);
                }
            }
        }
        survey
    }

    /// `None` if no leader answered for it, or it has yet to become this copy.
    pub(crate) fn partition(&self, shadow: &ShadowTopic, index: i32) -> Option<&PartitionReport> {
        self.partitions.get(&(shadow.id.get(), index)).filter(|report| report.generation == shadow.generation)
    }

    /// `None` unless there is a report of each partition.
    pub(crate) fn topic(&self, topic: &Topic, shadow: &ShadowTopic) -> Option<Vec<&PartitionReport>> {
        (0..topic.partition_count()).map(|index| self.partition(shadow, index)).collect()
    }
}

pub(crate) async fn answer(node: Arc<Node>, request: SurveyRequest) -> NodeReport {
    report(&node, &request.link)
}

fn report(node: &Node, name: &str) -> NodeReport {
    let (image, now_ms, running) = (node.metadata.image(), clock::unix_ms(), Running::of(node, name));
    let link = image.shadows().link(name);
    let patience_ms = link.map_or(0, |link| i64::from(link.spec.client.fetch_wait_max_ms)) + ANSWER_MARGIN_MS;
    let mut partitions = Vec::new();
    for (topic, shadow) in topics_of(&image, name) {
        for index in 0..topic.partition_count() {
            let Ok(partition) = node.partitions.leader(topic, index) else { continue };
            let pulse = running.as_ref().and_then(|it| it.pulses.lock().get(&(topic.id, index)).cloned());
            let pulse = pulse.map(|pulse| pulse.lock().clone()).unwrap_or_default();
            let (leader_epoch, state) = (partition.leader_epoch().0, partition.state());
            let (shadowing, watermarks) = (&state.shadowing, state.watermarks);
            let source_end = shadowing.source_end.max(pulse.source_end.map(|end| end.0));
            let last_record_ms = shadowing.last_batch.map(|it| it.max_timestamp).filter(|it| (0..=now_ms).contains(it));
            let fresh_ms = pulse.caught_up_ms.max(last_record_ms).or(link.map(|link| link.created_ms));
            let has_all = source_end <= Some(watermarks.end.0);
            let is_final = has_all && pulse.trouble.as_deref() == Some(GONE);
            let is_caught_up = pulse.caught_up_ms.is_some_and(|at_ms| now_ms - at_ms <= patience_ms)
                && pulse.trouble.is_none()
                && has_all;
            partitions.push(PartitionReport {
                topic: shadow.id,
                index,
                generation: shadowing.generation,
                start: watermarks.start.0,
                end: watermarks.end.0,
                source_end,
                lag_ms: if is_caught_up || is_final { 0 } else { (now_ms - fresh_ms.unwrap_or(now_ms)).max(0) },
                trouble: pulse.trouble,
                open: if shadowing.is_copy() { state.open_transactions() } else { Vec::new() },
                fork: shadowing.fork.clone(),
                source_epoch_max: shadowing.source_epoch_max,
                producer_id_max: shadowing.producer_id_max,
                leader_epoch,
                is_caught_up,
                takes_writes: shadow.takes_writes()
                    && Some(state.epoch_base) >= topic.epoch_base(index)
                    && !shadowing.is_copy()
                    && shadowing.fenced == topic.settings.read_only,
            });
        }
    }
    let tasks =
        running.filter(|_| node.metadata.is_controller()).map(|it| it.reports.lock().values().cloned().collect());
    NodeReport { partitions, tasks: tasks.unwrap_or_default() }
}
