"""Installs the outside programs into the cache directory, each when it is first needed.

An install is redone when a file that pins it changes, and any number of processes may ask for it at once.
"""

import fcntl
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

COMPAT = Path(__file__).resolve().parent.parent
CLIENTS = COMPAT / "clients"
CACHE = Path(os.environ.get("COMPAT_CACHE", COMPAT / ".cache")).resolve()

TOOLCHAINS = {
    "cargo": "Rust",
    "cc": "a C compiler",
    "go": "Go 1.26 or later",
    "gofmt": "Go 1.26 or later",
    "java": "a JDK, 17 or later",
    "javac": "a JDK, 17 or later",
    "mvn": "Maven",
    "node": "Node.js 20 or later",
    "npm": "Node.js 20 or later",
    "rustc": "Rust",
    "openssl": "OpenSSL",
}

# Short runs: start-up matters more than peak speed.
JVM_OPTIONS = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


class SetupError(Exception):
    """Something that the cases need cannot be installed or started."""


def toolchain(program: str) -> str:
    found = shutil.which(program)
    if found is None:
        raise SetupError(f"{program} is not on the PATH\n  help: install {TOOLCHAINS[program]}")
    return found


def run(*command: str | Path, cwd: Path = COMPAT) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise SetupError(f"`{shlex.join(map(str, command))}` failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


def _installed(name: str, pins: Sequence[Path], install: Callable[[Path], object]) -> Path:
    directory, stamp = CACHE / name, CACHE / f"{name}.stamp"
    # The path counts too: a Python environment cannot be moved.
    digest = hashlib.sha256(bytes(directory) + b"".join(pin.read_bytes() for pin in pins)).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory.is_dir() and stamp.is_file() and stamp.read_text() == digest):
            print(f"installing {name} in {directory}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            install(directory)
            stamp.write_text(digest)
    return directory


def python_programs(name: str, requirements: str) -> Path:
    """The `bin` directory of an environment with the packages of a requirements file."""

    def install(directory: Path) -> None:
        run(sys.executable, "-m", "venv", directory)
        run(directory / "bin/pip", "install", "--quiet", "--requirement", requirements)

    return _installed(name, [COMPAT / requirements], install) / "bin"


def _fetch_jars(project: Path, directory: Path) -> None:
    run(toolchain("mvn"), "--batch-mode", "dependency:copy-dependencies", f"-DoutputDirectory={directory}", cwd=project)


def maven_jars(name: str, pom: Path) -> Path:
    """The directory with the jars that `pom` depends on."""
    return _installed(name, [pom], lambda directory: _fetch_jars(pom.parent, directory))


def _kafka(name: str, project: Path) -> Path:
    def install(directory: Path) -> None:
        _fetch_jars(project, directory)
        (directory / "simplelogger.properties").write_text("org.slf4j.simpleLogger.defaultLogLevel=warn\n")

    return _installed(name, [project / "pom.xml"], install)


@functools.cache
def kafka_jars() -> Path:
    return _kafka("kafka", COMPAT)


def kafka_3_jars() -> Path:
    return _kafka("kafka-3", CLIENTS / "kafka-3")


def kafka_classpath(jars: Callable[[], Path] = kafka_jars) -> str:
    return f"{jars()}/*{os.pathsep}{jars()}"


def java(main_class: str, jvm_options: Sequence[str] = JVM_OPTIONS, jars: Callable[[], Path] = kafka_jars) -> list[str]:
    """The command that runs one of Kafka's classes."""
    return [toolchain("java"), *jvm_options, "-cp", kafka_classpath(jars), main_class]


def streams_java() -> list[str]:
    """The command that runs a class of Kafka Streams, of its tests or of clients/streams, once that is named."""
    project = CLIENTS / "streams"
    sources = sorted(project.glob("*.java"))

    def install(directory: Path) -> None:
        _fetch_jars(project, directory)
        run(toolchain("javac"), "-proc:none", "-cp", f"{directory}/*", "-d", directory, *sources)

    directory = _installed("streams", [project / "pom.xml", *sources], install)
    return [
        toolchain("java"),
        *JVM_OPTIONS,
        "-cp",
        os.pathsep.join([kafka_classpath(), f"{directory}/*", str(directory)]),
    ]


def connect_worker() -> list[str]:
    """The command that runs a distributed Kafka Connect worker with the file connectors."""
    jars = maven_jars("connect", CLIENTS / "connect/pom.xml")
    options = [*JVM_OPTIONS, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars}/*"]
    return [toolchain("java"), *options, "org.apache.kafka.connect.cli.ConnectDistributed"]


def java_client(main_class: str) -> list[str]:
    """The command that runs a program of clients/java."""
    sources = sorted((CLIENTS / "java").glob("*.java"))
    classes = _installed(
        "java",
        [COMPAT / "pom.xml", *sources],
        lambda directory: run(toolchain("javac"), "-proc:none", "-cp", kafka_classpath(), "-d", directory, *sources),
    )
    return [toolchain("java"), *JVM_OPTIONS, "-cp", f"{kafka_classpath()}{os.pathsep}{classes}", main_class]


def c_library(source: Path) -> Path:
    """A shared library, for LD_PRELOAD."""

    def install(directory: Path) -> None:
        run(toolchain("cc"), "-O2", "-shared", "-fPIC", "-pthread", "-o", directory / "library.so", source, "-ldl")

    return _installed(source.stem, [source], install) / "library.so"


def go_tests(name: str, package: str) -> Path:
    """The compiled tests of a package that clients/go/go.mod provides."""
    module = CLIENTS / "go"
    pins = [module / "go.mod", *sorted({*module.glob("*.go"), *(module / package).glob("*.go")})]

    def install(directory: Path) -> None:
        run(toolchain("go"), "test", "-c", "-vet=off", "-o", directory / "tests", package, cwd=module)

    return _installed(name, pins, install) / "tests"


def node_modules(name: str, *npm_options: str) -> Path:
    pins = [CLIENTS / "node/package.json", CLIENTS / "node/package-lock.json"]

    def install(directory: Path) -> None:
        for pin in pins:
            shutil.copy(pin, directory)
        run(toolchain("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", *npm_options, cwd=directory)

    return _installed(name, pins, install) / "node_modules"


def kcat() -> list[str]:
    """The command that runs kcat: the system's, or else the distribution's package, unpacked without root."""
    if found := shutil.which("kcat"):
        return [found]
    if not shutil.which("apt-get"):
        raise SetupError("kcat is not on the PATH\n  help: install it with your system's package manager")

    def install(directory: Path) -> None:
        (directory / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={directory}/lists", "-o", f"Dir::Cache={directory}"]
        run(*apt, "update")
        run(*apt, "download", "kcat", "librdkafka1", "libyajl2", "libsasl2-2", cwd=directory)
        for package in directory.glob("*.deb"):
            run("dpkg-deb", "--extract", package, directory)
        shutil.rmtree(directory / "lists")

    directory = _installed("kcat", [], install)
    libraries = next(directory.glob("usr/lib/*/librdkafka.so.1")).parent
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(directory / "usr/bin/kcat")]


def _built(target: str, *cargo_arguments: str) -> Path:
    """Builds a program of the workspace, with Cargo's progress on stderr."""
    command = [toolchain("cargo"), *cargo_arguments, "--message-format=json-render-diagnostics"]
    done = subprocess.run(command, cwd=COMPAT.parent, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SetupError(f"{target} does not build")
    programs = (message for message in map(json.loads, done.stdout.splitlines()) if message.get("executable"))
    return Path(next(program["executable"] for program in programs if program["target"]["name"] == target))


def anabranch() -> Path:
    return _built("anabranch", "build")


def rust_tests(target: str) -> Path:
    return _built(target, "test", "--workspace", "--no-run", "--test", target)


def rust_example(name: str) -> Path:
    return _built(name, "build", "--workspace", "--example", name)
