//! `/v1/brokers` and their maintenance, with Redpanda's bodies.

use std::sync::Arc;

use anabranch_protocol::NodeId;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::Name;
use super::refusal::Refusal;
use crate::blocking;
use crate::cluster::{Disk, Health};
use crate::metadata::Image;
use crate::node::Node;

pub(super) fn routes() -> OpenApiRouter {
    let brokers = OpenApiRouter::new().routes(routes!(list_brokers)).routes(routes!(get_broker));
    brokers.routes(routes!(start_maintenance, end_maintenance))
}

#[derive(Serialize, ToSchema)]
struct Broker {
    node_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    rack: Option<String>,
    /// `active`, or `draining` while it is decommissioned.
    membership_status: &'static str,
    is_alive: bool,
    /// The release that it runs. Absent if the node that answers has not heard from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    maintenance_status: MaintenanceStatus,
    /// As it last said. Empty if the disk cannot be measured.
    disk_space: Vec<DiskSpace>,
}

#[derive(Serialize, ToSchema)]
struct MaintenanceStatus {
    /// Whether it is in maintenance.
    draining: bool,
    /// Whether it is, and leads nothing that has another replica.
    finished: bool,
    /// The partitions that it leads.
    partitions: usize,
    /// Those of them that another node can take.
    eligible: usize,
    /// Those that have no other replica, and so are not served while it is stopped.
    failed: usize,
}

/// In bytes.
#[derive(Serialize, ToSchema)]
struct DiskSpace {
    path: String,
    free: u64,
    total: u64,
}

fn describe(node: &Node, health: &Health, id: NodeId) -> Broker {
    let (image, duties) = (&health.image, health.duties(id));
    let (version, disk) = node.cluster.release_and_disk(id).unzip();
    let space = |Disk { path, free_bytes, total_bytes }| DiskSpace { path, free: free_bytes, total: total_bytes };
    let draining = image.is_in_maintenance(id);
    Broker {
        node_id: id.0,
        rack: image.nodes().get(&id).and_then(|info| info.rack.clone()),
        membership_status: if image.is_draining(id) { "draining" } else { "active" },
        is_alive: health.is_alive(id),
        version,
        maintenance_status: MaintenanceStatus {
            draining,
            finished: draining && !duties.has_any_to_hand_over,
            partitions: duties.partitions,
            eligible: duties.partitions - duties.sole_copies,
            failed: duties.sole_copies,
        },
        disk_space: disk.flatten().map(space).into_iter().collect(),
    }
}

pub(super) fn find(image: &Image, id: &str) -> Result<NodeId, Refusal> {
    match id.parse().map(NodeId) {
        Ok(id) if image.nodes().contains_key(&id) => Ok(id),
        Ok(id) => Err(Refusal::new(StatusCode::NOT_FOUND, format!("there is no broker {id}"))),
        Err(_) => Err(Refusal::bad_request(format!("{id:?} is not a broker's id"))),
    }
}

/// Lists the brokers.
#[utoipa::path(get, path = "/v1/brokers", tag = "cluster",
    responses((status = 200, body = Vec<Broker>), (status = "default", body = Refusal)))]
async fn list_brokers(Extension(node): Extension<Arc<Node>>) -> Json<Vec<Broker>> {
    let health = Health::afresh(&node).await;
    Json(blocking::run(move || health.image.nodes().keys().map(|&id| describe(&node, &health, id)).collect()).await)
}

/// Gives one broker.
#[utoipa::path(get, path = "/v1/brokers/{id}", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200, body = Broker), (status = "default", body = Refusal)))]
async fn get_broker(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<Json<Broker>, Refusal> {
    let health = Health::afresh(&node).await;
    let id = find(&health.image, &id)?;
    Ok(Json(blocking::run(move || describe(&node, &health, id)).await))
}

/// Has a broker hand over all that it leads, and lead only what no other can.
#[utoipa::path(put, path = "/v1/brokers/{id}/maintenance", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200), (status = "default", body = Refusal)))]
async fn start_maintenance(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<(), Refusal> {
    set_maintenance(&node, &id, true).await
}

/// Lets a broker lead again.
#[utoipa::path(delete, path = "/v1/brokers/{id}/maintenance", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200), (status = "default", body = Refusal)))]
async fn end_maintenance(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<(), Refusal> {
    set_maintenance(&node, &id, false).await
}

async fn set_maintenance(node: &Node, id: &str, is_on: bool) -> Result<(), Refusal> {
    let change = node.change_metadata(|draft| find(draft, id).map(|id| draft.set_maintenance(id, is_on)));
    change.await.map_err(Refusal::unconfirmed)?
}
