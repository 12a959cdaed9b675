//! Moving partitions between replicas, while they are used and while nodes come and go.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_client::admin::{Admin, AdminError, ConfigChange, ConfigResource};
use anabranch_client::{Client, TopicPartition};
use anabranch_protocol::batch::{Batch, BatchBuilder};
use anabranch_protocol::messages::DeleteRecordsRequest;
use anabranch_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use anabranch_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use anabranch_protocol::{Compression, ErrorCode, NodeId, Offset, ProducerId};
use bytes::Bytes;

use crate::cluster::create;
use crate::harness::{Connection, eventually, first_some};
use crate::records::{BY_NAME, batch, fetch, produce, sole, values};
use crate::shadow_rig::numbered;
use crate::test_cluster::TestCluster;

pub(crate) fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// The client repeats a change that has timed out, and gets `if_repeated` if that was made after all.
fn assert_made(outcome: Result<(), AdminError>, if_repeated: ErrorCode) {
    if let Err(error) = outcome {
        assert_eq!(error.code(), Some(if_repeated), "{error}");
    }
}

impl TestCluster {
    pub(crate) async fn moves_admin(&self) -> Admin {
        let running = self.nodes.iter().filter_map(|node| Some(node.broker.as_ref()?.kafka_addr().to_string()));
        Client::connect(&Vec::from_iter(running).join(",")).await.unwrap().admin()
    }

    /// With one partition, on `replicas`.
    pub(crate) async fn make_topic_on(&self, name: &str, replicas: &[i32], configs: &[(&str, &str)]) {
        let config =
            |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: -1,
            replication_factor: -1,
            assignments: vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: nodes(replicas) }],
            configs: configs.iter().map(config).collect(),
        };
        let (code, message) = create(&mut self.connect_any().await, topic).await;
        assert_eq!(code, ErrorCode::NONE, "{message}");
    }

    /// The topic must exist.
    pub(crate) async fn delete_topic(&self, name: &str) {
        assert_made(self.moves_admin().await.delete_topic(name).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }

    pub(crate) async fn replicas(&self, topic: &str) -> Vec<Vec<i32>> {
        self.partitions(topic).await.iter().map(|partition| ids(&partition.replica_nodes)).collect()
    }

    /// Sends every partition of `topic` to `replicas`, or cancels that.
    pub(crate) async fn reassign(&self, topic: &str, replicas: Option<&[i32]>) {
        let indexes = 0..self.partitions(topic).await.len() as i32;
        let targets: Vec<_> = indexes.map(|index| (TopicPartition::new(topic, index), replicas.map(nodes))).collect();
        let outcome = self.moves_admin().await.reassign_partitions(&targets).await;
        assert_made(outcome, ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    }

    /// Waits until every node that runs has all of `topic` on `replicas`, and nothing moves.
    pub(crate) async fn await_move(&self, topic: &str, replicas: &[i32]) {
        let admin = self.moves_admin().await;
        eventually("nothing moves", async || admin.list_reassignments().await.unwrap().is_empty()).await;
        for id in (0..self.nodes.len()).filter(|&id| self.nodes[id].broker.is_some()) {
            eventually("the node shows the new replicas", async || {
                let partitions = self.connect(id).await.partitions(topic).await;
                !partitions.is_empty()
                    && partitions
                        .iter()
                        .all(|it| ids(&it.replica_nodes) == replicas && it.error_code == ErrorCode::NONE)
            })
            .await;
        }
    }

    pub(crate) async fn move_to(&self, topic: &str, replicas: &[i32]) {
        self.reassign(topic, Some(replicas)).await;
        self.await_move(topic, replicas).await;
    }

    /// At one byte a second, a node takes one shipment and then no more.
    pub(crate) async fn hold_copying(&self, is_held: bool) {
        let change = ConfigChange::set("follower.replication.throttled.rate", if is_held { "1" } else { "1000000000" });
        self.moves_admin().await.alter_configs(ConfigResource::Cluster, &[change]).await.unwrap();
    }

    /// Writes more than a few shipments to partition 0.
    pub(crate) async fn fill(&self, topic: &str) -> Vec<Vec<u8>> {
        let written: Vec<_> = (0..8).map(|byte| vec![byte; 20_000]).collect();
        for value in &written {
            self.write(topic, value).await;
        }
        written
    }

    /// To the leader of partition 0, once it serves.
    async fn connect_leader(&self, topic: &str) -> Connection {
        let mut leader = 0;
        eventually("the leader serves", async || {
            leader = self.leader(topic, 0).await;
            let answer = sole(self.connect(leader).await.ask_at(BY_NAME, fetch(topic, 0)).await);
            answer.error_code != ErrorCode::NOT_LEADER_OR_FOLLOWER
        })
        .await;
        self.connect(leader).await
    }

    /// The lanes that have a directory on a node.
    pub(crate) async fn lanes_on(&self, id: usize) -> BTreeSet<String> {
        let described =
            self.connect(id).await.ask(anabranch_protocol::messages::DescribeLogDirsRequest::default()).await;
        let entries = std::fs::read_dir(format!("{}/lanes", described.results[0].log_dir)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

async fn trim(connection: &mut Connection, topic: &str, before: i64) {
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: Offset(before) }];
    let topics = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
    let response = connection.ask(DeleteRecordsRequest { topics, timeout_ms: 10_000 }).await;
    assert_eq!(response.topics[0].partitions[0].low_watermark, Offset(before));
}

/// The batches of `orders` from offset 3 on.
async fn stored(cluster: &TestCluster) -> Bytes {
    let answer = cluster.fetch("orders", 3).await;
    assert_eq!(answer.error_code, ErrorCode::NONE);
    answer.records.unwrap().into_bytes()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_goes_away_and_back_with_its_offsets_epochs_and_producers() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0], &[]).await;
    let mut connection = cluster.connect_leader("orders").await;
    connection.write("orders", &["a", "b"]).await;
    connection.write("orders", &["c", "d"]).await;
    trim(&mut connection, "orders", 3).await;
    let mut epoch = cluster.epoch("orders").await;
    for (sequence, replicas) in (0..).zip([&[1, 2][..], &[0], &[2, 0, 1], &[1, 2]]) {
        let sent = numbered(ProducerId(7), sequence, "once");
        let offset = cluster.append("orders", sent.clone()).await.base_offset;
        let before = stored(&cluster).await;
        cluster.move_to("orders", replicas).await;

        assert_eq!(cluster.append("orders", sent).await.base_offset, offset, "a retry was stored again");
        assert_eq!(stored(&cluster).await, before);
        assert_eq!(cluster.fetch("orders", 2).await.error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
        let present = cluster.epoch("orders").await;
        assert!(std::mem::replace(&mut epoch, present) < present);
    }
    let refused = cluster.connect(0).await.append("orders", batch(b"late")).await;
    assert_eq!(refused.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    let before = stored(&cluster).await;
    for id in 0..3 {
        cluster.stop(id).await;
    }
    cluster.start_all().await;
    assert_eq!(stored(&cluster).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_repeated_when_a_partition_moves_under_a_producer() {
    let cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0], &[]).await;
    let (is_done, mut sequence) = (AtomicBool::new(false), 0);
    let producing = async {
        while !is_done.load(Ordering::Relaxed) {
            let request = produce("orders", numbered(ProducerId(7), sequence, &sequence.to_string()));
            // A leader that is deposed may have stored it, so even the last is sent until it is acknowledged.
            let answer = first_some("a leader takes the record", async || {
                let mut connection = cluster.connect(cluster.leader("orders", 0).await).await;
                let mut response = connection.ask_at(BY_NAME, request.clone()).await;
                let answer = response.responses.remove(0).partition_responses.remove(0);
                (answer.error_code != ErrorCode::NOT_LEADER_OR_FOLLOWER).then_some(answer)
            })
            .await;
            assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, Offset(sequence.into())));
            sequence += 1;
        }
    };
    let moving = async {
        for replicas in [&[1, 2, 0][..], &[2], &[0], &[1, 2, 0], &[0, 1]] {
            cluster.move_to("orders", replicas).await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(producing, moving);
    let expected: Vec<_> = (0..sequence).map(|number| number.to_string().into_bytes()).collect();
    assert!(sequence > 0);
    assert_eq!(cluster.read("orders", 0).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn transactions_move_with_their_partition_and_their_coordinator() {
    let cluster = TestCluster::start_with(2, &[("transaction.state.log.num.partitions", "1")]).await;
    cluster.make_topic_on("orders", &[0], &[]).await;
    let mut connection = cluster.connect(0).await;
    connection
        .succeed(anabranch_protocol::messages::FindCoordinatorRequest {
            key_type: 1,
            coordinator_keys: vec!["t".into()],
            ..Default::default()
        })
        .await;
    cluster.move_to("__transaction_state", &[0]).await;
    let mut transactor = connection.transactor("t").await;
    connection.write_in(&mut transactor, "orders", "aborted").await;
    connection.end(&mut transactor, false).await;
    connection.write_in(&mut transactor, "orders", "open").await;
    let before = connection.read_committed("orders", 0).await;
    assert_eq!((before.last_stable_offset, before.aborted_transactions.as_ref().unwrap().len()), (Offset(2), 1));

    cluster.move_to("orders", &[1]).await;
    cluster.move_to("__transaction_state", &[1]).await;
    let mut connection = cluster.connect_leader("orders").await;
    let after = connection.read_committed("orders", 0).await;
    assert_eq!(after.last_stable_offset, before.last_stable_offset);
    assert_eq!(after.aborted_transactions, before.aborted_transactions);
    connection.write_in(&mut transactor, "orders", "more").await;
    connection.end(&mut transactor, true).await;
    eventually("the commit shows", async || {
        connection.read_committed("orders", 0).await.last_stable_offset == Offset(5)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_can_be_redirected_cancelled_and_overtaken_by_a_trim_or_a_deletion() {
    let cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0], &[]).await;
    let (written, admin) = (cluster.fill("orders").await, cluster.moves_admin().await);
    cluster.hold_copying(true).await;
    for target in [1, 2] {
        cluster.reassign("orders", Some(&[target])).await;
        let moving = first_some("the move is listed", async || {
            let listed = admin.list_reassignments().await.unwrap().remove(&TopicPartition::new("orders", 0));
            listed.filter(|moving| ids(&moving.adding) == [target])
        })
        .await;
        assert_eq!([ids(&moving.replicas), ids(&moving.removing)], [vec![target, 0], vec![0]]);
        eventually("both replicas show", async || cluster.replicas("orders").await == [[target, 0]]).await;
    }
    cluster.reassign("orders", None).await;
    cluster.await_move("orders", &[0]).await;
    assert_eq!(cluster.read("orders", 0).await, written);

    cluster.reassign("orders", Some(&[1])).await;
    trim(&mut cluster.connect(0).await, "orders", 5).await;
    cluster.hold_copying(false).await;
    cluster.await_move("orders", &[1]).await;
    assert_eq!(cluster.read("orders", 5).await, written[5..]);

    cluster.hold_copying(true).await;
    cluster.reassign("orders", Some(&[2])).await;
    cluster.delete_topic("orders").await;
    eventually("the move is dropped", async || admin.list_reassignments().await.unwrap().is_empty()).await;
    for id in 0..3 {
        eventually("the empty lanes are deleted", async || cluster.lanes_on(id).await.is_empty()).await;
    }
    cluster.make_topic_on("orders", &[0], &[]).await;
    assert!(!cluster.lanes_on(0).await.contains("0"), "a lane's id was used again");
    assert!(cluster.read("orders", 0).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_goes_on_after_each_node_has_been_restarted() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0, 1, 2], &[]).await;
    let mut written = cluster.fill("orders").await;
    written.extend(cluster.fill("orders").await);
    cluster.hold_copying(true).await;
    cluster.reassign("orders", Some(&[1])).await;
    cluster.stop(1).await;
    cluster.hold_copying(false).await;
    cluster.start_all().await;
    for id in [0, 2, 1] {
        cluster.stop(id).await;
        cluster.start_all().await;
    }
    cluster.await_move("orders", &[1]).await;
    assert_eq!(cluster.read("orders", 0).await, written);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_sent_to_a_node_that_then_comes_back_empty_still_gets_there() {
    let mut cluster = TestCluster::start(3).await;
    cluster.make_topic_on("orders", &[0], &[]).await;
    cluster.write("orders", b"moved").await;
    cluster.wipe(2).await;
    // The one founder of the lane for these is the directory that is gone.
    cluster.reassign("orders", Some(&[2])).await;
    cluster.make_topic_on("fresh", &[2], &[]).await;
    cluster.start_all().await;
    cluster.await_move("orders", &[2]).await;
    assert_eq!(cluster.read("orders", 0).await, [b"moved"]);
    cluster.write("fresh", b"placed").await;
    cluster.await_health().await;
}

fn keyed(key: &str, value: Option<&[u8]>) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(1000, Some(key.as_bytes()), value, &[]);
    builder.finish(Compression::None, None).unwrap().freeze().into_bytes()
}

fn keys(batches: &[Batch]) -> Vec<String> {
    let keys_of = |batch: &Batch| {
        let records = batch.decompress(usize::MAX).unwrap();
        Vec::from_iter(records.iter().map(|it| String::from_utf8(it.unwrap().key.unwrap().to_vec()).unwrap()))
    };
    batches.iter().flat_map(keys_of).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_deleted_during_a_move_stays_deleted() {
    let cluster = TestCluster::start_with(2, &[("log.cleaner.backoff.ms", "20")]).await;
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    cluster.make_topic_on("prices", &[0], &eager).await;
    let mut connection = cluster.connect_leader("prices").await;
    for key in ["gone", "a", "a", "b", "c", "d"] {
        connection.append("prices", keyed(key, Some(&[0; 20_000]))).await;
    }
    let mut shows = async |expected: &[&str]| keys(&connection.batches("prices", 0).await) == expected;
    eventually("it is compacted", async || shows(&["gone", "a", "b", "c", "d"]).await).await;
    cluster.hold_copying(true).await;
    cluster.reassign("prices", Some(&[1])).await;
    let mut writer = cluster.connect(0).await;
    writer.append("prices", keyed("gone", None)).await;
    writer.append("prices", keyed("e", Some(b"last"))).await;
    cluster.hold_copying(false).await;
    cluster.await_move("prices", &[1]).await;

    let mut connection = cluster.connect_leader("prices").await;
    eventually("the new replica forgets the key", async || {
        keys(&connection.batches("prices", 0).await) == ["a", "b", "c", "d", "e"]
    })
    .await;
    assert_eq!(values(sole(connection.ask_at(BY_NAME, fetch("prices", 7)).await)), [b"last"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_partitions_move_together() {
    let cluster = TestCluster::start(3).await;
    cluster.make_topic("wide", 1000, &[]).await;
    cluster.write("wide", b"kept").await;
    cluster.move_to("wide", &[2, 1]).await;
    assert_eq!(cluster.read("wide", 0).await, [b"kept"]);
    for id in [2, 1] {
        assert!(
            cluster.metric(id, "replication_throttled_received_bytes_total").await > 0,
            "node {id} was not throttled"
        );
    }
}
