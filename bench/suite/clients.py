"""Anabranch's client beside its peers, one at a time on one broker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness import installs
from harness.installs import SetupError
from suite import builds, usage
from suite.results import Figures, Results, turns
from suite.servers import Server, Topic

CLIENTS = ["anabranch", "rdkafka", "krafka", "franz-go"]
WORKLOADS = ["produce-100", "produce-1000", "consume-100", "consume-1000", "stall"]

PARTITIONS = 16
FILL_BYTES = 2_000_000_000
FILL_BATCH_BYTES = 64_000
STALL_PARTITIONS = 100
STALL_RECORD_BYTES = 1000
# Less than the stalled partition alone holds.
STALL_MEMORY_MIB = 16


def _rates(measured: Figures) -> Figures:
    millions = measured["records"] / 1e6
    return {
        "M records/s": millions / measured["seconds"],
        "M records/CPU s": millions / measured["cpu_s"],
        "peak MiB": measured["peak_mib"],
    }


class Comparison:
    def __init__(self, clients: Sequence[str], rounds: int, seconds: float) -> None:
        self.clients = clients
        self.rounds = rounds
        self.seconds = seconds
        self.results = Results(clients)
        self.frames = builds.frames()
        self.programs = builds.clients(clients)

    def run(self, server: Server, workloads: Sequence[str]) -> Results:
        for name in workloads:
            match name.split("-"):
                case ["produce", record_bytes]:
                    self._produce(server, name, int(record_bytes))
                case ["consume", record_bytes]:
                    self._consume(server, name, int(record_bytes))
                case ["stall"] if "anabranch" in self.clients:
                    self._stall(server, name)
        return self.results

    def _measure(self, program: str, topic: Topic, *arguments: str) -> Figures:
        return usage.measure([self.programs[program], *topic.place(), f"--seconds={self.seconds}", *arguments])

    def _produce(self, server: Server, name: str, record_bytes: int) -> None:
        for turn, client in enumerate(turns(self.clients, self.rounds)):
            with Topic(server, self.frames, f"{name}-{turn}", PARTITIONS).created(fsync=False) as topic:
                measured = self._measure(client, topic, f"--record-bytes={record_bytes}", "produce")
                sent = 1 + measured["records"]  # The first is sent before the clock starts.
                if (stored := topic.records()) != sent:
                    raise SetupError(f"{client} sent {sent} records, but the topic holds {stored}")
            self.results.add(name, client, _rates(measured))

    def _consume(self, server: Server, name: str, record_bytes: int) -> None:
        with self._filled(Topic(server, self.frames, name, PARTITIONS), record_bytes) as topic:
            arguments = [f"--record-bytes={record_bytes}", f"--records={topic.records()}", "consume"]
            for client in turns(self.clients, self.rounds):
                self.results.add(name, client, _rates(self._measure(client, topic, *arguments)))

    def _stall(self, server: Server, name: str) -> None:
        with self._filled(Topic(server, self.frames, name, STALL_PARTITIONS), STALL_RECORD_BYTES) as topic:
            arguments = [f"--memory-bytes={STALL_MEMORY_MIB << 20}", f"--records={topic.records()}"]
            for _ in range(self.rounds):
                measured = self._measure("stall", topic, *arguments)
                flowing, stalled = measured["flowing_records_per_s"], measured["stalled_records_per_s"]
                figures = {
                    "M records/s, none stalled": flowing / 1e6,
                    "% of that, one stalled": 100 * stalled / flowing,
                    f"buffered MiB, of {STALL_MEMORY_MIB}": measured["buffered_bytes_peak"] / 2**20,
                    "peak MiB": measured["peak_mib"],
                }
                self.results.add(name, "anabranch", figures)

    @contextmanager
    def _filled(self, topic: Topic, record_bytes: int) -> Iterator[Topic]:
        shape = [f"--record-bytes={record_bytes}", f"--records-per-batch={FILL_BATCH_BYTES // record_bytes}"]
        with topic.created(fsync=False):
            installs.run(*topic.command("produce", *shape, "--batches-per-request=4", f"--fill-bytes={FILL_BYTES}"))
            topic.server.process.settle()
            yield topic
