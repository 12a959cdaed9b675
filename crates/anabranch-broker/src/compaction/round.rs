//! One round over one lane: closes segments, finds the partitions that are due, and makes a pass over each.
//!
//! Partitions go together, as many as there is memory for, so that a thousand small ones cost one file and one sync.

use std::collections::VecDeque;
use std::time::Duration;

use anabranch_log::{Allowance, CompactError, Log, PartitionKey, Pass, WriteError};
use anabranch_protocol::Offset;
use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::grace::Grace;
use super::keys::KeyMap;
use super::plan::{Due, Subject};
use super::scan::{Scan, ScanError};
use crate::blocking;
use crate::lane::Lane;
use crate::replication::ProposeError;

/// A lane whose disk is full must not hold up the others for longer than this.
const LANE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A partition that cannot be read is left alone for this long.
const FAILURE_REST: Duration = Duration::from_secs(10 * 60);
/// Bounds what the passes that go together hold besides their keys.
const PASSES_MAX: usize = 4096;

/// What the broker's settings allow a round.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub(super) memory_bytes: u64,
    pub(super) bytes_per_second: f64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RoundError {
    #[error(transparent)]
    Propose(#[from] ProposeError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("the lane's log is not taking writes")]
    Stalled,
    #[error("the disk is too full")]
    NoRoom,
}

/// Compacts one lane.
#[derive(Default)]
pub(super) struct Cleaner {
    /// When each partition that could not be read may be tried again.
    resting: HashMap<PartitionKey, Instant>,
    graces: HashMap<PartitionKey, Grace>,
}

impl Cleaner {
    /// Says whether it had to leave work that is due. `spare_bytes` tells how much of the disk it may fill.
    pub(super) async fn round(
        &mut self,
        lane: &Lane,
        mut subjects: Vec<Subject>,
        budget: Budget,
        spare_bytes: impl Fn() -> u64,
        now_ms: i64,
    ) -> Result<bool, RoundError> {
        let (log, began) = (lane.log(), Instant::now());
        let led = subjects.iter().filter(|_| lane.serving_term().is_some());
        let steps: Vec<_> = led.filter_map(|subject| subject.next_step(log, now_ms)).collect();
        if !steps.is_empty() {
            timeout(LANE_WAIT_MAX, lane.clean(steps, now_ms)).await.map_err(|_| RoundError::Stalled)??;
        }
        self.resting.retain(|_, until| *until > Instant::now());
        subjects.retain(|subject| !self.resting.contains_key(&subject.replica.key));
        let due = self.find_due(log, subjects, now_ms).await;
        if !due.is_empty() && spare_bytes() == 0 {
            return Err(RoundError::NoRoom);
        }
        let is_unsealed = |due: &Due| due.dirty.end > Offset(log.compacted(due.subject.replica.key).sealed_offset);
        // What a pass forgets, the state that a restart comes back to must have forgotten too.
        if due.iter().any(|due| is_unsealed(due) || due.horizon > Offset(0)) {
            timeout(LANE_WAIT_MAX, lane.checkpoint()).await.map_err(|_| RoundError::Stalled)?;
        }

        let late = due.iter().filter(|due| due.is_late);
        let late: Vec<_> = late.map(|due| (due.subject.clone(), due.dirty.start)).collect();
        let result =
            self.pass_over(log, due, budget, spare_bytes, || now_ms + began.elapsed().as_millis() as i64).await;
        let now_ms = now_ms + began.elapsed().as_millis() as i64;
        for (subject, from) in late {
            let until_ms = now_ms.saturating_add(subject.settings.delete_retention_ms);
            self.graces.entry(subject.replica.key).or_default().note_late_pass(from, until_ms);
        }
        result
    }

    async fn pass_over(
        &mut self,
        log: &Log,
        due: Vec<Due>,
        budget: Budget,
        spare_bytes: impl Fn() -> u64,
        now_ms: impl Fn() -> i64,
    ) -> Result<bool, RoundError> {
        let (mut due, mut has_more) = (VecDeque::from(due), false);
        while !due.is_empty() {
            let scans = self.scan_some(log, &mut due, budget).await;
            has_more |= scans.iter().any(Scan::is_full);
            let now_ms = now_ms();
            let subjects: Vec<_> = scans.iter().map(|scan| scan.subject.clone()).collect();
            let mut passes: Vec<_> = scans.into_iter().map(|scan| scan.into_pass(now_ms)).collect();
            while !passes.is_empty() {
                let bytes_max = Some(spare_bytes()).filter(|&bytes| bytes > 0).ok_or(RoundError::NoRoom)?;
                let allowance = Allowance { bytes_max, bytes_per_second_max: budget.bytes_per_second };
                passes = match advance(log, passes, allowance).await {
                    Ok(unfinished) => unfinished,
                    Err(CompactError::Write(error)) => return Err(error.into()),
                    Err(CompactError::Read(key, error)) => {
                        subjects.iter().filter(|it| it.replica.key == key).for_each(|it| self.rest(it, &error));
                        has_more = true;
                        Vec::new()
                    }
                };
            }
        }
        Ok(has_more)
    }

    /// Scans the first partition of `due`, and those after it whose keys are sure to fit in memory too.
    async fn scan_some(&mut self, log: &Log, due: &mut VecDeque<Due>, budget: Budget) -> Vec<Scan> {
        let (mut scans, mut memory_left) = (Vec::new(), budget.memory_bytes);
        while scans.len() < PASSES_MAX
            && let Some(next) = due.pop_front_if(|it| scans.is_empty() || it.records() <= KeyMap::keys_in(memory_left))
        {
            let subject = next.subject.clone();
            match scan(log, Scan::new(next, KeyMap::keys_in(memory_left)), budget.bytes_per_second).await {
                Ok(scan) => {
                    memory_left = memory_left.saturating_sub(scan.memory_bytes());
                    scans.push(scan);
                }
                Err(error) => self.rest(&subject, &error),
            }
        }
        scans
    }

    /// The most urgent first.
    async fn find_due(&mut self, log: &Log, subjects: Vec<Subject>, now_ms: i64) -> Vec<Due> {
        let log = log.clone();
        self.graces.retain(|_, grace| grace.horizon_max(now_ms).is_some());
        let mut graces = self.graces.clone();
        let judge = move |subject: Subject| {
            let horizon_max = graces.get_mut(&subject.replica.key).and_then(|grace| grace.horizon_max(now_ms));
            subject.due(&log, horizon_max, now_ms).map_err(|error| (subject, error)).transpose()
        };
        let verdicts = blocking::run(move || Vec::from_iter(subjects.into_iter().filter_map(judge))).await;
        let sound =
            verdicts.into_iter().filter_map(|it| it.map_err(|(subject, error)| self.rest(&subject, &error)).ok());
        let mut due: Vec<_> = sound.collect();
        due.sort_by(|a, b| b.urgency.total_cmp(&a.urgency));
        due
    }

    fn rest(&mut self, subject: &Subject, error: &dyn std::error::Error) {
        tracing::error!(topic = ?subject.topic, partition = subject.index, %error, "cannot compact a partition");
        self.resting.insert(subject.replica.key, Instant::now() + FAILURE_REST);
    }
}

async fn scan(log: &Log, mut scan: Scan, bytes_per_second: f64) -> Result<Scan, ScanError> {
    while !scan.is_done() {
        let (log, began) = (log.clone(), Instant::now());
        let read_bytes;
        (scan, read_bytes) = blocking::run(move || scan.step(&log).map(|bytes| (scan, bytes))).await?;
        let due = began + Duration::from_secs_f64(read_bytes as f64 / bytes_per_second);
        if due > Instant::now() {
            sleep_until(due).await;
        }
    }
    Ok(scan)
}

async fn advance(log: &Log, passes: Vec<Pass>, allowance: Allowance) -> Result<Vec<Pass>, CompactError> {
    let (done, result) = oneshot::channel();
    log.compact(passes, allowance, move |outcome| drop(done.send(outcome)));
    result.await.unwrap_or(Err(WriteError::Closed.into()))
}
