//! OffsetForLeaderEpoch, 2 to 4: where an epoch ended, by which a consumer tells that the log was cut under it.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use anabranch_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use anabranch_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use futures_util::future::join_all;

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::Topic;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::Topic), (Operation::ClusterAction, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let image = cx.node.metadata.image();
    let find = |name: &str| {
        if !cx.may(Operation::ClusterAction, Resource::Cluster) {
            cx.authorize(Operation::Describe, Resource::Topic(name))?;
        }
        image.topic(name).map(|topic| &**topic).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    };
    let mut topics = Vec::with_capacity(request.topics.len());
    for asked in request.topics {
        let topic = find(&asked.topic);
        let partitions = join_all(asked.partitions.iter().map(|asked| answer(&cx, topic, asked))).await;
        topics.push(OffsetForLeaderTopicResult { topic: asked.topic, partitions });
    }
    OffsetForLeaderEpochResponse { throttle_time_ms: 0, topics }
}

async fn answer(cx: &Context, topic: Result<&Topic, ErrorCode>, asked: &OffsetForLeaderPartition) -> EpochEndOffset {
    let end_of_epoch = async {
        let partition = cx.node.partitions.leader_at(topic?, asked.partition, asked.current_leader_epoch)?;
        if asked.leader_epoch == partition.leader_epoch() {
            partition.overtake_followers().await?;
        }
        Ok::<_, ErrorCode>(partition.end_of_epoch(asked.leader_epoch))
    };
    let result = end_of_epoch.await;
    let (leader_epoch, end_offset) = result.ok().flatten().unwrap_or((LeaderEpoch::NONE, Offset::NONE));
    EpochEndOffset {
        error_code: result.err().unwrap_or_default(),
        partition: asked.partition,
        leader_epoch,
        end_offset,
    }
}
