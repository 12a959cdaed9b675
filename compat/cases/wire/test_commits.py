"""The offsets that groups commit: OffsetCommit, OffsetFetch, OffsetDelete and expiry."""

import struct

import pytest

from harness import schemas
from harness.errors import Error
from harness.groups import Group, Member
from harness.waiting import eventually
from harness.wire import Topic, only, unique


def entry(answer):
    found = only(only(answer.topics).partitions)
    assert (answer.error_code, found.error_code) == (Error.NONE, Error.NONE)
    return found.committed_offset, found.committed_leader_epoch, found.metadata


def delete_offset(group, topic, partition=0):
    topics = [{"name": topic.name, "partitions": [{"partition_index": partition}]}]
    answer = group.wire.call("OffsetDelete", group_id=group.id, topics=topics)
    return Error(answer.error_code or only(only(answer.topics).partitions).error_code)


def consumer_of(group, wire, topic):
    subscription = struct.pack(">hih", 0, 1, len(topic.name)) + topic.name.encode() + struct.pack(">i", -1)
    return Member(group, wire, protocol_type="consumer", protocols=[{"name": "range", "metadata": subscription}])


@pytest.mark.parametrize("version", schemas.versions("OffsetCommit"))
def test_every_version_of_offset_commit(group, topic, version):
    assert group.commit(topic, 42, version=version, epoch=7, metadata="né") == Error.NONE
    assert entry(group.fetch_offsets(topic, 0)) == (42, 7 if version >= 6 else -1, "né")


@pytest.mark.parametrize("version", schemas.versions("OffsetFetch"))
def test_every_version_of_offset_fetch(group, topic, version):
    assert entry(group.fetch_offsets(topic, 0, version=version)) == (-1, -1, "")
    assert group.commit(topic, 42, epoch=0, metadata="note") == Error.NONE
    by_name = group.fetch_offsets(topic, 0, version=version)
    assert entry(by_name) == (42, 0 if version >= 5 else -1, "note")
    assert version < 2 or group.fetch_offsets(None, version=version) == by_name


def test_several_groups_at_once(wire, group, topic):
    other, missing = Group(wire), unique("missing")
    assert group.commit(topic, 1) == other.commit(topic, 2) == Error.NONE
    asked = [{"group_id": group_id, "topics": None} for group_id in (group.id, other.id, missing)]
    answer = {each.group_id: each for each in wire.call("OffsetFetch", groups=asked, require_stable=True).groups}
    assert (entry(answer[group.id])[0], entry(answer[other.id])[0]) == (1, 2)
    assert (answer[missing].error_code, answer[missing].topics) == (Error.NONE, [])


def test_any_offset_may_be_committed(group, topic):
    for offset in (2**63 - 1, 5, 0, -1, -7):
        assert (group.commit(topic, offset), group.committed(topic)) == (Error.NONE, offset)


def test_metadata_has_a_limit_and_null_is_empty(group, topic):
    assert group.commit(topic, 1, metadata="x" * 4096) == Error.NONE
    assert group.commit(topic, 2, metadata="x" * 4097) == Error.OFFSET_METADATA_TOO_LARGE
    assert group.committed(topic) == 1
    assert group.commit(topic, 3, metadata=None) == Error.NONE
    assert entry(group.fetch_offsets(topic, 0)) == (3, -1, "")


def test_unknown_topics_and_partitions(group, topic):
    assert group.commit(Topic.missing(), 1, version=9) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert group.commit(Topic.missing(), 1, version=10) == Error.UNKNOWN_TOPIC_ID
    assert group.commit(topic, 1, 1) == group.commit(topic, 1, -1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    by_id = group.fetch_offsets(Topic.missing(), 0, version=10)
    assert only(only(by_id.topics).partitions).error_code == Error.UNKNOWN_TOPIC_ID


def test_each_partition_is_committed_or_refused_alone(wire, group):
    topic = wire.create(2)
    partitions = [{"partition_index": n, "committed_offset": 9, "committed_metadata": "x" * 5000 * n} for n in range(3)]
    answer = wire.call("OffsetCommit", group_id=group.id, topics=[{"topic_id": topic.id, "partitions": partitions}])
    errors = {each.partition_index: each.error_code for each in only(answer.topics).partitions}
    assert errors == {0: Error.NONE, 1: Error.OFFSET_METADATA_TOO_LARGE, 2: Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert (group.committed(topic, 0), group.committed(topic, 1)) == (9, -1)


def test_a_commit_from_outside_makes_an_empty_group(group, topic):
    assert group.commit(topic, 1) == Error.NONE
    described = group.describe()
    assert (described.group_state, described.protocol_type) == ("Empty", "")


def test_a_member_of_a_group_that_does_not_exist(group, topic):
    member = {"member_id": "stranger", "generation_id_or_member_epoch": 1}
    assert group.commit(topic, 1, version=8, **member) == Error.ILLEGAL_GENERATION
    assert group.commit(topic, 1, version=9, **member) == Error.GROUP_ID_NOT_FOUND


def test_only_its_members_commit_for_a_live_group(group, connect, topic):
    member = Member(group, connect()).settle()
    assert member.commit(topic, 1) == Error.NONE
    assert group.commit(topic, 2) == member.commit(topic, 2, member_id="stranger") == Error.UNKNOWN_MEMBER_ID
    assert member.commit(topic, 2, generation_id_or_member_epoch=9) == Error.ILLEGAL_GENERATION
    member.leave()
    assert (member.commit(topic, 2), group.committed(topic)) == (Error.UNKNOWN_MEMBER_ID, 1)
    assert (group.commit(topic, 3), group.committed(topic)) == (Error.NONE, 3)


def test_pipelined_commits_take_effect_in_the_order_sent(wire, group, topic):
    frames = []
    for offset in range(50):
        topics = [{"topic_id": topic.id, "partitions": [{"committed_offset": offset}]}]
        frames.append(wire.frame("OffsetCommit", group_id=group.id, topics=topics))
        frames.append(wire.frame("OffsetFetch", groups=[{"group_id": group.id, "topics": None}]))
    wire.send_frames(b"".join(frames))
    for offset in range(50):
        wire.receive()
        assert entry(only(wire.receive().groups))[0] == offset


def test_deleting_a_topic_deletes_its_offsets(wire, group, topic):
    assert group.commit(topic, 5) == Error.NONE
    wire.delete(topic.name)
    eventually("the offset is gone", lambda: group.fetch_offsets(None).topics == [])
    assert group.committed(wire.create(name=topic.name)) == -1


def test_deleting_offsets(wire, group):
    topic = wire.create(2)
    assert delete_offset(group, topic) == Error.GROUP_ID_NOT_FOUND
    assert group.commit(topic, 5, 0) == group.commit(topic, 6, 1) == Error.NONE
    assert delete_offset(group, topic) == delete_offset(group, topic) == Error.NONE
    assert (group.committed(topic, 0), group.committed(topic, 1)) == (-1, 6)
    assert delete_offset(group, topic, 2) == delete_offset(group, Topic.missing()) == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_the_offsets_of_a_subscribed_topic_cannot_be_deleted(wire, connect, group, topic):
    other, member = wire.create(), consumer_of(group, connect(), topic).settle()
    assert member.commit(topic, 1) == member.commit(other, 1) == Error.NONE
    assert (delete_offset(group, topic), delete_offset(group, other)) == (Error.GROUP_SUBSCRIBED_TO_TOPIC, Error.NONE)
    assert (group.committed(topic), group.committed(other)) == (1, -1)


def test_the_offsets_of_another_kind_of_live_group_cannot_be_deleted(connect, group, topic):
    Member(group, connect()).settle()
    assert delete_offset(group, topic) == Error.NON_EMPTY_GROUP


@pytest.mark.slow
def test_offsets_expire_unless_a_member_subscribes(start_broker, connect):
    broker = start_broker({"offsets.retention.minutes": "1", "offsets.retention.check.interval.ms": "500"})
    wire = connect(broker)
    read, unread = wire.create(), wire.create()
    live, idle, brief = Group(wire), Group(wire), Group(wire)
    member = consumer_of(live, connect(broker), read).settle()
    assert member.commit(read, 1) == member.commit(unread, 1) == idle.commit(read, 1) == Error.NONE
    assert brief.commit(read, 1, version=2, retention_time_ms=1000) == Error.NONE

    eventually("the commit with its own retention expires", lambda: brief.committed(read) == -1)
    assert idle.committed(read) == 1
    eventually("the idle group expires", lambda: not member.heartbeat() and idle.describe().group_state == "Dead", 150)
    eventually("the unread topic expires", lambda: live.committed(unread) == -1)
    assert live.committed(read) == 1
