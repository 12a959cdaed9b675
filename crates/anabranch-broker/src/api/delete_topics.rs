//! DeleteTopics, versions 1 to 6.
//!
//! 3 adds `TOPIC_DELETION_DISABLED`, 5 messages, and 6 takes ids as well as names.

use std::sync::Arc;

use anabranch_protocol::messages::delete_topics_request::DeleteTopicState;
use anabranch_protocol::messages::delete_topics_response::DeletableTopicResult;
use anabranch_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::Context;
use crate::decisions::{ItemError, decide_each, error_fields};
use crate::metadata::{Draft, Image, Topic};
use crate::topics;

pub(super) async fn handle(cx: Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = |name| DeleteTopicState { name: Some(name), topic_id: TopicId::NONE };
    let asked: Vec<_> = request.topics.into_iter().chain(request.topic_names.into_iter().map(named)).collect();

    // A topic that is given once by name and once by id has come twice.
    let image = cx.node.metadata.image();
    let identity = |asked: &DeleteTopicState| match find(&image, asked) {
        Ok(topic) => (None, topic.id),
        Err(_) => (asked.name.clone(), asked.topic_id),
    };
    let delete = |draft: &mut Draft, asked: &DeleteTopicState| {
        if !draft.settings().delete_topic_enable {
            let code = if cx.version < 3 { ErrorCode::INVALID_REQUEST } else { ErrorCode::TOPIC_DELETION_DISABLED };
            return Err(ItemError::new(code, "delete.topic.enable is false"));
        }
        let topic = find(draft, asked)?;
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

fn find(image: &Image, asked: &DeleteTopicState) -> Result<Arc<Topic>, ItemError> {
    match (&asked.name, asked.topic_id) {
        (Some(name), TopicId::NONE) => topics::find(image, name),
        (None, id) if id != TopicId::NONE => topics::find_by_id(image, id),
        _ => Err(ItemError::invalid_request("give either the topic's name or its id")),
    }
}
