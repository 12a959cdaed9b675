//! The records of `__consumer_offsets`.
//!
//! **Invariant:** keys and values have Kafka's layouts, at the versions that Kafka writes, so its formatters read them.
//! A key is led by the kind of its record, and a value by its version.

use anabranch_protocol::{
    DecodeError, EncodeError, Field, Frame, LeaderEpoch, Message, Offset, Reader, TopicId, Writer, message,
};
use bytes::Bytes;

use super::consumer::ConsumerRecord;
use crate::coordinator::{self, decode_value};

const LEGACY_OFFSET_KIND: i16 = 0;
const OFFSET_KIND: i16 = 1;
const GROUP_KIND: i16 = 2;

/// Stands for a time that was not given.
pub(super) const NO_TIME: i64 = -1;

message! {
    pub(crate) struct OffsetKey [versions 0..=0] {
        group: String [0..],
        topic: String [0..],
        partition: i32 [0..],
    }

    pub(crate) struct CommittedOffset [versions 0..=4, flexible 4] {
        offset: Offset [0..],
        leader_epoch: LeaderEpoch [3..] = LeaderEpoch::NONE,
        metadata: String [0..],
        committed_at_ms: i64 [0..],
        /// Set only by old clients, which could choose their own retention.
        expires_at_ms: i64 [1] = NO_TIME,
        topic_id: TopicId [4.., tag 0],
    }

    pub(crate) struct GroupKey [versions 0..=0] {
        group: String [0..],
    }

    /// A classic group at the end of a rebalance.
    pub(crate) struct Checkpoint [versions 0..=4, flexible 4] {
        protocol_type: String [0..],
        generation: i32 [0..],
        protocol: Option<String> [0.., null 0..],
        leader: Option<String> [0.., null 0..],
        state_since_ms: i64 [2..] = NO_TIME,
        members: Vec<CheckpointMember> [0..],
    }

    pub(crate) struct CheckpointMember {
        member_id: String [0..],
        instance_id: Option<String> [3.., null 3..],
        client_id: String [0..],
        client_host: String [0..],
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32 [0..],
        metadata: Bytes [0..],
        assignment: Bytes [0..],
    }
}

/// A key and its new value, or `None` to remove it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    Offset(OffsetKey, Option<CommittedOffset>),
    Group(GroupKey, Option<Checkpoint>),
    Consumer(ConsumerRecord),
}

impl coordinator::Record for Record {
    fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        let (key, value) = match self {
            Self::Offset(key, value) => {
                let version = |value: &CommittedOffset| if value.expires_at_ms == NO_TIME { 4 } else { 1 };
                (encode_key(OFFSET_KIND, key), value.as_ref().map(|value| value.encode_versioned(version(value))))
            }
            Self::Group(key, value) => {
                (encode_key(GROUP_KIND, key), value.as_ref().map(|value| value.encode_versioned(3)))
            }
            Self::Consumer(record) => return record.encode(),
        };
        Ok((key?, value.transpose()?))
    }

    fn decode(key: Bytes, value: Option<Bytes>) -> Result<Option<Self>, DecodeError> {
        let mut key = Reader::new(key);
        Ok(match i16::read(&mut key)? {
            LEGACY_OFFSET_KIND | OFFSET_KIND => {
                Some(Self::Offset(Message::read_from(&mut key, 0)?, decode_value(value)?))
            }
            GROUP_KIND => Some(Self::Group(Message::read_from(&mut key, 0)?, decode_value(value)?)),
            kind => ConsumerRecord::decode(kind, &mut key, value)?.map(Self::Consumer),
        })
    }
}

pub(super) fn encode_key(kind: i16, key: &impl Message) -> Result<Bytes, EncodeError> {
    let mut writer = Writer::new();
    kind.write(&mut writer);
    key.write_to(&mut writer, 0);
    writer.finish().map(Frame::into_bytes)
}
