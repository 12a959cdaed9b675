//! The data directories in `tests/released/`, each as the release of its name left it. Every later one must open them.
//!
//! `WRITE_RELEASED_DIRECTORY=1` has the test first write that of this release. One that is released never changes.
//!
//! **Invariant:** the outcome does not depend on the date. Nothing expires under [`SETTINGS`], but for the transactions
//! that were left open, which are overdue within seconds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anabranch_broker::{Broker, Config, offline};
use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::*;
use anabranch_protocol::{Compression, ErrorCode, Offset, ProducerId};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::admin::{basic, send_to};
use crate::harness::{Connection, TestBroker, eventually};
use crate::records::{BY_NAME, fetch, produce, sole};
use crate::shadow_rig::{FOR_EVER, LINK, link_file, numbered, plain, records, topic, until_done};
use crate::throttling::alter;

/// The same things are written in each era, under its name: before a clean stop, and after the last checkpoint.
const ERAS: [&str; 2] = ["sealed", "tail"];
pub(crate) const A_DAY_MS: &str = "86400000";
const SETTINGS: [(&str, &str); 11] = [
    ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"),
    ("connections.max.login.ms", A_DAY_MS),
    ("super.users", "User:ANONYMOUS"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("offsets.retention.minutes", "2000000000"),
    ("log.retention.check.interval.ms", A_DAY_MS),
    ("group.consumer.session.timeout.ms", A_DAY_MS),
    ("group.consumer.max.session.timeout.ms", A_DAY_MS),
    ("log.cleaner.enable", "false"),
    ("log.cleaner.backoff.ms", "10"),
];
const COMPACTING: (&str, &str) = ("log.cleaner.enable", "true");
const ABORT_INTERVAL: &str = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
/// The writer must have restarted within this time.
const OPEN_TIMEOUT_MS: i32 = 10_000;
const ROOT: &str = "root:root-secret";
/// The link has the broker give out only higher ids.
const IDEMPOTENT: ProducerId = ProducerId(7);
const QUOTA: (&str, f64) = ("producer_byte_rate", 1e9);
const GROUP_SETTING: (&str, &str) = ("consumer.heartbeat.interval.ms", "6000");
const TOPIC_SETTING: (&str, &str) = ("max.message.bytes", "123456");
const CLUSTER_SETTING: (&str, &str) = ("log.retention.ms", "-1");
const NODE_SETTING: (&str, &str) = ("max.connections", "54321");
/// The types of resource that have settings.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

#[tokio::test]
async fn each_released_directory_opens_whole_takes_more_and_restarts() {
    for copy in copies_of_releases("tests/released", write).await {
        verify_at_rest(copy.path());
        verify_running(copy.path()).await;
        let check = offline::check(copy.path()).unwrap();
        assert!(check.findings.is_empty(), "{check:?}");
    }
}

/// A copy of each release's directory in `folder`. If asked to, `write` first makes that of this release.
pub(crate) async fn copies_of_releases(folder: &str, write: impl AsyncFnOnce(&Path)) -> Vec<TempDir> {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    if std::env::var_os("WRITE_RELEASED_DIRECTORY").is_some() {
        let target = released.join(env!("CARGO_PKG_VERSION"));
        assert!(!target.exists(), "{} exists; delete it only if that version is not released", target.display());
        write(&target).await;
    }
    let mut copies = Vec::new();
    for release in fs::read_dir(released).unwrap() {
        let copy = tempfile::tempdir().unwrap();
        store(copy.path(), files(&release.unwrap().path()));
        copies.push(copy);
    }
    assert!(!copies.is_empty());
    copies
}

fn verify_at_rest(directory: &Path) {
    let (check, found) = (offline::check(directory).unwrap(), offline::inspect(directory).unwrap());
    assert!(check.findings.is_empty() && check.batch_count > 0, "{check:?}");
    let partition = |topic: &str| found.partitions.iter().find(|it| it.topic == topic).unwrap();
    for era in ERAS {
        let open = partition(&format!("{era}-open"));
        assert_eq!((open.stable_offset, open.end_offset), (0, 1), "{era}");
    }
    for log in found.logs.iter().filter(|log| log.name == "metadata" || log.name == partition("tail").log) {
        assert!(log.checkpoint_index.is_some() && log.checkpoint_index < log.last_index, "{log:?}");
    }
    let names: Vec<_> = found.logs.iter().flat_map(|log| &log.files).map(|(name, _)| name).collect();
    for kind in [".segment", ".pack", ".index", ".state", "manifest", "vote"] {
        assert!(names.iter().any(|name| name.ends_with(kind)), "no {kind} among {names:?}");
    }
}

async fn verify_running(directory: &Path) {
    let broker = start(directory, &[(ABORT_INTERVAL, "50")]).await;
    let mut connection = broker.connect().await;
    for era in ERAS {
        verify_era(&broker, era).await;
        connection.verify_timed_out(era).await;
    }
    assert_eq!(connection.keyed("compacted").await, ["2 c=1", "3 a=2", "4 b=null"]);
    assert_eq!(connection.committed("rewritten").await, ["kept"]);
    connection.verify_setting(BROKER, "0", CLUSTER_SETTING).await;
    connection.verify_setting(BROKER, "0", NODE_SETTING).await;
    let status = call(&broker, &format!("GET {LINK}/status")).await.1;
    assert_eq!([&topic(&status, "copy")["state"], &topic(&status, "taken")["state"]], ["PAUSED", "FAILED_OVER"]);
    assert_eq!(connection.append("copy", plain(&["refused"])).await.error_code, ErrorCode::POLICY_VIOLATION);
    assert_eq!(connection.committed("copy").await, ["copied"]);

    write_era(&broker, "later").await;
    // The record of an end is written late, and without it the restart repeats the marker. This record replaces it.
    connection.transactor("later").await;
    connection.write("taken", &["later"]).await;
    connection.append("compacted", keyed(&[("c", Some("2")), ("b", Some("3"))])).await;
    broker.broker.shutdown().await.unwrap();

    let broker = start(directory, &[COMPACTING]).await;
    let mut connection = broker.connect().await;
    for era in ERAS.into_iter().chain(["later"]) {
        verify_era(&broker, era).await;
    }
    assert_eq!(connection.committed("taken").await, ["copied", "own", "later"]);
    eventually("compaction goes on", async || connection.keyed("compacted").await == ["3 a=2", "5 c=2", "6 b=3"]).await;
    broker.broker.shutdown().await.unwrap();
}

async fn verify_era(broker: &TestBroker, era: &str) {
    let mut connection = broker.connect().await;
    assert_eq!(connection.append(era, numbered(IDEMPOTENT, 0, "numbered")).await.base_offset, Offset(3), "a retry");
    assert_eq!(connection.bounds(era).await, Some((1, 8)));
    assert_eq!(connection.committed(era).await, ["compressed", "too", "numbered", "committed"]);
    assert_eq!(connection.read_all(&format!("{era}-cached")).await, [b"cached"]);
    connection.verify_setting(TOPIC, era, TOPIC_SETTING).await;
    connection.verify_setting(GROUP, &format!("{era}-consumer"), GROUP_SETTING).await;

    for (group, offset) in [("classic", 2), ("consumer", 3), ("transactional", 4)] {
        let request = OffsetFetchRequest { group_id: format!("{era}-{group}"), topics: None, ..Default::default() };
        let fetched = connection.succeed_at(7, request).await.topics.remove(0);
        assert_eq!((&*fetched.name, fetched.partitions[0].committed_offset), (era, Offset(offset)), "{group}");
    }
    let request = DescribeGroupsRequest { groups: vec![format!("{era}-classic")], ..Default::default() };
    let classic = connection.succeed_at(5, request).await.groups.remove(0);
    assert_eq!((&*classic.group_state, &*classic.members[0].member_assignment), ("Stable", &b"assigned"[..]));
    let request = ConsumerGroupDescribeRequest { group_ids: vec![format!("{era}-consumer")], ..Default::default() };
    let member = connection.succeed_at(0, request).await.groups.remove(0).members.remove(0);
    assert_eq!((&*member.member_id, &*member.assignment.topic_partitions[0].topic_name), ("member", era));

    let quotas = connection.succeed_at(1, DescribeClientQuotasRequest::default()).await.entries.unwrap();
    let quota = quotas.iter().find(|entry| entry.entity[0].entity_name.as_deref() == Some(era)).unwrap();
    assert_eq!((&*quota.values[0].key, quota.values[0].value), QUOTA);

    // The user may read, and only through the role's ACL.
    let mut user = Connection::to(broker.broker.listener_addr("SASL_PLAINTEXT").unwrap()).await;
    assert_eq!(user.log_in("PLAIN", &format!("\0{era}\0{era}-secret")).await.error_code, ErrorCode::NONE);
    assert_eq!(sole(user.ask_at(BY_NAME, fetch(era, 1)).await).error_code, ErrorCode::NONE);
    assert_eq!(user.append(era, plain(&["denied"])).await.error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
}

/// Writes the directory of this release.
async fn write(target: &Path) {
    let directory = tempfile::tempdir().unwrap();
    let (directory, no_aborts) = (directory.path(), (ABORT_INTERVAL, A_DAY_MS));

    let mut broker =
        start(directory, &[("bootstrap.user", ROOT), COMPACTING, ("storage.erase.deadline.ms", "0")]).await;
    write_link(&broker).await;
    write_packs(&broker, directory).await;
    let mut connection = broker.connect().await;
    connection.succeed_at(1, alter(BROKER, "", CLUSTER_SETTING.0, Some(CLUSTER_SETTING.1))).await;
    connection.succeed_at(1, alter(BROKER, "0", NODE_SETTING.0, Some(NODE_SETTING.1))).await;

    for era in ERAS {
        broker.broker.shutdown().await.unwrap();
        broker = start(directory, &[no_aborts]).await;
        write_era(&broker, era).await;
        broker.connect().await.leave_open(era).await;
    }
    let snapshot = as_if_killed(directory).await;
    broker.broker.shutdown().await.unwrap();
    store(target, snapshot);
}

/// The files as `kill -9` would leave them. Two readings that agree show one moment.
pub(crate) async fn as_if_killed(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut snapshot = BTreeMap::new();
    eventually("the files are at rest", async || std::mem::replace(&mut snapshot, files(directory)) == snapshot).await;
    for (_, bytes) in snapshot.iter_mut().filter(|(path, _)| path.extension().is_some_and(|it| it == "segment")) {
        // Keeps a little of the space that is preallocated.
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1024);
    }
    snapshot
}

/// A link that is paused, and so connects nowhere, with one topic that is a copy and one that has failed over.
async fn write_link(broker: &TestBroker) {
    let source = TestBroker::start().await;
    let (mut at_source, mut connection) = (source.connect().await, broker.connect().await);
    for name in ["copy", "taken"] {
        at_source.make_topic(name, &[FOR_EVER]).await;
        at_source.write(name, &["copied"]).await;
    }
    let body = json!({ "config": link_file(source.broker.kafka_addr(), "", "") });
    assert_eq!(call(broker, &format!("POST /v1/shadow-links {body}")).await.0, 201);
    for name in ["copy", "taken"] {
        eventually("the topic is copied", async || connection.bounds(name).await == Some((0, 1))).await;
    }
    until_done(async || call(broker, &format!("POST {LINK}/failover {}", json!({"topics": ["taken"]}))).await).await;
    connection.succeed_at(BY_NAME, produce("taken", plain(&["own"]))).await;
    assert_eq!(call(broker, &format!("POST {LINK}/pause {{}}")).await.0, 200);
    source.broker.shutdown().await.unwrap();
}

/// One topic that the rewriter has copied, and one that is compacted.
async fn write_packs(broker: &TestBroker, directory: &Path) {
    let mut connection = broker.connect().await;
    connection.make_topic("rewritten", &[FOR_EVER]).await;
    for value in ["to be erased", "kept"] {
        connection.write("rewritten", &[value]).await;
    }
    connection.trim_first("rewritten").await;
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    connection.make_topic("compacted", &settings).await;
    connection.append("compacted", keyed(&[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))])).await;
    connection.append("compacted", keyed(&[("a", Some("2")), ("b", None)])).await;
    eventually("the topic is compacted", async || connection.keyed("compacted").await.len() == 3).await;
    let is_erased = |bytes: &Vec<u8>| !String::from_utf8_lossy(bytes).contains("to be erased");
    eventually("the record is erased", async || files(directory).values().all(is_erased)).await;
}

async fn write_era(broker: &TestBroker, era: &str) {
    let mut connection = broker.connect().await;
    connection.make_topic(era, &[FOR_EVER, TOPIC_SETTING]).await;
    connection.write(era, &["trimmed"]).await;
    connection.append(era, records(1000, &["compressed", "too"], Compression::Zstd).freeze().into_bytes()).await;
    connection.append(era, numbered(IDEMPOTENT, 0, "numbered")).await;
    connection.make_topic(&format!("{era}-cached"), &[FOR_EVER, ("write.caching", "true")]).await;
    connection.write(&format!("{era}-cached"), &["cached"]).await;

    connection.succeed_at(3, FindCoordinatorRequest { key: era.into(), ..Default::default() }).await;
    connection.join_classic(era).await;
    connection.join_consumer(era).await;
    let mut transactor = connection.transactor(era).await;
    connection.write_in(&mut transactor, era, "committed").await;
    connection.commit_in(&transactor, &format!("{era}-transactional"), era, 4).await;
    connection.end(&mut transactor, true).await;
    connection.write_in(&mut transactor, era, "aborted").await;
    connection.end(&mut transactor, false).await;
    eventually("the markers are written", async || connection.bounds(era).await == Some((0, 8))).await;

    let user = json!({"username": era, "password": format!("{era}-secret"), "algorithm": "SCRAM-SHA-512"});
    let members = json!({"add": [{"name": era, "principal_type": "User"}]});
    assert_eq!(call(broker, &format!("POST /v1/security/users {user}")).await.0, 200);
    assert_eq!(call(broker, &format!("POST /v1/security/roles/{era}/members?create=true {members}")).await.0, 200);
    let acl = create_acls_request::AclCreation {
        resource_type: ResourceType::Topic.code(),
        resource_name: era.into(),
        resource_pattern_type: PatternType::Literal.code(),
        principal: format!("RedpandaRole:{era}"),
        host: "*".into(),
        operation: Operation::Read.code(),
        permission_type: Permission::Allow.code(),
    };
    connection.succeed_at(3, CreateAclsRequest { creations: vec![acl] }).await;
    let mut quota = crate::throttling::quota(QUOTA.0, Some(QUOTA.1));
    quota.entries[0].entity[0].entity_name = Some(era.into());
    connection.succeed_at(1, quota).await;
    connection.succeed_at(1, alter(GROUP, &format!("{era}-consumer"), GROUP_SETTING.0, Some(GROUP_SETTING.1))).await;
    // Last, since it brings on a checkpoint within seconds.
    connection.trim_first(era).await;
}

impl Connection {
    async fn trim_first(&mut self, topic: &str) {
        use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: Offset(1) }];
        let topics = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
        self.succeed_at(2, DeleteRecordsRequest { topics, timeout_ms: 30_000 }).await;
    }

    async fn join_classic(&mut self, era: &str) {
        let group_id = format!("{era}-classic");
        let request = JoinGroupRequest {
            group_id: group_id.clone(),
            session_timeout_ms: 1_800_000,
            rebalance_timeout_ms: 1_800_000,
            protocol_type: "custom".into(),
            protocols: vec![join_group_request::JoinGroupRequestProtocol { name: "p".into(), metadata: "m".into() }],
            ..Default::default()
        };
        let JoinGroupResponse { member_id, generation_id, .. } = self.succeed_at(3, request).await;
        let assignment = sync_group_request::SyncGroupRequestAssignment {
            member_id: member_id.clone(),
            assignment: "assigned".into(),
        };
        let request = SyncGroupRequest {
            group_id: group_id.clone(),
            generation_id,
            member_id: member_id.clone(),
            assignments: vec![assignment],
            ..Default::default()
        };
        self.succeed_at(3, request).await;
        self.succeed_at(9, commit(group_id, member_id, generation_id, era, 2)).await;
    }

    async fn join_consumer(&mut self, era: &str) {
        let mut request = ConsumerGroupHeartbeatRequest {
            group_id: format!("{era}-consumer"),
            member_id: "member".into(),
            rebalance_timeout_ms: 1_800_000,
            subscribed_topic_names: Some(vec![era.into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        eventually("the member has the partition", async || {
            let response = self.succeed_at(1, request.clone()).await;
            request.member_epoch = response.member_epoch;
            response.assignment.is_some_and(|assignment| !assignment.topic_partitions.is_empty())
        })
        .await;
        self.succeed_at(9, commit(request.group_id, request.member_id, request.member_epoch, era, 3)).await;
    }

    async fn leave_open(&mut self, era: &str) {
        let name = format!("{era}-open");
        self.make_topic(&name, &[FOR_EVER]).await;
        let (transactional_id, transaction_timeout_ms) = (Some(name.clone()), OPEN_TIMEOUT_MS);
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() };
        let producer = self.succeed_at(5, request).await;
        let mut batch = records(1000, &["open"], Compression::None);
        batch.set_producer(producer.producer_id, producer.producer_epoch, 0).set_transactional();
        let request = produce(&name, batch.freeze().into_bytes());
        self.succeed_at(BY_NAME, ProduceRequest { transactional_id: Some(name), ..request }).await;
    }

    /// Only a coordinator that has loaded the transaction, with its partition, can abort it there.
    async fn verify_timed_out(&mut self, era: &str) {
        let name = format!("{era}-open");
        eventually("the transaction is aborted", async || self.bounds(&name).await == Some((0, 2))).await;
        assert!(self.committed(&name).await.is_empty());
    }

    async fn verify_setting(&mut self, resource_type: i8, name: &str, (key, value): (&str, &str)) {
        let (resource_name, configuration_keys) = (name.into(), Some(vec![key.into()]));
        let resource =
            describe_configs_request::DescribeConfigsResource { resource_type, resource_name, configuration_keys };
        let described =
            self.succeed_at(4, DescribeConfigsRequest { resources: vec![resource], ..Default::default() }).await;
        assert_eq!(described.results[0].configs[0].value.as_deref(), Some(value), "{key} of {name}");
    }

    /// Each record as `OFFSET KEY=VALUE`.
    async fn keyed(&mut self, topic: &str) -> Vec<String> {
        let text = |bytes: Option<&[u8]>| bytes.map_or("null".into(), String::from_utf8_lossy).into_owned();
        let mut all = Vec::new();
        for batch in self.batches(topic, 0).await {
            let data = batch.decompress(usize::MAX).unwrap();
            let records = data.iter().map(Result::unwrap);
            all.extend(records.map(|it| format!("{} {}={}", it.offset, text(it.key), text(it.value))));
        }
        all
    }
}

fn commit(group_id: String, member_id: String, epoch: i32, topic: &str, offset: i64) -> OffsetCommitRequest {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    let partitions = vec![OffsetCommitRequestPartition { committed_offset: Offset(offset), ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: topic.into(), partitions, ..Default::default() }];
    OffsetCommitRequest { group_id, member_id, generation_id_or_member_epoch: epoch, topics, ..Default::default() }
}

fn keyed(pairs: &[(&str, Option<&str>)]) -> Bytes {
    let mut builder = BatchBuilder::new();
    pairs.iter().for_each(|(key, value)| builder.push(1000, Some(key.as_bytes()), value.map(str::as_bytes), &[]));
    builder.finish(Compression::None, None).unwrap().freeze().into_bytes()
}

async fn start(directory: &Path, settings: &[(&str, &str)]) -> TestBroker {
    let config = Config::temporary().unwrap().data_dir(directory);
    let config = SETTINGS.iter().chain(settings).fold(config, |config, (key, value)| config.set(*key, value));
    TestBroker { broker: Broker::start(config.clone()).await.unwrap(), config }
}

/// As the first user, whose password and rank only the directory knows.
async fn call(broker: &TestBroker, request: &str) -> (u16, Value) {
    send_to(broker.broker.admin_addr(), &basic(ROOT), request).await
}

/// Each file under `directory`, by its path from there, but for ballast and what a running broker has just deleted.
pub(crate) fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap).filter(|it| it.file_name() != "ballast") {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => all.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes))),
            false => all.extend(fs::read(entry.path()).ok().map(|bytes| (name, bytes))),
        }
    }
    all
}

pub(crate) fn store(directory: &Path, files: BTreeMap<PathBuf, Vec<u8>>) {
    for (path, bytes) in files {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}
