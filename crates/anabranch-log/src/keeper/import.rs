//! Takes another replica's checkpoint in the place of this log's own, with the batches that this log lacks.
//!
//! The batches gather in packs that no manifest lists. One manifest then lists them, takes the new state and moves the
//! journal on, so a crash leaves all of the old log or all of the new.
//!
//! **Invariant:** an import adds to the checkpoint at which it began. Nothing is rewritten or compacted while it lasts,
//! and what later checkpoints index is dropped, so the numbers of the files tell the three apart.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::manifest::{DataFile, Manifest};
use super::pack::{self, Pack};
use super::state::{self, Delta};
use super::store::Store;
use super::stretches::{Stretch, Stretches};
use crate::catalog::Catalog;
use crate::directory::{Directory, Name};
use crate::journal::{Done, Journal};
use crate::{Checkpoint, Extent, FileId, OpenError, Options, PartitionKey, WriteError};

/// An import sets this many file numbers aside.
const PACKS_MAX: u64 = 1 << 20;

pub(crate) type Begun = Box<dyn FnOnce(Result<(Import, Option<Checkpoint>), OpenError>) + Send>;

/// Batches on their way into a log. Dropping it gives them up.
pub struct Import {
    directory: Arc<Directory>,
    journal: Arc<Journal>,
    segment_bytes: u32,
    /// The file numbers that are its own, and the next of them.
    numbers: Range<u64>,
    next_number: u64,
    /// The pack that is being written, and the partition of its last batch.
    open: Option<(Pack, PartitionKey)>,
    packs: Vec<(FileId, DataFile)>,
    /// For each partition, the last offset that was pushed and the number of its pack.
    pushed: BTreeMap<PartitionKey, (i64, u64)>,
    replaced: BTreeMap<PartitionKey, Replaced>,
    is_spoiled: bool,
    /// The keeper copies nothing while this lives.
    _lease: Arc<()>,
}

struct Replaced {
    first_number: u64,
    compacted_below: i64,
    revisit_offset: Option<i64>,
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Import").field(&self.directory.path()).finish()
    }
}

impl Import {
    pub(super) fn begin(store: &mut Store, segment_bytes: u32, lease: Arc<()>) -> Self {
        let first = store.manifest.next_number();
        store.manifest.last_number += PACKS_MAX;
        Self {
            directory: store.directory.clone(),
            journal: store.journal.clone(),
            segment_bytes,
            numbers: first..first + PACKS_MAX,
            next_number: first,
            open: None,
            packs: Vec::new(),
            pushed: BTreeMap::new(),
            replaced: BTreeMap::new(),
            is_spoiled: false,
            _lease: lease,
        }
    }

    /// Gives up all that the log and this import hold of a partition. What is pushed from now on comes from a copy
    /// that was [compacted](crate::Compacted) this far. Blocks.
    pub fn replace(
        &mut self,
        key: PartitionKey,
        compacted_below: i64,
        revisit_offset: Option<i64>,
    ) -> Result<(), WriteError> {
        self.step(|import| {
            if import.pushed.remove(&key).is_some_and(|(_, number)| number == import.next_number) {
                import.end_pack()?;
            }
            import.replaced.insert(key, Replaced { first_number: import.next_number, compacted_below, revisit_offset });
            Ok(())
        })
    }

    /// Adds a batch after those that the partition has. Of `extent`, the place and the length are not used. Blocks.
    pub fn push(&mut self, key: PartitionKey, extent: &Extent, batch: &[u8]) -> Result<(), WriteError> {
        self.step(|import| {
            let last_offset = import.pushed.get(&key).map_or(-1, |&(offset, _)| offset);
            if extent.base_offset <= last_offset || extent.last_offset_delta < 0 || !crate::read::is_sound(batch) {
                let offset = extent.base_offset;
                return Err(WriteError::Refused(format!("the batch with offset {offset} is damaged or out of order")));
            }
            if import.next_number == import.numbers.end {
                return Err(WriteError::Refused("the import has too many files".into()));
            }
            let (pack, previous_key) = match &mut import.open {
                Some(open) => open,
                none => none.insert((Pack::numbered(&import.directory, import.next_number, 0)?, key)),
            };
            if std::mem::replace(previous_key, key) != key {
                pack.end_run();
            }
            pack.push(key, extent, batch)?;
            import.pushed.insert(key, (extent.last_offset(), import.next_number));
            if pack.unwritten_bytes() >= pack::step_bytes(import.segment_bytes) {
                pack.flush(&import.directory)?;
            }
            if pack.bytes() >= import.segment_bytes as usize { import.end_pack() } else { Ok(()) }
        })
    }

    /// Syncs what was pushed, which must be done before it is installed. Blocks.
    pub fn sync(&mut self) -> Result<(), WriteError> {
        self.step(Self::end_pack)
    }

    /// After any error the import is of no more use.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<(), WriteError>) -> Result<(), WriteError> {
        self.journal.check_open()?;
        if std::mem::replace(&mut self.is_spoiled, true) {
            return Err(WriteError::Refused("the import has failed".into()));
        }
        step(self).inspect(|()| self.is_spoiled = false)
    }

    fn end_pack(&mut self) -> Result<(), WriteError> {
        let Some((mut pack, _)) = self.open.take() else { return Ok(()) };
        pack.flush(&self.directory)?;
        let packed = pack.complete(&self.directory, 0)?;
        self.packs.push((packed.id, packed.file));
        self.next_number += 1;
        Ok(())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.open.is_none() && !self.is_spoiled
    }

    /// Makes `manifest` list the packs, and hold exactly the partitions of `starts`.
    fn amend(&self, manifest: &mut Manifest, starts: &BTreeMap<PartitionKey, i64>, now_ms: u64) {
        for file in manifest.data_files.values_mut() {
            file.indexes.retain(|index| index.number < self.numbers.start);
        }
        let packs = self.packs.iter().map(|(id, file)| (id.0, DataFile { indexed_at_ms: now_ms, ..file.clone() }));
        manifest.data_files.extend(packs);
        for (key, &Replaced { first_number, compacted_below, revisit_offset }) in &self.replaced {
            manifest.replaced.insert(key.0, first_number);
            manifest.stretches.remove(&key.0);
            manifest.truncations.remove(&key.0);
            if compacted_below > 0 {
                let mut stretches = Stretches::default();
                stretches.cover(0..compacted_below, Stretch { number: first_number, revisit_offset });
                manifest.stretches.insert(key.0, stretches);
            }
        }
        manifest.starts = starts.iter().map(|(key, &start)| (key.0, start)).collect();
        manifest.stretches.retain(|key, _| manifest.starts.contains_key(key));
        manifest.forget_truncations();
        let indexes = manifest.data_files.values().flat_map(|file| &file.indexes);
        let oldest = indexes.map(|index| index.number).min().unwrap_or(u64::MAX);
        manifest.replaced.retain(|key, first_number| *first_number > oldest && manifest.starts.contains_key(key));
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // A manifest of a failed log may list them after all, and the directory of a closed one may be another's.
        if self.journal.check_open().is_ok() {
            let first = self.packs.first().map_or(self.next_number, |(id, _)| id.number());
            self.directory.discard((first..=self.next_number).flat_map(pack::names));
        }
    }
}

/// A call of `Log::install`.
pub(crate) struct Installation {
    pub(crate) import: Import,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) starts: BTreeMap<PartitionKey, i64>,
    pub(crate) done: Done,
}

impl Installation {
    /// Makes it durable, and then shows it to readers. Unless the log has failed, an error leaves things as they were.
    pub(super) fn carry_out(&mut self, store: &mut Store, options: &Options, now_ms: u64) -> Result<(), WriteError> {
        let (number, applied) = (store.manifest.next_number(), self.checkpoint.applied);
        let mut next = store.manifest.clone();
        self.import.amend(&mut next, &self.starts, now_ms);
        (next.applied, next.header) = (Some(applied.into()), self.checkpoint.header.clone());
        let state: Delta = self.checkpoint.state.iter().map(|(key, it)| (key.clone(), Some(it.clone()))).collect();

        let commit = || {
            next.state_files = state::store(&store.directory, &[], &state, number)?;
            store.directory.sync_names()?;
            // Loaded as a start would load it, so nothing is committed that a start would refuse.
            let catalog = Arc::new(Catalog::new(store.directory.clone(), options));
            let (loaded, _) = Store::load(store.directory.clone(), store.journal.clone(), catalog, next.clone())
                .map_err(|error| unloadable(&store.directory, error))?;
            store.commit_resuming(next, Some(applied)).map(|()| loaded)
        };
        let loaded = commit().inspect_err(|_: &WriteError| store.discard_drafts([Name::State(number)]))?;
        self.import.packs.clear();
        store.adopt(loaded);
        store.journal.finish_install(applied);
        Ok(())
    }
}

/// For an error that a start would meet too. Unless it passes, it ends all writing.
pub(super) fn unloadable(directory: &Directory, error: OpenError) -> WriteError {
    let error = match error {
        OpenError::Io { path, source } => WriteError::io(&path, source),
        error => WriteError::Refused(error.to_string()),
    };
    if error.is_shortage() {
        return error;
    }
    directory.note_damage(&error);
    directory.fail(error)
}
