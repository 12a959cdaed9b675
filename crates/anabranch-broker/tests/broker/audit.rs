//! What the audit log records, what clients cannot do to it, and what happens when it cannot be written.

use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::*;
use anabranch_protocol::{ErrorCode, Field, Offset};
use serde_json::{Value, json};

use crate::authorization::AUTHORIZER;
use crate::harness::{Connection, TestBroker, eventually};
use crate::logins::SASL;
use crate::metrics::scrape;
use crate::records::{BY_NAME, batch, fetch};
use crate::throttling::{alter, quota};

const LOG: &str = "_redpanda.audit_log";
const ON: (&str, &str) = ("audit_enabled", "true");
const SUPERUSER: (&str, &str) = ("super.users", "User:ANONYMOUS");
const NO_LOGIN_FIRST: (&str, &str) = ("listeners", "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0");
const FULL_DISK: (&str, &str) = ("storage.min.free.bytes", "9000000000000000000");
const SMALL_QUEUE: (&str, &str) = ("audit_client_max_buffer_size", "65536");
const UNAVAILABLE: Option<ErrorCode> = Some(ErrorCode::BROKER_NOT_AVAILABLE);

impl TestBroker {
    async fn restart_with(self, settings: &[(&str, &str)]) -> Self {
        let config = settings.iter().fold(self.config, |config, (key, value)| config.set(*key, value));
        Self { config, broker: self.broker }.restart().await
    }

    /// Stops, which is all that it takes for every event to be written, and reads them as a superuser.
    pub(crate) async fn into_events(self) -> Vec<Value> {
        let broker = self.restart_with(&[AUTHORIZER, SUPERUSER, NO_LOGIN_FIRST, ("audit_enabled", "false")]).await;
        let values = broker.connect().await.read_all(LOG).await;
        values.iter().map(|value| serde_json::from_slice(value).unwrap()).collect()
    }

    async fn metric(&self, name: &str) -> usize {
        let text = scrape(self).await;
        text.lines().find_map(|line| line.strip_prefix(&format!("anabranch_{name} "))?.parse().ok()).unwrap()
    }
}

fn summary(event: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    match event["type_uid"].as_u64().unwrap() {
        600_203 => "start".into(),
        600_204 => "stop".into(),
        _ => {
            let decision = &event["actor"]["authorizations"][0]["decision"];
            [&event["api"]["operation"], &event["resources"][0]["name"], decision].map(text).join(" ")
        }
    }
}

fn summaries(events: &[Value]) -> Vec<String> {
    events.iter().map(summary).collect()
}

fn delete(topic: &str) -> DeleteTopicsRequest {
    let topic = delete_topics_request::DeleteTopicState { name: Some(topic.into()), ..Default::default() };
    DeleteTopicsRequest { topics: vec![topic], ..Default::default() }
}

fn create(topic: &str) -> CreateTopicsRequest {
    let (name, num_partitions, replication_factor) = (topic.into(), 1, 1);
    let topic =
        create_topics_request::CreatableTopic { name, num_partitions, replication_factor, ..Default::default() };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}

fn grant(kind: ResourceType, name: &str, operation: Operation) -> create_acls_request::AclCreation {
    create_acls_request::AclCreation {
        resource_type: kind.code(),
        resource_name: name.into(),
        resource_pattern_type: PatternType::Literal.code(),
        principal: "User:*".into(),
        host: "*".into(),
        operation: operation.code(),
        permission_type: Permission::Allow.code(),
    }
}

/// Makes `request` of ever new names until it is refused for want of room, and gives how often it was not.
async fn until_refused(connection: &mut Connection, request: fn(&str) -> IncrementalAlterConfigsRequest) -> usize {
    for count in 0..1000 {
        if connection.ask(request(&format!("n{count}"))).await.first_error() == UNAVAILABLE {
            return count;
        }
    }
    panic!("the queue has no limit");
}

#[tokio::test]
async fn management_is_recorded_in_order_with_what_it_asked_for_and_no_secret() {
    let broker = TestBroker::start_with(&[ON, AUTHORIZER, SUPERUSER, ("audit_excluded_topics", "quiet")]).await;
    let mut connection = broker.connect().await;
    let port = connection.stream.local_addr().unwrap().port();
    connection.make_topic("t", &[("retention.ms", "5")]).await;
    connection.make_topic("quiet", &[]).await;
    connection.append("t", batch(b"x")).await;
    let creations = vec![grant(ResourceType::Group, "a\"b\n", Operation::Read); 20];
    connection.ask(CreateAclsRequest { creations }).await;
    connection.ask(quota("producer_byte_rate", Some(1e6))).await;
    connection.set("ssl.key.password", Some("hunter2")).await;
    connection.ask(DescribeRedpandaRolesRequest::default()).await;
    connection.ask(DescribeAclsRequest::default()).await;
    connection.ask(CreateTopicsRequest { validate_only: true, ..create("dry") }).await;
    let asked = metadata_request::MetadataRequestTopic { name: Some("auto".into()), ..Default::default() };
    connection.ask(MetadataRequest { topics: Some(vec![asked]), ..Default::default() }).await;
    connection.ask(delete("t")).await;

    let events = broker.into_events().await;
    let expected = [
        "start",
        "create_topics t authorized",
        "create_acls kafka-cluster authorized",
        "create_acls kafka-cluster authorized",
        "alter_client_quotas kafka-cluster authorized",
        "incremental_alter_configs kafka-cluster authorized",
        "describe_redpanda_roles kafka-cluster authorized",
        "create_topics dry authorized",
        "metadata auto authorized",
        "delete_topics t authorized",
        "stop",
    ];
    assert_eq!(summaries(&events), expected);
    let created = &events[1];
    let classes = ["category_uid", "class_uid", "type_uid", "status_id"].map(|field| created[field].as_u64().unwrap());
    assert_eq!(classes, [6, 6003, 600_301, 1]);
    assert_eq!(created["actor"]["user"], json!({ "name": "ANONYMOUS", "type_id": 2 }));
    assert_eq!(created["src_endpoint"], json!({ "ip": "127.0.0.1", "port": port, "name": "test" }));
    assert!(created["time"].as_i64() >= events[0]["time"].as_i64());

    let subject = |event: usize| &events[event]["resources"][1];
    assert_eq!(
        *subject(1),
        json!({ "type": "setting", "name": "retention.ms", "data": { "action": "set", "value": "5" } })
    );
    assert_eq!([2, 3].map(|event| events[event]["resources"].as_array().unwrap().len() - 1), [16, 4]);
    assert_eq!(subject(2)["data"]["resource_name"], "a\"b\n");
    assert_eq!(subject(4)["data"]["values"], json!({ "producer_byte_rate": 1e6 }));
    assert_eq!((&subject(5)["name"], &subject(5)["data"]["value"]), (&json!("ssl.key.password"), &json!("******")));
    assert_eq!(subject(7)["name"], "validate_only");
}

#[tokio::test]
async fn any_denial_is_recorded_and_reading_the_log_takes_an_acl() {
    let broker = TestBroker::start_with(&[ON, AUTHORIZER]).await;
    let mut connection = broker.connect().await;
    for _ in 0..50 {
        connection.append("t", batch(b"x")).await;
    }
    let denied = Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(connection.ask_at(BY_NAME, fetch(LOG, 0)).await.first_error(), denied);
    connection.ask(DescribeRedpandaRolesRequest::default()).await;

    let broker = broker.restart_with(&[SUPERUSER, ("audit_excluded_principals", "User:ANONYMOUS")]).await;
    let creations = vec![grant(ResourceType::Topic, LOG, Operation::Read)];
    assert_eq!(broker.connect().await.ask(CreateAclsRequest { creations }).await.first_error(), None);
    let broker = broker.restart_with(&[("super.users", "")]).await;
    assert!(broker.connect().await.read_all(LOG).await.len() >= 5);

    let events = broker.into_events().await;
    let (produced, others): (Vec<_>, Vec<_>) = events.into_iter().partition(|it| summary(it) == "produce t denied");
    assert_eq!(produced.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum::<u64>(), 50);
    let denials = [&format!("fetch {LOG} denied"), "describe_redpanda_roles kafka-cluster denied"];
    assert_eq!(summaries(&others), [&["start"][..], &denials, &["stop", "start", "stop", "start", "stop"]].concat());
    assert_eq!((&others[1]["status_id"], &others[1]["actor"]["user"]["type_id"]), (&json!(2), &json!(1)));
}

#[tokio::test]
async fn no_client_can_forge_trim_or_delete_it_but_its_own_retention_applies() {
    let broker = TestBroker::start_with(&[("log.retention.check.interval.ms", "10")]).await;
    let mut connection = broker.connect().await;
    assert_eq!(connection.ask(create(LOG)).await.first_error(), Some(ErrorCode::INVALID_REQUEST));
    assert_eq!(connection.set("audit_enabled", Some("true")).await, None);
    eventually("the log has begun", async || broker.metric("audit_events_written_total").await == 1).await;

    assert_eq!(connection.append(LOG, batch(b"{}")).await.error_code, ErrorCode::INVALID_TOPIC_EXCEPTION);
    let partitions = vec![delete_records_request::DeleteRecordsPartition { partition_index: 0, offset: Offset(-1) }];
    let topics = vec![delete_records_request::DeleteRecordsTopic { name: LOG.into(), partitions }];
    let trimmed = connection.ask(DeleteRecordsRequest { topics, timeout_ms: 0 }).await;
    assert_eq!(trimmed.first_error(), Some(ErrorCode::INVALID_TOPIC_EXCEPTION));
    let topics =
        vec![write_txn_markers_request::WritableTxnMarkerTopic { name: LOG.into(), partition_indexes: vec![0] }];
    let markers = vec![write_txn_markers_request::WritableTxnMarker { topics, ..Default::default() }];
    let marked = connection.ask(WriteTxnMarkersRequest { markers }).await;
    assert_eq!(marked.first_error(), Some(ErrorCode::INVALID_TOPIC_EXCEPTION));
    let topics = vec![add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: LOG.into(), partitions: vec![0] }];
    let transactions =
        vec![add_partitions_to_txn_request::AddPartitionsToTxnTransaction { topics, ..Default::default() }];
    let added = connection.ask(AddPartitionsToTxnRequest { transactions, ..Default::default() }).await;
    assert_eq!(added.first_error(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let forbidden = Some(ErrorCode::POLICY_VIOLATION);
    assert_eq!(connection.ask(delete(LOG)).await.first_error(), forbidden);
    assert_eq!(connection.ask(alter(2, LOG, "retention.ms", Some("1"))).await.first_error(), forbidden);
    let excluded = connection.set("audit_excluded_topics", Some(LOG)).await;
    assert_eq!(excluded, Some(ErrorCode::INVALID_REQUEST));

    // Retention has run once another topic has lost its record.
    connection.set("log.retention.bytes", Some("0")).await;
    connection.set("log.retention.ms", Some("1")).await;
    connection.make_topic("t", &[]).await;
    connection.append("t", batch(b"x")).await;
    let is_trimmed = async |connection: &mut Connection, topic| {
        connection.ask_at(BY_NAME, fetch(topic, 0)).await.first_error() == Some(ErrorCode::OFFSET_OUT_OF_RANGE)
    };
    eventually("retention has run", async || is_trimmed(&mut connection, "t").await).await;
    assert!(!is_trimmed(&mut connection, LOG).await);

    let broker = broker.restart_with(&[("audit_log_retention_ms", "1")]).await;
    let mut connection = broker.connect().await;
    eventually("old events are gone", async || is_trimmed(&mut connection, LOG).await).await;
}

#[tokio::test]
async fn on_a_full_disk_what_cannot_be_recorded_is_refused_and_a_stop_loses_nothing() {
    let broker = TestBroker::start_with(&[AUTHORIZER, SUPERUSER]).await;
    let mut connection = broker.connect().await;
    let creations = vec![grant(ResourceType::Topic, "*", Operation::All)];
    assert_eq!(connection.ask(CreateAclsRequest { creations }).await.first_error(), None);

    let broker = broker.restart_with(&[ON, FULL_DISK, SMALL_QUEUE, ("super.users", "")]).await;
    let mut connection = broker.connect().await;
    let denied = until_refused(&mut connection, |group| alter(32, group, "a", None)).await;
    let allowed = until_refused(&mut connection, |topic| alter(2, topic, "a", None)).await;
    assert!(denied > 10 && allowed > 10, "denials leave room for others: {denied}, {allowed}");
    let long_name = "refused".repeat(30);
    assert_eq!(connection.ask(create(&long_name)).await.first_error(), UNAVAILABLE);
    let described = connection.ask(MetadataRequest { topics: None, ..Default::default() }).await;
    assert_eq!(Vec::from_iter(described.topics.iter().flat_map(|it| &it.name)), [LOG]);
    assert_eq!(broker.metric("audit_events_rejected_total").await, 3);
    assert!(broker.metric("audit_queued_bytes").await <= 65_536);

    assert_eq!(broker.into_events().await.len(), ["start", "stop"].len() + denied + allowed);
}

#[tokio::test]
async fn an_operator_gets_out_of_a_full_disk_by_permitting_or_by_freeing_it() {
    let types = ("audit_enabled_event_types", r#"["management", "produce"]"#);
    let broker = TestBroker::start_with(&[ON, AUTHORIZER, SUPERUSER, FULL_DISK, SMALL_QUEUE, types]).await;
    let mut connection = broker.connect().await;
    let mut names = (0..1000).map(|index| format!("t{index:04}"));
    let mut produce =
        async |connection: &mut Connection| connection.append(&names.next().unwrap(), batch(b"x")).await.error_code;
    while Some(produce(&mut connection).await) != UNAVAILABLE {}

    assert_eq!(connection.set("audit_failure_policy", Some("permit")).await, None);
    assert_eq!(produce(&mut connection).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(broker.metric("audit_events_dropped_total").await, 1);

    assert_eq!(connection.set("audit_failure_policy", None).await, None);
    assert_eq!(Some(produce(&mut connection).await), UNAVAILABLE);
    assert_eq!(connection.set(FULL_DISK.0, Some("0")).await, None);
    eventually("the queue is written", async || broker.metric("audit_queued_bytes").await == 0).await;
    assert_eq!(produce(&mut connection).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    let events = broker.into_events().await;
    assert_eq!(events.iter().filter(|event| summary(event).starts_with("incremental_alter_configs")).count(), 3);
}

#[tokio::test]
async fn logins_are_recorded_without_passwords_and_a_flood_of_bad_ones_does_not_lock_the_operator_out() {
    let broker = TestBroker::start_with(&[&SASL[..], &[ON, FULL_DISK, SMALL_QUEUE]].concat()).await;
    let log_in = async |message: &str| broker.connect().await.log_in("PLAIN", message).await.first_error();
    assert_eq!(log_in("\0admin\0guessed").await, Some(ErrorCode::SASL_AUTHENTICATION_FAILED));
    let mut recorded = 1;
    while log_in("guessed").await != UNAVAILABLE {
        recorded += 1;
        assert!(recorded < 1000, "the queue has no limit");
    }
    assert_eq!(log_in("\0admin\0hunter2:b").await, None);

    let events = broker.into_events().await;
    let logins: Vec<_> = events.iter().filter(|event| event["type_uid"] == 300_201).collect();
    assert_eq!(logins.len(), recorded + 1);
    let facts = |event: &Value| json!([event["status_id"], event["user"], event["auth_protocol"]]);
    assert_eq!(facts(logins[0]), json!([2, { "name": "admin", "type_id": 1 }, "PLAIN"]));
    assert_eq!(logins[0]["status_detail"], "invalid user name or password");
    assert_eq!(facts(logins[recorded]), json!([1, { "name": "admin", "type_id": 2 }, "PLAIN"]));
    let text = Value::from(events).to_string();
    assert!(!text.contains("hunter2") && !text.contains("guessed"));
}
