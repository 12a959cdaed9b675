//! Apache Kafka 4.4's messages. `examples/generate.rs` writes this file.

macro_rules! with_apache_apis {
    ($table:ident; $($more:tt)*) => { $table! {
        0 PRODUCE "Produce" ProduceRequest ProduceResponse,
        1 FETCH "Fetch" FetchRequest FetchResponse,
        2 LIST_OFFSETS "ListOffsets" ListOffsetsRequest ListOffsetsResponse,
        3 METADATA "Metadata" MetadataRequest MetadataResponse,
        8 OFFSET_COMMIT "OffsetCommit" OffsetCommitRequest OffsetCommitResponse,
        9 OFFSET_FETCH "OffsetFetch" OffsetFetchRequest OffsetFetchResponse,
        10 FIND_COORDINATOR "FindCoordinator" FindCoordinatorRequest FindCoordinatorResponse,
        11 JOIN_GROUP "JoinGroup" JoinGroupRequest JoinGroupResponse,
        12 HEARTBEAT "Heartbeat" HeartbeatRequest HeartbeatResponse,
        13 LEAVE_GROUP "LeaveGroup" LeaveGroupRequest LeaveGroupResponse,
        14 SYNC_GROUP "SyncGroup" SyncGroupRequest SyncGroupResponse,
        15 DESCRIBE_GROUPS "DescribeGroups" DescribeGroupsRequest DescribeGroupsResponse,
        16 LIST_GROUPS "ListGroups" ListGroupsRequest ListGroupsResponse,
        17 SASL_HANDSHAKE "SaslHandshake" SaslHandshakeRequest SaslHandshakeResponse,
        18 API_VERSIONS "ApiVersions" ApiVersionsRequest ApiVersionsResponse,
        19 CREATE_TOPICS "CreateTopics" CreateTopicsRequest CreateTopicsResponse,
        20 DELETE_TOPICS "DeleteTopics" DeleteTopicsRequest DeleteTopicsResponse,
        21 DELETE_RECORDS "DeleteRecords" DeleteRecordsRequest DeleteRecordsResponse,
        22 INIT_PRODUCER_ID "InitProducerId" InitProducerIdRequest InitProducerIdResponse,
        23 OFFSET_FOR_LEADER_EPOCH "OffsetForLeaderEpoch" OffsetForLeaderEpochRequest OffsetForLeaderEpochResponse,
        24 ADD_PARTITIONS_TO_TXN "AddPartitionsToTxn" AddPartitionsToTxnRequest AddPartitionsToTxnResponse,
        25 ADD_OFFSETS_TO_TXN "AddOffsetsToTxn" AddOffsetsToTxnRequest AddOffsetsToTxnResponse,
        26 END_TXN "EndTxn" EndTxnRequest EndTxnResponse,
        27 WRITE_TXN_MARKERS "WriteTxnMarkers" WriteTxnMarkersRequest WriteTxnMarkersResponse,
        28 TXN_OFFSET_COMMIT "TxnOffsetCommit" TxnOffsetCommitRequest TxnOffsetCommitResponse,
        29 DESCRIBE_ACLS "DescribeAcls" DescribeAclsRequest DescribeAclsResponse,
        30 CREATE_ACLS "CreateAcls" CreateAclsRequest CreateAclsResponse,
        31 DELETE_ACLS "DeleteAcls" DeleteAclsRequest DeleteAclsResponse,
        32 DESCRIBE_CONFIGS "DescribeConfigs" DescribeConfigsRequest DescribeConfigsResponse,
        33 ALTER_CONFIGS "AlterConfigs" AlterConfigsRequest AlterConfigsResponse,
        35 DESCRIBE_LOG_DIRS "DescribeLogDirs" DescribeLogDirsRequest DescribeLogDirsResponse,
        36 SASL_AUTHENTICATE "SaslAuthenticate" SaslAuthenticateRequest SaslAuthenticateResponse,
        37 CREATE_PARTITIONS "CreatePartitions" CreatePartitionsRequest CreatePartitionsResponse,
        42 DELETE_GROUPS "DeleteGroups" DeleteGroupsRequest DeleteGroupsResponse,
        43 ELECT_LEADERS "ElectLeaders" ElectLeadersRequest ElectLeadersResponse,
        44 INCREMENTAL_ALTER_CONFIGS "IncrementalAlterConfigs" IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse,
        45 ALTER_PARTITION_REASSIGNMENTS "AlterPartitionReassignments" AlterPartitionReassignmentsRequest AlterPartitionReassignmentsResponse,
        46 LIST_PARTITION_REASSIGNMENTS "ListPartitionReassignments" ListPartitionReassignmentsRequest ListPartitionReassignmentsResponse,
        47 OFFSET_DELETE "OffsetDelete" OffsetDeleteRequest OffsetDeleteResponse,
        48 DESCRIBE_CLIENT_QUOTAS "DescribeClientQuotas" DescribeClientQuotasRequest DescribeClientQuotasResponse,
        49 ALTER_CLIENT_QUOTAS "AlterClientQuotas" AlterClientQuotasRequest AlterClientQuotasResponse,
        50 DESCRIBE_USER_SCRAM_CREDENTIALS "DescribeUserScramCredentials" DescribeUserScramCredentialsRequest DescribeUserScramCredentialsResponse,
        51 ALTER_USER_SCRAM_CREDENTIALS "AlterUserScramCredentials" AlterUserScramCredentialsRequest AlterUserScramCredentialsResponse,
        55 DESCRIBE_QUORUM "DescribeQuorum" DescribeQuorumRequest DescribeQuorumResponse,
        60 DESCRIBE_CLUSTER "DescribeCluster" DescribeClusterRequest DescribeClusterResponse,
        61 DESCRIBE_PRODUCERS "DescribeProducers" DescribeProducersRequest DescribeProducersResponse,
        65 DESCRIBE_TRANSACTIONS "DescribeTransactions" DescribeTransactionsRequest DescribeTransactionsResponse,
        66 LIST_TRANSACTIONS "ListTransactions" ListTransactionsRequest ListTransactionsResponse,
        68 CONSUMER_GROUP_HEARTBEAT "ConsumerGroupHeartbeat" ConsumerGroupHeartbeatRequest ConsumerGroupHeartbeatResponse,
        69 CONSUMER_GROUP_DESCRIBE "ConsumerGroupDescribe" ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse,
        74 LIST_CONFIG_RESOURCES "ListConfigResources" ListConfigResourcesRequest ListConfigResourcesResponse,
        75 DESCRIBE_TOPIC_PARTITIONS "DescribeTopicPartitions" DescribeTopicPartitionsRequest DescribeTopicPartitionsResponse,
        $($more)*
    } };
}
pub(super) use with_apache_apis;

pub use produce_request::ProduceRequest;
pub mod produce_request {
    use crate::Records;
    use crate::TopicId;
    crate::message! {
        pub struct ProduceRequest [versions 3..=13, flexible 9] {
            transactional_id: Option<String> [3.., null 3..],
            acks: i16 [0..],
            timeout_ms: i32 [0..],
            topic_data: Vec<TopicProduceData> [0..],
        }
        pub struct TopicProduceData {
            name: String [0..=12],
            topic_id: TopicId [13..],
            partition_data: Vec<PartitionProduceData> [0..],
        }
        pub struct PartitionProduceData {
            index: i32 [0..],
            records: Option<Records> [0.., null 0..],
        }
    }
}

pub use produce_response::ProduceResponse;
pub mod produce_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::Offset;
    use crate::TopicId;
    crate::message! {
        pub struct ProduceResponse [versions 3..=13, flexible 9] {
            responses: Vec<TopicProduceResponse> [0..],
            throttle_time_ms: i32 [1..],
            node_endpoints: Vec<NodeEndpoint> [10.., tag 0],
        }
        pub struct TopicProduceResponse {
            name: String [0..=12],
            topic_id: TopicId [13..],
            partition_responses: Vec<PartitionProduceResponse> [0..],
        }
        pub struct PartitionProduceResponse {
            index: i32 [0..],
            error_code: ErrorCode [0..],
            base_offset: Offset [0..],
            log_append_time_ms: i64 [2..] = -1,
            log_start_offset: Offset [5..] = Offset(-1),
            record_errors: Vec<BatchIndexAndErrorMessage> [8..],
            error_message: Option<String> [8.., null 8..],
            current_leader: LeaderIdAndEpoch [10.., tag 0],
        }
        pub struct BatchIndexAndErrorMessage {
            batch_index: i32 [8..],
            batch_index_error_message: Option<String> [8.., null 8..],
        }
        pub struct LeaderIdAndEpoch {
            leader_id: NodeId [10..] = NodeId(-1),
            leader_epoch: LeaderEpoch [10..] = LeaderEpoch(-1),
        }
        pub struct NodeEndpoint {
            node_id: NodeId [10..],
            host: String [10..],
            port: i32 [10..],
            rack: Option<String> [10.., null 10..],
        }
    }
}

pub use fetch_request::FetchRequest;
pub mod fetch_request {
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::Offset;
    use crate::TopicId;
    use crate::Uuid;
    crate::message! {
        pub struct FetchRequest [versions 4..=18, flexible 12] {
            cluster_id: Option<String> [12.., null 12.., tag 0],
            replica_id: NodeId [0..=14] = NodeId(-1),
            replica_state: ReplicaState [15.., tag 1],
            max_wait_ms: i32 [0..],
            min_bytes: i32 [0..],
            max_bytes: i32 [3..] = 0x7fffffff,
            isolation_level: i8 [4..],
            session_id: i32 [7..],
            session_epoch: i32 [7..] = -1,
            topics: Vec<FetchTopic> [0..],
            forgotten_topics_data: Vec<ForgottenTopic> [7..],
            rack_id: String [11..],
        }
        pub struct ReplicaState {
            replica_id: NodeId [15..] = NodeId(-1),
            replica_epoch: i64 [15..] = -1,
        }
        pub struct FetchTopic {
            topic: String [0..=12],
            topic_id: TopicId [13..],
            partitions: Vec<FetchPartition> [0..],
        }
        pub struct FetchPartition {
            partition: i32 [0..],
            current_leader_epoch: LeaderEpoch [9..] = LeaderEpoch(-1),
            fetch_offset: Offset [0..],
            last_fetched_epoch: LeaderEpoch [12..] = LeaderEpoch(-1),
            log_start_offset: Offset [5..] = Offset(-1),
            partition_max_bytes: i32 [0..],
            replica_directory_id: Uuid [17.., tag 0],
            high_watermark: Offset [18.., tag 1] = Offset(9223372036854775807),
        }
        pub struct ForgottenTopic {
            topic: String [7..=12],
            topic_id: TopicId [13..],
            partitions: Vec<i32> [7..],
        }
    }
}

pub use fetch_response::FetchResponse;
pub mod fetch_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::Offset;
    use crate::ProducerId;
    use crate::Records;
    use crate::TopicId;
    crate::message! {
        pub struct FetchResponse [versions 4..=18, flexible 12] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [7..],
            session_id: i32 [7..],
            responses: Vec<FetchableTopicResponse> [0..],
            node_endpoints: Vec<NodeEndpoint> [16.., tag 0],
        }
        pub struct FetchableTopicResponse {
            topic: String [0..=12],
            topic_id: TopicId [13..],
            partitions: Vec<PartitionData> [0..],
        }
        pub struct PartitionData {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
            high_watermark: Offset [0..],
            last_stable_offset: Offset [4..] = Offset(-1),
            log_start_offset: Offset [5..] = Offset(-1),
            diverging_epoch: EpochEndOffset [12.., tag 0],
            current_leader: LeaderIdAndEpoch [12.., tag 1],
            snapshot_id: SnapshotId [12.., tag 2],
            aborted_transactions: Option<Vec<AbortedTransaction>> [4.., null 4..],
            preferred_read_replica: NodeId [11..] = NodeId(-1),
            records: Option<Records> [0.., null 0..],
        }
        pub struct EpochEndOffset {
            epoch: i32 [12..] = -1,
            end_offset: Offset [12..] = Offset(-1),
        }
        pub struct LeaderIdAndEpoch {
            leader_id: NodeId [12..] = NodeId(-1),
            leader_epoch: LeaderEpoch [12..] = LeaderEpoch(-1),
        }
        pub struct SnapshotId {
            end_offset: Offset [0..] = Offset(-1),
            epoch: i32 [0..] = -1,
        }
        pub struct AbortedTransaction {
            producer_id: ProducerId [4..],
            first_offset: Offset [4..],
        }
        pub struct NodeEndpoint {
            node_id: NodeId [16..],
            host: String [16..],
            port: i32 [16..],
            rack: Option<String> [16.., null 16..],
        }
    }
}

pub use list_offsets_request::ListOffsetsRequest;
pub mod list_offsets_request {
    use crate::LeaderEpoch;
    use crate::NodeId;
    crate::message! {
        pub struct ListOffsetsRequest [versions 1..=11, flexible 6] {
            replica_id: NodeId [0..],
            isolation_level: i8 [2..],
            topics: Vec<ListOffsetsTopic> [0..],
            timeout_ms: i32 [10..],
        }
        pub struct ListOffsetsTopic {
            name: String [0..],
            partitions: Vec<ListOffsetsPartition> [0..],
        }
        pub struct ListOffsetsPartition {
            partition_index: i32 [0..],
            current_leader_epoch: LeaderEpoch [4..] = LeaderEpoch(-1),
            timestamp: i64 [0..],
        }
    }
}

pub use list_offsets_response::ListOffsetsResponse;
pub mod list_offsets_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::Offset;
    crate::message! {
        pub struct ListOffsetsResponse [versions 1..=11, flexible 6] {
            throttle_time_ms: i32 [2..],
            topics: Vec<ListOffsetsTopicResponse> [0..],
        }
        pub struct ListOffsetsTopicResponse {
            name: String [0..],
            partitions: Vec<ListOffsetsPartitionResponse> [0..],
        }
        pub struct ListOffsetsPartitionResponse {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
            timestamp: i64 [1..] = -1,
            offset: Offset [1..] = Offset(-1),
            leader_epoch: LeaderEpoch [4..] = LeaderEpoch(-1),
        }
    }
}

pub use metadata_request::MetadataRequest;
pub mod metadata_request {
    use crate::TopicId;
    crate::message! {
        pub struct MetadataRequest [versions 0..=13, flexible 9] {
            topics: Option<Vec<MetadataRequestTopic>> [0.., null 1..],
            allow_auto_topic_creation: bool [4..] = true,
            include_cluster_authorized_operations: bool [8..=10],
            include_topic_authorized_operations: bool [8..],
        }
        pub struct MetadataRequestTopic {
            topic_id: TopicId [10..],
            name: Option<String> [0.., null 10..],
        }
    }
}

pub use metadata_response::MetadataResponse;
pub mod metadata_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::TopicId;
    crate::message! {
        pub struct MetadataResponse [versions 0..=13, flexible 9] {
            throttle_time_ms: i32 [3..],
            brokers: Vec<MetadataResponseBroker> [0..],
            cluster_id: Option<String> [2.., null 2..],
            controller_id: NodeId [1..] = NodeId(-1),
            topics: Vec<MetadataResponseTopic> [0..],
            cluster_authorized_operations: i32 [8..=10] = -2147483648,
            error_code: ErrorCode [13..],
        }
        pub struct MetadataResponseBroker {
            node_id: NodeId [0..],
            host: String [0..],
            port: i32 [0..],
            rack: Option<String> [1.., null 1..],
        }
        pub struct MetadataResponseTopic {
            error_code: ErrorCode [0..],
            name: Option<String> [0.., null 12..],
            topic_id: TopicId [10..],
            is_internal: bool [1..],
            partitions: Vec<MetadataResponsePartition> [0..],
            topic_authorized_operations: i32 [8..] = -2147483648,
        }
        pub struct MetadataResponsePartition {
            error_code: ErrorCode [0..],
            partition_index: i32 [0..],
            leader_id: NodeId [0..],
            leader_epoch: LeaderEpoch [7..] = LeaderEpoch(-1),
            replica_nodes: Vec<NodeId> [0..],
            isr_nodes: Vec<NodeId> [0..],
            offline_replicas: Vec<NodeId> [5..],
        }
    }
}

pub use offset_commit_request::OffsetCommitRequest;
pub mod offset_commit_request {
    use crate::LeaderEpoch;
    use crate::Offset;
    use crate::TopicId;
    crate::message! {
        pub struct OffsetCommitRequest [versions 2..=10, flexible 8] {
            group_id: String [0..],
            generation_id_or_member_epoch: i32 [1..] = -1,
            member_id: String [1..],
            group_instance_id: Option<String> [7.., null 7..],
            retention_time_ms: i64 [2..=4] = -1,
            topics: Vec<OffsetCommitRequestTopic> [0..],
        }
        pub struct OffsetCommitRequestTopic {
            name: String [0..=9],
            topic_id: TopicId [10..],
            partitions: Vec<OffsetCommitRequestPartition> [0..],
        }
        pub struct OffsetCommitRequestPartition {
            partition_index: i32 [0..],
            committed_offset: Offset [0..],
            committed_leader_epoch: LeaderEpoch [6..] = LeaderEpoch(-1),
            committed_metadata: Option<String> [0.., null 0..],
        }
    }
}

pub use offset_commit_response::OffsetCommitResponse;
pub mod offset_commit_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct OffsetCommitResponse [versions 2..=10, flexible 8] {
            throttle_time_ms: i32 [3..],
            topics: Vec<OffsetCommitResponseTopic> [0..],
        }
        pub struct OffsetCommitResponseTopic {
            name: String [0..=9],
            topic_id: TopicId [10..],
            partitions: Vec<OffsetCommitResponsePartition> [0..],
        }
        pub struct OffsetCommitResponsePartition {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use offset_fetch_request::OffsetFetchRequest;
pub mod offset_fetch_request {
    use crate::TopicId;
    crate::message! {
        pub struct OffsetFetchRequest [versions 1..=10, flexible 6] {
            group_id: String [0..=7],
            topics: Option<Vec<OffsetFetchRequestTopic>> [0..=7, null 2..=7],
            groups: Vec<OffsetFetchRequestGroup> [8..],
            require_stable: bool [7..],
        }
        pub struct OffsetFetchRequestTopic {
            name: String [0..=7],
            partition_indexes: Vec<i32> [0..=7],
        }
        pub struct OffsetFetchRequestGroup {
            group_id: String [8..],
            member_id: Option<String> [9.., null 9..],
            member_epoch: i32 [9..] = -1,
            topics: Option<Vec<OffsetFetchRequestTopics>> [8.., null 8..],
        }
        pub struct OffsetFetchRequestTopics {
            name: String [8..=9],
            topic_id: TopicId [10..],
            partition_indexes: Vec<i32> [8..],
        }
    }
}

pub use offset_fetch_response::OffsetFetchResponse;
pub mod offset_fetch_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::Offset;
    use crate::TopicId;
    crate::message! {
        pub struct OffsetFetchResponse [versions 1..=10, flexible 6] {
            throttle_time_ms: i32 [3..],
            topics: Vec<OffsetFetchResponseTopic> [0..=7],
            error_code: ErrorCode [2..=7],
            groups: Vec<OffsetFetchResponseGroup> [8..],
        }
        pub struct OffsetFetchResponseTopic {
            name: String [0..=7],
            partitions: Vec<OffsetFetchResponsePartition> [0..=7],
        }
        pub struct OffsetFetchResponsePartition {
            partition_index: i32 [0..=7],
            committed_offset: Offset [0..=7],
            committed_leader_epoch: LeaderEpoch [5..=7] = LeaderEpoch(-1),
            metadata: Option<String> [0..=7, null 0..=7],
            error_code: ErrorCode [0..=7],
        }
        pub struct OffsetFetchResponseGroup {
            group_id: String [8..],
            topics: Vec<OffsetFetchResponseTopics> [8..],
            error_code: ErrorCode [8..],
        }
        pub struct OffsetFetchResponseTopics {
            name: String [8..=9],
            topic_id: TopicId [10..],
            partitions: Vec<OffsetFetchResponsePartitions> [8..],
        }
        pub struct OffsetFetchResponsePartitions {
            partition_index: i32 [8..],
            committed_offset: Offset [8..],
            committed_leader_epoch: LeaderEpoch [8..] = LeaderEpoch(-1),
            metadata: Option<String> [8.., null 8..],
            error_code: ErrorCode [8..],
        }
    }
}

pub use find_coordinator_request::FindCoordinatorRequest;
pub mod find_coordinator_request {
    crate::message! {
        pub struct FindCoordinatorRequest [versions 0..=6, flexible 3] {
            key: String [0..=3],
            key_type: i8 [1..],
            coordinator_keys: Vec<String> [4..],
        }
    }
}

pub use find_coordinator_response::FindCoordinatorResponse;
pub mod find_coordinator_response {
    use crate::ErrorCode;
    use crate::NodeId;
    crate::message! {
        pub struct FindCoordinatorResponse [versions 0..=6, flexible 3] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [0..=3],
            error_message: Option<String> [1..=3, null 1..=3],
            node_id: NodeId [0..=3],
            host: String [0..=3],
            port: i32 [0..=3],
            coordinators: Vec<Coordinator> [4..],
        }
        pub struct Coordinator {
            key: String [4..],
            node_id: NodeId [4..],
            host: String [4..],
            port: i32 [4..],
            error_code: ErrorCode [4..],
            error_message: Option<String> [4.., null 4..],
        }
    }
}

pub use join_group_request::JoinGroupRequest;
pub mod join_group_request {
    use bytes::Bytes;
    crate::message! {
        pub struct JoinGroupRequest [versions 0..=9, flexible 6] {
            group_id: String [0..],
            session_timeout_ms: i32 [0..],
            rebalance_timeout_ms: i32 [1..] = -1,
            member_id: String [0..],
            group_instance_id: Option<String> [5.., null 5..],
            protocol_type: String [0..],
            protocols: Vec<JoinGroupRequestProtocol> [0..],
            reason: Option<String> [8.., null 8..],
        }
        pub struct JoinGroupRequestProtocol {
            name: String [0..],
            metadata: Bytes [0..],
        }
    }
}

pub use join_group_response::JoinGroupResponse;
pub mod join_group_response {
    use bytes::Bytes;
    use crate::ErrorCode;
    crate::message! {
        pub struct JoinGroupResponse [versions 0..=9, flexible 6] {
            throttle_time_ms: i32 [2..],
            error_code: ErrorCode [0..],
            generation_id: i32 [0..] = -1,
            protocol_type: Option<String> [7.., null 7..],
            protocol_name: Option<String> [0.., null 7..],
            leader: String [0..],
            skip_assignment: bool [9..],
            member_id: String [0..],
            members: Vec<JoinGroupResponseMember> [0..],
        }
        pub struct JoinGroupResponseMember {
            member_id: String [0..],
            group_instance_id: Option<String> [5.., null 5..],
            metadata: Bytes [0..],
        }
    }
}

pub use heartbeat_request::HeartbeatRequest;
pub mod heartbeat_request {
    crate::message! {
        pub struct HeartbeatRequest [versions 0..=4, flexible 4] {
            group_id: String [0..],
            generation_id: i32 [0..],
            member_id: String [0..],
            group_instance_id: Option<String> [3.., null 3..],
        }
    }
}

pub use heartbeat_response::HeartbeatResponse;
pub mod heartbeat_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct HeartbeatResponse [versions 0..=4, flexible 4] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use leave_group_request::LeaveGroupRequest;
pub mod leave_group_request {
    crate::message! {
        pub struct LeaveGroupRequest [versions 0..=5, flexible 4] {
            group_id: String [0..],
            member_id: String [0..=2],
            members: Vec<MemberIdentity> [3..],
        }
        pub struct MemberIdentity {
            member_id: String [3..],
            group_instance_id: Option<String> [3.., null 3..],
            reason: Option<String> [5.., null 5..],
        }
    }
}

pub use leave_group_response::LeaveGroupResponse;
pub mod leave_group_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct LeaveGroupResponse [versions 0..=5, flexible 4] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [0..],
            members: Vec<MemberResponse> [3..],
        }
        pub struct MemberResponse {
            member_id: String [3..],
            group_instance_id: Option<String> [3.., null 3..],
            error_code: ErrorCode [3..],
        }
    }
}

pub use sync_group_request::SyncGroupRequest;
pub mod sync_group_request {
    use bytes::Bytes;
    crate::message! {
        pub struct SyncGroupRequest [versions 0..=5, flexible 4] {
            group_id: String [0..],
            generation_id: i32 [0..],
            member_id: String [0..],
            group_instance_id: Option<String> [3.., null 3..],
            protocol_type: Option<String> [5.., null 5..],
            protocol_name: Option<String> [5.., null 5..],
            assignments: Vec<SyncGroupRequestAssignment> [0..],
        }
        pub struct SyncGroupRequestAssignment {
            member_id: String [0..],
            assignment: Bytes [0..],
        }
    }
}

pub use sync_group_response::SyncGroupResponse;
pub mod sync_group_response {
    use bytes::Bytes;
    use crate::ErrorCode;
    crate::message! {
        pub struct SyncGroupResponse [versions 0..=5, flexible 4] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [0..],
            protocol_type: Option<String> [5.., null 5..],
            protocol_name: Option<String> [5.., null 5..],
            assignment: Bytes [0..],
        }
    }
}

pub use describe_groups_request::DescribeGroupsRequest;
pub mod describe_groups_request {
    crate::message! {
        pub struct DescribeGroupsRequest [versions 0..=6, flexible 5] {
            groups: Vec<String> [0..],
            include_authorized_operations: bool [3..],
        }
    }
}

pub use describe_groups_response::DescribeGroupsResponse;
pub mod describe_groups_response {
    use bytes::Bytes;
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeGroupsResponse [versions 0..=6, flexible 5] {
            throttle_time_ms: i32 [1..],
            groups: Vec<DescribedGroup> [0..],
        }
        pub struct DescribedGroup {
            error_code: ErrorCode [0..],
            error_message: Option<String> [6.., null 6..],
            group_id: String [0..],
            group_state: String [0..],
            protocol_type: String [0..],
            protocol_data: String [0..],
            members: Vec<DescribedGroupMember> [0..],
            authorized_operations: i32 [3..] = -2147483648,
        }
        pub struct DescribedGroupMember {
            member_id: String [0..],
            group_instance_id: Option<String> [4.., null 4..],
            client_id: String [0..],
            client_host: String [0..],
            member_metadata: Bytes [0..],
            member_assignment: Bytes [0..],
        }
    }
}

pub use list_groups_request::ListGroupsRequest;
pub mod list_groups_request {
    crate::message! {
        pub struct ListGroupsRequest [versions 0..=5, flexible 3] {
            states_filter: Vec<String> [4..],
            types_filter: Vec<String> [5..],
        }
    }
}

pub use list_groups_response::ListGroupsResponse;
pub mod list_groups_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct ListGroupsResponse [versions 0..=5, flexible 3] {
            throttle_time_ms: i32 [1..],
            error_code: ErrorCode [0..],
            groups: Vec<ListedGroup> [0..],
        }
        pub struct ListedGroup {
            group_id: String [0..],
            protocol_type: String [0..],
            group_state: String [4..],
            group_type: String [5..],
        }
    }
}

pub use sasl_handshake_request::SaslHandshakeRequest;
pub mod sasl_handshake_request {
    crate::message! {
        pub struct SaslHandshakeRequest [versions 0..=1] {
            mechanism: String [0..],
        }
    }
}

pub use sasl_handshake_response::SaslHandshakeResponse;
pub mod sasl_handshake_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct SaslHandshakeResponse [versions 0..=1] {
            error_code: ErrorCode [0..],
            mechanisms: Vec<String> [0..],
        }
    }
}

pub use api_versions_request::ApiVersionsRequest;
pub mod api_versions_request {
    use crate::NodeId;
    crate::message! {
        pub struct ApiVersionsRequest [versions 0..=5, flexible 3] {
            client_software_name: String [3..],
            client_software_version: String [3..],
            cluster_id: Option<String> [5.., null 5..],
            node_id: NodeId [5..] = NodeId(-1),
        }
    }
}

pub use api_versions_response::ApiVersionsResponse;
pub mod api_versions_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct ApiVersionsResponse [versions 0..=5, flexible 3] {
            error_code: ErrorCode [0..],
            api_keys: Vec<ApiVersion> [0..],
            throttle_time_ms: i32 [1..],
            supported_features: Vec<SupportedFeatureKey> [3.., tag 0],
            finalized_features_epoch: i64 [3.., tag 1] = -1,
            finalized_features: Vec<FinalizedFeatureKey> [3.., tag 2],
            zk_migration_ready: bool [3.., tag 3],
        }
        pub struct ApiVersion {
            api_key: i16 [0..],
            min_version: i16 [0..],
            max_version: i16 [0..],
        }
        pub struct SupportedFeatureKey {
            name: String [3..],
            min_version: i16 [3..],
            max_version: i16 [3..],
        }
        pub struct FinalizedFeatureKey {
            name: String [3..],
            max_version_level: i16 [3..],
            min_version_level: i16 [3..],
        }
    }
}

pub use create_topics_request::CreateTopicsRequest;
pub mod create_topics_request {
    use crate::NodeId;
    crate::message! {
        pub struct CreateTopicsRequest [versions 2..=7, flexible 5] {
            topics: Vec<CreatableTopic> [0..],
            timeout_ms: i32 [0..] = 60000,
            validate_only: bool [1..],
        }
        pub struct CreatableTopic {
            name: String [0..],
            num_partitions: i32 [0..],
            replication_factor: i16 [0..],
            assignments: Vec<CreatableReplicaAssignment> [0..],
            configs: Vec<CreatableTopicConfig> [0..],
        }
        pub struct CreatableReplicaAssignment {
            partition_index: i32 [0..],
            broker_ids: Vec<NodeId> [0..],
        }
        pub struct CreatableTopicConfig {
            name: String [0..],
            value: Option<String> [0.., null 0..],
        }
    }
}

pub use create_topics_response::CreateTopicsResponse;
pub mod create_topics_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct CreateTopicsResponse [versions 2..=7, flexible 5] {
            throttle_time_ms: i32 [2..],
            topics: Vec<CreatableTopicResult> [0..],
        }
        pub struct CreatableTopicResult {
            name: String [0..],
            topic_id: TopicId [7..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [1.., null 0..],
            topic_config_error_code: ErrorCode [5.., tag 0],
            num_partitions: i32 [5..] = -1,
            replication_factor: i16 [5..] = -1,
            configs: Option<Vec<CreatableTopicConfigs>> [5.., null 5..],
        }
        pub struct CreatableTopicConfigs {
            name: String [5..],
            value: Option<String> [5.., null 5..],
            read_only: bool [5..],
            config_source: i8 [5..] = -1,
            is_sensitive: bool [5..],
        }
    }
}

pub use delete_topics_request::DeleteTopicsRequest;
pub mod delete_topics_request {
    use crate::TopicId;
    crate::message! {
        pub struct DeleteTopicsRequest [versions 1..=6, flexible 4] {
            topics: Vec<DeleteTopicState> [6..],
            topic_names: Vec<String> [0..=5],
            timeout_ms: i32 [0..],
        }
        pub struct DeleteTopicState {
            name: Option<String> [6.., null 6..],
            topic_id: TopicId [6..],
        }
    }
}

pub use delete_topics_response::DeleteTopicsResponse;
pub mod delete_topics_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct DeleteTopicsResponse [versions 1..=6, flexible 4] {
            throttle_time_ms: i32 [1..],
            responses: Vec<DeletableTopicResult> [0..],
        }
        pub struct DeletableTopicResult {
            name: Option<String> [0.., null 6..],
            topic_id: TopicId [6..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [5.., null 5..],
        }
    }
}

pub use delete_records_request::DeleteRecordsRequest;
pub mod delete_records_request {
    use crate::Offset;
    crate::message! {
        pub struct DeleteRecordsRequest [versions 0..=2, flexible 2] {
            topics: Vec<DeleteRecordsTopic> [0..],
            timeout_ms: i32 [0..],
        }
        pub struct DeleteRecordsTopic {
            name: String [0..],
            partitions: Vec<DeleteRecordsPartition> [0..],
        }
        pub struct DeleteRecordsPartition {
            partition_index: i32 [0..],
            offset: Offset [0..],
        }
    }
}

pub use delete_records_response::DeleteRecordsResponse;
pub mod delete_records_response {
    use crate::ErrorCode;
    use crate::Offset;
    crate::message! {
        pub struct DeleteRecordsResponse [versions 0..=2, flexible 2] {
            throttle_time_ms: i32 [0..],
            topics: Vec<DeleteRecordsTopicResult> [0..],
        }
        pub struct DeleteRecordsTopicResult {
            name: String [0..],
            partitions: Vec<DeleteRecordsPartitionResult> [0..],
        }
        pub struct DeleteRecordsPartitionResult {
            partition_index: i32 [0..],
            low_watermark: Offset [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use init_producer_id_request::InitProducerIdRequest;
pub mod init_producer_id_request {
    use crate::ProducerId;
    crate::message! {
        pub struct InitProducerIdRequest [versions 0..=5, flexible 2] {
            transactional_id: Option<String> [0.., null 0..],
            transaction_timeout_ms: i32 [0..],
            producer_id: ProducerId [3..] = ProducerId(-1),
            producer_epoch: i16 [3..] = -1,
            enable2_pc: bool [6..],
            keep_prepared_txn: bool [6..],
        }
    }
}

pub use init_producer_id_response::InitProducerIdResponse;
pub mod init_producer_id_response {
    use crate::ErrorCode;
    use crate::ProducerId;
    crate::message! {
        pub struct InitProducerIdResponse [versions 0..=5, flexible 2] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            producer_id: ProducerId [0..] = ProducerId(-1),
            producer_epoch: i16 [0..],
            ongoing_txn_producer_id: ProducerId [6..] = ProducerId(-1),
            ongoing_txn_producer_epoch: i16 [6..] = -1,
        }
    }
}

pub use offset_for_leader_epoch_request::OffsetForLeaderEpochRequest;
pub mod offset_for_leader_epoch_request {
    use crate::LeaderEpoch;
    use crate::NodeId;
    crate::message! {
        pub struct OffsetForLeaderEpochRequest [versions 2..=4, flexible 4] {
            replica_id: NodeId [3..] = NodeId(-2),
            topics: Vec<OffsetForLeaderTopic> [0..],
        }
        pub struct OffsetForLeaderTopic {
            topic: String [0..],
            partitions: Vec<OffsetForLeaderPartition> [0..],
        }
        pub struct OffsetForLeaderPartition {
            partition: i32 [0..],
            current_leader_epoch: LeaderEpoch [2..] = LeaderEpoch(-1),
            leader_epoch: LeaderEpoch [0..],
        }
    }
}

pub use offset_for_leader_epoch_response::OffsetForLeaderEpochResponse;
pub mod offset_for_leader_epoch_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::Offset;
    crate::message! {
        pub struct OffsetForLeaderEpochResponse [versions 2..=4, flexible 4] {
            throttle_time_ms: i32 [2..],
            topics: Vec<OffsetForLeaderTopicResult> [0..],
        }
        pub struct OffsetForLeaderTopicResult {
            topic: String [0..],
            partitions: Vec<EpochEndOffset> [0..],
        }
        pub struct EpochEndOffset {
            error_code: ErrorCode [0..],
            partition: i32 [0..],
            leader_epoch: LeaderEpoch [1..] = LeaderEpoch(-1),
            end_offset: Offset [0..] = Offset(-1),
        }
    }
}

pub use add_partitions_to_txn_request::AddPartitionsToTxnRequest;
pub mod add_partitions_to_txn_request {
    use crate::ProducerId;
    crate::message! {
        pub struct AddPartitionsToTxnRequest [versions 0..=5, flexible 3] {
            transactions: Vec<AddPartitionsToTxnTransaction> [4..],
            v3_and_below_transactional_id: String [0..=3],
            v3_and_below_producer_id: ProducerId [0..=3],
            v3_and_below_producer_epoch: i16 [0..=3],
            v3_and_below_topics: Vec<AddPartitionsToTxnTopic> [0..=3],
        }
        pub struct AddPartitionsToTxnTransaction {
            transactional_id: String [4..],
            producer_id: ProducerId [4..],
            producer_epoch: i16 [4..],
            verify_only: bool [4..],
            topics: Vec<AddPartitionsToTxnTopic> [4..],
        }
        pub struct AddPartitionsToTxnTopic {
            name: String [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use add_partitions_to_txn_response::AddPartitionsToTxnResponse;
pub mod add_partitions_to_txn_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AddPartitionsToTxnResponse [versions 0..=5, flexible 3] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [4..],
            results_by_transaction: Vec<AddPartitionsToTxnResult> [4..],
            results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult> [0..=3],
        }
        pub struct AddPartitionsToTxnResult {
            transactional_id: String [4..],
            topic_results: Vec<AddPartitionsToTxnTopicResult> [4..],
        }
        pub struct AddPartitionsToTxnTopicResult {
            name: String [0..],
            results_by_partition: Vec<AddPartitionsToTxnPartitionResult> [0..],
        }
        pub struct AddPartitionsToTxnPartitionResult {
            partition_index: i32 [0..],
            partition_error_code: ErrorCode [0..],
        }
    }
}

pub use add_offsets_to_txn_request::AddOffsetsToTxnRequest;
pub mod add_offsets_to_txn_request {
    use crate::ProducerId;
    crate::message! {
        pub struct AddOffsetsToTxnRequest [versions 0..=4, flexible 3] {
            transactional_id: String [0..],
            producer_id: ProducerId [0..],
            producer_epoch: i16 [0..],
            group_id: String [0..],
        }
    }
}

pub use add_offsets_to_txn_response::AddOffsetsToTxnResponse;
pub mod add_offsets_to_txn_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AddOffsetsToTxnResponse [versions 0..=4, flexible 3] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use end_txn_request::EndTxnRequest;
pub mod end_txn_request {
    use crate::ProducerId;
    crate::message! {
        pub struct EndTxnRequest [versions 0..=5, flexible 3] {
            transactional_id: String [0..],
            producer_id: ProducerId [0..],
            producer_epoch: i16 [0..],
            committed: bool [0..],
        }
    }
}

pub use end_txn_response::EndTxnResponse;
pub mod end_txn_response {
    use crate::ErrorCode;
    use crate::ProducerId;
    crate::message! {
        pub struct EndTxnResponse [versions 0..=5, flexible 3] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            producer_id: ProducerId [5..] = ProducerId(-1),
            producer_epoch: i16 [5..] = -1,
        }
    }
}

pub use write_txn_markers_request::WriteTxnMarkersRequest;
pub mod write_txn_markers_request {
    use crate::ProducerId;
    crate::message! {
        pub struct WriteTxnMarkersRequest [versions 1..=2, flexible 1] {
            markers: Vec<WritableTxnMarker> [0..],
        }
        pub struct WritableTxnMarker {
            producer_id: ProducerId [0..],
            producer_epoch: i16 [0..],
            transaction_result: bool [0..],
            topics: Vec<WritableTxnMarkerTopic> [0..],
            coordinator_epoch: i32 [0..],
            transaction_version: i8 [2..],
        }
        pub struct WritableTxnMarkerTopic {
            name: String [0..],
            partition_indexes: Vec<i32> [0..],
        }
    }
}

pub use write_txn_markers_response::WriteTxnMarkersResponse;
pub mod write_txn_markers_response {
    use crate::ErrorCode;
    use crate::ProducerId;
    crate::message! {
        pub struct WriteTxnMarkersResponse [versions 1..=2, flexible 1] {
            markers: Vec<WritableTxnMarkerResult> [0..],
        }
        pub struct WritableTxnMarkerResult {
            producer_id: ProducerId [0..],
            topics: Vec<WritableTxnMarkerTopicResult> [0..],
        }
        pub struct WritableTxnMarkerTopicResult {
            name: String [0..],
            partitions: Vec<WritableTxnMarkerPartitionResult> [0..],
        }
        pub struct WritableTxnMarkerPartitionResult {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use txn_offset_commit_request::TxnOffsetCommitRequest;
pub mod txn_offset_commit_request {
    use crate::LeaderEpoch;
    use crate::Offset;
    use crate::ProducerId;
    use crate::TopicId;
    crate::message! {
        pub struct TxnOffsetCommitRequest [versions 0..=6, flexible 3] {
            transactional_id: String [0..],
            group_id: String [0..],
            producer_id: ProducerId [0..],
            producer_epoch: i16 [0..],
            generation_id_or_member_epoch: i32 [3..] = -1,
            member_id: String [3..],
            group_instance_id: Option<String> [3.., null 3..],
            topics: Vec<TxnOffsetCommitRequestTopic> [0..],
        }
        pub struct TxnOffsetCommitRequestTopic {
            name: String [0..=5],
            topic_id: TopicId [6..],
            partitions: Vec<TxnOffsetCommitRequestPartition> [0..],
        }
        pub struct TxnOffsetCommitRequestPartition {
            partition_index: i32 [0..],
            committed_offset: Offset [0..],
            committed_leader_epoch: LeaderEpoch [2..] = LeaderEpoch(-1),
            committed_metadata: Option<String> [0.., null 0..],
        }
    }
}

pub use txn_offset_commit_response::TxnOffsetCommitResponse;
pub mod txn_offset_commit_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct TxnOffsetCommitResponse [versions 0..=6, flexible 3] {
            throttle_time_ms: i32 [0..],
            topics: Vec<TxnOffsetCommitResponseTopic> [0..],
        }
        pub struct TxnOffsetCommitResponseTopic {
            name: String [0..=5],
            topic_id: TopicId [6..],
            partitions: Vec<TxnOffsetCommitResponsePartition> [0..],
        }
        pub struct TxnOffsetCommitResponsePartition {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use describe_acls_request::DescribeAclsRequest;
pub mod describe_acls_request {
    crate::message! {
        pub struct DescribeAclsRequest [versions 1..=3, flexible 2] {
            resource_type_filter: i8 [0..],
            resource_name_filter: Option<String> [0.., null 0..],
            pattern_type_filter: i8 [1..] = 3,
            principal_filter: Option<String> [0.., null 0..],
            host_filter: Option<String> [0.., null 0..],
            operation: i8 [0..],
            permission_type: i8 [0..],
        }
    }
}

pub use describe_acls_response::DescribeAclsResponse;
pub mod describe_acls_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeAclsResponse [versions 1..=3, flexible 2] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            resources: Vec<DescribeAclsResource> [0..],
        }
        pub struct DescribeAclsResource {
            resource_type: i8 [0..],
            resource_name: String [0..],
            pattern_type: i8 [1..] = 3,
            acls: Vec<AclDescription> [0..],
        }
        pub struct AclDescription {
            principal: String [0..],
            host: String [0..],
            operation: i8 [0..],
            permission_type: i8 [0..],
        }
    }
}

pub use create_acls_request::CreateAclsRequest;
pub mod create_acls_request {
    crate::message! {
        pub struct CreateAclsRequest [versions 1..=3, flexible 2] {
            creations: Vec<AclCreation> [0..],
        }
        pub struct AclCreation {
            resource_type: i8 [0..],
            resource_name: String [0..],
            resource_pattern_type: i8 [1..] = 3,
            principal: String [0..],
            host: String [0..],
            operation: i8 [0..],
            permission_type: i8 [0..],
        }
    }
}

pub use create_acls_response::CreateAclsResponse;
pub mod create_acls_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct CreateAclsResponse [versions 1..=3, flexible 2] {
            throttle_time_ms: i32 [0..],
            results: Vec<AclCreationResult> [0..],
        }
        pub struct AclCreationResult {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
        }
    }
}

pub use delete_acls_request::DeleteAclsRequest;
pub mod delete_acls_request {
    crate::message! {
        pub struct DeleteAclsRequest [versions 1..=3, flexible 2] {
            filters: Vec<DeleteAclsFilter> [0..],
        }
        pub struct DeleteAclsFilter {
            resource_type_filter: i8 [0..],
            resource_name_filter: Option<String> [0.., null 0..],
            pattern_type_filter: i8 [1..] = 3,
            principal_filter: Option<String> [0.., null 0..],
            host_filter: Option<String> [0.., null 0..],
            operation: i8 [0..],
            permission_type: i8 [0..],
        }
    }
}

pub use delete_acls_response::DeleteAclsResponse;
pub mod delete_acls_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DeleteAclsResponse [versions 1..=3, flexible 2] {
            throttle_time_ms: i32 [0..],
            filter_results: Vec<DeleteAclsFilterResult> [0..],
        }
        pub struct DeleteAclsFilterResult {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            matching_acls: Vec<DeleteAclsMatchingAcl> [0..],
        }
        pub struct DeleteAclsMatchingAcl {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            resource_type: i8 [0..],
            resource_name: String [0..],
            pattern_type: i8 [1..] = 3,
            principal: String [0..],
            host: String [0..],
            operation: i8 [0..],
            permission_type: i8 [0..],
        }
    }
}

pub use describe_configs_request::DescribeConfigsRequest;
pub mod describe_configs_request {
    crate::message! {
        pub struct DescribeConfigsRequest [versions 1..=4, flexible 4] {
            resources: Vec<DescribeConfigsResource> [0..],
            include_synonyms: bool [1..],
            include_documentation: bool [3..],
        }
        pub struct DescribeConfigsResource {
            resource_type: i8 [0..],
            resource_name: String [0..],
            configuration_keys: Option<Vec<String>> [0.., null 0..],
        }
    }
}

pub use describe_configs_response::DescribeConfigsResponse;
pub mod describe_configs_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeConfigsResponse [versions 1..=4, flexible 4] {
            throttle_time_ms: i32 [0..],
            results: Vec<DescribeConfigsResult> [0..],
        }
        pub struct DescribeConfigsResult {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            resource_type: i8 [0..],
            resource_name: String [0..],
            configs: Vec<DescribeConfigsResourceResult> [0..],
        }
        pub struct DescribeConfigsResourceResult {
            name: String [0..],
            value: Option<String> [0.., null 0..],
            read_only: bool [0..],
            config_source: i8 [1..] = -1,
            is_sensitive: bool [0..],
            synonyms: Vec<DescribeConfigsSynonym> [1..],
            config_type: i8 [3..],
            documentation: Option<String> [3.., null 0..],
        }
        pub struct DescribeConfigsSynonym {
            name: String [1..],
            value: Option<String> [1.., null 0..],
            source: i8 [1..],
        }
    }
}

pub use alter_configs_request::AlterConfigsRequest;
pub mod alter_configs_request {
    crate::message! {
        pub struct AlterConfigsRequest [versions 0..=2, flexible 2] {
            resources: Vec<AlterConfigsResource> [0..],
            validate_only: bool [0..],
        }
        pub struct AlterConfigsResource {
            resource_type: i8 [0..],
            resource_name: String [0..],
            configs: Vec<AlterableConfig> [0..],
        }
        pub struct AlterableConfig {
            name: String [0..],
            value: Option<String> [0.., null 0..],
        }
    }
}

pub use alter_configs_response::AlterConfigsResponse;
pub mod alter_configs_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AlterConfigsResponse [versions 0..=2, flexible 2] {
            throttle_time_ms: i32 [0..],
            responses: Vec<AlterConfigsResourceResponse> [0..],
        }
        pub struct AlterConfigsResourceResponse {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            resource_type: i8 [0..],
            resource_name: String [0..],
        }
    }
}

pub use describe_log_dirs_request::DescribeLogDirsRequest;
pub mod describe_log_dirs_request {
    crate::message! {
        pub struct DescribeLogDirsRequest [versions 1..=5, flexible 2] {
            topics: Option<Vec<DescribableLogDirTopic>> [0.., null 0..],
        }
        pub struct DescribableLogDirTopic {
            topic: String [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use describe_log_dirs_response::DescribeLogDirsResponse;
pub mod describe_log_dirs_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeLogDirsResponse [versions 1..=5, flexible 2] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [3..],
            results: Vec<DescribeLogDirsResult> [0..],
        }
        pub struct DescribeLogDirsResult {
            error_code: ErrorCode [0..],
            log_dir: String [0..],
            topics: Vec<DescribeLogDirsTopic> [0..],
            total_bytes: i64 [4..] = -1,
            usable_bytes: i64 [4..] = -1,
            is_cordoned: bool [5..],
        }
        pub struct DescribeLogDirsTopic {
            name: String [0..],
            partitions: Vec<DescribeLogDirsPartition> [0..],
        }
        pub struct DescribeLogDirsPartition {
            partition_index: i32 [0..],
            partition_size: i64 [0..],
            offset_lag: i64 [0..],
            is_future_key: bool [0..],
        }
    }
}

pub use sasl_authenticate_request::SaslAuthenticateRequest;
pub mod sasl_authenticate_request {
    use bytes::Bytes;
    crate::message! {
        pub struct SaslAuthenticateRequest [versions 0..=2, flexible 2] {
            auth_bytes: Bytes [0..],
        }
    }
}

pub use sasl_authenticate_response::SaslAuthenticateResponse;
pub mod sasl_authenticate_response {
    use bytes::Bytes;
    use crate::ErrorCode;
    crate::message! {
        pub struct SaslAuthenticateResponse [versions 0..=2, flexible 2] {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            auth_bytes: Bytes [0..],
            session_lifetime_ms: i64 [1..],
        }
    }
}

pub use create_partitions_request::CreatePartitionsRequest;
pub mod create_partitions_request {
    use crate::NodeId;
    crate::message! {
        pub struct CreatePartitionsRequest [versions 0..=3, flexible 2] {
            topics: Vec<CreatePartitionsTopic> [0..],
            timeout_ms: i32 [0..],
            validate_only: bool [0..],
        }
        pub struct CreatePartitionsTopic {
            name: String [0..],
            count: i32 [0..],
            assignments: Option<Vec<CreatePartitionsAssignment>> [0.., null 0..],
        }
        pub struct CreatePartitionsAssignment {
            broker_ids: Vec<NodeId> [0..],
        }
    }
}

pub use create_partitions_response::CreatePartitionsResponse;
pub mod create_partitions_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct CreatePartitionsResponse [versions 0..=3, flexible 2] {
            throttle_time_ms: i32 [0..],
            results: Vec<CreatePartitionsTopicResult> [0..],
        }
        pub struct CreatePartitionsTopicResult {
            name: String [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
        }
    }
}

pub use delete_groups_request::DeleteGroupsRequest;
pub mod delete_groups_request {
    crate::message! {
        pub struct DeleteGroupsRequest [versions 0..=3, flexible 2] {
            groups_names: Vec<String> [0..],
        }
    }
}

pub use delete_groups_response::DeleteGroupsResponse;
pub mod delete_groups_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DeleteGroupsResponse [versions 0..=3, flexible 2] {
            throttle_time_ms: i32 [0..],
            results: Vec<DeletableGroupResult> [0..],
        }
        pub struct DeletableGroupResult {
            group_id: String [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [3.., null 3..],
        }
    }
}

pub use elect_leaders_request::ElectLeadersRequest;
pub mod elect_leaders_request {
    crate::message! {
        pub struct ElectLeadersRequest [versions 0..=2, flexible 2] {
            election_type: i8 [1..],
            topic_partitions: Option<Vec<TopicPartitions>> [0.., null 0..],
            timeout_ms: i32 [0..] = 60000,
        }
        pub struct TopicPartitions {
            topic: String [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use elect_leaders_response::ElectLeadersResponse;
pub mod elect_leaders_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct ElectLeadersResponse [versions 0..=2, flexible 2] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [1..],
            replica_election_results: Vec<ReplicaElectionResult> [0..],
        }
        pub struct ReplicaElectionResult {
            topic: String [0..],
            partition_result: Vec<PartitionResult> [0..],
        }
        pub struct PartitionResult {
            partition_id: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
        }
    }
}

pub use incremental_alter_configs_request::IncrementalAlterConfigsRequest;
pub mod incremental_alter_configs_request {
    crate::message! {
        pub struct IncrementalAlterConfigsRequest [versions 0..=1, flexible 1] {
            resources: Vec<AlterConfigsResource> [0..],
            validate_only: bool [0..],
        }
        pub struct AlterConfigsResource {
            resource_type: i8 [0..],
            resource_name: String [0..],
            configs: Vec<AlterableConfig> [0..],
        }
        pub struct AlterableConfig {
            name: String [0..],
            config_operation: i8 [0..],
            value: Option<String> [0.., null 0..],
        }
    }
}

pub use incremental_alter_configs_response::IncrementalAlterConfigsResponse;
pub mod incremental_alter_configs_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct IncrementalAlterConfigsResponse [versions 0..=1, flexible 1] {
            throttle_time_ms: i32 [0..],
            responses: Vec<AlterConfigsResourceResponse> [0..],
        }
        pub struct AlterConfigsResourceResponse {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            resource_type: i8 [0..],
            resource_name: String [0..],
        }
    }
}

pub use alter_partition_reassignments_request::AlterPartitionReassignmentsRequest;
pub mod alter_partition_reassignments_request {
    use crate::NodeId;
    crate::message! {
        pub struct AlterPartitionReassignmentsRequest [versions 0..=1, flexible 0] {
            timeout_ms: i32 [0..] = 60000,
            allow_replication_factor_change: bool [1..] = true,
            topics: Vec<ReassignableTopic> [0..],
        }
        pub struct ReassignableTopic {
            name: String [0..],
            partitions: Vec<ReassignablePartition> [0..],
        }
        pub struct ReassignablePartition {
            partition_index: i32 [0..],
            replicas: Option<Vec<NodeId>> [0.., null 0..],
        }
    }
}

pub use alter_partition_reassignments_response::AlterPartitionReassignmentsResponse;
pub mod alter_partition_reassignments_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AlterPartitionReassignmentsResponse [versions 0..=1, flexible 0] {
            throttle_time_ms: i32 [0..],
            allow_replication_factor_change: bool [1..] = true,
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            responses: Vec<ReassignableTopicResponse> [0..],
        }
        pub struct ReassignableTopicResponse {
            name: String [0..],
            partitions: Vec<ReassignablePartitionResponse> [0..],
        }
        pub struct ReassignablePartitionResponse {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
        }
    }
}

pub use list_partition_reassignments_request::ListPartitionReassignmentsRequest;
pub mod list_partition_reassignments_request {
    crate::message! {
        pub struct ListPartitionReassignmentsRequest [versions 0..=0, flexible 0] {
            timeout_ms: i32 [0..] = 60000,
            topics: Option<Vec<ListPartitionReassignmentsTopics>> [0.., null 0..],
        }
        pub struct ListPartitionReassignmentsTopics {
            name: String [0..],
            partition_indexes: Vec<i32> [0..],
        }
    }
}

pub use list_partition_reassignments_response::ListPartitionReassignmentsResponse;
pub mod list_partition_reassignments_response {
    use crate::ErrorCode;
    use crate::NodeId;
    crate::message! {
        pub struct ListPartitionReassignmentsResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            topics: Vec<OngoingTopicReassignment> [0..],
        }
        pub struct OngoingTopicReassignment {
            name: String [0..],
            partitions: Vec<OngoingPartitionReassignment> [0..],
        }
        pub struct OngoingPartitionReassignment {
            partition_index: i32 [0..],
            replicas: Vec<NodeId> [0..],
            adding_replicas: Vec<NodeId> [0..],
            removing_replicas: Vec<NodeId> [0..],
        }
    }
}

pub use offset_delete_request::OffsetDeleteRequest;
pub mod offset_delete_request {
    crate::message! {
        pub struct OffsetDeleteRequest [versions 0..=0] {
            group_id: String [0..],
            topics: Vec<OffsetDeleteRequestTopic> [0..],
        }
        pub struct OffsetDeleteRequestTopic {
            name: String [0..],
            partitions: Vec<OffsetDeleteRequestPartition> [0..],
        }
        pub struct OffsetDeleteRequestPartition {
            partition_index: i32 [0..],
        }
    }
}

pub use offset_delete_response::OffsetDeleteResponse;
pub mod offset_delete_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct OffsetDeleteResponse [versions 0..=0] {
            error_code: ErrorCode [0..],
            throttle_time_ms: i32 [0..],
            topics: Vec<OffsetDeleteResponseTopic> [0..],
        }
        pub struct OffsetDeleteResponseTopic {
            name: String [0..],
            partitions: Vec<OffsetDeleteResponsePartition> [0..],
        }
        pub struct OffsetDeleteResponsePartition {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
        }
    }
}

pub use describe_client_quotas_request::DescribeClientQuotasRequest;
pub mod describe_client_quotas_request {
    crate::message! {
        pub struct DescribeClientQuotasRequest [versions 0..=1, flexible 1] {
            components: Vec<ComponentData> [0..],
            strict: bool [0..],
        }
        pub struct ComponentData {
            entity_type: String [0..],
            match_type: i8 [0..],
            r#match: Option<String> [0.., null 0..],
        }
    }
}

pub use describe_client_quotas_response::DescribeClientQuotasResponse;
pub mod describe_client_quotas_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeClientQuotasResponse [versions 0..=1, flexible 1] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            entries: Option<Vec<EntryData>> [0.., null 0..],
        }
        pub struct EntryData {
            entity: Vec<EntityData> [0..],
            values: Vec<ValueData> [0..],
        }
        pub struct EntityData {
            entity_type: String [0..],
            entity_name: Option<String> [0.., null 0..],
        }
        pub struct ValueData {
            key: String [0..],
            value: f64 [0..],
        }
    }
}

pub use alter_client_quotas_request::AlterClientQuotasRequest;
pub mod alter_client_quotas_request {
    crate::message! {
        pub struct AlterClientQuotasRequest [versions 0..=1, flexible 1] {
            entries: Vec<EntryData> [0..],
            validate_only: bool [0..],
        }
        pub struct EntryData {
            entity: Vec<EntityData> [0..],
            ops: Vec<OpData> [0..],
        }
        pub struct EntityData {
            entity_type: String [0..],
            entity_name: Option<String> [0.., null 0..],
        }
        pub struct OpData {
            key: String [0..],
            value: f64 [0..],
            remove: bool [0..],
        }
    }
}

pub use alter_client_quotas_response::AlterClientQuotasResponse;
pub mod alter_client_quotas_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AlterClientQuotasResponse [versions 0..=1, flexible 1] {
            throttle_time_ms: i32 [0..],
            entries: Vec<EntryData> [0..],
        }
        pub struct EntryData {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            entity: Vec<EntityData> [0..],
        }
        pub struct EntityData {
            entity_type: String [0..],
            entity_name: Option<String> [0.., null 0..],
        }
    }
}

pub use describe_user_scram_credentials_request::DescribeUserScramCredentialsRequest;
pub mod describe_user_scram_credentials_request {
    crate::message! {
        pub struct DescribeUserScramCredentialsRequest [versions 0..=0, flexible 0] {
            users: Option<Vec<UserName>> [0.., null 0..],
        }
        pub struct UserName {
            name: String [0..],
        }
    }
}

pub use describe_user_scram_credentials_response::DescribeUserScramCredentialsResponse;
pub mod describe_user_scram_credentials_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct DescribeUserScramCredentialsResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            results: Vec<DescribeUserScramCredentialsResult> [0..],
        }
        pub struct DescribeUserScramCredentialsResult {
            user: String [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            credential_infos: Vec<CredentialInfo> [0..],
        }
        pub struct CredentialInfo {
            mechanism: i8 [0..],
            iterations: i32 [0..],
        }
    }
}

pub use alter_user_scram_credentials_request::AlterUserScramCredentialsRequest;
pub mod alter_user_scram_credentials_request {
    use bytes::Bytes;
    crate::message! {
        pub struct AlterUserScramCredentialsRequest [versions 0..=0, flexible 0] {
            deletions: Vec<ScramCredentialDeletion> [0..],
            upsertions: Vec<ScramCredentialUpsertion> [0..],
        }
        pub struct ScramCredentialDeletion {
            name: String [0..],
            mechanism: i8 [0..],
        }
        pub struct ScramCredentialUpsertion {
            name: String [0..],
            mechanism: i8 [0..],
            iterations: i32 [0..],
            salt: Bytes [0..],
            salted_password: Bytes [0..],
        }
    }
}

pub use alter_user_scram_credentials_response::AlterUserScramCredentialsResponse;
pub mod alter_user_scram_credentials_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct AlterUserScramCredentialsResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            results: Vec<AlterUserScramCredentialsResult> [0..],
        }
        pub struct AlterUserScramCredentialsResult {
            user: String [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
        }
    }
}

pub use describe_quorum_request::DescribeQuorumRequest;
pub mod describe_quorum_request {
    crate::message! {
        pub struct DescribeQuorumRequest [versions 0..=2, flexible 0] {
            topics: Vec<TopicData> [0..],
        }
        pub struct TopicData {
            topic_name: String [0..],
            partitions: Vec<PartitionData> [0..],
        }
        pub struct PartitionData {
            partition_index: i32 [0..],
        }
    }
}

pub use describe_quorum_response::DescribeQuorumResponse;
pub mod describe_quorum_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::Offset;
    use crate::Uuid;
    crate::message! {
        pub struct DescribeQuorumResponse [versions 0..=2, flexible 0] {
            error_code: ErrorCode [0..],
            error_message: Option<String> [2.., null 2..],
            topics: Vec<TopicData> [0..],
            nodes: Vec<Node> [2..],
        }
        pub struct TopicData {
            topic_name: String [0..],
            partitions: Vec<PartitionData> [0..],
        }
        pub struct PartitionData {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [2.., null 2..],
            leader_id: NodeId [0..],
            leader_epoch: LeaderEpoch [0..],
            high_watermark: Offset [0..],
            current_voters: Vec<ReplicaState> [0..],
            observers: Vec<ReplicaState> [0..],
        }
        pub struct Node {
            node_id: NodeId [2..],
            listeners: Vec<Listener> [2..],
        }
        pub struct Listener {
            name: String [2..],
            host: String [2..],
            port: u16 [2..],
        }
        pub struct ReplicaState {
            replica_id: NodeId [0..],
            replica_directory_id: Uuid [2..],
            log_end_offset: Offset [0..],
            last_fetch_timestamp: i64 [1..] = -1,
            last_caught_up_timestamp: i64 [1..] = -1,
        }
    }
}

pub use describe_cluster_request::DescribeClusterRequest;
pub mod describe_cluster_request {
    crate::message! {
        pub struct DescribeClusterRequest [versions 0..=2, flexible 0] {
            include_cluster_authorized_operations: bool [0..],
            endpoint_type: i8 [1..] = 1,
            include_fenced_brokers: bool [2..],
        }
    }
}

pub use describe_cluster_response::DescribeClusterResponse;
pub mod describe_cluster_response {
    use crate::ErrorCode;
    use crate::NodeId;
    crate::message! {
        pub struct DescribeClusterResponse [versions 0..=2, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            endpoint_type: i8 [1..] = 1,
            cluster_id: String [0..],
            controller_id: NodeId [0..] = NodeId(-1),
            brokers: Vec<DescribeClusterBroker> [0..],
            cluster_authorized_operations: i32 [0..] = -2147483648,
        }
        pub struct DescribeClusterBroker {
            broker_id: NodeId [0..],
            host: String [0..],
            port: i32 [0..],
            rack: Option<String> [0.., null 0..],
            is_fenced: bool [2..],
        }
    }
}

pub use describe_producers_request::DescribeProducersRequest;
pub mod describe_producers_request {
    crate::message! {
        pub struct DescribeProducersRequest [versions 0..=0, flexible 0] {
            topics: Vec<TopicRequest> [0..],
        }
        pub struct TopicRequest {
            name: String [0..],
            partition_indexes: Vec<i32> [0..],
        }
    }
}

pub use describe_producers_response::DescribeProducersResponse;
pub mod describe_producers_response {
    use crate::ErrorCode;
    use crate::Offset;
    use crate::ProducerId;
    crate::message! {
        pub struct DescribeProducersResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            topics: Vec<TopicResponse> [0..],
        }
        pub struct TopicResponse {
            name: String [0..],
            partitions: Vec<PartitionResponse> [0..],
        }
        pub struct PartitionResponse {
            partition_index: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            active_producers: Vec<ProducerState> [0..],
        }
        pub struct ProducerState {
            producer_id: ProducerId [0..],
            producer_epoch: i32 [0..],
            last_sequence: i32 [0..] = -1,
            last_timestamp: i64 [0..] = -1,
            coordinator_epoch: i32 [0..],
            current_txn_start_offset: Offset [0..] = Offset(-1),
        }
    }
}

pub use describe_transactions_request::DescribeTransactionsRequest;
pub mod describe_transactions_request {
    crate::message! {
        pub struct DescribeTransactionsRequest [versions 0..=0, flexible 0] {
            transactional_ids: Vec<String> [0..],
        }
    }
}

pub use describe_transactions_response::DescribeTransactionsResponse;
pub mod describe_transactions_response {
    use crate::ErrorCode;
    use crate::ProducerId;
    crate::message! {
        pub struct DescribeTransactionsResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            transaction_states: Vec<TransactionState> [0..],
        }
        pub struct TransactionState {
            error_code: ErrorCode [0..],
            transactional_id: String [0..],
            transaction_state: String [0..],
            transaction_timeout_ms: i32 [0..],
            transaction_start_time_ms: i64 [0..],
            producer_id: ProducerId [0..],
            producer_epoch: i16 [0..],
            topics: Vec<TopicData> [0..],
        }
        pub struct TopicData {
            topic: String [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use list_transactions_request::ListTransactionsRequest;
pub mod list_transactions_request {
    use crate::ProducerId;
    crate::message! {
        pub struct ListTransactionsRequest [versions 0..=2, flexible 0] {
            state_filters: Vec<String> [0..],
            producer_id_filters: Vec<ProducerId> [0..],
            duration_filter: i64 [1..] = -1,
            transactional_id_pattern: Option<String> [2.., null 2..],
        }
    }
}

pub use list_transactions_response::ListTransactionsResponse;
pub mod list_transactions_response {
    use crate::ErrorCode;
    use crate::ProducerId;
    crate::message! {
        pub struct ListTransactionsResponse [versions 0..=2, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            unknown_state_filters: Vec<String> [0..],
            transaction_states: Vec<TransactionState> [0..],
        }
        pub struct TransactionState {
            transactional_id: String [0..],
            producer_id: ProducerId [0..],
            transaction_state: String [0..],
        }
    }
}

pub use consumer_group_heartbeat_request::ConsumerGroupHeartbeatRequest;
pub mod consumer_group_heartbeat_request {
    use crate::TopicId;
    crate::message! {
        pub struct ConsumerGroupHeartbeatRequest [versions 0..=1, flexible 0] {
            group_id: String [0..],
            member_id: String [0..],
            member_epoch: i32 [0..],
            instance_id: Option<String> [0.., null 0..],
            rack_id: Option<String> [0.., null 0..],
            rebalance_timeout_ms: i32 [0..] = -1,
            subscribed_topic_names: Option<Vec<String>> [0.., null 0..],
            subscribed_topic_regex: Option<String> [1.., null 1..],
            server_assignor: Option<String> [0.., null 0..],
            topic_partitions: Option<Vec<TopicPartitions>> [0.., null 0..],
        }
        pub struct TopicPartitions {
            topic_id: TopicId [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use consumer_group_heartbeat_response::ConsumerGroupHeartbeatResponse;
pub mod consumer_group_heartbeat_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct ConsumerGroupHeartbeatResponse [versions 0..=1, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            member_id: Option<String> [0.., null 0..],
            member_epoch: i32 [0..],
            heartbeat_interval_ms: i32 [0..],
            assignment: Option<Assignment> [0.., null 0..],
        }
        pub struct Assignment {
            topic_partitions: Vec<TopicPartitions> [0..],
        }
        pub struct TopicPartitions {
            topic_id: TopicId [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use consumer_group_describe_request::ConsumerGroupDescribeRequest;
pub mod consumer_group_describe_request {
    crate::message! {
        pub struct ConsumerGroupDescribeRequest [versions 0..=1, flexible 0] {
            group_ids: Vec<String> [0..],
            include_authorized_operations: bool [0..],
        }
    }
}

pub use consumer_group_describe_response::ConsumerGroupDescribeResponse;
pub mod consumer_group_describe_response {
    use crate::ErrorCode;
    use crate::TopicId;
    crate::message! {
        pub struct ConsumerGroupDescribeResponse [versions 0..=1, flexible 0] {
            throttle_time_ms: i32 [0..],
            groups: Vec<DescribedGroup> [0..],
        }
        pub struct DescribedGroup {
            error_code: ErrorCode [0..],
            error_message: Option<String> [0.., null 0..],
            group_id: String [0..],
            group_state: String [0..],
            group_epoch: i32 [0..],
            assignment_epoch: i32 [0..],
            assignor_name: String [0..],
            members: Vec<Member> [0..],
            authorized_operations: i32 [0..] = -2147483648,
        }
        pub struct Member {
            member_id: String [0..],
            instance_id: Option<String> [0.., null 0..],
            rack_id: Option<String> [0.., null 0..],
            member_epoch: i32 [0..],
            client_id: String [0..],
            client_host: String [0..],
            subscribed_topic_names: Vec<String> [0..],
            subscribed_topic_regex: Option<String> [0.., null 0..],
            assignment: Assignment [0..],
            target_assignment: Assignment [0..],
            member_type: i8 [1..] = -1,
        }
        pub struct TopicPartitions {
            topic_id: TopicId [0..],
            topic_name: String [0..],
            partitions: Vec<i32> [0..],
        }
        pub struct Assignment {
            topic_partitions: Vec<TopicPartitions> [0..],
        }
    }
}

pub use list_config_resources_request::ListConfigResourcesRequest;
pub mod list_config_resources_request {
    crate::message! {
        pub struct ListConfigResourcesRequest [versions 0..=1, flexible 0] {
            resource_types: Vec<i8> [1..],
        }
    }
}

pub use list_config_resources_response::ListConfigResourcesResponse;
pub mod list_config_resources_response {
    use crate::ErrorCode;
    crate::message! {
        pub struct ListConfigResourcesResponse [versions 0..=1, flexible 0] {
            throttle_time_ms: i32 [0..],
            error_code: ErrorCode [0..],
            config_resources: Vec<ConfigResource> [0..],
        }
        pub struct ConfigResource {
            resource_name: String [0..],
            resource_type: i8 [1..] = 16,
        }
    }
}

pub use describe_topic_partitions_request::DescribeTopicPartitionsRequest;
pub mod describe_topic_partitions_request {
    crate::message! {
        pub struct DescribeTopicPartitionsRequest [versions 0..=0, flexible 0] {
            topics: Vec<TopicRequest> [0..],
            response_partition_limit: i32 [0..] = 2000,
            cursor: Option<Cursor> [0.., null 0..],
        }
        pub struct TopicRequest {
            name: String [0..],
        }
        pub struct Cursor {
            topic_name: String [0..],
            partition_index: i32 [0..],
        }
    }
}

pub use describe_topic_partitions_response::DescribeTopicPartitionsResponse;
pub mod describe_topic_partitions_response {
    use crate::ErrorCode;
    use crate::LeaderEpoch;
    use crate::NodeId;
    use crate::TopicId;
    crate::message! {
        pub struct DescribeTopicPartitionsResponse [versions 0..=0, flexible 0] {
            throttle_time_ms: i32 [0..],
            topics: Vec<DescribeTopicPartitionsResponseTopic> [0..],
            next_cursor: Option<Cursor> [0.., null 0..],
        }
        pub struct DescribeTopicPartitionsResponseTopic {
            error_code: ErrorCode [0..],
            name: Option<String> [0.., null 0..],
            topic_id: TopicId [0..],
            is_internal: bool [0..],
            partitions: Vec<DescribeTopicPartitionsResponsePartition> [0..],
            topic_authorized_operations: i32 [0..] = -2147483648,
        }
        pub struct DescribeTopicPartitionsResponsePartition {
            error_code: ErrorCode [0..],
            partition_index: i32 [0..],
            leader_id: NodeId [0..],
            leader_epoch: LeaderEpoch [0..] = LeaderEpoch(-1),
            replica_nodes: Vec<NodeId> [0..],
            isr_nodes: Vec<NodeId> [0..],
            eligible_leader_replicas: Option<Vec<NodeId>> [0.., null 0..],
            last_known_elr: Option<Vec<NodeId>> [0.., null 0..],
            offline_replicas: Vec<NodeId> [0..],
        }
        pub struct Cursor {
            topic_name: String [0..],
            partition_index: i32 [0..],
        }
    }
}

pub use consumer_protocol_subscription::ConsumerProtocolSubscription;
pub mod consumer_protocol_subscription {
    use bytes::Bytes;
    crate::message! {
        pub struct ConsumerProtocolSubscription [versions 0..=3] {
            topics: Vec<String> [0..],
            user_data: Option<Bytes> [0.., null 0..],
            owned_partitions: Vec<TopicPartition> [1..],
            generation_id: i32 [2..] = -1,
            rack_id: Option<String> [3.., null 3..],
        }
        pub struct TopicPartition {
            topic: String [1..],
            partitions: Vec<i32> [1..],
        }
    }
}

pub use consumer_protocol_assignment::ConsumerProtocolAssignment;
pub mod consumer_protocol_assignment {
    use bytes::Bytes;
    crate::message! {
        pub struct ConsumerProtocolAssignment [versions 0..=3] {
            assigned_partitions: Vec<TopicPartition> [0..],
            user_data: Option<Bytes> [0.., null 0..],
        }
        pub struct TopicPartition {
            topic: String [0..],
            partitions: Vec<i32> [0..],
        }
    }
}

pub use end_txn_marker::EndTxnMarker;
pub mod end_txn_marker {
    crate::message! {
        pub struct EndTxnMarker [versions 0..=0] {
            coordinator_epoch: i32 [0..],
        }
    }
}
