//! FindCoordinator, versions 0 to 6. The first request of each type creates its coordinator's topic.
//!
//! 1 adds the type of the key, 4 takes many keys, and 6 adds share groups.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::find_coordinator_response::Coordinator;
use anabranch_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use anabranch_protocol::{ErrorCode, NodeId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::coordinator::partition_of;
use crate::decisions::{ItemError, error_fields};
use crate::metadata::{Endpoint, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::topics;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::Group), (Operation::Describe, ResourceType::TransactionalId)]);

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn handle(cx: Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if cx.version >= 4 {
        let mut coordinators = Vec::with_capacity(request.coordinator_keys.len());
        for key in request.coordinator_keys {
            coordinators.push(answer(&cx, request.key_type, key).await);
        }
        return FindCoordinatorResponse { coordinators, ..FindCoordinatorResponse::default() };
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } =
        answer(&cx, request.key_type, request.key).await;
    FindCoordinatorResponse { error_code, error_message, node_id, host, port, ..FindCoordinatorResponse::default() }
}

async fn answer(cx: &Context, key_type: i8, key: String) -> Coordinator {
    let found = find(cx, key_type, &key).await;
    let (error_code, error_message) = error_fields(&found);
    let (node_id, Endpoint { host, port }) =
        found.unwrap_or((NodeId::NONE, Endpoint { host: String::new(), port: -1 }));
    Coordinator { key, node_id, host, port, error_code, error_message }
}

async fn find(cx: &Context, key_type: i8, key: &str) -> Result<(NodeId, Endpoint), ItemError> {
    let name = match key_type {
        GROUP => cx.authorize(Operation::Describe, Resource::Group(key)).map(|()| OFFSETS_TOPIC)?,
        TRANSACTION => {
            cx.authorize(Operation::Describe, Resource::TransactionalId(key)).map(|()| TRANSACTIONS_TOPIC)?
        }
        other => return Err(ItemError::invalid_request(format!("this broker has no coordinator of type {other}"))),
    };
    let unavailable = |cause| ItemError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, format!("{name}: {cause}"));
    let topic = topics::ensure(&cx.node, name).await.map_err(unavailable)?;
    let atlas = cx.atlas();
    let placement = atlas.placement(&topic, partition_of(key, topic.partition_count()));
    let (endpoint, _) = atlas.broker(placement.leader_id).ok_or_else(|| unavailable(placement.error_code))?;
    Ok((placement.leader_id, endpoint.clone()))
}
