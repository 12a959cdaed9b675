//! Fetches from one broker of the source, on one connection, and hands each answer to the lanes as one entry apiece.
//!
//! The next fetch does not wait for the entry to commit.
//!
//! **Invariant:** what is fetched and not committed stays under three times `fetch_max_bytes`, but for a larger batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::admin::OffsetQuery;
use anabranch_client::{RawConnection, TopicPartition};
use anabranch_protocol::messages::FetchResponse;
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::{ErrorCode, NodeId, Offset, TopicId};
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::flow::{Flow, Halt};
use super::session::Session;
use super::{Key, Shared, Target, checks};
use crate::clock;
use crate::lane::{AppendError, Change};
use crate::metadata::ShadowTopic;
use crate::partitions::ShadowSteps;
use crate::shadow::tasks::{Round, Setback};

const ANSWERS_COMMITTING_MAX: usize = 16;
/// So many times in a row, and what might have passed is taken for a fault.
const SUSPICIONS_MAX: u32 = 8;

struct Cursor {
    target: Target,
    /// `None` until it is checked, which is due at `retry_at`.
    flow: Option<Flow>,
    retry_at: Instant,
    failures: u32,
    suspicions: u32,
}

/// An answer's size, and for each step its partition, its least stable offset and its outcome.
type Committed = (usize, Vec<((Key, Offset), Result<(), AppendError>)>);

pub(super) struct Worker {
    shared: Arc<Shared>,
    broker: NodeId,
    assigned: watch::Receiver<Vec<Target>>,
    cursors: BTreeMap<Key, Cursor>,
    /// By the ids that the source gives them.
    names: HashMap<TopicId, Arc<str>>,
    session: Session,
    committing: FuturesOrdered<BoxFuture<'static, Committed>>,
    committing_bytes: usize,
    /// Those that the metadata has yet to take, one for each topic.
    faults: Vec<(Arc<ShadowTopic>, String)>,
    /// Of connections, in a row.
    failures: u32,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, broker: NodeId, assigned: watch::Receiver<Vec<Target>>) -> Self {
        let (cursors, names, session, committing, faults) = Default::default();
        Self { shared, broker, assigned, cursors, names, session, committing, committing_bytes: 0, faults, failures: 0 }
    }

    pub(super) async fn run(mut self) {
        loop {
            let Err(setback) = self.serve().await;
            if self.failures == 0 {
                let link = &self.shared.running.spec.name;
                tracing::warn!(link, broker = %self.broker, cause = %setback, "cannot copy from the source; retrying");
            }
            self.take_assignment();
            for cursor in self.cursors.values_mut() {
                cursor.flow = None;
                cursor.target.pulse.lock().trouble = Some(setback.to_string());
            }
            self.failures = self.failures.saturating_add(1);
            self.shared.doubt.notify_one();
            sleep(self.shared.backoff(self.failures)).await;
        }
    }

    /// For as long as one connection lasts.
    async fn serve(&mut self) -> Result<std::convert::Infallible, Setback> {
        let shared = self.shared.clone();
        let round = shared.running.round(&shared.node).await?;
        let connection = round.source.client.open_raw(self.broker).await?;
        let options = &shared.running.spec.client;
        loop {
            self.take_assignment();
            self.check_due(&round, &connection).await?;
            // Some are seen only once, so each is kept until the metadata has it.
            checks::fault(&shared.node, &self.faults).await?;
            self.faults.clear();
            if self.cursors.values().all(|cursor| cursor.flow.is_none()) {
                self.idle().await;
                continue;
            }
            let flows = self.cursors.values_mut().filter_map(|it| Some((&it.target, it.flow.as_mut()?)));
            let (versions, request) = self.session.request(flows, options, shared.fetch_bytes_max());
            let hold = Duration::from_millis(options.fetch_wait_max_ms.into());
            let response = connection.ask(versions, &request, hold).await?;
            let refused = |code| Setback::Unavailable(format!("the source refuses to be fetched from: {code}"));
            if !self.session.note(&response).map_err(refused)? {
                continue;
            }
            let (bytes, out_of_range) = self.store(response)?;
            self.failures = 0;
            self.relocate(&round, out_of_range).await;
            self.settle(2 * options.fetch_max_bytes as usize, ANSWERS_COMMITTING_MAX).await;
            if let Some(delay) = Some(shared.charge(bytes)).filter(|delay| !delay.is_zero()) {
                sleep(delay).await;
            }
        }
    }

    fn take_assignment(&mut self) {
        if !self.assigned.has_changed().unwrap_or_default() {
            return;
        }
        let mut before = std::mem::take(&mut self.cursors);
        self.names.clear();
        for target in self.assigned.borrow_and_update().iter() {
            let new =
                || Cursor { target: target.clone(), flow: None, retry_at: Instant::now(), failures: 0, suspicions: 0 };
            let cursor = before.remove(&target.key).filter(|cursor| cursor.target == *target).unwrap_or_else(new);
            self.cursors.insert(target.key.clone(), cursor);
            self.names.insert(target.shadow.source_topic_id.get(), target.key.0.clone());
        }
        self.session.reopen();
    }

    /// Waits until a partition is due, or the assignment changes.
    async fn idle(&mut self) {
        let due = self.cursors.values().map(|cursor| cursor.retry_at).min();
        let mut assigned = self.assigned.clone();
        tokio::select! {
            Ok(()) = assigned.changed() => {}
            () = sleep_until(due.unwrap_or_else(|| Instant::now() + self.shared.backoff(1))) => {}
        }
    }

    async fn check_due(&mut self, round: &Round, connection: &RawConnection) -> Result<(), Setback> {
        let now = Instant::now();
        let due = self.cursors.values().filter(|cursor| cursor.flow.is_none() && cursor.retry_at <= now);
        let due: Vec<_> = due.map(|cursor| cursor.target.clone()).collect();
        if due.is_empty() {
            return Ok(());
        }
        // A flow resumes from the lane's end, which must first stand still.
        self.settle(0, 0).await;
        let checked = checks::check(connection, self.broker, &round.link, &due).await?;
        for (Target { key, .. }, outcome) in due.iter().zip(checked) {
            match (outcome, self.cursors.get_mut(key)) {
                (Ok(flow), Some(cursor)) => {
                    cursor.flow = Some(flow);
                    self.session.reopen();
                }
                (Ok(_), None) => {}
                (Err(halt), _) => self.halt(key, halt),
            }
        }
        Ok(())
    }

    /// Queues what `response` brings. Gives its size, and the partitions whose offsets the source does not have.
    fn store(&mut self, response: FetchResponse) -> Result<(usize, Vec<Key>), Setback> {
        let (shared, now_ms) = (self.shared.clone(), clock::unix_ms());
        let image = shared.node.metadata.image();
        let size = |answer: &PartitionData| answer.records.as_ref().map_or(0, |records| records.len());
        let bytes = response.responses.iter().flat_map(|topic| &topic.partitions).map(size).sum();
        let lane_of = |(name, index): &Key| image.topic(name)?.lane(*index);
        let lacks_room = || self.cursors.keys().filter_map(lane_of).any(|lane| !shared.node.has_room_for(lane));
        let is_follower_full = shared.node.cluster.view().full().next().is_some() && lacks_room();
        if bytes > 0 && (is_follower_full || !shared.node.partitions.admits(bytes, &image)) {
            return Err(Setback::Faulted(checks::DISK_FULL.into()));
        }
        let is_paused = image.shadows().link(&shared.running.spec.name).is_none_or(|link| link.paused);
        let (mut steps, mut stepped, mut out_of_range) = (ShadowSteps::default(), Vec::new(), Vec::new());
        for answers in response.responses {
            let name = match answers.topic_id.known() {
                Some(id) => self.names.get(&id).cloned().unwrap_or_default(),
                None => answers.topic.into(),
            };
            let is_following = |id| !is_paused && image.shadows().topic(id).is_some_and(|it| it.is_following());
            let topic = image.topic(&name).filter(|topic| is_following(topic.id));
            for answer in answers.partitions {
                let key = (name.clone(), answer.partition_index);
                let Some(Cursor { target, flow: Some(flow), failures, suspicions, .. }) = self.cursors.get_mut(&key)
                else {
                    continue;
                };
                if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                    out_of_range.push(key);
                    continue;
                }
                let stopped = || Halt::Retry("the copy was stopped".into());
                let (has_records, is_compacted) =
                    (size(&answer) > 0, topic.map(|it| it.settings.cleanup_policy.compact));
                match is_compacted.ok_or_else(stopped).and_then(|is_compacted| flow.take(answer, is_compacted)) {
                    Ok(Some(taken)) => {
                        if let Some(traffic) = topic.map(|topic| &topic.traffic) {
                            traffic.produced_records.inc_by(taken.records);
                            traffic.produced_bytes.inc_by(taken.batches.iter().map(|it| it.len() as u64).sum());
                        }
                        if has_records {
                            (*failures, *suspicions) = (0, 0);
                        }
                        let copy = Change::Copy(taken.fetched);
                        steps.push(&target.partition, target.shadow.generation, copy, taken.batches);
                        stepped.push((key, taken.stable_min));
                    }
                    Ok(None) if flow.is_caught_up() => (*failures, *suspicions) = (0, 0),
                    Ok(None) => {}
                    Err(halt) => self.halt(&key, halt),
                }
            }
        }
        if !steps.is_empty() {
            let committed = steps.submit().map(move |outcomes| (bytes, stepped.into_iter().zip(outcomes).collect()));
            self.committing.push_back(committed.boxed());
            self.committing_bytes += bytes;
        }
        for (target, flow) in self.cursors.values().filter_map(|it| Some((&it.target, it.flow.as_ref()?))) {
            let mut pulse = target.pulse.lock();
            (pulse.trouble, pulse.source_end) = (None, flow.source_end.or(pulse.source_end));
            if flow.is_caught_up() {
                pulse.caught_up_ms = Some(now_ms);
            }
        }
        Ok((bytes, out_of_range))
    }

    async fn relocate(&mut self, round: &Round, keys: Vec<Key>) {
        if keys.is_empty() {
            return;
        }
        let partitions: Vec<_> = keys.iter().map(|(name, index)| TopicPartition::new(name.clone(), *index)).collect();
        let starts = round.source.admin.list_offsets(partitions.clone(), OffsetQuery::Earliest).await;
        let ends = round.source.admin.list_offsets(partitions.clone(), OffsetQuery::Latest).await;
        for (key, partition) in keys.iter().zip(&partitions) {
            let [start, end] = [&starts, &ends].map(|found| Some((*found.get(partition)?.as_ref().ok()?)?.offset));
            let flow = self.cursors.get_mut(key).and_then(|cursor| cursor.flow.as_mut());
            let relocated = flow.zip(start.zip(end)).map(|(flow, (start, end))| flow.relocate(start, end));
            if let Err(halt) = relocated.unwrap_or(Err(Halt::refused(ErrorCode::OFFSET_OUT_OF_RANGE))) {
                self.halt(key, halt);
            }
        }
    }

    /// Takes the outcomes that are ready, and waits for more until what is left is within these limits.
    async fn settle(&mut self, bytes_max: usize, answers_max: usize) {
        loop {
            let is_over = self.committing_bytes > bytes_max || self.committing.len() > answers_max;
            let next =
                if is_over { self.committing.next().await } else { self.committing.next().now_or_never().flatten() };
            let Some((bytes, outcomes)) = next else { return };
            self.committing_bytes -= bytes;
            for ((key, stable_min), outcome) in outcomes {
                let Some(cursor) = self.cursors.get(&key).filter(|cursor| cursor.flow.is_some()) else { continue };
                let stable = cursor.target.partition.watermarks().stable;
                match outcome {
                    Err(AppendError::DiskFull) => self.halt(&key, Halt::Retry(checks::DISK_FULL.into())),
                    Err(error) => self.halt(&key, Halt::Retry(format!("this cluster did not store it: {error}"))),
                    Ok(()) if stable < stable_min => {
                        let lost = format!("the source compacted away how the transaction at offset {stable} ended");
                        self.halt(&key, Halt::Fault(lost));
                    }
                    Ok(()) => {}
                }
            }
        }
    }

    fn halt(&mut self, key: &Key, halt: Halt) {
        let Some(cursor) = self.cursors.get_mut(key) else { return };
        cursor.failures = cursor.failures.saturating_add(1);
        cursor.suspicions += u32::from(matches!(halt, Halt::Suspect(_)));
        cursor.retry_at = Instant::now() + self.shared.backoff(cursor.failures);
        let is_fault = matches!(halt, Halt::Fault(_)) || cursor.suspicions >= SUSPICIONS_MAX;
        let (Halt::Retry(reason) | Halt::Suspect(reason) | Halt::Fault(reason)) = halt;
        if is_fault && !self.faults.iter().any(|(shadow, _)| Arc::ptr_eq(shadow, &cursor.target.shadow)) {
            self.faults.push((cursor.target.shadow.clone(), format!("partition {}: {reason}", key.1)));
        }
        cursor.target.pulse.lock().trouble = Some(reason);
        if let Some(flow) = cursor.flow.take() {
            // The answer that halts it may be the only one to show how much the copy lacks.
            let mut pulse = cursor.target.pulse.lock();
            pulse.source_end = flow.source_end.or(pulse.source_end);
            self.session.reopen();
        }
        self.shared.doubt.notify_one();
    }
}
