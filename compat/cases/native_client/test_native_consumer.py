"""anabranch-client's consumer, as its example `member`, beside other clients and on logs that they have written."""

import subprocess
from collections import Counter

import pytest
from confluent_kafka import Consumer

from harness import installs
from harness.batches import Record
from harness.errors import Error
from harness.groups import Group
from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import unique

pytestmark = pytest.mark.slow

PARTITIONS = 6
EARLIEST = {"auto.offset.reset": "earliest"}
BRISK = EARLIEST | {"heartbeat.interval.ms": 200, "auto.commit.interval.ms": 100}
JAVA_ASSIGNORS = {
    "range": "RangeAssignor",
    "roundrobin": "RoundRobinAssignor",
    "cooperative-sticky": "CooperativeStickyAssignor",
}


class Program:
    """A consumer in another process, which prints a line for each record."""

    def __init__(self, command, directory, cleanup):
        self._output = directory / unique("output")
        with self._output.open("w") as output:
            self.process = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output))
        cleanup.callback(self.process.kill)

    def lines(self):
        return self._output.read_text().split("\n")[:-1]


class Native(Program):
    def said(self, kind):
        return [line.removeprefix(f"{kind} ") for line in self.lines() if line.startswith(f"{kind} ")]

    def values(self):
        return [line.split(" ", 2)[2] for line in self.said("record")]

    def offsets(self):
        return [int(line.split(" ")[1]) for line in self.said("record")]

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(WAIT_S_MAX) == 0


class Java(Program):
    def values(self):
        return [line for line in self.lines() if line.startswith("round-")]

    def stop(self):
        self.process.terminate()
        self.process.wait(WAIT_S_MAX)


class Librdkafka:
    def __init__(self, consumer):
        self._consumer, self._values = consumer, []

    def values(self):
        """Also gives it the turn that it needs to take part in a rebalance."""
        messages = self._consumer.consume(100, 0.01)
        assert not any(message.error() for message in messages)
        self._values += [message.value().decode() for message in messages]
        return self._values

    def stop(self):
        self._consumer.close()


@pytest.fixture(scope="module")
def member_program():
    return installs.rust_example("member")


@pytest.fixture
def native(member_program, address, tmp_path, cleanup):
    def start(topic, group, settings=None):
        settings = BRISK | {"bootstrap.servers": address, "group.id": group.id} | (settings or {})
        arguments = [f"{key}={value}" for key, value in settings.items()]
        return Native([member_program, topic.name, *arguments], tmp_path, cleanup)

    return start


@pytest.mark.parametrize("assignor", JAVA_ASSIGNORS)
def test_one_group_with_java_and_librdkafka_under_each_as_leader(
    assignor, native, confluent, address, wire, group, tmp_path, cleanup
):
    topic, admin = wire.create(PARTITIONS), confluent.admin()
    members, read, written = {}, Counter(), []

    def java():
        strategy = f"org.apache.kafka.clients.consumer.{JAVA_ASSIGNORS[assignor]}"
        settings = BRISK | {"group.protocol": "classic", "partition.assignment.strategy": strategy, "client.id": "java"}
        command = [*installs.java("org.apache.kafka.tools.consumer.ConsoleConsumer"), "--bootstrap-server", address]
        command += ["--topic", topic.name, "--group", group.id]
        command += [f"--command-property={key}={value}" for key, value in settings.items()]
        return Java(command, tmp_path, cleanup)

    def librdkafka():
        settings = {"partition_assignment_strategy": assignor, "client_id": "librdkafka", "group_id": group.id}
        consumer = confluent.consumer(enable_auto_commit=True, auto_commit_interval_ms=100, **settings)
        consumer.subscribe([topic.name])
        return Librdkafka(consumer)

    def ours():
        return native(topic, group, {"partition.assignment.strategy": assignor, "client.id": "ours"})

    def values():
        return {name: member.values() for name, member in members.items()}

    def even_shares():
        values()
        found = admin.describe_consumer_groups([group.id])[group.id]
        described = [] if found.exception(WAIT_S_MAX) else found.result().members
        shares = {each.client_id: {it.partition for it in each.assignment.topic_partitions} for each in described}
        sizes = {name: len(share) for name, share in shares.items()}
        return sizes == dict.fromkeys(members, PARTITIONS // len(members)) and shares

    def change(*, join=(), leave=()):
        """Once the group has settled, each member must read a new record of just the partitions that it was given."""
        for member in (members.pop(start.__name__) for start in leave):
            read.update(member.values())
            if isinstance(member, Native):
                assert member.said("error") == []
            member.stop()
        members.update((start.__name__, start()) for start in join)
        shares = eventually("the members have even shares", even_shares)
        batch = {partition: f"round-{len(written)}-{partition}" for partition in range(PARTITIONS)}
        end = 1 + max(wire.append(topic, value.encode(), partition=partition) for partition, value in batch.items())
        written.extend(batch.values())
        eventually("all is committed", lambda: values() and all(group.committed(topic, each) == end for each in batch))
        assert {name: {each for each in batch if batch[each] in got} for name, got in values().items()} == shares

    # A group's leader is the member that was there alone.
    change(join=[java])
    change(join=[ours, librdkafka])
    change(leave=[java, ours])
    change(join=[ours])
    change(leave=[librdkafka])
    change(join=[java, librdkafka])
    assert members["ours"].said("error") == []
    assert sum(map(Counter, values().values()), read) == Counter(written)


def test_one_group_of_the_consumer_protocol_with_librdkafka(native, address, wire, group, cleanup):
    topic = wire.create(PARTITIONS)
    ours = native(topic, group, {"group.protocol": "consumer"})
    eventually("ours has all", lambda: len(ours.said("assigned")) == PARTITIONS)
    consumer = Consumer({"bootstrap.servers": address, "group.id": group.id, "group.protocol": "consumer"} | EARLIEST)
    cleanup.callback(consumer.close)
    consumer.subscribe([topic.name])
    theirs = Librdkafka(consumer)
    eventually("theirs has half", lambda: theirs.values() == [] and len(consumer.assignment()) == PARTITIONS // 2, 30)

    written = [str(partition) for partition in range(PARTITIONS)]
    for value in written:
        wire.append(topic, value.encode(), partition=int(value))
    eventually("all is read", lambda: sorted(ours.values() + theirs.values()) == written)
    assert sorted(ours.said("revoked")) == [f"{topic.name}-{value}" for value in sorted(theirs.values())]
    assert ours.said("error") == []


def test_the_exactly_once_example_copies_each_record_once_though_it_is_killed(
    confluent, address, wire, group, tmp_path, cleanup
):
    source, target = wire.create(), wire.create()
    written = [f"r{number}".encode() for number in range(300)]
    for value in written:
        wire.append(source, value)
    # Each fetch brings one record, and so each transaction takes one.
    settings = {"group.id": group.id, "transactional.id": unique("copier"), "max.partition.fetch.bytes": 1}
    settings |= {"group.instance.id": "copier"}
    command = [installs.rust_example("exactly_once"), address, source.name, target.name]
    command += [f"{key}={value}" for key, value in settings.items()]

    def run_until(offset):
        copier = Native(command, tmp_path, cleanup)
        eventually(f"the commit is at {offset}", lambda: group.committed(source) >= offset, 120)
        return copier

    for offset in range(20, 200, 30):
        copier = run_until(offset).process
        copier.kill()
        copier.wait()
    run_until(len(written)).stop()

    wire.append(target, b"end")
    reader = Librdkafka(confluent.reader(target, isolation_level="read_committed"))
    eventually("all is read", lambda: "end" in reader.values())
    assert reader.values() == [*(value.decode().upper() for value in written), "end"]


def test_read_committed_skips_what_is_aborted_and_waits_for_what_is_open(native, confluent, wire, topic, group):
    producer = confluent.producer(transactional_id=unique("transaction"))
    producer.init_transactions(20)

    def write(value):
        producer.begin_transaction()
        producer.produce(topic.name, value)
        assert producer.flush(WAIT_S_MAX) == 0

    write("kept")
    producer.commit_transaction(WAIT_S_MAX)
    write("aborted")
    producer.abort_transaction(WAIT_S_MAX)
    write("open")
    wire.append(topic, b"plain")
    careful = native(topic, group, {"isolation.level": "read_committed", "max.partition.fetch.bytes": 1})
    careless = native(topic, Group(wire))
    eventually("all is read", lambda: careless.values() == ["kept", "aborted", "open", "plain"])
    eventually("the commit is at the open transaction", lambda: group.committed(topic) == 4)
    assert careful.values() == ["kept"]

    producer.commit_transaction(WAIT_S_MAX)
    eventually("the commit is past the last marker", lambda: group.committed(topic) == 7)
    assert (careful.values(), careful.said("error")) == (["kept", "open", "plain"], [])


def test_a_batch_whose_tail_was_compacted_away(native, wire, group):
    topic = wire.create(configs={"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    wire.append(topic, Record(b"kept", b"kept"), Record(b"old", b"stale"), Record(b"old", b"stale"))

    def compacted():
        wire.append(topic, Record(b"new", b"stale"))  # Kafka closes a segment only on a write.
        return b"old" not in wire.values(topic)

    eventually("the batch is rewritten", compacted, 30)
    member, end = native(topic, group, {"max.partition.fetch.bytes": 1}), wire.offset(topic)
    eventually("the commit is at the end", lambda: group.committed(topic) == end)
    offsets = member.offsets()
    assert (offsets[0], offsets[-1], member.said("error")) == (0, end - 1, [])
    assert offsets == sorted(set(offsets) - {1, 2})


@pytest.mark.one_node
def test_a_commit_for_records_that_the_leader_has_lost(native, start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic = wire.create()
    wire.append(topic, *[b"old"] * 5)
    old_epoch = wire.leader_epoch(topic)
    broker.stop()
    broker.start()
    wire = connect(broker)
    wire.await_partitions(topic.name, 1)
    wire.append(topic, *[b"new"] * 5)
    assert wire.leader_epoch(topic) > old_epoch

    # What a member would have committed after reading three more records from the old leader.
    group = Group(wire)
    eventually("the offset is committed", lambda: group.commit(topic, 8, epoch=old_epoch) == Error.NONE)
    member = native(topic, group, {"bootstrap.servers": broker.address})
    eventually("the commit is at the end", lambda: group.committed(topic) == 10)
    assert member.offsets() == [5, 6, 7, 8, 9]
    assert member.said("error") == [f"{topic.name}-0 was read up to offset 8, but its new leader has lost all from 5"]
