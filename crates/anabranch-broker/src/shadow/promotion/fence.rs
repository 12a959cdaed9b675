//! The setting that makes an Anabranch source's topics read-only: reading it, setting it and lifting it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::IncrementalAlterConfigsRequest;
use anabranch_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;

use super::{Ends, names};
use crate::metadata::{Draft, ShadowTopic, Topic};
use crate::node::Node;
use crate::reconfigure::Resource;
use crate::shadow::source::Source;
use crate::shadow::tasks::Setback;
use crate::shadow::topic_configs::final_offset;
use crate::shadow::{LinkedTopic, Running};
use crate::topics::READ_ONLY;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// By the topic's name.
type Refusals = BTreeMap<String, ErrorCode>;

/// Whether each of these topics is read-only. One for which the source does not show the setting is left out.
pub(super) async fn states(source: &Source, names: &[&str]) -> Result<BTreeMap<String, bool>, Setback> {
    let described = source.configs(names, &[READ_ONLY]).await?;
    Ok(described
        .into_iter()
        .filter_map(|(name, configs)| Some((name, configs.ok()?.remove(READ_ONLY)? == "true")))
        .collect())
}

/// Those of these topics that the source would refuse to make read-only. It changes nothing.
pub(super) async fn validate(source: &Source, names: &[&str]) -> Result<Refusals, Setback> {
    alter(source, names, SET, true).await
}

/// Sets or deletes what makes these topics read-only at the source, and gives those for which it refuses.
async fn alter(
    source: &Source,
    names: &[&str],
    config_operation: i8,
    validate_only: bool,
) -> Result<Refusals, Setback> {
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let value = (config_operation == SET).then(|| true.to_string());
    let resource = |name: &&str| AlterConfigsResource {
        resource_type: Resource::TOPIC,
        resource_name: (*name).into(),
        configs: vec![AlterableConfig { name: READ_ONLY.into(), config_operation, value: value.clone() }],
    };
    let request = IncrementalAlterConfigsRequest { resources: names.iter().map(resource).collect(), validate_only };
    let answers = source.client.ask_any(0..=1, &request).await?.responses.into_iter();
    Ok(answers.filter_map(|it| Some((it.resource_name, it.error_code.into_result().err()?))).collect())
}

/// Fences `copies` at the source, and asks its leaders where they end.
pub(super) async fn final_offsets(
    source: &Source,
    copies: &[LinkedTopic],
    listed: &BTreeMap<String, MetadataResponseTopic>,
) -> Result<Ends, Setback> {
    let all = names(copies);
    let read_only = states(source, &all).await?;
    let open: Vec<_> = all.iter().copied().filter(|name| read_only.get(*name) != Some(&true)).collect();
    let refusals = alter(source, &open, SET, false).await?;
    let topics: Vec<_> = all.iter().filter_map(|name| listed.get(*name)).collect();
    let (found, failure) = source.ask_leaders(&topics, final_offset).await;
    if let Some(setback) = failure {
        return Err(setback);
    }
    let ends = |topic: &Topic| {
        let ends = (0..topic.partition_count()).map(|index| found.get(&(topic.name.to_string(), index)).copied());
        ends.collect::<Option<Vec<_>>>().ok_or_else(|| match refusals.get(&*topic.name) {
            Some(code) => format!("the source's topic cannot be made read-only: {code}"),
            None => "waiting for the source to stop taking records, and for its open transactions to end".into(),
        })
    };
    Ok(copies.iter().map(|(topic, _)| (topic.name.clone(), ends(topic))).collect())
}

/// The reason of a topic whose promotion is called off, for as long as its source may be read-only.
pub(in crate::shadow) fn still_fenced(topic: &str, cause: &str) -> String {
    format!(
        "the source may still be read-only ({cause}); if that lasts, run there: \
         anabranch topic alter-config {topic} --delete {READ_ONLY}"
    )
}

/// Lets the source take writes again in `copies`, whose promotions were called off, or notes why it does not.
pub(super) async fn lift(node: &Arc<Node>, running: &Running, copies: &[LinkedTopic]) {
    let refusals = refusals_to_lift(node, running, copies).await;
    let decide = |draft: &mut Draft| {
        for (topic, seen) in copies {
            let cause = match &refusals {
                Ok(refusals) => refusals.get(&*topic.name).map(|code| format!("it answers {code}")),
                Err(setback) => Some(setback.to_string()),
            };
            let owns_fence = cause.is_some();
            let reason = cause.map(|cause| still_fenced(&topic.name, &cause)).unwrap_or_default();
            let is_same = draft.shadows().is_current(seen);
            if is_same && (!owns_fence || reason != seen.reason) {
                draft.set_shadow_topic(ShadowTopic { owns_fence, ..seen.in_state(seen.state(), reason) });
            }
        }
    };
    if let Err(error) = node.metadata.change(decide).await {
        tracing::warn!(link = running.spec.name, %error, "calling off a promotion waits for this cluster's metadata");
    }
}

async fn refusals_to_lift(node: &Arc<Node>, running: &Running, copies: &[LinkedTopic]) -> Result<Refusals, Setback> {
    let (source, mut fenced) = (running.round(node).await?.source, names(copies));
    // Somebody may have lifted it by hand, where the link's user no longer may.
    let read_only = states(&source, &fenced).await?;
    fenced.retain(|name| read_only.get(*name) != Some(&false));
    let mut refusals = alter(&source, &fenced, DELETE, false).await?;
    refusals.retain(|_, code| *code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    Ok(refusals)
}
