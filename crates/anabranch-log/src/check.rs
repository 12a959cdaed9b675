//! Verifies every checksum of a log that is not open, and goes on after what it finds.
//!
//! **Invariant:** it only reads, and it finds whatever would fail a start or a read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::directory::{Directory, Name};
use crate::keeper::Manifest;
use crate::log::read_vote;
use crate::{Disk, OpenError, Options, PartitionKey, ReadError};

/// A file that is ruined would otherwise have one for each batch.
const FINDINGS_PER_FILE_MAX: usize = 20;

/// What a [`Finding`] means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Writes that were never synced, which the next start cuts off.
    Torn,
    /// Data that had been synced is missing or has changed.
    Damaged,
    /// A later release wrote it.
    Newer,
    /// The operating system refused, for a cause that does not lie in the data.
    Unreadable,
}

/// One thing that is wrong with one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// What it means.
    pub verdict: Verdict,
    /// The file, or the log's directory.
    pub path: PathBuf,
    /// Where the frame, block or batch starts, if only that is at fault.
    pub position: Option<u64>,
    /// What is wrong.
    pub detail: String,
    /// If it is a batch, its partition and its last offset.
    pub batch: Option<(PartitionKey, i64)>,
}

impl Finding {
    /// About the whole of `path`.
    pub fn new(verdict: Verdict, path: impl Into<PathBuf>, detail: impl ToString) -> Self {
        Self { verdict, path: path.into(), position: None, detail: detail.to_string(), batch: None }
    }

    pub(crate) fn at(self, position: impl Into<u64>) -> Self {
        Self { position: Some(position.into()), ..self }
    }
}

impl From<OpenError> for Finding {
    fn from(error: OpenError) -> Self {
        let verdict = if error.is_damage() { Verdict::Damaged } else { Verdict::Unreadable };
        match error {
            OpenError::Io { path, source } => Self::new(verdict, path, source),
            OpenError::Damaged { path, detail } => Self::new(verdict, path, detail),
            OpenError::Version { path, found } => {
                Self::new(Verdict::Newer, path, format!("it has format version {found}"))
            }
            OpenError::Write(_) | OpenError::Options(_) => Self::new(verdict, PathBuf::new(), error),
        }
    }
}

impl From<ReadError> for Finding {
    fn from(error: ReadError) -> Self {
        OpenError::from(error).into()
    }
}

/// What [`check`] has read and found.
#[derive(Debug, Default)]
pub struct Checked {
    /// How many frames of the journal it verified.
    pub entries: u64,
    /// How many batches it verified through their indexes, deleted ones included.
    pub batches: u64,
    /// By file, and up to 20 for each.
    pub findings: Vec<Finding>,
}

/// Verifies the files that count of the log in `dir`. Blocks. The caller keeps writers out of `dir`.
///
/// Without a sound manifest it cannot tell which those are, and stops.
pub fn check(disk: &dyn Disk, dir: &Path) -> Checked {
    let directory = match Directory::open(disk, dir, &Options::default()) {
        Ok(directory) => Arc::new(directory),
        Err(error) => return Checked { findings: vec![error.into()], ..Checked::default() },
    };
    let mut checker = Checker { directory, entries: 0, batches: 0, findings: BTreeMap::new() };
    checker.attempt(Checker::check_all);
    let Checker { entries, batches, findings, .. } = checker;
    Checked { entries, batches, findings: findings.into_values().flatten().collect() }
}

/// The journal and the keeper each add the methods for their own files.
pub(crate) struct Checker {
    pub(crate) directory: Arc<Directory>,
    pub(crate) entries: u64,
    pub(crate) batches: u64,
    findings: BTreeMap<PathBuf, Vec<Finding>>,
}

impl Checker {
    fn check_all(&mut self) -> Result<(), Finding> {
        let names = self.directory.list()?;
        if let Err(error) = read_vote(&self.directory) {
            self.note(error.into());
        }
        let Some(manifest) = Manifest::read(&self.directory, &names)? else { return Ok(()) };
        let journal = self.check_journal(&names, manifest.journal.clone());
        self.check_store(&manifest, &journal);
        Ok(())
    }

    /// Notes what ends `step` early.
    pub(crate) fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Finding>) {
        if let Err(finding) = step(self) {
            self.note(finding);
        }
    }

    pub(crate) fn note(&mut self, finding: Finding) {
        let of_file = self.findings.entry(finding.path.clone()).or_default();
        if of_file.len() < FINDINGS_PER_FILE_MAX && of_file.iter().all(|known| known.detail != finding.detail) {
            of_file.push(finding);
        }
    }

    pub(crate) fn note_at(&mut self, verdict: Verdict, name: Name, position: u32, detail: String) {
        self.note(Finding::new(verdict, self.directory.path_of(name), detail).at(position));
    }
}
