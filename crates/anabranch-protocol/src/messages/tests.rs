use std::fmt::Debug;

use bytes::Bytes;

use super::*;
use crate::{
    DecodeError, EncodeError, ErrorCode, LeaderEpoch, Message, NodeId, Reader, Records, RequestHeader, decode_response,
    encode_request, encode_response,
};

/// Flips bytes of what last decoded, so that arrays, strings and tags get filled in, and checks each survivor.
fn survives_mutation<M: Message + PartialEq + Debug>(random: &mut fastrand::Rng) {
    for version in M::VERSIONS.iter() {
        let mut seed = M::default().encode(version).unwrap();
        for _ in 0..150 {
            let mut bytes = seed.to_vec();
            bytes.extend((0..64).map(|_| u8::from(M::is_flexible(version) && random.bool())));
            let place = random.usize(..=seed.len());
            bytes[place] = if random.bool() { random.u8(..4) } else { random.u8(..) };
            let Ok(message) = M::decode(bytes.into(), version) else { continue };
            seed = message.encode(version).unwrap();
            assert_eq!(M::decode(seed.clone(), version).unwrap().encode(version).unwrap(), seed, "{message:?}");
            if !seed.is_empty() {
                let cut = M::decode(seed.slice(..random.usize(..seed.len())), version);
                assert!(matches!(cut, Err(DecodeError::Truncated(_))), "{cut:?}");
            }
        }
    }
}

#[test]
fn every_message_round_trips_at_every_version_and_fails_cleanly_when_cut() {
    macro_rules! check {
        ($($key:literal $constant:ident $name:literal $request:ident $response:ident,)*) => {
            let mut random = fastrand::Rng::with_seed(1);
            $(survives_mutation::<$request>(&mut random); survives_mutation::<$response>(&mut random);)*
        };
    }
    generated::with_apache_apis! { check; 0 ROLES "" DescribeRedpandaRolesRequest DescribeRedpandaRolesResponse, }
}

#[test]
fn an_array_cannot_claim_more_elements_than_there_are_bytes() {
    let claims_two_billion = Bytes::from_static(b"\x7f\xff\xff\xff\0\0");
    assert_eq!(MetadataRequest::decode(claims_two_billion, 1), Err(DecodeError::Truncated(i32::MAX as usize - 2)));
}

#[test]
fn decoding_stops_at_the_budget() {
    let request = DeleteGroupsRequest { groups_names: vec![String::new(); 1000] };
    let read =
        |budget| DeleteGroupsRequest::read_from(&mut Reader::new(request.encode(2).unwrap()).with_budget(budget), 2);
    assert_eq!(read(1000 * size_of::<String>()).as_ref(), Ok(&request));
    assert_eq!(read(1000 * size_of::<String>() - 1), Err(DecodeError::OverBudget));
}

#[test]
fn a_null_is_refused_in_the_versions_that_allow_none() {
    let null_topics = Bytes::from_static(b"\xff\xff\xff\xff");
    assert_eq!(MetadataRequest::decode(null_topics.clone(), 0), Err(DecodeError::UnexpectedNull));
    assert_eq!(MetadataRequest::decode(null_topics, 1).unwrap().topics, None);
}

#[test]
fn a_string_that_is_too_long_fails_the_message() {
    let request = DeleteGroupsRequest { groups_names: vec!["g".repeat(32_768)] };
    assert_eq!(request.encode(2), Err(EncodeError::StringTooLong(32_768)));
}

#[test]
fn tagged_fields_are_written_only_when_set_and_unknown_ones_are_skipped() {
    use produce_response::*;
    let leader = LeaderIdAndEpoch { leader_id: NodeId(1), leader_epoch: LeaderEpoch(2) };
    let response = |current_leader| ProduceResponse {
        responses: vec![TopicProduceResponse {
            partition_responses: vec![PartitionProduceResponse { current_leader, ..Default::default() }],
            ..Default::default()
        }],
        ..Default::default()
    };
    let (plain, tagged) = (response(LeaderIdAndEpoch::default()), response(leader));
    assert_eq!(tagged.encode(10).unwrap().len(), plain.encode(10).unwrap().len() + 11);
    assert_eq!(ProduceResponse::decode(tagged.encode(10).unwrap(), 10).unwrap(), tagged);
    assert_eq!(tagged.encode(9), plain.encode(9));

    let with_unknown_tag = Bytes::from_static(b"\x02\x02g\x01\x09\x02xy");
    assert_eq!(DeleteGroupsRequest::decode(with_unknown_tag, 2).unwrap().groups_names, ["g"]);
}

#[test]
fn large_records_are_shared_and_deferred_ones_leave_a_gap() {
    use fetch_response::*;
    let large = Bytes::from(vec![7; 10_000]);
    let partition = |records| PartitionData { records: Some(records), ..Default::default() };
    let response = |second| FetchResponse {
        responses: vec![FetchableTopicResponse {
            partitions: vec![partition(large.clone().into()), partition(second)],
            ..Default::default()
        }],
        ..Default::default()
    };
    let mut frame = encode_response::<FetchRequest>(&response(Records::deferred(3)), 12, 9).unwrap();
    assert_eq!(frame.chunks[1].as_ptr(), large.as_ptr());

    let filling = Bytes::from_static(b"abc");
    frame.chunks.insert(frame.gaps[0], filling.clone());
    let bytes = frame.into_bytes();
    assert_eq!(bytes[..4], (bytes.len() as i32 - 4).to_be_bytes());
    assert_eq!(decode_response::<FetchRequest>(bytes.slice(4..), 12).unwrap(), (9, response(filling.into())));
}

#[test]
fn api_versions_is_answered_without_header_tags() {
    let frame = encode_response::<ApiVersionsRequest>(&ApiVersionsResponse::default(), 3, 5).unwrap();
    assert_eq!(frame.into_bytes(), b"\0\0\0\x0c\0\0\0\x05\0\0\x01\0\0\0\0\0"[..]);
}

#[test]
fn describe_redpanda_roles_has_flexible_headers_and_redpandas_layout() {
    use describe_redpanda_roles_request::RoleNameFilter;
    use describe_redpanda_roles_response::{Role, RoleMember};

    let request = DescribeRedpandaRolesRequest { role_name_filters: Some(vec![RoleNameFilter { name: "ops".into() }]) };
    let frame = encode_request(&request, 0, 7, Some("c")).unwrap().into_bytes();
    assert_eq!(frame, b"\0\0\0\x13\x3a\x98\0\0\0\0\0\x07\0\x01c\0\x02\x04ops\0\0"[..]);
    let mut reader = Reader::new(frame.slice(4..));
    assert_eq!(RequestHeader::read(&mut reader).unwrap().key.to_string(), "DescribeRedpandaRoles");
    assert_eq!(DescribeRedpandaRolesRequest::read_from(&mut reader, 0).unwrap(), request);
    assert_eq!(DescribeRedpandaRolesRequest::default().encode(0).unwrap(), b"\0\0"[..]);

    let response = DescribeRedpandaRolesResponse {
        throttle_time_ms: 1,
        error_code: ErrorCode::NONE,
        error_message: None,
        roles: vec![Role { name: "ops".into(), members: vec![RoleMember { member_type: 1, name: "a".into() }] }],
    };
    let frame = encode_response::<DescribeRedpandaRolesRequest>(&response, 0, 7).unwrap().into_bytes();
    assert_eq!(frame[4..], b"\0\0\0\x07\0\0\0\0\x01\0\0\0\x02\x04ops\x02\x01\x02a\0\0\0"[..]);
    assert_eq!(decode_response::<DescribeRedpandaRolesRequest>(frame.slice(4..), 0).unwrap(), (7, response));
}
