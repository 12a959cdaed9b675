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
/// Linux sizes the page cache's folios by the write. It clears each before it copies, so they should fit a core's cache,
/// and a virtual machine may have to fetch a huge one from its host.
const BYTES_PER_WRITE_MAX: usize = 256 << 10;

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

    #[cfg(target_os = "linux")]
    fn prefetch(&self, position: u64, len: u64) {
        // The read that follows reports any error.
        let _ = rustix::fs::fadvise(&self.0, position, std::num::NonZero::new(len), rustix::fs::Advice::WillNeed);
    }

    fn write_at(&self, mut chunks: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut chunks, 0); // Drops empty chunks, so that writing nothing is an error.
        while !chunks.is_empty() {
            let mut bytes = 0;
            let fitting = chunks.iter().take(CHUNKS_PER_WRITE_MAX).take_while(|chunk| {
                bytes += chunk.len();
                bytes <= BYTES_PER_WRITE_MAX
            });
            let written = match fitting.count() {
                0 => rustix::io::pwrite(&self.0, &chunks[0][..BYTES_PER_WRITE_MAX], position),
                count => rustix::io::pwritev(&self.0, &chunks[..count], position),
            };
            match written {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_of_any_size_and_number_are_written_end_to_end() {
        let temporary = tempfile::tempdir().unwrap();
        let file = RealDisk.directory(temporary.path()).unwrap().create("file").unwrap();
        let lens = [0, 7, 0, 2 * BYTES_PER_WRITE_MAX + 1, 0, BYTES_PER_WRITE_MAX].into_iter().chain([3; 3000]);
        let chunks: Vec<Vec<u8>> = lens.map(|len| (0..len).map(|at| (at % 251) as u8).collect()).collect();
        file.write_at(&mut Vec::from_iter(chunks.iter().map(|chunk| IoSlice::new(chunk))), 5).unwrap();
        assert!(fs::read(temporary.path().join("file")).unwrap()[5..] == chunks.concat());
    }
}
