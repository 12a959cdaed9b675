//! `/v1/cluster/health_overview`, with Redpanda's body.

use std::sync::Arc;

use anabranch_protocol::NodeId;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::refusal::Refusal;
use crate::blocking;
use crate::cluster::{GroupHealth, Health, differing_defaults};
use crate::node::Node;

const PARTITIONS_LISTED_MAX: usize = 128;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(health_overview))
}

#[derive(Serialize, ToSchema)]
struct HealthOverview {
    /// Whether every node is ready and has room, and every replica is in sync, so that any one node may be stopped.
    is_healthy: bool,
    unhealthy_reasons: Vec<&'static str>,
    /// -1 if there is none.
    controller_id: i32,
    cluster_version: u32,
    all_nodes: Vec<i32>,
    nodes_down: Vec<i32>,
    /// Those that are alive, but starting, rebuilding or stopping.
    nodes_not_ready: Vec<i32>,
    /// Those that have no room for producers' records.
    nodes_disk_full: Vec<i32>,
    /// At most 128, each as `kafka/<topic>/<partition>`.
    leaderless_partitions: Vec<String>,
    leaderless_count: usize,
    under_replicated_partitions: Vec<String>,
    under_replicated_count: usize,
    /// The settings of topics for which the nodes have different defaults. That does not count as unhealthy.
    differing_topic_defaults: Vec<String>,
}

/// Says whether every partition is served, with all its copies.
#[utoipa::path(get, path = "/v1/cluster/health_overview", tag = "cluster",
    responses((status = 200, body = HealthOverview), (status = "default", body = Refusal)))]
async fn health_overview(Extension(node): Extension<Arc<Node>>) -> Json<HealthOverview> {
    let (health, differing) = tokio::join!(Health::afresh(&node), differing_defaults(&node));
    Json(blocking::run(move || overview(&health, differing)).await)
}

fn overview(health: &Health, differing_topic_defaults: Vec<String>) -> HealthOverview {
    let nodes = |is_meant: &dyn Fn(NodeId) -> bool| -> Vec<i32> {
        health.image.nodes().keys().filter(|&&node| is_meant(node)).map(|node| node.0).collect()
    };
    let partitions = |state| {
        let listed = health.partitions(state).take(PARTITIONS_LISTED_MAX);
        (listed.map(|(topic, index)| format!("kafka/{topic}/{index}")).collect(), health.partitions(state).count())
    };
    let (nodes_down, nodes_not_ready) = (nodes(&|node| !health.is_alive(node)), nodes(&|node| health.is_unready(node)));
    let nodes_disk_full = nodes(&|node| health.is_disk_full(node));
    let (leaderless_partitions, leaderless_count) = partitions(GroupHealth::Leaderless);
    let (under_replicated_partitions, under_replicated_count) = partitions(GroupHealth::UnderReplicated);
    // A lane that is empty now will be given partitions again.
    let has_impaired_lane = health.image.lanes().keys().any(|&lane| health.of_lane(lane) != GroupHealth::Whole);
    let reasons = [
        ("no_elected_controller", health.of_metadata() == GroupHealth::Leaderless),
        ("nodes_down", !nodes_down.is_empty()),
        ("nodes_not_ready", !nodes_not_ready.is_empty()),
        ("nodes_disk_full", !nodes_disk_full.is_empty()),
        ("leaderless_partitions", leaderless_count > 0),
        ("under_replicated_partitions", under_replicated_count > 0),
        ("under_replicated_metadata", health.of_metadata() == GroupHealth::UnderReplicated),
        ("under_replicated_empty_lanes", has_impaired_lane && leaderless_count + under_replicated_count == 0),
    ];
    let unhealthy_reasons: Vec<_> = reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect();
    HealthOverview {
        is_healthy: unhealthy_reasons.is_empty(),
        unhealthy_reasons,
        controller_id: health.controller().unwrap_or(NodeId::NONE).0,
        cluster_version: health.image.cluster_version(),
        all_nodes: nodes(&|_| true),
        nodes_down,
        nodes_not_ready,
        nodes_disk_full,
        leaderless_partitions,
        leaderless_count,
        under_replicated_partitions,
        under_replicated_count,
        differing_topic_defaults,
    }
}
