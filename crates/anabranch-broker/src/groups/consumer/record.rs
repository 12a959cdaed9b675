//! What is stored of a consumer group: two records for the group, and three for each member.
//!
//! **Invariant:** each record states its part in full, so the last one of each key is all that loading needs.

use anabranch_protocol::{DecodeError, EncodeError, Message, Reader, TopicId, message};
use bytes::Bytes;

use crate::coordinator::decode_value;
use crate::groups::record::{GroupKey, encode_key};

const EPOCH_KIND: i16 = 3;
const PROFILE_KIND: i16 = 5;
const ASSIGNMENT_EPOCH_KIND: i16 = 6;
const TARGET_KIND: i16 = 7;
const HOLDING_KIND: i16 = 8;

message! {
    pub(crate) struct MemberKey [versions 0..=0] {
        group: String [0..],
        member: String [0..],
    }

    /// Rises with each change that calls for a new assignment. The group exists as long as this record does.
    pub(crate) struct GroupEpoch [versions 0..=0, flexible 0] {
        epoch: i32 [0..],
        /// Of the ids and sizes of the subscribed topics.
        topics_hash: i64 [0.., tag 0],
    }

    /// The group epoch for which the members' targets were worked out.
    pub(crate) struct AssignmentEpoch [versions 0..=0, flexible 0] {
        epoch: i32 [0..],
        assigned_at_ms: i64 [0.., tag 0],
    }

    /// What a member has said about itself.
    pub(crate) struct Profile [versions 0..=0, flexible 0] {
        instance_id: Option<String> [0.., null 0..],
        rack_id: Option<String> [0.., null 0..],
        client_id: String [0..],
        client_host: String [0..],
        /// Sorted, and without repeats.
        named_topics: Vec<String> [0..],
        /// Empty for none.
        regex: String [0..],
        rebalance_timeout_ms: i32 [0..],
        assignor: Option<String> [0.., null 0..],
        classic: Option<ClassicTerms> [0.., null 0.., tag 0],
        /// The topics that `regex` matches and this member may describe, sorted. Kafka keeps one list for the whole
        /// group instead, and skips this tag.
        matched_topics: Vec<String> [0.., tag 15000],
    }

    /// Only a member that speaks the classic protocol has these.
    pub(crate) struct ClassicTerms {
        session_timeout_ms: i32 [0..],
        protocols: Vec<ClassicProtocol> [0..],
    }

    pub(crate) struct ClassicProtocol {
        name: String [0..],
        metadata: Bytes [0..],
    }

    pub(crate) struct StoredTarget [versions 0..=0, flexible 0] {
        topics: Vec<StoredPartitions> [0..],
    }

    pub(crate) struct StoredHolding [versions 0..=0, flexible 0] {
        epoch: i32 [0..],
        previous_epoch: i32 [0..],
        state: i8 [0..],
        assigned: Vec<StoredPartitions> [0..],
        revoking: Vec<StoredPartitions> [0..],
    }

    pub(crate) struct StoredPartitions {
        topic_id: TopicId [0..],
        partitions: Vec<i32> [0..],
        /// In a holding: the epoch at which the member was given each partition.
        epochs: Option<Vec<i32>> [0.., null 0.., tag 0],
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ConsumerRecord {
    Epoch(GroupKey, Option<GroupEpoch>),
    AssignmentEpoch(GroupKey, Option<AssignmentEpoch>),
    Profile(MemberKey, Option<Box<Profile>>),
    Target(MemberKey, Option<StoredTarget>),
    Holding(MemberKey, Option<StoredHolding>),
}

impl ConsumerRecord {
    pub(in crate::groups) fn group(&self) -> &str {
        match self {
            Self::Epoch(key, _) | Self::AssignmentEpoch(key, _) => &key.group,
            Self::Profile(key, _) | Self::Target(key, _) | Self::Holding(key, _) => &key.group,
        }
    }

    pub(in crate::groups) fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        match self {
            Self::Epoch(key, value) => encode(EPOCH_KIND, key, value.as_ref()),
            Self::AssignmentEpoch(key, value) => encode(ASSIGNMENT_EPOCH_KIND, key, value.as_ref()),
            Self::Profile(key, value) => encode(PROFILE_KIND, key, value.as_deref()),
            Self::Target(key, value) => encode(TARGET_KIND, key, value.as_ref()),
            Self::Holding(key, value) => encode(HOLDING_KIND, key, value.as_ref()),
        }
    }

    /// Gives `None` for a kind that is not one of these.
    pub(in crate::groups) fn decode(
        kind: i16,
        key: &mut Reader,
        value: Option<Bytes>,
    ) -> Result<Option<Self>, DecodeError> {
        Ok(Some(match kind {
            EPOCH_KIND => Self::Epoch(Message::read_from(key, 0)?, decode_value(value)?),
            ASSIGNMENT_EPOCH_KIND => Self::AssignmentEpoch(Message::read_from(key, 0)?, decode_value(value)?),
            PROFILE_KIND => Self::Profile(Message::read_from(key, 0)?, decode_value(value)?.map(Box::new)),
            TARGET_KIND => Self::Target(Message::read_from(key, 0)?, decode_value(value)?),
            HOLDING_KIND => Self::Holding(Message::read_from(key, 0)?, decode_value(value)?),
            _ => return Ok(None),
        }))
    }
}

fn encode(kind: i16, key: &impl Message, value: Option<&impl Message>) -> Result<(Bytes, Option<Bytes>), EncodeError> {
    Ok((encode_key(kind, key)?, value.map(|value| value.encode_versioned(0)).transpose()?))
}
