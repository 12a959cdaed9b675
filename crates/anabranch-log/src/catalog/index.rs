//! Index files: the extents that lie in one data file, sorted by partition and offset. They never change.
//!
//! The file is a header, blocks of one size, a table of the runs, and the table's length.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anabranch_checksum::crc32c_of_parts;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use quick_cache::sync::Cache;

use super::run::{SealedRun, Summary};
use crate::directory::{Directory, Name};
use crate::envelope::{self, Magic};
use crate::{Extent, FileId, OpenError, OpenFile, PartitionKey, Place, ReadError, WriteError};

const MAGIC: Magic = *b"ANABINDX";
const TABLE_MAGIC: Magic = *b"ANABRUNS";

const SLOT_BYTES: usize = 32;
const BLOCK_SLOTS: u32 = 128;
const CHECKED_BYTES: usize = SLOT_BYTES * BLOCK_SLOTS as usize;
const BLOCK_BYTES: usize = CHECKED_BYTES + 4;
const WRITE_BYTES: usize = 256 << 10;

#[derive(Message)]
struct Table {
    #[prost(uint64, tag = "1")]
    file: u64,
    /// In the order of their slots.
    #[prost(message, repeated, tag = "2")]
    runs: Vec<TableRow>,
}

#[derive(Message)]
struct TableRow {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(message, required, tag = "2")]
    summary: Summary,
}

impl Table {
    fn into_runs(self, index: u64) -> Vec<(PartitionKey, SealedRun)> {
        let mut next_slot = 0;
        let runs = self.runs.into_iter().map(|TableRow { key, summary }| {
            let first_slot = next_slot;
            next_slot += summary.batches;
            (PartitionKey(key), SealedRun { file: FileId(self.file), summary, index, first_slot })
        });
        runs.collect()
    }
}

/// Covers the block's own address too, so that a block in the wrong place is found out.
fn block_crc(slots: &[u8], index: u64, block: u32) -> [u8; 4] {
    crc32c_of_parts([&index.to_le_bytes()[..], &block.to_le_bytes(), slots]).to_le_bytes()
}

fn block_position(block: u32) -> u64 {
    envelope::BYTES as u64 + u64::from(block) * BLOCK_BYTES as u64
}

/// Writes one index file, holding only its table in memory.
pub(crate) struct IndexWriter {
    index: u64,
    file: OpenFile,
    len: u64,
    buffer: Vec<u8>,
    slots: u32,
    table: Table,
    /// The last extent, unless its run has ended.
    previous: Option<Extent>,
}

impl IndexWriter {
    pub(crate) fn create(directory: &Directory, index: u64, data: FileId) -> Result<Self, WriteError> {
        let (file, buffer) = (directory.create(Name::Index(index))?, envelope::seal(MAGIC, &[]));
        Ok(Self {
            index,
            file,
            len: 0,
            buffer,
            slots: 0,
            table: Table { file: data.0, runs: Vec::new() },
            previous: None,
        })
    }

    /// The next extent starts a run.
    pub(crate) fn end_run(&mut self) {
        self.previous = None;
    }

    pub(crate) fn push(&mut self, key: PartitionKey, extent: &Extent) -> Result<(), WriteError> {
        let row = match self.table.runs.last_mut() {
            Some(row) if self.previous.is_some() => row,
            _ => self.table.runs.push_mut(TableRow { key: key.0, summary: Summary::default() }),
        };
        row.summary.add(extent, self.previous.as_ref());
        self.previous = Some(*extent);

        self.buffer.put_i64_le(extent.base_offset);
        self.buffer.put_i32_le(extent.last_offset_delta);
        self.buffer.put_i32_le(extent.leader_epoch);
        self.buffer.put_i64_le(extent.max_timestamp);
        self.buffer.put_u32_le(extent.place.position);
        self.buffer.put_u32_le(extent.len);
        self.slots += 1;
        if self.slots.is_multiple_of(BLOCK_SLOTS) {
            self.end_block();
            if self.buffer.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        let crc =
            block_crc(&self.buffer[self.buffer.len() - CHECKED_BYTES..], self.index, (self.slots - 1) / BLOCK_SLOTS);
        self.buffer.put_slice(&crc);
    }

    fn flush(&mut self) -> Result<(), WriteError> {
        self.file.write_at(&self.buffer, self.len)?;
        self.len += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Completes and syncs the file, but not its name. Gives its length and its runs.
    pub(crate) fn finish(mut self, directory: &Directory) -> Result<(u64, Vec<(PartitionKey, SealedRun)>), WriteError> {
        let spare_slots = self.slots.next_multiple_of(BLOCK_SLOTS) - self.slots;
        if spare_slots > 0 {
            self.buffer.put_bytes(0, spare_slots as usize * SLOT_BYTES);
            self.end_block();
        }
        let table = envelope::seal(TABLE_MAGIC, &self.table.encode_to_vec());
        self.buffer.put_slice(&table);
        self.buffer.put_u32_le(table.len() as u32);
        self.flush()?;
        directory.sync_draft(&self.file)?;
        Ok((self.len, self.table.into_runs(self.index)))
    }
}

/// Reads the table of an index of `data`, and none of its blocks.
pub(crate) fn read_runs(
    directory: &Directory,
    index: u64,
    data: FileId,
) -> Result<Vec<(PartitionKey, SealedRun)>, OpenError> {
    let file = directory.open_file(Name::Index(index))?;
    envelope::unseal(MAGIC, file.read_bytes(0, envelope::BYTES)?, file.path())?;
    let table_end = file.size()?.saturating_sub(4);
    let table_len = file.read_bytes(table_end, 4)?.get_u32_le();
    let table_start = table_end.checked_sub(table_len.into());
    let table_start = table_start.ok_or_else(|| ReadError::damaged(file.path(), "its table of runs is cut short"))?;
    let table: Table = envelope::decode(TABLE_MAGIC, file.read_bytes(table_start, table_len as usize)?, file.path())?;
    if table.file != data.0 {
        return Err(ReadError::damaged(file.path(), "it is the index of another file").into());
    }
    Ok(table.into_runs(index))
}

/// Whether a lookup may wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    /// What is neither in memory nor in the page cache is an error of the kind `WouldBlock`.
    CacheOnly,
}

pub(super) fn would_block(directory: &Directory, name: Name) -> ReadError {
    ReadError::io(&directory.path_of(name), std::io::ErrorKind::WouldBlock.into())
}

/// Reads the extents of sealed runs, through a bounded cache of checked blocks.
pub(crate) struct IndexReader {
    directory: Arc<Directory>,
    blocks: Cache<(u64, u32), Bytes>,
}

impl IndexReader {
    pub(crate) fn new(directory: Arc<Directory>, cache_bytes: usize) -> Self {
        Self { directory, blocks: Cache::new((cache_bytes / BLOCK_BYTES).max(1)) }
    }

    /// Visits the run's extents in order, from the one that holds or follows `from_offset`.
    pub(crate) fn visit(
        &self,
        run: &SealedRun,
        from_offset: i64,
        patience: Patience,
        mut visit: impl FnMut(&Extent) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, ReadError> {
        let mut cursor = Cursor { reader: self, run, patience, block: None };
        let mut slots = run.first_slot..run.first_slot + run.summary.batches;
        if from_offset > run.summary.first_offset {
            slots.start = cursor.search(slots.clone(), from_offset)?;
        }
        for slot in slots {
            if visit(&cursor.extent(slot)?).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Each extent of `run`, whatever became of those before it, with the position of its block.
    pub(crate) fn each_extent<'a>(
        &'a self,
        run: &'a SealedRun,
    ) -> impl Iterator<Item = (u64, Result<Extent, ReadError>)> {
        let mut cursor = Cursor { reader: self, run, patience: Patience::Wait, block: None };
        let slots = run.first_slot..run.first_slot + run.summary.batches;
        slots.map(move |slot| (block_position(slot / BLOCK_SLOTS), cursor.extent(slot)))
    }

    /// The batches of `run` that end below `offset`, if there are any.
    pub(crate) fn head_of(&self, run: &SealedRun, offset: i64) -> Result<Option<SealedRun>, ReadError> {
        if offset <= run.summary.first_offset || offset > run.summary.last_offset {
            return Ok((offset > run.summary.last_offset).then_some(*run));
        }
        let (mut summary, mut previous) = (Summary::default(), None);
        let _ = self.visit(run, 0, Patience::Wait, |extent| {
            if extent.last_offset() >= offset {
                return ControlFlow::Break(());
            }
            summary.add(extent, previous.replace(*extent).as_ref());
            ControlFlow::Continue(())
        })?;
        Ok((summary.batches > 0).then_some(SealedRun { summary, ..*run }))
    }

    fn block(&self, index: u64, block: u32, patience: Patience) -> Result<Bytes, ReadError> {
        if let Some(bytes) = self.blocks.get(&(index, block)) {
            return Ok(bytes);
        }
        let (name, position) = (Name::Index(index), block_position(block));
        let mut bytes = vec![0; BLOCK_BYTES];
        let file = match patience {
            Patience::Wait => {
                let file = self.directory.shared_file(name)?;
                file.read_at(&mut bytes, position)?;
                file
            }
            Patience::CacheOnly => (self.directory.cached_file(name))
                .filter(|file| file.try_read_at(&mut bytes, position))
                .ok_or_else(|| would_block(&self.directory, name))?,
        };
        let bytes = Bytes::from(bytes);
        if bytes[CHECKED_BYTES..] != block_crc(&bytes[..CHECKED_BYTES], index, block) {
            let detail = format!("the block at byte {position} fails its checksum");
            return Err(ReadError::damaged(file.path(), detail));
        }
        self.blocks.insert((index, block), bytes.clone());
        Ok(bytes)
    }
}

/// Holds on to the block that it read last.
struct Cursor<'a> {
    reader: &'a IndexReader,
    run: &'a SealedRun,
    patience: Patience,
    block: Option<(u32, Bytes)>,
}

impl Cursor<'_> {
    fn extent(&mut self, slot: u32) -> Result<Extent, ReadError> {
        let number = slot / BLOCK_SLOTS;
        let (_, block) = match &mut self.block {
            Some(held) if held.0 == number => held,
            other => other.insert((number, self.reader.block(self.run.index, number, self.patience)?)),
        };
        let mut bytes = &block[(slot % BLOCK_SLOTS) as usize * SLOT_BYTES..];
        Ok(Extent {
            base_offset: bytes.get_i64_le(),
            last_offset_delta: bytes.get_i32_le(),
            leader_epoch: bytes.get_i32_le(),
            max_timestamp: bytes.get_i64_le(),
            place: Place { file: self.run.file, position: bytes.get_u32_le() },
            len: bytes.get_u32_le(),
        })
    }

    /// The first of `slots` whose batch ends at or after `offset`.
    fn search(&mut self, mut slots: Range<u32>, offset: i64) -> Result<u32, ReadError> {
        while !slots.is_empty() {
            let middle = slots.start.midpoint(slots.end);
            if self.extent(middle)?.last_offset() < offset {
                slots.start = middle + 1;
            } else {
                slots.end = middle;
            }
        }
        Ok(slots.start)
    }
}
