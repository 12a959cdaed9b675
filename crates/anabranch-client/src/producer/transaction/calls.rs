//! Makes the request for each step of a transaction, in the versions of its protocol. Nothing here retries.

use anabranch_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use anabranch_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use anabranch_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TxnOffsetCommitRequest,
};
use anabranch_protocol::{ErrorCode, Offset};
use parking_lot::Mutex;

use super::machine::{Answer, Call, Protocol, Session, Step};
use crate::cluster::{CoordinatorKey, Link};
use crate::consumer::GroupMetadata;
use crate::partition::by_topic;
use crate::producer::Shared;
use crate::producer::batch::Stamp;
use crate::settings::millis_i32;
use crate::{RequestError, TopicPartition};

/// The feature, and its level, with which a cluster has KIP-890's protocol.
const NEW_PROTOCOL_FEATURE: (&str, i16) = ("transaction.version", 2);

/// The ways to the transaction's coordinator and to that of the latest group, each with its key.
#[derive(Default)]
pub(in crate::producer) struct Coordinators {
    transaction: Mutex<Option<(String, Link)>>,
    group: Mutex<Option<(String, Link)>>,
}

pub(in crate::producer) async fn make(shared: &Shared, call: Call) -> Answer {
    let id = shared.config.transactional_id.as_deref().unwrap_or_default();
    let (known, name, key) = match &call.step {
        Step::CommitOffsets(GroupMetadata { group, .. }, _) => {
            (&shared.coordinators.group, group.as_str(), CoordinatorKey::Group(group))
        }
        _ => (&shared.coordinators.transaction, id, CoordinatorKey::Transaction(id)),
    };
    let (cluster, remembered) = (shared.client.cluster(), known.lock().take_if(|(of, _)| of == name));
    let (name, link) = match remembered {
        Some(remembered) => remembered,
        None => (name.to_owned(), cluster.link(cluster.coordinator(key).await?)),
    };
    let asker = Asker { link: &link, id, session: call.session };
    let answer = match &call.step {
        Step::Init => asker.init(millis_i32(shared.config.transaction_timeout)).await.map(Some),
        Step::AddPartitions(partitions) => asker.add_partitions(partitions).await.map(|()| None),
        Step::AddGroup(group) => asker.add_group(group).await.map(|()| None),
        Step::CommitOffsets(member, offsets) => asker.commit_offsets(member, offsets).await.map(|()| None),
        Step::End { commits } => asker.end(*commits).await,
    };
    if !answer.as_ref().is_err_and(RequestError::doubts_coordinator) {
        *known.lock() = Some((name, link));
    }
    answer
}

struct Asker<'a> {
    link: &'a Link,
    id: &'a str,
    session: Session,
}

impl Asker<'_> {
    async fn init(&self, transaction_timeout_ms: i32) -> Result<Session, RequestError> {
        let (feature, level) = NEW_PROTOCOL_FEATURE;
        let is_new = self.link.connection().await?.feature_level(feature) >= level;
        let request = |_| InitProducerIdRequest {
            transactional_id: Some(self.id.to_owned()),
            transaction_timeout_ms,
            producer_id: self.session.stamp.id,
            producer_epoch: self.session.stamp.epoch,
            ..Default::default()
        };
        // Before version 3, asking for a new epoch would take the id back from a successor.
        let response = self.link.call(3..=5, request).await?;
        RequestError::check(response.error_code)?;
        let stamp = Stamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 };
        Ok(Session { stamp, protocol: if is_new { Protocol::New } else { Protocol::Old } })
    }

    async fn add_partitions(&self, partitions: &[TopicPartition]) -> Result<(), RequestError> {
        let topics = by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
        let topics = topics.into_iter().map(|(name, partitions)| AddPartitionsToTxnTopic { name, partitions });
        let request = |_| AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.to_owned(),
            v3_and_below_producer_id: self.session.stamp.id,
            v3_and_below_producer_epoch: self.session.stamp.epoch,
            v3_and_below_topics: topics.collect(),
            transactions: Vec::new(),
        };
        let topics = self.link.call(0..=3, request).await?.results_by_topic_v3_and_below;
        let results = topics.iter().flat_map(|topic| &topic.results_by_partition);
        check_all(results.map(|result| result.partition_error_code).collect(), partitions.len())
    }

    async fn add_group(&self, group: &str) -> Result<(), RequestError> {
        let request = |_| AddOffsetsToTxnRequest {
            transactional_id: self.id.to_owned(),
            producer_id: self.session.stamp.id,
            producer_epoch: self.session.stamp.epoch,
            group_id: group.to_owned(),
        };
        RequestError::check(self.link.call(0..=4, request).await?.error_code)
    }

    async fn commit_offsets(
        &self,
        member: &GroupMetadata,
        offsets: &[(TopicPartition, Offset)],
    ) -> Result<(), RequestError> {
        let topics = by_topic(offsets.iter().map(|(partition, offset)| {
            let committed = TxnOffsetCommitRequestPartition {
                partition_index: partition.partition(),
                committed_offset: *offset,
                committed_metadata: Some(String::new()),
                ..Default::default()
            };
            (partition, committed)
        }));
        let topic = |(name, partitions)| TxnOffsetCommitRequestTopic { name, partitions, ..Default::default() };
        let request = |_| TxnOffsetCommitRequest {
            transactional_id: self.id.to_owned(),
            group_id: member.group.clone(),
            producer_id: self.session.stamp.id,
            producer_epoch: self.session.stamp.epoch,
            generation_id_or_member_epoch: member.generation,
            member_id: member.member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            topics: topics.into_iter().map(topic).collect(),
        };
        // Before version 3 the group cannot tell a member from one that it has expelled.
        let versions = if self.session.protocol == Protocol::New { 5..=5 } else { 3..=4 };
        let topics = self.link.call(versions, request).await?.topics;
        check_all(topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code).collect(), offsets.len())
    }

    async fn end(&self, committed: bool) -> Answer {
        let request = |_| EndTxnRequest {
            transactional_id: self.id.to_owned(),
            producer_id: self.session.stamp.id,
            producer_epoch: self.session.stamp.epoch,
            committed,
        };
        let versions = if self.session.protocol == Protocol::New { 5..=5 } else { 0..=4 };
        let response = self.link.call(versions, request).await?;
        RequestError::check(response.error_code)?;
        let stamp = response.producer_id.known().map(|id| Stamp { id, epoch: response.producer_epoch, sequence: 0 });
        Ok(stamp.map(|stamp| Session { stamp, ..self.session }))
    }
}

/// Fails with the code that says most: one that waiting cannot cure, and not that of a partition that was only skipped.
fn check_all(codes: Vec<ErrorCode>, asked: usize) -> Result<(), RequestError> {
    let errors = codes.iter().copied().filter(|code| code.is_error());
    let telling = errors.min_by_key(|&code| (code == ErrorCode::OPERATION_NOT_ATTEMPTED, code.is_retriable()));
    let otherwise = if codes.len() < asked { ErrorCode::UNKNOWN_SERVER_ERROR } else { ErrorCode::NONE };
    RequestError::check(telling.unwrap_or(otherwise))
}
