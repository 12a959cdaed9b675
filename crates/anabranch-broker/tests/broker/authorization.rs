//! Every API that the broker advertises, as seen by a client with no rights; and ACLs across a restart.

use std::collections::BTreeSet;

use anabranch_protocol::acl::{ANY, Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::*;
use anabranch_protocol::{ApiKey, ErrorCode, Field, Request, TopicId};

use crate::harness::{Connection, TestBroker};
use crate::records::{BY_NAME, batch, fetch, produce, sole};

pub(crate) const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const TOPIC: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
const GROUP: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;
const CLUSTER: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;

/// A message with these fields, and the defaults for the rest.
macro_rules! with {
    ($($Type:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$($Type)::+>::default();
        $(message.$field = $value;)*
        message
    }};
}

async fn as_superuser() -> TestBroker {
    TestBroker::start_with(&[AUTHORIZER, ("super.users", "User:ANONYMOUS")]).await
}

async fn demoted(broker: TestBroker) -> TestBroker {
    TestBroker { config: broker.config.set("super.users", ""), ..broker }.restart().await
}

fn commit(topic: &str, topic_id: TopicId) -> OffsetCommitRequest {
    let topic = offset_commit_request::OffsetCommitRequestTopic {
        name: topic.into(),
        topic_id,
        partitions: vec![Default::default()],
    };
    with!(OffsetCommitRequest { group_id: "g".into(), topics: vec![topic] })
}

fn acl(topic: &str, operation: Operation, permission: Permission) -> create_acls_request::AclCreation {
    create_acls_request::AclCreation {
        resource_type: ResourceType::Topic.code(),
        resource_name: topic.into(),
        resource_pattern_type: PatternType::Literal.code(),
        principal: "User:*".into(),
        host: "127.0.0.0/8".into(),
        operation: operation.code(),
        permission_type: permission.code(),
    }
}

struct Walk {
    connection: Connection,
    visited: BTreeSet<i16>,
}

impl Walk {
    async fn refuses<R: Request>(&mut self, code: ErrorCode, request: R) {
        self.refuses_at(R::VERSIONS.max, code, request).await;
    }

    async fn refuses_at<R: Request>(&mut self, version: i16, code: ErrorCode, request: R) {
        assert_eq!(self.ask_at(version, request).await.first_error(), Some(code), "{} version {version}", R::KEY);
    }

    async fn ask_at<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.visited.insert(R::KEY.0);
        self.connection.ask_at(version, request).await
    }

    async fn records(&mut self, topic: &str) {
        let name = || topic.to_owned();
        self.refuses_at(BY_NAME, TOPIC, produce(topic, batch(b"x"))).await;
        self.refuses_at(BY_NAME, TOPIC, fetch(topic, 0)).await;
        let asked = list_offsets_request::ListOffsetsTopic { name: name(), partitions: vec![Default::default()] };
        self.refuses(TOPIC, with!(ListOffsetsRequest { topics: vec![asked] })).await;
        let asked = offset_for_leader_epoch_request::OffsetForLeaderTopic {
            topic: name(),
            partitions: vec![Default::default()],
        };
        self.refuses(TOPIC, with!(OffsetForLeaderEpochRequest { topics: vec![asked] })).await;
        let asked = delete_records_request::DeleteRecordsTopic { name: name(), partitions: vec![Default::default()] };
        self.refuses(TOPIC, with!(DeleteRecordsRequest { topics: vec![asked] })).await;
    }

    async fn topics(&mut self, topic: &str) {
        let name = || topic.to_owned();
        let asked = with!(metadata_request::MetadataRequestTopic { name: Some(name()) });
        self.refuses(TOPIC, with!(MetadataRequest { topics: Some(vec![asked]) })).await;
        let asked = describe_topic_partitions_request::TopicRequest { name: name() };
        self.refuses(TOPIC, with!(DescribeTopicPartitionsRequest { topics: vec![asked], cursor: None })).await;
        let asked = with!(create_topics_request::CreatableTopic { name: name() });
        self.refuses(TOPIC, with!(CreateTopicsRequest { topics: vec![asked] })).await;
        self.refuses_at(5, TOPIC, with!(DeleteTopicsRequest { topic_names: vec![name()] })).await;
        let asked = with!(create_partitions_request::CreatePartitionsTopic { name: name(), count: 2 });
        self.refuses(TOPIC, with!(CreatePartitionsRequest { topics: vec![asked] })).await;
    }

    async fn by_id(&mut self, topic_id: TopicId) {
        let (mut producing, mut fetching) = (produce("", batch(b"x")), fetch("", 0));
        (producing.topic_data[0].topic_id, fetching.topics[0].topic_id) = (topic_id, topic_id);
        self.refuses(TOPIC, producing).await;
        self.refuses(TOPIC, fetching).await;
        let asked = metadata_request::MetadataRequestTopic { topic_id, name: None };
        let described =
            self.connection.ask(with!(MetadataRequest { topics: Some(vec![asked]) })).await.topics.remove(0);
        assert_eq!((described.error_code, described.name), (TOPIC, None));
        let asked = delete_topics_request::DeleteTopicState { topic_id, name: None };
        let deleted = self.connection.ask(with!(DeleteTopicsRequest { topics: vec![asked] })).await.responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (TOPIC, None));
    }

    async fn settings(&mut self, code: ErrorCode, kind: i8, name: &str) {
        use {alter_configs_request as whole, incremental_alter_configs_request as partial};
        let name = || name.to_owned();
        let asked =
            with!(describe_configs_request::DescribeConfigsResource { resource_type: kind, resource_name: name() });
        self.refuses(code, with!(DescribeConfigsRequest { resources: vec![asked] })).await;
        let asked = with!(whole::AlterConfigsResource { resource_type: kind, resource_name: name() });
        self.refuses(code, with!(AlterConfigsRequest { resources: vec![asked] })).await;
        let asked = with!(partial::AlterConfigsResource { resource_type: kind, resource_name: name() });
        self.refuses(code, with!(IncrementalAlterConfigsRequest { resources: vec![asked] })).await;
    }

    async fn groups(&mut self, topic_id: TopicId) {
        let id = || "g".to_owned();
        self.refuses(GROUP, with!(FindCoordinatorRequest { coordinator_keys: vec![id()] })).await;
        self.refuses(GROUP, with!(JoinGroupRequest { group_id: id() })).await;
        self.refuses(GROUP, with!(SyncGroupRequest { group_id: id() })).await;
        self.refuses(GROUP, with!(HeartbeatRequest { group_id: id() })).await;
        self.refuses(GROUP, with!(ConsumerGroupHeartbeatRequest { group_id: id() })).await;
        self.refuses(GROUP, with!(ConsumerGroupDescribeRequest { group_ids: vec![id()] })).await;
        self.refuses(GROUP, with!(LeaveGroupRequest { group_id: id() })).await;
        self.refuses(GROUP, commit("", topic_id)).await;
        self.refuses_at(7, GROUP, with!(OffsetFetchRequest { group_id: id(), topics: None })).await;
        self.refuses(GROUP, with!(OffsetDeleteRequest { group_id: id() })).await;
        self.refuses(GROUP, with!(DescribeGroupsRequest { groups: vec![id()] })).await;
        self.refuses(GROUP, with!(DeleteGroupsRequest { groups_names: vec![id()] })).await;
    }

    async fn transactions(&mut self) {
        let (id, refused) = (|| "t".to_owned(), ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
        self.refuses(refused, with!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![id()] })).await;
        self.refuses(refused, with!(InitProducerIdRequest { transactional_id: Some(id()) })).await;
        let asked = add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: "kept".into(), partitions: vec![0] };
        self.refuses_at(3, refused, with!(AddPartitionsToTxnRequest { v3_and_below_topics: vec![asked] })).await;
        self.refuses(CLUSTER, AddPartitionsToTxnRequest::default()).await;
        self.refuses(refused, with!(AddOffsetsToTxnRequest { transactional_id: id() })).await;
        let asked =
            with!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { partitions: vec![Default::default()] });
        self.refuses(refused, with!(TxnOffsetCommitRequest { transactional_id: id(), topics: vec![asked] })).await;
        self.refuses(refused, with!(EndTxnRequest { transactional_id: id() })).await;
        self.refuses(refused, DescribeTransactionsRequest { transactional_ids: vec![id()] }).await;
        assert_eq!(self.ask_at(0, ListTransactionsRequest::default()).await.transaction_states, []);
        let asked = describe_producers_request::TopicRequest { name: "kept".into(), partition_indexes: vec![0] };
        self.refuses(TOPIC, DescribeProducersRequest { topics: vec![asked] }).await;
        let asked =
            write_txn_markers_request::WritableTxnMarkerTopic { name: "kept".into(), partition_indexes: vec![0] };
        let asked = with!(write_txn_markers_request::WritableTxnMarker { topics: vec![asked] });
        self.refuses(CLUSTER, WriteTxnMarkersRequest { markers: vec![asked] }).await;
    }

    async fn cluster(&mut self) {
        self.refuses(CLUSTER, with!(InitProducerIdRequest { transactional_id: None })).await;
        self.refuses(CLUSTER, DescribeLogDirsRequest::default()).await;
        self.refuses(CLUSTER, ElectLeadersRequest::default()).await;
        self.refuses(CLUSTER, DescribeQuorumRequest::default()).await;
        self.refuses(CLUSTER, AlterPartitionReassignmentsRequest::default()).await;
        self.refuses(CLUSTER, ListPartitionReassignmentsRequest::default()).await;
        self.refuses(CLUSTER, ListConfigResourcesRequest::default()).await;
        self.refuses(CLUSTER, DescribeClientQuotasRequest::default()).await;
        self.refuses(CLUSTER, with!(AlterClientQuotasRequest { entries: vec![Default::default()] })).await;
        self.refuses(CLUSTER, DescribeAclsRequest::default()).await;
        self.refuses(CLUSTER, CreateAclsRequest { creations: vec![Default::default()] }).await;
        self.refuses(CLUSTER, DeleteAclsRequest { filters: vec![Default::default()] }).await;
        self.refuses(CLUSTER, DescribeRedpandaRolesRequest::default()).await;
        self.refuses(CLUSTER, DescribeUserScramCredentialsRequest::default()).await;
        self.refuses(CLUSTER, with!(AlterUserScramCredentialsRequest { deletions: vec![Default::default()] })).await;
        self.refuses(ErrorCode::ILLEGAL_SASL_STATE, SaslHandshakeRequest::default()).await;
        self.refuses(ErrorCode::ILLEGAL_SASL_STATE, SaslAuthenticateRequest::default()).await;
    }

    /// These have no error for it: they leave out what the client may not see.
    async fn lists(&mut self) {
        assert_eq!(self.ask_at(0, ListGroupsRequest::default()).await.groups, []);
        assert_eq!(self.ask_at(0, MetadataRequest::default()).await.topics, []);
        assert_eq!(self.ask_at(0, with!(DescribeTopicPartitionsRequest { cursor: None })).await.topics, []);
        let asked = with!(DescribeClusterRequest { include_cluster_authorized_operations: true });
        assert_eq!(self.ask_at(0, asked).await.cluster_authorized_operations, 0);
    }
}

/// An API that is added to the table fails this until it has its line in the walk.
#[tokio::test]
async fn every_advertised_api_refuses_a_client_with_no_rights() {
    let broker = as_superuser().await;
    let mut connection = broker.connect().await;
    connection.make_topic("kept", &[]).await;
    let topic_id = connection.ask(with!(MetadataRequest { topics: None })).await.topics[0].topic_id;
    connection.ask(with!(FindCoordinatorRequest { coordinator_keys: vec!["g".into()] })).await;
    connection.succeed(commit("", topic_id)).await;
    connection.ask(with!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec!["t".into()] })).await;
    let init = with!(InitProducerIdRequest { transactional_id: Some("t".into()), transaction_timeout_ms: 1 });
    connection.succeed(init).await;

    let broker = demoted(broker).await;
    let mut walk = Walk { connection: broker.connect().await, visited: BTreeSet::new() };
    for topic in ["kept", "missing"] {
        walk.records(topic).await;
        walk.topics(topic).await;
        walk.settings(TOPIC, 2, topic).await;
    }
    walk.by_id(topic_id).await;
    walk.settings(CLUSTER, 4, "0").await;
    walk.settings(GROUP, 32, "g").await;
    walk.groups(topic_id).await;
    walk.transactions().await;
    walk.cluster().await;
    walk.lists().await;

    let advertised = walk.ask_at(0, ApiVersionsRequest::default()).await.api_keys;
    let unvisited = advertised.iter().filter(|api| !walk.visited.contains(&api.api_key));
    assert_eq!(unvisited.map(|api| ApiKey(api.api_key)).collect::<Vec<_>>(), []);
}

#[tokio::test]
async fn acls_outlast_a_restart_and_so_does_their_deletion() {
    let broker = as_superuser().await;
    let mut connection = broker.connect().await;
    let grant = |topic| acl(topic, Operation::Write, Permission::Allow);
    for topic in ["granted", "revoked"] {
        connection.make_topic(topic, &[]).await;
        assert_eq!(connection.ask(CreateAclsRequest { creations: vec![grant(topic)] }).await.first_error(), None);
    }

    let broker = broker.restart().await;
    let filter = delete_acls_request::DeleteAclsFilter {
        resource_type_filter: ANY,
        resource_name_filter: Some("revoked".into()),
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let deleted = broker.connect().await.ask(DeleteAclsRequest { filters: vec![filter] }).await;
    assert_eq!(deleted.filter_results[0].matching_acls.len(), 1);

    let broker = demoted(broker).await;
    let mut connection = broker.connect().await;
    for (topic, error) in [("granted", None), ("revoked", Some(TOPIC))] {
        assert_eq!(connection.ask_at(BY_NAME, produce(topic, batch(b"x"))).await.first_error(), error);
    }
}

#[tokio::test]
async fn a_denial_reaches_a_fetch_that_is_waiting() {
    let broker = TestBroker::start_with(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]).await;
    let (mut reader, mut writer) = (broker.connect().await, broker.connect().await);
    writer.make_topic("t", &[]).await;
    reader.send(BY_NAME, FetchRequest { min_bytes: 1, max_wait_ms: i32::MAX, ..fetch("t", 0) }).await;
    for (operation, permission) in [(Operation::All, Permission::Allow), (Operation::Read, Permission::Deny)] {
        let creations = vec![acl("t", operation, permission)];
        assert_eq!(writer.ask(CreateAclsRequest { creations }).await.first_error(), None);
    }
    assert_eq!(writer.append("t", batch(b"secret")).await.error_code, ErrorCode::NONE);
    let fetched = sole(reader.receive::<FetchRequest>().await);
    assert_eq!((fetched.error_code, fetched.records.unwrap().len()), (TOPIC, 0));
}
