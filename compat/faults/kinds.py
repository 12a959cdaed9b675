"""The kinds of fault. Each is a generator that breaks something, yields while that lasts, and mends it."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import permutations
from random import Random

from faults.cluster import FOUNDERS, Cluster, admin, call, split
from faults.history import PermittedLoss
from faults.machine import Machine
from faults.network import CUT, Direction
from harness.errors import Error
from harness.wire import only

NODES_MAX = 5
DELAYS_S = (0.02, 0.1, 0.3, 1.0)
# Under a day, after which a broker may forget a producer.
CLOCK_JUMPS_S = (2, 30, 600, 3 * 3600)
# How much longer than its interval the sync of cached writes may take on a busy machine.
SYNC_LATENESS_S_MAX = 5.0
# For an operation's effect to show before the round's other faults begin.
EFFECT_S_MAX = 6.0


class Layer(IntEnum):
    """A round has one fault of a layer at most, and begins them in this order."""

    OPERATOR = 0
    CLOCK = 1
    NETWORK = 2
    MACHINE = 3


@dataclass
class Act:
    """One fault, as it happens."""

    cluster: Cluster
    random: Random
    detail: str = ""
    took_effect: bool = False

    def anyone(self) -> Machine:
        return self.random.choice(self.cluster.machines)

    def victim(self) -> Machine:
        machine = self.anyone()
        self.detail = machine.name
        return machine


@dataclass(frozen=True)
class Kind:
    name: str
    layer: Layer
    costs_a_copy: bool
    inject: Callable[[Act], AbstractContextManager[None]]


KINDS: dict[str, Kind] = {}
Steps = Callable[[Act], Iterator[None]]


def kind(layer: Layer, *, costs_a_copy: bool = False) -> Callable[[Steps], Steps]:
    def register(steps: Steps) -> Steps:
        name = steps.__name__.replace("_", "-")
        KINDS[name] = Kind(name, layer, costs_a_copy, contextmanager(steps))
        return steps

    return register


def _down(act: Act, *machines: Machine) -> Iterator[None]:
    yield
    for machine in machines:
        machine.start()
    act.took_effect = True


@kind(Layer.MACHINE)
def kill(act: Act) -> Iterator[None]:
    (machine := act.victim()).kill()
    yield from _down(act, machine)


@kind(Layer.MACHINE)
def kill_several(act: Act) -> Iterator[None]:
    machines = act.random.sample(act.cluster.machines, act.random.randint(2, len(act.cluster.machines)))
    act.detail = ", ".join(machine.name for machine in machines)
    for machine in machines:
        machine.kill()
    yield from _down(act, *machines)


@kind(Layer.MACHINE)
def restart(act: Act) -> Iterator[None]:
    act.cluster.stop(machine := act.victim())
    yield from _down(act, machine)


@kind(Layer.MACHINE)
def pause(act: Act) -> Iterator[None]:
    (machine := act.victim()).send(signal.SIGSTOP)
    yield
    machine.send(signal.SIGCONT)
    act.took_effect = True


@kind(Layer.MACHINE, costs_a_copy=True)
def wipe(act: Act) -> Iterator[None]:
    (machine := act.victim()).kill()
    machine.wipe()
    yield from _down(act, machine)


@kind(Layer.MACHINE, costs_a_copy=True)
def damage(act: Act) -> Iterator[None]:
    # Damage can lie unnoticed for long, so it is always one node's: else in time no copy would be whole.
    machine = act.cluster.machines[FOUNDERS - 1]
    act.cluster.stop(machine)
    act.detail = f"{machine.name}: {machine.damage(act.random)}"
    yield from _down(act, machine)


def _lose_power(act: Act, *machines: Machine) -> Iterator[None]:
    for machine in machines:
        machine.send(signal.SIGSTOP)  # All in the same instant.
    for machine in machines:
        machine.kill()
    lost = {machine.name: machine.lose_unsynced(act.random) for machine in machines}
    act.detail = ", ".join(f"{name} lost {count}" for name, count in lost.items())
    yield from _down(act, *machines)
    act.took_effect = any(lost.values())


@kind(Layer.MACHINE, costs_a_copy=True)
def power_loss(act: Act) -> Iterator[None]:
    yield from _lose_power(act, act.anyone())


@kind(Layer.MACHINE, costs_a_copy=True)
def blackout(act: Act) -> Iterator[None]:
    cluster, start = act.cluster, act.cluster.history.now()
    interval_s = int(cluster.machines[0].broker.settings["write.caching.sync.interval.ms"]) / 1000
    try:
        yield from _lose_power(act, *cluster.machines)
    finally:
        since = start - interval_s - SYNC_LATENESS_S_MAX
        cluster.history.add(PermittedLoss(cluster.cached_partitions, since, cluster.history.now()))


def _impair(act: Act, directions: list[Direction], delay_s: float) -> Iterator[None]:
    act.detail = " ".join(f"{sender}>{receiver}" for sender, receiver in directions)
    act.detail += "" if delay_s == CUT else f" by {delay_s} s"
    act.cluster.network.impair(dict.fromkeys(directions, delay_s))
    yield
    act.took_effect = act.cluster.network.heal(reset=delay_s == CUT and act.random.random() < 0.3) > 0


def _directions(act: Act) -> list[Direction]:
    return list(permutations([machine.name for machine in act.cluster.machines], 2))


@kind(Layer.NETWORK)
def partition(act: Act) -> Iterator[None]:
    machines = act.cluster.machines
    side = {machine.name for machine in act.random.sample(machines, act.random.randint(1, len(machines) // 2))}
    yield from _impair(act, [(one, other) for one, other in _directions(act) if (one in side) != (other in side)], CUT)


@kind(Layer.NETWORK)
def one_way_partition(act: Act) -> Iterator[None]:
    """A node is not heard, or does not hear."""
    name, end = act.anyone().name, act.random.randrange(2)
    yield from _impair(act, [direction for direction in _directions(act) if direction[end] == name], CUT)


@kind(Layer.NETWORK)
def partial_partition(act: Act) -> Iterator[None]:
    """Two nodes lose each other, in one direction or both, and the rest still reach them."""
    one, other = act.random.choice(_directions(act))
    yield from _impair(act, [(one, other), (other, one)][: act.random.randint(1, 2)], CUT)


@kind(Layer.NETWORK)
def delay(act: Act) -> Iterator[None]:
    name = act.anyone().name
    yield from _impair(act, [each for each in _directions(act) if name in each], act.random.choice(DELAYS_S))


@kind(Layer.CLOCK)
def clock_jump(act: Act) -> Iterator[None]:
    """Each is two jumps: away, and back again."""
    machine, seconds = act.victim(), act.random.choice(CLOCK_JUMPS_S) * act.random.choice([1, -1])
    act.detail += f" by {seconds:+} s"
    machine.shift_clock(seconds)
    yield
    act.took_effect = machine.shift_clock(0) > 0


def _reassign(act: Act, partition: str, replicas: list[int]) -> None:
    topic, index = split(partition)

    def refusal() -> str | None:
        topics = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        answer = call(act.anyone(), "AlterPartitionReassignments", 0, topics=topics, timeout_ms=5000)
        return str(answer) if answer.error_code or only(only(answer.responses).partitions).error_code else None

    act.cluster.wait(f"the move of {partition} to {replicas} is accepted", refusal)


def _await_replicas(act: Act, partition: str, replicas: list[int]) -> None:
    def lacking() -> str | None:
        for machine in act.cluster.machines:
            moving = call(machine, "ListPartitionReassignments", topics=None, timeout_ms=5000)
            if moving.error_code or moving.topics:
                return f"{machine.name} lists {moving}"
            if (present := act.cluster.metadata(machine)[partition].replica_nodes) != replicas:
                return f"{machine.name} has it on {present}"
        return None

    act.cluster.wait(f"{partition} is on {replicas}", lacking)


def _move(act: Act, partition: str, copies: int) -> Iterator[None]:
    before = act.cluster.metadata(act.anyone())[partition].replica_nodes
    ids = [machine.id for machine in act.cluster.machines]
    after = act.random.choice([list(order) for order in permutations(ids, copies) if list(order) != before])
    act.detail = act.detail or f"{partition} from {before} to {after}"
    _reassign(act, partition, after)
    yield
    _await_replicas(act, partition, after)
    act.took_effect = True


@kind(Layer.OPERATOR)
def move(act: Act) -> Iterator[None]:
    yield from _move(act, act.random.choice(act.cluster.partitions), FOUNDERS)


@kind(Layer.OPERATOR, costs_a_copy=True)
def replication_factor(act: Act) -> Iterator[None]:
    partition = act.random.choice(act.cluster.partitions)
    copies = act.random.choice([n for n in range(1, len(act.cluster.machines) + 1) if n != FOUNDERS])
    yield from _move(act, partition, copies)
    for _ in _move(act, partition, FOUNDERS):
        pass


def _leaders(act: Act, asked: Machine) -> set[int]:
    return {partition.leader_id for partition in act.cluster.metadata(asked).values()}


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + EFFECT_S_MAX
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return True
        time.sleep(0.1)
    return False


@kind(Layer.OPERATOR)
def election(act: Act) -> Iterator[None]:
    """Pauses a node until it leads nothing, and then asks for the preferred leaders."""
    machine, other = act.random.sample(act.cluster.machines, 2)
    act.detail = machine.name
    machine.send(signal.SIGSTOP)
    _comes_true(lambda: not {machine.id, -1} & _leaders(act, other))
    machine.send(signal.SIGCONT)

    def elects() -> bool:
        answer = call(other, "ElectLeaders", election_type=0, topic_partitions=None, timeout_ms=3000)
        results = [each for topic in answer.replica_election_results for each in topic.partition_result]
        return any(result.error_code == Error.NONE for result in results)

    act.took_effect = _comes_true(elects)
    yield


def _order(act: Act, method: str, path: str) -> None:
    def refusal() -> None:
        admin(act.random.choice(act.cluster.machines[:FOUNDERS]), method, path)

    act.cluster.wait(f"{method} {path} is accepted", refusal)


@kind(Layer.OPERATOR)
def maintenance(act: Act) -> Iterator[None]:
    machine = act.victim()
    _order(act, "PUT", f"/v1/brokers/{machine.id}/maintenance")
    act.took_effect = _comes_true(lambda: machine.id not in _leaders(act, machine))
    yield
    _order(act, "DELETE", f"/v1/brokers/{machine.id}/maintenance")


@kind(Layer.OPERATOR)
def join(act: Act) -> Iterator[None]:
    if len(act.cluster.machines) == NODES_MAX:
        for _ in decommission(act):
            pass
    machine = act.cluster.add()
    act.detail, act.took_effect = machine.name, False
    machine.start()
    yield
    act.cluster.await_health()
    act.took_effect = True


@kind(Layer.OPERATOR)
def decommission(act: Act) -> Iterator[None]:
    """Of a node that joined: the founders stay, since clients know only their addresses."""
    cluster = act.cluster
    if len(cluster.machines) == FOUNDERS:
        for _ in join(act):
            pass
    machine = act.random.choice(cluster.machines[FOUNDERS:])
    act.detail, act.took_effect = machine.name, False
    path = f"/v1/brokers/{machine.id}/decommission"
    # From here on it may end by itself, so it is no victim for other faults.
    cluster.machines.remove(machine)
    _order(act, "PUT", path)
    yield

    def lacking() -> str | None:
        progress = admin(act.anyone(), "GET", path)
        return None if progress["finished"] else str(progress)

    cluster.wait(f"{machine.name} is decommissioned", lacking)
    machine.kill()
    machine.wipe()
    act.took_effect = True
