"""Starts the brokers as their makers ship them, and makes topics on them."""

import http.client
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import installs
from harness.brokers import HOST, START_S_MAX, Broker, Kafka, Product
from harness.installs import SetupError
from harness.security import make_keys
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
    process: Process
    ready_s: float
    name: str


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
def serve(product: Product, parent: Path | None, settings: Mapping[str, str], *, tls: bool = False) -> Iterator[Server]:
    """Runs a broker in a new directory, which goes with it. `settings` are for Anabranch."""
    with tempfile.TemporaryDirectory(prefix="anabranch-bench-", dir=parent) as directory:
        broker = Broker(product, Path(directory), 0, {"SSL": "SSL"} if tls else {})
        broker.settings = SHARED_SETTINGS | dict(KAFKA_SETTINGS if isinstance(product, Kafka) else settings)
        if tls:
            make_keys(broker.directory)
            broker.settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": f"{directory}/broker.pem"}
        product.command(broker)  # Formats Kafka's directory before the clock starts.
        start = time.monotonic()
        broker.launch()
        try:
            assert broker.process is not None
            _await_ready(broker)
            yield Server(broker, Process(broker.process.pid), time.monotonic() - start, product.name)
        except (SetupError, subprocess.SubprocessError, OSError):
            print(f"the last output of {product.name}:\n{broker.output()[-2000:]}", file=sys.stderr)
            raise
        finally:
            broker.kill()


@dataclass(frozen=True)
class Topic:
    server: Server
    frames: Path
    name: str
    partitions: int

    def place(self) -> list[str]:
        """The options by which every load finds its topic."""
        broker = self.server.broker
        way = [f"--address={broker.address}"]
        if "SSL" in broker.ports:
            way = [f"--address={HOST}:{broker.ports['SSL']}", f"--ca={broker.directory / 'ca.crt'}"]
        return [*way, f"--topic={self.name}", f"--partitions={self.partitions}"]

    def command(self, *arguments: str) -> list[str]:
        """A command of the `frames` program."""
        return [str(self.frames), *self.place(), *arguments]

    def records(self) -> int:
        return int(installs.run(*self.command("count")))

    @contextmanager
    def created(self, *, fsync: bool) -> Iterator["Topic"]:
        if isinstance(self.server.broker.product, Kafka):
            settings = ["flush.messages=1"] if fsync else []
        else:
            settings = [] if fsync else ["write.caching=true"]
        installs.run(*self.command("create", *settings))
        yield self
        installs.run(*self.command("delete"))
        self.server.process.settle()
