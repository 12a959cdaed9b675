//! Operating a cluster: balance, clean stops, maintenance and health.

use anabranch_protocol::messages::ElectLeadersRequest;
use anabranch_protocol::messages::elect_leaders_request::TopicPartitions;
use anabranch_protocol::{ErrorCode, NodeId};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::admin::send_to;
use crate::harness::{comes_true, eventually};
use crate::test_cluster::TestCluster;

const BRISK: (&str, &str) = ("leader.imbalance.check.interval.seconds", "1");
const UNBALANCED: (&str, &str) = ("auto.leader.rebalance.enable", "false");

impl TestCluster {
    pub(crate) async fn admin(&self, id: usize, request: &str) -> Value {
        let (status, body) = send_to(self.broker(id).admin_addr(), "", request).await;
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

    pub(crate) async fn metric(&self, id: usize, name: &str) -> u64 {
        let (mut stream, mut text) = (TcpStream::connect(self.broker(id).admin_addr()).await.unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        text.lines().find_map(|line| line.strip_prefix(&format!("anabranch_{name} "))).unwrap().parse().unwrap()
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
        eventually("each node leads its own", async || cluster.leaders("orders").await == [0, 1, 2]).await;
        let heir = (id + 1) % 3;
        let won = cluster.metric(heir, "elections_won_total").await;
        cluster.stop(id).await;
        eventually("the heir leads", async || cluster.leaders("orders").await[id] == heir as i32).await;
        assert!(cluster.metric(heir, "elections_won_total").await > won);
        cluster.write("orders", &[id as u8]).await;
        cluster.start_all().await;
    }
    assert_eq!(cluster.read("orders", 0).await.concat(), [0, 1, 2]);
    eventually("the last node's lane is handed back", async || cluster.leaders("orders").await == [0, 1, 2]).await;
    eventually("that is counted", async || cluster.metric(0, "leader_handovers_total").await > 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_in_maintenance_leads_only_what_no_other_can_also_after_a_restart() {
    let mut cluster = TestCluster::start_with(3, &[BRISK]).await;
    cluster.make_topic("orders", 3, &[]).await;
    let id = cluster.health(0).await["controller_id"].as_u64().unwrap() as usize;
    let (other, route) = ((id + 1) % 3, format!("/v1/brokers/{id}"));
    cluster.admin(other, &format!("PUT {route}/maintenance")).await;
    let drained = json!({"draining": true, "finished": true, "partitions": 0, "eligible": 0, "failed": 0});
    for _ in 0..2 {
        let status = async || cluster.admin(other, &format!("GET {route}")).await["maintenance_status"].clone();
        eventually("it is drained", async || status().await == drained).await;
        cluster.await_health().await;
        assert_ne!(cluster.health(other).await["controller_id"], id);
        assert_eq!(cluster.elect(0, "orders", id as i32).await.0, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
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
    assert_eq!(cluster.elect(0, "orders", 2).await.0, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
    cluster.start_all().await;
    cluster.await_health().await;
    assert_eq!(cluster.elect(0, "orders", 2).await, (ErrorCode::NONE, String::new()));
    assert_eq!(cluster.partitions("orders").await[2].leader_id, NodeId(2));
    assert_eq!(cluster.elect(0, "orders", 2).await.0, ErrorCode::ELECTION_NOT_NEEDED);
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
    let brokers = cluster.admin(1, "GET /v1/brokers").await;
    for (id, broker) in brokers.as_array().unwrap().iter().enumerate() {
        assert_eq!((&broker["node_id"], &broker["is_alive"]), (&json!(id), &json!(true)));
        assert_eq!(broker["version"], env!("CARGO_PKG_VERSION"));
        assert!(broker["disk_space"][0]["total"].as_u64().unwrap() > 0);
    }
    assert_ne!(brokers[0]["disk_space"][0]["path"], brokers[2]["disk_space"][0]["path"]);

    cluster.wipe(2).await;
    let health = cluster.health(0).await;
    assert_eq!((&health["is_healthy"], &health["nodes_down"]), (&json!(false), &json!([2])));
    let reasons = json!(["nodes_down", "under_replicated_partitions", "under_replicated_metadata"]);
    eventually("it says why", async || cluster.health(1).await["unhealthy_reasons"] == reasons).await;
    assert_eq!(cluster.health(1).await["under_replicated_partitions"], json!(["kafka/orders/0", "kafka/orders/1"]));
    eventually("the metrics show it", async || cluster.metric(1, "cluster_nodes_up").await == 2).await;
    assert_eq!(cluster.metric(1, "cluster_under_replicated_partitions").await, 2);

    cluster.start_all().await;
    cluster.await_health().await;
    // Only with the wiped node's vote can anything be written now.
    cluster.stop(0).await;
    cluster.make_topic("later", 1, &[]).await;
    cluster.write("orders", b"kept").await;
}
