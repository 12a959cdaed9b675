//! What the cluster moves by itself: as it grows and shrinks, and when a topic's durability changes.

use std::collections::BTreeMap;

use anabranch_broker::{Broker, Config};
use anabranch_client::TopicPartition;
use anabranch_client::admin::{CommittedOffset, ConfigChange, ConfigResource};
use anabranch_protocol::messages::InitProducerIdRequest;
use anabranch_protocol::{ErrorCode, Offset};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cluster::refusal;
use crate::harness::{PATIENCE, eventually, first_some};
use crate::shadow_rig::http;
use crate::test_cluster::TestCluster;

/// How many of the partitions of `topic` each node has.
async fn shares(cluster: &TestCluster, topic: &str) -> Vec<usize> {
    let replicas = cluster.replicas(topic).await.concat();
    (0..cluster.nodes.len() as i32).map(|id| replicas.iter().filter(|&&replica| replica == id).count()).collect()
}

/// A stall costs both lanes of a move their leaders, so each step gets the whole patience.
async fn await_shares(cluster: &TestCluster, topic: &str, wanted: &[usize]) {
    let mut last = Vec::<usize>::new();
    while last != wanted {
        let changed = async || Some(shares(cluster, topic).await).filter(|now| *now != last);
        last = first_some(&format!("the shares of {topic} go on from {last:?}"), changed).await;
    }
}

async fn call(cluster: &TestCluster, on: usize, method: &str, path: String) -> (u16, Value) {
    http(cluster.broker(on).admin_addr(), method, &format!("/v1/brokers/{path}"), json!({})).await
}

async fn decommission(cluster: &TestCluster, on: usize, id: usize) {
    assert_eq!(call(cluster, on, "PUT", format!("{id}/decommission")).await.0, 200);
    let finished = (200, json!({"finished": true, "replicas_left": 0}));
    eventually("the node is gone", async || call(cluster, on, "GET", format!("{id}/decommission")).await == finished)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_node_with_topics_groups_and_transactions_grows_into_three() {
    let few = [("offsets.topic.num.partitions", "3"), ("transaction.state.log.num.partitions", "3")];
    let (mut cluster, directory) = (TestCluster::plan(1, &few), tempfile::tempdir().unwrap());
    let lone = few.iter().fold(Config::temporary().unwrap(), |config, (key, value)| config.set(*key, value));
    cluster.nodes[0].broker = Some(Broker::start(lone.data_dir(directory.path())).await.unwrap());
    cluster.make_topic("orders", 6, &[]).await;
    cluster.make_topic_on("chosen", &[0], &[]).await;
    let mut connection = cluster.connect(0).await;
    let mut transactor = connection.transactor("t").await;
    connection.write_in(&mut transactor, "orders", "committed").await;
    connection.end(&mut transactor, true).await;
    let committed = BTreeMap::from([(TopicPartition::new("orders", 0), CommittedOffset::from(Offset(1)))]);
    cluster.moves_admin().await.alter_group_offsets("readers", committed.clone()).await.unwrap();
    cluster.stop(0).await;

    cluster.nodes[0].config = cluster.nodes[0].config.clone().data_dir(directory.path());
    cluster.start_all().await;
    cluster.add().await;
    cluster.add().await;
    let admin = cluster.moves_admin().await;
    await_shares(&cluster, "orders", &[2, 2, 2]).await;
    eventually("the new nodes have their shares", async || {
        shares(&cluster, "__consumer_offsets").await == [3, 3, 3]
            && shares(&cluster, "__transaction_state").await == [3, 3, 3]
            && shares(&cluster, "orders").await == [2, 2, 2]
            && admin.list_reassignments().await.unwrap().is_empty()
    })
    .await;
    assert_eq!(cluster.replicas("chosen").await, [[0]]);
    assert_eq!(cluster.read("orders", 0).await[0], b"committed");

    cluster.await_health().await;
    cluster.stop(0).await;
    let admin = cluster.moves_admin().await;
    assert_eq!(admin.group_offsets("readers").await.unwrap(), committed);
    let init = InitProducerIdRequest {
        transactional_id: Some("t".into()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    let successor = first_some("the coordinator has loaded", async || {
        let coordinator = cluster.leader("__transaction_state", usize::from(b't') % 3).await;
        let response = cluster.connect(coordinator).await.ask(init.clone()).await;
        (response.error_code == ErrorCode::NONE).then_some(response.producer_id)
    })
    .await;
    assert_eq!(successor, transactor.id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_node_gets_its_share_once_that_is_allowed_and_no_more_moves() {
    let mut cluster = TestCluster::start_with(3, &[("auto.partition.rebalance.enable", "false")]).await;
    cluster.make_topic("orders", 12, &[]).await;
    let before = cluster.replicas("orders").await;
    cluster.add().await;
    // Once the controller has done this chore, it has passed over the other.
    cluster.make_topic_on("cached", &[3], &[]).await;
    let (lanes, admin) = (cluster.lanes_on(3).await, cluster.moves_admin().await);
    admin.alter_configs(ConfigResource::Topic("cached"), &[ConfigChange::set("write.caching", "true")]).await.unwrap();
    eventually("the topic has a new lane", async || cluster.lanes_on(3).await != lanes).await;
    assert_eq!(cluster.replicas("orders").await, before);

    let allow = ConfigChange::set("auto.partition.rebalance.enable", "true");
    admin.alter_configs(ConfigResource::Cluster, &[allow]).await.unwrap();
    await_shares(&cluster, "orders", &[9, 9, 9, 9]).await;
    let after = cluster.replicas("orders").await;
    assert_eq!(after.iter().zip(before).filter(|(after, before)| *after != before).count(), 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_changes_lanes_with_its_durability() {
    let cluster = TestCluster::start(1).await;
    cluster.make_topic("orders", 1, &[]).await;
    let (written, admin) = (cluster.fill("orders").await, cluster.moves_admin().await);
    let synced = cluster.lanes_on(0).await;
    let by_default = ConfigChange::set("write.caching.default", "true");
    admin.alter_configs(ConfigResource::Cluster, &[by_default]).await.unwrap();
    eventually("there is a lane for cached writes", async || cluster.lanes_on(0).await != synced).await;
    cluster.await_move("orders", &[0]).await;
    admin.alter_configs(ConfigResource::Topic("orders"), &[ConfigChange::set("write.caching", "false")]).await.unwrap();
    eventually("that lane is gone again", async || cluster.lanes_on(0).await == synced).await;
    assert_eq!(cluster.read("orders", 0).await, written);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_controller_and_a_dead_node_are_decommissioned_and_stay_out() {
    let mut cluster = TestCluster::start(5).await;
    cluster.make_topic("orders", 5, &[]).await;
    let written = cluster.fill("orders").await;
    let controller = cluster.controller(1).await;
    let [dead, other] = [1, 2].map(|step| (controller + step) % 5);

    decommission(&cluster, other, controller).await;
    timeout(PATIENCE, cluster.broker(controller).decommissioned()).await.unwrap();
    cluster.stop(controller).await;
    cluster.stop(dead).await;
    decommission(&cluster, other, dead).await;
    let expected: Vec<_> = (0..5).map(|id| if id == controller || id == dead { 0 } else { 5 }).collect();
    eventually("the others have it all", async || shares(&cluster, "orders").await == expected).await;
    assert_eq!(cluster.read("orders", 0).await, written);

    for id in [controller, dead] {
        let message = refusal(cluster.nodes[id].config.clone()).await;
        assert_eq!(message, format!("node {id} was decommissioned, and its data directory cannot join again"));
    }
    let (status, body) = call(&cluster, other, "PUT", format!("{other}/decommission")).await;
    assert!(status == 400 && body["message"].as_str().unwrap().contains("replication factor of 3"), "{body}");
    assert_eq!(call(&cluster, other, "PUT", format!("{dead}/recommission")).await.0, 400);
    assert_eq!(call(&cluster, other, "PUT", "9/decommission".into()).await.0, 404);

    cluster.nodes[dead].config = cluster.config(dead, &cluster.nodes[dead].rpc_addr);
    cluster.nodes[dead].start().await;
    eventually("an empty node may take the id", async || shares(&cluster, "orders").await[dead] > 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decommission_that_cannot_finish_can_be_called_off() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[2], &[]).await;
    cluster.write("orders", b"kept").await;
    cluster.stop(2).await;
    assert_eq!(call(&cluster, 0, "PUT", "2/decommission".into()).await.0, 200);
    eventually("the lane has a successor", async || cluster.replicas("orders").await[0].len() == 2).await;
    let progress = async || call(&cluster, 1, "GET", "2/decommission".into()).await;
    let stuck = (200, json!({"finished": false, "replicas_left": 1}));
    eventually("another node says what is left", async || progress().await == stuck).await;

    assert_eq!(call(&cluster, 0, "PUT", "2/recommission".into()).await.0, 200);
    eventually("that node knows that it is off", async || progress().await.0 == 400).await;
    cluster.start_all().await;
    cluster.await_move("orders", &[2]).await;
    assert_eq!(cluster.read("orders", 0).await, [b"kept"]);
}
