"""SASL as raw requests: each version, bad messages and tokens, requests out of turn, and sessions."""

import base64
import functools
import hashlib
import hmac
import ssl
import threading
import time
from contextlib import closing, suppress
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from harness import schemas
from harness.connection import Connection, framed
from harness.errors import Error
from harness.security import AUDIENCE, ISSUER, PASSWORD, SESSION_MS, USER, credential, token
from harness.waiting import eventually
from harness.wire import only, unique

PLAIN = f"\0{USER}\0{PASSWORD}".encode()
SCRAM = "SCRAM-SHA-256"


def choose(connection, mechanism, version=1):
    assert connection.call("SaslHandshake", version, mechanism=mechanism).error_code == Error.NONE
    return connection


def say(connection, message, version=None):
    return connection.call("SaslAuthenticate", version, auth_bytes=message)


def scram_proof(first, challenge, password, nonce=None):
    fields = dict(field.split("=", 1) for field in challenge.decode().split(","))
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(fields["s"]), int(fields["i"]))
    key, unproved = hmac.digest(salted, b"Client Key", "sha256"), f"c=biws,r={nonce or fields['r']}".encode()
    signature = hmac.digest(hashlib.sha256(key).digest(), b",".join([first[3:], challenge, unproved]), "sha256")
    return unproved + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))


def scram(connection, user, password, nonce=None):
    first = f"n,,n={user},r=abcdef".encode()
    answer = say(choose(connection, SCRAM), first)
    return answer if answer.error_code else say(connection, scram_proof(first, answer.auth_bytes, password, nonce))


def show(connection, text):
    answer = say(choose(connection, "OAUTHBEARER"), f"n,,\x01auth=Bearer {text}\x01\x01".encode())
    # Kafka explains a refusal in a challenge, and fails the login once that is acknowledged.
    return say(connection, b"\x01") if answer.auth_bytes else answer


def is_served(connection):
    with suppress(ConnectionError):
        return bool(connection.call("Metadata", topics=[]).brokers)
    return False


def check_failed(connection, answer, error=Error.SASL_AUTHENTICATION_FAILED):
    assert answer.error_code == error
    assert connection.is_closed_without_answer()


@pytest.mark.parametrize("version", schemas.versions("SaslAuthenticate"))
def test_a_login_at_each_version(stranger, version):
    connection = stranger()
    assert connection.call("ApiVersions", 0).error_code == Error.NONE
    answer = say(choose(connection, "PLAIN"), PLAIN, version)
    assert (answer.error_code, answer.auth_bytes, getattr(answer, "session_lifetime_ms", 0)) == (Error.NONE, b"", 0)
    assert only(connection.call("Metadata", topics=[{"name": "hidden"}]).topics).error_code == (
        Error.TOPIC_AUTHORIZATION_FAILED
    )


@pytest.mark.parametrize("password", [PASSWORD, "wrong"])
def test_after_the_first_handshake_version_messages_are_bare(stranger, password):
    connection, first = choose(stranger(), SCRAM, 0), f"n,,n={USER},r=abcdef".encode()

    def exchange(message):
        connection.socket.sendall(framed(message))
        return connection.receive_bytes()

    proof = scram_proof(first, exchange(first), password)
    if password == PASSWORD:
        assert exchange(proof).startswith(b"v=")
        assert is_served(connection)
    else:
        connection.socket.sendall(framed(proof))
        assert connection.is_closed_without_answer()


@pytest.mark.parametrize("mechanism", ["GSSAPI", "plain", ""])
def test_a_mechanism_that_is_not_offered(stranger, mechanism):
    connection = stranger()
    answer = connection.call("SaslHandshake", mechanism=mechanism)
    assert sorted(answer.mechanisms) == ["OAUTHBEARER", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    check_failed(connection, answer, Error.UNSUPPORTED_SASL_MECHANISM)


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        *(("PLAIN", message) for message in (b"", b"\0\0", b"\0alice\0wrong", PLAIN + b"\0", b"root" + PLAIN, b"\xff")),
        *((SCRAM, message) for message in (b"", b"n,,n=alice", b"n,,r=a,n=alice", b"n,a=root,n=alice,r=a", b"\xff")),
        (SCRAM, b"p=tls-unique,,n=alice,r=a"),
        *(("OAUTHBEARER", message) for message in (b"", b"n,,\x01\x01")),
        pytest.param("OAUTHBEARER", b"n,,\x01auth=Basic a\x01\x01", marks=pytest.mark.anabranch_only),
    ],
)
def test_a_bad_message_is_answered_and_ends_the_connection(stranger, mechanism, message):
    connection = choose(stranger(), mechanism)
    answer = say(connection, message)
    assert answer.error_message
    check_failed(connection, answer)


def test_scram_needs_the_password_and_the_servers_nonce(stranger):
    assert scram(stranger(), USER, PASSWORD).error_code == Error.NONE
    answers = []
    for login in [(USER, "wrong"), ("nobody", PASSWORD), (USER, PASSWORD, "abcdef")]:
        connection = stranger()
        answers.append(scram(connection, *login))
        check_failed(connection, answers[-1])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("change", [{"exp": 1000}, {"iss": "other"}, {"aud": "other"}, {"sub": ""}], ids=str)
def test_a_token_with_a_wrong_claim(stranger, keys, change):
    connection = stranger()
    check_failed(connection, show(connection, token(keys, **change)))


def test_a_token_must_be_signed_and_bounds_its_session(stranger, keys):
    connection, good = stranger(), token(keys)
    check_failed(
        connection, show(connection, f"{token(keys, sub='root').rpartition('.')[0]}.{good.rpartition('.')[2]}")
    )
    answer = show(stranger(), good)
    assert answer.error_code == Error.NONE
    assert 3_000_000 < answer.session_lifetime_ms <= 3_600_000


def test_nothing_else_is_served_before_a_login(stranger):
    connection = stranger()
    connection.send("Metadata", topics=[])
    assert connection.is_closed_without_answer()
    connection = stranger()
    with suppress(ConnectionError):  # Kafka closes without an answer.
        assert say(connection, PLAIN).error_code == Error.ILLEGAL_SASL_STATE
    assert not is_served(connection)


def test_a_second_handshake_ends_a_login(stranger):
    connection = choose(stranger(), SCRAM)
    check_failed(connection, connection.call("SaslHandshake", mechanism="PLAIN"), Error.ILLEGAL_SASL_STATE)


def test_sasl_is_out_of_turn_where_no_login_is_due(stranger, wire):
    logged_in = stranger()
    say(choose(logged_in, "PLAIN"), PLAIN)
    for connection in (logged_in, wire):
        assert connection.call("SaslHandshake", mechanism="PLAIN").error_code == Error.ILLEGAL_SASL_STATE
        assert say(connection, PLAIN).error_code == Error.ILLEGAL_SASL_STATE
        assert is_served(connection)


@pytest.mark.slow
def test_after_a_session_only_the_same_user_gets_back_in(stranger, wire, await_credentials):
    other = unique("user")
    wire.call("AlterUserScramCredentials", upsertions=[credential(other, "secret")])
    await_credentials(other, {1: 4096})
    late, same, changed = connections = [stranger("BRIEF") for _ in range(3)]
    assert [scram(connection, USER, PASSWORD).session_lifetime_ms for connection in connections] == [SESSION_MS] * 3
    time.sleep(SESSION_MS / 1000 + 0.1)
    assert not is_served(late)
    check_failed(changed, scram(changed, other, "secret"))
    assert scram(same, USER, PASSWORD).session_lifetime_ms == SESSION_MS
    assert is_served(same)


@pytest.mark.anabranch_only
@pytest.mark.usefixtures("secured")
@pytest.mark.one_node
def test_keys_come_over_https_only_from_a_trusted_server(start_broker, keys, cleanup):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "broker.pem")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=keys)
    server = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), handler))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()
    cleanup.callback(server.shutdown)
    settings = {"sasl.oauthbearer.expected.issuer": ISSUER, "sasl.oauthbearer.expected.audience": AUDIENCE}
    settings["sasl.oauthbearer.jwks.endpoint.url"] = f"https://127.0.0.1:{server.server_port}/jwks.json"
    broker = start_broker(settings | {"sasl.enabled.mechanisms": "OAUTHBEARER"}, listeners={"SASL": "SASL_PLAINTEXT"})

    def is_taken():
        with closing(Connection(f"127.0.0.1:{broker.ports['SASL']}")) as connection:
            return show(connection, token(keys)).error_code == Error.NONE

    assert not is_taken()
    assert "cannot read the keys" in broker.output()
    broker.stop()
    broker.wrapper = ["env", f"SSL_CERT_FILE={keys / 'ca.crt'}"]
    broker.start()
    eventually("the token is taken", is_taken)
