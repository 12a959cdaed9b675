//! DescribeConfigs, versions 1 to 4: the settings of topics, groups and brokers, and where each value comes from.
//!
//! 3 adds each setting's type and documentation.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_configs_request::DescribeConfigsResource;
use anabranch_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use anabranch_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use foldhash::HashSet;

use super::{Context, Needs};
use crate::config::Description;
use crate::decisions::{ItemError, error_fields};
use crate::metadata::Image;
use crate::reconfigure::{Resource, guarded_as};
use crate::shadow::topic_configs;
use crate::topics::{self, READ_ONLY};

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::DescribeConfigs, ResourceType::Topic),
    (Operation::DescribeConfigs, ResourceType::Group),
    (Operation::DescribeConfigs, ResourceType::Cluster),
]);

/// How many resources a response describes beyond every topic and configured group twice.
const SPARE_DESCRIPTIONS: usize = 100;

pub(super) async fn handle(cx: Context, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let image = cx.node.metadata.image();
    // A few bytes ask for kilobytes, so a request that repeats itself must not be answered in full.
    let mut descriptions_left = 2 * (image.topics().len() + image.configured_groups().len()) + SPARE_DESCRIPTIONS;
    let mut results = Vec::new();
    for asked in &request.resources {
        let outcome = if descriptions_left > 0 {
            describe(&cx, &image, asked)
        } else {
            Err(ItemError::new(ErrorCode::POLICY_VIOLATION, "the request names too many resources"))
        };
        descriptions_left -= usize::from(outcome.is_ok());
        let (error_code, error_message) = error_fields(&outcome);
        let keys: HashSet<_> = asked.configuration_keys.iter().flatten().collect();
        let wanted = outcome.into_iter().flatten().filter(|setting| keys.is_empty() || keys.contains(&setting.name));
        results.push(DescribeConfigsResult {
            error_code,
            error_message,
            resource_type: asked.resource_type,
            resource_name: asked.resource_name.clone(),
            configs: wanted.map(|setting| result(setting, asked.resource_type, &request)).collect(),
        });
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse { results, ..DescribeConfigsResponse::default() }
}

fn describe(cx: &Context, image: &Image, asked: &DescribeConfigsResource) -> Result<Vec<Description>, ItemError> {
    cx.authorize(Operation::DescribeConfigs, guarded_as(asked.resource_type, &asked.resource_name))?;
    let settings = image.settings();
    Ok(match Resource::parse(asked.resource_type, &asked.resource_name, settings.node_id)? {
        Resource::Topic(name) => {
            let (topic, keys) = (topics::find(image, name)?, asked.configuration_keys.as_deref().unwrap_or_default());
            let mut described = settings.describe_topic(&topic.configs);
            described.extend(topic_configs::describe(&cx.node, image, &topic, keys));
            described
        }
        Resource::Group(name) => settings.describe_group(image.group_configs(name)),
        Resource::ThisBroker => settings.describe_broker(),
        Resource::Cluster => settings.describe_cluster_defaults(),
    })
}

fn result(setting: Description, resource_type: i8, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let config_source = setting.source() as i8;
    let is_sensitive = setting.key.is_some_and(|key| key.is_secret());
    let synonyms =
        setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| DescribeConfigsSynonym {
            name: synonym.name,
            value: (!is_sensitive).then_some(synonym.value),
            source: synonym.source as i8,
        });
    let read_only = match resource_type {
        Resource::BROKER => setting.key.is_some_and(|key| !key.live),
        _ => setting.key.is_none() && setting.name != READ_ONLY,
    };
    DescribeConfigsResourceResult {
        name: setting.name,
        value: setting.value,
        read_only,
        config_source,
        is_sensitive,
        synonyms: synonyms.collect(),
        config_type: setting.key.map_or(0, |key| key.kind as i8),
        documentation: setting.key.filter(|_| request.include_documentation).map(|key| key.documentation()),
    }
}
