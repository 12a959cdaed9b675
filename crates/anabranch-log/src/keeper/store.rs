//! What the log holds as of its last durable checkpoint, and the changes to it: checkpoints, cuts and deletions.
//!
//! **Invariant:** a file is synced, and so is its name, before a manifest lists it; it is deleted only after a durable
//! manifest has stopped listing it. A crash at any step therefore leaves only unlisted files, which a start deletes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;

use super::import::unloadable;
use super::manifest::{Manifest, NumberedFile};
use super::pack::Packed;
use super::state::{self, Delta, Saved};
use super::stretches::Stretch;
use super::truncations::Severed;
use crate::catalog::{self, Catalog, Changes, IndexWriter, Patience, REMOVED, SealedRun, Summary};
use crate::directory::{Directory, Name};
use crate::journal::Journal;
use crate::{Checkpoint, CompactError, EntryId, FileId, OpenError, PartitionKey, ReadError, Usage, WriteError};

/// Cutting reads index blocks, and a checkpoint should not wait behind many of those.
const CUTS_PER_STEP_MAX: usize = 256;

/// The live runs of one file, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Live {
    pub(super) bytes: u64,
    pub(super) runs: u64,
    pub(super) pieces: u64,
}

impl Live {
    /// Whether a file of `len` bytes that holds this is mostly dead.
    pub(super) fn is_minor_part_of(&self, len: u64) -> bool {
        self.bytes * 2 <= len
    }
}

/// A checkpoint that is yet to be written.
pub(crate) struct Draft {
    pub(crate) applied: EntryId,
    pub(crate) header: Bytes,
    pub(crate) state: Delta,
    pub(crate) partitions: Changes,
}

impl Draft {
    /// Makes one checkpoint of this and the `next`.
    pub(super) fn absorb(&mut self, next: Self) {
        (self.applied, self.header) = (next.applied, next.header);
        self.state.extend(next.state);
        self.partitions.absorb(next.partitions);
    }
}

/// What one piece of compaction has sifted of one partition: the batches that end within `offsets`.
pub(super) struct Covered {
    pub(super) key: PartitionKey,
    pub(super) offsets: Range<i64>,
    pub(super) revisit_offset: Option<i64>,
    pub(super) erases: bool,
}

pub(crate) struct Store {
    pub(super) directory: Arc<Directory>,
    pub(super) journal: Arc<Journal>,
    pub(super) catalog: Arc<Catalog>,
    /// As on disk, but for the times of deletion and the last number, which are saved with the next change.
    pub(super) manifest: Manifest,
    has_unsaved_times: bool,
    live: BTreeMap<FileId, Live>,
    /// Partitions that may have sealed runs below their durable start.
    uncut: BTreeSet<PartitionKey>,
    /// Files that the manifest has stopped listing.
    unlisted: Vec<Name>,
}

impl Store {
    /// Fills `catalog` from the indexes that `manifest` lists, and reads the checkpoint.
    pub(crate) fn load(
        directory: Arc<Directory>,
        journal: Arc<Journal>,
        catalog: Arc<Catalog>,
        manifest: Manifest,
    ) -> Result<(Self, Option<Checkpoint>), OpenError> {
        let (live, uncut, unlisted) = Default::default();
        let mut store = Self { directory, journal, catalog, manifest, has_unsaved_times: false, live, uncut, unlisted };
        let mut runs = Vec::new();
        for (&id, file) in &store.manifest.data_files {
            for index in &file.indexes {
                for (key, run) in catalog::read_runs(&store.directory, index.number, FileId(id))? {
                    if store.manifest.replaced.get(&key.0).is_some_and(|&first| index.number < first) {
                        continue;
                    }
                    let truncated_from = store.manifest.truncated_from(key, &run);
                    let Some(run) = store.catalog.indexes.head_of(&run, truncated_from)? else { continue };
                    let below = store.manifest.stretches.get(&key.0).map_or(0, |it| it.superseded_below(&run));
                    runs.extend(store.rest_of(&run, below)?.map(|rest| (key, rest)));
                }
            }
        }
        runs.sort_unstable_by_key(|(key, run)| (*key, run.summary.first_offset));
        let catalog = store.catalog.clone();
        let mut partitions = catalog.partitions.write();
        store.manifest.starts.iter().for_each(|(&key, &start)| partitions.restore_start(PartitionKey(key), start));
        for (&key, stretches) in &store.manifest.stretches {
            partitions.note_compacted(PartitionKey(key), stretches.end(), stretches.revisit_offset());
        }
        for (key, run) in runs {
            if partitions.restore_run(key, run) {
                store.count(key, &run);
            }
        }
        drop(partitions);

        let checkpoint = Saved::of(&store.manifest).map(|saved| saved.read(&store.directory)).transpose()?;
        Ok((store, checkpoint))
    }

    /// Takes over the runs of a store that was loaded from the manifest that this one has now.
    pub(super) fn adopt(&mut self, loaded: Self) {
        let (mut partitions, mut new) = (self.catalog.partitions.write(), loaded.catalog.partitions.write());
        new.edition = partitions.edition + 1;
        std::mem::swap(&mut *partitions, &mut *new);
        (self.live, self.uncut) = (loaded.live, loaded.uncut);
    }

    pub(super) fn live(&self, file: FileId) -> Live {
        self.live.get(&file).copied().unwrap_or_default()
    }

    pub(super) fn start(&self, key: PartitionKey) -> i64 {
        self.manifest.starts.get(&key.0).copied().unwrap_or(REMOVED)
    }

    fn count(&mut self, key: PartitionKey, run: &SealedRun) {
        let live = self.live.entry(run.file).or_default();
        live.bytes += u64::from(run.summary.bytes);
        live.pieces += u64::from(run.summary.pieces);
        live.runs += 1;
        if run.summary.first_offset < self.start(key) {
            self.uncut.insert(key);
        }
    }

    fn discount(&mut self, run: &SealedRun) {
        let live = self.live.entry(run.file).or_default();
        live.bytes -= u64::from(run.summary.bytes);
        live.pieces -= u64::from(run.summary.pieces);
        live.runs -= 1;
    }

    /// Makes `draft` durable. An error leaves things as they were.
    pub(super) fn checkpoint(&mut self, draft: &mut Draft, now_ms: u64) -> Result<(), WriteError> {
        let severed = draft.partitions.truncations.iter().map(|(&key, &offset)| Severed::of(self, key, offset));
        let severed = severed.collect::<Result<Vec<_>, _>>().map_err(|it| unloadable(&self.directory, it.into()))?;
        let mut next = self.manifest.clone();
        let sealed = self.write_checkpoint_files(draft, &mut next, now_ms);
        let numbers = self.manifest.last_number + 1..=next.last_number;
        self.manifest.last_number = next.last_number;
        let sealed = sealed.and_then(|sealed| self.commit(next).map(|()| sealed)).inspect_err(|_| {
            self.discard_drafts(numbers.flat_map(|number| [Name::Index(number), Name::State(number)]));
        })?;

        let catalog = self.catalog.clone();
        let mut partitions = catalog.partitions.write();
        let round = draft.partitions.round;
        for Severed { key, offset, dropped, head } in severed {
            partitions.replace_runs(key, |run| run.summary.last_offset >= offset, head.into_iter());
            partitions.settle(key, round);
            let stretches = self.manifest.stretches.get(&key.0).cloned().unwrap_or_default();
            partitions.note_compacted(key, stretches.end(), stretches.revisit_offset());
            dropped.iter().for_each(|run| self.discount(run));
            head.iter().for_each(|run| self.count(key, run));
        }
        for (key, run) in sealed {
            partitions.seal(key, run, round);
            self.count(key, &run);
        }
        self.uncut.extend(draft.partitions.starts.keys());
        Ok(())
    }

    fn write_checkpoint_files(
        &self,
        draft: &mut Draft,
        next: &mut Manifest,
        now_ms: u64,
    ) -> Result<Vec<(PartitionKey, SealedRun)>, WriteError> {
        let Changes { runs, starts, truncations, .. } = &mut draft.partitions;
        truncations.iter().for_each(|(&key, &offset)| next.truncate(key, offset));
        let mut sealed = Vec::with_capacity(runs.len());
        runs.sort_unstable_by_key(|(key, run)| (run.file, *key, run.summary.first_offset));
        for runs in runs.chunk_by(|(_, a), (_, b)| a.file == b.file) {
            let (file, number) = (runs[0].1.file, next.next_number());
            let mut index = IndexWriter::create(&self.directory, number, file)?;
            let data = next.data_files.entry(file.0).or_default();
            for (key, run) in runs {
                run.extents.iter().try_for_each(|extent| index.push(*key, extent))?;
                index.end_run();
                data.indexed_bytes += u64::from(run.summary.bytes);
                next.starts.entry(key.0).or_default();
            }
            let (len, runs) = index.finish(&self.directory)?;
            data.indexes.push(NumberedFile { number, len });
            data.indexed_at_ms = now_ms;
            sealed.extend(runs);
        }
        for (key, &start) in &*starts {
            match start {
                REMOVED => {
                    next.stretches.remove(&key.0);
                    next.replaced.remove(&key.0);
                    next.starts.remove(&key.0)
                }
                start => next.starts.insert(key.0, start),
            };
        }
        next.forget_truncations();
        if !draft.state.is_empty() {
            let number = next.next_number();
            next.state_files = state::store(&self.directory, &next.state_files, &draft.state, number)?;
        }
        (next.applied, next.header) = (Some(draft.applied.into()), draft.header.clone());
        self.directory.sync_names()?;
        Ok(sealed)
    }

    /// Deletes the files of a change that failed, unless the manifest that lists them may have reached the disk.
    pub(super) fn discard_drafts(&self, names: impl IntoIterator<Item = Name>) {
        if self.directory.check().is_ok() {
            self.directory.discard(names);
        }
    }

    /// Makes `next` the manifest, with the journal as it is now.
    fn commit(&mut self, next: Manifest) -> Result<(), WriteError> {
        self.commit_resuming(next, None)
    }

    /// The same, but the journal is to go on `after` that entry, whether it has it or not.
    pub(super) fn commit_resuming(&mut self, mut next: Manifest, after: Option<EntryId>) -> Result<(), WriteError> {
        next.journal = self.journal.synced_layout()?;
        after.into_iter().for_each(|id| next.journal.ids.resume_after(id));
        let mut unlisted = self.manifest.names();
        for segment in &next.journal.segments {
            unlisted.insert(Name::Data(segment.file()));
            next.data_files.entry(segment.file().0).and_modify(|file| file.len = segment.len.into());
        }
        for segment in next.journal.segments.drain(..next.journal.purged_segments()) {
            // Retries and refused batches are as dead as deleted ones, though no index has ever listed them.
            let file = next.data_files.get_mut(&segment.file().0);
            if let Some(file) = file.filter(|file| file.indexed_bytes * 2 < segment.payload_bytes()) {
                file.deleted_at_ms.get_or_insert(file.indexed_at_ms);
            }
        }
        next.write(&self.directory)?;

        if let Some(first) = next.journal.segments.first() {
            self.journal.forget_segments_before(first.file());
        }
        (self.manifest, self.has_unsaved_times) = (next, false);
        self.unlisted.extend(unlisted.difference(&self.manifest.names()));
        Ok(())
    }

    /// Deletes what the manifest has stopped listing. The catalog must have stopped pointing there too.
    pub(super) fn delete_unlisted(&mut self) {
        self.directory.discard(std::mem::take(&mut self.unlisted));
        self.live.retain(|file, _| self.manifest.data_files.contains_key(&file.0));
    }

    /// Drops from the catalog some of what durable trims have deleted. Says whether more is left.
    pub(super) fn cut(&mut self) -> Result<bool, ReadError> {
        for _ in 0..CUTS_PER_STEP_MAX {
            let Some(key) = self.uncut.pop_first() else { break };
            self.cut_partition(key).inspect_err(|error| {
                if matches!(error, ReadError::Io { .. }) {
                    self.uncut.insert(key);
                }
            })?;
        }
        Ok(!self.uncut.is_empty())
    }

    fn cut_partition(&mut self, key: PartitionKey) -> Result<(), ReadError> {
        let start = self.start(key);
        let dead = self.catalog.partitions.write().drop_runs_below(key, start);
        dead.iter().for_each(|run| self.discount(run));

        let first = self.catalog.partitions.read().get(key).and_then(|partition| partition.sealed.front().copied());
        let Some(run) = first.filter(|run| run.summary.first_offset < start) else { return Ok(()) };
        let Some(rest) = self.rest_of(&run, start)? else { return Ok(()) };
        self.catalog.partitions.write().cut_first_run(key, rest);
        self.discount(&run);
        self.count(key, &rest);
        self.uncut.remove(&key); // A start inside the first batch leaves nothing more to cut.
        Ok(())
    }

    /// The batches of `run` that end at or after `offset`, if there are any.
    fn rest_of(&self, run: &SealedRun, offset: i64) -> Result<Option<SealedRun>, ReadError> {
        if offset <= run.summary.first_offset || offset > run.summary.last_offset {
            return Ok((offset <= run.summary.first_offset).then_some(*run));
        }
        let (mut summary, mut previous) = (Summary::default(), None);
        let _ = self.catalog.indexes.visit(run, offset, Patience::Wait, |extent| {
            summary.add(extent, previous.replace(*extent).as_ref());
            ControlFlow::Continue(())
        })?;
        Ok(Some(SealedRun { summary, first_slot: run.first_slot + run.summary.batches - summary.batches, ..*run }))
    }

    /// Lets go of purged segments and of files with nothing live, but not of those `in_use`.
    pub(super) fn free(&mut self, in_use: &BTreeSet<FileId>, now_ms: u64) -> Result<(), WriteError> {
        let (purged_segments, first_needed) = self.journal.written(|layout| {
            let purged = layout.purged_segments();
            (purged, layout.segments.get(purged).map_or(FileId(0), |segment| segment.file()))
        });
        let mut dead = Vec::new();
        for (&id, file) in &mut self.manifest.data_files {
            let (id, live) = (FileId(id), self.live.get(&FileId(id)).copied().unwrap_or_default());
            let is_outside_journal = id.is_pack() || id < first_needed;
            let tolerated_bytes =
                if is_outside_journal && live.is_minor_part_of(file.len) { 0 } else { file.tolerated_bytes };
            if live.bytes + tolerated_bytes < file.indexed_bytes && file.deleted_at_ms.is_none() {
                (file.deleted_at_ms, self.has_unsaved_times) = (Some(now_ms), true);
            }
            if live.runs == 0 && is_outside_journal && !in_use.contains(&id) {
                dead.push(id);
            }
        }
        if purged_segments == 0 && dead.is_empty() && !self.has_unsaved_times {
            return Ok(());
        }
        let mut next = self.manifest.clone();
        dead.iter().for_each(|id| drop(next.data_files.remove(&id.0)));
        self.commit(next)
    }

    /// Puts a pack in the place of `inputs`.
    pub(super) fn replace_files(
        &mut self,
        inputs: &BTreeSet<FileId>,
        keys: &[PartitionKey],
        mut packed: Packed,
    ) -> Result<(), WriteError> {
        let mut next = self.manifest.clone();
        packed.file.is_compacted = inputs.iter().all(|id| next.data_files.get(&id.0).is_some_and(|it| it.is_compacted));
        next.data_files.retain(|&id, _| !inputs.contains(&FileId(id)));
        next.data_files.insert(packed.id.0, packed.file.clone());
        self.commit(next)?;
        for &key in keys {
            let is_input = |run: &SealedRun| inputs.contains(&run.file);
            if self.catalog.partitions.write().replace_runs(key, is_input, packed.runs_of(key)) {
                packed.runs_of(key).for_each(|run| self.count(key, &run));
            }
        }
        Ok(())
    }

    /// Puts a pack in the place of the batches that it `covers`, whose files stay.
    pub(super) fn supersede(&mut self, covers: &[Covered], mut packed: Packed) -> Result<(), CompactError> {
        let mut next = self.manifest.clone();
        packed.file.is_compacted = true;
        next.data_files.insert(packed.id.0, packed.file.clone());
        let touches = |run: &SealedRun, offsets: &Range<i64>| {
            run.summary.last_offset >= offsets.start && run.summary.first_offset < offsets.end
        };
        let mut replacements = Vec::with_capacity(covers.len());
        for Covered { key, offsets, revisit_offset, erases } in covers {
            if self.start(*key) == REMOVED {
                continue;
            }
            let partitions = self.catalog.partitions.read();
            let sealed = partitions.get(*key).into_iter().flat_map(|partition| partition.sealed_from(offsets.start));
            let old: Vec<_> = sealed.take_while(|run| touches(run, offsets)).copied().collect();
            drop(partitions);
            let mut rest = None;
            for run in &old {
                rest = self.rest_of(run, offsets.end).map_err(|error| CompactError::Read(*key, error))?;
                let bytes = run.summary.bytes - rest.map_or(0, |rest| rest.summary.bytes);
                if let Some(file) = next.data_files.get_mut(&run.file.0).filter(|_| !erases) {
                    file.tolerated_bytes += u64::from(bytes);
                }
            }
            let stretches = next.stretches.entry(key.0).or_default();
            stretches.cover(offsets.clone(), Stretch { number: packed.id.number(), revisit_offset: *revisit_offset });
            replacements.push((*key, offsets, old, rest, (stretches.end(), stretches.revisit_offset())));
        }
        self.commit(next)?;

        for (key, offsets, old, rest, (below_offset, revisit_offset)) in replacements {
            let new = packed.runs_of(key).chain(rest);
            let mut partitions = self.catalog.partitions.write();
            partitions.replace_runs(key, |run| touches(run, offsets), new.clone());
            partitions.note_compacted(key, below_offset, revisit_offset);
            drop(partitions);
            old.iter().for_each(|run| self.discount(run));
            new.for_each(|run| self.count(key, &run));
        }
        Ok(())
    }

    /// All but the journal's share of the usage.
    pub(super) fn measure(&self, usage: &mut Usage) {
        let Manifest { journal, data_files, state_files, .. } = &self.manifest;
        let outside_journal = data_files.iter().filter(|(id, _)| journal.segment(FileId(**id)).is_none());
        let others = data_files.values().flat_map(|file| &file.indexes).chain(state_files);
        let lens = outside_journal.map(|(_, file)| file.len).chain(others.map(|file| file.len));
        (usage.files, usage.disk_bytes) = lens.fold((0, 0), |(files, bytes), len| (files + 1, bytes + len));
        usage.live_bytes = self.live.values().map(|live| live.bytes).sum();
        usage.runs = self.live.values().map(|live| live.runs).sum();
    }
}
