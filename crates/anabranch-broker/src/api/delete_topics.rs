//! DeleteTopics, versions 1 to 6.
//!
//! 3 adds `TOPIC_DELETION_DISABLED`, 5 messages, and 6 takes ids as well as names.

use std::sync::Arc;

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::delete_topics_request::DeleteTopicState;
use anabranch_protocol::messages::delete_topics_response::DeletableTopicResult;
use anabranch_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ItemError, decide_each, error_fields};
use crate::metadata::{Draft, Image, Topic};
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::Delete, ResourceType::Topic),
    (Operation::Describe, ResourceType::Topic),
    (Operation::Delete, ResourceType::Cluster),
]);

pub(super) async fn handle(cx: Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = |name| DeleteTopicState { name: Some(name), topic_id: TopicId::NONE };
    let asked: Vec<_> = request.topics.into_iter().chain(request.topic_names.into_iter().map(named)).collect();

    // A topic that is given once by name and once by id has come twice, for a client that may know that.
    let image = cx.node.metadata.image();
    let identity = |asked: &DeleteTopicState| match image.topic_by_id(asked.topic_id) {
        Some(topic) if asked.name.is_none() && cx.may(Operation::Describe, Resource::Topic(&topic.name)) => {
            (Some(topic.name.to_string()), TopicId::NONE)
        }
        _ => (asked.name.clone(), asked.topic_id),
    };
    let delete = |draft: &mut Draft, asked: &DeleteTopicState| {
        if !draft.settings().delete_topic_enable {
            let code = if cx.version < 3 { ErrorCode::INVALID_REQUEST } else { ErrorCode::TOPIC_DELETION_DISABLED };
            return Err(ItemError::new(code, "delete.topic.enable is false"));
        }
        let topic = find(&cx, draft, asked)?;
        topics::delete(draft, &topic).map(|()| topic)
    };
    let responses = decide_each(&cx.node, &asked, identity, false, delete).await.into_iter().map(|(asked, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        let (name, topic_id) = match outcome {
            Ok(topic) => (Some(topic.name.to_string()), topic.id),
            Err(_) => (asked.name.clone(), asked.topic_id),
        };
        DeletableTopicResult { name, topic_id, error_code, error_message }
    });
    DeleteTopicsResponse { responses: responses.collect(), ..DeleteTopicsResponse::default() }
}

/// The topic, if the client may delete it.
fn find(cx: &Context, image: &Image, asked: &DeleteTopicState) -> Result<Arc<Topic>, ItemError> {
    let topic = match (&asked.name, asked.topic_id) {
        (Some(name), TopicId::NONE) => {
            if !cx.may(Operation::Delete, Resource::Cluster) {
                cx.authorize(Operation::Describe, Resource::Topic(name))?;
            }
            topics::find(image, name)?
        }
        (None, id) if id != TopicId::NONE => topics::find_by_id(image, id)?,
        _ => return Err(ItemError::invalid_request("give either the topic's name or its id")),
    };
    cx.authorize_or_on_cluster(Operation::Delete, Resource::Topic(&topic.name))?;
    Ok(topic)
}
