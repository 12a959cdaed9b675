"""Faults that users have met in other Kafka-compatible brokers, each as they met it."""

import time

import kafka
import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from harness.batches import CODECS, XERIAL_HEADER, Record, batch, now_ms, values_of
from harness.confluent import take
from harness.errors import Error
from harness.groups import Member, rebalance
from harness.programs import output_of
from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import LATEST, READ_COMMITTED, SET, TOPIC, Topic, fetch_fields, only, unique

COMPRESSIBLE = b"again and " * 100


@pytest.mark.parametrize("codec", CODECS)
def test_a_time_lookup_reaches_inside_a_compressed_batch(confluent, wire, topic, codec):
    start = now_ms() - 1000
    confluent.send(
        topic, ({"value": COMPRESSIBLE, "timestamp": start + 10 * n} for n in range(10)), compression_type=codec
    )
    assert only(wire.batches(topic)).codec == codec
    consumer = confluent.consumer()
    for shift in (35, 40):
        found = consumer.offsets_for_times([TopicPartition(topic.name, 0, start + shift)], WAIT_S_MAX)
        assert only(found).offset == 4


def test_a_time_lookup_with_no_match_gives_no_offset(wire, topic):
    on_empty = wire.list_offset(topic, now_ms())
    wire.append(topic, b"a")
    for answer in (on_empty, wire.list_offset(topic, now_ms() + 1000)):
        assert (answer.error_code, answer.offset, answer.timestamp) == (Error.NONE, -1, -1)


def test_the_producer_learns_the_append_time(confluent, wire):
    topic, before = wire.create(configs={"message.timestamp.type": "LogAppendTime"}), now_ms()
    kind, stamp = only(confluent.send(topic, [{"value": b"a", "timestamp": 1000}])).timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before <= stamp <= now_ms()
    assert only(take(confluent.reader(topic), 1)).timestamp() == (kind, stamp)


def test_a_fetch_past_the_end_makes_a_consumer_reset(confluent, wire, topic):
    wire.append(topic, *[b"a"] * 5)
    assert [wire.fetch(topic, offset).error_code for offset in (100, 5)] == [Error.OFFSET_OUT_OF_RANGE, Error.NONE]
    assert take(confluent.reader(topic, 100), 1)[0].offset() == 0


def test_a_batch_above_the_fetch_limits_is_returned(wire, topic):
    wire.append(topic, b"x" * 100_000)
    assert values_of(wire.fetch(topic, 0, max_bytes=1024, partition_max_bytes=1024).records) == [b"x" * 100_000]


def test_a_fetch_at_the_end_has_the_watermarks(confluent, wire, topic):
    wire.append(topic, *[b"a"] * 10)
    wire.delete_records(topic, 3)
    answer = wire.fetch(topic, 10)
    assert (answer.high_watermark, answer.last_stable_offset, answer.log_start_offset) == (10, 10, 3)
    assert confluent.consumer().get_watermark_offsets(TopicPartition(topic.name, 0), WAIT_S_MAX) == (3, 10)


def test_an_empty_partition_can_be_tailed(confluent, wire, topic):
    assert wire.fetch(topic, 0).records == b""
    consumer = confluent.reader(topic, enable_partition_eof=True)
    assert consumer.poll(WAIT_S_MAX).error().code() == KafkaError._PARTITION_EOF
    wire.append(topic, b"a")
    assert consumer.poll(WAIT_S_MAX).value() == b"a"


def test_a_fetch_is_answered_at_its_deadline_or_with_the_next_record(wire, connect, topic):
    started = time.monotonic()
    assert wire.fetch(topic, 0, max_wait_ms=500, min_bytes=1).records == b""
    assert time.monotonic() - started > 0.45
    # This wait is longer than the socket's own, so only the record can end it in time.
    wire.send("Fetch", max_wait_ms=120_000, min_bytes=1, **fetch_fields(topic, {0: 0}))
    assert wire.is_silent_for(1)
    connect().append(topic, b"a")
    assert values_of(only(only(wire.receive().responses).partitions).records) == [b"a"]


def in_transaction(confluent, wire, topic, *values):
    assert "EndTxn" in wire.advertised()
    producer = confluent.producer(transactional_id=unique("transaction"))
    producer.init_transactions(WAIT_S_MAX)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic.name, value)
    assert producer.flush(WAIT_S_MAX) == 0
    return producer


def test_only_read_uncommitted_sees_aborted_records(confluent, wire, topic):
    in_transaction(confluent, wire, topic, b"aborted").abort_transaction(WAIT_S_MAX)
    eventually("the marker is written", lambda: wire.offset(topic) == 2)
    wire.append(topic, b"plain")
    uncommitted = confluent.reader(topic, isolation_level="read_uncommitted")
    assert [message.value() for message in take(uncommitted, 2)] == [b"aborted", b"plain"]
    assert take(confluent.reader(topic, isolation_level="read_committed"), 1)[0].value() == b"plain"
    assert not wire.fetch(topic, 0).aborted_transactions


def test_read_committed_stops_at_an_open_transaction(confluent, wire, topic):
    wire.append(topic, b"0", b"1", b"2")
    producer = in_transaction(confluent, wire, topic, b"3", b"4")
    wire.append(topic, b"5")

    def committed():
        return values_of(wire.fetch(topic, 0, isolation_level=READ_COMMITTED).records)

    assert committed() == [b"0", b"1", b"2"]
    assert wire.list_offset(topic, LATEST, isolation_level=READ_COMMITTED).offset == 3
    producer.commit_transaction(WAIT_S_MAX)
    eventually("all six are visible", lambda: committed() == [b"%d" % n for n in range(6)])


def test_a_retried_batch_is_recognised(wire, topic):
    producer_id = wire.new_producer()
    batches = [batch(b"%d" % n, producer=(producer_id, 0, n)) for n in range(7)]
    answers = [wire.produce(topic, data) for data in batches[:5] * 2]
    assert [(answer.error_code, answer.base_offset) for answer in answers] == [(Error.NONE, n) for n in range(5)] * 2
    assert wire.produce(topic, batches[6]).error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert wire.values(topic) == [b"%d" % n for n in range(5)]


def test_a_follower_waits_for_the_leaders_assignment(group, connect):
    leader, follower = Member(group, connect()).settle(), Member(group, connect())
    rebalance(leader, follower)
    follower.send_sync({})
    assert follower.wire.is_silent_for(5)
    leader.sync({leader.id: b"mine", follower.id: b"\x00yours\xff"})
    answer = follower.wire.receive()
    assert (answer.error_code, answer.assignment) == (Error.NONE, b"\x00yours\xff")


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_second_member_gets_partitions(confluent, wire, group, strategy):
    topic, members = wire.create(3), []

    def shared_out():
        for member in members:
            assert member.poll(0.05) is None
        shares = [[partition.partition for partition in member.assignment()] for member in members]
        return all(shares) and sorted(partition for share in shares for partition in share) == [0, 1, 2]

    for _ in range(2):
        # The session is longer than the wait below, so no member's expiry can be what settles the group.
        settings = {"partition_assignment_strategy": strategy, "session_timeout_ms": 120_000}
        members.append(confluent.consumer(group_id=group.id, **settings))
        members[-1].subscribe([topic.name])
        eventually("the partitions are shared out", shared_out)


def test_a_committed_epoch_comes_back_by_name_and_for_all_topics(group, topic):
    assert group.commit(topic, 5, epoch=0, metadata="note") == Error.NONE
    for answer in (group.fetch_offsets(topic, 0), group.fetch_offsets(None)):
        found = only(only(answer.topics).partitions)
        assert (found.committed_offset, found.committed_leader_epoch, found.metadata) == (5, 0, "note")


@pytest.mark.parametrize("version", [1, 7, 9])
def test_a_missing_commit_is_no_error(group, topic, version):
    def check(asked, partition):
        answer = group.fetch_offsets(asked, partition, version=version)
        found = only(only(answer.topics).partitions)
        assert (answer.error_code, found.error_code, found.committed_offset) == (Error.NONE, Error.NONE, -1)

    check(topic, 0)
    assert group.commit(topic, 5) == Error.NONE
    check(Topic.missing(), 0)
    check(topic, 9)


def test_validate_only_tells_whether_a_topic_exists(confluent, wire, topic):
    new = unique("topic")
    results = confluent.admin().create_topics([NewTopic(topic.name, 1), NewTopic(new, 1)], validate_only=True)
    with pytest.raises(KafkaException, match="TOPIC_ALREADY_EXISTS"):
        results[topic.name].result()
    results[new].result()
    wire.create(name=new)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4"])
def test_an_old_librdkafka_compresses(kcat, wire, topic, codec):
    assert wire.advertised()["Produce"].start == 0
    output_of([*kcat, "-P", "-t", topic.name, "-z", codec], COMPRESSIBLE.decode())
    assert (only(wire.batches(topic)).codec, wire.values(topic)) == (codec, [COMPRESSIBLE])


@pytest.mark.parametrize("policy", ["delete", "compact"])
def test_both_framings_of_snappy_are_readable(confluent, cleanup, address, wire, policy):
    topic = wire.create(configs={"segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    confluent.send(
        topic, [{"key": key, "value": COMPRESSIBLE} for key in (b"stale", b"bare")], compression_type="snappy"
    )
    producer = kafka.KafkaProducer(bootstrap_servers=address, compression_type="snappy", linger_ms=20_000)
    cleanup.callback(producer.close)
    for key in (b"stale", b"framed"):
        producer.send(topic.name, COMPRESSIBLE, key)
    producer.flush()
    bare, framed = wire.batches(topic)
    assert (bare.codec, framed.codec) == ("snappy", "snappy")
    assert (bare.payload.startswith(XERIAL_HEADER), framed.payload.startswith(XERIAL_HEADER)) == (False, True)

    keys = [b"stale", b"bare", b"stale", b"framed"]
    if policy == "compact":
        # Not before, or the batches might be rewritten before their framings are seen.
        assert wire.alter(TOPIC, topic.name, ("cleanup.policy", SET, policy)) == Error.NONE
        keys = [b"bare", b"framed"]

        def compacted():
            wire.append(topic, Record(b"newer", b"stale"))  # Kafka closes a segment only on a write.
            return [record.key for record in wire.records(topic)[:2]] == keys

        eventually("both batches are rewritten", compacted)
        rewritten = wire.batches(topic)[:2]
        assert all(each.payload.startswith(XERIAL_HEADER) for each in rewritten if b"SNAPPY" in each.payload[:8])

    expected = [(key, COMPRESSIBLE) for key in keys]
    assert [(message.key(), message.value()) for message in take(confluent.reader(topic), len(keys))] == expected
    consumer = kafka.KafkaConsumer(topic.name, bootstrap_servers=address, auto_offset_reset="earliest")
    cleanup.callback(consumer.close)
    assert [(message.key, message.value) for _, message in zip(keys, consumer, strict=False)] == expected
