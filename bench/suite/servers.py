"""Starts the brokers as their makers ship them, and makes topics on them."""

import http.client
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import installs
from harness.brokers import HOST, START_S_MAX, Broker, Kafka, Product
from harness.installs import SetupError
from harness.security import make_keys
from suite.results import Figures
from suite.usage import Process

# What Kafka's own start script gives the JVM.
KAFKA = Kafka(
    (
        "-Xms1G",
        "-Xmx1G",
        "-XX:+UseG1GC",
        "-XX:MaxGCPauseMillis=20",
        "-XX:InitiatingHeapOccupancyPercent=35",
        "-XX:+ExplicitGCInvokesConcurrent",
        "-XX:MaxInlineLevel=15",
    )
)
# Or Kafka would delete a run's files a minute later, during another run.
KAFKA_SETTINGS = {"log.segment.delete.delay.ms": "0"}
# Or the time to compact a topic would include up to 15 seconds of waiting.
SHARED_SETTINGS = {"log.cleaner.backoff.ms": "200"}
READY_POLL_S = 0.002


@dataclass(frozen=True)
class Server:
    broker: Broker
    ready_s: float
    name: str

    @property
    def process(self) -> Process:
        assert self.broker.process is not None
        return Process(self.broker.process.pid)

    def restart(self) -> None:
        self.broker.launch()
        _await_ready(self.broker)


def _is_ready(broker: Broker) -> bool:
    if isinstance(broker.product, Kafka):
        return broker.product.is_ready(broker)
    # The harness's own probe takes longer to set up than Anabranch takes to start.
    connection = http.client.HTTPConnection(HOST, broker.admin_port, timeout=START_S_MAX)
    try:
        connection.request("GET", "/v1/status/ready")
        return connection.getresponse().status == http.HTTPStatus.OK
    finally:
        connection.close()


def _await_ready(broker: Broker) -> None:
    deadline = time.monotonic() + START_S_MAX
    while broker.is_running() and time.monotonic() < deadline:
        with suppress(OSError):
            if _is_ready(broker):
                return
        time.sleep(READY_POLL_S)
    raise SetupError(f"{broker.product.name} did not become ready")


@contextmanager
def _running(brokers: Sequence[Broker], settings: Mapping[str, str]) -> Iterator[list[Server]]:
    with ExitStack() as running:
        for broker in brokers:
            broker.peers = list(brokers)
            broker.settings |= SHARED_SETTINGS | dict(KAFKA_SETTINGS if isinstance(broker.product, Kafka) else settings)
            broker.product.command(broker)  # Formats Kafka's directory before the clock starts.
        start = time.monotonic()
        for broker in brokers:
            running.callback(broker.kill)
            broker.launch()
        try:
            for broker in brokers:
                _await_ready(broker)
            yield [Server(broker, time.monotonic() - start, broker.product.name) for broker in brokers]
        except (SetupError, subprocess.SubprocessError, OSError):
            for broker in brokers:
                print(f"the last output of {broker.product.name}:\n{broker.output()[-2000:]}", file=sys.stderr)
            raise


@contextmanager
def serve(
    product: Product,
    parent: Path | None,
    settings: Mapping[str, str],
    *,
    tls: bool = False,
    wrapper: Sequence[str] = (),
    shared: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Runs a broker in a new directory, which goes with it. `settings` are for Anabranch, and `shared` for both."""
    with tempfile.TemporaryDirectory(prefix="anabranch-bench-", dir=parent) as directory:
        broker = Broker(product, Path(directory), 0, {"SSL": "SSL"} if tls else {})
        broker.wrapper = list(wrapper)
        if tls:
            make_keys(broker.directory)
            broker.settings = {"ssl.keystore.type": "PEM", "ssl.keystore.location": f"{directory}/broker.pem"}
        broker.settings |= shared or {}
        with _running([broker], settings) as [server]:
            yield server


@contextmanager
def serve_cluster(
    product: Product, parent: Path | None, settings: Mapping[str, str], nodes: int
) -> Iterator[list[Server]]:
    with tempfile.TemporaryDirectory(prefix="anabranch-bench-", dir=parent) as directory:
        brokers = [Broker(product, Path(directory) / str(node), node, {}) for node in range(nodes)]
        with _running(brokers, settings) as servers:
            yield servers


@dataclass(frozen=True)
class Topic:
    server: Server
    frames: Path
    name: str
    partitions: int
    copies: int = 1

    def place(self) -> list[str]:
        """The options by which every load finds its topic."""
        broker = self.server.broker
        way = [f"--address={broker.address}"]
        if "SSL" in broker.ports:
            way = [f"--address={HOST}:{broker.ports['SSL']}", f"--ca={broker.directory / 'ca.crt'}"]
        return [*way, f"--topic={self.name}", f"--partitions={self.partitions}"]

    def command(self, *arguments: str) -> list[str]:
        """A command of the `frames` program."""
        return [str(self.frames), *self.place(), f"--copies={self.copies}", *arguments]

    def records(self) -> int:
        return int(installs.run(*self.command("count")))

    def create(self, *settings: str, fsync: bool) -> None:
        if isinstance(self.server.broker.product, Kafka):
            syncing = ["flush.messages=1"] if fsync else []
        else:
            syncing = [] if fsync else ["write.caching=true"]
        installs.run(*self.command("create", *settings, *syncing, f"min.insync.replicas={self.copies // 2 + 1}"))

    @contextmanager
    def created(self, *settings: str, fsync: bool, settle: bool = True) -> Iterator["Topic"]:
        self.create(*settings, fsync=fsync)
        yield self
        installs.run(*self.command("delete"))
        if settle:
            self.server.process.settle()

    def crash(self, then: str | None = None) -> Figures:
        """Kills the broker, and times its start until it serves every partition and the command `then` has ended."""
        records = self.records()
        self.server.broker.kill()
        start = time.monotonic()
        self.server.restart()
        served = int(installs.run(*self.command("await")))
        if then:
            installs.run(*self.command(then))
        seconds = time.monotonic() - start
        if served != records:
            raise SetupError(f"{self.server.name} had {records} records, and {served} after a restart")
        return {"s to restart": seconds, "MiB after it": self.server.process.memory_mib()}
