//! How a lane's entries are stored: a big-endian length, a [`Command`] of that length, then any batches.
//!
//! **Invariant:** a field number keeps its meaning for ever.
//! **Invariant:** an entry is applied under the rules that it names, so that a later fix cannot renumber its records.

use bytes::{Buf, Bytes};
use prost::{Message, Oneof};

use super::Verified;
use super::cleaning::Clean;
use super::copy::Shadow;
use super::digest::Digest;
use super::moving::{Align, Receive};
use crate::replication::{Payload, Unreadable};
use crate::stored::StoredTopicId;

/// Raise this with any change to what applying an entry does, and keep the old behaviour for older entries.
const RULES: u32 = 1;
const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Message)]
struct Command {
    #[prost(uint32, tag = 1)]
    rules: u32,
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6, 11, 16, 19, 20, 30")]
    action: Option<Action>,
}

#[derive(Oneof)]
pub(super) enum Action {
    #[prost(message, tag = 2)]
    Append(Append),
    #[prost(message, tag = 3)]
    Create(Create),
    #[prost(message, tag = 4)]
    Delete(Delete),
    #[prost(message, tag = 5)]
    Trim(Trim),
    /// Forgets the producers that have not written since this time.
    #[prost(int64, tag = 6)]
    ExpireProducers(i64),
    #[prost(message, tag = 11)]
    Clean(Clean),
    #[prost(message, tag = 19)]
    Align(Align),
    #[prost(message, tag = 20)]
    Receive(Receive),
    #[prost(message, tag = 30)]
    Shadow(Shadow),
    #[prost(message, tag = 16)]
    Digest(Digest),
}

/// For each batch that follows the command, its partition and its length.
#[derive(Message)]
pub(super) struct Append {
    /// The leader's clock.
    #[prost(int64, tag = 1)]
    pub(super) now_ms: i64,
    #[prost(uint64, repeated, tag = 2)]
    pub(super) keys: Vec<u64>,
    #[prost(uint32, repeated, tag = 3)]
    pub(super) lens: Vec<u32>,
    /// One for each batch that is transactional and no marker.
    #[prost(message, repeated, tag = 4)]
    pub(super) verified: Vec<Verified>,
}

#[derive(Message)]
pub(super) struct Create {
    /// The version of the metadata that asked for them.
    #[prost(uint64, tag = 1)]
    pub(super) created_in: u64,
    #[prost(message, repeated, tag = 2)]
    pub(super) topics: Vec<NewPartitions>,
}

#[derive(Message)]
pub(super) struct NewPartitions {
    #[prost(message, required, tag = 1)]
    pub(super) topic: StoredTopicId,
    #[prost(int32, repeated, tag = 2)]
    pub(super) indexes: Vec<i32>,
    /// One for each index.
    #[prost(sint64, repeated, tag = 3)]
    pub(super) epoch_bases: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Delete {
    #[prost(message, repeated, tag = 1)]
    pub(super) topics: Vec<StoredTopicId>,
}

/// For each partition, its new start.
#[derive(Message)]
pub(super) struct Trim {
    #[prost(uint64, repeated, tag = 1)]
    pub(super) keys: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    pub(super) offsets: Vec<i64>,
}

pub(super) fn encode(action: Action, batches: Vec<Bytes>) -> Payload {
    let command = Command { rules: RULES, action: Some(action) }.encode_to_vec();
    let mut payload = Payload::from(batches);
    payload.prepend([&(command.len() as u32).to_be_bytes()[..], &command].concat().into());
    payload
}

/// Takes the command off `payload`, and says how many bytes that was.
pub(super) fn decode(payload: &mut Payload) -> Result<(Action, usize), Unreadable> {
    let len = payload.take(LENGTH_BYTES)?.get_u32() as usize;
    match Command::decode(payload.take(len)?)? {
        Command { rules: RULES, action: Some(action) } => Ok((action, LENGTH_BYTES + len)),
        Command { rules: RULES, .. } => Err(Unreadable("a lane command is of an unknown kind".into())),
        Command { rules, .. } => Err(Unreadable(format!("a lane command needs version {rules} of the rules"))),
    }
}
