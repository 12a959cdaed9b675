"""Runs the usual linter of each language in compat/."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from harness import installs
from harness.installs import CLIENTS, COMPAT, toolchain


def passes(*command: str | Path, cwd: Path = COMPAT, silent: bool = False) -> bool:
    """With `silent`, any output is a finding: gofmt has no other way to fail."""
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    passed = done.returncode == 0 and not (silent and done.stdout)
    print(f"{'ok' if passed else 'FAILED'}: {shlex.join([Path(command[0]).name, *map(str, command[1:2])])}")
    if not passed:
        print(done.stdout)
    return passed


def run_all() -> int:
    linters = installs.python_programs("python-lint", "requirements-lint.txt")
    python = installs.python_programs("python", "requirements.txt") / "python"
    modules = installs.node_modules("node-lint")
    os.environ["NODE_PATH"] = str(modules)
    with tempfile.TemporaryDirectory() as classes:
        # Kafka's jars name others in their manifests, which -Xlint:path would report.
        javac = [toolchain("javac"), "-Xlint:all,-path", "-Werror", "-proc:none", "-d", classes]
        results = [
            passes(linters / "ruff", "check"),
            passes(linters / "ruff", "format", "--diff"),
            passes(linters / "mypy", "harness", "faults", "clients/python", f"--python-executable={python}"),
            passes(linters / "shellcheck", "run"),
            passes(toolchain("cc"), "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "faults/shim.c"),
            passes(toolchain("gofmt"), "-l", ".", cwd=CLIENTS / "go", silent=True),
            passes(toolchain("go"), "vet", ".", cwd=CLIENTS / "go"),
            passes(modules / ".bin/eslint", ".", cwd=CLIENTS / "node"),
            passes(*javac, "-cp", installs.kafka_classpath(), *(CLIENTS / "java").glob("*.java")),
        ]
    return 0 if all(results) else 1
