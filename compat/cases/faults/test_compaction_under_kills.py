"""Compaction in a broker that is killed, and what it costs the topics beside it."""

import os
import random
import time

import pytest

from harness.batches import CODECS, Record
from harness.consumer_groups import Consumer, describe, places
from harness.errors import Error
from harness.groups import Group
from harness.transactions import Transactor, committed_values
from harness.waiting import eventually
from harness.wire import SET, TOPIC, Topic, only

pytestmark = [pytest.mark.anabranch_only, pytest.mark.one_node]

MIB = 1 << 20
BUSY = {"log.cleaner.backoff.ms": "10", "lane.segment.bytes": str(MIB), "log.cleaner.dedupe.buffer.size": "4096"}


def table(records):
    last = {record.key: (record.offset, record.value) for record in records}
    return {key: (offset, value) for key, (offset, value) in last.items() if value is not None}


@pytest.mark.slow
def test_no_kill_loses_a_last_value_or_brings_a_deleted_one_back(start_broker, connect):
    chance = random.Random(os.environ.get("COMPAT_SEED", "0"))
    broker = start_broker(BUSY)
    wire, written = connect(broker), []
    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    topic = wire.create(configs={"cleanup.policy": "compact"} | eager)
    for _ in range(8):
        for _ in range(5):
            pairs = [(b"%d" % chance.randrange(600), chance.choice([None, chance.randbytes(3000)])) for _ in range(99)]
            base = wire.append(topic, *(Record(value, key) for key, value in pairs), codec=chance.choice(CODECS))
            written += [Record(value, key, offset=base + n) for n, (key, value) in enumerate(pairs)]
        time.sleep(chance.uniform(0, 0.2))
        broker.kill()
        broker.settings["log.cleaner.enable"] = "false"  # With no retention, a reader may miss a tombstone.
        broker.start()
        assert table(connect(broker).records(topic)) == table(written)
        broker.kill()
        del broker.settings["log.cleaner.enable"]
        broker.start()
        wire = connect(broker)
    eventually("only the last values are left", lambda: len(wire.records(topic)) == len(table(written)))
    assert table(wire.records(topic)) == table(written)


def test_committed_offsets_stay_small_by_default_and_their_neighbour_is_not_rewritten(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic, group = wire.create(100), Group(wire)
    for offset in range(11):
        commits = [
            {"partition_index": n, "committed_offset": offset, "committed_metadata": "m" * 4000} for n in range(100)
        ]
        topics = [{"name": topic.name, "topic_id": topic.id, "partitions": commits}]
        answer = wire.call("OffsetCommit", group_id=group.id, topics=topics)
        assert {partition.error_code for partition in only(answer.topics).partitions} == {Error.NONE}
        wire.append(topic, bytes(900_000))

    eventually("the commits are compacted", lambda: broker.metric('topic_size_bytes{topic="__consumer_offsets"') < MIB)
    assert broker.metric("lane_rewritten_bytes") < MIB
    broker.kill()
    broker.start()
    assert Group(connect(broker), group.id).committed(topic, 99) == 10


def test_the_coordinators_load_the_same_from_their_compacted_topics(start_broker, connect):
    broker = start_broker(BUSY)
    wire = connect(broker)
    topic, group, deleted = wire.create(), Group(wire), Group(wire)
    member, writer, idler = Consumer(group, [topic]).join(), Transactor(wire).started(), Transactor(wire).started()
    member.await_assignment(places(topic, 0))
    for offset, commits in enumerate([True, False, True, False]):
        writer.write(topic, b"%d" % offset)
        writer.write_offset(group, topic, offset)
        writer.write_offset(deleted, topic, offset)
        writer.finish(commits)
    assert deleted.delete() == Error.NONE
    writer.write(topic, b"open")
    writer.write_offset(group, topic, 9)

    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    names = ["__consumer_offsets", "__transaction_state"]
    for name in names:
        assert wire.alter(TOPIC, name, *((key, SET, value) for key, value in eager.items())) == Error.NONE

    def count(name, text):
        found = wire.metadata(name)
        internal = Topic(name, found.topic_id)
        records = (it for index in range(len(found.partitions)) for it in wire.records(internal, index))
        return sum(text.encode() in (record.key or b"") for record in records)

    eventually("each id has one record", lambda: count(names[1], writer.id) == 1)
    eventually("the last committed offset and the open one are left", lambda: count(names[0], topic.name) == 2)
    broker.kill()
    broker.start()
    wire = writer.wire = idler.wire = connect(broker)
    wire.await_partitions(topic.name, 1)
    group = member.group = Group(wire, group.id)
    assert (group.committed(topic), Group(wire, deleted.id).committed(topic)) == (2, -1)
    assert (member.beat().member_epoch, describe(group).group_state) == (describe(group).group_epoch, "Stable")
    assert (writer.describe().transaction_state, idler.describe().transaction_state) == ("Ongoing", "Empty")
    writer.finish(True)
    assert (committed_values(wire, topic), group.committed(topic)) == ([b"0", b"2", b"open"], 9)
