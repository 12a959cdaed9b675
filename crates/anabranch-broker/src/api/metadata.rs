//! Metadata, versions 0 to 13: the brokers, and where each partition is. It may create topics on demand.
//!
//! 1 takes null for all topics, 4 lets the client forbid creation, 7 adds leader epochs, 8 authorized operations,
//! 10 topic ids in the response and 12 in the request.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use anabranch_protocol::messages::{MetadataRequest, MetadataResponse};
use anabranch_protocol::{ErrorCode, NodeId, TopicId};
use foldhash::HashSet;

use super::{Context, Needs};
use crate::access::Resource;
use crate::atlas::{Atlas, Placement};
use crate::metadata::{Endpoint, Image, NodeInfo, Topic};
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::Describe, ResourceType::Topic),
    (Operation::Create, ResourceType::Topic),
    (Operation::Create, ResourceType::Cluster),
]);

pub(super) async fn handle(cx: Context, request: MetadataRequest) -> MetadataResponse {
    let asked = request.topics.filter(|topics| cx.version >= 1 || !topics.is_empty());
    let (atlas, mut topics) = match asked {
        Some(asked) => {
            let creates = request.allow_auto_topic_creation && cx.node.settings().auto_create_topics_enable;
            describe_asked(&cx, asked, creates).await
        }
        None => {
            let (image, atlas) = (cx.node.metadata.image(), cx.atlas());
            let visible = image.topics().filter(|topic| cx.may(Operation::Describe, Resource::Topic(&topic.name)));
            let topics = visible.map(|topic| describe(&atlas, topic)).collect();
            (atlas, topics)
        }
    };
    for topic in topics.iter_mut().filter(|topic| topic.error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED) {
        let asked = request.include_topic_authorized_operations && topic.name.is_some();
        topic.topic_authorized_operations =
            cx.operations_on(Resource::Topic(topic.name.as_deref().unwrap_or_default()), asked);
    }
    let broker = |(node_id, endpoint, info): (NodeId, &Endpoint, &NodeInfo)| MetadataResponseBroker {
        node_id,
        host: endpoint.host.clone(),
        port: endpoint.port,
        rack: info.rack.clone(),
    };
    MetadataResponse {
        brokers: atlas.brokers().map(broker).collect(),
        cluster_id: Some(cx.node.data_dir.cluster_id().into()),
        controller_id: atlas.controller(),
        topics,
        cluster_authorized_operations: cx
            .operations_on(Resource::Cluster, request.include_cluster_authorized_operations),
        ..MetadataResponse::default()
    }
}

async fn describe_asked(
    cx: &Context,
    mut asked: Vec<MetadataRequestTopic>,
    creates: bool,
) -> (Atlas<'_>, Vec<MetadataResponseTopic>) {
    let mut seen = HashSet::default();
    asked.retain(|topic| seen.insert((topic.topic_id, topic.name.clone().filter(|_| topic.topic_id == TopicId::NONE))));

    let image = cx.node.metadata.image();
    let names: Vec<_> = asked.iter().map(|topic| visible_name(cx, &image, topic, creates)).collect();
    if creates {
        let missing = names.iter().flatten().filter(|name| image.topic(name).is_none());
        topics::create_on_demand(&cx.node, missing.copied().collect()).await;
    }
    let newest = if creates { &cx.node.metadata.image() } else { &image };
    let atlas = cx.atlas();
    let answer = |(asked, name): (&MetadataRequestTopic, Result<&str, ErrorCode>)| {
        let by_id = asked.topic_id != TopicId::NONE;
        let image = if by_id { &image } else { newest };
        match name.and_then(|name| image.topic(name).ok_or_else(|| topics::missing_code(name))) {
            Ok(topic) => describe(&atlas, topic),
            Err(error_code) => MetadataResponseTopic {
                error_code,
                name: (!by_id || cx.version < 12).then(|| asked.name.clone().unwrap_or_default()),
                topic_id: asked.topic_id,
                ..MetadataResponseTopic::default()
            },
        }
    };
    let topics = asked.iter().zip(names).map(answer).collect();
    (atlas, topics)
}

/// The topic's name, if the client may see it and, where asking `creates` it, may do that too.
fn visible_name<'a>(
    cx: &Context,
    image: &'a Image,
    asked: &'a MetadataRequestTopic,
    creates: bool,
) -> Result<&'a str, ErrorCode> {
    let name = match (asked.topic_id, asked.name.as_deref()) {
        (TopicId::NONE, Some(name)) => name,
        _ if cx.version < 12 => return Err(ErrorCode::INVALID_REQUEST),
        (id, _) => &image.topic_by_id(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name,
    };
    cx.authorize(Operation::Describe, Resource::Topic(name))?;
    if creates && image.topic(name).is_none() {
        cx.authorize_or_on_cluster(Operation::Create, Resource::Topic(name))?;
    }
    Ok(name)
}

fn describe(atlas: &Atlas, topic: &Topic) -> MetadataResponseTopic {
    let partition = |partition_index| {
        let Placement { error_code, leader_id, leader_epoch, replica_nodes, isr_nodes, offline_replicas } =
            atlas.placement(topic, partition_index);
        MetadataResponsePartition {
            error_code,
            partition_index,
            leader_id,
            leader_epoch,
            replica_nodes,
            isr_nodes,
            offline_replicas,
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
