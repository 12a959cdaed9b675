//! Whether a promotion may begin, and who is to stop each of its topics at the source.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_client::admin::OffsetQuery;
use anabranch_protocol::TopicId;
use tokio::time::sleep;

use super::{QUIET_MIN, ends, fence, names};
use crate::metadata::{Link, Topic, TopicState};
use crate::node::Node;
use crate::shadow::Running;
use crate::shadow::links::{self, LinkError};
use crate::shadow::pull::checks::is_gone;
use crate::shadow::tasks::{Round, Setback, TASKS, TOPIC_TASK};

/// Who makes a topic read-only at the source.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::shadow) enum Fencer {
    Nobody,
    Link,
    /// It is read-only already, and stays so if the promotion is called off.
    Other,
}

#[derive(Default)]
pub(in crate::shadow) struct Admitted {
    /// The topics that may begin.
    pub(in crate::shadow) fencers: BTreeMap<TopicId, Fencer>,
    pub(in crate::shadow) notes: Vec<String>,
}

/// Checks that the promotion of these topics, or with `None` all, may begin. It changes nothing at the source.
pub(in crate::shadow) async fn admit(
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
    let states = fence::states(&source, &names(&selected)).await?;
    let read_only = |name: &str| states.get(name).copied();
    let open: Vec<_> = names(&selected).into_iter().filter(|name| read_only(name) == Some(false)).collect();
    let refusals = fence::validate(&source, &open).await?;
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
        let mut before = ends(&source, &selected, OffsetQuery::Latest).await;
        sleep(QUIET_MIN).await;
        for (name, after) in ends(&source, &selected, OffsetQuery::Latest).await {
            let earlier = before.remove(&name).transpose().map_err(Setback::Unavailable)?;
            if earlier != Some(after.map_err(Setback::Unavailable)?) {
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
