"""The fault harness over two clusters, and its checker with each anomaly planted in a sound history."""

import os
import shutil
from dataclasses import replace

import pytest

from faults import scenario, shadow
from faults.figures import figures
from faults.history import Fault, Phase, Poll, Replica, Stranded, Trouble, Write
from faults.scenario import Plan
from faults.shadow_checker import KEYS_PER_STINT, MAIN, PHASES, STANDBY, check

pytestmark = pytest.mark.anabranch_only

SEED = int(os.environ.get("COMPAT_SEED", "1"))
P = "topic:0"
AWAY, HOME = KEYS_PER_STINT + 1, 2 * KEYS_PER_STINT + 1
# The fork is at 2, where the standby aborted the transaction of key 2.
LOG = [(0, 1, 1, True), (1, 2, 1, False), (3, AWAY, 2, True), (4, HOME, 3, True)]
STRANDED = [(1, 2), (2, 3), (4, 4)]


def sides(log):
    """Each cluster has leader epochs of its own."""
    copy = [(offset, key, 7, is_visible) for offset, key, _, is_visible in log]
    return {"main": Replica("main-0", P, 5, log), "standby": Replica("standby-0", P, 5, copy)}


def stranded(*records):
    return {"stranded": Stranded(MAIN, P, list(records))}


def sound():
    history = {
        "copied": Write("once", "idempotent", 0, 1, [(P, 1, "ok", 0)]),
        "cut in two": Write("whole", "transactional", 1, 2, [(P, 2, "ok", 1), (P, 3, "ok", 2)]),
        "never copied": Write("once", "idempotent", 2, 3, [(P, 4, "ok", 4), (P, 6, "unknown", -1)]),
        "aborted": Write("whole", "transactional", 3, 4, [(P, 5, "failed", -1)]),
        "away": Write("away", "idempotent", 4, 5, [(P, AWAY, "ok", 3), (P, AWAY + 1, "failed", -1)]),
        "home": Write("home", "idempotent", 5, 6, [(P, HOME, "ok", 4)]),
        "dirty": Poll("dirty", None, False, 4, [(P, 4, 4), (P, 5, 5)]),
        "first member": Poll("one", "g", True, 4, [(P, 0, 1), (P, 1, 2), (P, 2, 3), (P, 4, 4)]),
        "second member": Poll("two", "g", True, 5, [(P, 3, AWAY)]),
        "third member": Poll("three", "g", True, 6, [(P, 3, AWAY), (P, 4, HOME)]),
    }
    for start, name in enumerate(PHASES):
        history[name] = Phase(name, start, start + 1)
        history |= {f"{side} {name}": Fault(f"{side} kill", start, start + 1, True) for side in (MAIN, STANDBY)}
    return history | sides(LOG) | stranded(*STRANDED)


UNREAD = dict.fromkeys(["dirty", "first member", "second member", "third member"])
# What replaces or, with None, leaves the sound history, and what must then be found.
PLANTED = {
    "nothing": ({}, ""),
    "a record is not saved": (UNREAD | stranded(*STRANDED[:2]), "lost-write"),
    "nor one that was read": (stranded(*STRANDED[:2]), "lost-write lost-read"),
    "nor one below the fork": (stranded(*STRANDED[1:]), "lost-write partial-transaction aborted-write-read"),
    "one is saved twice": (stranded(*STRANDED, (4, 4)), "wrongly-stranded"),
    "one is saved that was copied": (stranded((0, 1), *STRANDED), "wrongly-stranded"),
    "an aborted one is saved": (stranded(*STRANDED, (5, 5)), "aborted-write-read"),
    "one is saved with another origin": (UNREAD | stranded(*STRANDED[:2], (5, 4)), "wrong-offset"),
    "one is saved that nobody sent": (stranded(*STRANDED, (9, 99)), "never-written"),
    "a copied one is lost": (UNREAD | sides(LOG[1:]), "lost-write"),
    "the promotion leaves one behind": (UNREAD | sides([*LOG[:2], LOG[3]]), "lost-by-promotion"),
    "the standby strands one": ({"more": Stranded(STANDBY, P, [(4, AWAY + 1)])}, "lost-by-promotion"),
    "one is lost after the promotion": (UNREAD | sides(LOG[:3]), "lost-write"),
    "the standby lacks one": ({"standby": sides(LOG[:3])["standby"]}, "sides-differ"),
    "the standby has a marker more": ({"standby": replace(sides(LOG)["standby"], end_offset=6)}, "sides-differ"),
    "the standby is not read": ({"standby": None}, "not-healed"),
    "a replica missed the cut": (
        {"stale": Replica("main-1", P, 5, [*LOG[:3], (4, 4, 1, True)]), "last": Replica("main-2", P, 5, LOG)},
        "replicas-differ",
    ),
    "a group goes on past the cut": (
        {"second member": None, "third member": Poll("three", "g", True, 6, [(P, 4, HOME)])},
        "offset-skipped",
    ),
    "a node ends": ({"trouble": Trouble("crash", 1, "main-0")}, "crash"),
    "a cluster is spared in a phase": ({"standby promote": None}, "nothing-exercised"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_the_checker_names_what_is_planted_and_nothing_else(name):
    changes, expected = PLANTED[name]
    anomalies = check(event for event in (sound() | changes).values() if event)
    assert set(anomalies.counts) == set(expected.split()), anomalies


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_round_trip_loses_nothing_and_the_checker_misses_the_stranded_records_if_they_go(product):
    plan = Plan(product.binary, SEED, seconds=1, rate=30, kinds=["kill", "partition", "move"])
    directory = scenario.new_directory(plan)
    history = shadow.run(plan, directory)
    print(figures(history))
    anomalies = check(history)
    assert not anomalies.counts, f"{anomalies}\nThe history, the logs and the data are in {directory}"
    assert "lost-write" in check(event for event in history if not isinstance(event, Stranded)).counts
    shutil.rmtree(directory)
