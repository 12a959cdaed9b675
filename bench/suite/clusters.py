"""Three nodes of Anabranch beside three of Apache Kafka: throughput, failover, and the cost of idle partitions."""

import itertools
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

from confluent_kafka import KafkaError, Message, Producer

from harness import installs
from harness.brokers import Product
from harness.installs import SetupError
from harness.waiting import eventually
from harness.wire import Wire, unique
from suite import builds, page_cache, usage
from suite.brokers import BULK, SMALL, Shape
from suite.results import Figures, Results, turns
from suite.servers import Server, Topic, serve_cluster

NODES = 3
CONNECTIONS = 2 * NODES
WARM_UP_SAMPLE_S = 5.0
IDLE_S = 10.0
# Kafka takes minutes to open 30,000 logs.
WAIT_S_MAX = 900.0
SPINNERS = 2
# It sends a request for each partition, five at a time, so thousands take seconds whoever leads them.
LIBRDKAFKA_PARTITIONS = 3


@dataclass(frozen=True)
class Load:
    shape: Shape
    fsync: bool
    spinners: int = 0


LOADS = {
    "bulk": Load(replace(BULK, partitions=24), fsync=False),
    "bulk-fsync": Load(replace(BULK, partitions=24), fsync=True),
    "small": Load(replace(SMALL, partitions=240), fsync=False),
    "small-fsync": Load(replace(SMALL, partitions=240), fsync=True),
    "saturated": Load(replace(BULK, partitions=24), fsync=True, spinners=SPINNERS),
}
FAILOVERS = {"failover-10": 10, "failover-10000": 10_000}
WORKLOADS = [*LOADS, *FAILOVERS]


def _partitions(topic: Topic) -> list[SimpleNamespace]:
    with closing(Wire(topic.server.broker.address)) as wire:
        return list(wire.metadata(topic.name).partitions)


def _await_all_in_sync(topic: Topic) -> list[SimpleNamespace]:
    def all_in_sync() -> list[SimpleNamespace] | None:
        time.sleep(0.2)  # The answer is large.
        partitions = _partitions(topic)
        return partitions if all(len(each.isr_nodes) == NODES for each in partitions) else None

    return eventually("every replica is in sync", all_in_sync, WAIT_S_MAX)


@contextmanager
def _spinning(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            spinner = running.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            running.callback(spinner.kill)
        yield


def _write_to_each(producer: Producer, topic: Topic, indexes: Sequence[int]) -> float:
    """Returns the time at which all were acknowledged."""
    errors: list[KafkaError] = []

    def note(error: KafkaError | None, _: Message) -> None:
        errors.extend([error] if error else [])

    for index in indexes:
        producer.produce(topic.name, b"record", partition=index, on_delivery=note)
    if producer.flush(WAIT_S_MAX) or errors:
        raise SetupError(f"writes to {topic.server.name} failed: {errors[:1]}")
    return time.monotonic()


class Comparison:
    """The products run one after the other, since six brokers would disturb each other."""

    def __init__(self, directory: Path | None, settings: Mapping[str, str], rounds: int, seconds: float) -> None:
        self.directory = directory
        self.settings = settings
        self.rounds = rounds
        self.seconds = seconds
        self.frames = builds.frames()

    def run(self, products: Sequence[Product], workloads: Sequence[str], warm_up_s: float) -> Results:
        results = Results([product.name for product in products])
        for product in turns(products, 1):
            with serve_cluster(product, self.directory, self.settings, NODES) as servers:
                loads = [name for name in workloads if name in LOADS]
                deadline = time.monotonic() + (warm_up_s if product.name == "kafka" else 0)
                # The loads that do not wait for the disk keep the compiler of a JVM busiest.
                for name in itertools.cycle(["small", "bulk"] if loads else []):
                    self._load(servers, LOADS[name], WARM_UP_SAMPLE_S, is_counted=False)
                    if time.monotonic() > deadline:
                        break
                for name in loads:
                    for _ in range(self.rounds):
                        results.add(name, product.name, self._load(servers, LOADS[name], self.seconds))
                for name in (name for name in workloads if name in FAILOVERS):
                    self._failovers(servers, name, results)
        return results

    def _load(self, servers: Sequence[Server], load: Load, seconds: float, *, is_counted: bool = True) -> Figures:
        topic = Topic(servers[0], self.frames, unique("load"), load.shape.partitions, copies=NODES)
        with topic.created(fsync=load.fsync):
            epochs = [each.leader_epoch for each in _await_all_in_sync(topic)]
            for server in servers:
                server.process.settle()
            if is_counted:
                page_cache.fill()  # Now, or the nodes' idling meanwhile would count.
            cpu_s = sum(server.process.cpu_s() for server in servers)
            options = [f"--seconds={seconds}", f"--connections={CONNECTIONS}", *load.shape.arguments()]
            with _spinning(load.spinners):
                measured = usage.measure(topic.command("produce", *options), servers[0].process, fill=False)
            # Anabranch answers once a majority has a write, so the third copy's work may still be to come.
            after = [each.leader_epoch for each in _await_all_in_sync(topic)]
            cpu_s = sum(server.process.cpu_s() for server in servers) - cpu_s
            gigabytes = topic.records() / 1e6
        figures = {"MB/s": measured["bytes"] / 1e6 / measured["seconds"], "CPU s/GB": cpu_s / gigabytes}
        return figures | ({"elections": sum(after) - sum(epochs)} if load.spinners else {})

    def _failovers(self, servers: Sequence[Server], name: str, results: Results) -> None:
        """Each round kills the node that leads the most partitions, and ends once that is back in sync."""
        topic = Topic(servers[0], self.frames, unique("failover"), FAILOVERS[name], copies=NODES)
        topic.create(fsync=servers[0].name != "kafka")
        servers = list(servers)
        addresses = ",".join(server.broker.address for server in servers)
        producer = Producer({"bootstrap.servers": addresses, "enable.idempotence": True, "log_level": 0})
        installs.run(*topic.command("resume"))
        for server in servers:
            server.process.settle()
        idle = self._idle(servers)
        for remaining in reversed(range(self.rounds)):
            leaders = {each.partition_index: each.leader_id for each in _await_all_in_sync(topic)}
            victim = max(range(NODES), key=list(leaders.values()).count)
            orphans = [index for index, leader in leaders.items() if leader == victim][:LIBRDKAFKA_PARTITIONS]
            _write_to_each(producer, topic, orphans)
            with ThreadPoolExecutor(1) as beside:
                start = time.monotonic()
                servers[victim].broker.kill()
                written = beside.submit(_write_to_each, producer, topic, orphans)
                installs.run(*replace(topic, server=servers[victim - 1]).command("resume"))
                figures = {"s until all take writes": time.monotonic() - start}
            results.add(name, servers[0].name, figures | {"s until librdkafka's resume": written.result() - start})
            if remaining or name != WORKLOADS[-1]:
                servers[victim].restart()
        results.add(name, servers[0].name, idle)  # Last, since the chart draws a workload's first figure.

    def _idle(self, servers: Sequence[Server]) -> Figures:
        """Of the busiest node, with a producer connected."""
        before = [server.process.cpu_s() for server in servers]
        time.sleep(IDLE_S)
        cpu_s = max(server.process.cpu_s() - earlier for server, earlier in zip(servers, before, strict=True))
        return {
            "idle % of a core": 100 * cpu_s / IDLE_S,
            "idle MiB": max(server.process.memory_mib() for server in servers),
        }
