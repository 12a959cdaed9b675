//! Failback from end to end: round trips, dry runs, what only one side has, and interruptions.

use anabranch_client::TopicPartition;
use anabranch_protocol::messages::InitProducerIdRequest;
use anabranch_protocol::{ErrorCode, Offset};
use serde_json::{Value, json};

use crate::failback_rig::ask_failback;
use crate::harness::eventually;
use crate::records::{BY_NAME, produce};
use crate::shadow_rig::{
    FOR_EVER, LINK, Pair, admin, await_status, create_link, http, link_file, plain, says, topic, until_done,
};
use crate::test_cluster::{TestCluster, free_address};

fn notes(report: &Value, words: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|note| says(note, words))
}

/// The cluster that took over becomes the shadow again.
async fn fail_back_new(pair: &Pair) -> Value {
    let report =
        until_done(async || ask_failback(pair.shadow.broker.admin_addr(), pair.proxy.address, false).await).await;
    pair.are_equal().await;
    report
}

#[tokio::test]
async fn the_round_trip_can_be_made_twice_and_no_fork_is_gone_back_to_again() {
    let pair = Pair::sharing(&[], &[]).await;
    let (mut old, mut new) = (pair.source.connect().await, pair.shadow.connect().await);
    for round in ["1", "2"] {
        pair.fail_over().await;
        old.write("t", &[&format!("late {round}")]).await;
        new.write("t", &[&format!("away {round}")]).await;
        pair.fail_back().await;
        assert_eq!(old.append("t", plain(&["refused"])).await.error_code, ErrorCode::POLICY_VIOLATION);
        pair.promote_old().await;
        assert_eq!(new.append("t", plain(&["refused"])).await.error_code, ErrorCode::POLICY_VIOLATION);
        old.write("t", &[&format!("home {round}")]).await;

        let (code, refusal) = pair.ask_failback(false).await;
        assert!(code == 409 && says(&refusal["message"], "failed back already"), "{refusal}");
        assert_eq!(topic(&fail_back_new(&pair).await, "t")["partitions"][0]["stranded_records"], 0);
    }
    assert_eq!(old.committed("t").await, ["a", "b", "away 1", "home 1", "away 2", "home 2"]);
    assert_eq!(old.stranded(0).await, ["late 1@2", "late 2@4"]);
    assert!(new.partitions("t.stranded").await.is_empty());

    // Neither has seen an id of the other's, and a producer may still move over with the one that it has.
    let here = old.ask(InitProducerIdRequest::default()).await.producer_id;
    let there = new.ask(InitProducerIdRequest::default()).await.producer_id;
    assert!(here.0.abs_diff(there.0) > 100_000, "{here} and {there}");
}

#[tokio::test]
async fn a_dry_run_shows_what_would_move_and_changes_nothing() {
    let pair = Pair::sharing(&[], &[]).await;
    let (code, refusal) = pair.ask_failback(true).await;
    assert!(code == 409 && says(&refusal["message"], "has not taken over"), "{refusal}");
    pair.fail_over().await;
    let mut old = pair.source.connect().await;
    old.write("t", &["late", "later"]).await;

    let (_, report) = pair.ask_failback(true).await;
    let partition = json!({
        "partition": 0, "fork_offset": 2, "prior_end_offset": 4, "stranded_records": 2, "copied_anew": false,
        "open_transaction_count": 0,
    });
    assert_eq!((&report["finished"], &topic(&report, "t")["partitions"]), (&json!(false), &json!([partition])));
    assert_eq!(old.write("t", &["still taken"]).await, 4);
    assert!(old.partitions("t.stranded").await.is_empty());
    assert_eq!(http(pair.source.broker.admin_addr(), "GET", LINK, Value::Null).await.0, 404);
}

#[tokio::test]
async fn topics_that_only_one_side_has_are_named_and_lose_nothing() {
    let pair = Pair::sharing(&[], &[]).await;
    pair.fail_over().await;
    let (mut old, mut new) = (pair.source.connect().await, pair.shadow.connect().await);
    for (side, name) in [(&mut old, "old"), (&mut new, "new")] {
        for topic in [name, "both"] {
            side.make_topic(topic, &[FOR_EVER]).await;
            side.write(topic, &[name]).await;
        }
    }
    admin(&pair.shadow).await.add_partitions("t", 2).await.unwrap();

    let report = pair.fail_back().await;
    for words in ["old stays as it is", "new is only at the source", "both stays as it is"] {
        assert!(notes(&report, words), "{report:#}");
    }
    eventually("the new topic is copied", async || old.bounds("new").await == Some((0, 1))).await;
    eventually("the new partition is made", async || old.partitions("t").await.len() == 2).await;
    for topic in ["old", "both"] {
        assert_eq!(old.write(topic, &["more"]).await, 1);
    }
}

#[tokio::test]
async fn a_partition_that_the_copy_never_had_is_stranded_whole() {
    for new_count in [1, 2] {
        let pair = Pair::sharing(&[], &[]).await;
        pair.fail_over().await;
        admin(&pair.source).await.add_partitions("t", 2).await.unwrap();
        if new_count == 2 {
            admin(&pair.shadow).await.add_partitions("t", 2).await.unwrap();
        }
        let (mut old, mut request) = (pair.source.connect().await, produce("t", plain(&["late"])));
        request.topic_data[0].partition_data[0].index = 1;
        old.ask_at(BY_NAME, request).await;

        assert_eq!(notes(&pair.fail_back().await, "t has more partitions"), new_count == 1);
        assert_eq!((old.stranded(0).await, old.stranded(1).await), (vec![], vec!["late@0".into()]));
        assert_eq!(old.partitions("t").await.len(), new_count);
        pair.promote_old().await;
        assert_eq!(old.write("t", &["home"]).await, 2);
    }
}

/// Enough for a rescue of several steps, and how they read once they are stranded from `first` on.
fn many_values(first: usize) -> (Vec<String>, Vec<String>) {
    let values: Vec<_> = (0..24).map(|n| format!("{n:02}").repeat(30_000)).collect();
    let stranded = values.iter().zip(first..).map(|(value, offset)| format!("{value}@{offset}")).collect();
    (values, stranded)
}

#[tokio::test]
async fn a_restart_at_any_step_resumes_and_strands_each_record_once() {
    let mut pair = Pair::sharing(&[], &[]).await;
    // It leaves this port later, and no other broker may then answer there.
    pair.shadow.config = pair.shadow.config.clone().kafka_addr(free_address());
    pair = pair.restart_shadow().await;
    pair.fail_over().await;
    pair.shadow.connect().await.write("t", &["new"]).await;
    let ((values, stranded), mut old) = (many_values(2), pair.source.connect().await);
    for values in values.chunks(6) {
        old.write("t", &Vec::from_iter(values.iter().map(String::as_str))).await;
    }
    let mut open = old.transactor("open").await;
    old.write_in(&mut open, "t", "aborted").await;
    let place = TopicPartition::new("t", 0);
    admin(&pair.source).await.alter_group_offsets("ahead", [(place.clone(), Offset(20))]).await.unwrap();

    pair.fail_back_until("it is fenced", |topic| says(&topic["reason"], "waiting for the transaction")).await;
    pair = pair.restart_source(|_, _| ()).await;
    pair.shadow.config = pair.shadow.config.clone().kafka_addr("127.0.0.1:0");
    pair = pair.restart_shadow().await;
    // A new producer of the same id aborts it. The other cluster is on another port now, so the cut has to wait.
    pair.source.connect().await.transactor("open").await;
    let mut kept = 0;
    while kept < values.len() as i64 {
        let (mut old, before) = (pair.source.connect().await, kept);
        eventually("more is rescued", async || {
            kept = old.bounds("t.stranded").await.map_or(0, |(_, end)| end);
            kept > before
        })
        .await;
        pair = pair.restart_source(|_, _| ()).await;
    }
    pair.old_until("the cut waits", |topic| topic["state"] == "FAILING_BACK" && says(&topic["reason"], "127.0.0.1"))
        .await;
    assert_eq!(pair.source.connect().await.bounds("t").await, Some((0, 28)));
    pair.mend();
    assert_eq!(admin(&pair.source).await.group_offsets("ahead").await.unwrap()[&place].offset, Offset(20));
    pair = pair.restart_source(|_, _| ()).await;

    pair.fail_back_until("it is cut", |topic| {
        topic["partitions"][0]["log_end_offset"].as_i64().is_some_and(|end| end <= 3)
    })
    .await;
    pair = pair.restart_source(|_, _| ()).await;
    assert_eq!(topic(&pair.fail_back().await, "t")["partitions"][0]["stranded_records"], values.len());
    assert!(pair.source.connect().await.stranded(0).await == stranded);
    pair.mend();
    assert_eq!(admin(&pair.source).await.group_offsets("ahead").await.unwrap()[&place].offset, Offset(2));
}

#[tokio::test]
async fn a_failover_calls_a_failback_off_and_the_other_side_can_then_fail_back() {
    let pair = Pair::sharing(&[], &[]).await;
    pair.fail_over().await;
    let (mut old, mut new) = (pair.source.connect().await, pair.shadow.connect().await);
    new.write("t", &["new"]).await;
    old.write("t", &["late"]).await;
    let mut open = old.transactor("open").await;
    old.write_in(&mut open, "t", "aborted").await;
    let admin = pair.source.broker.admin_addr();
    let call_off = async {
        pair.old_until("it waits", |topic| says(&topic["reason"], "waiting for the transaction")).await;
        assert_eq!(http(admin, "POST", &format!("{LINK}/resume"), json!({"topics": ["t"]})).await.0, 409);
        assert_eq!(http(admin, "POST", &format!("{LINK}/pause"), json!({})).await.0, 200);
        assert!(says(&pair.ask_failback(false).await.1["message"], "the link is paused"));
        assert_eq!(http(admin, "POST", &format!("{LINK}/resume"), json!({})).await.0, 200);
        until_done(async || http(admin, "POST", &format!("{LINK}/failover"), json!({"all": true})).await).await;
    };
    let ((_, answer), ()) = tokio::join!(pair.ask_failback(false), call_off);
    // On a slow machine the call has stopped waiting by then.
    assert!(says(&answer["message"], "called off") || answer["finished"] == false, "{answer}");
    old.write("t", &["home"]).await;
    fail_back_new(&pair).await;
    assert_eq!(new.committed("t").await, ["a", "b", "late", "home"]);
    assert_eq!(new.stranded(0).await, ["new@2"]);
}

#[tokio::test]
async fn a_cluster_fails_back_while_its_leader_goes_and_that_replica_is_cut_when_it_returns() {
    let (mut old, new) = tokio::join!(TestCluster::start(3), TestCluster::start(1));
    old.make_topic("t", 3, &[FOR_EVER]).await;
    old.write("t", b"shared").await;
    let shared = old.read("t", 0).await.len();
    let (new_admin, new_kafka) = (new.broker(0).admin_addr(), new.broker(0).kafka_addr());
    create_link(new_admin, link_file(old.broker(0).kafka_addr(), "", "")).await;
    await_status(new_admin, "it is copied", |status| topic(status, "t")["partitions"][0]["log_end_offset"] == shared)
        .await;
    until_done(async || http(new_admin, "POST", &format!("{LINK}/failover"), json!({"all": true})).await).await;
    new.write("t", b"new").await;
    let (values, stranded) = many_values(shared);
    for value in &values {
        old.write_batch("t", plain(&[value])).await;
    }

    let leader = old.leader("t", 0).await;
    let old_admin = old.broker((leader + 1) % 3).admin_addr();
    let stop_midway = async {
        eventually("the rescue has begun", async || !old.partitions("t.stranded").await.is_empty()).await;
        old.stop(leader).await;
    };
    tokio::join!(ask_failback(old_admin, new_kafka, false), stop_midway);
    until_done(async || ask_failback(old_admin, new_kafka, false).await).await;
    eventually("each record is stranded once", async || {
        let mut connection = old.connect(old.leader("t.stranded", 0).await).await;
        connection.stranded_if_served(0).await.as_ref() == Some(&stranded)
    })
    .await;

    old.start_all().await;
    let wanted = new.read("t", 0).await;
    eventually("all are in sync", async || old.partitions("t").await[0].isr_nodes.len() == 3).await;
    // Whichever leads, the one that was away must then vote, and all serve the same.
    old.stop((leader + 2) % 3).await;
    eventually("it is copied", async || old.read("t", 0).await == wanted).await;
}
