"""The schedule of faults. A seed fixes their kinds, their order and their lengths.

Faults come in rounds of up to three, which overlap. Kinds are drawn from a shuffled deck, so each comes once before any
comes again.

**Invariant:** no round takes more data than the product promises to survive: at most one fault in it costs a copy, and
the cluster has said that it is healthy since the last that did.
"""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count, pairwise
from random import Random

from faults.cluster import Cluster
from faults.history import Fault
from faults.kinds import Act, Kind, Layer

FAULTS_PER_ROUND_MAX = 3
# Both shorter and longer than the timeouts of elections and of clients.
HOLDS_S = (0.2, 0.5, 1.0, 2.0, 3.0, 4.0, 7.0)
QUIET_S_MAX = 2.0
# How often the next round finds the cluster still recovering, where it may.
SHARE_WITHOUT_REST = 0.4


def rounds(kinds: Mapping[str, Kind], random: Random) -> Iterator[list[Kind]]:
    deck: list[Kind] = []
    while True:
        chosen: list[Kind] = []
        for _ in range(random.randint(1, FAULTS_PER_ROUND_MAX)):
            deck = deck or random.sample(list(kinds.values()), len(kinds))
            if kind := next((kind for kind in deck if all(_go_together(kind, other) for other in chosen)), None):
                deck.remove(kind)
                chosen.append(kind)
        yield sorted(chosen, key=lambda kind: kind.layer)


def _go_together(one: Kind, other: Kind) -> bool:
    return one.layer != other.layer and not (one.costs_a_copy and other.costs_a_copy)


def run(cluster: Cluster, kinds: Mapping[str, Kind], seed: int, seconds: float) -> None:
    """Starts rounds for so many seconds, and leaves no fault in place."""
    schedule, deadline = Random(f"{seed} {cluster.name}"), time.monotonic() + seconds
    for number, (present, following) in zip(count(), pairwise(rounds(kinds, schedule))):
        # How many numbers a fault draws depends on the cluster, and must not shift the schedule.
        acts = [Act(cluster, Random(f"{seed} {cluster.name} {number} {kind.name}")) for kind in present]
        with ExitStack() as faults:
            for kind, act in zip(present, acts, strict=True):
                faults.enter_context(_recorded(kind, act))
                time.sleep(schedule.choice(HOLDS_S) / (1 if kind is present[-1] else 4))
                cluster.check_processes()
        needs_rest = any(kind.costs_a_copy or kind.layer == Layer.OPERATOR for kind in present + following)
        if schedule.random() > SHARE_WITHOUT_REST or needs_rest:
            cluster.await_health()
        time.sleep(schedule.uniform(0, QUIET_S_MAX))
        if time.monotonic() > deadline:
            return


@contextmanager
def _recorded(kind: Kind, act: Act) -> Iterator[None]:
    history = act.cluster.history
    start = history.now()
    try:
        with kind.inject(act):
            print(f"{start:7.1f} s  {time.strftime('%T', time.gmtime())}  {kind.name} {act.detail}", file=sys.stderr)
            yield
    finally:
        history.add(Fault(kind.name, start, history.now(), act.took_effect, act.detail))
