"""What compaction keeps, when it comes, and how consumers get past what it has taken."""

import time

import kafka
import pytest
from confluent_kafka import KafkaError

from harness.batches import CODECS, CONTROL, Record, now_ms
from harness.transactions import Transactor, committed_values
from harness.waiting import eventually
from harness.wire import EARLIEST, MAX_TIMESTAMP, SET, TOPIC

EAGER = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
HOUR_MS = 3_600_000
FILLER = b"filler"


def records(text, **fields):
    """`a` is a value of that key, and `-a` its tombstone."""
    return [Record(None if word[0] == "-" else b"value", word.lstrip("-").encode(), **fields) for word in text.split()]


def shown(wire, topic):
    """Each record as its offset and its key."""
    kept = (record for record in wire.records(topic) if record.key != FILLER)
    return " ".join(f"{it.offset}:{'-' * (it.value is None)}{(it.key or b'?').decode()}" for it in kept)


def await_shown(wire, topic, expected, *others):
    """Writes meanwhile, also to `others`, because Kafka closes a segment only on a write."""

    def matches():
        for each in (*others, topic):
            wire.append(each, Record(b"", FILLER))
        return shown(wire, topic) == expected

    try:
        eventually(f"the topic holds {expected}", matches)
    finally:
        print(shown(wire, topic))


@pytest.mark.parametrize("codec", CODECS)
def test_the_last_record_of_each_key_stays_as_it_was(wire, codec):
    topic, time = wire.create(configs=EAGER | {"cleanup.policy": "delete"}), now_ms() - 1000
    first = [Record(b"%d" % n * 50, key, time + n, ((b"h", key),)) for n, key in enumerate([b"a", b"b", b"", b"c"])]
    wire.append(topic, *first, codec=codec)
    wire.append(topic, *records("a"), codec=codec)
    wire.append(topic, *records("c a"), codec=codec)
    before = wire.records(topic)
    assert wire.alter(TOPIC, topic.name, ("cleanup.policy", SET, "compact")) == 0
    await_shown(wire, topic, "1:b 2:? 5:c 6:a")
    assert wire.records(topic)[:4] == [before[offset] for offset in (1, 2, 5, 6)]
    shapes = [(each.base_offset, each.last_offset, each.codec) for each in wire.batches(topic)[:2]]
    assert shapes == [(0, 3, codec), (5, 6, codec)]
    assert (wire.batches(topic)[0].max_timestamp, wire.offset(topic, EARLIEST)) == (time + 2, 0)


def test_a_tombstone_stays_for_delete_retention_ms(wire):
    brief, lasting = wire.create(configs=EAGER | {"delete.retention.ms": "100"}), wire.create(configs=EAGER)
    for topic in (lasting, brief):
        wire.append(topic, *records("a b -a"))
    await_shown(wire, lasting, "1:b 2:-a")
    await_shown(wire, brief, "1:b", lasting)
    assert shown(wire, lasting) == "1:b 2:-a"


def test_a_topic_that_becomes_compacted_loses_its_records_without_a_key(wire):
    topic = wire.create(configs=EAGER | {"cleanup.policy": "delete"})
    wire.append(topic, Record(b"no key"), *records("a a"))
    assert wire.alter(TOPIC, topic.name, ("cleanup.policy", SET, "compact")) == 0
    await_shown(wire, topic, "2:a")


def test_min_compaction_lag_ms_protects_young_records(wire):
    topic = wire.create(configs=EAGER | {"min.compaction.lag.ms": str(HOUR_MS)})
    wire.append(topic, *records("a a b", timestamp=now_ms() - 2 * HOUR_MS))
    wire.append(topic, *records("b c c"))
    await_shown(wire, topic, "1:a 2:b 3:b 4:c 5:c")


def test_max_compaction_lag_ms_overrides_the_ratio_and_the_segment_time(wire):
    never = [EAGER | {"min.cleanable.dirty.ratio": "1"}, EAGER | {"segment.ms": str(HOUR_MS)}]
    waiting = [wire.create(configs=configs) for configs in never]
    forced = wire.create(configs=never[0] | {"segment.ms": str(HOUR_MS), "max.compaction.lag.ms": "1000"})
    for topic in (*waiting, forced):
        wire.append(topic, *records("a a"))
    await_shown(wire, forced, "1:a", *waiting)
    assert [shown(wire, topic) for topic in waiting] == ["0:a 1:a"] * 2


def test_a_full_segment_is_compacted(wire):
    topic = wire.create(configs={"cleanup.policy": "compact", "segment.bytes": str(1 << 20)})
    for _ in range(4):
        wire.append(topic, Record(bytes(300_000), b"a"))
    eventually("the first records are gone", lambda: wire.records(topic)[0].offset >= 2)


def test_a_producers_last_batch_stays_empty_and_consumers_pass_it(wire, confluent):
    topic, producer = wire.create(configs=EAGER), wire.new_producer()
    wire.append(topic, *records("a"), producer=(producer, 0, 0))
    wire.append(topic, *records("a a"), producer=(producer, 0, 1), codec="lz4")
    wire.append(topic, *records("a"))
    await_shown(wire, topic, "3:a")
    empty = wire.batches(topic)[0]
    assert (empty.base_offset, empty.last_offset, empty.producer, empty.codec) == (1, 2, (producer, 0, 1), "none")
    assert wire.append(topic, *records("a a"), producer=(producer, 0, 1)) == 1, "a retry is still recognised"
    reader = confluent.reader(topic, max_partition_fetch_bytes=1)
    assert eventually("a record comes", lambda: reader.poll(0.1)).offset() == 3


@pytest.mark.parametrize("old", [False, True])
def test_aborted_records_go_and_an_open_transaction_holds_compaction_back(wire, old):
    topic = wire.create(configs=EAGER | {"delete.retention.ms": "100"})
    transactor = Transactor(wire, old=old).started()
    wire.append(topic, Record(b"stale", b"a"), Record(b"plain", b"a"))
    for key, value, commit in [(b"a", b"aborted", False), (b"b", b"stale", True), (b"b", b"committed", True)]:
        transactor.write(topic, Record(value, key))
        transactor.finish(commit)
    time.sleep(0.5)  # Past segment.ms: Kafka leaves alone the whole segment in which an open transaction starts.
    transactor.write(topic, Record(b"open", b"a"))
    wire.append(topic, Record(b"later", b"b"))
    await_shown(wire, topic, "1:a 6:b 8:a 9:b")
    assert committed_values(wire, topic) == [b"plain", b"committed"]

    transactor.finish(commit=False)
    await_shown(wire, topic, "1:a 9:b")

    def early_markers_are_gone():
        wire.append(topic, Record(b"", FILLER))
        return not any(each.attributes & CONTROL for each in wire.batches(topic) if each.base_offset < 8)

    eventually("the markers that have no records left are gone", early_markers_are_gone)
    assert [value for value in committed_values(wire, topic) if value] == [b"plain", b"later"]


def test_a_time_finds_the_first_record_that_is_left(wire):
    topic, producer, time = wire.create(configs=EAGER), wire.new_producer(), now_ms() - 10_000
    wire.append(topic, Record(b"", b"a", time), Record(b"", b"b", time + 10), Record(b"", b"c", time + 50))
    wire.append(topic, Record(b"", b"c", time + 20), Record(b"", b"d", time + 60))
    wire.append(topic, Record(b"", b"a", time + 70), producer=(producer, 0, 0))
    wire.append(topic, Record(b"", b"a", time + 30))
    await_shown(wire, topic, "1:b 3:c 4:d 6:a")
    found = [wire.list_offset(topic, asked) for asked in (time, time + 11, time + 50)]
    assert [(it.offset, it.timestamp) for it in found] == [(1, time + 10), (3, time + 20), (4, time + 60)]


@pytest.mark.anabranch_only
def test_an_empty_batch_misleads_no_search_by_time(wire):
    topic, producer, time = wire.create(configs=EAGER), wire.new_producer(), now_ms()
    wire.append(topic, Record(b"", b"b", time + 1))
    wire.append(topic, Record(b"", b"a", time + 2), producer=(producer, 0, 0))
    wire.append(topic, Record(b"", b"a", time))
    eventually("it is compacted", lambda: shown(wire, topic) == "0:b 2:a")
    assert (wire.offset(topic, MAX_TIMESTAMP), wire.offset(topic, time + 2)) == (0, -1)
    wire.append(topic, Record(b"", b"c", time + 3))
    assert wire.offset(topic, time + 2) == 3


def test_with_delete_too_only_retention_moves_the_start(wire):
    both = EAGER | {"cleanup.policy": "compact,delete", "retention.ms": str(HOUR_MS)}
    fresh, expiring = wire.create(configs=both), wire.create(configs=both)
    for text in ("a", "a"):
        wire.append(fresh, *records(text))
    await_shown(wire, fresh, "1:a")
    wire.append(expiring, *records("old", timestamp=now_ms() - 2 * HOUR_MS))
    wire.append(expiring, *records("a a"))
    # A read from the start fails if the start moves under it.
    eventually("the old record expires", lambda: wire.offset(expiring, EARLIEST))
    await_shown(wire, expiring, "2:a")
    assert (wire.offset(fresh, EARLIEST), wire.offset(expiring, EARLIEST)) == (0, 1)


@pytest.mark.anabranch_only
def test_a_quiet_topic_is_compacted_to_its_end_and_consumers_reach_that(wire, confluent, address, cleanup):
    topic = wire.create(configs=EAGER | {"delete.retention.ms": "0"})
    for text in ("a b", "c", "-b", "-c"):
        wire.append(topic, *records(text), codec="gzip")
    eventually("only one record is left", lambda: shown(wire, topic) == "0:a")

    reader = confluent.reader(topic, enable_partition_eof=True)
    record, end = (eventually("an event comes", lambda: (it := reader.poll(0.1)) is not None and [it])[0] for _ in "12")
    assert (record.offset(), end.error().code(), end.offset()) == (0, KafkaError._PARTITION_EOF, 5)

    consumer, partition = kafka.KafkaConsumer(bootstrap_servers=address), kafka.TopicPartition(topic.name, 0)
    cleanup.callback(consumer.close)
    consumer.assign([partition])
    consumer.seek(partition, 2)
    eventually("kafka-python reaches the end", lambda: not consumer.poll(100) and consumer.position(partition) == 5)
