//! Raft's messages on the wire.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::time::Duration;

use anabranch_log::EntryId;
use bytes::{Buf, Bytes};
use openraft::raft::{
    AppendEntriesRequest, StreamAppendError, StreamAppendResult, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use prost::Message;

use super::format::{self, StoredVote};
use super::leadership::LEASE;
use super::types::{LogId, Types, entry_id, log_id};
use super::{GroupId, Payload};
use crate::raft_id::RaftId;
use crate::rpc::{Call, RpcError};

/// The stream on which a leader sends entries: an [`Addressee`], then [`encode_append`]'s frames. Each gets a [`Receipt`].
pub(super) const ENTRIES_SERVICE: u16 = 1;

/// One replica of one group.
#[derive(Clone, Copy, Message)]
pub(super) struct Addressee {
    /// None for the metadata.
    #[prost(uint32, optional, tag = 1)]
    lane: Option<u32>,
    #[prost(fixed64, tag = 2)]
    pub(super) directory: u64,
}

impl Addressee {
    pub(super) fn new(group: GroupId, replica: RaftId) -> Self {
        let lane = if let GroupId::Lane(lane) = group { Some(lane) } else { None };
        Self { lane, directory: replica.directory }
    }

    pub(super) fn group(&self) -> GroupId {
        self.lane.map_or(GroupId::Metadata, GroupId::Lane)
    }
}

#[derive(Clone, Copy, Message)]
pub(super) struct Position {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 2)]
    index: u64,
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        let EntryId { term, index } = entry_id(&id);
        Self { term, index }
    }
}

impl From<Position> for LogId {
    fn from(Position { term, index }: Position) -> Self {
        log_id(EntryId { term, index })
    }
}

/// What comes before the entries of an append.
#[derive(Message)]
pub(super) struct AppendHeader {
    #[prost(message, required, tag = 1)]
    vote: StoredVote,
    #[prost(message, optional, tag = 2)]
    previous: Option<Position>,
    #[prost(message, optional, tag = 3)]
    committed: Option<Position>,
    /// The term of each entry.
    #[prost(uint64, repeated, tag = 4)]
    terms: Vec<u64>,
    #[prost(uint32, repeated, tag = 5)]
    lens: Vec<u32>,
}

impl AppendHeader {
    pub(super) fn of(request: &AppendEntriesRequest<Types>) -> Self {
        let (previous, committed) = (request.prev_log_id.map(Into::into), request.leader_commit.map(Into::into));
        Self { vote: (&request.vote).into(), previous, committed, ..Self::default() }
    }

    pub(super) fn without_entries(&self) -> AppendEntriesRequest<Types> {
        AppendEntriesRequest {
            vote: self.vote.into(),
            prev_log_id: self.previous.map(Into::into),
            leader_commit: self.committed.map(Into::into),
            entries: Vec::new(),
        }
    }
}

/// A big-endian length, an [`AppendHeader`] of that length, then the entries as a log stores them. They are not copied.
pub(super) fn encode_append(request: AppendEntriesRequest<Types>) -> Vec<Bytes> {
    let (mut header, mut chunks) = (AppendHeader::of(&request), vec![Bytes::new()]);
    for entry in request.entries.into_iter().map(format::encode_entry) {
        header.terms.push(entry.id.term);
        header.lens.push(entry.payload.iter().map(Bytes::len).sum::<usize>() as u32);
        chunks.extend(entry.payload);
    }
    chunks[0] = [&(header.encoded_len() as u32).to_be_bytes()[..], &header.encode_to_vec()].concat().into();
    chunks
}

pub(super) fn decode_append(body: Bytes) -> Result<AppendEntriesRequest<Types>, RpcError> {
    let mut body = Payload::from(vec![body]);
    let mut take = |len: u32| body.take(len as usize).map_err(|error| RpcError::Malformed(error.0));
    let header_len = take(size_of::<u32>() as u32)?.get_u32();
    let header = AppendHeader::decode(take(header_len)?)?;
    let mut request = header.without_entries();
    let first = header.previous.map_or(0, |previous| previous.index + 1);
    for ((&term, &len), index) in header.terms.iter().zip(&header.lens).zip(first..) {
        let entry = format::decode_content(EntryId { term, index }, vec![take(len)?].into());
        request.entries.push(entry.map_err(|error| RpcError::Malformed(error.to_string()))?);
    }
    Ok(request)
}

/// A follower's answer to an append.
#[derive(Message)]
pub(super) struct Receipt {
    /// The last entry that it holds as the leader does, or with `conflicts` the one that it lacks.
    #[prost(message, optional, tag = 1)]
    position: Option<Position>,
    #[prost(bool, tag = 2)]
    conflicts: bool,
    #[prost(message, optional, tag = 3)]
    higher_vote: Option<StoredVote>,
}

impl From<StreamAppendResult<Types>> for Receipt {
    fn from(result: StreamAppendResult<Types>) -> Self {
        match result {
            Ok(matching) => Self { position: matching.map(Into::into), ..Self::default() },
            Err(StreamAppendError::Conflict(id)) => {
                Self { position: Some(id.into()), conflicts: true, higher_vote: None }
            }
            Err(StreamAppendError::HigherVote(vote)) => Self { higher_vote: Some((&vote).into()), ..Self::default() },
        }
    }
}

impl Receipt {
    pub(super) fn into_result(self) -> StreamAppendResult<Types> {
        match self {
            Self { higher_vote: Some(vote), .. } => Err(StreamAppendError::HigherVote(vote.into())),
            Self { position: Some(position), conflicts: true, .. } => Err(StreamAppendError::Conflict(position.into())),
            Self { position, .. } => Ok(position.map(Into::into)),
        }
    }
}

#[derive(Message)]
pub(super) struct Heartbeat {
    #[prost(message, required, tag = 1)]
    pub(super) to: Addressee,
    #[prost(message, required, tag = 2)]
    pub(super) header: AppendHeader,
}

#[derive(Message)]
pub(super) struct HeartbeatReply {
    /// None if there is no such replica.
    #[prost(message, optional, tag = 1)]
    pub(super) receipt: Option<Receipt>,
}

impl Call for Heartbeat {
    const SERVICE: u16 = 2;
    const WAIT_MAX: Duration = LEASE;
    const IS_URGENT: bool = true;
    type Response = HeartbeatReply;
}

#[derive(Message)]
pub(super) struct Canvass {
    #[prost(message, required, tag = 1)]
    pub(super) to: Addressee,
    #[prost(message, required, tag = 2)]
    vote: StoredVote,
    #[prost(message, optional, tag = 3)]
    last: Option<Position>,
    /// Whether it only asks what the answer would be.
    #[prost(bool, tag = 4)]
    pub(super) is_trial: bool,
    /// Whether the leader has asked the candidate to take over.
    #[prost(bool, tag = 5)]
    pub(super) is_handover: bool,
}

impl Canvass {
    pub(super) fn new(to: Addressee, request: &VoteRequest<Types>, is_trial: bool) -> Self {
        let (vote, last) = ((&request.vote).into(), request.last_log_id.map(Into::into));
        Self { to, vote, last, is_trial, is_handover: request.leadership_transfer }
    }

    pub(super) fn request(&self) -> VoteRequest<Types> {
        let (vote, last_log_id) = (self.vote.into(), self.last.map(Into::into));
        VoteRequest { vote, last_log_id, leadership_transfer: self.is_handover }
    }
}

#[derive(Message)]
pub(super) struct Ballot {
    /// None if there is no such replica, or it abstains.
    #[prost(message, optional, tag = 1)]
    vote: Option<StoredVote>,
    #[prost(bool, tag = 2)]
    is_granted: bool,
    #[prost(message, optional, tag = 3)]
    last: Option<Position>,
}

impl From<VoteResponse<Types>> for Ballot {
    fn from(response: VoteResponse<Types>) -> Self {
        let last = response.last_log_id.map(Into::into);
        Self { vote: Some((&response.vote).into()), is_granted: response.vote_granted, last }
    }
}

impl Ballot {
    pub(super) fn into_response(self) -> Option<VoteResponse<Types>> {
        let last_log_id = self.last.map(Into::into);
        Some(VoteResponse { vote: self.vote?.into(), vote_granted: self.is_granted, last_log_id })
    }
}

impl Call for Canvass {
    const SERVICE: u16 = 3;
    const IS_URGENT: bool = true;
    type Response = Ballot;
}

#[derive(Message)]
pub(super) struct Handover {
    #[prost(message, required, tag = 1)]
    pub(super) to: Addressee,
    #[prost(message, required, tag = 2)]
    leader: StoredVote,
    #[prost(message, required, tag = 3)]
    successor: crate::raft_id::StoredId,
    #[prost(message, optional, tag = 4)]
    last: Option<Position>,
}

impl Handover {
    pub(super) fn new(to: Addressee, request: &TransferLeaderRequest<Types>) -> Self {
        let last = request.last_log_id().copied().map(Into::into);
        Self { to, leader: request.from_leader().into(), successor: (*request.to_node_id()).into(), last }
    }

    pub(super) fn request(&self) -> TransferLeaderRequest<Types> {
        TransferLeaderRequest::new(self.leader.into(), self.successor.into(), self.last.map(Into::into))
    }
}

impl Call for Handover {
    const SERVICE: u16 = 4;
    const IS_URGENT: bool = true;
    type Response = ();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_has_the_bytes_of_the_first_release() {
        let released: [&[u8]; 5] = [
            b"\x00\x00\x00\x23",
            b"\x0a\x11\x08\x02\x12\x0b\x08\x01\x11\x03\x00\x00\x00\x00\x00\x00\x00\x18\x01", // the vote
            b"\x12\x04\x08\x01\x10\x06",                                                     // the previous entry
            b"\x22\x03\x02\x02\x02\x2a\x03\x01\x03\x02",                                     // terms and lengths
            b"\x00\x01ab\x03c", // a blank entry, a synced one and a cached one
        ];
        let request = decode_append(released.concat().into()).unwrap();
        let ids = request.entries.iter().map(|entry| entry_id(&entry.id));
        assert_eq!(Vec::from_iter(ids.map(|id| (id.term, id.index))), [(2, 7), (2, 8), (2, 9)]);
        assert_eq!(encode_append(request).concat(), released.concat());
    }
}
