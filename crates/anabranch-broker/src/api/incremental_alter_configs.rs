//! IncrementalAlterConfigs, versions 0 and 1: changes some of a resource's own settings.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use anabranch_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::{Context, Needs};
use crate::config::Edit;
use crate::decisions::{ItemError, decide_keeping_repeats, error_fields};
use crate::metadata::Draft;
use crate::reconfigure::{Base, alter, guarded_as, with_value};

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::AlterConfigs, ResourceType::Topic),
    (Operation::AlterConfigs, ResourceType::Group),
    (Operation::AlterConfigs, ResourceType::Cluster),
]);

pub(super) async fn handle(cx: Context, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let IncrementalAlterConfigsRequest { resources, validate_only } = &request;
    let change = |draft: &mut Draft, asked: &AlterConfigsResource| change(&cx, draft, asked);
    let outcomes =
        decide_keeping_repeats(&cx.node, resources, |it| (it.resource_type, &it.resource_name), *validate_only, change);
    let responses = outcomes.await.into_iter().map(|(asked, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        let (resource_type, resource_name) = (asked.resource_type, asked.resource_name.clone());
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    IncrementalAlterConfigsResponse { responses: responses.collect(), ..IncrementalAlterConfigsResponse::default() }
}

fn change(cx: &Context, draft: &mut Draft, asked: &AlterConfigsResource) -> Result<(), ItemError> {
    cx.authorize(Operation::AlterConfigs, guarded_as(asked.resource_type, &asked.resource_name))?;
    let edits = asked.configs.iter().map(edit).collect::<Result<Vec<_>, _>>()?;
    alter(draft, asked.resource_type, &asked.resource_name, Base::CurrentSettings, &edits)
}

fn edit(AlterableConfig { name, config_operation, value }: &AlterableConfig) -> Result<(String, Edit), ItemError> {
    match config_operation {
        0 => with_value(name, value.as_deref(), Edit::Set),
        1 => Ok((name.clone(), Edit::Delete)),
        2 => with_value(name, value.as_deref(), Edit::Append),
        3 => with_value(name, value.as_deref(), Edit::Subtract),
        other => Err(ItemError::invalid_request(format!("there is no operation {other} on a setting"))),
    }
}
