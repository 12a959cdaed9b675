//! Runs a state machine on each partition of an internal topic that this node leads.
//!
//! An operation reads the machine and asks for records and answers through a [`Step`]. The records are replayed into
//! the machine at once, so the next operation builds on them, and are appended to the partition in batches.
//!
//! **Invariant:** no answer leaves before every record up to its step has committed, so nobody sees uncommitted state.
//! **Invariant:** operations on one partition run in the order in which they were submitted.
//! **Invariant:** a partition with no operation, write or deadline ahead of it has no task.
//!
//! This module knows nothing of groups, and of transactions only how their batches look.

mod journal;
mod load;
mod shard;
mod step;
#[cfg(test)]
mod tests;
mod topic_journal;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use anabranch_protocol::{DecodeError, EncodeError, ErrorCode, Field, Message, ProducerId, Reader};
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::journal::{Journal, Tenure};
use self::shard::{Mailbox, Operation};
pub(crate) use self::step::{Gate, Now, Part, Reply, Responder, Room, Step};
pub(crate) use self::topic_journal::TopicJournal;
use crate::partitions::Changes;

/// A change to a machine's state, as one record of a compacted topic.
pub(crate) trait Record: Sized + Send {
    /// The key, and the value unless this is a tombstone.
    fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError>;

    /// Gives `None` for a kind of record that this release does not know, which fails the load.
    fn decode(key: Bytes, value: Option<Bytes>) -> Result<Option<Self>, DecodeError>;
}

/// Reads a record's value, which is led by its version. A later version may lay its fields out anew, and is refused.
pub(crate) fn decode_value<V: Message>(value: Option<Bytes>) -> Result<Option<V>, DecodeError> {
    let Some(mut reader) = value.map(Reader::new) else { return Ok(None) };
    let version = i16::read(&mut reader)?;
    V::read_from(&mut reader, version).map(Some)
}

/// The state of one partition. It does no I/O and reads no clock.
pub(crate) trait StateMachine: Send + 'static {
    type Record: Record;

    /// Applies a record, whether it was read while loading or has just been asked for.
    fn replay(&mut self, record: Self::Record);

    /// Takes a record that counts only if `producer`'s transaction commits. Only a machine that writes them gets any.
    fn replay_pending(&mut self, _producer: ProducerId, _record: Self::Record) {}

    /// Applies or drops the pending records of `producer`.
    fn replay_marker(&mut self, _producer: ProducerId, _commits: bool) {}

    /// Starts to serve, after the whole partition has been replayed.
    fn resume(&mut self, step: &mut Step<Self::Record>);

    /// When [`handle_timeout`](Self::handle_timeout) is due next.
    fn wake_at(&self) -> Option<Instant>;

    fn handle_timeout(&mut self, step: &mut Step<Self::Record>);

    /// Roughly the memory that it holds. This is asked after every step.
    fn size_bytes(&self) -> usize;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How long a write may take before its outcome counts as unknown.
    pub(crate) write_wait_max: Duration,
    /// How long operations wait for a partition to load before they get `COORDINATOR_LOAD_IN_PROGRESS`.
    pub(crate) load_wait_max: Duration,
    /// The size of all machines together, from which their [`Room`] follows.
    pub(crate) state_bytes_max: usize,
}

/// What all partitions of one coordinator have in common.
struct Shared<M> {
    journal: Arc<dyn Journal>,
    new_machine: Box<dyn Fn() -> M + Send + Sync>,
    limits: Limits,
    state_bytes: AtomicUsize,
}

/// The way in to the state machines. Dropping it stops them.
///
/// Each method submits its operation before it returns; the future only waits for the answer.
pub(crate) struct Coordinator<M: StateMachine> {
    shared: Arc<Shared<M>>,
    mailboxes: Mutex<HashMap<i32, Mailbox<M>>>,
}

impl<M: StateMachine> Coordinator<M> {
    pub(crate) fn new(
        journal: Arc<dyn Journal>,
        limits: Limits,
        new_machine: impl Fn() -> M + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared { journal, new_machine: Box::new(new_machine), limits, state_bytes: AtomicUsize::new(0) };
        Self { shared: Arc::new(shared), mailboxes: Mutex::default() }
    }

    /// Runs an operation that answers in its own step, on the machine that owns `key`.
    pub(crate) fn run<T, F>(&self, key: &str, operation: F) -> Reply<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>) -> T + Send + 'static,
    {
        self.run_on(self.partition_of(key), operation)
    }

    /// Runs an operation that may keep its responder, and answer in a later step.
    pub(crate) fn run_deferred<T, F>(&self, key: &str, operation: F) -> Reply<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>, Responder<T>) + Send + 'static,
    {
        self.submit(self.partition_of(key), operation)
    }

    /// Gives each machine all the items whose keys it owns, in one step. The operation returns one result for each of
    /// its items, and the results come back in the order of `items`.
    pub(crate) fn run_each<I, T, K, F>(
        &self,
        items: Vec<I>,
        key: K,
        operation: F,
    ) -> impl Future<Output = Vec<Result<T, ErrorCode>>> + Send + use<M, I, T, K, F>
    where
        I: Send + 'static,
        T: Send + 'static,
        K: Fn(&I) -> &str,
        F: FnOnce(&mut M, &mut Step<M::Record>, Vec<I>) -> Vec<T> + Clone + Send + 'static,
    {
        let mut results: Vec<_> = items.iter().map(|_| Err(ErrorCode::NOT_COORDINATOR)).collect();
        let mut shares = BTreeMap::<Option<i32>, (Vec<usize>, Vec<I>)>::new();
        for (position, item) in items.into_iter().enumerate() {
            let (positions, share) = shares.entry(self.partition_of(key(&item))).or_default();
            positions.push(position);
            share.push(item);
        }
        let submit = |(partition, (positions, share))| {
            let operation = operation.clone();
            (positions, self.run_on(partition, move |machine, step| operation(machine, step, share)))
        };
        let replies: Vec<(Vec<usize>, _)> = shares.into_iter().map(submit).collect();
        async move {
            for (positions, reply) in replies {
                match reply.await {
                    Ok(values) => positions.into_iter().zip(values).for_each(|(at, value)| results[at] = Ok(value)),
                    Err(error) => positions.into_iter().for_each(|at| results[at] = Err(error)),
                }
            }
            results
        }
    }

    /// Runs an operation on every partition that this node leads and that may hold something.
    pub(crate) fn run_everywhere<T, F>(&self, operation: F) -> Vec<Reply<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>) -> T + Clone + Send + 'static,
    {
        let journal = &self.shared.journal;
        let may_hold_something = |partition: &i32| {
            self.mailboxes.lock().contains_key(partition)
                || match journal.tenure(*partition) {
                    Ok(tenure) => !tenure.offsets.is_empty(),
                    Err(error) => error != ErrorCode::NOT_COORDINATOR,
                }
        };
        let partitions = (0..journal.partition_count().unwrap_or(0)).filter(may_hold_something);
        partitions.map(|partition| self.run_on(Some(partition), operation.clone())).collect()
    }

    /// The partitions that this node leads.
    pub(crate) fn tenures(&self) -> Vec<(i32, Tenure)> {
        let journal = &self.shared.journal;
        (0..journal.partition_count().unwrap_or(0)).filter_map(|it| Some((it, journal.tenure(it).ok()?))).collect()
    }

    /// Loads each partition as soon as this node leads it, and unloads it as soon as it does not, so that neither its
    /// timers nor its waiting requests wait for the next operation. It calls `gained` after it has begun a load.
    pub(crate) async fn follow(&self, mut changes: Changes, gained: impl Fn()) -> Infallible {
        let (journal, mut held) = (&self.shared.journal, HashMap::<i32, Tenure>::default());
        loop {
            let mut has_gained = false;
            for partition in 0..journal.partition_count().unwrap_or(0) {
                let (before, now) = (held.remove(&partition), journal.tenure(partition).ok());
                let is_same = match (&before, &now) {
                    (Some(before), Some(now)) => now.continues(before),
                    _ => before.is_none() && now.is_none(),
                };
                let has_records = now.as_ref().is_some_and(|now| !now.offsets.is_empty());
                if !is_same && (has_records || self.mailboxes.lock().contains_key(&partition)) {
                    drop(self.run_on(Some(partition), |_, _| ()));
                    has_gained |= has_records;
                }
                held.extend(now.map(|now| (partition, now)));
            }
            if has_gained {
                gained();
            }
            changes.next().await;
        }
    }

    /// What `list` gives on every partition that this node leads. It fails rather than leave out one that is loading.
    pub(crate) async fn gather<T, F>(&self, list: F) -> Result<Vec<T>, ErrorCode>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>) -> Vec<T> + Clone + Send + 'static,
    {
        let mut listed = Vec::new();
        for reply in self.run_everywhere(list) {
            match reply.await {
                Ok(items) => listed.extend(items),
                Err(ErrorCode::NOT_COORDINATOR) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(listed)
    }

    fn partition_of(&self, key: &str) -> Option<i32> {
        Some(partition_of(key, self.shared.journal.partition_count()?))
    }

    /// Runs an operation on the machine of `partition`, which is `None` while the topic does not exist.
    pub(crate) fn run_on<T, F>(&self, partition: Option<i32>, operation: F) -> Reply<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>) -> T + Send + 'static,
    {
        self.submit(partition, |machine, step, responder| {
            let response = operation(machine, step);
            step.respond(responder, response);
        })
    }

    fn submit<T, F>(&self, partition: Option<i32>, operation: F) -> Reply<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut M, &mut Step<M::Record>, Responder<T>) + Send + 'static,
    {
        let (responder, reply) = Responder::new();
        let operation: Operation<M> = Box::new(|turn| match turn {
            Ok((machine, step)) => operation(machine, step, responder),
            Err(error) => responder.send(Err(error)),
        });
        match partition {
            Some(partition) => {
                let mut mailboxes = self.mailboxes.lock();
                mailboxes.entry(partition).or_insert_with(|| Mailbox::new(partition, &self.shared)).post(operation);
            }
            None => operation(Err(ErrorCode::NOT_COORDINATOR)),
        }
        reply
    }
}

/// The partition that owns `key`, as Kafka and its tools compute it: from Java's hash of the string.
pub(crate) fn partition_of(key: &str, partition_count: i32) -> i32 {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count
}
