"""The manual's commands for Kafka's tools, as they are written. `cargo test` runs its other commands."""

import re
import shlex
from contextlib import closing

import pytest

from harness import installs
from harness.acls import acl, described
from harness.brokers import HOST, Broker
from harness.errors import Error
from harness.groups import Group
from harness.programs import output_of
from harness.transactions import Transactor, committed_values
from harness.waiting import eventually
from harness.wire import BROKER, GROUP, TOPIC, Wire, only

pytestmark = [pytest.mark.anabranch_only, pytest.mark.one_node]

DOCS = installs.COMPAT.parent / "docs"
CLASSES = {
    "kafka-acls.sh": "AclCommand",
    "kafka-configs.sh": "ConfigCommand",
    "kafka-console-consumer.sh": "consumer.ConsoleConsumer",
    "kafka-transactions.sh": "TransactionsCommand",
}


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text())


def commands(page: str, start: str = "kafka-") -> list[list[str]]:
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(start)]


def run_page(page: str, address: str, *more: str) -> list[str]:
    """Runs each of its commands for Kafka's tools against `address`, and gives their outputs."""
    outputs = []
    for tool, *arguments in commands(page):
        arguments[arguments.index("--bootstrap-server") + 1] = address
        outputs.append(output_of([*installs.java(f"org.apache.kafka.tools.{CLASSES[tool]}"), *arguments, *more]))
    return outputs


def test_no_page_is_left_out():
    run = set(re.findall(r'run_page\("([^"]+)"', (installs.COMPAT / "cases/clients/test_manual.py").read_text()))
    pages = ["../README.md", *(path.name for path in DOCS.glob("*.md"))]
    assert {page for page in pages if re.search(r"(?m)^\s*kafka-", (DOCS / page).read_text())} == run


def test_a_user_and_her_rights(product, tmp_path, monkeypatch, cleanup):
    monkeypatch.chdir(tmp_path)
    [[_, *make_certificate]] = commands("security.md", "openssl ")
    output_of([installs.toolchain("openssl"), *make_certificate])
    (tmp_path / "admin.properties").write_text(blocks("security.md", "properties")[0])
    broker = Broker(product, tmp_path, 0, {"SECURED": "SASL_SSL"})
    secured = f"localhost:{broker.ports['SECURED']}"
    broker.settings = {
        "advertised.listeners": f"PLAINTEXT://{HOST}:{broker.ports['PLAINTEXT']},SECURED://{secured}",
        "ssl.keystore.location": "broker.key,broker.crt",
        "bootstrap.user": "admin:change-me",
        "super.users": "User:ANONYMOUS",
        "connections.max.login.ms": "120000",  # A loaded machine may keep a client from logging in for long.
    }
    cleanup.callback(broker.kill)
    broker.start()
    wire = cleanup.enter_context(closing(Wire(broker.address)))

    run_page("security.md", secured)
    alice = only(wire.call("DescribeUserScramCredentials", users=[{"name": "alice"}]).results)
    assert only(alice.credential_infos).mechanism == 2
    run_page("authorization.md", secured)
    rights = [acl("allow User:alice read topic orders"), acl("allow User:alice read group billing")]
    assert sorted(described(wire), key=lambda each: int(each["resource_type"])) == rights


def test_settings_and_quotas(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    wire.create(name="orders")
    run_page("configuration.md", broker.address)
    wire.await_config(TOPIC, "orders", "retention.ms", "3600000")
    wire.await_config(BROKER, "0", "log.retention.ms", "3600000")
    run_page("consumer-protocol.md", broker.address)
    wire.await_config(GROUP, "billing", "consumer.session.timeout.ms", "60000")
    run_page("quotas.md", broker.address)
    wire.await_config(BROKER, "0", "kafka_throughput_limit_node_out_bps", "200000000")
    quota = only(only(eventually("it is listed", lambda: wire.call("DescribeClientQuotas").entries)).values)
    assert (quota.key, quota.value) == ("producer_byte_rate", 10_000_000)


def test_the_offsets_topic_is_read(start_broker, connect):
    # With one partition, the commit comes before the records of the tool's own group.
    broker = start_broker({"offsets.topic.num.partitions": "1"})
    wire = connect(broker)
    topic, group = wire.create(), Group(wire)
    assert group.commit(topic, 5) == Error.NONE
    [output] = run_page("groups.md", broker.address, "--max-messages", "1")
    assert f'"group":"{group.id}"' in output
    assert '"offset":5' in output


def test_a_transaction_is_found_and_aborted(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic, stuck, earlier = wire.create(name="orders"), Transactor(wire, timeout_ms=600_000), [b"earlier"] * 550
    stuck.id = "payments-1"
    wire.append(topic, *earlier)
    stuck.started().write(topic, b"stuck")
    wire.append(topic, b"behind")
    listed, details, producers, _ = run_page("transactions.md", broker.address)
    assert re.search(r"payments-1\s.*Ongoing", listed)
    assert "orders-0" in details
    assert re.search(rf"(?m)^{stuck.producer_id}\s.*\s550\s*$", producers)
    assert committed_values(wire, topic) == [*earlier, b"behind"]
