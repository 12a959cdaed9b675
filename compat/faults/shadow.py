"""Two clusters under load and faults: the standby copies the main one, takes over, and gives the traffic back.

Each cluster that takes writes gets a load of its own, a *stint*. A stint goes on until its cluster has become a shadow
or has been made read-only, as applications that nobody stopped would.
"""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from faults import nemesis
from faults.clients import Load, libraries
from faults.cluster import Cluster, Stuck, call, connect, split
from faults.history import History, Phase, Replica, Stranded
from faults.kinds import KINDS, Act, Kind, Layer
from faults.link import LINE_KINDS, Line, Link
from faults.network import Network
from faults.probes import read_replicas
from faults.scenario import SETTINGS, TOPICS, Plan, await_progress, fault_client
from faults.shadow_checker import KEYS_PER_STINT, MAIN, PHASES, STANDBY
from harness.installs import SetupError
from harness.wire import Topic

# A blackout truncates a source, which faults its link as it should. The others change who the nodes are.
LEFT_OUT = ("blackout", "join", "decommission")
# An order is given up to this long before a fault begins, so that the fault falls between its steps.
HEAD_START_S_MAX = 0.3
# For so long a schedule of faults does not look whether its phase is over.
SPELL_S_MAX = 20.0
# On so slow a line, a marker comes well after its records. The moment between them is awaited this long.
MARKER_DELAY_S = 0.1
CUT_S_MAX = 10.0


class Stint(Load):
    def __init__(self, number: int, plan: Plan, cluster: Cluster) -> None:
        super().__init__(cluster.history, cluster.partitions, plan.seed, plan.rate, plan.record_bytes)
        self._keys = itertools.count(number * KEYS_PER_STINT + 1)


def run(plan: Plan, directory: Path) -> History:
    """Leaves the history, the logs and the nodes' data in `directory`."""
    if not set(plan.kinds) - set(LEFT_OUT):
        raise SetupError(f"the scenario `shadow` makes no {', '.join(LEFT_OUT)}")
    with ExitStack() as running, suppress(Stuck):
        history = running.enter_context(closing(History(directory / "history.jsonl")))
        Scenario(plan, directory, history, running).play()
    return history


class Scenario:
    def __init__(self, plan: Plan, directory: Path, history: History, running: ExitStack) -> None:
        self._plan = plan
        self._directory = directory
        self._history = history
        self._running = running
        # For the two clusters and the line. They outlast the nodes, since a node ends with the thread that started it.
        self._threads = running.enter_context(ThreadPoolExecutor(3))
        self._random = Random(plan.seed)
        # One for each stint.
        self._libraries = self._random.sample(libraries(fault_client(plan.binary)), 3)
        self._main, self._standby = self._found(MAIN), self._found(STANDBY)
        self._line = Line(plan.binary, directory, running.enter_context(closing(Network())), self._main, self._standby)

    def _found(self, name: str) -> Cluster:
        network = self._running.enter_context(closing(Network()))
        settings = SETTINGS | dict(self._plan.settings)
        cluster = Cluster(name, self._plan.binary, self._directory, settings, network, self._history)
        self._running.callback(cluster.check_output)
        self._running.callback(cluster.close)
        cluster.found()
        return cluster

    def play(self) -> None:
        main, standby, line = self._main, self._standby, self._line
        for topic, (partitions, configs) in TOPICS.items():
            main.create(topic, partitions, configs)
        there, back = Link(line, main, standby), Link(line, standby, main)
        first = self._start_stint(0, main)
        there.create()
        standby.partitions += main.partitions
        standby.await_health()
        self._under_faults("copy", standby, lambda: None)

        self._cut_line(there)
        await_progress(main, first)  # So every producer has records that never leave.
        self._under_faults("failover", standby, partial(there.hand_over, "failover"), line_kinds={})
        line.network.heal(reset=self._random.random() < 0.5)
        second = self._start_stint(1, standby)

        self._under_faults("failback", main, back.fail_back)
        first.stop()
        self._under_faults("promote", main, partial(back.hand_over, "promote"))
        third = self._start_stint(2, main)

        self._under_faults("standby's failback", standby, there.fail_back)
        second.stop()
        with suppress(Stuck):  # What the logs hold is worth knowing even so.
            await_progress(main, third)
        third.stop()
        self._read_all(there)

    def _start_stint(self, number: int, cluster: Cluster) -> Stint:
        stint = self._running.enter_context(closing(Stint(number, self._plan, cluster)))
        stint.start(cluster.bootstrap, [self._libraries[number]], self._directory)
        await_progress(cluster, stint)
        return stint

    def _cut_line(self, link: Link) -> None:
        """If it can, while the standby has a transaction's records but not its marker."""

        def has_open_transaction() -> bool:
            return any(partition["open_transactions"] for partition in link.partitions().values())

        deadline = time.monotonic() + CUT_S_MAX
        with suppress(OSError):
            while time.monotonic() < deadline:
                self._line.delay(MARKER_DELAY_S)
                time.sleep(MARKER_DELAY_S / 2)
                if has_open_transaction():
                    self._line.cut()
                    time.sleep(MARKER_DELAY_S)
                    if has_open_transaction():
                        return
                    self._line.network.heal(reset=False)
        self._line.cut()

    def _under_faults(
        self, name: str, ordered: Cluster, operation: Callable[[], None], line_kinds: Mapping[str, Kind] = LINE_KINDS
    ) -> None:
        """Breaks all that it can until `operation`, which goes to `ordered`, is done and the phase has had its time."""
        start, share_s = self._history.now(), self._plan.seconds / len(PHASES)
        print(f"{start:7.1f} s  ---- {name}", file=sys.stderr)
        kinds = {kind: KINDS[kind] for kind in self._plan.kinds if kind not in LEFT_OUT}
        targets = [(self._main, kinds), (self._standby, kinds)] + ([(self._line, line_kinds)] if line_kinds else [])
        storms = {cluster: Storm(cluster, table, f"{self._plan.seed} {name}", share_s) for cluster, table in targets}
        outcomes = [self._threads.submit(storm.run) for storm in storms.values()]
        try:
            storms[ordered].cue.wait(SPELL_S_MAX)
            operation()
            for storm in storms.values():
                storm.may_end.set()
            for outcome in outcomes:
                outcome.result()
        finally:
            for storm in storms.values():
                storm.must_end.set()
            wait(outcomes)
        self._history.add(Phase(name, start, self._history.now()))

    def _read_all(self, link: Link) -> None:
        main, standby = self._main, self._standby
        main.wait("every transaction has ended", partial(_open_transactions, main))
        read_replicas(main)
        ends = {event.partition: event.end_offset for event in self._history if isinstance(event, Replica)}
        with suppress(Stuck):
            link.await_ends(ends)
        read_replicas(standby)
        for cluster in (main, standby):
            for partition in cluster.partitions:
                cluster.wait(f"{partition}'s stranded records are read", partial(_read_stranded, cluster, partition))
            cluster.check_processes()


class Storm:
    """The faults of one cluster in one phase. They go on for their time, and until one of them has taken effect."""

    def __init__(self, cluster: Cluster, kinds: Mapping[str, Kind], seed: str, seconds: float) -> None:
        # Set when a node or the network is about to be broken for the first time.
        self.cue = threading.Event()
        self.may_end = threading.Event()
        self.must_end = threading.Event()
        self._cluster = cluster
        self._kinds = {
            name: replace(kind, name=f"{cluster.name} {name}", inject=partial(self._inject, kind))
            for name, kind in kinds.items()
        }
        self._cue_layer = min(Layer.NETWORK, max(kind.layer for kind in kinds.values()))
        self._random = Random(seed)
        self._seconds = seconds
        self._has_taken_effect = False

    @contextmanager
    def _inject(self, kind: Kind, act: Act) -> Iterator[None]:
        if kind.layer >= self._cue_layer and not self.cue.is_set():
            self.cue.set()
            time.sleep(act.random.uniform(0, HEAD_START_S_MAX))
        with kind.inject(act):
            yield
        self._has_taken_effect |= act.took_effect

    def run(self) -> None:
        deadline = time.monotonic() + self._seconds
        while not self.must_end.is_set():
            left_s = deadline - time.monotonic()
            if self.may_end.is_set() and left_s <= 0 and (self._has_taken_effect or left_s < -SPELL_S_MAX):
                return
            nemesis.run(self._cluster, self._kinds, self._random.getrandbits(32), min(left_s, SPELL_S_MAX))
            self._cluster.await_health()


def _open_transactions(cluster: Cluster) -> str | None:
    for machine in cluster.machines:
        answer = call(machine, "ListTransactions", 0, state_filters=["Ongoing", "PrepareCommit", "PrepareAbort"])
        if answer.error_code or answer.transaction_states:
            return f"{machine.name} lists {answer}"
    return None


def _read_stranded(cluster: Cluster, partition: str) -> str | None:
    topic, index = split(partition)
    name, records = f"{topic}.stranded", []
    if described := cluster.metadata(cluster.machines[0]).get(f"{name}:{index}"):
        leader = next((machine for machine in cluster.machines if machine.id == described.leader_id), None)
        if leader is None:
            return "they have no leader"
        with closing(connect(leader)) as wire:
            try:
                records = wire.records(Topic(name, wire.metadata(name).topic_id), index)
            except AssertionError as error:
                return str(error)
    origins = [(int(dict(it.headers).get(b"anabranch.origin.offset") or -1), int(it.key or -1)) for it in records]
    cluster.history.add(Stranded(cluster.name, partition, origins))
    return None
