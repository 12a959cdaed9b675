//! ListConfigResources, versions 0 and 1: what has settings.
//!
//! 0 lists subscriptions to client metrics alone, of which there are none here. 1 takes the types to list.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::list_config_resources_response::ConfigResource;
use anabranch_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::{Context, Needs};
use crate::access;
use crate::reconfigure::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::DescribeConfigs, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let types = &request.resource_types;
    let mut response = ListConfigResourcesResponse::default();
    if let Err(error_code) = cx.authorize(Operation::DescribeConfigs, access::Resource::Cluster) {
        return ListConfigResourcesResponse { error_code, ..response };
    }
    if !types.iter().copied().all(Resource::is_type) {
        response.error_code = ErrorCode::UNSUPPORTED_VERSION;
        return response;
    }
    let is_wanted = |kind| cx.version >= 1 && (types.is_empty() || types.contains(&kind));
    let mut list = |resource_type, resource_name| {
        response.config_resources.push(ConfigResource { resource_name, resource_type });
    };
    if is_wanted(Resource::BROKER) {
        cx.atlas().brokers().for_each(|(id, ..)| list(Resource::BROKER, id.to_string()));
    }
    if is_wanted(Resource::GROUP) {
        cx.node.metadata.image().configured_groups().for_each(|group| list(Resource::GROUP, group.clone()));
    }
    if is_wanted(Resource::TOPIC) {
        cx.node.metadata.image().topics().for_each(|topic| list(Resource::TOPIC, topic.name.to_string()));
    }
    response
}
