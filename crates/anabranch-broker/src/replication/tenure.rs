//! The time in which a leader serves one term.
//!
//! **Invariant:** a tenure that has ended never resumes, and ends before any other leader can be elected.
//! **Invariant:** once one of its proposals is refused, no later one takes effect. So what is queued behind an entry
//! commits only if that entry does.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{RaftMetrics, ServerState};
use tokio_util::sync::CancellationToken;

use super::Term;
use super::leadership::LEASE;
use super::promises::Promises;
use super::types::Types;

/// A leader stops this long before its followers would vote again, since clocks run at slightly different rates.
const LEASE_MARGIN: Duration = Duration::from_millis(20);
/// How long a lone voter relies on being alone.
const LONE_LEASE: Duration = Duration::from_millis(100);
const ENDED: u64 = u64::MAX;

pub(super) struct Tenure {
    pub(super) term: Term,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    promises: Arc<Promises>,
    began: Instant,
    /// How long after `began` it is known to last, or [`ENDED`].
    assured_micros: AtomicU64,
    /// Cancelled once the proposals that are still open should wait no longer.
    pub(super) abandoned: CancellationToken,
}

/// How much longer no other leader can be elected. `None` if one may be already.
pub(super) fn lease_left(metrics: &RaftMetrics<Types>, promises: &Promises, term: Term) -> Option<Duration> {
    if metrics.state != ServerState::Leader || metrics.current_term != term.0 {
        return None;
    }
    if metrics.membership_config.voter_ids().eq([metrics.id]) {
        return Some(LONE_LEASE);
    }
    let since = promises.since(metrics.membership_config.get_joint_config(), metrics.id, term, Instant::now())?;
    (LEASE - LEASE_MARGIN).checked_sub(since.elapsed())
}

impl Tenure {
    pub(super) fn new(
        term: Term,
        metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
        promises: Arc<Promises>,
    ) -> Self {
        let (assured_micros, abandoned) = Default::default();
        Self { term, metrics, promises, began: Instant::now(), assured_micros, abandoned }
    }

    pub(super) fn lasts(&self) -> bool {
        let (age, assured) = (self.began.elapsed(), self.assured_micros.load(Ordering::Acquire));
        if assured > age.as_micros() as u64 {
            return assured != ENDED;
        }
        match lease_left(&self.metrics.borrow_watched(), &self.promises, self.term) {
            Some(left) => self.assured_micros.fetch_max((age + left).as_micros() as u64, Ordering::AcqRel) != ENDED,
            None => {
                self.abandon();
                false
            }
        }
    }

    /// Takes no more requests, but lets those in hand finish. Says whether it lasted until now.
    pub(super) fn end(&self) -> bool {
        self.assured_micros.swap(ENDED, Ordering::AcqRel) != ENDED
    }

    pub(super) fn abandon(&self) {
        self.end();
        self.abandoned.cancel();
    }
}

/// Goes with a proposal until Raft takes it. Raft drops one that it refuses, in order with those that it takes.
#[derive(Default)]
pub(super) struct Ticket(Option<Arc<Tenure>>);

impl Ticket {
    pub(super) fn new(tenure: Arc<Tenure>) -> Self {
        Self(Some(tenure))
    }

    /// Whether the proposal may still take effect.
    pub(super) fn redeem(&mut self) -> bool {
        self.0.take().is_none_or(|tenure| !tenure.abandoned.is_cancelled())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.take().inspect(|tenure| tenure.abandon());
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Ticket").field(&self.0.as_ref().map(|tenure| tenure.term)).finish()
    }
}
