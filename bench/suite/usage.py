"""Runs a load, and reads from Linux's /proc what a process uses meanwhile."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.installs import SetupError

SETTLE_S_MAX = 10.0
SETTLE_STEP_S = 0.2
SETTLED_CPU_SHARE = 0.1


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

    def settle(self) -> None:
        """Waits for the work that a run left behind, which would slow the next."""
        deadline = time.monotonic() + SETTLE_S_MAX
        while time.monotonic() < deadline:
            before = self.cpu_s()
            time.sleep(SETTLE_STEP_S)
            if self.cpu_s() - before < SETTLED_CPU_SHARE * SETTLE_STEP_S:
                break
        os.sync()


def measure(command: Sequence[str | Path], watched: Process | None = None) -> dict[str, float]:
    """Runs a load that prints `start`, then its figures as JSON, and then waits for the end of its input or ends.

    Adds `cpu_s` and `peak_mib` between the two lines, of `watched` or else of the load itself.
    """
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        assert load.stdin is not None
        assert load.stdout is not None
        watched = watched or Process(load.pid)
        figures: dict[str, float] = {}
        try:
            if load.stdout.readline() == "start\n":
                watched.forget_peak_memory()
                before = watched.cpu_s()
                if line := load.stdout.readline():
                    figures = {"cpu_s": watched.cpu_s() - before, "peak_mib": watched.peak_memory_mib()}
                    figures |= json.loads(line)
        except BaseException:
            load.kill()
            raise
    if load.returncode != 0 or not figures:
        raise SetupError(f"`{shlex.join(map(str, command))}` failed")
    return figures
