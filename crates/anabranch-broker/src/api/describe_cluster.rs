//! DescribeCluster, versions 0 to 2.
//!
//! 1 lets a client ask for controllers, which have no endpoints here, and 2 for fenced brokers too.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use anabranch_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs = Needs::Login;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(cx: Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    match request.endpoint_type {
        BROKERS => {}
        CONTROLLERS => return refusal(ErrorCode::MISMATCHED_ENDPOINT_TYPE, "this is a broker's endpoint".into()),
        other => return refusal(ErrorCode::UNSUPPORTED_ENDPOINT_TYPE, format!("there is no endpoint type {other}")),
    }
    let this_broker = DescribeClusterBroker {
        broker_id: cx.node.id,
        host: cx.advertised.host.clone(),
        port: cx.advertised.port.into(),
        rack: cx.node.settings().broker_rack.clone(),
        is_fenced: false,
    };
    DescribeClusterResponse {
        error_message: None,
        cluster_id: cx.node.data_dir.cluster_id().into(),
        controller_id: cx.node.id,
        brokers: vec![this_broker],
        cluster_authorized_operations: cx
            .operations_on(Resource::Cluster, request.include_cluster_authorized_operations),
        ..DescribeClusterResponse::default()
    }
}

fn refusal(error_code: ErrorCode, message: String) -> DescribeClusterResponse {
    DescribeClusterResponse { error_code, error_message: Some(message), ..DescribeClusterResponse::default() }
}
