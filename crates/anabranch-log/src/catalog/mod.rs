//! Finds a partition's batches by offset, time or size.
//!
//! **Invariant:** the lock on the partitions is never held while the disk is read. A search keeps its place by offset, so
//! runs may be sealed, cut, rewritten or compacted under it.

mod index;
mod partitions;
mod run;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use parking_lot::RwLock;

pub(crate) use self::index::{IndexReader, IndexWriter, Patience, read_runs};
pub(crate) use self::partitions::{Changes, Partitions, REMOVED};
pub(crate) use self::run::{SealedRun, Summary};
use crate::directory::{Directory, Name};
use crate::{Extent, Located, Options, PartitionKey, ReadError, Span};

/// One answer holds handles on no more files than this, however few bytes each gives.
const LOCATED_FILES_MAX: usize = 16;

pub(crate) struct Catalog {
    directory: Arc<Directory>,
    pub(crate) partitions: RwLock<Partitions>,
    pub(crate) indexes: IndexReader,
}

impl Catalog {
    pub(crate) fn new(directory: Arc<Directory>, options: &Options) -> Self {
        let indexes = IndexReader::new(directory.clone(), options.index_cache_bytes);
        Self { directory, partitions: RwLock::default(), indexes }
    }

    pub(crate) fn locate(
        &self,
        key: PartitionKey,
        from_offset: i64,
        below_offset: i64,
        bytes_max: usize,
        patience: Patience,
    ) -> Result<Vec<Located>, ReadError> {
        self.directory.despite_deletions(|| {
            let (mut extents, mut bytes, mut files) = (Vec::<Extent>::new(), 0, 0);
            self.visit(
                key,
                from_offset,
                patience,
                |_| true,
                |extent| {
                    bytes += extent.len as usize;
                    files += usize::from(extents.last().is_none_or(|last| last.place.file != extent.place.file));
                    let fits = extents.is_empty() || (bytes <= bytes_max && files <= LOCATED_FILES_MAX);
                    if extent.base_offset >= below_offset || !fits {
                        return Break(());
                    }
                    extents.push(*extent);
                    if extent.last_offset() + 1 < below_offset { Continue(()) } else { Break(()) }
                },
            )?;
            self.with_files(&extents, patience)
        })
    }

    pub(crate) fn first_at_or_after(
        &self,
        key: PartitionKey,
        timestamp: i64,
        from_offset: i64,
    ) -> Result<Option<Located>, ReadError> {
        self.until_steady(key, || {
            let mut found = None;
            self.visit(
                key,
                from_offset,
                Patience::Wait,
                |summary| summary.max_timestamp >= timestamp,
                |extent| {
                    found = Some(*extent).filter(|extent| extent.max_timestamp >= timestamp);
                    if found.is_some() { Break(()) } else { Continue(()) }
                },
            )?;
            Ok(self.with_files(found.as_slice(), Patience::Wait)?.pop())
        })
    }

    pub(crate) fn with_max_timestamp(&self, key: PartitionKey, from_offset: i64) -> Result<Option<Located>, ReadError> {
        self.until_steady(key, || {
            // A run's summary speaks for it, unless the search starts inside it.
            let (mut max, mut whole_from) = (None, i64::MAX);
            let (start, summaries) = self.summaries(key)?;
            for whole in summaries.iter().filter(|summary| summary.first_offset >= from_offset.max(start)) {
                (max, whole_from) = (max.max(Some(whole.max_timestamp)), whole_from.min(whole.first_offset));
            }
            self.visit(
                key,
                from_offset,
                Patience::Wait,
                |summary| summary.first_offset < whole_from,
                |extent| {
                    max = max.max(Some(extent.max_timestamp));
                    Continue(())
                },
            )?;
            max.map_or(Ok(None), |max| self.first_at_or_after(key, max, from_offset))
        })
    }

    pub(crate) fn offset_keeping(&self, key: PartitionKey, bytes: u64) -> Result<Option<i64>, ReadError> {
        self.until_steady(key, || {
            // From the end, find the run in which enough bytes have been passed.
            let (mut missing, mut run) = (bytes, None);
            for summary in self.summaries(key)?.1.into_iter().rev() {
                if u64::from(summary.bytes) >= missing {
                    run = Some(summary);
                    break;
                }
                missing -= u64::from(summary.bytes);
            }
            let Some(run) = run else { return Ok(None) };
            if bytes == 0 {
                return Ok(Some(run.last_offset + 1));
            }
            let mut batches = Vec::new();
            self.visit(
                key,
                run.first_offset,
                Patience::Wait,
                |_| true,
                |extent| {
                    batches.push((extent.base_offset, extent.len));
                    if extent.last_offset() < run.last_offset { Continue(()) } else { Break(()) }
                },
            )?;
            Ok(batches.into_iter().rev().find_map(|(base_offset, len)| {
                missing = missing.saturating_sub(len.into());
                (missing == 0).then_some(base_offset)
            }))
        })
    }

    pub(crate) fn span_below(&self, key: PartitionKey, below_offset: i64) -> Result<Span, ReadError> {
        self.until_steady(key, || {
            let (mut span, mut has_part) = (Span::default(), false);
            for run in self.summaries(key)?.1.iter().take_while(|it| it.first_offset < below_offset) {
                has_part = run.last_offset >= below_offset;
                if !has_part {
                    span = Span { bytes: span.bytes + u64::from(run.bytes), end_offset: Some(run.last_offset + 1) };
                }
            }
            let from_offset = span.end_offset.unwrap_or(0);
            let add = |extent: &Extent| {
                if extent.last_offset() >= below_offset {
                    return Break(());
                }
                span = Span { bytes: span.bytes + u64::from(extent.len), end_offset: Some(extent.last_offset() + 1) };
                Continue(())
            };
            if has_part {
                self.visit(key, from_offset, Patience::Wait, |_| true, add)?;
            }
            Ok(span)
        })
    }

    /// The partition's start, and the summaries of the runs that end at or after it.
    fn summaries(&self, key: PartitionKey) -> Result<(i64, Vec<Summary>), ReadError> {
        let partitions = self.partitions.read();
        let Some(partition) = partitions.get(key) else { return Ok((0, Vec::new())) };
        let (start, limit) = (partition.start, partition.sealed_limit());
        let sealed: Vec<_> = partition.readable_from(start).copied().collect();
        let fresh: Vec<_> = partition.fresh_from(start).copied().collect();
        drop(partitions);
        let mut summaries = Vec::with_capacity(sealed.len() + fresh.len());
        for run in &sealed {
            summaries
                .extend(self.indexes.head_of(run, limit)?.map(|it| it.summary).filter(|it| it.last_offset >= start));
        }
        summaries.extend(fresh);
        Ok((start, summaries))
    }

    /// Visits the live extents from the one that holds or follows `from_offset`, in the runs that are `wanted`.
    ///
    /// It stops early rather than jump over batches that are trimmed meanwhile, or go on after a truncation.
    fn visit(
        &self,
        key: PartitionKey,
        from_offset: i64,
        patience: Patience,
        wanted: impl Fn(&Summary) -> bool,
        mut visit: impl FnMut(&Extent) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let (mut resume_offset, mut truncations) = (None, None);
        loop {
            let partitions = self.partitions.read();
            let Some(partition) = partitions.get(key) else { return Ok(()) };
            let offset = resume_offset.unwrap_or(from_offset.max(partition.start));
            if offset < partition.start || *truncations.get_or_insert(partition.truncations) != partition.truncations {
                return Ok(());
            }
            let Some(&run) = partition.readable_from(offset).find(|run| wanted(&run.summary)) else {
                let runs = partition.fresh.iter().filter(|run| wanted(&run.summary));
                let mut extents = runs.flat_map(|run| {
                    &run.extents[run.extents.partition_point(|extent| extent.last_offset() < offset)..]
                });
                let _ = extents.try_for_each(visit);
                return Ok(());
            };
            let limit = partition.sealed_limit();
            drop(partitions);
            let mut flow = Continue(());
            let _ = self.indexes.visit(&run, offset, patience, |extent| {
                if extent.last_offset() >= limit {
                    return Break(());
                }
                flow = visit(extent);
                flow
            })?;
            if flow.is_break() {
                return Ok(());
            }
            resume_offset = Some(limit.min(run.summary.last_offset + 1));
        }
    }

    pub(crate) fn with_files(&self, extents: &[Extent], patience: Patience) -> Result<Vec<Located>, ReadError> {
        let mut located = Vec::with_capacity(extents.len());
        for neighbours in extents.chunk_by(|a, b| a.place.file == b.place.file) {
            let name = Name::Data(neighbours[0].place.file);
            let file = match patience {
                Patience::Wait => self.directory.shared_file(name)?,
                Patience::CacheOnly => {
                    self.directory.cached_file(name).ok_or_else(|| index::would_block(&self.directory, name))?
                }
            };
            located.extend(neighbours.iter().map(|&extent| Located { extent, file: file.clone() }));
        }
        Ok(located)
    }

    /// Searches again if a trim, a compaction or a truncation may have cut the search short: "none" must mean that there is none.
    fn until_steady<T>(&self, key: PartitionKey, search: impl Fn() -> Result<T, ReadError>) -> Result<T, ReadError> {
        let version = || self.partitions.read().get(key).map(|it| (it.start, it.compactions, it.truncations));
        loop {
            let (before, result) = (version(), self.directory.despite_deletions(&search));
            if version() == before {
                return result;
            }
        }
    }
}
