//! The task that copies groups' offsets: the controller reads them at the source, and hands them to their coordinators.
//!
//! **Invariant:** an offset that it hands over lies within what the copy has, so a consumer skips nothing.
//! **Invariant:** a round succeeds only if every selected group was read, and then stored or found to be in use here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::TopicPartition;
use anabranch_client::admin::CommittedOffset;
use anabranch_protocol::{ErrorCode, NodeId};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;

use super::source::Source;
use super::survey::Survey;
use super::tasks::{Round, Setback, Success};
use super::topic_sync::check_identity;
use super::{LinkedTopic, polls, topics_of};
use crate::coordinator::partition_of;
use crate::groups::{GroupCopy, OffsetCopy};
use crate::metadata::{Link, OFFSETS_TOPIC};
use crate::node::Node;
use crate::rpc::Call;
use crate::topics;

/// How many groups' offsets are in memory at once.
const GROUPS_IN_HAND_MAX: usize = 500;
const READS_AT_ONCE_MAX: usize = 16;
/// They take about three seconds, in which a new partition or coordinator finds its leader.
const STORE_ATTEMPTS_MAX: usize = 15;

type Copies = BTreeMap<Arc<str>, LinkedTopic>;
type SourceGroup = (String, BTreeMap<TopicPartition, CommittedOffset>);

#[derive(Clone, Message)]
pub(crate) struct CopyOffsets {
    #[prost(message, repeated, tag = 1)]
    groups: Vec<GroupCopy>,
}

#[derive(Clone, Message)]
pub(crate) struct Stored {
    #[prost(string, repeated, tag = 1)]
    notes: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    failures: Vec<String>,
    /// An offset lay in records that are yet to be copied.
    #[prost(bool, tag = 3)]
    is_partial: bool,
}

impl Call for CopyOffsets {
    const SERVICE: u16 = 70;
    const WAIT_MAX: Duration = Duration::from_secs(30);

    type Response = Stored;
}

pub(super) async fn run(Round { node, link, source }: Round) -> Result<Success, Setback> {
    let image = node.metadata.image();
    let following = topics_of(&image, link.name()).filter(|(_, shadow)| shadow.is_following());
    let mut copies: Copies =
        following.map(|(topic, shadow)| (topic.name.clone(), (topic.clone(), shadow.clone()))).collect();
    let mut ids = selected_groups(&link, &source).await?;
    ids.retain(|_| !copies.is_empty());
    // A new link's first round comes before its topics are made.
    let mut is_partial = topics_of(&image, link.name()).next().is_none();
    let (mut notes, mut setbacks) = (Vec::new(), Vec::new());
    for ids in ids.chunks(GROUPS_IN_HAND_MAX) {
        let read = |id: String| {
            let admin = source.admin.clone();
            async move { admin.group_offsets(&id).await.map(|offsets| (id, offsets)) }
        };
        let answers: Vec<_> = stream::iter(ids.to_vec()).map(read).buffered(READS_AT_ONCE_MAX).collect().await;
        let groups: Vec<_> =
            answers.into_iter().filter_map(|it| it.map_err(|error| setbacks.push(error.into())).ok()).collect();
        // Asked afterwards, so that no offset in a topic that was made again is taken for the old one's.
        let listed = source.topics(&link, Some(copies.keys().map(|name| &**name).collect())).await?;
        copies.retain(|name, (_, shadow)| listed.get(&**name).is_some_and(|it| check_identity(shadow, it).is_ok()));
        let stored = store_patiently(&node, link.name(), &copies, &groups).await;
        is_partial |= stored.is_partial;
        notes.extend(stored.notes);
        setbacks.extend(stored.failures.into_iter().map(Setback::Faulted));
    }
    let more = setbacks.len().saturating_sub(1);
    let with_count = |first: String| if more == 0 { first } else { format!("{first}; and {more} more failures") };
    match setbacks.into_iter().next() {
        Some(Setback::Unavailable(first)) => Err(Setback::Unavailable(with_count(first))),
        Some(Setback::Faulted(first)) => Err(Setback::Faulted(with_count(first))),
        None => Ok(Success { notes, is_partial }),
    }
}

async fn selected_groups(link: &Link, source: &Source) -> Result<Vec<String>, Setback> {
    let listed = source.admin.list_groups().await?.into_iter().map(|group| group.id);
    Ok(listed.filter(|id| link.spec.groups.filters.selects(id)).collect())
}

/// Each selected group, with the partitions whose offsets a transaction at the source may still replace.
pub(super) async fn undecided(round: &Round) -> Result<Vec<(String, BTreeSet<TopicPartition>)>, Setback> {
    let ids = selected_groups(&round.link, &round.source).await?;
    let read = |id: String| {
        let admin = round.source.admin.clone();
        async move { admin.unstable_group_offsets(&id).await.map(|places| (id, places)) }
    };
    Ok(stream::iter(ids).map(read).buffered(READS_AT_ONCE_MAX).try_collect::<Vec<_>>().await?)
}

/// Whether the offsets of these groups can be read. It stops at the first that cannot.
pub(super) async fn try_reading(source: &Source, ids: Vec<String>) -> Result<(), Setback> {
    let read = |id: String| {
        let admin = source.admin.clone();
        async move { admin.group_offsets(&id).await.map(drop) }
    };
    stream::iter(ids).map(read).buffered(READS_AT_ONCE_MAX).try_collect::<Vec<_>>().await?;
    Ok(())
}

async fn store_patiently(node: &Arc<Node>, link: &str, copies: &Copies, groups: &[SourceGroup]) -> Stored {
    let mut delays = polls().take(STORE_ATTEMPTS_MAX - 1);
    loop {
        let stored = store(node, link, copies, groups).await;
        match delays.next().filter(|_| !stored.failures.is_empty()) {
            Some(delay) => tokio::time::sleep(delay).await,
            None => return stored,
        }
    }
}

async fn store(node: &Arc<Node>, link: &str, copies: &Copies, groups: &[SourceGroup]) -> Stored {
    let (survey, mut stored) = (Survey::of_cluster(node, link).await, Stored::default());
    let mut shares = BTreeMap::<NodeId, CopyOffsets>::new();
    for group in groups {
        let copy = clamp(group, copies, &survey, &mut stored);
        if !copy.offsets.is_empty() {
            match coordinator(node, &copy.group).await {
                Ok(coordinator) => shares.entry(coordinator).or_default().groups.push(copy),
                Err(code) => stored.failures.push(format!("the group {:?} has no coordinator: {code}", copy.group)),
            }
        }
    }
    let calls: Vec<_> = shares.iter().map(|(&coordinator, share)| node.peers.call(coordinator, share)).collect();
    for (answer, coordinator) in join_all(calls).await.into_iter().zip(shares.keys()) {
        match answer {
            Ok(Stored { notes, failures, .. }) => {
                stored.notes.extend(notes);
                stored.failures.extend(failures);
            }
            Err(error) => stored.failures.push(format!("node {coordinator} does not take offsets: {error}")),
        }
    }
    stored
}

/// The group's offsets in the link's topics, each moved into the range that the copy has.
fn clamp((group, committed): &SourceGroup, copies: &Copies, survey: &Survey, stored: &mut Stored) -> GroupCopy {
    let (mut offsets, mut too_early) = (Vec::new(), BTreeSet::new());
    for (place, CommittedOffset { offset, metadata, .. }) in committed {
        let partition = place.partition();
        let copy = copies.get(place.topic()).filter(|(topic, _)| topic.lane(partition).is_some());
        let Some((topic, shadow)) = copy else { continue };
        let Some(report) = survey.partition(shadow, partition) else {
            stored.failures.push(format!("{place} has no leader here"));
            continue;
        };
        stored.is_partial |= offset.0 > report.end && report.source_end.is_none_or(|end| end > report.end);
        too_early.extend((offset.0 < report.start).then_some(&topic.name));
        let (offset, metadata) = (offset.0.min(report.end).max(report.start), metadata.clone());
        offsets.push(OffsetCopy { topic: shadow.id, generation: shadow.generation, partition, offset, metadata });
    }
    let note = |topic| format!("the group {group:?} has yet to read records of {topic:?} that lie before the copy");
    stored.notes.extend(too_early.into_iter().map(note));
    GroupCopy { group: group.clone(), offsets }
}

async fn coordinator(node: &Node, group: &str) -> Result<NodeId, ErrorCode> {
    let topic = topics::ensure(node, OFFSETS_TOPIC).await?;
    node.leader_of(&topic, partition_of(group, topic.partition_count())).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
}

pub(crate) async fn answer(node: Arc<Node>, CopyOffsets { groups }: CopyOffsets) -> Stored {
    let mut stored = Stored::default();
    for (group, code) in node.groups.copy_offsets(groups, &node.metadata).await {
        match code {
            ErrorCode::NON_EMPTY_GROUP => {
                stored.notes.push(format!("the group {group:?} is in use here, so its offsets are left alone"));
            }
            code => stored.failures.push(format!("the offsets of the group {group:?} cannot be stored: {code}")),
        }
    }
    stored
}
