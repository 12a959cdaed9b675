//! The task that owns one partition's state machine: it loads it, runs its steps and holds back its answers.
//!
//! **Invariant:** the machine equals the replay of what has committed, followed by the writes in flight. When a write
//! fails that is no longer known, so the machine is dropped, and is loaded again only once those writes have ended.
//! **Invariant:** a write carries the epoch in which its machine was loaded.

use std::collections::VecDeque;
use std::future::pending;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::{Compression, ErrorCode};
use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::journal::Commit;
use super::load::{LoadError, replay_all};
use super::step::Answer;
use super::{Gate, Now, Part, Record, Room, Shared, StateMachine, Step, Tenure};
use crate::clock;
use crate::lane::{Incarnation, Verified};

/// Operations that may wait for one partition. More are told to try again.
pub(super) const QUEUED_OPERATIONS_MAX: usize = 10_000;
/// With this many writes in flight, operations wait, and then share the next write.
pub(super) const WRITES_IN_FLIGHT_MAX: usize = 4;
/// A batch takes no further steps once it has this many, or is this large.
const BATCH_STEPS_MAX: usize = 256;
const BATCH_BYTES_TARGET: usize = 512 << 10;
/// A step that takes a batch past this size goes on in another. Any smaller step is atomic.
pub(super) const BATCH_BYTES_MAX: usize = 4 << 20;

type Turn<'a, M> = (&'a mut M, &'a mut Step<<M as StateMachine>::Record>);
/// A request's work. It is called once: with its turn, or with the reason why it gets none.
pub(super) type Operation<M> = Box<dyn FnOnce(Result<Turn<'_, M>, ErrorCode>) + Send>;

/// Where a shard rests while it needs no task.
type Berth<M> = Mutex<Option<Shard<M>>>;

pub(super) struct Mailbox<M: StateMachine> {
    queue: mpsc::Sender<Operation<M>>,
    berth: Arc<Berth<M>>,
}

impl<M: StateMachine> Mailbox<M> {
    pub(super) fn new(partition: i32, shared: &Arc<Shared<M>>) -> Self {
        let (sender, queue) = mpsc::channel(QUEUED_OPERATIONS_MAX);
        let shard = Shard {
            partition,
            shared: Arc::clone(shared),
            queue,
            loaded: None,
            batch: BatchBuilder::new(),
            writer: None,
            answers: Vec::new(),
            writes: VecDeque::new(),
            abandoned_writes: Vec::new(),
        };
        Self { queue: sender, berth: Arc::new(Mutex::new(Some(shard))) }
    }

    pub(super) fn post(&self, operation: Operation<M>) {
        if let Err(refused) = self.queue.try_send(operation) {
            refused.into_inner()(Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
        }
        if let Some(shard) = self.berth.lock().take() {
            tokio::spawn(shard.run(Arc::downgrade(&self.berth)));
        }
    }
}

struct Shard<M: StateMachine> {
    partition: i32,
    shared: Arc<Shared<M>>,
    queue: mpsc::Receiver<Operation<M>>,
    loaded: Option<Loaded<M>>,
    /// The records and answers of steps that have not yet been sent on.
    batch: BatchBuilder,
    /// The producer to whose transaction `batch` belongs.
    writer: Option<(Incarnation, Verified)>,
    answers: Vec<Answer>,
    writes: VecDeque<Write>,
    /// Writes that nobody waits for any more, but that may still commit.
    abandoned_writes: Vec<Commit>,
}

struct Loaded<M> {
    machine: M,
    tenure: Tenure,
    /// Its part of [`Shared::state_bytes`].
    counted_bytes: usize,
}

struct Write {
    commit: Commit,
    deadline: Instant,
    answers: Vec<Answer>,
}

impl<M: StateMachine> Shard<M> {
    async fn run(mut self, berth: Weak<Berth<M>>) {
        loop {
            let wake_at = self.loaded.as_ref().and_then(|loaded| loaded.machine.wake_at());
            if wake_at.is_none() && self.writes.is_empty() {
                let Some(berth) = berth.upgrade() else { return };
                // Under the lock, a sender either has its operation seen here or finds the shard in its berth.
                let mut berth = berth.lock();
                if self.queue.is_empty() {
                    *berth = Some(self);
                    return;
                }
            }
            let may_write = self.writes.len() < WRITES_IN_FLIGHT_MAX;
            let served = tokio::select! {
                biased;
                committed = oldest_commit(&mut self.writes) => committed.map(|()| self.release_oldest()),
                operation = self.queue.recv(), if may_write => match operation {
                    Some(operation) => self.serve(operation).await,
                    None => return,
                },
                () = alarm(wake_at), if may_write => self.check_tenure().and_then(|()| self.finish_round()),
            };
            if let Err(error) = served {
                self.unload(error);
            }
        }
    }

    /// Runs `first`, and whatever else is waiting and fits into the same write.
    async fn serve(&mut self, first: Operation<M>) -> Result<(), ErrorCode> {
        if let Err(error) = self.check_tenure() {
            self.unload(error);
        }
        let mut next = if self.loaded.is_some() { Some(first) } else { self.load_for(first).await };
        let mut steps = 0;
        while let Some(operation) = next.take() {
            self.step(|machine, step| operation(Ok((machine, step))))?;
            steps += 1;
            if steps < BATCH_STEPS_MAX && self.batch.len() < BATCH_BYTES_TARGET {
                next = self.queue.try_recv().ok();
            }
        }
        self.finish_round()
    }

    /// Timeouts come after operations, so that a heartbeat which has waited in the queue still counts.
    fn finish_round(&mut self) -> Result<(), ErrorCode> {
        let wake_at = self.loaded.as_ref().and_then(|loaded| loaded.machine.wake_at());
        if wake_at.is_some_and(|wake_at| wake_at <= Instant::now().into_std()) {
            self.step(M::handle_timeout)?;
        }
        self.flush()
    }

    fn check_tenure(&self) -> Result<(), ErrorCode> {
        match &self.loaded {
            Some(loaded) if !self.shared.journal.tenure(self.partition)?.continues(&loaded.tenure) => {
                Err(ErrorCode::NOT_COORDINATOR)
            }
            _ => Ok(()),
        }
    }

    /// Loads the machine, and hands `first` back if it is still to run. After a short wait, operations are turned away.
    async fn load_for(&mut self, first: Operation<M>) -> Option<Operation<M>> {
        let mut first = Some(first);
        let mut loading = pin!(load(Arc::clone(&self.shared), self.partition, mem::take(&mut self.abandoned_writes)));
        let mut patience = pin!(sleep(self.shared.limits.load_wait_max));
        let loaded = loop {
            let too_late = tokio::select! {
                biased;
                loaded = &mut loading => break loaded,
                () = &mut patience, if first.is_some() => first.take(),
                operation = self.queue.recv(), if first.is_none() => operation,
            };
            too_late?(Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
        };
        let resumed = loaded.and_then(|loaded| {
            self.loaded = Some(loaded);
            self.step(M::resume)
        });
        if let Err(error) = resumed {
            self.unload(error);
            // Those behind it would only repeat the same load.
            let waiting = (0..self.queue.len()).map_while(|_| self.queue.try_recv().ok());
            first.take().into_iter().chain(waiting).for_each(|operation| operation(Err(error)));
        }
        first
    }

    fn step(&mut self, work: impl FnOnce(&mut M, &mut Step<M::Record>)) -> Result<(), ErrorCode> {
        let unix_ms = clock::unix_ms();
        let room = Room::left(self.shared.state_bytes.load(Ordering::Relaxed), self.shared.limits.state_bytes_max);
        let mut step = Step::new(Now { instant: Instant::now().into_std(), unix_ms }, room);
        step.epoch = self.loaded()?.tenure.epoch;
        // A fault in one machine must not leave its partition without an owner. What it left behind is dropped.
        let machine = &mut self.loaded()?.machine;
        catch_unwind(AssertUnwindSafe(|| work(machine, &mut step))).map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;

        let part = step.part;
        let (records, answers) = step.finish();
        let written = match part {
            None => records.into_iter().try_for_each(|record| self.write(record, unix_ms)),
            Some(part) => self.write_part(part, records, unix_ms),
        };
        self.answers.extend(answers);
        let loaded = self.loaded()?;
        let size_bytes = loaded.machine.size_bytes();
        let growth = size_bytes.wrapping_sub(mem::replace(&mut loaded.counted_bytes, size_bytes));
        self.shared.state_bytes.fetch_add(growth, Ordering::Relaxed);
        written
    }

    fn write_part(&mut self, part: Part, records: Vec<M::Record>, unix_ms: i64) -> Result<(), ErrorCode> {
        self.flush()?;
        match part {
            Part::Writes(producer, verified) => {
                self.writer = Some((producer, verified));
                let written = records.into_iter().try_for_each(|record| self.write(record, unix_ms));
                let written = written.and_then(|()| self.flush());
                self.writer = None;
                written
            }
            Part::Ends(marker, verified) => {
                self.loaded()?.machine.replay_marker(marker.producer.id, marker.commits);
                self.append(marker.encode(unix_ms)?, Some(verified))
            }
        }
    }

    fn write(&mut self, record: M::Record, unix_ms: i64) -> Result<(), ErrorCode> {
        let (key, value) = record.encode().map_err(|error| {
            tracing::error!(partition = self.partition, %error, "cannot encode a coordinator's record");
            ErrorCode::UNKNOWN_SERVER_ERROR
        })?;
        if self.batch.len() >= BATCH_BYTES_MAX {
            self.flush()?;
        }
        self.batch.push(unix_ms, Some(&key), value.as_deref(), &[]);
        match self.writer {
            Some((producer, _)) => self.loaded()?.machine.replay_pending(producer.id, record),
            None => self.loaded()?.machine.replay(record),
        }
        Ok(())
    }

    /// Appends the open batch, and puts the answers so far behind the last write.
    fn flush(&mut self) -> Result<(), ErrorCode> {
        if !self.batch.is_empty() {
            let batch = mem::take(&mut self.batch).finish(Compression::None, None);
            let mut batch = batch.map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
            if let Some((producer, _)) = self.writer {
                batch.set_producer(producer.id, producer.epoch, -1).set_transactional();
            }
            self.append(batch.freeze().into_bytes(), self.writer.map(|(_, verified)| verified))?;
        }
        self.answers.extract_if(.., |answer| answer.gate == Gate::Queued).for_each(|answer| answer.release(Ok(())));
        match self.writes.back_mut() {
            Some(write) => write.answers.append(&mut self.answers),
            None => self.answers.drain(..).for_each(|answer| answer.release(Ok(()))),
        }
        Ok(())
    }

    fn append(&mut self, batch: Bytes, verified: Option<Verified>) -> Result<(), ErrorCode> {
        let epoch = self.loaded()?.tenure.epoch;
        let mut commit = self.shared.journal.append(self.partition, epoch, batch, verified);
        if let Some(ended) = (&mut commit).now_or_never() {
            // Nothing may be sent behind a refused batch: it could commit, and builds on what did not.
            ended?;
            commit = Box::pin(async { Ok(()) });
        }
        let deadline = Instant::now() + self.shared.limits.write_wait_max;
        self.writes.push_back(Write { commit, deadline, answers: Vec::new() });
        Ok(())
    }

    fn release_oldest(&mut self) {
        let answers = self.writes.pop_front().into_iter().flat_map(|write| write.answers);
        answers.for_each(|answer| answer.release(Ok(())));
    }

    /// Drops the machine, and fails every answer that has not left.
    fn unload(&mut self, error: ErrorCode) {
        if let Some(loaded) = self.loaded.take() {
            match error {
                ErrorCode::NOT_COORDINATOR => tracing::debug!(self.partition, "a coordinator partition has moved"),
                _ => tracing::warn!(self.partition, %error, "unloading a coordinator partition"),
            }
            self.shared.state_bytes.fetch_sub(loaded.counted_bytes, Ordering::Relaxed);
        }
        self.batch = BatchBuilder::new();
        for write in self.writes.drain(..) {
            self.abandoned_writes.push(write.commit);
            self.answers.extend(write.answers);
        }
        self.answers.drain(..).for_each(|answer| answer.release(Err(error)));
    }

    fn loaded(&mut self) -> Result<&mut Loaded<M>, ErrorCode> {
        self.loaded.as_mut().ok_or(ErrorCode::NOT_COORDINATOR)
    }
}

/// How the oldest write ends. One that takes too long counts as failed, though it may still commit.
async fn oldest_commit(writes: &mut VecDeque<Write>) -> Result<(), ErrorCode> {
    let Some(write) = writes.front_mut() else { return pending().await };
    tokio::select! {
        biased;
        ended = &mut write.commit => {
            // A future that has ended must not be polled again, and the next load waits for this one if it failed.
            write.commit = Box::pin(async move { ended });
            ended
        }
        () = sleep_until(write.deadline) => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
    }
}

async fn alarm(at: Option<std::time::Instant>) {
    match at {
        Some(at) => sleep_until(at.into()).await,
        None => pending().await,
    }
}

async fn load<M: StateMachine>(
    shared: Arc<Shared<M>>,
    partition: i32,
    abandoned_writes: Vec<Commit>,
) -> Result<Loaded<M>, ErrorCode> {
    for write in abandoned_writes {
        // Whether it committed will show in the log.
        let _ = write.await;
    }
    let tenure = shared.journal.tenure(partition)?;
    let mut machine = (shared.new_machine)();
    match replay_all(&*shared.journal, partition, tenure.offsets.clone(), &mut machine).await {
        Ok(()) if !shared.journal.tenure(partition)?.continues(&tenure) => Err(ErrorCode::NOT_COORDINATOR),
        Ok(()) => Ok(Loaded { machine, tenure, counted_bytes: 0 }),
        Err(LoadError::Read(_, ErrorCode::NOT_COORDINATOR)) => Err(ErrorCode::NOT_COORDINATOR),
        Err(error) => {
            tracing::error!(partition, %error, "cannot load a coordinator partition");
            Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)
        }
    }
}
