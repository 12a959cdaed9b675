//! The bytes that the members of a classic group exchange through the coordinator, which does not read them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_protocol::messages::join_group_response::JoinGroupResponseMember;
use anabranch_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use anabranch_protocol::{DecodeError, EncodeError, Message};
use bytes::Bytes;

use super::assignor::{Assignor, Member};
use crate::TopicPartition;
use crate::partition::{by_topic, of_topic};

const VERSION: i16 = 3;

fn nested<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> impl Iterator<Item = (String, Vec<i32>)> {
    by_topic(partitions.into_iter().map(|partition| (partition, partition.partition()))).into_iter()
}

pub(super) fn write_subscription(
    assignor: Assignor,
    topics: &[Arc<str>],
    owned: &BTreeSet<TopicPartition>,
    generation: i32,
) -> Result<Bytes, EncodeError> {
    let owned =
        nested(owned).map(|(topic, partitions)| consumer_protocol_subscription::TopicPartition { topic, partitions });
    let subscription = ConsumerProtocolSubscription {
        topics: topics.iter().map(ToString::to_string).collect(),
        // A Java leader from before 3.4 looks for the generation here.
        user_data: (assignor == Assignor::CooperativeSticky).then(|| Bytes::copy_from_slice(&generation.to_be_bytes())),
        owned_partitions: owned.collect(),
        generation_id: generation,
        rack_id: None,
    };
    subscription.encode_versioned(VERSION)
}

/// A member whose bytes cannot be read subscribes to nothing, so that it cannot hold up the others.
pub(super) fn read_member(member: JoinGroupResponseMember) -> Member {
    let (subscription, version) = ConsumerProtocolSubscription::decode_versioned(member.metadata).unwrap_or_else(|error| {
        tracing::warn!(member = ?member.member_id, %error, "cannot read a member's subscription: it gets no partitions");
        Default::default()
    });
    let older_generation =
        subscription.user_data.as_deref().and_then(|bytes| bytes.try_into().ok()).map(i32::from_be_bytes);
    Member {
        id: member.member_id,
        instance_id: member.group_instance_id,
        topics: subscription.topics.into_iter().map(Arc::from).collect(),
        owned: subscription.owned_partitions.into_iter().flat_map(|it| of_topic(it.topic, it.partitions)).collect(),
        generation: older_generation.filter(|_| version < 2).unwrap_or(subscription.generation_id),
    }
}

pub(super) fn write_assignment(partitions: &[TopicPartition]) -> Result<Bytes, EncodeError> {
    let topics = nested(partitions)
        .map(|(topic, partitions)| consumer_protocol_assignment::TopicPartition { topic, partitions });
    // All versions have the same fields, and every client reads the first.
    ConsumerProtocolAssignment { assigned_partitions: topics.collect(), user_data: None }.encode_versioned(0)
}

pub(super) fn read_assignment(bytes: Bytes) -> Result<BTreeSet<TopicPartition>, DecodeError> {
    // This is what a member gets that the leader left out.
    if bytes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let (assignment, _) = ConsumerProtocolAssignment::decode_versioned(bytes)?;
    Ok(assignment.assigned_partitions.into_iter().flat_map(|it| of_topic(it.topic, it.partitions)).collect())
}
