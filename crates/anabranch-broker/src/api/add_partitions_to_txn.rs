//! AddPartitionsToTxn, 0 to 5: makes partitions part of a transaction, all or none.
//!
//! 2 adds `PRODUCER_FENCED`. From 4 on it is for brokers: it takes many transactions, and may only verify.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use anabranch_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use anabranch_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::transaction_errors::fenced_since;
use super::{Context, Needs};
use crate::access::Resource;
use crate::config::AUDIT_TOPIC;
use crate::lane::Incarnation;
use crate::metadata::Topic;
use crate::topics;
use crate::transactions::{Place, Protocol};

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::Write, ResourceType::TransactionalId),
    (Operation::Write, ResourceType::Topic),
    (Operation::ClusterAction, ResourceType::Cluster),
]);

const FOR_BROKERS: i16 = 4;

pub(super) async fn handle(cx: Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if cx.version < FOR_BROKERS {
        let asked = AddPartitionsToTxnTransaction {
            transactional_id: request.v3_and_below_transactional_id,
            producer_id: request.v3_and_below_producer_id,
            producer_epoch: request.v3_and_below_producer_epoch,
            verify_only: false,
            topics: request.v3_and_below_topics,
        };
        response.results_by_topic_v3_and_below = answer(&cx, asked).await.topic_results;
    } else if let Err(refusal) = cx.authorize(Operation::ClusterAction, Resource::Cluster) {
        response.error_code = refusal;
    } else {
        for asked in request.transactions {
            response.results_by_transaction.push(answer(&cx, asked).await);
        }
    }
    response
}

async fn answer(cx: &Context, asked: AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let (verdicts, otherwise) = match add(cx, &asked).await {
        Ok(verdicts) => (verdicts, Ok(())),
        Err(error) => (Vec::new(), Err(error)),
    };
    let mut verdicts = verdicts.into_iter();
    let mut result = |partition_index| {
        let error = verdicts.next().unwrap_or(otherwise).err().unwrap_or_default();
        AddPartitionsToTxnPartitionResult { partition_index, partition_error_code: fenced_since(2, cx.version, error) }
    };
    let topics = asked.topics.into_iter().map(|AddPartitionsToTxnTopic { name, partitions }| {
        AddPartitionsToTxnTopicResult { name, results_by_partition: partitions.into_iter().map(&mut result).collect() }
    });
    AddPartitionsToTxnResult { transactional_id: asked.transactional_id, topic_results: topics.collect() }
}

/// Gives a verdict for each partition, or none if all are added.
async fn add(cx: &Context, asked: &AddPartitionsToTxnTransaction) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let (id, image) = (&asked.transactional_id, cx.node.metadata.image());
    if cx.version < FOR_BROKERS {
        cx.authorize(Operation::Write, Resource::TransactionalId(id))?;
    }
    let mut verdicts = Vec::new();
    for AddPartitionsToTxnTopic { name, partitions } in &asked.topics {
        let allowed = match cx.version {
            FOR_BROKERS.. if name != AUDIT_TOPIC => Ok(()),
            _ if Topic::is_internal_name(name) => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            _ => cx.authorize(Operation::Write, Resource::Topic(name)),
        };
        let allowed = allowed.and_then(|()| {
            image.topic(name).map_or(Ok(()), |topic| topics::refuse_records(&image, topic)).map_err(|it| it.code)
        });
        let lane = |index| image.topic(name).and_then(|it| it.lane(index)).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        verdicts.extend(partitions.iter().map(|&index| allowed.and(lane(index).map(drop))));
    }
    if verdicts.iter().any(Result::is_err) {
        return Ok(verdicts.into_iter().map(|verdict| verdict.and(Err(ErrorCode::OPERATION_NOT_ATTEMPTED))).collect());
    }
    // Only repeats can make it longer, and each would cost a copy of its topic's name.
    if verdicts.len() > 2 * image.partition_count() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let places = asked.topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.name.clone(), index)));
    let places: Vec<Place> = places.collect();
    let producer = Incarnation { id: asked.producer_id, epoch: asked.producer_epoch };
    match asked.verify_only {
        true => cx.node.transactions.admit(id, producer, Protocol::Old, places).await,
        false => cx.node.transactions.add(id, producer, places).await.map(|()| Vec::new()),
    }
}
