//! AlterConfigs, versions 0 to 2: replaces all of a resource's own settings.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::alter_configs_request::AlterConfigsResource;
use anabranch_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use anabranch_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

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

pub(super) async fn handle(cx: Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let AlterConfigsRequest { resources, validate_only } = &request;
    let replace = |draft: &mut Draft, asked: &AlterConfigsResource| replace(&cx, draft, asked);
    let outcomes = decide_keeping_repeats(
        &cx.node,
        resources,
        |it| (it.resource_type, &it.resource_name),
        *validate_only,
        replace,
    );
    let responses = outcomes.await.into_iter().map(|(asked, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        let (resource_type, resource_name) = (asked.resource_type, asked.resource_name.clone());
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    });
    AlterConfigsResponse { responses: responses.collect(), ..AlterConfigsResponse::default() }
}

fn replace(cx: &Context, draft: &mut Draft, asked: &AlterConfigsResource) -> Result<(), ItemError> {
    cx.authorize(Operation::AlterConfigs, guarded_as(asked.resource_type, &asked.resource_name))?;
    let edits = asked.configs.iter().map(|config| with_value(&config.name, config.value.as_deref(), Edit::Set));
    alter(draft, asked.resource_type, &asked.resource_name, Base::Nothing, &edits.collect::<Result<Vec<_>, _>>()?)
}
