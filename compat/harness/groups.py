"""A classic group and its members, driven one raw request at a time."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from harness.errors import Error
from harness.waiting import eventually
from harness.wire import Topic, Wire, only, unique

NOT_READY = (Error.COORDINATOR_LOAD_IN_PROGRESS, Error.COORDINATOR_NOT_AVAILABLE, Error.NOT_COORDINATOR)


class Group:
    """The requests that need no membership."""

    def __init__(self, wire: Wire, group_id: str | None = None) -> None:
        self.wire = wire
        self.id = unique("group") if group_id is None else group_id
        eventually(f"{self.id} has a coordinator", self._has_coordinator)

    def _has_coordinator(self) -> bool:
        found = only(self.wire.call("FindCoordinator", coordinator_keys=[self.id]).coordinators)
        return found.error_code not in NOT_READY and self.describe().error_code not in NOT_READY

    def describe(self, version: int | None = None) -> SimpleNamespace:
        return only(self.wire.call("DescribeGroups", version, groups=[self.id]).groups)

    def await_state(self, state: str) -> SimpleNamespace:
        eventually(f"the group is {state}", lambda: self.describe().group_state == state)
        return self.describe()

    def commit(
        self,
        topic: Topic,
        offset: int,
        partition: int = 0,
        *,
        version: int | None = None,
        metadata: str | None = "",
        epoch: int = -1,
        **fields: Any,
    ) -> int:
        """Returns the partition's error code."""
        committed = {"committed_offset": offset, "committed_metadata": metadata, "committed_leader_epoch": epoch}
        topics = [
            {"name": topic.name, "topic_id": topic.id, "partitions": [{"partition_index": partition} | committed]}
        ]
        answer = self.wire.call("OffsetCommit", version, group_id=self.id, topics=topics, **fields)
        return int(only(only(answer.topics).partitions).error_code)

    def fetch_offsets(self, topic: Topic | None, *partitions: int, version: int = 9) -> SimpleNamespace:
        """The group's part of the answer, which has one shape in all versions. No topic means all."""
        asked = topic and {"name": topic.name, "partition_indexes": partitions}
        if version < 8:
            return self.wire.call("OffsetFetch", version, group_id=self.id, topics=asked and [asked])
        topics = [asked | {"topic_id": topic.id}] if asked and topic else None
        return only(self.wire.call("OffsetFetch", version, groups=[{"group_id": self.id, "topics": topics}]).groups)

    def committed(self, topic: Topic, partition: int = 0) -> int:
        answer = self.fetch_offsets(topic, partition)
        assert answer.error_code == Error.NONE, answer
        return int(only(only(answer.topics).partitions).committed_offset)

    def delete(self, version: int | None = None) -> int:
        return int(only(self.wire.call("DeleteGroups", version, groups_names=[self.id]).results).error_code)


class Member:
    """Has a connection of its own, since a waiting JoinGroup or SyncGroup holds up the answers behind it."""

    def __init__(self, group: Group, wire: Wire, **join_fields: Any) -> None:
        self.group = group
        self.wire = wire
        self.id = ""
        self.generation = -1
        self.join_fields = {
            "session_timeout_ms": 120_000,
            "rebalance_timeout_ms": 120_000,
            "group_instance_id": None,
            "protocol_type": "opaque",
            "protocols": [{"name": "first", "metadata": b"\x00\xffopaque"}],
        } | join_fields

    def _identity(self) -> dict[str, Any]:
        instance_id = self.join_fields["group_instance_id"]
        return {"group_id": self.group.id, "member_id": self.id, "group_instance_id": instance_id}

    def try_join(self, version: int | None = None, **fields: Any) -> SimpleNamespace:
        return self.wire.call("JoinGroup", version, **(self.join_fields | self._identity() | fields))

    def send_join(self, version: int | None = None) -> None:
        """Gets a member id first, where the broker insists on one."""
        if not self.id and self.join_fields["group_instance_id"] is None and (version is None or version >= 4):
            refused = self.try_join(version)
            assert refused.error_code == Error.MEMBER_ID_REQUIRED, refused
            self.id = refused.member_id
        self.wire.send("JoinGroup", version, **(self.join_fields | self._identity()))

    def joined(self) -> SimpleNamespace:
        answer = self.wire.receive()
        assert answer.error_code == Error.NONE, answer
        self.id, self.generation = answer.member_id, answer.generation_id
        return answer

    def join(self, version: int | None = None) -> SimpleNamespace:
        self.send_join(version)
        return self.joined()

    def send_sync(self, shares: Mapping[str, bytes], version: int | None = None, **fields: Any) -> None:
        assignments = [{"member_id": member_id, "assignment": share} for member_id, share in shares.items()]
        request = self._identity() | {"generation_id": self.generation, "assignments": assignments}
        self.wire.send("SyncGroup", version, **(request | self._protocol() | fields))

    def _protocol(self) -> dict[str, Any]:
        join: dict[str, Any] = self.join_fields
        return {"protocol_type": join["protocol_type"], "protocol_name": join["protocols"][0]["name"]}

    def sync(self, shares: Mapping[str, bytes], version: int | None = None, **fields: Any) -> SimpleNamespace:
        self.send_sync(shares, version, **fields)
        return self.wire.receive()

    def settle(self) -> "Member":
        """Makes a stable group of this member alone."""
        self.join()
        assert self.sync({self.id: b"share"}).error_code == Error.NONE
        return self

    def heartbeat(self, version: int | None = None, **fields: Any) -> int:
        request = self._identity() | {"generation_id": self.generation} | fields
        return int(self.wire.call("Heartbeat", version, **request).error_code)

    def commit(self, topic: Topic, offset: int, **fields: Any) -> int:
        request: dict[str, Any] = self._identity() | {"generation_id_or_member_epoch": self.generation} | fields
        del request["group_id"]
        return self.group.commit(topic, offset, **request)

    def leave(self, version: int | None = None) -> SimpleNamespace:
        members = [{"member_id": self.id, "group_instance_id": self.join_fields["group_instance_id"]}]
        return self.wire.call("LeaveGroup", version, group_id=self.group.id, member_id=self.id, members=members)


def rebalance(leader: Member, newcomer: Member) -> SimpleNamespace:
    """Adds a member to a stable group of one, up to the point of SyncGroup. Returns the leader's answer."""
    newcomer.send_join()
    leader.group.await_state("PreparingRebalance")
    answer = leader.join()
    newcomer.joined()
    return answer
