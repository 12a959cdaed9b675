//! ListOffsets, 1 to 11: a partition's start, its end, or the offset for a time.
//!
//! 2 adds the isolation level, 4 leader epochs, and 7 the record with the latest time. 8, 9 and 11 ask about tiered storage.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::list_offsets_request::ListOffsetsPartition;
use anabranch_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use anabranch_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use foldhash::HashMap;

use super::fetch::READ_COMMITTED;
use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::Image;
use crate::partitions::Found;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Topic)]);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

const NOTHING: Found = Found { offset: Offset::NONE, timestamp: -1, leader_epoch: LeaderEpoch::NONE };

pub(super) async fn handle(cx: Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let image = cx.node.metadata.image();
    let mut mentions: HashMap<_, usize> = HashMap::default();
    for topic in &request.topics {
        topic
            .partitions
            .iter()
            .for_each(|asked| *mentions.entry((&topic.name, asked.partition_index)).or_default() += 1);
    }
    let mut topics = Vec::new();
    for topic in &request.topics {
        let allowed = cx.authorize(Operation::Describe, Resource::Topic(&topic.name));
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let result = match allowed.map(|()| mentions[&(&topic.name, asked.partition_index)]) {
                Err(refusal) => Err(refusal),
                Ok(1) => look_up(&cx, &image, &topic.name, asked, request.isolation_level == READ_COMMITTED).await,
                _ => Err(ErrorCode::INVALID_REQUEST),
            };
            let Found { offset, timestamp, leader_epoch } = result.ok().flatten().unwrap_or(NOTHING);
            let (partition_index, error_code) = (asked.partition_index, result.err().unwrap_or_default());
            partitions.push(ListOffsetsPartitionResponse {
                partition_index,
                error_code,
                timestamp,
                offset,
                leader_epoch,
            });
        }
        topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
    }
    ListOffsetsResponse { throttle_time_ms: 0, topics }
}

async fn look_up(
    cx: &Context,
    image: &Image,
    topic: &str,
    asked: &ListOffsetsPartition,
    read_committed: bool,
) -> Result<Option<Found>, ErrorCode> {
    let since_version = match asked.timestamp {
        0.. | LATEST | EARLIEST => 1,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    };
    if cx.version < since_version {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    let topic = image.topic(topic).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let partition = cx.node.partitions.leader_at(topic, asked.partition_index, asked.current_leader_epoch)?;
    let at = |offset| Ok(Some(Found { offset, leader_epoch: partition.epoch_at(offset), ..NOTHING }));
    let end = || if read_committed { partition.watermarks().stable } else { partition.watermarks().end };
    let readable = |found: Option<Found>| found.filter(|found| found.offset < end());
    match asked.timestamp {
        LATEST => at(end()),
        EARLIEST | EARLIEST_LOCAL => at(partition.watermarks().start),
        MAX_TIMESTAMP => partition.with_max_timestamp().await.map(readable),
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => Ok(None),
        timestamp => partition.first_at_or_after(timestamp).await.map(readable),
    }
}
