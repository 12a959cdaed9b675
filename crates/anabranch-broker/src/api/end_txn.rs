//! EndTxn, 0 to 5: commits or aborts. The response waits until the decision and its markers are durable.
//!
//! 2 adds `PRODUCER_FENCED`, and 5 gives the producer a new epoch for its next transaction.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::transaction_errors::fenced_since;
use super::{Context, Needs};
use crate::access::Resource;
use crate::lane::Incarnation;
use crate::transactions::Protocol;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Write, ResourceType::TransactionalId)]);

pub(super) async fn handle(cx: Context, request: EndTxnRequest) -> EndTxnResponse {
    let (error_code, Incarnation { id: producer_id, epoch: producer_epoch }) = match end(&cx, &request).await {
        Ok(producer) => (ErrorCode::NONE, producer),
        Err(error) => (fenced_since(2, cx.version, error), Incarnation::NONE),
    };
    EndTxnResponse { error_code, producer_id, producer_epoch, ..Default::default() }
}

async fn end(cx: &Context, request: &EndTxnRequest) -> Result<Incarnation, ErrorCode> {
    let (id, protocol) = (&request.transactional_id, Protocol::at(cx.version, 5));
    cx.authorize(Operation::Write, Resource::TransactionalId(id))?;
    let producer = Incarnation { id: request.producer_id, epoch: request.producer_epoch };
    cx.node.transactions.end(&cx.node, id, producer, request.committed, protocol).await
}
