//! Operating a cluster: balance, clean stops, maintenance and health.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::ElectLeadersRequest;
use anabranch_protocol::messages::elect_leaders_request::TopicPartitions;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::admin::{send_to, send_until_confirmed};
use crate::harness::{comes_true, eventually, first_some, undisturbed};
use crate::metrics::scrape_of;
use crate::test_cluster::TestCluster;

pub(crate) const BRISK: (&str, &str) = ("leader.imbalance.check.interval.seconds", "1");
const UNBALANCED: (&str, &str) = ("auto.leader.rebalance.enable", "false");

impl TestCluster {
    pub(crate) async fn admin(&self, id: usize, request: &str) -> Value {
        let (status, body) = send_until_confirmed(self.broker(id).admin_addr(), request).await;
        assert_eq!(status, 200, "{request}: {body}");
        body
    }

    pub(crate) async fn await_health(&self) {
        for id in (0..self.nodes.len()).filter(|&id| self.nodes[id].broker.is_some()) {
            let is_healthy = comes_true(async || self.health(id).await["is_healthy"] == true).await;
            assert!(is_healthy, "node {id} never finds the cluster healthy: {:#}", self.health(id).await);
        }
    }

    pub(crate) async fn health(&self, id: usize) -> Value {
        self.admin(id, "GET /v1/cluster/health_overview").await
    }

    async fn leaders(&self, topic: &str) -> Vec<i32> {
        self.partitions(topic).await.iter().map(|partition| partition.leader_id.0).collect()
    }

    /// As node `id` sees it, once there is one.
    pub(crate) async fn controller(&self, id: usize) -> usize {
        first_some("there is a controller", async || self.health(id).await["controller_id"].as_u64()).await as usize
    }

    /// The sum of a metric's series.
    pub(crate) async fn metric(&self, id: usize, name: &str) -> u64 {
        let (text, name) = (scrape_of(self.broker(id)).await, format!("anabranch_{name}"));
        let series = text.lines().filter(|line| line.split([' ', '{']).next() == Some(&name));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).reduce(|a, b| a + b).unwrap()
    }

    async fn await_election(&self, index: i32, outcomes: &[ErrorCode]) {
        let is_expected = async || outcomes.contains(&self.elect(0, "orders", index).await.0);
        eventually(&format!("an election gives one of {outcomes:?}"), is_expected).await;
    }

    async fn elect(&self, election_type: i8, topic: &str, index: i32) -> (ErrorCode, String) {
        let topic_partitions = Some(vec![TopicPartitions { topic: topic.into(), partitions: vec![index] }]);
        let request = ElectLeadersRequest { election_type, topic_partitions, ..Default::default() };
        let result = self.connect_any().await.ask(request).await.replica_election_results[0].partition_result.remove(0);
        (result.error_code, result.error_message.unwrap_or_default())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_stop_hands_everything_over_and_leadership_comes_back_with_the_node() {
    let mut cluster = TestCluster::start_with(3, &[BRISK]).await;
    cluster.make_topic("orders", 3, &[]).await;
    for id in 0..3 {
        cluster.await_health().await;
        let won = join_all((0..3).map(|id| cluster.metric(id, "elections_won_total"))).await;
        eventually("each node leads its own", async || cluster.leaders("orders").await == [0, 1, 2]).await;
        cluster.stop(id).await;
        eventually("the heir counts its win", async || {
            let heir = cluster.leader("orders", id).await;
            cluster.metric(heir, "elections_won_total").await > won[heir]
        })
        .await;
        cluster.write("orders", &[id as u8]).await;
        cluster.start_all().await;
    }
    assert_eq!(cluster.read("orders", 0).await.concat(), [0, 1, 2]);
    // After a stall the last node wins its lane in an election, and must go and come again to be handed it.
    undisturbed("a lane is handed back, and that is counted", async || {
        eventually("each node leads its own", async || cluster.leaders("orders").await == [0, 1, 2]).await;
        for id in [0, 1] {
            if cluster.metric(id, "leader_handovers_total").await > 0 {
                return Some(());
            }
        }
        cluster.stop(2).await;
        cluster.start_all().await;
        None
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_in_maintenance_leads_only_what_no_other_can_also_after_a_restart() {
    let mut cluster = TestCluster::start_with(3, &[BRISK]).await;
    cluster.make_topic("orders", 3, &[]).await;
    let id = cluster.controller(0).await;
    let (other, route) = ((id + 1) % 3, format!("/v1/brokers/{id}"));
    cluster.admin(other, &format!("PUT {route}/maintenance")).await;
    let drained = json!({"draining": true, "finished": true, "partitions": 0, "eligible": 0, "failed": 0});
    for _ in 0..2 {
        let status = async || cluster.admin(other, &format!("GET {route}")).await["maintenance_status"].clone();
        eventually("it is drained", async || status().await == drained).await;
        cluster.await_health().await;
        eventually("another is the controller", async || cluster.controller(other).await != id).await;
        cluster.await_election(id as i32, &[ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE]).await;
        cluster.stop(id).await;
        cluster.start_all().await;
    }
    for id in [other, (other + 1) % 3] {
        cluster.admin(id, &format!("PUT /v1/brokers/{id}/maintenance")).await;
    }
    cluster.write("orders", b"someone must lead").await;
    for id in 0..3 {
        cluster.admin(id, &format!("DELETE /v1/brokers/{id}/maintenance")).await;
    }
    eventually("each node leads its own", async || cluster.leaders("orders").await == [0, 1, 2]).await;
    assert_eq!(send_to(cluster.broker(0).admin_addr(), "", "PUT /v1/brokers/9/maintenance").await.0, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preferred_leader_is_elected_on_request_and_an_unclean_one_never() {
    let mut cluster = TestCluster::start_with(3, &[UNBALANCED]).await;
    cluster.make_topic("orders", 3, &[]).await;
    cluster.await_health().await;
    cluster.stop(2).await;
    cluster.await_election(2, &[ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE]).await;
    cluster.start_all().await;
    cluster.await_health().await;
    // It may have won an ordinary election meanwhile.
    cluster.await_election(2, &[ErrorCode::NONE, ErrorCode::ELECTION_NOT_NEEDED]).await;
    eventually("it leads", async || {
        cluster.elect(0, "orders", 2).await.0 == ErrorCode::ELECTION_NOT_NEEDED
            && cluster.leaders("orders").await[2] == 2
    })
    .await;
    assert_eq!(cluster.elect(0, "orders", 3).await.0, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);

    cluster.stop(1).await;
    cluster.stop(2).await;
    let is_refused = async || cluster.elect(1, "orders", 0).await.1.contains("`anabranch cluster recover`");
    eventually("an unclean election is refused", is_refused).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_node_tells_of_all_and_none_is_healthy_from_the_moment_that_one_is_gone() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic("orders", 2, &[]).await;
    cluster.await_health().await;
    let brokers = first_some("all are alive", async || {
        let brokers = cluster.admin(1, "GET /v1/brokers").await;
        (0..3_usize).all(|id| brokers[id]["is_alive"] == true).then_some(brokers)
    })
    .await;
    for (id, broker) in brokers.as_array().unwrap().iter().enumerate() {
        assert_eq!(broker["node_id"], id);
        assert_eq!(broker["version"], env!("CARGO_PKG_VERSION"));
        assert!(broker["disk_space"][0]["total"].as_u64().unwrap() > 0);
    }
    assert_ne!(brokers[0]["disk_space"][0]["path"], brokers[2]["disk_space"][0]["path"]);

    cluster.wipe(2).await;
    let health = cluster.health(0).await;
    let down = health["nodes_down"].as_array().unwrap();
    assert!(health["is_healthy"] == false && down.contains(&json!(2)), "{health:#}");
    let reasons = json!(["nodes_down", "under_replicated_partitions", "under_replicated_metadata"]);
    let expected = json!([reasons, [2], ["kafka/orders/0", "kafka/orders/1"]]);
    eventually("it says why", async || {
        let health = cluster.health(1).await;
        json!([health["unhealthy_reasons"], health["nodes_down"], health["under_replicated_partitions"]]) == expected
    })
    .await;
    for name in ["cluster_nodes_up", "cluster_under_replicated_partitions"] {
        eventually(name, async || cluster.metric(1, name).await == 2).await;
    }

    cluster.start_all().await;
    cluster.await_health().await;
    // Only with the wiped node's vote can anything be written now.
    cluster.stop(0).await;
    cluster.make_topic("later", 1, &[]).await;
    cluster.write("orders", b"kept").await;
}
