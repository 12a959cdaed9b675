//! AlterClientQuotas, versions 0 and 1. The response waits until the quotas are durable and in force.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::alter_client_quotas_request::EntryData;
use anabranch_protocol::messages::alter_client_quotas_response as response;
use anabranch_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{decide_each, error_fields};
use crate::metadata::Draft;
use crate::throttle;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::AlterConfigs, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let allowed = cx.authorize(Operation::AlterConfigs, Resource::Cluster);
    let alter = |draft: &mut Draft, entry: &EntryData| {
        allowed?;
        throttle::alter(draft, entry)
    };
    let outcomes = decide_each(&cx.node, &request.entries, parts, request.validate_only, alter).await;
    let entries = outcomes.into_iter().map(|(entry, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        let part = |(entity_type, entity_name)| response::EntityData { entity_type, entity_name };
        response::EntryData { error_code, error_message, entity: parts(entry).into_iter().map(part).collect() }
    });
    AlterClientQuotasResponse { entries: entries.collect(), throttle_time_ms: 0 }
}

/// The same for one entity, in whatever order a request has its parts.
fn parts(entry: &EntryData) -> Vec<(String, Option<String>)> {
    let mut parts: Vec<_> = entry.entity.iter().map(|it| (it.entity_type.clone(), it.entity_name.clone())).collect();
    parts.sort_unstable();
    parts
}
