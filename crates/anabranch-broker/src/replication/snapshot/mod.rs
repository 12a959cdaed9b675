//! Rebuilds a replica that needs entries which its leader no longer has.
//!
//! The leader sends its checkpoint. The replica pulls the batches of each partition that it lacks, from the leader's
//! log as that is now, and installs both at once. What the leader has deleted or compacted since the checkpoint, the
//! entries that follow delete or supersede.
//!
//! **Invariant:** a copy is continued only from a source that has forgotten no tombstone, marker or aborted transaction
//! beyond where the copy is compacted, and that has compacted all that the copy will count as compacted. Otherwise the
//! partition is pulled from its start.

mod intake;
mod messages;
mod receiver;
mod sender;

use std::collections::BTreeMap;
use std::ops::Range;

use anabranch_log::{Checkpoint, Import, OpenError, PartitionKey, ReadError, WriteError};
use tokio::sync::oneshot;

pub(super) use self::messages::SNAPSHOT_SERVICE;
pub(super) use self::receiver::{Reception, receive};
pub(super) use self::sender::send;
use super::Unreadable;
use crate::rpc::RpcError;

/// What a machine's state says of one partition in the log.
#[derive(Clone, Debug)]
pub(crate) struct Holding {
    pub(crate) key: PartitionKey,
    pub(crate) offsets: Range<i64>,
    /// Below this, a replica may have forgotten as much as it has compacted.
    pub(crate) horizon: i64,
    /// Two states of one generation agree on every offset that both have.
    pub(crate) generation: u64,
}

/// A snapshot whose batches are all pulled and synced.
pub(super) struct Staged {
    pub(super) import: Import,
    pub(super) checkpoint: Checkpoint,
    pub(super) starts: BTreeMap<PartitionKey, i64>,
}

/// To Raft, a leader's snapshot is only a position. Its data is read when a replica is ready for it.
pub(super) type SnapshotData = Option<Box<Staged>>;

#[derive(Debug, thiserror::Error)]
pub(super) enum TransferError {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("{0}")]
    Other(&'static str),
}

/// Waits for a call of the log that answers in the background.
pub(super) async fn answer<T: Send + 'static, E: From<WriteError> + Send + 'static>(
    call: impl FnOnce(Box<dyn FnOnce(Result<T, E>) + Send>),
) -> Result<T, E> {
    let (done, result) = oneshot::channel();
    call(Box::new(move |outcome| drop(done.send(outcome))));
    result.await.unwrap_or_else(|_| Err(WriteError::Closed.into()))
}
