//! The caller's keys and values in a checkpoint: a base file, then a file of changes for each later checkpoint.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::manifest::{Manifest, NumberedFile};
use crate::directory::{Directory, Name};
use crate::envelope::{self, Magic};
use crate::{Checkpoint, EntryId, OpenError, WriteError};

const MAGIC: Magic = *b"ANABSTAT";

/// Bounds the files that a start reads.
const FILES_MAX: usize = 32;

/// New values by key. `None` deletes the key.
pub(super) type Delta = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Message)]
struct StateFile {
    #[prost(message, repeated, tag = "1")]
    pairs: Vec<Pair>,
}

#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", optional, tag = "2")]
    value: Option<Bytes>,
}

/// Where a durable checkpoint lies.
pub(super) struct Saved {
    applied: EntryId,
    header: Bytes,
    files: Vec<NumberedFile>,
}

impl Saved {
    pub(super) fn of(manifest: &Manifest) -> Option<Self> {
        let (applied, files) = (manifest.applied?.into(), manifest.state_files.clone());
        Some(Self { applied, header: Bytes::copy_from_slice(&manifest.header), files })
    }

    pub(super) fn read(self, directory: &Directory) -> Result<Checkpoint, OpenError> {
        Ok(Checkpoint { applied: self.applied, header: self.header, state: load(directory, &self.files)? })
    }
}

pub(super) fn load(directory: &Directory, files: &[NumberedFile]) -> Result<BTreeMap<Bytes, Bytes>, OpenError> {
    let mut state = BTreeMap::new();
    for stored in files {
        let file = directory.open_file(Name::State(stored.number))?;
        let StateFile { pairs } = envelope::decode(MAGIC, file.read_bytes(0, stored.len as usize)?, file.path())?;
        apply(&mut state, pairs.into_iter().map(|pair| (pair.key, pair.value)));
    }
    Ok(state)
}

fn apply(state: &mut BTreeMap<Bytes, Bytes>, changes: impl IntoIterator<Item = (Bytes, Option<Bytes>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => state.insert(key, value),
            None => state.remove(&key),
        };
    }
}

/// Writes and syncs state file `number`, and returns the files that make up the state with `delta` applied.
///
/// The new file is a base when the deltas outweigh the old one, which keeps the cost in proportion to the changes.
pub(super) fn store(
    directory: &Directory,
    files: &[NumberedFile],
    delta: &Delta,
    number: u64,
) -> Result<Vec<NumberedFile>, WriteError> {
    let outgrown = |(base, deltas): (&NumberedFile, &[NumberedFile])| {
        files.len() >= FILES_MAX || deltas.iter().map(|delta| delta.len).sum::<u64>() >= base.len
    };
    let old_state = files.split_first().is_some_and(outgrown).then(|| load(directory, files)).transpose();
    let old_state = old_state.unwrap_or_else(|error| {
        tracing::error!(%error, "cannot merge the files of the checkpoint");
        if matches!(error, OpenError::Damaged { .. }) {
            directory.note_damage(&error);
        }
        None
    });
    let (mut files, pairs) = match old_state {
        Some(mut state) => {
            apply(&mut state, delta.clone());
            (Vec::new(), state.into_iter().map(|(key, value)| Pair { key, value: Some(value) }).collect())
        }
        None => (files.to_vec(), delta.clone().into_iter().map(|(key, value)| Pair { key, value }).collect()),
    };
    let sealed = envelope::seal(MAGIC, &StateFile { pairs }.encode_to_vec());
    let file = directory.create(Name::State(number))?;
    file.write_at(&sealed, 0)?;
    directory.sync_draft(&file)?;
    files.push(NumberedFile { number, len: sealed.len() as u64 });
    Ok(files)
}
