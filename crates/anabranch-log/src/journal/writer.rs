//! The one thread that writes the journal: all that is queued goes out in one write, under one sync.
//!
//! **Invariant:** a segment is a draft until it is synced, so the writer begins one without waiting for the disk.
//! **Invariant:** appends are reported in order, each exactly once.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::frame::{FRAME_HEADER_BYTES, FrameHeader, SEGMENT_HEADER_BYTES, SegmentHeader};
use super::{Done, Job, Journal, State, Unsynced, frame_len};
use crate::directory::{Name, SHORTAGE_RETRY_DELAY};
use crate::{FileId, OpenFile, Place, StoredEntry, WriteError};

/// A segment doubles its space within these bounds: an idle log stays small, and a busy one seldom allocates.
const ALLOCATION_BYTES_MIN: u32 = 64 << 10;
const ALLOCATION_BYTES_MAX: u32 = 16 << 20;

/// A segment that has ended keeps spare space of up to this fraction of its length, since to free any waits for the disk.
const SPARE_DIVISOR: u32 = 64;

/// How long the writer waits for an entry to carry the news of a sync, before it writes a mark to carry it.
const MARK_DELAY: Duration = Duration::from_millis(100);

/// With this many segments unsynced the writer syncs them itself, and so slows to the pace of the disk.
const UNSYNCED_SEGMENTS_MAX: usize = 16;

pub(crate) struct Writer {
    journal: Arc<Journal>,
    jobs: VecDeque<Job>,
    active: Option<ActiveSegment>,
    /// The furthest that any frame says the journal is synced.
    marked: Place,
}

struct ActiveSegment {
    file: Arc<OpenFile>,
    salt: u64,
    len: u32,
    allocated: u32,
}

impl ActiveSegment {
    /// Makes room for frames up to `len`, and for a mark after them. It takes more if it can, up to `ample_max`.
    fn reserve(&mut self, len: u32, ample_max: u32) -> Result<(), WriteError> {
        let needed = len + FRAME_HEADER_BYTES;
        if needed <= self.allocated {
            return Ok(());
        }
        let ample = (needed + needed.clamp(ALLOCATION_BYTES_MIN, ALLOCATION_BYTES_MAX)).min(ample_max).max(needed);
        let allocate = |len: u32| self.file.allocate(self.allocated.into(), len.into()).map(|()| len);
        self.allocated =
            allocate(ample).or_else(|error| if error.is_disk_full() { allocate(needed) } else { Err(error) })?;
        Ok(())
    }

    fn append(&mut self, chunks: &mut [IoSlice], bytes: u32) -> Result<(), WriteError> {
        if let Err(error) = self.file.write_chunks_at(chunks, self.len.into()) {
            // A write that failed may have taken all the space that was left.
            return self.file.truncate(self.allocated.into()).and(Err(error));
        }
        self.len += bytes;
        self.allocated = self.allocated.max(self.len);
        Ok(())
    }

    fn release_spare_space(&mut self) -> Result<(), WriteError> {
        let needed = self.len + FRAME_HEADER_BYTES;
        if needed < self.allocated {
            self.file.truncate(needed.into())?;
            self.allocated = needed;
        }
        Ok(())
    }
}

impl Writer {
    pub(crate) fn new(journal: Arc<Journal>) -> Self {
        let marked = journal.state.lock().synced;
        Self { journal, jobs: VecDeque::new(), active: None, marked }
    }

    /// The writer's thread.
    pub(crate) fn run(mut self) {
        let journal = self.journal.clone();
        loop {
            let mut state = journal.state.lock();
            let is_idle = |state: &mut State| state.jobs.is_empty() && !state.closed;
            if !self.jobs.is_empty() {
                journal.wake_writer.wait_while_for(&mut state, |state| !state.closed, SHORTAGE_RETRY_DELAY);
            } else {
                journal.wake_writer.wait_while(&mut state, |state| is_idle(state) && state.synced <= self.marked);
                if is_idle(&mut state) {
                    journal.wake_writer.wait_while_until(&mut state, is_idle, Instant::now() + MARK_DELAY);
                }
            }
            let (closed, only_mark) = (state.closed, self.jobs.is_empty() && state.jobs.is_empty());
            drop(state);
            match (closed, only_mark) {
                (true, _) => return self.finish(),
                (false, true) => self.mark(),
                (false, false) => drop(self.step()),
            }
        }
    }

    /// Writes and reports what is queued. An error that is a shortage leaves the rest queued, for another step.
    pub(crate) fn step(&mut self) -> Result<(), WriteError> {
        let (journal, mut reports) = (self.journal.clone(), Vec::new());
        self.jobs.extend(journal.take_jobs());

        let mut wrote = journal.directory.check().and_then(|()| self.write_jobs(&mut reports));
        if wrote.as_ref().is_err_and(|error| journal.directory.make_room(error)) {
            wrote = journal.directory.check().and_then(|()| self.write_jobs(&mut reports));
        }
        if let Err(error) = &wrote
            && !error.is_shortage()
        {
            journal.directory.fail(error.clone());
        }

        let mut state = journal.state.lock();
        state.waiting_for_space = wrote.as_ref().is_err_and(WriteError::is_disk_full);
        let sync = reports.iter().any(|(sync, _)| *sync) || state.unsynced_files.len() >= UNSYNCED_SEGMENTS_MAX;
        drop(state);
        if wrote.is_err() {
            // What was written may have counted on the sync of an entry that is now stuck.
            journal.wake_timer.notify_one();
        }
        let result = if sync { journal.sync() } else { journal.directory.check() };
        reports.into_iter().for_each(|(_, done)| done(result.clone()));
        result.inspect_err(|error| self.abandon(error)).and(wrote)
    }

    fn write_jobs(&mut self, reports: &mut Vec<(bool, Done)>) -> Result<(), WriteError> {
        while let Some(job) = self.jobs.front() {
            let count = if let Job::BeginSegment { first_index } = *job {
                self.begin_segment(first_index)?;
                1
            } else {
                let count = self.jobs.iter().take_while(|job| !matches!(job, Job::BeginSegment { .. })).count();
                self.write_entries(count)?;
                count
            };
            reports.extend(self.jobs.drain(..count).filter_map(Job::into_report));
        }
        Ok(())
    }

    fn begin_segment(&mut self, first_index: u64) -> Result<(), WriteError> {
        let directory = &self.journal.directory;
        let is_wasteful = |active: &&mut ActiveSegment| active.allocated - active.len > active.len / SPARE_DIVISOR;
        self.active.as_mut().filter(is_wasteful).map_or(Ok(()), ActiveSegment::release_spare_space)?;
        let (end, synced) = {
            let state = self.journal.state.lock();
            (state.written.end(), state.synced)
        };
        // Producers must not be able to guess the salt, and the standard hasher's keys come from the operating system.
        let (id, salt) = (FileId(end.file.0 + 1), RandomState::new().hash_one(end) | 1);
        let header = SegmentHeader { file: id, salt, first_index, previous_len: end.position, synced };
        let file = Arc::new(directory.create_draft(id)?);
        file.write_at(&header.encode(), 0)?;

        directory.share(Name::Data(id), file.clone());
        let mut state = self.journal.state.lock();
        state.written.begin_segment(&header);
        self.leave_unsynced(&mut state, Unsynced { file: file.clone(), draft: Some(id) });
        drop(state);
        self.active = Some(ActiveSegment { file, salt, len: SEGMENT_HEADER_BYTES, allocated: SEGMENT_HEADER_BYTES });
        self.marked = synced;
        Ok(())
    }

    /// Writes the entries among the first `count` jobs.
    fn write_entries(&mut self, count: usize) -> Result<(), WriteError> {
        let (entries, checksums): (Vec<_>, Vec<_>) = self.jobs.iter().take(count).filter_map(Job::entry).unzip();
        let will_sync = self.will_sync();
        let Some(active) = self.active.as_mut().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let bytes: usize = entries.iter().map(|entry| frame_len(&entry.payload)).sum();
        if self.journal.directory.is_full() {
            // What the ballast gave back is for the checkpoint too, so none of it is set aside for later entries.
            active.reserve(active.len + bytes as u32, 0)?;
        } else if will_sync {
            // It makes syncs cheaper. Without them it would only have the writer wait behind what is being written back.
            active.reserve(active.len + bytes as u32, self.journal.options.segment_bytes)?;
        }

        let synced = self.journal.state.lock().synced;
        let header = |(entry, checksum): (&&StoredEntry, u32)| {
            FrameHeader::entry(entry, checksum, synced).encode(active.salt, entry.place.position - FRAME_HEADER_BYTES)
        };
        let headers: Vec<_> = entries.iter().zip(checksums).map(header).collect();
        let mut chunks = Vec::with_capacity(entries.iter().map(|entry| 1 + entry.payload.len()).sum());
        for (header, entry) in headers.iter().zip(&entries) {
            chunks.push(IoSlice::new(header));
            chunks.extend(entry.payload.iter().map(|chunk| IoSlice::new(chunk)));
        }
        active.append(&mut chunks, bytes as u32)?;
        self.marked = synced;

        let mut state = self.journal.state.lock();
        entries.iter().for_each(|entry| state.written.push(entry.id, frame_len(&entry.payload) as u32));
        state.queued_bytes -= bytes;
        state.written_bytes += bytes as u64;
        state.shrink_tail(self.journal.options.tail_bytes_max);
        if !state.unsynced_files.last().is_some_and(|last| Arc::ptr_eq(&last.file, &active.file)) {
            let file = active.file.clone();
            self.leave_unsynced(&mut state, Unsynced { file, draft: None });
        }
        Ok(())
    }

    fn leave_unsynced(&self, state: &mut State, unsynced: Unsynced) {
        state.unsynced_files.push(unsynced);
        if !self.will_sync() {
            self.journal.wake_timer.notify_one();
        }
    }

    fn will_sync(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job, Job::Report { sync: true, .. }))
    }

    /// Says on disk how far the journal is synced, so that recovery can tell damage there from a torn write.
    pub(crate) fn mark(&mut self) {
        self.marked = self.journal.state.lock().synced;
        if let (Some(active), Ok(())) = (&self.active, self.journal.directory.check()) {
            let mark = FrameHeader::mark(self.marked).encode(active.salt, active.len);
            if let Err(error) = active.file.write_at(&mark, active.len.into())
                && !error.is_shortage()
            {
                self.journal.directory.fail(error);
            }
        }
    }

    /// Writes what is left of a closed journal, and leaves it synced and marked.
    pub(crate) fn finish(&mut self) {
        let directory = self.journal.directory.clone();
        let wrote = self.step();
        let sealed = self.journal.sync().and_then(|()| {
            self.mark();
            let Some(active) = &mut self.active else { return Ok(()) };
            active.release_spare_space()?;
            directory.sync(&active.file)
        });
        if let Err(error) = wrote.and(sealed) {
            self.abandon(&directory.fail(error));
        }
    }

    fn abandon(&mut self, error: &WriteError) {
        self.jobs.extend(self.journal.take_jobs());
        self.jobs.drain(..).filter_map(Job::into_report).for_each(|(_, done)| done(Err(error.clone())));
    }
}

impl Drop for Writer {
    /// Nobody waits for ever on a writer that is gone, even by a panic in a callback.
    fn drop(&mut self) {
        self.journal.close();
        self.abandon(&WriteError::Closed);
    }
}

impl Job {
    fn entry(&self) -> Option<(&StoredEntry, u32)> {
        if let Self::Write { entry, checksum } = self { Some((entry, *checksum)) } else { None }
    }

    fn into_report(self) -> Option<(bool, Done)> {
        if let Self::Report { sync, done } = self { Some((sync, done)) } else { None }
    }
}
