//! DescribeClientQuotas, versions 0 and 1: the quotas of the entities that match a filter.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use anabranch_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ItemError, error_fields};
use crate::throttle::{Entity, Filter, QuotaKey, Rates};

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::DescribeConfigs, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let outcome = describe(&cx, &request);
    let (error_code, error_message) = error_fields(&outcome);
    DescribeClientQuotasResponse { error_code, error_message, entries: outcome.ok(), throttle_time_ms: 0 }
}

fn describe(cx: &Context, request: &DescribeClientQuotasRequest) -> Result<Vec<EntryData>, ItemError> {
    cx.authorize(Operation::DescribeConfigs, Resource::Cluster)?;
    let (filter, image) = (Filter::new(&request.components, request.strict)?, cx.node.metadata.image());
    let matching = image.quotas().iter().filter(|(entity, _)| filter.matches(entity));
    Ok(matching.map(|(entity, rates)| entry(entity, rates)).collect())
}

fn entry(entity: &Entity, rates: &Rates) -> EntryData {
    let part =
        |(kind, name): (&str, Option<&str>)| EntityData { entity_type: kind.into(), entity_name: name.map(Into::into) };
    let value = |key: QuotaKey| Some(ValueData { key: key.name().into(), value: rates.get(key)? });
    EntryData {
        entity: entity.parts().map(part).collect(),
        values: QuotaKey::ALL.into_iter().filter_map(value).collect(),
    }
}
