//! Makes the partitions that this node leads copies, releases them and fences them, as the metadata says.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_protocol::ErrorCode;

use super::polls;
use crate::clock;
use crate::lane::Change;
use crate::metadata::{Image, LaneId, ShadowTopic, Topic, TopicState};
use crate::node::Node;
use crate::partitions::{Partition, ShadowSteps};
use crate::replication::Term;

/// The lanes that this node leads.
type Led = BTreeMap<LaneId, Term>;

/// Runs for ever.
pub(super) async fn follow(node: &Node) {
    let (mut images, mut groups) = (node.metadata.watch(), node.mesh.watch());
    let (mut done, mut delays) = (None::<(Led, Arc<Image>)>, polls());
    loop {
        let image = images.borrow_and_update().clone();
        groups.mark_unchanged();
        let led: Led = node.partitions.lanes().iter().filter_map(|(id, it)| Some((*id, it.serving_term()?))).collect();
        let before = done.as_ref().filter(|(led_before, _)| *led_before == led).map(|(_, before)| &**before);
        let delay = if pass(node, &led, before, &image).await {
            (done, delays) = (Some((led, image)), polls());
            None
        } else {
            delays.next()
        };
        tokio::select! {
            Ok(()) = images.changed() => {}
            Ok(()) = groups.changed() => {}
            () = tokio::time::sleep(delay.unwrap_or(std::time::Duration::MAX)) => {}
        }
    }
}

/// Over the topics that differ from those of `before`. Says whether nothing is left to do.
async fn pass(node: &Node, led: &Led, before: Option<&Image>, image: &Image) -> bool {
    let (mut steps, mut is_complete, mut has_copies) = (ShadowSteps::default(), true, false);
    for topic in image.topics().filter(|topic| before.is_none_or(|before| has_changed(topic, before, image))) {
        let shadow = image.shadows().topic(topic.id);
        has_copies |= shadow.is_some();
        for (index, _) in (0..).zip(&topic.lanes).filter(|(_, lane)| led.contains_key(lane)) {
            // It may not have been made yet.
            let partition = node.partitions.leader(topic, index);
            is_complete &= partition.and_then(|it| align(&mut steps, &it, topic, shadow, image.version())).is_ok();
        }
    }
    is_complete &= steps.submit().await.iter().all(Result::is_ok);
    if has_copies {
        node.links.aligned.send_replace(());
    }
    is_complete
}

fn has_changed(topic: &Arc<Topic>, before: &Image, now: &Image) -> bool {
    let shadow_in = |image: &Image| image.shadows().topic(topic.id).map(Arc::as_ptr);
    before.topic_by_id(topic.id).is_none_or(|before| !Arc::ptr_eq(before, topic)) || shadow_in(before) != shadow_in(now)
}

fn align(
    steps: &mut ShadowSteps,
    partition: &Partition,
    topic: &Topic,
    shadow: Option<&Arc<ShadowTopic>>,
    version: u64,
) -> Result<(), ErrorCode> {
    // Its partitions become copies one by one, as their transactions end.
    if shadow.is_some_and(|shadow| shadow.state() == TopicState::FailingBack) {
        return Ok(());
    }
    let state = partition.state();
    let mut is_fenced = state.shadowing.fenced;
    if let Some(shadow) = shadow.filter(|shadow| shadow.generation >= state.shadowing.generation) {
        // A partition that is added after its topic has taken over was never a copy.
        let begins = shadow.generation > state.shadowing.generation && !shadow.takes_writes();
        if begins {
            steps.push(partition, shadow.generation, Change::Begin(()), Vec::new());
            is_fenced = false;
        }
        if shadow.is_released() && (begins || state.shadowing.is_copy()) {
            let markers = state.abort_markers().into_iter().map(|marker| marker.encode(clock::unix_ms()));
            let release = Change::Release(state.watermarks.end.0);
            steps.push(partition, shadow.generation, release, markers.collect::<Result<_, _>>()?);
        }
    }
    if is_fenced != topic.settings.read_only {
        steps.push(partition, version, Change::Fence(topic.settings.read_only), Vec::new());
    }
    Ok(())
}
