//! Tries a link's file against its source before it is stored: the connection, the rights, and what would be copied.

use std::time::Duration;

use anabranch_client::admin::AclFilter;
use anabranch_protocol::acl::Operation;
use serde::Serialize;
use utoipa::ToSchema;

use super::links::check_not_self;
use super::source::{Source, check_cluster};
use super::tasks::Setback;
use super::{access_sync, offset_sync, topic_sync};
use crate::metadata::Link;
use crate::node::Node;

/// Well within the life of a connection to the admin API.
const TIME_MAX: Duration = Duration::from_secs(10);
/// Of so many groups the offsets are read, which fits in that time.
const GROUPS_TRIED_MAX: usize = 500;
/// What a source gives for a topic's rights if it does not report them.
const RIGHTS_UNKNOWN: i32 = i32::MIN;

/// What a link's filters select at its source.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Preview {
    topics: Vec<PreviewedTopic>,
    groups: Vec<String>,
    acl_count: usize,
    roles: Vec<String>,
    /// What would not work, and why. Empty if all would.
    problems: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct PreviewedTopic {
    name: String,
    partition_count: usize,
}

/// Also pins `link` to the cluster that answers. A source that may yet answer is only a problem, unless `is_needed`.
pub(super) async fn of(node: &Node, link: &mut Link, is_needed: bool) -> Result<Preview, Setback> {
    let source = Source::new(link.name(), &link.spec.client).await?;
    let silent = || format!("the source has not answered within {TIME_MAX:?}");
    let passing = |problem| match is_needed {
        true => Err(Setback::Unavailable(problem)),
        false => Ok(Preview { problems: vec![problem], ..Preview::default() }),
    };
    let found = match tokio::time::timeout(TIME_MAX, source.cluster_id()).await {
        Ok(Ok(found)) => found,
        Ok(Err(error)) if error.cause().is_retriable() => return passing(error.cause().to_string()),
        Ok(Err(error)) => return Err(Setback::Faulted(error.cause().to_string())),
        Err(_) => return passing(silent()),
    };
    check_cluster(link, &found).and(check_not_self(node, &found))?;
    link.source_cluster_id = Some(found);
    match tokio::time::timeout(TIME_MAX, list(node, link, &source)).await {
        Ok(listed) => listed.or_else(|setback| passing(setback.to_string())),
        Err(_) => passing(silent()),
    }
}

async fn list(node: &Node, link: &Link, source: &Source) -> Result<Preview, Setback> {
    let (spec, image, mut preview) = (&link.spec, node.metadata.image(), Preview::default());
    let found = topic_sync::find(&image, link, source).await?;
    let mut draft = node.metadata.draft();
    for (name, found) in &found {
        let rights = found.listed.topic_authorized_operations;
        let made = topic_sync::apply(&mut draft, link, name, found, &mut preview.problems);
        let may_read = rights == RIGHTS_UNKNOWN || rights & (1 << Operation::Read.code()) != 0;
        match made.and(may_read.then_some(()).ok_or_else(|| "the link's user may not read it".to_owned())) {
            Ok(()) => preview
                .topics
                .push(PreviewedTopic { name: name.clone(), partition_count: found.listed.partitions.len() }),
            Err(problem) => preview.problems.push(format!("{name}: {problem}")),
        }
    }
    if found.is_empty() && !link.ending {
        preview.problems.push("the filters select none of the topics that the link's user may see".into());
    }
    if !spec.groups.filters.0.is_empty() {
        let groups = source.admin.list_groups().await.inspect_err(|error| preview.problems.push(error.to_string()));
        preview.groups = groups.into_iter().flatten().map(|group| group.id).collect();
        preview.groups.retain(|id| spec.groups.filters.selects(id));
        // Whoever may describe the cluster is told of every group, also of those that are closed to it.
        let tried: Vec<_> = preview.groups.iter().take(GROUPS_TRIED_MAX).cloned().collect();
        if let Err(setback) = offset_sync::try_reading(source, tried).await {
            preview.problems.push(setback.to_string());
        }
    }
    if !spec.acls.filters.is_empty() {
        let acls = source.admin.describe_acls(&AclFilter::all()).await;
        let acls = acls.inspect_err(|error| preview.problems.push(error.to_string())).into_iter().flatten();
        let acls = acls.filter_map(|acl| access_sync::own_acl(&acl).ok());
        preview.acl_count = acls.filter(|acl| access_sync::selects(link, acl)).count();
    }
    if !spec.roles.filters.0.is_empty() {
        let roles = source.admin.describe_roles(&[]).await.inspect_err(|it| preview.problems.push(it.to_string()));
        preview.roles = roles.into_iter().flatten().map(|role| role.name).collect();
        preview.roles.retain(|name| spec.roles.filters.selects(name));
    }
    Ok(preview)
}
