//! The controller's part: it takes each topic that is failing back through the steps, and begins again after a failure.
//!
//! **Invariant:** nothing is cut before the metadata says that all of its topic's stranded records are kept.
//! **Invariant:** nothing is cut unless the cluster that took over has just shown that it still has the topic.

use std::sync::Arc;

use tokio::time::sleep;

use super::errand::{self, Clamp, Gather, Job, Keep, Limits};
use super::forks::{self, Remotes};
use super::{each, stranded};
use crate::lane::{Cut, Haul};
use crate::metadata::{Draft, Failback, OFFSETS_TOPIC, Rescue, ShadowTopic, Topic, TopicState};
use crate::node::Node;
use crate::shadow::source::ByPartition;
use crate::shadow::tasks::Round;
use crate::shadow::{LinkedTopic, Running, polls, until};
use crate::topics;

/// A topic that is failing back, as it was when a step began.
struct Subject {
    topic: Arc<Topic>,
    shadow: Arc<ShadowTopic>,
    failback: Failback,
}

impl Subject {
    fn new((topic, shadow): LinkedTopic) -> Self {
        Self { failback: shadow.failback.clone().unwrap_or_default(), topic, shadow }
    }
}

/// What a step has brought about.
#[derive(Clone)]
enum Outcome {
    Rescued(Vec<Rescue>),
    Cut(Vec<Rescue>),
    /// The source has only this many partitions, and a topic cannot lose any.
    Outgrown(usize),
}

/// Runs for ever.
pub(in crate::shadow) async fn run(node: &Arc<Node>, running: &Running) {
    let failing_back =
        || running.topics_to_tend(node, |it| it.state() == TopicState::FailingBack && it.failback.is_some());
    loop {
        until(node, failing_back).await;
        for delay in polls() {
            let Some(topics) = failing_back() else { break };
            let (fresh, rescued): (Vec<_>, Vec<_>) =
                topics.into_iter().map(Subject::new).partition(|it| it.failback.rescues.is_empty());
            if !rescued.is_empty() {
                let outcomes = cut_all(node, running, &rescued).await;
                note(node, &rescued, outcomes.unwrap_or_else(|reason| vec![Err(reason); rescued.len()])).await;
            }
            note(node, &fresh, each(fresh.iter().map(|subject| rescue_topic(node, subject)).collect()).await).await;
            sleep(delay).await;
        }
    }
}

async fn rescue_topic(node: &Node, subject: &Subject) -> Result<Outcome, String> {
    let rescues = each((0..subject.topic.partition_count()).map(|index| rescue(node, subject, index)).collect()).await;
    rescues.into_iter().collect::<Result<_, _>>().map(Outcome::Rescued)
}

async fn rescue(node: &Node, Subject { topic, shadow, failback }: &Subject, index: i32) -> Result<Rescue, String> {
    let (generation, image) = (shadow.generation, node.metadata.image());
    errand::send(node, topic, index, generation, Job::Freeze(())).await?;
    let mut keeper =
        image.topic(&stranded::name_for(&image, topic)?).filter(|it| index < it.partition_count()).cloned();
    let (mut from, mut records) = (0, 0);
    if let Some(keeper) = &keeper {
        let kept = errand::send(node, keeper, index, generation, Job::Keep(Keep::default())).await?;
        (from, records) = (kept.next, kept.records);
    }
    loop {
        let gather = Gather { parting: failback.parting(index), from };
        let found = errand::send(node, topic, index, generation, Job::Gather(gather)).await?;
        if found.records > 0 {
            let keeper = match &mut keeper {
                Some(keeper) => keeper,
                none => {
                    let provided = node.change_metadata(|draft| stranded::provide(draft, topic)).await;
                    none.insert(provided.map_err(|code| code.to_string())??)
                }
            };
            let keep = Keep { haul: Haul { from, next: found.next }, batch: found.batch };
            records = errand::send(node, keeper, index, generation, Job::Keep(keep)).await?.records;
        }
        from = found.next;
        if from >= found.end {
            return Ok(Rescue { shared_below: found.shared_below, end: found.end, records, is_anew: !found.can_keep });
        }
    }
}

async fn cut_all(
    node: &Arc<Node>,
    running: &Running,
    subjects: &[Subject],
) -> Result<Vec<Result<Outcome, String>>, String> {
    let Round { link, source, .. } = running.round(node).await.map_err(|setback| setback.to_string())?;
    let names: Vec<_> = subjects.iter().map(|subject| &*subject.topic.name).collect();
    let listed = source.topics(&link, Some(names.clone())).await.map_err(|setback| setback.to_string())?;
    let remotes = forks::read(&source, listed).await.map_err(|setback| setback.to_string())?;
    // Before the cut too, since a failover may call the failback off at any moment.
    clamp(node, subjects).await?;
    let intact = forks::intact(&source, &remotes, &names).await;
    let outcomes = each(subjects.iter().map(|subject| cut(node, subject, &remotes, &intact)).collect()).await;
    clamp(node, subjects).await?;
    Ok(outcomes)
}

async fn cut(node: &Node, subject: &Subject, remotes: &Remotes, intact: &ByPartition<bool>) -> Result<Outcome, String> {
    let Subject { topic, shadow, failback } = subject;
    let remote = remotes.get(&*topic.name).filter(|remote| remote.listed.topic_id == shadow.source_topic_id.get());
    let remote = remote.ok_or("the source no longer shows the topic")?;
    if remote.forked.as_ref()?.as_ref().is_none_or(|forked| forked.generation != failback.source_generation) {
        return Err("the source's topic no longer shows the fork".into());
    }
    if remote.listed.partitions.len() < topic.lanes.len() {
        return Ok(Outcome::Outgrown(remote.listed.partitions.len()));
    }
    let mut cuts = Vec::new();
    for index in 0..topic.partition_count() {
        let parting = failback.parting(index);
        let is_intact = if parting.offset == 0 { Some(&true) } else { intact.get(&(topic.name.to_string(), index)) };
        let is_intact = is_intact.ok_or_else(|| format!("the source's leader of partition {index} does not answer"))?;
        let cut = Cut { parting, anew: !is_intact, witness: None };
        cuts.push(errand::send(node, topic, index, shadow.generation, Job::Cut(cut)));
    }
    let mut rescues = failback.rescues.clone();
    for ((index, rescue), answer) in (0..).zip(&mut rescues).zip(each(cuts).await) {
        rescue.is_anew = answer?.end < failback.parting(index).offset;
    }
    Ok(Outcome::Cut(rescues))
}

async fn clamp(node: &Node, subjects: &[Subject]) -> Result<(), String> {
    let Some(offsets) = node.metadata.image().topic(OFFSETS_TOPIC).cloned() else { return Ok(()) };
    let limits = subjects.iter().map(|Subject { topic, failback, .. }| {
        (topic.name.to_string(), Limits { offsets: failback.rescues.iter().map(|it| it.shared_below).collect() })
    });
    let job = Job::Clamp(Clamp { limits: limits.collect() });
    let errands = (0..offsets.partition_count()).map(|index| errand::send(node, &offsets, index, 0, job.clone()));
    let errands = errands.collect();
    each(errands).await.into_iter().try_for_each(|answer| answer.map(drop))
}

/// Stores how far each of `subjects` has come, or what it waits for.
async fn note(node: &Node, subjects: &[Subject], outcomes: Vec<Result<Outcome, String>>) {
    let decide = |draft: &mut Draft| {
        for (subject, outcome) in subjects.iter().zip(&outcomes) {
            let is_same = draft.shadows().is_current(&subject.shadow);
            let Some(topic) = draft.topic_by_id(subject.topic.id).filter(|_| is_same).cloned() else { continue };
            match outcome {
                Ok(outcome) => advance(draft, &topic, subject, outcome.clone()),
                Err(reason) if *reason == subject.shadow.reason => {}
                Err(reason) => draft.set_shadow_topic(subject.shadow.in_state(TopicState::FailingBack, reason)),
            }
        }
    };
    if !subjects.is_empty()
        && let Err(error) = node.change_metadata(decide).await
    {
        tracing::warn!(%error, "a failback waits for this cluster's metadata");
    }
}

fn advance(draft: &mut Draft, topic: &Topic, Subject { shadow, failback, .. }: &Subject, outcome: Outcome) {
    let mut next = shadow.in_state(TopicState::Active, "");
    let rescues = match outcome {
        Outcome::Rescued(rescues) => {
            next.set_state(TopicState::FailingBack);
            rescues
        }
        Outcome::Cut(rescues) => {
            // As each partition has done at its cut.
            draft.raise_epochs(topic, std::iter::repeat(1));
            rescues
        }
        Outcome::Outgrown(partitions) => {
            let replicas = draft.spread(partitions, topics::replication_factor(draft, topic));
            draft.delete_topic(topic);
            next.id = draft.create_topic_on(&topic.name, &replicas, topic.configs.clone()).into();
            failback.rescues.iter().map(|rescue| Rescue { is_anew: true, ..*rescue }).collect()
        }
    };
    let stranded: u64 = rescues.iter().map(|rescue| rescue.records).sum();
    let state = next.state().name();
    tracing::info!(link = next.link, topic = ?topic.name, state, stranded, "a failback has made a step");
    draft.set_shadow_topic(ShadowTopic { failback: Some(Failback { rescues, ..failback.clone() }), ..next });
}
