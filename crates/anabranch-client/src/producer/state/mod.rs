//! All of a producer's logic, without I/O: records go in here, and [`schedule`] says what to send and takes the answers.
//!
//! **Invariant:** a record that fits its partition's open batch costs no allocation and wakes nobody.

mod schedule;
#[cfg(test)]
mod simulation;
mod transacting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use anabranch_protocol::NodeId;
use anabranch_protocol::batch::HEADER_LEN;
use foldhash::HashMap;
pub(super) use schedule::{Action, Request};
use schedule::{Errand, Node};

use super::batch::{Ledger, Stamp};
use super::config::ProducerConfig;
use super::line::{Caller, Line, Need, Ticket};
use super::record::Encoded;
use super::topic::Topic;
use super::transaction::machine::Machine;
use super::{AbortCause, Delivery, DeliveryCause, DeliveryError, ProducerCounters, SendError};
use crate::config::ClientConfig;

/// After this much a send yields to the runtime. A loop of sends that never wait would else keep the batches that it
/// fills from being sent until memory runs out.
const BYTES_BETWEEN_YIELDS: usize = 512 << 10;

/// The indexes of a topic and of its partition.
type QueueKey = (usize, usize);

pub(super) struct State {
    config: ProducerConfig,
    client_config: ClientConfig,
    ledger: Ledger,
    line: Line,
    topics: Vec<Topic>,
    topic_indexes: HashMap<Arc<str>, usize>,
    last_topic: usize,
    /// The queues that hold batches.
    active: BTreeSet<QueueKey>,
    nodes: BTreeMap<NodeId, Node>,
    /// The stamp of a partition's first batch.
    first_stamp: Option<Stamp>,
    transaction: Option<Box<Machine>>,
    id_errand: Errand,
    metadata_errand: Errand,
    metadata_round: u64,
    /// When the metadata counts as old.
    metadata_due: Option<Instant>,
    bytes_since_yield: usize,
    /// When the driver will call `poll` by itself, and whether it must be woken to do so sooner.
    poll_at: Option<Instant>,
    must_poll: bool,
    last_active: Option<Instant>,
    is_closing: bool,
    /// When a producer that is dropped stops trying to end its transaction.
    closing_until: Option<Instant>,
    is_stopped: bool,
}

impl State {
    pub(super) fn new(config: ProducerConfig, client_config: ClientConfig) -> Self {
        Self {
            ledger: Ledger::new(config.memory_bytes_max),
            transaction: config.transactional_id.as_ref().map(|_| Machine::new(client_config.retry_backoff).into()),
            config,
            client_config,
            line: Line::default(),
            topics: Vec::new(),
            topic_indexes: HashMap::default(),
            last_topic: 0,
            active: BTreeSet::new(),
            nodes: BTreeMap::new(),
            first_stamp: None,
            id_errand: Errand::default(),
            metadata_errand: Errand::default(),
            metadata_round: 0,
            metadata_due: None,
            bytes_since_yield: 0,
            poll_at: None,
            must_poll: false,
            last_active: None,
            is_closing: false,
            closing_until: None,
            is_stopped: false,
        }
    }

    /// Takes a record at once, unless it has to [join the line](Self::join_line).
    #[inline]
    pub(super) fn try_send(
        &mut self,
        record: &Encoded,
        caller: impl FnOnce() -> Caller,
        now: impl FnOnce() -> Instant,
    ) -> Result<Option<Delivery>, SendError> {
        if self.topics.get(self.last_topic).is_none_or(|topic| *topic.name != *record.topic) {
            let Some(index) = self.topic_indexes.get(record.topic) else { return Ok(None) };
            self.last_topic = *index;
        }
        if self.bytes_since_yield >= BYTES_BETWEEN_YIELDS || !self.line.is_clear_for(caller, self.last_topic) {
            return Ok(None);
        }
        self.append(self.last_topic, record, self.metadata_round, now).map(Result::ok)
    }

    /// Gives a send its place, and says whether it should yield before it asks for its turn.
    pub(super) fn join_line(&mut self, topic: &str, caller: Caller, now: Instant) -> (Ticket, bool) {
        let index = self.topic_indexes.get(topic).copied().unwrap_or_else(|| {
            let name: Arc<str> = topic.into();
            self.topics.push(Topic::new(name.clone(), now));
            self.topic_indexes.insert(name, self.topics.len() - 1);
            self.metadata_errand.hurry();
            self.topics.len() - 1
        });
        let must_yield = self.bytes_since_yield >= BYTES_BETWEEN_YIELDS;
        if must_yield {
            self.bytes_since_yield = 0;
        }
        (self.line.join(caller, index, self.metadata_round), must_yield)
    }

    /// Takes the record if it is its turn and it can be taken. The caller then [leaves the line](Self::leave_line).
    pub(super) fn poll_send(
        &mut self,
        ticket: Ticket,
        record: &Encoded,
        waker: &Waker,
        now: Instant,
    ) -> Poll<Result<Delivery, SendError>> {
        if !self.line.admit(ticket, waker) && !self.is_refusing() {
            return Poll::Pending;
        }
        self.topics[ticket.topic].last_used = now;
        match self.append(ticket.topic, record, ticket.round, || now)? {
            Ok(delivery) => Poll::Ready(Ok(delivery)),
            Err(need) => {
                self.line.wait(ticket, need);
                self.must_poll = true;
                Poll::Pending
            }
        }
    }

    pub(super) fn leave_line(&mut self, ticket: Ticket) {
        self.line.leave(ticket);
    }

    /// The error for a send that has waited as long as it may.
    pub(super) fn overdue(&self, ticket: Ticket) -> SendError {
        self.topics[ticket.topic].unavailable().unwrap_or_else(|| SendError::TimedOut {
            after: self.config.send_wait_max,
            last_error: self.active.iter().find_map(|key| self.hindrance(*key)).or(self.metadata_errand.error()),
        })
    }

    #[inline]
    fn is_refusing(&self) -> bool {
        self.is_stopped || self.transaction().is_some_and(|machine| !machine.is_open())
    }

    #[inline]
    fn append(
        &mut self,
        topic_index: usize,
        record: &Encoded,
        round: u64,
        now: impl FnOnce() -> Instant,
    ) -> Result<Result<Delivery, Need>, SendError> {
        let (bytes, bytes_max) = (record.bytes_max(), self.config.record_bytes_max());
        if self.is_refusing() {
            return Err(SendError::Stopped);
        }
        if HEADER_LEN + bytes > bytes_max {
            return Err(SendError::TooLarge { bytes: HEADER_LEN + bytes, bytes_max });
        }
        let topic = &mut self.topics[topic_index];
        let Some(partition) = topic.route(record, bytes, round, &self.config)? else { return Ok(Err(Need::Metadata)) };
        let delivery = topic.queues[partition].append(record, bytes, &mut self.ledger);
        let Some(delivery) = delivery.or_else(|| self.open_batch((topic_index, partition), record, bytes, now()))
        else {
            return Ok(Err(Need::Memory));
        };
        self.bytes_since_yield += bytes;
        self.ledger.counters.records_taken += 1;
        Ok(Ok(delivery))
    }

    #[cold]
    fn open_batch(&mut self, key: QueueKey, record: &Encoded, bytes: usize, now: Instant) -> Option<Delivery> {
        let topic = &mut self.topics[key.0];
        topic.last_used = now;
        let queue = &mut topic.queues[key.1];
        self.must_poll |= queue.close();
        let delivery = queue.open(record, bytes, now, &mut self.ledger)?;
        self.active.insert(key);
        let due = now + self.config.linger;
        if self.poll_at.is_none_or(|at| due < at) {
            (self.must_poll, self.poll_at) = (true, Some(due));
        }
        Some(delivery)
    }

    /// Whether the driver must be woken. It is told once.
    #[inline]
    pub(super) fn take_must_poll(&mut self) -> bool {
        std::mem::take(&mut self.must_poll)
    }

    /// Ends every linger, and returns a delivery for each batch that has not settled.
    pub(super) fn flush(&mut self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for &(topic, partition) in &self.active {
            let queue = &mut self.topics[topic].queues[partition];
            self.must_poll |= queue.close();
            deliveries.extend(queue.unsettled());
        }
        deliveries
    }

    pub(super) fn take_unreported(&mut self) -> Option<DeliveryError> {
        self.ledger.unreported.take()
    }

    pub(super) fn counters(&self) -> ProducerCounters {
        ProducerCounters { memory_bytes: self.ledger.memory.held(), ..self.ledger.counters }
    }

    /// No more records will come.
    pub(super) fn close(&mut self) {
        self.abort(AbortCause::Requested);
        self.flush();
        (self.is_closing, self.must_poll) = (true, true);
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_closing && self.active.is_empty() && self.transaction().is_none_or(Machine::has_ended)
    }

    /// Nothing will be sent any more.
    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        self.transaction.iter_mut().for_each(|machine| machine.stop());
        for &(topic, partition) in &self.active {
            self.topics[topic].queues[partition].fail(None, &DeliveryCause::Stopped, &mut self.ledger);
        }
        self.line.wake_all();
    }
}
