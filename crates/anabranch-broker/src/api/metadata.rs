//! Metadata, versions 0 to 13: the brokers, and where each partition is. It may create topics on demand.
//!
//! 1 takes null for all topics, 4 lets the client forbid creation, 7 adds leader epochs, 8 authorized operations,
//! 10 topic ids in the response and 12 in the request.

use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use anabranch_protocol::messages::{MetadataRequest, MetadataResponse};
use anabranch_protocol::{ErrorCode, TopicId};
use foldhash::HashSet;

use super::{Context, operations};
use crate::metadata::{Image, Topic};
use crate::topics::{self, Placement};

pub(super) async fn handle(cx: Context, request: MetadataRequest) -> MetadataResponse {
    let asked = request.topics.filter(|topics| cx.version >= 1 || !topics.is_empty());
    if request.allow_auto_topic_creation && cx.node.settings().auto_create_topics_enable {
        let names = asked.iter().flatten().filter(|topic| topic.topic_id == TopicId::NONE);
        topics::create_on_demand(&cx.node, names.filter_map(|topic| topic.name.as_deref()).collect()).await;
    }

    let image = cx.node.metadata.image();
    let mut topics: Vec<_> = match &asked {
        None => image.topics().map(|topic| describe(&cx, &image, topic)).collect(),
        Some(asked) => {
            let mut seen = HashSet::default();
            let distinct = asked.iter().filter(|topic| match topic.topic_id {
                TopicId::NONE => seen.insert((TopicId::NONE, topic.name.as_deref())),
                id => seen.insert((id, None)),
            });
            distinct.map(|topic| look_up(&cx, &image, topic)).collect()
        }
    };
    for topic in &mut topics {
        topic.topic_authorized_operations =
            operations::if_asked(request.include_topic_authorized_operations, operations::ON_TOPIC);
    }
    let this_broker = MetadataResponseBroker {
        node_id: cx.node.id,
        host: cx.advertised.host.clone(),
        port: cx.advertised.port.into(),
        rack: image.settings().broker_rack.clone(),
    };
    MetadataResponse {
        brokers: vec![this_broker],
        cluster_id: Some(cx.node.data_dir.cluster_id().into()),
        controller_id: cx.node.id,
        topics,
        cluster_authorized_operations: operations::if_asked(
            request.include_cluster_authorized_operations,
            operations::ON_CLUSTER,
        ),
        ..MetadataResponse::default()
    }
}

fn look_up(cx: &Context, image: &Image, asked: &MetadataRequestTopic) -> MetadataResponseTopic {
    let found = match (asked.topic_id, asked.name.as_deref()) {
        (TopicId::NONE, Some(name)) => image.topic(name).ok_or_else(|| (topics::missing_code(name), Some(name))),
        (_, name) if cx.version < 12 => Err((ErrorCode::INVALID_REQUEST, Some(name.unwrap_or_default()))),
        (id, _) => image.topic_by_id(id).ok_or((ErrorCode::UNKNOWN_TOPIC_ID, None)),
    };
    match found {
        Ok(topic) => describe(cx, image, topic),
        Err((error_code, name)) => MetadataResponseTopic {
            error_code,
            name: name.map(String::from),
            topic_id: asked.topic_id,
            ..MetadataResponseTopic::default()
        },
    }
}

fn describe(cx: &Context, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partition = |partition_index| {
        let Placement { error_code, leader_id, leader_epoch, replica_nodes, isr_nodes } =
            Placement::of(&cx.node, image, topic, partition_index);
        MetadataResponsePartition {
            error_code,
            partition_index,
            leader_id,
            leader_epoch,
            replica_nodes,
            isr_nodes,
            offline_replicas: Vec::new(),
        }
    };
    MetadataResponseTopic {
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: (0..topic.partition_count()).map(partition).collect(),
        ..MetadataResponseTopic::default()
    }
}
