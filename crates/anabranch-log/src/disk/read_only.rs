//! The operating system's file system, for one who must leave it as it is.
//!
//! **Invariant:** it opens nothing for writing.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Disk, DiskDirectory, DiskFile};

/// The operating system's file system, on which every change fails. It makes no missing directory either.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOnlyDisk;

impl Disk for ReadOnlyDisk {
    fn directory(&self, path: &Path) -> io::Result<Box<dyn DiskDirectory>> {
        Ok(Box::new(ReadOnlyDirectory(path.to_owned())))
    }
}

fn refuse<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

struct ReadOnlyDirectory(PathBuf);

impl DiskDirectory for ReadOnlyDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, _name: &str) -> io::Result<Box<dyn DiskFile>> {
        refuse()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(ReadOnlyFile(File::open(self.0.join(name))?)))
    }

    fn rename(&self, _from: &str, _to: &str) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _name: &str) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct ReadOnlyFile(File);

impl DiskFile for ReadOnlyFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    fn try_read_at(&self, _buffer: &mut [u8], _position: u64) -> bool {
        false
    }

    fn write_at(&self, _chunks: &mut [IoSlice<'_>], _position: u64) -> io::Result<()> {
        refuse()
    }

    fn allocate(&self, _from: u64, _to: u64) -> io::Result<()> {
        refuse()
    }

    fn truncate(&self, _len: u64) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn as_std(&self) -> Option<&File> {
        Some(&self.0)
    }
}
