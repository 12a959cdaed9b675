//! What producers and consumers see of a cluster: directions to the leader, too few replicas, and reading from followers.

use anabranch_client::Client;
use anabranch_protocol::messages::*;
use anabranch_protocol::{ApiKey, ErrorCode, NodeId, Offset, ProducerId};
use tokio::time::timeout;

use crate::connections::is_answered;
use crate::harness::{Connection, PATIENCE, eventually, first_some};
use crate::metrics::scrape_of;
use crate::operations::BRISK;
use crate::records::{BY_NAME, batch, fetch, produce, sole, values};
use crate::shadow_rig;
use crate::test_cluster::{FROM_LEADER, TestCluster};

/// Node `id` is in the rack `rack-id`. It has the topic `t`, all of whose replicas are in sync.
///
/// Also gives the node that leads it, or soon does again, and another.
async fn racked(settings: &[(&str, &str)], configs: &[(&str, &str)]) -> (TestCluster, usize, usize) {
    let mut cluster = TestCluster::plan(3, &[settings, &[BRISK]].concat());
    for (id, node) in cluster.nodes.iter_mut().enumerate() {
        node.config = node.config.clone().set("broker.rack", format!("rack-{id}"));
    }
    cluster.start_all().await;
    cluster.make_topic("t", 1, configs).await;
    cluster.await_health().await;
    let leader = cluster.replicas("t").await[0][0] as usize;
    eventually("the first replica leads", async || cluster.leader("t", 0).await == leader).await;
    (cluster, leader, (leader + 1) % 3)
}

/// Fetches from `offset` as a consumer in `rack`, until it is sent to `replica` and given these records.
async fn await_answer(connection: &mut Connection, rack: usize, offset: i64, replica: NodeId, records: &[&str]) {
    let request = FetchRequest { rack_id: format!("rack-{rack}"), ..fetch("t", offset) };
    eventually(&format!("rack {rack} is sent to {replica} and given {records:?}"), async || {
        let answer = sole(connection.ask_at(BY_NAME, request.clone()).await);
        (answer.error_code, answer.preferred_read_replica) == (ErrorCode::NONE, replica)
            && values(answer).iter().map(Vec::as_slice).eq(records.iter().map(|it| it.as_bytes()))
    })
    .await;
}

async fn await_refusal(connection: &mut Connection, version: i16, request: &FetchRequest, code: ErrorCode) {
    let is_refused = async || sole(connection.ask_at(version, request.clone()).await).error_code == code;
    eventually(&format!("a fetch gets {code}"), is_refused).await;
}

async fn fetched_bytes(cluster: &TestCluster, id: usize) -> u64 {
    let text = scrape_of(cluster.broker(id)).await;
    let series = text.lines().filter(|line| line.starts_with("anabranch_topic_fetched_bytes"));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// The first answer to `request` that is none of `passing`.
async fn outcome(connection: &mut Connection, request: ProduceRequest, passing: &[ErrorCode]) -> (ErrorCode, i64) {
    first_some("a write is answered", async || {
        let response = connection.ask_at(BY_NAME, request.clone()).await;
        let answer = &response.responses[0].partition_responses[0];
        (!passing.contains(&answer.error_code)).then_some((answer.error_code, answer.base_offset.0))
    })
    .await
}

#[tokio::test]
async fn a_follower_points_a_producer_at_the_leader_and_hangs_up_on_one_that_wants_no_answer() {
    let (cluster, leader, follower) = racked(&[], &[]).await;
    let mut connection = cluster.connect(follower).await;
    let response = first_some("it names the leader and its epoch", async || {
        let response = connection.ask_at(BY_NAME, produce("t", batch(b"x"))).await;
        let named = &response.responses[0].partition_responses[0].current_leader;
        let epoch = connection.partitions("t").await[0].leader_epoch;
        (named.leader_id == NodeId(leader as i32) && named.leader_epoch == epoch).then_some(response)
    })
    .await;
    let refused = &response.responses[0].partition_responses[0];
    assert_eq!((refused.error_code, refused.base_offset), (ErrorCode::NOT_LEADER_OR_FOLLOWER, Offset::NONE));
    let ports: Vec<_> = response.node_endpoints.iter().map(|endpoint| endpoint.port).collect();
    assert_eq!(ports, [i32::from(cluster.broker(leader).kafka_addr().port())]);

    // If it has been elected meanwhile, it takes the write and the next request, until it has given the lane back.
    eventually("it hangs up", async || {
        connection.send_unanswered(BY_NAME, ProduceRequest { acks: 0, ..produce("t", batch(b"x")) }).await;
        !is_answered(&mut connection, ApiKey::API_VERSIONS).await
    })
    .await;
}

#[tokio::test]
async fn too_few_replicas_refuse_a_write_and_nothing_overtakes_it() {
    const UNLED: ErrorCode = ErrorCode::NOT_LEADER_OR_FOLLOWER;
    const TOO_FEW: ErrorCode = ErrorCode::NOT_ENOUGH_REPLICAS;
    const STORED: ErrorCode = ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND;
    let (mut cluster, leader, follower) = racked(&[], &[("min.insync.replicas", "3")]).await;
    cluster.write("t", b"three").await;

    cluster.stop(follower).await;
    let mut connection = cluster.connect(leader).await;
    let numbered = |sequence| produce("t", shadow_rig::numbered(ProducerId(7), sequence, "x"));
    assert_eq!(outcome(&mut connection, produce("t", batch(b"two")), &[UNLED, STORED]).await, (TOO_FEW, -1));
    assert_eq!(outcome(&mut connection, numbered(0), &[UNLED]).await, (TOO_FEW, -1));
    let alone = ProduceRequest { acks: 1, ..produce("t", batch(b"one")) };
    let (code, last) = outcome(&mut connection, alone, &[UNLED]).await;
    assert_eq!(code, ErrorCode::NONE);

    cluster.start_all().await;
    let passing = [UNLED, TOO_FEW, STORED];
    assert_eq!(outcome(&mut connection, numbered(1), &passing).await, (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, -1));
    assert_eq!(outcome(&mut connection, numbered(0), &passing).await, (ErrorCode::NONE, last + 1));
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
    eventually("the health names it", async || cluster.health(leader).await["nodes_disk_full"][0] == follower).await;
    cluster.stop(follower).await;
    eventually("the leader takes records again", async || answers(ErrorCode::NONE).await).await;
}

#[tokio::test]
async fn a_consumer_is_sent_to_the_follower_in_its_rack_for_as_long_as_that_is_in_sync() {
    let (mut cluster, leader, follower) = racked(&[], &[]).await;
    cluster.write("t", b"first").await;
    let (mut far, mut near) = (cluster.connect(leader).await, cluster.connect(follower).await);
    await_answer(&mut far, follower, 0, NodeId(follower as i32), &[]).await;
    for rack in [leader, 9] {
        await_answer(&mut far, rack, 0, NodeId::NONE, &["first"]).await;
    }
    let ahead = FetchRequest { rack_id: format!("rack-{follower}"), ..fetch("t", 2) };
    await_refusal(&mut far, BY_NAME, &ahead, ErrorCode::OFFSET_OUT_OF_RANGE).await;
    await_refusal(&mut near, BY_NAME, &ahead, ErrorCode::OFFSET_NOT_AVAILABLE).await;
    await_refusal(&mut near, FROM_LEADER, &fetch("t", 0), ErrorCode::NOT_LEADER_OR_FOLLOWER).await;

    // A fetch that is ahead of the follower waits for it.
    near.send(BY_NAME, FetchRequest { min_bytes: 1, max_wait_ms: PATIENCE.as_millis() as i32, ..fetch("t", 2) }).await;
    cluster.write("t", b"second").await;
    cluster.write("t", b"third").await;
    let awaited = sole(near.receive::<FetchRequest>().await);
    // An election ends the wait too.
    assert!(awaited.error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER || values(awaited) == [b"third"]);

    cluster.stop(follower).await;
    await_answer(&mut far, follower, 2, NodeId::NONE, &["third"]).await;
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
    // While the follower is out of sync for a moment, the leader serves.
    eventually("only the follower serves a record", async || {
        let before = fetched_bytes(&cluster, leader).await;
        cluster.write("t", b"near").await;
        assert_eq!(read().await, [b"near"]);
        fetched_bytes(&cluster, leader).await == before && fetched_bytes(&cluster, follower).await > 0
    })
    .await;
    cluster.stop(follower).await;
    cluster.write("t", b"far").await;
    assert_eq!(read().await, [b"far"]);
}

#[tokio::test]
async fn no_consumer_is_sent_to_a_follower_if_the_selector_is_the_leader() {
    let (cluster, leader, follower) = racked(&[("replica.selector.class", "leader")], &[]).await;
    cluster.write("t", b"x").await;
    await_answer(&mut cluster.connect(leader).await, follower, 0, NodeId::NONE, &["x"]).await;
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
        let events = cluster.read(LOG, 0).await.concat();
        (0..3).all(|id| String::from_utf8_lossy(&events).contains(&format!("made-by-{id}")))
    })
    .await;
}
