//! What producers and consumers see of a cluster: directions to the leader, too few replicas, and reading from followers.

use anabranch_client::Client;
use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::produce_response::PartitionProduceResponse;
use anabranch_protocol::messages::*;
use anabranch_protocol::{ErrorCode, NodeId, Offset, ProducerId};
use bytes::Bytes;
use tokio::time::timeout;

use crate::harness::{Connection, PATIENCE, eventually};
use crate::metrics::scrape_of;
use crate::records::{BY_NAME, batch, fetch, produce, sole, values};
use crate::test_cluster::TestCluster;

/// Node `id` is in the rack `rack-id`. It has the topic `t`, all of whose replicas are in sync.
async fn racked(settings: &[(&str, &str)], configs: &[(&str, &str)]) -> (TestCluster, usize, usize) {
    let mut cluster = TestCluster::plan(3, settings);
    for (id, node) in cluster.nodes.iter_mut().enumerate() {
        node.config = node.config.clone().set("broker.rack", format!("rack-{id}"));
    }
    cluster.start_all().await;
    cluster.make_topic("t", 1, configs).await;
    for id in 0..3 {
        await_in_sync(&mut cluster.connect(id).await, 3).await;
    }
    let leader = cluster.leader("t", 0).await;
    (cluster, leader, (leader + 1) % 3)
}

async fn await_in_sync(connection: &mut Connection, count: usize) {
    eventually("so many are in sync", async || connection.partitions("t").await[0].isr_nodes.len() == count).await;
}

async fn fetch_in(connection: &mut Connection, rack: usize, offset: i64) -> PartitionData {
    sole(connection.ask_at(BY_NAME, FetchRequest { rack_id: format!("rack-{rack}"), ..fetch("t", offset) }).await)
}

fn idempotent(sequence: i32) -> Bytes {
    let mut edited = Batch::parse(batch(b"x")).unwrap().edit();
    edited.set_producer(ProducerId(7), 0, sequence);
    edited.freeze().into_bytes()
}

fn outcome(response: PartitionProduceResponse) -> (ErrorCode, i64) {
    (response.error_code, response.base_offset.0)
}

#[tokio::test]
async fn a_follower_points_a_producer_at_the_leader_and_hangs_up_on_one_that_wants_no_answer() {
    let (cluster, leader, follower) = racked(&[], &[]).await;
    let mut connection = cluster.connect(follower).await;
    let mut response = connection.ask_at(BY_NAME, produce("t", batch(b"x"))).await;
    let refused = response.responses.remove(0).partition_responses.remove(0);
    assert_eq!((refused.error_code, refused.base_offset), (ErrorCode::NOT_LEADER_OR_FOLLOWER, Offset::NONE));
    assert_eq!(refused.current_leader.leader_id, NodeId(leader as i32));
    assert_eq!(refused.current_leader.leader_epoch, connection.partitions("t").await[0].leader_epoch);
    let ports: Vec<_> = response.node_endpoints.iter().map(|endpoint| endpoint.port).collect();
    assert_eq!(ports, [i32::from(cluster.broker(leader).kafka_addr().port())]);

    connection.send_unanswered(BY_NAME, ProduceRequest { acks: 0, ..produce("t", batch(b"x")) }).await;
    assert_eq!(connection.read_frame().await, None);
}

#[tokio::test]
async fn too_few_replicas_refuse_a_write_and_nothing_overtakes_it() {
    let (mut cluster, leader, follower) = racked(&[], &[("min.insync.replicas", "3")]).await;
    let mut connection = cluster.connect(leader).await;
    assert_eq!(outcome(connection.append("t", batch(b"three")).await), (ErrorCode::NONE, 0));

    cluster.stop(follower).await;
    let unnoticed = connection.append("t", batch(b"two")).await.error_code;
    let is_stored = unnoticed == ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND;
    assert!(is_stored || unnoticed == ErrorCode::NOT_ENOUGH_REPLICAS, "{unnoticed}");
    assert_eq!(outcome(connection.append("t", idempotent(0)).await), (ErrorCode::NOT_ENOUGH_REPLICAS, -1));
    let mut response = connection.ask_at(BY_NAME, ProduceRequest { acks: 1, ..produce("t", batch(b"one")) }).await;
    let next = 1 + i64::from(is_stored);
    assert_eq!(outcome(response.responses.remove(0).partition_responses.remove(0)), (ErrorCode::NONE, next));

    cluster.start_all().await;
    await_in_sync(&mut connection, 3).await;
    assert_eq!(outcome(connection.append("t", idempotent(1)).await), (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, -1));
    assert_eq!(outcome(connection.append("t", idempotent(0)).await), (ErrorCode::NONE, next + 1));
}

#[tokio::test]
async fn a_full_follower_has_the_leader_refuse_records_until_it_is_gone() {
    let (mut cluster, leader, follower) = racked(&[], &[]).await;
    cluster.stop(follower).await;
    let config = &mut cluster.nodes[follower].config;
    *config = config.clone().set("storage.min.free.bytes", "9000000000000000000");
    cluster.start_all().await;
    let mut connection = cluster.connect(leader).await;
    let mut answers = async |code| connection.append("t", batch(b"x")).await.error_code == code;
    eventually("the leader refuses", async || answers(ErrorCode::KAFKA_STORAGE_ERROR).await).await;
    cluster.stop(follower).await;
    eventually("the leader takes records again", async || answers(ErrorCode::NONE).await).await;
}

#[tokio::test]
async fn a_consumer_is_sent_to_the_follower_in_its_rack_for_as_long_as_that_is_in_sync() {
    let (mut cluster, leader, follower) = racked(&[], &[]).await;
    cluster.write("t", b"first").await;
    let (mut far, mut near) = (cluster.connect(leader).await, cluster.connect(follower).await);
    let directions = fetch_in(&mut far, follower, 0).await;
    assert_eq!((directions.preferred_read_replica, values(directions)), (NodeId(follower as i32), vec![]));
    for rack in [leader, 9] {
        let answer = fetch_in(&mut far, rack, 0).await;
        assert_eq!((answer.preferred_read_replica, values(answer)), (NodeId::NONE, vec![b"first".to_vec()]));
    }
    assert_eq!(fetch_in(&mut far, follower, 2).await.error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(fetch_in(&mut near, follower, 2).await.error_code, ErrorCode::OFFSET_NOT_AVAILABLE);
    assert_eq!(sole(near.ask_at(10, fetch("t", 0)).await).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    // A fetch that is ahead of the follower waits for it.
    near.send(BY_NAME, FetchRequest { min_bytes: 1, max_wait_ms: PATIENCE.as_millis() as i32, ..fetch("t", 2) }).await;
    cluster.write("t", b"second").await;
    cluster.write("t", b"third").await;
    assert_eq!(values(sole(near.receive::<FetchRequest>().await)), [b"third"]);

    cluster.stop(follower).await;
    await_in_sync(&mut far, 2).await;
    assert_eq!(values(fetch_in(&mut far, follower, 2).await), [b"third"]);
}

#[tokio::test]
async fn the_native_consumer_reads_in_its_rack_and_from_the_leader_once_that_replica_is_gone() {
    let (mut cluster, leader, follower) = racked(&[], &[]).await;
    let client = Client::connect(&cluster.broker(leader).kafka_addr().to_string()).await.unwrap();
    let consumer = client.consumer().rack(format!("rack-{follower}")).subscribe(["t"]).build().unwrap();
    let mut chunks = consumer.chunks();
    let mut read = async || {
        let chunk = timeout(PATIENCE, chunks.next()).await.unwrap().unwrap().unwrap();
        (&chunk).into_iter().map(|record| record.value().unwrap().to_vec()).collect::<Vec<_>>()
    };
    let has_served = async |broker| {
        let text = scrape_of(broker).await;
        text.lines().any(|line| line.starts_with("anabranch_topic_fetched_bytes") && !line.ends_with(" 0"))
    };
    cluster.write("t", b"near").await;
    assert_eq!(read().await, [b"near"]);
    assert_eq!([has_served(cluster.broker(leader)).await, has_served(cluster.broker(follower)).await], [false, true]);
    cluster.stop(follower).await;
    cluster.write("t", b"far").await;
    assert_eq!(read().await, [b"far"]);
}

#[tokio::test]
async fn no_consumer_is_sent_to_a_follower_if_the_selector_is_the_leader() {
    let (cluster, leader, follower) = racked(&[("replica.selector.class", "leader")], &[]).await;
    cluster.write("t", b"x").await;
    assert_eq!(values(fetch_in(&mut cluster.connect(leader).await, follower, 0).await), [b"x"]);
}

#[tokio::test]
async fn a_waiting_fetch_fails_as_soon_as_its_leader_loses_the_majority() {
    let (mut cluster, leader, follower) = racked(&[], &[]).await;
    let mut connection = cluster.connect(leader).await;
    connection.send(BY_NAME, FetchRequest { min_bytes: 1, max_wait_ms: i32::MAX, ..fetch("t", 0) }).await;
    cluster.stop(follower).await;
    cluster.stop((follower + 1) % 3).await;
    assert_eq!(sole(connection.receive::<FetchRequest>().await).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
}

#[tokio::test]
async fn the_audit_log_has_the_events_of_every_node() {
    const LOG: &str = "_redpanda.audit_log";
    let cluster = TestCluster::start_with(3, &[("audit_enabled", "true")]).await;
    for id in 0..3 {
        cluster.connect(id).await.make_topic(&format!("made-by-{id}"), &[]).await;
    }
    eventually("each creation is in the log", async || {
        let events = cluster.connect(cluster.leader(LOG, 0).await).await.read_all(LOG).await.concat();
        (0..3).all(|id| String::from_utf8_lossy(&events).contains(&format!("made-by-{id}")))
    })
    .await;
}
