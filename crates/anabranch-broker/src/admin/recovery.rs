//! `/v1/cluster/recover`, the one guarded route that a node serves before it is ready.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::Body;
use super::refusal::Refusal;
use crate::node::Node;
use crate::recovery::{self, Recovery};

pub(super) const PATH: &str = "/v1/cluster/recover";

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(recover))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RecoveryOrder {
    /// The nodes that will never come back with their data. One that runs again on an empty directory may be left out.
    lost_nodes: Vec<i32>,
    /// Only say what would be done.
    dry_run: bool,
}

/// Restarts from the survivors whatever has lost its majority, and says what may be lost.
#[utoipa::path(post, path = "/v1/cluster/recover", tag = "cluster", request_body = RecoveryOrder,
    responses((status = 200, body = Recovery), (status = "default", body = Refusal)))]
async fn recover(
    Extension(node): Extension<Arc<Node>>,
    Extension(body): Extension<Body>,
) -> Result<Json<Recovery>, Refusal> {
    let RecoveryOrder { lost_nodes, dry_run } = body.parse().map_err(Refusal::bad_request)?;
    let recovery = recovery::recover(&node, lost_nodes, dry_run).await;
    recovery.map(Json).map_err(|problem| Refusal::new(StatusCode::CONFLICT, problem))
}
