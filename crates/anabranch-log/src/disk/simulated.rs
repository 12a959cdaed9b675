//! A disk in memory that fails as real ones do, at a seeded random.
//!
//! A power loss keeps any subset of the unsynced sectors and of the unsynced changes to a directory. A failed sync leaves
//! its sectors readable but forgets that they are dirty, as Linux does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskDirectory, DiskFile};

/// Far smaller than a real sector, so that small writes tear too.
const SECTOR_BYTES: usize = 32;

/// A disk in memory for tests, with torn and lost writes, flipped bits, failing syncs and a capacity.
///
/// Clones are the same disk. The same seed and the same calls give the same faults.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

struct Machine {
    random: fastrand::Rng,
    directories: BTreeMap<PathBuf, Names>,
    /// Handles from before a restart are dead.
    boot: u64,
    changes_left: Option<u64>,
    syncs_left: Option<u64>,
    capacity_bytes: u64,
    cached_reads_left: u64,
    reads: u64,
    read_bytes: u64,
    prefetches: Vec<Range<u64>>,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct Names {
    visible: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    /// Each change is atomic: the names that it binds or frees.
    unsynced: Vec<Vec<(String, Option<Inode>)>>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl SimulatedDisk {
    /// An empty disk without limit or fault.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            random: fastrand::Rng::with_seed(seed),
            directories: BTreeMap::new(),
            boot: 0,
            changes_left: None,
            syncs_left: None,
            capacity_bytes: u64::MAX,
            cached_reads_left: u64::MAX,
            reads: 0,
            read_bytes: 0,
            prefetches: Vec::new(),
        })))
    }

    /// Lets `changes` more writes, syncs, creates and the like succeed. All after them fail, until a restart.
    pub fn halt_after(&self, changes: u64) {
        self.0.lock().changes_left = Some(changes);
    }

    /// Whether the changes that [`SimulatedDisk::halt_after`] allowed are used up.
    pub fn is_halted(&self) -> bool {
        self.0.lock().changes_left == Some(0)
    }

    /// Lets `syncs` more syncs succeed, and fails the one after them.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.0.lock().syncs_left = Some(syncs);
    }

    /// Lets `reads` more reads that must not wait find their bytes in the page cache, and none after them.
    pub fn evict_after(&self, reads: u64) {
        self.0.lock().cached_reads_left = reads;
    }

    /// How many reads there have been since the last call, and of how many bytes.
    pub fn take_reads(&self) -> (u64, u64) {
        let mut machine = self.0.lock();
        (std::mem::take(&mut machine.reads), std::mem::take(&mut machine.read_bytes))
    }

    /// The bytes that were prefetched since the last call.
    pub fn take_prefetches(&self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.0.lock().prefetches)
    }

    /// Limits the total length of the files.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity_bytes = bytes;
    }

    /// The total length of the files.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Every file, with its length.
    pub fn files(&self) -> BTreeMap<PathBuf, u64> {
        let machine = self.0.lock();
        let files = machine.directories.iter().flat_map(|(path, names)| {
            names.visible.iter().map(|(name, inode)| (path.join(name), inode.lock().visible.len() as u64))
        });
        files.collect()
    }

    /// Flips one bit of a file, counted from its start, and says whether there is such a bit.
    pub fn flip_bit(&self, path: &Path, bit: u64) -> bool {
        let machine = self.0.lock();
        let find = || machine.directories.get(path.parent()?)?.visible.get(path.file_name()?.to_str()?);
        let Some(inode) = find() else { return false };
        let contents = &mut *inode.lock();
        let bytes = [&mut contents.visible, &mut contents.durable].map(|copy| copy.get_mut((bit / 8) as usize));
        let exists = bytes[0].is_some();
        bytes.into_iter().flatten().for_each(|byte| *byte ^= 1 << (bit % 8));
        exists
    }

    /// Kills the process: its handles die and planned faults are off, but what it wrote stays visible, synced or not.
    pub fn kill(&self) {
        self.0.lock().restart();
    }

    /// As [`SimulatedDisk::kill`], and loses none, some or all of what was not synced.
    pub fn lose_power(&self) {
        let machine = &mut *self.0.lock();
        machine.restart();
        let random = &mut machine.random;
        for names in machine.directories.values_mut() {
            let mut survives = survival(random);
            for change in std::mem::take(&mut names.unsynced).iter().filter(|_| survives()) {
                bind(&mut names.durable, change);
            }
            names.visible = names.durable.clone();
            for inode in names.visible.values() {
                let mut contents = inode.lock();
                contents.persist(survival(random));
                contents.visible = contents.durable.clone();
            }
        }
    }
}

/// Decides, piece by piece, what a power loss spares.
fn survival(random: &mut fastrand::Rng) -> impl FnMut() -> bool + use<> {
    let percent = [0, 50, 95, 100][random.usize(..4)];
    let mut random = random.fork();
    move || random.u8(..100) < percent
}

fn bind(names: &mut BTreeMap<String, Inode>, change: &[(String, Option<Inode>)]) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), inode.clone()),
            None => names.remove(name),
        };
    }
}

impl Machine {
    fn restart(&mut self) {
        (self.boot, self.changes_left, self.syncs_left) = (self.boot + 1, None, None);
    }

    fn used_bytes(&self) -> u64 {
        let inodes = self.directories.values().flat_map(|names| names.visible.values());
        inodes.map(|inode| inode.lock().visible.len() as u64).sum()
    }

    fn grow(&self, inode: &Inode, len: u64) -> io::Result<()> {
        let growth = len.saturating_sub(inode.lock().visible.len() as u64);
        if growth > 0 {
            if self.used_bytes() + growth > self.capacity_bytes {
                return Err(ErrorKind::StorageFull.into());
            }
            inode.lock().visible.resize(len as usize, 0);
        }
        Ok(())
    }

    fn attempt_sync(&mut self) -> io::Result<()> {
        let fails = self.syncs_left == Some(0);
        self.syncs_left = self.syncs_left.and_then(|left| left.checked_sub(1));
        if fails { Err(io::Error::other("the simulated sync failed")) } else { Ok(()) }
    }

    fn attempt_cached_read(&mut self) -> bool {
        let is_cached = self.cached_reads_left > 0;
        self.cached_reads_left -= u64::from(is_cached);
        is_cached
    }

    fn names(&mut self, directory: &Path) -> &mut Names {
        self.directories.entry(directory.to_owned()).or_default()
    }
}

impl Names {
    fn get(&self, name: &str) -> io::Result<Inode> {
        self.visible.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn change(&mut self, change: Vec<(String, Option<Inode>)>) {
        bind(&mut self.visible, &change);
        self.unsynced.push(change);
    }
}

impl Contents {
    fn soil(&mut self, bytes: Range<usize>) {
        self.dirty_sectors.extend(bytes.start / SECTOR_BYTES..bytes.end.div_ceil(SECTOR_BYTES));
    }

    fn persist(&mut self, mut survives: impl FnMut() -> bool) {
        if survives() {
            self.durable.resize(self.visible.len(), 0);
        }
        let len = self.durable.len().min(self.visible.len());
        for sector in std::mem::take(&mut self.dirty_sectors).into_iter().filter(|_| survives()) {
            let bytes = (sector * SECTOR_BYTES).min(len)..((sector + 1) * SECTOR_BYTES).min(len);
            self.durable[bytes.clone()].copy_from_slice(&self.visible[bytes]);
        }
    }
}

/// One process's access to the machine.
#[derive(Clone)]
struct Process {
    disk: SimulatedDisk,
    boot: u64,
}

impl Process {
    fn look(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.0.lock();
        if machine.boot == self.boot { Ok(machine) } else { Err(io::Error::other("the simulated process is dead")) }
    }

    fn change(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.look()?;
        if let Some(left) = &mut machine.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the simulated disk has halted"))?;
        }
        Ok(machine)
    }
}

impl Disk for SimulatedDisk {
    fn directory(&self, path: &Path) -> io::Result<Box<dyn DiskDirectory>> {
        let process = Process { disk: self.clone(), boot: self.0.lock().boot };
        Ok(Box::new(SimulatedDirectory { process, path: path.to_owned() }))
    }
}

struct SimulatedDirectory {
    process: Process,
    path: PathBuf,
}

impl DiskDirectory for SimulatedDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.process.look()?.names(&self.path).visible.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.process.change()?;
        let names = machine.names(&self.path);
        if names.visible.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = Inode::default();
        names.change(vec![(name.to_owned(), Some(inode.clone()))]);
        Ok(Box::new(SimulatedFile { process: self.process.clone(), inode }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let inode = self.process.look()?.names(&self.path).get(name)?;
        Ok(Box::new(SimulatedFile { process: self.process.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.process.change()?;
        let names = machine.names(&self.path);
        names.change(vec![(from.to_owned(), None), (to.to_owned(), Some(names.get(from)?))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.process.change()?;
        let names = machine.names(&self.path);
        names.get(name)?;
        names.change(vec![(name.to_owned(), None)]);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.process.change()?;
        machine.attempt_sync()?;
        let names = machine.names(&self.path);
        names.durable = names.visible.clone();
        names.unsynced.clear();
        Ok(())
    }
}

struct SimulatedFile {
    process: Process,
    inode: Inode,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        let _machine = self.process.look()?;
        Ok(self.inode.lock().visible.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let mut machine = self.process.look()?;
        machine.reads += 1;
        machine.read_bytes += buffer.len() as u64;
        let bytes = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(self.inode.lock().visible.get(bytes).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn try_read_at(&self, buffer: &mut [u8], position: u64) -> bool {
        let is_cached = self.process.disk.0.lock().attempt_cached_read();
        is_cached && self.read_at(buffer, position).is_ok()
    }

    fn prefetch(&self, position: u64, len: u64) {
        self.process.disk.0.lock().prefetches.push(position..position + len);
    }

    fn write_at(&self, chunks: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        let mut machine = self.process.change()?;
        let mut bytes = chunks.iter().map(|chunk| &chunk[..]).collect::<Vec<_>>().concat();
        let interrupted = machine.changes_left == Some(0);
        if interrupted {
            bytes.truncate(machine.random.usize(..=bytes.len()));
        }
        let range = position as usize..position as usize + bytes.len();
        machine.grow(&self.inode, range.end as u64)?;
        let mut contents = self.inode.lock();
        contents.visible[range.clone()].copy_from_slice(&bytes);
        contents.soil(range);
        if interrupted { Err(io::Error::other("the simulated disk has halted")) } else { Ok(()) }
    }

    fn allocate(&self, _from: u64, to: u64) -> io::Result<()> {
        self.process.change()?.grow(&self.inode, to)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let _machine = self.process.change()?;
        let mut contents = self.inode.lock();
        let cut = len as usize..contents.durable.len();
        contents.visible.truncate(cut.start);
        contents.soil(cut);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.process.change()?;
        let result = machine.attempt_sync();
        self.inode.lock().persist(|| result.is_ok());
        result
    }

    fn as_std(&self) -> Option<&std::fs::File> {
        None
    }
}
