//! `cluster recover`, after the loss of a majority.

use std::net::SocketAddr;

use anabranch_broker::Broker;
use anabranch_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use anabranch_protocol::messages::{DescribeLogDirsRequest, InitProducerIdRequest};
use anabranch_protocol::{ErrorCode, NodeId};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::admin::{basic, send_to};
use crate::cluster::{create, refusal, topic};
use crate::harness::{PATIENCE, comes_true, eventually};
use crate::records::{BY_NAME, fetch, sole};
use crate::test_cluster::{TestCluster, free_address};

const ABRUPT: (&str, &str) = ("controlled.shutdown.enable", "false");

pub(crate) fn order(lost: &[i32], dry_run: bool) -> String {
    format!("POST /v1/cluster/recover {}", json!({"lost_nodes": lost, "dry_run": dry_run}))
}

fn loss(topic: &str, node: usize, may_lose_from: i64, is_lost_whole: bool) -> Value {
    json!({
        "topic": topic, "partition": 0, "node_id": node, "may_lose_from_offset": may_lose_from,
        "lost_whole": is_lost_whole,
    })
}

/// Asks until the answer `is_expected`, and gives its body. After a stall a node may seem silent, or nobody may lead.
async fn ask_until(admin: SocketAddr, request: &str, is_expected: impl Fn(u16, &Value) -> bool) -> Value {
    let mut answer = (0, Value::Null);
    let is_answered = comes_true(async || {
        answer = send_to(admin, "", request).await;
        is_expected(answer.0, &answer.1)
    })
    .await;
    assert!(is_answered, "{request}: {answer:?}");
    answer.1
}

/// A recovery that is cut short reports only the rest when it is run again. So with several survivors, check a dry run.
pub(crate) async fn accepted(admin: SocketAddr, request: &str) -> Value {
    ask_until(admin, request, |status, _| status == 200).await
}

/// A stall may hide the cause for once, so `request` must do no harm if it is accepted.
async fn refused(admin: SocketAddr, request: &str, cause: &str) {
    ask_until(admin, request, |status, body| status == 409 && body["message"].to_string().contains(cause)).await;
}

impl TestCluster {
    /// Starts a node that may never become ready, and gives its admin address once that takes connections.
    pub(crate) async fn begin_start(&self, id: usize) -> (SocketAddr, JoinHandle<Broker>) {
        let admin: SocketAddr = free_address().parse().unwrap();
        let config = self.nodes[id].config.clone().set("admin.addr", admin);
        let starting = tokio::spawn(async move { Broker::start(config).await.unwrap() });
        eventually("the admin port is open", async || TcpStream::connect(admin).await.is_ok()).await;
        (admin, starting)
    }

    /// Waits until node `id` has `count` records of `topic`. A replica that is in sync may still lack the last.
    pub(crate) async fn await_records(&self, id: usize, topic: &str, count: i64) {
        eventually("the node has the records", async || {
            sole(self.connect(id).await.ask_at(BY_NAME, fetch(topic, 0)).await).high_watermark.0 == count
        })
        .await;
    }

    async fn producer_id(&self, id: usize) -> i64 {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        self.connect(id).await.succeed(request).await.producer_id.0
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_survivor_that_was_behind_goes_on_alone_and_the_lost_nodes_stay_out() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[1, 2, 0], &[]).await;
    cluster.make_topic_on("single", &[2], &[]).await;
    cluster.write("orders", b"kept").await;
    cluster.write("single", b"lost").await;
    cluster.await_health().await;
    cluster.await_records(0, "orders", 1).await;
    let admin = cluster.broker(0).admin_addr();
    assert_eq!(accepted(admin, &order(&[], false)).await["is_needed"], false);
    refused(admin, &order(&[1], false), "node 1 is alive").await;
    refused(admin, &order(&[1, 2], true), "node 1 is alive").await;
    refused(admin, &order(&[7], false), "the cluster has no node 7").await;

    // The others go on without node 0, and it never learns of that.
    cluster.stop(0).await;
    cluster.write("orders", b"lost").await;
    cluster.make_topic_on("undone", &[1, 2], &[]).await;
    cluster.stop(1).await;
    cluster.nodes[1].start().await;
    let (epoch, producer_id) = (cluster.epoch("orders").await, cluster.producer_id(1).await);
    cluster.stop(1).await;
    cluster.stop(2).await;

    let (admin, starting) = cluster.begin_start(0).await;
    refused(admin, &order(&[1], false), "node 2 does not answer").await;
    let (status, unready) = send_to(admin, "", "GET /v1/cluster/health_overview").await;
    assert!(status == 503 && unready["message"].to_string().contains("anabranch cluster recover"), "{unready}");
    let foreseen = accepted(admin, &order(&[1, 2], true)).await;
    assert!(!starting.is_finished());
    let (status, done) = send_to(admin, "", &order(&[1, 2], false)).await;
    assert_eq!((status, &done["metadata_node_id"], &done["fenced"]), (200, &json!(0), &json!([1, 2])), "{done}");
    assert_eq!(done["partitions"], json!([loss("orders", 0, 1, false), loss("single", 0, 0, true)]));
    assert_eq!(foreseen["partitions"][1], done["partitions"][1]);
    cluster.nodes[0].broker = Some(timeout(PATIENCE, starting).await.unwrap().unwrap());

    assert!(cluster.epoch("orders").await > epoch && cluster.producer_id(0).await > producer_id);
    assert_eq!(cluster.partitions("undone").await, []);
    cluster.make_topic("fresh", 1, &[("write.caching", "true")]).await;
    for name in ["orders", "single", "fresh"] {
        cluster.write(name, b"new").await;
    }
    // No partition is placed on the lost nodes alone.
    let pairs = CreatableTopic { num_partitions: 3, ..topic("pairs", 2) };
    assert_eq!(create(&mut cluster.connect(0).await, pairs).await.0, ErrorCode::NONE);
    for index in 0..3 {
        assert_eq!(cluster.leader("pairs", index).await, 0);
    }
    let assignments = vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: vec![NodeId(1), NodeId(2)] }];
    let doomed = CreatableTopic { num_partitions: -1, assignments, ..topic("doomed", -1) };
    assert_eq!(create(&mut cluster.connect(0).await, doomed).await.0, ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(accepted(admin, &order(&[], false)).await["is_needed"], false);

    // They are refused by the survivor, and from then on even while it is down.
    for _ in 0..2 {
        // In turn, since together they are a majority, and could be ready before a stalled survivor has answered.
        for id in [1, 2] {
            assert!(refusal(cluster.nodes[id].config.clone()).await.contains("gave this data directory up for lost"));
        }
        if cluster.nodes[0].broker.is_some() {
            cluster.stop(0).await;
        }
    }
    for id in [1, 2] {
        cluster.nodes[id].config = cluster.config(id, &cluster.nodes[id].rpc_addr);
    }
    cluster.nodes[0].start().await;
    cluster.start_all().await;
    cluster.await_health().await;
    assert_eq!(cluster.read("single", 0).await, [b"new"]);
    cluster.stop(0).await;
    assert_eq!(cluster.read("orders", 0).await, [&b"kept"[..], b"new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lane_whose_only_disk_was_replaced_starts_empty_and_nothing_else_is_touched() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0, 1, 2], &[]).await;
    cluster.make_topic_on("single", &[2], &[]).await;
    cluster.write("single", b"lost").await;
    let epoch = cluster.epoch("single").await;
    cluster.wipe(2).await;
    cluster.start_all().await;
    let admin = cluster.broker(1).admin_addr();
    let plan = accepted(admin, &order(&[], true)).await;
    assert_eq!((&plan["metadata_node_id"], &plan["partitions"]), (&Value::Null, &json!([loss("single", 2, 0, true)])));
    accepted(admin, &order(&[], false)).await;
    cluster.write("single", b"new").await;
    assert_eq!(cluster.read("single", 0).await, [b"new"]);
    assert!(cluster.epoch("single").await > epoch);
    cluster.await_health().await;
}

/// Four nodes, so that two are no majority of the metadata. The first three have one record of `orders`, in lane 0.
async fn four_nodes() -> TestCluster {
    let cluster = TestCluster::start(4).await;
    cluster.make_topic_on("orders", &[0, 1, 2], &[]).await;
    cluster.write("orders", b"kept").await;
    for id in [0, 2] {
        cluster.await_records(id, "orders", 1).await;
    }
    assert!(cluster.lanes_on(2).await.contains("0"));
    cluster
}

/// Of [`four_nodes`], 1 and 3 are lost and `stopped` comes back. Then `orders` must restart from node 0.
async fn check_restart_of_orders(mut cluster: TestCluster, stopped: usize) {
    let (admin, starting) = cluster.begin_start(stopped).await;
    let plan = accepted(admin, &order(&[1, 3], true)).await;
    let restarted =
        Vec::from_iter(plan["partitions"].as_array().unwrap().iter().map(|it| (&it["topic"], &it["node_id"])));
    assert_eq!(restarted, [(&json!("orders"), &json!(0))], "{plan}");
    accepted(admin, &order(&[1, 3], false)).await;
    cluster.nodes[stopped].broker = Some(timeout(PATIENCE, starting).await.unwrap().unwrap());
    cluster.write("orders", b"new").await;
    assert_eq!(cluster.read("orders", 0).await, [&b"kept"[..], b"new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_has_dropped_a_lane_is_no_vote_for_a_survivor_that_has_not_heard_of_that() {
    let mut cluster = four_nodes().await;
    // This cannot move without node 0, which keeps node 2 in the cluster.
    cluster.make_topic_on("anchor", &[2, 0], &[]).await;
    cluster.write("anchor", b"founded").await;
    cluster.stop(0).await;
    let admin = cluster.broker(2).admin_addr();
    accepted(admin, "PUT /v1/brokers/2/decommission").await;
    eventually("node 2 drops the lane", async || !cluster.lanes_on(2).await.contains("0")).await;
    accepted(admin, "PUT /v1/brokers/2/recommission").await;
    cluster.stop(1).await;
    cluster.stop(3).await;
    check_restart_of_orders(cluster, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_survivor_whose_files_of_a_lane_are_gone_is_no_vote_even_before_it_has_opened_that() {
    let mut cluster = four_nodes().await;
    let described = cluster.connect(2).await.ask(DescribeLogDirsRequest::default()).await;
    for id in [1, 3, 2] {
        cluster.stop(id).await;
    }
    std::fs::remove_dir_all(format!("{}/lanes/0", described.results[0].log_dir)).unwrap();
    check_restart_of_orders(cluster, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recovery_is_refused_until_a_decommissioned_node_has_stopped() {
    let mut cluster = TestCluster::start(3).await;
    cluster.stop(2).await;
    let admin = cluster.broker(0).admin_addr();
    accepted(admin, "PUT /v1/brokers/2/decommission").await;
    ask_until(admin, "GET /v1/brokers/2/decommission", |_, body| body["finished"] == true).await;
    cluster.stop(1).await;
    cluster.stop(0).await;

    // Without a majority, nobody tells node 2 that it is out.
    let ((admin, survivor), (_, removed)) = (cluster.begin_start(0).await, cluster.begin_start(2).await);
    refused(admin, &order(&[1], true), "node 2 was decommissioned and is still running").await;
    removed.abort();
    assert!(removed.await.unwrap_err().is_cancelled());
    let done = accepted(admin, &order(&[1], false)).await;
    assert_eq!((&done["survivors"], &done["fenced"]), (&json!([0]), &json!([1])), "{done}");
    timeout(PATIENCE, survivor).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_survivor_that_is_not_ready_still_wants_a_superusers_login() {
    let secured = [("listeners", "SASL_PLAINTEXT://127.0.0.1:0"), ("bootstrap.user", "root:secret"), ABRUPT];
    let mut cluster = TestCluster::start_with(2, &secured).await;
    cluster.stop(1).await;
    cluster.stop(0).await;
    let ((admin, starting), request) = (cluster.begin_start(0).await, order(&[1], false));
    let is_guarded = async || send_to(admin, "", &request).await.0 == 401;
    eventually("the survivor asks for a login", is_guarded).await;
    assert_eq!(send_to(admin, &basic("root:wrong"), &request).await.0, 401);
    assert_eq!(send_to(admin, &basic("root:secret"), "GET /v1/brokers").await.0, 503);
    let is_open = async || send_to(admin, &basic("root:secret"), &order(&[1], true)).await.0 == 200;
    eventually("the survivor takes the request", is_open).await;
    assert_eq!(send_to(admin, &basic("root:secret"), &request).await.1["metadata_node_id"], 0);
    timeout(PATIENCE, starting).await.unwrap().unwrap();
}
