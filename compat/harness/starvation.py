"""Tells when the machine, and not the case, has upset a cluster.

Leases are short and fixed, so a node that gets no CPU for a second loses its leaderships. A case that needs them to
stay may start over, but only if a node has logged that this happened.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from harness.brokers import Broker
from harness.waiting import eventually

ATTEMPTS_MAX = 3
# A node that was stopped on purpose is down for another reason: it takes no connection.
SIGNS = re.compile("resigning|has stalled|a node is down.*no answer in time")
# A client can be refused just before the node logs why.
LOG_DELAY_S_MAX = 5.0


def watch_for_starvation(brokers: Sequence[Broker]) -> Callable[[], bool]:
    """Gives a function that says whether any of them has been starved since this call."""
    logged = {broker: len(broker.output()) for broker in brokers}

    def has_sign() -> bool:
        return any(SIGNS.search(broker.output(), start) for broker, start in logged.items())

    def was_starved() -> bool:
        with suppress(AssertionError):
            return eventually("a node logs that it was starved", has_sign, LOG_DELAY_S_MAX)
        return False

    return was_starved
