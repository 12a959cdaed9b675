"""Runs an outside program to its end."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

RUN_S_MAX = 200


def run_program(
    command: Sequence[str | Path],
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
    run_s_max: int = RUN_S_MAX,
) -> subprocess.CompletedProcess[str]:
    environment = os.environ | dict(environment or {})
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, timeout=run_s_max)


def output_of(
    command: Sequence[str | Path],
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
    run_s_max: int = RUN_S_MAX,
) -> str:
    """The standard output of a program that must succeed."""
    done = run_program(command, stdin, environment, run_s_max)
    assert done.returncode == 0, f"{shlex.join(map(str, command))}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout
