//! CreateTopics, versions 2 to 7. The response waits until the new partitions take writes.
//!
//! 4 takes -1 for the broker's defaults, 5 adds the resulting settings to the response, and 7 the topic's id.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::create_topics_request::CreatableTopic;
use anabranch_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use anabranch_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::config::Description;
use crate::decisions::{ItemError, decide_each};
use crate::metadata::{Draft, Topic};
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::Create, ResourceType::Topic),
    (Operation::Create, ResourceType::Cluster),
    (Operation::DescribeConfigs, ResourceType::Topic),
]);

pub(super) async fn handle(cx: Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let create = |draft: &mut Draft, wanted: &CreatableTopic| {
        cx.authorize_or_on_cluster(Operation::Create, Resource::Topic(&wanted.name))?;
        let topic = topics::create(draft, wanted)?;
        Ok((topics::replication_factor(draft, &topic), topic))
    };
    let outcomes = decide_each(&cx.node, &request.topics, |topic| &topic.name, request.validate_only, create).await;
    let settings = cx.node.settings();
    let id_of = |topic: &Topic| if request.validate_only { TopicId::NONE } else { topic.id };
    let topics = outcomes.into_iter().map(|(wanted, outcome)| {
        let result = CreatableTopicResult { name: wanted.name.clone(), ..CreatableTopicResult::default() };
        match outcome {
            Ok((_, topic)) if !cx.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) => {
                CreatableTopicResult {
                    topic_id: id_of(&topic),
                    error_message: None,
                    topic_config_error_code: ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                    ..result
                }
            }
            Ok((copies, topic)) => CreatableTopicResult {
                topic_id: id_of(&topic),
                error_message: None,
                num_partitions: topic.partition_count(),
                replication_factor: copies as i16,
                configs: (cx.version >= 5)
                    .then(|| settings.describe_topic(&topic.configs).into_iter().map(config).collect()),
                ..result
            },
            Err(ItemError { code, message }) => {
                CreatableTopicResult { error_code: code, error_message: Some(message), ..result }
            }
        }
    });
    CreateTopicsResponse { topics: topics.collect(), ..CreateTopicsResponse::default() }
}

fn config(setting: Description) -> CreatableTopicConfigs {
    let config_source = setting.source() as i8;
    CreatableTopicConfigs { name: setting.name, value: setting.value, config_source, ..Default::default() }
}
