//! The write-once log under the Anabranch broker: segments, indexes, checkpoints and the rewriter.
//!
//! A [`Log`] is one directory. It is both a Raft group's journal and the store of that group's partitions: a record batch
//! is written once, inside a journal entry, and an [`Extent`] says where it lies. `docs/formats.md` has the format.
//!
//! This crate knows nothing of Raft's rules, of topics or of an async runtime.
//!
//! **It is internal to Anabranch, and any release may change its API.** Only the files that it writes are stable.
//!
//! ```
//! use std::sync::{Arc, mpsc};
//! use anabranch_log::{EntryId, Log, NewEntry, Options, RealDisk};
//!
//! let dir = tempfile::tempdir()?;
//! let (log, _) = Log::open(Arc::new(RealDisk), dir.path(), Options::default())?;
//! let id = EntryId { term: 1, index: 0 };
//! let (done, durable) = mpsc::channel();
//! log.append(vec![NewEntry { id, payload: vec!["hello".into()], sync: true }], move |result| drop(done.send(result)))?;
//! durable.recv()??;
//! log.checkpoint(id, "header".into(), vec![("greeting".into(), Some("hello".into()))], drop);
//! log.close()?;
//!
//! let (log, checkpoint) = Log::open(Arc::new(RealDisk), dir.path(), Options::default())?;
//! assert_eq!(checkpoint.map(|checkpoint| checkpoint.applied), Some(id));
//! assert_eq!(log.entries(0..1, usize::MAX)?[0].payload, ["hello"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod catalog;
mod check;
mod compaction;
mod directory;
mod disk;
mod entry;
mod envelope;
mod error;
mod extent;
mod gather;
mod journal;
mod keeper;
mod log;
mod options;
mod read;
#[cfg(test)]
mod tests;

pub use check::{Checked, Finding, Verdict, check};
pub use compaction::{Allowance, CompactError, Compacted, Filter, Pass, Sifted, Span};
pub use directory::OpenFile;
pub use disk::{Disk, DiskDirectory, DiskFile, ReadOnlyDisk, RealDisk, SimulatedDisk};
pub use entry::{EntryId, FileId, NewEntry, Place, StoredEntry};
pub use error::{OpenError, ReadError, WriteError};
pub use extent::{Extent, PartitionKey};
pub use gather::Gather;
pub use keeper::{Checkpoint, Import};
pub use log::{Log, Usage};
pub use options::Options;
pub use read::{Located, read, try_read};
