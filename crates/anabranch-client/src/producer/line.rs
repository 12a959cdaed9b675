//! The sends that must wait, and whose turn it is.
//!
//! **Invariant:** one task's sends to one topic are taken in the order in which they were first polled.
//! **Invariant:** once a send is refused memory, no later one gets any before it.
//!
//! Sends of different tasks have no order, and keeping one would make busy tasks take turns record by record for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use foldhash::HashMap;

/// Whose sends keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Caller {
    Task(tokio::task::Id),
    /// A future under `block_on`.
    Thread(std::thread::ThreadId),
}

impl Caller {
    pub(super) fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(std::thread::current().id()), Self::Task)
    }
}

/// One waiting send.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    number: u64,
    caller: Caller,
    pub(super) topic: usize,
    /// The last metadata request that began before the send did.
    pub(super) round: u64,
}

/// What a send that has its turn waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Metadata,
    Memory,
}

#[derive(Default)]
pub(super) struct Line {
    tickets: u64,
    turns: HashMap<(Caller, usize), BTreeSet<u64>>,
    wakers: BTreeMap<u64, Waker>,
    for_metadata: BTreeSet<u64>,
    for_memory: BTreeSet<u64>,
    /// The oldest send that was refused memory.
    starved: Option<u64>,
}

impl Line {
    /// Whether a new send may skip the line.
    #[inline]
    pub(super) fn is_clear_for(&self, caller: impl FnOnce() -> Caller, topic: usize) -> bool {
        self.turns.is_empty() || (self.starved.is_none() && !self.turns.contains_key(&(caller(), topic)))
    }

    pub(super) fn join(&mut self, caller: Caller, topic: usize, round: u64) -> Ticket {
        self.tickets += 1;
        self.turns.entry((caller, topic)).or_default().insert(self.tickets);
        Ticket { number: self.tickets, caller, topic, round }
    }

    /// Whether it may try now. If not, or if it then [waits](Self::wait), `waker` is woken when it should ask again.
    pub(super) fn admit(&mut self, ticket: Ticket, waker: &Waker) -> bool {
        self.wakers.insert(ticket.number, waker.clone());
        if self.turns.get(&(ticket.caller, ticket.topic)).and_then(BTreeSet::first) != Some(&ticket.number) {
            return false;
        }
        let is_behind = self.starved.is_some_and(|starved| starved < ticket.number);
        if is_behind {
            self.for_metadata.remove(&ticket.number);
            self.for_memory.insert(ticket.number);
        }
        !is_behind
    }

    pub(super) fn wait(&mut self, ticket: Ticket, need: Need) {
        if need == Need::Memory {
            self.for_metadata.remove(&ticket.number);
            self.for_memory.insert(ticket.number);
            self.starved = Some(ticket.number);
        } else {
            self.for_metadata.insert(ticket.number);
            self.stop_waiting_for_memory(ticket);
        }
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.wakers.remove(&ticket.number);
        self.for_metadata.remove(&ticket.number);
        self.stop_waiting_for_memory(ticket);
        let key = (ticket.caller, ticket.topic);
        let next = self.turns.get_mut(&key).and_then(|turns| {
            turns.remove(&ticket.number);
            turns.first().copied()
        });
        match next {
            Some(next) => self.wake(&next),
            None => drop(self.turns.remove(&key)),
        }
    }

    pub(super) fn is_starved(&self) -> bool {
        self.starved.is_some()
    }

    pub(super) fn needs_metadata(&self) -> bool {
        !self.for_metadata.is_empty()
    }

    pub(super) fn memory_freed(&self) {
        self.starved.iter().for_each(|number| self.wake(number));
    }

    /// Those who are still not satisfied will say so again.
    pub(super) fn metadata_came(&mut self) {
        std::mem::take(&mut self.for_metadata).iter().for_each(|number| self.wake(number));
    }

    pub(super) fn wake_all(&self) {
        self.wakers.values().for_each(Waker::wake_by_ref);
    }

    fn stop_waiting_for_memory(&mut self, ticket: Ticket) {
        self.for_memory.remove(&ticket.number);
        self.starved.take_if(|starved| *starved == ticket.number);
        if let (None, Some(next)) = (self.starved, self.for_memory.first()) {
            self.wake(next);
        }
    }

    fn wake(&self, number: &u64) {
        self.wakers.get(number).into_iter().for_each(Waker::wake_by_ref);
    }
}
