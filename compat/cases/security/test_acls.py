"""One table of principals, ACLs and requests; and the APIs and the tool that manage ACLs."""

from contextlib import closing

import pytest

from harness import installs, schemas
from harness.acls import (
    ANY,
    EVERYTHING,
    MATCH,
    PREFIXED,
    acl,
    command_as_root,
    described,
    enforcing_broker,
    log_in,
    replace_all,
)
from harness.batches import batch
from harness.consumer_groups import Consumer, describe, places
from harness.errors import Error
from harness.groups import Group, Member
from harness.programs import output_of
from harness.waiting import eventually
from harness.wire import BROKER, LATEST, SET, TIMEOUT_MS, TOPIC, Topic, Wire, new_topic, only, unique

REFUSALS = {
    *(Error.TOPIC_AUTHORIZATION_FAILED, Error.GROUP_AUTHORIZATION_FAILED),
    *(Error.CLUSTER_AUTHORIZATION_FAILED, Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
}


@pytest.fixture(scope="module")
def broker(product, tmp_path_factory, nodes):
    with enforcing_broker(product, tmp_path_factory.mktemp("acls"), nodes) as broker:
        yield broker


@pytest.fixture
def root(broker):
    with closing(Wire(broker.address)) as wire:
        yield wire


def error_of(answer):
    """The first error code in an answer, however deep."""
    if isinstance(answer, list):
        return next(filter(None, map(error_of, answer)), Error.NONE)
    fields = getattr(answer, "__dict__", {})
    return fields.get("error_code") or error_of(list(fields.values())) if fields else Error.NONE


def allowed(wire, topic, group):
    """The names of the requests that are not refused, and of the lists that show the topic or the group."""
    group.wire, member, missing = wire, Member(group, wire, protocol_type="", protocols=[]), f"{topic.name}-missing"
    member.join_fields |= {"session_timeout_ms": 1}  # Refused after the rights are checked, so that no group forms.
    first = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    epochs = [{"topic": topic.name, "partitions": [{"partition": 0, "current_leader_epoch": -1}]}]
    change = ("retention.ms", SET, "5000000")
    grown = [{"name": topic.name, "count": 2, "assignments": None}]
    answers = {
        "produce": wire.produce(topic, batch(b"a")),
        "fetch": wire.fetch(topic, 0),
        "offsets": wire.list_offset(topic, LATEST),
        "epochs": wire.call("OffsetForLeaderEpoch", replica_id=-1, topics=epochs),
        "metadata": wire.metadata(topic.name),
        "partitions": wire.call("DescribeTopicPartitions", topics=[{"name": topic.name}]),
        "producer-id": wire.call("InitProducerId", transactional_id=None),
        "create": wire.try_create(new_topic(missing), validate_only=True),
        "auto-create": wire.metadata(missing, create=True),
        "grow": wire.call("CreatePartitions", topics=grown, validate_only=True, timeout_ms=TIMEOUT_MS),
        "trim": wire.delete_records(topic, 0),
        "configs": wire.describe_configs(TOPIC, topic.name),
        "broker-configs": wire.describe_configs(BROKER, "0"),
        "config-resources": wire.call("ListConfigResources", resource_types=[BROKER]),
        "log-dirs": wire.call("DescribeLogDirs", topics=[]),
        "acls": wire.call("DescribeAcls", **EVERYTHING),
        "delete-acls": wire.call("DeleteAcls", filters=[EVERYTHING | {"principal_filter": "User:nobody"}]),
        "coordinator": wire.call("FindCoordinator", coordinator_keys=[group.id]),
        "describe-group": group.describe(),
        "join": member.try_join(),
        "committed": group.fetch_offsets(topic, 0),
    }
    codes = {name: error_of(answer) for name, answer in answers.items()} | {
        "alter": wire.alter(TOPIC, topic.name, change, validate_only=True),
        "alter-broker": wire.alter(BROKER, "0", ("log.retention.ms", SET, "5000000"), validate_only=True),
        "heartbeat": member.heartbeat(member_id="nobody"),
        "commit": group.commit(topic, 1),
    }
    names = {name for name, code in codes.items() if code not in REFUSALS}
    if topic.name in [found.name for found in wire.call("Metadata", topics=None).topics]:
        names.add("topic-listed")
    if group.id in [found.group_id for found in wire.call("ListGroups").groups]:
        names.add("group-listed")
    last = {
        "delete-offsets": error_of(wire.call("OffsetDelete", group_id=group.id, topics=first)),
        "delete-group": group.delete(),
        "delete": error_of(wire.call("DeleteTopics", topics=[{"name": topic.name}], timeout_ms=TIMEOUT_MS)),
    }
    return names | {name for name, code in last.items() if code not in REFUSALS}


SEES_TOPIC = "offsets epochs metadata partitions topic-listed"
SEES_GROUP = "coordinator describe-group group-listed"
WRITES = f"{SEES_TOPIC} produce producer-id"
ALL_OF_TOPIC = f"{WRITES} fetch grow trim configs alter delete"
ALL_OF_GROUP = f"{SEES_GROUP} join heartbeat delete-group"
ALL_OF_CLUSTER = "epochs producer-id create broker-configs alter-broker config-resources log-dirs acls delete-acls"
ALL = f"{ALL_OF_TOPIC} {ALL_OF_GROUP} {ALL_OF_CLUSTER} auto-create commit committed delete-offsets"

# Who asks, the ACLs, and what is allowed. T is the topic's name and G the group's; `create` is of T with a suffix.
TABLE = [
    ("alice", "", ""),
    ("root", "deny User:root all topic *; deny User:* all group *", ALL),
    ("alice", "allow User:alice read topic T", f"{SEES_TOPIC} fetch"),
    ("alice", "allow User:alice write topic T", WRITES),
    ("alice", "allow User:alice describe topic T", SEES_TOPIC),
    ("alice", "allow User:alice delete topic T", f"{SEES_TOPIC} trim delete"),
    ("alice", "allow User:alice alter topic T", f"{SEES_TOPIC} grow"),
    ("alice", "allow User:alice describe_configs topic T", "configs"),
    ("alice", "allow User:alice alter_configs topic T", "configs alter"),
    ("alice", "allow User:alice all topic T", ALL_OF_TOPIC),
    ("bob", "allow User:alice all topic T; allow User:Bob all topic T; allow Group:bob all topic T", ""),
    ("bob", "allow User:* write topic *", WRITES),
    ("alice", "allow User:alice create topic T+", "create"),
    ("alice", "allow User:alice all topic T+", f"{ALL_OF_TOPIC} create auto-create"),
    ("alice", "allow User:alice read topic Tx+; allow User:alice read topic *+; allow User:alice all txn T", ""),
    ("alice", "allow User:alice write topic other", "producer-id"),
    ("alice", "allow User:alice write topic T; deny User:alice write topic T+", SEES_TOPIC),
    ("alice", "allow User:alice write topic T+; deny User:alice write topic T", f"{SEES_TOPIC} producer-id"),
    ("alice", "allow User:alice all topic T; deny User:* all topic *", ""),
    ("alice", "allow User:alice read topic T; deny User:alice describe topic T", "fetch"),
    ("alice", "allow User:alice delete topic T; deny User:alice describe topic T", "trim"),
    (
        "alice",
        "allow User:alice read topic T 127.0.0.1; allow User:alice write topic T 10.0.0.1",
        f"{SEES_TOPIC} fetch",
    ),
    (
        "alice",
        "allow User:alice read topic T 127.0.0.0/8; deny User:alice all topic T 10.0.0.0/8",
        f"{SEES_TOPIC} fetch",
    ),
    ("alice", "allow User:alice all topic T; deny User:alice all topic T 127.0.0.1", ""),
    ("alice", "allow User:alice describe group G", SEES_GROUP),
    ("alice", "allow User:alice read group G", f"{SEES_GROUP} join heartbeat"),
    ("alice", "allow User:alice delete group G+", f"{SEES_GROUP} delete-group"),
    (
        "alice",
        "allow User:alice describe group G; allow User:* describe topic T",
        f"{SEES_GROUP} {SEES_TOPIC} committed",
    ),
    (
        "alice",
        "allow User:alice all group *; allow User:alice read topic T",
        f"{ALL_OF_GROUP} {SEES_TOPIC} fetch commit committed delete-offsets",
    ),
    ("alice", "allow User:alice describe cluster kafka-cluster", "log-dirs acls group-listed"),
    ("alice", "allow User:alice alter cluster kafka-cluster", "log-dirs acls delete-acls group-listed"),
    ("alice", "allow User:alice create cluster kafka-cluster", "create"),
    ("alice", "allow User:alice idempotent_write cluster kafka-cluster", "producer-id"),
    ("alice", "allow User:alice cluster_action cluster kafka-cluster", "epochs"),
    ("alice", "allow User:alice describe_configs cluster kafka-cluster", "broker-configs config-resources"),
    ("alice", "allow User:alice all cluster kafka-cluster", f"{ALL_OF_CLUSTER} group-listed delete"),
]


def acls_of(text, topic, group):
    def named(entry):
        name = entry["resource_name"]
        return entry | {"resource_name": {"T": topic.name, "Tx": f"{topic.name}x", "G": group.id}.get(name, name)}

    return [named(acl(line)) for line in text.split(";") if line]


@pytest.mark.parametrize(("user", "acls", "expected"), TABLE, ids=[f"{user}: {acls}" for user, acls, _ in TABLE])
def test_the_table(broker, root, user, acls, expected):
    topic, group = root.create(), Group(root)
    assert group.commit(topic, 0) == Error.NONE
    replace_all(root, acls_of(acls, topic, group))
    with closing(log_in(broker, user)) as wire:
        assert allowed(wire, topic, group) == set(expected.split())


def test_a_change_reaches_a_live_connection_and_its_fetch_session(broker, root):
    topic = root.create()
    replace_all(root, [acl(f"allow User:alice read topic {topic.name}")])
    with closing(log_in(broker, "alice")) as wire:
        asked = [{"topic_id": topic.id, "partitions": [{"partition": 0, "partition_max_bytes": 1000}]}]
        session = wire.call("Fetch", session_epoch=0, topics=asked).session_id
        replace_all(root, [])
        root.append(topic, b"secret")
        partition = only(only(wire.call("Fetch", session_id=session, session_epoch=1).responses).partitions)
        assert (partition.error_code, partition.records) == (Error.TOPIC_AUTHORIZATION_FAILED, b"")


def test_a_forbidden_topic_looks_like_a_forbidden_name(broker, root):
    topic = root.create()
    replace_all(root, [])
    with closing(log_in(broker, "alice")) as wire:
        present, missing = (vars(wire.metadata(name)) | {"name": ""} for name in (topic.name, Topic.missing().name))
        assert present == missing
        by_id = only(wire.call("Metadata", topics=[{"name": None, "topic_id": topic.id}]).topics)
        assert (by_id.error_code, by_id.name, by_id.partitions) == (Error.TOPIC_AUTHORIZATION_FAILED, None, [])


def test_authorized_operations_and_the_settings_of_a_new_topic(broker, root):
    topic, group, new = root.create(), Group(root), unique("topic")
    assert group.commit(topic, 0) == Error.NONE
    text = "allow User:* write topic T; allow User:* read group G; allow User:* create cluster kafka-cluster"
    replace_all(root, acls_of(text, topic, group))
    with closing(log_in(broker, "alice")) as wire:
        wanted = {"include_topic_authorized_operations": True, "include_cluster_authorized_operations": True}
        answer = wire.call("Metadata", 10, topics=[{"name": topic.name}], **wanted)
        assert (only(answer.topics).topic_authorized_operations, answer.cluster_authorized_operations) == (0x110, 0)
        answer = wire.call("DescribeGroups", groups=[group.id], include_authorized_operations=True)
        assert only(answer.groups).authorized_operations == 0x108
        created = wire.try_create(new_topic(new))
        assert (created.error_code, created.topic_config_error_code) == (Error.NONE, Error.TOPIC_AUTHORIZATION_FAILED)
        assert not created.configs


def test_a_consumer_group_shows_only_topics_that_may_be_described(broker, root):
    prefix, group = unique("topic"), Group(root)
    topic, hidden = root.create(name=f"{prefix}-open"), root.create(name=f"{prefix}-hidden")
    replace_all(root, acls_of("allow User:* read group G; allow User:alice describe topic T", topic, group))
    with closing(log_in(broker, "alice")) as alice, closing(log_in(broker, "bob")) as bob:
        member = Consumer(Group(alice, group.id), subscribed_topic_regex=f"{prefix}.*")
        assert member.try_join(subscribed_topic_names=[hidden.name]).error_code == Error.TOPIC_AUTHORIZATION_FAILED
        member.join().await_assignment(places(topic, 0))
        assert describe(member.group).error_code == Error.NONE
        refused = describe(Group(bob, group.id))
        assert (refused.error_code, refused.members) == (Error.TOPIC_AUTHORIZATION_FAILED, [])


@pytest.mark.parametrize("version", schemas.versions("CreateAcls"))
def test_every_version_of_the_acl_apis(root, version):
    replace_all(root, [])
    entry = acl("deny RedpandaRole:ünï read topic pay.+ 10.0.0.1")
    results = root.call("CreateAcls", version, creations=[entry, entry]).results
    assert [result.error_code for result in results] == [Error.NONE] * 2
    assert eventually("it is listed", lambda: described(root, version)) == [entry]
    deleted = only(only(root.call("DeleteAcls", version, filters=[EVERYTHING]).filter_results).matching_acls)
    assert (deleted.error_code, deleted.resource_name, deleted.pattern_type) == (Error.NONE, "pay.", PREFIXED)
    assert (deleted.principal, deleted.host) == (entry["principal"], entry["host"])
    eventually("it is gone", lambda: not described(root, version))


def test_filters(root):
    texts = ["User:a read topic pay", "User:b write topic pa+", "User:b read topic *", "User:* all group pay 10.0.0.1"]
    acls = [acl(f"allow {text}") for text in texts] + [acl("deny User:a read topic other")]
    replace_all(root, acls)
    for filters, expected in [
        ({"resource_name_filter": "pay"}, {0, 3}),
        ({"resource_name_filter": "pay", "pattern_type_filter": MATCH, "resource_type_filter": 2}, {0, 1, 2}),
        ({"pattern_type_filter": PREFIXED}, {1}),
        ({"principal_filter": "User:a"}, {0, 4}),
        ({"host_filter": "*", "operation": 3, "permission_type": 3}, {0, 2}),
    ]:
        assert {acls.index(found) for found in described(root, **filters)} == expected, filters


WRONG_ACLS = {
    "no name": {"resource_name": ""},
    "a principal without a type": {"principal": "alice"},
    "another cluster": {"resource_type": 4, "resource_name": "other"},
    "no host": {"host": ""},
    "a wrong network": {"host": "10.0.0.0/99"},
}


@pytest.mark.parametrize("case", WRONG_ACLS)
def test_a_wrong_acl_is_refused_alone(root, case):
    replace_all(root, [])
    good = acl("allow User:alice read topic good")
    wrong, fine = root.call("CreateAcls", creations=[good | WRONG_ACLS[case], good]).results
    assert (wrong.error_code, bool(wrong.error_message), fine.error_code) == (Error.INVALID_REQUEST, True, Error.NONE)
    assert eventually("the good one is listed", lambda: described(root)) == [good]


@pytest.mark.anabranch_only
@pytest.mark.parametrize("field", ["resource_type", "resource_pattern_type", "operation", "permission_type"])
@pytest.mark.parametrize("code", [0, ANY, 99])
def test_a_code_that_no_acl_can_have(root, field, code):
    creation = acl("allow User:alice read topic t") | {field: code}
    assert only(root.call("CreateAcls", creations=[creation]).results).error_code == Error.INVALID_REQUEST


def test_without_an_authorizer_there_are_no_acls(wire):
    creations = [acl("allow User:alice read topic t")]
    assert wire.call("DescribeAcls", **EVERYTHING).error_code == Error.SECURITY_DISABLED
    assert only(wire.call("CreateAcls", creations=creations).results).error_code == Error.SECURITY_DISABLED
    assert only(wire.call("DeleteAcls", filters=[EVERYTHING]).filter_results).error_code == Error.SECURITY_DISABLED


@pytest.mark.slow
def test_kafkas_acl_tool(broker, root):
    def tool(arguments):
        command = [*installs.java("org.apache.kafka.tools.AclCommand"), "--bootstrap-server", broker.address]
        return output_of([*command, *arguments.split()])

    replace_all(root, [])
    tool("--add --allow-principal User:alice --consumer --topic orders --group billing")
    eventually("all three are listed", lambda: len(described(root)) == 3)
    assert "(principal=User:alice, host=*, operation=READ, permissionType=ALLOW)" in tool("--list --group billing")
    tool("--remove --force --topic orders")
    eventually("only the group's is left", lambda: described(root) == [acl("allow User:alice read group billing")])


@pytest.mark.anabranch_only
def test_users_roles_and_acls_hold_on_every_node_at_once_and_outlast_the_controller(product, tmp_path):
    def may_describe(node):
        with closing(log_in(node, "alice")) as alice:
            return alice.metadata("orders").error_code != Error.TOPIC_AUTHORIZATION_FAILED

    with enforcing_broker(product, tmp_path, nodes=3) as controller:
        _, second, third = controller.peers
        command_as_root(second, "security", "role", "create", "readers")
        command_as_root(third, "security", "role", "assign", "readers", "--principal", "alice")
        assert not any(map(may_describe, controller.peers))
        with closing(Wire(second.address)) as root:
            root.call("CreateAcls", creations=[acl("allow RedpandaRole:readers read topic orders")])
            assert all(map(may_describe, controller.peers))
            eventually("it controls", lambda: root.call("Metadata", topics=[]).controller_id == controller.node_id)

        controller.kill()
        assert may_describe(third)
        command_as_root(third, "security", "role", "unassign", "readers", "--principal", "alice")
        assert not may_describe(second)
        controller.start()
        assert not may_describe(controller)
