"""Moving partitions to other brokers."""

import json

import pytest

from harness import installs, schemas
from harness.errors import Error
from harness.programs import output_of
from harness.waiting import eventually
from harness.wire import TIMEOUT_MS, Topic, new_topic, only, unique

ALTER = "AlterPartitionReassignments"


def reassign(wire, name, replicas, partition=0, version=None, **fields):
    topics = [{"name": name, "partitions": [{"partition_index": partition, "replicas": replicas}]}]
    answer = wire.call(ALTER, version, timeout_ms=TIMEOUT_MS, topics=topics, **fields)
    assert answer.error_code == Error.NONE
    return only(only(answer.responses).partitions).error_code


def moving(wire, topics=None):
    answer = wire.call("ListPartitionReassignments", timeout_ms=TIMEOUT_MS, topics=topics)
    assert answer.error_code == Error.NONE
    return {t.name: [(p.replicas, p.adding_replicas, p.removing_replicas) for p in t.partitions] for t in answer.topics}


def replicas_of(wire, topic):
    return only(wire.metadata(topic.name).partitions).replica_nodes


def create_on(wire, replicas):
    assignments = [{"partition_index": 0, "broker_ids": replicas}]
    created = wire.try_create(new_topic(unique("topic"), -1, assignments=assignments))
    assert created.error_code == Error.NONE
    wire.await_partitions(created.name, 1)
    return Topic(created.name, created.topic_id)


@pytest.mark.parametrize("version", schemas.versions(ALTER))
def test_the_present_replicas_need_no_move(wire, topic, version):
    assert reassign(wire, topic.name, replicas_of(wire, topic), version=version) == Error.NONE
    asked = [{"name": topic.name, "partition_indexes": [0, 7]}, {"name": unique("missing"), "partition_indexes": [0]}]
    assert moving(wire, asked) == {}


def test_what_is_refused(wire, topic):
    node = replicas_of(wire, topic)[0]
    assert reassign(wire, unique("missing"), [node]) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert reassign(wire, topic.name, [node], partition=1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert reassign(wire, topic.name, None) == Error.NO_REASSIGNMENT_IN_PROGRESS
    for replicas in ([], [node, node], [999], [-1]):
        assert reassign(wire, topic.name, replicas) == Error.INVALID_REPLICA_ASSIGNMENT


@pytest.mark.slow
def test_a_move_waits_for_its_new_replica_and_can_be_cancelled(start_cluster, connect):
    brokers = start_cluster(nodes=3)
    wire, (first, second, third) = connect(brokers[0]), (broker.node_id for broker in brokers)
    topic = create_on(wire, [first])
    wire.append(topic, b"kept")
    fixed = {"allow_replication_factor_change": False}
    assert reassign(wire, topic.name, [first, second], **fixed) == Error.INVALID_REPLICATION_FACTOR

    brokers[2].stop()
    eventually("the move is taken", lambda: reassign(wire, topic.name, [third], **fixed) == Error.NONE)
    assert moving(wire) == {topic.name: [([third, first], [third], [first])]}
    eventually("both replicas show", lambda: replicas_of(wire, topic) == [third, first])
    assert reassign(wire, topic.name, None) == Error.NONE
    assert moving(wire) == {}
    eventually("the old replica shows alone", lambda: replicas_of(wire, topic) == [first])
    assert wire.values(topic) == [b"kept"]


@pytest.mark.slow
def test_kafkas_tool_raises_a_replication_factor(start_cluster, connect, tmp_path):
    brokers = start_cluster(nodes=3)
    wire, nodes = connect(brokers[0]), [broker.node_id for broker in brokers]
    topic = create_on(wire, nodes[:1])
    wire.append(topic, b"kept")
    plan = tmp_path / "plan.json"
    plan.write_text(
        json.dumps({"version": 1, "partitions": [{"topic": topic.name, "partition": 0, "replicas": nodes}]})
    )
    tool = installs.java("org.apache.kafka.tools.reassign.ReassignPartitionsCommand")
    tool = [*tool, "--bootstrap-server", brokers[0].address, "--reassignment-json-file", str(plan)]

    output_of([*tool, "--execute", "--throttle", "1000000"])
    eventually("the move has ended", lambda: moving(wire) == {} and replicas_of(wire, topic) == nodes)
    assert f"Reassignment of partition {topic.name}-0 is completed" in output_of([*tool, "--verify"])
    wire.await_partitions(topic.name, 1)
    assert wire.values(topic) == [b"kept"]
