//! Asks the cluster that took over where its topics parted from this one's, and whether it still has all since.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;

use crate::shadow::source::{DESCRIBE_CONFIGS_VERSIONS, Source, configs_in, configs_request};
use crate::shadow::tasks::Setback;
use crate::shadow::topic_configs::{self, Forked};

/// A topic of that cluster.
pub(super) struct Remote {
    pub(super) listed: MetadataResponseTopic,
    /// `None` unless it has taken over from somewhere.
    pub(super) forked: Result<Option<Forked>, String>,
}

pub(super) type Remotes = BTreeMap<String, Remote>;

pub(super) async fn read(
    source: &Source,
    mut listed: BTreeMap<String, MetadataResponseTopic>,
) -> Result<Remotes, Setback> {
    listed.retain(|_, topic| topic.error_code == ErrorCode::NONE && !topic.is_internal);
    let mut configs = source.configs(&Vec::from_iter(listed.keys().map(String::as_str)), &[]).await?;
    let remotes = listed.into_iter().map(|(name, listed)| {
        let forked = match configs.remove(&name).unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR)) {
            Ok(configs) => topic_configs::forked(&configs),
            Err(code) => Err(format!("the source does not show its settings: {code}")),
        };
        (name, Remote { listed, forked })
    });
    Ok(remotes.collect())
}

/// For each partition whose leader says so, whether nothing that followed its fork is trimmed or forgotten there.
pub(super) async fn intact(source: &Source, remotes: &Remotes, names: &[&str]) -> BTreeMap<(String, i32), bool> {
    let partitions = |name: &str| remotes.get(name).into_iter().flat_map(|remote| &remote.listed.partitions);
    let leaders: BTreeSet<_> =
        names.iter().flat_map(|name| partitions(name)).filter_map(|it| it.leader_id.known()).collect();
    let mut found = BTreeMap::new();
    for leader in leaders {
        let Ok(connection) = source.client.open_raw(leader).await else { continue };
        let answer = connection.ask(DESCRIBE_CONFIGS_VERSIONS, &configs_request(names, &[]), Duration::ZERO).await;
        for (name, configs) in answer.into_iter().flat_map(configs_in) {
            let configs = configs.unwrap_or_default();
            let led = partitions(&name).filter(|it| it.leader_id == leader).map(|it| it.partition_index);
            found.extend(
                led.filter_map(|index| Some(((name.clone(), index), topic_configs::is_intact(&configs, index)?))),
            );
        }
    }
    found
}
