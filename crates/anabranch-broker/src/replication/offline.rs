//! Applies a replica's log to its machine without Raft, and changes no file.
//!
//! It applies every entry, as a node without peers does. In a cluster the last few may never commit.

use std::path::Path;

use anabranch_log::{Finding, Log, ReadOnlyDisk, StoredEntry, Verdict};
use openraft::EntryPayload;

use super::types::Entry;
use super::{Committed, Machine, Term, Unreadable, format, opening};

/// How much of the log is in memory at once.
const READ_BYTES_MAX: usize = 8 << 20;

pub(crate) struct Replayed {
    pub(crate) log: Log,
    /// The last entry that the checkpoint covers.
    pub(crate) checkpoint_index: Option<u64>,
}

/// Blocks.
pub(crate) fn replay<M: Machine>(directory: &Path, machine: impl FnOnce(&Log) -> M) -> Result<Replayed, Finding> {
    let newer = |error: Unreadable| Finding::new(Verdict::Newer, directory, error);
    let (log, checkpoint) = Log::open_to_read(&ReadOnlyDisk, directory)?;
    opening::require_vote(&log, directory)?;
    log.vote().map(format::decode_vote).transpose().map_err(newer)?;

    let (mut machine, checkpoint_index) = (machine(&log), checkpoint.as_ref().map(|it| it.applied.index));
    if let Some(checkpoint) = checkpoint {
        format::decode_header(checkpoint.header).map_err(newer)?;
        checkpoint.state.into_values().try_for_each(|value| machine.restore(value)).map_err(newer)?;
    }
    let mut next = checkpoint_index.map_or(0, |index| index + 1);
    loop {
        let entries = log.entries(next..u64::MAX, READ_BYTES_MAX)?;
        let Some(last) = entries.last() else { return Ok(Replayed { log, checkpoint_index }) };
        next = last.id.index + 1;
        entries.into_iter().try_for_each(|entry| apply(&mut machine, entry)).map_err(newer)?;
    }
}

fn apply(machine: &mut impl Machine, stored: StoredEntry) -> Result<(), Unreadable> {
    let term = Term(stored.id.term);
    if let Entry { content: EntryPayload::Normal(proposal), place: Some(place), .. } = format::decode_entry(stored)? {
        machine.apply(Committed { term, payload: proposal.payload, place })?;
    }
    Ok(())
}
