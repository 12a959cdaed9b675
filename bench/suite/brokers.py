"""Anabranch beside Apache Kafka, under the same load of ready-made frames."""

import itertools
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness import installs
from harness.brokers import Kafka, Product
from harness.installs import SetupError
from suite import builds, disk, rebalance, retention, tools, usage
from suite.results import Figures, Results, turns
from suite.servers import Server, Topic, serve

FILL_BYTES = 400_000_000
IDLE_S = 2.0
TOPIC_PREFIX = "load-"
MANY_PARTITIONS = 10_000
THREADS = 4
# About what the tools take a second for, on two cores.
TOOL_RECORDS_PER_S = 100_000
# How many times the length of a sample `retention` is timed for.
RETENTION_SAMPLES = 4
WARM_UP_FILL_BYTES = 20_000_000
WARM_UP_SAMPLE_S = 1.0
# Or `retention` would wait five minutes for its first deletion, and `tools` three seconds for more consumers.
LOAD_SETTINGS = {"log.retention.check.interval.ms": "1000", "group.initial.rebalance.delay.ms": "0"}
# In batches of 10,000 keys.
COMPACTIONS = {"compact-1m": 100, "compact-10m": 1000}


@dataclass(frozen=True)
class Shape:
    """How records are packed and spread."""

    partitions: int
    records_per_batch: int
    batches_per_request: int
    record_bytes: int = 1000

    def arguments(self) -> list[str]:
        packing = [f"--records-per-batch={self.records_per_batch}", f"--batches-per-request={self.batches_per_request}"]
        return [*packing, f"--record-bytes={self.record_bytes}"]


BULK = Shape(partitions=16, records_per_batch=64, batches_per_request=4)
SMALL = Shape(partitions=200, records_per_batch=1, batches_per_request=20)
SINGLE = Shape(partitions=1, records_per_batch=1, batches_per_request=1)


@dataclass(frozen=True)
class Workload:
    command: str
    shape: Shape
    fsync: bool = False
    options: Sequence[str] = ()
    # A load on a topic of its own, which runs meanwhile.
    beside: "Workload | None" = None
    bytes_per_s: int | None = None

    def arguments(self) -> list[str]:
        """For the `frames` program."""
        shape = self.shape.arguments() if self.command == "produce" else []
        rate = [f"--bytes-per-second={self.bytes_per_s}"] if self.bytes_per_s else []
        return [self.command, *shape, *rate, *self.options]


def crowd(connections: int) -> Workload:
    options = [f"--connections={THREADS}", f"--sockets={connections // THREADS}", "--in-flight=1"]
    return Workload("produce", replace(SMALL, batches_per_request=1), options=options)


PACED = Workload("paced", SINGLE, options=["--messages-per-second=2000", "--records-per-message=1"])
PACED_FSYNC = replace(PACED, fsync=True)
FAN_OUT = Workload("paced", BULK, options=["--messages-per-second=1000", "--records-per-message=16", "--groups=10"])
LOADS = {
    "bulk": Workload("produce", BULK),
    "bulk-fsync": Workload("produce", BULK, fsync=True),
    "small": Workload("produce", SMALL),
    "small-fsync": Workload("produce", SMALL, fsync=True),
    "lz4": Workload("produce", BULK, options=["--compression=lz4"]),
    "zstd": Workload("produce", BULK, options=["--compression=zstd"]),
    "keyed": Workload("keyed", SMALL, options=["--connections=100"]),
    "fetch-bulk": Workload("fetch", BULK),
    "fetch-small": Workload("fetch", SMALL),
    "drain": Workload("fetch", SMALL, options=["--once"], beside=Workload("produce", SMALL, bytes_per_s=10_000_000)),
    "latency": Workload("latency", SINGLE),
    "latency-fsync": Workload("latency", SINGLE, fsync=True),
    "paced": PACED,
    "paced-fsync": PACED_FSYNC,
    "flooded": replace(PACED, beside=Workload("produce", BULK)),
    "flooded-fsync": replace(PACED_FSYNC, beside=Workload("produce", BULK, fsync=True)),
    "ten-groups": FAN_OUT,
    "transactions-1": Workload("transact", SINGLE, options=["--connections=1"]),
    "transactions-64": Workload("transact", BULK, options=["--connections=64"]),
    "rebalance": Workload("rebalance", replace(SINGLE, partitions=rebalance.PARTITIONS)),
    "tools": Workload("tools", BULK),
    "retention": PACED,
    # Last, since a broker may keep the memory that they took.
    "connections": crowd(5000),
}
# Or Kafka would bring the memory of 5,000 connections to every other load.
WARM_UPS = LOADS | {"connections": crowd(100)}
WORKLOADS = ["start", "partitions", *COMPACTIONS, *LOADS]
# These take Kafka half a minute or more, so they have one sample, however many rounds there are.
SLOW = {"partitions", "compact-10m", "retention"}


def many_partitions(topic: Topic) -> Figures:
    """Creates the topic, writes to each of its partitions, and kills the broker."""
    start = time.monotonic()
    topic.create(fsync=False)
    create_s = time.monotonic() - start
    # One connection takes the partitions in turn, and a batch is less than 100 bytes longer than its record.
    fill = ["--connections=1", f"--fill-bytes={topic.partitions * (SMALL.record_bytes + 100)}"]
    installs.run(*topic.command("produce", *SMALL.arguments(), *fill))
    topic.server.process.settle()
    return {"s to create": create_s, "MiB": topic.server.process.memory_mib(), **topic.crash()}


class Comparison:
    def __init__(
        self, directory: Path | None, settings: Mapping[str, str], rounds: int, seconds: float, *, tls: bool
    ) -> None:
        self.tls = tls
        self.directory = directory
        self.settings = settings
        self.rounds = rounds
        self.seconds = seconds
        self.frames = builds.frames()
        self.topic_numbers = itertools.count()

    def run(self, products: Sequence[Product], workloads: Sequence[str], warm_up_s: float) -> Results:
        results = Results([product.name for product in products])
        for name in (name for name in workloads if name not in LOADS):
            for product in turns(products, self._rounds_of(name)):
                results.add(name, product.name, self._alone(name, product))
        if loads := [name for name in workloads if name in LOADS]:
            with ExitStack() as running:
                servers = []
                for product in products:
                    start = serve(product, self.directory, self.settings, tls=self.tls, shared=LOAD_SETTINGS)
                    servers.append(server := running.enter_context(start))
                    print(f"{server.name} is process {server.process.pid}", file=sys.stderr)
                    if isinstance(product, Kafka):
                        self._warm_up(server, loads, warm_up_s)
                for name in loads:
                    self._rounds(name, servers, results)
        return results

    def _rounds_of(self, name: str) -> int:
        return 1 if name in SLOW else self.rounds

    def _alone(self, name: str, product: Product) -> Figures:
        """A sample that has a new broker to itself."""
        with serve(product, self.directory, self.settings, tls=self.tls) as server:
            if name == "start":
                time.sleep(IDLE_S)
                return {"ms to ready": server.ready_s * 1e3, "idle MiB": server.process.memory_mib()}
            if name == "partitions":
                return many_partitions(Topic(server, self.frames, "wide", MANY_PARTITIONS))
            command = Topic(server, self.frames, "compacted", 1).command("compact", f"--batches={COMPACTIONS[name]}")
            measured = usage.measure(command, server.process)
            return {"s": measured["seconds"], "CPU s": measured["cpu_s"], "peak MiB": measured["peak_mib"]}

    def _warm_up(self, server: Server, loads: Sequence[str], seconds: float) -> None:
        """Runs the loads in turn, each at least once, and the plain part of those that have more."""
        print(f"warming {server.name} for at least {seconds:.0f} s", file=sys.stderr)
        for turn, name in enumerate(itertools.cycle(loads)):
            if turn >= len(loads) and turn * WARM_UP_SAMPLE_S >= seconds:
                break
            for workload in filter(None, (WARM_UPS[name].beside, WARM_UPS[name])):
                topic = self._topic(server, workload)
                with topic.created(fsync=self._syncs(server, workload), settle=False):
                    self._fill(topic, workload, WARM_UP_FILL_BYTES)
                    self._load(topic, workload, WARM_UP_SAMPLE_S, is_counted=False)
        server.process.settle()

    def _rounds(self, name: str, servers: Sequence[Server], results: Results) -> None:
        workload = LOADS[name]
        with ExitStack() as topics:
            filled = {}
            if workload.command == "fetch":
                filled = {server.name: self._prepare(server, workload, topics) for server in servers}
            for server in turns(servers, self._rounds_of(name)):
                with ExitStack() as fresh:
                    topic = filled.get(server.name) or self._prepare(server, workload, fresh)
                    results.add(name, server.name, self._sample(name, topic))

    def _topic(self, server: Server, workload: Workload) -> Topic:
        return Topic(server, self.frames, f"{TOPIC_PREFIX}{next(self.topic_numbers)}", workload.shape.partitions)

    def _syncs(self, server: Server, workload: Workload) -> bool:
        # Transactions are compared under each broker's defaults, with which Anabranch alone syncs.
        return workload.fsync or (workload.command == "transact" and not isinstance(server.broker.product, Kafka))

    def _fill(self, topic: Topic, workload: Workload, size: int) -> None:
        if workload.command == "fetch":
            installs.run(*topic.command("produce", *workload.shape.arguments(), f"--fill-bytes={size}"))

    def _prepare(self, server: Server, workload: Workload, lifetime: ExitStack) -> Topic:
        topic = lifetime.enter_context(self._topic(server, workload).created(fsync=self._syncs(server, workload)))
        self._fill(topic, workload, FILL_BYTES)
        server.process.settle()
        return topic

    def _sample(self, name: str, topic: Topic) -> Figures:
        workload, server = LOADS[name], topic.server
        if name == "retention":
            seconds = RETENTION_SAMPLES * self.seconds
            return retention.measure(topic, topic.command(*workload.arguments(), f"--seconds={seconds}"), seconds)
        if name == "bulk-fsync":
            bare = disk.bare_bytes_per_s(server.broker.directory, self.seconds) / 1e6
            figures = self._load(topic, workload, self.seconds)
            return {**figures, "bare loop MB/s": bare, "% of the bare loop": 100 * figures["MB/s"] / bare}
        if workload.beside is None:
            return self._load(topic, workload, self.seconds)
        with ExitStack() as lifetime:
            other = self._prepare(server, workload.beside, lifetime)
            if name == "drain":
                disk.evict(server.broker.data_directory)
            with usage.beside(other.command(*workload.beside.arguments()), server.process) as meanwhile:
                figures = self._load(topic, workload, self.seconds)
        figures = {**figures, "other topic MB/s": usage.rates(meanwhile)["MB/s"]}
        if name == "drain":
            if meanwhile["read_bytes"] < FILL_BYTES / 2:
                raise SetupError(f"{server.name}'s backlog was not cold\n  help: give a --dir that is on a disk")
            figures["bytes read for each fetched"] = meanwhile["read_bytes"] / FILL_BYTES
        return figures

    def _load(self, topic: Topic, workload: Workload, seconds: float, *, is_counted: bool = True) -> Figures:
        if workload.command == "rebalance":
            return rebalance.measure(topic)
        if workload.command == "tools":
            return tools.measure(topic, round(TOOL_RECORDS_PER_S * seconds))
        command = topic.command(*workload.arguments(), f"--seconds={seconds}")
        measured = usage.measure(command, topic.server.process, fill=is_counted)
        if workload.command == "latency":
            return usage.percentiles(measured, ("p50", "p99"))
        if workload.command == "paced":
            cost = {} if workload.beside else {"% of a core": 100 * measured["cpu_s"] / measured["wall_s"]}
            return {**usage.percentiles(measured), **cost}
        return usage.commits(measured) if workload.command == "transact" else usage.rates(measured)
