//! Holds the memory of all requests in hand to `queued.max.request.bytes`.
//!
//! A request pays as its bytes arrive, so half-read requests could spend the whole budget and wait on each other for
//! ever. To rule that out, one request at a time may overdraw.
//!
//! **Invariant:** large requests hold at most the budget and one request more.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

const UNIT_BYTES: usize = 1 << 10;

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
}
