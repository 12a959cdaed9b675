"""A group under the consumer protocol (KIP-848) and its members, driven one raw request at a time."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from harness.errors import Error
from harness.groups import Group
from harness.waiting import eventually
from harness.wire import GROUP, SET, Topic, only, unique

Places = set[tuple[UUID, int]]


def places(topic: Topic, *partitions: int) -> Places:
    return {(topic.id, partition) for partition in partitions}


def places_in(assignment: SimpleNamespace) -> Places:
    return {(topic.topic_id, partition) for topic in assignment.topic_partitions for partition in topic.partitions}


def listed(owned: Places) -> list[dict[str, Any]]:
    return [{"topic_id": topic_id, "partitions": [partition]} for topic_id, partition in owned]


def configure(group: Group, settings: dict[str, int]) -> None:
    changes = [(key, SET, str(value)) for key, value in settings.items()]
    assert group.wire.alter(GROUP, group.id, *changes) == Error.NONE
    for key, value in settings.items():
        group.wire.await_config(GROUP, group.id, key, str(value))


def describe(group: Group, version: int | None = None, **fields: Any) -> SimpleNamespace:
    return only(group.wire.call("ConsumerGroupDescribe", version, group_ids=[group.id], **fields).groups)


def type_of(group: Group) -> str:
    return str(only([each for each in group.wire.call("ListGroups").groups if each.group_id == group.id]).group_type)


class Consumer:
    """Remembers the epoch and the assignment that it was last told."""

    def __init__(self, group: Group, topics: Iterable[Topic] = (), **join_fields: Any) -> None:
        self.group = group
        self.id = unique("member")
        self.epoch = 0
        self.assigned: Places = set()
        names = [topic.name for topic in topics]
        self.join_fields = {"rebalance_timeout_ms": 120_000, "subscribed_topic_names": names} | join_fields

    def try_beat(self, version: int | None = None, **fields: Any) -> SimpleNamespace:
        identity = {"group_id": self.group.id, "member_id": self.id, "instance_id": self.join_fields.get("instance_id")}
        request = identity | {"member_epoch": self.epoch} | fields
        return self.group.wire.call("ConsumerGroupHeartbeat", version, **request)

    def try_join(self, version: int | None = None, **fields: Any) -> SimpleNamespace:
        return self.try_beat(version, **({"member_epoch": 0, "topic_partitions": []} | self.join_fields | fields))

    def take(self, answer: SimpleNamespace) -> SimpleNamespace:
        assert answer.error_code == Error.NONE, answer
        self.id, self.epoch = answer.member_id, answer.member_epoch
        if answer.assignment is not None:
            self.assigned = places_in(answer.assignment)
        return answer

    def join(self) -> "Consumer":
        self.take(self.try_join())
        return self

    def beat(self, **fields: Any) -> SimpleNamespace:
        return self.take(self.try_beat(**fields))

    def acknowledge(self) -> SimpleNamespace:
        return self.beat(topic_partitions=listed(self.assigned))

    def await_assignment(self, wanted: Places) -> None:
        eventually(f"{self.id} has {wanted}", lambda: self.acknowledge() and self.assigned == wanted)

    def commit(self, topic: Topic, partition: int, epoch: int, **fields: Any) -> int:
        return self.group.commit(topic, 1, partition, member_id=self.id, generation_id_or_member_epoch=epoch, **fields)


def settle(*members: Consumer) -> None:
    def is_stable() -> bool:
        for member in members:
            member.acknowledge()
        return bool(describe(members[0].group).group_state == "Stable")

    eventually("the group is stable", is_stable)
