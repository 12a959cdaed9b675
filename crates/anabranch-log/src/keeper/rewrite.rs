//! One rewrite: copies the live batches of some files into a pack, in partition order, a little at a time.
//!
//! "Live" is as of the last durable checkpoint. Nothing refers to the pack until it is whole and synced, so a rewrite can
//! be dropped at any step.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;

use bytes::BytesMut;

use super::manifest::{DataFile, NumberedFile};
use super::policy::Reason;
use super::store::Store;
use crate::catalog::{IndexWriter, Patience, SealedRun};
use crate::directory::Name;
use crate::envelope::{self, Magic};
use crate::{Extent, FileId, OpenFile, PartitionKey, Place, ReadError, WriteError};

const MAGIC: Magic = *b"ANABPACK";

/// A step copies about this much, which bounds both memory and how long a checkpoint waits.
const STEP_BYTES_MAX: usize = 4 << 20;

/// The pack is synced as it grows: one large sync at the end would stall the journal's syncs behind it.
const UNSYNCED_BYTES_MAX: u32 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum RewriteError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// A run that is yet to be copied, from `from_offset` on.
struct Source {
    key: PartitionKey,
    run: SealedRun,
    from_offset: i64,
    /// Whether the partition's next run stays where it is, so that the copy's run must end here too.
    ends_run: bool,
}

pub(super) struct Rewrite {
    pub(super) reason: Reason,
    pub(super) inputs: BTreeSet<FileId>,
    /// The partitions that have runs in the inputs.
    keys: Vec<PartitionKey>,
    sources: VecDeque<Source>,
    number: u64,
    pack: OpenFile,
    index: IndexWriter,
    len: u32,
    synced_len: u32,
}

/// The files that rewrite `number` makes.
fn outputs(number: u64) -> [Name; 2] {
    [Name::Data(FileId::pack(number)), Name::Index(number)]
}

impl Rewrite {
    pub(super) fn begin(store: &mut Store, reason: Reason, inputs: BTreeSet<FileId>) -> Result<Self, WriteError> {
        let mut sources = VecDeque::new();
        for (&key, &from_offset) in &store.manifest.starts {
            let (key, partitions) = (PartitionKey(key), store.catalog.partitions.read());
            let mut runs = partitions.get(key).into_iter().flat_map(|partition| &partition.sealed).peekable();
            while let Some(&run) = runs.find(|run| inputs.contains(&run.file)) {
                let ends_run = runs.peek().is_none_or(|next| !inputs.contains(&next.file));
                sources.push_back(Source { key, run, from_offset, ends_run });
            }
        }
        let mut keys: Vec<_> = sources.iter().map(|source| source.key).collect();
        keys.dedup();

        let number = store.manifest.next_number();
        let bytes: u64 = sources.iter().map(|source| u64::from(source.run.summary.bytes)).sum();
        let create = || {
            let pack = store.directory.create(Name::Data(FileId::pack(number)))?;
            pack.allocate(0, envelope::BYTES as u64 + bytes)?; // Better to find out now that it will not fit.
            pack.write_at(&envelope::seal(MAGIC, &[]), 0)?;
            Ok((pack, IndexWriter::create(&store.directory, number, FileId::pack(number))?))
        };
        let (pack, index) = create().inspect_err(|_: &WriteError| store.discard_drafts(outputs(number)))?;
        Ok(Self { reason, inputs, keys, sources, number, pack, index, len: envelope::BYTES as u32, synced_len: 0 })
    }

    pub(super) fn is_copied(&self) -> bool {
        self.sources.is_empty()
    }

    /// Copies the next few batches, and returns their size.
    pub(super) fn copy_some(&mut self, store: &Store, segment_bytes: u32) -> Result<usize, RewriteError> {
        let step_bytes = STEP_BYTES_MAX.min(segment_bytes as usize / 4).max(1);
        let (mut read, mut out) = (BytesMut::new(), Vec::new());
        let mut bytes = 0;
        while bytes < step_bytes
            && let Some(mut source) = self.sources.pop_front()
        {
            let mut extents = Vec::new();
            let _ = store.catalog.indexes.visit(&source.run, source.from_offset, Patience::Wait, |extent| {
                extents.push(*extent);
                bytes += extent.len as usize;
                if bytes < step_bytes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            read.clear();
            crate::read(&store.catalog.with_files(&extents, Patience::Wait)?, &mut read)?;
            let mut rest = &read[..];
            for extent in &extents {
                let (batch, after) = rest.split_at(extent.len as usize);
                self.keep(source.key, extent, batch, &mut out)?;
                rest = after;
            }
            match extents.last().filter(|last| last.last_offset() < source.run.summary.last_offset) {
                Some(last) => {
                    source.from_offset = last.last_offset() + 1;
                    self.sources.push_front(source);
                }
                None if source.ends_run => self.index.end_run(),
                None => {}
            }
        }
        self.pack.write_at(&out, self.len.into())?;
        self.len += out.len() as u32;
        if self.len - self.synced_len >= UNSYNCED_BYTES_MAX {
            store.directory.sync_draft(&self.pack)?;
            self.synced_len = self.len;
        }
        Ok(out.len())
    }

    /// Adds one checked batch to the pack. Its new extent is made from the bytes that are kept, so a filter that drops
    /// or shrinks batches belongs here and changes nothing else.
    fn keep(&mut self, key: PartitionKey, extent: &Extent, batch: &[u8], out: &mut Vec<u8>) -> Result<(), WriteError> {
        let place = Place { file: FileId::pack(self.number), position: self.len }.advanced(out.len());
        out.extend_from_slice(batch);
        self.index.push(key, &Extent { place, len: batch.len() as u32, ..*extent })
    }

    /// Puts the pack in the place of the inputs.
    pub(super) fn finish(self, store: &mut Store, now_ms: u64) -> Result<(), WriteError> {
        let Self { inputs, keys, number, pack, index, len, .. } = self;
        let replace = || {
            pack.truncate(len.into())?;
            store.directory.sync_draft(&pack)?;
            let (index_len, runs) = index.finish(&store.directory)?;
            let file = DataFile {
                len: len.into(),
                indexes: vec![NumberedFile { number, len: index_len }],
                indexed_bytes: u64::from(len) - envelope::BYTES as u64,
                indexed_at_ms: now_ms,
                deleted_at_ms: None,
            };
            store.replace_files(&inputs, &keys, (FileId::pack(number), file), &runs)
        };
        replace().inspect_err(|_| store.discard_drafts(outputs(number)))
    }

    pub(super) fn abandon(self, store: &Store) {
        store.discard_drafts(outputs(self.number));
    }
}
