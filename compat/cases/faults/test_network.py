"""The fault harness's proxy holds back what it is told to, and nothing else."""

import select
import socket
import time
from contextlib import closing

import pytest

from faults.network import CUT, Network
from harness.brokers import HOST
from harness.waiting import WAIT_S_MAX, eventually

pytestmark = pytest.mark.anabranch_only


@pytest.fixture
def network(cleanup):
    return cleanup.enter_context(closing(Network()))


@pytest.fixture
def ends(network, cleanup):
    """The sockets of a connection from `a` to `b`."""
    listener = cleanup.enter_context(socket.create_server((HOST, 0)))
    port = network.proxy("a", "b", listener.getsockname()[1])
    a = cleanup.enter_context(socket.create_connection((HOST, port), WAIT_S_MAX))
    b = cleanup.enter_context(listener.accept()[0])
    b.settimeout(WAIT_S_MAX)
    return {"a": a, "b": b}


@pytest.mark.parametrize(("muted", "heard"), [("a", "b"), ("b", "a")])
def test_a_cut_holds_one_direction_until_it_is_healed(network, ends, muted, heard):
    network.impair({(muted, heard): CUT})
    ends[muted].sendall(b"held")
    eventually("the proxy has it", lambda: network.held_count)
    ends[heard].sendall(b"free")
    assert ends[muted].recv(4) == b"free"
    ends[muted].close()
    assert select.select([ends[heard]], [], [], 0.1)[0] == []
    assert network.heal(reset=False) > 0
    assert (ends[heard].recv(4), ends[heard].recv(4)) == (b"held", b"")


def test_a_reset_drops_what_was_held(network, ends):
    network.impair({("a", "b"): CUT})
    ends["a"].sendall(b"held")
    eventually("the proxy has it", lambda: network.held_count)
    network.heal(reset=True)
    assert ends["b"].recv(4) == b""


def test_a_delay_passes_by_itself(network, ends):
    network.impair({("a", "b"): 0.2})
    start = time.monotonic()
    ends["a"].sendall(b"late")
    assert ends["b"].recv(4) == b"late"
    assert time.monotonic() - start >= 0.19
