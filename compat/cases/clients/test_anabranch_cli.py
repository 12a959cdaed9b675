"""Anabranch's own command line, which must work against any Kafka."""

import json
from collections.abc import Callable
from typing import Any

import pytest

from harness import installs
from harness.batches import Record, now_ms
from harness.programs import output_of, run_program
from harness.wire import only, unique


@pytest.fixture(scope="session")
def program(pytestconfig: pytest.Config) -> str:
    return str(pytestconfig.getoption("--binary") or installs.anabranch())


@pytest.fixture
def cli(program, address, tmp_path) -> Callable[..., str]:
    # None of the user's own profiles or variables.
    alone = {"XDG_CONFIG_HOME": str(tmp_path), "ANABRANCH_PROFILE": "", "ANABRANCH_SASL_PASSWORD": ""}
    return lambda line, stdin="": output_of([program, *line.split(), "--brokers", address], stdin, alone)


def report(cli: Callable[..., str], line: str) -> Any:
    return json.loads(cli(f"{line} --format json --no-confirm"))


def test_topics(cli, address):
    name = unique("cli")
    cli(f"topic create {name} -p 2 -c retention.ms=7200000")
    cli(f"topic add-partitions {name} -n 1")
    cli(f"topic produce {name} -p 2", "a\nb\nc\n")
    assert only(report(cli, f"topic trim-prefix {name} -p 2 -o -1"))["new_start_offset"] == 2
    described = only(report(cli, f"topic describe {name}"))
    assert [(p["log_start_offset"], p["log_end_offset"]) for p in described["partitions"]] == [(0, 0), (0, 0), (2, 3)]
    assert {"key": "retention.ms", "value": "7200000", "source": "DYNAMIC_TOPIC_CONFIG"} in described["configs"]
    assert only(report(cli, f"topic alter-config {name} --delete retention.ms"))["status"] == "OK"
    assert address in [f"{broker['host']}:{broker['port']}" for broker in report(cli, "cluster info")["brokers"]]
    cli(f"topic delete {name} --no-confirm")
    assert report(cli, f"topic list {name}") == []


def test_records_agree_with_kcat(cli, kcat, topic):
    cli(rf"topic produce {topic.name} -f %k:%v\n -Z -H h=1 -z lz4", "a:1\r\nb:")
    read = output_of([*kcat, "-C", "-t", topic.name, "-e", "-Z", "-f", r"%k %s %h\n"])
    assert read == "a 1 h=1\nb NULL h=1\n"
    output_of([*kcat, "-P", "-t", topic.name, "-K:", "-H", "g=2"], "c:é\n")
    last = report(cli, f"topic consume {topic.name} -o -1:end")
    assert (last["offset"], last["key"], last["value"], last["headers"]) == (2, "c", "é", [{"key": "g", "value": "2"}])


def test_groups(cli, wire, topic, group):
    start = now_ms() - 1000
    wire.append(topic, *(Record(b"%d" % n, timestamp=start + n) for n in range(5)))
    assert cli(f"topic consume {topic.name} -g {group.id} -n 2").split() == ["0", "1"]
    assert only(report(cli, f"group describe {group.id}"))["total_lag"] == 3
    cli(f"group seek {group.id} --to {start + 3}")
    assert cli(f"topic consume {topic.name} -g {group.id} -o :end").split() == ["3", "4"]
    assert group.id in [row["group"] for row in report(cli, "group list --states empty")]
    assert only(report(cli, f"group offset-delete {group.id} -t {topic.name}"))["prior_offset"] == 5
    assert only(report(cli, f"group delete {group.id}"))["status"] == "OK"


def test_a_missing_topic(program, address, wire, topic, tmp_path):
    wire.append(topic, b"a")
    missing = unique("missing")
    command = [program, "topic", "consume", topic.name, missing, "-o", ":end", "-f", "json", "-b", address]
    done = run_program(command, environment={"XDG_CONFIG_HOME": str(tmp_path)})
    assert (done.returncode, json.loads(done.stdout)["value"]) == (0, "a")
    assert json.loads(done.stderr) == {"topic": missing, "error": "UNKNOWN_TOPIC"}


def test_bench(cli):
    assert [row["samples"] for row in report(cli, "bench latency -n 20")["latency"]] == [20, 20]
