//! Offers messages at a fixed rate, to one partition after another, and times each until a waiting consumer has it.
//!
//! Like a real producer, it has five requests in flight at most, and sends together what became due while it waited.
//!
//! **Invariant:** a message's time counts from when it was due, not from when it was sent. So a broker that stalls is
//! charged for every message that it held up.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anabranch_protocol::messages::OffsetCommitRequest;
use anabranch_protocol::messages::produce_request::PartitionProduceData;
use anabranch_protocol::{Field, Offset};
use anyhow::{Result, anyhow, ensure};

use crate::connection::{Connection, Ready};
use crate::groups::{self, Group};
use crate::topic::Topic;
use crate::window::LEAD_IN;
use crate::{fetch, latency, produce};

const RECORD_BYTES: usize = 1000;
const IN_FLIGHT_MAX: usize = 5;
/// Keeps a request under the 1 MB that a producer allows by default.
const REQUEST_RECORDS_MAX: u32 = 1000;
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Load {
    #[arg(long)]
    seconds: f64,
    #[arg(long)]
    messages_per_second: NonZero<u32>,
    #[arg(long)]
    records_per_message: NonZero<u32>,
    /// This many consumers each read everything, and commit for a group of their own. Else one reads, without a group.
    #[arg(long)]
    groups: Option<NonZero<usize>>,
}

struct Schedule {
    start: Instant,
    period: Duration,
    /// The messages before this turn are not timed.
    first_timed: u32,
    turns: u32,
}

impl Schedule {
    fn due(&self, turn: u32) -> Instant {
        self.start + self.period * turn
    }
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let (mut producer, first) = (topic.connect()?, topic.ends()?);
        let mut consumers = Vec::new();
        for number in 0..self.groups.map_or(1, NonZero::get) {
            let committer = self.groups.map(|_| Committer::start(topic, number, &first)).transpose()?;
            consumers.push((topic.connect()?, committer));
        }

        let period = Duration::from_secs(1) / self.messages_per_second.get();
        let first_timed = LEAD_IN.div_duration_f64(period) as u32;
        let turns = first_timed + Duration::try_from_secs_f64(self.seconds)?.div_duration_f64(period).ceil() as u32;
        let schedule = Schedule { start: Instant::now(), period, first_timed, turns };
        let samples = thread::scope(|scope| {
            let (schedule, first) = (&schedule, &first);
            let read =
                |(consumer, committer)| scope.spawn(move || self.read(topic, schedule, first, consumer, committer));
            let readers: Vec<_> = consumers.into_iter().map(read).collect();
            self.write(topic, schedule, &mut producer)?;
            let join = |reader: thread::ScopedJoinHandle<_>| reader.join().map_err(|_| anyhow!("a reader panicked"))?;
            readers.into_iter().map(join).collect::<Result<Vec<Vec<_>>>>()
        })?;
        latency::report(samples.concat())
    }

    fn write(&self, topic: &Topic, schedule: &Schedule, producer: &mut Connection) -> Result<()> {
        let (records, mut in_flight, mut turn) = (self.records_per_message.get(), VecDeque::new(), 0);
        while turn < schedule.turns {
            if in_flight.len() == IN_FLIGHT_MAX
                && let Some((request, batches)) = in_flight.pop_front()
            {
                produce::check(producer.receive(&request)?, batches)?;
            }
            sleep(schedule.due(turn).saturating_duration_since(Instant::now()));
            let (now, mut due) = (Instant::now(), BTreeMap::<i32, u32>::new());
            let end = schedule.turns.min(turn + (REQUEST_RECORDS_MAX / records).max(1));
            while turn < end && schedule.due(turn) <= now {
                if turn == schedule.first_timed {
                    println!("start");
                }
                *due.entry(turn as i32 % topic.partitions).or_default() += records;
                turn += 1;
            }
            let data = due.iter().map(|(&index, &records)| {
                Ok(PartitionProduceData {
                    index,
                    records: Some(produce::batch(records as usize, RECORD_BYTES)?.into()),
                })
            });
            let request = Ready::new(&produce::request_of(topic, data.collect::<Result<_>>()?), turn as i32)?;
            producer.send(&request)?;
            in_flight.push_back((request, due.len()));
        }
        in_flight.into_iter().try_for_each(|(request, batches)| produce::check(producer.receive(&request)?, batches))
    }

    fn read(
        &self,
        topic: &Topic,
        schedule: &Schedule,
        first: &[Offset],
        mut consumer: Connection,
        mut committer: Option<Committer>,
    ) -> Result<Vec<Duration>> {
        let (partitions, mut positions) = (Vec::from_iter(0..topic.partitions), first.to_vec());
        let (mut seen, mut samples) = (vec![0; first.len()], Vec::new());
        while seen.iter().sum::<u32>() < schedule.turns {
            fetch::advance(consumer.call(&fetch::request(topic, &partitions, &positions))?, &mut positions)?;
            let now = Instant::now();
            for (index, seen) in seen.iter_mut().enumerate() {
                let messages = (positions[index].0 - first[index].0) as u32 / self.records_per_message;
                let turns = (*seen..messages).map(|message| message * first.len() as u32 + index as u32);
                samples.extend(turns.filter(|turn| *turn >= schedule.first_timed).map(|turn| now - schedule.due(turn)));
                *seen = messages;
            }
            committer.as_mut().map_or(Ok(()), |committer| committer.note(topic, &positions))?;
        }
        ensure!(seen.iter().sum::<u32>() == schedule.turns, "Fetch gave more than was produced");
        committer.map_or(Ok(()), |committer| committer.finish(topic, &positions))?;
        Ok(samples)
    }
}

/// Commits on a connection of its own, and reads an answer only when the next commit is due.
struct Committer {
    connection: Connection,
    group: Group,
    unanswered: Option<Ready<OffsetCommitRequest>>,
    due: Instant,
}

impl Committer {
    fn start(topic: &Topic, number: usize, positions: &[Offset]) -> Result<Self> {
        let (mut connection, group) = (groups::coordinator(topic)?, Group::new(topic, number));
        connection.insist(&group.commit(topic, positions))?;
        Ok(Self { connection, group, unanswered: None, due: Instant::now() })
    }

    fn note(&mut self, topic: &Topic, positions: &[Offset]) -> Result<()> {
        if Instant::now() >= self.due {
            self.take_answer()?;
            let commit = Ready::new(&self.group.commit(topic, positions), 0)?;
            self.connection.send(&commit)?;
            (self.unanswered, self.due) = (Some(commit), Instant::now() + COMMIT_INTERVAL);
        }
        Ok(())
    }

    fn take_answer(&mut self) -> Result<()> {
        let answer = self.unanswered.take().map(|commit| self.connection.receive(&commit)).transpose()?;
        answer.and_then(|answer| answer.first_error()).map_or(Ok(()), |error| Err(anyhow!("OffsetCommit: {error}")))
    }

    fn finish(mut self, topic: &Topic, positions: &[Offset]) -> Result<()> {
        self.take_answer()?;
        self.connection.insist(&self.group.commit(topic, positions))?;
        self.group.check(&mut self.connection, topic, positions)
    }
}
