"""Fetch: offsets, long polls, byte limits, leader epochs and sessions."""

import time

import pytest

from harness import schemas
from harness.batches import batch, values_of
from harness.errors import Error
from harness.wire import READ_COMMITTED, Topic, fetch_fields, only

LONG_WAIT = {"max_wait_ms": 120_000, "min_bytes": 1}
KILOBYTE = b"x" * 1000
BATCH_BYTES = len(batch(KILOBYTE))


def partitions_of(answer):
    assert answer.error_code == Error.NONE
    return {partition.partition_index: partition for topic in answer.responses for partition in topic.partitions}


def values_by_partition(answer):
    return {index: values_of(partition.records) for index, partition in partitions_of(answer).items()}


@pytest.mark.parametrize("version", schemas.versions("Fetch"))
def test_every_version(wire, topic, version):
    wire.append(topic, b"a")
    wire.append(topic, b"b", b"c")
    response = only(wire.call("Fetch", version, **fetch_fields(topic, {0: 1})).responses)
    assert response.topic_id == topic.id if version >= 13 else response.topic == topic.name
    answer = only(response.partitions)
    assert (answer.error_code, answer.high_watermark, answer.last_stable_offset) == (Error.NONE, 3, 3)
    assert (answer.log_start_offset, answer.preferred_read_replica) == (0 if version >= 5 else -1, -1)
    assert values_of(answer.records) == [b"b", b"c"]


def test_an_offset_inside_a_batch_gives_the_whole_batch(wire, topic):
    wire.append(topic, b"a", b"b", b"c")
    assert values_of(wire.fetch(topic, 2).records) == [b"a", b"b", b"c"]


def test_offsets_out_of_range(wire, topic):
    wire.append(topic, *[b"a"] * 5)
    for offset in (100, 6, -1):
        answer = wire.fetch(topic, offset, **LONG_WAIT)
        assert (answer.error_code, answer.records) == (Error.OFFSET_OUT_OF_RANGE, b"")
    at_end = wire.fetch(topic, 5)
    assert (at_end.error_code, at_end.records) == (Error.NONE, b"")


def test_an_empty_answer_has_the_watermarks(wire, topic):
    wire.append(topic, *[b"a"] * 10)
    wire.delete_records(topic, 3)
    answer = wire.fetch(topic, 10)
    assert (answer.high_watermark, answer.last_stable_offset, answer.log_start_offset) == (10, 10, 3)


@pytest.mark.parametrize("version", [4, 11, 12, None])
def test_no_records_is_empty_and_not_null(wire, topic, version):
    assert wire.fetch(topic, 0, version=version).records == b""
    assert wire.fetch(topic, 0, partition=7, version=version).records == b""


def test_only_read_committed_lists_aborted_transactions(wire, topic):
    wire.append(topic, b"a")
    assert wire.fetch(topic, 0).aborted_transactions is None
    committed = wire.fetch(topic, 0, isolation_level=READ_COMMITTED)
    assert (committed.aborted_transactions, values_of(committed.records)) == ([], [b"a"])


def test_unknown_topics_and_partitions_are_answered_at_once(wire, topic):
    missing = Topic.missing()
    assert wire.fetch(missing, 0, version=12, **LONG_WAIT).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.fetch(missing, 0, version=13, **LONG_WAIT).error_code == Error.UNKNOWN_TOPIC_ID
    for partition in (-1, 1):
        answer = wire.fetch(topic, 0, partition, **LONG_WAIT)
        assert (answer.error_code, answer.high_watermark) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)


def test_the_id_of_a_deleted_topic_does_not_reach_its_successor(wire, topic):
    wire.append(topic, b"old")
    wire.delete(topic.name)
    successor = wire.create(name=topic.name)
    assert wire.append(successor, b"new") == 0
    assert wire.fetch(topic, 0).error_code == Error.UNKNOWN_TOPIC_ID
    assert wire.produce(topic, batch(b"stale")).error_code == Error.UNKNOWN_TOPIC_ID
    assert wire.values(successor) == [b"new"]


def test_a_poll_ends_empty_after_its_wait(wire, topic):
    started = time.monotonic()
    assert wire.fetch(topic, 0, max_wait_ms=500, min_bytes=1).records == b""
    assert time.monotonic() - started > 0.45


def test_a_poll_ends_with_the_next_record(wire, connect):
    topic = wire.create(3)
    wire.send("Fetch", **LONG_WAIT, **fetch_fields(topic, {0: 0, 1: 0, 2: 0}))
    assert wire.is_silent_for(1)
    connect().append(topic, b"wake", partition=2)
    assert values_by_partition(wire.receive()) == {0: [], 1: [], 2: [b"wake"]}


def test_a_poll_waits_for_its_minimum_over_all_partitions(wire, connect):
    topic, producer = wire.create(2), connect()
    wire.send("Fetch", max_wait_ms=120_000, min_bytes=2 * BATCH_BYTES, **fetch_fields(topic, {0: 0, 1: 0}))
    producer.append(topic, KILOBYTE)
    assert wire.is_silent_for(0.5)
    producer.append(topic, KILOBYTE, partition=1)
    assert values_by_partition(wire.receive()) == {0: [KILOBYTE], 1: [KILOBYTE]}


def test_a_poll_below_its_minimum_returns_what_there_is(wire, topic):
    wire.append(topic, b"little")
    assert values_of(wire.fetch(topic, 0, max_wait_ms=200, min_bytes=10_000).records) == [b"little"]


def test_no_minimum_or_no_partitions_means_no_wait(wire, topic):
    assert wire.fetch(topic, 0, max_wait_ms=120_000, min_bytes=0).records == b""
    assert wire.call("Fetch", **LONG_WAIT, topics=[]).responses == []


def test_deleting_a_topic_ends_its_polls(wire, connect, topic):
    wire.send("Fetch", **LONG_WAIT, **fetch_fields(topic, {0: 0}))
    assert wire.is_silent_for(0.2)
    connect().delete(topic.name)
    gone = (Error.UNKNOWN_TOPIC_OR_PARTITION, Error.UNKNOWN_TOPIC_ID, Error.NOT_LEADER_OR_FOLLOWER)
    assert partitions_of(wire.receive())[0].error_code in gone


@pytest.mark.parametrize("limit", [0, 1024])
def test_the_first_batch_comes_whole_whatever_the_limits(wire, limit):
    topic = wire.create(3)
    for partition in (1, 1, 2):
        wire.append(topic, b"x" * 100_000, partition=partition)
    answer = wire.call("Fetch", max_bytes=limit, **fetch_fields(topic, {0: 0, 1: 0, 2: 0}, partition_max_bytes=limit))
    assert values_by_partition(answer) == {0: [], 1: [b"x" * 100_000], 2: []}
    assert partitions_of(answer)[2].high_watermark == 1


@pytest.mark.parametrize(
    ("order", "max_batches", "partition_max_batches", "counts"),
    [((0, 1), 100, 2, [2, 2]), ((0, 1), 100, 2.5, [2, 2]), ((0, 1), 5, 100, [4, 1]), ((1, 0), 4, 3, [1, 3])],
    ids=["partition", "partition inside a batch", "request", "both in the order asked"],
)
def test_byte_limits(wire, order, max_batches, partition_max_batches, counts):
    topic = wire.create(2)
    for partition in (0, 1) * 4:
        wire.append(topic, KILOBYTE, partition=partition)
    asked = fetch_fields(topic, dict.fromkeys(order, 0), partition_max_bytes=int(partition_max_batches * BATCH_BYTES))
    values = values_by_partition(wire.call("Fetch", max_bytes=max_batches * BATCH_BYTES, **asked))
    assert [len(values[0]), len(values[1])] == counts


def test_a_leader_epoch_from_the_future(wire, topic):
    epoch = wire.leader_epoch(topic)
    assert wire.fetch(topic, 0, current_leader_epoch=epoch).error_code == Error.NONE
    assert wire.fetch(topic, 0, current_leader_epoch=epoch + 1, **LONG_WAIT).error_code == Error.UNKNOWN_LEADER_EPOCH


def test_a_reader_beyond_the_end_of_its_epoch_is_told_where_it_diverged(wire, topic):
    wire.append(topic, b"a", b"b")
    epoch = wire.leader_epoch(topic)
    assert wire.fetch(topic, 2, last_fetched_epoch=epoch).diverging_epoch.end_offset == -1
    answer = wire.fetch(topic, 5, last_fetched_epoch=epoch, **LONG_WAIT)
    assert (answer.error_code, vars(answer.diverging_epoch)) == (Error.NONE, {"epoch": epoch, "end_offset": 2})


class Session:
    def __init__(self, wire, topic, offsets, version=None):
        self.wire, self.topic, self.version = wire, topic, version
        self.first = wire.call("Fetch", version, session_epoch=0, **fetch_fields(topic, offsets))
        self.id, self.epoch = self.first.session_id, 0
        assert self.id != 0

    def fetch(self, offsets, **fields):
        self.epoch += 1
        request = {"session_id": self.id, "session_epoch": self.epoch} | fetch_fields(self.topic, offsets) | fields
        return self.wire.call("Fetch", self.version, **request)


@pytest.mark.parametrize("version", [7, 12, None])
def test_a_session_sends_only_what_changed(wire, version):
    topic = wire.create(3)
    session = Session(wire, topic, {0: 0, 1: 0}, version)
    assert values_by_partition(session.first) == {0: [], 1: []}
    quiet = session.fetch({})
    assert (quiet.session_id, quiet.responses) == (session.id, [])

    wire.append(topic, b"a", partition=1)
    assert values_by_partition(session.fetch({})) == {1: [b"a"]}
    assert values_by_partition(session.fetch({})) == {1: [b"a"]}, "the offset moves only when the client moves it"
    assert values_by_partition(session.fetch({1: 1, 2: 0})) == {2: []}

    wire.delete_records(topic, 1, partition=1)
    assert partitions_of(session.fetch({}))[1].log_start_offset == 1

    wire.append(topic, b"b", partition=0)
    forgotten = [{"topic": topic.name, "topic_id": topic.id, "partitions": [0]}]
    assert session.fetch({}, forgotten_topics_data=forgotten).responses == []
    assert session.fetch({}).responses == []


def test_a_session_polls_partitions_that_the_request_does_not_name(wire, connect, topic):
    session = Session(wire, topic, {0: 0})
    wire.send("Fetch", session_id=session.id, session_epoch=1, **LONG_WAIT)
    assert wire.is_silent_for(0.3)
    connect().append(topic, b"wake")
    assert values_by_partition(wire.receive()) == {0: [b"wake"]}


def test_a_session_serves_its_partitions_in_turn(wire):
    topic = wire.create(3)
    session = Session(wire, topic, {0: 0, 1: 0, 2: 0})
    for partition in range(3):
        wire.append(topic, KILOBYTE, partition=partition)
    rounds = [values_by_partition(session.fetch({}, max_bytes=BATCH_BYTES)) for _ in range(3)]
    assert sorted(index for found in rounds for index, values in found.items() if values) == [0, 1, 2]


def test_a_session_repeats_an_error(wire, topic):
    session = Session(wire, topic, {0: 9})
    for _ in range(2):
        assert partitions_of(session.fetch({}))[0].error_code == Error.OFFSET_OUT_OF_RANGE


def test_wrong_session_ids_and_epochs(wire, topic):
    session = Session(wire, topic, {0: 0})
    wrong = session.fetch({}, session_epoch=5)
    assert (wrong.error_code, wrong.session_id, wrong.responses) == (Error.INVALID_FETCH_SESSION_EPOCH, 0, [])
    assert session.fetch({}, session_epoch=1).error_code == Error.NONE
    assert session.fetch({}, session_epoch=1).error_code == Error.INVALID_FETCH_SESSION_EPOCH
    assert session.fetch({}, session_id=session.id ^ 1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_closing_a_session(wire, topic):
    session = Session(wire, topic, {0: 0})
    last = session.fetch({0: 0}, session_epoch=-1)
    assert (last.session_id, values_by_partition(last)) == (0, {0: []})
    assert session.fetch({}, session_epoch=1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_a_session_cannot_change_between_names_and_ids(wire, topic):
    session = Session(wire, topic, {0: 0}, version=12)
    session.version = 13
    assert session.fetch({}).error_code == Error.FETCH_SESSION_TOPIC_ID_ERROR
