//! The manifest: the one file that says which others count. Replacing it is what makes any other change happen.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;

use super::stretches::Stretches;
use super::truncations::Truncations;
use crate::directory::{Directory, Name};
use crate::envelope::{self, Magic};
use crate::journal::{Layout, StoredId};
use crate::{FileId, OpenError, ReadError, WriteError};

const MAGIC: Magic = *b"ANABMANI";

#[derive(Clone, Message)]
pub(crate) struct Manifest {
    /// The journal, as far as it was synced when this was written. Recovery reads on from there.
    #[prost(message, required, tag = "1")]
    pub(crate) journal: Layout,
    #[prost(message, optional, tag = "2")]
    pub(crate) applied: Option<StoredId>,
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) header: Bytes,
    /// A base, then its deltas in order.
    #[prost(message, repeated, tag = "4")]
    pub(super) state_files: Vec<NumberedFile>,
    /// The start of each partition, by key. Runs of any other key are dead.
    #[prost(btree_map = "uint64, int64", tag = "5")]
    pub(super) starts: BTreeMap<u64, i64>,
    /// The segments and packs that have an index, by file id.
    #[prost(btree_map = "uint64, message", tag = "6")]
    pub(super) data_files: BTreeMap<u64, DataFile>,
    /// The last number given to a pack, an index or a state file.
    #[prost(uint64, tag = "7")]
    pub(super) last_number: u64,
    /// What compaction has superseded, by the key of the partition.
    #[prost(btree_map = "uint64, message", tag = "8")]
    pub(super) stretches: BTreeMap<u64, Stretches>,
    /// For each partition that an import has replaced, the lowest number of an index whose runs of it count.
    #[prost(btree_map = "uint64, uint64", tag = "9")]
    pub(super) replaced: BTreeMap<u64, u64>,
    /// What truncations have dropped, by the key of the partition.
    #[prost(btree_map = "uint64, message", tag = "10")]
    pub(super) truncations: BTreeMap<u64, Truncations>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct NumberedFile {
    #[prost(uint64, tag = "1")]
    pub(super) number: u64,
    #[prost(uint64, tag = "2")]
    pub(super) len: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DataFile {
    #[prost(uint64, tag = "1")]
    pub(super) len: u64,
    /// One for each checkpoint that found batches in the file.
    #[prost(message, repeated, tag = "2")]
    pub(super) indexes: Vec<NumberedFile>,
    /// The size of all the batches that those list, live or not.
    #[prost(uint64, tag = "3")]
    pub(super) indexed_bytes: u64,
    /// Milliseconds since 1970, as is the next.
    #[prost(uint64, tag = "4")]
    pub(super) indexed_at_ms: u64,
    /// When it was first seen to hold a deleted batch.
    #[prost(uint64, optional, tag = "5")]
    pub(super) deleted_at_ms: Option<u64>,
    /// The size of its superseded batches that need not be erased.
    #[prost(uint64, tag = "6")]
    pub(super) tolerated_bytes: u64,
    /// Whether all of it came from compaction, and so is likely to be superseded again.
    #[prost(bool, tag = "7")]
    pub(super) is_compacted: bool,
}

impl DataFile {
    /// The names of the file and its indexes.
    pub(super) fn names(&self, file: FileId) -> impl Iterator<Item = Name> {
        self.indexes.iter().map(|index| Name::Index(index.number)).chain([Name::Data(file)])
    }
}

impl Manifest {
    /// Reads the manifest, or writes the first one in a directory that holds no `names` yet.
    pub(crate) fn open(directory: &Directory, names: &[Name]) -> Result<Self, OpenError> {
        let Some(manifest) = Self::read(directory, names)? else {
            Self::default().write(directory)?;
            return Ok(Self::default());
        };
        match manifest.names().into_iter().find(|name| names.binary_search(name).is_err()) {
            Some(missing) => Err(ReadError::damaged(&directory.path_of(missing), "the file is missing").into()),
            None => Ok(manifest),
        }
    }

    /// `None` in a directory that holds no `names` yet.
    pub(crate) fn read(directory: &Directory, names: &[Name]) -> Result<Option<Self>, OpenError> {
        let path = directory.path_of(Name::Manifest);
        match directory.read_whole(Name::Manifest)? {
            Some(sealed) => envelope::decode(MAGIC, sealed, &path).map(Some),
            None if names.is_empty() => Ok(None),
            None => Err(ReadError::damaged(&path, "the file is missing").into()),
        }
    }

    pub(super) fn write(&self, directory: &Directory) -> Result<(), WriteError> {
        directory.replace(Name::Manifest, &envelope::seal(MAGIC, &self.encode_to_vec()))
    }

    /// Every file that it refers to.
    pub(crate) fn names(&self) -> BTreeSet<Name> {
        let segments = self.journal.segments.iter().map(|segment| Name::Data(segment.file()));
        let data = self.data_files.iter().flat_map(|(&id, file)| file.names(FileId(id)));
        segments.chain(data).chain(self.state_files.iter().map(|file| Name::State(file.number))).collect()
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
