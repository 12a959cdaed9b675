//! Plays lines of `command => outcome` against a [`TransactionMachine`], on a clock that moves only when told to.
//!
//! All is about one id, whose timeout is 60 s. `7.2` is producer 7 at epoch 2, and unused ids count from 7. A request
//! speaks the new protocol unless it says `old`. The outcome lists the attempts at markers that a command began, then
//! the answers that it released. `marked` and `failed` report on the oldest attempt that is underway.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::{ErrorCode, ProducerId};
use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::coordinator::{Now, Record as _, Reply, Responder, Room, StateMachine};
use crate::lane::Incarnation;
use crate::transactions::machine::{End, Ending, Init, Refusal, Renewed, TransactionMachine};
use crate::transactions::record::Record;
use crate::transactions::transaction::Transaction;
use crate::transactions::{Protocol, Rules, Step};

const ID: &str = "id";
const RULES: Rules = Rules { timeout_ms_max: 900_000, id_expiration_ms: 3_600_000 };

pub(super) fn check(transcript: &str) {
    let mut stage = Stage::new();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.split_once("=>") {
            Some((command, expected)) => assert_eq!(stage.play(command), expected.trim(), "at `{line}`"),
            None => drop(stage.play(line)),
        }
    }
}

struct Stage {
    machine: TransactionMachine,
    now: Now,
    room: Room,
    log: Vec<(Bytes, Option<Bytes>)>,
    begun: Arc<Mutex<Vec<Arc<Ending>>>>,
    underway: VecDeque<Arc<Ending>>,
    waiting: Option<Reply<Renewed>>,
    unused_id: i64,
}

impl Stage {
    fn new() -> Self {
        let (log, begun, underway, waiting) = Default::default();
        let now = Now { instant: Instant::now(), unix_ms: 1_000_000 };
        Self { machine: machine(&begun), now, room: Room::ForNewEntries, log, begun, underway, waiting, unused_id: 7 }
    }

    fn play(&mut self, line: &str) -> String {
        let mut words: Vec<_> = line.split_whitespace().collect();
        let protocol = if words.pop_if(|word| *word == "old").is_some() { Protocol::Old } else { Protocol::New };
        let answer = self.ask(&words, protocol);
        let begun = std::mem::take(&mut *self.begun.lock());
        let mut outcome: Vec<_> = begun.iter().map(|ending| show_attempt(ending)).collect();
        self.underway.extend(begun);
        outcome.extend(answer);
        if let Some(answer) = self.waiting.as_mut().and_then(FutureExt::now_or_never) {
            outcome.push(show(answer.unwrap_or_else(|code| Err(code.into()))));
            self.waiting = None;
        }
        if outcome.is_empty() { "nothing".to_owned() } else { outcome.join("; ") }
    }

    fn ask(&mut self, words: &[&str], protocol: Protocol) -> Option<String> {
        match *words {
            ["init"] => Some(self.init(60_000, None)),
            ["init", "as", believed] => Some(self.init(60_000, Some(producer(believed)))),
            ["init", "timeout", ms] => Some(self.init(ms.parse().unwrap(), None)),
            [verb @ ("add" | "write"), who, ref topics @ ..] => {
                let places: Vec<_> = topics.iter().map(|topic| (topic.to_string(), 0)).collect();
                let verdicts = self.step(|machine, step| match verb {
                    "add" => machine.add(ID, producer(who), Protocol::Old, &places, step).map(|()| vec![Ok(())]),
                    _ => machine.admit(ID, producer(who), protocol, &places, step),
                });
                let verdicts = verdicts.unwrap_or_else(|error| vec![Err(error)]).into_iter();
                Some(Vec::from_iter(verdicts.map(|it| it.map_or_else(code, |()| "ok".to_owned()))).join(" "))
            }
            [verb @ ("commit" | "abort"), who] => {
                self.end(End { producer: producer(who), commits: verb == "commit", protocol })
            }
            ["describe"] => Some(self.machine.describe(ID).map_or_else(code, |state| {
                let topics: Vec<_> = state.topics.into_iter().map(|topic| topic.topic).collect();
                format!(
                    "{} {}.{} [{}]",
                    state.transaction_state,
                    state.producer_id,
                    state.producer_epoch,
                    topics.join(" ")
                )
            })),
            ["records"] => Some(self.log.len().to_string()),
            ["size"] => Some(self.machine.size_bytes().to_string()),
            _ => {
                self.act(words);
                None
            }
        }
    }

    fn act(&mut self, words: &[&str]) {
        match *words {
            [verb @ ("marked" | "failed")] => {
                let ending = self.underway.pop_front().unwrap();
                self.step(|machine, step| machine.report(&ending, verb == "marked", step));
            }
            ["advance", ms] => self.advance(Duration::from_millis(ms.strip_suffix("ms").unwrap().parse().unwrap())),
            ["sweep"] => {
                self.step(TransactionMachine::abort_overdue);
                self.step(|machine, step| machine.expire(step));
            }
            ["restart"] => {
                self.machine = machine(&self.begun);
                for (key, value) in &self.log {
                    self.machine.replay(Record::decode(key.clone(), value.clone()).unwrap().unwrap());
                }
                self.step(TransactionMachine::resume);
            }
            ["held", "by", who] => {
                let held = Transaction::empty(producer(who), None, 60_000, self.now.unix_ms);
                self.step(|_, step| step.write(Record(ID.to_owned(), Some(held))));
            }
            ["room", "for-growth"] => self.room = Room::ForGrowth,
            ["room", "none"] => self.room = Room::None,
            _ => panic!("unknown command {words:?}"),
        }
    }

    fn init(&mut self, timeout_ms: i32, believed: Option<Incarnation>) -> String {
        let init = Init { timeout_ms, believed };
        match self.step(|machine, step| machine.init(ID, init, None, step)) {
            Err(Refusal::NeedsId) => {
                let unused_id = self.take_id();
                show(self.step(|machine, step| machine.init(ID, init, unused_id, step)))
            }
            answer => show(answer),
        }
    }

    fn end(&mut self, end: End) -> Option<String> {
        let mut unused_id = None;
        loop {
            let (responder, mut reply) = Responder::new();
            self.step(|machine, step| machine.end(ID, end, unused_id, responder, step));
            match (&mut reply).now_or_never().map(Result::unwrap) {
                Some(Err(Refusal::NeedsId)) => unused_id = self.take_id(),
                Some(answer) => return Some(show(answer)),
                None => {
                    self.waiting = Some(reply);
                    return None;
                }
            }
        }
    }

    fn take_id(&mut self) -> Option<ProducerId> {
        self.unused_id += 1;
        Some(ProducerId(self.unused_id - 1))
    }

    fn step<T>(&mut self, operation: impl FnOnce(&mut TransactionMachine, &mut Step) -> T) -> T {
        let mut step = Step::new(self.now, self.room);
        let result = operation(&mut self.machine, &mut step);
        let (records, answers) = step.finish();
        for record in records {
            let (key, value) = record.encode().unwrap();
            assert_eq!(Record::decode(key.clone(), value.clone()).unwrap().as_ref(), Some(&record));
            self.log.push((key, value));
            self.machine.replay(record);
        }
        answers.into_iter().for_each(|answer| answer.release(Ok(())));
        result
    }

    fn advance(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, unix_ms: self.now.unix_ms + time.as_millis() as i64 };
        if self.machine.wake_at().is_some_and(|wake_at| wake_at <= self.now.instant) {
            self.step(TransactionMachine::handle_timeout);
        }
    }
}

fn machine(begun: &Arc<Mutex<Vec<Arc<Ending>>>>) -> TransactionMachine {
    let begun = begun.clone();
    TransactionMachine::new(RULES, Arc::new(move |ending, _| begun.lock().push(ending)))
}

fn producer(text: &str) -> Incarnation {
    let (id, epoch) = text.split_once('.').unwrap();
    Incarnation { id: ProducerId(id.parse().unwrap()), epoch: epoch.parse().unwrap() }
}

fn code(error: ErrorCode) -> String {
    format!("{error:?}")
}

fn show(answer: Renewed) -> String {
    match answer {
        Ok(Incarnation { id, epoch }) => format!("{id}.{epoch}"),
        Err(Refusal::Code(error)) => code(error),
        Err(Refusal::NeedsId) => panic!("it was given an id"),
    }
}

fn show_attempt(Ending { marker, places, .. }: &Ending) -> String {
    let topics: Vec<_> = places.iter().map(|(topic, _)| topic.as_str()).collect();
    let verb = if marker.commits { "commits" } else { "aborts" };
    format!("{} {verb} [{}]", show(Ok(marker.producer)), topics.join(" "))
}
