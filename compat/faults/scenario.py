"""One cluster under load and faults, from its founding to the last read of its replicas."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from faults import nemesis
from faults.clients import MODES, Load, libraries
from faults.cluster import Cluster, Stuck
from faults.history import History, Mode
from faults.kinds import KINDS
from faults.network import Network
from faults.probes import Probes, read_replicas
from harness import installs

SETTINGS = {
    # Small files, so that checkpoints are written and the Raft log is purged while a run lasts.
    "lane.segment.bytes": str(1 << 20),
    "journal.retention.ms": "3000",
    "write.caching.sync.interval.ms": "1000",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.min.session.timeout.ms": "6000",
    "group.consumer.session.timeout.ms": "6000",
    "group.consumer.min.heartbeat.interval.ms": "1000",
    "group.consumer.heartbeat.interval.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "offsets.topic.num.partitions": "6",
    "transaction.state.log.num.partitions": "6",
}
# Their partitions and settings.
TOPICS = {"synced": (4, {}), "cached": (3, {"write.caching": "true"})}


@dataclass(frozen=True)
class Plan:
    binary: Path
    seed: int
    seconds: float
    # Records a second, from all producers together.
    rate: float = 40
    record_bytes: int = 500
    kinds: Sequence[str] = tuple(KINDS)
    settings: Mapping[str, str] = field(default_factory=dict)
    modes: Sequence[Mode] = MODES


def fault_client(binary: Path) -> Path:
    """The example that was built with a binary, or else this tree's."""
    beside = binary.parent / "examples/fault_client"
    return beside if beside.is_file() else installs.rust_example("fault_client")


def new_directory(plan: Plan) -> Path:
    """One that stays until it is removed."""
    return Path(tempfile.mkdtemp(prefix=f"anabranch-faults-{plan.seed}-"))


def run(plan: Plan, directory: Path) -> History:
    """Leaves the history, the logs and the nodes' data in `directory`."""
    clients = libraries(fault_client(plan.binary))
    with ExitStack() as running, suppress(Stuck):
        history = running.enter_context(closing(History(directory / "history.jsonl")))
        network = running.enter_context(closing(Network()))
        cluster = Cluster("node", plan.binary, directory, SETTINGS | dict(plan.settings), network, history)
        running.callback(cluster.check_output)
        running.callback(cluster.close)
        cluster.found()
        for topic, (partitions, configs) in TOPICS.items():
            cluster.create(topic, partitions, configs)
        cluster.await_health()

        load = running.enter_context(
            closing(Load(history, cluster.partitions, plan.seed, plan.rate, plan.record_bytes))
        )
        load.start(cluster.bootstrap, clients, directory, plan.modes)
        probes = running.enter_context(closing(Probes(cluster, load.groups)))
        await_progress(cluster, load)
        nemesis.run(cluster, {name: KINDS[name] for name in plan.kinds}, plan.seed, plan.seconds)

        cluster.await_health()
        with suppress(Stuck):  # What the logs hold is worth knowing even so.
            await_progress(cluster, load)
        load.stop()
        probes.close()
        read_replicas(cluster)
        probes.read_groups()
        cluster.check_processes()
    return history


def await_progress(cluster: Cluster, load: Load) -> None:
    mark = load.mark()
    cluster.wait("every client has written or read a new record", lambda: ", ".join(load.behind(mark)))
