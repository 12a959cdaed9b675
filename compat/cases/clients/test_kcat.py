"""kcat, with the older librdkafka that distributions ship."""

import json

from harness.batches import Record, now_ms
from harness.programs import output_of, run_program
from harness.wire import only, unique


def test_metadata(kcat, wire):
    topic = wire.create(2)
    listing = json.loads(output_of([*kcat, "-L", "-J", "-t", topic.name]))
    assert wire.address in [broker["name"] for broker in listing["brokers"]]
    assert sorted(partition["partition"] for partition in only(listing["topics"])["partitions"]) == [0, 1]


def test_keys_headers_and_tombstones(kcat, topic):
    output_of([*kcat, "-P", "-t", topic.name, "-K:", "-Z", "-H", "h=1", "-X", "enable.idempotence=true"], "a:1\nb:\n")
    read = output_of([*kcat, "-C", "-t", topic.name, "-e", "-Z", "-f", r"%o %k %s %h\n"])
    assert read == "0 a 1 h=1\n1 b NULL h=1\n"


def test_offsets_from_the_end_and_by_time(kcat, wire, topic):
    start = now_ms() - 1000
    wire.append(topic, *(Record(b"%d" % n, timestamp=start + n) for n in range(5)), codec="zstd")
    assert output_of([*kcat, "-C", "-t", topic.name, "-e", "-o", "-2"]).split() == ["3", "4"]
    assert output_of([*kcat, "-C", "-t", topic.name, "-e", "-o", f"s@{start + 2}"]).split() == ["2", "3", "4"]
    assert output_of([*kcat, "-Q", "-t", f"{topic.name}:0:{start + 1}"]).split()[-1] == "1"


def test_a_group_resumes(kcat, wire, topic, group):
    for value in ("first", "second"):
        wire.append(topic, value.encode())
        read = output_of([*kcat, "-G", group.id, "-e", "-X", "auto.offset.reset=earliest", topic.name])
        assert read.split() == [value]


def test_a_missing_topic(kcat):
    done = run_program([*kcat, "-C", "-e", "-t", unique("missing")])
    assert (done.returncode, "Unknown topic or partition" in done.stderr) == (1, True)
