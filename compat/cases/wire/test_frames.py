"""Framing, version negotiation and the order of requests on a connection."""

import struct

import pytest

from harness import schemas
from harness.batches import batch, values_of
from harness.connection import framed, header
from harness.errors import Error
from harness.wire import LATEST, fetch_fields, new_topic, only, produce_fields, unique

METADATA, API_VERSIONS = 3, 18

# Every API that Anabranch advertises has a case at each of its versions.
COVERED = {
    *("ApiVersions", "Metadata", "Produce", "InitProducerId", "Fetch", "ListOffsets", "OffsetForLeaderEpoch"),
    *("DeleteRecords", "CreateTopics", "DeleteTopics", "CreatePartitions", "DescribeConfigs", "AlterConfigs"),
    *("IncrementalAlterConfigs", "ListConfigResources", "DescribeCluster", "DescribeTopicPartitions"),
    *("DescribeClientQuotas", "AlterClientQuotas", "ElectLeaders", "DescribeQuorum"),
    *("AlterPartitionReassignments", "ListPartitionReassignments"),
    *("DescribeLogDirs", "FindCoordinator", "JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup", "OffsetCommit"),
    *("OffsetFetch", "OffsetDelete", "ListGroups", "DescribeGroups", "DeleteGroups"),
    *("SaslHandshake", "SaslAuthenticate", "DescribeUserScramCredentials", "AlterUserScramCredentials"),
    *("ConsumerGroupHeartbeat", "ConsumerGroupDescribe"),
    *("DescribeAcls", "CreateAcls", "DeleteAcls"),
    *("AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn", "WriteTxnMarkers", "DescribeProducers"),
    *("DescribeTransactions", "ListTransactions"),
}


@pytest.mark.parametrize("api", sorted(COVERED))
def test_advertised_versions(wire, api):
    served = schemas.versions(api)
    # Older librdkafka stops compressing unless Produce is advertised from version 0.
    assert wire.advertised()[api] == range(0 if api == "Produce" else served.start, served.stop)


@pytest.mark.anabranch_only
def test_no_api_is_advertised_without_cases(wire):
    advertised = wire.advertised()
    # Kafka's jar has no schema for DescribeRedpandaRoles, so the broker's own tests cover it.
    assert advertised.pop("15000") == range(1)
    assert advertised.keys() <= COVERED


@pytest.mark.parametrize("version", schemas.versions("ApiVersions"))
def test_api_versions(wire, version):
    answer = wire.call("ApiVersions", version, client_software_name="compat", client_software_version="1.0")
    assert answer.error_code == Error.NONE
    assert answer.api_keys == wire.call("ApiVersions", 0).api_keys


@pytest.mark.parametrize(("name", "version"), [("", "1"), ("a b", "1"), ("-a", "1"), ("a", ""), ("a", "1.")])
def test_api_versions_checks_the_software_name(wire, name, version):
    answer = wire.call("ApiVersions", 3, client_software_name=name, client_software_version=version)
    assert answer.error_code == Error.INVALID_REQUEST


def test_api_versions_checks_whom_the_client_meant(wire, connect):
    cluster = wire.call("Metadata", topics=[])
    node_id = cluster.brokers[0].node_id

    def error(**fields):
        software = {"client_software_name": "compat", "client_software_version": "1"}
        return connect().call("ApiVersions", 5, **software, **fields).error_code

    assert error(cluster_id=cluster.cluster_id, node_id=node_id) == Error.NONE
    assert error(cluster_id="another", node_id=node_id) == Error.REBOOTSTRAP_REQUIRED
    assert error(cluster_id=cluster.cluster_id, node_id=node_id + 100) == Error.REBOOTSTRAP_REQUIRED
    assert error(cluster_id=cluster.cluster_id) == Error.INVALID_REQUEST
    assert error(node_id=node_id) == Error.INVALID_REQUEST


@pytest.mark.parametrize("version", [schemas.versions("ApiVersions").stop, 32767])
def test_a_too_new_api_versions_is_answered_in_version_0(wire, version):
    wire.socket.sendall(framed(header(API_VERSIONS, version, 7, flexible=True) + b"from the future"))
    reader = wire.receive_frame()
    assert reader.unpack(">i") == (7,)
    answer = schemas.message("ApiVersionsResponse").decode(0, reader)
    assert answer.error_code == Error.UNSUPPORTED_VERSION
    offered = {api.api_key: api.max_version for api in answer.api_keys}
    assert offered[API_VERSIONS] == schemas.versions("ApiVersions")[-1]
    assert wire.call("ApiVersions", 0).error_code == Error.NONE


FATAL_FRAMES = {
    **{f"key {key}": framed(header(key, 0, flexible=True) + b"\x00") for key in (-32768, -1, 5000, 15001, 32767)},
    "a removed API": framed(header(4, 0)),
    "a controller's API": framed(header(52, 0, flexible=True) + b"\x00\x01\x00"),
    "a too-new version": framed(header(METADATA, 99, flexible=True) + b"\x01\x00\x00\x00"),
    "a negative version": framed(header(METADATA, -1) + struct.pack(">i", 0)),
    **{f"Produce v{version}": framed(header(0, version) + struct.pack(">hii", 1, 0, 0)) for version in range(3)},
    "Fetch v3": framed(header(1, 3) + struct.pack(">iiiii", -1, 0, 0, 0, 0)),
    "a negative size": struct.pack(">i", -1),
    "a size over the limit": struct.pack(">i", 2**31 - 1),
    "an empty frame": framed(b""),
    "half a header": framed(b"\x00\x03\x00"),
    "a client id beyond the frame": framed(struct.pack(">hhih", METADATA, 1, 0, 100) + b"short"),
    "no body": framed(header(METADATA, 1)),
    "an array beyond the frame": framed(header(METADATA, 1) + struct.pack(">i", 2**31 - 1)),
    "a compact array beyond the frame": framed(header(METADATA, 9, flexible=True) + b"\xff\xff\xff\xff\x07"),
    "a string beyond the frame": framed(header(METADATA, 1) + struct.pack(">ih", 1, 100) + b"short"),
    "a forbidden null string": framed(header(METADATA, 1) + struct.pack(">ih", 1, -1)),
    "a forbidden null array": framed(header(METADATA, 0) + struct.pack(">i", -1)),
    "an endless varint": framed(header(METADATA, 9, flexible=True) + b"\xff" * 16),
    "a tagged field beyond the frame": framed(header(METADATA, 12, flexible=True) + b"\x01\x00\x00\x01\x09\x7f"),
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


@pytest.mark.parametrize("name", FATAL_FRAMES)
def test_a_bad_frame_costs_its_connection_and_no_other(wire, connect, name):
    sender = connect()
    sender.socket.sendall(FATAL_FRAMES[name])
    assert sender.is_closed_without_answer()
    assert wire.call("ApiVersions", 0).error_code == Error.NONE


TOLERATED_FRAMES = {
    "a null client id": struct.pack(">hhih", METADATA, 1, 7, -1) + struct.pack(">i", 0),
    "bytes after the body": header(METADATA, 1, 7) + struct.pack(">i", 0) + b"more",
    "an unknown tag in the header": header(METADATA, 12, 7) + b"\x01\x63\x02hi" + b"\x01\x00\x00\x00",
    "an unknown tag in the body": header(METADATA, 12, 7, flexible=True) + b"\x01\x00\x00" + b"\x01\x63\x02hi",
}


@pytest.mark.parametrize("name", TOLERATED_FRAMES)
def test_an_odd_frame_is_answered(wire, name):
    wire.socket.sendall(framed(TOLERATED_FRAMES[name]))
    assert wire.receive_frame().unpack(">i") == (7,)


def test_a_request_may_arrive_a_byte_at_a_time(wire, topic):
    for byte in wire.frame("Produce", **produce_fields(topic, {0: batch(b"slow")})):
        wire.socket.sendall(bytes([byte]))
    wire.receive()
    assert wire.values(topic) == [b"slow"]


def test_a_frame_cut_short_has_no_effect(wire, connect, topic):
    sender = connect()
    sender.socket.sendall(sender.frame("Produce", **produce_fields(topic, {0: batch(b"cut")}))[:-1])
    sender.close()
    assert wire.append(topic, b"whole") == 0


def test_requests_before_a_bad_frame_are_answered(wire, topic):
    wire.socket.sendall(wire.frame("Produce", **produce_fields(topic, {0: batch(b"a")})) + FATAL_FRAMES["key 5000"])
    assert only(only(wire.receive().responses).partition_responses).base_offset == 0
    assert wire.is_closed_without_answer()


def test_requests_after_a_bad_frame_have_no_effect(wire, connect, topic):
    sender = connect()
    late = sender.frame("Produce", **produce_fields(topic, {0: batch(b"late")}))
    sender.socket.sendall(FATAL_FRAMES["no body"] + late)
    assert sender.is_closed_without_answer()
    assert wire.append(topic, b"first") == 0


def test_pipelined_writes_take_effect_in_the_order_sent(wire, topic):
    # Large compressed batches take longer to check, which invites the small ones to overtake them.
    values = [b"%d" % n * (20_000 if n % 7 == 0 else 1) for n in range(200)]
    codecs = ["gzip" if len(value) > 100 else "none" for value in values]
    batches = [batch(value, codec=codec) for value, codec in zip(values, codecs, strict=True)]
    wire.socket.sendall(b"".join(wire.frame("Produce", **produce_fields(topic, {0: data})) for data in batches))
    assert [only(only(wire.receive().responses).partition_responses).base_offset for _ in values] == list(range(200))
    assert wire.values(topic) == values


def test_a_pipelined_read_sees_the_writes_before_it_and_none_after(wire, topic):
    latest = [{"name": topic.name, "partitions": [{"timestamp": LATEST}]}]
    frames = []
    for n in range(20):
        frames.append(wire.frame("Produce", **produce_fields(topic, {0: batch(b"%d" % n)})))
        frames.append(wire.frame("ListOffsets", replica_id=-1, topics=latest))
        frames.append(wire.frame("Fetch", **fetch_fields(topic, {0: n})))
    wire.socket.sendall(b"".join(frames))
    for n in range(20):
        wire.receive()
        assert only(only(wire.receive().topics).partitions).offset == n + 1
        assert values_of(only(only(wire.receive().responses).partitions).records) == [b"%d" % n]


def test_pipelined_admin_requests_take_effect_in_the_order_sent(wire):
    name = unique("topic")
    create = {"topics": [new_topic(name)]}
    delete = {"topics": [{"name": name}], "timeout_ms": 60_000}
    requests = [("CreateTopics", create), ("CreateTopics", create), ("DeleteTopics", delete), ("CreateTopics", create)]
    wire.socket.sendall(b"".join(wire.frame(api, **fields) for api, fields in requests))
    assert only(wire.receive().topics).error_code == Error.NONE
    assert only(wire.receive().topics).error_code == Error.TOPIC_ALREADY_EXISTS
    assert only(wire.receive().responses).error_code == Error.NONE
    assert only(wire.receive().topics).error_code == Error.NONE


def test_an_answer_waits_behind_a_long_poll(wire, connect, topic):
    wire.send("Fetch", max_wait_ms=120_000, min_bytes=1, **fetch_fields(topic, {0: 0}))
    wire.send("ApiVersions", 0)
    assert wire.is_silent_for(0.5)
    connect().append(topic, b"wake")
    assert values_of(only(only(wire.receive().responses).partitions).records) == [b"wake"]
    assert wire.receive().error_code == Error.NONE
