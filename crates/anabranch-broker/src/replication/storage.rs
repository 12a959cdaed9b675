//! Gives openraft a [`Log`] as its storage.
//!
//! **Invariant:** `written` names an entry only once it, and all before it, can be read from the log's files.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch_log::{EntryId, Log};
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{LogState, RaftLogReader};
use tokio::sync::watch;

use super::format;
use super::repair::Marks;
use super::types::{Entry, LogId, Types, entry_id, log_id};
use crate::blocking;

/// How much of the log is in memory at once while it is replayed.
const READ_BYTES_MAX: usize = 8 << 20;
/// How much of it goes to a follower in one append.
const APPEND_BYTES_MAX: usize = 2 << 20;
const UNREADABLE_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Storage {
    log: Log,
    written: watch::Sender<Option<EntryId>>,
    marks: Marks,
    /// One past the last entry that a follower needed, and that could not be read.
    pub(super) unreadable_end: Arc<AtomicU64>,
}

impl Storage {
    pub(super) fn new(log: Log, marks: Marks) -> Self {
        Self { written: watch::Sender::new(log.last_id()), log, marks, unreadable_end: Arc::default() }
    }

    pub(super) fn written(&self) -> watch::Receiver<Option<EntryId>> {
        self.written.subscribe()
    }

    async fn read(&self, range: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let stored = match self.log.recent_entries(range.clone(), bytes_max) {
            Some(stored) => stored,
            None => {
                let log = self.log.clone();
                blocking::run(move || log.entries(range, bytes_max)).await.map_err(io::Error::other)?
            }
        };
        stored.into_iter().map(|entry| format::decode_entry(entry).map_err(io::Error::other)).collect()
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last + 1,
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        match self.read(start..end, APPEND_BYTES_MAX).await {
            // An error would stop the group. Raft waits instead, until this is purged and the follower gets a snapshot.
            Err(_) if self.log.damage().is_some() => {
                self.unreadable_end.fetch_max(start + 1, Ordering::Relaxed);
                tokio::time::sleep(UNREADABLE_RETRY_DELAY).await;
                Ok(Vec::new())
            }
            entries => entries,
        }
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (this, Range { start, end }) = (&*self, half_open(range));
        let pages = stream::try_unfold(start, move |next| async move {
            if next >= end {
                return Ok(None);
            }
            let page = this.read(next..end, READ_BYTES_MAX).await?;
            let last = page.last().ok_or_else(|| io::Error::other(format!("the log lacks entry {next}")))?.id.index;
            Ok::<_, io::Error>(Some((stream::iter(page.into_iter().map(Ok)), last + 1)))
        });
        pages.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.log.vote().map(format::decode_vote).transpose().map_err(io::Error::other)
    }

    /// Where each term ends, which the log knows without reading.
    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let ends = self.log.term_ends().into_iter().map(log_id);
        Ok(ends
            .filter(|id| range.start() <= id && id.leader_id < range.end().leader_id)
            .chain([*range.end()])
            .collect())
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.log.purged_id().map(log_id),
            last_log_id: self.log.last_id().map(log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let (log, vote) = (self.log.clone(), format::encode_vote(vote));
        blocking::run(move || log.save_vote(&vote)).await.map_err(io::Error::other)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().map(format::encode_entry).collect();
        if entries.iter().any(|entry| !entry.sync) {
            self.marks.begin_caching().await?;
        }
        let (last, written) = (entries.last().map(|entry| entry.id), self.written.clone());
        let done = move |result: Result<(), _>| {
            if result.is_ok() && last.is_some() {
                written.send_replace(last);
            }
            flushed.io_completed(result.map_err(io::Error::other));
        };
        self.log.append(entries, done).map(drop).map_err(io::Error::other)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        // An earlier append that finished later would claim entries that are gone.
        let (finished, wait) = tokio::sync::oneshot::channel();
        self.log.append(Vec::new(), move |result| drop(finished.send(result))).map_err(io::Error::other)?;
        wait.await.map_err(io::Error::other)?.map_err(io::Error::other)?;

        self.log.truncate_from(last.map_or(0, |id| id.index + 1)).map_err(io::Error::other)?;
        self.written.send_replace(last.as_ref().map(entry_id));
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.log.purge_through(entry_id(&through)).map_err(io::Error::other)
    }
}
