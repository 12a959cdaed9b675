//! How entries, votes and a checkpoint's header are stored.
//!
//! An entry is one byte for its kind, then nothing, a machine's payload or a [`StoredMembership`].
//!
//! **Invariant:** a kind or a field number keeps its meaning for ever.

use std::collections::BTreeSet;

use anabranch_log::{EntryId, NewEntry, StoredEntry};
use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{StoredMembershipOf, VoteOf};
use prost::Message;

use super::tenure::Ticket;
use super::types::{Entry, Membership, Proposal, Types, entry_id, log_id};
use super::{Durability, Payload, Unreadable};
use crate::raft_id::{RaftId, StoredId};

const BLANK: &[u8] = &[0];
const PROPOSAL: &[u8] = &[1];
const MEMBERSHIP: &[u8] = &[2];
/// A proposal that a replica acknowledges before it is synced.
const CACHED_PROPOSAL: &[u8] = &[3];

#[derive(Clone, Copy, Message)]
pub(super) struct StoredVote {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(message, required, tag = 2)]
    candidate: StoredId,
    #[prost(bool, tag = 3)]
    elected: bool,
}

#[derive(Message)]
struct StoredVoters {
    #[prost(message, repeated, tag = 1)]
    ids: Vec<StoredId>,
}

#[derive(Message)]
struct StoredMembership {
    /// One set, or two while the voters change.
    #[prost(message, repeated, tag = 1)]
    voters: Vec<StoredVoters>,
    #[prost(message, repeated, tag = 2)]
    learners: Vec<StoredId>,
}

/// The membership that held at a checkpoint, and the entry that set it.
#[derive(Message)]
struct StoredHeader {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 2)]
    index: u64,
    #[prost(message, required, tag = 3)]
    membership: StoredMembership,
}

pub(super) fn encode_entry(entry: Entry) -> NewEntry {
    let (kind, mut payload, durability) = match entry.content {
        EntryPayload::Blank => (BLANK, Payload::default(), Durability::Synced),
        EntryPayload::Normal(Proposal { payload, durability, .. }) => {
            (if durability == Durability::Synced { PROPOSAL } else { CACHED_PROPOSAL }, payload, durability)
        }
        EntryPayload::Membership(membership) => {
            let bytes = Bytes::from(StoredMembership::from(&membership).encode_to_vec());
            (MEMBERSHIP, vec![bytes].into(), Durability::Synced)
        }
    };
    payload.prepend(Bytes::from_static(kind));
    NewEntry { id: entry_id(&entry.id), payload: payload.into_chunks(), sync: durability == Durability::Synced }
}

/// The first entry of every founder's log.
pub(super) fn founding_entry(founders: Vec<RaftId>) -> NewEntry {
    let content = EntryPayload::Membership(Membership::new_with_defaults(vec![founders.into_iter().collect()], []));
    encode_entry(Entry { id: log_id(EntryId { term: 0, index: 0 }), content, place: None })
}

pub(super) fn decode_entry(stored: StoredEntry) -> Result<Entry, Unreadable> {
    let entry = decode_content(stored.id, stored.payload.into())?;
    Ok(Entry { place: Some(stored.place.advanced(PROPOSAL.len())), ..entry })
}

/// An entry that has no place in this node's log yet.
pub(super) fn decode_content(id: EntryId, mut payload: Payload) -> Result<Entry, Unreadable> {
    let proposal =
        |payload, durability| EntryPayload::Normal(Proposal { payload, durability, ticket: Ticket::default() });
    let content = match &payload.take(1)?[..] {
        BLANK => EntryPayload::Blank,
        PROPOSAL => proposal(payload, Durability::Synced),
        CACHED_PROPOSAL => proposal(payload, Durability::Cached),
        MEMBERSHIP => EntryPayload::Membership(StoredMembership::decode(payload.take_all()?)?.into()),
        kind => return Err(Unreadable(format!("entry {} is of the unknown kind {kind:?}", id.index))),
    };
    Ok(Entry { id: log_id(id), content, place: None })
}

pub(super) fn encode_vote(vote: &VoteOf<Types>) -> Vec<u8> {
    StoredVote::from(vote).encode_to_vec()
}

pub(super) fn decode_vote(bytes: Bytes) -> Result<VoteOf<Types>, Unreadable> {
    Ok(StoredVote::decode(bytes)?.into())
}

pub(super) fn encode_header(membership: &StoredMembershipOf<Types>) -> Bytes {
    let EntryId { term, index } = membership.log_id().as_ref().map_or(EntryId { term: 0, index: 0 }, entry_id);
    StoredHeader { term, index, membership: membership.membership().into() }.encode_to_vec().into()
}

pub(super) fn decode_header(bytes: Bytes) -> Result<StoredMembershipOf<Types>, Unreadable> {
    let StoredHeader { term, index, membership } = StoredHeader::decode(bytes)?;
    Ok(StoredMembershipOf::<Types>::new(Some(log_id(EntryId { term, index })), membership.into()))
}

impl From<&VoteOf<Types>> for StoredVote {
    fn from(vote: &VoteOf<Types>) -> Self {
        let leader = vote.leader_id();
        Self { term: leader.term, candidate: leader.voted_for.into(), elected: vote.is_committed() }
    }
}

impl From<StoredVote> for VoteOf<Types> {
    fn from(StoredVote { term, candidate, elected }: StoredVote) -> Self {
        let vote = if elected { Self::new_committed } else { Self::new };
        vote(term, candidate.into())
    }
}

impl From<&Membership> for StoredMembership {
    fn from(membership: &Membership) -> Self {
        let voters = |ids: &BTreeSet<RaftId>| StoredVoters { ids: ids.iter().copied().map(Into::into).collect() };
        Self {
            voters: membership.get_joint_config().iter().map(voters).collect(),
            learners: membership.learner_ids().map(Into::into).collect(),
        }
    }
}

impl From<StoredMembership> for Membership {
    fn from(stored: StoredMembership) -> Self {
        let ids = |ids: Vec<StoredId>| ids.into_iter().map(RaftId::from).collect::<BTreeSet<_>>();
        Self::new_with_defaults(stored.voters.into_iter().map(|voters| ids(voters.ids)).collect(), ids(stored.learners))
    }
}
