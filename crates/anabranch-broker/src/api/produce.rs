//! Produce, 3 to 13: appends one batch to each of some partitions.
//!
//! 7 allows zstd, 8 names the records at fault, 10 says where the leader is, 11 adds `TRANSACTION_ABORTABLE`, 12
//! adds a partition to its transaction by writing to it, and 13 names topics by id.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use anabranch_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use anabranch_protocol::messages::{ProduceRequest, ProduceResponse};
use anabranch_protocol::{Compression, ErrorCode, Offset, Records};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::transaction_errors::refusal_of_write;
use super::{Answer, Context, Needs};
use crate::access::Resource;
use crate::atlas::Leader;
use crate::lane::{AppendError, Appended};
use crate::metadata::{Image, Topic};
use crate::partitions::{Partition, Quorum};
use crate::produce::{Gathering, Inspector, Rejection, patience};
use crate::transactions::Protocol;
use crate::{clock, topics};

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Write, ResourceType::Topic), (Operation::Write, ResourceType::TransactionalId)]);

const ACKS_NONE: i16 = 0;
const ACKS_ALL: i16 = -1;
/// A topic's codec can make batches far larger than they came, and no budget has paid for that memory. Once they have
/// grown by this much, they are stored before the request goes on.
const GROWN_BYTES_MAX: usize = 1 << 20;
/// The same for a request's batches as a whole, since the log takes no entry above 1 GiB.
const GATHERED_BYTES_MAX: usize = 128 << 20;
const METADATA_WAIT_MAX: Duration = Duration::from_millis(500);

/// A topic's partitions, each with the size of its batch if that was queued.
struct Queued {
    topic: Option<Arc<Topic>>,
    response: TopicProduceResponse,
    partitions: Vec<(i32, Result<Size, Box<Rejection>>)>,
}

struct Size {
    bytes: usize,
    records: i32,
}

pub(super) async fn start(cx: Context, request: ProduceRequest) -> impl Future<Output = Answer<ProduceResponse>> {
    let deadline = patience::deadline((request.acks == ACKS_ALL).then_some(request.timeout_ms));
    hear_of_topics(&cx, &request).await;
    let (image, now_ms) = (cx.node.metadata.image(), clock::unix_ms());
    let mut inspector = Inspector::new(now_ms, image.settings().max_decompressed_batch_bytes);
    let transactional_id = request.transactional_id.as_deref().unwrap_or_default();
    let mut gathering = Gathering::new(transactional_id, Protocol::at(cx.version, 12));
    let mut topics = Vec::with_capacity(request.topic_data.len());
    let batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let request_bytes = batches.flat_map(|data| &data.records).map(Records::len).sum();
    // Once a batch is refused, so are all behind it.
    let mut has_room = cx.node.partitions.admits(request_bytes, &image);
    let is_any_disk_full = cx.node.cluster.is_any_disk_full();
    // For each batch that is queued.
    let mut quorums = Vec::new();
    let (mut stored, mut gathered_bytes, mut grown_bytes) = (Vec::new(), 0, 0);
    let may_write = |topic: &str| cx.authorize(Operation::Write, Resource::Topic(topic));
    let may_transact = match request.transactional_id.as_deref() {
        Some(id) => cx.authorize(Operation::Write, Resource::TransactionalId(id)),
        None => Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
    };
    for TopicProduceData { name, topic_id, partition_data } in request.topic_data {
        let topic = match cx.version {
            ..13 => may_write(&name).and(image.topic(&name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
            _ => (image.topic_by_id(topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID))
                .and_then(|topic| may_write(&topic.name).map(|()| topic)),
        };
        let mut partitions = Vec::with_capacity(partition_data.len());
        for PartitionProduceData { index, records } in partition_data {
            let queued = async {
                let topic = topic?;
                let sent = records.unwrap_or_default().into_bytes();
                let writable = writable(&cx, &image, (topic, index), request.acks, deadline).await;
                let (partition, quorum) = writable.inspect_err(|rejection| {
                    if let Some(batch) =
                        rejection.code.is_retriable().then(|| Batch::parse(sent.clone()).ok()).flatten()
                    {
                        cx.node.refusals.note((topic.id, index), &batch, now_ms);
                    }
                })?;
                let sent_bytes = sent.len();
                let batch = inspector.inspect(sent, topic).await?;
                check_against_request(&batch, cx.version, may_transact)?;
                let size = Size { bytes: batch.bytes().len(), records: batch.record_count() };
                let growth = size.bytes.saturating_sub(sent_bytes);
                has_room &= growth == 0 || cx.node.partitions.admits(growth, &image);
                let fits =
                    has_room && (!is_any_disk_full || topic.lane(index).is_some_and(|it| cx.node.has_room_for(it)));
                let is_known = || partition.knows(batch.producer_id());
                cx.node.refusals.admit((topic.id, index), &batch, fits, is_known, now_ms).map_err(rejection)?;
                (gathered_bytes, grown_bytes) = (gathered_bytes + size.bytes, grown_bytes + growth);
                let durability = partition.durability(&batch, &image, topic, index);
                gathering.push((topic, index), partition, batch, durability)?;
                quorums.push(quorum);
                Ok(size)
            };
            partitions.push((index, queued.await.map_err(Box::new)));
            if grown_bytes >= GROWN_BYTES_MAX || gathered_bytes >= GATHERED_BYTES_MAX {
                let outcomes = gathering.submit(&cx.node, now_ms).await;
                stored.extend(outcomes.await);
                (gathered_bytes, grown_bytes) = (0, 0);
            }
        }
        let response = TopicProduceResponse { name, topic_id, partition_responses: Vec::new() };
        topics.push(Queued { topic: topic.ok().cloned(), response, partitions });
    }
    let (outcomes, count) = (gathering.submit(&cx.node, now_ms).await, quorums.len());
    let storing = async move { replicated(stored.into_iter().chain(outcomes.await), quorums).await };
    async move {
        let outcomes = patience::within(deadline, request_bytes, storing.boxed()).await;
        let timed_out = || (0..count).map(|_| Err(ErrorCode::REQUEST_TIMED_OUT.into())).collect();
        let (mut outcomes, mut response) = (outcomes.unwrap_or_else(timed_out).into_iter(), ProduceResponse::default());
        for queued in topics {
            let (topic, mut answer) = (queued.topic.clone(), queued.answer(&mut outcomes, cx.version));
            let misdirected = answer.partition_responses.iter_mut();
            for partition in misdirected.filter(|it| it.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER) {
                topic.as_ref().inspect(|topic| point_at_leader(&cx, topic, partition, &mut response.node_endpoints));
            }
            response.responses.push(answer);
        }
        Answer { wanted: request.acks != ACKS_NONE, ..response.into() }
    }
}

/// Another node may have told the client of a topic that is news to this one. To refuse only the first batches would put
/// them behind those that follow.
async fn hear_of_topics(cx: &Context, request: &ProduceRequest) {
    let is_any_news = cx.node.metadata.with_image(|image| {
        let is_known = |data: &TopicProduceData| {
            let topic = if cx.version < 13 { image.topic(&data.name) } else { image.topic_by_id(data.topic_id) };
            topic.is_some()
        };
        image.nodes().len() > 1 && !request.topic_data.iter().all(is_known)
    });
    if is_any_news {
        let _ = timeout(METADATA_WAIT_MAX, Box::pin(cx.node.metadata.catch_up())).await;
    }
}

/// The outcomes, once the batches also have the copies that their topics ask for.
async fn replicated(
    outcomes: impl Iterator<Item = Result<Appended, AppendError>>,
    quorums: Vec<Option<Quorum>>,
) -> Vec<Result<Appended, Rejection>> {
    let mut outcomes: Vec<_> = outcomes.map(|outcome| outcome.map_err(rejection)).collect();
    let waits = outcomes.iter_mut().zip(quorums).filter(|(outcome, _)| outcome.is_ok());
    let waits: Vec<_> = waits.filter_map(|(outcome, quorum)| Some((outcome, quorum?.reached()))).collect();
    for (outcome, reached) in waits {
        if let Err(code) = reached.await {
            *outcome = Err(code.into());
        }
    }
    outcomes
}

fn point_at_leader(
    cx: &Context,
    topic: &Topic,
    response: &mut PartitionProduceResponse,
    endpoints: &mut Vec<NodeEndpoint>,
) {
    let leader = cx.atlas().leader(topic, response.index).filter(|_| cx.version >= 10);
    let Some(Leader { node_id, leader_epoch, host, port, rack }) = leader else { return };
    response.current_leader = LeaderIdAndEpoch { leader_id: node_id, leader_epoch };
    if endpoints.iter().all(|endpoint| endpoint.node_id != node_id) {
        endpoints.push(NodeEndpoint { node_id, host, port, rack });
    }
}

async fn writable(
    cx: &Context,
    image: &Image,
    (topic, index): (&Topic, i32),
    acks: i16,
    deadline: Instant,
) -> Result<(Partition, Option<Quorum>), Rejection> {
    let partition = cx.node.partitions.leader(topic, index)?;
    if !(ACKS_ALL..=1).contains(&acks) {
        return Err(Rejection::new(ErrorCode::INVALID_REQUIRED_ACKS, format!("acks must be -1, 0 or 1, not {acks}")));
    }
    if topic.is_internal() {
        return Err(Rejection::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "only the broker writes to an internal topic"));
    }
    topics::refuse_records(image, topic).map_err(|refusal| Rejection::new(refusal.code, refusal.message))?;
    // A topic that has just taken over writes nothing of its own under an epoch that its source may have used.
    if image.shadows().topic(topic.id).is_some() && Some(partition.state().epoch_base) < topic.epoch_base(index) {
        return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
    }
    partition.await_room(deadline).await?;
    let too_few = |code| Rejection::new(code, "fewer replicas are in sync than min.insync.replicas asks for");
    let quorum = if acks == ACKS_ALL { partition.quorum(image, topic, index).map_err(too_few)? } else { None };
    Ok((partition, quorum))
}

fn check_against_request(batch: &Batch, version: i16, may_transact: Result<(), ErrorCode>) -> Result<(), Rejection> {
    if version < 7 && batch.compression() == Ok(Compression::Zstd) {
        return Err(Rejection::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7 or later"));
    }
    if batch.is_transactional() {
        may_transact?;
    }
    Ok(())
}

fn rejection(error: AppendError) -> Rejection {
    Rejection::new(error.into(), error)
}

impl Queued {
    fn answer(
        self,
        outcomes: &mut impl Iterator<Item = Result<Appended, Rejection>>,
        version: i16,
    ) -> TopicProduceResponse {
        let (mut bytes, mut records) = (0, 0);
        let answer = |(index, queued): (i32, Result<Size, Box<Rejection>>)| {
            let result = queued.map_err(|rejection| *rejection).and_then(|size| {
                let appended = outcomes.next().ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)??;
                if !appended.is_retry {
                    (bytes, records) = (bytes + size.bytes as u64, records + size.records as u64);
                }
                Ok(appended)
            });
            partition_response(
                index,
                result.map_err(|it| Rejection { code: refusal_of_write(it.code, version >= 11), ..it }),
            )
        };
        let partition_responses = self.partitions.into_iter().map(answer).collect();
        if let Some(topic) = self.topic {
            topic.traffic.produced_bytes.inc_by(bytes);
            topic.traffic.produced_records.inc_by(records);
        }
        TopicProduceResponse { partition_responses, ..self.response }
    }
}

fn partition_response(index: i32, result: Result<Appended, Rejection>) -> PartitionProduceResponse {
    match result {
        Ok(Appended { base_offset, append_time_ms, start, .. }) => PartitionProduceResponse {
            index,
            base_offset,
            log_append_time_ms: append_time_ms.unwrap_or(-1),
            log_start_offset: start,
            ..Default::default()
        },
        Err(Rejection { code, message, records }) => PartitionProduceResponse {
            index,
            error_code: code,
            base_offset: Offset::NONE,
            error_message: message,
            record_errors: (records.into_iter())
                .map(|(batch_index, message)| BatchIndexAndErrorMessage {
                    batch_index,
                    batch_index_error_message: Some(message),
                })
                .collect(),
            ..Default::default()
        },
    }
}
