"""Builds the programs that are measured, and those that load them."""

import json
import subprocess
from pathlib import Path

from harness.installs import SetupError, toolchain

BENCH = Path(__file__).resolve().parent.parent


def _release(directory: Path, *arguments: str) -> Path:
    command = [toolchain("cargo"), "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    done = subprocess.run([*command, *arguments], cwd=directory, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SetupError(f"the build in {directory} failed")
    messages = map(json.loads, done.stdout.splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def anabranch() -> Path:
    return _release(BENCH.parent)


def frames() -> Path:
    return _release(BENCH, "--package=bench-frames", "--example=frames")
