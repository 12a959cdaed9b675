//! A request's frame, without its length. It is refused, or it decodes to what encodes and decodes to the same again.
#![no_main]

use anabranch_protocol::messages::*;
use anabranch_protocol::{EncodeError, Reader, Request, RequestHeader};
use bytes::Bytes;

fn check<R: Request>(reader: &mut Reader, version: i16) {
    let Ok(request) = R::read_from(reader, version) else { return };
    let encoded = match request.encode(version) {
        Err(EncodeError::StringTooLong(_)) => return,
        encoded => encoded.expect("what was decoded encodes"),
    };
    let again = R::decode(encoded.clone(), version).expect("what was encoded decodes");
    assert_eq!(again.encode(version), Ok(encoded));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut reader = Reader::new(Bytes::copy_from_slice(data));
    let Ok(header) = RequestHeader::read(&mut reader) else { return };
    macro_rules! dispatch {
        ($($request:ident)*) => {
            match header.key {
                $($request::KEY => check::<$request>(&mut reader, header.version),)*
                key => assert!(key.api().is_none(), "add the request of {key} to this list"),
            }
        };
    }
    dispatch! {
        ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
        FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest SyncGroupRequest
        DescribeGroupsRequest ListGroupsRequest SaslHandshakeRequest ApiVersionsRequest CreateTopicsRequest
        DeleteTopicsRequest DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest
        AddPartitionsToTxnRequest AddOffsetsToTxnRequest EndTxnRequest WriteTxnMarkersRequest TxnOffsetCommitRequest
        DescribeAclsRequest CreateAclsRequest DeleteAclsRequest DescribeConfigsRequest AlterConfigsRequest
        DescribeLogDirsRequest SaslAuthenticateRequest CreatePartitionsRequest DeleteGroupsRequest ElectLeadersRequest
        IncrementalAlterConfigsRequest AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest
        OffsetDeleteRequest DescribeClientQuotasRequest AlterClientQuotasRequest DescribeUserScramCredentialsRequest
        AlterUserScramCredentialsRequest DescribeQuorumRequest DescribeClusterRequest DescribeProducersRequest
        DescribeTransactionsRequest ListTransactionsRequest ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest
        ListConfigResourcesRequest DescribeTopicPartitionsRequest DescribeRedpandaRolesRequest
    }
});
