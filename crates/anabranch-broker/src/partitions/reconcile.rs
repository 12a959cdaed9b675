//! Makes this node's lanes match the metadata: opens and drops them, and where it leads, creates, seals,
//! opens and deletes partitions.
//!
//! It compares states and does not follow events, so a crash at any step is mended by the next pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::TopicId;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::Partitions;
use crate::lane::{AlignStep, Lane, Passage, Role};
use crate::metadata::{Image, LaneId, LaneInfo, Metadata, Topic};
use crate::replication::{GroupError, GroupOptions, IfEmpty, ProposeError, Term};

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A new lane that cannot be made, as on a full disk, holds nothing yet: the node goes on and tries again.
const FOUNDING_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long changes to the metadata wait for a new lane's first leader.
const FIRST_ELECTION_WAIT_MAX: Duration = Duration::from_secs(3);
/// How long a lane that commits nothing holds up the others.
const PASS_WAIT_MAX: Duration = Duration::from_secs(2);

/// How far one lane has been brought.
struct Progress {
    seen_at: Instant,
    /// The image that it matches, and the term in which that was made sure of.
    done: Option<(Term, Arc<Image>)>,
    /// A version of the metadata that is older than the lane has seen under another leader.
    outdated: Option<u64>,
}

impl Partitions {
    /// Opens every lane that has data. One that does not open fails the start. `image` must be the newest.
    pub(crate) async fn recover(&self, image: &Image) -> Result<(), GroupError> {
        let mut is_recovered = self.is_recovered.lock().await;
        *is_recovered = true;
        let founded = self.held(image).filter(|(_, lane)| lane.is_founded());
        join_all(founded.map(|(id, lane)| self.open_lane(image, id, lane))).await.into_iter().collect()
    }

    /// Opens the lanes that have data by an image that may be old, for a node that has no majority to give it a newer.
    pub(crate) async fn open_early(&self, image: &Image) -> Result<(), GroupError> {
        let (is_recovered, stored) = (self.is_recovered.lock().await, self.storage.lanes());
        let unopened = self.held(image).filter(|(id, _)| !*is_recovered && stored.contains(id));
        join_all(unopened.map(|(id, lane)| self.open_lane(image, id, lane))).await.into_iter().collect()
    }

    /// Follows the metadata until a lane fails.
    pub(crate) async fn follow(&self, metadata: &Metadata) -> GroupError {
        let (mut images, mut groups) = (metadata.watch(), self.storage.mesh().watch());
        let mut progress = BTreeMap::new();
        loop {
            let image = images.borrow_and_update().clone();
            groups.mark_unchanged();
            let opened = self.open_and_drop(&image).await;
            let retry_delay = opened.and(self.reconcile(metadata, &image, &mut progress).await).err();
            if retry_delay.is_none() {
                self.reconciled.send_replace(image.version());
            }
            let closure = |(id, lane): (LaneId, Arc<Lane>)| lane.closed().map(move |result| (id, result));
            let mut closures: FuturesUnordered<_> = self.lanes().into_iter().map(closure).collect();
            tokio::select! {
                Some((id, Err(failure))) = closures.next() => match failure.is_set_aside {
                    // The next pass opens an empty one.
                    true => drop(self.set_lane(id, None)),
                    false => return failure,
                },
                Ok(()) = images.changed() => {}
                Ok(()) = groups.changed() => {}
                () = tokio::time::sleep(retry_delay.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    fn held<'a>(&self, image: &'a Image) -> impl Iterator<Item = (LaneId, &'a LaneInfo)> + use<'a> {
        let own = self.storage.mesh().id().node;
        image.lanes().iter().filter(move |(_, lane)| lane.holders().any(|it| it == own)).map(|(&id, lane)| (id, lane))
    }

    /// On failure, says when to try again.
    async fn open_and_drop(&self, image: &Image) -> Result<(), Duration> {
        let (own, mut result) = (self.storage.mesh().id().node, Ok(()));
        for (id, lane) in self.held(image) {
            if let Err(cause) = self.open_lane(image, id, lane).await {
                tracing::error!(lane = %id, %cause, "cannot make a new lane");
                result = Err(FOUNDING_RETRY_DELAY);
            }
        }
        // A directory of a lane that the metadata has never had is left alone.
        let is_held = |id: &LaneId| image.lanes().get(id).is_some_and(|lane| lane.holders().any(|it| it == own));
        for id in self.storage.lanes().into_iter().filter(|id| *id < image.next_lane() && !is_held(id)) {
            let lane = self.set_lane(id, None);
            if let Some(lane) = &lane {
                tracing::info!(lane = %id, "dropping a replica that is no longer needed");
                // Whatever is wrong with its log goes with it.
                let _ = lane.close().await;
            }
            if let Err(cause) = self.storage.remove_lane(id).await {
                tracing::error!(lane = %id, %cause, "cannot delete the files of a replica that is no longer needed");
            }
        }
        result
    }

    async fn open_lane(&self, image: &Image, id: LaneId, info: &LaneInfo) -> Result<(), GroupError> {
        let own = self.storage.mesh().id();
        let is_ahead = |holder: &_| *holder != own.node || image.is_in_maintenance(own.node);
        let rank = info.holders().take_while(is_ahead).count();
        if let Some(lane) = self.lane(id) {
            lane.group().set_rank(rank);
            return Ok(());
        }
        let has_peers = info.holders().any(|holder| holder != own.node);
        let if_empty = match info.founders.contains(&own) {
            true => IfEmpty::Found(info.founders.clone()),
            false if image.nodes().len() > 1 => IfEmpty::Join,
            false => IfEmpty::Refuse,
        };
        let lane = Lane::open(GroupOptions { has_peers, ..self.storage.lane(id, if_empty, rank) }).await?;
        self.set_lane(id, Some(Arc::new(lane)));
        Ok(())
    }

    /// One pass over the lanes that this node leads. On failure, says when to try again.
    async fn reconcile(
        &self,
        metadata: &Metadata,
        image: &Arc<Image>,
        progress: &mut BTreeMap<LaneId, Progress>,
    ) -> Result<(), Duration> {
        let (own, mut former) = (self.storage.mesh().id(), std::mem::take(progress));
        let passes = self.lanes().into_iter().map(|(id, lane)| {
            let mut progress =
                former.remove(&id).unwrap_or(Progress { seen_at: Instant::now(), done: None, outdated: None });
            async move {
                let is_done = match lane.serving_term() {
                    Some(term) => {
                        let pass = lead(metadata, image, (id, &lane), term, &mut progress);
                        timeout(PASS_WAIT_MAX, pass).await.unwrap_or(false)
                    }
                    None => {
                        let is_new = image.lanes().get(&id).is_some_and(|lane| !lane.is_founded());
                        let has_other_leader = lane.group().leader().is_some_and(|leader| leader != own);
                        !is_new || has_other_leader || progress.seen_at.elapsed() > FIRST_ELECTION_WAIT_MAX
                    }
                };
                (id, progress, is_done)
            }
        });
        let mut result = Ok(());
        for (id, lane, is_done) in join_all(passes).await {
            progress.insert(id, lane);
            result = result.and(if is_done { Ok(()) } else { Err(RETRY_DELAY) });
        }
        result
    }
}

/// Says whether the lane matches `image` now.
async fn lead(
    metadata: &Metadata,
    image: &Arc<Image>,
    (id, lane): (LaneId, &Lane),
    term: Term,
    progress: &mut Progress,
) -> bool {
    let done = progress.done.as_ref().filter(|(done_in, _)| *done_in == term).map(|(_, done)| done);
    if done.is_some_and(|done| done.version() == image.version()) || progress.outdated == Some(image.version()) {
        return true;
    }
    let is_new = metadata.image().lanes().get(&id).is_some_and(|lane| !lane.is_founded());
    if is_new && metadata.change(|draft| draft.mark_founded(id)).await.is_err() {
        return false;
    }
    // It may have been replaced meanwhile, and must then take no partition.
    if !metadata.image().lanes().get(&id).is_some_and(|lane| lane.is_founded()) {
        return false;
    }
    let has_changed = |topic: &&Arc<Topic>| {
        done.and_then(|done| done.topic_by_id(topic.id)).is_none_or(|before| !Arc::ptr_eq(before, topic))
    };
    let changed: Vec<_> = image.topics().filter(has_changed).map(Arc::as_ref).collect();
    // Commands that are cut short may change topics that will look unchanged in a later image.
    progress.done = None;
    let result = reconcile_lane((id, lane), image, &changed).await;
    progress.done = (result == Ok(true)).then(|| (term, image.clone()));
    progress.outdated = (result == Ok(false)).then(|| image.version());
    result.is_ok()
}

/// Says whether the lane heeded the commands.
async fn reconcile_lane((id, lane): (LaneId, &Lane), image: &Image, topics: &[&Topic]) -> Result<bool, ProposeError> {
    // An image that is older than a topic lacks it too, and must not be taken for its deletion.
    let is_deleted =
        |&(id, created_in): &(TopicId, u64)| created_in <= image.version() && image.topic_by_id(id).is_none();
    let deleted: Vec<_> = lane.topics().into_iter().filter(is_deleted).map(|(id, _)| id).collect();
    if !deleted.is_empty() {
        lane.delete(deleted).await?;
    }
    let missing = |topic: &&Topic| {
        let indexes =
            (0..).zip(&topic.lanes).filter(|&(index, on)| *on == id && lane.any_replica(topic.id, index).is_none());
        let partitions: Vec<_> = indexes.map(|(index, _)| (index, topic.epoch_bases[index as usize])).collect();
        (!partitions.is_empty()).then_some((topic.id, partitions))
    };
    let missing: Vec<_> = topics.iter().filter_map(missing).collect();
    if !missing.is_empty() {
        lane.create(missing, image.version()).await?;
    }
    let steps = || Vec::from_iter(topics.iter().flat_map(|topic| align_steps((id, lane), topic)));
    let due = steps();
    if due.is_empty() {
        return Ok(true);
    }
    lane.align(due, image.version()).await?;
    Ok(steps().is_empty())
}

/// One for each partition of `topic` whose replica on the lane is not as the metadata says.
fn align_steps((id, lane): (LaneId, &Lane), topic: &Topic) -> Vec<AlignStep> {
    let mut roles: BTreeMap<_, _> = lane.indexes(topic.id).into_iter().map(|index| (index, None)).collect();
    for ((index, &on), &epoch_base) in (0..).zip(&topic.lanes).zip(&topic.epoch_bases) {
        let under_way = topic.moves.get(&index);
        let arrives = under_way.is_some_and(|it| it.to() == id);
        if on == id || arrives {
            let passage = under_way.map(|it| Passage { move_id: it.id, arrives, seal: it.seal.filter(|_| !arrives) });
            roles.insert(index, Some(Role { epoch_base, passage }));
        }
    }
    roles.retain(|&index, role| {
        !lane.any_replica(topic.id, index).zip(*role).is_some_and(|(it, role)| it.lock().has_role(role))
    });
    roles.into_iter().map(|(index, role)| AlignStep { topic: topic.id.into(), index, role }).collect()
}
