//! Makes this cluster the shadow of the one that took over from it. `docs/failback.md` has the rules.
//!
//! This file decides which topics fail back, and says so in the metadata. The controller then takes the [steps]: it has
//! each partition frozen, its [stranded] records kept, its groups' offsets clamped and its end cut off.
//!
//! **Invariant:** a topic fails back to one fork only once. What it writes after it has taken over again is its own.

pub(super) mod errand;
mod forks;
mod report;
pub(super) mod steps;
pub(super) mod stranded;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use self::forks::{Remote, Remotes};
pub(crate) use self::report::FailbackReport;
use self::report::FailbackTopic;
use super::links::{self, LinkError};
use super::source::{Source, check_cluster};
use super::tasks::{Setback, shorten};
use super::{topics_of, until};
use crate::clock;
use crate::lane::Fork;
use crate::metadata::link_spec::Spec;
use crate::metadata::{Draft, Failback, Image, Link, ShadowTopic, Topic, TopicState};
use crate::node::Node;

/// Each half of a call takes no longer, since a connection to the admin API does not last.
const WAIT_MAX: Duration = Duration::from_secs(10);
/// So many topics are worked on at once, and so many partitions of each.
const AT_ONCE_MAX: usize = 8;
const NOTES_MAX: usize = 1000;

/// What a link's file comes to.
#[derive(Default)]
struct Plan {
    /// The topics that begin to fail back, each as it will be.
    new: Vec<(Arc<Topic>, ShadowTopic)>,
    notes: Vec<String>,
}

/// Begins what `spec` asks for, unless that is under way or done, and waits a while for it.
pub(crate) async fn fail_back(
    node: &Arc<Node>,
    name: &str,
    spec: Spec,
    dry_run: bool,
) -> Result<FailbackReport, LinkError> {
    if spec.name != name {
        return Err(LinkError::Invalid(format!("the file is for the link {:?}, not {name:?}", spec.name)));
    }
    let mut link = Link::new(spec, clock::unix_ms());
    let source = Source::new(name, &link.spec.client).await?;
    let silent = |_| Setback::Unavailable(format!("the source has not answered within {WAIT_MAX:?}"));
    let remotes = timeout(WAIT_MAX, look(node, &mut link, &source)).await.map_err(silent)??;
    let own_id = node.data_dir.cluster_id().to_string();
    let decide = |draft: &mut Draft| begin(draft, &link, &own_id, &remotes);

    let (plan, mut topics) = if dry_run {
        let plan = decide(&mut node.metadata.draft())?;
        let topics = foresee(node, &source, &remotes, &plan).await?;
        (plan, topics)
    } else {
        let plan = links::change(node, decide).await?;
        let is_over = || topics_of(&node.metadata.image(), name).all(|(_, it)| it.state() != TopicState::FailingBack);
        // The report says whether it came to that.
        let _ = timeout(WAIT_MAX, until(node, || is_over().then_some(()))).await;
        let image = node.metadata.image();
        let is_called_off = |topic: &Topic| image.shadows().topic(topic.id).is_some_and(|it| it.is_unreconciled);
        if let Some((topic, _)) = plan.new.iter().find(|(topic, _)| is_called_off(topic)) {
            return Err(LinkError::Conflict(format!("a failover has called off the failback of {:?}", topic.name)));
        }
        (plan, Vec::new())
    };
    topics.extend(failed_back(&node.metadata.image(), name));
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    let finished = !dry_run && topics.iter().all(|topic| topic.state != Some(TopicState::FailingBack));
    Ok(FailbackReport { finished, topics, notes: plan.notes })
}

/// Also pins `link` to the cluster that answers.
async fn look(node: &Node, link: &mut Link, source: &Source) -> Result<Remotes, Setback> {
    let found = source.cluster_id().await?;
    check_cluster(link, &found).and(links::check_not_self(node, &found))?;
    link.source_cluster_id = Some(found);
    forks::read(source, source.topics(link, None).await?).await
}

/// The link's topics that are shadows through a failback, or on their way.
fn failed_back(image: &Image, link: &str) -> Vec<FailbackTopic> {
    let copies = topics_of(image, link).filter(|(_, shadow)| !shadow.is_released());
    copies.filter_map(|(topic, shadow)| Some(FailbackTopic::of(topic, shadow, shadow.failback.as_ref()?))).collect()
}

fn begin(draft: &mut Draft, link: &Link, own_id: &str, remotes: &Remotes) -> Result<Plan, LinkError> {
    let (name, present) = (link.name(), draft.shadows().link(link.name()).cloned());
    if present
        .as_ref()
        .is_some_and(|it| it.source_cluster_id.is_some() && it.source_cluster_id != link.source_cluster_id)
    {
        return Err(LinkError::Conflict(format!("the shadow link {name:?} exists already, and has another source")));
    }
    if present.as_ref().is_some_and(|it| it.paused) && topics_of(draft, name).any(|(_, it)| !it.is_released()) {
        return Err(LinkError::Conflict("the link is paused; resume it first".into()));
    }
    present.as_ref().map_or_else(|| links::check_room(draft), |_| Ok(()))?;
    let plan = plan(draft, link, own_id, remotes);
    if plan.new.is_empty() && failed_back(draft, name).is_empty() {
        let why = plan.notes.first().map(|note| format!(" ({note})")).unwrap_or_default();
        return Err(LinkError::Conflict(format!("no topic can fail back{why}")));
    }
    let link = match present.as_deref() {
        Some(present) if plan.new.is_empty() => Link { spec: link.spec.clone(), ..present.clone() },
        _ => link.clone(),
    };
    if present.as_deref() != Some(&link) {
        draft.set_link(&link);
    }
    plan.new.iter().for_each(|(_, shadow)| draft.set_shadow_topic(shadow.clone()));
    Ok(plan)
}

fn plan(image: &Image, link: &Link, own_id: &str, remotes: &Remotes) -> Plan {
    let mut plan = Plan::default();
    let names: BTreeSet<&str> = image.topics().map(|it| &*it.name).chain(remotes.keys().map(String::as_str)).collect();
    for name in names.into_iter().filter(|name| !Topic::is_internal_name(name) && !name.ends_with(stranded::SUFFIX)) {
        let copy = image.topic(name).and_then(|topic| image.shadows().topic(topic.id)).filter(|it| !it.takes_writes());
        let note = match (image.topic(name), remotes.get(name), copy) {
            (_, _, Some(copy)) if copy.link == link.name() => continue,
            (_, _, Some(_)) => "stays as it is: it is the copy of another link".into(),
            _ if !link.spec.topics.filters.selects(name) => {
                "stays as it is: the file's filters do not select it".into()
            }
            (None, ..) => "is only at the source, and the link copies it".into(),
            (_, None, _) => "stays as it is: the source has no such topic".into(),
            (Some(topic), Some(remote), _) => match failing_back(image, link, own_id, topic, remote) {
                Ok(shadow) => {
                    plan.new.push((topic.clone(), shadow));
                    if remote.listed.partitions.len() >= topic.lanes.len() {
                        continue;
                    }
                    "has more partitions than the source's, so it is made again and copied anew".into()
                }
                Err(reason) => format!("stays as it is: {reason}"),
            },
        };
        plan.notes.push(format!("{name} {note}"));
    }
    shorten(&mut plan.notes, NOTES_MAX);
    plan
}

/// What `topic` becomes, or why it stays as it is.
fn failing_back(
    image: &Image,
    link: &Link,
    own_id: &str,
    topic: &Topic,
    remote: &Remote,
) -> Result<ShadowTopic, String> {
    let forked = remote.forked.as_ref()?.as_ref();
    let forked = forked.filter(|it| it.cluster_id == own_id && it.topic_id == topic.id.to_string());
    let forked = forked.ok_or("the source's topic has not taken over from this one")?;
    let last = image.shadows().topic(topic.id).filter(|last| last.source_topic_id.get() == remote.listed.topic_id);
    if last.and_then(|last| last.failback.as_ref()).is_some_and(|last| last.source_generation == forked.generation) {
        return Err("it has failed back already, and taken over since".into());
    }
    stranded::name_for(image, topic)?;
    Ok(ShadowTopic {
        id: topic.id.into(),
        link: link.name().into(),
        source_cluster_id: link.source_cluster_id.clone().unwrap_or_default(),
        source_topic_id: remote.listed.topic_id.into(),
        generation: image.version() + 1,
        state: TopicState::FailingBack.into(),
        failback: Some(Failback {
            source_generation: forked.generation,
            partings: forked.partings.clone(),
            rescues: Vec::new(),
        }),
        ..Default::default()
    })
}

async fn foresee(
    node: &Node,
    source: &Source,
    remotes: &Remotes,
    plan: &Plan,
) -> Result<Vec<FailbackTopic>, LinkError> {
    let (deadline, names) = (Instant::now() + WAIT_MAX, Vec::from_iter(plan.new.iter().map(|(topic, _)| &*topic.name)));
    let intact = timeout(WAIT_MAX, forks::intact(source, remotes, &names)).await.unwrap_or_default();
    let mut topics = Vec::new();
    for (topic, shadow) in &plan.new {
        let is_outgrown = remotes.get(&*topic.name).is_some_and(|it| it.listed.partitions.len() < topic.lanes.len());
        let is_intact =
            |index| if is_outgrown { Some(false) } else { intact.get(&(topic.name.to_string(), index)).copied() };
        let (failback, intact) =
            (shadow.failback.clone().unwrap_or_default(), (0..topic.partition_count()).map(is_intact).collect());
        topics.push(FailbackTopic::foreseen(node, topic.clone(), failback, intact, deadline));
    }
    let unread = |cause| LinkError::Conflict(format!("cannot read {cause}; try again"));
    each(topics).await.into_iter().collect::<Result<_, _>>().map_err(unread)
}

/// Where a partition that is released at `fork` parts from its source. If that called a failback off, it may still have
/// records of its own below that offset.
pub(super) fn true_fork(shadow: &ShadowTopic, index: i32, fork: Fork) -> Fork {
    let Some(failback) = shadow.failback.as_ref().filter(|_| shadow.is_unreconciled) else { return fork };
    let mut parting = failback.parting(index);
    let shared_below = failback.rescues.get(index as usize).map_or(parting.offset, |rescue| rescue.shared_below);
    let offset = fork.offset.min(shared_below);
    parting.aborted.retain(|aborted| aborted.first_offset < offset);
    Fork { offset, aborted: parting.aborted, ..fork }
}

/// The outputs, in order.
async fn each<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffered(AT_ONCE_MAX).collect().await
}
