//! Comparing a copy with its source.

use anabranch_client::TopicPartition;
use anabranch_client::admin::{ConfigChange, ConfigResource};
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::{Compression, Offset};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::harness::eventually;
use crate::shadow_rig::{FOR_EVER, LINK, Pair, admin, records, says};
use crate::shadow_traps::{copy_directory, restore};

/// The last answer for partition 0 of `t`, with the counts of all.
async fn verify(pair: &Pair) -> Value {
    let (mut body, mut counts) =
        (json!({"topic": "t", "partition": 0}), [("equal_records", 0), ("compacted_records", 0)]);
    loop {
        let mut answer = pair.act("verify", body.clone()).await;
        for (key, count) in &mut counts {
            *count += answer[*key].as_u64().unwrap();
            answer[*key] = json!(count);
        }
        if answer["difference"].is_object() || answer["next_offset"].as_i64() >= answer["end_offset"].as_i64() {
            return answer;
        }
        (body["next_offset"], body["end_offset"]) = (answer["next_offset"].clone(), answer["end_offset"].clone());
    }
}

fn outcome(answer: &Value) -> Value {
    json!([answer["equal_records"], answer["compacted_records"], answer["difference"]])
}

/// Each of `values` has the key `k`.
fn batch_at(time_ms: i64, values: &[&str]) -> Bytes {
    let mut builder = BatchBuilder::new();
    values.iter().for_each(|value| builder.push(time_ms, Some(b"k"), Some(value.as_bytes()), &[]));
    builder.finish(Compression::Lz4, None).unwrap().freeze().into_bytes()
}

#[tokio::test]
async fn lag_retention_and_writes_after_a_failover_are_no_difference() {
    let pair = Pair::start().await;
    let (mut source, large) = (pair.source.connect().await, "x".repeat(200_000));
    source.make_topic("t", &[FOR_EVER]).await;
    for _ in 0..4 {
        source.write("t", &[&large, &large]).await;
    }
    source.append("t", records(0, &["a"], Compression::Zstd).freeze().into_bytes()).await;
    let mut open = source.transactor("open").await;
    source.write_in(&mut open, "t", "undecided").await;
    pair.link().await;
    pair.copied("t", 10).await;
    assert_eq!(outcome(&verify(&pair).await), json!([10, 0, null]));
    let part = pair.act("verify", json!({"topic": "t", "partition": 0, "next_offset": 1, "end_offset": 2})).await;
    assert_eq!(outcome(&part), json!([1, 0, null]));

    pair.act("failover", json!({"all": true})).await;
    pair.shadow.connect().await.write("t", &["here"]).await;
    source.write("t", &["there"]).await;
    admin(&pair.source).await.delete_records(&TopicPartition::new("t", 0), Offset(3)).await.unwrap();
    let answer = verify(&pair).await;
    assert_eq!((outcome(&answer), &answer["source_end_offset"]), (json!([7, 0, null]), &json!(11)));

    let path = format!("{LINK}/verify");
    assert_eq!(pair.call("POST", &path, json!({"topic": "t", "partition": 1})).await.0, 404);
    pair.cut();
    assert_eq!(pair.call("POST", &path, json!({"topic": "t", "partition": 0})).await.0, 502);
}

#[tokio::test]
async fn compaction_is_allowed_for_only_in_a_compacted_topic() {
    let pair = Pair::start_with(&[("log.cleaner.backoff.ms", "10")], &[]).await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[("cleanup.policy", "compact")]).await;
    for values in [["a", "b"], ["c", "d"]] {
        source.append("t", batch_at(1000, &values)).await;
    }
    pair.link().await;
    pair.copied("t", 4).await;
    let soon = [ConfigChange::set("segment.ms", "1")];
    admin(&pair.source).await.alter_configs(ConfigResource::Topic("t"), &soon).await.unwrap();
    eventually("the source has compacted", async || source.read_all("t").await.len() == 1).await;
    assert_eq!(outcome(&verify(&pair).await), json!([1, 3, null]));

    pair.act("failover", json!({"all": true})).await;
    let never = [ConfigChange::set("cleanup.policy", "delete")];
    admin(&pair.shadow).await.alter_configs(ConfigResource::Topic("t"), &never).await.unwrap();
    assert_eq!(verify(&pair).await["difference"], json!({"offset": 0, "reason": "only the copy has this record"}));
}

#[tokio::test]
async fn a_planted_difference_is_named_by_its_first_offset() {
    for (planted, offset, words) in [
        (batch_at(1000, &["b", "X", "d"]), 2, "differ in their values"),
        (batch_at(1001, &["b", "c", "d"]), 1, "differ in their timestamps"),
        (batch_at(1000, &["b", "c"]), 3, "the source ends at 3, and the copy at 4"),
    ] {
        let pair = Pair::start().await;
        let mut source = pair.source.connect().await;
        source.make_topic("t", &[FOR_EVER]).await;
        source.write("t", &["a"]).await;
        let pair = pair.restart_source(copy_directory).await;
        pair.mend();
        pair.source.connect().await.append("t", batch_at(1000, &["b", "c", "d"])).await;
        pair.link().await;
        pair.copied("t", 4).await;
        pair.act("pause", json!({})).await;

        let pair = pair.restart_source(restore).await;
        pair.source.connect().await.append("t", planted).await;
        pair.mend();
        let answer = verify(&pair).await;
        assert!(answer["difference"]["offset"] == offset && says(&answer["difference"]["reason"], words), "{answer}");
        assert_eq!(answer["equal_records"], offset);
    }
}
