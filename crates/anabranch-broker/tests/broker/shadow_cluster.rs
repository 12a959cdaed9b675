//! A shadow link into a cluster of three, while nodes come and go and partitions move.

use anabranch_client::TopicPartition;
use anabranch_protocol::{ErrorCode, Offset};
use serde_json::{Value, json};

use crate::harness::{TestBroker, eventually};
use crate::records::{BY_NAME, batch, produce};
use crate::shadow_rig::{FOR_EVER, LINK, admin, await_status, create_link, http, link_file, topic};
use crate::test_cluster::TestCluster;

const PARTITIONS: i32 = 6;

async fn linked() -> (TestCluster, TestCluster) {
    let (source, shadow) = tokio::join!(TestCluster::start(3), TestCluster::start(3));
    source.make_topic("t", PARTITIONS, &[FOR_EVER]).await;
    let servers = Vec::from_iter((0..3).map(|id| source.broker(id).kafka_addr().to_string())).join(",");
    create_link(shadow.broker(1).admin_addr(), link_file(servers, "", "")).await;
    (source, shadow)
}

/// Waits until node `id` says that every partition has caught up, and that the first ends at `end`.
async fn caught_up(shadow: &TestCluster, id: usize, end: usize) {
    let has_all = |status: &Value| {
        let partitions = &topic(status, "t")["partitions"];
        partitions[0]["log_end_offset"] == end && partitions[5].is_object() && status["lag_seconds"] == 0.0
    };
    await_status(shadow.broker(id).admin_addr(), "the copy has caught up", has_all).await;
}

/// Once `action` says that it is done, every leader takes a write at the first attempt.
async fn take_over(shadow: &TestCluster, id: usize, action: &str) {
    let call = || http(shadow.broker(id).admin_addr(), "POST", action, json!({"all": true}));
    eventually("it is done", async || call().await.1["finished"] == true).await;
    for index in 0..PARTITIONS {
        let mut request = produce("t", batch(b"new"));
        request.topic_data[0].partition_data[0].index = index;
        let mut leader = shadow.connect(shadow.leader("t", index as usize).await).await;
        let code = leader.ask_at(BY_NAME, request).await.responses[0].partition_responses[0].error_code;
        assert!(matches!(code, ErrorCode::NONE | ErrorCode::NOT_LEADER_OR_FOLLOWER), "{code}");
    }
}

#[tokio::test]
async fn copying_outlasts_leaders_on_both_sides_and_fails_over_with_a_node_down() {
    let (mut source, mut shadow) = linked().await;
    source.write("t", b"first").await;
    caught_up(&shadow, 0, source.read("t", 0).await.len()).await;
    assert_eq!(shadow.partitions("t").await[0].replica_nodes.len(), 3);

    let stopped = shadow.leader("t", 0).await;
    let witness = (stopped + 1) % 3;
    shadow.stop(stopped).await;
    source.write("t", b"second").await;
    source.stop(source.leader("t", 0).await).await;
    source.write("t", b"third").await;
    let written = source.read("t", 0).await;
    caught_up(&shadow, witness, written.len()).await;

    drop(source);
    take_over(&shadow, witness, &format!("{LINK}/failover")).await;
    shadow.start_all().await;
    shadow.stop(witness).await;
    shadow.write("t", b"last").await;
    let read = shadow.read("t", 0).await;
    assert!(read.starts_with(&written) && read.ends_with(&[b"last".into()]), "{read:?}");
}

#[tokio::test]
async fn a_promotion_fences_every_leader_of_the_source() {
    let (source, shadow) = linked().await;
    await_status(shadow.broker(2).admin_addr(), "the link has the topic", |it| topic(it, "t").is_object()).await;
    source.write("t", b"first").await;
    take_over(&shadow, 2, &format!("{LINK}/promote")).await;
    let (written, read) = (source.read("t", 0).await, shadow.read("t", 0).await);
    assert!(read.starts_with(&written), "{read:?}");
    assert_eq!(source.append("t", batch(b"late")).await.error_code, ErrorCode::POLICY_VIOLATION);
}

#[tokio::test]
async fn a_copy_goes_on_after_a_move_and_a_failover_that_is_interrupted_ends_by_itself() {
    let (source, mut shadow) = tokio::join!(TestBroker::start(), TestCluster::start(3));
    let mut writer = source.connect().await;
    writer.make_topic("t", &[FOR_EVER]).await;
    writer.write("t", &["trimmed", "a"]).await;
    admin(&source).await.delete_records(&TopicPartition::new("t", 0), Offset(1)).await.unwrap();
    let mut open = writer.transactor("open").await;
    writer.write_in(&mut open, "t", "undecided").await;
    let address = shadow.broker(0).admin_addr();
    create_link(address, link_file(source.broker.kafka_addr(), "", "")).await;
    await_status(address, "it is copied", |it| topic(it, "t")["partitions"][0]["log_end_offset"] == 3).await;

    let holder = (shadow.leader("t", 0).await + 1) % 3;
    shadow.move_to("t", &[holder as i32]).await;
    writer.write("t", &["b"]).await;
    await_status(address, "it goes on", |it| topic(it, "t")["partitions"][0]["log_end_offset"] == 4).await;

    // Without the one replica, the failover cannot get past its first step.
    shadow.stop(holder).await;
    let others = [(holder + 1) % 3, (holder + 2) % 3];
    let (address, path) = (shadow.broker(others[0]).admin_addr(), format!("{LINK}/failover"));
    let is_done = async || http(address, "POST", &path, json!({"all": true})).await.1["finished"] == true;
    tokio::select! {
        () = eventually("it is done", is_done) => panic!("a partition without a leader has taken over"),
        _ = await_status(address, "it has begun", |it| topic(it, "t")["state"] == "FAILING_OVER") => {}
    }
    for id in others {
        shadow.stop(id).await;
    }
    shadow.start_all().await;
    let address = shadow.broker(holder).admin_addr();
    let status = await_status(address, "it has ended", |it| topic(it, "t")["state"] == "FAILED_OVER").await;
    let aborted = json!([{"producer_id": open.id.0, "producer_epoch": 0, "first_offset": 2}]);
    let fork = json!({"offset": 4, "source_epoch": 0, "aborted_transactions": aborted});
    assert_eq!(topic(&status, "t")["partitions"][0]["fork"], fork);

    shadow.write("t", b"new").await;
    let mut reader = shadow.connect(holder).await;
    assert!(reader.log("t", 1).await.starts_with(&writer.log("t", 1).await));
    let read = reader.read_committed("t", 1).await;
    assert_eq!((read.log_start_offset, read.last_stable_offset), (Offset(1), read.high_watermark));
    assert_eq!(read.aborted_transactions.unwrap()[0].first_offset, Offset(2));
}
