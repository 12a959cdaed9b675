//! The rules for creating, changing, pausing and deleting links.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::ErrorCode;

use super::preview::{self, Preview};
use super::tasks::Setback;
use super::{LinkedTopic, handover, promotion, topic_named, topics_of, until};
use crate::clock;
use crate::metadata::link_spec::Spec;
use crate::metadata::{Draft, Image, Link, ShadowTopic, TopicState};
use crate::node::Node;

const LINKS_MAX: usize = 64;
/// For how long calling off a promotion waits for the source to take writes again.
const LIFT_WAIT_MAX: Duration = Duration::from_secs(5);

/// Why something that was asked of a link was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// Not in this state of the link, its topics or its source.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Source(#[from] Setback),
    /// It may or may not take effect.
    #[error("{0}")]
    Unconfirmed(ErrorCode),
}

/// Changes the metadata as `decide` says, which must check all before it changes the draft.
pub(super) async fn change<T>(
    node: &Node,
    decide: impl FnMut(&mut Draft) -> Result<T, LinkError>,
) -> Result<T, LinkError> {
    node.change_metadata(decide).await.map_err(LinkError::Unconfirmed)?
}

pub(crate) fn find(image: &Image, name: &str) -> Result<Arc<Link>, LinkError> {
    image.shadows().link(name).cloned().ok_or_else(|| LinkError::NotFound(format!("there is no shadow link {name:?}")))
}

/// The link's topics of these names, or with `None` all.
pub(super) fn select(image: &Image, link: &str, names: Option<&[String]>) -> Result<Vec<LinkedTopic>, LinkError> {
    let Some(names) = names else {
        return Ok(topics_of(image, link).map(|(topic, shadow)| (topic.clone(), shadow.clone())).collect());
    };
    let missing = |name| LinkError::NotFound(format!("the link {link:?} has made no topic {name:?}"));
    let names = BTreeSet::from_iter(names);
    names.into_iter().map(|name| topic_named(image, link, name).ok_or_else(|| missing(name))).collect()
}

pub(super) fn check_not_self(node: &Node, cluster_id: &str) -> Result<(), Setback> {
    if node.data_dir.cluster_id() == cluster_id {
        return Err(Setback::Faulted("the source is this cluster itself".into()));
    }
    Ok(())
}

pub(super) fn check_room(image: &Image) -> Result<(), LinkError> {
    if image.shadows().links().len() >= LINKS_MAX {
        return Err(LinkError::Conflict(format!("a cluster has at most {LINKS_MAX} shadow links")));
    }
    Ok(())
}

/// A source that cannot be reached is no obstacle, but for a dry run: the link then keeps trying.
pub(crate) async fn create(node: &Node, spec: Spec, dry_run: bool) -> Result<(Link, Preview), LinkError> {
    let check = |image: &Image| match image.shadows().link(&spec.name) {
        Some(_) => Err(LinkError::Conflict(format!("the shadow link {:?} exists already", spec.name))),
        None => check_room(image),
    };
    check(&node.metadata.image())?;
    let mut link = Link::new(spec.clone(), clock::unix_ms());
    let preview = preview::of(node, &mut link, dry_run).await?;
    let create = |draft: &mut Draft| {
        check(draft)?;
        // Kafka and Redpanda count from 0, and their producers may come here with the ids that they have.
        draft.leave_producer_ids(0);
        draft.set_link(&link);
        Ok(())
    };
    if !dry_run {
        change(node, create).await?;
    }
    Ok((link, preview))
}

/// Replaces a link's file. Its source must stay the same cluster, and its topics stay whatever the new filters say.
pub(crate) async fn update(node: &Node, name: &str, spec: Spec, dry_run: bool) -> Result<(Link, Preview), LinkError> {
    let current = find(&node.metadata.image(), name)?;
    if spec.name != name {
        return Err(LinkError::Invalid(format!("the file is for the link {:?}, not {name:?}", spec.name)));
    }
    let mut link = Link { spec: Arc::new(spec), ..Link::clone(&current) };
    let preview = preview::of(node, &mut link, dry_run).await?;
    let update = |draft: &mut Draft| {
        let link = Link { spec: link.spec.clone(), ..Link::clone(&*find(draft, name)?) };
        draft.set_link(&link);
        Ok(link)
    };
    Ok((if dry_run { link.clone() } else { change(node, update).await? }, preview))
}

/// Pauses these topics, or with `None` the whole link.
pub(crate) async fn pause(node: &Node, name: &str, topics: Option<&[String]>) -> Result<(), LinkError> {
    let pause = |draft: &mut Draft| {
        let link = find(draft, name)?;
        if topics.is_none() {
            draft.set_link(&Link { paused: true, ..Link::clone(&link) });
            return Ok(());
        }
        let selected = select(draft, name, topics)?;
        require(&selected, "paused", |shadow| matches!(shadow.state(), TopicState::Active | TopicState::Paused))?;
        selected.iter().for_each(|(_, shadow)| draft.set_shadow_topic(shadow.in_state(TopicState::Paused, "")));
        Ok(())
    };
    change(node, pause).await
}

/// Resumes these topics, or with `None` the link and all of its topics that are paused or faulted. Naming a topic also
/// calls off its promotion. The controller then lets its source take writes again.
pub(crate) async fn resume(node: &Node, name: &str, topics: Option<&[String]>) -> Result<(), LinkError> {
    let resume = |draft: &mut Draft| {
        let (link, mut selected) = (find(draft, name)?, select(draft, name, topics)?);
        match topics {
            Some(_) => require(&selected, "resumed", |it| !it.is_released() && it.state() != TopicState::FailingBack)?,
            None => selected.retain(|(_, shadow)| matches!(shadow.state(), TopicState::Paused | TopicState::Faulted)),
        }
        for (topic, shadow) in &selected {
            let reason =
                shadow.owns_fence.then(|| promotion::still_fenced(&topic.name, "the link has yet to undo that"));
            let active = shadow.in_state(TopicState::Active, reason.unwrap_or_default());
            draft.set_shadow_topic(ShadowTopic { source_fenced: false, ..active });
        }
        let (paused, ending) = (link.paused && topics.is_some(), link.ending && selected.is_empty());
        draft.set_link(&Link { paused, ending, ..Link::clone(&link) });
        Ok(())
    };
    change(node, resume).await?;
    let is_lifted = || !topics_of(&node.metadata.image(), name).any(|(_, shadow)| shadow.has_stray_fence());
    // If it takes longer, the topic's reason says so.
    let _ = tokio::time::timeout(LIFT_WAIT_MAX, until(node, || is_lifted().then_some(()))).await;
    Ok(())
}

/// What to do with a copy whose source was deleted.
pub(super) fn advice_if_gone(link: &str, topic: &str) -> String {
    format!(
        "the source no longer has {topic:?}: run `anabranch shadow failover {link} --topic {topic}`, then delete it if \
         it is not wanted"
    )
}

/// Refuses unless each of `selected` is `fit` to be `done`.
pub(super) fn require(
    selected: &[LinkedTopic],
    done: &str,
    fit: impl Fn(&ShadowTopic) -> bool,
) -> Result<(), LinkError> {
    selected.iter().find(|(_, shadow)| !fit(shadow)).map_or(Ok(()), |(topic, shadow)| {
        let (name, state) = (&topic.name, shadow.state().name());
        let is_stopped = matches!(shadow.state(), TopicState::Paused | TopicState::Faulted);
        let advice = if is_stopped { "; resume it, or fail it over" } else { "" };
        Err(LinkError::Conflict(format!("the topic {name:?} is {state}, so it cannot be {done}{advice}")))
    })
}

/// The link's topics stay. With `force`, those that are still copies fail over.
pub(crate) async fn delete(node: &Arc<Node>, name: &str, force: bool) -> Result<(), LinkError> {
    let delete = |draft: &mut Draft| {
        find(draft, name)?;
        let selected = select(draft, name, None)?;
        let copies: Vec<_> = selected.iter().filter(|(_, shadow)| !shadow.is_released()).collect();
        if let Some((first, _)) = copies.first().filter(|_| !force) {
            return Err(LinkError::Conflict(format!(
                "{} topics, such as {:?}, still depend on the link: promote them or fail them over, or force the \
                 deletion, which fails them over",
                copies.len(),
                first.name
            )));
        }
        for (_, shadow) in &selected {
            draft.set_shadow_topic(ShadowTopic { link: String::new(), ..handover::failing_over(shadow) });
        }
        draft.remove_link(name);
        Ok(selected.iter().map(|(topic, _)| topic.id).collect::<Vec<_>>())
    };
    let topics = change(node, delete).await?;
    handover::await_writes(node, "", &topics).await;
    Ok(())
}
