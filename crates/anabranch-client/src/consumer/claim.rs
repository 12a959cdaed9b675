//! A transaction's hold on the records that it has consumed from one partition.
//!
//! **Invariant:** a lease has one claim at a time, and a claim that is not committed ends its lease's delivery and
//! takes the partition back. So no transaction commits an offset beyond records that another failed to commit.

use std::sync::Arc;

use super::CommitHandle;
use super::lease::{Lease, Rewind};
use crate::producer::AbortCause;
use crate::{Offset, TopicPartition};

/// Who a consumer is in its group. The coordinator refuses offsets from one who is that no longer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupMetadata {
    pub(crate) group: String,
    pub(crate) member_id: String,
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<String>,
}

/// Tells leases apart for as long as they are claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimKey(usize);

#[derive(Debug)]
pub(crate) struct Claim {
    lease: Arc<Lease>,
    until: Offset,
    /// Where the partition goes when this is dropped.
    rewind: Option<Rewind>,
}

impl Claim {
    pub(crate) fn key(handle: &CommitHandle) -> ClaimKey {
        ClaimKey(Arc::as_ptr(&handle.lease).addr())
    }

    pub(crate) fn new(handle: CommitHandle) -> Result<Self, AbortCause> {
        let CommitHandle { lease, until, .. } = handle;
        if !lease.claim() {
            lease.ask_rewind(Rewind::Committed);
            return Err(AbortCause::Revoked { partition: lease.partition.clone() });
        }
        Ok(Self { lease, until, rewind: Some(Rewind::Committed) })
    }

    pub(crate) fn extend(&mut self, handle: &CommitHandle) {
        self.until = self.until.max(handle.until);
    }

    pub(crate) fn offset(&self) -> (TopicPartition, Offset) {
        (self.lease.partition.clone(), self.until)
    }

    pub(crate) fn has_consumer_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lease.signals, &other.lease.signals)
    }

    /// Check the claim after this, not before: the consumer may meanwhile have joined anew, without the partition.
    pub(crate) fn group(&self) -> Result<GroupMetadata, AbortCause> {
        self.lease.signals.group.lock().clone().ok_or(AbortCause::UnfitConsumer)
    }

    /// Fails if the records may be delivered again, here or to another member.
    pub(crate) fn check(&self) -> Result<(), AbortCause> {
        match self.lease.is_sole_reading() {
            true => Ok(()),
            false => Err(AbortCause::Revoked { partition: self.lease.partition.clone() }),
        }
    }

    pub(crate) fn commit(mut self) {
        self.lease.note_transacted(self.until);
        self.rewind = None;
    }

    pub(crate) fn abort(mut self) {
        self.rewind = Some(Rewind::Done);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        match self.rewind {
            Some(rewind) => self.lease.ask_rewind(rewind),
            None => self.lease.unclaim(),
        }
    }
}
