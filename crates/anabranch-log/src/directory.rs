//! The files of one log: their names, the handles kept open, the ballast, and the failure that ends all writing.
//!
//! **Invariant:** once a sync has failed, [`Directory::check`] fails for good.

use std::fmt;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::error::is_disk_full;
use crate::{Disk, DiskDirectory, DiskFile, FileId, OpenError, Options, ReadError, WriteError};

/// How often a write that waits for space or for a file descriptor tries again.
pub(crate) const SHORTAGE_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The name of one of the log's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Name {
    Data(FileId),
    /// A segment until its first sync. Nothing in it was promised to anyone.
    Draft(FileId),
    Index(u64),
    State(u64),
    Manifest,
    Vote,
    Ballast,
}

impl Name {
    /// Reads a numbered file's name.
    fn parse(text: &str) -> Option<Self> {
        let (number, kind) = text.split_once('.')?;
        let number = number.parse().ok()?;
        let name = match kind {
            "segment" => Self::Data(FileId(number)),
            "segment.draft" => Self::Draft(FileId(number)),
            "pack" => Self::Data(FileId::pack(number)),
            "index" => Self::Index(number),
            "state" => Self::State(number),
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(file) if file.is_pack() => write!(f, "{:012}.pack", file.number()),
            Self::Data(file) => write!(f, "{:012}.segment", file.number()),
            Self::Draft(file) => write!(f, "{:012}.segment.draft", file.number()),
            Self::Index(number) => write!(f, "{number:012}.index"),
            Self::State(number) => write!(f, "{number:012}.state"),
            Self::Manifest => f.write_str("manifest"),
            Self::Vote => f.write_str("vote"),
            Self::Ballast => f.write_str("ballast"),
        }
    }
}

/// A handle on one of the log's files. It stays valid after the file is rewritten or deleted.
pub struct OpenFile {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    damage: Damage,
}

/// The first damage that a read has found in any file of the log.
type Damage = Arc<OnceLock<String>>;

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenFile").field(&self.path).finish()
    }
}

impl OpenFile {
    /// Where the file is, or was.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The operating system's file, for `sendfile`. A simulated disk has none.
    pub fn as_std(&self) -> Option<&std::fs::File> {
        self.file.as_std()
    }

    /// Fills all of `buffer` with the bytes from `position` on, unchecked. Blocks.
    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<(), ReadError> {
        self.file.read_at(buffer, position).map_err(|source| ReadError::io(&self.path, source))
    }

    pub(crate) fn note(&self, error: &ReadError) {
        if error.is_damage() {
            self.damage.get_or_init(|| error.to_string());
        }
    }

    pub(crate) fn try_read_at(&self, buffer: &mut [u8], position: u64) -> bool {
        self.file.try_read_at(buffer, position)
    }

    pub(crate) fn prefetch(&self, position: u64, len: u64) {
        self.file.prefetch(position, len);
    }

    pub(crate) fn read_bytes(&self, position: u64, len: usize) -> Result<Bytes, ReadError> {
        let mut buffer = vec![0; len];
        self.read_at(&mut buffer, position)?;
        Ok(buffer.into())
    }

    pub(crate) fn size(&self) -> Result<u64, ReadError> {
        self.file.size().map_err(|source| ReadError::io(&self.path, source))
    }

    pub(crate) fn write_at(&self, bytes: &[u8], position: u64) -> Result<(), WriteError> {
        self.write_chunks_at(&mut [IoSlice::new(bytes)], position)
    }

    pub(crate) fn write_chunks_at(&self, chunks: &mut [IoSlice<'_>], position: u64) -> Result<(), WriteError> {
        self.file.write_at(chunks, position).map_err(|source| WriteError::io(&self.path, source))
    }

    /// Grows the file from `from` bytes to `to`, or not at all.
    pub(crate) fn allocate(&self, from: u64, to: u64) -> Result<(), WriteError> {
        self.file.allocate(from, to).or_else(|source| {
            self.truncate(from)?; // A failed allocation may have taken all the space that was left.
            Err(WriteError::io(&self.path, source))
        })
    }

    pub(crate) fn truncate(&self, len: u64) -> Result<(), WriteError> {
        self.file.truncate(len).map_err(|source| WriteError::io(&self.path, source))
    }
}

pub(crate) struct Directory {
    disk: Box<dyn DiskDirectory>,
    path: PathBuf,
    open_files: Cache<Name, Arc<OpenFile>>,
    /// Rises before and after each deletion, so that a reader can tell that it raced with one.
    deletions: AtomicU64,
    failure: OnceLock<WriteError>,
    damage: Damage,
    /// Whether its path may have come to hold another log, whose files have the same names.
    disowned: AtomicBool,
    ballast_bytes: u64,
    ballast_held: Mutex<bool>,
    full: AtomicBool,
}

impl Directory {
    pub(crate) fn open(disk: &dyn Disk, path: &Path, options: &Options) -> Result<Self, OpenError> {
        let disk = disk.directory(path).map_err(|source| OpenError::Io { path: path.to_owned(), source })?;
        let ballast = disk.open(&Name::Ballast.to_string()).and_then(|file| file.size());
        let directory = Self {
            disk,
            path: path.to_owned(),
            open_files: Cache::new(options.open_files_max),
            deletions: AtomicU64::new(0),
            failure: OnceLock::new(),
            damage: Damage::default(),
            disowned: AtomicBool::new(false),
            ballast_bytes: options.ballast_bytes,
            ballast_held: Mutex::new(ballast.unwrap_or(0) == options.ballast_bytes),
            full: AtomicBool::new(false),
        };
        // A killed process may have left a rename that is visible but not durable, and we are about to act on it.
        directory.sync_names()?;
        Ok(directory)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn path_of(&self, name: Name) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// The numbered files that are there, in order.
    pub(crate) fn list(&self) -> Result<Vec<Name>, OpenError> {
        let names = self.disk.list().map_err(|source| OpenError::Io { path: self.path.clone(), source })?;
        let mut names: Vec<_> = names.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// A handle of the caller's own.
    pub(crate) fn open_file(&self, name: Name) -> Result<OpenFile, ReadError> {
        let path = self.path_of(name);
        let open = |name: Name| self.disk.open(&name.to_string());
        let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let file = open(name).or_else(|error| match name {
            // It may be a draft yet, and may cease to be one meanwhile.
            Name::Data(file) if is_absent(&error) && !file.is_pack() => {
                open(Name::Draft(file)).or_else(|error| if is_absent(&error) { open(name) } else { Err(error) })
            }
            _ => Err(error),
        });
        let file = file.map_err(|source| ReadError::io(&path, source))?;
        if self.disowned.load(SeqCst) {
            return Err(ReadError::io(&path, io::Error::other("the log was set aside")));
        }
        Ok(self.handle(file, path))
    }

    fn handle(&self, file: Box<dyn DiskFile>, path: PathBuf) -> OpenFile {
        OpenFile { file, path, damage: self.damage.clone() }
    }

    pub(crate) fn disown(&self) {
        self.disowned.store(true, SeqCst);
    }

    pub(crate) fn note_damage(&self, error: &dyn fmt::Display) {
        self.damage.get_or_init(|| error.to_string());
    }

    pub(crate) fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// Reads again if the error may only mean that a file was deleted after it was chosen. Notes any other damage.
    pub(crate) fn despite_deletions<T>(&self, read: impl Fn() -> Result<T, ReadError>) -> Result<T, ReadError> {
        loop {
            let deletions = self.deletions();
            match read() {
                Err(_) if self.deletions() != deletions => {}
                Err(error) if error.is_damage() => {
                    self.note_damage(&error);
                    return Err(error);
                }
                result => return result,
            }
        }
    }

    /// A handle that is kept open for the next reader.
    pub(crate) fn shared_file(&self, name: Name) -> Result<Arc<OpenFile>, ReadError> {
        if let Some(file) = self.cached_file(name) {
            return Ok(file);
        }
        let deletions = self.deletions();
        let file = Arc::new(self.open_file(name)?);
        self.share(name, file.clone());
        if self.deletions() != deletions {
            self.open_files.remove(&name); // It may be deleted by now, and a kept handle would hold on to its space.
        }
        Ok(file)
    }

    pub(crate) fn cached_file(&self, name: Name) -> Option<Arc<OpenFile>> {
        self.open_files.get(&name)
    }

    pub(crate) fn share(&self, name: Name, file: Arc<OpenFile>) {
        self.open_files.insert(name, file);
    }

    fn deletions(&self) -> u64 {
        self.deletions.load(SeqCst)
    }

    /// The whole of a small file, if it exists.
    pub(crate) fn read_whole(&self, name: Name) -> Result<Option<Bytes>, ReadError> {
        let path = self.path_of(name);
        let file = match self.disk.open(&name.to_string()) {
            Ok(file) => self.handle(file, path),
            Err(source) if source.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(source) => return Err(ReadError::io(&path, source)),
        };
        file.read_bytes(0, file.size()? as usize).map(Some)
    }

    /// Makes an empty file, in place of what a failed attempt may have left.
    pub(crate) fn create(&self, name: Name) -> Result<OpenFile, WriteError> {
        self.create_named(&name.to_string())
    }

    /// Makes the draft of a segment. Its handle has the path that the segment will have.
    pub(crate) fn create_draft(&self, file: FileId) -> Result<OpenFile, WriteError> {
        Ok(OpenFile { path: self.path_of(Name::Data(file)), ..self.create(Name::Draft(file))? })
    }

    /// Gives a draft that is synced its name as a segment, durably.
    pub(crate) fn name_draft(&self, file: FileId) -> Result<(), WriteError> {
        let (draft, name) = (Name::Draft(file), Name::Data(file));
        let rename = || {
            let renamed = self.disk.rename(&draft.to_string(), &name.to_string());
            renamed.map_err(|source| WriteError::io(&self.path_of(draft), source))
        };
        let renamed = rename().or_else(|error| if self.make_room(&error) { rename() } else { Err(error) });
        renamed.map_err(|error| self.fail(error)).and_then(|()| self.sync_names())
    }

    fn create_named(&self, name: &str) -> Result<OpenFile, WriteError> {
        let path = self.path.join(name);
        let file = self.disk.create(name).or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => self.disk.remove(name).and_then(|()| self.disk.create(name)),
            _ => Err(error),
        });
        Ok(self.handle(file.map_err(|source| WriteError::io(&path, source))?, path))
    }

    /// Replaces a small file, durably and in one step. Unless the log has failed, an error leaves the old one.
    pub(crate) fn replace(&self, name: Name, contents: &[u8]) -> Result<(), WriteError> {
        self.check()?;
        let draft = format!("{name}.draft");
        let file = self.create_named(&draft)?;
        file.write_at(contents, 0)?;
        self.sync_draft(&file)?;
        match self.disk.rename(&draft, &name.to_string()) {
            Ok(()) => self.sync_names(),
            Err(source) if is_disk_full(&source) => Err(WriteError::io(&file.path, source)),
            Err(source) => Err(self.fail(WriteError::io(&file.path, source))), // It may have happened all the same.
        }
    }

    pub(crate) fn delete(&self, name: Name) -> Result<(), WriteError> {
        self.deletions.fetch_add(1, SeqCst);
        let result = self.disk.remove(&name.to_string());
        self.deletions.fetch_add(1, SeqCst);
        self.open_files.remove(&name);
        match result {
            Err(source) if source.kind() != io::ErrorKind::NotFound => Err(WriteError::io(&self.path_of(name), source)),
            _ => Ok(()),
        }
    }

    /// Deletes files that nothing refers to. What will not go now goes at the next start.
    pub(crate) fn discard(&self, names: impl IntoIterator<Item = Name>) {
        for error in names.into_iter().filter_map(|name| self.delete(name).err()) {
            tracing::warn!(%error, "cannot delete a file that is no longer needed");
        }
    }

    pub(crate) fn sync(&self, file: &OpenFile) -> Result<(), WriteError> {
        file.file.sync().map_err(|source| self.fail_sync(&file.path, source))
    }

    /// Syncs a file that is thrown away on an error, so that running out of space here need not be final.
    pub(crate) fn sync_draft(&self, file: &OpenFile) -> Result<(), WriteError> {
        file.file.sync().map_err(|source| match is_disk_full(&source) {
            true => WriteError::io(&file.path, source),
            false => self.fail_sync(&file.path, source),
        })
    }

    pub(crate) fn sync_names(&self) -> Result<(), WriteError> {
        self.disk.sync().map_err(|source| self.fail_sync(&self.path, source))
    }

    fn fail_sync(&self, path: &Path, source: io::Error) -> WriteError {
        self.fail(WriteError::Sync { path: path.to_owned(), source: Arc::new(source) })
    }

    /// Ends all writing, and gives the first reason for that.
    pub(crate) fn fail(&self, error: WriteError) -> WriteError {
        let first = self.failure.get_or_init(|| {
            tracing::error!(%error, "the log has failed");
            error
        });
        first.clone()
    }

    pub(crate) fn check(&self) -> Result<(), WriteError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full.load(SeqCst)
    }

    /// Gives up the ballast if `error` says that the disk is full, and says whether that made room.
    pub(crate) fn make_room(&self, error: &WriteError) -> bool {
        if !error.is_disk_full() {
            return false;
        }
        let mut held = self.ballast_held.lock();
        if !self.full.swap(true, SeqCst) {
            tracing::warn!(%error, "the disk is full");
        }
        self.discard([Name::Ballast]);
        std::mem::take(&mut *held) && self.ballast_bytes > 0
    }

    /// Takes the ballast back once there is room for it twice over: with less, the disk would be full again at once.
    pub(crate) fn restore_ballast(&self) {
        let mut held = self.ballast_held.lock();
        if *held {
            return;
        }
        let result = match self.ballast_bytes {
            0 => self.delete(Name::Ballast),
            bytes => self
                .create(Name::Ballast)
                .and_then(|file| file.allocate(0, 2 * bytes).and_then(|()| file.truncate(bytes))),
        };
        *held = result.is_ok();
        self.full.store(result.is_err_and(|error| error.is_disk_full()), SeqCst);
    }
}
