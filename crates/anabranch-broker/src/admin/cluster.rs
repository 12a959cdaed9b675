//! `/v1/brokers` and `/v1/cluster/health_overview`, with Redpanda's bodies. The cluster is this one node.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::Name;
use super::refusal::Refusal;
use crate::blocking;
use crate::node::Node;

const PARTITIONS_LISTED_MAX: usize = 128;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_brokers)).routes(routes!(get_broker)).routes(routes!(health_overview))
}

#[derive(Serialize, ToSchema)]
struct Broker {
    node_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    rack: Option<String>,
    membership_status: &'static str,
    is_alive: bool,
    version: &'static str,
    maintenance_status: MaintenanceStatus,
    /// Empty if the disk cannot be measured.
    disk_space: Vec<DiskSpace>,
}

#[derive(Serialize, ToSchema)]
struct MaintenanceStatus {
    draining: bool,
}

/// In bytes.
#[derive(Serialize, ToSchema)]
struct DiskSpace {
    path: String,
    free: u64,
    total: u64,
}

fn this_broker(node: &Node) -> Broker {
    let path = node.data_dir.path().display().to_string();
    let space = node.data_dir.space().map(|it| DiskSpace { path, free: it.free_bytes, total: it.total_bytes });
    Broker {
        node_id: node.id.0,
        rack: node.settings().broker_rack.clone(),
        membership_status: "active",
        is_alive: true,
        version: env!("CARGO_PKG_VERSION"),
        maintenance_status: MaintenanceStatus { draining: false },
        disk_space: space.into_iter().collect(),
    }
}

/// Lists the brokers.
#[utoipa::path(get, path = "/v1/brokers", tag = "cluster",
    responses((status = 200, body = Vec<Broker>), (status = "4XX", body = Refusal)))]
async fn list_brokers(Extension(node): Extension<Arc<Node>>) -> Json<Vec<Broker>> {
    Json(vec![this_broker(&node)])
}

/// Gives one broker.
#[utoipa::path(get, path = "/v1/brokers/{id}", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200, body = Broker), (status = "4XX", body = Refusal)))]
async fn get_broker(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<Json<Broker>, Refusal> {
    match id.parse::<i32>() {
        Ok(id) if id == node.id.0 => Ok(Json(this_broker(&node))),
        Ok(id) => Err(Refusal::new(StatusCode::NOT_FOUND, format!("there is no broker {id}"))),
        Err(_) => Err(Refusal::bad_request(format!("{id:?} is not a broker's id"))),
    }
}

#[derive(Serialize, ToSchema)]
struct HealthOverview {
    is_healthy: bool,
    unhealthy_reasons: Vec<&'static str>,
    controller_id: i32,
    all_nodes: Vec<i32>,
    nodes_down: Vec<i32>,
    /// At most 128, each as `kafka/<topic>/<partition>`.
    leaderless_partitions: Vec<String>,
    under_replicated_partitions: Vec<String>,
}

/// Says whether every partition is served.
#[utoipa::path(get, path = "/v1/cluster/health_overview", tag = "cluster",
    responses((status = 200, body = HealthOverview), (status = "4XX", body = Refusal)))]
async fn health_overview(Extension(node): Extension<Arc<Node>>) -> Json<HealthOverview> {
    let id = node.id.0;
    let leaderless_partitions = blocking::run(move || leaderless(&node)).await;
    let is_healthy = leaderless_partitions.is_empty();
    Json(HealthOverview {
        is_healthy,
        unhealthy_reasons: if is_healthy { Vec::new() } else { vec!["leaderless_partitions"] },
        controller_id: id,
        all_nodes: vec![id],
        nodes_down: Vec::new(),
        leaderless_partitions,
        under_replicated_partitions: Vec::new(),
    })
}

fn leaderless(node: &Node) -> Vec<String> {
    let image = node.metadata.image();
    let partitions = image.topics().flat_map(|topic| (0..topic.partition_count()).map(move |index| (topic, index)));
    let leaderless = partitions.filter(|(topic, index)| node.partitions.leader(topic, *index).is_err());
    leaderless.take(PARTITIONS_LISTED_MAX).map(|(topic, index)| format!("kafka/{}/{index}", topic.name)).collect()
}
