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
from suite import builds, rebalance, usage
from suite.results import Figures, Results, turns
from suite.servers import Server, Topic, serve

FILL_BYTES = 400_000_000
IDLE_S = 2.0
TOPIC_PREFIX = "load-"
TRANSACTION_BYTES = 1000
# In batches of 10,000 keys.
COMPACTIONS = {"compact-1m": 100, "compact-10m": 1000}


@dataclass(frozen=True)
class Shape:
    """How records of 1 kB are packed and spread."""

    partitions: int
    records_per_batch: int
    batches_per_request: int

    def arguments(self) -> list[str]:
        return [f"--records-per-batch={self.records_per_batch}", f"--batches-per-request={self.batches_per_request}"]


BULK = Shape(partitions=16, records_per_batch=64, batches_per_request=4)
SMALL = Shape(partitions=200, records_per_batch=1, batches_per_request=20)
SINGLE = Shape(partitions=1, records_per_batch=1, batches_per_request=1)


@dataclass(frozen=True)
class Workload:
    command: str
    shape: Shape
    fsync: bool = False
    producers: int = 1


LOADS = {
    "bulk": Workload("produce", BULK),
    "bulk-fsync": Workload("produce", BULK, fsync=True),
    "small": Workload("produce", SMALL),
    "small-fsync": Workload("produce", SMALL, fsync=True),
    "fetch-bulk": Workload("fetch", BULK),
    "fetch-small": Workload("fetch", SMALL),
    "latency": Workload("latency", SINGLE),
    "latency-fsync": Workload("latency", SINGLE, fsync=True),
    "transactions-1": Workload("transact", SINGLE),
    "transactions-64": Workload("transact", BULK, producers=64),
    "rebalance": Workload("rebalance", replace(SINGLE, partitions=rebalance.PARTITIONS)),
}
WORKLOADS = ["start", *COMPACTIONS, *LOADS]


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

    def run(self, products: Sequence[Product], workloads: Sequence[str]) -> Results:
        results = Results([product.name for product in products])
        if "start" in workloads:
            for product in turns(products, self.rounds):
                results.add("start", product.name, self._start(product))
        for name in (name for name in workloads if name in COMPACTIONS):
            for product in turns(products, self.rounds):
                results.add(name, product.name, self._compact(product, COMPACTIONS[name]))
        if loads := [name for name in workloads if name in LOADS]:
            with ExitStack() as running:
                starts = (serve(each, self.directory, self.settings, tls=self.tls) for each in products)
                servers = [running.enter_context(start) for start in starts]
                for server in servers:
                    print(f"{server.name} is process {server.process.pid}", file=sys.stderr)
                for name in loads:
                    self._rounds(name, servers, results)
        return results

    def _start(self, product: Product) -> Figures:
        with serve(product, self.directory, self.settings, tls=self.tls) as server:
            time.sleep(IDLE_S)
            return {"ms to ready": server.ready_s * 1e3, "idle MiB": server.process.memory_mib()}

    def _compact(self, product: Product, batches: int) -> Figures:
        with serve(product, self.directory, self.settings) as server:
            command = Topic(server, self.frames, "compacted", 1).command("compact", f"--batches={batches}")
            measured = usage.measure(command, server.process)
            return {"s": measured["seconds"], "CPU s": measured["cpu_s"], "peak MiB": measured["peak_mib"]}

    def _rounds(self, name: str, servers: Sequence[Server], results: Results) -> None:
        workload = LOADS[name]
        with ExitStack() as topics:
            filled = {}
            if workload.command == "fetch":
                filled = {server.name: self._topic(server, workload, topics) for server in servers}
            # The first round is not counted: it warms the JVM.
            for turn, server in enumerate(turns(servers, 1 + self.rounds)):
                with ExitStack() as fresh:
                    figures = self._measure(filled.get(server.name) or self._topic(server, workload, fresh), workload)
                if turn >= len(servers):
                    results.add(name, server.name, figures)

    def _topic(self, server: Server, workload: Workload, lifetime: ExitStack) -> Topic:
        topic = Topic(server, self.frames, f"{TOPIC_PREFIX}{next(self.topic_numbers)}", workload.shape.partitions)
        # Transactions are compared under each broker's defaults, with which Anabranch alone syncs.
        syncs_by_default = workload.command == "transact" and not isinstance(server.broker.product, Kafka)
        lifetime.enter_context(topic.created(fsync=workload.fsync or syncs_by_default))
        if workload.command == "fetch":
            installs.run(*topic.command("produce", *workload.shape.arguments(), f"--fill-bytes={FILL_BYTES}"))
        server.process.settle()
        return topic

    def _measure(self, topic: Topic, workload: Workload) -> Figures:
        if workload.command == "rebalance":
            return rebalance.measure(topic)
        shape = workload.shape.arguments() if workload.command == "produce" else []
        if workload.command == "transact":
            shape = [f"--connections={workload.producers}", f"--record-bytes={TRANSACTION_BYTES}"]
        command = topic.command(workload.command, f"--seconds={self.seconds}", *shape)
        measured = usage.measure(command, topic.server.process)
        if workload.command == "latency":
            return {"p50 ms": measured["p50_ms"], "p99 ms": measured["p99_ms"]}
        if measured["bytes"] == 0:
            raise installs.SetupError(f"{topic.server.name} moved nothing in {self.seconds} s")
        if workload.command == "transact":
            count = measured["bytes"] / TRANSACTION_BYTES
            return {"commits/s": count / measured["seconds"], "CPU ms each": measured["cpu_s"] * 1e3 / count}
        return {
            "MB/s": measured["bytes"] / 1e6 / measured["seconds"],
            "CPU s/GB": measured["cpu_s"] / (measured["bytes"] / 1e9),
            "peak MiB": measured["peak_mib"],
        }
