//! Where each Raft group keeps its log in the data directory, and how large that log's files and caches are.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anabranch_log::{Options, RealDisk};

use crate::config::Settings;
use crate::data_dir::DataDir;
use crate::replication::{GroupOptions, RaftId};

/// A start after a crash replays at most about this much metadata.
const METADATA_SEGMENT_BYTES: u32 = 4 << 20;
/// Enough to record the deletion of topics on a full disk.
const METADATA_BALLAST_BYTES: u64 = 1 << 20;

pub(crate) struct Storage {
    root: PathBuf,
    id: RaftId,
    lane: Options,
}

impl Storage {
    pub(crate) fn new(data_dir: &DataDir, settings: &Settings) -> Self {
        let lane = Options {
            segment_bytes: settings.lane_segment_bytes as u32,
            sync_interval: Duration::from_millis(settings.write_caching_sync_interval_ms),
            deleted_age_max: Duration::from_millis(settings.storage_erase_deadline_ms),
            ..Options::default()
        };
        let id = RaftId { node: settings.node_id, directory: data_dir.directory_id() };
        Self { root: data_dir.path().into(), id, lane }
    }

    pub(crate) fn metadata(&self) -> GroupOptions {
        let log = Options {
            segment_bytes: METADATA_SEGMENT_BYTES,
            ballast_bytes: METADATA_BALLAST_BYTES,
            ..Options::default()
        };
        // Only the metadata makes lanes, so where there are any, there was metadata.
        self.group(self.root.join("metadata"), log, self.lanes_directory().exists())
    }

    pub(crate) fn lane(&self, directory: PathBuf, founded: bool) -> GroupOptions {
        self.group(directory, self.lane.clone(), founded)
    }

    pub(crate) fn lanes_directory(&self) -> PathBuf {
        self.root.join("lanes")
    }

    fn group(&self, directory: PathBuf, log: Options, founded: bool) -> GroupOptions {
        GroupOptions { id: self.id, disk: Arc::new(RealDisk), directory, log, founded }
    }
}
