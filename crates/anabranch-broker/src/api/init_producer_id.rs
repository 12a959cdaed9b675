//! InitProducerId, 0 to 5: gives a producer its id and epoch. A transactional one fences whoever had its name.
//!
//! 3 lets a producer say who it was, to recover from an error, and 4 adds `PRODUCER_FENCED`.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::transaction_errors::fenced_since;
use super::{Context, Needs};
use crate::access::Resource;
use crate::lane::Incarnation;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::IdempotentWrite, ResourceType::Cluster),
    (Operation::Write, ResourceType::Topic),
    (Operation::Write, ResourceType::TransactionalId),
]);

pub(super) async fn handle(cx: Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let (error_code, Incarnation { id: producer_id, epoch: producer_epoch }) = match init(&cx, &request).await {
        Ok(producer) => (ErrorCode::NONE, producer),
        Err(error) => (fenced_since(4, cx.version, error), Incarnation::NONE),
    };
    InitProducerIdResponse { error_code, producer_id, producer_epoch, ..Default::default() }
}

async fn init(cx: &Context, request: &InitProducerIdRequest) -> Result<Incarnation, ErrorCode> {
    authorize(cx, request.transactional_id.as_deref())?;
    let believed = Incarnation { id: request.producer_id, epoch: request.producer_epoch };
    if (believed.id == Incarnation::NONE.id) != (believed.epoch == Incarnation::NONE.epoch) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let believed = (believed != Incarnation::NONE).then_some(believed);
    match request.transactional_id.as_deref() {
        None => Ok(Incarnation { id: cx.node.producer_ids.take(&cx.node.metadata).await?, epoch: 0 }),
        Some(id) => cx.node.transactions.init(&cx.node, id, request.transaction_timeout_ms, believed).await,
    }
}

fn authorize(cx: &Context, transactional_id: Option<&str>) -> Result<(), ErrorCode> {
    match transactional_id {
        Some(id) => cx.authorize(Operation::Write, Resource::TransactionalId(id)),
        None if cx.authorizer().may_write_some_topic(cx.node.metadata.image().policy()) => Ok(()),
        None => cx.authorize(Operation::IdempotentWrite, Resource::Cluster),
    }
}
