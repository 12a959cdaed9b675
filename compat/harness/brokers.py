"""Runs Anabranch or Apache Kafka as processes on loopback, from the same settings.

A broker keeps its ports and its directory for life, so clients find it again after `kill` and `start`.
"""

import base64
import random
import re
import socket
import struct
import subprocess
import urllib.request
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import installs
from harness.installs import SetupError
from harness.waiting import WAIT_S_MAX, eventually

HOST = "127.0.0.1"
START_S_MAX = 180.0
# Below the ephemeral range, or a client's own socket could take the port while its broker restarts.
PORTS = range(20_000, 32_000)
# A process keeps its claim on this many ports, the latest: more than any one case has.
CLAIMS_MAX = 128

# Shorter waits than the defaults, under names that both products know.
BRISK_SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.retention.check.interval.ms": "500",
    "log.cleaner.backoff.ms": "500",
    # This one is longer: raw cases do not retry, and a busy disk can take more than the default's 5 s.
    "offsets.commit.timeout.ms": "50000",
}

_claims: deque[socket.socket] = deque()


def free_port() -> int:
    """A port that no other call gives, in any process, though its broker has yet to bind it or is restarting.

    The claim is the UDP port of the same number, which does not get in the broker's way.
    """
    for port in random.SystemRandom().sample(PORTS, 1000):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with socket.socket() as probe:
            try:
                claim.bind((HOST, port))
                probe.bind((HOST, port))
            except OSError:
                claim.close()
                continue
        _claims.append(claim)
        if len(_claims) > CLAIMS_MAX:
            _claims.popleft().close()
        return port
    raise SetupError(f"found no free port in {PORTS}")


class Broker:
    """One node. Change `settings` between `stop` and `start` to restart it with others."""

    def __init__(self, product: "Product", directory: Path, node_id: int, listeners: Mapping[str, str]) -> None:
        self.product = product
        self.directory = directory
        self.data_directory = directory / "data"
        self.node_id = node_id
        self.listeners = {"PLAINTEXT": "PLAINTEXT", **listeners}
        self.ports = {name: free_port() for name in self.listeners}
        self.rpc_port = free_port()
        self.admin_port = free_port()
        self.peers = [self]
        self.settings: dict[str, str] = {}
        # A command that runs the broker's, such as one that enters a namespace. It must end by exec.
        self.wrapper: list[str] = []
        # Linux shares the processors among sessions. Beside busy cases, a node without one would lose its leases.
        self.has_session = False
        self.process: subprocess.Popen[bytes] | None = None
        directory.mkdir(parents=True, exist_ok=True)

    @property
    def address(self) -> str:
        return f"{HOST}:{self.ports['PLAINTEXT']}"

    def listener_settings(self) -> dict[str, str]:
        addresses = ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items())
        return {
            "listeners": addresses,
            "advertised.listeners": addresses,
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self.listeners.items()),
        }

    def launch(self) -> None:
        command = self.wrapper + self.product.command(self)
        with (self.directory / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=self.has_session
            )

    def await_ready(self) -> None:
        def ready() -> bool:
            if not self.is_running():
                raise SetupError(f"{self.product.name} ended before it was ready:\n{self.output()[-4000:]}")
            try:
                return self.product.is_ready(self)
            except OSError:
                return False

        eventually(f"{self.product.name} is ready", ready, START_S_MAX)

    def start(self) -> None:
        self.launch()
        self.await_ready()

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        assert self.process is not None
        self.process.terminate()
        return self.process.wait(WAIT_S_MAX)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def output(self) -> str:
        return (self.directory / "output.log").read_text(errors="replace")

    def admin_get(self, path: str) -> str:
        """Reads a route of Anabranch's admin API."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{self.admin_port}{path}", timeout=WAIT_S_MAX) as response:
            return str(response.read().decode())

    def metric(self, name: str) -> int:
        """The sum of Anabranch's series that start with `name`."""
        return sum(map(int, re.findall(rf"(?m)^anabranch_{re.escape(name)}\S* (\d+)$", self.admin_get("/metrics"))))


@dataclass(frozen=True)
class Anabranch:
    binary: Path
    name = "anabranch"

    def command(self, broker: Broker) -> list[str]:
        command = [str(self.binary), "serve", "--data-dir", str(broker.data_directory)]
        command += ["--admin-addr", f"{HOST}:{broker.admin_port}", "--node-id", str(broker.node_id)]
        settings = broker.settings
        if len(broker.listeners) == 1:
            command += ["--kafka-addr", broker.address]
        else:
            settings = broker.listener_settings() | settings
        if len(broker.peers) > 1:
            seeds = ",".join(f"{HOST}:{peer.rpc_port}" for peer in broker.peers)
            command += ["--rpc-addr", f"{HOST}:{broker.rpc_port}", "--seeds", seeds]
        for key, value in settings.items():
            command += ["--set", f"{key}={value}"]
        return command

    def is_ready(self, broker: Broker) -> bool:
        broker.admin_get("/v1/status/ready")  # Any status but 200 raises an OSError.
        return True


@dataclass(frozen=True)
class Kafka:
    jvm_options: Sequence[str] = installs.JVM_OPTIONS
    jars: Callable[[], Path] = installs.kafka_jars
    name = "kafka"

    def command(self, broker: Broker) -> list[str]:
        """Also formats the data directory, the first time."""
        file = broker.directory / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in self._settings(broker).items()))
        if not (broker.data_directory / "meta.properties").exists():
            # The founders derive the same id from their first member's directory.
            cluster_id = uuid.uuid5(uuid.NAMESPACE_URL, str(broker.peers[0].directory))
            text = base64.urlsafe_b64encode(cluster_id.bytes).decode().rstrip("=")
            storage_tool = installs.java("kafka.tools.StorageTool", jars=self.jars)
            installs.run(*storage_tool, "format", f"--cluster-id={text}", "--config", file)
        return [*installs.java("kafka.Kafka", self.jvm_options, self.jars), str(file)]

    def _settings(self, broker: Broker) -> dict[str, str]:
        copies = str(min(3, len(broker.peers)))
        settings = broker.listener_settings()
        settings["listeners"] += f",CONTROLLER://{HOST}:{broker.rpc_port}"
        settings["listener.security.protocol.map"] += ",CONTROLLER:PLAINTEXT"
        settings |= {
            "process.roles": "broker,controller",
            "node.id": str(broker.node_id),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{peer.node_id}@{HOST}:{peer.rpc_port}" for peer in broker.peers),
            "log.dirs": str(broker.data_directory),
            "log.initial.task.delay.ms": "0",
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": "1",
            "share.coordinator.state.topic.replication.factor": copies,
            "share.coordinator.state.topic.min.isr": "1",
        }
        return settings | broker.settings

    def is_ready(self, broker: Broker) -> bool:
        # Kafka may bind its port early, but answers only once it has caught up and is unfenced.
        with socket.create_connection((HOST, broker.ports["PLAINTEXT"]), WAIT_S_MAX) as connection:
            api_versions = struct.pack(">ihhih", 10, 18, 0, 0, -1)
            connection.sendall(api_versions)
            return bool(connection.recv(4096))


Product = Anabranch | Kafka


@contextmanager
def cluster(
    product: Product,
    directory: Path,
    settings: Mapping[str, str],
    *,
    nodes: int = 1,
    listeners: Mapping[str, str] | None = None,
    racked: bool = False,
) -> Iterator[list[Broker]]:
    """Runs `nodes` brokers until the block ends. `listeners` maps the names of further ones to their protocols."""
    brokers = [Broker(product, directory / f"node-{n}", n, listeners or {}) for n in range(nodes)]
    with ExitStack() as running:
        for broker in brokers:
            broker.peers, broker.settings, broker.has_session = brokers, dict(settings), nodes > 1
            if racked:
                broker.settings["broker.rack"] = f"rack-{broker.node_id}"
            running.callback(broker.kill)
            broker.launch()
        for broker in brokers:
            broker.await_ready()
        yield brokers
