//! The runtime alone: a machine that sums numbers, on a journal whose writes end when a test says so.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::batch::{Batch, BatchBuilder};
use anabranch_protocol::{
    Compression, DecodeError, EncodeError, ErrorCode, Field, LeaderEpoch, Offset, Reader, TopicId,
};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::journal::Commit;
use super::shard::{BATCH_BYTES_MAX, QUEUED_OPERATIONS_MAX, WRITES_IN_FLIGHT_MAX};
use super::{Coordinator, Journal, Limits, Record, Reply, Responder, Room, StateMachine, Step, Tenure, partition_of};
use crate::lane::Verified;

const NEVER: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_millis(5);
const PATIENT: Limits = Limits { write_wait_max: NEVER, load_wait_max: NEVER, state_bytes_max: 100 };

struct Add {
    amount: i32,
    padding: usize,
}

impl Record for Add {
    fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        Ok((Bytes::copy_from_slice(&self.amount.to_be_bytes()), Some(vec![0; self.padding].into())))
    }

    fn decode(key: Bytes, _: Option<Bytes>) -> Result<Option<Self>, DecodeError> {
        Ok(Some(Self { amount: i32::read(&mut Reader::new(key))?, padding: 0 }))
    }
}

#[derive(Default)]
struct Sum {
    total: i32,
    alarm: Option<(Instant, Responder<i32>)>,
}

impl StateMachine for Sum {
    type Record = Add;

    fn replay(&mut self, record: Add) {
        self.total += record.amount;
    }

    fn resume(&mut self, _: &mut Step<Add>) {}

    fn wake_at(&self) -> Option<Instant> {
        self.alarm.as_ref().map(|(at, _)| *at)
    }

    fn handle_timeout(&mut self, step: &mut Step<Add>) {
        step.write(Add { amount: 1, padding: 0 });
        step.respond(self.alarm.take().unwrap().1, self.total);
    }

    fn size_bytes(&self) -> usize {
        self.total.try_into().unwrap()
    }
}

type Acknowledge = oneshot::Sender<Result<(), ErrorCode>>;

/// Partition 0 of two. This node does not lead the other.
#[derive(Default)]
struct Log {
    epoch: LeaderEpoch,
    committed: Vec<Batch>,
    in_flight: VecDeque<(Bytes, LeaderEpoch, Acknowledge)>,
    refuses_appends: bool,
    reads: usize,
}

impl Log {
    fn end(&self) -> Offset {
        self.committed.last().map_or(Offset(0), |batch| batch.last_offset().next())
    }

    fn store(&mut self, batch: Bytes) {
        let mut batch = Batch::parse(batch).unwrap().edit();
        batch.set_base_offset(self.end());
        self.committed.push(batch.freeze());
    }
}

impl Journal for Mutex<Log> {
    fn partition_count(&self) -> Option<i32> {
        Some(2)
    }

    fn tenure(&self, partition: i32) -> Result<Tenure, ErrorCode> {
        let log = self.lock();
        (partition == 0)
            .then(|| Tenure { topic: TopicId::NONE, epoch: log.epoch, offsets: Offset(0)..log.end() })
            .ok_or(ErrorCode::NOT_COORDINATOR)
    }

    fn read(&self, _: i32, offset: Offset, _: usize) -> BoxFuture<'static, Result<Bytes, ErrorCode>> {
        let mut log = self.lock();
        log.reads += 1;
        let batch = log.committed.iter().find(|batch| batch.last_offset() >= offset).unwrap().bytes().clone();
        Box::pin(async { Ok(batch) })
    }

    fn append(&self, _: i32, epoch: LeaderEpoch, batch: Bytes, _: Option<Verified>) -> Commit {
        let mut log = self.lock();
        if log.refuses_appends {
            return Box::pin(async { Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) });
        }
        let (sender, receiver) = oneshot::channel();
        log.in_flight.push_back((batch, epoch, sender));
        Box::pin(async { receiver.await.unwrap() })
    }
}

/// Keys of partitions 0 and 1.
const OURS: &str = "b";
const THEIRS: &str = "a";

struct Rig {
    log: Arc<Mutex<Log>>,
    coordinator: Coordinator<Sum>,
}

impl Rig {
    fn new(limits: Limits) -> Self {
        let log = Arc::new(Mutex::new(Log::default()));
        Self { coordinator: Coordinator::new(log.clone(), limits, Sum::default), log }
    }

    fn add(&self, amount: i32) -> Reply<()> {
        self.coordinator.run(OURS, move |_, step| step.write(Add { amount, padding: 0 }))
    }

    fn total(&self) -> Reply<i32> {
        self.coordinator.run(OURS, |sum, _| sum.total)
    }

    fn total_after(&self, wait: Duration) -> Reply<i32> {
        self.coordinator
            .run_deferred(OURS, move |sum, step, responder| sum.alarm = Some((step.now.instant + wait, responder)))
    }

    /// Ends the oldest write once there is one. It is stored whatever `result` says: that is the harder case.
    async fn end_write(&self, result: Result<(), ErrorCode>) -> LeaderEpoch {
        while self.log.lock().in_flight.is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let mut log = self.log.lock();
        let (batch, epoch, sender) = log.in_flight.pop_front().unwrap();
        log.store(batch);
        sender.send(result).unwrap();
        epoch
    }
}

/// Lets the shard do all that it can without the clock. The tests' runtime has one thread, so this is no race.
async fn settle() {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}

#[test]
fn keys_hash_as_in_java() {
    // The last one's hash is the one integer that has no absolute value.
    let partitions = ["", "test", "console-consumer-1", "😀", "polygenelubricants"].map(|key| partition_of(key, 50));
    assert_eq!(partitions, [0, 48, 24, 49, 0]);
}

#[tokio::test]
async fn a_write_and_the_reads_behind_it_are_answered_only_once_it_commits() {
    let rig = Rig::new(PATIENT);
    let mut added = rig.add(5);
    settle().await;
    let mut total = rig.total();
    settle().await;
    assert_eq!(((&mut added).now_or_never(), (&mut total).now_or_never()), (None, None));
    rig.end_write(Ok(())).await;
    assert_eq!((added.await, total.await), (Ok(()), Ok(5)));
}

#[tokio::test]
async fn writes_are_pipelined_and_those_that_wait_share_a_batch() {
    let rig = Rig::new(PATIENT);
    let mut replies = Vec::new();
    for _ in 0..WRITES_IN_FLIGHT_MAX + 10 {
        replies.push(rig.add(1));
        settle().await;
    }
    assert_eq!(rig.log.lock().in_flight.len(), WRITES_IN_FLIGHT_MAX);
    for _ in 0..=WRITES_IN_FLIGHT_MAX {
        rig.end_write(Ok(())).await;
    }
    assert!(join_all(replies).await.iter().all(Result::is_ok));
    assert_eq!(rig.log.lock().committed[WRITES_IN_FLIGHT_MAX].record_count(), 10);
}

#[tokio::test]
async fn a_huge_step_is_split_and_answered_after_its_last_batch() {
    let rig = Rig::new(PATIENT);
    let huge = || Add { amount: 1, padding: BATCH_BYTES_MAX };
    let mut reply = rig.coordinator.run(OURS, move |_, step| [huge(), huge()].map(|record| step.write(record)));
    rig.end_write(Ok(())).await;
    settle().await;
    assert_eq!((&mut reply).now_or_never(), None);
    rig.end_write(Ok(())).await;
    assert!(reply.await.is_ok());
}

#[tokio::test]
async fn a_refused_write_leaves_no_trace() {
    let rig = Rig::new(PATIENT);
    rig.log.lock().refuses_appends = true;
    let (added, total) = (rig.add(5), rig.total());
    assert_eq!(added.await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(total.await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(rig.total().await, Ok(0));
}

#[tokio::test]
async fn after_a_failure_the_state_is_read_again_once_the_other_writes_have_ended() {
    let rig = Rig::new(PATIENT);
    let (waiting, first) = (rig.total_after(NEVER), rig.add(1));
    settle().await;
    let second = rig.add(2);
    settle().await;
    rig.end_write(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)).await;
    assert_eq!(join_all([first, second]).await, [Err(ErrorCode::COORDINATOR_NOT_AVAILABLE); 2]);
    assert_eq!(waiting.await, Err(ErrorCode::NOT_COORDINATOR));

    let total = rig.total();
    settle().await;
    rig.end_write(Ok(())).await;
    assert_eq!(total.await, Ok(3));
}

#[tokio::test]
async fn a_write_that_hangs_times_out_and_so_does_the_wait_for_the_load() {
    let rig = Rig::new(Limits { write_wait_max: SOON, load_wait_max: SOON, ..PATIENT });
    assert_eq!(rig.add(1).await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(join_all([rig.total(), rig.total()]).await, [Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS); 2]);
    rig.end_write(Ok(())).await;
    settle().await;
    assert_eq!(rig.total().await, Ok(1));
}

#[tokio::test]
async fn a_new_epoch_loads_anew_and_writes_carry_it() {
    let rig = Rig::new(PATIENT);
    let (waiting, added) = (rig.total_after(NEVER), rig.add(1));
    assert_eq!((rig.end_write(Ok(())).await, added.await), (LeaderEpoch(0), Ok(())));
    {
        // Another node led in between, and wrote the same again.
        let mut log = rig.log.lock();
        let batch = log.committed[0].bytes().clone();
        log.store(batch);
        log.epoch = LeaderEpoch(2);
    }
    assert_eq!((rig.total().await, waiting.await), (Ok(2), Err(ErrorCode::NOT_COORDINATOR)));
    drop(rig.add(1));
    assert_eq!(rig.end_write(Ok(())).await, LeaderEpoch(2));
}

#[tokio::test]
async fn a_deadline_wakes_the_machine() {
    let rig = Rig::new(PATIENT);
    let reply = rig.total_after(SOON);
    rig.end_write(Ok(())).await;
    assert_eq!((reply.await, rig.total().await), (Ok(0), Ok(1)));
}

#[tokio::test]
async fn an_idle_partition_keeps_its_state_but_no_task() {
    let rig = Rig::new(PATIENT);
    assert!(rig.coordinator.run_everywhere(|_, _| ()).is_empty());
    drop(rig.add(1));
    rig.end_write(Ok(())).await;
    settle().await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!(join_all(rig.coordinator.run_everywhere(|sum, _| sum.total)).await, [Ok(1)]);
    assert_eq!(rig.log.lock().reads, 0);
}

#[tokio::test]
async fn dropping_the_coordinator_ends_its_tasks() {
    let rig = Rig::new(PATIENT);
    let waiting = rig.total_after(NEVER);
    settle().await;
    drop(rig);
    assert_eq!(waiting.await, Err(ErrorCode::NOT_COORDINATOR));
}

#[tokio::test]
async fn each_item_gets_the_result_of_its_own_partition() {
    let rig = Rig::new(PATIENT);
    let results = rig.coordinator.run_each(vec![OURS, THEIRS, "d"], |key| key, |_, _, keys| keys);
    assert_eq!(results.await, [Ok(OURS), Err(ErrorCode::NOT_COORDINATOR), Ok("d")]);
}

#[tokio::test]
async fn a_full_queue_asks_the_client_to_try_again() {
    let rig = Rig::new(PATIENT);
    let queued: Vec<_> = (0..QUEUED_OPERATIONS_MAX).map(|_| rig.total()).collect();
    assert_eq!(rig.total().await, Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
    assert!(join_all(queued).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn room_follows_the_size_of_the_state() {
    let rig = Rig::new(PATIENT);
    for (amount, expected) in
        [(74, Room::ForNewEntries), (1, Room::ForGrowth), (25, Room::None), (-99, Room::ForNewEntries)]
    {
        drop(rig.add(amount));
        rig.end_write(Ok(())).await;
        assert_eq!(rig.coordinator.run(OURS, |_, step| step.room).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_damaged_record_fails_the_load() {
    let rig = Rig::new(PATIENT);
    let mut batch = BatchBuilder::new();
    batch.push(0, Some(b"?"), None, &[]);
    rig.log.lock().store(batch.finish(Compression::None, None).unwrap().freeze().into_bytes());
    assert_eq!(rig.total().await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
}

#[tokio::test]
async fn a_panic_costs_only_the_state_that_it_may_have_spoiled() {
    let rig = Rig::new(PATIENT);
    let spoil = rig.coordinator.run::<(), _>(OURS, |sum, _| {
        sum.total = 13;
        panic!("a fault in the machine");
    });
    assert!(spoil.await.is_err());
    assert_eq!(rig.total().await, Ok(0));
}

#[tokio::test]
async fn an_early_effect_follows_its_record_into_the_queue_and_never_a_refused_one() {
    let rig = Rig::new(PATIENT);
    let add = || {
        let log = rig.log.clone();
        rig.coordinator.run_deferred(OURS, move |_, step, responder| {
            step.write(Add { amount: 1, padding: 0 });
            step.then(super::Gate::Queued, move |queued| responder.send(queued.map(|()| log.lock().in_flight.len())));
        })
    };
    assert_eq!(add().await, Ok(1));
    rig.log.lock().refuses_appends = true;
    assert_eq!(add().await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
}
