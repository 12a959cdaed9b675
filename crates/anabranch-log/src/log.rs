//! The handle that callers hold, and the three threads behind it: the writer, the sync timer and the keeper.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::catalog::{Catalog, Patience, REMOVED};
use crate::directory::{Directory, Name, SHORTAGE_RETRY_DELAY};
use crate::envelope::{self, Magic};
use crate::journal::{self, Ids, Journal, Layout, Writer};
use crate::keeper::{Draft, Installation, Keeper, Mailbox, Manifest, Order, Store, Transfer};
use crate::{
    Allowance, Checkpoint, CompactError, Compacted, Disk, EntryId, Extent, Import, Located, NewEntry, OpenError,
    Options, PartitionKey, Pass, Place, ReadError, Span, StoredEntry, WriteError,
};

const VOTE_MAGIC: Magic = *b"ANABVOTE";
const KEEPER_THREAD: &str = "log-keeper";

/// One Raft group's journal, and the partitions whose batches lie in it. Clones are the same log.
///
/// Methods that wait for the disk say "Blocks"; the others take only a short lock. One thread at a time *applies*: it
/// calls [`record`](Self::record), [`trim`](Self::trim), [`truncate`](Self::truncate), [`remove`](Self::remove) and
/// [`checkpoint`](Self::checkpoint), for entries whose append is done. Dropping the last handle closes the log, which
/// blocks.
#[derive(Clone)]
pub struct Log(Arc<Inner>);

struct Inner {
    options: Options,
    directory: Arc<Directory>,
    journal: Arc<Journal>,
    catalog: Arc<Catalog>,
    mailbox: Arc<Mailbox>,
    vote: Mutex<Option<Bytes>>,
    /// Held while the vote is saved. Says whether the log is closed, after which its directory may be another's.
    voting_closed: Mutex<bool>,
    /// In the order in which they must end: the keeper's last checkpoint needs the writer's last entries.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Figures for metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The size of the segments, packs, indexes and state files, without preallocated space.
    pub disk_bytes: u64,
    /// The size of the batches that the last checkpoint holds.
    pub live_bytes: u64,
    /// How many files `disk_bytes` counts.
    pub files: u64,
    /// Sealed runs. Each takes about 64 bytes of memory.
    pub runs: u64,
    /// Appended, and not yet written.
    pub queued_bytes: u64,
    /// Entries in memory, those that are queued included.
    pub tail_bytes: u64,
    /// Written to the journal since the log was opened.
    pub written_bytes: u64,
    /// Syncs of the journal since the log was opened.
    pub syncs: u64,
    /// Checkpoints written since the log was opened.
    pub checkpoints: u64,
    /// Copied by the rewriter since the log was opened, with what compaction kept.
    pub rewritten_bytes: u64,
    /// Passed through compaction's filters since the log was opened.
    pub compacted_bytes: u64,
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.0.directory.path()).finish()
    }
}

pub(crate) fn read_vote(directory: &Directory) -> Result<Option<Bytes>, OpenError> {
    let sealed = directory.read_whole(Name::Vote)?;
    sealed.map(|sealed| envelope::unseal(VOTE_MAGIC, sealed, &directory.path_of(Name::Vote))).transpose()
}

/// Opening and closing.
impl Log {
    /// Opens the log in `dir`, or makes a new one. Blocks. The caller keeps other processes out of `dir`.
    ///
    /// Extents, trims and removals are as they were at the checkpoint that comes back; later entries must be applied again.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, options: Options) -> Result<(Self, Option<Checkpoint>), OpenError> {
        let (log, checkpoint, writer, keeper) = Self::open_without_threads(&*disk, dir, options)?;
        let journal = log.0.journal.clone();
        log.spawn("log-writer", move || writer.run())?;
        log.spawn("log-timer", move || journal.sync_periodically())?;
        log.spawn(KEEPER_THREAD, move || keeper.run())?;
        Ok((log, checkpoint))
    }

    pub(crate) fn open_without_threads(
        disk: &dyn Disk,
        dir: &Path,
        options: Options,
    ) -> Result<(Self, Option<Checkpoint>, Writer, Keeper), OpenError> {
        options.validate()?;
        let directory = Arc::new(Directory::open(disk, dir, &options)?);
        let names = directory.list()?;
        let manifest = Manifest::open(&directory, &names)?;
        let vote = read_vote(&directory)?;

        let layout = journal::recover(&directory, &names, manifest.journal.clone())?;
        let mut needed = manifest.names();
        needed.extend(layout.segments.iter().map(|segment| Name::Data(segment.file())));
        let (log, checkpoint, store) = Self::load(directory, options, manifest, vote, layout)?;
        log.0.directory.discard(names.into_iter().filter(|name| !needed.contains(name)));

        let writer = Writer::new(log.0.journal.clone());
        let keeper = Keeper::new(store, log.0.mailbox.clone(), log.0.options.clone());
        Ok((log, checkpoint, writer, keeper))
    }

    /// As [`Log::open`], but it changes no file: it passes over a torn tail, and takes no entry or vote. Blocks.
    ///
    /// Its entries can be applied, which changes only memory.
    pub fn open_to_read(disk: &dyn Disk, dir: &Path) -> Result<(Self, Option<Checkpoint>), OpenError> {
        let options = Options::default();
        let directory = Arc::new(Directory::open(disk, dir, &options)?);
        let names = directory.list()?;
        let manifest = Manifest::read(&directory, &names)?.unwrap_or_default();
        let vote = read_vote(&directory)?;
        let end = journal::find_end(&directory, &names, manifest.journal.clone())?;
        end.verify(&directory)?;
        let (log, checkpoint, _) = Self::load(directory, options, manifest, vote, end.layout)?;
        log.close()?;
        Ok((log, checkpoint))
    }

    fn load(
        directory: Arc<Directory>,
        options: Options,
        manifest: Manifest,
        vote: Option<Bytes>,
        layout: Layout,
    ) -> Result<(Self, Option<Checkpoint>, Store), OpenError> {
        let applied = manifest.applied.map(EntryId::from);
        let journal = Arc::new(Journal::new(directory.clone(), options.clone(), layout, applied));
        let catalog = Arc::new(Catalog::new(directory.clone(), &options));
        let (store, checkpoint) = Store::load(directory.clone(), journal.clone(), catalog.clone(), manifest)?;
        let mailbox = Arc::new(Mailbox::default());
        let (vote, voting_closed, threads) = (Mutex::new(vote), Mutex::new(false), Mutex::default());
        let inner = Inner { options, directory, journal, catalog, mailbox, vote, voting_closed, threads };
        Ok((Self(Arc::new(inner)), checkpoint, store))
    }

    fn spawn(&self, name: &str, run: impl FnOnce() + Send + 'static) -> Result<(), OpenError> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
        let thread = thread.map_err(|source| OpenError::Io { path: self.0.directory.path().to_owned(), source })?;
        self.0.threads.lock().push(thread);
        Ok(())
    }

    /// Finishes the appends and checkpoints that were asked for, syncs, and ends the threads. Blocks.
    ///
    /// Reads still work afterwards. With a checkpoint just before it, the next start has nothing to apply again.
    pub fn close(&self) -> Result<(), WriteError> {
        self.0.close()
    }

    /// Whether the disk has run out of space, and has not yet got it back. Appends wait meanwhile; they do not fail.
    pub fn is_full(&self) -> bool {
        self.0.directory.is_full() || self.0.journal.is_waiting_for_space()
    }

    /// The error that has ended all writing, if one has. Reads go on.
    pub fn failure(&self) -> Option<WriteError> {
        self.0.directory.check().err()
    }

    /// The first damage that a read has found, if one has. It names the file.
    pub fn damage(&self) -> Option<&str> {
        self.0.directory.damage()
    }

    /// Keeps a closed log from opening any more files, so that its directory can make way for a new log.
    pub fn disown(&self) {
        self.0.directory.disown();
    }

    /// Figures for metrics.
    pub fn usage(&self) -> Usage {
        let mut usage = self.0.mailbox.usage();
        self.0.journal.measure(&mut usage);
        usage
    }
}

impl Inner {
    fn close(&self) -> Result<(), WriteError> {
        *self.voting_closed.lock() = true;
        self.journal.close();
        let mut threads = self.threads.lock();
        // A callback that drops the last handle gets here on one of the threads, which cannot wait for itself.
        threads.retain(|thread| thread.thread().id() != thread::current().id());
        let keeper = threads.pop_if(|thread| thread.thread().name() == Some(KEEPER_THREAD));
        let mut panicked = threads.drain(..).filter_map(|thread| thread.join().err()).count() > 0;
        self.mailbox.close();
        panicked |= keeper.is_some_and(|keeper| keeper.join().is_err());
        if panicked { Err(self.directory.fail(WriteError::Closed)) } else { self.directory.check() }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _ = self.close(); // A failure is logged where it happens.
    }
}

/// The journal, for Raft.
impl Log {
    /// Queues `entries`, and returns where each payload will lie. The caller bounds what it has in flight.
    ///
    /// `done` runs on the writer's thread, in order, once the entries are written and, if any has `sync`, once they and
    /// all before them are durable. If this returns an error, nothing is queued and `done` is never called.
    pub fn append(
        &self,
        entries: Vec<NewEntry>,
        done: impl FnOnce(Result<(), WriteError>) + Send + 'static,
    ) -> Result<Vec<Place>, WriteError> {
        self.0.journal.append(entries, Box::new(done))
    }

    /// The size of the entries that wait for the writer's next write.
    pub fn waiting_bytes(&self) -> usize {
        self.0.journal.waiting_bytes()
    }

    /// The entries of `range` that exist, up to `bytes_max` of payload but at least one. Blocks.
    pub fn entries(&self, range: Range<u64>, bytes_max: usize) -> Result<Vec<StoredEntry>, ReadError> {
        self.0.directory.despite_deletions(|| self.0.journal.entries(range.clone(), bytes_max))
    }

    /// As [`Log::entries`], if they are in memory.
    pub fn recent_entries(&self, range: Range<u64>, bytes_max: usize) -> Option<Vec<StoredEntry>> {
        self.0.journal.recent_entries(range, bytes_max)
    }

    /// Lets the entries through `index` leave memory. They can no longer be truncated.
    pub fn applied(&self, index: u64) {
        self.0.journal.applied(index);
    }

    /// The last entry appended, even if it is purged.
    pub fn last_id(&self) -> Option<EntryId> {
        self.0.journal.ids(Ids::last)
    }

    /// The last entry purged. A restart may bring back entries whose segment had not yet been let go.
    pub fn purged_id(&self) -> Option<EntryId> {
        self.0.journal.ids(Ids::purged)
    }

    /// The id of the entry at `index`, unless it is purged or yet to come.
    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        self.0.journal.ids(|ids| ids.at(index))
    }

    /// The last entry of each term that has unpurged entries, in order.
    pub fn term_ends(&self) -> Vec<EntryId> {
        self.0.journal.ids(Ids::term_ends)
    }

    /// Drops the entries from `index` on, none of which may be applied. It is durable with the next synced append.
    pub fn truncate_from(&self, index: u64) -> Result<(), WriteError> {
        self.0.journal.truncate_from(index)
    }

    /// Gives up the entries through `id`, which a durable checkpoint must cover. Their batches stay.
    ///
    /// A segment is deleted or rewritten only once all its entries are purged.
    pub fn purge_through(&self, id: EntryId) -> Result<(), WriteError> {
        if self.checkpointed().is_none_or(|checkpointed| id.index > checkpointed.index) {
            return Err(WriteError::Refused(format!("cannot purge through {id:?}: no durable checkpoint covers it")));
        }
        self.0.journal.purge_through(id)?;
        self.0.mailbox.notify();
        Ok(())
    }

    /// The highest index from which the journal holds at least `bytes`, in whole segments. 0 if it holds fewer.
    pub fn index_keeping(&self, bytes: u64) -> u64 {
        self.0.journal.written(|layout| layout.start_keeping(bytes))
    }

    /// Replaces the vote, durably. Blocks, and on a full disk until there is room or the log is closed.
    pub fn save_vote(&self, vote: &[u8]) -> Result<(), WriteError> {
        loop {
            match self.try_save_vote(vote) {
                Err(error) if error.is_shortage() && self.failure().is_none() => {
                    if !self.0.directory.make_room(&error) {
                        thread::sleep(SHORTAGE_RETRY_DELAY);
                    }
                }
                result => return result,
            }
        }
    }

    pub(crate) fn try_save_vote(&self, vote: &[u8]) -> Result<(), WriteError> {
        let closed = self.0.voting_closed.lock();
        if *closed {
            return Err(WriteError::Closed);
        }
        self.0.directory.replace(Name::Vote, &envelope::seal(VOTE_MAGIC, vote))?;
        *self.0.vote.lock() = Some(Bytes::copy_from_slice(vote));
        Ok(())
    }

    /// The vote that was saved last.
    pub fn vote(&self) -> Option<Bytes> {
        self.0.vote.lock().clone()
    }
}

/// Applying entries.
impl Log {
    /// Makes batches readable. Each must lie in the entry that is being applied. Gaps between offsets are legal.
    ///
    /// # Panics
    ///
    /// If a batch starts at or below the last offset of its partition, or below zero.
    pub fn record(&self, extents: impl IntoIterator<Item = (PartitionKey, Extent)>) {
        let mut partitions = self.0.catalog.partitions.write();
        extents.into_iter().for_each(|(key, extent)| partitions.record(key, extent));
        let overflows = partitions.take_overflow(self.0.options.segment_extents_max);
        drop(partitions);
        if overflows {
            self.roll();
        }
    }

    /// Hides the batches that end below `start_offset`. Their space is freed once a checkpoint covers this.
    pub fn trim(&self, key: PartitionKey, start_offset: i64) {
        self.0.catalog.partitions.write().trim(key, start_offset);
    }

    /// Hides the batches that end at or after `offset`, so that others can be recorded from there on. An offset below the
    /// start leaves nothing, and moves the start back to 0. Their space is freed once a checkpoint covers this.
    ///
    /// What compaction has removed in favour of those batches does not come back.
    pub fn truncate(&self, key: PartitionKey, offset: i64) {
        self.0.catalog.partitions.write().truncate(key, offset);
    }

    /// Hides all of a partition, for good. Its space is freed once a checkpoint covers this.
    pub fn remove(&self, key: PartitionKey) {
        self.trim(key, REMOVED);
    }

    /// The size of the partition's batches. Deleted ones that share a run with live ones count until the next checkpoint.
    pub fn partition_bytes(&self, key: PartitionKey) -> u64 {
        self.0.catalog.partitions.read().bytes(key)
    }

    /// Whether to take a checkpoint before applying the entry at `next_entry`, because that leaves a segment behind.
    pub fn checkpoint_due(&self, next_entry: Place) -> bool {
        self.0.journal.checkpoint_due(next_entry)
    }

    /// Takes a checkpoint of all that is recorded, trimmed and removed so far, which must be exactly the entries through
    /// `applied`. `changes` are the caller's keys that changed since the last one; `None` deletes a key.
    ///
    /// The work is done in the background. `done` is always called: once the checkpoint is durable, which a full disk only
    /// delays, or with the reason why it never will be. If `applied` lies in the newest segment, that segment ends.
    pub fn checkpoint(
        &self,
        applied: EntryId,
        header: Bytes,
        changes: Vec<(Bytes, Option<Bytes>)>,
        done: impl FnOnce(Result<(), WriteError>) + Send + 'static,
    ) {
        if let Err(error) = self.0.journal.begin_checkpoint(applied) {
            return done(Err(error));
        }
        let partitions = self.0.catalog.partitions.write().take_changes();
        let draft = Draft { applied, header, state: changes.into_iter().collect(), partitions };
        self.0.mailbox.request_checkpoint(draft, Box::new(done));
    }

    /// The last entry that a durable checkpoint covers.
    pub fn checkpointed(&self) -> Option<EntryId> {
        self.0.mailbox.checkpointed()
    }

    /// Whether freeing space waits for a checkpoint that no new entry has made due. Ask about once a second.
    ///
    /// If so, take a checkpoint; or [`roll`](Self::roll) and append an entry, which makes one due.
    pub fn wants_roll(&self, now: Instant) -> bool {
        let trims_wait = self.0.catalog.partitions.write().awaits_checkpoint(now, self.0.options.reclaim_delay);
        trims_wait || self.0.journal.awaits_checkpoint()
    }

    /// Ends the newest segment, unless it is empty.
    pub fn roll(&self) {
        self.0.journal.roll();
    }
}

/// Finding batches. An unknown partition is empty, and a search that starts among trimmed offsets starts after them.
impl Log {
    /// The batch that holds or follows `from_offset` and those after it, as far as they start below `below_offset`. Blocks.
    ///
    /// The first comes whatever its size, the rest up to `bytes_max` in all. It may stop sooner, but never skips a batch.
    pub fn locate(
        &self,
        key: PartitionKey,
        from_offset: i64,
        below_offset: i64,
        bytes_max: usize,
    ) -> Result<Vec<Located>, ReadError> {
        self.0.catalog.locate(key, from_offset, below_offset, bytes_max, Patience::Wait)
    }

    /// As [`Log::locate`], unless that would have to wait for the disk or open a file.
    pub fn try_locate(
        &self,
        key: PartitionKey,
        from_offset: i64,
        below_offset: i64,
        bytes_max: usize,
    ) -> Option<Vec<Located>> {
        self.0.catalog.locate(key, from_offset, below_offset, bytes_max, Patience::CacheOnly).ok()
    }

    /// The first batch, from the one that holds `from_offset`, whose largest timestamp is at least `timestamp`. Blocks.
    pub fn first_at_or_after(
        &self,
        key: PartitionKey,
        timestamp: i64,
        from_offset: i64,
    ) -> Result<Option<Located>, ReadError> {
        self.0.catalog.first_at_or_after(key, timestamp, from_offset)
    }

    /// The first batch with the largest timestamp of all, from the one that holds `from_offset`. Blocks.
    pub fn with_max_timestamp(&self, key: PartitionKey, from_offset: i64) -> Result<Option<Located>, ReadError> {
        self.0.catalog.with_max_timestamp(key, from_offset)
    }

    /// The highest start that leaves at least `bytes` in the partition. `None` if it holds fewer, or nothing. Blocks.
    pub fn offset_keeping(&self, key: PartitionKey, bytes: u64) -> Result<Option<i64>, ReadError> {
        self.0.catalog.offset_keeping(key, bytes)
    }

    /// Measures the batches that end below `below_offset`. Blocks.
    pub fn span_below(&self, key: PartitionKey, below_offset: i64) -> Result<Span, ReadError> {
        self.0.catalog.span_below(key, below_offset)
    }
}

/// Compacting partitions.
impl Log {
    /// Takes `passes` further in the background, as far as `allowance` goes, and makes that durable in one step.
    ///
    /// `done` is always called, with the passes that have further to go. Call again only after that.
    pub fn compact(
        &self,
        passes: Vec<Pass>,
        allowance: Allowance,
        done: impl FnOnce(Result<Vec<Pass>, CompactError>) + Send + 'static,
    ) {
        self.0.mailbox.request_compaction(Order { passes, allowance, done: Box::new(done) });
    }

    /// How far the partition is compacted, and can be.
    pub fn compacted(&self, key: PartitionKey) -> Compacted {
        self.0.catalog.partitions.read().get(key).map(|partition| partition.compacted()).unwrap_or_default()
    }
}

/// Rebuilding one replica from another. Each `done` is always called.
impl Log {
    /// Reads the last durable checkpoint in the background.
    pub fn export(&self, done: impl FnOnce(Result<Option<Checkpoint>, OpenError>) + Send + 'static) {
        self.0.mailbox.request_transfer(Transfer::Export(Box::new(done)));
    }

    /// Begins to gather batches. They add to the checkpoint that comes back, whatever is applied after it.
    ///
    /// A partition that is truncated after that checkpoint, here or at the other replica, must be
    /// [replaced](Import::replace).
    ///
    /// There is one import at a time. The rewriter and compaction rest until it is installed or dropped.
    pub fn import(&self, done: impl FnOnce(Result<(Import, Option<Checkpoint>), OpenError>) + Send + 'static) {
        self.0.mailbox.request_transfer(Transfer::Import(Box::new(done)));
    }

    /// Makes `checkpoint`, which is ahead of all that is applied, this log's own, durably and in one step. A full disk
    /// only delays that. The partitions are then those of `starts`, with the batches of a [synced](Import::sync) import.
    ///
    /// The journal goes on after the checkpoint's entry, and keeps what follows only if it has that entry. It refuses
    /// changes until `done`, and the caller must not apply anything meanwhile.
    pub fn install(
        &self,
        import: Import,
        checkpoint: Checkpoint,
        starts: BTreeMap<PartitionKey, i64>,
        done: impl FnOnce(Result<(), WriteError>) + Send + 'static,
    ) {
        if !import.is_synced() {
            return done(Err(WriteError::Refused("cannot install an import that is not synced".into())));
        }
        if let Err(error) = self.0.journal.begin_install(checkpoint.applied) {
            return done(Err(error));
        }
        let installation = Installation { import, checkpoint, starts, done: Box::new(done) };
        self.0.mailbox.request_transfer(Transfer::Install(Box::new(installation)));
    }

    /// How many checkpoints have been installed, and partitions truncated, since the log was opened.
    pub fn edition(&self) -> u64 {
        self.0.catalog.partitions.read().edition
    }
}

#[cfg(test)]
impl Log {
    /// Does what the sync timer does.
    pub(crate) fn tick_timer(&self) -> Result<(), WriteError> {
        self.0.journal.sync()
    }
}
