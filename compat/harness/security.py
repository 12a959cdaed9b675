"""A broker with a listener for each way to connect, ACLs enforced, and one user who starts with no rights.

Its PLAINTEXT listener is a superuser's, through which cases make topics and grant rights.
"""

import base64
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import installs
from harness.brokers import BRISK_SETTINGS, HOST, Broker, Kafka, Product, cluster
from harness.connection import Connection
from harness.errors import Error
from harness.waiting import eventually

# The password has the characters that SCRAM and JAAS treat specially.
USER, PASSWORD = "alice", "open, se=same"
ISSUER, AUDIENCE = "compat", "kafka"
LISTENERS = {
    "SASL": "SASL_PLAINTEXT",
    "BRIEF": "SASL_PLAINTEXT",  # Its sessions end after SESSION_MS.
    "SASLTLS": "SASL_SSL",
    "TLS": "SSL",
    "MUTUAL": "SSL",
}
SESSION_MS = 4000
SCRAM_HASHES = {1: "sha256", 2: "sha512"}
SCRAM_ITERATIONS = 4096


def make_keys(directory: Path) -> None:
    """Writes NAME.crt and NAME.key for ca, broker, the user and stranger, and the key that signs tokens."""

    def openssl(arguments: str) -> str:
        return installs.run(installs.toolchain("openssl"), *arguments.split(), cwd=directory)

    for name, issuer, extension in [
        ("ca", None, "basicConstraints=critical,CA:true"),
        ("broker", "ca", f"subjectAltName=IP:{HOST}"),
        (USER, "ca", "extendedKeyUsage=clientAuth"),
        ("stranger", None, "extendedKeyUsage=clientAuth"),
    ]:
        (directory / "extensions").write_text(extension)
        openssl(f"req -new -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out request")
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial" if issuer else f"-signkey {name}.key"
        openssl(f"x509 -req -sha256 -in request -days 30 -extfile extensions {signer} -out {name}.crt")
    (directory / "broker.pem").write_text("".join((directory / f"broker.{end}").read_text() for end in ("key", "crt")))

    openssl("genrsa -out tokens.key 2048")
    openssl("pkcs8 -topk8 -nocrypt -in tokens.key -outform DER -out tokens.der")
    modulus = bytes.fromhex(openssl("rsa -in tokens.key -noout -modulus").partition("=")[2])
    key = {"kty": "RSA", "kid": "only", "e": "AQAB", "n": base64.urlsafe_b64encode(modulus).decode().rstrip("=")}
    (directory / "jwks.json").write_text(json.dumps({"keys": [key]}))


def _settings(directory: Path) -> dict[str, str]:
    return {
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.brief.connections.max.reauth.ms": str(SESSION_MS),
        "sasl.oauthbearer.jwks.endpoint.url": (directory / "jwks.json").as_uri(),
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(directory / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(directory / "ca.crt"),
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
    }


def _java_classes() -> dict[str, str]:
    """The settings that name Kafka's own classes."""
    package = "org.apache.kafka.common.security"
    modules = {
        "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
        "scram-sha-256": "scram.ScramLoginModule required",
        "scram-sha-512": "scram.ScramLoginModule required",
        "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",
    }
    settings = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
    for prefix in (f"listener.name.{name.lower()}" for name, kind in LISTENERS.items() if "SASL" in kind):
        settings |= {f"{prefix}.{name}.sasl.jaas.config": f"{package}.{module};" for name, module in modules.items()}
        validator = f"{package}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        settings[f"{prefix}.oauthbearer.sasl.server.callback.handler.class"] = validator
    return settings


def credential(name: str, password: str, mechanism: int = 1, iterations: int = SCRAM_ITERATIONS) -> dict[str, Any]:
    """An upsertion for AlterUserScramCredentials."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac(SCRAM_HASHES[mechanism], password.encode(), salt, iterations)
    return {"name": name, "mechanism": mechanism, "iterations": iterations, "salt": salt, "salted_password": salted}


def token(directory: Path, **changes: Any) -> str:
    """The user's token for the next hour, with these claims changed, signed by the key in `directory`."""

    def encode(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    now = int(time.time())
    claims = {"sub": USER, "iss": ISSUER, "aud": AUDIENCE, "iat": now - 60, "exp": now + 3600} | changes
    text = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "only"}, claims))
    sign = [installs.toolchain("openssl"), "dgst", "-sha256", "-sign", "tokens.key"]
    signature = subprocess.run(sign, input=text.encode(), cwd=directory, capture_output=True, check=True).stdout
    return f"{text}.{encode(signature)}"


def _add_user(broker: Broker) -> None:
    with closing(Connection(broker.address)) as wire:
        # Kafka takes one change to a user in a request.
        for mechanism in SCRAM_HASHES:
            upsertions = [credential(USER, PASSWORD, mechanism)]
            (result,) = wire.call("AlterUserScramCredentials", upsertions=upsertions).results
            assert result.error_code == Error.NONE, result

        def has_both() -> bool:
            (described,) = wire.call("DescribeUserScramCredentials", users=[{"name": USER}]).results
            return len(described.credential_infos) == len(SCRAM_HASHES)

        eventually(f"the broker knows {USER}", has_both)


@contextmanager
def secured_broker(
    product: Product, directory: Path, settings: Mapping[str, str] | None = None, *, nodes: int = 1
) -> Iterator[Broker]:
    """Runs it, as the last of `nodes`, until the block ends.

    `directory` gets the keys, and `secured.json` with the login and the addresses.
    """
    make_keys(directory)
    settings = BRISK_SETTINGS | _settings(directory) | dict(settings or {})
    if isinstance(product, Kafka):
        settings |= _java_classes()
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={settings['sasl.oauthbearer.jwks.endpoint.url']}"
        product = Kafka([*product.jvm_options, allowed])
    with cluster(product, directory, settings, nodes=nodes, listeners=LISTENERS) as brokers:
        _add_user(brokers[0])
        broker = brokers[-1]
        listeners = {name: f"{HOST}:{port}" for name, port in broker.ports.items()}
        facts: dict[str, object] = {"user": USER, "password": PASSWORD, "issuer": ISSUER, "audience": AUDIENCE}
        facts |= {"listeners": listeners}
        (directory / "secured.json").write_text(json.dumps(facts))
        yield broker
