//! Reads the data directory of a broker that is stopped, for `anabranch debug`. No other program may depend on it.
//!
//! **Invariant:** it changes no byte, and no broker starts on the directory meanwhile.
//! **Invariant:** it parses no file itself, so it reads a directory exactly as a start does.

mod check;
mod inspect;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_log::{Finding, Verdict};
use anabranch_protocol::{NodeId, TopicId};

pub use self::check::{Check, Problem, check};
pub use self::inspect::{Inspection, LogSummary, PartitionSummary, TopicSummary, inspect};
use crate::data_dir::{DataDir, DataDirError};
use crate::lane::{HeldPartition, replay_lane};
use crate::metadata::{Image, LaneId, LaneInfo, replay_metadata};
use crate::replication::Replayed;
use crate::storage::{lane_directory, metadata_directory, stored_lanes};

/// A data directory, with each of its logs applied in memory.
struct Stopped {
    data_dir: DataDir,
    /// `None` if the metadata cannot be read, or was never made.
    image: Option<Arc<Image>>,
    /// The lanes that it has, or should have.
    lanes: Vec<LaneId>,
    /// Until it is visited.
    metadata: Option<Result<Replayed, Finding>>,
}

/// One log of a [`Stopped`].
struct Visit {
    directory: PathBuf,
    /// The nodes that hold it, if the metadata says.
    holders: Option<Vec<NodeId>>,
    replayed: Result<Replayed, Finding>,
    partitions: Vec<HeldPartition>,
}

impl Stopped {
    fn open(path: &Path) -> Result<Self, DataDirError> {
        let data_dir = DataDir::open_to_read(path)?;
        let (root, node) = (data_dir.path(), data_dir.raft_id().node);
        let mut lanes = stored_lanes(root);
        lanes.retain(|&id| lane_directory(root, id).is_dir());

        // Only the metadata makes lanes, so where there are any, there was metadata.
        let directory = metadata_directory(root);
        let (metadata, image) = match directory.exists().then(|| replay_metadata(&directory)) {
            Some(Ok((replayed, image))) if replayed.log.last_id().is_some() => (Some(Ok(replayed)), Some(image)),
            Some(Err(finding)) => (Some(Err(finding)), None),
            _ => ((!lanes.is_empty()).then(|| Err(gone(&directory))), None),
        };
        let is_due = |lane: &LaneInfo| {
            lane.is_founded() && lane.holders().any(|holder| holder == node) && !lane.joining.contains(&node)
        };
        lanes.extend(image.iter().flat_map(|image| image.lanes()).filter(|(_, lane)| is_due(lane)).map(|(&id, _)| id));
        Ok(Self { data_dir, image, lanes: lanes.into_iter().collect(), metadata })
    }

    /// The metadata, then each lane. Only one is in memory at a time.
    fn visit(&mut self, mut look: impl FnMut(&Self, Visit)) {
        if let Some(replayed) = self.metadata.take() {
            let holders = self.image.as_ref().map(|image| image.nodes().keys().copied().collect());
            let directory = metadata_directory(self.data_dir.path());
            look(self, Visit { directory, holders, replayed, partitions: Vec::new() });
        }
        for &id in &self.lanes {
            look(self, self.read_lane(id));
        }
    }

    fn read_lane(&self, id: LaneId) -> Visit {
        let directory = lane_directory(self.data_dir.path(), id);
        let info = self.image.as_ref().and_then(|image| image.lanes().get(&id));
        // Where there are peers, a log is empty until its leader has filled it.
        let may_be_empty = info.is_none_or(|lane| !lane.is_founded() || lane.holders().count() > 1);
        let (replayed, partitions) = match directory.is_dir().then(|| replay_lane(&directory)) {
            Some(Ok((replayed, held))) if may_be_empty || replayed.log.last_id().is_some() => (Ok(replayed), held),
            Some(Err(finding)) => (Err(finding), Vec::new()),
            _ => (Err(gone(&directory)), Vec::new()),
        };
        Visit { directory, holders: info.map(|lane| lane.holders().collect()), replayed, partitions }
    }

    /// `path` from the data directory on.
    fn name(&self, path: &Path) -> String {
        path.strip_prefix(self.data_dir.path()).unwrap_or(path).display().to_string()
    }

    /// Its id, if the metadata does not have it.
    fn topic_name(&self, id: TopicId) -> String {
        let topic = self.image.as_ref().and_then(|image| image.topic_by_id(id));
        topic.map_or_else(|| id.to_string(), |topic| topic.name.to_string())
    }
}

fn gone(directory: &Path) -> Finding {
    Finding::new(Verdict::Damaged, directory, "its files are gone")
}
