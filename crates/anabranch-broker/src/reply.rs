//! A response on its way from a handler to a socket, and the limit on the memory of all that wait.

use std::sync::Arc;

use anabranch_log::Located;
use anabranch_protocol::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};

const REPLIES_BYTES_MAX: usize = 512 << 20;
const FREE_REPLY_BYTES_MAX: usize = 128 << 10;

/// The stored batches that fill one gap of a frame.
pub(crate) struct Transfer(pub(crate) Vec<Located>);

impl Transfer {
    /// Gives the batches back unless they are in the page cache, as judged by the first and the last.
    pub(crate) fn of_cached(batches: Vec<Located>) -> Result<Self, Vec<Located>> {
        let ends = [batches.first(), batches.last()];
        if ends.into_iter().flatten().all(is_cached) { Ok(Self(batches)) } else { Err(batches) }
    }
}

/// An encoded response.
#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) frame: Frame,
    /// One for each gap of the frame.
    pub(crate) transfers: Vec<Transfer>,
    /// The allowance for the reply's memory, given back once it is sent.
    pub(crate) _memory: Option<OwnedSemaphorePermit>,
}

/// The memory of large responses that wait for their clients, other than a fetch's batches.
pub(crate) struct ReplyBudget(Arc<Semaphore>);

impl Default for ReplyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(REPLIES_BYTES_MAX)))
    }
}

impl ReplyBudget {
    /// The response is already made, so to wait for room would only keep its memory longer.
    pub(crate) fn take(&self, bytes: usize) -> Result<Option<OwnedSemaphorePermit>, TryAcquireError> {
        let take = || self.0.clone().try_acquire_many_owned(bytes.min(REPLIES_BYTES_MAX) as u32);
        (bytes > FREE_REPLY_BYTES_MAX).then(take).transpose()
    }
}

/// Judged by its last byte.
#[cfg(target_os = "linux")]
fn is_cached(batch: &Located) -> bool {
    use std::io::IoSliceMut;

    use rustix::io::{ReadWriteFlags, preadv2};

    let last = u64::from(batch.extent.place.position) + u64::from(batch.extent.len) - 1;
    let read = |file| preadv2(file, &mut [IoSliceMut::new(&mut [0])], last, ReadWriteFlags::NOWAIT);
    batch.file.as_std().is_some_and(|file| read(file) == Ok(1))
}

/// Elsewhere nothing counts as cached, so every batch is read into memory.
#[cfg(not(target_os = "linux"))]
fn is_cached(_: &Located) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_responses_keep_out_large_ones_and_no_small_one() {
        let budget = ReplyBudget::default();
        let unread = budget.take(usize::MAX).unwrap();
        assert!(budget.take(FREE_REPLY_BYTES_MAX + 1).is_err() && budget.take(FREE_REPLY_BYTES_MAX).is_ok());
        drop(unread);
        assert!(budget.take(REPLIES_BYTES_MAX).unwrap().is_some());
    }
}
