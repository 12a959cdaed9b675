//! What can go wrong in opening, reading and writing. Every fault of the disk names its file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

/// Why a log cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The operating system refused.
    #[error("cannot use {}: {source}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },
    /// Data that had been synced is missing or has changed.
    #[error("{} is damaged: {detail}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        detail: String,
    },
    /// Another release wrote the file.
    #[error("{} has format version {found}, which this release cannot read", path.display())]
    Version {
        /// The file.
        path: PathBuf,
        /// The version in its header.
        found: u32,
    },
    /// Creating the log, or repairing its tail, failed.
    #[error(transparent)]
    Write(#[from] WriteError),
    /// An option is out of range.
    #[error("{0}")]
    Options(&'static str),
}

impl OpenError {
    /// Whether the files are at fault, and not the release, the options or a passing shortage.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Io { source, .. } => Errno::from_io_error(source) == Some(Errno::IO),
            _ => matches!(self, Self::Damaged { .. }),
        }
    }
}

impl From<ReadError> for OpenError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io { path, source } => Self::Io { path, source },
            ReadError::Damaged { path, detail } => Self::Damaged { path, detail },
        }
    }
}

/// Why a read failed. The log goes on.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The operating system refused.
    #[error("cannot read {}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },
    /// The bytes are not those that were written.
    #[error("{} is damaged: {detail}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        detail: String,
    },
}

impl ReadError {
    pub(crate) fn io(path: &Path, source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "the file is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "the file is cut short"),
            _ => Self::Io { path: path.to_owned(), source },
        }
    }

    /// Whether to read again would be of no use.
    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::Io { source, .. } => Errno::from_io_error(source) == Some(Errno::IO),
            Self::Damaged { .. } => true,
        }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.into() }
    }
}

/// Why a change was not made. [`Log::failure`](crate::Log::failure) tells whether the log goes on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// The operating system refused.
    #[error("cannot write {}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: Arc<io::Error>,
    },
    /// Nobody knows what reached the disk, so the log takes no more writes.
    #[error("cannot sync {}: {source}; the log takes no more writes", path.display())]
    Sync {
        /// The file or directory.
        path: PathBuf,
        /// What the operating system said.
        source: Arc<io::Error>,
    },
    /// The log is closed.
    #[error("the log is closed")]
    Closed,
    /// The call would break the journal's order, or lose what a checkpoint needs. Nothing has changed.
    #[error("{0}")]
    Refused(String),
}

impl WriteError {
    pub(crate) fn io(path: &Path, source: io::Error) -> Self {
        Self::Io { path: path.to_owned(), source: Arc::new(source) }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { source, .. } if is_disk_full(source))
    }

    /// Whether space or file descriptors ran out, which passes.
    pub(crate) fn is_shortage(&self) -> bool {
        let no_descriptor = |source| matches!(Errno::from_io_error(source), Some(Errno::MFILE | Errno::NFILE));
        self.is_disk_full() || matches!(self, Self::Io { source, .. } if no_descriptor(source))
    }
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
