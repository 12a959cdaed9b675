"""The fault harness's checker passes a sound history, and names each anomaly that is planted in it."""

from dataclasses import replace
from random import Random

import pytest

from faults.checker import check
from faults.history import (
    Actors,
    Commit,
    EndOffsets,
    Fault,
    GroupOffsets,
    History,
    PermittedLoss,
    Poll,
    Replica,
    Trouble,
    Write,
)
from faults.kinds import KINDS
from faults.nemesis import rounds

pytestmark = pytest.mark.anabranch_only

A, B = "topic:0", "topic:1"


def sound():
    """Has all that may look wrong and is not. A key is its offset in A plus 10, or in B plus 20."""
    log_a = [
        (0, 10, 1, True),
        (1, 11, 1, True),
        (2, 11, 1, True),
        (3, 13, 1, True),
        (5, 15, 2, False),
        (7, 17, 2, True),
    ]
    log_b = [(0, 20, 1, True), (2, 22, 1, True), (3, 23, 1, True)]
    return {
        "actors": Actors(["once", "plain", "whole"], ["dirty", "clean"]),
        "fault": Fault("kill", 1, 2, True),
        "first": Write("once", "idempotent", 0, 1, [(A, 10, "ok", 0)]),
        "retried": Write("plain", "plain", 1, 2, [(A, 11, "ok", 2), (A, 90, "failed", -1), (A, 91, "unknown", -1)]),
        "committed": Write("whole", "transactional", 2, 3, [(A, 13, "ok", 3), (B, 20, "ok", 0)]),
        "aborted": Write("whole", "transactional", 3, 4, [(A, 15, "failed", -1)]),
        "in doubt": Write("whole", "transactional", 4, 5, [(A, 92, "unknown", -1), (B, 93, "unknown", -1)]),
        "late": Write("once", "idempotent", 5, 6, [(A, 17, "unknown", -1)]),
        "pair": Write("once", "idempotent", 6, 7, [(B, 22, "ok", 2), (B, 23, "ok", -1)]),
        "dirty": Poll("dirty", None, False, 8, [(A, offset, key) for offset, key, _, _ in log_a]),
        "clean": Poll("clean", None, True, 8, [(A, offset, key) for offset, key, _, shown in log_a if shown]),
        "member": Poll("one", "g", True, 3, [(A, 0, 10), (A, 1, 11)]),
        "no commit yet": GroupOffsets("n0", "g", 2, 3.5, {A: -1}),
        "commit": Commit("one", "g", 3, 4, "ok", {A: 2}),
        "commit in doubt": Commit("one", "g", 5, 6, "unknown", {A: 4}),
        "not yet": GroupOffsets("n0", "g", 7, 8, {A: 2}),
        "by now": GroupOffsets("n0", "g", 9, 10, {A: 4}),
        "past the markers": GroupOffsets("n0", "g", 10, 11, {A: 7}),
        "next member": Poll("two", "g", True, 10, [(A, 7, 17)]),
        "end during a write": EndOffsets("n0", 2.5, {A: 3}),
        "a": Replica("n0", A, 8, log_a),
        "b": Replica("n0", B, 4, log_b),
    }


def found(history):
    return set(check(list(history.values())).counts)


def with_records(name, change):
    """Replaces the records of one event."""
    return lambda history: {name: replace(history[name], records=change(history[name].records))}


def without(name, position):
    return with_records(name, lambda records: records[:position] + records[position + 1 :])


def adding(event):
    return lambda _: {"planted": event}


def appended_to_b(key, *, shown=True):
    return with_records("b", lambda records: [*records, (4, key, 1, shown)])


PLANTED = [
    ("two-values", adding(Write("plain", "plain", 8, 9, [(B, 24, "ok", 3)])), appended_to_b(24)),
    ("two-values", adding(Poll("other", None, False, 8, [(B, 0, 22)]))),
    ("wrong-offset", with_records("pair", lambda _: [(B, 22, "ok", 1), (B, 23, "ok", 3)])),
    ("duplicate", appended_to_b(23)),
    ("lost-write", without("b", 2)),
    ("lost-write", without("a", 5)),  # Never acknowledged, but read.
    ("lost-write", adding(Write("whole", "transactional", 8, 9, [(B, 24, "ok", 4)])), appended_to_b(24, shown=False)),
    ("failed-write-read", with_records("late", lambda _: [(A, 17, "failed", -1)])),
    ("aborted-write-read", with_records("clean", lambda _: sound()["dirty"].records)),
    ("aborted-write-read", adding(Write("whole", "transactional", 8, 9, [(B, 24, "failed", -1)])), appended_to_b(24)),
    ("aborted-write-read", adding(Poll("other", None, True, 9, [(B, 0, 20), (B, 2, 22), (B, 3, 23), (B, 4, 93)])),
     appended_to_b(93, shown=False)),
    ("partial-transaction", appended_to_b(93)),
    ("never-written", appended_to_b(99)),
    ("never-written", appended_to_b(91)),  # Sent to the other partition.
    ("reordered", with_records("pair", lambda records: records[::-1])),
    ("offset-went-back", adding(Poll("clean", None, True, 9, [(A, 3, 13)]))),
    ("offset-went-back", adding(Poll("two", "g", True, 11, [(A, 1, 11)]))),
    ("offset-skipped", without("clean", 0)),
    ("offset-skipped", without("dirty", 4)),
    ("offset-skipped", adding(Poll("three", "g", True, 4, [(A, 3, 13)]))),
    ("offset-skipped", adding(Poll("three", "g", True, 4, [(A, 7, 17)]))),  # Before that commit was made.
    ("commit-lost", adding(GroupOffsets("n1", "g", 4.5, 5, {A: -1}))),
    ("commit-lost", adding(GroupOffsets("n1", "g", 11, 12, {A: 2}))),  # The commit in doubt had been seen.
    ("commit-never-made", adding(GroupOffsets("n1", "g", 11, 12, {A: 3}))),
    ("commit-never-made", adding(GroupOffsets("n1", "g", 11, 12, {A: 8})),
     lambda _: {"refused": Commit("two", "g", 10, 11, "failed", {A: 8})}),
    ("stale-end-offset", adding(EndOffsets("n1", 3.5, {A: 3}))),
    ("replicas-differ", adding(Replica("n1", B, 4, [(0, 20, 1, True), (2, 22, 1, True), (3, 23, 2, True)]))),
    ("replicas-differ", adding(replace(sound()["b"], node="n1", checksum=1))),
    ("crash", adding(Trouble("crash", 5, "n1 panicked"))),
    ("not-healed", adding(Trouble("not-healed", 5, "no leader"))),
    ("not-healed", adding(Write("plain", "plain", 8, 9, [("topic:2", 30, "ok", 0)]))),
    ("nothing-exercised", lambda _: {"fault": Fault("partition", 1, 2, False)}),
    ("nothing-exercised", adding(Actors(["silent"], []))),
    ("nothing-exercised", with_records("dirty", lambda _: [])),
]  # fmt: skip


def test_a_sound_history_has_no_anomaly():
    assert found(sound()) == set()


@pytest.mark.parametrize("planted", PLANTED, ids=lambda planted: planted[0])
def test_a_planted_anomaly_is_named_and_no_other(planted):
    kind, *changes = planted
    history = sound()
    for change in changes:
        history |= change(history)
    assert found(history) == {kind}


def test_an_empty_history_does_not_pass():
    assert found({}) == {"nothing-exercised"}


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (PermittedLoss([B], 6.5, 8), set()),
        (PermittedLoss([A], 6.5, 8), {"lost-write"}),
        (PermittedLoss([B], 7.5, 8), {"lost-write"}),
        (PermittedLoss([B], 4, 5.5), {"lost-write"}),
    ],
)
def test_a_loss_is_permitted_only_in_its_partitions_and_its_time(loss, expected):
    assert found(sound() | without("b", 2)(sound()) | {"loss": loss}) == expected


@pytest.mark.parametrize(("outcome", "expected"), [("unknown", set()), ("ok", {"commit-lost"})])
def test_a_commit_is_in_doubt_only_if_its_consumer_said_so(outcome, expected):
    events = [
        Commit("one", "g", 9, 10, "ok", {B: 1}),
        Commit("one", "g", 11, 12, outcome, {B: 8}),
        GroupOffsets("n1", "g", 14, 15, {B: 1}),
    ]
    assert found(sound() | dict(enumerate(events))) == expected


def test_no_loss_of_a_committed_transaction_is_permitted():
    history = sound() | without("b", 0)(sound()) | {"loss": PermittedLoss([A, B], 0, 10)}
    assert found(history) == {"lost-write", "partial-transaction"}


def test_a_history_is_judged_the_same_from_its_file(tmp_path):
    history = History(tmp_path / "history.jsonl")
    for event in (sound() | appended_to_b(23)(sound())).values():
        history.add(event)
    history.close()
    assert set(check(history).counts) == {"duplicate"}


def test_a_seed_fixes_a_schedule_that_has_every_kind_and_never_takes_two_copies():
    def schedule(seed):
        return [chosen for chosen, _ in zip(rounds(KINDS, Random(seed)), range(len(KINDS)), strict=False)]

    assert schedule(1) == schedule(1) != schedule(2)
    for chosen in map(schedule, range(50)):
        assert {kind.name for kinds in chosen for kind in kinds} == set(KINDS)
        assert max(sum(kind.costs_a_copy for kind in kinds) for kinds in chosen) == 1
