//! The partitions of a lane whose node is not running.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anabranch_log::{Finding, PartitionKey};
use anabranch_protocol::TopicId;

use super::machine::{Directory, LaneMachine};
use super::{Replica, Watermarks};
use crate::replication::{Replayed, replay};

pub(crate) struct HeldPartition {
    pub(crate) key: PartitionKey,
    pub(crate) topic: TopicId,
    pub(crate) index: i32,
    pub(crate) watermarks: Watermarks,
}

/// Blocks.
pub(crate) fn replay_lane(directory: &Path) -> Result<(Replayed, Vec<HeldPartition>), Finding> {
    let replicas = Arc::new(Directory::default());
    let replayed = replay(directory, |log| LaneMachine::new(log.clone(), replicas.clone()))?;
    let held = |replica: &Arc<Replica>| {
        let state = replica.lock();
        HeldPartition { key: replica.key, topic: state.topic, index: state.index, watermarks: state.watermarks }
    };
    let partitions = replicas.read().values().flat_map(BTreeMap::values).map(held).collect();
    Ok((replayed, partitions))
}
