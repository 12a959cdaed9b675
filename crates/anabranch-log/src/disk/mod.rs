//! All that the log asks of a file system.
//!
//! Nothing is durable until it is synced: a file's bytes by [`DiskFile::sync`], its name by [`DiskDirectory::sync`].

mod read_only;
mod real;
mod simulated;

use std::io::{self, IoSlice};
use std::path::Path;

pub use read_only::ReadOnlyDisk;
pub use real::RealDisk;
pub use simulated::SimulatedDisk;

/// A file system.
pub trait Disk: Send + Sync {
    /// Opens a directory, first making it and its parents, durably, if they are missing.
    fn directory(&self, path: &Path) -> io::Result<Box<dyn DiskDirectory>>;
}

/// An open directory.
pub trait DiskDirectory: Send + Sync {
    /// The names in the directory, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes a new, empty file. The name must be free.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file to read and write.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file, replacing `to` in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a name. Handles on the file stay valid.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes every earlier create, rename and remove durable.
    fn sync(&self) -> io::Result<()>;
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Fills all of `buffer` if that takes no waiting for the disk, and says whether it did.
    fn try_read_at(&self, buffer: &mut [u8], position: u64) -> bool;
    /// Starts to bring these bytes into the page cache, if the system takes such hints.
    fn prefetch(&self, _position: u64, _len: u64) {}
    /// Writes all of `chunks`, end to end. It may use `chunks` up in doing so.
    fn write_at(&self, chunks: &mut [IoSlice<'_>], position: u64) -> io::Result<()>;
    /// Grows the file from `from` bytes to `to` with zeros, reserving the space if the file system can.
    fn allocate(&self, from: u64, to: u64) -> io::Result<()>;
    /// Cuts the file to `len` bytes.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Makes the bytes and the length durable.
    fn sync(&self) -> io::Result<()>;
    /// The operating system's file, if there is one.
    fn as_std(&self) -> Option<&std::fs::File>;
}
