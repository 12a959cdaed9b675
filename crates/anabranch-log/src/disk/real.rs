//! The operating system's file system.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Disk, DiskDirectory, DiskFile};

/// `IOV_MAX` on Linux and macOS.
const CHUNKS_PER_WRITE_MAX: usize = 1024;

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn directory(&self, path: &Path) -> io::Result<Box<dyn DiskDirectory>> {
        let path = std::path::absolute(path)?;
        create_durably(&path)?;
        Ok(Box::new(RealDirectory { handle: File::open(&path)?, path }))
    }
}

fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    fs::create_dir_all(path)?;
    File::open(parent)?.sync_all()
}

struct RealDirectory {
    path: PathBuf,
    /// Held open, so that a sync cannot fail for want of a file descriptor.
    handle: File,
}

impl DiskDirectory for RealDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(File::create_new(self.path.join(name))?)))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(File::options().read(true).write(true).open(self.path.join(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

struct RealFile(File);

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    #[cfg(target_os = "linux")]
    fn try_read_at(&self, buffer: &mut [u8], position: u64) -> bool {
        let (len, flags) = (buffer.len(), rustix::io::ReadWriteFlags::NOWAIT);
        rustix::io::preadv2(&self.0, &mut [io::IoSliceMut::new(buffer)], position, flags) == Ok(len)
    }

    #[cfg(not(target_os = "linux"))]
    fn try_read_at(&self, _buffer: &mut [u8], _position: u64) -> bool {
        false
    }

    fn write_at(&self, mut chunks: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut chunks, 0); // Drops empty chunks, so that writing nothing is an error.
        while !chunks.is_empty() {
            match rustix::io::pwritev(&self.0, &chunks[..chunks.len().min(CHUNKS_PER_WRITE_MAX)], position) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut chunks, written);
                    position += written as u64;
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.0, FallocateFlags::empty(), from, to - from)) {
            Err(errno) if [Errno::OPNOTSUPP, Errno::NOTSUP, Errno::NOSYS].contains(&errno) => self.0.set_len(to),
            result => Ok(result?),
        }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn as_std(&self) -> Option<&File> {
        Some(&self.0)
    }
}
