//! A log without threads on a simulated disk, used as a broker would use it, beside the model.
//!
//! Every restart checks the log's promises: the journal is one that existed since the last sync that was reported, and the
//! checkpoint is one that was asked for since the last that was reported.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

use super::model::{Batch, Command, Fetched, Model, Partition};
use super::sieve::Sieves;
use crate::journal::Writer;
use crate::keeper::{Keeper, Progress};
use crate::{
    Checkpoint, Disk, EntryId, FileId, Import, Located, Log, NewEntry, OpenError, Options, PartitionKey, Place,
    ReadError, SimulatedDisk, StoredEntry, WriteError,
};

pub(super) const DIR: &str = "/log";

pub(super) fn small_options() -> Options {
    Options {
        segment_bytes: 4096,
        index_cache_bytes: 16 << 10,
        open_files_max: 4,
        ballast_bytes: 0,
        reclaim_delay: Duration::from_secs(5),
        deleted_age_max: Duration::from_secs(100),
        scatter_age_min: Duration::from_secs(20),
        ..Options::default()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) id: EntryId,
    previous: Option<EntryId>,
    command: Command,
    pub(super) place: Place,
}

/// What the callbacks have been told.
#[derive(Default)]
pub(super) struct Reports {
    /// Positions in [`Rig::ends`].
    written: usize,
    durable: usize,
    pub(super) checkpoint: Option<EntryId>,
    pub(super) outstanding: usize,
    pub(super) errors: Vec<WriteError>,
}

pub(super) struct Rig {
    pub(super) disk: SimulatedDisk,
    pub(super) options: Options,
    pub(super) log: Log,
    pub(super) writer: Writer,
    pub(super) keeper: Keeper,
    pub(super) now_ms: u64,
    pub(super) model: Model,
    pub(super) sieves: Sieves,
    pub(super) journal: Vec<Entry>,
    pub(super) applied: usize,
    pub(super) reports: Arc<Mutex<Reports>>,
    /// How many entries the last restart had to apply again.
    pub(super) replayable: usize,
    term: u64,
    every_entry: BTreeMap<EntryId, Entry>,
    /// The journal's last entry after each append and truncation since the last restart.
    ends: Vec<Option<EntryId>>,
    /// For each entry, the position in `ends` of its append.
    appended_at: Vec<usize>,
    changes: Vec<(Bytes, Option<Bytes>)>,
    checkpoints: Vec<Option<EntryId>>,
}

fn header_of(applied: EntryId) -> Bytes {
    format!("{applied:?}").into()
}

impl Rig {
    pub(super) fn new(seed: u64, options: Options) -> Self {
        let disk = SimulatedDisk::new(seed);
        let (log, _, writer, keeper) = Log::open_without_threads(&disk, Path::new(DIR), options.clone()).unwrap();
        Self {
            disk,
            options,
            log,
            writer,
            keeper,
            now_ms: 1_000_000,
            model: Model::default(),
            sieves: Sieves::default(),
            journal: Vec::new(),
            applied: 0,
            reports: Arc::default(),
            replayable: 0,
            term: 1,
            every_entry: BTreeMap::new(),
            ends: vec![None],
            appended_at: Vec::new(),
            changes: Vec::new(),
            checkpoints: vec![None],
        }
    }

    pub(super) fn append(&mut self, commands: Vec<Command>, sync: bool) -> Result<(), WriteError> {
        let id = |n| EntryId { term: self.term, index: (self.journal.len() + n) as u64 };
        let new =
            commands.iter().enumerate().map(|(n, command)| NewEntry { id: id(n), payload: command.payload(), sync });
        let new: Vec<_> = new.collect();
        let (reports, end) = (self.reports.clone(), self.ends.len() - 1 + commands.len());
        let places = self.log.append(new.clone(), move |result| {
            let mut reports = reports.lock();
            reports.outstanding -= 1;
            if let Err(error) = result {
                return reports.errors.push(error);
            }
            assert!(end > reports.written, "appends are reported out of order");
            reports.written = end;
            reports.durable = if sync { end } else { reports.durable };
        })?;
        self.reports.lock().outstanding += 1;
        for ((NewEntry { id, .. }, command), place) in new.into_iter().zip(commands).zip(places) {
            let entry = Entry { id, previous: self.journal.last().map(|last| last.id), command, place };
            self.every_entry.insert(id, entry.clone());
            self.journal.push(entry);
            self.appended_at.push(self.ends.len());
            self.ends.push(Some(id));
        }
        Ok(())
    }

    pub(super) fn truncate_from(&mut self, index: usize) -> Result<(), WriteError> {
        self.log.truncate_from(index as u64)?;
        self.journal.truncate(index);
        self.appended_at.truncate(index);
        self.ends.push(self.journal.last().map(|last| last.id));
        self.term += 1;
        Ok(())
    }

    pub(super) fn tick_timer(&mut self) {
        if self.log.tick_timer().is_ok() {
            let mut reports = self.reports.lock();
            reports.durable = reports.written;
        }
    }

    /// Applies up to `count` of the entries whose append is done.
    pub(super) fn apply(&mut self, count: usize) {
        let written = self.reports.lock().written;
        let done = self.appended_at.partition_point(|&at| at <= written);
        for index in self.applied..done.min(self.applied.saturating_add(count)) {
            let Entry { id, command, place, .. } = self.journal[index].clone();
            if self.log.checkpoint_due(place) {
                self.checkpoint();
            }
            self.log.record(self.model.apply(&command, id.term, place));
            match command {
                Command::Produce(_) => {}
                Command::Trim(key, start) => self.log.trim(key, start),
                Command::Truncate(key, offset) => self.log.truncate(key, offset),
                Command::Remove(key) => self.log.remove(key),
                Command::Set(key, value) => self.changes.push((key, value)),
            }
            self.log.applied(id.index);
            self.applied += 1;
        }
    }

    pub(super) fn checkpoint(&mut self) {
        let Some(applied) = self.journal[..self.applied].last().map(|last| last.id) else { return };
        let reports = self.reports.clone();
        reports.lock().outstanding += 1;
        self.checkpoints.push(Some(applied));
        self.log.checkpoint(applied, header_of(applied), std::mem::take(&mut self.changes), move |result| {
            let mut reports = reports.lock();
            reports.outstanding -= 1;
            match result {
                Ok(()) => reports.checkpoint = Some(applied),
                Err(error) => reports.errors.push(error),
            }
        });
    }

    pub(super) fn purge(&mut self) {
        let checkpoint = self.reports.lock().checkpoint;
        if let Some(Err(error)) = checkpoint.map(|id| self.log.purge_through(id)) {
            assert!(self.log.failure().is_some(), "{error}");
        }
    }

    /// Appends, syncs and applies one command.
    pub(super) fn run(&mut self, command: Command) {
        self.append(vec![command], true).unwrap();
        self.writer.step().unwrap();
        self.apply(usize::MAX);
    }

    pub(super) fn produce(&mut self, key: u64, body: &[u8]) {
        self.run(Command::Produce(vec![Batch::new(key, body)]));
    }

    pub(super) fn step_keeper(&mut self) -> Progress {
        let was_compacting = self.sieves.0.lock().is_busy;
        let progress = self.keeper.step(self.now_ms);
        if was_compacting && !self.sieves.0.lock().is_busy {
            self.sieves.amend(&mut self.model);
        }
        progress
    }

    /// Lets the writer and the keeper work until they can do no more, purging what is checkpointed.
    pub(super) fn settle(&mut self) {
        for _ in 0..2 {
            let _ = self.writer.step();
            let mut steps = 0..10_000;
            while self.step_keeper() == Progress::More {
                steps.next().expect("the keeper never rests");
            }
            self.purge();
        }
    }

    pub(super) fn wait(&mut self, duration: Duration) {
        self.now_ms += duration.as_millis() as u64;
        self.settle();
    }

    /// What the first `entries` of the journal give.
    pub(super) fn model_after(&self, entries: usize) -> Model {
        let mut model = Model::default();
        for entry in &self.journal[..entries] {
            model.apply(&entry.command, entry.id.term, entry.place);
        }
        self.sieves.amend(&mut model);
        model
    }

    /// Goes on as another replica has: after the first `shared` entries, with `commands` that never reach the log.
    pub(super) fn diverge(&mut self, shared: usize, commands: Vec<Command>) {
        self.journal.truncate(shared);
        self.term += 1;
        for command in commands {
            let id = EntryId { term: self.term, index: self.journal.len() as u64 };
            let place = Place { file: FileId(0), position: 0 };
            let entry = Entry { id, previous: self.journal.last().map(|last| last.id), command, place };
            self.every_entry.insert(id, entry.clone());
            self.journal.push(entry);
        }
    }

    /// Installs a checkpoint of the first `entries`. Unless it says that this succeeded, the rig must restart.
    pub(super) fn install(&mut self, import: Import, entries: usize) -> bool {
        let (model, applied) = (self.model_after(entries), self.journal[entries - 1].id);
        let checkpoint = Checkpoint { applied, header: header_of(applied), state: model.state.clone() };
        let starts = model.partitions.iter().filter(|(_, it)| !it.removed).map(|(&key, it)| (key, it.start)).collect();
        self.checkpoints.push(Some(applied));
        self.ends.push(self.journal.last().map(|last| last.id));
        let (done, result) = mpsc::channel();
        self.log.install(import, checkpoint, starts, move |result| drop(done.send(result)));
        self.step_keeper();
        let _ = self.writer.step();
        self.step_keeper();
        let Ok(Ok(())) = result.try_recv() else { return false };

        (self.model, self.applied, self.changes) = (model, entries, Vec::new());
        self.appended_at = vec![0; self.journal.len()];
        let (reports, end) = (&mut *self.reports.lock(), self.ends.len() - 1);
        (reports.written, reports.durable, reports.checkpoint) = (end, end, Some(applied));
        true
    }

    /// Stops as [`Log::close`] does.
    pub(super) fn close(&mut self) {
        self.writer.finish();
        self.keeper.finish(self.now_ms);
        if self.log.failure().is_none() {
            self.reports.lock().durable = self.ends.len() - 1;
        }
    }

    /// Opens the log anew, after the caller has killed the process or cut the power.
    pub(super) fn reopen(&mut self) -> Result<(), OpenError> {
        let (log, checkpoint, writer, keeper) =
            Log::open_without_threads(&self.disk, Path::new(DIR), self.options.clone())?;
        (self.log, self.writer, self.keeper) = (log, writer, keeper);
        let applied = checkpoint.as_ref().map(|checkpoint| checkpoint.applied);
        let reports =
            std::mem::replace(&mut *self.reports.lock(), Reports { checkpoint: applied, ..Default::default() });
        assert_eq!(reports.outstanding, 0, "a callback was never called");

        let (last, allowed) = (self.log.last_id(), &self.ends[reports.durable..]);
        assert!(allowed.contains(&last), "the journal ends at {last:?}, and should at one of {allowed:?}");
        let newest_first = std::iter::successors(last, |id| self.every_entry[id].previous);
        self.journal = newest_first.map(|id| self.every_entry[&id].clone()).collect();
        self.journal.reverse();

        assert!(self.checkpoints.contains(&applied) && applied >= reports.checkpoint, "checkpoint at {applied:?}");
        self.applied = applied.map_or(0, |id| id.index as usize + 1);
        assert_eq!(self.journal[..self.applied].last().map(|entry| entry.id), applied);
        self.model = Model::default();
        for entry in &self.journal[..self.applied] {
            self.model.apply(&entry.command, entry.id.term, entry.place);
        }
        if let Some(checkpoint) = checkpoint {
            assert_eq!((checkpoint.header, &checkpoint.state), (header_of(checkpoint.applied), &self.model.state));
        }
        self.sieves.amend(&mut self.model);
        let differs = |(&key, partition): (_, &Partition)| self.fetch_all(key).is_ok_and(|all| all != partition.live);
        self.sieves.restart(self.sieves.has_doubts() && self.model.partitions.iter().any(differs));
        self.sieves.amend(&mut self.model);
        self.replayable = self.journal.len() - self.applied;
        (self.ends, self.appended_at) = (vec![last], vec![0; self.journal.len()]);
        (self.checkpoints, self.changes) = (vec![applied], Vec::new());
        self.term += 1;
        Ok(())
    }

    pub(super) fn lose_power_and_reopen(&mut self) {
        self.disk.lose_power();
        self.reopen().unwrap();
        self.verify().unwrap();
    }

    /// Compares every entry and every batch with the model.
    pub(super) fn verify(&self) -> Result<(), ReadError> {
        self.verify_entries(0, self.journal.len(), usize::MAX)?;
        for (&key, partition) in &self.model.partitions {
            assert_eq!(self.fetch_all(key)?, partition.live, "{key:?}");
        }
        Ok(())
    }

    pub(super) fn verify_entries(&self, from: usize, to: usize, bytes_max: usize) -> Result<(), ReadError> {
        let start = self.log.purged_id().map_or(0, |id| id.index as usize + 1);
        let (mut expected, mut bytes) = (Vec::new(), 0);
        for entry in self.journal.iter().take(to).skip(from.max(start)) {
            let payload = entry.command.payload().concat();
            bytes += payload.len();
            if bytes > bytes_max && !expected.is_empty() {
                break;
            }
            assert_eq!(self.log.id_at(entry.id.index), Some(entry.id));
            expected.push((entry.id, entry.place, payload));
        }
        let flat = |entries: Vec<StoredEntry>| -> Vec<_> {
            entries.into_iter().map(|entry| (entry.id, entry.place, entry.payload.concat())).collect()
        };
        let range = from as u64..to as u64;
        assert_eq!(flat(self.log.entries(range.clone(), bytes_max)?), expected);
        assert!(self.log.recent_entries(range, bytes_max).is_none_or(|recent| flat(recent) == expected));
        assert_eq!(self.log.last_id(), self.journal.last().map(|last| last.id));
        Ok(())
    }

    pub(super) fn fetch_all(&self, key: PartitionKey) -> Result<Vec<Fetched>, ReadError> {
        let mut all: Vec<Fetched> = Vec::new();
        loop {
            let next = all.last().map_or(0, |last| last.extent.last_offset() + 1);
            match fetch(&self.log.locate(key, next, i64::MAX, usize::MAX)?)? {
                more if more.is_empty() => return Ok(all),
                more => all.extend(more),
            }
        }
    }

    /// The files whose names end in `suffix`.
    pub(super) fn files(&self, suffix: &str) -> Vec<PathBuf> {
        self.disk.files().into_keys().filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
    }

    pub(super) fn contents(&self, path: &Path) -> Vec<u8> {
        let file = self.disk.directory(Path::new(DIR)).unwrap().open(name_of(path)).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Whether `needle` is anywhere on the disk.
    pub(super) fn disk_holds(&self, needle: &[u8]) -> bool {
        self.files("").iter().any(|path| self.contents(path).windows(needle.len()).any(|bytes| bytes == needle))
    }
}

pub(super) fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

pub(super) fn fetch(located: &[Located]) -> Result<Vec<Fetched>, ReadError> {
    let mut bytes = BytesMut::new();
    crate::read(located, &mut bytes)?;
    let split = |batch: &Located| Fetched::new(batch.extent, bytes.split_to(batch.extent.len as usize).freeze());
    let fetched = located.iter().map(split).collect();
    assert!(bytes.is_empty(), "more was read than the batches");
    Ok(fetched)
}
