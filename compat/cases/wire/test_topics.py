"""Creating, growing and deleting topics."""

import pytest

from harness import schemas
from harness.batches import batch
from harness.errors import Error
from harness.schemas import NO_ID
from harness.waiting import eventually
from harness.wire import TIMEOUT_MS, TOPIC, Topic, new_topic, only, unique

TOPIC_SOURCE, DEFAULT_SOURCE = 1, 5


def exists(wire, name):
    wire.create()  # Kafka shows changes in order, so whatever was accepted before this is visible now.
    return wire.metadata(name).error_code == Error.NONE


def assigned(*replica_lists, first=0):
    assignments = [{"partition_index": n, "broker_ids": ids} for n, ids in enumerate(replica_lists, first)]
    return {"num_partitions": -1, "assignments": assignments}


@pytest.mark.parametrize("version", schemas.versions("CreateTopics"))
def test_every_version_of_create_topics(wire, version):
    name = unique("topic")
    answer = wire.try_create(new_topic(name, 3, {"retention.ms": "5000000"}, replication_factor=1), version)
    assert (answer.name, answer.error_code, answer.error_message) == (name, Error.NONE, None)
    wire.await_partitions(name, 3)
    if version >= 5:
        assert (answer.num_partitions, answer.replication_factor) == (3, 1)
        configs = {config.name: (config.value, config.config_source) for config in answer.configs}
        assert configs["retention.ms"] == ("5000000", TOPIC_SOURCE)
        assert configs["cleanup.policy"] == ("delete", DEFAULT_SOURCE)
    if version >= 7:
        assert NO_ID != answer.topic_id == wire.metadata(name).topic_id


def test_the_defaults(wire):
    answer = wire.try_create(new_topic(unique("topic"), -1))
    assert (answer.error_code, answer.num_partitions) == (Error.NONE, 1)


def test_explicit_assignments(wire):
    answer = wire.try_create(new_topic(unique("topic"), **assigned([0], [0])))
    assert (answer.error_code, answer.num_partitions, answer.replication_factor) == (Error.NONE, 2, 1)


@pytest.mark.parametrize("name", ["", ".", "..", "a b", "a/b", "../a", "é", "a\n", "a\0", "x" * 250], ids=ascii)
def test_a_wrong_name(wire, name):
    answer = wire.try_create(new_topic(name))
    assert (answer.name, answer.error_code) == (name, Error.INVALID_TOPIC_EXCEPTION)
    assert wire.metadata(name, create=True).error_code == Error.INVALID_TOPIC_EXCEPTION


def test_odd_names_that_are_allowed(wire):
    stem = unique("Case")
    for name in (stem, stem.lower(), f"..{stem}", f"___{stem}", stem.ljust(249, "x")):
        topic = wire.create(name=name)
        assert wire.append(topic, b"a") == 0


def test_names_that_differ_by_dot_and_underscore_collide(wire):
    stem = unique("topic")
    wire.create(name=f"{stem}.a")
    assert wire.try_create(new_topic(f"{stem}_a")).error_code == Error.INVALID_TOPIC_EXCEPTION


WRONG_TOPICS = {
    "no partitions": ({"num_partitions": 0}, Error.INVALID_PARTITIONS),
    "negative partitions": ({"num_partitions": -2}, Error.INVALID_PARTITIONS),
    "billions of partitions": ({"num_partitions": 2**31 - 1}, Error.POLICY_VIOLATION),
    "no replicas": ({"replication_factor": 0}, Error.INVALID_REPLICATION_FACTOR),
    "negative replicas": ({"replication_factor": -2}, Error.INVALID_REPLICATION_FACTOR),
    "more replicas than brokers": ({"replication_factor": 9}, Error.INVALID_REPLICATION_FACTOR),
    "assignments and a count": (assigned([0]) | {"num_partitions": 1}, Error.INVALID_REQUEST),
    "assignments and a factor": (assigned([0]) | {"replication_factor": 1}, Error.INVALID_REQUEST),
    "an unknown broker": (assigned([99]), Error.INVALID_REPLICA_ASSIGNMENT),
    "a broker twice": (assigned([0, 0]), Error.INVALID_REPLICA_ASSIGNMENT),
    "no brokers": (assigned([]), Error.INVALID_REPLICA_ASSIGNMENT),
    "assignments from 1": (assigned([0], first=1), Error.INVALID_REPLICA_ASSIGNMENT),
    "an unknown setting": ({"configs": [{"name": "no.such", "value": "1"}]}, Error.INVALID_CONFIG),
    "a null setting": ({"configs": [{"name": "retention.ms", "value": None}]}, Error.INVALID_CONFIG),
}


@pytest.mark.parametrize("case", WRONG_TOPICS)
def test_a_wrong_topic(wire, case):
    fields, error = WRONG_TOPICS[case]
    name = unique("topic")
    for validate_only in (True, False):
        answer = wire.try_create(new_topic(name) | fields, validate_only=validate_only)
        assert Error(answer.error_code) == error
        assert answer.error_message
    assert not exists(wire, name)


def test_each_topic_is_created_or_refused_alone(wire, topic):
    good, twice = unique("topic"), unique("topic")
    answer = wire.call("CreateTopics", topics=[new_topic(name) for name in (twice, topic.name, good, twice)])
    errors = {result.name: result.error_code for result in answer.topics}
    assert errors == {good: Error.NONE, topic.name: Error.TOPIC_ALREADY_EXISTS, twice: Error.INVALID_REQUEST}
    assert (exists(wire, good), exists(wire, twice)) == (True, False)


def test_of_racing_creations_one_wins(connect):
    name, wires = unique("topic"), [connect() for _ in range(8)]
    for wire in wires:
        wire.send("CreateTopics", topics=[new_topic(name)])
    errors = sorted(only(wire.receive().topics).error_code for wire in wires)
    assert errors == [Error.NONE] + [Error.TOPIC_ALREADY_EXISTS] * 7


@pytest.mark.parametrize("version", [0, 3, 4, None])
def test_metadata_creates_a_topic_on_demand(wire, version):
    name = unique("topic")
    first = wire.metadata(name, version, create=True)
    assert first.error_code in (Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION, Error.LEADER_NOT_AVAILABLE)
    assert len(eventually("the topic exists", lambda: wire.metadata(name).partitions)) == 1


def delete(wire, *topics, version=None):
    names = [topic.get("name") for topic in topics] if version and version < 6 else []
    return wire.call("DeleteTopics", version, topics=topics, topic_names=names, timeout_ms=TIMEOUT_MS).responses


@pytest.mark.parametrize("version", schemas.versions("DeleteTopics"))
def test_every_version_of_delete_topics(wire, topic, version):
    answer = only(delete(wire, {"name": topic.name}, version=version))
    assert (answer.name, answer.error_code) == (topic.name, Error.NONE)
    assert answer.topic_id == (topic.id if version >= 6 else NO_ID)
    assert not exists(wire, topic.name)
    assert only(delete(wire, {"name": topic.name}, version=version)).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_deleting_by_id(wire, topic):
    answer = only(delete(wire, {"topic_id": topic.id}))
    assert (answer.name, answer.topic_id, answer.error_code) == (topic.name, topic.id, Error.NONE)
    again = only(delete(wire, {"topic_id": topic.id}))
    assert (again.name, again.topic_id, again.error_code) == (None, topic.id, Error.UNKNOWN_TOPIC_ID)


@pytest.mark.parametrize("case", ["neither", "both", "a name twice", "an id twice", "by name and by id"])
def test_an_unclear_deletion(wire, topic, case):
    by_name, by_id = {"name": topic.name}, {"topic_id": topic.id}
    topics = {
        "neither": [{}],
        "both": [by_name | by_id],
        "a name twice": [by_name, by_name],
        "an id twice": [by_id, by_id],
        "by name and by id": [by_name, by_id],
    }[case]
    assert {answer.error_code for answer in delete(wire, *topics)} == {Error.INVALID_REQUEST}
    assert exists(wire, topic.name)


def test_a_recreated_topic_inherits_nothing(wire):
    old, producer_id = wire.create(2, {"retention.ms": "5000000"}), wire.new_producer()
    wire.append(old, b"old", producer=(producer_id, 0, 0))
    wire.delete(old.name)
    new = wire.create(name=old.name)
    assert new.id != old.id
    assert len(wire.metadata(new.name).partitions) == 1
    assert wire.config(TOPIC, new.name, "retention.ms").config_source == DEFAULT_SOURCE
    assert wire.append(new, b"new", producer=(producer_id, 0, 0)) == 0
    assert wire.values(new) == [b"new"]


def grow(wire, topic, count, *, brokers=None, version=None, **fields):
    assignments = brokers and [{"broker_ids": ids} for ids in brokers]
    topics = [{"name": topic.name, "count": count, "assignments": assignments}]
    return only(
        wire.call("CreatePartitions", version, topics=topics, timeout_ms=TIMEOUT_MS, **fields).results
    ).error_code


@pytest.mark.parametrize("version", schemas.versions("CreatePartitions"))
def test_every_version_of_create_partitions(wire, topic, version, nodes):
    wire.append(topic, b"kept")
    assert grow(wire, topic, 2, version=version) == Error.NONE
    assert grow(wire, topic, 3, brokers=[list(range(min(nodes, 3)))], version=version) == Error.NONE
    wire.await_partitions(topic.name, 3)
    assert wire.append(topic, b"new", partition=2) == 0
    assert wire.values(topic) == [b"kept"]


def test_wrong_growth(wire):
    topic = wire.create(2)
    assert [grow(wire, topic, count) for count in (2, 1, 0, -1)] == [Error.INVALID_PARTITIONS] * 4
    assert grow(wire, Topic.missing(), 2) == Error.UNKNOWN_TOPIC_OR_PARTITION
    for brokers in ([[0], [0]], [[99]], [[0, 0]], [[]]):
        assert grow(wire, topic, 3, brokers=brokers) == Error.INVALID_REPLICA_ASSIGNMENT
    twice = [{"name": topic.name, "count": count, "assignments": None} for count in (3, 4)]
    answer = wire.call("CreatePartitions", topics=twice, timeout_ms=TIMEOUT_MS)
    assert {result.error_code for result in answer.results} == {Error.INVALID_REQUEST}
    assert grow(wire, topic, 3, validate_only=True) == Error.NONE
    assert exists(wire, topic.name)
    assert wire.produce(topic, batch(b"a"), 2).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.slow
def test_a_broker_that_neither_creates_on_demand_nor_deletes(start_broker, connect):
    settings = {"auto.create.topics.enable": "false", "delete.topic.enable": "false", "num.partitions": "4"}
    wire, name = connect(start_broker(settings)), unique("topic")
    assert wire.metadata(name, create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert not exists(wire, name)
    assert wire.try_create(new_topic(name, -1)).num_partitions == 4
    assert only(delete(wire, {"name": name})).error_code == Error.TOPIC_DELETION_DISABLED
    assert only(delete(wire, {"name": name}, version=2)).error_code == Error.INVALID_REQUEST
    assert exists(wire, name)
