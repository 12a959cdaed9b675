"""One secured broker for all the cases here, on which the user has the topics and groups that start with own-."""

from contextlib import closing

import pytest

from harness.connection import Connection
from harness.errors import Error
from harness.routing import wire_to
from harness.security import USER, secured_broker
from harness.waiting import eventually
from harness.wire import TOPIC, only

GROUP, PREFIXED, ALL, ALLOW = 3, 4, 2, 3


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return tmp_path_factory.mktemp("secured")


@pytest.fixture(scope="session")
def secured(product, keys, nodes):
    # A loaded machine may keep a client from logging in for long.
    patient = {"connections.max.login.ms": "120000"} if product.name == "anabranch" else {}
    with secured_broker(product, keys, patient, nodes=nodes) as broker, closing(wire_to(broker.address, nodes)) as wire:
        acl = {"resource_type": TOPIC, "resource_name": "own-", "resource_pattern_type": PREFIXED, "host": "*"}
        acl |= {"principal": f"User:{USER}", "operation": ALL, "permission_type": ALLOW}
        results = wire.call("CreateAcls", creations=[acl, acl | {"resource_type": GROUP}]).results
        assert [result.error_code for result in results] == [Error.NONE] * 2
        # A broker applies changes in order, so once this topic is served the ACLs hold.
        wire.create(name="hidden")
        yield broker
        assert "panicked at" not in broker.output()


@pytest.fixture
def wire(secured, connect):
    """A superuser's."""
    return connect(secured)


@pytest.fixture
def at(secured):
    return lambda listener: f"127.0.0.1:{secured.ports[listener]}"


@pytest.fixture
def stranger(at, cleanup):
    """A new connection to a listener with SASL."""
    return lambda listener="SASL": cleanup.enter_context(closing(Connection(at(listener))))


@pytest.fixture
def await_credentials(wire):
    def described(user):
        infos = only(wire.call("DescribeUserScramCredentials", users=[{"name": user}]).results).credential_infos
        return {info.mechanism: info.iterations for info in infos}

    return lambda user, expected: eventually(f"{user} has {expected}", lambda: described(user) == expected)
