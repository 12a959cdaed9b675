//! Readiness and metrics, which need no login and answer while the node recovers.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::refusal::Refusal;
use super::{Shared, scrape};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes(shared: Arc<Shared>) -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(ready)).routes(routes!(metrics)).with_state(shared)
}

#[derive(Serialize, ToSchema)]
struct Readiness {
    /// `ready`, `booting` or `stopping`.
    status: &'static str,
}

/// Says whether Kafka clients are served.
#[utoipa::path(get, path = "/v1/status/ready", tag = "status", security(()),
    responses((status = 200, body = Readiness), (status = 503, body = Readiness)))]
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, Json<Readiness>) {
    match shared.ready_node() {
        Ok(_) => (StatusCode::OK, Json(Readiness { status: "ready" })),
        Err(status) => (StatusCode::SERVICE_UNAVAILABLE, Json(Readiness { status })),
    }
}

/// Gives the node's metrics, as Prometheus text.
#[utoipa::path(get, path = "/metrics", tag = "status", security(()),
    responses((status = 200, body = String, content_type = "application/openmetrics-text"),
        (status = "default", body = Refusal)))]
async fn metrics(State(shared): State<Arc<Shared>>) -> Result<Response, Refusal> {
    let _turn = shared.scrape_turn.lock().await;
    match scrape::text(shared.ready_node().ok()).await {
        Ok(text) => Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response()),
        Err(_) => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written")),
    }
}
