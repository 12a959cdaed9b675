//! Holds the memory of all requests in hand to `queued.max.request.bytes`, and that of their responses to a limit too.
//!
//! A request pays as its bytes arrive, so half-read requests could spend the whole budget and wait on each other for
//! ever. To rule that out, one request at a time may overdraw.
//!
//! **Invariant:** large requests hold at most the budget and one request more.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, TryAcquireError};

const UNIT_BYTES: usize = 1 << 10;
const REPLIES_BYTES_MAX: usize = 512 << 20;
const FREE_REPLY_BYTES_MAX: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Budget {
    units: Arc<Semaphore>,
    overdraft: Arc<Mutex<()>>,
}

/// What one request has taken, given back on drop.
#[derive(Default)]
pub(super) struct Charge {
    units: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl Budget {
    pub(super) fn new(bytes_max: Option<usize>) -> Self {
        let units = bytes_max.map_or(usize::MAX, |bytes| bytes / UNIT_BYTES).min(Semaphore::MAX_PERMITS);
        Self { units: Arc::new(Semaphore::new(units)), overdraft: Arc::default() }
    }

    /// Waits until `charge` may hold `bytes` more. It is cancel-safe.
    pub(super) async fn grow(&self, charge: &mut Charge, bytes: usize) {
        if charge.overdraft.is_some() {
            return;
        }
        let units = u32::try_from(bytes.div_ceil(UNIT_BYTES)).unwrap_or(u32::MAX);
        tokio::select! {
            biased;
            Ok(more) = self.units.clone().acquire_many_owned(units) => match &mut charge.units {
                Some(held) => held.merge(more),
                None => charge.units = Some(more),
            },
            overdraft = self.overdraft.clone().lock_owned() => charge.overdraft = Some(overdraft),
        }
    }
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn with_the_budget_spent_one_request_at_a_time_goes_on() {
        let budget = Budget::new(Some(8192));
        let grows = |charge: &mut Charge, bytes| budget.grow(charge, bytes).now_or_never().is_some();
        let (mut first, mut second) = (Charge::default(), Charge::default());
        assert!(grows(&mut first, 4096) && grows(&mut second, 4096));
        assert!(grows(&mut first, 4096) && grows(&mut first, 1 << 20));
        assert!(!grows(&mut second, 1));
        drop(first);
        assert!(grows(&mut second, 4096) && second.overdraft.is_none());
    }

    #[test]
    fn unread_responses_keep_out_large_ones_and_no_small_one() {
        let budget = ReplyBudget::default();
        let unread = budget.take(usize::MAX).unwrap();
        assert!(budget.take(FREE_REPLY_BYTES_MAX + 1).is_err() && budget.take(FREE_REPLY_BYTES_MAX).is_ok());
        drop(unread);
        assert!(budget.take(REPLIES_BYTES_MAX).unwrap().is_some());
    }
}
