//! The one task that tends all groups of a node: it loads them, expires offsets, and drops those of deleted topics.
//!
//! **Invariant:** a topic counts as deleted only if this node saw it go, or the newest metadata lacks it. One that is
//! merely missing from this node's copy may be newer than that.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, TopicId};
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::machine::GroupMachine;
use super::{Groups, Step};
use crate::coordinator::Tenure;
use crate::metadata::Image;
use crate::node::Node;

/// A partition that is loading or cannot write is tried again, but must not hold up the next chore for ever.
const ATTEMPTS_MAX: usize = 30;
const RETRY_WAIT: Duration = Duration::from_secs(1);
const CATCH_UP_WAIT_MAX: Duration = Duration::from_secs(10);

impl Groups {
    /// Runs until it is dropped, or the metadata stops.
    pub(crate) async fn tend(&self, node: &Node) {
        let gained = Notify::new();
        tokio::select! {
            never = self.coordinator.follow(node.partitions.changes(), || gained.notify_one()) => match never {},
            () = self.do_chores(node, &gained) => {}
        }
    }

    async fn do_chores(&self, node: &Node, gained: &Notify) {
        let mut images = node.metadata.watch();
        let mut known = images.borrow_and_update().clone();
        let check_interval = Duration::from_millis(known.settings().offsets_retention_check_interval_ms);
        let mut next_check = Box::pin(sleep(check_interval));
        loop {
            tokio::select! {
                () = &mut next_check => {
                    self.everywhere(|groups, step| groups.expire(step)).await;
                    next_check.set(sleep(check_interval));
                }
                () = gained.notified() => self.forget_missed_deletions(node).await,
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

    /// A topic may have gone while a partition had no coordinator.
    async fn forget_missed_deletions(&self, node: &Node) {
        let held = self.coordinator.tenures();
        if timeout(CATCH_UP_WAIT_MAX, node.metadata.catch_up()).await.is_err() {
            return;
        }
        for (partition, Tenure { epoch, .. }) in held.into_iter().filter(|(_, tenure)| !tenure.offsets.is_empty()) {
            let images = node.metadata.watch();
            // Whatever fails here expires in the end.
            drop(self.coordinator.run_on(Some(partition), move |groups, step| {
                // In between, another node may have taken offsets of a topic that is newer still.
                if step.epoch == epoch {
                    let image = images.borrow().clone();
                    groups.forget_topics(|_, id| id.is_some_and(|id| image.topic_by_id(id).is_none()), step);
                }
            }));
        }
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
