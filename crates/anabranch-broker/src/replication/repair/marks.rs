//! The small files by which a replica can tell, when it is opened, that it may have forgotten something.
//!
//! | File | Says |
//! |---|---|
//! | `replicas/NAME`, beside the logs | This data directory has had that replica |
//! | `replicas/NAME.shared` | Other nodes have had replicas too |
//! | `origin`, in the log's directory | Which file it is itself, so that a copy gives itself away |
//! | `running` | The log may have unsynced entries, which are safe only while this boot lasts |
//! | `doubt` | A doubt that is not yet settled |

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use super::Doubt;
use crate::replication::GroupId;
use crate::{blocking, clock};

const HELD: &str = "replicas";
const LANE_PREFIX: &str = "lane-";
const ORIGIN: &str = "origin";
const RUNNING: &str = "running";
const DOUBT: &str = "doubt";
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

/// A node without peers has nobody to ask, and keeps none.
#[derive(Clone, Default)]
pub(in crate::replication) struct Marks(Option<Arc<Paths>>);

struct Paths {
    root: PathBuf,
    name: String,
    directory: PathBuf,
    is_running: AtomicBool,
    is_shared: AtomicBool,
}

impl Marks {
    /// For the log in `directory`, of the data directory `root`.
    pub(in crate::replication) fn new(root: PathBuf, group: GroupId, directory: PathBuf) -> Self {
        let name = match group {
            GroupId::Metadata => "metadata".into(),
            GroupId::Lane(lane) => format!("{LANE_PREFIX}{lane}"),
        };
        Self(Some(Arc::new(Paths { root, name, directory, is_running: false.into(), is_shared: false.into() })))
    }

    async fn run<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&Paths) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(paths) = self.0.clone() else { return Ok(T::default()) };
        blocking::run(move || work(&paths)).await
    }

    /// Finds the doubt of a log that has just been opened, and writes it down in the place of its signs. `presumed` is
    /// what to think of an empty log that this data directory is not known to have had.
    pub(in crate::replication) async fn examine(
        &self,
        is_empty: bool,
        presumed: Option<Doubt>,
    ) -> io::Result<Option<Doubt>> {
        self.run(move |paths| {
            let (origin, running) = (paths.directory.join(ORIGIN), paths.directory.join(RUNNING));
            let origin_text = read(&origin)?;
            let is_copy = origin_text.as_ref().is_some_and(|text| identity(&origin).ok().as_ref() != Some(text));
            let signs = [
                read(&paths.directory.join(DOUBT))?.map(|text| parse(&text)),
                is_empty.then(|| if paths.held().exists() { Some(Doubt::Lost) } else { presumed }).flatten(),
                is_copy.then_some(Doubt::Copied),
                read(&running)?.filter(|boot| boot.is_empty() || *boot != boot_id()).map(|_| Doubt::Unsynced),
            ];
            let doubt = signs.into_iter().flatten().max();
            doubt.map_or(Ok(()), |doubt| paths.raise(doubt))?;
            // Anew at each start, or an older copy that is written over these files would find its own inode here.
            match replace(&origin, identity) {
                // A full disk must not keep a node from starting, since only then can it free space.
                Err(error) if !is_copy && origin_text.is_some() && is_disk_full(&error) => {
                    tracing::warn!(%error, ?origin, "an older copy written over this log would go unnoticed");
                }
                replaced => replaced?,
            }
            // Opening a log syncs it.
            remove(&running).map(|()| doubt)
        })
        .await
    }

    pub(in crate::replication) async fn note_held(&self) -> io::Result<()> {
        self.run(Paths::note_held).await
    }

    pub(in crate::replication) async fn was_shared(&self) -> io::Result<bool> {
        self.run(|paths| {
            paths.is_shared.store(fs::exists(paths.shared())?, Ordering::Relaxed);
            Ok(paths.is_shared.load(Ordering::Relaxed))
        })
        .await
    }

    pub(in crate::replication) fn is_shared(&self) -> bool {
        self.0.as_ref().is_some_and(|paths| paths.is_shared.load(Ordering::Relaxed))
    }

    pub(in crate::replication) async fn note_shared(&self, is_shared: bool) -> io::Result<()> {
        if self.is_shared() == is_shared {
            return Ok(());
        }
        self.run(move |paths| {
            if is_shared { replace(&paths.shared(), |_| Ok(Vec::new())) } else { remove(&paths.shared()) }?;
            paths.is_shared.store(is_shared, Ordering::Relaxed);
            Ok(())
        })
        .await
    }

    /// Must be done before the first entry is written that is not synced at once.
    pub(in crate::replication) async fn begin_caching(&self) -> io::Result<()> {
        if self.0.as_ref().is_none_or(|paths| paths.is_running.swap(true, Ordering::Relaxed)) {
            return Ok(());
        }
        self.run(|paths| {
            let mut file = File::create(paths.directory.join(RUNNING))?;
            file.sync_all()?;
            File::open(&paths.directory)?.sync_all()?;
            // Not synced, so that what drops the page cache drops this too. An empty file errs on the safe side.
            let _ = file.write_all(&boot_id());
            Ok(())
        })
        .await
    }

    /// For a log that is closed, and so synced.
    pub(in crate::replication) async fn end_caching(&self) -> io::Result<()> {
        self.run(|paths| remove(&paths.directory.join(RUNNING))).await
    }

    pub(super) async fn raise(&self, doubt: Doubt) -> io::Result<()> {
        self.run(move |paths| paths.raise(doubt)).await
    }

    pub(in crate::replication) async fn settle(&self) -> io::Result<()> {
        self.run(|paths| remove(&paths.directory.join(DOUBT))).await
    }

    /// Moves the files of a closed log to `damaged/`, and says where they are.
    pub(in crate::replication) async fn set_aside(&self) -> io::Result<PathBuf> {
        self.run(|paths| {
            paths.note_held()?;
            let damaged = paths.root.join("damaged");
            let place = damaged.join(format!("{}-{}", paths.name, clock::unix_ms()));
            fs::create_dir_all(&damaged)?;
            File::open(&paths.root)?.sync_all()?;
            fs::rename(&paths.directory, &place)?;
            sync_parent(&place).and_then(|()| sync_parent(&paths.directory)).map(|()| place)
        })
        .await
    }
}

impl Paths {
    fn held(&self) -> PathBuf {
        self.root.join(HELD).join(&self.name)
    }

    fn shared(&self) -> PathBuf {
        self.held().with_extension("shared")
    }

    fn note_held(&self) -> io::Result<()> {
        let held = self.held();
        if !held.exists() {
            fs::create_dir_all(self.root.join(HELD))?;
            File::open(&self.root)?.sync_all()?;
            File::create(&held)?.sync_all()?;
            sync_parent(&held)?;
        }
        Ok(())
    }

    fn raise(&self, doubt: Doubt) -> io::Result<()> {
        let path = self.directory.join(DOUBT);
        match read(&path)? {
            Some(text) if parse(&text) >= doubt => Ok(()),
            _ => replace(&path, |_| Ok(text(doubt).into())),
        }
    }
}

/// The lanes of which the data directory `root` has had a replica. Blocks.
pub(crate) fn lanes_once_held(root: &Path) -> io::Result<Vec<u32>> {
    let marks = match fs::read_dir(root.join(HELD)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        marks => marks?.collect::<io::Result<Vec<_>>>()?,
    };
    Ok(marks.iter().filter_map(|mark| mark.file_name().to_str()?.strip_prefix(LANE_PREFIX)?.parse().ok()).collect())
}

fn text(doubt: Doubt) -> &'static [u8] {
    match doubt {
        Doubt::Unsynced => b"unsynced\n",
        Doubt::Copied => b"copied\n",
        Doubt::Lost => b"lost\n",
    }
}

fn parse(stored: &[u8]) -> Doubt {
    [Doubt::Unsynced, Doubt::Copied].into_iter().find(|&doubt| text(doubt) == stored).unwrap_or(Doubt::Lost)
}

/// Empty where the system does not tell.
fn boot_id() -> Vec<u8> {
    fs::read(BOOT_ID_PATH).unwrap_or_default()
}

/// What a rename keeps, and a copy cannot.
fn identity(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    Ok(format!("{} {}\n", metadata.ino(), born.unwrap_or_default().as_nanos()).into_bytes())
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    fs::read(path).map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Durably and in one step. `contents` is given the new file.
fn replace(path: &Path, contents: impl FnOnce(&Path) -> io::Result<Vec<u8>>) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(&contents(&draft)?)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| sync_parent(path)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_that_is_written_over_the_files_is_doubted_if_it_is_older_than_the_last_start() {
        let root = tempfile::tempdir().unwrap();
        let marks = Marks::new(root.path().into(), GroupId::Metadata, root.path().into());
        let origin = root.path().join(ORIGIN);
        assert_eq!(marks.examine(false, None).await.unwrap(), None);
        let backup = fs::read(&origin).unwrap();

        fs::write(&origin, &backup).unwrap();
        assert_eq!(marks.examine(false, None).await.unwrap(), None);
        fs::write(&origin, &backup).unwrap();
        assert_eq!(marks.examine(false, None).await.unwrap(), Some(Doubt::Copied));
    }
}
