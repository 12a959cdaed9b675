"""Classic groups: joining, syncing, leaving, expiry, static members, and how a group is described."""

import time

import pytest

from harness import schemas
from harness.errors import Error
from harness.groups import Group, Member, rebalance
from harness.waiting import eventually
from harness.wire import only, unique

GROUP_OPERATIONS = 0b1101_0100_1000


@pytest.fixture
def member(group, connect):
    return lambda **join_fields: Member(group, connect(), **join_fields)


@pytest.fixture
def pair(member):
    """A stable group of a leader and a follower, in generation 2."""

    def pair(leader_fields=(), **follower_fields):
        leader, follower = member(**dict(leader_fields)).settle(), member(**follower_fields)
        rebalance(leader, follower)
        assert leader.sync({leader.id: b"leader's", follower.id: b"follower's"}).error_code == Error.NONE
        assert follower.sync({}).assignment == b"follower's"
        return leader, follower

    return pair


def protocols(*names):
    return [{"name": name, "metadata": name.encode()} for name in names]


def member_ids(group):
    return {each.member_id for each in group.describe().members}


@pytest.mark.parametrize("version", schemas.versions("FindCoordinator"))
def test_every_version_of_find_coordinator(wire, group, version):
    answer = wire.call("FindCoordinator", version, key=group.id, coordinator_keys=[group.id, "other"])
    brokers = [(each.node_id, each.host, each.port) for each in wire.call("Metadata", topics=[]).brokers]
    assert [each.key for each in answer.coordinators] == ([group.id, "other"] if version >= 4 else [])
    for found in answer.coordinators or [answer]:
        assert found.error_code == Error.NONE
        assert (found.node_id, found.host, found.port) in brokers


def test_an_unknown_kind_of_coordinator(wire):
    answer = wire.call("FindCoordinator", key_type=9, coordinator_keys=["a"])
    assert only(answer.coordinators).error_code == Error.INVALID_REQUEST


@pytest.mark.parametrize("version", schemas.versions("JoinGroup"))
def test_every_version_of_join_group(member, version):
    first = member()
    answer = first.join(version)
    assert (answer.generation_id, answer.protocol_name, answer.leader) == (1, "first", first.id)
    assert (answer.protocol_type, answer.skip_assignment) == ("opaque" if version >= 7 else None, False)
    assert first.id.startswith("compat-")
    assert [(each.member_id, each.metadata) for each in answer.members] == [(first.id, b"\x00\xffopaque")]


@pytest.mark.parametrize("version", schemas.versions("SyncGroup"))
def test_every_version_of_sync_group(member, version):
    first = member()
    first.join()
    answer = first.sync({first.id: b"\xffshare"}, version)
    assert (answer.error_code, answer.assignment) == (Error.NONE, b"\xffshare")
    assert (answer.protocol_type, answer.protocol_name) == (("opaque", "first") if version >= 5 else (None, None))
    assert first.sync({first.id: b"ignored"}, version).assignment == b"\xffshare"


@pytest.mark.parametrize("version", schemas.versions("Heartbeat"))
def test_every_version_of_heartbeat(member, version):
    first = member().settle()
    assert first.heartbeat(version) == Error.NONE
    assert first.heartbeat(version, generation_id=2) == Error.ILLEGAL_GENERATION
    assert first.heartbeat(version, member_id="stranger") == Error.UNKNOWN_MEMBER_ID
    assert first.heartbeat(version, group_id=unique("missing")) == Error.UNKNOWN_MEMBER_ID
    assert first.heartbeat(version, group_id="") == Error.INVALID_GROUP_ID


@pytest.mark.parametrize("version", schemas.versions("LeaveGroup"))
def test_every_version_of_leave_group(group, member, version):
    first = member().settle()
    for error in (Error.NONE, Error.UNKNOWN_MEMBER_ID):
        answer = first.leave(version)
        errors = (answer.error_code, [(each.member_id, each.error_code) for each in answer.members])
        assert errors == ((Error.NONE, [(first.id, error)]) if version >= 3 else (error, []))
    assert group.await_state("Empty").members == []
    assert member().join().generation_id == 3


@pytest.mark.parametrize("version", schemas.versions("DescribeGroups"))
def test_every_version_of_describe_groups(wire, group, member, version):
    missing = group.describe(version)
    assert (missing.error_code, missing.group_state) == (Error.GROUP_ID_NOT_FOUND if version >= 6 else 0, "Dead")
    first = member(group_instance_id="instance").settle()
    answer = only(wire.call("DescribeGroups", version, groups=[group.id], include_authorized_operations=True).groups)
    assert (answer.error_code, answer.group_state, answer.protocol_type) == (Error.NONE, "Stable", "opaque")
    assert answer.protocol_data == "first"
    assert answer.authorized_operations == (GROUP_OPERATIONS if version >= 3 else -(2**31))
    assert vars(only(answer.members)) == {
        "member_id": first.id,
        "group_instance_id": "instance" if version >= 4 else None,
        "client_id": "compat",
        "client_host": "/127.0.0.1",
        "member_metadata": b"\x00\xffopaque",
        "member_assignment": b"share",
    }


def listed(wire, group, version=None, **filters):
    answer = wire.call("ListGroups", version, **filters)
    assert answer.error_code == Error.NONE
    return [(g.protocol_type, g.group_state, g.group_type) for g in answer.groups if g.group_id == group.id]


@pytest.mark.parametrize("version", schemas.versions("ListGroups"))
def test_every_version_of_list_groups(wire, group, member, version):
    assert listed(wire, group, version) == []
    member().settle()
    assert listed(wire, group, version) == [("opaque", "Stable" * (version >= 4), "classic" * (version >= 5))]


def test_the_filters_of_list_groups(wire, group, member):
    member().settle()
    assert listed(wire, group, states_filter=["Empty", "STABLE"], types_filter=["Classic"])
    assert not listed(wire, group, states_filter=["Empty"])
    assert not listed(wire, group, states_filter=["no such"])
    assert not listed(wire, group, types_filter=["consumer"])


@pytest.mark.parametrize("version", schemas.versions("DeleteGroups"))
def test_every_version_of_delete_groups(wire, group, member, topic, version):
    assert group.delete(version) == Error.GROUP_ID_NOT_FOUND
    first = member().settle()
    assert first.commit(topic, 5) == Error.NONE
    assert group.delete(version) == Error.NON_EMPTY_GROUP
    first.leave()
    assert group.delete(version) == Error.NONE
    assert (listed(wire, group), group.committed(topic)) == ([], -1)
    assert member().join().generation_id == 1


WRONG_JOINS = {
    "no group id": ({"group_id": ""}, Error.INVALID_GROUP_ID),
    "a short session": ({"session_timeout_ms": 999}, Error.INVALID_SESSION_TIMEOUT),
    "a long session": ({"session_timeout_ms": 1_800_001}, Error.INVALID_SESSION_TIMEOUT),
    "no protocol type": ({"protocol_type": ""}, Error.INCONSISTENT_GROUP_PROTOCOL),
    "no protocols": ({"protocols": []}, Error.INCONSISTENT_GROUP_PROTOCOL),
    "an unknown member id": ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
}


@pytest.mark.parametrize("existing", [False, True], ids=["new group", "stable group"])
@pytest.mark.parametrize("case", WRONG_JOINS)
def test_a_wrong_join(member, case, existing):
    first = member().settle() if existing else None
    fields, error = WRONG_JOINS[case]
    answer = member().try_join(**fields)
    assert (Error(answer.error_code), answer.generation_id, answer.members) == (error, -1, [])
    assert not first or first.heartbeat() == Error.NONE


def test_a_member_must_share_a_protocol_with_the_group(member):
    member().settle()
    assert member(protocol_type="other").try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
    assert member(protocols=protocols("other")).try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL


def test_the_chosen_protocol_is_one_that_all_know(member):
    leader, follower = member(protocols=protocols("a", "b")).settle(), member(protocols=protocols("c", "b"))
    answer = rebalance(leader, follower)
    assert (answer.protocol_name, [each.metadata for each in answer.members]) == ("b", [b"b", b"b"])


def test_a_rebalance_step_by_step(group, member, topic):
    leader, follower = member().settle(), member()
    follower.send_join()
    preparing = group.await_state("PreparingRebalance")
    assert (preparing.protocol_data, {each.member_assignment for each in preparing.members}) == ("", {b"share", b""})
    assert leader.heartbeat() == leader.sync({}).error_code == Error.REBALANCE_IN_PROGRESS
    assert leader.commit(topic, 1) == Error.NONE, "a member commits its work before it joins again"

    to_leader, to_follower = leader.join(), follower.joined()
    assert {each.member_id for each in to_leader.members} == {leader.id, follower.id}
    assert (to_follower.generation_id, to_follower.leader, to_follower.members) == (2, leader.id, [])
    assert group.describe().group_state == "CompletingRebalance"
    assert (leader.heartbeat(), leader.commit(topic, 2)) == (Error.NONE, Error.REBALANCE_IN_PROGRESS)

    assert leader.sync({leader.id: b"all", "stranger": b"ignored"}).assignment == b"all"
    assert follower.sync({}).assignment == b""
    assert leader.commit(topic, 3, generation_id_or_member_epoch=1) == Error.ILLEGAL_GENERATION
    assert (group.describe().group_state, group.committed(topic)) == ("Stable", 1)


def test_a_wrong_sync(member):
    first = member()
    first.join()
    for fields, error in [
        ({"generation_id": 2}, Error.ILLEGAL_GENERATION),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"group_id": unique("missing")}, Error.UNKNOWN_MEMBER_ID),
        ({"group_id": ""}, Error.INVALID_GROUP_ID),
        ({"protocol_type": "other"}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_name": "other"}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ]:
        answer = first.sync({first.id: b"share"}, **fields)
        assert (Error(answer.error_code), answer.assignment) == (error, b""), fields


def test_a_waiting_sync_is_ended_by_the_next_rebalance(member):
    leader, follower = member().settle(), member()
    rebalance(leader, follower)
    follower.send_sync({})
    member().send_join()
    assert follower.wire.receive().error_code == Error.REBALANCE_IN_PROGRESS


def test_who_starts_a_rebalance_by_joining_again(group, pair):
    leader, follower = pair()
    assert (follower.join().generation_id, leader.heartbeat()) == (2, Error.NONE)
    leader.send_join()
    group.await_state("PreparingRebalance")
    assert follower.join().generation_id == leader.joined().generation_id == 3
    leader.sync({})
    follower.join_fields["protocols"] = [{"name": "first", "metadata": b"changed"}]
    follower.send_join()
    group.await_state("PreparingRebalance")


def test_a_follower_leads_once_the_leader_has_left(pair):
    leader, follower = pair()
    leader.leave()
    assert (follower.heartbeat(), leader.heartbeat()) == (Error.REBALANCE_IN_PROGRESS, Error.UNKNOWN_MEMBER_ID)
    answer = follower.join()
    assert (answer.generation_id, answer.leader, len(answer.members)) == (3, follower.id, 1)


def test_a_silent_member_expires(group, pair):
    leader, follower = pair(session_timeout_ms=3000)
    eventually("the follower expires", lambda: leader.heartbeat() == Error.REBALANCE_IN_PROGRESS)
    assert (member_ids(group), follower.heartbeat()) == ({leader.id}, Error.UNKNOWN_MEMBER_ID)


def test_heartbeats_keep_a_member_beyond_its_session(member):
    session_s = 4

    def is_kept():
        renewed = time.monotonic()
        first = member(session_timeout_ms=session_s * 1000).settle()
        for _ in range(25):
            assert first.wire.is_silent_for(0.2)
            sent, error = time.monotonic(), first.heartbeat()
            if error == Error.UNKNOWN_MEMBER_ID and time.monotonic() - renewed >= session_s:
                return False  # The machine stalled for a whole session, so the broker is right.
            assert error == Error.NONE
            renewed = sent
        return True

    eventually("every heartbeat is sent in time", is_kept)


def test_a_member_that_does_not_join_again_in_time_is_dropped(member):
    idle, newcomer = member(rebalance_timeout_ms=3000).settle(), member(rebalance_timeout_ms=3000)
    answer = newcomer.join()
    assert (answer.leader, len(answer.members), idle.heartbeat()) == (newcomer.id, 1, Error.UNKNOWN_MEMBER_ID)


def test_a_leader_that_never_syncs_is_dropped(group, member):
    first = member(rebalance_timeout_ms=1000)
    first.join()
    eventually("it is dropped", lambda: first.heartbeat() == Error.UNKNOWN_MEMBER_ID)


def test_a_closed_connection_does_not_end_a_membership(connect, member):
    first = member().settle()
    first.wire.close()
    first.wire = connect()
    assert first.heartbeat() == Error.NONE


def test_a_static_follower_comes_back_without_a_rebalance(group, member, pair, topic):
    leader, old = pair(group_instance_id="instance")
    new = member(group_instance_id="instance")
    assert (new.join().generation_id, new.sync({}).assignment, leader.heartbeat()) == (2, b"follower's", Error.NONE)
    assert new.id.startswith("instance-")
    assert member_ids(group) == {leader.id, new.id} != {leader.id, old.id}
    errors = [old.heartbeat(), old.commit(topic, 1), old.sync({}).error_code, old.try_join().error_code]
    assert [*errors, only(old.leave().members).error_code] == [Error.FENCED_INSTANCE_ID] * 5


@pytest.mark.parametrize("version", [8, 9])
def test_a_static_leader_comes_back_and_does_not_assign(member, pair, version):
    old, follower = pair({"group_instance_id": "instance"})
    new = member(group_instance_id="instance")
    answer = new.join(version)
    expected = (new.id, 2, True) if version >= 9 else (old.id, 0, False)
    assert (answer.leader, len(answer.members), answer.skip_assignment) == expected
    assert (new.sync({}).assignment, follower.heartbeat()) == (b"leader's", Error.NONE)


def test_an_admin_removes_static_members_by_instance_id(wire, group, pair):
    leader, _ = pair(group_instance_id="instance")
    answer = wire.call("LeaveGroup", group_id=group.id, members=[{"group_instance_id": i} for i in ("instance", "no")])
    assert [(each.group_instance_id, each.error_code) for each in answer.members] == [
        ("instance", Error.NONE),
        ("no", Error.UNKNOWN_MEMBER_ID),
    ]
    assert leader.heartbeat() == Error.REBALANCE_IN_PROGRESS


def test_leaving_a_group_that_does_not_exist(member):
    stranger = member()
    stranger.id = "stranger"
    assert stranger.leave(2).error_code == Error.UNKNOWN_MEMBER_ID
    assert only(stranger.leave().members).error_code == Error.UNKNOWN_MEMBER_ID


@pytest.mark.slow
def test_the_initial_delay_and_the_size_limit(start_broker, connect):
    broker = start_broker({"group.initial.rebalance.delay.ms": "3000", "group.max.size": "2"})
    group = Group(connect(broker))
    first, second, third = (Member(group, connect(broker)) for _ in range(3))
    first.send_join()
    second.send_join()
    assert first.joined().generation_id == second.joined().generation_id == 1
    assert third.try_join().error_code == Error.GROUP_MAX_SIZE_REACHED
