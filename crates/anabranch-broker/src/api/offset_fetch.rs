//! OffsetFetch, versions 1 to 10. What has no offset, an unknown group or topic too, gets -1 and no error.
//!
//! 2 adds a group's own error and takes null for all topics, 5 adds leader epochs, 7 `require_stable`, which refuses an
//! offset that an open transaction has written, 8 takes many groups, 9 adds a member that classic groups ignore, and 10
//! names topics by id.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use anabranch_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use anabranch_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::groups::no_offset;
use crate::metadata::Image;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::Group), (Operation::Describe, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version >= 8 {
        return OffsetFetchResponse {
            groups: fetch(&cx, request.groups, request.require_stable).await,
            ..OffsetFetchResponse::default()
        };
    }
    let topics: Option<Vec<_>> = request.topics.map(|topics| topics.into_iter().map(to_new_layout).collect());
    let asked = OffsetFetchRequestGroup { group_id: request.group_id, topics, ..OffsetFetchRequestGroup::default() };
    let mut group = fetch(&cx, vec![asked.clone()], request.require_stable).await.remove(0);
    if cx.version < 2 && group.error_code != ErrorCode::NONE {
        group.topics = asked.topics.into_iter().flatten().map(|topic| refuse(topic, group.error_code)).collect();
    }
    let topics = group.topics.into_iter().map(to_old_layout).collect();
    OffsetFetchResponse { topics, error_code: group.error_code, ..OffsetFetchResponse::default() }
}

async fn fetch(
    cx: &Context,
    mut groups: Vec<OffsetFetchRequestGroup>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    let image = cx.node.metadata.image();
    let by_id = cx.version >= 10;
    let mut responses: Vec<_> = groups.iter_mut().map(|group| look_up(cx, group, &image, by_id)).collect();
    let asks_for_all: Vec<_> = groups.iter().map(|group| group.topics.is_none()).collect();
    let check = |group: &OffsetFetchRequestGroup| cx.authorize(Operation::Describe, Resource::Group(&group.group_id));
    let fetched =
        Context::serve_allowed(groups, check, |groups| cx.node.groups.fetch(groups, require_stable, image)).await;
    for ((response, fetched), asks_for_all) in responses.iter_mut().zip(fetched).zip(asks_for_all) {
        match fetched {
            Ok(mut topics) => {
                // A topic that is gone has no id to be listed under.
                topics.retain(|topic| !by_id || topic.topic_id != TopicId::NONE);
                if asks_for_all {
                    topics.retain(|topic| cx.may(Operation::Describe, Resource::Topic(&topic.name)));
                }
                topics.append(&mut response.topics);
                response.topics = topics;
            }
            Err(error) => (response.error_code, response.topics) = (error, Vec::new()),
        }
    }
    responses
}

/// Gives each topic of `group` its name, and moves those that are forbidden or have an unknown id into the response.
fn look_up(cx: &Context, group: &mut OffsetFetchRequestGroup, image: &Image, by_id: bool) -> OffsetFetchResponseGroup {
    let mut response = OffsetFetchResponseGroup { group_id: group.group_id.clone(), ..Default::default() };
    if let Some(topics) = group.topics.as_mut() {
        for asked in std::mem::take(topics) {
            let name = match by_id {
                true => {
                    image.topic_by_id(asked.topic_id).map(|it| it.name.to_string()).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
                }
                false => Ok(asked.name.clone()),
            };
            match name.and_then(|name| cx.authorize(Operation::Describe, Resource::Topic(&name)).map(|()| name)) {
                Ok(name) => topics.push(OffsetFetchRequestTopics { name, ..asked }),
                Err(error) => response.topics.push(refuse(asked, error)),
            }
        }
    }
    response
}

fn refuse(topic: OffsetFetchRequestTopics, error: ErrorCode) -> OffsetFetchResponseTopics {
    let partitions = topic.partition_indexes.into_iter().map(|index| no_offset(index, error)).collect();
    OffsetFetchResponseTopics { name: topic.name, topic_id: topic.topic_id, partitions }
}

fn to_new_layout(
    OffsetFetchRequestTopic { name, partition_indexes }: OffsetFetchRequestTopic,
) -> OffsetFetchRequestTopics {
    OffsetFetchRequestTopics { name, topic_id: TopicId::NONE, partition_indexes }
}

fn to_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let convert = |partition: OffsetFetchResponsePartitions| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    };
    OffsetFetchResponseTopic { name: topic.name, partitions: topic.partitions.into_iter().map(convert).collect() }
}
