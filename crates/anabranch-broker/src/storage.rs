//! Where each Raft group keeps its log in the data directory, and how large that log's files and caches are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anabranch_log::{Options, RealDisk};

use crate::blocking;
use crate::config::Settings;
use crate::data_dir::DataDir;
use crate::metadata::LaneId;
use crate::raft_id::RaftId;
use crate::replication::{GroupId, GroupOptions, IfEmpty, Mesh};

/// A start after a crash replays at most about this much metadata.
const METADATA_SEGMENT_BYTES: u32 = 4 << 20;
/// Enough to record the deletion of topics on a full disk.
const METADATA_BALLAST_BYTES: u64 = 1 << 20;

pub(crate) struct Storage {
    root: PathBuf,
    mesh: Arc<Mesh>,
    lane: Options,
}

impl Storage {
    pub(crate) fn new(data_dir: &DataDir, settings: &Settings, mesh: Arc<Mesh>) -> Self {
        let lane = Options {
            segment_bytes: settings.lane_segment_bytes as u32,
            sync_interval: Duration::from_millis(settings.write_caching_sync_interval_ms),
            deleted_age_max: Duration::from_millis(settings.storage_erase_deadline_ms),
            ..Options::default()
        };
        Self { root: data_dir.path().into(), mesh, lane }
    }

    pub(crate) fn mesh(&self) -> &Arc<Mesh> {
        &self.mesh
    }

    pub(crate) fn metadata(&self, founders: Vec<RaftId>) -> GroupOptions {
        let log = Options {
            segment_bytes: METADATA_SEGMENT_BYTES,
            ballast_bytes: METADATA_BALLAST_BYTES,
            ..Options::default()
        };
        let rank = founders.iter().position(|founder| *founder == self.mesh.id());
        let has_peers = founders != [self.mesh.id()];
        let if_empty = match rank {
            // Only the metadata makes lanes, so where there are any, there was metadata.
            _ if self.root.join("lanes").exists() => IfEmpty::Refuse,
            Some(_) => IfEmpty::Found(founders),
            None => IfEmpty::Join,
        };
        let options = self.group(GroupId::Metadata, metadata_directory(&self.root), log, if_empty, rank.unwrap_or(0));
        GroupOptions { has_peers, ..options }
    }

    pub(crate) fn lane(&self, id: LaneId, if_empty: IfEmpty, rank: usize) -> GroupOptions {
        self.group(GroupId::Lane(id.0), lane_directory(&self.root, id), self.lane.clone(), if_empty, rank)
    }

    /// The lanes that have a directory here, even one that is half deleted.
    pub(crate) fn lanes(&self) -> BTreeSet<LaneId> {
        stored_lanes(&self.root)
    }

    /// Deletes the files of a lane that is closed, if there are any. A crash leaves all of them or none in its place.
    pub(crate) async fn remove_lane(&self, id: LaneId) -> io::Result<()> {
        let (directory, lanes) = (lane_directory(&self.root, id), self.root.join("lanes"));
        let doomed = directory.with_extension("removed");
        if !directory.exists() && !doomed.exists() {
            return Ok(());
        }
        blocking::run(move || {
            if doomed.exists() {
                fs::remove_dir_all(&doomed)?;
            }
            if directory.exists() {
                fs::rename(&directory, &doomed)?;
                fs::File::open(lanes)?.sync_all()?;
                fs::remove_dir_all(&doomed)?;
            }
            Ok(())
        })
        .await
    }

    fn group(&self, id: GroupId, directory: PathBuf, log: Options, if_empty: IfEmpty, rank: usize) -> GroupOptions {
        let (mesh, root) = (self.mesh.clone(), self.mesh.has_port().then(|| self.root.clone()));
        GroupOptions { id, mesh, disk: Arc::new(RealDisk), directory, log, if_empty, root, has_peers: false, rank }
    }
}

pub(crate) fn metadata_directory(root: &Path) -> PathBuf {
    root.join("metadata")
}

pub(crate) fn lane_directory(root: &Path, id: LaneId) -> PathBuf {
    root.join("lanes").join(id.to_string())
}

/// See [`Storage::lanes`].
pub(crate) fn stored_lanes(root: &Path) -> BTreeSet<LaneId> {
    let entries = fs::read_dir(root.join("lanes")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok()).map(LaneId).collect()
}
