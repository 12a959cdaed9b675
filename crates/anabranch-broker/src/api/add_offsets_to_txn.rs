//! AddOffsetsToTxn, 0 to 4: makes a group's partition of `__consumer_offsets` part of a transaction.
//!
//! 2 adds `PRODUCER_FENCED`. A client of the new protocol does not send it.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::transaction_errors::fenced_since;
use super::{Context, Needs};
use crate::access::Resource;
use crate::coordinator::partition_of;
use crate::lane::Incarnation;
use crate::metadata::OFFSETS_TOPIC;
use crate::topics;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Write, ResourceType::TransactionalId), (Operation::Read, ResourceType::Group)]);

pub(super) async fn handle(cx: Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let error_code = fenced_since(2, cx.version, add(&cx, &request).await.err().unwrap_or_default());
    AddOffsetsToTxnResponse { error_code, ..Default::default() }
}

async fn add(cx: &Context, request: &AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    cx.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
    cx.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    let offsets = topics::ensure(&cx.node, OFFSETS_TOPIC).await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    let place = (OFFSETS_TOPIC.to_owned(), partition_of(&request.group_id, offsets.partition_count()));
    let producer = Incarnation { id: request.producer_id, epoch: request.producer_epoch };
    cx.node.transactions.add(&request.transactional_id, producer, vec![place]).await
}
