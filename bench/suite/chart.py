"""Draws the samples that `--json` saved as an SVG: how many times better the first contender is than the second."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from harness.installs import SetupError

WIDTH, ROW_HEIGHT, HEAD_HEIGHT, LABEL_WIDTH, MARGIN = 860, 18, 72, 340, 56
WIN, LOSS, INK, GRID = "#1a7f64", "#c8442f", "#24292f", "#d8dee4"


@dataclass(frozen=True)
class Bar:
    label: str
    # Above 1 is better: between the medians, and between the samples that are least and most to the first's favour.
    gain: float
    least: float
    most: float


def _bar(label: str, ours: Sequence[float], theirs: Sequence[float]) -> Bar:
    """More is better for a rate, and less for all else."""
    above, below = (ours, theirs) if label.endswith("/s") else (theirs, ours)
    gain = statistics.median(above) / statistics.median(below)
    return Bar(label, gain, min(above) / max(below), max(above) / min(below))


def _bars(file: Path, contenders: Sequence[str], prefix: str) -> Iterator[Bar]:
    """Each workload's first figure, and every other in which the first contender loses."""
    drawn = set()
    for row in json.loads(file.read_text()):
        ours, theirs = (row["samples"].get(name, [0]) for name in contenders)
        if min(*ours, *theirs) > 0 and "bare loop" not in row["figure"]:
            bar = _bar(f"{prefix}{row['workload']}: {row['figure']}", ours, theirs)
            if row["workload"] not in drawn or bar.gain < 1:
                yield bar
            drawn.add(row["workload"])


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}" stroke="{colour}" stroke-width="{width}"/>'


def draw(files: Sequence[Path]) -> str:
    """The rows of each file but the first start with its name."""
    contenders = [name for row in json.loads(files[0].read_text()) for name in row["samples"]]
    if len(contenders := list(dict.fromkeys(contenders))[:2]) < 2:
        raise SetupError(f"{files[0]} does not have two contenders to compare")
    bars = [bar for file in files for bar in _bars(file, contenders, "" if file == files[0] else f"{file.stem} ")]
    low = math.floor(math.log2(min(0.5, *(bar.least for bar in bars))))
    high = math.ceil(math.log2(max(2.0, *(bar.most for bar in bars))))
    height = HEAD_HEIGHT + ROW_HEIGHT * (len(bars) + 1)

    def x(gain: float) -> float:
        return LABEL_WIDTH + (WIDTH - LABEL_WIDTH - MARGIN) * (math.log2(gain) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(WIDTH / 2, 20, "middle", f"How many times better {contenders[0]} is than {contenders[1]}"),
        _text(WIDTH / 2, 38, "middle", "Each workload's first figure, and every loss. A thin line spans the samples."),
    ]
    for power in range(low, high + 1):
        at = x(2.0**power)
        parts.append(_line(at, HEAD_HEIGHT - 4, at, height - ROW_HEIGHT, GRID if power else INK))
        parts.append(_text(at, HEAD_HEIGHT - 8, "middle", f"{2**power}" if power >= 0 else f"1/{2**-power}"))
    for place, bar in enumerate(bars):
        y = HEAD_HEIGHT + ROW_HEIGHT * (place + 0.5)
        parts.append(_text(LABEL_WIDTH - 12, y + 4, "end", bar.label))
        parts.append(_line(x(1), y, x(bar.gain), y, WIN if bar.gain >= 1 else LOSS, ROW_HEIGHT - 6))
        parts.append(_line(x(bar.least), y, x(bar.most), y, INK))
        parts.append(_text(WIDTH - 8, y + 4, "end", f"{bar.gain:.3g}"))
    return "\n".join([*parts, "</svg>"])
