//! Founding, joining and failing over, and the mistakes that must harm nothing.

use std::time::{Duration, Instant};

use anabranch_broker::{Broker, Config};
use anabranch_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use anabranch_protocol::messages::{CreateTopicsRequest, DescribeClusterRequest};
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::harness::{Connection, PATIENCE, TestBroker, eventually, undisturbed};
use crate::moves::ids;
use crate::records::{BY_NAME, batch, fetch, produce, sole};
use crate::test_cluster::{TestCluster, free_address};

pub(crate) async fn refusal(config: Config) -> String {
    timeout(PATIENCE, Broker::start(config)).await.unwrap().unwrap_err().to_string()
}

const RETRIES_MAX: usize = 2;

/// A stalled machine makes a change time out, which leaves open whether it was made. Then this asks again.
pub(crate) async fn create(connection: &mut Connection, topic: CreatableTopic) -> (ErrorCode, String) {
    let mut answer = create_once(connection, topic.clone()).await;
    for _ in 0..RETRIES_MAX {
        if answer.0 != ErrorCode::REQUEST_TIMED_OUT {
            break;
        }
        answer = match create_once(connection, topic.clone()).await {
            (ErrorCode::TOPIC_ALREADY_EXISTS, _) => (ErrorCode::NONE, String::new()),
            other => other,
        };
    }
    answer
}

async fn create_once(connection: &mut Connection, topic: CreatableTopic) -> (ErrorCode, String) {
    let mut response = connection.ask(CreateTopicsRequest { topics: vec![topic], ..Default::default() }).await;
    let result = response.topics.remove(0);
    (result.error_code, result.error_message.unwrap_or_default())
}

pub(crate) fn topic(name: &str, replication_factor: i16) -> CreatableTopic {
    CreatableTopic { name: name.into(), num_partitions: 1, replication_factor, ..Default::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_seeds_found_one_cluster_whose_topics_have_three_copies_and_even_leaders_and_span_the_racks() {
    let mut cluster = TestCluster::plan(3, &[]);
    for (node, rack) in cluster.nodes.iter_mut().zip(["a", "a", "b"]) {
        node.config = node.config.clone().set("broker.rack", rack);
    }
    cluster.start_all().await;
    cluster.make_topic("orders", 6, &[]).await;
    let first = cluster.connect(0).await.ask(DescribeClusterRequest::default()).await;
    for id in 0..3 {
        let mut connection = cluster.connect(id).await;
        eventually("the node knows every broker and leader", async || {
            let described = connection.ask(DescribeClusterRequest::default()).await;
            assert_eq!(described.cluster_id, first.cluster_id);
            let partitions = connection.partitions("orders").await;
            described.brokers.len() == 3 && partitions.iter().filter(|it| it.isr_nodes == it.replica_nodes).count() == 6
        })
        .await;
        let lists: Vec<_> = connection.partitions("orders").await.iter().map(|it| ids(&it.replica_nodes)).collect();
        assert_eq!(lists, [[0, 2, 1], [2, 1, 0], [1, 2, 0]].repeat(2));
    }
    // A node that seems down after a stall is passed over.
    undisturbed("pairs span the racks too", async || {
        cluster.await_health().await;
        let pairs = CreatableTopic { num_partitions: 3, ..topic("pairs", 2) };
        assert_eq!(create(&mut cluster.connect_any().await, pairs).await.0, ErrorCode::NONE);
        let lists = cluster.replicas("pairs").await;
        if lists == [[0, 2], [2, 1], [1, 2]] {
            return Some(());
        }
        println!("the pairs are {lists:?}");
        cluster.delete_topic("pairs").await;
        None
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_acknowledged_outlasts_each_leader_and_a_restart_of_all() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic("orders", 1, &[]).await;
    let mut epoch = LeaderEpoch::NONE.0;
    for round in 0..3_u8 {
        cluster.write("orders", &[round]).await;
        let present = cluster.epoch("orders").await;
        assert!(std::mem::replace(&mut epoch, present) < present);
        cluster.stop(cluster.leader("orders", 0).await).await;
        assert_eq!(cluster.read("orders", 0).await.concat(), Vec::from_iter(0..=round));
        cluster.start_all().await;
    }
    for id in 0..3 {
        cluster.stop(id).await;
    }
    cluster.start_all().await;
    assert_eq!(cluster.read("orders", 0).await.concat(), [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_without_a_majority_acknowledges_nothing_and_soon_serves_nothing() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic("orders", 1, &[]).await;
    cluster.write("orders", b"kept").await;
    let leader = cluster.leader("orders", 0).await;
    for id in (0..3).filter(|&id| id != leader) {
        cluster.stop(id).await;
    }
    let mut connection = cluster.connect(leader).await;
    let response = connection.ask_at(BY_NAME, produce("orders", batch(b"unknown"))).await;
    assert_ne!(response.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
    eventually("it no longer serves", async || {
        sole(connection.ask_at(BY_NAME, fetch("orders", 0)).await).error_code == ErrorCode::NOT_LEADER_OR_FOLLOWER
    })
    .await;

    // It may have the longest log, so it must be able to lead again.
    cluster.nodes[(leader + 1) % 3].start().await;
    assert_eq!(cluster.read("orders", 0).await[0], b"kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_made_on_every_node_at_once_each_happen_once_and_show_everywhere() {
    let cluster = TestCluster::start(3).await;
    let create_all = async |id| {
        let (mut connection, mut made, mut unknown) = (cluster.connect(id).await, 0, 0);
        for number in 0..10 {
            assert_eq!(create(&mut connection, topic(&format!("own-{id}-{number}"), -1)).await.0, ErrorCode::NONE);
            match create_once(&mut connection, topic(&format!("shared-{number}"), -1)).await.0 {
                ErrorCode::NONE => made += 1,
                ErrorCode::REQUEST_TIMED_OUT => unknown += 1,
                code => assert_eq!(code, ErrorCode::TOPIC_ALREADY_EXISTS),
            }
        }
        (made, unknown)
    };
    let (made, unknown) = join_all((0..3).map(create_all)).await.iter().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    assert!((made..=made + unknown).contains(&10), "{made} were made, and {unknown} timed out");
    for id in 0..3 {
        let (mut connection, last) = (cluster.connect(id).await, format!("own-{}-9", (id + 1) % 3));
        eventually("another node's topic shows", async || connection.partitions(&last).await.len() == 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_joins_and_takes_the_replicas_that_it_is_assigned() {
    let mut cluster = TestCluster::start(3).await;
    let (code, message) = create(&mut cluster.connect_any().await, topic("wide", 4)).await;
    assert_eq!(code, ErrorCode::INVALID_REPLICATION_FACTOR);
    assert_eq!(message, "a replication factor of 4 needs as many brokers, and there are 3");

    let added = cluster.add().await;
    let assignments = vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: vec![NodeId(3), NodeId(1)] }];
    let assigned = CreatableTopic { num_partitions: -1, assignments, ..topic("assigned", -1) };
    assert_eq!(create(&mut cluster.connect(added).await, assigned).await.0, ErrorCode::NONE);
    cluster.write("assigned", b"there").await;
    assert_eq!(ids(&cluster.partitions("assigned").await[0].replica_nodes), [3, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_seed_joins_again_and_becomes_a_voter() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic("orders", 1, &[]).await;
    cluster.write("orders", b"first").await;
    cluster.wipe(0).await;
    cluster.start_all().await;
    cluster.stop(1).await;
    cluster.write("orders", b"later").await;
    cluster.make_topic("other", 1, &[]).await;
    assert_eq!(cluster.read("orders", 0).await[0], b"first");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_node_with_the_same_id_is_turned_away_even_while_the_first_is_down() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic("orders", 1, &[]).await;
    let expected = format!("the node id 2 belongs to the node at {}", cluster.nodes[2].rpc_addr);
    assert_eq!(refusal(cluster.config(2, &free_address())).await, expected);
    cluster.stop(2).await;
    assert_eq!(refusal(cluster.config(2, &free_address())).await, expected);
    cluster.start_all().await;
    cluster.write("orders", b"unharmed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn founders_that_disagree_found_nothing_and_are_told_why() {
    let cluster = TestCluster::plan(3, &[]);
    let [first, second, _] = &cluster.nodes[..] else { unreachable!() };
    let fewer_seeds = second.config.clone().set("seeds", format!("{},{}", first.rpc_addr, second.rpc_addr));
    let message = tokio::select! { it = refusal(first.config.clone()) => it, it = refusal(fewer_seeds) => it };
    assert!(message.starts_with("this node's seeds are "), "{message}");

    let cluster = TestCluster::plan(2, &[]);
    let twin = cluster.config(0, &cluster.nodes[1].rpc_addr);
    let message = tokio::select! { it = refusal(cluster.nodes[0].config.clone()) => it, it = refusal(twin) => it };
    assert!(message.ends_with("has the node id 0 too"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_directory_is_refused_and_a_clusters_directory_needs_its_port() {
    let mut cluster = TestCluster::start(3).await;
    let TestBroker { broker, config } = TestBroker::start().await;
    broker.shutdown().await.unwrap();
    cluster.stop(0).await;
    let seeds = Vec::from_iter(cluster.nodes.iter().map(|node| node.rpc_addr.clone())).join(",");
    let message = refusal(config.clone().set("rpc.addr", &cluster.nodes[0].rpc_addr).set("seeds", seeds)).await;
    assert!(message.starts_with("the data directory is of the cluster "), "{message}");
    Broker::start(config).await.unwrap();

    let directory = tempfile::tempdir().unwrap();
    cluster.nodes[0].config = cluster.nodes[0].config.clone().data_dir(directory.path());
    cluster.start_all().await;
    cluster.stop(0).await;
    let message = refusal(Config::temporary().unwrap().data_dir(directory.path())).await;
    assert!(message.ends_with("it has replicas on other nodes, so this node needs --rpc-addr"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_wants_logins_opens_no_unguarded_port_beyond_loopback_unless_told_to() {
    let config = Config::temporary().unwrap().set("listeners", "SASL_PLAINTEXT://127.0.0.1:0");
    let message = refusal(config.clone().set("rpc.addr", "0.0.0.0:0")).await;
    assert!(message.starts_with("clients must log in, but whoever reaches the RPC port"), "{message}");
    Broker::start(config.set("rpc.addr", "127.0.0.1:0")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_ready_without_a_lanes_majority_only_once_that_has_lasted() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("pair", &[0, 1], &[]).await;
    cluster.write("pair", b"record").await;
    cluster.stop(1).await;
    cluster.stop(0).await;
    let launched = Instant::now();
    cluster.nodes[0].start().await;
    assert!(launched.elapsed() >= Duration::from_secs(10), "a peer that only stalls would have made it ready");
}
