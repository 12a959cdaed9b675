//! The ways in which taking a cluster back to its fork goes wrong.

use anabranch_client::TopicPartition;
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use anabranch_protocol::messages::*;
use anabranch_protocol::{Compression, ErrorCode, Offset};
use serde_json::{Value, json};

use crate::harness::eventually;
use crate::records::{BY_NAME, fetch, sole};
use crate::shadow_rig::{FOR_EVER, Pair, admin, plain, says, setting, topic};
use crate::shadow_traps::{copy_directory, restore};

const EAGER_CLEANER: [(&str, &str); 1] = [("log.cleaner.backoff.ms", "20")];
const COMPACTED: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "50"), ("delete.retention.ms", "50")];

fn first_partition(report: &Value) -> &Value {
    &topic(report, "t")["partitions"][0]
}

#[tokio::test]
async fn the_fork_point_is_the_offset_and_the_epoch_that_were_stored_at_the_failover() {
    let pair = Pair::sharing(&[], &[]).await.restart_source(copy_directory).await;
    pair.mend();
    pair.source.connect().await.write("t", &["lost here"]).await;
    pair.copied("t", 3).await;
    pair.fail_over().await;
    // The old cluster loses its last record, and gives that offset to another under a later epoch.
    let pair = pair.restart_source(restore).await.restart_source(|_, _| ()).await;
    pair.source.connect().await.write("t", &["in its place"]).await;

    let report = pair.fail_back().await;
    let partition = first_partition(&report);
    assert_eq!((&partition["fork_offset"], &partition["copied_anew"]), (&json!(3), &json!(true)));
    let mut old = pair.source.connect().await;
    assert_eq!(old.stranded(0).await, ["in its place@2"]);
    assert_eq!(old.committed("t").await, ["a", "b", "lost here"]);
}

#[tokio::test]
async fn markers_written_at_the_failover_take_offsets_that_the_old_source_used_for_other_records() {
    let pair = Pair::sharing(&[], &[]).await;
    let mut old = pair.source.connect().await;
    let mut open = old.transactor("open").await;
    old.write_in(&mut open, "t", "aborted on both sides").await;
    pair.copied("t", 3).await;
    pair.fail_over().await;
    old.write("t", &["late"]).await;
    old.end(&mut open, false).await;
    let seen = old.batches("t", 3).await[0].leader_epoch();
    pair.shadow.connect().await.write("t", &["new"]).await;

    assert_eq!(first_partition(&pair.fail_back().await)["copied_anew"], false);
    assert_eq!(old.stranded(0).await, ["late@3"]);
    assert_eq!(old.committed("t").await, ["a", "b", "new"]);
    let marker = old.batches("t", 3).await.remove(0);
    assert!(marker.is_control() && marker.leader_epoch() > seen);
    // A consumer that had read past the fork is told where to go back to.
    let mut resumed = fetch("t", 4);
    resumed.topics[0].partitions[0].last_fetched_epoch = seen;
    assert_eq!(sole(old.ask_at(BY_NAME, resumed).await).diverging_epoch.end_offset, Offset(3));
}

#[tokio::test]
async fn a_transaction_aborted_at_the_failover_but_committed_on_the_old_source_is_rescued_from_below_the_fork() {
    let pair = Pair::sharing(&[], &[]).await;
    let mut old = pair.source.connect().await;
    let (mut kept, mut dropped) = (old.transactor("kept").await, old.transactor("dropped").await);
    old.write_in(&mut kept, "t", "earlier").await;
    old.end(&mut kept, true).await;
    old.write_in(&mut kept, "t", "below").await;
    old.write_in(&mut dropped, "t", "aborted below").await;
    old.write("t", &["between"]).await;
    pair.copied("t", 7).await;
    pair.fail_over().await;
    old.write_in(&mut kept, "t", "above").await;
    old.write_in(&mut dropped, "t", "aborted above").await;
    old.end(&mut kept, true).await;
    old.end(&mut dropped, false).await;
    // The list of aborted transactions is then in a checkpoint, from which the cut must take it.
    let pair = pair.restart_source(|_, _| ()).await;

    assert_eq!(first_partition(&pair.fail_back().await)["stranded_records"], 2);
    let pair = pair.restart_source(|_, _| ()).await;
    pair.are_equal().await;
    let mut old = pair.source.connect().await;
    assert_eq!(old.stranded(0).await, ["below@4", "above@7"]);
    assert_eq!(old.committed("t").await, ["a", "b", "earlier", "between"]);
}

#[tokio::test]
async fn a_partition_that_either_side_has_trimmed_past_the_fork_is_copied_anew() {
    for (is_old_trimmed, values, stranded) in
        [(true, &["a", "b", "new", "newer"][..], &["later@3"][..]), (false, &["newer"], &["late@2", "later@3"])]
    {
        let pair = Pair::sharing(&[], &[]).await;
        pair.fail_over().await;
        let (mut old, mut new) = (pair.source.connect().await, pair.shadow.connect().await);
        old.write("t", &["late", "later"]).await;
        new.write("t", &["new"]).await;
        new.write("t", &["newer"]).await;
        let trimmed = admin(if is_old_trimmed { &pair.source } else { &pair.shadow }).await;
        trimmed.delete_records(&TopicPartition::new("t", 0), Offset(3)).await.unwrap();

        assert_eq!(first_partition(&pair.fail_back().await)["copied_anew"], true);
        let pair = pair.restart_source(|_, _| ()).await;
        let old = &pair.source;
        assert_eq!(old.connect().await.committed("t").await, values);
        assert_eq!(old.connect().await.stranded(0).await, stranded);
    }
}

#[tokio::test]
async fn a_partition_that_the_old_source_has_compacted_past_the_fork_is_copied_anew() {
    let pair = Pair::sharing(&EAGER_CLEANER, &COMPACTED).await;
    pair.fail_over().await;
    let mut old = pair.source.connect().await;
    old.write("t", &["a"]).await;
    eventually("the first value is compacted away", async || old.committed("t").await == ["b", "a"]).await;

    assert_eq!(first_partition(&pair.fail_back().await)["copied_anew"], true);
    assert_eq!(old.committed("t").await, ["a", "b"]);
    assert_eq!(old.stranded(0).await, ["a@2"]);
}

#[tokio::test]
async fn a_partition_whose_new_source_has_forgotten_a_tombstone_since_the_fork_is_copied_anew() {
    let pair = Pair::sharing(&EAGER_CLEANER, &COMPACTED).await;
    pair.fail_over().await;
    let (mut new, mut tombstone) = (pair.shadow.connect().await, BatchBuilder::new());
    tombstone.push(1000, Some(b"a"), None, &[]);
    new.append("t", tombstone.finish(Compression::None, None).unwrap().freeze().into_bytes()).await;
    new.write("t", &["c"]).await;
    eventually("the tombstone is forgotten", async || new.committed("t").await == ["b", "c"]).await;

    assert_eq!(first_partition(&pair.fail_back().await)["copied_anew"], true);
    assert_eq!(pair.source.connect().await.committed("t").await, ["b", "c"]);
}

#[tokio::test]
async fn the_old_sources_groups_are_clamped_to_the_fork() {
    let pair = Pair::sharing(&[], &[]).await;
    pair.fail_over().await;
    pair.source.connect().await.write("t", &["late", "later"]).await;
    pair.shadow.connect().await.write("t", &["new", "newer", "newest"]).await;
    let (old, partition) = (admin(&pair.source).await, TopicPartition::new("t", 0));
    for (group, offset) in [("ahead", 4), ("behind", 1)] {
        old.alter_group_offsets(group, [(partition.clone(), Offset(offset))]).await.unwrap();
    }

    pair.fail_back().await;
    for (group, offset) in [("ahead", 2), ("behind", 1)] {
        assert_eq!(old.group_offsets(group).await.unwrap()[&partition].offset, Offset(offset));
    }
}

#[tokio::test]
async fn the_old_coordinators_late_markers_are_fenced() {
    let pair = Pair::sharing(&[], &[]).await;
    let mut old = pair.source.connect().await;
    let mut late = old.transactor("late").await;
    let added = AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: "late".into(),
        v3_and_below_producer_id: late.id,
        v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: "t".into(), partitions: vec![0] }],
        ..Default::default()
    };
    let added = old.ask_at(3, added).await;
    assert_eq!(added.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code, ErrorCode::NONE);
    pair.fail_over().await;
    // Only now, or it might fail over too, and its failback would wait for the transaction.
    old.make_topic("other", &[]).await;
    old.write_in(&mut late, "other", "x").await;
    pair.fail_back().await;

    old.end(&mut late, true).await;
    // The next transaction begins only once the coordinator has done with the markers.
    old.write_in(&mut late, "other", "y").await;
    assert_eq!(old.bounds("t").await, Some((0, 2)));
    pair.shadow.connect().await.write("t", &["new"]).await;
    pair.are_equal().await;
}

#[tokio::test]
async fn a_transaction_that_is_still_open_is_waited_for_and_takes_no_more_records() {
    let pair = Pair::sharing(&[], &[]).await;
    pair.fail_over().await;
    let mut old = pair.source.connect().await;
    let mut open = old.transactor("open").await;
    old.write_in(&mut open, "t", "undecided").await;
    pair.fail_back_until("it waits", |topic| says(&topic["reason"], "open since offset 2")).await;
    assert_eq!(old.append("t", plain(&["refused"])).await.error_code, ErrorCode::POLICY_VIOLATION);

    old.end(&mut open, true).await;
    pair.fail_back().await;
    assert_eq!(old.stranded(0).await, ["undecided@2"]);
}

#[tokio::test]
async fn records_that_the_link_was_told_to_pass_over_are_stranded_too() {
    let pair = Pair::start().await;
    let mut old = pair.source.connect().await;
    old.make_topic("t", &[FOR_EVER]).await;
    old.write("t", &["passed over"]).await;
    pair.link_with("", "start_at_latest: {}").await;
    pair.copied("t", 1).await;
    old.write("t", &["copied"]).await;
    pair.copied("t", 2).await;
    pair.fail_over().await;
    assert_eq!(setting(&admin(&pair.shadow).await, "t", "anabranch.fork.start.0").await.unwrap(), "1");

    pair.fail_back().await;
    assert_eq!(old.stranded(0).await, ["passed over@0"]);
    assert_eq!(old.committed("t").await, ["copied"]);
}
