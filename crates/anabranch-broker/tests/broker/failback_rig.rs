//! What the tests of failback share. A [`Pair`]'s `source` is the old cluster, and its `shadow` the one that takes over.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anabranch_protocol::batch::Batches;
use anabranch_protocol::messages::ListOffsetsRequest;
use anabranch_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use anabranch_protocol::{ErrorCode, Offset};
use serde_json::{Value, json};

use crate::harness::{Connection, eventually};
use crate::records::{BY_NAME, fetch, sole};
use crate::shadow_rig::{FOR_EVER, LINK, Pair, await_status, http, link_file, topic, until_done};

pub(crate) async fn ask_failback(admin: SocketAddr, source: impl std::fmt::Display, dry_run: bool) -> (u16, Value) {
    let body = json!({"config": link_file(source, "", ""), "dry_run": dry_run});
    http(admin, "POST", &format!("{LINK}/failback"), body).await
}

impl Pair {
    /// Its topic `t` has the records `a` and `b`, which are copied.
    pub(crate) async fn sharing(settings: &[(&str, &str)], configs: &[(&str, &str)]) -> Self {
        let pair = Self::start_with(settings, settings).await;
        let mut old = pair.source.connect().await;
        old.make_topic("t", &[&[FOR_EVER], configs].concat()).await;
        old.write("t", &["a"]).await;
        old.write("t", &["b"]).await;
        pair.link().await;
        pair.copied("t", 2).await;
        pair
    }

    /// The line is mended afterwards, and the old cluster still takes writes.
    pub(crate) async fn fail_over(&self) {
        self.cut();
        self.act("failover", json!({"all": true})).await;
        self.mend();
    }

    pub(crate) async fn ask_failback(&self, dry_run: bool) -> (u16, Value) {
        ask_failback(self.source.broker.admin_addr(), self.shadow.broker.kafka_addr(), dry_run).await
    }

    /// Waits until the old cluster has copied all, too.
    pub(crate) async fn fail_back(&self) -> Value {
        let report = until_done(async || self.ask_failback(false).await).await;
        self.are_equal().await;
        report
    }

    /// Asks for a failback, and goes on as soon as the old cluster's status of `t` `holds`.
    pub(crate) async fn fail_back_until(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        let ask = async {
            let (code, answer) = self.ask_failback(false).await;
            assert_eq!(code, 200, "{answer}");
            std::future::pending().await
        };
        tokio::select! {
            () = ask => {}
            () = self.old_until(what, holds) => {}
        }
    }

    pub(crate) async fn old_until(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        await_status(self.source.broker.admin_addr(), what, |status| holds(topic(status, "t"))).await;
    }

    /// Waits until both sides serve the same batches of `t`. Readers of committed records must then see the same.
    pub(crate) async fn are_equal(&self) {
        let (mut old, mut new) = (self.source.connect().await, self.shadow.connect().await);
        eventually("both sides serve the same", async || {
            let (here, there) = (old.bounds("t").await, new.bounds("t").await);
            here.is_some() && here == there
        })
        .await;
        let (start, _) = new.bounds("t").await.unwrap();
        assert_eq!(old.log("t", start).await, new.log("t", start).await);
        assert_eq!(old.committed("t").await, new.committed("t").await);
    }

    /// The old cluster takes over again.
    pub(crate) async fn promote_old(&self) {
        let (admin, path) = (self.source.broker.admin_addr(), format!("{LINK}/promote"));
        until_done(async || http(admin, "POST", &path, json!({"all": true})).await).await;
    }
}

impl Connection {
    /// The start and the end of partition 0.
    pub(crate) async fn bounds(&mut self, topic: &str) -> Option<(i64, i64)> {
        let mut offsets = [-2, -1];
        for timestamp in &mut offsets {
            let partitions = vec![ListOffsetsPartition { timestamp: *timestamp, ..Default::default() }];
            let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
            let response = self.ask(ListOffsetsRequest { topics, ..Default::default() }).await;
            let found = &response.topics[0].partitions[0];
            *timestamp = found.error_code.into_result().map(|()| found.offset.0).ok()?;
        }
        Some(offsets.into())
    }

    /// What a `read_committed` reader gets of partition 0. No transaction may be open.
    pub(crate) async fn committed(&mut self, topic: &str) -> Vec<String> {
        let ((start, end), mut values) = (self.bounds(topic).await.unwrap(), Vec::new());
        let read = self.read_committed(topic, start).await;
        assert_eq!(read.last_stable_offset, Offset(end));
        let (mut listed, mut aborted) = (read.aborted_transactions.unwrap_or_default(), BTreeSet::new());
        for batch in Batches::new(read.records.unwrap().into_bytes()).map(Result::unwrap) {
            aborted.extend(listed.extract_if(.., |it| it.first_offset <= batch.last_offset()).map(|it| it.producer_id));
            if batch.is_control() {
                aborted.remove(&batch.producer_id());
            } else if !aborted.contains(&batch.producer_id()) {
                let records = batch.decompress(usize::MAX).unwrap();
                values.extend(records.iter().map(|record| text(record.unwrap().value)));
            }
        }
        values
    }

    /// Partition `index` of `t.stranded`, as `VALUE@ORIGIN_OFFSET`.
    pub(crate) async fn stranded(&mut self, index: i32) -> Vec<String> {
        self.stranded_if_served(index).await.expect("this node does not serve it")
    }

    /// `None` if this node does not serve it to the end, as at an election.
    pub(crate) async fn stranded_if_served(&mut self, index: i32) -> Option<Vec<String>> {
        let mut found = Vec::new();
        loop {
            let mut request = fetch("t.stranded", found.len() as i64);
            request.topics[0].partitions[0].partition = index;
            let answer = sole(self.ask_at(BY_NAME, request).await);
            if answer.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                return Some(found);
            }
            if answer.error_code.is_retriable() {
                return None;
            }
            assert_eq!(answer.error_code, ErrorCode::NONE);
            for batch in Batches::new(answer.records.unwrap().into_bytes()).map(Result::unwrap) {
                for record in batch.decompress(usize::MAX).unwrap().iter().map(Result::unwrap) {
                    let headers: Vec<_> = record.headers.into_iter().collect();
                    let origin = |key: &str| {
                        let key = format!("anabranch.origin.{key}");
                        text(headers.iter().find(|header| header.0 == key.as_bytes()).unwrap().1)
                    };
                    let wanted = ["t".into(), index.to_string(), record.timestamp.to_string()];
                    assert_eq!(["topic", "partition", "timestamp"].map(origin), wanted);
                    found.push(format!("{}@{}", text(record.value), origin("offset")));
                }
            }
            if found.len() as i64 >= answer.high_watermark.0 {
                return Some(found);
            }
        }
    }
}

fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).into()
}
