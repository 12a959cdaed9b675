//! A node's data directory: whose it is, in which format, and that only one process uses it.
//!
//! **Invariant:** a directory that is refused is left exactly as it was found.
//! **Invariant:** the identity is on disk, whole, before anything else is written. It changes once, to name the cluster.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anabranch_protocol::NodeId;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::raft_id::{RaftId, StoredId};
use crate::rpc::Charter;

/// The layout that this release writes, and the newest that it reads. `docs/formats.md` says when to raise it.
const FORMAT: u32 = 1;
const IDENTITY_FILE: &str = "anabranch.json";
const IDENTITY_DRAFT: &str = "anabranch.json.new";
/// It holds records, users' credentials and links' passwords.
const OWNER_ONLY: u32 = 0o700;
const KAFKA_FILES: [&str; 4] =
    ["meta.properties", "__cluster_metadata-0", "recovery-point-offset-checkpoint", "replication-offset-checkpoint"];

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data directory {}: {problem}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("another broker is using it")]
    Locked,
    #[error("a broker is using it")]
    Running,
    #[error("it has no {IDENTITY_FILE}")]
    Unused,
    #[error("it holds Apache Kafka's data")]
    Kafka,
    #[error("it holds {0:?} but no {IDENTITY_FILE}")]
    NotOurs(String),
    #[error("its {IDENTITY_FILE} is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it is in format {0}, and this release reads up to format {FORMAT}")]
    Newer(u32),
    #[error("it belongs to node {owner}, and this is node {ours}")]
    OtherNode { owner: i32, ours: i32 },
}

impl Problem {
    fn of_lock(error: TryLockError, if_held: Self) -> Self {
        match error {
            TryLockError::WouldBlock => if_held,
            TryLockError::Error(error) => Self::Io(error),
        }
    }
}

/// What to do if `error` came of a lack of file descriptors. It goes by the message, since most causes are kept as text.
pub(crate) fn descriptor_help(error: &impl ToString) -> Option<String> {
    let remedies = [
        (Errno::MFILE, "raise the limit on open files, with `ulimit -n` or systemd's LimitNOFILE"),
        (Errno::NFILE, "raise the whole system's limit on open files, which on Linux is fs.file-max"),
    ];
    let message = error.to_string();
    let found = remedies.into_iter().find(|&(errno, _)| message.contains(&io::Error::from(errno).to_string()));
    found.map(|(_, help)| help.into())
}

impl DataDirError {
    /// What to do about it.
    pub fn help(&self) -> String {
        if let Some(help) = descriptor_help(self) {
            return help;
        }
        if matches!(&self.problem, Problem::Io(error) if error.kind() == io::ErrorKind::StorageFull) {
            return "free some space on that disk, or choose another with --data-dir".into();
        }
        match self.problem {
            Problem::Io(_) => "check the path and its permissions, or choose another with --data-dir".into(),
            Problem::Locked => "stop the other broker, or choose another directory with --data-dir".into(),
            Problem::Running => "stop the broker first: its files change while it runs".into(),
            Problem::Unused => "give --data-dir the directory that a broker was started with".into(),
            Problem::Kafka => "Anabranch has a format of its own: choose an empty directory with --data-dir".into(),
            Problem::NotOurs(_) => "choose an empty directory with --data-dir".into(),
            Problem::Damaged(_) => "restore that file from a backup".into(),
            Problem::Newer(_) => "run the release that last used it, or a later one".into(),
            Problem::OtherNode { owner, .. } => format!("start with --node-id {owner}, or choose another directory"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    format: u32,
    node_id: i32,
    directory_id: u64,
    /// Empty until the node has founded or joined a cluster.
    cluster_id: String,
    #[serde(default)]
    founders: Vec<StoredId>,
}

/// Room on the file system that holds a data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Space {
    /// What this process may still use.
    pub(crate) free_bytes: u64,
    pub(crate) total_bytes: u64,
}

/// An open data directory. It is locked until this is dropped, or the process ends.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    /// The lock is on the directory itself: there is no file to write first, or to delete by mistake.
    locked: File,
    identity: Identity,
}

impl DataDir {
    /// Opens the directory, or makes it if it is missing or empty.
    pub(crate) fn open(path: &Path, node_id: NodeId) -> Result<Self, DataDirError> {
        Self::try_open(path, node_id.0).map_err(|problem| DataDirError { path: path.into(), problem })
    }

    fn try_open(path: &Path, node_id: i32) -> Result<Self, Problem> {
        let path = std::path::absolute(path)?;
        create_durably(&path)?;
        let locked = File::open(&path)?;
        locked.try_lock().map_err(|error| Problem::of_lock(error, Problem::Locked))?;
        let identity = match fs::read(path.join(IDENTITY_FILE)) {
            Ok(bytes) => Identity::parse(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Identity::create(&path, node_id)?,
            Err(error) => return Err(error.into()),
        };
        if identity.node_id != node_id {
            return Err(Problem::OtherNode { owner: identity.node_id, ours: node_id });
        }
        locked.sync_all()?; // Also when the identity was found: its writer may have died before this line.
        Ok(Self { path, locked, identity })
    }

    /// Opens a directory that a broker has used, and changes nothing. It keeps brokers out, but not other readers.
    pub(crate) fn open_to_read(path: &Path) -> Result<Self, DataDirError> {
        Self::try_open_to_read(path).map_err(|problem| DataDirError { path: path.into(), problem })
    }

    fn try_open_to_read(path: &Path) -> Result<Self, Problem> {
        let locked = File::open(path)?;
        locked.try_lock_shared().map_err(|error| Problem::of_lock(error, Problem::Running))?;
        let identity = match fs::read(path.join(IDENTITY_FILE)) {
            Ok(bytes) => Identity::parse(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Problem::Unused),
            Err(error) => return Err(error.into()),
        };
        Ok(Self { path: std::path::absolute(path)?, locked, identity })
    }

    pub(crate) fn format(&self) -> u32 {
        self.identity.format
    }

    /// An absolute path.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// In Kafka's form: 22 characters of URL-safe base64.
    pub(crate) fn cluster_id(&self) -> &str {
        &self.identity.cluster_id
    }

    /// Its directory's part was drawn when that was made, so that a wiped node is not taken for its former self.
    pub(crate) fn raft_id(&self) -> RaftId {
        RaftId { node: NodeId(self.identity.node_id), directory: self.identity.directory_id }
    }

    pub(crate) fn charter(&self) -> Option<Charter> {
        let Identity { cluster_id, founders, .. } = &self.identity;
        (!cluster_id.is_empty()).then(|| Charter { cluster_id: cluster_id.clone(), founders: founders.clone() })
    }

    /// Makes it a directory of that cluster for good, unless it is of one already. Blocks.
    pub(crate) fn enter(mut self, Charter { cluster_id, founders }: Charter) -> Result<Self, DataDirError> {
        if self.charter().is_none() {
            (self.identity.cluster_id, self.identity.founders) = (cluster_id, founders);
            let written = self.identity.write(&self.path).and_then(|()| Ok(self.locked.sync_all()?));
            written.map_err(|problem| DataDirError { path: self.path.clone(), problem })?;
        }
        Ok(self)
    }

    pub(crate) fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::fstatvfs(&self.locked)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Ok(Space { free_bytes: bytes(stats.f_bavail), total_bytes: bytes(stats.f_blocks) })
    }

    /// Lets another broker have the directory, once this one's logs are closed.
    pub(crate) fn release(&self) {
        // A child that another thread has just forked shares the descriptor, and would keep the lock a little longer.
        let _ = self.locked.unlock();
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        self.release();
    }
}

impl Identity {
    fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        /// All that every format has in common.
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match serde_json::from_slice::<Versioned>(bytes)?.format {
            ..=FORMAT => Ok(serde_json::from_slice(bytes)?),
            newer => Err(Problem::Newer(newer)),
        }
    }

    fn create(dir: &Path, node_id: i32) -> Result<Self, Problem> {
        if KAFKA_FILES.iter().any(|name| dir.join(name).exists()) {
            return Err(Problem::Kafka);
        }
        // Logs without an identity would otherwise be adopted by a new cluster. Plain files cannot be mistaken for
        // ours, so a configuration or a log of the process may lie here.
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.path().is_dir() && name != "lost+found" && !name.starts_with('.') {
                return Err(Problem::NotOurs(name));
            }
        }
        let ((high, low), (cluster_id, founders)) = (uuid::Uuid::new_v4().as_u64_pair(), Default::default());
        let identity = Self { format: FORMAT, node_id, directory_id: high ^ low, cluster_id, founders };
        identity.write(dir).map(|()| identity)
    }

    fn write(&self, dir: &Path) -> Result<(), Problem> {
        let mut draft = File::create(dir.join(IDENTITY_DRAFT))?;
        writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
        draft.sync_all()?;
        Ok(fs::rename(dir.join(IDENTITY_DRAFT), dir.join(IDENTITY_FILE))?)
    }
}

/// Creates a directory and its missing parents so that they survive a power loss.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
    if missing.is_empty() && !path.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)?;
    missing.iter().filter_map(|dir| dir.parent()).try_for_each(|parent| File::open(parent)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_its_identity_and_admits_one_broker_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/b");
        let first = DataDir::open(&path, NodeId(7)).unwrap();
        assert_eq!(first.charter(), None);
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o777, OWNER_ONLY);
        let (id, charter) =
            (first.raft_id(), Charter { cluster_id: "c".into(), founders: vec![first.raft_id().into()] });
        let first = first.enter(charter.clone()).unwrap();
        assert!(matches!(DataDir::open(&path, NodeId(7)).unwrap_err().problem, Problem::Locked));
        drop(first);

        let again = DataDir::open(&path, NodeId(7)).unwrap().enter(Charter::default()).unwrap();
        assert_eq!((again.raft_id(), again.charter()), (id, Some(charter)));
        let space = again.space().unwrap();
        assert!(0 < space.free_bytes && space.free_bytes <= space.total_bytes);
        assert_ne!(DataDir::open(&root.path().join("c"), NodeId(7)).unwrap().raft_id(), id);
    }

    #[test]
    fn a_lack_of_descriptors_is_not_blamed_on_the_path() {
        let help = |errno: Errno| DataDirError { path: "data".into(), problem: Problem::Io(errno.into()) }.help();
        assert!(help(Errno::MFILE).contains("ulimit -n"));
        assert!(help(Errno::ACCESS).contains("permissions"));
    }

    #[test]
    fn a_first_start_that_was_cut_short_is_done_again() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(IDENTITY_DRAFT), "{\"form").unwrap();
        fs::create_dir(dir.path().join("lost+found")).unwrap();
        DataDir::open(dir.path(), NodeId(0)).unwrap();
        assert!(dir.path().join(IDENTITY_FILE).exists() && !dir.path().join(IDENTITY_DRAFT).exists());
    }

    #[test]
    fn a_directory_that_is_not_this_nodes_is_refused_untouched() {
        let of_node_3 = r#"{"format":1,"node_id":3,"cluster_id":"c","directory_id":1}"#;
        for (file, content, expected) in [
            ("meta.properties", "version=1", "it holds Apache Kafka's data"),
            ("lanes/0", "records", r#"it holds "lanes" but no anabranch.json"#),
            (IDENTITY_FILE, r#"{"format":2}"#, "it is in format 2, and this release reads up to format 1"),
            (IDENTITY_FILE, "", "its anabranch.json is damaged: EOF while parsing a value at line 1 column 0"),
            (IDENTITY_FILE, of_node_3, "it belongs to node 3, and this is node 0"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let file = dir.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, content).unwrap();

            assert_eq!(DataDir::open(dir.path(), NodeId(0)).unwrap_err().problem.to_string(), expected);
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
            assert_eq!(fs::read_to_string(&file).unwrap(), content);
        }
    }
}
