"""What only a cluster shows: directions to the leader, too few replicas, and reading from followers."""

from contextlib import ExitStack, closing

import pytest

from harness.batches import batch, read_batches, records_of
from harness.brokers import BRISK_SETTINGS, cluster
from harness.errors import Error
from harness.starvation import ATTEMPTS_MAX, watch_for_starvation
from harness.waiting import eventually
from harness.wire import LATEST, Topic, Wire, fetch_fields, new_topic, only, produce_fields, unique

RACK_AWARE = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}


def await_replicas(wire, topic, leaders, in_sync):
    def holds():
        found = wire.metadata(topic.name).partitions
        return found and found[0].leader_id in leaders and sorted(found[0].isr_nodes) == in_sync and found[0]

    return eventually(f"one of {leaders} leads, with {in_sync} in sync", holds)


def led_by_first(wires, configs=None):
    assignment = {"num_partitions": -1, "assignments": [{"partition_index": 0, "broker_ids": [0, 1, 2]}]}
    created = wires[0].try_create(new_topic(unique("topic"), 1, configs, **assignment))
    topic = Topic(created.name, created.topic_id)
    for wire in wires:
        await_replicas(wire, topic, [0], [0, 1, 2])
    wires[0].await_partitions(topic.name, 1)
    return topic


def values(answer):
    assert answer.error_code == Error.NONE, answer
    return [record.value for record in records_of(read_batches(answer.records))]


def check_directions(answer, partition, leader, epoch):
    assert partition.error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert (partition.current_leader.leader_id, partition.current_leader.leader_epoch) == (leader.node_id, epoch)
    endpoint = only(answer.node_endpoints)
    assert (f"{endpoint.host}:{endpoint.port}", endpoint.rack) == (leader.address, f"rack-{leader.node_id}")


def check_a_follower_gives_directions(brokers, wires):
    topic = led_by_first(wires)
    answer = wires[1].call("Produce", **produce_fields(topic, {0: batch(b"a")}))
    refused = only(only(answer.responses).partition_responses)
    check_directions(answer, refused, brokers[0], wires[0].leader_epoch(topic))
    assert refused.base_offset == -1
    assert wires[1].list_offset(topic, LATEST).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert wires[1].delete_records(topic, 0).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert wires[1].fetch(topic, 0, version=10).error_code == Error.NOT_LEADER_OR_FOLLOWER
    with closing(Wire(brokers[1].address)) as careless:
        careless.send("Produce", **produce_fields(topic, {0: batch(b"a")}, acks=0))
        assert careless.is_closed_without_answer()


def check_a_consumer_reads_in_its_rack(wires):
    topic = led_by_first(wires)
    wires[0].append(topic, b"a")
    eventually("the leader directs", lambda: wires[0].fetch(topic, 0, rack_id="rack-2").preferred_read_replica == 2)
    assert values(wires[0].fetch(topic, 0, rack_id="rack-2")) == []
    for rack in ("rack-0", "elsewhere", ""):
        answer = wires[0].fetch(topic, 0, rack_id=rack)
        assert (answer.preferred_read_replica, values(answer)) == (-1, [b"a"])
    assert eventually("the follower has it", lambda: values(wires[2].fetch(topic, 0, rack_id="rack-2"))) == [b"a"]
    assert wires[2].fetch(topic, 0, rack_id="rack-1").preferred_read_replica == -1
    assert [each.name for each in only(wires[2].call("DescribeLogDirs", topics=None).results).topics].count(topic.name)


def check_the_loss_of_a_leader(brokers, wires):
    topic = led_by_first(wires, {"min.insync.replicas": "3"})
    wires[0].append(topic, b"a")
    # With too few replicas Kafka's high watermark stands still, and a new leader whose own is behind lists no offset.
    for wire in wires[1:]:
        eventually("a follower knows that it is committed", lambda wire=wire: values(wire.fetch(topic, 0)))
    old_epoch = wires[0].leader_epoch(topic)
    brokers[0].stop()
    now = [await_replicas(wire, topic, [1, 2], [1, 2]) for wire in wires[1:]][-1]
    leader = wires[now.leader_id]
    leader.await_partitions(topic.name, 1)
    answer = leader.call("Fetch", **fetch_fields(topic, {0: 0}, current_leader_epoch=old_epoch))
    fenced = only(only(answer.responses).partitions)
    assert (fenced.error_code, fenced.current_leader.leader_id) == (Error.FENCED_LEADER_EPOCH, now.leader_id)
    assert fenced.current_leader.leader_epoch == now.leader_epoch > old_epoch
    refused = leader.produce(topic, batch(b"b"))
    assert (refused.error_code, refused.base_offset) == (Error.NOT_ENOUGH_REPLICAS, -1)
    assert leader.produce(topic, batch(b"c"), acks=1).base_offset == 1


def check_all(brokers, cleanup):
    wires = [cleanup.enter_context(closing(Wire(broker.address))) for broker in brokers]
    for wire in wires:
        eventually("all are listed", lambda wire=wire: len(wire.call("Metadata", topics=[]).brokers) == 3)
    check_a_follower_gives_directions(brokers, wires)
    check_a_consumer_reads_in_its_rack(wires)
    check_the_loss_of_a_leader(brokers, wires)


@pytest.mark.timeout(600)
def test_three_nodes(product, tmp_path):
    """One case, since three of Kafka's brokers take long to start."""
    for attempt in range(1, ATTEMPTS_MAX + 1):
        starting = cluster(product, tmp_path / str(attempt), BRISK_SETTINGS | RACK_AWARE, nodes=3, racked=True)
        with starting as brokers, ExitStack() as cleanup:
            was_starved = watch_for_starvation(brokers)
            try:
                check_all(brokers, cleanup)
                return
            except AssertionError:
                if attempt == ATTEMPTS_MAX or not was_starved():
                    raise
