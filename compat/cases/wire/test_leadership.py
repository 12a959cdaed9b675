"""ElectLeaders and DescribeQuorum."""

import pytest

from harness import installs, schemas
from harness.errors import Error
from harness.programs import output_of
from harness.waiting import eventually
from harness.wire import TIMEOUT_MS, Wire, new_topic, only, unique

PREFERRED, UNCLEAN = 0, 1
METADATA = "__cluster_metadata"


def elect(wire, name, partition=0, version=None, **fields):
    asked = [{"topic": name, "partitions": [partition]}]
    answer = wire.call("ElectLeaders", version, topic_partitions=asked, timeout_ms=TIMEOUT_MS, **fields)
    return only(only(answer.replica_election_results).partition_result).error_code


def quorum(wire, version=None, name=METADATA, partition=0):
    asked = [{"topic_name": name, "partitions": [{"partition_index": partition}]}]
    return only(only(wire.call("DescribeQuorum", version, topics=asked).topics).partitions)


@pytest.mark.parametrize("version", schemas.versions("ElectLeaders"))
def test_every_version_of_elect_leaders(wire, topic, version):
    eventually("no election is needed", lambda: elect(wire, topic.name, 0, version) == Error.ELECTION_NOT_NEEDED)
    assert elect(wire, topic.name, 1, version) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert elect(wire, unique("missing"), 0, version) == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_partition_with_a_leader_needs_no_unclean_election(wire, topic):
    assert elect(wire, topic.name, election_type=UNCLEAN) == Error.ELECTION_NOT_NEEDED


def test_an_election_of_all_leaves_out_what_needs_none(wire, topic):
    eventually("no election is needed", lambda: elect(wire, topic.name) == Error.ELECTION_NOT_NEEDED)
    answer = wire.call("ElectLeaders", election_type=PREFERRED, topic_partitions=None, timeout_ms=TIMEOUT_MS)
    assert [found.partition_result for found in answer.replica_election_results if found.topic == topic.name] == [[]]


@pytest.mark.parametrize("version", schemas.versions("DescribeQuorum"))
def test_every_version_of_describe_quorum(wire, version):
    found = quorum(wire, version)
    assert found.error_code == Error.NONE
    leader = only([voter for voter in found.current_voters if voter.replica_id == found.leader_id])
    assert min(found.leader_epoch, found.high_watermark, leader.log_end_offset) > 0
    assert (leader.last_fetch_timestamp > 0) == (version >= 1)


@pytest.mark.parametrize(("name", "partition"), [("other", 0), (METADATA, 1)])
def test_only_the_metadata_has_a_quorum(wire, name, partition):
    assert quorum(wire, None, name, partition).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.slow
def test_kafkas_tools_elect_a_leader_and_describe_the_quorum_through_any_node(start_cluster, cleanup):
    brokers = start_cluster({"auto.leader.rebalance.enable": "false"}, nodes=3)
    wire, name = Wire(brokers[0].address), unique("topic")
    cleanup.callback(wire.close)
    placed = [{"partition_index": 0, "broker_ids": [2, 1, 0]}]
    assert wire.try_create(new_topic(name, -1, assignments=placed)).error_code == Error.NONE

    def state():
        return [(found.leader_id, len(found.isr_nodes)) for found in wire.metadata(name).partitions]

    def tool(name, arguments):
        program = installs.java(f"org.apache.kafka.tools.{name}")
        return output_of([*program, "--bootstrap-server", brokers[0].address, *arguments.split()])

    eventually("every replica is in sync", lambda: [count for _, count in state()] == [3])
    assert brokers[2].stop() in (0, 143)
    eventually("the next replica leads", lambda: state() == [(1, 2)])
    assert elect(wire, name) == Error.PREFERRED_LEADER_NOT_AVAILABLE
    brokers[2].start()
    eventually("the first replica is in sync again", lambda: state() == [(1, 3)])
    elected = tool("LeaderElectionCommand", f"--election-type preferred --topic {name} --partition 0")
    assert "Successfully completed" in elected
    eventually("the first replica leads", lambda: state() == [(2, 3)])

    rows = [line.split() for line in tool("MetadataQuorumCommand", "describe --replication").splitlines()[1:]]
    assert sorted(row[0] for row in rows) == ["0", "1", "2"]
    assert sorted(row[-1] for row in rows) == ["Follower", "Follower", "Leader"]
    assert "CurrentVoters" in tool("MetadataQuorumCommand", "describe --status")
