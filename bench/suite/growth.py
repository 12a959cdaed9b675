"""Anabranch alone, with some number of partitions, groups, connections or batches, and with ten times as many."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import installs
from harness.brokers import Product
from suite import builds, usage
from suite.brokers import SMALL, Shape, crowd, many_partitions
from suite.results import Figures, Results, turns
from suite.servers import Server, Topic, serve

# Of each workload, the smaller count.
COUNTS = {"partitions": 10_000, "groups": 10_000, "connections": 1_500, "batches": 1_000_000}
WORKLOADS = list(COUNTS)
FACTORS = {"tenfold": 10, "base": 1}
CONTENDERS = list(FACTORS)
GROUP_PARTITIONS = 4
COMMITTERS = 64
TINY = Shape(partitions=200, records_per_batch=1, batches_per_request=50, record_bytes=30)
TINY_BATCH_BYTES = 98


class Comparison:
    def __init__(self, directory: Path | None, settings: Mapping[str, str], rounds: int, seconds: float) -> None:
        self.directory = directory
        self.settings = settings
        self.rounds = rounds
        self.seconds = seconds
        self.frames = builds.frames()

    def run(self, product: Product, contenders: Sequence[str], workloads: Sequence[str]) -> Results:
        """Each sample has a new broker."""
        results = Results(contenders)
        measures = {
            "partitions": self._partitions,
            "groups": self._groups,
            "connections": self._connections,
            "batches": self._batches,
        }
        for name in workloads:
            for contender in turns(contenders, self.rounds):
                with serve(product, self.directory, self.settings) as server:
                    results.add(name, contender, measures[name](server, COUNTS[name] * FACTORS[contender]))
        return results

    def _topic(self, server: Server, partitions: int) -> Topic:
        topic = Topic(server, self.frames, "grown", partitions)
        topic.create(fsync=False)
        return topic

    def _load(self, topic: Topic, *arguments: str) -> dict[str, float]:
        topic.server.process.settle()
        return usage.measure(topic.command(*arguments, f"--seconds={self.seconds}"), topic.server.process)

    def _partitions(self, server: Server, count: int) -> Figures:
        topic = Topic(server, self.frames, "grown", count)
        return {**many_partitions(topic), **usage.rates(self._load(topic, "produce", *SMALL.arguments()))}

    def _groups(self, server: Server, count: int) -> Figures:
        topic = self._topic(server, GROUP_PARTITIONS)
        measured = self._load(topic, "commit", f"--groups={count}", f"--connections={COMMITTERS}")
        return {**usage.commits(measured), "peak MiB": measured["peak_mib"], **topic.crash(then="await-groups")}

    def _connections(self, server: Server, count: int) -> Figures:
        load = crowd(count)
        return usage.rates(self._load(self._topic(server, load.shape.partitions), *load.arguments()))

    def _batches(self, server: Server, count: int) -> Figures:
        topic = self._topic(server, TINY.partitions)
        installs.run(*topic.command("produce", *TINY.arguments(), f"--fill-bytes={count * TINY_BATCH_BYTES}"))
        server.process.settle()
        figures = {"MiB": server.process.memory_mib(), **topic.crash()}
        self._load(topic, "fetch")  # Not counted: the oldest batches may have left the page cache.
        read = usage.rates(self._load(topic, "fetch"))
        figures |= {f"fetch {unit}": value for unit, value in read.items()}
        return figures | dict(usage.rates(self._load(topic, "produce", *SMALL.arguments())))
