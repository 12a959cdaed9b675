//! The types with which openraft is instantiated. Every group shares them, so that it is compiled once.

use std::any::Any;
use std::fmt;

use anabranch_log::{EntryId, Place};
use openraft::entry::RaftEntry;
use openraft::impls::{BoxedErrorSource, InlineBatch, OneshotResponder, TokioRuntime, Vote, leader_id_std};
use openraft::type_config::alias::{CommittedLeaderIdOf, EntryPayloadOf, LogIdOf};
use openraft::{EmptyNode, EntryPayload};

use super::tenure::Ticket;
use super::{Durability, Payload, RaftId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Types;

impl openraft::RaftTypeConfig for Types {
    type D = Proposal;
    type R = AnyOutcome;
    type NodeId = RaftId;
    type Node = EmptyNode;
    type Term = u64;
    type LeaderId = leader_id_std::LeaderId<u64, RaftId>;
    type Vote = Vote<Self::LeaderId>;
    type Payload = EntryPayload<Proposal, RaftId, EmptyNode>;
    type Entry = Entry;
    type AsyncRuntime = TokioRuntime;
    type Responder<T: Send + 'static> = OneshotResponder<Self, T>;
    type Batch<T: Send + 'static> = InlineBatch<T>;
    type ErrorSource = BoxedErrorSource;
}

pub(super) type AnyOutcome = Box<dyn Any + Send + Sync>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Membership = openraft::Membership<RaftId, EmptyNode>;

#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) payload: Payload,
    pub(super) durability: Durability,
    pub(super) ticket: Ticket,
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.payload.len())
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) id: LogId,
    pub(super) content: EntryPayloadOf<Types>,
    /// Where a proposal's payload lies, in an entry that was read from the local log.
    pub(super) place: Option<Place>,
}

impl Entry {
    pub(super) fn payload_len(&self) -> usize {
        if let EntryPayload::Normal(proposal) = &self.content { proposal.payload.len() } else { 0 }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.id, self.content)
    }
}

impl RaftEntry for Entry {
    type CommittedLeaderId = CommittedLeaderIdOf<Types>;
    type Payload = EntryPayloadOf<Types>;

    fn new(id: LogId, mut content: Self::Payload) -> Self {
        if let EntryPayload::Normal(proposal) = &mut content
            && !proposal.ticket.redeem()
        {
            content = EntryPayload::Blank;
        }
        Self { id, content, place: None }
    }

    fn log_id_parts(&self) -> (&Self::CommittedLeaderId, u64) {
        (&self.id.leader_id, self.id.index)
    }

    fn set_log_id(&mut self, id: LogId) {
        self.id = id;
    }

    fn get_membership(&self) -> Option<Membership> {
        match &self.content {
            EntryPayload::Membership(membership) => Some(membership.clone()),
            _ => None,
        }
    }
}

pub(super) fn log_id(id: EntryId) -> LogId {
    LogId::new(CommittedLeaderIdOf::<Types> { term: id.term }, id.index)
}

pub(super) fn entry_id(id: &LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: id.index }
}
