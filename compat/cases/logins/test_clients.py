"""Outside clients log in by each mechanism and by a certificate. Each writes, reads, and sees only its own topics."""

import re
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.net.sasl.oauth import AbstractTokenProvider

from harness import installs
from harness.confluent import Confluent, take
from harness.programs import output_of
from harness.security import PASSWORD, USER, token
from harness.wire import unique

# The listener, the protocol and the mechanism.
WAYS = {
    "plain": ("SASL", "SASL_PLAINTEXT", "PLAIN"),
    "scram-256": ("SASL", "SASL_PLAINTEXT", "SCRAM-SHA-256"),
    "scram-512": ("SASL", "SASL_PLAINTEXT", "SCRAM-SHA-512"),
    "token": ("SASL", "SASL_PLAINTEXT", "OAUTHBEARER"),
    "plain-tls": ("SASLTLS", "SASL_SSL", "PLAIN"),
    "scram-tls": ("SASLTLS", "SASL_SSL", "SCRAM-SHA-512"),
    "certificate": ("MUTUAL", "SSL", None),
}
each_way = pytest.mark.parametrize(("listener", "protocol", "mechanism"), WAYS.values(), ids=WAYS)
# Larger than a TLS record, and than a request before a login.
VALUE = b"x" * 200_000
JAVA_SECURITY = "org.apache.kafka.common.security"


@pytest.fixture
def topic(wire):
    return wire.create(name=unique("own"))


def check_listing(names, topic):
    assert topic.name in names
    assert "hidden" not in names


@each_way
def test_librdkafka(at, keys, cleanup, topic, listener, protocol, mechanism):
    settings = {"security_protocol": protocol, "ssl_ca_location": str(keys / "ca.crt")}
    if mechanism == "OAUTHBEARER":
        settings |= {"sasl_mechanism": mechanism, "oauth_cb": lambda _: (token(keys), time.time() + 3600)}
    elif mechanism:
        settings |= {"sasl_mechanism": mechanism, "sasl_username": USER, "sasl_password": PASSWORD}
    else:
        settings |= {
            "ssl_certificate_location": str(keys / f"{USER}.crt"),
            "ssl_key_location": str(keys / f"{USER}.key"),
        }
    clients = Confluent(at(listener), cleanup)
    producer = clients.producer(**settings)
    producer.produce(topic.name, VALUE)
    assert producer.flush(60) == 0
    check_listing(producer.list_topics(timeout=60).topics, topic)
    assert take(clients.reader(topic, group_id=topic.name, **settings), 1)[0].value() == VALUE


@each_way
def test_kafka_python(at, keys, topic, listener, protocol, mechanism):
    class Tokens(AbstractTokenProvider):
        def token(self):
            return token(keys)

    settings = {"bootstrap_servers": at(listener), "security_protocol": protocol, "ssl_cafile": str(keys / "ca.crt")}
    if mechanism:
        settings |= {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": Tokens()}
        settings |= {"sasl_plain_username": USER, "sasl_plain_password": PASSWORD}
    else:
        settings |= {"ssl_certfile": str(keys / f"{USER}.crt"), "ssl_keyfile": str(keys / f"{USER}.key")}
    with closing(KafkaProducer(**settings)) as producer:
        assert producer.send(topic.name, VALUE).get(60).offset == 0
    with closing(KafkaConsumer(auto_offset_reset="earliest", consumer_timeout_ms=60_000, **settings)) as consumer:
        check_listing(consumer.topics(), topic)
        consumer.assign([TopicPartition(topic.name, 0)])
        assert next(consumer).value == VALUE


@pytest.mark.slow
@each_way
def test_franz_go(at, keys, topic, listener, protocol, mechanism):
    environment = {"BROKER": at(listener), "PROTOCOL": protocol, "MECHANISM": mechanism or "", "KEYS": str(keys)}
    environment |= {"TOPIC": topic.name, "NAME": USER, "PASSWORD": PASSWORD, "TOKEN": token(keys)}
    tests = installs.go_tests("franz-go-logins", "./logins")
    assert "--- PASS: TestLogin " in output_of([tests, "-test.v"], environment=environment)


def java_settings(keys, directory, protocol, mechanism):
    settings = {"security.protocol": protocol, "ssl.truststore.type": "PEM", "ssl.truststore.location": keys / "ca.crt"}
    if mechanism == "OAUTHBEARER":
        (directory / "jwt").write_text(token(keys))
        settings["sasl.oauthbearer.token.endpoint.url"] = (directory / "jwt").as_uri()
        settings["sasl.login.callback.handler.class"] = f"{JAVA_SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler"
        module = "oauthbearer.OAuthBearerLoginModule required"
    elif mechanism:
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        module += f' required username="{USER}" password="{PASSWORD}"'
    else:
        (directory / "user.pem").write_text("".join((keys / f"{USER}.{end}").read_text() for end in ("key", "crt")))
        return settings | {"ssl.keystore.type": "PEM", "ssl.keystore.location": directory / "user.pem"}
    return settings | {"sasl.mechanism": mechanism, "sasl.jaas.config": f"{JAVA_SECURITY}.{module};"}


@pytest.mark.slow
def test_java(at, keys, wire, topic, tmp_path):
    """One JVM takes every way. On the listener with brief sessions it stays until it has logged in again."""
    ways = WAYS | {"again": ("BRIEF", "SASL_PLAINTEXT", "SCRAM-SHA-256")}
    for name, (listener, protocol, mechanism) in ways.items():
        settings = java_settings(keys, tmp_path, protocol, mechanism) | {"bootstrap.servers": at(listener)}
        (tmp_path / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    output_of([*installs.java_client("Logins"), topic.name, *(tmp_path / name for name in ways)])
    assert {value.rstrip() for value in wire.values(topic)} == {name.encode() for name in ways}


# Before 2.6.1 it repeats part of the SCRAM nonce, which Kafka 4 refuses.
@pytest.mark.parametrize("mechanism", ["PLAIN", pytest.param("SCRAM-SHA-256", marks=pytest.mark.anabranch_only)])
def test_an_old_librdkafka(at, wire, topic, mechanism):
    settings = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism}
    settings |= {"sasl.username": USER, "sasl.password": PASSWORD}
    options = [f"-X{key}={value}" for key, value in settings.items()]
    output_of([*installs.kcat(), "-F", "/dev/null", "-b", at("SASL"), *options, "-P", "-t", topic.name], "hello\n")
    assert wire.values(topic) == [b"hello"]


@pytest.mark.slow
def test_the_config_tool_keeps_users(secured, at, cleanup, await_credentials):
    user = unique("user")

    def tool(*arguments):
        command = [*installs.java("org.apache.kafka.tools.ConfigCommand"), "--bootstrap-server", secured.address]
        return output_of([*command, "--entity-type", "users", "--entity-name", user, *arguments])

    tool("--alter", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=secret]")
    await_credentials(user, {2: 8192})
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": user, "sasl_password": "secret"}
    assert Confluent(at("SASL"), cleanup).producer(security_protocol="SASL_PLAINTEXT", **login).list_topics(timeout=60)
    assert re.search(f"{user}.*SCRAM-SHA-512=iterations=8192", tool("--describe"))
    tool("--alter", "--delete-config", "SCRAM-SHA-512")
    await_credentials(user, {})
