"""A cluster of machines on a network that the harness controls, and what an operator can ask of it."""

import json
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from faults.history import History, Trouble
from faults.machine import Machine
from faults.network import Network
from harness.brokers import HOST, Anabranch, Broker
from harness.errors import Error
from harness.wire import Configs, Wire, new_topic, only

CALL_S_MAX = 10.0
HEAL_S_MAX = 120.0
TELL_INTERVAL_S = 15.0
FOUNDERS = 3


class Stuck(Exception):
    """The cluster is in no state to go on with. The history says why."""


def split(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition(":")
    return topic, int(index)


def connect(machine: Machine, wait_s_max: float = CALL_S_MAX) -> Wire:
    wire = Wire(machine.broker.address)
    wire.socket.settimeout(wait_s_max)
    return wire


def call(machine: Machine, api: str, version: int | None = None, **fields: Any) -> SimpleNamespace:
    with closing(connect(machine)) as wire:
        return wire.call(api, version, **fields)


def admin(machine: Machine, method: str, path: str) -> Any:
    """Calls the admin API. Any failure is an OSError."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://{HOST}:{machine.broker.admin_port}{path}", method=method)
    try:
        with opener.open(request, timeout=CALL_S_MAX) as response:
            body = response.read()
            return json.loads(body) if body.startswith((b"{", b"[")) else None
    except urllib.error.HTTPError as error:
        raise OSError(f"{method} {path} on {machine.name}: {error.code} {error.read().decode()}") from None
    except HTTPException as error:
        raise OSError(f"{method} {path} on {machine.name}: {error!r}") from None


class Cluster:
    def __init__(
        self, name: str, binary: Path, directory: Path, settings: Mapping[str, str], network: Network, history: History
    ) -> None:
        self.name = name
        self.network = network
        self.history = history
        # The present members, founders first.
        self.machines: list[Machine] = []
        self.partitions: list[str] = []
        self.cached_partitions: list[str] = []
        self._product = Anabranch(binary)
        self._directory = directory
        self._settings = settings
        self._all: list[Machine] = []
        self._seeds: list[Broker] = []

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.address for broker in self._seeds)

    def found(self) -> None:
        self._seeds += [self.add().broker for _ in range(FOUNDERS)]
        for machine in self.machines:
            machine.start()
        self.await_health()

    def add(self) -> Machine:
        """Makes a machine with a new node id, which is not yet started."""
        node_id = len(self._all)
        broker = Broker(self._product, self._directory / f"{self.name}-{node_id}", node_id, {})
        broker.peers, broker.settings = self._seeds, {**self._settings, "broker.rack": f"rack-{node_id}"}
        machine = Machine(broker)
        for other in self.machines:
            for caller, callee in [(machine, other), (other, machine)]:
                port = callee.broker.rpc_port
                caller.route(port, self.network.proxy(caller.name, callee.name, port))
        self._all.append(machine)
        self.machines.append(machine)
        return machine

    def close(self) -> None:
        for machine in self._all:
            machine.kill()

    def create(self, topic: str, partitions: int, configs: Configs) -> None:
        def lacking() -> str | None:
            wanted = new_topic(topic, partitions, configs, replication_factor=FOUNDERS)
            answer = only(call(self.machines[0], "CreateTopics", topics=[wanted], timeout_ms=5000).topics)
            return None if answer.error_code in (Error.NONE, Error.TOPIC_ALREADY_EXISTS) else str(answer)

        self.wait(f"{topic} is created", lacking)
        names = [f"{topic}:{index}" for index in range(partitions)]
        self.partitions += names
        self.cached_partitions += names if configs.get("write.caching") == "true" else []

    def metadata(self, machine: Machine) -> dict[str, SimpleNamespace]:
        """Each partition as a node describes it."""
        topics = call(machine, "Metadata", topics=None).topics
        return {f"{topic.name}:{each.partition_index}": each for topic in topics for each in topic.partitions}

    def wait(self, what: str, lacking: Callable[[], str | None], wait_s_max: float = HEAL_S_MAX) -> None:
        """Waits until `lacking` has nothing to name, and raises no OSError."""
        start, told_s = time.monotonic(), 0.0
        while True:
            self.check_processes()
            try:
                reason = lacking()
            except OSError as error:
                reason = repr(error)
            if not reason:
                return
            waited_s = time.monotonic() - start
            if waited_s > told_s + TELL_INTERVAL_S:
                told_s = waited_s
                print(f"{self.history.now():7.1f} s  still waiting until {what}: {reason}", file=sys.stderr)
            if waited_s > wait_s_max:
                detail = f"waited {wait_s_max:.0f} s in vain until {what}: {reason}"
                self.history.add(Trouble("not-healed", self.history.now(), detail))
                raise Stuck
            time.sleep(0.25)

    def await_health(self) -> None:
        self.wait("the cluster is healthy", self._illness)

    def _illness(self) -> str | None:
        ids = sorted(machine.id for machine in self.machines)
        for machine in self.machines:
            admin(machine, "GET", "/v1/status/ready")
            listed = sorted(broker.node_id for broker in call(machine, "Metadata", topics=[]).brokers)
            if listed != ids:
                return f"{machine.name} lists the brokers {listed}"
            described = self.metadata(machine)
            if missing := set(self.partitions) - described.keys():
                return f"{machine.name} does not know {min(missing)}"
            for name, partition in described.items():
                if partition.leader_id not in ids or set(partition.isr_nodes) != set(partition.replica_nodes):
                    return f"{machine.name} describes {name} as {partition}"
            overview = admin(machine, "GET", "/v1/cluster/health_overview")
            if not overview["is_healthy"]:
                return f"{machine.name} says {overview}"
        return None

    def check_processes(self) -> None:
        for machine in self.machines:
            if machine.is_on and (status := machine.exit_status()) is not None:
                machine.is_on = False
                last_lines = "\n    ".join(machine.broker.output().splitlines()[-3:])
                self._crashed(machine, f"ended by itself with status {status}:\n    {last_lines}")
                raise Stuck

    def stop(self, machine: Machine) -> None:
        """A clean stop, which must succeed."""
        if (status := machine.stop()) != 0:
            self._crashed(machine, "did not stop when asked" if status is None else f"stopped with status {status}")

    def check_output(self) -> None:
        for machine in self._all:
            _, panicked, rest = (
                machine.broker.output().partition("panicked at") if machine.broker.process else ("",) * 3
            )
            if panicked:
                self._crashed(machine, f"panicked at{' '.join(rest.splitlines()[:2])}")

    def _crashed(self, machine: Machine, how: str) -> None:
        self.history.add(Trouble("crash", self.history.now(), f"{machine.name} {how}"))
