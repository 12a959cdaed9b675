"""Transactions in both protocols: what readers see of them, and what wrong epochs, states and timeouts get."""

import time
from copy import copy

import pytest

from harness import schemas
from harness.batches import CONTROL, TRANSACTIONAL, Record, batch, now_ms, read_batches
from harness.consumer_groups import Consumer, configure, places
from harness.errors import Error
from harness.groups import Group, Member
from harness.transactions import ABORT_KEY, COMMIT_KEY, Transactor, committed_values, settled
from harness.waiting import eventually
from harness.wire import LATEST, READ_COMMITTED, Topic, only


@pytest.fixture
def old(wire):
    return Transactor(wire, old=True).started()


@pytest.fixture
def new(wire):
    return Transactor(wire).started()


@pytest.fixture(params=["old", "new"])
def either(request):
    return request.getfixturevalue(request.param)


def fenced(version, since):
    return Error.PRODUCER_FENCED if version >= since else Error.INVALID_PRODUCER_EPOCH


def stable(wire, topic):
    return wire.list_offset(topic, LATEST, isolation_level=READ_COMMITTED).offset


def stable_offset(wire, group, topic):
    asked = [{"group_id": group.id, "topics": [{"name": topic.name, "partition_indexes": [0]}]}]
    answer = only(only(only(wire.call("OffsetFetch", 9, groups=asked, require_stable=True).groups).topics).partitions)
    return answer.error_code, answer.committed_offset


def producers(wire, topic, partition=0):
    asked = [{"name": topic.name, "partition_indexes": [partition]}]
    return only(only(wire.call("DescribeProducers", topics=asked).topics).partitions)


def test_the_new_protocol_is_advertised(wire):
    answer = wire.call("ApiVersions", 4, client_software_name="compat", client_software_version="1")
    levels = {feature.name: feature.max_version_level for feature in answer.finalized_features}
    assert (levels["transaction.version"], answer.finalized_features_epoch >= 0) == (2, True)


@pytest.mark.parametrize("version", range(6))
def test_every_version_of_init_gives_the_same_id_a_new_epoch(new, version):
    producer_id = new.producer_id
    assert (new.epoch, new.init(version), new.producer_id, new.epoch) == (0, Error.NONE, producer_id, 1)


@pytest.mark.parametrize("timeout_ms", [-1, 0, 900_001])
def test_a_timeout_out_of_range(wire, timeout_ms):
    assert Transactor(wire, timeout_ms=timeout_ms).init() == Error.INVALID_TRANSACTION_TIMEOUT


@pytest.mark.parametrize("version", [3, 4, 5])
def test_a_producer_recovers_only_from_its_own_epoch_and_may_ask_twice(old, topic, version):
    old.write(topic, b"a")
    unanswered, zombie = copy(old), copy(old)
    assert old.init(version, recover=True) == unanswered.init(version, recover=True) == Error.NONE
    assert unanswered.epoch == old.epoch > zombie.epoch
    assert old.init(version, recover=True) == Error.NONE
    assert zombie.init(version, recover=True) == fenced(version, 4)
    old.producer_id += 1
    assert old.init(version, recover=True) == fenced(version, 4)


@pytest.mark.parametrize("version", schemas.versions("AddPartitionsToTxn"))
def test_every_version_of_add_partitions(old, wire, topic, version):
    def codes(transactor, *partitions):
        return [result.partition_error_code for result in transactor.try_add(topic, *partitions, version=version)]

    assert codes(old, 0, 1) == [Error.OPERATION_NOT_ATTEMPTED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert old.describe().transaction_state == "Empty"
    assert old.add(topic, version=version) == old.produce(topic, b"a") == Error.NONE
    wrong = copy(old)
    wrong.epoch += 1
    assert codes(wrong, 0) == [fenced(version, 2)]
    wrong.producer_id += 1
    assert codes(wrong, 0) == [Error.INVALID_PRODUCER_ID_MAPPING]
    assert Transactor(wire).add(topic, version=version) == Error.INVALID_PRODUCER_ID_MAPPING


def test_a_broker_may_only_verify(old, wire):
    topic = wire.create(2)
    old.write(topic, b"a")
    results = old.try_add(topic, 0, 1, version=5, verify_only=True)
    assert [result.partition_error_code for result in results] == [Error.NONE, Error.TRANSACTION_ABORTABLE]


def test_a_client_cannot_add_an_internal_topic(old, group):
    assert old.add(Topic("__consumer_offsets", Topic.missing().id)) == Error.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("version", range(3, 14))
def test_a_write_outside_its_transaction_is_refused_or_joins_it(old, wire, topic, version):
    refusal = Error.INVALID_TXN_STATE if version < 11 else Error.TRANSACTION_ABORTABLE
    assert old.produce(topic, b"a", version=version) == (refusal if version < 12 else Error.NONE)
    assert (wire.offset(topic), stable(wire, topic)) == (int(version >= 12), 0)


def test_a_late_write_opens_no_transaction(either, wire, topic):
    either.write(topic, b"a")
    late = copy(either)
    either.finish(False)
    assert late.produce(topic, b"b") == (Error.TRANSACTION_ABORTABLE if late.versions else Error.INVALID_PRODUCER_EPOCH)
    assert wire.offset(topic) == stable(wire, topic) == 2


def test_a_write_under_a_wrong_id(either, topic):
    either.producer_id += 1
    assert either.produce(topic, b"a") == Error.INVALID_PRODUCER_ID_MAPPING


def test_a_plain_batch_inside_a_transaction(either, wire, topic):
    either.write(topic, b"a")
    answer = wire.produce(topic, batch(b"b", producer=(either.producer_id, either.epoch, 1)))
    assert answer.error_code == Error.INVALID_TXN_STATE


def test_a_retried_batch_is_stored_once(either, wire, topic):
    either.write(topic, b"a")
    either.sequences.clear()
    either.write(topic, b"a")
    either.finish(True)
    assert committed_values(wire, topic) == [b"a"]


def test_a_transaction_of_the_new_protocol_starts_at_sequence_zero(new, topic):
    new.sequences[topic.name, 0, new.epoch] = 1
    assert new.produce(topic, b"a") == Error.OUT_OF_ORDER_SEQUENCE_NUMBER


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("version", schemas.versions("EndTxn"))
def test_every_version_of_end_and_its_retry(old, wire, topic, version, commit):
    old.write(topic, b"a")
    unanswered, contrary, wrong = copy(old), copy(old), copy(old)
    wrong.epoch += 1
    assert wrong.end(commit, version) == fenced(version, 2)
    wrong.producer_id += 1
    assert wrong.end(commit, version) == Error.INVALID_PRODUCER_ID_MAPPING
    assert old.end(commit, version) == unanswered.end(commit, version) == Error.NONE
    assert contrary.end(not commit, version) == Error.INVALID_TXN_STATE
    assert old.epoch == unanswered.epoch == int(version >= 5)

    _, marker = wire.batches(topic)
    assert (marker.attributes, marker.producer) == (TRANSACTIONAL | CONTROL, (old.producer_id, old.epoch, -1))
    assert (marker.records[0].key, len(marker.records[0].value)) == (COMMIT_KEY if commit else ABORT_KEY, 6)
    assert committed_values(wire, topic) == ([b"a"] if commit else [])


def test_ending_nothing(old, new, wire):
    assert old.end(True) == old.end(False) == new.end(True) == Error.INVALID_TXN_STATE
    assert (new.end(False), new.end(False), new.epoch) == (Error.NONE, Error.NONE, 2)
    assert Transactor(wire).end(True) == Error.INVALID_PRODUCER_ID_MAPPING
    new.id = ""
    assert new.end(False) == Error.INVALID_REQUEST


def test_a_delayed_end_does_not_end_the_next_transaction(new, topic):
    new.write(topic, b"a")
    delayed = copy(new)
    new.finish(True)
    new.write(topic, b"b")
    assert delayed.end(True) == delayed.end(False) == Error.PRODUCER_FENCED
    assert new.describe().transaction_state == "Ongoing"


def test_a_commit_is_resumed_on_another_connection(either, connect, wire, topic):
    either.write(topic, b"a")
    either.wire = connect()
    either.finish(True)
    assert committed_values(wire, topic) == [b"a"]


def test_a_new_producer_aborts_and_fences_the_old(either, wire, topic, group):
    either.write(topic, b"a")
    zombie = copy(either)
    either.started()
    assert zombie.produce(topic, b"b") == zombie.send_offset(group, topic, 1) == Error.INVALID_PRODUCER_EPOCH
    assert zombie.add(topic) == zombie.add_group(group) == zombie.end(True) == Error.PRODUCER_FENCED
    either.write(topic, b"c")
    either.finish(True)
    assert committed_values(wire, topic) == [b"c"]


def test_what_read_committed_sees(old, new, wire, topic):
    def fetch(offset, **fields):
        answer = wire.fetch(topic, offset, isolation_level=READ_COMMITTED, **fields)
        aborted = [(each.producer_id, each.first_offset) for each in answer.aborted_transactions or []]
        return [each.base_offset for each in read_batches(answer.records)], aborted, answer.last_stable_offset

    wire.append(topic, b"0")
    old.write(topic, b"1")
    new.write(topic, b"2")
    new.finish(False)
    later = now_ms() + 60_000
    wire.append(topic, Record(b"4", timestamp=later))
    assert (fetch(0)[0], fetch(1), fetch(4)) == ([0], ([], [], 1), ([], [], 1))
    assert (stable(wire, topic), wire.offset(topic), wire.fetch(topic, 0).last_stable_offset) == (1, 5, 1)
    assert (wire.offset(topic, later), wire.list_offset(topic, later, isolation_level=READ_COMMITTED).offset) == (4, -1)

    old.finish(False)
    assert fetch(0) == ([0, 1, 2, 3, 4, 5], [(new.producer_id, 2), (old.producer_id, 1)], 6)
    assert fetch(4) == ([4, 5], [(old.producer_id, 1)], 6)
    wire.delete_records(topic, 2)
    assert committed_values(wire, topic) == [b"4"]


def test_a_waiting_fetch_is_answered_by_the_commit(new, connect, topic):
    new.write(topic, b"a")
    reader = connect()
    asked = [{"topic_id": topic.id, "partitions": [{"partition": 0, "partition_max_bytes": 1000}]}]
    reader.send("Fetch", topics=asked, isolation_level=READ_COMMITTED, min_bytes=1, max_wait_ms=200_000)
    assert reader.is_silent_for(0.2)
    new.finish(True)
    assert len(read_batches(only(only(reader.receive().responses).partitions).records)) == 2


@pytest.mark.anabranch_only
def test_deleted_records_leave_a_transaction_open_and_its_abort_known(new, wire, topic):
    for value in (b"a", b"b"):
        new.write(topic, value)
    wire.append(topic, b"plain")
    assert wire.delete_records(topic, 1).low_watermark == 1
    assert (stable(wire, topic), committed_values(wire, topic)) == (1, [])
    new.finish(False)
    assert committed_values(wire, topic) == [b"plain"]


@pytest.mark.anabranch_only
def test_a_member_of_the_consumer_protocol_commits_only_what_it_still_holds(new, wire, topic):
    group = Group(wire)
    configure(group, {"consumer.assignment.interval.ms": 0})
    member = Consumer(group, [topic]).join()
    member.await_assignment(places(topic, 0))
    as_owner = {"member_id": member.id, "generation_id_or_member_epoch": member.epoch}
    other = wire.create()
    member.beat(subscribed_topic_names=[topic.name, other.name])
    member.await_assignment(places(topic, 0) | places(other, 0))
    assert [new.send_offset(group, topic, 1, version, **as_owner) for version in (5, 6)] == [Error.NONE] * 2
    member.beat(subscribed_topic_names=[other.name])
    member.await_assignment(places(other, 0))
    member.acknowledge()
    refusals = [new.send_offset(group, topic, 2, version, **as_owner) for version in (5, 6)]
    assert refusals == [Error.ILLEGAL_GENERATION, Error.STALE_MEMBER_EPOCH]
    new.finish(True)
    assert group.committed(topic) == 1


def test_a_transaction_ends_though_one_of_its_topics_is_gone(either, wire, topic):
    gone = wire.create()
    either.write(gone, b"a")
    either.write(topic, b"b")
    wire.delete(gone.name)
    either.finish(True)
    assert committed_values(wire, topic) == [b"b"]


@pytest.mark.parametrize("version", schemas.versions("AddOffsetsToTxn"))
def test_every_version_of_add_offsets(old, group, version):
    assert old.add_group(group, version) == Error.NONE
    assert only(old.describe().topics).topic == "__consumer_offsets"
    old.epoch += 1
    assert old.add_group(group, version) == fenced(version, 2)


@pytest.mark.parametrize("version", schemas.versions("TxnOffsetCommit"))
def test_every_version_of_a_transactional_offset(old, wire, group, topic, version):
    refusal = Error.INVALID_TXN_STATE if version < 4 else Error.TRANSACTION_ABORTABLE
    assert old.send_offset(group, topic, 5, version) == (refusal if version < 5 else Error.NONE)
    assert old.add_group(group) == old.send_offset(group, topic, 5, version) == Error.NONE
    missing = Error.UNKNOWN_TOPIC_ID if version >= 6 else Error.UNKNOWN_TOPIC_OR_PARTITION
    assert old.send_offset(group, Topic.missing(), 5, version) == missing
    assert (group.committed(topic), stable_offset(wire, group, topic)) == (-1, (Error.UNSTABLE_OFFSET_COMMIT, -1))
    old.finish(True)
    assert stable_offset(wire, group, topic) == (Error.NONE, 5)


def test_an_aborted_or_overwritten_offset_does_not_count(either, wire, group, topic):
    assert group.commit(topic, 1) == Error.NONE
    either.write_offset(group, topic, 2)
    either.finish(False)
    assert stable_offset(wire, group, topic) == (Error.NONE, 1)
    either.write_offset(group, topic, 3)
    assert group.commit(topic, 4) == Error.NONE
    either.finish(True)
    assert stable_offset(wire, group, topic) == (Error.NONE, 4)


@pytest.mark.parametrize("version", [5, 6])
def test_a_transactional_offset_is_held_to_its_member(new, wire, group, topic, version):
    def send(group, member_id, generation):
        return new.send_offset(group, topic, 1, version, member_id=member_id, generation_id_or_member_epoch=generation)

    member = Member(group, wire).settle()
    assert send(group, member.id, member.generation) == send(group, "", -1) == Error.NONE
    assert send(group, member.id, member.generation + 1) == Error.ILLEGAL_GENERATION
    assert send(group, "stranger", member.generation) == Error.UNKNOWN_MEMBER_ID
    assert send(Group(wire), member.id, 1) == (Error.GROUP_ID_NOT_FOUND if version >= 6 else Error.ILLEGAL_GENERATION)


def test_describing_a_transaction_and_its_producer(new, wire, topic):
    assert Transactor(wire).describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
    assert (new.describe().transaction_state, new.describe().transaction_start_time_ms) == ("Empty", -1)
    wire.append(topic, b"a")
    before = now_ms()
    new.write(topic, b"b")
    described, producer = new.describe(), only(producers(wire, topic).active_producers)
    assert (described.transaction_state, described.transaction_timeout_ms) == ("Ongoing", new.timeout_ms)
    assert (described.producer_id, described.producer_epoch) == (producer.producer_id, 0) == (new.producer_id, 0)
    assert (only(described.topics).topic, only(described.topics).partitions) == (topic.name, [0])
    assert before <= producer.last_timestamp <= described.transaction_start_time_ms <= now_ms()
    assert (producer.current_txn_start_offset, producer.last_sequence, producer.coordinator_epoch) == (1, 0, -1)

    new.finish(True)
    producer = only(producers(wire, topic).active_producers)
    assert (producer.current_txn_start_offset, producer.last_sequence, producer.producer_epoch) == (-1, -1, 1)
    assert (new.describe().topics, producer.coordinator_epoch >= 0) == ([], True)
    unknown = {producers(wire, topic, 1).error_code, producers(wire, Topic.missing()).error_code}
    assert unknown == {Error.UNKNOWN_TOPIC_OR_PARTITION}


@pytest.mark.parametrize("version", schemas.versions("ListTransactions"))
def test_every_version_of_list(old, new, wire, topic, version):
    def ask(**filters):
        ours = [old.producer_id, new.producer_id]
        return settled(lambda: wire.call("ListTransactions", version, producer_id_filters=ours, **filters))

    def listed(**filters):
        return {each.transactional_id: each.transaction_state for each in ask(**filters).transaction_states}

    new.write(topic, b"a")
    assert listed() == {old.id: "Empty", new.id: "Ongoing"}
    assert listed(state_filters=["Ongoing", "ongoing"]) == {new.id: "Ongoing"}
    assert (listed(state_filters=["x"]), ask(state_filters=["x", "Empty"]).unknown_state_filters) == ({}, ["x"])
    if version >= 1:
        assert listed(state_filters=["Ongoing"], duration_filter=600_000) == {}
    if version >= 2:
        assert listed(transactional_id_pattern=f".*{new.id[-12:]}") == {new.id: "Ongoing"}
        assert listed(transactional_id_pattern=new.id[-12:]) == {}
        assert listed(transactional_id_pattern=r"(?i)TRANSACTOR\W\w+\d*").keys() == {old.id, new.id}
        assert ask(transactional_id_pattern="(").error_code == Error.INVALID_REGULAR_EXPRESSION


@pytest.mark.anabranch_only
@pytest.mark.parametrize("pattern", ["((a{1000}){1000}){1000}", "(?:)" * 5000], ids=len)
def test_a_costly_pattern_is_refused(wire, pattern):
    answer = wire.call("ListTransactions", transactional_id_pattern=pattern)
    assert answer.error_code == Error.INVALID_REGULAR_EXPRESSION


@pytest.mark.parametrize("version", schemas.versions("WriteTxnMarkers"))
def test_every_version_of_a_marker_from_outside(old, wire, topic, version):
    def abort(epoch, coordinator_epoch, partition=0, **fields):
        topics = [{"name": topic.name, "partition_indexes": [partition]}]
        marker = {"producer_id": old.producer_id, "producer_epoch": epoch, "coordinator_epoch": coordinator_epoch}
        answer = wire.call("WriteTxnMarkers", version, markers=[marker | {"topics": topics} | fields])
        return only(only(only(answer.markers).topics).partitions).error_code

    old.started().write(topic, b"a")
    assert (abort(0, 5), abort(1, 5, 1)) == (Error.INVALID_PRODUCER_EPOCH, Error.UNKNOWN_TOPIC_OR_PARTITION)
    assert version < 2 or abort(1, 5, transaction_version=2) == Error.INVALID_PRODUCER_EPOCH
    assert (abort(1, 5), abort(1, 4)) == (Error.NONE, Error.TRANSACTION_COORDINATOR_FENCED)
    assert (stable(wire, topic), committed_values(wire, topic)) == (2, [])


@pytest.mark.slow
def test_timeouts_and_expiry(start_broker, connect):
    intervals = ("abort.timed.out", "remove.expired")
    settings = {f"transaction.{name}.transaction.cleanup.interval.ms": "100" for name in intervals}
    wire = connect(start_broker(settings | {"transactional.id.expiration.ms": "8000"}))
    topic, group = wire.create(), Group(wire)
    patient = Transactor(wire).started()
    patient.write(wire.create(), b"a")
    for is_old in (True, False):
        slow = Transactor(wire, old=is_old, timeout_ms=2000).started()
        began = time.monotonic()
        slow.write(topic, b"late")
        slow.await_state("CompleteAbort")
        assert time.monotonic() - began >= 2
        assert slow.produce(topic, b"later") == slow.send_offset(group, topic, 1) == Error.INVALID_PRODUCER_EPOCH
        assert slow.end(True) == (Error.PRODUCER_FENCED if is_old else Error.INVALID_TXN_STATE)
        assert slow.init(recover=True) == Error.NONE
        slow.write(topic, b"again")
        slow.finish(True)
    assert committed_values(wire, topic) == [b"again"] * 2

    eventually("the id has expired", lambda: slow.describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND)
    assert slow.produce(topic, b"expired") == Error.INVALID_PRODUCER_ID_MAPPING
    assert patient.describe().transaction_state == "Ongoing"
