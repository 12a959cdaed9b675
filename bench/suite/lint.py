"""Runs the usual linter of each language in bench/."""

import sys

from harness import installs
from harness.installs import toolchain
from harness.lint import passes
from suite.builds import BENCH

# Clippy links nothing, so the build scripts that compile these C libraries are replaced by nothing.
C_LIBRARIES = ["rdkafka", "zstd"]


def run_all() -> int:
    linters = installs.python_programs("python-lint", "requirements-lint.txt")
    host = installs.run(toolchain("rustc"), "--print=host-tuple").strip()
    clippy = ["clippy", "--locked", "--workspace", "--all-targets", "--all-features"]
    clippy += [f"--config=target.{host}.{library}.rustc-link-lib=[]" for library in C_LIBRARIES]
    # The root's directory already holds most dependencies.
    clippy += [f"--target-dir={BENCH.parent / 'target'}", "--", "--deny=warnings"]
    results = [
        passes(toolchain("cargo"), "fmt", "--check", cwd=BENCH),
        passes(toolchain("cargo"), *clippy, cwd=BENCH),
        passes(linters / "ruff", "check", cwd=BENCH),
        passes(linters / "ruff", "format", "--diff", cwd=BENCH),
        passes(linters / "mypy", "suite", f"--python-executable={sys.executable}", cwd=BENCH),
        passes(linters / "shellcheck", "run", cwd=BENCH),
        passes(toolchain("gofmt"), "-l", ".", cwd=BENCH / "franz", silent=True),
        passes(toolchain("go"), "vet", ".", cwd=BENCH / "franz"),
    ]
    return 0 if all(results) else 1
