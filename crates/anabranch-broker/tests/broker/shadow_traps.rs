//! The ways in which copying a log byte for byte goes wrong.

use std::path::Path;

use anabranch_client::TopicPartition;
use anabranch_protocol::messages::*;
use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, Offset, ProducerId};
use serde_json::{Value, json};

use crate::harness::{TestBroker, eventually};
use crate::records::{BY_NAME, fetch, sole};
use crate::shadow_rig::{FOR_EVER, Pair, admin, numbered, plain, records, says, setting, topic};

pub(crate) fn copy_directory(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy_directory(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

pub(crate) fn restore(data: &Path, backup: &Path) {
    std::fs::remove_dir_all(data).unwrap();
    std::fs::rename(backup, data).unwrap();
}

/// A linked pair whose topic `t` has one record, which is copied.
async fn linked() -> Pair {
    linked_with(FOR_EVER).await
}

async fn linked_with(kind: (&str, &str)) -> Pair {
    let pair = Pair::start().await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[kind]).await;
    source.write("t", &["a"]).await;
    pair.link().await;
    pair.copied("t", 1).await;
    pair
}

#[tokio::test]
async fn after_a_failover_no_producer_is_taken_for_one_of_the_sources() {
    let pair = Pair::start().await;
    let (mut source, mut shadow) = (pair.source.connect().await, pair.shadow.connect().await);
    source.make_topic("t", &[FOR_EVER]).await;
    pair.link().await;
    // The source has failed over itself once, and draws from the range that the shadow holds a block of.
    let drawn_before = shadow.ask(InitProducerIdRequest::default()).await.producer_id;
    let highest = ProducerId(drawn_before.0 + 1);
    for producer in [ProducerId(0), drawn_before, highest] {
        assert_eq!(source.append("t", numbered(producer, 0, "old")).await.error_code, ErrorCode::NONE);
    }
    pair.copied("t", 3).await;
    pair.act("failover", json!({"all": true})).await;

    let drawn_after = shadow.ask(InitProducerIdRequest::default()).await.producer_id;
    assert!(drawn_after.0 > highest.0 + 1_000_000_000, "{drawn_after}");
    let pair = pair.restart_shadow().await;
    let mut shadow = pair.shadow.connect().await;
    assert_eq!(shadow.append("t", numbered(drawn_before, 0, "new")).await.base_offset, Offset(3));
    assert_eq!(shadow.read_all("t").await.last().unwrap(), b"new");
}

#[tokio::test]
async fn an_open_transaction_holds_nothing_back_and_is_aborted_and_named_at_a_failover() {
    let pair = linked().await;
    let (mut source, mut shadow) = (pair.source.connect().await, pair.shadow.connect().await);
    let mut open = source.transactor("open").await;
    source.write_in(&mut open, "t", "undecided").await;
    source.write("t", &["behind it"]).await;
    pair.copied("t", 3).await;
    assert_eq!(shadow.read_committed("t", 0).await.last_stable_offset, Offset(1));

    pair.cut();
    let transactions = json!([{"producer_id": open.id.0, "producer_epoch": 0, "first_offset": 1}]);
    let tried = pair.act("failover", json!({"topics": ["t"], "dry_run": true})).await;
    assert_eq!((&tried["finished"], &tried["topics"][0]["state"]), (&json!(false), &json!("ACTIVE")));
    assert_eq!(tried["topics"][0]["partitions"][0]["open_transactions"], transactions);
    let done = pair.act("failover", json!({"topics": ["t"]})).await;
    let fork = json!({"offset": 3, "source_epoch": 0, "aborted_transactions": transactions});
    assert_eq!((&done["finished"], &done["topics"][0]["partitions"][0]["fork"]), (&json!(true), &fork));
    assert_eq!(shadow.write("t", &["new"]).await, 4);

    let pair = pair.restart_shadow().await;
    let read = pair.shadow.connect().await.read_committed("t", 0).await;
    let aborted: Vec<_> =
        read.aborted_transactions.unwrap().iter().map(|it| (it.producer_id, it.first_offset)).collect();
    assert_eq!((read.last_stable_offset, aborted), (Offset(5), vec![(open.id, Offset(1))]));
    let described = setting(&admin(&pair.shadow).await, "t", "anabranch.fork.0").await;
    assert_eq!(described.unwrap(), format!("3,0,{}@1", open.id));
}

#[tokio::test]
async fn batches_carry_the_shadows_own_epochs_which_a_failover_raises_above_the_sources() {
    let mut pair = Pair::start().await;
    pair.source.connect().await.make_topic("t", &[FOR_EVER]).await;
    for value in ["a", "b", "c"] {
        pair = pair.restart_source(|_, _| ()).await;
        pair.source.connect().await.write("t", &[value]).await;
    }
    let seen = pair.source.connect().await.batches("t", 0).await[2].leader_epoch();
    assert!(seen >= LeaderEpoch(3));
    pair.mend();
    pair.link().await;
    pair.copied("t", 3).await;
    let mut shadow = pair.shadow.connect().await;
    assert!(shadow.batches("t", 0).await.iter().all(|batch| batch.leader_epoch() == LeaderEpoch(0)));

    let done = pair.act("failover", json!({"all": true})).await;
    assert_eq!(done["topics"][0]["partitions"][0]["fork"]["source_epoch"], seen.0);
    shadow.write("t", &["d", "e"]).await;
    assert!(shadow.batches("t", 3).await[0].leader_epoch() > seen);
    // A consumer that had read further at the source is told where the logs part.
    let mut ahead = fetch("t", 4);
    ahead.topics[0].partitions[0].last_fetched_epoch = seen;
    assert_eq!(sole(shadow.ask_at(BY_NAME, ahead).await).diverging_epoch.end_offset, Offset(3));
}

#[tokio::test]
async fn a_source_that_is_truncated_and_grows_again_faults_the_topic() {
    // With no more restarts, the restored source uses the same epoch again, and only the batch itself tells.
    for (restarts, kind, words) in [
        (0, FOR_EVER, "is not the one that was copied"),
        (0, ("cleanup.policy", "compact"), "is not the one that was copied"),
        (1, FOR_EVER, "now epoch 0 ends at 1"),
    ] {
        let pair = linked_with(kind).await.restart_source(copy_directory).await;
        pair.source.connect().await.write("t", &["lost"]).await;
        pair.mend();
        pair.copied("t", 2).await;
        let mut pair = pair.restart_source(restore).await;
        for _ in 0..restarts {
            pair = pair.restart_source(|_, _| ()).await;
        }
        let mut source = pair.source.connect().await;
        source.append("t", records(2000, &["other"], Compression::None).freeze().into_bytes()).await;
        source.write("t", &["more"]).await;
        pair.mend();
        pair.faulted("t", words).await;
        assert_eq!(pair.shadow.connect().await.read_all("t").await, [&b"a"[..], b"lost"]);

        pair.act("failover", json!({"all": true})).await;
        assert_eq!(pair.shadow.connect().await.write("t", &["new"]).await, 2);
    }
}

#[tokio::test]
async fn a_topic_that_is_made_again_faults_and_another_cluster_is_not_copied() {
    let pair = linked().await;
    let other = TestBroker::start().await;
    let mut stranger = other.connect().await;
    for name in ["t", "other"] {
        stranger.make_topic(name, &[FOR_EVER]).await;
        stranger.write(name, &["x", "y", "z"]).await;
    }
    pair.proxy.point_at(Some(other.broker.kafka_addr()));
    let is_refused = |task: &Value| says(&task["reason"], "the cluster that answers is");
    let status = pair.until("both refuse", |it| is_refused(&it["tasks"][0]) && is_refused(&it["tasks"][1])).await;
    assert_eq!(status["topics"].as_array().unwrap().len(), 1);

    let mut source = pair.source.connect().await;
    let request = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
    assert_eq!(source.ask_at(5, request).await.responses[0].error_code, ErrorCode::NONE);
    source.make_topic("t", &[FOR_EVER]).await;
    for value in ["a", "y"] {
        source.write("t", &[value]).await;
    }
    pair.mend();
    pair.faulted("t", "deleted and made again").await;
    assert_eq!(pair.shadow.connect().await.read_all("t").await, [b"a"]);
}

#[tokio::test]
async fn gaps_of_compaction_and_empty_batches_are_copied_as_they_are() {
    let pair = Pair::start_with(&[("log.cleaner.backoff.ms", "10")], &[("log.cleaner.enable", "false")]).await;
    let mut source = pair.source.connect().await;
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    source.make_topic("t", &compacted).await;
    source.write("t", &["a", "b"]).await;
    source.append("t", numbered(ProducerId(7), 0, "a")).await;
    source.write("t", &["c", "a", "d"]).await;
    source.write("t", &["b"]).await;
    source.write("t", &["a", "b", "d"]).await;
    eventually("compaction", async || {
        let log = source.log("t", 0).await;
        Vec::from_iter(log.iter().map(|it| (it.base_offset().0, it.record_count()))) == [(2, 0), (3, 1), (7, 3)]
    })
    .await;
    pair.link_with("fetch_max_bytes: 1", "").await;
    pair.copied("t", 10).await;
    let pair = pair.restart_shadow().await;
    source.write("t", &["e"]).await;
    pair.copied("t", 11).await;
    assert_eq!(pair.shadow.connect().await.log("t", 0).await, source.log("t", 0).await);
}

#[tokio::test]
async fn a_copy_may_start_inside_a_batch_and_follows_trims_but_not_past_its_end() {
    let pair = Pair::start().await;
    let (mut source, mut shadow) = (pair.source.connect().await, pair.shadow.connect().await);
    let (source_admin, partition) = (admin(&pair.source).await, TopicPartition::new("t", 0));
    source.make_topic("t", &[FOR_EVER]).await;
    source.write("t", &["a", "b"]).await;
    source.append("t", records(1000, &["c", "d", "e"], Compression::Lz4).freeze().into_bytes()).await;
    source_admin.delete_records(&partition, Offset(3)).await.unwrap();
    pair.link().await;
    assert_eq!(topic(&pair.copied("t", 5).await, "t")["partitions"][0]["log_start_offset"], 3);
    assert_eq!(shadow.log("t", 3).await, source.log("t", 3).await);
    assert_eq!(sole(shadow.ask_at(BY_NAME, fetch("t", 2)).await).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);

    pair.act("pause", Value::Null).await;
    source.write("t", &["f"]).await;
    source_admin.delete_records(&partition, Offset(5)).await.unwrap();
    pair.act("resume", Value::Null).await;
    assert_eq!(topic(&pair.copied("t", 6).await, "t")["partitions"][0]["log_start_offset"], 5);

    pair.act("pause", Value::Null).await;
    source.write("t", &["g", "h", "i"]).await;
    source_admin.delete_records(&partition, Offset(8)).await.unwrap();
    pair.act("resume", Value::Null).await;
    pair.faulted("t", "the source deleted offsets 6 to 7 before they were copied").await;
    assert_eq!(shadow.log("t", 5).await.len(), 1);
    let status =
        pair.until("it says what to do", |it| says(&topic(it, "t")["reason"], "fail it over and delete")).await;
    assert_eq!(status["lag_records"], 3);
    pair.refuses("promote", json!({"all": true}), "resume it, or fail it over").await;
    assert_eq!(pair.act("failover", json!({"all": true})).await["topics"][0]["lag_records"], 3);
}

#[tokio::test]
async fn an_old_message_format_or_a_damaged_batch_faults_the_topic_after_what_is_sound() {
    const MAGIC: usize = 16;
    for (place, byte, words) in [(MAGIC, 1, "offset 2 have message format 1"), (65, b'?', "offset 2 is damaged")] {
        let pair = linked().await;
        let (mut source, marked) = (pair.source.connect().await, plain(&["marked"]));
        pair.cut();
        source.write("t", &["sound"]).await;
        source.append("t", marked.clone()).await;
        pair.proxy.tamper(move |frame| {
            if let Some(at) = frame.windows(marked.len()).position(|it| it[MAGIC..] == marked[MAGIC..]) {
                frame[at + place] = byte;
            }
        });
        pair.mend();
        pair.faulted("t", words).await;
        assert_eq!(pair.shadow.connect().await.read_all("t").await, [&b"a"[..], b"sound"]);

        pair.proxy.tamper(|_| ());
        pair.act("resume", json!({"topics": ["t"]})).await;
        pair.copied("t", 3).await;
    }
}
