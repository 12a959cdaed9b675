//! The one task that tends all groups of a node: it expires offsets, and drops those of deleted topics.
//!
//! **Invariant:** a topic counts as deleted only if this node saw it go. One that is merely missing from the metadata
//! may be newer than this node's copy of it.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, TopicId};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::sleep;

use super::machine::GroupMachine;
use super::{Groups, Step};
use crate::metadata::Image;

/// A partition that is loading or cannot write is tried again, but must not hold up the next chore for ever.
const ATTEMPTS_MAX: usize = 30;
const RETRY_WAIT: Duration = Duration::from_secs(1);

impl Groups {
    /// Runs until it is dropped, or the metadata stops.
    pub(crate) async fn tend(&self, mut images: watch::Receiver<Arc<Image>>) {
        let mut known = images.borrow_and_update().clone();
        // Members that died while the node was down start to expire only once their groups are loaded.
        self.everywhere(|_, _| ()).await;

        let check_interval = Duration::from_millis(known.settings().offsets_retention_check_interval_ms);
        let mut next_check = Box::pin(sleep(check_interval));
        loop {
            tokio::select! {
                () = &mut next_check => {
                    self.everywhere(|groups, step| groups.expire(step)).await;
                    next_check.set(sleep(check_interval));
                }
                changed = images.changed() => {
                    let Ok(()) = changed else { return };
                    let image = images.borrow_and_update().clone();
                    self.forget_deleted_topics(std::mem::replace(&mut known, image.clone()), image).await;
                }
            }
        }
    }

    async fn forget_deleted_topics(&self, before: Arc<Image>, after: Arc<Image>) {
        if before.topics().all(|topic| after.topic_by_id(topic.id).is_some()) {
            return;
        }
        let is_deleted = move |name: &str, id: Option<TopicId>| {
            let topic = id.map_or_else(|| before.topic(name), |id| before.topic_by_id(id));
            topic.is_some_and(|topic| after.topic_by_id(topic.id).is_none())
        };
        self.everywhere(move |groups, step| groups.forget_topics(is_deleted, step)).await;
    }

    async fn everywhere(&self, chore: impl FnOnce(&mut GroupMachine, &mut Step) + Clone + Send + 'static) {
        for _ in 0..ATTEMPTS_MAX {
            let results = join_all(self.coordinator.run_everywhere(chore.clone())).await;
            if results.iter().all(|result| matches!(result, Ok(()) | Err(ErrorCode::NOT_COORDINATOR))) {
                return;
            }
            sleep(RETRY_WAIT).await;
        }
    }
}
