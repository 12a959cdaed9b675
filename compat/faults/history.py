"""What happened in a run, as events that are appended to a file, one JSON line each.

Times are seconds on the harness's monotonic clock. An operation's `start` is taken before it is ordered and its `end`
after it is answered, so one that ends before another starts truly came first. A partition is `topic:index`, and a
record is known by its key, a number that no other record has.
"""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

# A failed operation has no effect, ever. An unknown one may take effect at any time after its start.
Outcome = Literal["ok", "failed", "unknown"]
Mode = Literal["plain", "idempotent", "transactional"]
NO_OFFSET = -1


@dataclass(slots=True)
class Write:
    """Records that a producer sent in this order. Those of a transaction all have its outcome."""

    actor: str
    mode: Mode
    start: float
    end: float
    # The partition, key, outcome and offset of each.
    records: list[tuple[str, int, Outcome, int]]
    error: str = ""


@dataclass(slots=True)
class Poll:
    """A consumer's records. Without a group it reads each partition from offset 0, and never seeks."""

    actor: str
    group: str | None
    read_committed: bool
    end: float
    # The partition, offset and key of each.
    records: list[tuple[str, int, int]]
    error: str = ""


@dataclass(slots=True)
class Commit:
    actor: str
    group: str
    start: float
    end: float
    outcome: Outcome
    offsets: dict[str, int]
    error: str = ""


@dataclass(slots=True)
class GroupOffsets:
    """What a node, as the coordinator, gave as a group's committed offsets."""

    node: str
    group: str
    start: float
    end: float
    offsets: dict[str, int]


@dataclass(slots=True)
class EndOffsets:
    """What a node, as the leader, gave as the ends of partitions."""

    node: str
    start: float
    offsets: dict[str, int]


@dataclass(slots=True)
class Replica:
    """A node's whole copy of a partition, once all is quiet."""

    node: str
    partition: str
    end_offset: int
    # The offset, key and leader epoch of each, and whether a `read_committed` consumer is given it.
    records: list[tuple[int, int, int, bool]]
    # Of all its batches, with markers.
    checksum: int = 0


@dataclass(slots=True)
class PermittedLoss:
    """These partitions may have lost the writes that were under way between two times, but no committed transaction."""

    partitions: list[str]
    start: float
    end: float


@dataclass(slots=True)
class Fault:
    kind: str
    start: float
    end: float
    took_effect: bool
    detail: str = ""


@dataclass(slots=True)
class Trouble:
    """An anomaly that the harness saw for itself."""

    kind: Literal["crash", "not-healed"]
    time: float
    detail: str


@dataclass(slots=True)
class Actors:
    """Those from which the run must have something to show."""

    producers: list[str]
    consumers: list[str]


@dataclass(slots=True)
class Phase:
    """A step of a scenario, with the faults that came with it."""

    name: str
    start: float
    end: float


@dataclass(slots=True)
class Stranded:
    """What a cluster's failbacks have saved of a partition, once all is quiet."""

    cluster: str
    partition: str
    # The former offset and the key of each, in order.
    records: list[tuple[int, int]]


OfShadows = Phase | Stranded
Event = (
    Write | Poll | Commit | GroupOffsets | EndOffsets | Replica | PermittedLoss | Fault | Trouble | Actors | OfShadows
)
_KINDS = {kind.__name__: kind for kind in get_args(Event)}


class History:
    """Any thread may add to it. It can be read any number of times, and keeps nothing in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._origin = time.monotonic()
        self._lock = threading.Lock()
        self._file = path.open("a", buffering=1)

    def close(self) -> None:
        self._file.close()

    def now(self) -> float:
        return round(time.monotonic() - self._origin, 6)

    def add(self, event: Event) -> None:
        fields = {name: getattr(event, name) for name in event.__slots__}
        line = json.dumps({"event": type(event).__name__} | fields, separators=(",", ":"))
        with self._lock:
            self._file.write(line + "\n")

    def __iter__(self) -> Iterator[Event]:
        with self.path.open() as file:
            for fields in map(json.loads, file):
                yield _KINDS[fields.pop("event")](**fields)
