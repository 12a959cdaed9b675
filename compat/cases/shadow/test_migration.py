"""A migration through a shadow link, under load: groups go on where they were, and skip and repeat nothing."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from confluent_kafka import Consumer, Producer

from harness import installs
from harness.brokers import BRISK_SETTINGS, HOST, Kafka, cluster
from harness.programs import run_program
from harness.waiting import WAIT_S_MAX, eventually

pytestmark = pytest.mark.anabranch_only

PARTITIONS = 2
TOPICS = {
    "orders": {},
    "logs": {},
    "users": {"cleanup.policy": "compact", "segment.ms": "200", "min.cleanable.dirty.ratio": "0.01"},
}
PLACES = {(topic, partition) for topic in TOPICS for partition in range(PARTITIONS)}
KEYS = 5


@contextmanager
def repeating(step):
    """Calls `step` again and again in a thread, while the block runs."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.02):
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            running.result()


class Load:
    """Transactions, of which every third is aborted, and batches in each codec. A value starts with its key."""

    def __init__(self):
        self.rounds = 0
        self.acknowledged = []

    def connect(self, address):
        settings = {"bootstrap.servers": address, "enable.idempotence": True}
        self.plain = [Producer(settings | {"compression.type": codec}) for codec in ("gzip", "snappy", "lz4", "zstd")]
        self.transactor = Producer(settings | {"transactional.id": "load", "compression.type": "zstd"})
        self.transactor.init_transactions(WAIT_S_MAX)

    def round(self):
        self.transactor.begin_transaction()
        sent = self._send(self.transactor, "orders", "users")
        if self.rounds % 3 == 2:
            self.transactor.abort_transaction(WAIT_S_MAX)
        else:
            self.transactor.commit_transaction(WAIT_S_MAX)
            self.acknowledged += sent
        self.acknowledged += self._send(self.plain[self.rounds % len(self.plain)], "logs")
        self.rounds += 1

    def _send(self, producer, *topics):
        reports = []
        for topic, partition in (place for place in PLACES if place[0] in topics):
            # One key is never written again, so that compaction leaves a part of each batch.
            for key in [*map(str, range(KEYS)), f"once{self.rounds}"]:
                value = f"{key}:{self.rounds}:{'x' * 100}"
                producer.produce(topic, value, key, partition, on_delivery=lambda _, report: reports.append(report))
        assert producer.flush(WAIT_S_MAX) == 0
        assert not any(report.error() for report in reports)
        return [record_of(report) for report in reports]


def record_of(message):
    return message.topic(), message.partition(), message.offset(), message.value().decode()


@contextmanager
def librdkafka(address, reset, seen):
    settings = {"bootstrap.servers": address, "group.id": "librdkafka", "enable.auto.commit": False}
    consumer = Consumer(settings | {"auto.offset.reset": reset or "error"})

    def read():
        if messages := consumer.consume(500, 0.1):
            assert not any(message.error() for message in messages), [message.error() for message in messages]
            seen.extend(map(record_of, messages))
            consumer.commit(asynchronous=False)

    consumer.subscribe(list(TOPICS))
    with closing(consumer), repeating(read):
        yield


@contextmanager
def java(address, reset, seen):
    command = [*installs.java_client("GroupReader"), address, "java", reset or "none", *TOPICS]

    def collect():
        for topic, partition, offset, value in map(str.split, process.stdout):
            seen.append((topic, int(partition), int(offset), value))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor(1) as pool, ExitStack() as cleanup:
        cleanup.callback(process.kill)
        collecting = pool.submit(collect)
        yield
        print(file=process.stdin, flush=True)
        assert process.wait(WAIT_S_MAX) == 0
        collecting.result()


@contextmanager
def reading(groups, address, reset=None):
    """Without `reset`, an offset that is missing or out of range is an error."""
    with ExitStack() as members:
        for member, seen in groups.items():
            members.enter_context(member(address, reset, seen))
        yield


def lasting(records):
    """What compaction must leave of them."""
    last = {}
    for record in sorted(records):
        topic, partition, offset, value = record
        last[topic, partition, value.partition(":")[0] if topic == "users" else offset] = record
    return set(last.values())


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "origin", ["anabranch", *(pytest.param(name, marks=pytest.mark.slow) for name in ("kafka-4.4", "kafka-3.9"))]
)
def test_groups_go_on_where_they_were(origin, product, start_broker, cleanup, tmp_path):
    kafkas = {"kafka-4.4": Kafka(), "kafka-3.9": Kafka(jars=installs.kafka_3_jars)}
    [old] = cleanup.enter_context(cluster(kafkas.get(origin, product), tmp_path / "old", BRISK_SETTINGS))
    new = start_broker()

    def cli(line, broker=new):
        where = ["--brokers", broker.address, "--admin", f"{HOST}:{new.admin_port}", "--no-confirm", "-f", "json"]
        alone = {"XDG_CONFIG_HOME": str(tmp_path), "ANABRANCH_PROFILE": "", "ANABRANCH_SASL_PASSWORD": ""}
        return run_program([product.binary, *line.split(), *where], environment=alone)

    def report(line, broker=new):
        done = cli(line, broker)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def source_has_compacted():
        first = cli("topic consume users --partitions 0 --num 1", old)
        return json.loads(first.stdout)["offset"] > 0

    # The harness's own requests are of versions that Kafka 3.9 lacks.
    for name, configs in TOPICS.items():
        settings = "".join(f" -c {key}={value}" for key, value in configs.items())
        report(f"topic create {name} -p {PARTITIONS}{settings}", old)
    load, groups = Load(), {member: [] for member in ([librdkafka, java] if origin in kafkas else [librdkafka])}
    load.connect(old.address)
    with repeating(load.round):
        with reading(groups, old.address, "earliest"):
            eventually("all read everywhere", lambda: all({r[:2] for r in seen} == PLACES for seen in groups.values()))
            eventually("the source has compacted", source_has_compacted)
            cli(f"shadow config generate --source {old.address} --output {tmp_path}/link.yaml")
            assert report(f"shadow create --config-file {tmp_path}/link.yaml --dry-run")["problems"] == []
            report(f"shadow create --config-file {tmp_path}/link.yaml")
            eventually("live groups' offsets are here", lambda: len(report("group list")) == len(groups))
            eventually("the copy has caught up", lambda: report("shadow status dr")["lag_records"] == 0)
            assert [row["equal_records"] > 0 for row in report("shadow verify dr")] == [True] * len(PLACES)
        if origin in kafkas:
            assert "records still arrive" in cli("shadow promote dr --all").stderr
        backlog_until = load.rounds + 5
        eventually("the groups have a backlog", lambda: load.rounds > backlog_until)

    assert {topic["state"] for topic in report("shadow promote dr --all")["topics"]} == {"PROMOTED"}
    assert {(row["result"], row["lag_records"]) for row in report("shadow verify dr")} == {("EQUAL", 0)}
    old.kill()

    load.connect(new.address)
    for _ in range(4):
        load.round()
    wanted = lasting(load.acknowledged)
    with reading(groups, new.address):
        eventually("nothing is skipped", lambda: all(wanted <= set(seen) for seen in groups.values()))
    for seen in groups.values():
        assert len(seen) == len(set(seen)), "a record was read twice"
        assert set(seen) <= set(load.acknowledged), "a record was aborted, or has moved"
