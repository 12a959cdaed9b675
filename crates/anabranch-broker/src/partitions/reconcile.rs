//! Makes the lanes match the metadata: opens them, and creates and deletes their partitions by lane commands.
//!
//! It compares states and does not follow events, so a crash at any step is mended by the next pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Partitions;
use crate::lane::Lane;
use crate::metadata::{Image, LaneId, Metadata};
use crate::replication::{GroupError, ProposeError};

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A new lane that cannot be made, as on a full disk, holds nothing yet: the node goes on and tries again.
const FOUNDING_RETRY_DELAY: Duration = Duration::from_secs(1);

impl Partitions {
    /// Opens every lane that has data. One that does not open fails the start.
    pub(crate) async fn recover(&self, image: &Image) -> Result<(), GroupError> {
        let founded = image.lanes().iter().filter(|(_, lane)| lane.founded);
        futures_util::future::join_all(founded.map(|(&id, _)| self.open_lane(id, true))).await.into_iter().collect()
    }

    /// Follows the metadata until a lane fails.
    pub(crate) async fn follow(&self, metadata: &Metadata) -> GroupError {
        let mut images = metadata.watch();
        let mut done: Option<Arc<Image>> = None;
        loop {
            let image = images.borrow_and_update().clone();
            let retry_delay = self.reconcile(metadata, &image, done.as_deref()).await.err();
            if retry_delay.is_none() {
                self.reconciled.send_replace(image.version());
                done = Some(image);
            }
            let mut closures: FuturesUnordered<_> = self.lanes().iter().map(|(_, lane)| lane.closed()).collect();
            tokio::select! {
                Some(Err(failure)) = closures.next() => return failure,
                Ok(()) = images.changed() => {}
                () = tokio::time::sleep(retry_delay.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    /// One pass over the topics that differ from those of `done`. On failure, says when to try again.
    async fn reconcile(&self, metadata: &Metadata, image: &Image, done: Option<&Image>) -> Result<(), Duration> {
        let mut result = Ok(());
        for (&id, _) in image.lanes().iter().filter(|(_, lane)| !lane.founded) {
            if let Err(cause) = self.found_lane(metadata, id).await {
                tracing::error!(lane = %id, cause, "cannot make a new lane");
                result = Err(FOUNDING_RETRY_DELAY);
            }
        }
        let mut wanted: BTreeMap<LaneId, BTreeMap<TopicId, Vec<i32>>> = BTreeMap::new();
        for topic in image.topics() {
            if done.and_then(|done| done.topic_by_id(topic.id)).is_none_or(|before| !Arc::ptr_eq(before, topic)) {
                for (index, &lane) in (0..).zip(&topic.lanes) {
                    wanted.entry(lane).or_default().entry(topic.id).or_default().push(index);
                }
            }
        }
        let newest = metadata.image();
        for (id, lane) in self.lanes().into_iter().filter(|(id, _)| newest.lanes().get(id).is_some_and(|it| it.founded))
        {
            if reconcile_lane(&lane, image, wanted.remove(&id).unwrap_or_default()).await.is_err() {
                result = result.and(Err(RETRY_DELAY));
            }
        }
        result
    }

    async fn found_lane(&self, metadata: &Metadata, id: LaneId) -> Result<(), String> {
        self.open_lane(id, false).await.map_err(|error| error.to_string())?;
        metadata.change(|draft| draft.mark_founded(id)).await.map_err(|error| error.to_string())
    }

    async fn open_lane(&self, id: LaneId, founded: bool) -> Result<(), GroupError> {
        if !self.lanes.read().contains_key(&id) {
            let lane = Lane::open(self.storage.lane(self.lane_directory(id), founded)).await?;
            self.lanes.write().insert(id, Arc::new(lane));
        }
        Ok(())
    }
}

async fn reconcile_lane(
    lane: &Lane,
    image: &Image,
    mut wanted: BTreeMap<TopicId, Vec<i32>>,
) -> Result<(), ProposeError> {
    // An image that is older than a topic lacks it too, and must not be taken for its deletion.
    let is_deleted =
        |&(id, created_in): &(TopicId, u64)| created_in <= image.version() && image.topic_by_id(id).is_none();
    let deleted: Vec<_> = lane.topics().into_iter().filter(is_deleted).map(|(id, _)| id).collect();
    if !deleted.is_empty() {
        lane.delete(deleted).await?;
    }
    wanted.retain(|&topic, indexes| {
        indexes.retain(|&index| lane.replica(topic, index).is_none());
        !indexes.is_empty()
    });
    if !wanted.is_empty() {
        lane.create(wanted.into_iter().collect(), image.version()).await?;
    }
    Ok(())
}
