"""What a broker still knows after a clean stop or a kill."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from harness.batches import CODECS, batch
from harness.errors import Error
from harness.groups import Group, Member
from harness.programs import run_program
from harness.waiting import eventually
from harness.wire import BROKER, EARLIEST, SET, TOPIC, Wire, only, produce_fields

pytestmark = pytest.mark.one_node


def restart(broker, how="kill"):
    getattr(broker, how)()
    broker.start()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_everything_survives(start_broker, connect, how):
    broker = start_broker()
    wire = connect(broker)
    cluster_id = wire.call("Metadata", topics=[]).cluster_id
    topic, deleted, producer_id = wire.create(2, {"retention.ms": "5000000"}), wire.create(), wire.new_producer()
    for n, codec in enumerate(CODECS):
        wire.append(topic, b"%d" % n, codec=codec, producer=(producer_id, 0, n))
    wire.delete_records(topic, 1)
    wire.delete(deleted.name)
    assert wire.alter(BROKER, "", ("message.max.bytes", SET, "5000")) == Error.NONE
    group, gone = Group(wire), Group(wire)
    member = Member(group, wire).settle()
    assert member.commit(topic, 3, metadata="note") == gone.commit(topic, 1) == gone.delete() == Error.NONE
    batches, described, offsets = wire.batches(topic), group.describe(), group.fetch_offsets(None)

    restart(broker, how)
    wire = member.wire = connect(broker)
    wire.await_partitions(topic.name, 2)
    group, gone = Group(wire, group.id), Group(wire, gone.id)
    assert wire.call("Metadata", topics=[]).cluster_id == cluster_id
    assert wire.metadata(deleted.name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.config(TOPIC, topic.name, "retention.ms").value == "5000000"
    assert wire.config(TOPIC, topic.name, "max.message.bytes").value == "5000"
    assert (wire.offset(topic, EARLIEST), wire.batches(topic)) == (1, batches)
    assert (group.describe(), group.fetch_offsets(None), member.heartbeat()) == (described, offsets, Error.NONE)
    assert gone.describe().group_state == "Dead"
    assert wire.append(topic, b"4", producer=(producer_id, 0, 4)) == 4, "a retry is still recognised"
    assert wire.append(topic, b"5", producer=(producer_id, 0, 5)) == 5
    assert wire.new_producer() != producer_id


def test_a_restart_fences_the_old_leader_epoch(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic = wire.create()
    wire.append(topic, b"a", b"b")
    old = wire.leader_epoch(topic)

    restart(broker, "stop")
    wire = connect(broker)
    wire.await_partitions(topic.name, 1)
    wire.append(topic, b"c")
    new = wire.leader_epoch(topic)
    assert [each.leader_epoch for each in wire.batches(topic)] == [old, new]
    assert wire.list_offset(topic, EARLIEST).leader_epoch == old < new
    assert wire.list_offset(topic, EARLIEST, epoch=old).error_code == Error.FENCED_LEADER_EPOCH
    fenced = wire.fetch(topic, 0, current_leader_epoch=old)
    assert (fenced.error_code, fenced.current_leader.leader_epoch) == (Error.FENCED_LEADER_EPOCH, new)
    asked = [{"topic": topic.name, "partitions": [{"leader_epoch": old, "current_leader_epoch": new}]}]
    end = only(only(wire.call("OffsetForLeaderEpoch", topics=asked).topics).partitions)
    assert (end.leader_epoch, end.end_offset) == (old, 2)


@pytest.mark.anabranch_only
def test_a_clean_stop_does_not_wait_for_idle_or_polling_clients(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic = wire.create()
    connect(broker).socket.sendall(b"\x00\x00")
    partitions = [{"topic_id": topic.id, "partitions": [{"partition_max_bytes": 1}]}]
    wire.send("Fetch", max_wait_ms=600_000, min_bytes=1, topics=partitions)
    assert wire.is_silent_for(0.2)
    assert broker.stop() == 0


@pytest.mark.anabranch_only
def test_two_servers_cannot_share_a_directory(start_broker, connect, product):
    first, second = start_broker(), start_broker()
    second.stop()
    second.data_directory = first.data_directory
    refused = run_program(product.command(second))
    assert (refused.returncode != 0, str(first.data_directory) in refused.stderr) == (True, True)
    wire = connect(first)
    assert wire.append(wire.create(), b"unharmed") == 0


class Writer:
    """Keeps batches in flight to one partition, and notes where the broker said that each record went."""

    IN_FLIGHT = 5

    def __init__(self, topic, partition, producer_id, seed):
        self.topic, self.partition, self.producer_id = topic, partition, producer_id
        self.random = random.Random(seed)
        self.sent, self.pending, self.acknowledged = [], [], {}

    def _next_batch(self):
        first, size = len(self.sent), self.random.choice([1, 10, 100, 5000])
        values = [b"%d " % n + self.random.randbytes(size) for n in range(first, first + self.random.randint(1, 4))]
        self.sent += values
        producer = (-1, -1, -1) if self.producer_id is None else (self.producer_id, 0, first)
        return values, batch(*values, producer=producer, codec=self.random.choice(CODECS))

    def _send(self, wire, data):
        wire.send("Produce", **produce_fields(self.topic, {self.partition: data}))

    def run(self, wire, stop, progress):
        if self.producer_id is None:
            self.pending.clear()  # Without idempotence a retry could duplicate, so these stay of unknown outcome.
        for _, data in self.pending:
            self._send(wire, data)
        while self.pending or not stop.is_set():
            while len(self.pending) < self.IN_FLIGHT and not stop.is_set():
                self.pending.append(self._next_batch())
                self._send(wire, self.pending[-1][1])
            if self.pending:
                answer = only(only(wire.receive().responses).partition_responses)
                assert answer.error_code == Error.NONE
                placed = dict(enumerate(self.pending.pop(0)[0], answer.base_offset))
                assert not placed.keys() & self.acknowledged.keys(), "an offset was given twice"
                self.acknowledged |= placed
                progress.set()

    def check(self, wire):
        records = wire.records(self.topic, self.partition)
        assert [record.offset for record in records] == list(range(len(records)))
        assert self.acknowledged.items() <= {record.offset: record.value for record in records}.items()
        numbers = [int(record.value.split(b" ")[0]) for record in records]
        assert numbers == sorted(set(numbers))
        assert [record.value for record in records] == [self.sent[number] for number in numbers]
        assert self.producer_id is None or len(records) == len(self.sent)


class Committer:
    """Commits ever higher offsets. Only the one in flight at a kill is of unknown outcome."""

    def __init__(self, group_id, topic):
        self.group_id, self.topic, self.acknowledged = group_id, topic, -1

    def check(self, wire):
        stored = Group(wire, self.group_id).committed(self.topic)
        assert stored in (self.acknowledged, self.acknowledged + 1)
        self.acknowledged = stored

    def run(self, wire, stop, progress):
        self.check(wire)
        group = Group(wire, self.group_id)
        for offset in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(self.acknowledged + 1)):
            assert group.commit(self.topic, offset) == Error.NONE
            self.acknowledged = offset
            progress.set()


@pytest.mark.parametrize("kills", [5, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.anabranch_only])])
def test_kills_under_load_lose_nothing_that_was_acknowledged(start_broker, connect, kills):
    seed = int(os.environ.get("COMPAT_SEED", kills))
    moments, broker = random.Random(seed), start_broker()
    wire = connect(broker)
    topic = wire.create(4)
    clients = [Writer(topic, n, wire.new_producer() if n else None, seed + n) for n in range(4)]
    clients += [Committer(f"group-{n}", topic) for n in range(2)]
    stop = threading.Event()

    def until_the_kill(client, progress):
        with suppress(ConnectionError), closing(Wire(broker.address)) as own:
            client.run(own, stop, progress)

    for _ in range(kills):
        with ThreadPoolExecutor(len(clients)) as pool:
            progress = [threading.Event() for _ in clients]
            runs = list(map(pool.submit, [until_the_kill] * len(clients), clients, progress))
            try:
                started = list(zip(progress, runs, strict=True))
                eventually("every client is under way", lambda s=started: all(p.is_set() or r.done() for p, r in s))
                time.sleep(moments.uniform(0, 0.3))
                assert broker.is_running()
            finally:
                broker.kill()
            for run in runs:
                run.result()
            assert all(event.is_set() for event in progress)
        if moments.random() < 0.3:  # Also kill it while it recovers.
            broker.launch()
            time.sleep(moments.uniform(0, 0.1))
            broker.kill()
        broker.start()
        connect(broker).await_partitions(topic.name, 4)

    stop.set()
    wire = connect(broker)
    for client in clients:
        client.run(wire, stop, threading.Event())
        client.check(wire)
