"""The consumer protocol (KIP-848): heartbeats, epochs, assignors, static members, settings and migration."""

import struct

import pytest

from harness import installs, schemas
from harness.consumer_groups import Consumer, configure, describe, listed, places, places_in, settle, type_of
from harness.errors import Error
from harness.groups import Group, Member
from harness.programs import output_of
from harness.waiting import eventually
from harness.wire import DELETE, GROUP, SET, TIMEOUT_MS, Topic, named, only, unique

AT_ONCE = {"consumer.assignment.interval.ms": 0}


@pytest.fixture
def group(wire, topic):
    """It is configured after the topic is made, by when Kafka's coordinator has heard of that too."""
    group = Group(wire)
    configure(group, AT_ONCE)
    return group


@pytest.fixture
def topic(wire):
    return wire.create(4)


@pytest.fixture
def pair(group, topic):
    """Two members with two partitions each, at epoch 3. The first has had its own since epoch 2."""
    first, second = Consumer(group, [topic]).join(), Consumer(group, [topic]).join()
    settle(first, second)
    assert [(member.epoch, len(member.assigned)) for member in (first, second)] == [(3, 2), (3, 2)]
    return first, second


def classic_terms(topic, owned=()):
    owned_partitions = [{"topic": topic.name, "partitions": list(owned)}]
    fields = {"topics": [topic.name], "owned_partitions": owned_partitions}
    metadata = struct.pack(">h", 1) + schemas.message("ConsumerProtocolSubscription").encode(1, fields)
    return {"protocol_type": "consumer", "protocols": [{"name": "range", "metadata": metadata}]}


def classic_share(topic, user_data=None):
    fields = {"assigned_partitions": [{"topic": topic.name, "partitions": [0, 1, 2, 3]}], "user_data": user_data}
    return struct.pack(">h", 1) + schemas.message("ConsumerProtocolAssignment").encode(1, fields)


def synced_partitions(member):
    answer = member.sync({})
    assert answer.error_code == Error.NONE
    share = schemas.message("ConsumerProtocolAssignment").decode(1, schemas.Reader(answer.assignment[2:]))
    return {partition for topic in share.assigned_partitions for partition in topic.partitions}


def test_the_feature_is_advertised(wire):
    answer = wire.call("ApiVersions", 4, client_software_name="compat", client_software_version="1")
    assert {each.name: each.max_version for each in answer.supported_features}["group.version"] == 1
    assert {each.name: each.max_version_level for each in answer.finalized_features}["group.version"] == 1


@pytest.mark.parametrize("version", schemas.versions("ConsumerGroupHeartbeat"))
def test_every_version_of_the_heartbeat(group, topic, version):
    member = Consumer(group, [topic])
    joined = member.take(member.try_join(version, **({"member_id": ""} if version == 0 else {})))
    assert (bool(member.id), member.epoch, joined.heartbeat_interval_ms) == (True, 2, 5000)
    assert member.assigned == places(topic, 0, 1, 2, 3)
    again = member.try_beat(version)
    assert (again.error_code, again.member_epoch, again.assignment) == (Error.NONE, 2, None)
    left = member.try_beat(version, member_epoch=-1)
    assert (left.error_code, left.member_id, left.member_epoch) == (Error.NONE, member.id, -1)
    assert (describe(group).group_state, describe(group).group_epoch) == ("Empty", 3)


@pytest.mark.parametrize("version", schemas.versions("ConsumerGroupDescribe"))
def test_every_version_of_describe(wire, group, topic, version):
    assert describe(group, version).error_code == Error.GROUP_ID_NOT_FOUND
    assert only(wire.call("ConsumerGroupDescribe", version, group_ids=[""]).groups).error_code == Error.INVALID_GROUP_ID
    member = Consumer(group, [topic], instance_id="one", rack_id="east", server_assignor="range").join()
    found = describe(group, version, include_authorized_operations=True)
    assert (found.group_state, found.group_epoch, found.assignment_epoch) == ("Stable", 2, 2)
    assert (found.assignor_name, found.authorized_operations) == ("range", 0b1101_0100_1000)
    shown = only(found.members)
    assert (shown.member_id, shown.instance_id, shown.rack_id, shown.member_epoch) == (member.id, "one", "east", 2)
    assert (shown.client_id, shown.client_host, shown.member_type) == ("compat", "/127.0.0.1", 1 if version else -1)
    assert (shown.subscribed_topic_names, shown.subscribed_topic_regex) == ([topic.name], "")
    assert places_in(shown.assignment) == places_in(shown.target_assignment) == member.assigned
    assert only(shown.assignment.topic_partitions).topic_name == topic.name
    assert (group.describe().error_code, group.describe().group_state) == (Error.GROUP_ID_NOT_FOUND, "Dead")


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_REQUEST),
        ({"member_id": ""}, Error.INVALID_REQUEST),
        ({"instance_id": " "}, Error.INVALID_REQUEST),
        ({"rack_id": ""}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topic_partitions": None}, Error.INVALID_REQUEST),
        ({"topic_partitions": listed(places(Topic.missing(), 0))}, Error.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"member_epoch": -3}, Error.INVALID_REQUEST),
        ({"member_epoch": -1}, Error.GROUP_ID_NOT_FOUND),
        ({"member_epoch": 1}, Error.GROUP_ID_NOT_FOUND),
        ({"server_assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "a)|(b"}, Error.INVALID_REGULAR_EXPRESSION),
        ({"subscribed_topic_regex": r"(a)\1"}, Error.INVALID_REGULAR_EXPRESSION),
    ],
)
def test_a_refused_join_makes_no_group(wire, fields, error):
    group = Group(wire)
    answer = Consumer(group).try_join(**fields)
    assert (answer.error_code, bool(answer.error_message)) == (error, True)
    assert group.id not in [each.group_id for each in wire.call("ListGroups").groups]


@pytest.mark.anabranch_only
@pytest.mark.parametrize("regex", ["((a{1000}){1000}){1000}", "(" * 8000 + ")" * 8000, "a" * 20_000], ids=len)
def test_a_costly_regular_expression_is_refused(group, regex):
    assert Consumer(group).try_join(subscribed_topic_regex=regex).error_code == Error.INVALID_REGULAR_EXPRESSION


def test_a_partition_moves_only_after_its_owner_has_let_go(group, topic):
    first, second = Consumer(group, [topic]).join(), Consumer(group, [topic]).join()
    everything = set(first.assigned)
    first.beat()
    assert (first.epoch, len(first.assigned), second.epoch) == (2, 2, 3)
    first.beat(topic_partitions=listed(everything))
    second.beat()
    assert (first.epoch, second.assigned, describe(group).group_state) == (2, set(), "Reconciling")
    first.acknowledge()
    second.beat()
    assert (first.epoch, second.assigned, describe(group).group_state) == (3, everything - first.assigned, "Stable")
    first.beat(member_epoch=-1)
    assert describe(group).group_state == "Assigning"
    second.beat()
    assert (second.epoch, second.assigned) == (4, everything)


def test_wrong_epochs(pair):
    first, second = pair
    own, all_four = listed(first.assigned), listed(first.assigned | second.assigned)
    for epoch, owned in [(4, own), (1, own), (2, None), (2, all_four)]:
        assert first.try_beat(member_epoch=epoch, topic_partitions=owned).error_code == Error.FENCED_MEMBER_EPOCH
    assert first.beat(member_epoch=2, topic_partitions=own).member_epoch == 3
    for epoch in (3, -1):
        assert first.try_beat(member_id="other", member_epoch=epoch).error_code == Error.UNKNOWN_MEMBER_ID
    for full in (first.try_join(), first.try_join(member_epoch=3, topic_partitions=own)):
        assert (full.member_epoch, places_in(full.assignment)) == (3, first.assigned)


def test_commits_and_fetches_go_by_the_member_epoch(wire, group, topic, pair):
    first, second = pair
    (_, own), (_, other) = min(first.assigned), min(second.assigned)
    assert [first.commit(topic, own, 3), first.commit(topic, other, 3), first.commit(topic, own, 2)] == [Error.NONE] * 3
    stale = [first.commit(topic, own, 4), first.commit(topic, own, 1), first.commit(topic, other, 2)]
    assert stale == [Error.STALE_MEMBER_EPOCH] * 3
    assert first.commit(topic, own, 3, version=8) == Error.UNSUPPORTED_VERSION
    assert group.commit(topic, 1) == Error.UNKNOWN_MEMBER_ID
    for member_id, epoch, error in [
        (first.id, 3, Error.NONE),
        (None, -1, Error.NONE),
        (first.id, 2, Error.STALE_MEMBER_EPOCH),
        ("other", 3, Error.UNKNOWN_MEMBER_ID),
    ]:
        asked = {"group_id": group.id, "member_id": member_id, "member_epoch": epoch, "topics": None}
        assert only(wire.call("OffsetFetch", groups=[asked]).groups).error_code == error


def test_listing_and_deleting(wire, group, topic):
    def listing(**filters):
        found = [each for each in wire.call("ListGroups", **filters).groups if each.group_id == group.id]
        return [(each.group_type, each.protocol_type, each.group_state) for each in found]

    member = Consumer(group, [topic]).join()
    assert member.commit(topic, 0, member.epoch) == Error.NONE
    assert listing(types_filter=["Consumer"], states_filter=["stable"]) == [("consumer", "consumer", "Stable")]
    assert listing(types_filter=["classic"]) == listing(states_filter=["Reconciling"]) == []
    first = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    kept = only(only(wire.call("OffsetDelete", group_id=group.id, topics=first).topics).partitions)
    assert (kept.error_code, group.delete()) == (Error.GROUP_SUBSCRIBED_TO_TOPIC, Error.NON_EMPTY_GROUP)
    member.beat(member_epoch=-1)
    assert (group.commit(topic, 2), group.delete()) == (Error.NONE, Error.NONE)
    assert (listing(), group.committed(topic)) == ([], -1)


def test_a_topic_that_appears_grows_and_goes(wire, group):
    name = unique("topic")
    member = Consumer(group, subscribed_topic_names=[name]).join()
    assert member.assigned == set()
    topic = wire.create(1, name=name)
    member.await_assignment(places(topic, 0))
    wire.call("CreatePartitions", topics=[{"name": name, "count": 2, "assignments": None}], timeout_ms=TIMEOUT_MS)
    member.await_assignment(places(topic, 0, 1))
    wire.delete(name)
    member.await_assignment(set())


def test_a_regular_expression_matches_whole_names_and_later_topics(wire, group):
    prefix = unique("topic")
    first, _ = wire.create(name=f"{prefix}.1"), wire.create(name=f"{prefix}.1x")
    member = Consumer(group, subscribed_topic_regex=rf"\Q{prefix}.\E\d").join()
    member.await_assignment(places(first, 0))
    second = wire.create(name=f"{prefix}.2")
    member.await_assignment(places(first, 0) | places(second, 0))
    member.beat(subscribed_topic_regex="")
    member.await_assignment(set())


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_the_assignors(wire, group, assignor):
    topics = [wire.create(3), wire.create(3)]
    members = [Consumer(group, topics, server_assignor=assignor).join() for _ in range(2)]
    settle(*members)
    assert members[0].assigned ^ members[1].assigned == places(topics[0], 0, 1, 2) | places(topics[1], 0, 1, 2)
    if assignor == "uniform":
        assert [len(member.assigned) for member in members] == [3, 3]
    else:
        assert sorted(sorted(index for _, index in member.assigned) for member in members) == [[0, 0, 1, 1], [2, 2]]


def test_a_static_member_keeps_its_seat(group, topic):
    old, other = Consumer(group, [topic], instance_id="one").join(), Consumer(group, [topic]).join()
    settle(old, other)
    new = Consumer(group, [topic], instance_id="one")
    assert new.try_join().error_code == Error.UNRELEASED_INSTANCE_ID
    assert old.try_beat(member_epoch=-2).member_epoch == -2
    assert old.try_beat().error_code == Error.FENCED_MEMBER_EPOCH
    assert (new.join().epoch, new.assigned, describe(group).group_epoch) == (3, old.assigned, 3)
    assert old.try_beat().error_code == Error.FENCED_INSTANCE_ID
    assert other.try_beat(instance_id="two").error_code == Error.UNKNOWN_MEMBER_ID
    left = group.wire.call("LeaveGroup", group_id=group.id, members=[{"member_id": "", "group_instance_id": "one"}])
    assert only(left.members).error_code == Error.NONE
    other.await_assignment(places(topic, 0, 1, 2, 3))


def test_a_member_that_does_not_let_go_is_removed(group, topic):
    slow, other = Consumer(group, [topic], rebalance_timeout_ms=200).join(), Consumer(group, [topic]).join()
    slow.beat()
    other.await_assignment(places(topic, 0, 1, 2, 3))
    assert slow.try_beat().error_code == Error.UNKNOWN_MEMBER_ID


def test_a_groups_own_settings(wire, group):
    key = "consumer.heartbeat.interval.ms"
    assert [(each.name, each.value, each.source) for each in wire.config(GROUP, group.id, key).synonyms] == [
        (f"group.{key}", "5000", 5)
    ]
    for name, value in [(key, "4999"), (key, "15001"), (key, "x"), ("consumer.session.timeout.ms", "1"), ("no", "1")]:
        assert wire.alter(GROUP, group.id, (name, SET, value)) == Error.INVALID_CONFIG
    assert wire.alter(GROUP, "", (key, SET, "6000")) == wire.describe_configs(GROUP, "").error_code
    assert wire.describe_configs(GROUP, "").error_code == Error.INVALID_REQUEST

    resource = {"resource_type": GROUP, "resource_name": group.id, "configs": named({key: "6000"})}
    assert only(wire.call("AlterConfigs", resources=[resource]).responses).error_code == Error.NONE
    assert wire.await_config(GROUP, group.id, key, "6000").config_source == 8
    assert wire.config(GROUP, group.id, "consumer.assignment.interval.ms").value == "1000"
    member = Consumer(group).join()
    eventually("the member is told", lambda: member.beat().heartbeat_interval_ms == 6000)

    def is_listed():
        found = wire.call("ListConfigResources", resource_types=[GROUP]).config_resources
        return group.id in [each.resource_name for each in found]

    assert is_listed()
    assert wire.alter(GROUP, group.id, (key, DELETE, None)) == Error.NONE
    eventually("the group has no settings", lambda: not is_listed())


def test_a_live_group_moves_to_the_consumer_protocol_and_back(group, topic, connect):
    old = Member(group, connect(), **classic_terms(topic))
    old.join()
    old.sync({old.id: classic_share(topic)})
    new = Consumer(group, [topic]).join()
    assert (type_of(group), new.epoch, new.assigned) == ("consumer", 2, set())
    assert {each.member_id: each.member_type for each in describe(group).members} == {old.id: 0, new.id: 1}
    assert (old.heartbeat(), old.commit(topic, 1)) == (Error.REBALANCE_IN_PROGRESS, Error.NONE)
    assert old.heartbeat(member_id=new.id) == Error.UNKNOWN_MEMBER_ID
    assert Member(group, connect()).try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL

    old.join_fields |= classic_terms(topic, range(4))
    joined, kept = old.join(), synced_partitions(old)
    assert (joined.generation_id, joined.leader, joined.protocol_name, len(kept)) == (1, "", "range", 2)
    assert new.beat().assignment is None
    old.join_fields |= classic_terms(topic, kept)
    assert (old.join().generation_id, synced_partitions(old)) == (2, kept)
    assert (old.heartbeat(), old.heartbeat(generation_id=1)) == (Error.NONE, Error.ILLEGAL_GENERATION)
    new.await_assignment(places(topic, *{0, 1, 2, 3} - kept))

    new.beat(member_epoch=-1)
    assert (type_of(group), old.heartbeat()) == ("classic", Error.REBALANCE_IN_PROGRESS)
    assert (old.join().leader, old.generation, group.committed(topic)) == (old.id, 3, 1)


@pytest.mark.parametrize("kind", ["not consumers", "data of its own"])
def test_a_classic_group_that_cannot_move(group, topic, connect, kind):
    old = Member(group, connect(), **({} if kind == "not consumers" else classic_terms(topic)))
    old.join()
    old.sync({old.id: classic_share(topic, b"data")})
    assert Consumer(group, [topic]).try_join().error_code == Error.GROUP_ID_NOT_FOUND
    assert (type_of(group), old.heartbeat()) == ("classic", Error.NONE)


@pytest.mark.slow
@pytest.mark.one_node
def test_a_kill_costs_no_rebalance_and_kafka_reads_the_records(start_broker, connect, tmp_path):
    broker = start_broker(
        {
            "offsets.topic.num.partitions": "1",
            "group.consumer.min.session.timeout.ms": "1000",
            "group.consumer.min.heartbeat.interval.ms": "100",
            "group.consumer.max.size": "3",
        }
    )
    wire = connect(broker)
    group, topic = Group(wire), wire.create(4)
    configure(group, AT_ONCE)
    members = [Consumer(group, [topic]).join(), Consumer(group, subscribed_topic_regex=topic.name).join()]
    eventually("the expression is matched", lambda: settle(*members) or members[1].assigned)
    Member(group, connect(broker), **classic_terms(topic)).join()
    assert Consumer(group, [topic]).try_join().error_code == Error.GROUP_MAX_SIZE_REACHED
    members[0].beat()
    before = describe(group)

    broker.kill()
    broker.start()
    group.wire = wire = Group(connect(broker), group.id).wire
    assert describe(group) == before
    assert wire.config(GROUP, group.id, "consumer.assignment.interval.ms").value == "0"

    # A session is as long as it was at the member's last heartbeat.
    configure(group, {"consumer.session.timeout.ms": 1000, "consumer.heartbeat.interval.ms": 100})
    eventually("the member is told", lambda: members[0].beat().heartbeat_interval_ms == 100)
    eventually("it has expired", lambda: members[0].id not in [each.member_id for each in describe(group).members])

    offsets = Topic("__consumer_offsets", wire.metadata("__consumer_offsets").topic_id)
    segment = tmp_path / f"{0:020}.log"
    segment.write_bytes(wire.fetch(offsets, 0).records)
    dumper = installs.java("org.apache.kafka.tools.DumpLogSegments")
    dump = output_of([*dumper, "--offsets-decoder", "--files", segment])
    assert "Error" not in dump
    for field in ("metadataHash", "supportedProtocols", "assignmentTimestamp", "assignmentEpochs", topic.name):
        assert field in dump
