"""Runs a load, and reads from Linux's /proc what a process uses meanwhile."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.installs import SetupError
from suite import page_cache
from suite.results import Figures

SETTLE_S_MAX = 10.0
SETTLE_STEP_S = 0.2
SETTLED_CPU_SHARE = 0.1
HELD_RATE_SHARE = 0.9


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_s(self) -> float:
        """User and system time of all its threads, ended ones too."""
        return time.clock_gettime(~self.pid << 3 | 2)  # The id that clock_getcpuclockid(3) gives.

    def memory_mib(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024

    def peak_memory_mib(self) -> float:
        return self.memory_mib("VmHWM")

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def counters(self) -> dict[str, float]:
        """The bytes are those that it has had read from a disk, and has left for one to write."""
        io = dict(line.split(": ") for line in Path(f"/proc/{self.pid}/io").read_text().splitlines())
        times = {"wall_s": time.monotonic(), "cpu_s": self.cpu_s()}
        return times | {"read_bytes": int(io["read_bytes"]), "written_bytes": int(io["write_bytes"])}

    def settle(self) -> None:
        """Waits for the work that a run left behind, which would slow the next."""
        deadline = time.monotonic() + SETTLE_S_MAX
        while time.monotonic() < deadline:
            before = self.cpu_s()
            time.sleep(SETTLE_STEP_S)
            if self.cpu_s() - before < SETTLED_CPU_SHARE * SETTLE_STEP_S:
                break
        os.sync()


@contextmanager
def _watch(command: Sequence[str | Path], watched: Process | None, *, stop: bool) -> Iterator[dict[str, float]]:
    failure = SetupError(f"`{shlex.join(map(str, command))}` failed")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        assert load.stdin is not None
        assert load.stdout is not None
        watched = watched or Process(load.pid)
        figures: dict[str, float] = {}
        try:
            if load.stdout.readline() != "start\n":
                raise failure
            watched.forget_peak_memory()
            before = watched.counters()
            yield figures
            if stop:
                load.stdin.close()
            if not (line := load.stdout.readline()):
                raise failure
            figures |= {name: after - before[name] for name, after in watched.counters().items()}
            figures |= {"peak_mib": watched.peak_memory_mib(), **json.loads(line)}
        except BaseException:
            load.kill()
            raise
    if load.returncode != 0:
        raise failure


def measure(command: Sequence[str | Path], watched: Process | None = None, *, fill: bool = True) -> dict[str, float]:
    """Runs a load that prints `start`, then its figures as JSON, and then waits for the end of its input or ends.

    Adds `peak_mib` and the growth of the counters between the two lines, of `watched` or else of the load itself.
    A load that is not counted need not `fill` the page cache first, which can take longer than it does.
    """
    if fill:
        page_cache.fill()
    with _watch(command, watched, stop=False) as figures:
        return figures


def beside(command: Sequence[str | Path], watched: Process) -> AbstractContextManager[dict[str, float]]:
    """As `measure`, for a load that runs during the block. Its input ends with that, and then its figures are there."""
    page_cache.fill()
    return _watch(command, watched, stop=True)


def check_rate(measured: Figures, bytes_per_s: float) -> None:
    if (rate := measured["bytes"] / measured["seconds"]) < HELD_RATE_SHARE * bytes_per_s:
        raise SetupError(f"a load of {bytes_per_s / 1e6:.0f} MB/s was held to {rate / 1e6:.1f}")


def rates(measured: Figures) -> Figures:
    if measured["bytes"] == 0:
        raise SetupError(f"nothing was moved in {measured['seconds']:.1f} s")
    return {
        "MB/s": measured["bytes"] / 1e6 / measured["seconds"],
        "CPU s/GB": measured["cpu_s"] / (measured["bytes"] / 1e9),
        "peak MiB": measured["peak_mib"],
    }


def commits(measured: Figures) -> Figures:
    if (count := measured["requests"]) == 0:
        raise SetupError(f"nothing was committed in {measured['seconds']:.1f} s")
    return {"commits/s": count / measured["seconds"], "CPU ms each": measured["cpu_s"] * 1e3 / count}


def percentiles(measured: Figures, names: Sequence[str] = ("p50", "p99", "p99.9")) -> Figures:
    return {f"{name} ms": measured[f"{name}_ms"] for name in names}
