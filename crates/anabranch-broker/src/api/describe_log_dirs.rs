//! DescribeLogDirs, versions 1 to 5: the node's one data directory, and the bytes that each partition keeps there.
//!
//! 4 adds the size of the disk and the room left on it.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use anabranch_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::blocking;
use crate::metadata::Topic;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(error_code) = cx.authorize(Operation::Describe, Resource::Cluster) {
        return DescribeLogDirsResponse { error_code, ..DescribeLogDirsResponse::default() };
    }
    let image = cx.node.metadata.image();
    let topics = match request.topics {
        None => image.topics().filter_map(|topic| describe(&cx, topic, 0..topic.partition_count())).collect(),
        Some(topics) => {
            let mut asked = BTreeMap::<String, BTreeSet<i32>>::new();
            topics.into_iter().for_each(|topic| asked.entry(topic.topic).or_default().extend(topic.partitions));
            asked.into_iter().filter_map(|(name, indexes)| describe(&cx, image.topic(&name)?, indexes)).collect()
        }
    };
    let log_dir = cx.node.data_dir.path().to_string_lossy().into_owned();
    let mut result = DescribeLogDirsResult { log_dir, topics, ..DescribeLogDirsResult::default() };
    let data_dir = cx.node.data_dir.clone();
    if let Ok(space) = blocking::run(move || data_dir.space()).await {
        (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.free_bytes as i64);
    }
    DescribeLogDirsResponse { results: vec![result], ..DescribeLogDirsResponse::default() }
}

fn describe(cx: &Context, topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> Option<DescribeLogDirsTopic> {
    let partition = |partition_index| {
        let partition_size = cx.node.partitions.size_of_copy(topic, partition_index)? as i64;
        Some(DescribeLogDirsPartition { partition_index, partition_size, ..DescribeLogDirsPartition::default() })
    };
    let partitions: Vec<_> = indexes.into_iter().filter_map(partition).collect();
    (!partitions.is_empty()).then(|| DescribeLogDirsTopic { name: topic.name.to_string(), partitions })
}
