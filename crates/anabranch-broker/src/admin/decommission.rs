//! `/v1/brokers/{id}/decommission` and `/recommission`, with Redpanda's bodies.

use std::sync::Arc;

use anabranch_protocol::NodeId;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::brokers;
use super::input::Name;
use super::refusal::Refusal;
use crate::metadata::{Draft, Image};
use crate::moves;
use crate::node::Node;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(decommission, decommission_progress)).routes(routes!(recommission))
}

#[derive(Serialize, ToSchema)]
struct DecommissionProgress {
    /// Whether the node has left the cluster.
    finished: bool,
    /// The partitions of which it still has a replica.
    replicas_left: usize,
}

/// The node that `id` names, or `None` if that has been removed.
fn member(image: &Image, id: &str) -> Result<Option<NodeId>, Refusal> {
    let is_removed = id.parse().map(NodeId).is_ok_and(|node| image.removed_nodes().contains(&node));
    match brokers::find(image, id) {
        Err(_) if is_removed => Ok(None),
        found => found.map(Some),
    }
}

/// Begins to move a node's replicas to the others, and then to remove it. It is refused if too few would be left.
#[utoipa::path(put, path = "/v1/brokers/{id}/decommission", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200), (status = "default", body = Refusal)))]
async fn decommission(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<(), Refusal> {
    let begin = |draft: &mut Draft| match member(draft, &id)? {
        Some(member) => moves::decommission(draft, member).map_err(Refusal::from),
        None => Ok(()),
    };
    node.change_metadata(begin).await.map_err(Refusal::unconfirmed)?
}

/// Says how far a node's decommission has come.
#[utoipa::path(get, path = "/v1/brokers/{id}/decommission", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200, body = DecommissionProgress), (status = "default", body = Refusal)))]
async fn decommission_progress(
    Extension(node): Extension<Arc<Node>>,
    Name(id): Name,
) -> Result<Json<DecommissionProgress>, Refusal> {
    let image = node.metadata.image();
    match member(&image, &id)? {
        None => Ok(Json(DecommissionProgress { finished: true, replicas_left: 0 })),
        Some(member) if image.is_draining(member) => {
            Ok(Json(DecommissionProgress { finished: false, replicas_left: moves::replicas_on(&image, member) }))
        }
        Some(member) => Err(Refusal::bad_request(format!("node {member} is not being decommissioned"))),
    }
}

/// Calls off a decommission that has not finished.
#[utoipa::path(put, path = "/v1/brokers/{id}/recommission", tag = "cluster", params(("id" = i32, Path)),
    responses((status = 200), (status = "default", body = Refusal)))]
async fn recommission(Extension(node): Extension<Arc<Node>>, Name(id): Name) -> Result<(), Refusal> {
    let call_off = |draft: &mut Draft| {
        let gone = || Refusal::bad_request(format!("node {id} has left: it can join again with an empty directory"));
        let member = member(draft, &id)?.ok_or_else(gone)?;
        moves::recommission(draft, member);
        Ok(())
    };
    node.change_metadata(call_off).await.map_err(Refusal::unconfirmed)?
}
