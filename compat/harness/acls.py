"""ACLs written as text, and a broker that enforces them on a few users."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import installs
from harness.brokers import BRISK_SETTINGS, HOST, Anabranch, Broker, Kafka, Product, cluster
from harness.errors import Error
from harness.security import credential
from harness.waiting import eventually
from harness.wire import Wire

USERS = ("alice", "bob", "root")
ANY, MATCH, LITERAL, PREFIXED = 1, 2, 3, 4
PERMISSIONS = {"deny": 2, "allow": 3}
RESOURCES = {"topic": 2, "group": 3, "cluster": 4, "txn": 5, "token": 6, "user": 7}
OPERATIONS = {
    **{"all": 2, "read": 3, "write": 4, "create": 5, "delete": 6, "alter": 7, "describe": 8},
    **{"cluster_action": 9, "describe_configs": 10, "alter_configs": 11, "idempotent_write": 12},
}
EVERYTHING: dict[str, Any] = {
    **{"resource_type_filter": ANY, "pattern_type_filter": ANY, "operation": ANY, "permission_type": ANY},
    **{"resource_name_filter": None, "principal_filter": None, "host_filter": None},
}


def acl(text: str) -> dict[str, Any]:
    """`allow User:alice read topic orders [host]`, where a name that ends in `+` is a prefix."""
    permission, principal, operation, resource, name, *host = text.split()
    return {
        "resource_type": RESOURCES[resource],
        "resource_name": name.removesuffix("+"),
        "resource_pattern_type": PREFIXED if name.endswith("+") else LITERAL,
        "principal": principal,
        "host": host[0] if host else "*",
        "operation": OPERATIONS[operation],
        "permission_type": PERMISSIONS[permission],
    }


def described(wire: Wire, version: int | None = None, **filters: Any) -> list[dict[str, Any]]:
    answer = wire.call("DescribeAcls", version, **(EVERYTHING | filters))
    assert answer.error_code == Error.NONE, answer
    return [
        {"resource_type": of.resource_type, "resource_name": of.resource_name, "resource_pattern_type": of.pattern_type}
        | vars(entry)
        for of in answer.resources
        for entry in of.acls
    ]


def replace_all(wire: Wire, acls: Sequence[dict[str, Any]]) -> None:
    """Returns once these, and no others, are in force."""
    wire.call("DeleteAcls", filters=[EVERYTHING])
    eventually("no ACL is left", lambda: not described(wire))
    if acls:
        assert {result.error_code for result in wire.call("CreateAcls", creations=acls).results} == {Error.NONE}
    eventually("the ACLs are in force", lambda: len(described(wire)) == len(acls))


def log_in(broker: Broker, user: str) -> Wire:
    wire = Wire(f"{HOST}:{broker.ports['SASL']}")
    assert wire.call("SaslHandshake", mechanism="PLAIN").error_code == Error.NONE
    assert wire.call("SaslAuthenticate", auth_bytes=f"\0{user}\0{user}-secret".encode()).error_code == Error.NONE
    return wire


def command_as_root(broker: Broker, *arguments: str) -> str:
    assert isinstance(broker.product, Anabranch)
    login = ["sasl.mechanism=SCRAM-SHA-256", "sasl.username=root", "sasl.password=root-secret"]
    admin = f"--admin={HOST}:{broker.admin_port}"
    return installs.run(broker.product.binary, *arguments, admin, "--no-confirm", *(f"-X{each}" for each in login))


@contextmanager
def enforcing_broker(product: Product, directory: Path, nodes: int = 1) -> Iterator[Broker]:
    """Its superusers are root, and whoever uses its PLAINTEXT listener.

    The other `nodes` of Anabranch are in maintenance, so that one login reaches every leader. Kafka runs alone.
    """
    settings = BRISK_SETTINGS | {"super.users": "User:ANONYMOUS;User:root", "sasl.enabled.mechanisms": "PLAIN"}
    if isinstance(product, Kafka):
        users = " ".join(f'user_{user}="{user}-secret"' for user in USERS)
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        settings["listener.name.sasl.plain.sasl.jaas.config"] = f"{module} required {users};"
        settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        nodes = 1
    with cluster(product, directory, settings, nodes=nodes, listeners={"SASL": "SASL_PLAINTEXT"}) as (broker, *others):
        with closing(Wire(broker.address)) as wire:
            for user in USERS:
                wire.call("AlterUserScramCredentials", upsertions=[credential(user, f"{user}-secret")])
        for other in others:
            command_as_root(broker, "cluster", "maintenance", "enable", str(other.node_id))
        yield broker
