//! The transactions that are decided, from the first attempt to write their markers until a record says they ended.
//!
//! **Invariant:** only the newest attempt can end one. It reaches every partition, which from then on refuses the
//! markers of earlier ones, so none can land in the producer's next transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Renewed;
use crate::coordinator::Responder;
use crate::lane::{Incarnation, Marker};
use crate::transactions::transaction::{Phase, Transaction};
use crate::transactions::{Place, Step};

/// An attempt of which nothing is heard for this long counts as failed.
const ATTEMPT_WAIT_MAX: Duration = Duration::from_secs(10);
const RETRY_WAIT: Duration = Duration::from_millis(250);
/// The record of an end waits this long. If the next transaction begins first, its record says as much, and the
/// producer is spared a sync. A crash meanwhile only has the markers written again.
const RECORD_DELAY: Duration = Duration::from_millis(20);

/// One attempt to write a transaction's markers.
#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) id: String,
    pub(crate) marker: Marker,
    pub(crate) places: Vec<Place>,
    /// Only the first is made in the same step as the decision.
    pub(crate) is_first: bool,
}

/// Has the step start an attempt, once the decision is safe. Its outcome comes back as a report.
pub(crate) type Courier = Arc<dyn Fn(Arc<Ending>, &mut Step) + Send + Sync>;

pub(super) struct Endings {
    courier: Courier,
    by_id: HashMap<String, Progress>,
    timers: BTreeSet<(Instant, String)>,
}

struct Progress {
    /// `None` once the markers are written.
    attempt: Option<Arc<Ending>>,
    due: Instant,
    /// The request that decided it, and its answer.
    waiter: Option<(Responder<Renewed>, Incarnation)>,
}

impl Endings {
    pub(super) fn new(courier: Courier) -> Self {
        Self { courier, by_id: HashMap::default(), timers: BTreeSet::new() }
    }

    pub(super) fn begin(
        &mut self,
        id: &str,
        decided: &Transaction,
        waiter: Option<Responder<Renewed>>,
        step: &mut Step,
    ) {
        let attempt = self.attempt(id, decided, true, step);
        let waiter = waiter.map(|waiter| (waiter, decided.holder()));
        self.insert(id, Progress { attempt, due: step.now.instant + ATTEMPT_WAIT_MAX, waiter });
    }

    pub(super) fn repeat(&mut self, id: &str, decided: &Transaction, step: &mut Step) {
        self.release(id, step);
        let attempt = self.attempt(id, decided, false, step);
        self.insert(id, Progress { attempt, due: step.now.instant + ATTEMPT_WAIT_MAX, waiter: None });
    }

    pub(super) fn report(&mut self, ending: &Arc<Ending>, is_done: bool, step: &mut Step) {
        let newest = self.by_id.get(&ending.id).and_then(|progress| progress.attempt.as_ref());
        if newest.is_some_and(|newest| Arc::ptr_eq(newest, ending)) {
            self.release(&ending.id, step);
            let (attempt, wait) = if is_done { (None, RECORD_DELAY) } else { (Some(ending.clone()), RETRY_WAIT) };
            self.insert(&ending.id, Progress { attempt, due: step.now.instant + wait, waiter: None });
        }
    }

    pub(super) fn is_marked(&self, id: &str) -> bool {
        self.by_id.get(id).is_some_and(|progress| progress.attempt.is_none())
    }

    pub(super) fn remove(&mut self, id: &str) {
        if let Some((id, progress)) = self.by_id.remove_entry(id) {
            self.timers.remove(&(progress.due, id));
        }
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(super) fn due(&self, now: Instant) -> Vec<String> {
        self.timers.iter().take_while(|(due, _)| *due <= now).map(|(_, id)| id.clone()).collect()
    }

    fn attempt(&self, id: &str, decided: &Transaction, is_first: bool, step: &mut Step) -> Option<Arc<Ending>> {
        let commits = decided.phase == Phase::Ending { commits: true };
        let marker = Marker { producer: decided.producer, commits, coordinator_epoch: step.epoch };
        let ending = Arc::new(Ending { id: id.to_owned(), marker, places: decided.places(), is_first });
        (self.courier)(ending.clone(), step);
        Some(ending)
    }

    /// Answers whoever waits, even if the markers failed: the decision stands.
    fn release(&mut self, id: &str, step: &mut Step) {
        if let Some((waiter, holder)) = self.by_id.get_mut(id).and_then(|progress| progress.waiter.take()) {
            step.respond(waiter, Ok(holder));
        }
    }

    fn insert(&mut self, id: &str, progress: Progress) {
        self.remove(id);
        self.timers.insert((progress.due, id.to_owned()));
        self.by_id.insert(id.to_owned(), progress);
    }
}
