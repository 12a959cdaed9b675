"""Where a partition starts and ends: ListOffsets, OffsetForLeaderEpoch, DeleteRecords and retention."""

import pytest

from harness import schemas
from harness.batches import CODECS, Record, batch, now_ms, values_of
from harness.errors import Error
from harness.waiting import eventually
from harness.wire import (
    EARLIEST,
    EARLIEST_LOCAL,
    EARLIEST_PENDING_UPLOAD,
    LATEST,
    LATEST_TIERED,
    MAX_TIMESTAMP,
    READ_COMMITTED,
    SET,
    TOPIC,
    Topic,
    only,
)

T = now_ms() - 600_000


def stamped(*shifts_ms):
    return [Record(b"v", timestamp=T + shift) for shift in shifts_ms]


def look_up(wire, topic, time, **options):
    answer = wire.list_offset(topic, time, **options)
    assert answer.error_code == Error.NONE
    return answer.offset, answer.timestamp


@pytest.mark.parametrize("version", schemas.versions("ListOffsets"))
def test_every_version_of_list_offsets(wire, topic, version):
    wire.append(topic, *stamped(0, 10, 20))
    epoch = wire.leader_epoch(topic) if version >= 4 else -1
    for time, expected in {EARLIEST: (0, -1), LATEST: (3, -1), T + 5: (1, T + 10)}.items():
        answer = wire.list_offset(topic, time, version=version)
        assert (answer.error_code, answer.offset, answer.timestamp) == (Error.NONE, *expected)
        assert answer.leader_epoch == epoch


@pytest.mark.parametrize("codec", CODECS)
def test_lookups_inside_a_batch(wire, topic, codec):
    wire.append(topic, *stamped(0, 10, 90, 30, 90), codec=codec)
    assert look_up(wire, topic, 0) == (0, T)
    assert look_up(wire, topic, T + 10) == (1, T + 10)
    assert look_up(wire, topic, T + 30) == (2, T + 90), "the first offset at or after the time, not the nearest time"
    assert look_up(wire, topic, MAX_TIMESTAMP) == (2, T + 90)


def test_lookups_over_batches_out_of_order(wire, topic):
    for shift in (10, 50, 20, 70, 70, 60):
        wire.append(topic, *stamped(shift))
    assert [look_up(wire, topic, T + shift)[0] for shift in (10, 20, 51, 70, 71)] == [0, 1, 3, 3, -1]
    assert look_up(wire, topic, MAX_TIMESTAMP) == (3, T + 70)


def test_a_lookup_with_no_match(wire, topic):
    assert look_up(wire, topic, T) == look_up(wire, topic, MAX_TIMESTAMP) == (-1, -1)
    assert look_up(wire, topic, EARLIEST) == look_up(wire, topic, LATEST) == (0, -1)
    wire.append(topic, *stamped(0))
    answer = wire.list_offset(topic, T + 1)
    assert (answer.error_code, answer.offset, answer.timestamp, answer.leader_epoch) == (Error.NONE, -1, -1, -1)


@pytest.mark.parametrize(
    ("time", "since", "offset"),
    [(MAX_TIMESTAMP, 7, 2), (EARLIEST_LOCAL, 8, 1), (LATEST_TIERED, 9, -1), (EARLIEST_PENDING_UPLOAD, 11, -1)],
)
def test_special_times_need_their_version(wire, topic, time, since, offset):
    wire.append(topic, *stamped(0, 10, 20))
    wire.delete_records(topic, 1)
    assert look_up(wire, topic, time, version=since)[0] == offset
    assert wire.list_offset(topic, time, version=since - 1).error_code == Error.UNSUPPORTED_VERSION


def test_wrong_lookups(wire, topic):
    assert wire.list_offset(topic, -99).error_code == Error.UNSUPPORTED_VERSION
    assert wire.list_offset(Topic.missing(), LATEST).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    answer = wire.list_offset(topic, LATEST, partition=1)
    assert (answer.error_code, answer.offset) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)
    future = wire.leader_epoch(topic) + 1
    assert wire.list_offset(topic, LATEST, epoch=future).error_code == Error.UNKNOWN_LEADER_EPOCH


def test_a_partition_asked_for_twice(wire, topic):
    topics = [{"name": topic.name, "partitions": [{"timestamp": LATEST}, {"timestamp": EARLIEST}]}]
    answer = only(wire.call("ListOffsets", replica_id=-1, topics=topics).topics)
    assert {partition.error_code for partition in answer.partitions} == {Error.INVALID_REQUEST}


def test_read_committed_reaches_the_end_without_transactions(wire, topic):
    wire.append(topic, b"a", b"b")
    assert look_up(wire, topic, LATEST, isolation_level=READ_COMMITTED) == (2, -1)


def epoch_end(wire, topic, epoch, version=None, **fields):
    topics = [{"topic": topic.name, "partitions": [{"leader_epoch": epoch} | fields]}]
    answer = only(only(wire.call("OffsetForLeaderEpoch", version, replica_id=-1, topics=topics).topics).partitions)
    return answer.error_code, answer.leader_epoch, answer.end_offset


@pytest.mark.parametrize("version", schemas.versions("OffsetForLeaderEpoch"))
def test_every_version_of_offset_for_leader_epoch(wire, topic, version):
    epoch = wire.leader_epoch(topic)
    assert epoch_end(wire, topic, epoch, version) == (Error.NONE, epoch, 0)
    wire.append(topic, b"a", b"b")
    assert epoch_end(wire, topic, epoch, version, current_leader_epoch=epoch) == (Error.NONE, epoch, 2)


def test_epochs_with_no_end(wire, topic):
    wire.append(topic, b"a")
    epoch = wire.leader_epoch(topic)
    assert epoch_end(wire, topic, epoch + 1) == epoch_end(wire, topic, -1) == (Error.NONE, -1, -1)
    assert epoch_end(wire, topic, epoch, current_leader_epoch=epoch + 1) == (Error.UNKNOWN_LEADER_EPOCH, -1, -1)
    assert epoch_end(wire, topic, epoch, partition=1) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1, -1)
    assert epoch_end(wire, Topic.missing(), 0) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1, -1)


@pytest.mark.parametrize("version", schemas.versions("DeleteRecords"))
def test_every_version_of_delete_records(wire, topic, version):
    wire.append(topic, b"a")
    wire.append(topic, b"b", b"c")
    answer = wire.delete_records(topic, 2, version=version)
    assert (answer.error_code, answer.low_watermark, wire.offset(topic, EARLIEST)) == (Error.NONE, 2, 2)
    assert wire.fetch(topic, 1).error_code == Error.OFFSET_OUT_OF_RANGE
    assert values_of(wire.fetch(topic, 2).records) == [b"b", b"c"]
    assert wire.produce(topic, batch(b"d")).log_start_offset == 2


def test_the_start_never_moves_back(wire, topic):
    wire.append(topic, b"a", b"b", b"c")
    assert [wire.delete_records(topic, offset).low_watermark for offset in (0, 2, 1, LATEST, 0)] == [0, 2, 2, 3, 3]
    assert wire.append(topic, b"d") == 3


def test_a_lookup_skips_deleted_records(wire, topic):
    wire.append(topic, *stamped(0, 10, 20))
    wire.delete_records(topic, 2)
    assert look_up(wire, topic, T) == (2, T + 20)
    wire.delete_records(topic, 3)
    assert look_up(wire, topic, T) == (-1, -1)


def test_wrong_deletions(wire, topic):
    wire.append(topic, b"a")
    compacted = wire.create(configs={"cleanup.policy": "compact"})
    for answer, error in [
        (wire.delete_records(topic, 2), Error.OFFSET_OUT_OF_RANGE),
        (wire.delete_records(topic, -2), Error.OFFSET_OUT_OF_RANGE),
        (wire.delete_records(topic, 0, partition=1), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (wire.delete_records(Topic.missing(), 0), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (wire.delete_records(compacted, 0), Error.POLICY_VIOLATION),
    ]:
        assert (answer.error_code, answer.low_watermark) == (error, -1)
    assert wire.offset(topic, EARLIEST) == 0


def test_retention_by_time_takes_only_what_its_policy_allows(wire):
    short = {"retention.ms": "1000"}
    kept = [wire.create(), wire.create(configs=short | {"cleanup.policy": "compact"})]
    kept.append(wire.create(configs={"retention.ms": "-1"}))
    expiring = wire.create(configs=short)
    for topic in [*kept, expiring]:
        wire.append(topic, Record(b"old", b"key", T))
    eventually("the record expires", lambda: wire.offset(expiring, EARLIEST) == 1)
    assert wire.fetch(expiring, 0).error_code == Error.OFFSET_OUT_OF_RANGE
    assert wire.append(expiring, Record(b"next", timestamp=T)) == 1
    eventually("a second round of retention has run", lambda: wire.offset(expiring, EARLIEST) == 2)
    assert [wire.values(topic) for topic in kept] == [[b"old"]] * 3


def test_a_shorter_retention_applies_to_what_is_stored(wire, topic):
    wire.append(topic, *stamped(0, 1))
    assert wire.alter(TOPIC, topic.name, ("retention.ms", SET, "1000")) == Error.NONE
    eventually("the records expire", lambda: wire.offset(topic, EARLIEST) == 2)


def test_retention_by_size_keeps_at_least_its_limit(wire):
    topic = wire.create(configs={"retention.bytes": "2000000", "segment.bytes": "1048576"})
    for _ in range(12):
        wire.append(topic, b"x" * 500_000)
    # Up to one segment more than the limit may stay.
    eventually("the oldest records go", lambda: wire.offset(topic, EARLIEST) >= 6)
    assert wire.offset(topic, EARLIEST) <= 8
