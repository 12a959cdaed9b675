"""Producer ids, epochs and sequences."""

import pytest

from harness import schemas
from harness.batches import TRANSACTIONAL, batch
from harness.errors import Error
from harness.wire import only, produce_fields


@pytest.fixture
def producer_id(wire):
    return wire.new_producer()


@pytest.fixture
def send(wire, topic, producer_id):
    """Gives the offset of a batch, or its error."""

    def send(sequence, count=1, epoch=0):
        values = [b"%d" % (sequence + n) for n in range(count)]
        answer = wire.produce(topic, batch(*values, producer=(producer_id, epoch, sequence)))
        return Error(answer.error_code).name if answer.error_code else answer.base_offset

    return send


@pytest.mark.parametrize("version", schemas.versions("InitProducerId"))
def test_every_version_gives_a_new_id(wire, producer_id, version):
    answer = wire.call("InitProducerId", version, transactional_id=None)
    assert (answer.error_code, answer.producer_epoch) == (Error.NONE, 0)
    assert answer.producer_id not in (-1, producer_id)


def test_asking_again_gives_a_new_id_and_no_higher_epoch(wire, producer_id):
    answer = wire.call("InitProducerId", transactional_id=None, producer_id=producer_id, producer_epoch=0)
    assert (answer.error_code, answer.producer_epoch) == (Error.NONE, 0)
    assert answer.producer_id != producer_id


@pytest.mark.parametrize(
    "fields", [{"transactional_id": ""}, {"producer_id": 5}, {"producer_epoch": 0}], ids=lambda fields: min(fields)
)
def test_a_wrong_request_for_an_id(wire, fields):
    answer = wire.call("InitProducerId", **({"transactional_id": None, "transaction_timeout_ms": 1000} | fields))
    assert (answer.error_code, answer.producer_id) == (Error.INVALID_REQUEST, -1)


def test_the_last_five_batches_may_be_retried(wire, topic, send):
    for _ in range(2):
        assert [send(2 * n, count=2) for n in range(5)] == [0, 2, 4, 6, 8]
    assert send(11) == "OUT_OF_ORDER_SEQUENCE_NUMBER"
    assert wire.values(topic) == [b"%d" % n for n in range(10)]
    assert send(10) == 10


def test_an_older_retry_is_out_of_order(send):
    assert [send(n) for n in range(6)] == list(range(6))
    assert (send(0), send(1)) == ("OUT_OF_ORDER_SEQUENCE_NUMBER", 1)


def test_a_retry_must_have_the_same_bounds(send):
    assert send(0, count=3) == 0
    assert {send(0, count=2), send(1, count=2), send(2, count=2)} == {"OUT_OF_ORDER_SEQUENCE_NUMBER"}


def test_a_new_epoch_starts_at_0_and_fences_the_old(send):
    assert send(0) == 0
    assert send(1, epoch=1) == "OUT_OF_ORDER_SEQUENCE_NUMBER"
    assert send(0, epoch=1) == 1
    assert (send(1), send(0)) == ("INVALID_PRODUCER_EPOCH", "INVALID_PRODUCER_EPOCH")


def test_an_unknown_producer_may_start_anywhere(send):
    assert (send(17), send(18), send(20)) == (0, 1, "OUT_OF_ORDER_SEQUENCE_NUMBER")


def test_sequences_wrap(send):
    assert (send(2**31 - 2, count=3), send(2**31 - 2, count=3), send(1)) == (0, 0, 3)


def test_a_refused_batch_takes_no_sequence(wire, topic, producer_id, send):
    assert send(0) == 0
    too_large = batch(b"x" * 1_100_000, producer=(producer_id, 0, 1))
    assert wire.produce(topic, too_large).error_code == Error.MESSAGE_TOO_LARGE
    assert (send(2), send(1)) == ("OUT_OF_ORDER_SEQUENCE_NUMBER", 1)


def test_sequences_belong_to_a_producer_and_a_partition(wire, producer_id):
    topic = wire.create(2)
    for offset, producer in enumerate([producer_id, wire.new_producer()]):
        for partition in range(2):
            assert wire.append(topic, b"a", partition=partition, producer=(producer, 0, 0)) == offset


def test_a_retry_is_recognised_while_the_first_is_in_flight(wire, topic, producer_id):
    batches = [batch(b"%d" % n, producer=(producer_id, 0, n)) for n in (0, 1, 0, 1, 2)]
    wire.send_frames(b"".join(wire.frame("Produce", **produce_fields(topic, {0: data})) for data in batches))
    assert [only(only(wire.receive().responses).partition_responses).base_offset for _ in batches] == [0, 1, 0, 1, 2]
    assert wire.values(topic) == [b"0", b"1", b"2"]


def test_a_producer_outlives_its_deleted_records(wire, topic, send):
    assert (send(0), send(1)) == (0, 1)
    assert wire.delete_records(topic, 2).low_watermark == 2
    assert (send(1), send(3), send(2)) == (1, "OUT_OF_ORDER_SEQUENCE_NUMBER", 2)


def test_a_transactional_batch_needs_a_transactional_id(wire, topic, producer_id):
    answer = wire.produce(topic, batch(b"a", producer=(producer_id, 0, 0), flags=TRANSACTIONAL))
    assert answer.error_code == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert wire.offset(topic) == 0
