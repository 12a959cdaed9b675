//! What is wrong with a data directory, and what to do about each thing.

use std::io::ErrorKind;
use std::path::Path;

use anabranch_log::{Finding, ReadOnlyDisk, Verdict};
use serde::Serialize;

use super::{Stopped, Visit};
use crate::data_dir::DataDirError;
use crate::metadata::Topic;
use crate::recovery::{FENCES_FILE, read_fences};

const RESTORE: &str = "restore the data directory from a backup";

/// It is the command's JSON as it stands.
#[derive(Debug, Serialize)]
pub struct Check {
    /// Whether nothing worse than a torn tail was found.
    pub is_sound: bool,
    pub log_count: u64,
    pub entry_count: u64,
    pub batch_count: u64,
    pub findings: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub kind: &'static str,
    /// Within the data directory.
    pub file: String,
    pub position: Option<u64>,
    pub message: String,
    pub help: String,
}

/// Verifies every checksum, and applies each log as a start would. Blocks.
pub fn check(path: &Path) -> Result<Check, DataDirError> {
    let mut stopped = Stopped::open(path)?;
    let mut check = Check { is_sound: true, log_count: 0, entry_count: 0, batch_count: 0, findings: Vec::new() };
    let fences = stopped.data_dir.path().join(FENCES_FILE);
    if let Some(error) = read_fences(&fences).err().filter(|error| error.kind() != ErrorKind::NotFound) {
        let verdict = if error.kind() == ErrorKind::PermissionDenied { Verdict::Unreadable } else { Verdict::Damaged };
        check.add(&stopped, Finding::new(verdict, fences, error), "copy it from another node of the cluster".into());
    }
    stopped.visit(|stopped, visit| check.add_log(stopped, &visit));
    Ok(check)
}

impl Check {
    fn add_log(&mut self, stopped: &Stopped, visit: &Visit) {
        let checked = visit.directory.is_dir().then(|| anabranch_log::check(&ReadOnlyDisk, &visit.directory));
        let mut checked = checked.unwrap_or_default();
        self.log_count += 1;
        self.entry_count += checked.entries;
        self.batch_count += checked.batches;
        // What stopped the replay is mostly among those already, and with its position.
        let is_news =
            |stop: &&Finding| !checked.findings.iter().any(|it| it.path == stop.path && it.verdict == stop.verdict);
        let stop = visit.replayed.as_ref().err().filter(is_news).cloned();
        checked.findings.extend(stop);
        for mut finding in checked.findings {
            let lost = lost_records(stopped, visit, &finding);
            if let Some((topic, index, _)) = &lost {
                finding.detail = format!("{}; it is of partition {index} of {topic}", finding.detail);
            }
            self.add(stopped, finding, remedy(stopped, visit, lost));
        }
    }

    fn add(&mut self, stopped: &Stopped, finding: Finding, if_damaged: String) {
        let (kind, help) = match finding.verdict {
            Verdict::Torn => ("torn", "nothing: a crash leaves this, and the next start cuts it off".into()),
            Verdict::Damaged => ("damaged", if_damaged),
            Verdict::Newer => ("newer", "run the release that last used the directory, or a later one".into()),
            Verdict::Unreadable => ("unreadable", "run this as the broker's user, and check the disk".into()),
        };
        self.is_sound &= finding.verdict == Verdict::Torn;
        let Finding { path, position, detail: message, .. } = finding;
        self.findings.push(Problem { kind, file: stopped.name(&path), position, message, help });
    }
}

/// For a batch that is not deleted: its topic, its partition and the offset after it.
fn lost_records(stopped: &Stopped, visit: &Visit, finding: &Finding) -> Option<(String, i32, i64)> {
    let (key, last_offset) = finding.batch?;
    let held = visit.partitions.iter().find(|held| held.key == key && held.watermarks.start.0 <= last_offset)?;
    Some((stopped.topic_name(held.topic), held.index, last_offset + 1))
}

fn remedy(stopped: &Stopped, visit: &Visit, lost: Option<(String, i32, i64)>) -> String {
    // Only a node that has an RPC port keeps `replicas`.
    let is_in_cluster = || stopped.data_dir.path().join("replicas").exists();
    let has_peers = visit.holders.as_ref().map_or_else(is_in_cluster, |holders| holders.len() > 1);
    match lost {
        _ if has_peers => format!(
            "if the other replicas are sound, start the node without {} in its data directory, and it is rebuilt",
            stopped.name(&visit.directory)
        ),
        Some((topic, index, offset)) if !Topic::is_internal_name(&topic) => format!(
            "{RESTORE}; or start the broker, and give up that batch and all before it with \
             `anabranch topic trim-prefix {topic} --partitions {index} --offset {offset}`"
        ),
        _ => RESTORE.into(),
    }
}
