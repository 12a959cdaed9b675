"""Settings of topics and brokers: their defaults, sources, synonyms and validation."""

import pytest

from harness import schemas
from harness.batches import batch
from harness.errors import Error
from harness.waiting import eventually
from harness.wire import APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC, named, new_topic, only, unique

FROM_TOPIC, FROM_BROKER, FROM_CLUSTER, FROM_FILE, FROM_DEFAULT = range(1, 6)
BOOLEAN, STRING, INT, _, LONG, DOUBLE, LIST = range(1, 8)
NEVER = str(2**63 - 1)

TOPIC_DEFAULTS = {
    "cleanup.policy": ("delete", LIST),
    "compression.gzip.level": ("-1", INT),
    "compression.lz4.level": ("9", INT),
    "compression.type": ("producer", STRING),
    "compression.zstd.level": ("3", INT),
    "delete.retention.ms": ("86400000", LONG),
    "errors.deadletterqueue.group.enable": ("false", BOOLEAN),
    "file.delete.delay.ms": ("60000", LONG),
    "flush.messages": (NEVER, LONG),
    "flush.ms": (NEVER, LONG),
    "follower.replication.throttled.replicas": ("", LIST),
    "index.interval.bytes": ("4096", INT),
    "leader.replication.throttled.replicas": ("", LIST),
    "local.retention.bytes": ("-2", LONG),
    "local.retention.ms": ("-2", LONG),
    "max.compaction.lag.ms": (NEVER, LONG),
    "max.decompressed.message.bytes": ("2147483639", INT),
    "max.message.bytes": ("1048588", INT),
    "message.timestamp.after.max.ms": ("3600000", LONG),
    "message.timestamp.before.max.ms": (NEVER, LONG),
    "message.timestamp.type": ("CreateTime", STRING),
    "min.cleanable.dirty.ratio": ("0.5", DOUBLE),
    "min.compaction.lag.ms": ("0", LONG),
    "min.insync.replicas": ("1", INT),
    "preallocate": ("false", BOOLEAN),
    "remote.copy.lag.bytes": ("-1", LONG),
    "remote.copy.lag.ms": ("0", LONG),
    "remote.log.copy.disable": ("false", BOOLEAN),
    "remote.log.delete.on.disable": ("false", BOOLEAN),
    "remote.storage.enable": ("false", BOOLEAN),
    "retention.bytes": ("-1", LONG),
    "retention.ms": ("604800000", LONG),
    "segment.bytes": ("1073741824", INT),
    "segment.index.bytes": ("10485760", INT),
    "segment.jitter.ms": ("0", LONG),
    "segment.ms": ("604800000", LONG),
    "unclean.leader.election.enable": ("false", BOOLEAN),
}

WRONG_VALUES = [
    "cleanup.policy=shred",
    "compression.type=brotli",
    "compression.gzip.level=0",
    "compression.lz4.level=18",
    "compression.zstd.level=23",
    "delete.retention.ms=-1",
    "flush.messages=0",
    "leader.replication.throttled.replicas=x",
    "max.compaction.lag.ms=0",
    "max.message.bytes=-1",
    "max.message.bytes=2147483648",
    "message.timestamp.type=createtime",
    "min.cleanable.dirty.ratio=1.5",
    "min.compaction.lag.ms=10 max.compaction.lag.ms=5",
    "min.insync.replicas=0",
    "preallocate=yes",
    "remote.storage.enable=true",
    "retention.ms=",
    "retention.ms=-2",
    "retention.ms=1.5",
    "retention.ms=7d",
    "segment.bytes=1048575",
    "segment.ms=0",
    "log.retention.ms=1000",
    "message.format.version=3.0",
]


def synonyms(config):
    return [(synonym.name, synonym.value, synonym.source) for synonym in config.synonyms]


def own_settings(wire, topic):
    wire.create()  # Kafka shows changes in order, so whatever was accepted before this is visible now.
    configs = wire.describe_configs(TOPIC, topic.name).configs
    return {config.name: config.value for config in configs if config.config_source == FROM_TOPIC}


def replace(wire, kind, name, configs, version=None, **fields):
    resources = [{"resource_type": kind, "resource_name": name, "configs": named(configs)}]
    return only(wire.call("AlterConfigs", version, resources=resources, **fields).responses).error_code


def test_the_defaults_of_a_topic(wire, topic):
    configs = wire.describe_configs(TOPIC, topic.name).configs
    found = {config.name: (config.value, config.config_type) for config in configs if config.name != "write.caching"}
    assert found == TOPIC_DEFAULTS
    assert not any(config.read_only or config.is_sensitive or config.synonyms for config in configs)


def test_every_setting_is_accepted(wire):
    configs = {name: value for name, (value, _) in TOPIC_DEFAULTS.items()}
    assert own_settings(wire, wire.create(configs=configs)) == configs


@pytest.mark.parametrize("text", WRONG_VALUES)
def test_a_wrong_value_is_refused_by_every_api(wire, topic, text):
    configs = dict(pair.split("=") for pair in text.split())
    assert wire.try_create(new_topic(unique("topic"), configs=configs)).error_code == Error.INVALID_CONFIG
    assert replace(wire, TOPIC, topic.name, configs) == Error.INVALID_CONFIG
    changes = [(name, SET, value) for name, value in configs.items()]
    assert wire.alter(TOPIC, topic.name, ("segment.jitter.ms", SET, "1"), *changes) == Error.INVALID_CONFIG
    assert own_settings(wire, topic) == {}


def test_values_are_shown_in_their_usual_form(wire):
    configs = {"retention.ms": " +5000000 ", "preallocate": "FALSE", "cleanup.policy": "compact, delete"}
    topic = wire.create(configs=configs | {"min.cleanable.dirty.ratio": "1"})
    assert own_settings(wire, topic) == {
        "retention.ms": "5000000",
        "preallocate": "false",
        "cleanup.policy": "compact,delete",
        "min.cleanable.dirty.ratio": "1.0",
    }


@pytest.mark.parametrize("version", schemas.versions("DescribeConfigs"))
def test_every_version_of_describe_configs(wire, version):
    topic = wire.create(configs={"max.message.bytes": "5000"})
    keys = ["max.message.bytes", "cleanup.policy", "no.such"]
    answer = wire.describe_configs(TOPIC, topic.name, keys, version=version, include_synonyms=True)
    assert (answer.error_code, answer.resource_type, answer.resource_name) == (Error.NONE, TOPIC, topic.name)
    assert {config.name: (config.value, config.config_source, synonyms(config)) for config in answer.configs} == {
        "max.message.bytes": (
            "5000",
            FROM_TOPIC,
            [("max.message.bytes", "5000", FROM_TOPIC), ("message.max.bytes", "1048588", FROM_DEFAULT)],
        ),
        "cleanup.policy": ("delete", FROM_DEFAULT, [("log.cleanup.policy", "delete", FROM_DEFAULT)]),
    }


def test_an_empty_list_of_keys_means_all(wire, topic):
    assert wire.describe_configs(TOPIC, topic.name, []) == wire.describe_configs(TOPIC, topic.name, None)


def test_documentation_comes_on_request(wire, topic):
    assert wire.config(TOPIC, topic.name, "retention.ms").documentation is None
    answer = wire.describe_configs(TOPIC, topic.name, ["retention.ms"], include_documentation=True)
    assert only(answer.configs).documentation


@pytest.mark.parametrize(
    ("kind", "name", "error"),
    [
        (TOPIC, "missing-for-good", Error.UNKNOWN_TOPIC_OR_PARTITION),
        (TOPIC, "not a name", Error.INVALID_TOPIC_EXCEPTION),
        (BROKER, "99", Error.INVALID_REQUEST),
        (BROKER, "x", Error.INVALID_REQUEST),
        (0, "x", Error.INVALID_REQUEST),
    ],
)
def test_describing_a_wrong_resource(wire, kind, name, error):
    answer = wire.describe_configs(kind, name)
    assert (answer.error_code, answer.configs) == (error, [])


def test_the_settings_of_a_broker(wire):
    given = wire.config(BROKER, "0", "log.retention.check.interval.ms")
    assert (given.value, given.config_source, given.read_only) == ("500", FROM_FILE, True)
    assert synonyms(given) == [(given.name, "500", FROM_FILE), (given.name, "300000", FROM_DEFAULT)]
    default = wire.config(BROKER, "0", "message.max.bytes")
    assert (default.value, default.config_source, default.read_only) == ("1048588", FROM_DEFAULT, False)


@pytest.mark.parametrize("version", schemas.versions("AlterConfigs"))
def test_every_version_of_alter_configs(wire, version):
    topic = wire.create(configs={"retention.ms": "5000000"})
    assert replace(wire, TOPIC, topic.name, {"segment.ms": "9"}, version, validate_only=True) == Error.NONE
    assert own_settings(wire, topic) == {"retention.ms": "5000000"}
    assert replace(wire, TOPIC, topic.name, {"flush.ms": "7"}, version) == Error.NONE
    assert own_settings(wire, topic) == {"flush.ms": "7"}


@pytest.mark.parametrize("version", schemas.versions("IncrementalAlterConfigs"))
def test_every_version_of_incremental_alter_configs(wire, version):
    topic = wire.create(configs={"retention.ms": "5000000", "flush.ms": "7"})
    changes = [("flush.ms", DELETE, None), ("segment.ms", SET, "9000000"), ("retention.bytes", DELETE, None)]
    assert wire.alter(TOPIC, topic.name, *changes, version=version, validate_only=True) == Error.NONE
    assert own_settings(wire, topic) == {"retention.ms": "5000000", "flush.ms": "7"}
    assert wire.alter(TOPIC, topic.name, *changes, version=version) == Error.NONE
    assert own_settings(wire, topic) == {"retention.ms": "5000000", "segment.ms": "9000000"}


def test_lists_grow_from_their_default_and_shrink(wire, topic):
    for operation, item, expected in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
        (SUBTRACT, "delete", "compact"),
    ]:
        assert wire.alter(TOPIC, topic.name, ("cleanup.policy", operation, item)) == Error.NONE
        assert own_settings(wire, topic) == {"cleanup.policy": expected}


WRONG_CHANGES = {
    "append to a number": ([("retention.ms", APPEND, "1")], Error.INVALID_CONFIG),
    "subtract from a number": ([("retention.ms", SUBTRACT, "1")], Error.INVALID_CONFIG),
    "set to null": ([("retention.ms", SET, None)], Error.INVALID_REQUEST),
    "a key twice": ([("retention.ms", SET, "1"), ("retention.ms", SET, "2")], Error.INVALID_REQUEST),
}


@pytest.mark.parametrize("case", WRONG_CHANGES)
def test_a_wrong_change(wire, topic, case):
    changes, error = WRONG_CHANGES[case]
    assert Error(wire.alter(TOPIC, topic.name, *changes)) == error
    assert own_settings(wire, topic) == {}


def test_altering_a_wrong_resource(wire, topic):
    change = ("retention.ms", SET, "5000000")
    assert wire.alter(TOPIC, unique("missing"), change) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert replace(wire, TOPIC, unique("missing"), {}) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.alter(0, topic.name, change) == Error.INVALID_REQUEST
    assert wire.alter(BROKER, "x", ("log.retention.ms", SET, "1"), validate_only=True) == Error.INVALID_REQUEST
    assert wire.alter(BROKER, "0", ("node.id", SET, "1"), validate_only=True) == Error.INVALID_REQUEST
    twice = [{"resource_type": TOPIC, "resource_name": topic.name}] * 2
    answer = wire.call("IncrementalAlterConfigs", resources=twice)
    assert [each.error_code for each in answer.responses] == [Error.INVALID_REQUEST] * 2


def test_a_change_takes_effect(wire, topic):
    assert wire.alter(TOPIC, topic.name, ("max.message.bytes", SET, "100")) == Error.NONE
    eventually("the limit holds", lambda: wire.produce(topic, batch(b"x" * 100)).error_code == Error.MESSAGE_TOO_LARGE)


@pytest.mark.slow
def test_a_topic_inherits_from_the_broker_the_cluster_and_the_file(start_broker, connect):
    wire = connect(start_broker({"message.max.bytes": "4000", "log.retention.hours": "2"}))
    topic = wire.create()
    assert wire.config(TOPIC, topic.name, "retention.ms").value == "7200000"

    chain = [("message.max.bytes", "4000", FROM_FILE), ("message.max.bytes", "1048588", FROM_DEFAULT)]
    for resource, value, source in [("", "3000", FROM_CLUSTER), ("0", "2000", FROM_BROKER)]:
        assert wire.alter(BROKER, resource, ("message.max.bytes", SET, value)) == Error.NONE
        chain.insert(0, ("message.max.bytes", value, source))
        config = wire.await_config(TOPIC, topic.name, "max.message.bytes", value)
        assert (config.config_source, synonyms(config)) == (source, chain)
    assert wire.config(BROKER, "", "message.max.bytes").value == "3000"
    eventually("the limit holds", lambda: wire.produce(topic, batch(b"x" * 2500)).error_code == Error.MESSAGE_TOO_LARGE)

    assert wire.alter(BROKER, "0", ("message.max.bytes", DELETE, None)) == Error.NONE
    assert wire.await_config(TOPIC, topic.name, "max.message.bytes", "3000").config_source == FROM_CLUSTER


def test_list_config_resources(wire, topic):
    def listed(*kinds):
        answer = wire.call("ListConfigResources", resource_types=kinds)
        assert answer.error_code == Error.NONE
        return {(resource.resource_type, resource.resource_name) for resource in answer.config_resources}

    assert {(TOPIC, topic.name), (BROKER, "0")} <= listed()
    assert {kind for kind, _ in listed(TOPIC)} == {TOPIC}
    assert listed(BROKER) == {(BROKER, str(broker.node_id)) for broker in wire.call("Metadata", topics=[]).brokers}
    assert wire.call("ListConfigResources", resource_types=[99]).error_code == Error.UNSUPPORTED_VERSION


def test_version_0_lists_client_metrics_alone(wire, topic):
    answer = wire.call("ListConfigResources", 0)
    assert (answer.error_code, answer.config_resources) == (Error.NONE, [])
