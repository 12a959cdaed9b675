//! Restarts a group that has lost its majority, from one replica.
//!
//! The replica is given entries as if by a leader of a much later term: they make it the one voter. From there on all
//! is ordinary Raft. It elects itself, commits its whole log, and takes the others back as learners.
//!
//! **Invariant:** the caller has made sure that no other replica can be elected, and that the lost ones stay out.
//! **Invariant:** a field number keeps its meaning for ever.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::Ordering;

use anabranch_log::EntryId;
use anabranch_protocol::NodeId;
use futures_util::{StreamExt, stream};
use openraft::EntryPayload;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::AppendEntriesRequest;
use openraft::type_config::alias::VoteOf;
use prost::Message;

use super::tenure::Ticket;
use super::types::{Entry, Membership, Proposal, Types, log_id};
use super::{Control, Durability, Mesh, Payload, RaftId, Term, format};
use crate::blocking;
use crate::raft_id::StoredId;

/// In whose name the entries come.
const OPERATOR: RaftId = RaftId { node: NodeId::NONE, directory: 1 };

/// What decides whether a replica can be elected, and whom it would elect.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Credentials {
    /// Of its last entry.
    #[prost(uint64, tag = 1)]
    pub(crate) last_term: u64,
    /// The index after that, which is 0 for an empty log.
    #[prost(uint64, tag = 2)]
    pub(crate) end: u64,
    #[prost(uint64, tag = 3)]
    pub(crate) term: u64,
    /// One set, or two while the voters change.
    #[prost(message, repeated, tag = 4)]
    pub(crate) electorates: Vec<Electorate>,
    /// Whether it may have forgotten something, and so does not vote.
    #[prost(bool, tag = 5)]
    pub(crate) abstains: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Electorate {
    #[prost(message, repeated, tag = 1)]
    pub(crate) voters: Vec<StoredId>,
}

impl Credentials {
    /// Of two logs, the greater has every entry that either knows to be committed.
    pub(crate) fn log(&self) -> (u64, u64) {
        (self.last_term, self.end)
    }
}

impl Mesh {
    /// Whether the data directory has turned out to be a copy, so that it doubts even a lane that it has never had.
    pub(crate) fn is_copy(&self) -> bool {
        self.is_copy.load(Ordering::Relaxed)
    }
}

impl Control {
    pub(crate) fn credentials(&self) -> Credentials {
        let (last_term, end) = self.0.log.last_id().map_or((0, 0), |last| (last.term, last.index + 1));
        let metrics = self.0.raft.metrics();
        let metrics = metrics.borrow_watched();
        let electorate =
            |voters: &BTreeSet<RaftId>| Electorate { voters: voters.iter().map(|&id| id.into()).collect() };
        let electorates = metrics.membership_config.get_joint_config().iter().map(electorate).collect();
        Credentials { last_term, end, term: metrics.current_term, electorates, abstains: self.abstains() }
    }

    /// The proposals that are in the log and may not be applied yet, and the index after the last entry.
    pub(crate) async fn unapplied(&self) -> Result<(Vec<Payload>, u64), String> {
        let start = self.0.raft.metrics().borrow_watched().last_applied.map_or(0, |id| id.index + 1);
        let (log, end) = (self.0.log.clone(), self.credentials().end);
        let stored = blocking::run(move || log.entries(start.min(end)..end, usize::MAX)).await;
        let mut proposals = Vec::new();
        for entry in stored.map_err(|error| error.to_string())? {
            if let EntryPayload::Normal(proposal) = format::decode_entry(entry).map_err(|it| it.to_string())?.content {
                proposals.push(proposal.payload);
            }
        }
        Ok((proposals, end))
    }

    /// Makes this replica the one voter as of `term`. `first` is a proposal that is applied before any other, and the
    /// end of the log on which it was decided.
    pub(crate) async fn force(&self, term: Term, first: Option<(Payload, u64)>) -> Result<(), String> {
        let (core, last) = (&self.0, self.0.log.last_id());
        let end = last.map_or(0, |last| last.index + 1);
        if first.as_ref().is_some_and(|(_, decided_on)| *decided_on != end) {
            return Err("its log has changed meanwhile".into());
        }
        tracing::warn!(group = ?core.group, term = term.0, "forcing this replica to be the one voter");
        // The proposal comes first, so that no crash leaves a voter that lacks it.
        let proposal = |(payload, _)| Proposal { payload, durability: Durability::Synced, ticket: Ticket::default() };
        let alone = Membership::new_with_defaults(vec![BTreeSet::from([core.mesh.id()])], []);
        let contents =
            first.map(proposal).map(EntryPayload::Normal).into_iter().chain([EntryPayload::Membership(alone)]);
        let entry = |(index, content)| Entry { id: log_id(EntryId { term: term.0, index }), content, place: None };
        let request = AppendEntriesRequest::<Types> {
            vote: VoteOf::<Types>::new_committed(term.0, OPERATOR),
            prev_log_id: last.map(log_id),
            entries: (end..).zip(contents).map(entry).collect(),
            leader_commit: None,
        };
        match pin!(core.raft.stream_append(stream::iter([request]))).next().await {
            Some(Ok(Ok(_))) => Ok(()),
            other => Err(format!("its replica did not take the change: {other:?}")),
        }
    }
}
