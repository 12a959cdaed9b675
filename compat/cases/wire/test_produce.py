"""Produce: what is stored, and the code for each batch that is refused."""

import struct
import zlib

import pytest

from harness import schemas
from harness.batches import (
    APPEND_TIME,
    CODECS,
    CONTROL,
    XERIAL_HEADER,
    Record,
    batch,
    compress,
    now_ms,
    read_batches,
)
from harness.errors import Error
from harness.waiting import eventually
from harness.wire import MAX_TIMESTAMP, Topic, only, produce_fields

HOUR_MS = 3_600_000


def assert_refused(wire, topic, records, error, **options):
    answer = wire.produce(topic, records, **options)
    assert (Error(answer.error_code), answer.base_offset) == (error, -1)
    assert wire.offset(topic) == 0
    return answer


@pytest.mark.parametrize("version", schemas.versions("Produce"))
def test_every_version(wire, topic, version):
    wire.append(topic, b"a", b"b")
    answer = wire.call("Produce", version, **produce_fields(topic, {0: batch(b"c")}))
    response = only(answer.responses)
    assert response.topic_id == topic.id if version >= 13 else response.name == topic.name
    partition = only(response.partition_responses)
    assert (partition.error_code, partition.base_offset, partition.log_append_time_ms) == (Error.NONE, 2, -1)
    assert partition.log_start_offset == (0 if version >= 5 else -1)
    assert wire.values(topic) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("codec", CODECS)
def test_records_come_back_as_written(wire, topic, codec):
    now = now_ms()
    records = [
        Record(b"value", b"key", now, ((b"same", b"1"), (b"same", b"2"), (b"null", None), (b"", b"")), 0),
        Record(None, None, now - 5, (), 1),
        Record(b"", b"", now + 5, (), 2),
        Record(bytes(range(256)) * 1000, b"\xff\x00", now, (), 3),
    ]
    wire.append(topic, *records, codec=codec)
    stored = only(wire.batches(topic))
    assert (stored.records, stored.codec, stored.max_timestamp) == (records, codec, now + 5)
    assert stored.leader_epoch == wire.leader_epoch(topic)


def test_snappy_in_several_frames(wire, topic):
    plain = only(read_batches(batch(b"a" * 100, b"b" * 100))).payload
    blocks = [compress("snappy", part) for part in (plain[:50], plain[50:])]
    payload = XERIAL_HEADER + b"".join(struct.pack(">i", len(block)) + block for block in blocks)
    wire.append(topic, b"", b"", codec="snappy", payload=payload)
    assert wire.values(topic) == [b"a" * 100, b"b" * 100]


@pytest.mark.parametrize(
    ("sent", "setting"), [*(("none", codec) for codec in CODECS[1:]), ("gzip", "zstd"), ("lz4", "uncompressed")]
)
def test_a_topic_may_choose_its_codec(wire, sent, setting):
    topic = wire.create(configs={"compression.type": setting})
    wire.append(topic, b"a" * 100, b"b", codec=sent)
    assert only(wire.batches(topic)).codec == setting.replace("uncompressed", "none")
    assert wire.values(topic) == [b"a" * 100, b"b"]


def old_message(magic):
    body = struct.pack(">bb", magic, 0) + struct.pack(">q", now_ms()) * magic + struct.pack(">ii", -1, 60) + b"v" * 60
    return struct.pack(">qiI", 0, len(body) + 4, zlib.crc32(body)) + body


def with_size(data, size):
    return data[:8] + struct.pack(">i", size) + data[12:]


WRONG_BATCHES = {
    "a flipped bit": (lambda: batch(b"value")[:-2] + b"X\x00", Error.CORRUPT_MESSAGE),
    "magic 0": (lambda: old_message(0), Error.INVALID_RECORD),
    "magic 1": (lambda: old_message(1), Error.INVALID_RECORD),
    "magic 3": (lambda: batch(b"a", magic=3), Error.CORRUPT_MESSAGE),
    "no bytes": (lambda: b"", Error.INVALID_RECORD),
    "half a header": (lambda: batch(b"a")[:30], Error.INVALID_RECORD),
    "cut short": (lambda: batch(b"value")[:-1], Error.INVALID_RECORD),
    "a negative size": (lambda: with_size(batch(b"a"), -1), Error.CORRUPT_MESSAGE),
    "a size below the header's": (lambda: with_size(batch(b"a"), 5), Error.CORRUPT_MESSAGE),
    "two batches": (lambda: batch(b"a") + batch(b"b"), Error.INVALID_RECORD),
    "no records": (batch, Error.INVALID_RECORD),
    "a base offset": (lambda: batch(b"a", base_offset=5), Error.INVALID_RECORD),
    "a negative count": (lambda: batch(b"a", count=-1), Error.INVALID_RECORD),
    "a count against the last delta": (lambda: batch(b"a", b"b", last_offset_delta=5), Error.INVALID_RECORD),
    "a negative last delta": (lambda: batch(b"a", last_offset_delta=-1), Error.INVALID_RECORD),
    "a control batch": (lambda: batch(Record(b"\0" * 6, b"\0" * 4), flags=CONTROL), Error.INVALID_RECORD),
    "a producer without a sequence": (lambda: batch(b"a", producer=(1, 0, -1)), Error.INVALID_RECORD),
    "a record beyond its batch": (lambda: batch(b"a", payload=b"\x7e\x00\x00\x00\x01\x01\x00"), Error.INVALID_RECORD),
    "a value beyond its record": (lambda: batch(b"a", payload=b"\x0c\x00\x00\x00\x01\x7e\x00"), Error.INVALID_RECORD),
    "a negative header count": (lambda: batch(b"a", payload=b"\x0c\x00\x00\x00\x01\x01\x01"), Error.INVALID_RECORD),
    "a null header key": (lambda: batch(Record(b"a", headers=((None, b"v"),))), Error.INVALID_RECORD),
}


@pytest.mark.parametrize("name", WRONG_BATCHES)
def test_a_wrong_batch(wire, topic, name):
    build, error = WRONG_BATCHES[name]
    assert_refused(wire, topic, build(), error)


@pytest.mark.anabranch_only  # Kafka never answers.
def test_null_records(wire, topic):
    assert_refused(wire, topic, None, Error.INVALID_RECORD)


WRONG_CONTENTS = {
    "fewer records than counted": {"count": 3, "last_offset_delta": 2},
    "more records than counted": {"count": 1, "last_offset_delta": 0},
    "a huge count": {"count": 2**31 - 1, "last_offset_delta": 2**31 - 2},
    "bytes after the last record": {"trailer": b"\x00\x00\x00"},
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("name", WRONG_CONTENTS)
def test_a_batch_that_contradicts_its_header(wire, topic, name, codec):
    assert_refused(wire, topic, batch(b"a", b"b", codec=codec, **WRONG_CONTENTS[name]), Error.INVALID_RECORD)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_offset_deltas_out_of_order(wire, topic, codec):
    for deltas in [(0, 0, 2), (0, 2, 1), (1, 2, 3)]:
        records = batch(*(Record(b"v", offset=delta) for delta in deltas), codec=codec)
        assert_refused(wire, topic, records, Error.INVALID_RECORD)


@pytest.mark.parametrize("codec", [*CODECS[1:], "unknown"])
def test_a_payload_that_does_not_decompress(wire, topic, codec):
    options = {"flags": 7} if codec == "unknown" else {"codec": codec}
    answer = wire.produce(topic, batch(b"a", payload=b"this is not compressed", **options))
    # Kafka's code is whatever its codec's exception maps to, mostly UNKNOWN_SERVER_ERROR.
    assert answer.error_code in (Error.UNKNOWN_SERVER_ERROR, Error.CORRUPT_MESSAGE, Error.INVALID_RECORD)
    assert wire.offset(topic) == 0


def test_zstd_needs_version_7(wire, topic):
    assert_refused(wire, topic, batch(b"a", codec="zstd"), Error.UNSUPPORTED_COMPRESSION_TYPE, version=6)
    assert wire.produce(topic, batch(b"a", codec="zstd"), version=7).error_code == Error.NONE


def test_the_size_limit_is_exact_and_counts_compressed_bytes(wire):
    topic = wire.create(configs={"max.message.bytes": str(len(batch(b"x" * 1000)))})
    assert_refused(wire, topic, batch(b"x" * 1001), Error.MESSAGE_TOO_LARGE)
    assert wire.append(topic, b"x" * 1000) == 0
    assert wire.append(topic, b"x" * 100_000, codec="gzip") == 1


def test_the_size_limit_holds_after_recompression(wire):
    topic = wire.create(configs={"max.message.bytes": "1000", "compression.type": "uncompressed"})
    assert_refused(wire, topic, batch(b"x" * 10_000, codec="gzip"), Error.MESSAGE_TOO_LARGE)


def test_the_limit_on_decompressed_size(wire):
    topic = wire.create(configs={"max.decompressed.message.bytes": "10000"})
    assert_refused(wire, topic, batch(b"x" * 20_000, codec="gzip"), Error.INVALID_RECORD)
    assert wire.append(topic, b"x" * 9000, codec="gzip") == 0


def test_the_default_size_limit(wire, topic):
    overhead = len(batch(b"x" * 1_048_500)) - 1_048_500
    assert_refused(wire, topic, batch(b"x" * (1_048_589 - overhead)), Error.MESSAGE_TOO_LARGE)
    assert wire.append(topic, b"x" * (1_048_588 - overhead)) == 0


def test_a_batch_larger_than_a_segment(wire):
    topic = wire.create(configs={"max.message.bytes": "4000000", "segment.bytes": "1048576"})
    assert_refused(wire, topic, batch(b"x" * 2_000_000), Error.RECORD_LIST_TOO_LARGE)


@pytest.mark.parametrize("codec", ["none", "lz4"])
@pytest.mark.parametrize(
    ("configs", "shift_ms"),
    [({}, 2 * HOUR_MS), ({"message.timestamp.before.max.ms": str(HOUR_MS)}, -2 * HOUR_MS)],
    ids=["future", "past"],
)
def test_a_timestamp_out_of_range(wire, configs, shift_ms, codec):
    topic = wire.create(configs=configs)
    records = batch(b"fine", Record(b"not", timestamp=now_ms() + shift_ms), b"fine", codec=codec)
    answer = assert_refused(wire, topic, records, Error.INVALID_TIMESTAMP)
    assert [error.batch_index for error in answer.record_errors] == [1]
    assert wire.append(topic, Record(b"near", timestamp=now_ms() + shift_ms // 4)) == 0


def test_a_record_may_have_no_timestamp(wire):
    topic = wire.create(configs={"message.timestamp.before.max.ms": "1000"})
    wire.append(topic, Record(b"timeless", timestamp=-1))
    assert only(wire.records(topic)).timestamp == -1


def test_a_producer_cannot_claim_append_time(wire, topic):
    records = [Record(b"a", timestamp=now_ms() - 50, offset=0), Record(b"b", timestamp=now_ms() - 90, offset=1)]
    wire.append(topic, *records, flags=APPEND_TIME)
    stored = only(wire.batches(topic))
    assert (stored.attributes, stored.records) == (0, records)


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("claimed", ["none", "low", "high"])
def test_a_wrong_largest_timestamp_is_corrected(wire, topic, claimed, codec):
    now = now_ms()
    wrong = {"none": -1, "low": now, "high": now + 999}[claimed]
    wire.append(topic, Record(b"a", timestamp=now), Record(b"b", timestamp=now + 9), codec=codec, max_timestamp=wrong)
    assert only(wire.batches(topic)).max_timestamp == now + 9
    assert wire.list_offset(topic, MAX_TIMESTAMP).timestamp == now + 9


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_append_time_replaces_any_timestamp(wire, codec):
    topic = wire.create(configs={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    records = batch(Record(b"old", timestamp=5), Record(b"new", timestamp=before + 9 * HOUR_MS), codec=codec)
    stamp = wire.produce(topic, records).log_append_time_ms
    assert before <= stamp <= now_ms()
    assert [record.timestamp for record in wire.records(topic)] == [stamp, stamp]
    found = wire.list_offset(topic, before)
    assert (found.offset, found.timestamp) == (0, stamp)


@pytest.mark.parametrize("codec", ["none", "snappy"])
@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
def test_a_compacted_topic_needs_keys(wire, policy, codec):
    topic = wire.create(configs={"cleanup.policy": policy})
    records = batch(b"keyless", Record(b"v", b"key"), b"keyless", codec=codec)
    answer = assert_refused(wire, topic, records, Error.INVALID_RECORD)
    assert [error.batch_index for error in answer.record_errors] == [0, 2]
    assert wire.append(topic, Record(None, b"key"), Record(b"v", b"")) == 0


@pytest.mark.parametrize("acks", [-2, 2])
def test_wrong_acks(wire, topic, acks):
    assert_refused(wire, topic, batch(b"a"), Error.INVALID_REQUIRED_ACKS, acks=acks)


def test_acks_0_and_1(wire, topic):
    wire.send("Produce", **produce_fields(topic, {0: batch(b"unanswered")}, acks=0))
    assert wire.produce(topic, batch(b"answered"), acks=1).base_offset == 1
    eventually("both are readable", lambda: wire.values(topic) == [b"unanswered", b"answered"])


def test_a_failure_with_acks_0_closes_the_connection(wire, topic):
    wire.send("Produce", **produce_fields(topic, {9: batch(b"a")}, acks=0))
    assert wire.is_closed_without_answer()


def test_min_insync_replicas_is_capped_by_the_replica_count(wire):
    topic = wire.create(configs={"min.insync.replicas": "5"})
    assert wire.append(topic, b"a") == 0


def test_unknown_topics_and_partitions(wire, topic):
    missing = Topic.missing()
    assert wire.produce(missing, batch(b"a"), version=12).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.produce(missing, batch(b"a"), version=13).error_code == Error.UNKNOWN_TOPIC_ID
    assert wire.metadata(missing.name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    for partition in (-1, 1):
        assert_refused(wire, topic, batch(b"a"), Error.UNKNOWN_TOPIC_OR_PARTITION, partition=partition)


def test_the_offsets_topic_is_not_writable(wire, group, topic):
    assert group.commit(topic, 1) == Error.NONE
    offsets = Topic("__consumer_offsets", wire.metadata("__consumer_offsets").topic_id)
    assert wire.produce(offsets, batch(Record(b"v", b"k"))).error_code == Error.INVALID_TOPIC_EXCEPTION


def test_each_partition_succeeds_or_fails_alone(wire):
    topic = wire.create(3)
    data = {0: batch(b"a"), 1: WRONG_BATCHES["a flipped bit"][0](), 2: batch(b"c"), 3: batch(b"d")}
    answer = only(wire.call("Produce", **produce_fields(topic, data)).responses)
    errors = {partition.index: partition.error_code for partition in answer.partition_responses}
    assert errors == {0: Error.NONE, 1: Error.CORRUPT_MESSAGE, 2: Error.NONE, 3: Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert [wire.values(topic, partition) for partition in range(3)] == [[b"a"], [], [b"c"]]


def test_a_request_with_no_topics(wire):
    assert wire.call("Produce", acks=-1, topic_data=[]).responses == []


def test_one_request_over_many_partitions(wire):
    topic = wire.create(100)
    answer = wire.call("Produce", **produce_fields(topic, {n: batch(b"%d" % n) for n in range(100)}))
    results = {(p.index, p.error_code, p.base_offset) for p in only(answer.responses).partition_responses}
    assert results == {(n, Error.NONE, 0) for n in range(100)}
    assert [wire.values(topic, n) for n in range(100)] == [[b"%d" % n] for n in range(100)]
