"""Compaction in a broker that is killed, and what it costs the topics beside it."""

import os
import random
import re
import time

import pytest

from harness.batches import CODECS, Record
from harness.errors import Error
from harness.groups import Group
from harness.waiting import eventually
from harness.wire import only

pytestmark = pytest.mark.anabranch_only

MIB = 1 << 20
BUSY = {"log.cleaner.backoff.ms": "10", "lane.segment.bytes": str(MIB), "log.cleaner.dedupe.buffer.size": "4096"}


def metric(broker, name):
    return sum(map(int, re.findall(rf"(?m)^anabranch_{re.escape(name)}\S* (\d+)$", broker.admin_get("/metrics"))))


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

    eventually("the commits are compacted", lambda: metric(broker, 'topic_size_bytes{topic="__consumer_offsets"') < MIB)
    assert metric(broker, "lane_rewritten_bytes") < MIB
    broker.kill()
    broker.start()
    assert Group(connect(broker), group.id).committed(topic, 99) == 10
