"""What a broker says of its cluster, topics and disks."""

import pytest

from harness import schemas
from harness.errors import Error
from harness.schemas import NO_ID
from harness.wire import Topic, only, unique

NOT_ASKED = -(2**31)
# One bit for each operation that applies to the resource: with no authorizer, all are allowed.
TOPIC_OPERATIONS = 0b1101_1111_1000
CLUSTER_OPERATIONS = 0b1_1111_1010_0000


def addresses(brokers):
    return [f"{broker.host}:{broker.port}" for broker in brokers]


@pytest.mark.parametrize("version", schemas.versions("Metadata"))
def test_every_version_of_metadata(wire, version):
    topic = wire.create(2)
    answer = wire.call("Metadata", version, topics=[{"name": topic.name}])
    assert wire.address in addresses(answer.brokers)
    nodes = {broker.node_id for broker in answer.brokers}
    assert answer.controller_id in (nodes if version >= 1 else [-1])
    assert bool(answer.cluster_id) == (version >= 2)
    found = only(answer.topics)
    assert (found.error_code, found.name, found.is_internal) == (Error.NONE, topic.name, False)
    assert (found.topic_id, found.topic_authorized_operations) == (topic.id if version >= 10 else NO_ID, NOT_ASKED)
    assert sorted(partition.partition_index for partition in found.partitions) == [0, 1]
    for partition in found.partitions:
        assert (partition.error_code, partition.offline_replicas) == (Error.NONE, [])
        assert partition.leader_id in set(partition.isr_nodes) <= set(partition.replica_nodes) <= nodes
        assert (partition.leader_epoch >= 0) == (version >= 7)


def test_all_topics_or_none(wire, topic):
    assert topic.name in [found.name for found in wire.call("Metadata", 0, topics=[]).topics]
    assert topic.name in [found.name for found in wire.call("Metadata", 1, topics=None).topics]
    assert wire.call("Metadata", 1, topics=[]).topics == []


def test_a_topic_asked_for_twice_is_described_once(wire, topic):
    assert len(wire.call("Metadata", topics=[{"name": topic.name}] * 2).topics) == 1


def test_metadata_by_id(wire, topic):
    missing = Topic.missing()
    asked = [{"name": None, "topic_id": each.id} for each in (topic, missing)]
    answer = {found.topic_id: (found.error_code, found.name) for found in wire.call("Metadata", topics=asked).topics}
    assert answer == {topic.id: (Error.NONE, topic.name), missing.id: (Error.UNKNOWN_TOPIC_ID, None)}


@pytest.mark.parametrize("version", [10, 11])
def test_metadata_by_id_needs_version_12(wire, topic, version):
    answer = wire.call("Metadata", version, topics=[{"name": None, "topic_id": topic.id}])
    assert only(answer.topics).error_code == Error.INVALID_REQUEST


def test_missing_and_wrong_names(wire):
    missing = wire.metadata(unique("missing"))
    assert (missing.error_code, missing.partitions, missing.topic_id) == (Error.UNKNOWN_TOPIC_OR_PARTITION, [], NO_ID)
    assert wire.metadata("not a name").error_code == Error.INVALID_TOPIC_EXCEPTION


def test_the_offsets_topic_is_internal(wire, group):
    assert wire.metadata("__consumer_offsets").is_internal


def test_authorized_operations(wire, topic):
    wanted = {"include_topic_authorized_operations": True, "include_cluster_authorized_operations": True}
    answer = wire.call("Metadata", 10, topics=[{"name": topic.name}], **wanted)
    assert only(answer.topics).topic_authorized_operations == TOPIC_OPERATIONS
    assert answer.cluster_authorized_operations == CLUSTER_OPERATIONS
    cluster = wire.call("DescribeCluster", include_cluster_authorized_operations=True)
    assert cluster.cluster_authorized_operations == CLUSTER_OPERATIONS


@pytest.mark.parametrize("version", schemas.versions("DescribeCluster"))
def test_every_version_of_describe_cluster(wire, version):
    answer, metadata = wire.call("DescribeCluster", version), wire.call("Metadata", topics=[])
    assert (answer.error_code, answer.cluster_id) == (Error.NONE, metadata.cluster_id)
    assert sorted(addresses(answer.brokers)) == sorted(addresses(metadata.brokers))
    assert answer.controller_id in [broker.broker_id for broker in answer.brokers if not broker.is_fenced]
    assert answer.cluster_authorized_operations == NOT_ASKED


def test_other_endpoint_types(wire):
    assert wire.call("DescribeCluster", endpoint_type=2).error_code == Error.MISMATCHED_ENDPOINT_TYPE
    assert wire.call("DescribeCluster", endpoint_type=9).error_code == Error.UNSUPPORTED_ENDPOINT_TYPE


def describe_partitions(wire, names, **fields):
    return wire.call("DescribeTopicPartitions", topics=[{"name": name} for name in names], **fields)


def test_describe_topic_partitions(wire, topic):
    missing = unique("missing")
    answer = describe_partitions(wire, [topic.name, missing])
    found = {each.name: each for each in answer.topics}
    assert (answer.next_cursor, found[missing].error_code) == (None, Error.UNKNOWN_TOPIC_OR_PARTITION)
    assert (found[topic.name].topic_id, found[topic.name].topic_authorized_operations) == (topic.id, TOPIC_OPERATIONS)
    expected = vars(only(wire.metadata(topic.name).partitions)) | {"eligible_leader_replicas": [], "last_known_elr": []}
    assert vars(only(found[topic.name].partitions)) == expected


def test_describe_topic_partitions_in_pages(wire):
    stem = unique("topic")
    a, b, c = (wire.create(count, name=f"{stem}-{letter}").name for letter, count in [("a", 3), ("b", 1), ("c", 1)])
    pages, cursor = [], None
    while cursor or not pages:
        answer = describe_partitions(wire, [c, a, b], response_partition_limit=2, cursor=cursor)
        pages.append([(topic.name, p.partition_index) for topic in answer.topics for p in topic.partitions])
        cursor = answer.next_cursor
        assert len(pages) <= 3
    assert pages == [[(a, 0), (a, 1)], [(a, 2), (b, 0)], [(c, 0)]]


def test_describe_topic_partitions_with_no_names_means_all(wire, topic):
    answer = describe_partitions(wire, [], cursor={"topic_name": topic.name}, response_partition_limit=1)
    assert answer.topics[0].name == topic.name


def test_a_wrong_cursor(wire, topic):
    for cursor in ({"topic_name": "other"}, {"topic_name": topic.name, "partition_index": -1}):
        assert only(describe_partitions(wire, [topic.name], cursor=cursor).topics).error_code == Error.INVALID_REQUEST


@pytest.mark.parametrize("version", schemas.versions("DescribeLogDirs"))
def test_every_version_of_describe_log_dirs(wire, version):
    topic = wire.create(3)
    wire.append(topic, b"x" * 1000, partition=1)
    asked = [{"topic": topic.name, "partitions": [0, 1, 7]}, {"topic": unique("missing"), "partitions": [0]}]
    directory = only(wire.call("DescribeLogDirs", version, topics=asked).results)
    assert (directory.error_code, directory.log_dir[0]) == (Error.NONE, "/")
    assert 0 < directory.usable_bytes <= directory.total_bytes if version >= 4 else directory.total_bytes == -1
    found = {
        p.partition_index: (p.partition_size, p.offset_lag, p.is_future_key) for p in only(directory.topics).partitions
    }
    assert found == {0: (0, 0, False), 1: (len(wire.fetch(topic, 0, 1).records), 0, False)}


def test_describe_log_dirs_for_all_topics_or_none(wire, topic):
    assert topic.name in [each.name for each in only(wire.call("DescribeLogDirs", topics=None).results).topics]
    assert only(wire.call("DescribeLogDirs", topics=[]).results).topics == []
