//! InitProducerId, 0 to 5: gives an idempotent producer its id. There is no transaction coordinator to give others.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use anabranch_protocol::{ErrorCode, ProducerId};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Rights(&[
    (Operation::IdempotentWrite, ResourceType::Cluster),
    (Operation::Write, ResourceType::Topic),
    (Operation::Write, ResourceType::TransactionalId),
]);

pub(super) async fn handle(cx: Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let (error_code, producer_id, producer_epoch) = match new_id(&cx, &request).await {
        Ok(id) => (ErrorCode::NONE, id, 0),
        Err(error) => (error, ProducerId::NONE, -1),
    };
    InitProducerIdResponse { error_code, producer_id, producer_epoch, ..Default::default() }
}

async fn new_id(cx: &Context, request: &InitProducerIdRequest) -> Result<ProducerId, ErrorCode> {
    authorize(cx, request.transactional_id.as_deref())?;
    if (request.producer_id == ProducerId::NONE) != (request.producer_epoch == -1) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    match request.transactional_id.as_deref() {
        None => cx.node.producer_ids.take(&cx.node.metadata).await,
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        // Final for a client, where a coordinator's errors would have it try for ever.
        Some(_) => Err(ErrorCode::UNSUPPORTED_VERSION),
    }
}

fn authorize(cx: &Context, transactional_id: Option<&str>) -> Result<(), ErrorCode> {
    match transactional_id {
        Some(id) => cx.authorize(Operation::Write, Resource::TransactionalId(id)),
        None if cx.authorizer().may_write_some_topic(cx.node.metadata.image().policy()) => Ok(()),
        None => cx.authorize(Operation::IdempotentWrite, Resource::Cluster),
    }
}
