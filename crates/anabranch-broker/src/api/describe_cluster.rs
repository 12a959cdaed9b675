//! DescribeCluster, versions 0 to 2.
//!
//! 1 lets a client ask for controllers, which have no endpoints here, and 2 for fenced brokers too.

use anabranch_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use anabranch_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use anabranch_protocol::{ErrorCode, NodeId};

use super::{Context, Needs};
use crate::access::Resource;
use crate::metadata::NodeInfo;

pub(super) const NEEDS: Needs = Needs::Login;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(cx: Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    match request.endpoint_type {
        BROKERS => {}
        CONTROLLERS => return refusal(ErrorCode::MISMATCHED_ENDPOINT_TYPE, "this is a broker's endpoint".into()),
        other => return refusal(ErrorCode::UNSUPPORTED_ENDPOINT_TYPE, format!("there is no endpoint type {other}")),
    }
    let (image, atlas) = (cx.node.metadata.image(), cx.atlas());
    let broker = |(&broker_id, info): (&NodeId, &NodeInfo)| {
        let (endpoint, is_fenced) = (info.endpoints.get(atlas.listener)?, atlas.broker(broker_id).is_none());
        let (host, port, rack) = (endpoint.host.clone(), endpoint.port, info.rack.clone());
        (request.include_fenced_brokers || !is_fenced).then_some(DescribeClusterBroker {
            broker_id,
            host,
            port,
            rack,
            is_fenced,
        })
    };
    DescribeClusterResponse {
        error_message: None,
        cluster_id: cx.node.data_dir.cluster_id().into(),
        controller_id: atlas.controller(),
        brokers: image.nodes().iter().filter_map(broker).collect(),
        cluster_authorized_operations: cx
            .operations_on(Resource::Cluster, request.include_cluster_authorized_operations),
        ..DescribeClusterResponse::default()
    }
}

fn refusal(error_code: ErrorCode, message: String) -> DescribeClusterResponse {
    DescribeClusterResponse { error_code, error_message: Some(message), ..DescribeClusterResponse::default() }
}
