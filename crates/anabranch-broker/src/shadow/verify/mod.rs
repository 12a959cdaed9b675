//! Reads a partition here and at its source, and finds the first offset at which they differ.
//!
//! It runs on the partition's leader, a few seconds at a time. The caller keeps the place, so a node holds nothing
//! between calls, and in one only a read from each side.
//!
//! **Invariant:** the copy's end is taken before the source's, so lag never looks like a difference.

mod compare;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::admin::OffsetQuery;
use anabranch_client::{RawConnection, TopicPartition};
use anabranch_protocol::batch::{Batch, Batches};
use anabranch_protocol::messages::FetchRequest;
use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use anabranch_protocol::{ErrorCode, Offset};
use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use utoipa::ToSchema;

use super::links::{self, LinkError};
use super::source::Source;
use super::tasks::{Round, Setback};
use super::topic_sync::check_identity;
use super::{Running, pull};
use crate::blocking;
use crate::node::Node;
use crate::partitions::Partition;
use crate::rpc::Call;

const LEADER_WAIT_MAX: Duration = Duration::from_secs(3);
/// No read begins after this, since a connection to the admin API does not last.
const STEP_TIME_MAX: Duration = Duration::from_secs(3);
const READ_BYTES_MAX: usize = 1 << 20;
/// By name, and with the log's start.
const FETCH_VERSIONS: RangeInclusive<i16> = 5..=12;
const NO_SESSION: i32 = -1;

/// What to compare. A field number keeps its meaning for ever.
#[derive(Clone, Message, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verify {
    #[prost(string, tag = 1)]
    #[serde(skip)]
    link: String,
    #[prost(string, tag = 2)]
    topic: String,
    #[prost(int32, tag = 3)]
    partition: i32,
    /// To go on, give the last answer's.
    #[prost(int64, optional, tag = 4)]
    next_offset: Option<i64>,
    /// To go on, give the last answer's.
    #[prost(int64, optional, tag = 5)]
    end_offset: Option<i64>,
}

/// What one call has compared. It is the last if it has a difference, or `next_offset` has reached `end_offset`.
#[derive(Clone, Message, Serialize, ToSchema)]
pub(crate) struct Verified {
    /// The first that was asked for and that both sides still have.
    #[prost(int64, tag = 1)]
    start_offset: i64,
    #[prost(int64, tag = 2)]
    next_offset: i64,
    /// The copy's end, or its fork point.
    #[prost(int64, tag = 3)]
    end_offset: i64,
    #[prost(int64, tag = 4)]
    source_end_offset: i64,
    #[prost(uint32, tag = 5)]
    source_partition_count: u32,
    /// With transactions' markers.
    #[prost(uint64, tag = 6)]
    equal_records: u64,
    /// Those of a compacted topic that only one side has.
    #[prost(uint64, tag = 7)]
    compacted_records: u64,
    #[prost(message, optional, tag = 8)]
    difference: Option<Difference>,
}

#[derive(Clone, Message, Serialize, ToSchema)]
struct Difference {
    #[prost(int64, tag = 1)]
    offset: i64,
    #[prost(string, tag = 2)]
    reason: String,
}

impl Difference {
    fn at(offset: i64, reason: impl ToString) -> Self {
        Self { offset, reason: reason.to_string() }
    }
}

#[derive(Clone, Message)]
pub(crate) struct Answer {
    #[prost(message, optional, tag = 1)]
    verified: Option<Verified>,
    #[prost(string, tag = 2)]
    setback: String,
}

impl Call for Verify {
    const SERVICE: u16 = 71;
    const WAIT_MAX: Duration = Duration::from_secs(25);

    type Response = Answer;
}

/// Has the partition's leader take one step.
pub(crate) async fn step(node: &Node, link: &str, request: Verify) -> Result<Verified, LinkError> {
    let (image, place) = (node.metadata.image(), TopicPartition::new(&*request.topic, request.partition));
    links::find(&image, link)?;
    let selected = links::select(&image, link, Some(std::slice::from_ref(&request.topic)))?;
    let found = selected.first().and_then(|(topic, _)| Some((topic, topic.lane(request.partition)?)));
    let (topic, lane) = found.ok_or_else(|| LinkError::NotFound(format!("there is no partition {place}")))?;
    // The link may have made the topic a moment ago, or its leader may be changing.
    let served = async {
        let _ = node.cluster.watch().wait_for(|view| view.leader(lane).is_some()).await.map(drop);
        crate::cluster::settle(node, image.version()).await;
    };
    let _ = tokio::time::timeout(LEADER_WAIT_MAX, served).await;
    let leader = node.leader_of(topic, request.partition);
    let leader = leader.ok_or_else(|| LinkError::Conflict(format!("{place} has no leader here")))?;
    let answer = node.peers.call(leader, &Verify { link: link.into(), ..request }).await;
    let answer = answer.map_err(|error| LinkError::Conflict(format!("node {leader}, which leads {place}: {error}")))?;
    answer.verified.ok_or(LinkError::Source(Setback::Unavailable(answer.setback)))
}

pub(crate) async fn answer(node: Arc<Node>, request: Verify) -> Answer {
    match verify(&node, &request).await {
        Ok(verified) => Answer { verified: Some(verified), ..Answer::default() },
        Err(setback) => Answer { verified: None, setback: setback.to_string() },
    }
}

async fn verify(node: &Arc<Node>, request: &Verify) -> Result<Verified, Setback> {
    let (image, index) = (node.metadata.image(), request.partition);
    let led = image.topic(&request.topic).and_then(|topic| {
        let (shadow, partition) = (image.shadows().topic(topic.id)?, node.partitions.leader(topic, index).ok()?);
        Some((topic, shadow, partition, Running::of(node, &request.link)?))
    });
    let (topic, shadow, partition, running) = led.ok_or_else(|| unavailable("the partition's leader has changed"))?;
    let (copy_start, copy_end) = {
        let state = partition.state();
        (state.watermarks.start.0, state.shadowing.fork.as_ref().map_or(state.watermarks.end.0, |fork| fork.offset))
    };

    let Round { link, source, .. } = running.round(node).await?;
    let listed = source.topics(&link, Some(vec![&request.topic])).await?.remove(&request.topic);
    let mut verified = Verified {
        start_offset: request.next_offset.unwrap_or(0).max(copy_start),
        end_offset: request.end_offset.unwrap_or(copy_end).min(copy_end),
        source_partition_count: listed.as_ref().map_or(0, |it| it.partitions.len() as u32),
        ..Verified::default()
    };
    if let Some(Err(reason)) = listed.as_ref().map(|listed| check_identity(shadow, listed)) {
        let (next_offset, difference) = (verified.start_offset, Some(Difference::at(verified.start_offset, reason)));
        return Ok(Verified { next_offset, difference, ..verified });
    }
    let leader = pull::checks::find(listed.as_ref(), index).map_err(Setback::Unavailable)?.leader_id;
    let place = TopicPartition::new(topic.name.clone(), index);
    verified.start_offset = verified.start_offset.max(source_offset(&source, &place, OffsetQuery::Earliest).await?);
    verified.source_end_offset = source_offset(&source, &place, OffsetQuery::Latest).await?;
    verified.next_offset = verified.start_offset;
    let sides = Sides { partition, connection: source.client.open_raw(leader).await?, place };
    sides.compare(verified, topic.settings.cleanup_policy.compact).await
}

fn unavailable(reason: impl ToString) -> Setback {
    Setback::Unavailable(reason.to_string())
}

async fn source_offset(source: &Source, place: &TopicPartition, query: OffsetQuery) -> Result<i64, Setback> {
    let found = source.admin.list_offsets([place.clone()], query).await.remove(place).transpose()?.flatten();
    found.map(|found| found.offset.0).ok_or_else(|| unavailable("the source does not give the partition's offsets"))
}

struct Sides {
    partition: Partition,
    /// To the source's leader.
    connection: RawConnection,
    place: TopicPartition,
}

impl Sides {
    async fn compare(&self, mut verified: Verified, is_compacted: bool) -> Result<Verified, Setback> {
        let deadline = Instant::now() + STEP_TIME_MAX;
        let (copy_end, shared_end) = (verified.end_offset, verified.end_offset.min(verified.source_end_offset));
        verified.end_offset = shared_end;
        while verified.next_offset < shared_end && verified.difference.is_none() && Instant::now() < deadline {
            let from = Offset(verified.next_offset);
            let (copy, source) = tokio::try_join!(self.read_copy(from), self.read_source(from, deadline))?;
            // The next call begins where both sides then do.
            let Some((copy, source)) = copy.zip(source) else { break };
            let compare = move || {
                verified.difference = verified.compare(&copy, &source, is_compacted).err();
                verified
            };
            verified = blocking::run(compare).await;
        }
        if verified.difference.is_none() && (shared_end..copy_end).contains(&verified.next_offset) {
            let reason = format!("the source ends at {shared_end}, and the copy at {copy_end}");
            verified.difference = Some(Difference::at(shared_end, reason));
        }
        Ok(Verified { end_offset: copy_end, ..verified })
    }

    /// `None` if retention has passed `from`.
    async fn read_copy(&self, from: Offset) -> Result<Option<Vec<Batch>>, Setback> {
        let read = self.partition.read(from, READ_BYTES_MAX).await;
        if self.partition.watermarks().start > from {
            return Ok(None);
        }
        batches(read.map_err(|code| unavailable(format!("the copy cannot be read: {code}")))?, from).map(Some)
    }

    /// `None` if retention has passed `from`, or the source wants a pause.
    async fn read_source(&self, from: Offset, deadline: Instant) -> Result<Option<Vec<Batch>>, Setback> {
        let (partition, max_bytes) = (self.place.partition(), READ_BYTES_MAX as i32);
        let wanted =
            FetchPartition { partition, fetch_offset: from, partition_max_bytes: max_bytes, ..Default::default() };
        let topic = FetchTopic { topic: self.place.topic().into(), partitions: vec![wanted], ..Default::default() };
        let request = FetchRequest { max_bytes, session_epoch: NO_SESSION, topics: vec![topic], ..Default::default() };
        let response = self.connection.ask(FETCH_VERSIONS, &request, Duration::ZERO).await?;
        let refused = |code| unavailable(format!("the source answers {code}"));
        response.error_code.into_result().map_err(refused)?;
        let answer = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        let Some(answer) = answer.filter(|it| it.error_code != ErrorCode::OFFSET_OUT_OF_RANGE) else {
            let pause = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
            sleep_until(deadline.min(Instant::now() + pause)).await;
            return Ok(None);
        };
        answer.error_code.into_result().map_err(refused)?;
        let batches = batches(answer.records.unwrap_or_default().into_bytes(), from)?;
        let is_withheld = batches.is_empty() && (response.throttle_time_ms > 0 || answer.high_watermark <= from);
        Ok((!is_withheld).then_some(batches))
    }
}

/// They ascend, and each reaches `from`, so that a comparison always advances.
fn batches(bytes: Bytes, from: Offset) -> Result<Vec<Batch>, Setback> {
    let unsound = |what: &dyn std::fmt::Display| unavailable(format!("after offset {from}, {what}"));
    let batches = Batches::new(bytes).collect::<Result<Vec<_>, _>>().map_err(|error| unsound(&error))?;
    let last = |batch: &Batch| batch.base_offset().0.checked_add(batch.last_offset_delta().into());
    let is_in_order = batches.is_sorted_by_key(last) && batches.iter().all(|batch| last(batch) >= Some(from.0));
    if is_in_order { Ok(batches) } else { Err(unsound(&"the batches are out of order")) }
}
