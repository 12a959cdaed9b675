//! The partitions that this node holds: it keeps its lanes in step with the metadata, and finds a partition in them.

mod append;
mod disk_guard;
mod partition;
mod quorum;
mod reconcile;
mod retention;
mod shadow_steps;
mod timestamps;
mod transactional;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, LeaderEpoch};
use arc_swap::ArcSwap;
use tokio::sync::watch;

pub(crate) use self::append::Appends;
use self::disk_guard::DiskGuard;
pub(crate) use self::partition::{Partition, storage_error};
pub(crate) use self::quorum::Quorum;
pub(crate) use self::retention::enforce_retention;
pub(crate) use self::shadow_steps::ShadowSteps;
pub(crate) use self::timestamps::Found;
pub(crate) use self::transactional::write_markers;
use crate::cluster::View;
use crate::data_dir::DataDir;
use crate::lane::Lane;
use crate::metadata::{Image, LaneId, Topic};
use crate::replication::GroupError;
use crate::storage::Storage;

/// A partition that moves between lanes changes hands with no notice.
const CHANGES_LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Partitions {
    storage: Storage,
    /// Read for each partition of each request, so without a lock.
    lanes: ArcSwap<BTreeMap<LaneId, Arc<Lane>>>,
    /// Whether they have been opened by the newest metadata. It is held while they are.
    is_recovered: tokio::sync::Mutex<bool>,
    /// The version of the metadata that the lanes have caught up with.
    reconciled: watch::Sender<u64>,
    disk: DiskGuard,
}

impl Partitions {
    pub(crate) fn new(storage: Storage, data_dir: Arc<DataDir>) -> Self {
        let (lanes, is_recovered) = Default::default();
        Self { storage, lanes, is_recovered, reconciled: watch::Sender::new(0), disk: DiskGuard::new(data_dir) }
    }

    /// Partition `index` of `topic`, if this node leads it.
    pub(crate) fn leader(&self, topic: &Topic, index: i32) -> Result<Partition, ErrorCode> {
        let lane = topic.lane(index).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        self.lane(lane).and_then(|lane| Partition::led(lane, topic.id, index)).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// The same, for a client that believes the leader's epoch to be `believed`, or has no belief if that is negative.
    pub(crate) fn leader_at(&self, topic: &Topic, index: i32, believed: LeaderEpoch) -> Result<Partition, ErrorCode> {
        self.leader(topic, index)?.at_epoch(believed)
    }

    /// This node's copy of the partition, if another node leads it and counts this one as in sync. It may lag.
    pub(crate) fn follower(&self, view: &View, topic: &Topic, index: i32) -> Option<Partition> {
        let (id, own) = (topic.lane(index)?, self.storage.mesh().id().node);
        let term = view.leader(id).filter(|leader| leader.node != own && leader.in_sync.contains(&own))?.term;
        let lane = self.lane(id)?;
        Some(Partition { replica: lane.replica(topic.id, index)?, lane, term })
    }

    /// This node's copy of the partition, however far behind it is, in bytes.
    pub(crate) fn size_of_copy(&self, topic: &Topic, index: i32) -> Option<u64> {
        let lane = self.lane(topic.lane(index)?)?;
        Some(lane.log().partition_bytes(lane.replica(topic.id, index)?.key))
    }

    /// Resolves whenever this node may have gained or lost the lead of a partition.
    pub(crate) fn changes(&self) -> Changes {
        Changes { groups: self.storage.mesh().watch(), reconciled: self.reconciled.subscribe() }
    }

    /// Whether the disk has room for `bytes` more of producers' records. Commands and commits may use the reserve.
    pub(crate) fn admits(&self, bytes: usize, image: &Image) -> bool {
        self.disk.admits(bytes, image.settings().storage_min_free_bytes, || {
            let lanes = self.lanes.load();
            let queued = |lane: &Arc<Lane>| (!lane.log().is_full()).then(|| lane.log().usage().queued_bytes);
            lanes.values().map(queued).sum()
        })
    }

    /// How much of the disk compaction and the audit log may fill.
    pub(crate) fn spare_bytes(&self, image: &Image) -> u64 {
        self.disk.spare_bytes(image.settings().storage_min_free_bytes)
    }

    /// Resolves once the lanes that this node leads have the partitions of this version of the metadata, and no others.
    pub(crate) async fn reconciled(&self, version: u64) {
        // The sender lives as long as `self`.
        let _ = self.reconciled.subscribe().wait_for(|&reconciled| reconciled >= version).await;
    }

    /// This node's replica of a lane, whether it leads or not.
    pub(crate) fn lane(&self, id: LaneId) -> Option<Arc<Lane>> {
        self.lanes.load().get(&id).cloned()
    }

    /// Adds a lane, or with `None` removes it. Gives the one that was there.
    fn set_lane(&self, id: LaneId, lane: Option<Arc<Lane>>) -> Option<Arc<Lane>> {
        let former = self.lanes.rcu(|lanes| {
            let mut lanes = BTreeMap::clone(lanes);
            lanes.remove(&id);
            lanes.extend(lane.clone().map(|lane| (id, lane)));
            Arc::new(lanes)
        });
        // Whoever looked when its group began to serve did not find it here yet.
        self.storage.mesh().announce_change();
        former.get(&id).cloned()
    }

    pub(crate) fn lanes(&self) -> Vec<(LaneId, Arc<Lane>)> {
        self.lanes.load().iter().map(|(&id, lane)| (id, lane.clone())).collect()
    }

    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        let lanes = self.lanes();
        futures_util::future::join_all(lanes.iter().map(|(_, lane)| lane.close())).await.into_iter().collect()
    }
}

pub(crate) struct Changes {
    groups: watch::Receiver<()>,
    reconciled: watch::Receiver<u64>,
}

impl Changes {
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.groups.changed() => {}
            Ok(()) = self.reconciled.changed() => {}
            () = tokio::time::sleep(CHANGES_LOOK_INTERVAL) => {}
        }
    }
}
