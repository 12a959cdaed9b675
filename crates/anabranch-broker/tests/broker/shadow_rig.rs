//! A source and a shadow in this process, with a proxy between them that can cut the line and change what passes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anabranch_broker::{Broker, Config};
use anabranch_client::Client;
use anabranch_client::admin::{Admin, ConfigResource};
use anabranch_protocol::batch::{Batch, BatchBuilder, BatchMut, Batches};
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use anabranch_protocol::messages::*;
use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, Offset, ProducerId};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::admin::send_until_confirmed;
use crate::harness::{Connection, TestBroker, comes_true, eventually};
use crate::records::{BY_NAME, fetch, sole};

pub(crate) const LINK: &str = "/v1/shadow-links/dr";
/// Retention would delete a test's records, whose times are made up.
pub(crate) const FOR_EVER: (&str, &str) = ("retention.ms", "-1");

/// The status, and the body if it is JSON.
pub(crate) async fn http(address: SocketAddr, method: &str, path: &str, body: Value) -> (u16, Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    send_until_confirmed(address, &format!("{method} {path} {body}")).await
}

/// A link `dr` for all topics, in a hurry. The options are added to the sections of the client and of the topics.
pub(crate) fn link_file(source: impl std::fmt::Display, client: &str, topics: &str) -> String {
    format!(
        "name: dr\n\
         client_options: {{bootstrap_servers: '{source}', retry_backoff_ms: 10, fetch_wait_max_ms: 50, {client}}}\n\
         topic_metadata_sync_options: {{interval: 50ms, auto_create_shadow_topic_filters: [{{name: '*'}}], {topics}}}\n"
    )
}

/// The link must be new, so it can exist already only by an attempt that timed out.
pub(crate) async fn create_link(admin: SocketAddr, file: String) {
    let (code, answer) = http(admin, "POST", "/v1/shadow-links", json!({ "config": file })).await;
    assert!(code == 201 || says(&answer["message"], "exists already"), "{code} {answer}");
}

/// Waits until the link's status, as the node at `admin` gives it, `holds`.
pub(crate) async fn await_status(admin: SocketAddr, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    let has_held = comes_true(async || {
        status = http(admin, "GET", &format!("{LINK}/status"), Value::Null).await.1;
        holds(&status)
    })
    .await;
    assert!(has_held, "never happened: {what}: {status:#}");
    status
}

/// Repeats a call until it is done, and gives the last answer with the notes of the first.
pub(crate) async fn until_done(mut call: impl AsyncFnMut() -> (u16, Value)) -> Value {
    let (mut answer, mut notes) = (Value::Null, None);
    eventually("it is done", async || {
        let code;
        (code, answer) = call().await;
        assert_eq!(code, 200, "{answer}");
        answer["notes"] = notes.get_or_insert(answer["notes"].clone()).clone();
        answer["finished"] == true
    })
    .await;
    answer
}

pub(crate) fn topic<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["topics"].as_array().into_iter().flatten().find(|topic| topic["name"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn says(value: &Value, words: &str) -> bool {
    value.as_str().is_some_and(|text| text.contains(words))
}

type Tamper = Box<dyn Fn(&mut [u8]) + Send>;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    /// Changing it ends every connection.
    target: watch::Sender<Option<SocketAddr>>,
    tamper: Arc<Mutex<Tamper>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (target, mut targets)) = (listener.local_addr().unwrap(), watch::channel(None));
        let tamper = Arc::new(Mutex::new(Box::new(|_: &mut [u8]| ()) as Tamper));
        let shared = tamper.clone();
        let task = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Some(target) = *targets.borrow_and_update() else { continue };
                let (mut targets, tamper) = (targets.clone(), shared.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = targets.changed() => {}
                        _ = relay(near, target, &tamper) => {}
                    }
                });
            }
        });
        Self { address, target, tamper, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn point_at(&self, target: Option<SocketAddr>) {
        self.target.send_replace(target);
    }

    /// Lets `change` have each response from now on.
    pub(crate) fn tamper(&self, change: impl Fn(&mut [u8]) + Send + 'static) {
        *self.tamper.lock() = Box::new(change);
    }
}

async fn relay(mut near: TcpStream, target: SocketAddr, tamper: &Mutex<Tamper>) -> std::io::Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut requests, mut client), (mut responses, mut broker)) = (near.split(), far.split());
    let answer = async {
        loop {
            let mut frame = vec![0; responses.read_u32().await? as usize];
            responses.read_exact(&mut frame).await?;
            tamper.lock()(&mut frame);
            client.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await?;
        }
    };
    tokio::select! {
        copied = tokio::io::copy(&mut requests, &mut broker) => copied.map(drop),
        failed = answer => failed,
    }
}

pub(crate) struct Pair {
    pub(crate) source: TestBroker,
    pub(crate) shadow: TestBroker,
    pub(crate) proxy: Proxy,
    source_dir: TempDir,
}

impl Pair {
    pub(crate) async fn start() -> Self {
        Self::start_with(&[], &[]).await
    }

    pub(crate) async fn start_with(source: &[(&str, &str)], shadow: &[(&str, &str)]) -> Self {
        let (proxy, source_dir) = (Proxy::start().await, tempfile::tempdir().unwrap());
        let config = Config::new(source_dir.path().join("data"))
            .kafka_addr("127.0.0.1:0")
            .admin_addr("127.0.0.1:0")
            .set("advertised.listeners", format!("PLAINTEXT://{}", proxy.address))
            .set("lane.segment.bytes", 8 << 20)
            .set("storage.min.free.bytes", 32 << 20);
        let config = source.iter().fold(config, |config, (key, value)| config.set(*key, value));
        let source = TestBroker { broker: Broker::start(config.clone()).await.unwrap(), config };
        let pair = Self { source, shadow: TestBroker::start_with(shadow).await, proxy, source_dir };
        pair.mend();
        pair
    }

    pub(crate) fn cut(&self) {
        self.proxy.point_at(None);
    }

    pub(crate) fn mend(&self) {
        self.proxy.point_at(Some(self.source.broker.kafka_addr()));
    }

    /// Leaves the line cut. Meanwhile `change` may have the source's directory, and another beside it.
    pub(crate) async fn restart_source(self, change: impl FnOnce(&Path, &Path)) -> Self {
        self.cut();
        let TestBroker { broker, config } = self.source;
        broker.shutdown().await.unwrap();
        change(&self.source_dir.path().join("data"), &self.source_dir.path().join("backup"));
        Self { source: TestBroker { broker: Broker::start(config.clone()).await.unwrap(), config }, ..self }
    }

    pub(crate) async fn restart_shadow(self) -> Self {
        Self { shadow: self.shadow.restart().await, ..self }
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        http(self.shadow.broker.admin_addr(), method, path, body).await
    }

    pub(crate) async fn link(&self) {
        self.link_with("", "").await;
    }

    pub(crate) async fn link_with(&self, client: &str, topics: &str) {
        create_link(self.shadow.broker.admin_addr(), link_file(self.proxy.address, client, topics)).await;
    }

    /// One of the link's actions, which must succeed. A failover or a promotion is waited for.
    pub(crate) async fn act(&self, action: &str, body: Value) -> Value {
        let path = format!("{LINK}/{action}");
        if matches!(action, "failover" | "promote") && body["dry_run"] != true {
            return until_done(async || self.call("POST", &path, body.clone()).await).await;
        }
        let (status, body) = self.call("POST", &path, body).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// One of the link's actions, which must be refused as a conflict in these words.
    pub(crate) async fn refuses(&self, action: &str, body: Value, words: &str) {
        let (status, body) = self.call("POST", &format!("{LINK}/{action}"), body).await;
        assert!(status == 409 && says(&body["message"], words), "{status} {body}");
    }

    pub(crate) async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        await_status(self.shadow.broker.admin_addr(), what, holds).await
    }

    /// Waits until partition 0 of the copy ends at `end`.
    pub(crate) async fn copied(&self, name: &str, end: i64) -> Value {
        let ends_there = |status: &Value| {
            let partition = &topic(status, name)["partitions"][0];
            partition["log_end_offset"] == end && partition["source_end_offset"].is_number()
        };
        self.until(&format!("{name} is copied up to {end}"), ends_there).await
    }

    pub(crate) async fn faulted(&self, name: &str, words: &str) {
        let status = self.until("a fault", |status| topic(status, name)["state"] == "FAULTED").await;
        assert!(says(&topic(&status, name)["reason"], words), "{status:#}");
    }
}

pub(crate) async fn admin(broker: &TestBroker) -> Admin {
    Client::connect(&broker.broker.kafka_addr().to_string()).await.unwrap().admin()
}

pub(crate) async fn setting(admin: &Admin, topic: &str, key: &str) -> Option<String> {
    let entries = admin.describe_configs(ConfigResource::Topic(topic)).await.ok()?;
    entries.into_iter().find(|entry| entry.name == key)?.value
}

/// Each value is its own key, and is a millisecond later than the one before.
pub(crate) fn records(first_ms: i64, values: &[&str], codec: Compression) -> BatchMut {
    let mut builder = BatchBuilder::new();
    for (time_ms, value) in (first_ms..).zip(values) {
        builder.push(time_ms, Some(value.as_bytes()), Some(value.as_bytes()), &[]);
    }
    builder.finish(codec, None).unwrap()
}

pub(crate) fn plain(values: &[&str]) -> Bytes {
    records(1000, values, Compression::None).freeze().into_bytes()
}

pub(crate) fn numbered(producer: ProducerId, sequence: i32, value: &str) -> Bytes {
    let mut batch = records(1000, &[value], Compression::None);
    batch.set_producer(producer, 0, sequence);
    batch.freeze().into_bytes()
}

/// A producer with a transactional id.
pub(crate) struct Transactor {
    name: String,
    pub(crate) id: ProducerId,
    epoch: i16,
    sequence: i32,
}

impl Connection {
    pub(crate) async fn write(&mut self, topic: &str, values: &[&str]) -> i64 {
        let response = self.append(topic, plain(values)).await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.base_offset.0
    }

    pub(crate) async fn transactor(&mut self, name: &str) -> Transactor {
        let mut response = InitProducerIdResponse::default();
        eventually("the coordinator has loaded", async || {
            let coordinator_keys = vec![name.into()];
            self.ask(FindCoordinatorRequest { key_type: 1, coordinator_keys, ..Default::default() }).await;
            let (transactional_id, transaction_timeout_ms) = (Some(name.into()), 600_000);
            let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() };
            response = self.ask(request).await;
            response.error_code == ErrorCode::NONE
        })
        .await;
        Transactor { name: name.into(), id: response.producer_id, epoch: response.producer_epoch, sequence: 0 }
    }

    pub(crate) async fn write_in(&mut self, transactor: &mut Transactor, topic: &str, value: &str) {
        let mut batch = records(1000, &[value], Compression::None);
        batch.set_producer(transactor.id, transactor.epoch, transactor.sequence).set_transactional();
        let mut request = crate::records::produce(topic, batch.freeze().into_bytes());
        request.transactional_id = Some(transactor.name.clone());
        eventually("the last transaction has ended", async || {
            let code = self.ask_at(BY_NAME, request.clone()).await.responses[0].partition_responses[0].error_code;
            assert!(code == ErrorCode::NONE || code.is_retriable() || code == ErrorCode::CONCURRENT_TRANSACTIONS);
            code == ErrorCode::NONE
        })
        .await;
        transactor.sequence += 1;
    }

    /// For partition 0.
    pub(crate) async fn commit_in(&mut self, transactor: &Transactor, group: &str, topic: &str, offset: i64) {
        let partition = TxnOffsetCommitRequestPartition { committed_offset: Offset(offset), ..Default::default() };
        let topic =
            TxnOffsetCommitRequestTopic { name: topic.into(), partitions: vec![partition], ..Default::default() };
        let request = TxnOffsetCommitRequest {
            transactional_id: transactor.name.clone(),
            group_id: group.into(),
            producer_id: transactor.id,
            producer_epoch: transactor.epoch,
            topics: vec![topic],
            ..Default::default()
        };
        self.succeed_at(5, request).await;
    }

    pub(crate) async fn end(&mut self, transactor: &mut Transactor, committed: bool) {
        let (transactional_id, producer_id, producer_epoch) =
            (transactor.name.clone(), transactor.id, transactor.epoch);
        let response = self.succeed(EndTxnRequest { transactional_id, producer_id, producer_epoch, committed }).await;
        (transactor.epoch, transactor.sequence) = (response.producer_epoch, 0);
    }

    pub(crate) async fn read_committed(&mut self, topic: &str, from: i64) -> PartitionData {
        sole(self.ask_at(BY_NAME, FetchRequest { isolation_level: 1, ..fetch(topic, from) }).await)
    }

    /// Partition 0 from the batch that holds `from`, as it is served.
    pub(crate) async fn batches(&mut self, topic: &str, from: i64) -> Vec<Batch> {
        let (mut all, mut next) = (Vec::new(), Offset(from));
        loop {
            let answer = sole(self.ask_at(BY_NAME, fetch(topic, next.0)).await);
            assert_eq!(answer.error_code, ErrorCode::NONE);
            all.extend(Batches::new(answer.records.unwrap().into_bytes()).map(Result::unwrap));
            next = all.last().map_or(next, |last: &Batch| last.last_offset().next());
            if next >= answer.high_watermark {
                return all;
            }
        }
    }

    /// The same without the leader epochs, which are each cluster's own.
    pub(crate) async fn log(&mut self, topic: &str, from: i64) -> Vec<Batch> {
        let unstamped = |batch: Batch| {
            let mut batch = batch.edit();
            batch.set_leader_epoch(LeaderEpoch::NONE);
            batch.freeze()
        };
        let batches = self.batches(topic, from).await;
        batches.iter().for_each(|batch| batch.verify_crc().unwrap());
        batches.into_iter().map(unstamped).collect()
    }
}
