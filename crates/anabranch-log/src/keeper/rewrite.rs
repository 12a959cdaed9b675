//! One rewrite: copies the live batches of some files into a pack, in partition order, a little at a time.
//!
//! "Live" is as of the last durable checkpoint.

use std::collections::{BTreeSet, VecDeque};

use super::pack::{self, Pack};
use super::policy::Reason;
use super::store::Store;
use crate::catalog::SealedRun;
use crate::{FileId, PartitionKey, ReadError, WriteError};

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
    /// Whether the copy's run must end here too: the partition's next run stays put, or a pass may resume there.
    ends_run: bool,
}

pub(super) struct Rewrite {
    pub(super) reason: Reason,
    pub(super) inputs: BTreeSet<FileId>,
    /// The partitions that have runs in the inputs.
    keys: Vec<PartitionKey>,
    sources: VecDeque<Source>,
    pack: Pack,
}

impl Rewrite {
    pub(super) fn begin(store: &mut Store, reason: Reason, inputs: BTreeSet<FileId>) -> Result<Self, WriteError> {
        let mut sources = VecDeque::new();
        for (&key, &from_offset) in &store.manifest.starts {
            let stretches = store.manifest.stretches.get(&key);
            let (key, partitions) = (PartitionKey(key), store.catalog.partitions.read());
            let mut runs = partitions.get(key).into_iter().flat_map(|partition| &partition.sealed).peekable();
            while let Some(&run) = runs.find(|run| inputs.contains(&run.file)) {
                let ends_run = runs.peek().is_none_or(|next| {
                    !inputs.contains(&next.file) || stretches.is_some_and(|stretches| stretches.part(&run, next))
                });
                sources.push_back(Source { key, run, from_offset, ends_run });
            }
        }
        let mut keys: Vec<_> = sources.iter().map(|source| source.key).collect();
        keys.dedup();

        let pack = Pack::create(store, sources.iter().map(|source| u64::from(source.run.summary.bytes)).sum())?;
        Ok(Self { reason, inputs, keys, sources, pack })
    }

    pub(super) fn is_copied(&self) -> bool {
        self.sources.is_empty()
    }

    /// Copies the next few batches, and returns their size.
    pub(super) fn copy_some(&mut self, store: &Store, segment_bytes: u32) -> Result<u64, RewriteError> {
        let mut bytes_left = pack::step_bytes(segment_bytes);
        while bytes_left > 0
            && let Some(mut source) = self.sources.pop_front()
        {
            let batches = pack::read_run(store, &source.run, source.from_offset..i64::MAX, bytes_left)?;
            for (extent, batch) in &batches {
                self.pack.push(source.key, extent, batch)?;
                bytes_left = bytes_left.saturating_sub(batch.len());
            }
            match batches.last().filter(|(last, _)| last.last_offset() < source.run.summary.last_offset) {
                Some((last, _)) => {
                    source.from_offset = last.last_offset() + 1;
                    self.sources.push_front(source);
                }
                None if source.ends_run => self.pack.end_run(),
                None => {}
            }
        }
        Ok(self.pack.flush(&store.directory)?)
    }

    /// Puts the pack in the place of the inputs.
    pub(super) fn finish(self, store: &mut Store, now_ms: u64) -> Result<(), WriteError> {
        self.pack.finish(store, now_ms, |store, packed| store.replace_files(&self.inputs, &self.keys, packed))
    }

    pub(super) fn abandon(self, store: &Store) {
        self.pack.abandon(store);
    }
}
