"""The command line of `compat/run --faults`."""

import argparse
import resource
import secrets
import shutil
import signal
import sys
import time
from pathlib import Path

from faults import checker, scenario, shadow, shadow_checker
from faults.figures import figures
from faults.history import History
from faults.kinds import KINDS
from faults.scenario import Plan
from harness.__main__ import setting
from harness.installs import SetupError

# What runs each, and what judges its history.
SCENARIOS = {"cluster": (scenario.run, checker.check), "shadow": (shadow.run, shadow_checker.check)}


def kinds(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name.removeprefix("no-") not in KINDS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(KINDS)}")
    chosen = [name for name in names if name in KINDS] or KINDS
    if not (left := [name for name in chosen if f"no-{name}" not in names]):
        raise argparse.ArgumentTypeError("no kind is left")
    return left


def positive(text: str) -> int:
    if int(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return int(text)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="compat/run --faults",
        description="Runs a cluster under faults and real clients, and checks what they saw.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--binary", type=Path, help="Anabranch's program (COMPAT_BINARY); else built")
    add("--scenario", choices=SCENARIOS, default="cluster", help="one cluster, or two and a shadow link (cluster)")
    add("--seed", type=int, default=secrets.randbelow(1_000_000), help="fixes the faults and the load; else drawn")
    add("--seconds", type=positive, default=60, help="for how long faults are begun (60)")
    add("--rate", type=positive, default=Plan.rate, help="records a second, from all producers (%(default)s)")
    add("--record-bytes", type=positive, default=Plan.record_bytes, help="the size of a value (%(default)s)")
    add("--kinds", type=kinds, default=Plan.kinds, help=f"such as kill,pause or no-wipe; of {', '.join(KINDS)}")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting of the nodes")
    add("--keep", action="store_true", help="keep the history, the logs and the data of a run that passes too")
    add("--check", type=Path, metavar="FILE", help="judge a history that was kept, and run nothing")
    return parser


def judge(history: History, anomalies: checker.Anomalies) -> bool:
    print(f"\n{figures(history)}\n\n{anomalies if anomalies.counts else 'No anomalies'}")
    return not anomalies.counts


def main() -> int:
    options = parser().parse_args()
    run, check = SCENARIOS[options.scenario]
    if options.check:
        if not options.check.is_file():
            raise SetupError(f"{options.check} is not a file")
        history = History(options.check)
        return 0 if judge(history, check(history)) else 1
    if sys.platform != "linux":
        raise SetupError("the fault harness needs Linux")
    plan = Plan(
        options.binary,
        options.seed,
        options.seconds,
        options.rate,
        options.record_bytes,
        options.kinds,
        dict(options.set),
    )
    directory, start = scenario.new_directory(plan), time.monotonic()
    print(f"seed {plan.seed}, in {directory}", file=sys.stderr)
    history = run(plan, directory)
    passed = judge(history, check(history))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds, cpu_s = time.monotonic() - start, sum(usage.ru_utime + usage.ru_stime for usage in usages)
    print(f"Seed {plan.seed} {'passed' if passed else 'FAILED'} in {seconds:.0f} s, on {cpu_s / seconds:.0%} of a core")
    if passed and not options.keep:
        shutil.rmtree(directory)
    else:
        print(f"The history, the logs and the data are in {directory}")
    return 0 if passed else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
