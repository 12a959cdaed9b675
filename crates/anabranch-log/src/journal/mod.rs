//! The journal: entries in order, in segments that only grow.
//!
//! An entry is *accepted* (it has its place, and is in the tail), then *written*, then *synced*.
//!
//! **Invariant:** an entry leaves the tail only once it is written, so every entry can be read at any time.
//! **Invariant:** no byte of an entry is ever overwritten. Truncating starts a new segment, whose header voids the suffix.

mod check;
mod frame;
mod install;
mod layout;
mod recovery;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_checksum::crc32c_of_parts;
use parking_lot::{Condvar, Mutex};

use self::frame::{FRAME_HEADER_BYTES, Frames, SEGMENT_HEADER_BYTES};
pub(crate) use self::layout::{Ids, Layout, StoredId};
pub(crate) use self::recovery::{find_end, recover};
pub(crate) use self::writer::Writer;
use crate::directory::{Directory, Name};
use crate::entry::payload_len;
use crate::{EntryId, FileId, NewEntry, OpenFile, Options, Place, ReadError, StoredEntry, Usage, WriteError};

const PAYLOAD_BYTES_MAX: usize = 1 << 30;

pub(crate) type Done = Box<dyn FnOnce(Result<(), WriteError>) + Send>;

/// Work for the writer, in order.
enum Job {
    BeginSegment { first_index: u64 },
    Write { entry: StoredEntry, checksum: u32 },
    Report { sync: bool, done: Done },
}

pub(crate) struct Journal {
    directory: Arc<Directory>,
    options: Options,
    state: Mutex<State>,
    /// The size of the entries that the writer has yet to take up. It changes only under the lock.
    waiting_bytes: AtomicUsize,
    wake_writer: Condvar,
    wake_timer: Condvar,
    /// Held across a sync. Of two syncs of one file at the same time, only one may be told of an error.
    syncing: Mutex<()>,
}

struct State {
    accepted: Ids,
    /// Where the last accepted frame ends.
    end: Place,
    /// The first index of the segment at `end`.
    segment_first_index: u64,
    /// Whether the segment at `end` takes entries. One that recovery found does not.
    segment_is_open: bool,
    jobs: Vec<Job>,
    /// The last accepted entries.
    tail: VecDeque<StoredEntry>,
    tail_bytes: usize,
    queued_bytes: usize,
    /// One past the last entry that was applied.
    applied_end: u64,
    /// One past the last entry that a checkpoint, durable or not, covers.
    checkpoint_end: u64,
    written: Layout,
    unsynced_files: Vec<Unsynced>,
    synced: Place,
    waiting_for_space: bool,
    /// Whether another replica's checkpoint is being installed, which leaves no place for an entry until it is done.
    installing: bool,
    closed: bool,
    written_bytes: u64,
    syncs: u64,
}

struct Unsynced {
    file: Arc<OpenFile>,
    /// Its number, if it has never been synced.
    draft: Option<FileId>,
}

fn frame_len(payload: &[bytes::Bytes]) -> usize {
    FRAME_HEADER_BYTES as usize + payload_len(payload)
}

impl State {
    fn begin_segment(&mut self, first_index: u64) {
        self.end = Place { file: FileId(self.end.file.0 + 1), position: SEGMENT_HEADER_BYTES };
        (self.segment_first_index, self.segment_is_open) = (first_index, true);
        self.jobs.push(Job::BeginSegment { first_index });
    }

    fn shrink_tail(&mut self, bytes_max: usize) {
        let written = self.written.end();
        while let Some(entry) = self.tail.pop_front_if(|entry| {
            entry.place <= written && (entry.id.index < self.applied_end || self.tail_bytes > bytes_max)
        }) {
            self.tail_bytes -= frame_len(&entry.payload);
        }
    }

    fn clip(&self, range: Range<u64>) -> Range<u64> {
        range.start.max(self.accepted.start())..range.end.min(self.accepted.next_index().unwrap_or(0))
    }

    /// The entries of `range` that are in the tail, if its first one is.
    fn tail_range(&self, range: &Range<u64>) -> Option<impl Iterator<Item = &StoredEntry>> {
        let skipped = range.start.checked_sub(self.tail.front()?.id.index)? as usize;
        Some(self.tail.range(skipped..).take((range.end - range.start) as usize))
    }
}

/// Gathers entries up to a size, and the first whatever its size.
struct Gathered {
    entries: Vec<StoredEntry>,
    bytes: usize,
    bytes_max: usize,
}

impl Gathered {
    fn new(bytes_max: usize) -> Self {
        Self { entries: Vec::new(), bytes: 0, bytes_max }
    }

    fn admit(&mut self, payload_len: usize) -> bool {
        self.bytes += payload_len;
        self.bytes <= self.bytes_max || self.entries.is_empty()
    }

    fn extend<'a>(&mut self, entries: impl Iterator<Item = &'a StoredEntry>) {
        for entry in entries {
            if !self.admit(payload_len(&entry.payload)) {
                break;
            }
            self.entries.push(entry.clone());
        }
    }
}

impl Journal {
    /// Goes on from `written`, all of which is synced.
    pub(crate) fn new(
        directory: Arc<Directory>,
        options: Options,
        written: Layout,
        checkpoint: Option<EntryId>,
    ) -> Self {
        let checkpoint_end = checkpoint.map_or(0, |id| id.index + 1);
        let state = State {
            accepted: written.ids.clone(),
            end: written.end(),
            segment_first_index: written.segments.last().map_or(0, |last| last.first_index),
            segment_is_open: false,
            jobs: Vec::new(),
            tail: VecDeque::new(),
            tail_bytes: 0,
            queued_bytes: 0,
            applied_end: checkpoint_end,
            checkpoint_end,
            synced: written.end(),
            written,
            unsynced_files: Vec::new(),
            waiting_for_space: false,
            installing: false,
            closed: false,
            written_bytes: 0,
            syncs: 0,
        };
        let (waiting_bytes, wake_writer, wake_timer, syncing) = Default::default();
        Self { directory, options, state: Mutex::new(state), waiting_bytes, wake_writer, wake_timer, syncing }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T, WriteError>) -> Result<T, WriteError> {
        self.directory.check()?;
        let mut state = self.state.lock();
        if state.closed {
            return Err(WriteError::Closed);
        }
        if state.installing {
            return Err(WriteError::Refused("another replica's checkpoint is being installed".into()));
        }
        let result = change(&mut state);
        let has_jobs = !state.jobs.is_empty();
        drop(state);
        if has_jobs {
            self.wake_writer.notify_one();
        }
        result
    }

    pub(crate) fn append(&self, entries: Vec<NewEntry>, done: Done) -> Result<Vec<Place>, WriteError> {
        // Here, since the writer's one thread is what a bulk load runs out of first.
        let checksums =
            Vec::from_iter(entries.iter().map(|entry| crc32c_of_parts(entry.payload.iter().map(|it| &it[..]))));
        self.change(|state| {
            check_appendable(&entries, state.accepted.next_index())?;
            let sync = entries.iter().any(|entry| entry.sync);
            let mut places = Vec::with_capacity(entries.len());
            for (NewEntry { id, payload, .. }, checksum) in entries.into_iter().zip(checksums) {
                let (len, position) = (frame_len(&payload), state.end.position);
                let overflows = position as usize + len > self.options.segment_bytes as usize;
                if !state.segment_is_open || (overflows && position > SEGMENT_HEADER_BYTES) {
                    state.begin_segment(id.index);
                }
                let entry = StoredEntry { id, place: state.end.advanced(FRAME_HEADER_BYTES as usize), payload };
                places.push(entry.place);
                state.accepted.push(id);
                state.end = state.end.advanced(len);
                state.tail_bytes += len;
                state.queued_bytes += len;
                state.tail.push_back(entry.clone());
                state.jobs.push(Job::Write { entry, checksum });
                self.waiting_bytes.fetch_add(len, Relaxed);
            }
            state.jobs.push(Job::Report { sync, done });
            Ok(places)
        })
    }

    fn take_jobs(&self) -> Vec<Job> {
        let mut state = self.state.lock();
        self.waiting_bytes.store(0, Relaxed);
        state.jobs.drain(..).collect()
    }

    pub(crate) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.load(Relaxed)
    }

    pub(crate) fn truncate_from(&self, index: u64) -> Result<(), WriteError> {
        self.change(|state| {
            if index < state.applied_end {
                return Err(WriteError::Refused(format!("cannot truncate from entry {index}: it is applied")));
            }
            let dropped = state.clip(index..u64::MAX);
            if !dropped.is_empty() {
                while let Some(entry) = state.tail.pop_back_if(|entry| entry.id.index >= index) {
                    state.tail_bytes -= frame_len(&entry.payload);
                }
                state.accepted.resume_at(dropped.start);
                state.begin_segment(dropped.start);
            }
            Ok(())
        })
    }

    /// The caller has made sure that a durable checkpoint covers `id`.
    pub(crate) fn purge_through(&self, id: EntryId) -> Result<(), WriteError> {
        self.change(|state| {
            if id.index >= state.accepted.start() {
                if !state.accepted.knows(id) {
                    return Err(WriteError::Refused(format!("cannot purge through {id:?}: there is no such entry")));
                }
                state.accepted.purge_through(id);
                state.written.ids.purge_through(id);
            }
            Ok(())
        })
    }

    /// Ends the segment, unless it is empty.
    pub(crate) fn roll(&self) {
        // A log that takes no more entries needs no new segment.
        let _ = self.change(|state| {
            if let Some(next_index) = state.accepted.next_index().filter(|_| state.end.position > SEGMENT_HEADER_BYTES)
            {
                state.begin_segment(next_index);
            }
            Ok(())
        });
    }

    /// Notes a checkpoint at `applied`, and ends the segment if that entry is in it: only an ended segment can be freed.
    pub(crate) fn begin_checkpoint(&self, applied: EntryId) -> Result<(), WriteError> {
        self.change(|state| {
            if !state.accepted.knows(applied) || applied.index + 1 < state.checkpoint_end {
                let reason = "there is no such entry since the last checkpoint";
                return Err(WriteError::Refused(format!("cannot take a checkpoint at {applied:?}: {reason}")));
            }
            state.checkpoint_end = applied.index + 1;
            state.applied_end = state.applied_end.max(state.checkpoint_end);
            state.shrink_tail(self.options.tail_bytes_max);
            if let Some(next_index) = state.accepted.next_index().filter(|_| applied.index >= state.segment_first_index)
            {
                state.begin_segment(next_index);
            }
            Ok(())
        })
    }

    /// Whether a segment before that of `place` holds entries that no checkpoint covers.
    pub(crate) fn checkpoint_due(&self, place: Place) -> bool {
        let state = self.state.lock();
        let uncovered = state.checkpoint_end.max(state.accepted.start());
        state.written.segment(place.file).is_some_and(|segment| uncovered < segment.first_index)
    }

    /// Whether all ended segments are applied, yet not checkpointed, and no entry has come along to make that due.
    pub(crate) fn awaits_checkpoint(&self) -> bool {
        let state = self.state.lock();
        let uncovered = state.checkpoint_end.max(state.accepted.start());
        uncovered < state.applied_end && state.applied_end == state.segment_first_index
    }

    pub(crate) fn applied(&self, index: u64) {
        let mut state = self.state.lock();
        state.applied_end = state.applied_end.max(index.saturating_add(1));
        state.shrink_tail(self.options.tail_bytes_max);
    }

    pub(crate) fn ids<T>(&self, look: impl FnOnce(&Ids) -> T) -> T {
        look(&self.state.lock().accepted)
    }

    pub(crate) fn written<T>(&self, look: impl FnOnce(&Layout) -> T) -> T {
        look(&self.state.lock().written)
    }

    pub(crate) fn forget_segments_before(&self, file: FileId) {
        self.state.lock().written.forget_segments_before(file);
    }

    pub(crate) fn recent_entries(&self, range: Range<u64>, bytes_max: usize) -> Option<Vec<StoredEntry>> {
        let mut gathered = Gathered::new(bytes_max);
        let state = self.state.lock();
        let range = state.clip(range);
        if !range.is_empty() {
            gathered.extend(state.tail_range(&range)?);
        }
        Some(gathered.entries)
    }

    pub(crate) fn entries(&self, range: Range<u64>, bytes_max: usize) -> Result<Vec<StoredEntry>, ReadError> {
        let mut gathered = Gathered::new(bytes_max);
        // One look decides all that is returned, so that a truncation cannot splice two histories together.
        let (mut on_disk, mut in_memory) = (Vec::new(), Vec::new());
        {
            let state = self.state.lock();
            let mut range = state.clip(range);
            let disk_end = state.tail.front().map_or(range.end, |first| first.id.index.min(range.end));
            while let Some(segment) = state.written.segment_holding(range.start).filter(|_| range.start < disk_end) {
                let indexes = range.start..segment.end_index.min(disk_end);
                range.start = indexes.end;
                let position = segment.waypoint(indexes.start).position;
                on_disk.push(Stretch {
                    file: segment.file(),
                    salt: segment.salt,
                    bytes: position..segment.len,
                    indexes,
                });
            }
            if !range.is_empty() {
                let mut recent = Gathered::new(bytes_max);
                recent.extend(state.tail_range(&range).into_iter().flatten());
                in_memory = recent.entries;
            }
        }
        for stretch in on_disk {
            if !stretch.read(&self.directory, &mut gathered)? {
                return Ok(gathered.entries);
            }
        }
        gathered.extend(in_memory.iter());
        Ok(gathered.entries)
    }

    /// Makes all that is written durable.
    pub(crate) fn sync(&self) -> Result<(), WriteError> {
        let _syncing = self.syncing.lock();
        self.directory.check()?;
        let (end, files) = {
            let mut state = self.state.lock();
            (state.written.end(), std::mem::take(&mut state.unsynced_files))
        };
        for Unsynced { file, draft } in &files {
            self.directory.sync(file)?;
            draft.map_or(Ok(()), |draft| self.directory.name_draft(draft))?;
        }
        let mut state = self.state.lock();
        state.synced = end;
        state.syncs += files.len() as u64;
        self.wake_writer.notify_one(); // It has something new to mark.
        Ok(())
    }

    /// What is written now, once it is durable. Never waits for the writer, which may itself be waiting for space.
    pub(crate) fn synced_layout(&self) -> Result<Layout, WriteError> {
        let layout = self.written(Layout::clone);
        self.sync()?;
        Ok(layout)
    }

    /// The timer's thread: syncs what no append asked to sync.
    pub(crate) fn sync_periodically(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            if state.unsynced_files.is_empty() {
                self.wake_timer.wait(&mut state);
                continue;
            }
            // A full segment does not wait for the timer: the disk should work while the writer fills the next.
            let is_early = |state: &mut State| !state.closed && state.unsynced_files.len() < 2;
            self.wake_timer.wait_while_for(&mut state, is_early, self.options.sync_interval);
            if parking_lot::MutexGuard::unlocked(&mut state, || self.sync()).is_err() {
                return;
            }
        }
    }

    /// Refuses further changes. The writer finishes those that were accepted.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.wake_writer.notify_one();
        self.wake_timer.notify_one();
    }

    pub(crate) fn is_waiting_for_space(&self) -> bool {
        self.state.lock().waiting_for_space
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.state.lock().written_bytes
    }

    /// Adds the journal's share to `usage`.
    pub(crate) fn measure(&self, usage: &mut Usage) {
        let state = self.state.lock();
        usage.files += state.written.segments.len() as u64;
        usage.disk_bytes += state.written.segments.iter().map(|segment| u64::from(segment.len)).sum::<u64>();
        (usage.queued_bytes, usage.tail_bytes) = (state.queued_bytes as u64, state.tail_bytes as u64);
        (usage.written_bytes, usage.syncs) = (state.written_bytes, state.syncs);
    }
}

fn check_appendable(entries: &[NewEntry], mut next_index: Option<u64>) -> Result<(), WriteError> {
    for NewEntry { id: EntryId { index, .. }, payload, .. } in entries {
        let refuse = |reason: &str| Err(WriteError::Refused(format!("cannot append entry {index}: {reason}")));
        if let Some(expected) = next_index.filter(|expected| expected != index) {
            return refuse(&format!("the next entry is {expected}"));
        }
        if payload_len(payload) > PAYLOAD_BYTES_MAX {
            return refuse("it is larger than 1 GiB");
        }
        next_index = index.checked_add(1);
        if next_index.is_none() {
            return refuse("no index could follow it");
        }
    }
    Ok(())
}

/// Entries to read from one segment, and the bytes to look in.
struct Stretch {
    file: FileId,
    salt: u64,
    bytes: Range<u32>,
    indexes: Range<u64>,
}

impl Stretch {
    /// Says whether `gathered` had room for them all.
    fn read(&self, directory: &Directory, gathered: &mut Gathered) -> Result<bool, ReadError> {
        let file = directory.shared_file(Name::Data(self.file))?;
        let mut frames = Frames::new(&file, self.salt, self.bytes.end);
        let mut position = self.bytes.start;
        loop {
            let damaged =
                || ReadError::damaged(file.path(), format!("the entry at byte {position} fails its checksum"));
            let header = frames.header(position)?.ok_or_else(damaged)?;
            let id = header.entry.ok_or_else(damaged)?;
            if id.index >= self.indexes.start {
                if !gathered.admit((header.frame_len() - FRAME_HEADER_BYTES) as usize) {
                    return Ok(false);
                }
                let payload = vec![frames.payload(position, &header)?.ok_or_else(damaged)?];
                let place = Place { file: self.file, position: position + FRAME_HEADER_BYTES };
                gathered.entries.push(StoredEntry { id, place, payload });
            }
            if id.index + 1 >= self.indexes.end {
                return Ok(true);
            }
            position += header.frame_len();
        }
    }
}
