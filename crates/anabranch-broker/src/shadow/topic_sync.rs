//! The task that follows the source's topics: it makes the new ones, adds partitions and copies settings.
//!
//! **Invariant:** it never deletes a topic, and never changes one that is not its link's copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_client::admin::OffsetQuery;
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;
use anabranch_protocol::{ErrorCode, Offset};

use super::failback::stranded;
use super::source::Source;
use super::tasks::{Notes, Round, Setback};
use super::topic_named;
use crate::config::{Edit, Scope};
use crate::metadata::link_spec::{REPLICATION_FACTOR, Start};
use crate::metadata::{Configs, Draft, Image, Link, ShadowTopic, Topic, TopicState};
use crate::topics::{self, READ_ONLY};

/// A wildcard passes over these, as over what the source calls internal.
const INTERNAL_PREFIXES: [&str; 2] = ["_redpanda", "__redpanda"];
/// A link remembers no more of the topics that it cannot make.
const REFUSED_MAX: usize = 1000;
const DEFAULT_COPIES: i16 = -1;

/// A topic of the source that the link follows, or is to.
pub(super) struct Found {
    pub(super) listed: MetadataResponseTopic,
    /// Its synced settings, or why they are not known.
    configs: Result<Configs, String>,
    /// Where a new copy would begin.
    starts: Vec<i64>,
}

pub(super) async fn run(Round { node, link, source }: Round) -> Result<Notes, Setback> {
    let found = find(&node.metadata.image(), &link, &source).await?;
    let apply_all = |draft: &mut Draft| {
        let is_same = |current: &&Arc<Link>| current.spec == link.spec && current.created_ms == link.created_ms;
        let Some(link) = draft.shadows().link(link.name()).filter(is_same).cloned() else { return Vec::new() };
        let (mut notes, mut refused) = (Vec::new(), BTreeMap::new());
        for (name, found) in &found {
            if let Err(reason) = apply(draft, &link, name, found, &mut notes) {
                refused.insert(name.clone(), reason);
            }
        }
        if refused.len() > REFUSED_MAX {
            notes.insert(0, format!("{} topics cannot be made, of which {REFUSED_MAX} are listed", refused.len()));
            refused = refused.into_iter().take(REFUSED_MAX).collect();
        }
        if refused != link.refused && !link.ending {
            draft.set_link(&Link { refused, ..Link::clone(&link) });
        }
        notes
    };
    Ok(node.metadata.change(apply_all).await?)
}

pub(super) async fn find(image: &Image, link: &Link, source: &Source) -> Result<BTreeMap<String, Found>, Setback> {
    let options = &link.spec.topics;
    let mut listed = source.topics(link, None).await?;
    listed.retain(|name, topic| {
        let is_internal = topic.is_internal || INTERNAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let is_wanted = match topic_named(image, link.name(), name) {
            Some((_, shadow)) => shadow.is_following(),
            None => !link.ending && options.filters.selects_if(name, !is_internal),
        };
        is_wanted && topic.error_code == ErrorCode::NONE && !topic.partitions.is_empty()
    });
    // Each Anabranch cluster keeps its own stranded records: a failback could not write to a copy of another's.
    let stranded: Vec<_> = listed.keys().map(String::as_str).filter(|name| name.ends_with(stranded::SUFFIX)).collect();
    let described = source.configs(&stranded, &[READ_ONLY]).await?;
    listed.retain(|name, _| !matches!(described.get(name), Some(Ok(configs)) if configs.contains_key(READ_ONLY)));

    let names: Vec<_> = listed.keys().map(String::as_str).collect();
    let keys: Vec<_> = options.synced().filter(|key| *key != REPLICATION_FACTOR).collect();
    let mut configs = source.configs(&names, &keys).await?;
    let new = listed.iter().filter(|(name, _)| image.topic(name).is_none());
    let new: Vec<_> = new.map(|(name, topic)| (name.as_str(), topic.partitions.len() as i32)).collect();
    let mut starts = starts(source, &options.start, &new).await;
    let found = listed.into_iter().map(|(name, listed)| {
        let configs = match configs.remove(&name).unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR)) {
            // Some brokers answer with all settings, whichever were asked for.
            Ok(all) => Ok(all.into_iter().filter(|(key, _)| keys.contains(&key.as_str())).collect()),
            Err(code) => Err(format!("the source does not show its settings: {code}")),
        };
        let found = match starts.remove(&name).unwrap_or(Ok(Vec::new())) {
            Ok(starts) => Found { listed, configs, starts },
            Err(reason) => Found { listed, configs: Err(reason), starts: Vec::new() },
        };
        (name, found)
    });
    Ok(found.collect())
}

async fn starts(source: &Source, start: &Start, topics: &[(&str, i32)]) -> BTreeMap<String, Result<Vec<i64>, String>> {
    if matches!(start, Start::Earliest {}) {
        return BTreeMap::new();
    }
    // The ends come first, so that what is written between the two questions is not passed over.
    let ends = source.offsets(topics, OffsetQuery::Latest).await;
    let mut at_time = match start {
        Start::Time(moment) => source.offsets(topics, OffsetQuery::Time(moment.0.as_millisecond())).await,
        _ => BTreeMap::new(),
    };
    let starts = ends.into_iter().map(|(name, ends)| {
        let starts = ends.and_then(|ends| {
            let at_time = at_time.remove(name).transpose()?.unwrap_or_default();
            let start = |(index, end): (usize, &Offset)| at_time.get(index).and_then(|it| it.known()).unwrap_or(*end).0;
            Ok(ends.iter().enumerate().map(start).collect())
        });
        (name.to_owned(), starts)
    });
    starts.collect()
}

/// Makes or updates one copy. The error says why it cannot be made.
pub(super) fn apply(
    draft: &mut Draft,
    link: &Link,
    name: &str,
    found: &Found,
    notes: &mut Notes,
) -> Result<(), String> {
    match topic_named(draft, link.name(), name) {
        Some((topic, shadow)) if shadow.is_following() => {
            let mut note = |problem| notes.push(format!("{name}: {problem}"));
            update(draft, &topic, &shadow, found, &mut note).unwrap_or_else(note);
            Ok(())
        }
        Some(_) => Ok(()),
        None if link.ending => Ok(()),
        None if draft.topic(name).is_some() => Err("this cluster has another topic of the same name".into()),
        None => create(draft, link, name, found, &mut |problem| notes.push(format!("{name}: {problem}"))),
    }
}

fn create(
    draft: &mut Draft,
    link: &Link,
    name: &str,
    found: &Found,
    note: &mut impl FnMut(String),
) -> Result<(), String> {
    let configs = with_synced(draft, &Configs::new(), found.configs.as_ref()?, note);
    let follows_copies = link.spec.topics.synced().any(|key| key == REPLICATION_FACTOR);
    let copies = found.listed.partitions.iter().map(|partition| partition.replica_nodes.len()).min();
    let copies = copies.unwrap_or(1).clamp(1, draft.open_nodes().len().max(1));
    let wanted = CreatableTopic {
        name: name.into(),
        num_partitions: found.listed.partitions.len() as i32,
        replication_factor: if follows_copies { copies as i16 } else { DEFAULT_COPIES },
        configs: configs.into_iter().map(|(name, value)| CreatableTopicConfig { name, value: Some(value) }).collect(),
        ..Default::default()
    };
    let topic = topics::create(draft, &wanted).map_err(|refusal| refusal.message)?;
    draft.set_shadow_topic(ShadowTopic {
        id: topic.id.into(),
        link: link.name().into(),
        source_cluster_id: link.source_cluster_id.clone().unwrap_or_default(),
        source_topic_id: found.listed.topic_id.into(),
        generation: draft.version() + 1,
        starts: found.starts.clone(),
        ..Default::default()
    });
    Ok(())
}

fn update(
    draft: &mut Draft,
    topic: &Topic,
    shadow: &ShadowTopic,
    found: &Found,
    note: &mut impl FnMut(String),
) -> Result<(), String> {
    if let Err(reason) = check_identity(shadow, &found.listed) {
        tracing::error!(link = shadow.link, topic = ?topic.name, reason, "a shadow topic is faulted");
        draft.set_shadow_topic(shadow.in_state(TopicState::Faulted, reason));
        return Ok(());
    }
    let total = found.listed.partitions.len() as i32;
    if total > topic.partition_count() {
        topics::grow(draft, &topic.name, total, None).unwrap_or_else(|refusal| note(refusal.message));
    }
    let topic = topics::find_by_id(draft, topic.id).map_err(|refusal| refusal.message)?;
    let configs = with_synced(draft, &topic.configs, found.configs.as_ref()?, note);
    if configs != topic.configs {
        draft.set_topic_configs(&topic, configs);
    }
    Ok(())
}

/// Whether `listed` is still the topic that was copied.
pub(super) fn check_identity(shadow: &ShadowTopic, listed: &MetadataResponseTopic) -> Result<(), String> {
    match shadow.source_topic_id.get().known().zip(listed.topic_id.known()) {
        Some((pinned, found)) if pinned != found => {
            Err(format!("the source's topic was deleted and made again: its id was {pinned} and is {found}"))
        }
        _ => Ok(()),
    }
}

/// `current`, with each of the source's settings that is valid here.
fn with_synced(image: &Image, current: &Configs, synced: &Configs, note: &mut impl FnMut(String)) -> Configs {
    let edited = |configs: &Configs, edits: &[(String, Edit)]| image.settings().edited(Scope::Topic, configs, edits);
    let edits: Vec<_> = synced.iter().map(|(key, value)| (key.clone(), Edit::Set(value.clone()))).collect();
    edited(current, &edits).unwrap_or_else(|_| {
        edits.chunks(1).fold(current.clone(), |configs, edit| {
            edited(&configs, edit).inspect_err(|error| note(format!("not copied: {error}"))).unwrap_or(configs)
        })
    })
}
