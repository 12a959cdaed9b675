//! A shadow link at work: what it copies, what clients may not do meanwhile, and how its topics take over.

use std::time::Duration;

use anabranch_client::TopicPartition;
use anabranch_client::admin::{ConfigChange, ConfigResource, NewTopic};
use anabranch_protocol::{Compression, ErrorCode, Offset};
use serde_json::{Value, json};

use crate::harness::eventually;
use crate::metrics::scrape;
use crate::records::{BY_NAME, produce};
use crate::shadow_rig::{FOR_EVER, LINK, Pair, admin, link_file, plain, records, says, setting, topic};

#[tokio::test]
async fn batches_of_every_kind_are_copied_byte_for_byte_across_restarts_of_both_sides() {
    let pair = Pair::start().await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[FOR_EVER]).await;
    for &codec in Compression::ALL {
        source.append("t", records(5000, &["a", "b"], codec).freeze().into_bytes()).await;
    }
    pair.link().await;
    let (mut one, mut two) = (source.transactor("one").await, source.transactor("two").await);
    source.write_in(&mut one, "t", "aborted").await;
    source.write_in(&mut two, "t", "committed").await;
    pair.copied("t", 12).await;

    let pair = pair.restart_shadow().await;
    source.end(&mut one, false).await;
    source.end(&mut two, true).await;
    pair.copied("t", 14).await;
    // The record of an end is written late, and without it a restart repeats the markers. These records replace it.
    for id in ["one", "two"] {
        source.transactor(id).await;
    }
    let pair = pair.restart_source(|_, _| ()).await;
    let status = pair.until("it says why", |it| it["tasks"][0]["state"] == "LINK_UNAVAILABLE").await;
    assert!(says(&topic(&status, "t")["reason"], &pair.proxy.address.to_string()), "{status:#}");
    assert_eq!(topic(&status, "t")["state"], "ACTIVE");
    let (mut source, mut shadow) = (pair.source.connect().await, pair.shadow.connect().await);
    source.write("t", &["after"]).await;
    pair.mend();
    pair.copied("t", 15).await;
    pair.until("no lag", |it| it["lag_records"] == 0 && it["lag_seconds"] == 0.0).await;

    assert_eq!(shadow.log("t", 0).await, source.log("t", 0).await);
    let (copy, original) = (shadow.read_committed("t", 0).await, source.read_committed("t", 0).await);
    assert_eq!(copy.aborted_transactions.as_ref().unwrap().len(), 1);
    assert_eq!((copy.aborted_transactions, copy.last_stable_offset), (original.aborted_transactions, Offset(15)));
}

#[tokio::test]
async fn topics_partitions_and_settings_follow_the_filters_and_a_local_topic_is_left_alone() {
    let pair = Pair::start_with(&[("log.retention.ms", "-1")], &[]).await;
    let (source, shadow) = (admin(&pair.source).await, admin(&pair.shadow).await);
    for name in ["a", "b-secret", "local", "_redpanda.x"] {
        source.create_topic(NewTopic::new(name).config("segment.ms", "77").config("flush.ms", "5")).await.unwrap();
    }
    pair.shadow.connect().await.make_topic("local", &[FOR_EVER]).await;
    pair.shadow.connect().await.write("local", &["mine"]).await;
    let file = link_file(pair.proxy.address, "", "synced_shadow_topic_properties: segment.ms")
        .replace("'*'}", "'*'}, {pattern_type: prefix, filter_type: exclude, name: b-}");
    let (code, tried) = pair.call("POST", "/v1/shadow-links", json!({"config": file, "dry_run": true})).await;
    assert_eq!((code, &tried["topics"]), (200, &json!([{"name": "a", "partition_count": 1}])));
    assert_eq!(tried["problems"], json!(["local: this cluster has another topic of the same name"]));
    assert_eq!(pair.call("GET", "/v1/shadow-links", Value::Null).await.1, json!({"links": []}));
    assert_eq!(pair.call("POST", "/v1/shadow-links", json!({"config": file})).await.0, 201);
    assert_eq!(pair.call("POST", "/v1/shadow-links", json!({"config": file})).await.0, 409);
    pair.faulted("local", "same name").await;
    for dry_run in [true, false] {
        pair.refuses("promote", json!({"all": true, "dry_run": dry_run}), r#""local" was never copied"#).await;
    }
    assert_eq!(pair.shadow.connect().await.read_all("local").await, [b"mine"]);
    assert_eq!(setting(&shadow, "a", "retention.ms").await.unwrap(), "-1");
    assert_eq!(setting(&shadow, "a", "segment.ms").await.unwrap(), "77");
    assert_ne!(setting(&shadow, "a", "flush.ms").await.unwrap(), "5");

    source.add_partitions("a", 3).await.unwrap();
    source.alter_configs(ConfigResource::Topic("a"), &[ConfigChange::set("retention.bytes", "9999")]).await.unwrap();
    source.create_topic(NewTopic::new("later")).await.unwrap();
    shadow.delete_topic("local").await.unwrap();
    let status = pair
        .until("all follow", |it| {
            topic(it, "a")["partitions"][2]["lag_records"] == 0
                && ["later", "local"].iter().all(|name| topic(it, name)["state"] == "ACTIVE")
        })
        .await;
    assert_eq!(status["topics"].as_array().unwrap().len(), 3);
    let has_followed = async || setting(&shadow, "a", "retention.bytes").await.as_deref() == Some("9999");
    eventually("the setting follows", has_followed).await;

    let wider = json!({"config": link_file(pair.proxy.address, "", "")});
    assert_eq!(pair.call("PUT", LINK, wider).await.0, 200);
    pair.copied("b-secret", 0).await;

    pair.copied("later", 0).await;
    source.delete_topic("later").await.unwrap();
    let way_out = "`anabranch shadow failover dr --topic later`";
    pair.until("only that topic is in trouble", |it| {
        says(&topic(it, "later")["reason"], way_out) && it["tasks"][0]["state"] == "ACTIVE" && it["lag_seconds"] == 0.0
    })
    .await;
    pair.refuses("promote", json!({"all": true}), way_out).await;
    pair.act("failover", json!({"topics": ["later"]})).await;
    pair.act("promote", json!({"all": true, "dry_run": true})).await;
}

#[tokio::test]
async fn a_copy_begins_at_the_latest_offset_or_at_a_time() {
    for (start, offset) in [
        ("start_at_latest: {}", 4),
        ("start_at_timestamp: 1970-01-01T00:00:02.001Z", 3),
        ("start_at_timestamp: 2100-01-01T00:00:00Z", 4),
    ] {
        let pair = Pair::start().await;
        let mut source = pair.source.connect().await;
        source.make_topic("t", &[FOR_EVER]).await;
        for time_ms in [1000, 2000] {
            source.append("t", records(time_ms, &["a", "b"], Compression::Zstd).freeze().into_bytes()).await;
        }
        pair.link_with("", start).await;
        pair.copied("t", 4).await;
        source.write("t", &["c"]).await;
        assert_eq!(topic(&pair.copied("t", 5).await, "t")["partitions"][0]["log_start_offset"], offset, "{start}");
        assert_eq!(pair.shadow.connect().await.log("t", offset).await, source.log("t", offset).await);
    }
}

#[tokio::test]
async fn nothing_local_changes_a_copy_until_its_link_is_deleted_by_force() {
    let pair = Pair::start_with(&[], &[("log.retention.check.interval.ms", "10")]).await;
    let (mut source, mut connection) = (pair.source.connect().await, pair.shadow.connect().await);
    source.make_topic("t", &[]).await;
    source.write("t", &["long expired"]).await;
    pair.link().await;
    pair.copied("t", 1).await;

    let shadow = admin(&pair.shadow).await;
    let compact = [ConfigChange::set("cleanup.policy", "compact")];
    let refusals = [
        Some(connection.append("t", plain(&["x"])).await.error_code),
        shadow.delete_records(&TopicPartition::new("t", 0), Offset(1)).await.unwrap_err().code(),
        shadow.delete_topic("t").await.unwrap_err().code(),
        shadow.add_partitions("t", 2).await.unwrap_err().code(),
        shadow.alter_configs(ConfigResource::Topic("t"), &compact).await.unwrap_err().code(),
    ];
    assert_eq!(refusals, [Some(ErrorCode::POLICY_VIOLATION); 5]);
    connection.make_topic("own", &[]).await;
    connection.write("own", &["long expired"]).await;
    eventually("retention has run", async || connection.read_committed("own", 1).await.log_start_offset.0 == 1).await;
    assert_eq!(connection.read_all("t").await.len(), 1);

    let (code, refusal) = pair.call("DELETE", LINK, Value::Null).await;
    assert!(code == 409 && says(&refusal["message"], "still depend on the link"), "{refusal}");
    assert_eq!(pair.call("DELETE", &format!("{LINK}?force=true"), Value::Null).await.0, 204);
    assert_eq!(connection.write("t", &["x"]).await, 1);
    assert_eq!(setting(&shadow, "t", "anabranch.fork.0").await.unwrap(), "1,0");
    assert_eq!(pair.call("GET", LINK, Value::Null).await.0, 404);
    shadow.delete_topic("t").await.unwrap();
}

#[tokio::test]
async fn a_limit_on_bandwidth_leaves_a_lag_that_status_metrics_and_a_failover_report() {
    let pair = Pair::start().await;
    let (mut source, large) = (pair.source.connect().await, "x".repeat(10_000));
    source.make_topic("t", &[FOR_EVER]).await;
    for _ in 0..5 {
        source.write("t", &[&large]).await;
    }
    // The first batch takes more than half an hour to pay for.
    pair.link_with("max_bytes_per_second: 10", "").await;
    let status = pair.copied("t", 1).await;
    assert!(status["lag_records"] == 4 && status["lag_seconds"].as_f64().unwrap() > 1e6, "{status:#}");
    let metrics = scrape(&pair.shadow).await;
    for line in [
        r#"shadow_lag_records{link="dr",topic="t"} 4"#,
        r#"shadow_topics{link="dr",state="ACTIVE"} 1"#,
        r#"shadow_task_state{link="dr",task="topics",state="ACTIVE"} 1"#,
    ] {
        assert!(metrics.contains(&format!("\nanabranch_{line}\n")), "{line}: {metrics}");
    }
    pair.cut();
    let pair = pair.restart_shadow().await;
    let done = pair.act("failover", json!({"all": true})).await;
    assert_eq!((&done["topics"][0]["state"], &done["topics"][0]["lag_records"]), (&json!("FAILED_OVER"), &json!(4)));
    pair.until("the link has ended", |it| it["state"] == "ENDED" && it["tasks"][1]["state"] == "PAUSED").await;
    assert_eq!(pair.call("DELETE", LINK, Value::Null).await.0, 204);
}

/// A transaction must be open in `t`. Gives what is left of the fence at the source.
async fn promote_and_call_off(pair: &Pair) -> Option<String> {
    tokio::select! {
        answer = pair.act("promote", json!({"all": true})) => panic!("{answer}"),
        _ = pair.until("it waits", |it| says(&topic(it, "t")["reason"], "open transactions")) => {}
    }
    pair.act("resume", json!({"topics": ["t"]})).await;
    pair.until("it is off", |it| topic(it, "t")["state"] == "ACTIVE" && topic(it, "t")["reason"].is_null()).await;
    setting(&admin(&pair.source).await, "t", "anabranch.read.only").await
}

#[tokio::test]
async fn a_source_that_was_read_only_before_a_promotion_stays_so_when_that_is_called_off() {
    let pair = Pair::start().await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[FOR_EVER]).await;
    let mut open = source.transactor("open").await;
    source.write_in(&mut open, "t", "undecided").await;
    let fence = [ConfigChange::set("anabranch.read.only", "true")];
    admin(&pair.source).await.alter_configs(ConfigResource::Topic("t"), &fence).await.unwrap();
    pair.link().await;
    pair.copied("t", 1).await;
    assert_eq!(promote_and_call_off(&pair).await.as_deref(), Some("true"));
}

#[tokio::test]
async fn a_promotion_fences_an_anabranch_source_waits_for_its_transaction_and_outlasts_a_restart() {
    let pair = Pair::start().await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[FOR_EVER]).await;
    pair.link().await;
    let mut open = source.transactor("open").await;
    source.write_in(&mut open, "t", "undecided").await;
    pair.copied("t", 1).await;
    pair.act("promote", json!({"all": true, "dry_run": true})).await;
    assert_eq!(source.write("t", &["still taken"]).await, 1);

    assert_eq!(promote_and_call_off(&pair).await, None);
    eventually("it is lifted", async || source.append("t", plain(&["x"])).await.error_code == ErrorCode::NONE).await;

    let mut end = 3;
    let write_until_fenced = eventually("the source is fenced", async || {
        let code = source.append("t", plain(&["x"])).await.error_code;
        end += i64::from(code == ErrorCode::NONE);
        code == ErrorCode::POLICY_VIOLATION
    });
    tokio::select! {
        answer = pair.act("promote", json!({"all": true})) => panic!("{answer}"),
        () = write_until_fenced => {}
    }
    pair.until("it waits", |it| says(&topic(it, "t")["reason"], "open transactions")).await;
    let pair = pair.restart_shadow().await;
    let mut shadow = pair.shadow.connect().await;
    assert_eq!(shadow.append("t", plain(&["x"])).await.error_code, ErrorCode::POLICY_VIOLATION);

    source.end(&mut open, true).await;
    pair.until("promoted", |it| topic(it, "t")["state"] == "PROMOTED").await;
    let done = pair.act("promote", json!({"all": true})).await;
    let fork = json!({"offset": end + 1, "source_epoch": 0, "aborted_transactions": []});
    assert_eq!((&done["finished"], &done["topics"][0]["partitions"][0]["fork"]), (&json!(true), &fork));
    assert_eq!(shadow.log("t", 0).await, source.log("t", 0).await);
    assert_eq!(shadow.write("t", &["new"]).await, end + 1);

    let undo = [ConfigChange::delete("anabranch.read.only")];
    admin(&pair.source).await.alter_configs(ConfigResource::Topic("t"), &undo).await.unwrap();
    eventually("it is lifted", async || source.append("t", plain(&["x"])).await.error_code == ErrorCode::NONE).await;
}

#[tokio::test]
async fn a_promotion_from_another_source_is_refused_while_records_arrive_and_reports_later_ones() {
    const KEY: &[u8] = b"anabranch.read.only";
    let pair = Pair::start().await;
    // Like Kafka, it then seems not to know the setting.
    pair.proxy.tamper(|frame| {
        while let Some(at) = frame.windows(KEY.len()).position(|window| window == KEY) {
            frame[at] = b'x';
        }
    });
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[FOR_EVER]).await;
    pair.link().await;
    pair.copied("t", 0).await;

    // After a stall the source has stood still, and a promotion is rightly let through. A dry run can be tried again.
    let (path, mut end) = (format!("{LINK}/promote"), 0);
    eventually("it is refused while records arrive", async || {
        let mut promotion = std::pin::pin!(pair.call("POST", &path, json!({"topics": ["t"], "dry_run": true})));
        loop {
            end = source.write("t", &["x"]).await + 1;
            if let Ok((code, answer)) = tokio::time::timeout(Duration::from_millis(100), &mut promotion).await {
                break code == 409 && says(&answer["message"], "records still arrive");
            }
        }
    })
    .await;

    pair.act("promote", json!({"topics": ["t"]})).await;
    pair.until("promoted", |it| topic(it, "t")["state"] == "PROMOTED").await;
    assert_eq!(pair.shadow.connect().await.write("t", &["new"]).await, end);
    source.write("t", &["forgotten", "producer"]).await;
    pair.until("it is reported", |it| says(&topic(it, "t")["reason"], "has 2 records that are not here")).await;

    admin(&pair.source).await.add_partitions("t", 2).await.unwrap();
    let mut request = produce("t", plain(&["in a new partition"]));
    request.topic_data[0].partition_data[0].index = 1;
    assert_eq!(source.ask_at(BY_NAME, request).await.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
    pair.until("that is too", |it| says(&topic(it, "t")["reason"], "has 3 records that are not here")).await;
}
