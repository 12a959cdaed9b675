"""Finds the anomalies in a history. It knows nothing of processes, sockets or the clock.

The logs as they are at the end are the reference: all that a client was told on the way must agree with them.
"""

import math
import sys
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from faults.history import (
    NO_OFFSET,
    Actors,
    Commit,
    EndOffsets,
    Event,
    Fault,
    GroupOffsets,
    Mode,
    Outcome,
    PermittedLoss,
    Poll,
    Replica,
    Trouble,
    Write,
)

EXAMPLES_MAX = 5
# After a permitted loss, consumers that had read past the new end take this long to find their place again.
RESETTLE_S_MAX = 60.0


@dataclass
class Anomalies:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, kind: str, detail: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= EXAMPLES_MAX:
            self.examples.setdefault(kind, []).append(detail)

    def __str__(self) -> str:
        return "\n".join(
            f"{kind} ({count})" + "".join(f"\n  {detail}" for detail in self.examples[kind])
            for kind, count in self.counts.items()
        )


@dataclass(slots=True)
class Sent:
    actor: str
    mode: Mode
    start: float
    end: float
    partition: str
    key: int
    outcome: Outcome
    offset: int

    def __str__(self) -> str:
        return f"key {self.key} ({self.actor} to {self.partition}, {self.outcome} at {self.end:.1f} s)"


class Floor:
    """The highest value that had been established before each moment."""

    def __init__(self, established: Iterable[tuple[float, float]]) -> None:
        pairs = sorted(established)
        self._times = [time for time, _ in pairs]
        self._values = list(accumulate((value for _, value in pairs), max))

    def before(self, time: float) -> float:
        count = bisect_left(self._times, time)
        return self._values[count - 1] if count else -math.inf


class Log:
    def __init__(self, replica: Replica) -> None:
        self.node, self.end_offset, self.checksum = replica.node, replica.end_offset, replica.checksum
        self.records = {offset: (key, epoch, is_visible) for offset, key, epoch, is_visible in replica.records}
        # What a consumer is given, by whether it is `read_committed`.
        self.offsets = {False: sorted(self.records), True: sorted(o for o, r in self.records.items() if r[2])}

    def count_between(self, start: int, end: int, read_committed: bool) -> int:
        offsets = self.offsets[read_committed]
        return bisect_left(offsets, end) - bisect_left(offsets, start)


def check(history: Iterable[Event]) -> Anomalies:
    """Reads `history` twice, so that the polls and end offsets, which are most of it, need not be kept."""
    checker = Checker()
    for event in history:
        checker.learn(event)
    checker.check_logs()
    checker.check_writes()
    checker.check_group_offsets()
    for event in history:
        if isinstance(event, Poll):
            checker.check_poll(event)
        elif isinstance(event, EndOffsets):
            checker.check_end_offsets(event)
    checker.check_that_something_happened()
    return checker.found


class Checker:
    def __init__(self) -> None:
        self.found = Anomalies()
        self._sent: dict[int, Sent] = {}
        self._transactions: list[list[Sent]] = []
        self._logs: dict[str, Log] = {}
        self._losses: list[PermittedLoss] = []
        # By group and partition: the start and end of each commit of each offset; and each answer about them.
        self._commits: dict[tuple[str, str], dict[int, list[tuple[float, float]]]] = defaultdict(dict)
        self._group_offsets: dict[tuple[str, str], list[tuple[float, float, int, str]]] = defaultdict(list)
        self._reads_committed: dict[str, bool] = {}
        self._idle: set[str] = set()
        self._busy: set[str] = set()
        self._has_fault = False
        # Where each key is in the end.
        self._places: dict[int, list[int]] = defaultdict(list)
        self._acknowledged: dict[str, Floor] = {}
        self._positions: dict[tuple[str, str], int] = {}
        self._committed: dict[tuple[str, str], list[int]] = {}

    def learn(self, event: Event) -> None:
        match event:
            case Write():
                sent = [
                    Sent(event.actor, event.mode, event.start, event.end, sys.intern(partition), key, outcome, offset)
                    for partition, key, outcome, offset in event.records
                ]
                self._sent |= {record.key: record for record in sent}
                self._transactions += [sent] if event.mode == "transactional" else []
            case Commit() if event.outcome != "failed":
                span = event.start, event.end if event.outcome == "ok" else math.inf
                for partition, offset in event.offsets.items():
                    self._commits[event.group, partition].setdefault(offset, []).append(span)
            case Poll() if event.group:
                self._reads_committed[event.group] = event.read_committed
            case GroupOffsets():
                for partition, offset in event.offsets.items():
                    self._group_offsets[event.group, partition].append((event.start, event.end, offset, event.node))
            case Replica():
                log = Log(event)
                self._compare(event.partition, self._logs.setdefault(event.partition, log), log)
            case PermittedLoss():
                self._losses.append(event)
            case Fault():
                self._has_fault |= event.took_effect
            case Trouble():
                self.found.add(event.kind, f"at {event.time:.1f} s: {event.detail}")
            case Actors():
                self._idle |= {*event.producers, *event.consumers}

    def _compare(self, partition: str, one: Log, other: Log) -> None:
        nodes = f"{partition} on {one.node} and {other.node}"
        if differing := one.records.items() ^ other.records.items():
            offset = min(differing)[0]
            both = f"{one.records.get(offset)} and {other.records.get(offset)}"
            self.found.add("replicas-differ", f"{nodes}: the key, epoch and visibility at {offset} are {both}")
        elif (one.end_offset, one.checksum) != (other.end_offset, other.checksum):
            ends = f"{one.end_offset} and {other.end_offset}"
            self.found.add("replicas-differ", f"{nodes}: the same records, but other batches, which end at {ends}")

    def check_logs(self) -> None:
        for partition, log in self._logs.items():
            for offset, (key, _, is_visible) in log.records.items():
                if self._check_origin(f"the log at {partition}@{offset}", partition, key, is_visible):
                    self._places[key].append(offset)

    def _check_origin(self, where: str, partition: str, key: int, is_visible: bool) -> Sent | None:
        sent = self._sent.get(key)
        if sent is None or sent.partition != partition:
            self.found.add("never-written", f"{where} has key {key}, which nobody sent there")
            return None
        if sent.outcome == "failed" and sent.mode != "transactional":
            self.found.add("failed-write-read", f"{where} has {sent}")
        elif sent.outcome == "failed" and is_visible:
            self.found.add("aborted-write-read", f"{where} has {sent}")
        return sent

    def _may_be_lost(self, sent: Sent) -> bool:
        return (sent.mode, sent.outcome) != ("transactional", "ok") and any(
            sent.partition in loss.partitions and sent.start <= loss.end and loss.start <= sent.end
            for loss in self._losses
        )

    def _is_visible(self, sent: Sent) -> bool:
        return any(self._logs[sent.partition].records[offset][2] for offset in self._places.get(sent.key, []))

    def _check_place(self, told: str, sent: Sent, offset: int) -> bool:
        """Whether a record is, in the end, where somebody was told that it is."""
        record = self._logs[sent.partition].records.get(offset)
        if record and record[0] == sent.key:
            return True
        if self._may_be_lost(sent):
            return False
        if record:
            self.found.add("two-values", f"{told} {sent} at {offset}, where the log has key {record[0]}")
        elif sent.key in self._places:
            self.found.add("wrong-offset", f"{told} {sent} at {offset}, but it is at {self._places[sent.key]}")
        elif sent.outcome != "ok":
            self.found.add("lost-write", f"{told} {sent} at {offset}, but it is not in the log")
        return False

    def check_writes(self) -> None:
        acknowledged: dict[str, list[tuple[float, float]]] = defaultdict(list)
        latest: dict[tuple[str, str], int] = {}
        for sent in self._sent.values():
            places = self._places.get(sent.key, [])
            if sent.outcome == "ok":
                self._busy.add(sent.actor)
            if len(places) > 1 and sent.mode != "plain":
                self.found.add("duplicate", f"{sent} is at {places}")
            if sent.outcome != "ok" or sent.partition not in self._logs:
                continue
            if not self._is_visible(sent) and not self._may_be_lost(sent):
                self.found.add("lost-write", f"{sent} was given offset {sent.offset}, but cannot be read")
            if sent.offset != NO_OFFSET and self._check_place("the broker acknowledged", sent, sent.offset):
                acknowledged[sent.partition].append((sent.end, sent.offset))
            if places and sent.mode != "plain" and not self._may_be_lost(sent):
                if places[0] < latest.get((sent.actor, sent.partition), 0):
                    self.found.add("reordered", f"{sent} is at {places[0]}, before a record that was sent earlier")
                latest[sent.actor, sent.partition] = places[0]
        self._acknowledged = {partition: Floor(pairs) for partition, pairs in acknowledged.items()}
        for transaction in self._transactions:
            visible = {self._is_visible(sent): sent for sent in transaction if sent.partition in self._logs}
            if len(visible) > 1:
                self.found.add("partial-transaction", f"{visible[True]} can be read, but not {visible[False]}")

    def check_group_offsets(self) -> None:
        """A committed offset is a register: an answer must not be one that a later commit had surely replaced."""
        self._committed = {key: sorted({0, *commits}) for key, commits in self._commits.items()}
        for (group, partition), answers in self._group_offsets.items():
            sources = {offset: self._commits_of(group, partition, offset) for _, _, offset, _ in answers}
            sources[NO_OFFSET] = [(-math.inf, -math.inf)]
            # When it was known that a commit had taken effect, and when that commit had started.
            known = [(end, start) for spans in self._commits[group, partition].values() for start, end in spans]
            known += [(end, min(sources[offset])[0]) for _, end, offset, _ in answers if sources[offset]]
            floor = Floor(known)
            for start, end, offset, node in answers:
                answer = f"at {start:.1f} s {node} gave {offset} for {partition} in group {group}"
                ends = [span[1] for span in sources[offset] if span[0] < end]
                if not ends:
                    self.found.add("commit-never-made", f"{answer}, which nobody had committed")
                elif max(ends) < (later := floor.before(start)):
                    self.found.add("commit-lost", f"{answer}, which a commit of {later:.1f} s had replaced")

    def _commits_of(self, group: str, partition: str, offset: int) -> list[tuple[float, float]]:
        """The starts and ends of the commits that put a group at an offset, or before it with no record in between.

        A client may move a commit on, past markers and aborted records. Every group starts at 0.
        """
        commits, log = self._commits[group, partition], self._logs.get(partition)
        if group not in self._reads_committed or log is None:
            return commits.get(offset, [])
        offsets, spans = self._committed.get((group, partition), [0]), []
        for position in reversed(range(bisect_right(offsets, offset))):
            if log.count_between(offsets[position], offset, self._reads_committed[group]):
                break
            spans += commits.get(offsets[position], [(-math.inf, -math.inf)])
        return spans

    def check_poll(self, poll: Poll) -> None:
        for partition, offset, key in poll.records:
            self._busy.add(poll.actor)
            told = f"at {poll.end:.1f} s {poll.actor} read"
            position = self._positions.get((poll.actor, partition), 0)
            self._positions[poll.actor, partition] = offset + 1
            sent = self._check_origin(f"{told} {partition}@{offset}, which", partition, key, poll.read_committed)
            if sent is None or partition not in self._logs:
                continue
            log = self._logs[partition]
            is_in_place = self._check_place(told, sent, offset)
            if is_in_place and poll.read_committed and not log.records[offset][2] and sent.outcome != "failed":
                self.found.add("aborted-write-read", f"{told} {sent}, which is aborted in the end")
            if offset == position or self._may_go_on_at(poll, partition, offset):
                continue
            if offset < position:
                self.found.add("offset-went-back", f"{told} {partition}@{offset} after {position - 1}")
            elif count := log.count_between(position, offset, poll.read_committed):
                self.found.add("offset-skipped", f"{told} {partition}@{offset} after {position - 1}, missing {count}")

    def _may_go_on_at(self, poll: Poll, partition: str, offset: int) -> bool:
        """Whether a consumer has a reason to be elsewhere than where it left off."""
        for loss in self._losses:
            if partition in loss.partitions and loss.start <= poll.end <= loss.end + RESETTLE_S_MAX:
                return True
        # A member that is given a partition starts at a committed offset.
        commits = self._commits_of(poll.group, partition, offset) if poll.group else []
        return any(start < poll.end for start, _ in commits)

    def check_end_offsets(self, answer: EndOffsets) -> None:
        for partition, end_offset in answer.offsets.items():
            floor = self._acknowledged.get(partition)
            if floor and end_offset <= (acknowledged := floor.before(answer.start)):
                gave = f"at {answer.start:.1f} s {answer.node} gave {end_offset} as the end of {partition}"
                self.found.add("stale-end-offset", f"{gave}, though {acknowledged} had been acknowledged")

    def check_that_something_happened(self) -> None:
        if not self._has_fault:
            self.found.add("nothing-exercised", "no fault took effect")
        if not self._busy:
            self.found.add("nothing-exercised", "no record was acknowledged or read")
        for actor in sorted(self._idle - self._busy):
            self.found.add("nothing-exercised", f"{actor} had no record acknowledged, and read none")
        for partition in sorted({sent.partition for sent in self._sent.values()} - self._logs.keys()):
            self.found.add("not-healed", f"no replica of {partition} could be read in the end")
