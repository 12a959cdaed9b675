"""Collects the samples of a run, and prints their medians as a Markdown table."""

import json
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

Figures = Mapping[str, float]


def turns(contenders: Sequence[T], rounds: int) -> Iterator[T]:
    """Each contender once a round. Another leads each round, so that a machine that drifts favours none."""
    for leader in range(rounds):
        for place in range(len(contenders)):
            yield contenders[(leader + place) % len(contenders)]


def _number(value: float) -> str:
    """With three significant digits, or all that stand before the point."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def _summary(samples: Sequence[float]) -> str:
    spread = f" ({_number(min(samples))} to {_number(max(samples))})" if len(samples) > 1 else ""
    return _number(statistics.median(samples)) + spread


class Results:
    def __init__(self, contenders: Sequence[str]) -> None:
        """The first contender is compared with each other one."""
        self.contenders = contenders
        self.samples: dict[tuple[str, str], dict[str, list[float]]] = {}

    def add(self, workload: str, contender: str, figures: Figures) -> None:
        shown = ", ".join(f"{_number(value)} {unit}" for unit, value in figures.items())
        print(f"{workload}, {contender}: {shown}", file=sys.stderr)
        for unit, value in figures.items():
            self.samples.setdefault((workload, unit), {}).setdefault(contender, []).append(value)

    def table(self) -> str:
        first, *others = self.contenders
        rows = [["Workload", "Figure", *self.contenders, *(f"÷ {other}" for other in others)]]
        for (workload, unit), samples in self.samples.items():
            medians = {name: statistics.median(values) for name, values in samples.items()}
            summaries = [_summary(samples[name]) if name in samples else "" for name in self.contenders]
            ratios = [
                _number(medians[first] / medians[other]) if first in medians and medians.get(other) else ""
                for other in others
            ]
            rows.append([workload, unit, *summaries, *ratios])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)

    def save(self, file: Path) -> None:
        rows = [{"workload": name, "figure": unit, "samples": each} for (name, unit), each in self.samples.items()]
        file.write_text(json.dumps(rows, indent=2) + "\n")
