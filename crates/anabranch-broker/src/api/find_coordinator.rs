//! FindCoordinator, versions 0 to 6. The first request for a group creates `__consumer_offsets`.
//!
//! 1 adds the type of the key, 4 takes many keys, and 6 adds share groups.

use anabranch_protocol::messages::find_coordinator_response::Coordinator;
use anabranch_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use anabranch_protocol::{ErrorCode, NodeId};

use super::Context;
use crate::coordinator::partition_of;
use crate::decisions::{ItemError, error_fields};
use crate::metadata::{OFFSETS_TOPIC, Topic};
use crate::topics;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn handle(cx: Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic = match request.key_type {
        GROUP => topics::ensure(&cx.node, OFFSETS_TOPIC).await.map_err(|cause| {
            ItemError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, format!("cannot create {OFFSETS_TOPIC}: {cause}"))
        }),
        TRANSACTION => Err(ItemError::new(ErrorCode::UNSUPPORTED_VERSION, "this broker has no transactions")),
        other => Err(ItemError::invalid_request(format!("this broker has no coordinator of type {other}"))),
    };
    let find = |key| answer(&cx, topic.as_deref(), key);
    if cx.version >= 4 {
        let coordinators = request.coordinator_keys.into_iter().map(find).collect();
        return FindCoordinatorResponse { coordinators, ..FindCoordinatorResponse::default() };
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    FindCoordinatorResponse { error_code, error_message, node_id, host, port, ..FindCoordinatorResponse::default() }
}

fn answer(cx: &Context, topic: Result<&Topic, &ItemError>, key: String) -> Coordinator {
    let leader = topic.map_err(ItemError::clone).and_then(|topic| {
        let partition = cx.node.partitions.leader(topic, partition_of(&key, topic.partition_count()));
        partition.map_err(|_| ItemError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "its partition has no leader"))
    });
    let (node_id, host, port) = match leader {
        Ok(_) => (cx.node.id, cx.advertised.host.clone(), cx.advertised.port.into()),
        Err(_) => (NodeId::NONE, String::new(), -1),
    };
    let (error_code, error_message) = error_fields(&leader);
    Coordinator { key, node_id, host, port, error_code, error_message }
}
