//! Lets a link's topics take writes: at once by a failover, or once a [promotion](super::promotion) has drained them.
//!
//! Three steps, each of which a restart resumes. The metadata releases a topic. Its lanes then stop copying, abort what
//! is open and forget the producers. Last, the controller stores the fork points and opens the topic to producers.
//!
//! **Invariant:** no record is taken before every partition of its topic has its fork point in the metadata.
//! **Invariant:** from then on, producer ids and leader epochs are above all that the source was seen to use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use super::links::{self, LinkError};
use super::promotion::Fencer;
use super::status::TopicStatus;
use super::survey::{PartitionReport, Survey};
use super::{failback, polls, promotion, topics_of, until};
use crate::lane::Fork;
use crate::metadata::{Draft, Image, Link, ShadowTopic, Topic, TopicState};
use crate::node::Node;
use crate::topics::READ_ONLY;

/// A call answers after this, done or not, since a connection to the admin API does not last.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(10);

/// How far a failover or a promotion has come.
#[derive(Serialize, ToSchema)]
pub(crate) struct Handover {
    /// Whether all the topics take writes. If not, the work goes on, and the same call waits for it again.
    finished: bool,
    topics: Vec<TopicStatus>,
    notes: Vec<String>,
}

/// What a failover makes of `shadow`.
pub(super) fn failing_over(shadow: &ShadowTopic) -> ShadowTopic {
    if shadow.is_released() {
        return shadow.clone();
    }
    ShadowTopic {
        is_unreconciled: shadow.state() == TopicState::FailingBack,
        ..shadow.in_state(TopicState::FailingOver, "")
    }
}

/// For these topics, or with `None` all. It needs nothing of the source.
pub(crate) async fn fail_over(
    node: &Arc<Node>,
    name: &str,
    topics: Option<&[String]>,
    dry_run: bool,
) -> Result<Handover, LinkError> {
    hand_over(node, name, topics, dry_run, Vec::new(), |_, shadow| Ok(failing_over(shadow))).await
}

/// For these topics, or with `None` all. It is refused while the source takes records and cannot be made to stop.
pub(crate) async fn promote(
    node: &Arc<Node>,
    name: &str,
    topics: Option<&[String]>,
    dry_run: bool,
) -> Result<Handover, LinkError> {
    let promotion::Admitted { fencers, notes } = promotion::admit(node, name, topics, dry_run).await?;
    let promoting = |topic: &Topic, shadow: &ShadowTopic| match (shadow.state(), fencers.get(&topic.id)) {
        (TopicState::Active, Some(&fencer)) => {
            let (source_fenced, owns_fence) = (fencer != Fencer::Nobody, fencer == Fencer::Link || shadow.owns_fence);
            Ok(ShadowTopic { source_fenced, owns_fence, ..shadow.in_state(TopicState::Promoting, "") })
        }
        (TopicState::Promoting, _) => Ok(shadow.clone()),
        _ if shadow.is_released() => Ok(shadow.clone()),
        _ => Err(LinkError::Conflict(format!("the topic {:?} changed meanwhile; try again", topic.name))),
    };
    hand_over(node, name, topics, dry_run, notes, promoting).await
}

async fn hand_over(
    node: &Arc<Node>,
    name: &str,
    topics: Option<&[String]>,
    dry_run: bool,
    mut notes: Vec<String>,
    next: impl Fn(&Topic, &ShadowTopic) -> Result<ShadowTopic, LinkError>,
) -> Result<Handover, LinkError> {
    let decide = |draft: &mut Draft| {
        let (link, selected) = (links::find(draft, name)?, links::select(draft, name, topics)?);
        if selected.is_empty() {
            return Err(LinkError::Conflict("the link has made no topics, so none would take writes".into()));
        }
        let changed = selected.iter().map(|(topic, shadow)| next(topic, shadow)).collect::<Result<Vec<_>, _>>()?;
        for (changed, (_, shadow)) in changed.into_iter().zip(&selected) {
            if changed.state != shadow.state {
                draft.set_shadow_topic(changed);
            }
        }
        if topics.is_none() && !link.ending {
            draft.set_link(&Link { ending: true, ..Link::clone(&link) });
        }
        Ok((link, selected.iter().map(|(topic, _)| topic.id).collect::<Vec<_>>()))
    };
    let (link, ids) = match dry_run {
        true => decide(&mut node.metadata.draft())?,
        false => links::change(node, decide).await?,
    };
    if topics.is_none() {
        notes.extend(link.refused.iter().map(|(name, reason)| format!("{name} was never copied: {reason}")));
    }
    let finished = !dry_run && await_writes(node, name, &ids).await;
    let (image, survey) = (node.metadata.image(), Survey::of_cluster(node, name).await);
    let status = |(topic, shadow): (&Arc<Topic>, &Arc<ShadowTopic>)| TopicStatus::new(&image, topic, shadow, &survey);
    let mut topics: Vec<_> = ids.iter().filter_map(|&id| copy_by_id(&image, id)).map(status).collect();
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Handover { finished, topics, notes })
}

fn copy_by_id(image: &Image, id: TopicId) -> Option<(&Arc<Topic>, &Arc<ShadowTopic>)> {
    image.topic_by_id(id).zip(image.shadows().topic(id))
}

/// Says whether, within a while, the leader of each partition of these topics has come to take writes.
pub(super) async fn await_writes(node: &Arc<Node>, link: &str, topics: &[TopicId]) -> bool {
    let opened = async {
        let is_open = |image: &Arc<Image>| !topics.iter().any(|&id| image.shadows().is_copy(id));
        let image = until(node, || Some(node.metadata.image()).filter(is_open)).await;
        for delay in polls() {
            let survey = Survey::of_cluster(node, link).await;
            let mut shadows = topics.iter().filter_map(|&id| image.shadows().topic(id));
            let takes_writes = |shadow: &Arc<ShadowTopic>| {
                (0..shadow.forks.len() as i32).all(|it| survey.partition(shadow, it).is_some_and(|it| it.takes_writes))
            };
            if shadows.all(takes_writes) {
                return;
            }
            sleep(delay).await;
        }
    };
    timeout(ANSWER_WAIT_MAX, opened).await.is_ok()
}

/// The last step, for every topic that is released. Runs for ever.
pub(super) async fn complete_all(node: &Arc<Node>) {
    let links_waiting = |image: &Image| -> BTreeSet<String> {
        let waiting = image.shadows().topics().filter(|shadow| shadow.is_released() && !shadow.takes_writes());
        waiting.map(|shadow| shadow.link.clone()).collect()
    };
    let mut images = node.metadata.watch();
    while images.wait_for(|image| !links_waiting(image).is_empty()).await.is_ok() {
        for delay in polls() {
            sleep(delay).await;
            let links = links_waiting(&node.metadata.image());
            if links.is_empty() {
                break;
            }
            for link in links.iter().filter(|_| node.metadata.is_controller()) {
                let survey = Survey::of_cluster(node, link).await;
                if let Err(error) = node.metadata.change(|draft| complete(draft, link, &survey)).await {
                    tracing::warn!(link, %error, "cannot yet open a link's topics to producers");
                }
            }
        }
    }
    std::future::pending().await
}

fn complete(draft: &mut Draft, link: &str, survey: &Survey) {
    let waiting = topics_of(draft, link).filter(|(_, shadow)| shadow.is_released() && !shadow.takes_writes());
    let waiting: Vec<_> = waiting.map(|(topic, shadow)| (topic.clone(), shadow.clone())).collect();
    for (topic, shadow) in waiting {
        let Some(reports) = survey.topic(&topic, &shadow) else { continue };
        let fork = |report: &&PartitionReport| Some(Fork { source_end: report.source_end, ..report.fork.clone()? });
        let Some(forks) = reports.iter().map(fork).collect::<Option<Vec<_>>>() else { continue };
        let forks = (0..).zip(forks).map(|(index, fork)| failback::true_fork(&shadow, index, fork)).collect();
        draft.leave_producer_ids(reports.iter().map(|report| report.producer_id_max).max().unwrap_or(0));
        // A consumer that comes from the source has seen its epochs, and would wait for ever for a higher one.
        let rise = |it: &&PartitionReport| (i64::from(it.source_epoch_max) - i64::from(it.leader_epoch)).max(0) + 1;
        draft.raise_epochs(&topic, reports.iter().map(rise));
        // Left from when it was the source of a promotion.
        let topic = draft.topic_by_id(topic.id).cloned().unwrap_or(topic);
        let mut configs = topic.configs.clone();
        if configs.remove(READ_ONLY).is_some() {
            draft.set_topic_configs(&topic, configs);
        }
        let (state, last_lag_ms) = match shadow.drained {
            true => (TopicState::Promoted, 0),
            false => (TopicState::FailedOver, reports.iter().map(|report| report.lag_ms).max().unwrap_or(0)),
        };
        tracing::info!(link, topic = ?topic.name, state = state.name(), "a shadow topic takes over");
        draft.set_shadow_topic(ShadowTopic { forks, last_lag_ms, owns_fence: false, ..shadow.in_state(state, "") });
    }
}
