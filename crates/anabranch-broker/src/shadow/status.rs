//! A link as the admin API and the metrics show it.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::links::advice_if_gone;
use super::pull::checks::{DISK_FULL, GONE};
use super::survey::{PartitionReport, Survey};
use super::tasks::{TASKS, TaskState, has_ended};
use super::topics_of;
use crate::lane::{Fork, OpenTransaction};
use crate::metadata::{Image, Link, ShadowTopic, Topic, TopicState};
use crate::node::Node;

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum LinkState {
    Active,
    Paused,
    /// All its topics have taken over, and it takes nothing more from its source.
    Ended,
}

impl LinkState {
    fn of(image: &Image, link: &Link) -> Self {
        match (has_ended(image, link), link.paused) {
            (true, _) => Self::Ended,
            (false, true) => Self::Paused,
            (false, false) => Self::Active,
        }
    }
}

/// A link as it is stored.
#[derive(Serialize, ToSchema)]
pub(crate) struct LinkDescription {
    name: String,
    state: LinkState,
    /// Null until the source has answered once.
    source_cluster_id: Option<String>,
    topic_count: usize,
    /// The link's file with its defaults filled in, and `(hidden)` for each secret.
    #[schema(value_type = Object)]
    config: serde_json::Value,
}

impl LinkDescription {
    pub(crate) fn of(image: &Image, link: &Link) -> Self {
        Self {
            name: link.name().into(),
            state: LinkState::of(image, link),
            source_cluster_id: link.source_cluster_id.clone(),
            topic_count: topics_of(image, link.name()).count(),
            config: serde_json::json!(*link.spec),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct LinkStatus {
    pub(crate) name: String,
    state: LinkState,
    source_cluster_id: Option<String>,
    /// The sum over the topics that are still copies. Null while any is unknown, or the source has never answered.
    lag_records: Option<i64>,
    /// The largest among them.
    lag_seconds: Option<f64>,
    pub(crate) tasks: Vec<TaskStatus>,
    /// By name.
    pub(crate) topics: Vec<TopicStatus>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct TaskStatus {
    pub(crate) name: &'static str,
    pub(crate) state: TaskState,
    reason: Option<String>,
    /// From its last round that succeeded.
    notes: Vec<String>,
    /// When that was, in milliseconds since 1970.
    last_success_ms: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct TopicStatus {
    pub(crate) name: String,
    pub(crate) state: TopicState,
    reason: Option<String>,
    /// Offsets that the source was last known to have beyond the copy. Null while any partition's is unknown.
    lag_records: Option<i64>,
    /// For how long the source may have had records that the copy lacks. Both lags stand still once it has taken over.
    lag_seconds: Option<f64>,
    pub(crate) partitions: Vec<PartitionStatus>,
}

/// Offsets are null while its leader does not answer.
#[derive(Serialize, ToSchema)]
pub(crate) struct PartitionStatus {
    partition: i32,
    log_start_offset: Option<i64>,
    log_end_offset: Option<i64>,
    source_end_offset: Option<i64>,
    pub(crate) lag_records: Option<i64>,
    pub(crate) lag_seconds: Option<f64>,
    /// Why it is not being copied now.
    pub(crate) reason: Option<String>,
    /// Those that a failover would abort.
    open_transactions: Vec<Transaction>,
    fork: Option<ForkPoint>,
}

/// Where a partition parted from its source.
#[derive(Serialize, ToSchema)]
struct ForkPoint {
    offset: i64,
    /// The source's leader epoch of the last record below it, if that is known.
    source_epoch: Option<i32>,
    aborted_transactions: Vec<Transaction>,
}

#[derive(Serialize, ToSchema)]
struct Transaction {
    producer_id: i64,
    producer_epoch: i32,
    first_offset: i64,
}

impl From<&OpenTransaction> for Transaction {
    fn from(&OpenTransaction { producer_id, producer_epoch, first_offset }: &OpenTransaction) -> Self {
        Self { producer_id, producer_epoch, first_offset }
    }
}

impl LinkStatus {
    pub(crate) async fn of_cluster(node: &Arc<Node>, link: &Link) -> Self {
        // The image comes first, so that no topic in it has a state that the survey is too old for.
        let image = node.metadata.image();
        Self::new(&image, link, &Survey::of_cluster(node, link.name()).await)
    }

    /// With only the partitions that this node leads, and the tasks if it is the controller.
    pub(crate) fn of_node(node: &Node, link: &Link) -> Self {
        let (image, survey) = (node.metadata.image(), Survey::of_node(node, link.name()));
        let mut status = Self::new(&image, link, &survey);
        status.tasks.retain(|task| task.name != RECORDS && node.metadata.is_controller());
        status.topics.iter_mut().for_each(|topic| topic.partitions.retain(|it| it.log_end_offset.is_some()));
        status
    }

    fn new(image: &Image, link: &Link, survey: &Survey) -> Self {
        let mut topics: Vec<_> = topics_of(image, link.name())
            .map(|(topic, shadow)| TopicStatus::new(image, topic, shadow, survey))
            .collect();
        let copies = || topics.iter().filter(|it| !matches!(it.state, TopicState::FailedOver | TopicState::Promoted));
        let has_answered = link.source_cluster_id.is_some();
        let lag_records = total(copies().map(|it| it.lag_records)).filter(|_| has_answered);
        let lag_seconds = largest(copies().map(|it| it.lag_seconds)).filter(|_| has_answered);
        let state = LinkState::of(image, link);
        let tasks = [records_task(state, &topics)].into_iter().chain(TASKS.iter().map(|task| {
            let report = survey.tasks.iter().find(|report| report.name == task.name);
            let (state, reason) = match (task.interval(image, link), report) {
                (Err(reason), _) => (TaskState::Paused, reason),
                (Ok(_), Some(report)) => (report.state(), &*report.reason),
                (Ok(_), None) => (TaskState::Active, "it has yet to report a round"),
            };
            let (notes, last_success_ms) = report.map(|it| (it.notes.clone(), it.succeeded_ms)).unwrap_or_default();
            TaskStatus { name: task.name, state, reason: given(reason), notes, last_success_ms }
        }));
        let tasks = tasks.collect();
        topics.extend(link.refused.iter().map(|(name, reason)| TopicStatus {
            name: name.clone(),
            state: TopicState::Faulted,
            reason: given(reason),
            lag_records: None,
            lag_seconds: None,
            partitions: Vec::new(),
        }));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let (name, source_cluster_id) = (link.name().into(), link.source_cluster_id.clone());
        Self { name, state, source_cluster_id, lag_records, lag_seconds, tasks, topics }
    }
}

/// The copying itself, shown as one more task.
const RECORDS: &str = "records";

fn records_task(link: LinkState, topics: &[TopicStatus]) -> TaskStatus {
    // A source that says that a topic is gone is not unavailable.
    let trouble = topics.iter().filter(|topic| !is_gone(&topic.partitions)).find_map(|topic| {
        let (index, reason) = topic.partitions.iter().find_map(|it| Some((it.partition, it.reason.as_ref()?)))?;
        let state = if reason == DISK_FULL { TaskState::Faulted } else { TaskState::LinkUnavailable };
        Some((state, format!("{}-{index}: {reason}", topic.name)))
    });
    let (state, reason) = match (link, trouble) {
        (LinkState::Ended, _) => (TaskState::Paused, given("the link's topics have taken over")),
        (LinkState::Paused, _) => (TaskState::Paused, given("the link is paused")),
        (LinkState::Active, None) => (TaskState::Active, None),
        (LinkState::Active, Some((state, reason))) => (state, Some(reason)),
    };
    TaskStatus { name: RECORDS, state, reason, notes: Vec::new(), last_success_ms: None }
}

fn is_gone(partitions: &[PartitionStatus]) -> bool {
    partitions.iter().any(|partition| partition.reason.as_deref() == Some(GONE))
}

impl TopicStatus {
    pub(super) fn new(image: &Image, topic: &Topic, shadow: &ShadowTopic, survey: &Survey) -> Self {
        let is_paused = image.shadows().link(&shadow.link).is_some_and(|link| link.paused);
        let is_pulled = shadow.is_following() && !is_paused;
        let count = if shadow.takes_writes() { shadow.forks.len() as i32 } else { topic.partition_count() };
        let partition = |index| PartitionStatus::new(index, survey.partition(shadow, index), shadow, is_pulled);
        let partitions: Vec<_> = (0..count).map(partition).collect();
        let reason = match shadow.state() {
            TopicState::Faulted => Some(format!(
                "{}; resume it to try again, or fail it over and delete it to copy it anew",
                shadow.reason
            )),
            _ if is_gone(&partitions) => Some(advice_if_gone(&shadow.link, &topic.name)),
            _ => given(&shadow.reason).or_else(|| partitions.iter().find_map(|it| it.reason.clone())),
        };
        Self {
            name: topic.name.to_string(),
            state: if is_paused && shadow.state() == TopicState::Active { TopicState::Paused } else { shadow.state() },
            reason,
            lag_records: total(partitions.iter().map(|partition| partition.lag_records)),
            lag_seconds: largest(partitions.iter().map(|partition| partition.lag_seconds)),
            partitions,
        }
    }
}

impl PartitionStatus {
    fn new(partition: i32, report: Option<&PartitionReport>, shadow: &ShadowTopic, is_pulled: bool) -> Self {
        let fork = shadow.forks.get(partition as usize).filter(|_| shadow.takes_writes());
        let (copied, source_end, lag_ms) = match fork.or(report.and_then(|report| report.fork.as_ref())) {
            Some(fork) if shadow.takes_writes() => (Some(fork.offset), fork.source_end, Some(shadow.last_lag_ms)),
            fork => (
                fork.map(|fork| fork.offset).or(report.map(|it| it.end)),
                report.and_then(|it| it.source_end),
                report.map(|it| it.lag_ms),
            ),
        };
        let trouble = report.map_or_else(|| given("it has no leader here yet"), |report| report.trouble.clone());
        Self {
            partition,
            log_start_offset: report.map(|it| it.start),
            log_end_offset: report.map(|it| it.end),
            source_end_offset: source_end,
            lag_records: source_end.zip(copied).map(|(source_end, copied)| source_end.saturating_sub(copied).max(0)),
            lag_seconds: lag_ms.map(|lag_ms| lag_ms as f64 / 1000.0),
            reason: trouble.filter(|_| is_pulled),
            open_transactions: report.iter().flat_map(|it| &it.open).map(Into::into).collect(),
            fork: fork.map(|Fork { offset, source_epoch, aborted, .. }| ForkPoint {
                offset: *offset,
                source_epoch: (*source_epoch >= 0).then_some(*source_epoch),
                aborted_transactions: aborted.iter().map(Into::into).collect(),
            }),
        }
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// `None` if any is. They rest on what a source claims, which may be anything.
fn total(mut counts: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    counts.try_fold(0, |total: i64, next| Some(total.saturating_add(next?)))
}

/// `None` if any is.
fn largest(mut seconds: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    seconds.try_fold(0.0, |largest: f64, next| Some(largest.max(next?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_end_that_a_source_claims_overflows_the_lag() {
        let lag = |source_end| {
            let mut report = PartitionReport::default();
            (report.end, report.source_end) = (1, source_end);
            PartitionStatus::new(0, Some(&report), &ShadowTopic::default(), true).lag_records
        };
        assert_eq!([lag(Some(5)), lag(Some(i64::MIN)), lag(None)], [Some(4), Some(0), None]);
        assert_eq!(total([lag(Some(i64::MAX)); 2].into_iter()), Some(i64::MAX));
        assert_eq!(total([lag(Some(5)), lag(None)].into_iter()), None);
    }
}
