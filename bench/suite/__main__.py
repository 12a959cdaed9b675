"""The command line of bench/run."""

import argparse
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.__main__ import setting
from harness.brokers import Anabranch, Product
from harness.installs import SetupError
from suite import brokers, builds, chart, clients, clusters, growth, lint, quotas, roles, shadow
from suite.results import Results
from suite.servers import KAFKA, serve


def names(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return list(dict.fromkeys(chosen))

    return parse


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return value

    return number


def add_options(parser: argparse.ArgumentParser, workloads: Sequence[str], contenders: Sequence[str]) -> None:
    add = parser.add_argument
    for option, known in (("--workloads", workloads), ("--only", contenders)):
        add(option, type=names(known), default=known, metavar="A,B", help=f"some of {', '.join(known)}")
    add("--rounds", type=positive(int), default=3, help="samples of each figure (%(default)s)")
    add("--seconds", type=positive(float), default=2.5, help="the length of a sample (%(default)s)")
    add("--binary", type=Path, help="Anabranch's program; else a release is built")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting of Anabranch")
    add("--dir", type=Path, help="a directory on the disk to measure; else the temporary one")
    add("--json", type=Path, metavar="FILE", help="also write every sample to this file")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measures Anabranch beside its peers, on Linux.")
    parser.add_argument("--lint", action="store_true", help="run the linters on bench/")
    suites = parser.add_subparsers(dest="suite")
    beside_kafka = suites.add_parser("brokers", help="beside Apache Kafka")
    add_options(beside_kafka, brokers.WORKLOADS, ["anabranch", "kafka"])
    beside_kafka.add_argument("--tls", action="store_true", help="send the load through TLS")
    of_three = suites.add_parser("clusters", help="beside Apache Kafka, with three nodes each")
    add_options(of_three, clusters.WORKLOADS, ["anabranch", "kafka"])
    warming = "how long Kafka first runs loads that are not counted (%(default)s)"
    for suite, seconds in ((beside_kafka, 60), (of_three, 120)):
        suite.add_argument("--warm-up", type=positive(float), default=seconds, metavar="SECONDS", help=warming)
    add_options(suites.add_parser("shadow", help="beside MirrorMaker 2"), shadow.WORKLOADS, shadow.CONTENDERS)
    add_options(suites.add_parser("clients", help="beside other clients"), clients.WORKLOADS, clients.CLIENTS)
    add_options(suites.add_parser("quotas", help="how closely limits hold"), quotas.WORKLOADS, ["anabranch"])
    add_options(suites.add_parser("roles", help="with and without ACLs and roles"), roles.WORKLOADS, roles.CONTENDERS)
    tenfold = suites.add_parser("growth", help="with ten times the partitions, groups, connections and batches")
    add_options(tenfold, growth.WORKLOADS, growth.CONTENDERS)
    tenfold.set_defaults(rounds=1)
    drawing = suites.add_parser("chart", help="print an SVG of the samples that --json wrote")
    drawing.add_argument("files", type=Path, nargs="+", metavar="FILE")
    return parser


def anabranch(options: argparse.Namespace) -> Product:
    return Anabranch(options.binary.resolve() if options.binary else builds.anabranch())


def compare(options: argparse.Namespace) -> Results:
    if options.suite == "clients":
        contest = clients.Comparison(options.only, options.rounds, options.seconds)
        with serve(anabranch(options), options.dir, dict(options.set)) as server:
            return contest.run(server, options.workloads)
    if options.suite == "quotas":
        with serve(anabranch(options), options.dir, dict(options.set)) as server:
            return quotas.run(server, options.workloads, options.rounds, options.seconds)
    if options.suite == "roles":
        costs = roles.Comparison(options.dir, dict(options.set), options.rounds, options.seconds, tls=False)
        return costs.run_on(anabranch(options), options.only, options.workloads)
    if options.suite == "shadow":
        copying = shadow.Comparison(options.dir, dict(options.set), options.rounds, options.seconds)
        return copying.run(anabranch(options), options.only, options.workloads)
    if options.suite == "growth":
        growing = growth.Comparison(options.dir, dict(options.set), options.rounds, options.seconds)
        return growing.run(anabranch(options), options.only, options.workloads)
    products = [KAFKA if name == KAFKA.name else anabranch(options) for name in options.only]
    if options.suite == "clusters":
        replicating = clusters.Comparison(options.dir, dict(options.set), options.rounds, options.seconds)
        return replicating.run(products, options.workloads, options.warm_up)
    comparison = brokers.Comparison(options.dir, dict(options.set), options.rounds, options.seconds, tls=options.tls)
    return comparison.run(products, options.workloads, options.warm_up)


def main() -> int:
    options = parser().parse_args()
    if options.lint == bool(options.suite):
        parser().error("give one of brokers, clusters, shadow, clients, quotas, roles, growth, chart and --lint")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # For the loads with thousands of connections.
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    try:
        if options.lint:
            return lint.run_all()
        if options.suite == "chart":
            print(chart.draw(options.files))
            return 0
        results = compare(options)
        print(results.table())
        if options.json:
            results.save(options.json)
    except (SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
