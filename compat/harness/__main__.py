"""The command line of compat/run."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from harness import installs, lint
from harness.brokers import BRISK_SETTINGS, Anabranch, Kafka, Product, cluster
from harness.installs import COMPAT, SetupError
from harness.security import secured_broker

# Cases mostly wait, so there are more workers than a small machine has cores.
WORKERS = 4


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="compat/run",
        description="Runs outside clients and raw frames against Anabranch or Apache Kafka.",
        epilog="Other arguments go to pytest, with paths relative to compat/: compat/run cases/wire -k fetch -x",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--kafka", action="store_true", help="use Apache Kafka, which proves the expectations")
    add("--binary", default=os.environ.get("COMPAT_BINARY"), help="Anabranch's program (COMPAT_BINARY); else built")
    add("--address", metavar="HOST:PORT", help="share this broker, started by --serve --brisk, and start none")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting of the broker")
    add("--jvm-options", type=shlex.split, default=installs.JVM_OPTIONS, metavar="'...'", help="for Kafka's broker")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--quick", action="store_true", help="leave out the slow cases")
    mode("--faults", action="store_true", help="run a cluster under faults; `--faults --help` says more")
    mode("--lint", action="store_true", help="run the linters on compat/")
    mode("--classpath", action="store_true", help="print the classpath of Kafka's broker, client and tools")
    mode("--serve", action="store_true", help="start a broker, print its address and wait for SIGTERM or Ctrl-C")
    add("--brisk", action="store_true", help="with --serve: take the short waits that the cases need")
    add("--nodes", type=int, default=1, help="the size of the cluster that is served, or that the cases run on")
    add("--secured", action="store_true", help="with --serve: one node with SASL, TLS, ACLs and the short waits")
    return parser


def choose_product(options: argparse.Namespace) -> Product:
    return Kafka(options.jvm_options) if options.kafka else anabranch(options)


def anabranch(options: argparse.Namespace) -> Anabranch:
    binary = Path(options.binary).resolve() if options.binary else installs.anabranch()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise SetupError(f"{binary} is not a program\n  help: without --binary, Anabranch is built for you")
    return Anabranch(binary)


def serve(options: argparse.Namespace, directory: Path) -> int:
    settings = (BRISK_SETTINGS if options.brisk else {}) | dict(options.set)
    product = choose_product(options)
    with ExitStack() as running:
        if options.secured:
            brokers = [running.enter_context(secured_broker(product, directory, settings))]
        else:
            brokers = running.enter_context(cluster(product, directory, settings, nodes=options.nodes))
        print(f"data and output are in {directory}", file=sys.stderr)
        print(",".join(broker.address for broker in brokers), flush=True)
        while all(broker.is_running() for broker in brokers):
            time.sleep(0.5)
        ended = next(broker for broker in brokers if not broker.is_running())
        raise SetupError(f"the broker ended:\n{ended.output()[-4000:]}")


def run_cases(options: argparse.Namespace, pytest_arguments: list[str], directory: Path) -> int:
    product = choose_product(options)
    command = [str(installs.python_programs("python", "requirements.txt") / "python"), "-m", "pytest"]
    command += [f"--numprocesses={WORKERS}", "--maxschedchunk=1", f"--basetemp={directory / 'cases'}"]
    command += [f"--binary={product.binary}"] if isinstance(product, Anabranch) else []
    command += [f"--nodes={options.nodes}", *(["--quick"] if options.quick else [])]
    installs.kafka_jars()  # The raw cases read their schemas from the client's jar.
    with ExitStack() as running:
        brokers = []
        if options.address is None:
            settings = BRISK_SETTINGS | dict(options.set)
            brokers = running.enter_context(cluster(product, directory, settings, nodes=options.nodes))
        address = options.address.partition(",")[0] if options.address else brokers[0].address
        pytest = subprocess.Popen([*command, f"--address={address}", *pytest_arguments], cwd=COMPAT)
        running.callback(pytest.wait)
        running.callback(pytest.send_signal, signal.SIGINT)  # On this signal pytest stops the brokers it started.
        status = pytest.wait()
        for broker in brokers:
            if not broker.is_running() or "panicked at" in broker.output():
                raise SetupError(f"the shared broker ended or panicked:\n{broker.output()[-8000:]}")
        return status


def run_faults(arguments: list[str]) -> NoReturn:
    """Hands over to the package `faults`, which has options of its own and needs the installed Python packages."""
    shared = argparse.ArgumentParser(prog="compat/run --faults", add_help=False, allow_abbrev=False)
    shared.add_argument("--faults", action="store_true")
    shared.add_argument("--binary", default=os.environ.get("COMPAT_BINARY"))
    options, rest = shared.parse_known_args(arguments)
    if not {"-h", "--help", "--check"} & set(rest):
        if options.binary is None:
            installs.rust_example("fault_client")
        rest.append(f"--binary={anabranch(options).binary}")
    python = str(installs.python_programs("python", "requirements.txt") / "python")
    os.execv(python, [python, "-P", "-m", "faults", *rest])


def main() -> int:
    if "--faults" in sys.argv:
        run_faults(sys.argv[1:])
    options, pytest_arguments = parser().parse_known_args()
    if pytest_arguments and (options.lint or options.classpath or options.serve):
        parser().error(f"unknown arguments: {shlex.join(pytest_arguments)}")
    if options.secured and options.nodes != 1:
        parser().error("--secured starts one node")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.lint:
            return lint.run_all()
        if options.classpath:
            print(installs.kafka_classpath())
            return 0
        with tempfile.TemporaryDirectory(prefix="anabranch-compat-") as directory:
            if options.serve:
                return serve(options, Path(directory))
            return run_cases(options, pytest_arguments, Path(directory))
    except KeyboardInterrupt:
        return 0 if options.serve else 130


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")
