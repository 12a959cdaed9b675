"""Transactions while their broker is killed again and again: each is there whole and once, or not at all."""

import itertools
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import copy

import pytest

from harness import installs
from harness.errors import Error
from harness.groups import Group
from harness.transactions import Transactor, committed_values
from harness.waiting import eventually
from harness.wire import LATEST, READ_COMMITTED

pytestmark = pytest.mark.one_node

STREAMS_TOPICS = "data echo max min min-suppressed min-raw dif sum sws-raw sws-suppressed cnt avg tagg fk"


def is_stable(wire, topic, partition):
    stable = wire.list_offset(topic, LATEST, partition, isolation_level=READ_COMMITTED).offset
    return stable == wire.offset(topic, LATEST, partition)


def kill_at(offsets, broker, connect, topic, partitions, writer):
    """Kills and restarts the broker as `writer` takes partition 0 to each of `offsets`. Gives a new connection."""

    def await_offset(wire, offset):
        eventually(f"{offset} is reached", lambda: wire.offset(topic) >= offset or writer.poll() is not None, 240)
        assert writer.poll() is None

    wire = connect(broker)
    for offset in offsets:
        await_offset(wire, offset)
        broker.kill()
        broker.start()
        wire = connect(broker)
        wire.await_partitions(topic.name, partitions)
    return wire


@pytest.fixture
def launch(cleanup, tmp_path):
    """Starts a program that ends with the case. Gives it, and a function that reads its output so far."""

    def launch(name, command):
        log = tmp_path / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        cleanup.callback(lambda: print(name, log.read_text()[-6000:]))  # Shown if the case fails.
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process, log.read_text

    return launch


def test_an_open_transaction_and_an_aborted_one_survive(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic, group, transactor = wire.create(), Group(wire), Transactor(wire).started()
    transactor.write(topic, b"aborted")
    transactor.finish(False)
    transactor.write(topic, b"open")
    transactor.write_offset(group, topic, 7)
    for stop in (broker.kill, broker.stop):
        stop()
        broker.start()
        wire = transactor.wire = connect(broker)
        wire.await_partitions(topic.name, 1)
        group = Group(wire, group.id)
        assert (committed_values(wire, topic), group.committed(topic), is_stable(wire, topic, 0)) == ([], -1, False)
    transactor.finish(True)
    assert (committed_values(wire, topic), group.committed(topic)) == ([b"open"], 7)


@pytest.mark.anabranch_only
def test_a_transactions_records_are_synced_even_where_writes_are_cached(start_broker, connect):
    broker = start_broker({"write.caching.sync.interval.ms": "3600000"})
    wire = connect(broker)
    topic, transactor = wire.create(configs={"write.caching": "true"}), Transactor(wire, old=True).started()
    assert transactor.add(topic) == Error.NONE
    before = broker.metric("lane_syncs_total")
    for _ in range(3):
        wire.append(topic, b"cached")
        assert transactor.produce(topic, b"synced") == Error.NONE
    assert broker.metric("lane_syncs_total") - before == 3


class Writer:
    """Writes numbered transactions over two topics and a group, and notes what became of each."""

    def __init__(self, wire, topics, number):
        self.transactor, self.group = Transactor(wire, old=number % 2 == 1).started(), Group(wire)
        self.topics, self.number, self.random = topics, number, random.Random(number)
        self.serials = itertools.count()
        self.committed: list[int] = []
        self.last_offset = -1
        self.in_doubt: tuple[int, bool, bool] | None = None

    def write_until_killed(self, has_begun):
        with suppress(ConnectionError):
            for serial in self.serials:
                has_offset = self.random.random() < 0.5
                for topic in self.topics:
                    self.transactor.write(topic, b"%d %d" % (self.number, serial))
                if has_offset:
                    self.transactor.write_offset(self.group, self.topics[0], serial)
                self.in_doubt = (serial, self.random.random() < 0.7, has_offset)
                self.end()
                has_begun.set()

    def end(self):
        """An end whose answer was lost is sent again, and must succeed wherever the kill fell."""
        if self.in_doubt:
            serial, commit, has_offset = self.in_doubt
            assert self.transactor.end(commit) == Error.NONE
            self.committed += [serial] * commit
            self.last_offset = serial if commit and has_offset else self.last_offset
            self.in_doubt = None

    def reconnect(self, wire):
        self.transactor.wire, self.group = wire, Group(wire, self.group.id)
        self.end()
        self.transactor.started()


@pytest.mark.slow
@pytest.mark.anabranch_only
@pytest.mark.parametrize("caching", ["false", "true"], ids=["one lane", "two lanes"])
def test_a_kill_at_any_step_leaves_each_transaction_whole(start_broker, connect, caching):
    broker = start_broker()
    wire = connect(broker)
    topics = [wire.create(), wire.create(configs={"write.caching": caching})]
    writers = [Writer(connect(broker), topics, number) for number in range(4)]
    for turn in range(10):
        with ThreadPoolExecutor(len(writers)) as pool:
            has_begun = threading.Event()
            running = [pool.submit(writer.write_until_killed, has_begun) for writer in writers]
            has_begun.wait(60)
            time.sleep(0.05 + 0.013 * turn)
            broker.kill()
            for each in running:
                each.result()
        broker.start()
        wire = connect(broker)
        for topic in topics:
            wire.await_partitions(topic.name, 1)
        for writer in writers:
            writer.reconnect(connect(broker))

    for topic in topics:
        assert is_stable(wire, topic, 0)
        read = [tuple(map(int, (value or b"").split())) for value in committed_values(wire, topic)]
        for writer in writers:
            assert [serial for number, serial in read if number == writer.number] == writer.committed != []
    assert [writer.group.committed(topics[0]) for writer in writers] == [writer.last_offset for writer in writers]


@pytest.mark.slow
@pytest.mark.anabranch_only
@pytest.mark.parametrize("caching", ["false", "true"], ids=["one lane", "two lanes"])
def test_a_write_that_races_with_its_abort_never_hangs(wire, connect, caching):
    topic, transactor = wire.create(configs={"write.caching": caching}), Transactor(wire, old=True)
    with closing(connect()) as other:
        for turn in range(100):
            assert transactor.started().add(topic) == Error.NONE
            late = copy(transactor)
            write = other.frame("Produce", 11, **late.produce_fields(topic, b"late"))
            abort = wire.frame("EndTxn", 4, committed=False, **transactor.identity())
            for connection, frame in [(other, write), (wire, abort)][:: 1 if turn % 2 else -1]:
                connection.send_frames(frame)
            other.receive()
            assert wire.receive().error_code == Error.NONE
            assert is_stable(wire, topic, 0)
    assert committed_values(wire, topic) == []


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_transactional_message_copier(start_broker, connect, launch):
    broker = start_broker()
    wire = connect(broker)
    source, copied, values = wire.create(), wire.create(), [b"%d" % n for n in range(6000)]
    for start in range(0, len(values), 100):
        wire.append(source, *values[start : start + 100])
    arguments = f"""--broker-list {broker.address} --input-topic {source.name} --input-partition 0
        --output-topic {copied.name} --transactional-id copier --consumer-group copier --transaction-size 20
        --enable-random-aborts"""
    command = [*installs.java("org.apache.kafka.tools.TransactionalMessageCopier"), *arguments.split()]
    copier, _ = launch("copier", command)
    # The offsets count aborted records and markers too, so the copier is far from done at the last kill.
    wire = kill_at([1000, 2000, 3000, 4000, 5000], broker, connect, copied, 1, copier)
    assert copier.wait(400) == 0
    eventually("the last markers are written", lambda: is_stable(wire, copied, 0))
    assert committed_values(wire, copied) == values
    assert wire.offset(copied) > 1.2 * len(values), "some were aborted"
    assert Group(wire, "copier").committed(source) == len(values)


@pytest.fixture
def streams():
    return installs.streams_java()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_streams_smoke_test_with_exactly_once(start_broker, connect, launch, streams, tmp_path):
    broker = start_broker()
    wire = connect(broker)
    echo = {name: wire.create(2, name=name) for name in STREAMS_TOPICS.split()}["echo"]
    settings = {"bootstrap.servers": broker.address, "processing.guarantee": "exactly_once_v2"}
    settings |= {"state.dir": str(tmp_path / "state"), "transaction.timeout.ms": "60000"}
    properties = tmp_path / "streams.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    smoke_test = "org.apache.kafka.streams.tests.StreamsSmokeTest"
    application, output = launch("streams", [*streams, smoke_test, properties, "process"])
    eventually("Streams runs", lambda: "REBALANCING -> RUNNING" in output() or application.poll() is not None, 240)
    driver, verdict = launch("driver", [*streams, "SmokeDriver", broker.address, "20"])

    # Partition 0 gets about half of the 4,000 records, and a marker for each commit.
    kill_at([350, 700, 1050, 1400], broker, connect, echo, 2, application)
    assert driver.wait(400) == 0
    assert {"ALL-RECORDS-DELIVERED", "SUCCESS"} <= set(verdict().splitlines())
    assert "PROCESSED-MORE-THAN-GENERATED" not in verdict()
