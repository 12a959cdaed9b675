//! The background thread: it writes checkpoints, frees dead files, and with the time that is left rewrites files and
//! compacts partitions, by turns.
//!
//! **Invariant:** only this thread changes the manifest and the sealed runs, so its changes never race.

mod check;
mod import;
mod mailbox;
mod manifest;
mod pack;
mod piece;
mod policy;
mod rewrite;
mod state;
mod store;
mod stretches;
mod transfer;
mod truncations;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;

pub use self::import::Import;
pub(crate) use self::import::Installation;
pub(crate) use self::mailbox::Mailbox;
use self::mailbox::Request;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::piece::Order;
use self::piece::Piece;
use self::policy::{Candidate, Conditions, Reason};
use self::rewrite::{Rewrite, RewriteError};
pub(crate) use self::store::{Draft, Store};
pub(crate) use self::transfer::Transfer;
use crate::{EntryId, FileId, Options, ReadError, Usage, WriteError};

const IDLE_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const REWRITE_RETRY_DELAY_MS: u64 = 5_000;

/// The writer is busy if it wrote at this rate or more over the last sample.
const BUSY_BYTES_PER_SECOND: u64 = 4 << 20;
const SAMPLE_MS: u64 = 1_000;

/// What was applied up to one entry, as the caller described it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The last entry that it covers. Those after it must be applied again.
    pub applied: EntryId,
    /// As given with the last checkpoint.
    pub header: Bytes,
    /// The sum of the changes of all checkpoints.
    pub state: BTreeMap<Bytes, Bytes>,
}

/// What a step leaves to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    More,
    /// Something failed that may succeed later.
    Stuck,
    /// Compaction waits for its allowance.
    Paused,
    Idle,
}

pub(crate) struct Keeper {
    store: Store,
    mailbox: Arc<Mailbox>,
    options: Options,
    request: Option<Request>,
    /// Never at the same time as a `piece`: each would miss what the other moves.
    rewrite: Option<Rewrite>,
    piece: Option<Piece>,
    /// Nothing is copied while an import holds this.
    import: Weak<()>,
    installation: Option<Box<Installation>>,
    is_rewriters_turn: bool,
    rewrite_failed_at_ms: Option<u64>,
    /// Files that cannot be rewritten. They stay as they are, for a person or a peer to repair.
    damaged: BTreeSet<FileId>,
    conditions: Conditions,
    /// When the journal's written bytes were last looked at, and what they were.
    sample: (u64, u64),
    was_stuck: bool,
    usage: Usage,
}

impl Keeper {
    pub(crate) fn new(store: Store, mailbox: Arc<Mailbox>, options: Options) -> Self {
        let mut keeper = Self {
            store,
            mailbox,
            options,
            request: None,
            rewrite: None,
            piece: None,
            import: Weak::new(),
            installation: None,
            is_rewriters_turn: false,
            rewrite_failed_at_ms: None,
            damaged: BTreeSet::new(),
            conditions: Conditions::default(),
            sample: (0, 0),
            was_stuck: false,
            usage: Usage::default(),
        };
        keeper.publish();
        keeper
    }

    /// The keeper's thread.
    pub(crate) fn run(mut self) {
        let now_ms = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64);
        loop {
            let delay = match self.step(now_ms()) {
                Progress::More => Duration::ZERO,
                Progress::Stuck | Progress::Paused => RETRY_DELAY,
                Progress::Idle => IDLE_DELAY,
            };
            if !self.mailbox.wait(delay) {
                return self.finish(now_ms());
            }
        }
    }

    /// Does a bounded amount of work.
    pub(crate) fn step(&mut self, now_ms: u64) -> Progress {
        // Taken first, so that each checkpoint that was asked for before them is written before them.
        let transfers = self.mailbox.take_transfers();
        let checkpointed = self.write_checkpoint(now_ms);
        transfers.into_iter().for_each(|transfer| self.take_up(transfer));
        let checkpointed = checkpointed.and(self.install(now_ms));
        if let Err(error) = self.store.directory.check() {
            self.abandon_compaction(&error);
            return Progress::Idle;
        }
        let cut = self.store.cut();
        let in_use = self.rewrite.as_ref().map(|rewrite| rewrite.inputs.clone()).unwrap_or_default();
        let freed = if matches!(cut, Ok(true)) { Ok(()) } else { self.store.free(&in_use, now_ms) };
        self.store.delete_unlisted();

        let progress = match (checkpointed.and(freed), cut) {
            (Err(error), _) => {
                self.store.directory.make_room(&error);
                self.abandon_rewrite(); // Its space is better spent on this.
                self.abandon_compaction(&error);
                self.stuck(&error)
            }
            (Ok(()), Err(error)) => self.stuck(&error),
            (Ok(()), Ok(true)) => Progress::More,
            (Ok(()), Ok(false)) if self.request.is_some() || self.installation.is_some() => Progress::Stuck,
            (Ok(()), Ok(false)) => {
                self.was_stuck = false;
                if !self.store.journal.is_waiting_for_space() {
                    self.store.directory.restore_ballast();
                }
                self.advance_copying(now_ms)
            }
        };
        self.store.delete_unlisted();
        self.publish();
        progress
    }

    fn stuck(&mut self, error: &dyn std::error::Error) -> Progress {
        if !std::mem::replace(&mut self.was_stuck, true) {
            tracing::warn!(%error, "cannot write a checkpoint or free space for now");
        }
        Progress::Stuck
    }

    /// Answers the waiting request, unless it should be tried again.
    fn write_checkpoint(&mut self, now_ms: u64) -> Result<(), WriteError> {
        if let Some(new) = self.mailbox.take_request() {
            new.merge_into(&mut self.request);
        }
        if self.request.as_ref().is_some_and(|request| !request.draft.partitions.truncations.is_empty()) {
            self.abandon_rewrite();
            self.abandon_compaction(&WriteError::Refused("a partition was truncated meanwhile".into()));
        }
        let Some(Request { draft, .. }) = &mut self.request else { return Ok(()) };
        let healthy = self.store.directory.check();
        if healthy.is_ok() && !self.store.journal.written(|layout| layout.ids.knows(draft.applied)) {
            return Ok(());
        }
        let result = healthy.and_then(|()| self.store.checkpoint(draft, now_ms));
        if result.is_ok() {
            self.usage.checkpoints += 1;
            self.publish();
        }
        if let Some(request) = self.request.take_if(|_| result.is_ok() || self.store.directory.check().is_err()) {
            request.answer(&result);
        }
        result
    }

    fn advance_copying(&mut self, now_ms: u64) -> Progress {
        if self.import.strong_count() > 0 {
            self.abandon_compaction(&transfer::importing());
            return Progress::Idle;
        }
        if let Some(piece) = self.piece.take() {
            return self.advance_piece(piece, now_ms);
        }
        if self.rewrite.is_none()
            && !std::mem::take(&mut self.is_rewriters_turn)
            && let Some(order) = self.mailbox.take_order()
        {
            self.piece = Piece::begin(&mut self.store, order, self.options.segment_bytes, now_ms);
            self.is_rewriters_turn = true;
            return Progress::More;
        }
        let progress = self.advance_rewrite(now_ms);
        if self.mailbox.has_order() { Progress::More } else { progress }
    }

    fn advance_piece(&mut self, mut piece: Piece, now_ms: u64) -> Progress {
        if piece.is_ahead(now_ms) {
            self.piece = Some(piece);
            return Progress::Paused;
        }
        if piece.is_copied() {
            piece.finish(&mut self.store, now_ms);
        } else if let Err(error) = piece.copy_some(&self.store, self.options.segment_bytes, &mut self.usage) {
            piece.abandon(&self.store, error);
        } else {
            self.piece = Some(piece);
        }
        Progress::More
    }

    fn abandon_compaction(&mut self, error: &WriteError) {
        if let Some(piece) = self.piece.take() {
            piece.abandon(&self.store, error.clone().into());
        }
        if let Some(order) = self.mailbox.take_order() {
            (order.done)(Err(error.clone().into()));
        }
    }

    fn advance_rewrite(&mut self, now_ms: u64) -> Progress {
        self.sample_writer(now_ms);
        if self.conditions.writer_is_busy
            && self.rewrite.as_ref().is_some_and(|rewrite| rewrite.reason == Reason::Scatter)
        {
            self.abandon_rewrite();
        }
        // The distance, not the difference: a clock that is set back must not hold rewrites up.
        if self.rewrite_failed_at_ms.is_some_and(|failed_at_ms| now_ms.abs_diff(failed_at_ms) < REWRITE_RETRY_DELAY_MS)
        {
            return Progress::Idle;
        }
        self.try_rewrite(now_ms).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot rewrite files for now");
            self.abandon_rewrite();
            self.rewrite_failed_at_ms = Some(now_ms);
            match error {
                RewriteError::Write(error) => self.conditions.space_is_short = error.is_disk_full(),
                RewriteError::Read(ReadError::Io { .. }) => {}
                RewriteError::Read(ReadError::Damaged { path, .. }) => {
                    let Store { manifest, directory, .. } = &self.store;
                    let files = manifest.data_files.iter().map(|(&id, file)| (FileId(id), file));
                    let named = files.filter(|(id, file)| file.names(*id).any(|name| directory.path_of(name) == path));
                    self.damaged.extend(named.map(|(id, _)| id));
                }
            }
            Progress::Idle
        })
    }

    fn try_rewrite(&mut self, now_ms: u64) -> Result<Progress, RewriteError> {
        if let Some(copied) = self.rewrite.take_if(|rewrite| rewrite.is_copied()) {
            copied.finish(&mut self.store, now_ms)?;
        } else if let Some(rewrite) = &mut self.rewrite {
            self.usage.rewritten_bytes += rewrite.copy_some(&self.store, self.options.segment_bytes)?;
        } else {
            let choice = policy::choose(&self.candidates(now_ms), self.conditions, &self.options);
            self.conditions.space_is_short = false;
            let has_room = |reason: &Reason| *reason == Reason::Reclaim || !self.store.directory.is_full();
            let Some((reason, inputs)) = choice.filter(|(reason, _)| has_room(reason)) else {
                return Ok(Progress::Idle);
            };
            self.rewrite = Some(Rewrite::begin(&mut self.store, reason, inputs)?);
        }
        Ok(Progress::More)
    }

    fn candidates(&self, now_ms: u64) -> Vec<Candidate> {
        let Manifest { data_files, journal, .. } = &self.store.manifest;
        let age = |then_ms: u64| Duration::from_millis(now_ms.saturating_sub(then_ms));
        let files = data_files.iter().map(|(&id, file)| Candidate {
            file: FileId(id),
            len: file.len,
            live: self.store.live(FileId(id)),
            age: age(file.indexed_at_ms),
            deleted_age: file.deleted_at_ms.map(age),
            is_compacted: file.is_compacted,
        });
        files
            .filter(|candidate| journal.segment(candidate.file).is_none() && !self.damaged.contains(&candidate.file))
            .collect()
    }

    fn sample_writer(&mut self, now_ms: u64) {
        let (elapsed_ms, written) = (now_ms.abs_diff(self.sample.0), self.store.journal.written_bytes());
        if elapsed_ms >= SAMPLE_MS {
            self.conditions.writer_is_busy = (written - self.sample.1) / elapsed_ms * 1_000 >= BUSY_BYTES_PER_SECOND;
            self.sample = (now_ms, written);
        }
    }

    fn abandon_rewrite(&mut self) {
        if let Some(rewrite) = self.rewrite.take() {
            rewrite.abandon(&self.store);
        }
    }

    fn publish(&mut self) {
        self.store.measure(&mut self.usage);
        self.mailbox.publish(self.store.manifest.applied.map(EntryId::from), self.usage.clone());
    }

    /// Writes the last checkpoint of a closed log, whose writer has finished.
    pub(crate) fn finish(&mut self, now_ms: u64) {
        self.abandon_rewrite();
        self.abandon_compaction(&WriteError::Closed);
        self.abandon_transfers();
        let mut result = self.write_checkpoint(now_ms);
        if result.as_ref().is_err_and(|error| self.store.directory.make_room(error)) {
            result = self.write_checkpoint(now_ms);
        }
        if let Err(error) = result {
            let error = self.store.directory.fail(error);
            self.request.take().into_iter().for_each(|request| request.answer(&Err(error.clone())));
        } else if let Err(error) = self.store.free(&BTreeSet::new(), now_ms) {
            tracing::warn!(%error, "cannot free space before closing");
        }
        self.store.delete_unlisted();
    }
}

impl Drop for Keeper {
    /// Nobody waits for ever on a keeper that is gone, even by a panic in a callback.
    fn drop(&mut self) {
        self.store.journal.close();
        self.mailbox.close();
        self.abandon_compaction(&WriteError::Closed);
        self.abandon_transfers();
        let late = self.mailbox.take_request();
        self.request.take().into_iter().chain(late).for_each(|request| request.answer(&Err(WriteError::Closed)));
    }
}
