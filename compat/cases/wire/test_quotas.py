"""DescribeClientQuotas, AlterClientQuotas, and the delays that quotas cause.

On the shared broker every entity has a user or a client id of the case's own, so that no other case is throttled.
"""

import time

import pytest

from harness import installs, schemas
from harness.batches import batch
from harness.errors import Error
from harness.programs import output_of
from harness.waiting import eventually
from harness.wire import fetch_fields, only, produce_fields, unique

USER, CLIENT = "user", "client-id"
PRODUCER, CONSUMER, REQUESTS = "producer_byte_rate", "consumer_byte_rate", "request_percentage"
EXACT, DEFAULT, ANY = range(3)
RATE = 100_000


def entry(entity, *changes):
    """`entity` maps types to names, with None for the default. A change is a key and its value, or None to remove."""
    return {
        "entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()],
        "ops": [{"key": key, "value": value or 0, "remove": value is None} for key, value in changes],
    }


def alter(wire, entity, *changes, version=None, **fields):
    answer = only(wire.call("AlterClientQuotas", version, entries=[entry(entity, *changes)], **fields).entries)
    assert {part.entity_type: part.entity_name for part in answer.entity} == entity
    return answer


def ask(wire, *components, strict=False, version=None):
    components = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in components]
    return wire.call("DescribeClientQuotas", version, components=components, strict=strict)


def values(wire, entity, version=None):
    components = [(kind, EXACT if name else DEFAULT, name) for kind, name in entity.items()]
    answer = ask(wire, *components, strict=True, version=version)
    assert answer.error_code == Error.NONE, answer
    return {value.key: value.value for found in answer.entries for value in found.values}


def limit(wire, entity, key, value):
    assert alter(wire, entity, (key, value)).error_code == Error.NONE
    eventually(f"{key} is {value}", lambda: values(wire, entity).get(key) == value)


@pytest.fixture
def client(connect):
    """A connection with a client id of its own."""
    wire = connect()
    wire.client_id = unique("client").encode()
    return wire


def produce_delay(wire, topic, size):
    answer = wire.call("Produce", **produce_fields(topic, {0: batch(bytes(size))}))
    assert only(only(answer.responses).partition_responses).error_code == Error.NONE
    return answer.throttle_time_ms


@pytest.mark.parametrize("version", schemas.versions("AlterClientQuotas"))
def test_quotas_are_set_changed_and_removed_one_by_one(wire, version):
    entity = {USER: unique("CN=a, b/%"), CLIENT: None}
    for changes, expected in [
        ([(PRODUCER, 1000), (REQUESTS, 12.5)], {PRODUCER: 1000, REQUESTS: 12.5}),
        ([(PRODUCER, 5), (CONSUMER, 7), (REQUESTS, None)], {PRODUCER: 5, CONSUMER: 7}),
        ([(PRODUCER, None), (CONSUMER, None), ("never_set", None)], {}),
    ]:
        assert alter(wire, entity, *changes, version=version).error_code == Error.NONE
        eventually(f"the quotas are {expected}", lambda expected=expected: values(wire, entity, version) == expected)
    assert ask(wire, (USER, EXACT, entity[USER]), version=version).entries == []


def test_validating_changes_nothing(wire):
    entity = {CLIENT: unique("client")}
    assert alter(wire, entity, (PRODUCER, 1), validate_only=True).error_code == Error.NONE
    assert alter(wire, entity, (PRODUCER, -1), validate_only=True).error_code == Error.INVALID_REQUEST
    limit(wire, entity, CONSUMER, 1)
    assert values(wire, entity) == {CONSUMER: 1}


@pytest.mark.parametrize(
    "changes",
    [[(PRODUCER, 0)], [(CONSUMER, -5)], [(REQUESTS, -0.5)], [(PRODUCER, 1.5)], [(PRODUCER, 1e30)], [("speed", 1)]],
    ids=str,
)
def test_a_bad_value_is_refused(wire, changes):
    answer = alter(wire, {CLIENT: unique("client")}, *changes)
    assert (answer.error_code, bool(answer.error_message)) == (Error.INVALID_REQUEST, True)


@pytest.mark.parametrize(
    "entity", [{}, {USER: ""}, {CLIENT: ""}, {"team": "a"}, {USER: "a", "ip": "192.0.2.1"}], ids=str
)
def test_a_bad_entity_is_refused_and_its_neighbour_is_not(wire, entity):
    good = {CLIENT: unique("client")}
    answers = wire.call("AlterClientQuotas", entries=[entry(each, (PRODUCER, 9)) for each in (entity, good)]).entries
    assert sorted(answer.error_code for answer in answers) == [Error.NONE, Error.INVALID_REQUEST]
    eventually("the good one is set", lambda: values(wire, good) == {PRODUCER: 9})


@pytest.mark.anabranch_only
def test_what_would_not_be_enforced_is_refused_with_all_of_its_entry(wire):
    entity = {USER: unique("user")}
    for change in [("controller_mutation_rate", 5), (REQUESTS, float("nan")), (REQUESTS, float("inf")), (PRODUCER, 2)]:
        answer = alter(wire, entity, (PRODUCER, 1), change)
        assert (answer.error_code, change[0] in answer.error_message) == (Error.INVALID_REQUEST, True)
    assert values(wire, entity) == {}
    assert alter(wire, {"ip": "192.0.2.1"}, ("connection_creation_rate", 5)).error_code == Error.INVALID_REQUEST


def test_filters(wire):
    user, name = unique("user"), unique("client")
    entities = [{USER: user}, {USER: user, CLIENT: None}, {USER: user, CLIENT: name}, {CLIENT: name}]
    for number, entity in enumerate(entities, 1):
        limit(wire, entity, PRODUCER, number)

    def found(*components, strict=False):
        return sorted(only(each.values).value for each in ask(wire, *components, strict=strict).entries)

    assert found((USER, EXACT, user)) == [1, 2, 3]
    assert found((USER, EXACT, user), strict=True) == [1]
    assert found((USER, EXACT, user), (CLIENT, DEFAULT, None)) == [2]
    assert found((CLIENT, ANY, None), (USER, EXACT, user)) == [2, 3]
    assert found((CLIENT, EXACT, name)) == [3, 4]
    assert found(("ip", ANY, None)) == found(strict=True) == []
    assert sum(user in [part.entity_name for part in each.entity] for each in ask(wire).entries) == 3


@pytest.mark.parametrize(
    ("components", "error"),
    [
        ([("", ANY, None)], Error.INVALID_REQUEST),
        ([("team", ANY, None)], Error.UNSUPPORTED_VERSION),
        ([(USER, ANY, None), (USER, DEFAULT, None)], Error.INVALID_REQUEST),
        ([(USER, ANY, None), ("ip", ANY, None)], Error.INVALID_REQUEST),
        ([(USER, EXACT, None)], Error.INVALID_REQUEST),
        ([(USER, DEFAULT, "a")], Error.INVALID_REQUEST),
        ([(USER, 3, None)], Error.INVALID_REQUEST),
    ],
    ids=str,
)
def test_a_bad_filter_is_refused(wire, components, error):
    answer = ask(wire, *components)
    assert (answer.error_code, answer.entries) == (error, None)


def test_a_producer_over_its_quota_is_served_told_its_delay_and_held_for_it(wire, client, topic):
    limit(wire, {CLIENT: client.client_id.decode()}, PRODUCER, RATE)

    def delayed():
        start = time.monotonic()
        delay_ms = produce_delay(client, topic, RATE)
        return delay_ms > 200 and start + delay_ms / 1000

    held_until = eventually("the producer is throttled", delayed)
    assert produce_delay(wire, topic, RATE) == 0
    client.metadata(topic.name)
    assert time.monotonic() >= held_until - 0.01


def test_a_consumer_over_its_quota_is_told_its_delay(wire, client, topic):
    wire.append(topic, bytes(RATE))
    limit(wire, {USER: "ANONYMOUS", CLIENT: client.client_id.decode()}, CONSUMER, RATE)
    eventually(
        "the consumer is throttled", lambda: client.call("Fetch", **fetch_fields(topic, {0: 0})).throttle_time_ms
    )
    assert wire.call("Fetch", **fetch_fields(topic, {0: 0})).throttle_time_ms == 0


@pytest.mark.parametrize("api", ["Metadata", "ListGroups", "DescribeCluster", "DescribeClientQuotas"])
def test_a_quota_of_time_delays_any_request(wire, client, api):
    limit(wire, {CLIENT: client.client_id.decode()}, REQUESTS, 0.00001)
    # Kafka charges a request's time when the next one comes.
    eventually("the client is throttled", lambda: client.call(api).throttle_time_ms)


@pytest.mark.slow
def test_the_most_specific_entity_decides(start_broker, connect):
    broker = start_broker()
    wire, me = connect(broker), "ANONYMOUS"
    topic, name = wire.create(), wire.client_id.decode()
    entities = [{USER: user} | client for user in (me, None) for client in ({CLIENT: name}, {CLIENT: None}, {})]
    entities += [{CLIENT: name}, {CLIENT: None}]
    while entities:
        for own, others in [(10**9, 1), (1, 10**9)]:
            for entity in entities:
                limit(wire, entity, PRODUCER, own if entity is entities[0] else others)
            eventually(
                f"{entities[0]} decides",
                lambda own=own: bool(produce_delay(connect(broker), topic, 1000)) == (own == 1),
            )
        limit(wire, entities.pop(0), PRODUCER, None)


@pytest.mark.slow
def test_kafkas_config_tool(wire, address):
    user, name = unique("user"), unique("client")

    def tool(arguments):
        entity = f"--entity-type users --entity-name {user} --entity-type clients --entity-name {name}"
        arguments = f"--bootstrap-server {address} {entity} {arguments}".split()
        return output_of([*installs.java("org.apache.kafka.tools.ConfigCommand"), *arguments])

    tool(f"--alter --add-config {PRODUCER}=1024,{REQUESTS}=50")
    eventually("they are set", lambda: values(wire, {USER: user, CLIENT: name}) == {PRODUCER: 1024, REQUESTS: 50})
    tool(f"--alter --delete-config {REQUESTS}")
    eventually("one is left", lambda: values(wire, {USER: user, CLIENT: name}) == {PRODUCER: 1024})
    assert f"user-principal '{user}', client-id '{name}' are {PRODUCER}=1024.0\n" in tool("--describe")
