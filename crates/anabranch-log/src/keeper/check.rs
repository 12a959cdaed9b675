//! The keeper's part in a check: the checkpoint, the indexes, and each batch that those list.

use std::sync::Arc;

use bytes::BytesMut;

use super::manifest::{DataFile, Manifest};
use super::{pack, state};
use crate::catalog::{IndexReader, read_runs};
use crate::check::Checker;
use crate::directory::Name;
use crate::journal::Layout;
use crate::{FileId, Finding, Located, OpenFile, envelope};

/// Blocks are read in order, so only the last is wanted again.
const INDEX_CACHE_BYTES: usize = 64 << 10;

impl Checker {
    /// The frames of the segments in `journal` are already verified.
    pub(crate) fn check_store(&mut self, manifest: &Manifest, journal: &Layout) {
        for &file in &manifest.state_files {
            if let Err(error) = state::load(&self.directory, &[file]) {
                self.note(error.into());
            }
        }
        for (&id, listed) in &manifest.data_files {
            self.attempt(|checker| checker.check_data_file(FileId(id), listed, journal));
        }
    }

    fn check_data_file(&mut self, id: FileId, listed: &DataFile, journal: &Layout) -> Result<(), Finding> {
        let file = Arc::new(self.directory.open_file(Name::Data(id))?);
        self.attempt(|checker| {
            if id.is_pack() {
                envelope::unseal(pack::MAGIC, file.read_bytes(0, envelope::BYTES)?, file.path())?;
            } else if journal.segment(id).is_none() {
                checker.check_segment(id, listed.len as u32)?;
            }
            Ok(())
        });
        for index in &listed.indexes {
            self.attempt(|checker| checker.check_index(index.number, id, &file));
        }
        Ok(())
    }

    fn check_index(&mut self, index: u64, id: FileId, file: &Arc<OpenFile>) -> Result<(), Finding> {
        let (reader, mut buffer) = (IndexReader::new(self.directory.clone(), INDEX_CACHE_BYTES), BytesMut::new());
        for (key, run) in read_runs(&self.directory, index, id)? {
            for (block_position, extent) in reader.each_extent(&run) {
                self.attempt(|checker| {
                    let extent = extent.map_err(|error| Finding::from(error).at(block_position))?;
                    checker.batches += 1;
                    buffer.clear();
                    crate::read(&[Located { extent, file: file.clone() }], &mut buffer).map_err(|error| Finding {
                        batch: Some((key, extent.last_offset())),
                        ..Finding::from(error).at(extent.place.position)
                    })
                });
            }
        }
        Ok(())
    }
}
