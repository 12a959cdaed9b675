//! The planned handover: waits until the source has stopped and the copy has all, and only then releases a topic.
//!
//! An Anabranch source is made read-only, and its leaders then name their final offsets. Any other can only be watched:
//! it must stand still, and is watched afterwards too.
//!
//! **Invariant:** a topic is released only at the source's end, with no transaction open, and after the last sync.
//! **Invariant:** one loop sets and lifts the fences, so a round that is under way cannot set one that was lifted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::admin::OffsetQuery;
use anabranch_protocol::messages::IncrementalAlterConfigsRequest;
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;
use anabranch_protocol::{ErrorCode, Offset, TopicId};
use tokio::time::{Instant, sleep};

use super::links::{self, LinkError};
use super::pull::checks::is_gone;
use super::source::Source;
use super::survey::Survey;
use super::tasks::{OFFSET_TASK, Round, Setback, TASKS, TOPIC_TASK};
use super::topic_configs::{READ_ONLY, final_offset};
use super::topic_sync::check_identity;
use super::{LinkedTopic, Running, offset_sync, polls, until};
use crate::metadata::{Draft, Link, ShadowTopic, Topic, TopicState};
use crate::node::Node;
use crate::reconfigure::Resource;

/// For how long a source that cannot be fenced must take no record.
const QUIET_MIN: Duration = Duration::from_secs(2);
const SET: i8 = 0;
const DELETE: i8 = 1;

/// For each topic, an offset in each partition, or what the promotion waits for.
type Ends = BTreeMap<Arc<str>, Result<Vec<Offset>, String>>;

/// Who makes a topic read-only at the source.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fencer {
    Nobody,
    Link,
    /// It is read-only already, and stays so if the promotion is called off.
    Other,
}

#[derive(Default)]
pub(super) struct Admitted {
    /// The topics that may begin.
    pub(super) fencers: BTreeMap<TopicId, Fencer>,
    pub(super) notes: Vec<String>,
}

/// Checks that the promotion of these topics, or with `None` all, may begin. It changes nothing at the source.
pub(super) async fn admit(
    node: &Arc<Node>,
    name: &str,
    topics: Option<&[String]>,
    dry_run: bool,
) -> Result<Admitted, LinkError> {
    let link = links::find(&node.metadata.image(), name)?;
    let running = Running::of(node, name).filter(|_| !link.paused);
    let running = running.ok_or_else(|| LinkError::Conflict("the link is paused; resume it first".into()))?;
    if topics.is_none() && !link.ending {
        // A topic that the source made a moment ago must not be left behind, and a refusal may be out of date.
        if (!dry_run || !link.refused.is_empty()) && TASKS[TOPIC_TASK].interval(&node.metadata.image(), &link).is_ok() {
            running.run_once(node, TOPIC_TASK).await?;
        }
        check_all_made(&*links::find(&node.metadata.image(), name)?)?;
    }
    let mut selected = links::select(&node.metadata.image(), name, topics)?;
    links::require(&selected, "promoted", |shadow| shadow.is_following() || shadow.is_released())?;
    selected.retain(|(_, shadow)| shadow.state() == TopicState::Active);
    let mut admitted = Admitted::default();
    if selected.is_empty() {
        return Ok(admitted);
    }
    let Round { link, source, .. } = running.round(node).await?;
    let listed = source.topics(&link, Some(names(&selected))).await?;
    if let Some((topic, _)) = selected.iter().find(|(topic, _)| is_gone(listed.get(&*topic.name))) {
        return Err(LinkError::Conflict(links::advice_if_gone(name, &topic.name)));
    }
    let configs = source.configs(&names(&selected), &[READ_ONLY]).await.map_err(Setback::from)?;
    let read_only = |name: &str| Some(configs.get(name)?.as_ref().ok()?.get(READ_ONLY)? == "true");
    let open: Vec<_> = names(&selected).into_iter().filter(|name| read_only(name) == Some(false)).collect();
    let refusals = alter_fence(&source, &open, SET, true).await?;
    admitted.notes.extend(refusals.iter().map(|(name, code)| format!("{name} cannot be made read-only: {code}")));
    let can_fence = |topic: &Topic| read_only(&topic.name).is_some() && !refusals.contains_key(&*topic.name);
    for (topic, shadow) in &selected {
        let fencer = match (can_fence(topic), shadow.owns_fence || read_only(&topic.name) == Some(false)) {
            (false, _) => Fencer::Nobody,
            (true, true) => Fencer::Link,
            (true, false) => Fencer::Other,
        };
        admitted.fencers.insert(topic.id, fencer);
    }

    selected.retain(|(topic, _)| !can_fence(topic));
    if !selected.is_empty() {
        let before = ends(&source, &selected, OffsetQuery::Latest).await;
        sleep(QUIET_MIN).await;
        for (name, after) in ends(&source, &selected, OffsetQuery::Latest).await {
            if before.get(&name) != Some(&Ok(after.map_err(Setback::Unavailable)?)) {
                let problem = format!("records still arrive in {name:?} at the source; stop its producers first");
                return Err(LinkError::Conflict(problem));
            }
        }
        admitted.notes.push("the source is not made read-only: the status reports what is written there later".into());
    }
    Ok(admitted)
}

/// A link that has ended makes no more topics, so one that it could not make would be lost.
fn check_all_made(link: &Link) -> Result<(), LinkError> {
    link.refused.iter().find(|(name, _)| link.spec.topics.filters.selects(name)).map_or(Ok(()), |(name, reason)| {
        Err(LinkError::Conflict(format!(
            "{name:?} was never copied ({reason}): mend that, exclude it in the filters, or promote by --topic"
        )))
    })
}

fn names(copies: &[LinkedTopic]) -> Vec<&str> {
    copies.iter().map(|(topic, _)| &*topic.name).collect()
}

/// Sets or deletes what makes these topics read-only at the source, and gives those for which it refuses.
async fn alter_fence(
    source: &Source,
    names: &[&str],
    config_operation: i8,
    validate_only: bool,
) -> Result<BTreeMap<String, ErrorCode>, Setback> {
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let value = (config_operation == SET).then(|| true.to_string());
    let resource = |name: &&str| AlterConfigsResource {
        resource_type: Resource::TOPIC,
        resource_name: (*name).into(),
        configs: vec![AlterableConfig { name: READ_ONLY.into(), config_operation, value: value.clone() }],
    };
    let request = IncrementalAlterConfigsRequest { resources: names.iter().map(resource).collect(), validate_only };
    let answers = source.client.ask_any(0..=1, &request).await?.responses.into_iter();
    Ok(answers.filter_map(|it| Some((it.resource_name, it.error_code.into_result().err()?))).collect())
}

async fn ends(source: &Source, copies: &[LinkedTopic], query: OffsetQuery) -> Ends {
    let counted: Vec<_> = copies.iter().map(|(topic, _)| (&*topic.name, topic.partition_count())).collect();
    source.offsets(&counted, query).await.into_iter().map(|(name, ends)| (name.into(), ends)).collect()
}

/// Runs for ever.
pub(super) async fn run(node: &Arc<Node>, running: &Running) {
    let drain_all = async {
        let promoting = || running.topics_to_tend(node, |it| it.state() == TopicState::Promoting && !it.drained);
        let called_off = || running.topics_to_tend(node, ShadowTopic::has_stray_fence);
        loop {
            until(node, || promoting().or_else(called_off)).await;
            let mut drain = Drain { node, running, still: BTreeMap::new() };
            for delay in polls() {
                if let Some(copies) = called_off() {
                    lift_fences(node, running, &copies).await;
                }
                match promoting() {
                    Some(copies) => drain.advance(&copies).await,
                    None if called_off().is_none() => break,
                    None => {}
                }
                sleep(delay).await;
            }
        }
    };
    let watch_all = async {
        loop {
            let promoted = until(node, || running.topics_to_tend(node, has_open_source)).await;
            // A source that is gone, as it should be by now, has no forgotten producer.
            let _ = report_late_records(node, running, &promoted).await;
            sleep(running.spec.topics.schedule.interval.0).await;
        }
    };
    tokio::join!(drain_all, watch_all);
}

/// The reason of a topic whose promotion is called off, for as long as its source may be read-only.
pub(super) fn still_fenced(topic: &str, cause: &str) -> String {
    format!(
        "the source may still be read-only ({cause}); if that lasts, run there: \
         anabranch topic alter-config {topic} --delete {READ_ONLY}"
    )
}

/// Lets the source take writes again in `copies`, whose promotions were called off, or notes why it does not.
async fn lift_fences(node: &Arc<Node>, running: &Running, copies: &[LinkedTopic]) {
    let refusals = refusals_to_lift(node, running, copies).await;
    let decide = |draft: &mut Draft| {
        for (topic, seen) in copies {
            let cause = match &refusals {
                Ok(refusals) => refusals.get(&*topic.name).map(|code| format!("it answers {code}")),
                Err(setback) => Some(setback.to_string()),
            };
            let owns_fence = cause.is_some();
            let reason = cause.map(|cause| still_fenced(&topic.name, &cause)).unwrap_or_default();
            let is_same = draft.shadows().is_current(seen);
            if is_same && (!owns_fence || reason != seen.reason) {
                draft.set_shadow_topic(ShadowTopic { owns_fence, ..seen.in_state(seen.state(), reason) });
            }
        }
    };
    if let Err(error) = node.metadata.change(decide).await {
        tracing::warn!(link = running.spec.name, %error, "calling off a promotion waits for this cluster's metadata");
    }
}

async fn refusals_to_lift(
    node: &Arc<Node>,
    running: &Running,
    copies: &[LinkedTopic],
) -> Result<BTreeMap<String, ErrorCode>, Setback> {
    let (source, mut fenced) = (running.round(node).await?.source, names(copies));
    // Somebody may have lifted it by hand, where the link's user no longer may.
    let configs = source.configs(&fenced, &[READ_ONLY]).await?;
    fenced.retain(
        |name| !matches!(configs.get(*name), Some(Ok(it)) if it.get(READ_ONLY).is_some_and(|it| it == "false")),
    );
    let mut refusals = alter_fence(&source, &fenced, DELETE, false).await?;
    refusals.retain(|_, code| *code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    Ok(refusals)
}

struct Drain<'a> {
    node: &'a Arc<Node>,
    running: &'a Running,
    /// The ends of the source's topics that cannot be fenced, and since when they have stood there.
    still: BTreeMap<Arc<str>, (Vec<Offset>, Instant)>,
}

impl Drain<'_> {
    /// Releases those of `copies` that are ready, and notes what the others wait for.
    async fn advance(&mut self, copies: &[LinkedTopic]) {
        let verdicts = self.judge(copies).await;
        let decide = |draft: &mut Draft| {
            for (topic, seen) in copies {
                let verdict = match &verdicts {
                    Ok(verdicts) => verdicts.get(&topic.name).map(|verdict| verdict.as_ref().err().cloned()),
                    Err(setback) => Some(Some(setback.to_string())),
                };
                let is_same = draft.shadows().is_current(seen)
                    && draft.topic_by_id(topic.id).is_some_and(|it| it.partition_count() == topic.partition_count());
                match verdict.filter(|_| is_same) {
                    Some(None) => {
                        draft.set_shadow_topic(ShadowTopic {
                            drained: true,
                            ..seen.in_state(TopicState::Promoting, "")
                        });
                    }
                    Some(Some(reason)) if reason != seen.reason => {
                        draft.set_shadow_topic(seen.in_state(TopicState::Promoting, reason));
                    }
                    _ => {}
                }
            }
        };
        if let Err(error) = self.node.metadata.change(decide).await {
            tracing::warn!(link = self.running.spec.name, %error, "a promotion waits for this cluster's metadata");
        }
    }

    async fn judge(&mut self, copies: &[LinkedTopic]) -> Result<Ends, Setback> {
        let round = self.running.round(self.node).await?;
        let mut verdicts = self.source_ends(&round, copies).await?;
        let survey = Survey::of_cluster(self.node, round.link.name()).await;
        for (topic, shadow) in copies {
            if let Some(verdict) = verdicts.get_mut(&topic.name) {
                *verdict = verdict.clone().and_then(|ends| check_drained(&survey, topic, shadow, &ends).map(|()| ends));
            }
        }
        if verdicts.values().any(Result::is_ok) {
            let failed = |setback| Setback::Unavailable(format!("the last sync of offsets failed: {setback}"));
            self.sync_offsets(&round, &mut verdicts).await.map_err(failed)?;
        }
        if verdicts.values().all(Result::is_err) {
            return Ok(verdicts);
        }
        for index in 0..TASKS.len() {
            if index != OFFSET_TASK && self.is_due(&round, index) {
                // The status says if it fails. A source without roles, say, must not hold up a promotion.
                let _ = self.running.run_once(self.node, index).await;
            }
        }
        for (name, now) in self.source_ends(&round, copies).await? {
            if let Some(verdict) = verdicts.get_mut(&name).filter(|verdict| verdict.is_ok() && **verdict != now) {
                *verdict = now.and(Err("records still arrive at the source".into()));
            }
        }
        Ok(verdicts)
    }

    fn is_due(&self, round: &Round, task: usize) -> bool {
        TASKS[task].interval(&self.node.metadata.image(), &round.link).is_ok()
    }

    /// A transaction's records may be committed before its offsets are. Its consumer would then do its work again here.
    async fn sync_offsets(&self, round: &Round, verdicts: &mut Ends) -> Result<(), Setback> {
        if !self.is_due(round, OFFSET_TASK) {
            return Ok(());
        }
        for (group, places) in offset_sync::undecided(round).await? {
            for place in places {
                if let Some(verdict) = verdicts.get_mut(place.topic()).filter(|verdict| verdict.is_ok()) {
                    *verdict = Err(format!("a transaction at the source holds an offset of the group {group:?}"));
                }
            }
        }
        if verdicts.values().any(Result::is_ok) {
            self.running.run_once(self.node, OFFSET_TASK).await?;
        }
        Ok(())
    }

    /// Where each topic ends for good, as far as can be told.
    async fn source_ends(
        &mut self,
        Round { link, source, .. }: &Round,
        copies: &[LinkedTopic],
    ) -> Result<Ends, Setback> {
        let listed = source.topics(link, Some(names(copies))).await?;
        let (fenced, watched): (Vec<_>, Vec<_>) = copies.iter().cloned().partition(|(_, shadow)| shadow.source_fenced);
        let is_same = |(topic, shadow): &LinkedTopic| {
            listed.get(&*topic.name).is_some_and(|it| check_identity(shadow, it).is_ok())
        };
        let fenced: Vec<_> = fenced.into_iter().filter(is_same).collect();
        let mut all = final_offsets(source, &fenced, &listed).await?;
        let stable = ends(source, &watched, OffsetQuery::Stable).await;
        for (name, ends) in ends(source, &watched, OffsetQuery::Latest).await {
            let verdict = ends.and_then(|ends| {
                let still = self.still.entry(name.clone()).or_insert_with(|| (ends.clone(), Instant::now()));
                if still.0 != ends {
                    *still = (ends.clone(), Instant::now());
                }
                match stable.get(&name) {
                    _ if still.1.elapsed() < QUIET_MIN => Err("waiting for the source to stand still".into()),
                    Some(Ok(stable)) if *stable == ends => Ok(ends),
                    _ => Err("a transaction is still open at the source".into()),
                }
            });
            all.insert(name, verdict);
        }
        let mut has_grown = false;
        for copy @ (topic, _) in copies {
            let count = listed.get(&*topic.name).filter(|_| is_same(copy)).map_or(0, |it| it.partitions.len() as i32);
            if count != topic.partition_count() {
                has_grown |= count > topic.partition_count();
                all.insert(topic.name.clone(), Err("the source lacks the topic, or has other partitions".into()));
            }
        }
        if has_grown {
            self.running.run_once(self.node, TOPIC_TASK).await?;
        }
        Ok(all)
    }
}

/// Fences `copies` at the source, and asks its leaders where they end.
async fn final_offsets(
    source: &Source,
    copies: &[LinkedTopic],
    listed: &BTreeMap<String, MetadataResponseTopic>,
) -> Result<Ends, Setback> {
    let all = names(copies);
    let configs = source.configs(&all, &[READ_ONLY]).await?;
    let is_fenced =
        |name: &str| matches!(configs.get(name), Some(Ok(it)) if it.get(READ_ONLY).is_some_and(|it| it == "true"));
    let open = Vec::from_iter(all.iter().copied().filter(|name| !is_fenced(name)));
    let refusals = alter_fence(source, &open, SET, false).await?;
    let topics: Vec<_> = all.iter().filter_map(|name| listed.get(*name)).collect();
    let (found, failure) = source.ask_leaders(&topics, final_offset).await;
    if let Some(setback) = failure {
        return Err(setback);
    }
    let ends = |topic: &Topic| {
        let ends = (0..topic.partition_count()).map(|index| found.get(&(topic.name.to_string(), index)).copied());
        ends.collect::<Option<Vec<_>>>().ok_or_else(|| match refusals.get(&*topic.name) {
            Some(code) => format!("the source's topic cannot be made read-only: {code}"),
            None => "waiting for the source to stop taking records, and for its open transactions to end".into(),
        })
    };
    Ok(copies.iter().map(|(topic, _)| (topic.name.clone(), ends(topic))).collect())
}

fn check_drained(survey: &Survey, topic: &Topic, shadow: &ShadowTopic, ends: &[Offset]) -> Result<(), String> {
    let reports = survey.topic(topic, shadow).ok_or("a partition has no leader here")?;
    for (index, (report, end)) in reports.iter().zip(ends).enumerate() {
        if let Some(trouble) = &report.trouble {
            return Err(format!("partition {index}: {trouble}"));
        }
        if report.end > end.0 {
            return Err(format!("partition {index} ends at {end} at the source, below its copy"));
        }
        if report.end < end.0 || !report.is_caught_up {
            return Err("the last records are being copied".into());
        }
        if let Some(open) = report.open.first() {
            return Err(format!("partition {index} has no marker for the transaction at offset {}", open.first_offset));
        }
    }
    Ok(())
}

fn has_open_source(shadow: &ShadowTopic) -> bool {
    shadow.state() == TopicState::Promoted && !shadow.source_fenced
}

/// Notes, as the reason of a promoted topic, that its source has grown past the fork.
async fn report_late_records(node: &Arc<Node>, running: &Running, copies: &[LinkedTopic]) -> Result<(), Setback> {
    let source = running.round(node).await?.source;
    let counted: Vec<_> = copies.iter().map(|(topic, shadow)| (&*topic.name, shadow.forks.len() as i32)).collect();
    let found = source.offsets(&counted, OffsetQuery::Latest).await;
    let decide = |draft: &mut Draft| {
        for (topic, seen) in copies {
            let Some(Ok(ends)) = found.get(&*topic.name) else { continue };
            let late: i64 = ends.iter().zip(&seen.forks).map(|(end, fork)| (end.0 - fork.offset).max(0)).sum();
            let reason = format!("a producer still writes to the source, which has {late} records that are not here");
            let is_same = draft.shadows().is_current(seen);
            if late > 0 && is_same && reason != seen.reason {
                tracing::warn!(link = seen.link, topic = ?topic.name, late, "the old source takes records");
                draft.set_shadow_topic(ShadowTopic {
                    late_records: late,
                    ..seen.in_state(TopicState::Promoted, reason)
                });
            }
        }
    };
    Ok(node.metadata.change(decide).await?)
}
