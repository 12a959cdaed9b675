//! ConsumerGroupHeartbeat, versions 0 and 1: all that a member of the consumer protocol sends.
//!
//! 1 adds regular expressions, and has the client make up its own member id.

use std::sync::Arc;

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::ItemError;
use crate::groups::{Heartbeat, Matches, Refusal};

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Read, ResourceType::Group), (Operation::Describe, ResourceType::Topic)]);

/// The second has the matches that the first asked for. A third is needed only if two connections share a member.
const ATTEMPTS_MAX: usize = 2;

pub(super) async fn handle(cx: Context, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    beat(&cx, request).await.unwrap_or_else(|error| ConsumerGroupHeartbeatResponse {
        error_code: error.code,
        error_message: Some(error.message),
        member_id: None,
        assignment: None,
        ..Default::default()
    })
}

async fn beat(
    cx: &Context,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, ItemError> {
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        cx.authorize(Operation::Describe, Resource::Topic(topic))?;
    }
    let client_host = format!("/{}", cx.address.ip());
    let mut heartbeat = Heartbeat { request, client_id: cx.client_id.clone(), client_host };
    if cx.version == 0 && heartbeat.is_joining() && heartbeat.request.member_id.is_empty() {
        // Kafka spells member ids as it does topic ids.
        heartbeat.request.member_id = TopicId::random().to_string();
    }
    let (heartbeat, mut matches) = (Arc::new(heartbeat), None);
    for _ in 0..ATTEMPTS_MAX {
        match cx.node.groups.consumer_heartbeat(heartbeat.clone(), matches.take()).await {
            Ok(response) => return Ok(response),
            Err(Refusal::Failed(error)) => return Err(error),
            Err(Refusal::Unmatched(regex)) => matches = Some(find_matches(cx, regex).await?),
        }
    }
    Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.into())
}

async fn find_matches(cx: &Context, regex: String) -> Result<Matches, ItemError> {
    let image = cx.node.metadata.image();
    let metadata_version = image.version();
    let found = cx.node.patterns.find(&regex, image).await?;
    let visible = found.iter().filter(|topic| cx.may(Operation::Describe, Resource::Topic(topic)));
    Ok(Matches { regex, metadata_version, topics: visible.map(|topic| topic.to_string()).collect() })
}
