//! TxnOffsetCommit, 0 to 6: writes a group's offsets, which count once the producer's transaction commits.
//!
//! 2 adds leader epochs, 3 the member, and 4 `TRANSACTION_ABORTABLE`. 5 needs no AddOffsetsToTxn before it, and 6 names
//! topics by id and has the errors of OffsetCommit.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use anabranch_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use anabranch_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use anabranch_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use futures_util::TryFutureExt;

use super::offset_commit::commit_allowed;
use super::transaction_errors::refusal_of_write;
use super::{Context, Needs};
use crate::access::Resource;
use crate::coordinator::partition_of;
use crate::lane::{Incarnation, Standing};
use crate::metadata::OFFSETS_TOPIC;
use crate::transactions::Protocol;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::Write, ResourceType::TransactionalId),
    (Operation::Read, ResourceType::Group),
    (Operation::Read, ResourceType::Topic),
]);

pub(super) async fn handle(cx: Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (id, producer) =
        (request.transactional_id, Incarnation { id: request.producer_id, epoch: request.producer_epoch });
    let allowed = (cx.authorize(Operation::Write, Resource::TransactionalId(&id)))
        .and_then(|()| cx.authorize(Operation::Read, Resource::Group(&request.group_id)));
    let request = OffsetCommitRequest {
        group_id: request.group_id,
        generation_id_or_member_epoch: request.generation_id_or_member_epoch,
        member_id: request.member_id,
        group_instance_id: request.group_instance_id,
        topics: request.topics.into_iter().map(to_plain_layout).collect(),
        ..Default::default()
    };
    let commit = |request| commit(&cx, &id, producer, request).map_err(|error| at_version(error, cx.version));
    let topics = commit_allowed(&cx, request, allowed, cx.version >= 6, commit).await;
    TxnOffsetCommitResponse { topics: topics.into_iter().map(from_plain_layout).collect(), ..Default::default() }
}

async fn commit(
    cx: &Context,
    id: &str,
    producer: Incarnation,
    request: OffsetCommitRequest,
) -> Result<Vec<ErrorCode>, ErrorCode> {
    let offsets = cx.node.metadata.image().topic(OFFSETS_TOPIC).cloned().ok_or(ErrorCode::NOT_COORDINATOR)?;
    let index = partition_of(&request.group_id, offsets.partition_count());
    let partition = cx.node.partitions.leader(&offsets, index).map_err(|_| ErrorCode::NOT_COORDINATOR)?;
    let (standing, verified) = partition.begin_verifying(producer, false);
    if standing == Standing::Fenced {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
    }
    // Asked even inside an open transaction, since a batch that its partition refuses costs the groups there a reload.
    let places = vec![(OFFSETS_TOPIC.to_owned(), index)];
    let verdicts = cx.node.transactions.vouch(&cx.node, id, producer, Protocol::at(cx.version, 5), places).await?;
    verdicts.into_iter().collect::<Result<(), _>>()?;
    cx.node.groups.commit_in_transaction(request, producer, verified).await
}

fn at_version(error: ErrorCode, version: i16) -> ErrorCode {
    match error {
        ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH if version < 6 => ErrorCode::ILLEGAL_GENERATION,
        // Not every client tries this request again after the first, nor old ones after the second.
        ErrorCode::CONCURRENT_TRANSACTIONS if version < 5 => {
            at_version(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, version)
        }
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS if version < 2 => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        error => refusal_of_write(error, version >= 4),
    }
}

fn to_plain_layout(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let convert = |partition: TxnOffsetCommitRequestPartition| OffsetCommitRequestPartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        committed_metadata: partition.committed_metadata,
    };
    let partitions = topic.partitions.into_iter().map(convert).collect();
    OffsetCommitRequestTopic { name: topic.name, topic_id: topic.topic_id, partitions }
}

fn from_plain_layout(topic: OffsetCommitResponseTopic) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.into_iter();
    let partitions = partitions
        .map(|it| TxnOffsetCommitResponsePartition { partition_index: it.partition_index, error_code: it.error_code });
    TxnOffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions: partitions.collect() }
}
