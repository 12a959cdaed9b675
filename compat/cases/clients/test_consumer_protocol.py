"""The Java client, librdkafka and Kafka's tools with `group.protocol=consumer`, alone and beside classic members."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import Consumer as Rdkafka

from harness import installs
from harness.brokers import BRISK_SETTINGS, cluster
from harness.consumer_groups import Consumer, describe, type_of
from harness.errors import Error
from harness.groups import Group
from harness.programs import output_of
from harness.routing import wire_to
from harness.waiting import eventually
from harness.wire import GROUP, unique

pytestmark = pytest.mark.slow

PARTITIONS = 6
QUICK = {"group.consumer.min.heartbeat.interval.ms": "200", "group.consumer.heartbeat.interval.ms": "200"}


@pytest.fixture(scope="module")
def broker(product, nodes, tmp_path_factory):
    with cluster(product, tmp_path_factory.mktemp("consumers"), BRISK_SETTINGS | QUICK, nodes=nodes) as brokers:
        yield brokers[0]


@pytest.fixture
def wire(broker, nodes):
    with closing(wire_to(broker.address, nodes)) as wire:
        yield wire


class Team:
    """librdkafka's consumers in one group. It notes who owns each partition, and each record that is read."""

    def __init__(self, group, topic):
        self.group, self.topic = group, topic
        self.members, self.owners, self.faults, self.read, self.written = {}, {}, [], [], 0

    def add(self, name, subscription=None, **settings):
        def assigned(_, partitions):
            for each in partitions:
                if (owner := self.owners.setdefault(each.partition, name)) != name:
                    self.faults.append(f"{name} was given {each.partition}, which {owner} has")

        def revoked(_, partitions):
            for each in partitions:
                self.owners.pop(each.partition, None)

        config = {"bootstrap.servers": self.group.wire.address, "group.id": self.group.id}
        config |= {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        config |= {key.replace("_", "."): value for key, value in settings.items()}
        self.members[name] = Rdkafka(config | {"error_cb": self.faults.append})
        self.members[name].subscribe(
            [subscription or self.topic.name],
            assigned,
            revoked,
            lambda *_: self.faults.append(f"{name} lost its place"),
        )

    def remove(self, name):
        self.members.pop(name).close()

    def close(self):
        for name in list(self.members):
            self.remove(name)

    def poll(self):
        for member in self.members.values():
            if records := member.consume(100, 0.02):
                assert [record.error() for record in records] == [None] * len(records)
                self.read += [(record.partition(), record.offset()) for record in records]
                member.commit(asynchronous=False)

    def settle_and_read(self):
        """Waits for even shares, then has one more record in each partition read exactly once."""
        share = PARTITIONS // len(self.members)
        even = sorted(list(self.members) * share)
        eventually("the shares are even", lambda: self.poll() or sorted(self.owners.values()) == even)
        for partition in range(PARTITIONS):
            self.group.wire.append(self.topic, b"a", partition=partition)
        self.written += 1
        eventually("all is read", lambda: self.poll() or len(self.read) >= self.written * PARTITIONS)
        assert sorted(self.read) == [(index, offset) for index in range(PARTITIONS) for offset in range(self.written)]
        assert self.faults == []


@pytest.fixture
def team(wire, group):
    with closing(Team(group, wire.create(PARTITIONS))) as team:
        yield team


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_librdkafka(team, assignor):
    for name, subscription in (("a", None), ("b", f"^{team.topic.name}.*"), ("c", None)):
        team.add(name, subscription, group_protocol="consumer", group_remote_assignor=assignor)
        team.settle_and_read()
    assert describe(team.group).assignor_name == assignor
    team.remove("a")
    team.settle_and_read()


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_librdkafka_migrates_a_live_group(team, strategy):
    classic = {"group_protocol": "classic", "partition_assignment_strategy": strategy, "heartbeat_interval_ms": 200}
    team.add("old", **classic)
    team.settle_and_read()
    team.add("new", group_protocol="consumer")
    team.settle_and_read()
    team.add("late", **classic)
    team.settle_and_read()
    assert type_of(team.group) == "consumer"
    team.remove("new")
    team.settle_and_read()
    assert type_of(team.group) == "classic"


def test_the_java_client_migrates_a_live_group(broker, wire):
    def migrate(strategy):
        assignor = f"org.apache.kafka.clients.consumer.{strategy}"
        output_of([*program, broker.address, topics[strategy].name, unique("group"), assignor])

    program = installs.java_client("Migration")
    topics = {strategy: wire.create(PARTITIONS) for strategy in ("RangeAssignor", "CooperativeStickyAssignor")}
    with ThreadPoolExecutor() as pool:
        list(pool.map(migrate, topics))


def test_the_tools(broker, wire, group):
    def tool(name, arguments):
        command = installs.java(f"org.apache.kafka.tools.{name}")
        return output_of([*command, *arguments.split(), "--bootstrap-server", broker.address])

    topic, groups = wire.create(2), "consumer.group.ConsumerGroupCommand"
    tool("ConfigCommand", f"--group {group.id} --alter --add-config consumer.session.timeout.ms=60000")
    wire.await_config(GROUP, group.id, "consumer.session.timeout.ms", "60000")
    wire.append(topic, *[b"a"] * 10)
    member = Consumer(group, [topic]).join()
    assert member.commit(topic, 0, member.epoch) == Error.NONE
    assert re.search(rf"{topic.name}\s+0\s+1\s+10\s+9\s+{member.id}", tool(groups, f"--describe --group {group.id}"))
    member.beat()
    state = tool(groups, f"--describe --group {group.id} --state --verbose")
    assert re.search(r"uniform\s+Stable\s+2\s+2\s+1", state)
    member.beat(member_epoch=-1)
    assert re.search(rf"{group.id}\s+Consumer", tool(groups, "--list --type consumer"))
    assert "was successful" in tool(groups, f"--delete --group {group.id}")
    assert describe(Group(wire, group.id)).error_code == Error.GROUP_ID_NOT_FOUND
