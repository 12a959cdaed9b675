//! Asks the cluster that took over where its topics parted from this one's, and whether it still has all since.

use std::collections::BTreeMap;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;

use crate::shadow::source::{ByPartition, Source};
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
pub(super) async fn intact(source: &Source, remotes: &Remotes, names: &[&str]) -> ByPartition<bool> {
    let topics: Vec<_> = names.iter().filter_map(|name| Some(&remotes.get(*name)?.listed)).collect();
    let (found, _) = source.ask_leaders(&topics, topic_configs::is_intact).await;
    found
}
