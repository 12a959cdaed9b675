//! A pack while it is written, and the reading of the batches that go into it.
//!
//! **Invariant:** nothing refers to a pack until it is whole and synced, so it can be dropped at any step.

use std::ops::{ControlFlow, Range};

use bytes::{Bytes, BytesMut};

use super::manifest::{DataFile, NumberedFile};
use super::store::Store;
use crate::catalog::{IndexWriter, Patience, SealedRun};
use crate::directory::{Directory, Name};
use crate::envelope::{self, Magic};
use crate::{Extent, FileId, OpenFile, PartitionKey, Place, ReadError, WriteError};

pub(super) const MAGIC: Magic = *b"ANABPACK";

/// A step copies about this much, which bounds both memory and how long a checkpoint waits.
const STEP_BYTES_MAX: usize = 4 << 20;

/// The pack is synced as it grows: one large sync at the end would stall the journal's syncs behind it.
const UNSYNCED_BYTES_MAX: u32 = 16 << 20;

pub(super) fn step_bytes(segment_bytes: u32) -> usize {
    STEP_BYTES_MAX.min(segment_bytes as usize / 4).max(1)
}

/// The checked batches of `run` that end within `offsets`, until they come to `bytes_max`.
pub(super) fn read_run(
    store: &Store,
    run: &SealedRun,
    offsets: Range<i64>,
    bytes_max: usize,
) -> Result<Vec<(Extent, Bytes)>, ReadError> {
    let (mut extents, mut bytes) = (Vec::new(), 0);
    let visited = store.catalog.indexes.visit(run, offsets.start, Patience::Wait, |extent| {
        if extent.last_offset() >= offsets.end {
            return ControlFlow::Break(());
        }
        extents.push(*extent);
        bytes += extent.len as usize;
        if bytes < bytes_max { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let located = visited.and_then(|_| store.catalog.with_files(&extents, Patience::Wait)).inspect_err(|error| {
        if error.is_damage() {
            store.directory.note_damage(error);
        }
    })?;
    let mut read = BytesMut::new();
    crate::read(&located, &mut read)?;
    let mut read = read.freeze();
    Ok(extents.into_iter().map(|extent| (extent, read.split_to(extent.len as usize))).collect())
}

pub(super) struct Pack {
    number: u64,
    file: OpenFile,
    index: IndexWriter,
    unwritten: Vec<u8>,
    len: u32,
    synced_len: u32,
}

/// A pack that is whole and synced, for the manifest to list.
pub(super) struct Packed {
    pub(super) id: FileId,
    pub(super) file: DataFile,
    /// In order of partition and offset.
    pub(super) runs: Vec<(PartitionKey, SealedRun)>,
}

impl Packed {
    pub(super) fn runs_of(&self, key: PartitionKey) -> impl Iterator<Item = SealedRun> + Clone {
        let from_first = &self.runs[self.runs.partition_point(|run| run.0 < key)..];
        from_first.iter().take_while(move |run| run.0 == key).map(|run| run.1)
    }
}

/// The files of pack `number`.
pub(super) fn names(number: u64) -> [Name; 2] {
    [Name::Data(FileId::pack(number)), Name::Index(number)]
}

impl Pack {
    /// Sets `bytes` aside for batches: it is better to find out now that they will not fit.
    pub(super) fn create(store: &mut Store, bytes: u64) -> Result<Self, WriteError> {
        let number = store.manifest.next_number();
        Self::numbered(&store.directory, number, bytes).inspect_err(|_| store.discard_drafts(names(number)))
    }

    /// The caller deletes what an error leaves.
    pub(super) fn numbered(directory: &Directory, number: u64, bytes: u64) -> Result<Self, WriteError> {
        let file = directory.create(Name::Data(FileId::pack(number)))?;
        file.allocate(0, envelope::BYTES as u64 + bytes)?;
        file.write_at(&envelope::seal(MAGIC, &[]), 0)?;
        let index = IndexWriter::create(directory, number, FileId::pack(number))?;
        Ok(Self { number, file, index, unwritten: Vec::new(), len: envelope::BYTES as u32, synced_len: 0 })
    }

    pub(super) fn bytes(&self) -> usize {
        self.len as usize + self.unwritten.len()
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        self.unwritten.len()
    }

    /// Adds `batch` with the offsets, epoch and time of `extent`.
    pub(super) fn push(&mut self, key: PartitionKey, extent: &Extent, batch: &[u8]) -> Result<(), WriteError> {
        let place = Place { file: FileId::pack(self.number), position: self.len }.advanced(self.unwritten.len());
        self.unwritten.extend_from_slice(batch);
        self.index.push(key, &Extent { place, len: batch.len() as u32, ..*extent })
    }

    /// The next batch starts a run.
    pub(super) fn end_run(&mut self) {
        self.index.end_run();
    }

    /// Writes the batches that were added, and gives their size.
    pub(super) fn flush(&mut self, directory: &Directory) -> Result<u64, WriteError> {
        let bytes = self.unwritten.len() as u32;
        self.file.write_at(&self.unwritten, self.len.into())?;
        self.unwritten.clear();
        self.len += bytes;
        if self.len - self.synced_len >= UNSYNCED_BYTES_MAX {
            directory.sync_draft(&self.file)?;
            self.synced_len = self.len;
        }
        Ok(bytes.into())
    }

    /// Completes what was flushed, and has `install` list it. An error leaves no file behind.
    pub(super) fn finish<E: From<WriteError>>(
        self,
        store: &mut Store,
        now_ms: u64,
        install: impl FnOnce(&mut Store, Packed) -> Result<(), E>,
    ) -> Result<(), E> {
        let number = self.number;
        let packed = self.complete(&store.directory, now_ms).map_err(E::from);
        packed.and_then(|packed| install(store, packed)).inspect_err(|_| store.discard_drafts(names(number)))
    }

    /// Syncs what was flushed, its index and their names. The caller deletes what an error leaves.
    pub(super) fn complete(self, directory: &Directory, now_ms: u64) -> Result<Packed, WriteError> {
        let Self { number, file, index, len, .. } = self;
        file.truncate(len.into())?;
        directory.sync_draft(&file)?;
        let (index_len, runs) = index.finish(directory)?;
        directory.sync_names()?;
        let file = DataFile {
            len: len.into(),
            indexes: vec![NumberedFile { number, len: index_len }],
            indexed_bytes: u64::from(len) - envelope::BYTES as u64,
            indexed_at_ms: now_ms,
            ..DataFile::default()
        };
        Ok(Packed { id: FileId::pack(number), file, runs })
    }

    pub(super) fn abandon(self, store: &Store) {
        store.discard_drafts(names(self.number));
    }
}
