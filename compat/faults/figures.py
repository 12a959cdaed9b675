"""What a run did, in numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import get_args

from faults.history import Commit, EndOffsets, Event, Fault, GroupOffsets, Outcome, Poll, Replica, Stranded, Write


def figures(history: Iterable[Event]) -> str:
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    operations: dict[str, Counter[str]] = defaultdict(Counter)
    checked: Counter[str] = Counter()
    acknowledgements: dict[str, list[float]] = defaultdict(list)
    for event in history:
        match event:
            case Fault():
                faults[event.kind].update(["made", "took effect"][: 1 + event.took_effect])
            case Write():
                operations[f"records of {event.actor}"].update(outcome for _, _, outcome, _ in event.records)
                operations["transactions"].update(r[2] for r in event.records[:1] if event.mode == "transactional")
                for partition in {partition for partition, _, outcome, _ in event.records if outcome == "ok"}:
                    acknowledgements[partition].append(event.end)
            case Commit():
                operations["commits of offsets"][event.outcome] += 1
            case Poll():
                checked["records that consumers read"] += len(event.records)
            case Replica():
                checked["records in all replicas"] += len(event.records)
            case Stranded():
                checked["stranded records"] += len(event.records)
            case EndOffsets():
                checked["end offsets"] += len(event.offsets)
            case GroupOffsets():
                checked["groups' offsets"] += len(event.offsets)
    lines = [*_table("Fault", ["made", "took effect"], faults), "", *_table("Operation", get_args(Outcome), operations)]
    lines += ["", *(f"Checked {count:,} {what}" for what, count in sorted(checked.items()))]
    gaps = [(b - a, a, name) for name, times in acknowledgements.items() for a, b in pairwise(sorted(times))]
    if gaps:
        length, start, partition = max(gaps)
        lines.append(f"Longest stall: {partition} acknowledged nothing for {length:.1f} s, from {start:.1f} s on")
    return "\n".join(lines)


def _table(title: str, columns: Sequence[str], rows: dict[str, Counter[str]]) -> list[str]:
    lines = [f"{title:<36}" + "".join(f"{column:>12}" for column in columns)]
    return lines + [f"{name:<36}" + "".join(f"{rows[name][c]:>12,}" for c in columns) for name in sorted(rows)]
