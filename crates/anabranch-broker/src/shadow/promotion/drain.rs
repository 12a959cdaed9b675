//! Judges, round after round, which topics have all that their source will ever have, and releases those.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_client::admin::OffsetQuery;
use anabranch_protocol::Offset;
use tokio::time::Instant;

use super::{Ends, QUIET_MIN, ends, fence, names};
use crate::metadata::{Draft, ShadowTopic, Topic, TopicState};
use crate::node::Node;
use crate::shadow::survey::Survey;
use crate::shadow::tasks::{OFFSET_TASK, Round, Setback, TASKS, TOPIC_TASK};
use crate::shadow::topic_sync::check_identity;
use crate::shadow::{LinkedTopic, Running, offset_sync};

pub(super) struct Drain<'a> {
    node: &'a Arc<Node>,
    running: &'a Running,
    /// The ends of the source's topics that cannot be fenced, and since when they have stood there.
    still: BTreeMap<Arc<str>, (Vec<Offset>, Instant)>,
}

impl<'a> Drain<'a> {
    pub(super) fn new(node: &'a Arc<Node>, running: &'a Running) -> Self {
        Self { node, running, still: BTreeMap::new() }
    }

    /// Releases those of `copies` that are ready, and notes what the others wait for.
    pub(super) async fn advance(&mut self, copies: &[LinkedTopic]) {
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
        let mut all = fence::final_offsets(source, &fenced, &listed).await?;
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
