//! What a data directory holds.

use std::path::Path;
use std::{fs, io};

use super::{Stopped, Visit};
use crate::data_dir::DataDirError;

#[derive(Debug)]
pub struct Inspection {
    pub format: u32,
    pub node_id: i32,
    pub directory_id: u64,
    /// `None` until the node has founded or joined a cluster.
    pub cluster_id: Option<String>,
    pub cluster_version: Option<u32>,
    pub logs: Vec<LogSummary>,
    /// All of the cluster's, by name.
    pub topics: Vec<TopicSummary>,
    /// Those that this node holds, by topic and index.
    pub partitions: Vec<PartitionSummary>,
}

#[derive(Debug)]
pub struct LogSummary {
    /// Its directory within the data directory.
    pub name: String,
    pub replicas: Option<Vec<i32>>,
    /// The name and the length of each.
    pub files: Vec<(String, u64)>,
    pub checkpoint_index: Option<u64>,
    pub last_index: Option<u64>,
    /// Why it cannot be read.
    pub error: Option<String>,
}

#[derive(Debug)]
pub struct TopicSummary {
    pub name: String,
    pub id: String,
    pub partitions: i32,
}

#[derive(Debug)]
pub struct PartitionSummary {
    pub topic: String,
    pub index: i32,
    /// The name of the log that holds it.
    pub log: String,
    pub start_offset: i64,
    pub stable_offset: i64,
    pub end_offset: i64,
    pub bytes: u64,
}

/// Reads the checkpoints and the entries after them, but no other batch. Blocks.
pub fn inspect(path: &Path) -> Result<Inspection, DataDirError> {
    let (mut stopped, mut logs, mut partitions) = (Stopped::open(path)?, Vec::new(), Vec::<PartitionSummary>::new());
    stopped.visit(|stopped, visit| {
        logs.push(summarize_log(stopped, &visit));
        partitions.extend(summarize_partitions(stopped, &visit));
    });
    partitions.sort_by(|a, b| (&a.topic, a.index).cmp(&(&b.topic, b.index)));
    let Stopped { data_dir, image, .. } = &stopped;
    let topics = image.iter().flat_map(|image| image.topics()).map(|topic| TopicSummary {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        partitions: topic.partition_count(),
    });
    let topics = topics.collect();
    Ok(Inspection {
        format: data_dir.format(),
        node_id: data_dir.raft_id().node.0,
        directory_id: data_dir.raft_id().directory,
        cluster_id: data_dir.charter().map(|charter| charter.cluster_id),
        cluster_version: image.as_ref().map(|image| image.cluster_version()),
        logs,
        topics,
        partitions,
    })
}

fn summarize_log(stopped: &Stopped, visit: &Visit) -> LogSummary {
    let (replayed, files) = (visit.replayed.as_ref().ok(), list(&visit.directory));
    let error = visit.replayed.as_ref().err().map(|it| format!("{}: {}", stopped.name(&it.path), it.detail));
    LogSummary {
        name: stopped.name(&visit.directory),
        replicas: visit.holders.as_ref().map(|holders| holders.iter().map(|node| node.0).collect()),
        checkpoint_index: replayed.and_then(|replayed| replayed.checkpoint_index),
        last_index: replayed.and_then(|replayed| replayed.log.last_id()).map(|id| id.index),
        error: error.or_else(|| files.as_ref().err().map(ToString::to_string)),
        files: files.unwrap_or_default(),
    }
}

fn summarize_partitions(stopped: &Stopped, visit: &Visit) -> Vec<PartitionSummary> {
    let Ok(replayed) = &visit.replayed else { return Vec::new() };
    let summaries = visit.partitions.iter().map(|held| PartitionSummary {
        topic: stopped.topic_name(held.topic),
        index: held.index,
        log: stopped.name(&visit.directory),
        start_offset: held.watermarks.start.0,
        stable_offset: held.watermarks.stable.0,
        end_offset: held.watermarks.end.0,
        bytes: replayed.log.partition_bytes(held.key),
    });
    summaries.collect()
}

fn list(directory: &Path) -> io::Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()));
    }
    files.sort();
    Ok(files)
}
