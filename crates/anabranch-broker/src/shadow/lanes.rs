//! Makes the partitions that this node leads copies, releases them and fences them, as the metadata says.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::ErrorCode;

use crate::clock;
use crate::lane::Change;
use crate::metadata::{Image, ShadowTopic, Topic};
use crate::node::Node;
use crate::partitions::{Partition, ShadowSteps};

const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Runs for ever.
pub(super) async fn follow(node: &Node) {
    let mut images = node.metadata.watch();
    let mut done: Option<Arc<Image>> = None;
    loop {
        let image = images.borrow_and_update().clone();
        node.partitions.reconciled(image.version()).await;
        let mut steps = ShadowSteps::default();
        let mut is_complete = true;
        for topic in image.topics().filter(|topic| done.as_ref().is_none_or(|done| has_changed(topic, done, &image))) {
            let shadow = image.shadows().topic(topic.id);
            for partition in (0..topic.partition_count()).filter_map(|index| node.partitions.leader(topic, index).ok())
            {
                is_complete &= align(&mut steps, &partition, topic, shadow, image.version()).is_ok();
            }
        }
        if !steps.is_empty() {
            is_complete &= steps.submit().await.iter().all(Result::is_ok);
            node.links.aligned.send_replace(());
        }
        if !is_complete {
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        }
        done = Some(image);
        if images.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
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
