"""Times how long a consumer group (KIP-848) takes to share out a topic, with members that do no work.

A member sends a heartbeat when the broker has told it to, and at once after a new assignment, as real clients do.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any

from harness.consumer_groups import listed, places_in
from harness.groups import Group
from harness.installs import SetupError
from harness.waiting import WAIT_S_MAX
from harness.wire import Wire, unique
from suite.results import Figures
from suite.servers import Topic

MEMBERS = 100
PARTITIONS = 400


class Member:
    def __init__(self, wire: Wire, group_id: str, topic: str) -> None:
        self.wire = wire
        self.identity: dict[str, Any] = {"group_id": group_id, "member_id": unique("member"), "member_epoch": 0}
        self.news: dict[str, Any] = {
            "rebalance_timeout_ms": 300_000,
            "subscribed_topic_names": [topic],
            "topic_partitions": [],
        }
        self.owned: set[Any] = set()
        self.due_at = 0.0

    def send(self) -> None:
        self.wire.send("ConsumerGroupHeartbeat", **self.identity, **self.news)

    def take(self, answer: SimpleNamespace) -> None:
        if answer.error_code:
            raise SetupError(f"a heartbeat failed: {answer}")
        self.identity["member_epoch"] = answer.member_epoch
        self.due_at, self.news = time.monotonic() + answer.heartbeat_interval_ms / 1e3, {}
        if answer.assignment is not None and (assigned := places_in(answer.assignment)) != self.owned:
            self.owned, self.due_at, self.news = assigned, 0.0, {"topic_partitions": listed(assigned)}


def _share_out(members: Sequence[Member]) -> None:
    deadline = time.monotonic() + WAIT_S_MAX
    while any(len(member.owned) != PARTITIONS // MEMBERS for member in members):
        if time.monotonic() > deadline:
            raise SetupError(f"the group has not settled in {WAIT_S_MAX:.0f} s")
        time.sleep(max(0.0, min(member.due_at for member in members) - time.monotonic()))
        due = [member for member in members if member.due_at <= time.monotonic()]
        for member in due:
            member.send()
        for member in due:
            member.take(member.wire.receive())
        owned = [partition for member in members for partition in member.owned]
        if len(set(owned)) != len(owned):
            raise SetupError("a partition has two owners")


def measure(topic: Topic) -> Figures:
    with ExitStack() as connections:
        wires = [connections.enter_context(closing(Wire(topic.server.broker.address))) for _ in range(MEMBERS)]
        group = Group(wires[0])
        members = [Member(wire, group.id, topic.name) for wire in wires]
        cpu_s, start = topic.server.process.cpu_s(), time.monotonic()
        _share_out(members)
        return {"s to settle": time.monotonic() - start, "CPU ms": (topic.server.process.cpu_s() - cpu_s) * 1e3}
