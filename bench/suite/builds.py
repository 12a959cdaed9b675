"""Builds the programs that are measured, and those that load them."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.installs import SetupError, run, toolchain

BENCH = Path(__file__).resolve().parent.parent


def _release(directory: Path, *arguments: str) -> dict[str, Path]:
    """The programs that were built, by name."""
    command = [toolchain("cargo"), "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    done = subprocess.run([*command, *arguments], cwd=directory, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SetupError(f"the build in {directory} failed")
    messages = map(json.loads, done.stdout.splitlines())
    return {each["target"]["name"]: Path(each["executable"]) for each in messages if each.get("executable")}


def anabranch() -> Path:
    return _release(BENCH.parent)["anabranch"]


def frames() -> Path:
    return _release(BENCH, "--package=bench-frames", "--example=frames")["frames"]


def clients(names: Sequence[str]) -> dict[str, Path]:
    """The programs of at least these clients, and `stall`."""
    features = ["--features=peers"] if {"rdkafka", "krafka"} & set(names) else []
    programs = _release(BENCH, "--package=bench-clients", "--examples", *features)
    if "franz-go" in names:
        programs["franz-go"] = BENCH / "target/franz-go"
        run(toolchain("go"), "build", "-o", programs["franz-go"], ".", cwd=BENCH / "franz")
    return programs
