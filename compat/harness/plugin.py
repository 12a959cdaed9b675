"""The pytest plugin: options, the fixtures that hand out brokers, and the rules of not-passing.toml."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from harness import installs, not_passing
from harness.brokers import BRISK_SETTINGS, Anabranch, Broker, Kafka, Product, cluster
from harness.confluent import Confluent
from harness.groups import Group
from harness.routing import wire_to
from harness.waiting import WAIT_S_MAX
from harness.wire import Topic, Wire


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--address", help="the shared broker")
    parser.addoption("--binary", help="Anabranch's program; without it, the brokers are Apache Kafka")
    parser.addoption("--nodes", type=int, default=1, help="the size of its cluster, and of those that cases start")
    parser.addoption("--quick", action="store_true", help="leave out the slow cases")


def _product(config: pytest.Config) -> Product:
    binary = config.getoption("--binary")
    return Anabranch(Path(binary)) if binary else Kafka()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    product = _product(config).name
    listed = not_passing.reasons(product)
    names = {item.nodeid.removeprefix("cases/"): item for item in items}
    # A run that names single cases does not collect the rest of their file.
    whole_files = set() if any("::" in arg for arg in config.args) else {name.partition("::")[0] for name in names}
    for name, reason in listed.items():
        file = name.partition("::")[0]
        if name in names:
            names[name].add_marker(pytest.mark.xfail(reason=reason, strict=True))
        elif not name.startswith(not_passing.FRANZ_GO) and (
            file in whole_files or not (installs.COMPAT / "cases" / file).exists()
        ):
            items.append(_unknown_name(items[0], name))

    left_out = ["anabranch_only"] if product == "kafka" else []
    left_out += ["slow"] if config.getoption("--quick") else []
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]
    # The long cases start first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def _unknown_name(neighbour: pytest.Item, name: str) -> pytest.Item:
    """A failing case, since an error raised in a worker's collection is shown as a crash."""

    def fail() -> None:
        pytest.fail(f"{not_passing.FILE.name} lists {name}, which is no case", pytrace=False)

    return pytest.Function.from_parent(neighbour.parent, name=f"listed[{name}]", callobj=fail)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Counts the tests of outside suites, which a case records as properties named `suite/test`."""
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    results = sorted(pair for r in reports if getattr(r, "when", None) == "call" for pair in r.user_properties)
    for suite in sorted({name.partition("/")[0] for name, _ in results}):
        outcomes = {name: outcome for name, outcome in results if name.startswith(f"{suite}/")}
        terminalreporter.section(f"{suite}'s own tests")
        for name, outcome in outcomes.items():
            if outcome != "pass":
                terminalreporter.line(f"{outcome} {name}")
        counts = Counter(outcomes.values())
        terminalreporter.line(f"pass {counts['pass']}, skip {counts['skip']}, fail {counts['fail']}")


@pytest.fixture(scope="session")
def product(pytestconfig: pytest.Config) -> Product:
    return _product(pytestconfig)


@pytest.fixture(scope="session")
def address(pytestconfig: pytest.Config) -> str:
    """The broker that most cases share. They use names of their own there, and change none of its settings."""
    return str(pytestconfig.getoption("--address"))


@pytest.fixture(scope="session")
def nodes(pytestconfig: pytest.Config) -> int:
    return int(pytestconfig.getoption("--nodes"))


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(address: str, nodes: int, request: pytest.FixtureRequest, cleanup: ExitStack) -> Callable[..., Wire]:
    """`connect()` reaches the shared broker, and `connect(broker)` another."""
    # Raw cases name several partitions in one request. Clients split their requests themselves.
    gathers = request.path.parent.name == "wire"

    def connect(broker: Broker | None = None) -> Wire:
        where = (broker.address, len(broker.peers)) if broker else (address, nodes)
        return cleanup.enter_context(closing(wire_to(*where, gathers=gathers)))

    return connect


@pytest.fixture
def wire(connect: Callable[[], Wire]) -> Wire:
    return connect()


@pytest.fixture
def topic(wire: Wire) -> Topic:
    return wire.create()


@pytest.fixture
def group(wire: Wire) -> Group:
    return Group(wire)


@pytest.fixture
def confluent(address: str, cleanup: ExitStack) -> Iterator[Confluent]:
    clients = Confluent(address, cleanup)
    yield clients
    assert clients.errors == []


@pytest.fixture(scope="session")
def kcat(address: str) -> list[str]:
    # An empty settings file, in place of the user's own. Without -m it waits only 5 s for metadata.
    return [*installs.kcat(), "-F", os.devnull, "-m", f"{WAIT_S_MAX:.0f}", "-b", address]


@pytest.fixture
def start_cluster(
    product: Product, tmp_path_factory: pytest.TempPathFactory, cleanup: ExitStack
) -> Callable[..., list[Broker]]:
    """Starts brokers for this case alone. Takes settings, then the keywords of `brokers.cluster`."""

    def check_output(broker: Broker) -> None:
        print(broker.output()[-4000:])  # Shown if the case fails.
        assert "panicked at" not in broker.output()

    def start(settings: Mapping[str, str] | None = None, **options: Any) -> list[Broker]:
        directory = tmp_path_factory.mktemp("cluster")
        brokers = cleanup.enter_context(cluster(product, directory, BRISK_SETTINGS | dict(settings or {}), **options))
        for broker in brokers:
            cleanup.callback(check_output, broker)
        return brokers

    return start


@pytest.fixture
def start_broker(
    start_cluster: Callable[..., list[Broker]], nodes: int, request: pytest.FixtureRequest
) -> Callable[..., Broker]:
    """The first of a cluster as large as the shared one, or a lone broker if the case is marked `one_node`."""
    size = 1 if request.node.get_closest_marker("one_node") else nodes
    return lambda *settings, **options: start_cluster(*settings, nodes=size, **options)[0]
